"""One regression on every replicate of a block at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from causalstats.data import Basis
from causalstats.inference.blocks import Block
from causalstats.likelihoods import Likelihood
from causalstats.likelihoods.starts import INFINITE
from causalstats.solvers.algebra import ratio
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
        params = basis.to_params(self.coefficients[:, None], columns)
        variances = np.sum(matrix @ self.covariance * matrix, axis=2)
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
            found = _Newton(block, columns, span, sample_weights).solve(start, levels, expected=not robust)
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


def level_derivatives(block: Block, columns: np.ndarray, coefficients: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """(2, R, samples): a likelihood's score and curvature in each sample's level."""
    problem = _Newton(block, columns, slice(None), None)
    derivatives = problem.derivatives(problem.likelihood, problem.eta(coefficients, levels))
    return np.array([block.population.sums(problem.weights * own) for own in derivatives])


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

    def __init__(self, block: Block, columns: np.ndarray, span: slice, sample_weights: np.ndarray | None) -> None:
        assert block.counts is not None
        self.population, self.rows = block.population, block.population.rows.take(span)
        self.likelihood = likelihood = block.population.design.likelihood
        self.exog, self.outcome = block.population.standardised[span][:, columns], self.rows.outcome(likelihood)
        self.weights = block.counts[:, span] * self.rows.weights_at()
        if sample_weights is not None:
            self.weights *= sample_weights[:, self.rows.sample]

    def solve(self, start: np.ndarray, start_levels: np.ndarray | None, expected: bool) -> _Solution:
        """``expected`` asks for the curvature of the nonrobust covariance."""
        count, likelihood = len(self.weights), self.likelihood
        coefficients, bread = np.tile(start, (count, 1)), np.tile(np.eye(len(start)), (count, 1, 1))
        levels = None if start_levels is None else self._starting_levels(start_levels)
        derivatives, failed, active = np.zeros((2, *self.weights.shape)), np.ones(count, dtype=bool), np.arange(count)
        for _ in range(_MOST_STEPS):
            at: slice | np.ndarray = slice(None) if len(active) == count else active
            eta = self.eta(coefficients[at], None if levels is None else levels[at])
            derivatives[:, at] = self.derivatives(likelihood, eta)
            bread[at], step, moves = self._step(self.weights[at] * derivatives[:, at], levels is not None)
            coefficients[at] += step
            if levels is not None:
                levels[at] += moves
            size = np.abs(np.hstack([step, moves])).max(axis=1, initial=0.0)
            failed[active[size < _SETTLED]] = False
            if not (active := active[size >= _SETTLED]).size:
                break
        pearson = np.zeros(count)
        if expected and likelihood.expected is not likelihood:
            scoring = self.derivatives(likelihood.expected, self.eta(coefficients, levels))
            bread = self._step(self.weights * scoring, levels is not None)[0]
        if likelihood.has_pearson:  # It is NaN where the link gives an impossible mean.
            (terms,) = self._by_row(lambda *both: [likelihood.pearson(*both)], self.eta(coefficients, levels), 1)
            pearson = np.sum(self.weights * terms, axis=1, where=self.weights > 0)
        failed |= np.isnan(pearson)
        derivatives[:, failed], pearson[failed] = 0.0, 0.0
        return _Solution(coefficients, bread, levels, failed, pearson, *derivatives)

    def _step(self, weighted: np.ndarray, absorb: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse Hessian, and the moves of the coefficients and of any levels; NaN if there is no minimum."""
        (scores, bends), sums = weighted, self.population.sums
        gradient, hessian = scores @ self.exog, weighted_products(bends, self.exog)
        lengths, alone, centres = hessian.diagonal(0, 1, 2), gradient[:, :0], hessian[:, :0]
        if absorb:
            information, cross = sums(bends), sums(bends, self.exog)
            centres, alone = ratio(cross, information[..., None]), ratio(sums(scores), information)
            gradient, hessian = gradient - np.einsum("re,rek->rk", alone, cross), hessian - cross.mT @ centres
        bread, singular = _inverses(hessian, lengths)
        step = np.where(singular[:, None], np.nan, (bread @ gradient[..., None])[..., 0])
        return bread, step, alone - (centres @ step[..., None])[..., 0]

    def _starting_levels(self, start: np.ndarray) -> np.ndarray:
        """(R, samples). A sample whose outcomes all lie at an end of their range has an infinite level, and no say."""
        levels = np.tile(np.where(np.abs(start) < INFINITE / 2, start, 0.0), (len(self.weights), 1))
        for end in (-INFINITE, INFINITE):
            resists = ~(np.abs(self.likelihood.residual(np.full((len(self.rows), 1), end), self.outcome)) < 1e-12)
            bounded = self.population.sums(self.weights, 1.0 * resists)[..., 0] == 0
            if bounded.any():
                levels[bounded] = end
                self.weights *= ~bounded[:, self.rows.sample]
        return levels

    def eta(self, coefficients: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
        eta = coefficients @ self.exog.T
        if levels is not None:
            eta += levels.take(self.rows.sample, axis=1)
        return eta if self.rows.offset is None else eta + self.rows.offset

    def derivatives(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        """(2, replicates, rows): the residuals and the curvatures."""
        return self._by_row(lambda *both: likelihood.derivatives(*both)[1:], eta, 2)

    def _by_row(self, function: Callable[..., Sequence[np.ndarray]], eta: np.ndarray, count: int) -> np.ndarray:
        """The ``count`` values of a function of ``eta`` and the outcome, on as many replicates as fit the cache."""
        found, step = np.empty((count, eta.size)), max(_CACHE_CELLS // eta.shape[1], 1)
        outcome, flat = np.concatenate([self.outcome] * min(step, len(eta))), eta.reshape(-1, 1)
        for first in range(0, eta.size, len(outcome)):
            own = flat[first : first + len(outcome)]
            for target, values in zip(found, function(own, outcome[: len(own)]), strict=True):
                target[first : first + len(own)] = values.ravel()
        return found.reshape(count, *eta.shape)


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
