"""A level for each environment, and what the levels say of the intercept and of columns that are constant in each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalstats.data import Basis, Design
from causalstats.environments.coco.derivatives import Derivatives, residuals
from causalstats.environments.coco.level_test import level_noise
from causalstats.environments.coco.noise import noise_of
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.spread import Spread
from causalstats.environments.coco.variances import summed
from causalstats.environments.task import Task
from causalstats.exceptions import listed
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.points import Levels, Point
from causalstats.inference.regression import Regression
from causalstats.solvers.algebra import ratio


@dataclass(frozen=True, eq=False)
class Split:
    """The columns of a regression with a level for each environment.

    Attributes
    ----------
    varying : those whose slopes are estimated within environments
    constant : the intercept and the others, whose slopes come from a regression of the levels
    shares : (varying, constant) a constant column may be so only once this much of the varying ones is taken off
    features : (E, r) what is then left of each. If they do not span a common level, a column of ones comes last.
    """

    varying: np.ndarray
    constant: np.ndarray
    shares: np.ndarray
    features: np.ndarray

    @classmethod
    def of(cls, task: Task, scatter: Scatter, columns: np.ndarray) -> Split:
        varying = task.varying(columns)
        constant, means = np.setdiff1d(columns, varying), scatter.means[0]
        shares = np.linalg.lstsq(task.within[:, varying], task.within[:, constant])[0]
        shares[np.abs(shares) < 1e-9] = 0.0
        features, ones = means[:, constant] - means[:, varying] @ shares, 1.0 * (scatter.sizes[0] > 0)[:, None]
        spanned = np.abs(ones - features @ np.linalg.lstsq(features, ones)[0]).max() < 1e-7
        return cls(varying, constant, shares, features if spanned else np.hstack([features, ones]))

    @property
    def own_features(self) -> np.ndarray:
        return self.features[:, : len(self.constant)]

    def maps(self, basis: Basis, between: Between) -> np.ndarray:
        """(..., columns, E): from the levels to the coefficients in the caller's units."""
        in_units = basis.matrix[:, self.constant] - basis.matrix[:, self.varying] @ self.shares
        return in_units @ between.weights[..., : len(self.constant), :]


@dataclass(frozen=True, eq=False)
class Between:
    """Random-effects regressions of the levels on some features, with any leading axes.

    Attributes
    ----------
    coefficients, weights : (..., r), and (..., r, E) from the levels to them
    variances : (..., E) of the levels about the regression, for the coefficients' covariance
    spread : (...,) the variance of the true levels about it
    levels : (..., E) each level, drawn towards the regression as far as its noise explains the distance
    df : of the coefficients' errors
    """

    coefficients: np.ndarray
    weights: np.ndarray
    variances: np.ndarray
    spread: np.ndarray
    levels: np.ndarray
    df: int

    @classmethod
    def of(cls, features: np.ndarray, levels: np.ndarray, precisions: np.ndarray) -> Between:
        """With DerSimonian and Laird's variance, and Knapp and Hartung's correction."""

        def fit(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            weighted = features.T * weights[..., None, :]
            maps = np.linalg.solve(weighted @ features, weighted)
            left = levels - np.einsum("er,...r->...e", features, np.einsum("...re,...e->...r", maps, levels))
            return maps, left, np.sum(weights * left**2, axis=-1, keepdims=True)

        df = max(int(np.count_nonzero(precisions, axis=-1).min()) - features.shape[1], 1)
        maps, _, statistic = fit(precisions)
        room = np.sum(precisions * (1 - np.einsum("er,...re->...e", features, maps)), axis=-1, keepdims=True)
        spread = ratio(np.maximum(statistic - df, 0.0), room)
        weights = precisions / (1 + spread * precisions)
        maps, left, statistic = fit(weights)
        variances, pooled = ratio(np.maximum(statistic / df, 1.0), weights), levels - left * (1 - spread * weights)
        return cls(np.einsum("...re,...e->...r", maps, levels), maps, variances, spread[..., 0], pooled, df)


@dataclass(frozen=True, eq=False)
class Levelled:
    """The part of each of p coefficients that comes from the levels.

    Attributes
    ----------
    values, variances : (outputs, E) the standardised levels and their variances given the slopes; NaN if unknown
    maps : (outputs, p, E) from those to the coefficients
    shifts : (outputs, E) what is left for each environment to add to the linear predictor
    """

    values: np.ndarray
    variances: np.ndarray
    maps: np.ndarray
    shifts: np.ndarray
    spread: Spread
    notes: tuple[str, ...] = ()


def levelled(
    task: Task, scatter: Scatter, split: Split, fit: Regression, contrasts: np.ndarray | None, unequal_noise: bool
) -> Levelled:
    """The levels are a sample from some population, unless ``contrasts`` asks for each as a coefficient."""
    design, basis = task.design, task.design.basis
    assert fit.levels is not None
    point = Point(split.varying, fit.coefficients, levels=fit.levels, likelihood=fit.likelihood)
    if design.likelihood.least_squares:
        values, precisions = fit.levels.values.T, scatter.masses / noise_of(scatter, split.varying)
    else:
        values, precisions = _working_levels(design, point, split.features)
    between = Between.of(split.features, values, precisions)
    if contrasts is None:
        spread = Spread.none(basis.outputs * len(basis.matrix))
        spread.df.reshape(basis.outputs, -1)[:, basis.kept[split.constant]] = between.df
        if design.layout.intercept is not None:
            spread.deviation[design.layout.intercept :: len(basis.matrix)] = np.sqrt(between.spread) * basis.scale[-1]
        shifts = between.levels - between.coefficients[:, : len(split.constant)] @ split.own_features.T
        return Levelled(values, between.variances, split.maps(basis, between), shifts, spread)
    values, variances = (
        np.where(fit.levels.bounded, between.levels, fit.levels.values.T),
        _variances(task, point, fit, unequal_noise),
    )
    maps, term, notes = (
        np.tile(contrast_maps(design, contrasts), (basis.outputs, 1, 1)),
        design.layout.absorbed_term,
        [],
    )
    if lost := task.names(split.constant):
        notes.append(f"Omitted, and held at 0, because {term} determines them: {listed(lost)}.")
    if np.isnan(variances).any():
        notes.append(
            f"A coefficient of {term} has no standard error if it involves an environment that lies within one "
            "cluster, or whose outcome is constant. The latter's infinite level is drawn towards the others."
        )
    spread = Spread.none(maps.shape[0] * maps.shape[1])
    return Levelled(values, variances, maps, values - values @ contrasts[:1].T, spread, tuple(notes))


def contrast_maps(design: Design, contrasts: np.ndarray) -> np.ndarray:
    """(columns + absorbed, E): from the levels to the coefficients, if the formula has the environment's own term."""
    maps = np.vstack([np.zeros((len(design.layout.names), contrasts.shape[1])), contrasts[1:]])
    if design.layout.intercept is not None:
        maps[design.layout.intercept] = contrasts[0]
    return maps * design.basis.scale[-1]


def _variances(task: Task, point: Point, fit: Regression, unequal_noise: bool) -> np.ndarray:
    """(outputs, E): the sampling variance of each level, given the slopes; NaN where the rows cannot show it."""
    design = task.design
    assert fit.levels is not None
    unknown, inverse = fit.levels.bounded, (fit.levels.roots @ fit.levels.roots).diagonal(0, 1, 2)
    if design.likelihood.least_squares:
        inverse = ratio(1.0, design.moments.weight)[:, None]
    if task.cov_type in CLUSTERED:
        found = summed(design, partial(residuals, design.basis, design.likelihood, point))
        variances, unknown = found.variances * inverse**2, unknown | (found.clusters < 2)
    elif task.cov_type == "nonrobust" and not unequal_noise:
        variances = inverse * fit.scale
    else:
        variances, unknown = level_noise(design, point) * inverse**2, unknown | (design.samples.counts < 2)
    return np.where(unknown, np.nan, variances.T)


def _working_levels(design: Design, point: Point, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    assert point.levels is not None
    levels = point.levels

    def step(fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        finite = Levels(fitted.T, levels.information, levels.centres, np.zeros_like(levels.bounded))
        found = Derivatives.at(design, replace(point, levels=finite), np.zeros((point.coefficients.size, 0)))
        inverse = np.linalg.pinv(found.information, hermitian=True)
        return (inverse @ found.residuals[..., None])[..., 0].T, ratio(1.0, inverse.diagonal(0, 1, 2).T)

    return working_levels(step, levels.values.T, levels.bounded, features)


def working_levels(
    step: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    levels: np.ndarray,
    bounded: np.ndarray,
    features: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """(..., outputs, E): a likelihood's levels and their precisions, one Newton ``step`` from the partly pooled levels.

    Unlike the levels themselves, these are finite in an environment without events (Breslow and Clayton, 1993).
    """
    fitted = np.where(bounded, np.nanmedian(np.where(bounded, np.nan, levels), axis=-1, keepdims=True), levels)
    for _ in range(5):
        moves, precisions = step(fitted)
        working = fitted + moves
        gaps = Between.of(features, working, precisions).levels - fitted
        if not (moving := np.abs(gaps).max(axis=(-2, -1), keepdims=True) >= 0.05).any():
            break
        fitted = fitted + moving * np.clip(gaps, -2, 2)
    return working, precisions
