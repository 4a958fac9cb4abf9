"""The speed of combined fits, beside R's cv.glmnet and statsmodels."""

import io
import shutil
import subprocess

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

from benchmarks.common import peak_bytes, run, seconds, table
from causalstats.fusion import MatrixWeighted
from causalstats.simulate.fusion import confounded

_GLMNET = """
suppressMessages(library(glmnet)); data <- as.matrix(read.table(file("stdin")))
for (alpha in 0:1) cat(min(replicate(8, sum(system.time(
    for (i in 1:5) cv.glmnet(-data[, -1], data[, 1], alpha = alpha))[1:2]) / 5)), "")
"""


def tuning():
    if shutil.which("Rscript") is None:
        print("Skipped: this needs R with glmnet.\n")
        return
    sources = _arrays(confounded(confounding=5))
    (endog, exog), text = sources[0], io.StringIO()
    np.savetxt(text, np.column_stack([endog - exog @ np.linalg.lstsq(*sources[1][::-1])[0], exog]))
    output = subprocess.run(
        ["Rscript", "-e", _GLMNET], input=text.getvalue(), capture_output=True, text=True, check=True
    )
    ridge, lasso = map(float, output.stdout.split())
    rows = []
    for method, peer in (("ridge", ridge), ("lasso", lasso), ("adaptive", min(ridge, lasso))):
        fit = seconds(lambda method=method: MatrixWeighted(*sources).fit(method))
        results = MatrixWeighted(*sources).fit(method)
        boot = seconds(lambda results=results: results.bootstrap(1000, progress=False).conf_int(), budget=4)
        rows.append([method, 1000 * peer, 1000 * fit, peer / fit, boot, 1000 * peer / boot])
    headers = ["", "cv.glmnet, ms", "fit, ms", "times faster", "1,000 replicates, s", "times faster"]
    table("The paper's setting, from arrays", headers, rows)


def large():
    sim = confounded(rows=(1000, 999_000))
    sources, frames = _arrays(sim), sim.frames()
    endog, exog = (np.concatenate(parts) for parts in zip(*sources, strict=True))
    formula = "y ~ " + " + ".join(sim.params.index)
    stacked = pd.concat(frames, ignore_index=True)
    pairs = {
        "arrays": (lambda: MatrixWeighted(*sources).fit().conf_int(), lambda: sm.OLS(endog, exog).fit().conf_int()),
        "formula": (
            lambda: MatrixWeighted.from_formula(formula, *frames).fit().conf_int(),
            lambda: smf.ols(formula, stacked).fit().conf_int(),
        ),
    }
    rows = []
    for label, (ours, theirs) in pairs.items():
        own, peer = seconds(ours), seconds(theirs, budget=5)
        rows.append([label, own, peer, peer / own, peak_bytes(ours) / exog.nbytes])
    table("A million rows by 30 columns", ["", "fit, s", "statsmodels, s", "times faster", "memory / data"], rows)


def shapes():
    rows = []
    for size, counts in ((3, (200, 200)), (30, (1000, 10**5)), (30, (1000, 10**6)), (200, (1000, 10**5))):
        sources = _arrays(confounded(size, counts))
        times = [
            1000 * seconds(lambda method=method, sources=sources: MatrixWeighted(*sources).fit(method).conf_int())
            for method in ("adaptive", "ridge", "lasso")
        ]
        peer = seconds(lambda sources=sources: [sm.OLS(*source).fit().conf_int() for source in sources])
        rows.append([size, counts[0], f"{counts[1]:,}", *times, 1000 * peer])
    headers = ["columns", "experiment", "observational", "adaptive", "ridge", "lasso", "two OLS fits"]
    table("Milliseconds for a fit with intervals", headers, rows)


def _arrays(sim):
    return [tuple(map(np.ascontiguousarray, source)) for source in (sim.interventional, sim.observational)]


if __name__ == "__main__":
    run(tuning, large, shapes)
