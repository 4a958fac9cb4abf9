"""Accuracy of CoCo and its rivals: ``python -m benchmarks.environments [part ...]``.

No figure here is from a seed that the defaults were developed on.
"""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm

import causalstats as cs
from benchmarks.common import data_folder, run, table
from benchmarks.default import SENSOR_RUNS, TUNNEL

FIRST_SEED = 10_000
COLOUR_RUNS = ["red_strong", "green_strong", "blue_strong"]
PUBLISHED = {
    cs.ERM: "0.31 (0.06), 0.16 (0.00), 0.32 (0.00), 0.19 (0.03), 0.38 (0.01)",
    cs.VREx: "0.16 (0.06), 0.11 (0.01), 0.44 (0.01), 0.13 (0.04), 0.06 (0.10)",
    cs.RVP: "0.10 (0.04), 0.10 (0.01), 0.43 (0.01), 0.11 (0.04), 0.05 (0.04)",
    cs.CausalDantzig: "0.54 (0.62), 3.23 (2.64), 4.95 (3.06), 0.43 (0.05), 0.20 (0.01)",
    cs.IRM: "2.12 (0.70), 0.01 (0.00), 0.02 (0.01), 2.17 (0.65), 0.72 (0.35)",
    cs.CoCo: "0.01 (0.00), 0.02 (0.01), 0.01 (0.01), 0.01 (0.01), 0.01 (0.00)",
}
PUBLISHED_PENALTIES = {cs.IRM: (2, 20, 200), cs.VREx: (100, 1000, 10_000), cs.RVP: (10, 100, 1000)}


def seeds(count, first=FIRST_SEED):
    return range(first, first + count)


def model(estimator, sim):
    return estimator(sim.endog, sim.exog, sim.env, sim.exogenous)


def told_the_causes(sim):
    """Least squares on the causes, weighted by each environment's residual variance: the limit."""
    exog = sim.exog[sim.causes]
    variances = (sm.OLS(sim.endog, exog).fit().resid ** 2).groupby(sim.env).transform("mean")
    return sm.WLS(sim.endog, exog, 1 / variances).fit().params.reindex(sim.exog.columns, fill_value=0.0)


def five_cases():
    rows = []
    for case in range(1, 6):
        ours, limit, covered, exact = [], [], [], []
        for number, seed in enumerate(seeds(1000)):
            sim = cs.simulate.five_cases(case, seed=seed)
            results = model(cs.CoCo, sim).fit()
            low, high = results.conf_int().to_numpy().T
            covered += ((low <= sim.truth) & (sim.truth <= high))[sim.causes].tolist()
            exact.append(results.causes == sim.causes)
            if number < 100:
                ours.append((results.params - sim.truth).abs().mean())
                limit.append((told_the_causes(sim) - sim.truth).abs().mean())
        errors = np.mean(ours), np.mean(limit)
        rows.append([case, *errors, errors[0] / errors[1], f"{np.mean(exact):.1%}", f"{np.mean(covered):.1%}"])
    headers = ["Case", "CoCo", "Told the causes", "Ratio", "Exactly right", "Coverage"]
    table("Five cases: mean absolute error over 100 seeds, and shares over 1,000", headers, rows)


def published_table():
    rows = []
    for estimator, published in PUBLISHED.items():
        by_default, by_truth = np.zeros((2, 5, 20))
        for case, number in np.ndindex(5, 20):
            sim = cs.simulate.five_cases(case + 1, seed=FIRST_SEED + number)
            fits = [model(estimator, sim).fit().params]
            if estimator in PUBLISHED_PENALTIES:
                # Our weights count risks in units of the least mean squared error; a standard deviation has no unit.
                unit = 1 if estimator is cs.RVP else sm.OLS(sim.endog, sim.exog).fit().scale
                fits += [model(estimator, sim).fit(penalty=unit * own).params for own in PUBLISHED_PENALTIES[estimator]]
            errors = [(params - sim.truth).abs().mean() for params in fits]
            by_default[case, number], by_truth[case, number] = errors[0], min(errors[1:] or errors)
        rows.append([estimator.__name__, "published", *published.split(", ")])
        if estimator in PUBLISHED_PENALTIES:
            rows.append(["", "penalty by the truth", *(f"{own.mean():.2f} ({own.std():.2f})" for own in by_truth)])
        rows.append(["", "default", *(f"{own.mean():.2f} ({own.std():.2f})" for own in by_default)])
    table("The paper's table: mean absolute error (standard deviation), 20 seeds", ["Method", "", *"12345"], rows)


def wider():
    models = {
        "EILLS, 300 rows each": (lambda seed: cs.simulate.eills(300, seed), 1000),
        "EILLS, 1,000 rows each": (lambda seed: cs.simulate.eills(1000, seed), 1000),
        "Random graphs, p = 10": (lambda seed: cs.simulate.random_graph(10, seed=seed), 300),
        "Random graphs, p = 20": (lambda seed: cs.simulate.random_graph(20, seed=seed), 100),
        "Random graphs, p = 50": (lambda seed: cs.simulate.random_graph(50, seed=seed), 100),
        "Random graphs, p = 200": (lambda seed: cs.simulate.random_graph(200, seed=seed), 20),
        "NegDRO, p = 100": (lambda seed: cs.simulate.negdro(seed=seed), 20),
    }
    rows = []
    for name, (simulate, count) in models.items():
        found = []
        for seed in seeds(count, first=20_000):
            sim = simulate(seed)
            results = model(cs.CoCo, sim).fit(sparse=True)
            fits = [results.params, told_the_causes(sim), model(cs.CoCo, sim).fit().params, results.pooled_params]
            found.append([results.causes == sim.causes, *(np.linalg.norm(params - sim.truth) for params in fits)])
        exact, *errors = np.mean(found, axis=0)
        rows.append([name, count, f"{exact:.1%}", *errors])
    table(
        "Wider models: Euclidean error",
        ["Model", "Runs", "Exactly right", "Sparse", "Told the causes", "Default", "Pooled"],
        rows,
    )


def size():
    noises = {
        "constant": lambda rng, x, env: rng.normal(size=len(x)),
        "differs between environments": lambda rng, x, env: rng.normal(size=len(x)) * (0.5 + 1.5 * env),
        "grows with a covariate": lambda rng, x, env: rng.normal(size=len(x)) * (0.2 + np.abs(x[:, 0])),
        "heavy tails (t, 3 df)": lambda rng, x, env: rng.standard_t(3, len(x)),
        "skewed (exponential)": lambda rng, x, env: rng.exponential(size=len(x)) - 1,
    }
    rows = [[name, *(_size(noise, count) for count in (200, 5000))] for name, noise in noises.items()]
    table("Rejections of a true set at the 5% level, 2,000 runs", ["Noise", "200 rows each", "5,000 rows each"], rows)


def _size(noise, rows):
    rng, env, rejected = np.random.default_rng(FIRST_SEED), np.repeat(np.arange(3), rows), []
    for _ in range(2000):
        x = rng.normal(size=(len(env), 3)) * (1 + env[:, None] / 2) + env[:, None] * [1, 0, -1]
        y = x @ [1, -1, 0.5] + noise(rng, x, env)
        rejected.append(cs.ERM(y, np.column_stack([x, np.ones(len(x))]), env).fit().invariance_test.pvalue < 0.05)
    return f"{np.mean(rejected):.1%}"


def icp_size():
    rows = []
    for count in (2, 3, 6):
        rng, env, rejected = np.random.default_rng(FIRST_SEED), np.repeat(np.arange(count), 200), []
        for _ in range(4000):
            x = rng.normal(size=len(env)) * (1 + env / 2) + env
            fit = cs.ICP(x + rng.normal(size=len(env)), pd.DataFrame({"const": 1.0, "x": x}), env).fit()
            rejected.append(("x",) not in fit.invariant_sets["causes"].tolist())
        rows.append([count, f"{np.mean(rejected):.1%}"])
    table("ICP's rejections of the true set at the 5% level, 4,000 runs", ["Environments", "Rejected"], rows)


def real_data():
    if (folder := data_folder()) is None:
        return
    tunnel, cells = pd.read_csv(folder / "chamber_lt.csv.gz"), pd.read_csv(folder / "sachs.csv")
    logs = np.log(cells.drop(columns="condition"))
    problems = {
        "Light tunnel": (TUNNEL, tunnel[tunnel["environment"].isin(SENSOR_RUNS)]),
        "with colour runs": (TUNNEL, tunnel[tunnel["environment"].isin(SENSOR_RUNS + COLOUR_RUNS)]),
        "Sachs, erk": ("erk ~ " + " + ".join(logs.columns.drop("erk")), logs.assign(environment=cells["condition"])),
    }
    rows = []
    for name, (formula, data) in problems.items():
        fits = [own.from_formula(formula, data, "environment").fit() for own in (cs.EILLS, cs.ICP, cs.ERM)]
        fits.insert(0, cs.CoCo.from_formula(formula, data, "environment").fit(sparse=True))
        significant = fits[3].pvalues.drop("Intercept").loc[lambda pvalues: pvalues < 0.01].index
        found = [", ".join(names) or "none" for names in (*(fit.causes for fit in fits[:3]), significant)]
        rows.append([name, found[0], fits[0].identification, f"{fits[0].invariance_test.pvalue:.2g}", *found[1:]])
    table("Real data", ["Data", "Sparse CoCo", "Identification", "p", "EILLS", "ICP", "ERM, p < 0.01"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(five_cases, published_table, wider, size, icp_size, real_data)
