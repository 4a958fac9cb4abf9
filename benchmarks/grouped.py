"""Coverage with a grouped binomial outcome: ``python -m benchmarks.grouped``."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit, logit

import causalstats as cs
from benchmarks.common import run, table
from benchmarks.default import covers, percent, seeds

EFFECT, TRIALS, RUNS = 0.5, 30, 400


def sites():
    """Beside statsmodels' GLM with a level for each site and without the marker."""
    rows = []
    for count, groups, marker in [
        (6, 500, "share"),
        (6, 100, "share"),
        (6, 100, "log odds"),
        (6, 20, "share"),
        (20, 2, ""),
    ]:
        for dispersion in (1, 1.5, 4):
            found = []
            for seed in seeds(RUNS):
                data = draw(seed, count, groups, marker, dispersion)
                fit = cs.CoCo.from_formula("cases + controls ~ .", data, "env", family="binomial").fit()
                exog = data.drop(columns=["cases", "controls", "marker", "env"], errors="ignore")
                exog = exog.join(pd.get_dummies(data.env, dtype=float))
                peer = sm.GLM(data[["cases", "controls"]], exog, sm.families.Binomial()).fit()
                covered = [covers(own.conf_int().loc["treat"], EFFECT) for own in (fit, peer)]
                found.append([*covered, "marker" in fit.excluded, fit.cov_type == "CR2"])
            rows.append([f"{count}, {groups}", marker, dispersion, *map(percent, np.transpose(found))])
    headers = [
        "Sites, groups in each",
        "The marker follows",
        "Dispersion",
        "CoCo",
        "GLM",
        "Marker excluded",
        "Groups as clusters",
    ]
    table("Coverage of the treatment's effect", headers, rows)


def draw(seed, sites, groups, marker, dispersion):
    """Beta-binomial groups. The sites differ in level, and in the mean and the noise of a marker."""
    rng, env = np.random.default_rng(seed), np.repeat(range(sites), groups)
    confounders = min(groups // 10, 10)
    others = rng.normal(rng.normal(0, 0.3, (sites, confounders))[env])
    treat = rng.binomial(1, expit(0.3 * others.sum(axis=1))) if confounders else np.arange(len(env)) % 2
    risk = expit(EFFECT * treat + 0.13 * others.sum(axis=1) + rng.normal(-1, 0.5, sites)[env])
    if dispersion > 1:
        precision = (TRIALS - dispersion) / (dispersion - 1)
        risk = rng.beta(precision * risk, precision * (1 - risk))
    cases = rng.binomial(TRIALS, risk)
    data = pd.DataFrame(others).add_prefix("c").assign(treat=treat, cases=cases, controls=TRIALS - cases, env=env)
    if not marker:
        return data
    outcome = cases if marker == "share" else logit((cases + 0.5) / (TRIALS + 1))
    mean = outcome / pd.Series(outcome).groupby(env).std().mean() + rng.normal(size=sites)[env]
    return data.assign(marker=rng.normal(mean, np.linspace(0.5, 2, sites)[env]))


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(sites)
