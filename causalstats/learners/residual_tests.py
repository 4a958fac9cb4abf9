"""A test that a predictor errs in the same way in every environment."""

import numpy as np

from causalstats.data import Rows
from causalstats.inference.hypothesis import TestResult
from causalstats.learners.held_out import Environments, Outputs
from causalstats.learners.screening import NARROW
from causalstats.likelihoods import Likelihood
from causalstats.solvers.sums import group_sums

_MOST_INSTRUMENTS = 12
_UNITS_PER_MOMENT = 5


def invariance_test(
    likelihood: Likelihood, outputs: Outputs, environments: Environments, used: np.ndarray
) -> TestResult:
    """Test that the means of u, u'f and u x agree across environments, for the residual u and the output f.

    The moments u x are linear CoCo's conditions, for the columns under the mask ``used``. They do not hold for a
    spurious input that a penalised network is given but has learnt to ignore. Each environment has its own covariance,
    from its rows or its clusters, so the noise may differ between them.
    """
    if not environments:
        return TestResult.unavailable("no rows were held out")
    if len(environments) < 2:
        return TestResult.unavailable("there is only one environment")
    rows = Rows.stack(environments)
    eta = outputs(rows).astype(float)
    residual = likelihood.residual(eta, rows.endog) * rows.weights_at()[:, None]
    eta -= eta.mean(axis=0)
    moments = np.column_stack([residual, (residual * eta).sum(axis=1), residual[:, :1] * _instruments(eta, rows, used)])
    moments /= np.maximum(np.linalg.norm(moments, axis=0), 1e-300)
    return _test(np.split(moments, np.cumsum([len(own) for own in environments[:-1]])), environments)


def _test(moments: list[np.ndarray], environments: Environments) -> TestResult:
    masses = np.array([rows.weights_at().sum() for rows in environments], dtype=float)
    mean = sum(own.sum(axis=0) for own in moments) / masses.sum()
    units = [
        _by_unit(own - np.outer(rows.weights_at(), mean), rows) for own, rows in zip(moments, environments, strict=True)
    ]
    stacked = np.concatenate(units)
    if not np.isfinite(stacked).all() or not stacked.any():
        return TestResult.unavailable("the residuals are not finite, or are all the same")
    if len(stacked) < max(_UNITS_PER_MOMENT * len(mean), 2 * len(units)):
        return TestResult.unavailable("too few rows or clusters were held out")
    # Whitening drops the moments that others span, as u'f is spanned for a linear predictor.
    variances, axes = np.linalg.eigh(stacked.T @ stacked / len(stacked))
    kept = variances > 1e-9 * variances[-1]
    return _equal_means([own @ (axes[:, kept] / np.sqrt(variances[kept])) for own in units], masses)


def _instruments(eta: np.ndarray, rows: Rows, used: np.ndarray) -> np.ndarray:
    """The inputs most correlated with a single output. More moments, or those of pixels, only dilute the test."""
    if eta.shape[1] > 1 or used.sum() > NARROW:
        return eta[:, :0]
    inputs = rows.exog[:, used & (np.ptp(rows.exog, axis=0) > 0)].astype(float)
    inputs -= inputs.mean(axis=0)
    return inputs[:, np.argsort(-np.abs(eta[:, 0] @ inputs) / inputs.std(axis=0))[:_MOST_INSTRUMENTS]]


def _by_unit(values: np.ndarray, rows: Rows) -> np.ndarray:
    return values if rows.clusters is None else group_sums(rows.clusters, values)[1]


def _equal_means(units: list[np.ndarray], masses: np.ndarray) -> TestResult:
    """The score test, from each environment's independent contributions, centred and whitened over all of them.

    In small environments the statistic is less variable than a chi-squared. Its mean and variance under random signs
    of the contributions are known, and it is rescaled to match.
    """
    width, share = units[0].shape[1], 1 - 1 / len(units)
    grams, counts = np.array([own.T @ own for own in units]), np.array([len(own) for own in units])[:, None, None]
    # As many pooled pseudo-units as there are moments keep a small environment's covariance invertible.
    precisions = np.linalg.inv((grams + width * np.eye(width)) * counts / (counts + width))
    totals = np.array([own.sum(axis=0) for own in units])
    common = np.linalg.solve(
        np.tensordot(masses**2, precisions, 1), np.einsum("e,eij,ej->i", masses, precisions, totals)
    )
    gaps = totals - masses[:, None] * common
    statistic, df = np.einsum("ei,eij,ej->", gaps, precisions, gaps), (len(units) - 1) * width
    leverages = np.concatenate(
        [((own @ inverse) * own).sum(axis=1) for own, inverse in zip(units, precisions, strict=True)]
    )
    products = precisions @ grams
    variance = 2 * share * (np.einsum("eij,eji->", products, products) - leverages @ leverages)
    return TestResult.chi2(df + (statistic - share * leverages.sum()) * np.sqrt(2 * df / max(variance, 1e-12)), df)
