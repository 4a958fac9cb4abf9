"""Every estimator through every interface, beside statsmodels: ``python -m benchmarks.speed [part ...]``.

The peers that only one estimator has are in ``environments_speed`` and ``fusion_speed``.
"""

import subprocess
import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

import causalstats as cs
from benchmarks.common import peak_bytes, run, seconds, table

CLASSES = (cs.CoCo, cs.ERM, cs.IRM, cs.VREx, cs.RVP, cs.CausalDantzig, cs.ICP, cs.AnchorRegression, cs.EILLS)
ESTIMATORS = (*CLASSES, "adaptive", "ridge", "lasso")
SHAPES = ((200, 3, 2), (20_000, 12, 5), (50_000, 8, 500), (40_000, 200, 4), (1_000_000, 30, 4), (10_000_000, 3, 2))


class Problem:
    """Shuffled rows in which half the columns, up to ten, are causes, and the last is an effect."""

    def __init__(self, rows, columns, environments):
        rng = np.random.default_rng(rows + columns)
        self.env = rng.permutation(rows) % environments
        self.x = rng.standard_normal((rows, columns + 1))
        self.x *= rng.uniform(0.5, 2, (environments, columns + 1))[self.env]
        self.x += rng.normal(size=(environments, columns + 1))[self.env]
        self.x[:, 0] = 1.0
        self.y = self.x[:, : 1 + min(columns // 2, 10)].sum(axis=1) + rng.standard_normal(rows)
        self.x[:, -1] += self.y
        names = [f"x{number}" for number in range(1, columns + 1)]
        self.frame = pd.DataFrame(self.x[:, 1:], columns=names).assign(y=self.y, env=self.env)
        self.formula, self.split = "y ~ " + " + ".join(names), max(rows // 10, 10 * columns)

    def arrays(self, estimator):
        if estimator in CLASSES:
            return estimator(self.y, self.x, self.env).fit()
        first, second = ((self.y[part], self.x[part]) for part in (slice(self.split), slice(self.split, None)))
        return with_intervals(cs.MatrixWeighted(interventional=first, observational=second).fit(estimator))

    def from_formula(self, estimator):
        if estimator in CLASSES:
            return estimator.from_formula(self.formula, self.frame, "env").fit()
        first, second = self.frame[: self.split], self.frame[self.split :]
        return with_intervals(cs.MatrixWeighted.from_formula(self.formula, first, second).fit(estimator))

    def ols(self):
        return sm.OLS(self.y, self.x).fit()

    def formula_ols(self):
        return smf.ols(self.formula, self.frame).fit()


def with_intervals(results):
    results.conf_int()
    return results


def summarised(fit):
    return lambda: fit().summary()


def grid():
    quick = partial(seconds, budget=0.1, most=5)
    for shape in SHAPES:
        problem = Problem(*shape)
        reference, new = problem.formula_ols(), problem.frame[:100_000]
        peer = [quick(own) for own in (problem.ols, problem.formula_ols, summarised(problem.formula_ols))]
        peer.append(quick(partial(reference.predict, new)))
        rows = [["statsmodels OLS, ms", *(1e3 * own for own in peer), 1e3 * peer[0], _memory(problem, problem.ols)]]
        del reference
        for estimator in ESTIMATORS:
            results = problem.from_formula(estimator)
            calls = partial(problem.arrays, estimator), partial(problem.from_formula, estimator)
            times = [quick(own) for own in (*calls, summarised(calls[1]), partial(results.predict, new))]
            reps = int(np.clip(0.5 / times[0], 4, 250))
            times.append(quick(partial(results.bootstrap, reps, progress=False)) / reps)
            ratios = [other / own for own, other in zip(times, [*peer, peer[0]], strict=True)]
            rows.append([getattr(estimator, "__name__", f"fusion, {estimator}"), *ratios, _memory(problem, calls[0])])
        headers = ["Times faster", "Arrays", "Formula", "With summary", "predict", "One replicate", "Memory / data"]
        table("{:,} rows, {} columns, {} environments".format(*shape), headers, rows)


def _memory(problem, call):
    return peak_bytes(call) / problem.x.nbytes


def scaling():
    pairs = {"rows": ((100_000, 10, 4), (1_000_000, 10, 4)), "environments": ((100_000, 10, 50), (100_000, 10, 500))}
    pairs["both"] = ((10_000, 10, 50), (100_000, 10, 500))
    problems = [[Problem(*shape) for shape in pair] for pair in pairs.values()]
    rows = []
    for estimator in (*CLASSES, "adaptive"):
        times = [[seconds(partial(own.arrays, estimator), budget=0.3) for own in pair] for pair in problems]
        rows.append([getattr(estimator, "__name__", "fusion"), *(large / small for small, large in times)])
    table("The factor in time for ten times as many", ["", *pairs], rows)


def importing():
    def once(module):
        code = f"import time; import {module}; print(time.process_time())"
        return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)

    ours, peer = (min(once(module) for _ in range(5)) for module in ("causalstats", "statsmodels.api"))
    table("Import", ["causalstats, s", "statsmodels.api, s", "Ratio"], [[ours, peer, ours / peer]])


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(grid, scaling, importing)
