"""Error, coverage and width of combined fits, as a bias that has nothing to do with the covariates grows."""

import numpy as np
from scipy import special

from benchmarks.common import run, table
from causalstats.fusion import MatrixWeighted

BIASES = (0, 1, 2, 3, 6, 20)


def sweep():
    lines = []
    for size, rows in ((1, (100, 5000)), (10, (100, 5000)), (30, (300, 600))):
        kinds = ("valid", "leaning", "borrowed", "average")[: 3 + (size >= 5)]
        for bias in BIASES:
            found = []
            for seed in range(1000 if size == 1 else 300):
                results = draw(seed, size, rows, bias).fit()
                limits = [results.conf_int(interval=kind) for kind in kinds]
                widths = [np.diff(own)[:, 0] / np.diff(limits[0])[:, 0] for own in limits]
                found.append([results.params**2, results.interventional.params**2, *map(_covers, limits), *widths])
            error, alone, *others = np.mean(found, axis=(0, 2))
            cells = [f"{100 * own:.1f}, {width:.2f}" for own, width in np.reshape(others, (2, -1)).T]
            lines.append([size, bias, error / alone, *cells, *[""] * (size < 5)])
    table("Error, and each interval's coverage and width", ["p", "bias", "error", *kinds], lines)


def kinds():
    """The bootstrap's intervals for one slope beside an intercept, which is where borrowing does most harm."""
    resampled, lines = ("default", "percentile", "basic", "studentized"), []
    for noise, bias in (("equal noise", 0), ("equal noise", 3), ("heteroskedastic", 3), ("clustered", 3)):
        found = []
        for seed in range(1000):
            results = draw(seed, 1, (200, 800), bias, noise, intercept=True).fit()
            boot = results.bootstrap(300, seed, progress=False)
            limits = [results.conf_int(), results.conf_int(max_bias={1: bias * _ERRORS[noise] / np.sqrt(200)})]
            found.append([_covers(own)[1] for own in (*limits, *(boot.conf_int(method=own) for own in resampled))])
        lines.append([noise, bias, *(100 * np.mean(found, axis=0))])
    headers = ["data", "bias", "valid", "bounded", *(f"boot {kind}" for kind in resampled)]
    table("Coverage, %: 1,000 repeats of 300 replicates", headers, lines)


def wide():
    """Many coefficients, small samples and other families; the bootstrap is left to ``kinds``."""
    lines = []
    for noise, size, rows in _SHAPES:
        for bias in (0, 2):
            found = []
            for seed in range(500):
                results = draw(seed, size, (rows, 1500), bias, noise, intercept=True).fit()
                errors = [np.sum(fit.params[1:] ** 2) for fit in (results, results.interventional)]
                found.append([*errors, _covers(results.conf_int())[1:].mean(), results.conflict_test.pvalue < 0.05])
            error, own, *shares = np.mean(found, axis=0)
            lines.append([noise, size, rows, bias, error / own, *(100 * np.array(shares))])
    headers = ["data", "p", "rows", "bias", "error", "coverage %", "conflict found %"]
    table("500 repeats, with 1,500 observational rows", headers, lines)


_SHAPES = (
    ("equal noise", 30, 45),
    ("equal noise", 1, 12),
    ("heteroskedastic", 10, 300),
    ("clustered", 10, 300),
    ("binomial", 5, 300),
    ("poisson", 5, 300),
)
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
    run(sweep, kinds, wide)
