"""A point in a model's parameters, and what each row contributes to the loss's derivatives there."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np

from causalstats.data import Basis, Rows
from causalstats.likelihoods import Likelihood
from causalstats.likelihoods.expansion import Expansion
from causalstats.likelihoods.survival import RiskSets
from causalstats.solvers.sums import inverse_roots

_PIECE_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Levels:
    """A level for each sample, absorbed and not built as columns.

    The error of a sample's level is ``inverse(information) @ (its summed residuals) - centres @ (the slopes' error)``,
    and under the model the two parts are uncorrelated.

    Attributes
    ----------
    values : (samples, outputs) the linear predictor where the standardised columns are 0
    information : (samples, outputs, outputs) the summed weighted curvature
    centres : (samples, outputs, outputs * k) the curvature-weighted means of the columns
    bounded : (samples,) whether the level is infinite, as without events. It is then given as a large number.
    """

    values: np.ndarray
    information: np.ndarray
    centres: np.ndarray
    bounded: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, information: np.ndarray, cross: np.ndarray, bounded: np.ndarray) -> Levels:
        """From the Hessian's blocks, as ``level_moments`` gives them."""
        levels = cls(values, information, cross, bounded)
        return replace(levels, centres=levels.roots @ levels.roots @ cross)

    @cached_property
    def roots(self) -> np.ndarray:
        """The inverse square roots of the information, with 0 where a level has none."""
        return inverse_roots(self.information, 1e-14 * self.information.max(initial=0) * self.bounded)


@dataclass(frozen=True, eq=False)
class Profile:
    """What estimating m nuisance parameters takes from the coefficients' scores and Hessian.

    Their error is ``covariance @ (their own scores) - on_nuisance @ (the coefficients' error)``, and under the model
    the two parts are uncorrelated. Their own scores are those that ``on_levels`` leaves.

    Attributes
    ----------
    on_levels : (samples, outputs, m) the regression of their scores on each level's; None without levels
    covariance, on_nuisance, explained : (m, m), (m, outputs * k) and (outputs * k, outputs * k)
    """

    likelihood: Likelihood
    on_levels: np.ndarray | None
    covariance: np.ndarray
    on_nuisance: np.ndarray
    explained: np.ndarray

    @classmethod
    def of(cls, likelihood: Likelihood, found: Expansion, levels: Levels | None, size: int) -> Profile | None:
        if not likelihood.nuisance_names:
            return None
        blocks, on_levels = found.hessian[size:], None
        if levels is not None:
            on_levels = levels.roots @ levels.roots @ found.cross[..., size:]
            blocks = blocks - np.tensordot(on_levels, found.cross, ((0, 1), (0, 1)))
        # A parameter at the edge of its range has no curvature left, and no bearing on the coefficients.
        values, vectors = np.linalg.eigh(blocks[:, size:])
        curved = values > 1e-9 * found.size
        covariance = vectors[:, curved] / values[curved] @ vectors[:, curved].T
        on_nuisance = covariance @ blocks[:, :size]
        return cls(likelihood, on_levels, covariance, on_nuisance, blocks[:, :size].T @ on_nuisance)

    def own_scores(self, eta: np.ndarray, y: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """(rows, m)"""
        own = self.likelihood.nuisance_scores(eta, y)
        if self.on_levels is None:
            return own
        return own - np.einsum("na,nam->nm", self.likelihood.residual(eta, y), self.on_levels[samples])

    def scores(self, eta: np.ndarray, y: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """(rows, outputs * k): what each row's scores lose."""
        return self.own_scores(eta, y, samples) @ self.on_nuisance


@dataclass(frozen=True, eq=False)
class Point:
    """Where to take scores, in the design's basis.

    Attributes
    ----------
    columns : (k,) the kept columns whose scores are wanted
    coefficients : (outputs, k) on those columns; the other columns are at 0
    sample_weights : (samples,) multiplies the rows' weights; a sample with 0 is not read
    curvature : whether to sum the loss and its Hessian too
    influence : from some rows, their columns and their residuals, their scores, if they are not the usual ones
    levels : they join the linear predictor, and scores and Hessians are those of the columns less their centres
    likelihood : the design's, with its nuisance parameters bound, if it has any
    profile : what the scores lose to the estimation of those
    """

    columns: np.ndarray
    coefficients: np.ndarray
    _: KW_ONLY
    sample_weights: np.ndarray | None = None
    curvature: bool = False
    influence: Callable[[Rows, np.ndarray, np.ndarray], np.ndarray] | None = None
    levels: Levels | None = None
    likelihood: Likelihood | None = None
    profile: Profile | RiskSets | None = None

    @cached_property
    def factors(self) -> np.ndarray | None:
        """The samples' weights, with 0 for those whose only level is infinite: their rows say nothing."""
        if self.levels is None or len(self.coefficients) > 1 or not self.levels.bounded.any():
            return self.sample_weights
        return ~self.levels.bounded * (1.0 if self.sample_weights is None else self.sample_weights)


@dataclass(frozen=True, eq=False)
class Contributions:
    """Some rows at a point. Scores and curvatures are those of one observation, of which a row has ``counts``.

    Attributes
    ----------
    exog : (rows, k) standardised and, where there is one output, less its sample's centres
    weights : (rows,) of one observation
    """

    point: Point
    likelihood: Likelihood
    rows: Rows
    exog: np.ndarray
    endog: np.ndarray
    eta: np.ndarray
    weights: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, rows: Rows, basis: Basis, likelihood: Likelihood, point: Point) -> Contributions:
        exog, levels = basis.standardise(rows, columns=point.columns), point.levels
        eta = exog @ point.coefficients.T
        if rows.offset is not None:
            eta += rows.offset[:, None]
        if levels is not None:
            eta += levels.values.take(rows.sample, axis=0)
            if eta.shape[1] == 1:
                exog -= levels.centres[:, 0].take(rows.sample, axis=0)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        if point.factors is not None:
            weights = weights * point.factors.take(rows.sample)
        likelihood = point.likelihood or likelihood
        endog = basis.outcome(rows) if likelihood.least_squares else rows.outcome(likelihood)
        return cls(point, likelihood, rows, exog, endog, eta, weights, rows.frequencies_at())

    @classmethod
    def pieces(cls, rows: Rows, basis: Basis, likelihood: Likelihood, point: Point) -> Iterator[Contributions]:
        """All rows that have weight, a few thousand at a time, whatever their samples."""
        step = max(_PIECE_CELLS // max(point.coefficients.size * likelihood.outputs, 8), 64)
        for start in range(0, len(rows), step):
            piece = rows.take(slice(start, start + step))
            if point.factors is not None and not (used := point.factors.take(piece.sample) > 0).all():
                piece = piece.take(np.flatnonzero(used))
            if len(piece):
                yield cls.of(piece, basis, likelihood, point)

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The loss, residual and curvature, not weighted."""
        return self.likelihood.derivatives(self.eta, self.endog)

    @cached_property
    def residual(self) -> np.ndarray:
        """(rows, outputs), weighted."""
        own = self.derivatives[1] if self.likelihood.differentiated else self.likelihood.residual(self.eta, self.endog)
        return own * self.weights[:, None]

    @cached_property
    def curvature(self) -> np.ndarray:
        """(rows, outputs, outputs), weighted."""
        own = self.derivatives[2] if self.likelihood.differentiated else self.likelihood.curvature(self.eta, self.endog)
        return own * self.weights[:, None, None]

    @cached_property
    def jacobian(self) -> np.ndarray:
        """(rows, outputs, outputs * k): the linear predictor's derivative in the coefficients, as the levels follow."""
        outputs, levels = self.eta.shape[1], self.point.levels
        if outputs == 1:
            return self.exog[:, None]
        jacobian = (np.eye(outputs)[:, :, None] * self.exog[:, None, None]).reshape(len(self.exog), outputs, -1)
        return jacobian if levels is None else jacobian - levels.centres[self.rows.sample]

    def scores(self) -> np.ndarray:
        """(rows, outputs * k)"""
        point, residual = self.point, self.residual
        scores = (residual[:, :, None] * self.exog[:, None, :]).reshape(len(residual), point.coefficients.size)
        if point.levels is not None and residual.shape[1] > 1:
            scores -= np.einsum("na,nai->ni", residual, point.levels.centres[self.rows.sample])
        if point.profile is not None:
            scores -= point.profile.scores(self.eta, self.endog, self.rows.sample) * self.weights[:, None]
        return scores
