"""The speed of combined fits, beside R's cv.glmnet, statsmodels and glum."""

import io
import shutil
import subprocess
from functools import partial

import numpy as np
import statsmodels.api as sm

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
    from glum import GeneralizedLinearRegressor

    rows = []
    for size in (1000, 100_000, 500_000):
        sim = confounded(rows=(size, 10**6 - size))
        for family, sources in (("gaussian", _arrays(sim)), ("binomial", _binary(_arrays(sim)))):
            endog, exog = (np.concatenate(parts) for parts in zip(*sources, strict=True))
            glum = GeneralizedLinearRegressor(family="binomial", alpha=0, fit_intercept=False)
            peer = seconds(partial(glum.fit, exog, endog) if family == "binomial" else partial(_ols, endog, exog), 3)
            fit = partial(_fit, sources, family)
            own, whole = seconds(fit, 2), seconds(lambda fit=fit: fit().conf_int(), 2)
            rows.append([family, f"{size:,}", own, peer, peer / own, peer / whole, peak_bytes(fit) / exog.nbytes])
    headers = ["family", "experiment", "fit, s", "OLS or glum, s", "times faster", "with intervals", "memory / data"]
    table("A million rows by 30 columns", headers, rows)


def replicates():
    sources = _binary(_arrays(confounded(12, (500, 4500))))
    endog, exog = (np.concatenate(parts) for parts in zip(*sources, strict=True))
    own = seconds(partial(_fit(sources, "binomial").bootstrap, 1000, progress=False), 3)
    peer = 1000 * seconds(lambda: sm.GLM(endog, exog, sm.families.Binomial()).fit())
    table(
        "Logistic, 5,000 rows by 12",
        ["one replicate, ms", "one statsmodels GLM, ms", "ratio"],
        [[own, peer, own / peer]],
    )


def shapes():
    rows = []
    for size, counts in (
        (3, (100, 100)),
        (30, (1000, 10**5)),
        (30, (1000, 10**6)),
        (200, (1000, 10**5)),
        (1000, (3000, 10**4)),
    ):
        sources = _arrays(confounded(size, counts))
        times = [
            1000 * seconds(lambda method=method, sources=sources: MatrixWeighted(*sources).fit(method).conf_int())
            for method in ("adaptive", "ridge", "lasso")
        ]
        peer = seconds(lambda sources=sources: [sm.OLS(*source).fit().conf_int() for source in sources])
        rows.append([size, counts[0], f"{counts[1]:,}", *times, 1000 * peer])
    headers = ["columns", "experiment", "observational", "adaptive", "ridge", "lasso", "two OLS fits"]
    table("Milliseconds for a fit with intervals", headers, rows)


def _fit(sources, family):
    return MatrixWeighted(*sources, family=family).fit()


def _ols(endog, exog):
    return sm.OLS(endog, exog).fit()


def _binary(sources):
    rng = np.random.default_rng(0)
    return [(1.0 * (endog / endog.std() > rng.logistic(size=len(endog))), exog) for endog, exog in sources]


def _arrays(sim):
    return [tuple(map(np.ascontiguousarray, source)) for source in (sim.interventional, sim.observational)]


if __name__ == "__main__":
    run(tuning, large, replicates, shapes)
