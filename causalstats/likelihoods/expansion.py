"""A loss and its first two derivatives at a point, from one pass over the rows."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.pieces import Piece, Pieces
from causalstats.likelihoods.survival import RiskSets, Survival
from causalstats.solvers.sums import level_moments, sums_by, weighted_gram


@dataclass(frozen=True, eq=False)
class Place:
    """Values for all parameters.

    Attributes
    ----------
    likelihood : with its nuisance parameters
    coefficients, levels : (outputs, k) and (groups, outputs)
    counted : (groups,) false for a group whose rows say nothing, because its only level is infinite; or None
    """

    likelihood: Likelihood
    coefficients: np.ndarray
    levels: np.ndarray
    counted: np.ndarray | None = None

    def linear(self, piece: Piece) -> np.ndarray:
        """(rows, outputs), without the offset."""
        product = piece.exog @ self.coefficients.T
        return product if piece.groups is None else product + self.levels.take(piece.groups, axis=0)

    def read(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """The linear predictor and the weights. A row without weight is put where it cannot overflow."""
        eta, weights = self.linear(piece), piece.weights
        if piece.offset is not None:
            eta += piece.offset[:, None]
        if self.counted is not None:
            weights = weights * self.counted[piece.groups]
        if not weights.all():
            eta[weights == 0] = eta[weights.argmax()] if weights.any() else 0.5
        return eta, weights


@dataclass(frozen=True, eq=False)
class Expansion:
    """Weighted sums over the rows. The d dense parameters are the coefficients, and then the nuisance parameters.

    Attributes
    ----------
    pearson : Pearson's statistic, unless the family has no use for it
    size, downward : the summed absolute curvature in the linear predictors, and the number of rows where it is negative
    gradient, hessian : (d,) and (d, d), with any baseline hazard held fixed
    slopes, information, cross : (groups, outputs) the levels' gradient, and their blocks of the Hessian with themselves
        (groups, outputs, outputs) and with the dense parameters (groups, outputs, d)
    at_risk, totals : a baseline's ``risk_sums`` of the columns, and its ``totals``; otherwise 0
    """

    loss: float
    pearson: float
    size: float
    downward: int
    gradient: np.ndarray
    hessian: np.ndarray
    slopes: np.ndarray
    information: np.ndarray
    cross: np.ndarray
    at_risk: Any = 0.0
    totals: Any = 0.0

    @classmethod
    def at(cls, pieces: Pieces, place: Place) -> Expansion:
        """A baseline hazard is first set to its best, which takes a pass of its own."""
        if not isinstance(place.likelihood, Survival):
            return pieces.reduce(partial(_of_piece, place), operator.add)
        totals = pieces.reduce(partial(_baseline_totals, place), operator.add)
        place = replace(place, likelihood=place.likelihood.at_best(totals))
        return replace(pieces.reduce(partial(_of_piece, place), operator.add), totals=totals)

    def __add__(self, other: Expansion) -> Expansion:
        return Expansion(*(getattr(self, name) + getattr(other, name) for name in self.__match_args__))

    def risk_sets(self, likelihood: Any) -> RiskSets | None:
        return RiskSets.of(likelihood, self.totals, self.at_risk) if np.ndim(self.totals) else None

    @cached_property
    def profiled(self) -> np.ndarray:
        """The ``hessian`` if the shape of any baseline hazard follows the coefficients."""
        sets = self.risk_sets(None)
        return self.hessian if sets is None else self.hessian - sets.explained


def _baseline_totals(place: Place, piece: Piece) -> np.ndarray:
    assert isinstance(place.likelihood, Survival)
    eta, weights = place.read(piece)
    return place.likelihood.totals(eta, piece.y, weights, max(len(place.levels), 1))


def _of_piece(place: Place, piece: Piece) -> Expansion:
    likelihood, exog, y, (count, outputs) = place.likelihood, piece.exog, piece.y, place.levels.shape
    with np.errstate(all="ignore"):
        eta, weights = place.read(piece)
        if extra := len(likelihood.nuisance_names):
            losses, residual, curvature, (own_gradient, mixed, own) = likelihood.joint_derivatives(eta, y, weights)
        else:
            losses, residual, curvature = likelihood.derivatives(eta, y)
        slope, curvature = residual * -weights[:, None], curvature * weights[:, None, None]
        gradient, hessian = (slope.T @ exog).ravel(), weighted_gram(exog, curvature)
        if piece.groups is None:
            slopes, information, cross = (np.zeros((0, outputs, *own)) for own in ((), (outputs,), gradient.shape))
        else:
            slopes = sums_by(piece.groups, slope, count)
            information, cross = level_moments(exog, curvature, piece.groups, count)
        if extra:
            between = np.tensordot(mixed, exog, (0, 0)).swapaxes(0, 1).reshape(extra, len(gradient))
            gradient, hessian = np.append(gradient, own_gradient), np.block([[hessian, between.T], [between, own]])
            on_levels = np.zeros((0, outputs, extra)) if piece.groups is None else sums_by(piece.groups, mixed, count)
            cross = np.concatenate([cross, on_levels], axis=2)
        at_risk = 0.0
        if isinstance(likelihood, Survival):
            at_risk = likelihood.risk_sums(y, exog * (weights[:, None] * np.exp(eta)), max(count, 1))  # type: ignore
        pearson = weights @ likelihood.pearson(eta, y) if likelihood.has_pearson else 0.0
        diagonal = np.einsum("naa->na", curvature)
        sums = weights @ losses, pearson, np.abs(diagonal).sum() / outputs, int((diagonal < 0).sum())
    return Expansion(*sums, gradient, hessian, slopes, information, cross, at_risk)
