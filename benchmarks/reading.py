"""The cost of the shared data path: checking, encoding and summarising the rows, which every linear fit starts with."""

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from benchmarks.common import peak_bytes, run, seconds, table
from causalstats.data import Inputs, Source

SHAPES = [(1_000_000, 30, 2), (100_000, 200, 4), (100_000, 10, 5_000)]


def large():
    """As multiples of one X'X, the least that a regression must do."""
    rows = [_ratios(*shape) for shape in SHAPES]
    headers = ["Rows, columns, environments", "X'X, ms", "Array", "Array, shuffled", "Frame", "Frame, shuffled"]
    table("The data path over X'X", [*headers, "Formula", "With a text factor", "Extra memory over the array's"], rows)


def small():
    """The fixed cost of a formula, beside statsmodels building its model from the same one."""
    data, rows = _frame(200, 3, 2), []
    for formula in ("y ~ x0 + x1 + x2", "y ~ x0 + x1 + g", "y ~ C(g) * x0 + I(x1 ** 2) + center(x2)"):
        ours = seconds(lambda formula=formula: _read(data, None, "site", formula))
        theirs = seconds(lambda formula=formula: smf.ols(formula, data))
        rows.append([f"`{formula}`", 1e3 * ours, 1e3 * theirs, theirs / ours])
    table("200 rows", ["Formula", "Ours, ms", "smf.ols, ms", "Ratio"], rows)


def _ratios(rows, columns, environments):
    data = _frame(rows, columns, environments)
    frame = data.iloc[:, :columns]
    array, formula = np.ascontiguousarray(frame), "y ~ " + " + ".join(frame)
    jobs = [lambda x=x, env=env: _read(x, data.y, env) for x in (array, frame) for env in (data.site, data.shuffled)]
    jobs += [lambda own=own: _read(data, None, "site", own) for own in (formula, f"{formula} + g")]
    floor, memory = seconds(lambda: array.T @ array), max(map(peak_bytes, jobs[:4])) / array.nbytes
    return [f"{rows:,}, {columns}, {environments}", 1e3 * floor, *(seconds(job) / floor for job in jobs), memory]


def _frame(rows, columns, environments):
    rng, site = np.random.default_rng(0), np.arange(rows) * environments // rows
    data = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    factor = pd.Series(list("abcde")).take(rng.integers(0, 5, rows)).array
    return data.assign(y=rng.normal(size=rows), site=site, shuffled=rng.permutation(site), g=factor)


def _read(data, endog, env, formula=None):
    return Inputs([Source("data", data, endog, env)], formula=formula).design.roots


if __name__ == "__main__":
    run(large, small)
