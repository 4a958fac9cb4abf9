"""Error, coverage and width of combined fits, as a bias that has nothing to do with the covariates grows."""

import numpy as np
from scipy import special

from benchmarks.common import run, table
from causalstats.fusion import MatrixWeighted

BIASES = (0, 1, 2, 3, 6, 20)


def sweep():
    lines = []
    for size, rows in ((1, (100, 5000)), (30, (300, 600))):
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
    run(sweep)
