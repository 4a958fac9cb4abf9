"""Coverage of every kind of interval for CoCo: ``python -m benchmarks.coverage [part ...]``."""

import itertools
import warnings

import numpy as np
import pandas as pd

import causalstats as cs
from benchmarks.common import run, table
from benchmarks.environments import model, seeds

REPEATS, REPLICATES = 400, 299
METHODS = ("default", "percentile", "basic", "studentized", "bca")


def five_cases(rows=300):
    found = []
    for case in range(1, 6):
        covered = []
        for seed in seeds(REPEATS):
            sim = cs.simulate.five_cases(case, rows, seed)
            fit = model(cs.CoCo, sim).fit()
            boot = fit.bootstrap(REPLICATES, seed, progress=False)
            limits = [fit.conf_int(), *(boot.conf_int(method=method) for method in METHODS)]
            default = holds(limits[1], sim.truth)
            covered.append([*(holds(own, sim.truth)[sim.causes].mean() for own in limits), default["z"]])
        found.append([case, *shares(covered)])
    headers = ["Case", "Formula", *METHODS, "default, for z"]
    table(f"The causes in the five cases, {rows:,} rows each", headers, found)


def simultaneous():
    covered = np.zeros((REPEATS, 5))
    for (number, seed), case in itertools.product(enumerate(seeds(REPEATS)), range(5)):
        sim = cs.simulate.five_cases(case + 1, 300, seed)
        boot = model(cs.CoCo, sim).fit().bootstrap(REPLICATES, seed, progress=False)
        covered[number, case] = holds(boot.conf_int(simultaneous=True), sim.truth).all()
    table(
        "All of a case's simultaneous intervals, 300 rows each",
        [f"Case {case}" for case in range(1, 6)],
        [shares(covered)],
    )


def awkward_noise():
    rows, truth = [], pd.Series({"x": 1.0})
    for name, clusters in (("Heteroskedastic", 0), ("100 clusters", 100), ("30 clusters", 30)):
        covered = []
        for seed in seeds(REPEATS):
            data = _awkward(np.random.default_rng(seed), clusters)
            plain = cs.CoCo.from_formula("y ~ x + z", data, "env", exogenous="x")
            options = {"cov_kwds": {"groups": data["cluster"]}} if clusters else {"cov_type": "HC3"}
            fit = plain.fit(**options)
            boot = fit.bootstrap(REPLICATES, seed, progress=False)
            limits = [plain.fit().conf_int(), fit.conf_int(), *(boot.conf_int(method=method) for method in METHODS)]
            limits.append(fit.bootstrap(REPLICATES, seed, kind="wild", progress=False).conf_int())
            covered.append([holds(own.loc[["x"]], truth).item() for own in limits])
        rows.append([name, *shares(covered)])
    table("900 rows in three environments", ["Noise", "nonrobust", "HC3 or CR2", *METHODS, "wild"], rows)


def _awkward(rng, clusters):
    env, cluster = np.repeat(np.arange(3), 300), np.arange(900) * max(clusters, 1) // 900
    shared = rng.normal(size=(2, max(clusters, 1)))[:, cluster] * bool(clusters)
    x = rng.normal(size=900) + shared[0] + env / 2
    y = x + shared[1] + rng.normal(size=900) * (1 if clusters else 0.3 + np.abs(x))
    return pd.DataFrame({"y": y, "x": x, "z": (2 * env - 1) * y + rng.normal(size=900), "env": env, "cluster": cluster})


def holds(limits, truth):
    return (limits[0] <= truth) & (truth <= limits[1])


def shares(covered):
    return [f"{share:.1%}" for share in np.mean(covered, axis=0)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(five_cases, simultaneous, awkward_noise)
