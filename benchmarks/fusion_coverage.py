"""Error, coverage and width of combined fits, as a bias that has nothing to do with the covariates grows."""

import numpy as np
from scipy import special

from benchmarks.common import run, table
from causalstats.fusion import MatrixWeighted

BIASES = (0, 1, 2, 3, 4, 6, 10, 20)


def sweep():
    for size, rows in ((1, (300, 600)), (1, (100, 5000)), (5, (300, 600)), (10, (100, 5000)), (30, (300, 600))):
        lines = []
        for bias in BIASES:
            found = []
            for seed in range(2000):
                results = draw(seed, size, rows, bias).fit()
                alone, limits = results.interventional, results.conf_int()
                average, wald = (
                    results.conf_int(interval=kind) for kind in ("average" if size >= 5 else "wald", "wald")
                )
                own = np.diff(alone.conf_int())[:, 0]
                widths = np.diff(limits)[:, 0] / own, np.diff(average)[:, 0] / own
                found.append([results.params**2, alone.params**2, *map(_covers, (limits, average, wald)), *widths])
            error, own, valid, average, wald, width, narrow = np.mean(found, axis=0)
            line = [bias, error.sum() / own.sum(), 100 * valid.min(), width.mean(), 100 * wald.mean()]
            lines.append(line + ([100 * average.mean(), narrow.mean()] if size >= 5 else []))
        headers = ["bias", "error", "valid, worst %", "its width", "wald %", "average %", "its width"][: len(lines[0])]
        table(f"p = {size}, {rows[0]:,} and {rows[1]:,} rows, 2,000 repeats", headers, lines)


def methods():
    lines = []
    for method in ("ridge", "lasso", "plugin", "rosenman", "pooled", "observational"):
        covered = [
            np.mean([_covers(draw(seed, 5, (100, 1000), bias).fit(method).conf_int()) for seed in range(500)])
            for bias in (0, 2, 6)
        ]
        lines.append([method, *(100 * np.array(covered))])
    table("Coverage of the default interval, %: p = 5, 500 repeats", ["", "bias 0", "bias 2", "bias 6"], lines)


def kinds():
    """Every kind of interval for one slope beside an intercept, which is where borrowing does most harm."""
    settings = [("equal noise", "nonrobust", bias) for bias in (0, 1, 2, 3, 5, 20)]
    settings += [(noise, cov_type, bias) for noise, cov_type in _ROBUST for bias in (0, 3)]
    resampled, lines = ("default", "percentile", "basic", "studentized", "bca"), []
    for noise, cov_type, bias in settings:
        found = []
        for seed in range(1000):
            results = draw(seed, 1, (200, 800), bias, noise, intercept=True).fit(cov_type=cov_type)
            boot = results.bootstrap(300, seed, progress=False)
            bounded = results.conf_int(max_bias={1: bias * _ERRORS[noise] / np.sqrt(200)})
            limits = [results.conf_int(), bounded, results.conf_int(interval="wald")]
            limits += [boot.conf_int(method=method) for method in resampled]
            found.append([*(_covers(own)[1] for own in limits), results.conflict_test.pvalue < 0.05])
        lines.append([noise, cov_type, bias, *(100 * np.mean(found, axis=0))])
    headers = ["data", "cov_type", "bias", "valid", "bounded", "wald", *(f"boot {kind}" for kind in resampled)]
    table("Coverage, %: 1,000 repeats of 300 replicates", [*headers, "conflict found"], lines)


def wide():
    """Many coefficients, small samples and other families; the bootstrap is left to ``kinds``."""
    settings = [
        ("equal noise", "nonrobust", 30, 45),
        ("equal noise", "nonrobust", 1, 12),
        ("heteroskedastic", "HC1", 10, 300),
        ("heteroskedastic", "HC3", 10, 300),
        ("clustered", "cluster", 10, 300),
        ("binomial", "nonrobust", 5, 300),
        ("poisson", "nonrobust", 5, 300),
    ]
    lines = []
    for noise, cov_type, size, rows in settings:
        for bias in (0, 2):
            found = []
            for seed in range(1000):
                results = draw(seed, size, (rows, 1500), bias, noise, intercept=True).fit(cov_type=cov_type)
                alone, joint = results.interventional, results.wald_test(np.eye(size + 1)[1:]).pvalue
                errors = [np.sum(fit.params[1:] ** 2) for fit in (results, alone)]
                covered = [_covers(fit.conf_int())[1:].mean() for fit in (results, alone)]
                found.append([*errors, *covered, joint < 0.05, results.conflict_test.pvalue < 0.05])
            error, own, *shares = np.mean(found, axis=0)
            lines.append([noise, cov_type, size, rows, bias, error / own, *(100 * np.array(shares))])
    headers = ["data", "cov_type", "p", "rows", "bias", "error", "valid %", "experiment's %", "joint test rejects %"]
    table("1,000 repeats, with 1,500 observational rows", [*headers, "conflict found %"], lines)


_ROBUST = (("heteroskedastic", "HC3"), ("clustered", "cluster"))
_CLUSTER = 5
# A slope's standard error, times the root of the number of rows.
_ERRORS = {"equal noise": 1, "heteroskedastic": 2**0.5, "clustered": 2**0.5, "binomial": 2, "poisson": 1}


def draw(seed, size, rows, bias, noise="equal noise", intercept=False):
    """A model whose true coefficients are 0. Each slope's bias is ``bias`` standard errors, with alternating signs."""
    rng, sources, clusters = np.random.default_rng(seed), [], []
    slopes = bias * _ERRORS[noise] / np.sqrt(rows[0]) * (-1.0) ** np.arange(size)
    for count, params in zip(rows, (0 * slopes, slopes), strict=True):
        values = rng.standard_normal((count, size + 1))
        clusters.append(np.arange(count) // _CLUSTER)
        if noise == "clustered":
            values = (values + rng.standard_normal((count, size + 1))[clusters[-1]]) / np.sqrt(2)
        exog, errors = values[:, 1:], values[:, 0]
        endog = exog @ params + errors * (np.sqrt((1 + exog[:, 0] ** 2) / 2) if noise == "heteroskedastic" else 1)
        if noise in ("binomial", "poisson"):
            mean = exog @ params
            endog = rng.binomial(1, special.expit(mean)) if noise == "binomial" else rng.poisson(np.exp(mean))
        sources.append((endog, np.column_stack([np.ones(count), exog]) if intercept else exog))
    family = noise if noise in ("binomial", "poisson") else "gaussian"
    return MatrixWeighted(*sources, family=family, clusters=clusters if noise == "clustered" else None)


def _covers(limits):
    return (limits[:, 0] <= 0) & (limits[:, 1] >= 0)


if __name__ == "__main__":
    run(sweep, methods, kinds, wide)
