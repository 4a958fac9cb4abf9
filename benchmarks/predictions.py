"""Coverage of the intervals for predictions, survival curves and two-way clusters."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

import causalstats as cs
from benchmarks.common import run, table

RUNS = 500
SITES, ROWS, CUTS, TIMES = 8, 150, np.array([-1.0, 0.0, 1.2]), np.array([0.1, 0.5, 1.0])
OUTCOMES = {"gaussian": "y", "binomial": "y", "poisson": "y", "ordinal": "y", "survival": "Surv(y, event)"}


def draw(rng, family, site, levels, shapes):
    """Rows of some sites, and what their predictions estimate. Sites differ in level, noise and baseline's shape."""
    size = len(site)
    data = pd.DataFrame({"site": site, "x": rng.normal(site % 3 - 1, 1), "treat": rng.integers(0, 2, size)})
    eta = (0.4 * data["x"] + 0.5 * data["treat"]).to_numpy() + levels[site]
    if family == "gaussian":
        return data.assign(y=eta + rng.normal(0, shapes[site] ** 2)), eta
    if family == "binomial":
        return data.assign(y=1 * (eta + rng.logistic(size=size) > 0)), special.expit(eta)
    if family == "poisson":
        return data.assign(y=rng.poisson(np.exp(eta))), np.exp(eta)
    if family == "ordinal":
        classes = pd.Categorical(np.digitize(eta + rng.logistic(size=size), CUTS), ordered=True)
        return data.assign(y=classes), np.diff(special.expit(CUTS - eta[:, None]), prepend=0, append=1)
    time, end = rng.exponential(np.exp(-eta)) ** (1 / shapes[site]), rng.uniform(0, 4, size)
    truth = np.exp(-np.exp(eta)[:, None] * TIMES ** shapes[site, None])
    return data.assign(y=np.minimum(time, end), event=time < end), truth


def covered(results, new, truth):
    if results.layout.family == "survival":
        limits = results.survival_function(new, TIMES)[["conf_low", "conf_high"]].to_numpy()
    else:
        limits = results.get_prediction(new).conf_int().reshape(-1, 2)
    inside = (limits[:, 0] <= truth.ravel()) & (truth.ravel() <= limits[:, 1])
    return inside[~np.isnan(limits[:, 0])].mean()


def coverages(family, seed):
    rng, formula, site = np.random.default_rng(seed), f"{OUTCOMES[family]} ~ x + treat", np.arange(SITES * ROWS) % SITES
    found = []
    for spread in (0.0, 0.5):
        levels, shapes = rng.normal(0, spread, SITES + 20), np.exp(rng.normal(0, spread / 3, SITES + 20))
        data = draw(rng, family, site, levels, shapes)[0]
        results = cs.CoCo.from_formula(formula, data, "site", family=family).fit()
        for sites in [site[:24], SITES + np.arange(20)][: 1 + (spread > 0)]:
            found.append(covered(results, *draw(rng, family, sites, levels, shapes)))
    trial = data["site"] == 0
    results = cs.MatrixWeighted.from_formula(formula, data[trial], data[~trial], family=family).fit()
    return [*found, covered(results, *draw(rng, family, np.zeros(20, dtype=int), levels, shapes))]


def panel_coverages(firms, years, shared, seed):
    rng, (firm, year) = np.random.default_rng(seed), np.indices((firms, years)).reshape(2, -1)
    x, noise = (
        shared * (rng.normal(size=firms)[firm] + rng.normal(size=years)[year]) + rng.normal(size=len(firm))
        for _ in range(2)
    )
    data = pd.DataFrame({"y": noise, "x": x, "firm": firm, "year": year, "half": firm % 2})
    both, one = (cs.ERM.from_formula("y ~ x", data, "half", clusters=own) for own in (["firm", "year"], "firm"))
    fits = one.fit(), both.fit(cov_type="cluster"), both.fit(), both.fit().bootstrap(200, seed)
    return [np.prod(fit.conf_int().loc["x"]) <= 0 for fit in fits]


def shares(function, *arguments):
    return [f"{own:.1%}" for own in np.mean([function(*arguments, 1000 + seed) for seed in range(RUNS)], axis=0)]


def predictions():
    headers = ["Family", "CoCo, like sites", "CoCo, a known site", "CoCo, a new site", "Fusion"]
    table("Predictions", headers, [[family, *shares(coverages, family)] for family in OUTCOMES])


def two_way():
    headers = ["Firms", "Years", "Shared noise", "By firm alone", '"cluster"', '"CR2"', "Bootstrap"]
    cases = [(50, 8, 1), (50, 30, 1), (50, 8, 0)]
    table("Two-way clusters", headers, [[*case, *shares(panel_coverages, *case)] for case in cases])


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(predictions, two_way)
