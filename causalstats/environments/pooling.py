"""One regression for all environments on a given set of columns, by batched linear algebra.

These fits score candidate sets and bootstrap replicates. A reported estimate comes from the Newton solver.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalstats.data import Design
from causalstats.inference.scores import Point, scores_at
from causalstats.likelihoods import Likelihood
from causalstats.solvers.sums import weighted_gram

_ROUNDING = 1e-22  # Residuals with less variance than this, on the standardised scale, are rounding errors.
_PRIOR_ROWS = 20  # Keeps the logarithm of a small environment's risk from dominating the deviance.


@dataclass(frozen=True, eq=False)
class Pooled:
    """Fits of s coefficients to E environments, with one row for each replicate.

    Attributes
    ----------
    coefficients : (replicates, s)
    weights : (replicates, E) one over each environment's noise variance, or over the dispersion
    hessians, gradients : (replicates, E, s, s) and (replicates, E, s): each environment's information and score
    deviance : (replicates,) minus twice the log-likelihood, up to a constant
    stretch : (replicates,) the factor by which estimating the weights adds to the coefficients' variance
    """

    coefficients: np.ndarray
    weights: np.ndarray
    hessians: np.ndarray
    gradients: np.ndarray
    deviance: np.ndarray
    stretch: np.ndarray

    @property
    def perfect(self) -> np.ndarray:
        """Whether the residuals are rounding errors."""
        return self.weights.min(axis=1) > 0.5 / _ROUNDING


def pool(design: Design, columns: np.ndarray, dispersion: float = 1.0) -> Pooled:
    """The fit to the design's own rows."""
    if design.layout.family == "gaussian":
        # Cross-products of a first fit's residuals keep the digits that those of the outcome would lose.
        roots = design.roots[:, :, np.append(columns, -1)]
        flat = roots.reshape(-1, len(columns) + 1)
        gram = flat.T @ flat
        first = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        roots[:, :, -1] -= roots[:, :, :-1] @ first
        return least_squares((roots.mT @ roots)[None], design.samples.counts[None], first)
    rows = design.rows
    exog = design.basis.standardise(rows, columns=columns)
    coefficients, _ = maximise_likelihood(design.likelihood, exog, rows.endog, rows.weights_at(), design.layout.outputs)
    weights = np.full(len(design.samples), 1 / dispersion)
    (sums,) = scores_at(design, [Point(columns, coefficients, sample_weights=weights, curvature=True)], clustered=False)
    deviance = np.array([2 * sums.loss.sum()])
    return Pooled(
        coefficients.reshape(1, -1), weights[None], sums.hessian[None], sums.total[None], deviance, np.ones(1)
    )


def least_squares(grams: np.ndarray, sizes: np.ndarray, origin: np.ndarray | float = 0.0) -> Pooled:
    """Least squares weighted by each environment's own noise, from cross-products (replicates, E, s + 1, s + 1)."""
    squares, cross = grams[..., :-1, :-1], grams[..., :-1, -1]
    nobs, size = sizes.sum(axis=1, keepdims=True), cross.shape[-1]
    weights = np.ones(sizes.shape)
    for last in (False, False, True):
        gram = np.einsum("ne,neij->nij", weights, grams)
        coefficients = np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0]
        gradients = cross - np.einsum("neij,nj->nei", squares, coefficients)
        sums = grams[..., -1, -1] - np.einsum("nei,ni->ne", cross + gradients, coefficients)
        sums = np.maximum(sums, _ROUNDING * sizes)
        if not last:
            weights, stretch = _noise_weights(sums, sizes * (1 - size / nobs))
    weights = weights * (nobs - size) / np.sum(weights * sums, axis=1, keepdims=True)
    risks = (sums + _PRIOR_ROWS * sums.sum(axis=1, keepdims=True) / nobs) / (sizes + _PRIOR_ROWS)
    deviance = np.sum(sizes * np.log(risks), axis=1)
    hessians = squares * weights[..., None, None]
    return Pooled(origin + coefficients, weights, hessians, gradients * weights[..., None], deviance, stretch)


def _noise_weights(sums: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverse variances, pulled together by as much as chance explains their differences, and Meier's correction.

    The logarithms are shrunk as in DerSimonian and Laird's meta-analysis, so equal noise gives equal weights.
    """
    usable, half = df >= 2, np.maximum(df, 2) / 2
    logs = np.log(np.where(usable, sums, 1.0) / 2) - special.digamma(half)
    precision = np.where(usable, half - 0.5 + 1 / (12 * half), 1e-12)  # One over the trigamma function.
    total = precision.sum(axis=1, keepdims=True)
    deviations = logs - np.sum(precision * logs, axis=1, keepdims=True) / total
    excess = np.sum(precision * deviations**2, axis=1, keepdims=True) - np.maximum(usable.sum(axis=1)[:, None] - 1, 1)
    between = np.maximum(excess, 0) / np.maximum(total - np.sum(precision**2, axis=1, keepdims=True) / total, 1e-9)
    trust = between * precision / (1 + between * precision)
    weights = np.exp(-trust * deviations)
    share = weights * df / np.sum(weights * df, axis=1, keepdims=True)
    return weights, 1 + 2 * np.sum(share * (1 - share) * trust / precision * usable, axis=1)


def maximise_likelihood(
    family: Likelihood, exog: np.ndarray, endog: np.ndarray, weights: np.ndarray, outputs: int
) -> tuple[np.ndarray, bool]:
    """Fisher scoring with step halving: the coefficients (outputs, k), and whether they settled."""
    coefficients = np.zeros((outputs, exog.shape[1]))
    eta = np.zeros((len(exog), outputs))
    if family.name == "poisson" and coefficients.size:
        start = np.log((endog + endog.mean()) / 2 + 1e-3)
        coefficients[0] = np.linalg.lstsq(exog.T @ exog, exog.T @ start)[0]
        eta = exog @ coefficients.T
    loss = weights @ family.loss(eta, endog)
    for _ in range(25 if coefficients.size else 0):
        hessian = weighted_gram(exog, family.curvature(eta, endog) * weights[:, None, None])
        gradient = ((family.residual(eta, endog) * weights[:, None]).T @ exog).ravel()
        step = np.linalg.solve(hessian + 1e-11 * weights.sum() * np.eye(len(hessian)), gradient).reshape(outputs, -1)
        change = exog @ step.T
        if np.abs(change).max() < 1e-4:
            return coefficients + step, True
        with np.errstate(over="ignore", invalid="ignore"):
            while not (trial := weights @ family.loss(eta + change, endog)) <= loss * (1 + 1e-12) and step.any():
                step, change = step / 2, change / 2
        coefficients, eta, loss = coefficients + step, eta + change, trial
    return coefficients, not coefficients.size
