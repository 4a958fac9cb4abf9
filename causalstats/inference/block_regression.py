"""One regression on every replicate of a block at once."""

from dataclasses import dataclass

import numpy as np

from causalstats.data import Basis
from causalstats.inference.blocks import Block
from causalstats.likelihoods import Likelihood
from causalstats.likelihoods.starts import INFINITE
from causalstats.solvers.sums import weighted_products

_INFLATED = 1e7  # Past this variance inflation, cross-products are not trusted.
_MOST_STEPS = 12
_SETTLED = 1e-6  # After a Newton step of this size, the error is about its square.
_CACHE_CELLS = 2**14


@dataclass(frozen=True, eq=False)
class BlockRegression:
    """What ``regress`` would give for each of R replicates, in the basis of the fit that they repeat.

    Attributes
    ----------
    coefficients : (R, k)
    covariance, bread : (R, k, k). A robust covariance beside absorbed levels is NaN.
    levels : (R, samples) the linear predictor where the standardised columns are 0, or None unless they are absorbed
    failed : (R,) the replicates that need a fit of their own, whose other numbers mean nothing
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    levels: np.ndarray | None
    failed: np.ndarray

    def in_units(self, basis: Basis, columns: np.ndarray) -> np.ndarray:
        """(2, R, columns of the layout): the coefficients, NaN where the replicate failed, and their errors."""
        matrix = basis.matrix[:, columns]
        params, variances = (
            basis.to_params(self.coefficients[:, None], columns),
            np.sum(matrix @ self.covariance * matrix, axis=2),
        )
        params[self.failed] = np.nan
        return np.array([params, np.sqrt(np.where(variances > 0, variances, np.nan))])


def suits(likelihood: Likelihood) -> bool:
    """Whether ``regress_block`` can fit this likelihood."""
    return likelihood.outputs == 1 and not len(likelihood.nuisance)


def regress_block(
    block: Block,
    cov_type: str,
    columns: np.ndarray,
    start: np.ndarray,
    *,
    sample: int | None = None,
    sample_weights: np.ndarray | None = None,
    levels: np.ndarray | None = None,
) -> BlockRegression:
    """Least squares from cross-products, or a likelihood that ``suits`` by Newton steps from the fit.

    Parameters
    ----------
    cov_type : as for ``regress``, but "CR2" is taken as "cluster"
    start : (k,) the fit's coefficients on these columns
    sample : the only sample to fit; all by default
    sample_weights : (R, samples) multiplies each sample's weights
    levels : (samples,) the fit's levels, if each sample is to have its own
    """
    population, likelihood = block.population, block.population.design.likelihood
    span = slice(None) if sample is None else population.spans[sample]
    weights = np.ones(block.sizes().shape) if sample_weights is None else sample_weights
    weights = weights * (sample is None or np.arange(weights.shape[1]) == sample)
    sizes = block.sizes() * (weights > 0)
    df_resid = sizes.sum(axis=1) - len(columns) - (levels is not None) * np.count_nonzero(sizes, axis=1)
    robust = cov_type != "nonrobust"
    factors = 1.0 if sample_weights is None or not robust else weights[:, population.rows.sample[span]]
    with np.errstate(all="ignore"):
        if likelihood.least_squares:
            found = _least_squares(block, columns, weights, levels is not None)
        else:
            found = _Newton(block, likelihood, columns, span, sample_weights).solve(start, levels)
    failed = found.failed | (df_resid < 1)
    coefficients, bread = np.where(failed[:, None], start, found.coefficients), found.bread
    if not robust:
        scale = found.pearson / np.maximum(df_resid, 1) if likelihood.dispersion == "estimated" else np.ones(len(block))
        covariance = bread * scale[:, None, None]
    elif levels is None:
        exog = population.standardised[span][:, columns]
        residuals = block.residuals(exog, coefficients, span) if found.residuals is None else found.residuals
        covariance = block.sandwich(cov_type, bread, exog, residuals, span, factors, found.curvatures)
    else:
        covariance = bread * np.nan
    return BlockRegression(coefficients, covariance, bread, found.levels, failed)


@dataclass(frozen=True, eq=False)
class _Solution:
    """With Pearson's statistic (R,), and a likelihood's unweighted derivatives (R, rows)."""

    coefficients: np.ndarray
    bread: np.ndarray
    levels: np.ndarray | None
    failed: np.ndarray
    pearson: np.ndarray
    residuals: np.ndarray | None = None
    curvatures: np.ndarray | None = None


def _least_squares(block: Block, columns: np.ndarray, weights: np.ndarray, absorb: bool) -> _Solution:
    at = np.append(columns, -1)
    products = np.einsum("re,reij->rij", weights, block.grams())[:, at[:, None], at]
    lengths = products.diagonal(0, 1, 2)[:, :-1]
    if absorb:
        masses, means = block.means()
        scaled = means[..., at] * np.sqrt(weights * masses)[..., None]
        products = products - scaled.mT @ scaled
    bread, failed = _inverses(products[:, :-1, :-1], lengths)
    slopes = (bread @ products[:, :-1, -1:])[..., 0]
    squares = np.maximum(products[:, -1, -1] - np.sum(slopes * products[:, :-1, -1], axis=1), 0.0)
    levels = means[..., -1] - np.einsum("rek,rk->re", means[..., columns], slopes) if absorb else None
    return _Solution(slopes, bread, levels, failed, squares)


class _Newton:
    """Full Newton steps, which a start this near the optimum allows. A replicate for which they do not settle fails."""

    def __init__(
        self, block: Block, likelihood: Likelihood, columns: np.ndarray, span: slice, sample_weights: np.ndarray | None
    ) -> None:
        assert block.counts is not None
        self.population, self.likelihood, self.rows = block.population, likelihood, block.population.rows.take(span)
        self.exog, self.outcome = block.population.standardised[span][:, columns], self.rows.outcome(likelihood)
        self.weights = block.counts[:, span] * self.rows.weights_at()
        if sample_weights is not None:
            self.weights *= sample_weights[:, self.rows.sample]

    def solve(self, start: np.ndarray, start_levels: np.ndarray | None) -> _Solution:
        count, absorb = len(self.weights), start_levels is not None
        coefficients, bread = np.tile(start, (count, 1)), np.tile(np.eye(len(start)), (count, 1, 1))
        levels = None if start_levels is None else self._starting_levels(start_levels)
        residuals, curvatures = np.zeros((2, *self.weights.shape))
        failed, active = np.ones(count, dtype=bool), np.arange(count)
        for _ in range(_MOST_STEPS):
            at: slice | np.ndarray = slice(None) if len(active) == count else active
            eta = self._eta(coefficients[at], None if levels is None else levels[at])
            residuals[at], curvatures[at] = self._by_row(("residual", "curvature"), eta)
            scores, bends = self.weights[at] * residuals[at], self.weights[at] * curvatures[at]
            gradient, hessian = scores @ self.exog, weighted_products(bends, self.exog)
            lengths, size = hessian.diagonal(0, 1, 2), np.zeros(len(active))
            if absorb:
                information, cross = self.population.sums(bends), self.population.sums(bends, self.exog)
                inverse = np.where(information > 0, 1 / information, 0.0)
                centres, alone = cross * inverse[..., None], self.population.sums(scores) * inverse
                gradient, hessian = gradient - np.einsum("re,rek->rk", alone, cross), hessian - cross.mT @ centres
            bread[at], singular = _inverses(hessian, lengths)
            step = (bread[at] @ gradient[..., None])[..., 0]
            coefficients[at] += step
            if levels is not None:
                moves = alone - (centres @ step[..., None])[..., 0]
                levels[at] += moves
                size = np.abs(moves).max(axis=1)
            size = np.where(singular, np.nan, np.maximum(size, np.abs(step).max(axis=1, initial=0.0)))
            failed[active[size < _SETTLED]] = False
            if not (active := active[size >= _SETTLED]).size:
                break
        pearson = np.zeros(count)
        if self.likelihood.dispersion == "estimated":
            pearson = np.sum(self.weights * self._by_row(("pearson",), self._eta(coefficients, levels))[0], axis=1)
        residuals[failed], curvatures[failed], pearson[failed] = 0.0, 0.0, 0.0
        return _Solution(coefficients, bread, levels, failed, pearson, residuals, curvatures)

    def _starting_levels(self, start: np.ndarray) -> np.ndarray:
        """(R, samples). A sample whose outcomes all lie at an end of their range has an infinite level, and no say."""
        levels = np.tile(start, (len(self.weights), 1))
        for end in (-INFINITE, INFINITE):
            resists = ~(np.abs(self.likelihood.residual(np.full((len(self.rows), 1), end), self.outcome)) < 1e-12)
            bounded = self.population.sums(self.weights, 1.0 * resists)[..., 0] == 0
            if bounded.any():
                levels[bounded] = end
                self.weights *= ~bounded[:, self.rows.sample]
        return levels

    def _eta(self, coefficients: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
        eta = coefficients @ self.exog.T
        if levels is not None:
            eta += levels.take(self.rows.sample, axis=1)
        return eta if self.rows.offset is None else eta + self.rows.offset

    def _by_row(self, methods: tuple[str, ...], eta: np.ndarray) -> np.ndarray:
        """(methods, replicates, rows): some of the likelihood's methods, on as many replicates as fit the cache."""
        found, step = np.empty((len(methods), *eta.shape)), max(_CACHE_CELLS // eta.shape[1], 1)
        outcome = np.concatenate([self.outcome] * min(step, len(eta)))
        for first in range(0, len(eta), step):
            own = eta[first : first + step].reshape(-1, 1)
            for values, method in zip(found, methods, strict=True):
                values[first : first + step].reshape(-1)[:] = getattr(self.likelihood, method)(
                    own, outcome[: len(own)]
                ).ravel()
        return found


def _inverses(hessians: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverses, with the identity for any that is not clearly positive definite; and a mask of those.

    ``lengths`` is the diagonal before any centring, which sets the size of the rounding errors.
    """
    scale = 1 / np.sqrt(lengths)
    scaled, identity = hessians * scale[:, :, None] * scale[:, None, :], np.eye(hessians.shape[1])
    failed = ~np.isfinite(scaled).all(axis=(1, 2))
    scaled[failed] = identity
    try:
        np.linalg.cholesky(scaled - identity / _INFLATED)
    except np.linalg.LinAlgError:  # It does not say which.
        failed |= np.linalg.eigvalsh(scaled)[:, 0] < 1 / _INFLATED
    return np.linalg.inv(np.where(failed[:, None, None], identity, hessians)), failed
