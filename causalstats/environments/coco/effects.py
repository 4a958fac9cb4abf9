"""The regression on the kept columns, with whatever the environments need of their own."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from causalstats.environments.coco.derivatives import Derivatives
from causalstats.environments.coco.incidental import Conditional, incidental_bias, less_bias, too_small_for_model
from causalstats.environments.coco.level_test import LevelDoubt
from causalstats.environments.coco.levels import Levelled, Split, levelled
from causalstats.environments.coco.noise import Noise, noise_of
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.spread import Spread
from causalstats.environments.diagnostics import with_absorbed
from causalstats.environments.task import Task
from causalstats.inference.covariance import CLUSTERED, sandwich
from causalstats.inference.freedom import Freedom
from causalstats.inference.points import Point
from causalstats.inference.regression import Regression, regress
from causalstats.solvers.algebra import ratio


@dataclass(frozen=True, eq=False)
class Pooling:
    """What the environments do not share.

    Attributes
    ----------
    own_levels : whether each has a level of its own
    noise : how their noise differs, if it does
    own_slopes : whether to look for a spread in the effects, which a replicate would see in its own noise
    contrasts : (1 + absorbed, E) from the levels to the coefficients of a term such as ``C(site)``, if it has any
    doubt : what own levels would change, where they are not used but would matter
    """

    own_levels: bool
    noise: Noise | None = None
    contrasts: np.ndarray | None = None
    own_slopes: bool = True
    doubt: LevelDoubt | None = None


@dataclass(frozen=True, eq=False)
class Effects:
    """A fit in the caller's units. Vectors have an entry for each coefficient.

    Attributes
    ----------
    fit : the regression in the design's basis
    spread : of the effects between environments. The intercept has that of the levels.
    cov_type : the covariance that was used, which may be more robust than the task's
    levels : (E, outputs) what each environment adds to the linear predictor of the columns, or None
    separated : whether the coefficients only separate the classes, and are no estimates
    """

    fit: Regression
    params: np.ndarray
    covariance: np.ndarray
    spread: Spread
    cov_type: str
    freedom: Freedom | None = None
    levels: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    separated: bool = False


def effects(task: Task, scatter: Scatter, columns: np.ndarray, pooling: Pooling, start: np.ndarray | None) -> Effects:
    """Fit some columns by the Newton solver, from the coefficients ``start`` (outputs, width)."""
    basis, split = task.design.basis, Split.of(task, scatter, columns) if pooling.own_levels else None
    solved = columns if split is None else split.varying
    fit, spread, cov_type, notes = _slopes(task, scatter, solved, pooling, None if start is None else start[:, solved])
    params, covariance = basis.to_params(fit.coefficients, solved), fit.covariance + np.diag(spread.added)
    freedom, spread = fit.freedom_in_units(basis, solved), spread.in_units(basis, solved)
    if split is None:
        return Effects(fit, params, basis.to_covariance(covariance, solved), spread, cov_type, freedom, notes=notes)
    levels = levelled(
        task, scatter, split, fit, pooling.contrasts, cov_type != "nonrobust" or pooling.noise is not None
    )
    return _with_levels(task, split, levels, Effects(fit, params, covariance, spread, cov_type, notes=notes))


def _slopes(task: Task, scatter: Scatter, columns: np.ndarray, pooling: Pooling, start: np.ndarray | None) -> _Slopes:
    """With the covariance that was asked for, unless the rows or the environments' sizes discredit it."""
    design = task.design
    if pooling.own_levels and too_small_for_model(design):
        if task.cov_type not in CLUSTERED:
            task = replace(task, design=design.clustered(lambda rows: rows.sample.astype(np.int64)), cov_type="CR2")
        found = _slopes_under(task, scatter, columns, replace(pooling, own_slopes=False), start)
        note = "The environments are too small for the family's own variance, so each counts as a cluster."
        return found if task.design is design else found._replace(notes=(note, *found.notes))
    found = _slopes_under(task, scatter, columns, pooling, start)
    fit, (statistic, df) = found.fit, found.spread.explained
    # Effects that vary between environments add to Pearson's statistic too, and must not be allowed for twice.
    if task.cov_type != "nonrobust" or not fit.overdispersed_beyond(statistic, df):
        return found
    found = _slopes_under(replace(task, cov_type="HC2"), scatter, columns, pooling, start)
    note = f"The outcome varies {fit.dispersion:.3g} times as much as its family allows, so the errors are robust."
    return found._replace(notes=(note, *found.notes))


class _Slopes(NamedTuple):
    fit: Regression
    spread: Spread
    cov_type: str
    notes: tuple[str, ...]


def _slopes_under(
    task: Task, scatter: Scatter, columns: np.ndarray, pooling: Pooling, start: np.ndarray | None
) -> _Slopes:
    design, noise, varying, notes = task.design, pooling.noise, task.varying(columns), []
    weights = np.ones(len(design.samples)) if noise is None else noise.weights(scatter, varying)[0]
    fit = regress(design, task.cov_type, columns, weights, start=start, absorb=pooling.own_levels)
    least_squares, modelled = design.likelihood.least_squares, fit.bread * fit.scale
    variances = noise_of(scatter, varying)[0] if least_squares else np.full(len(weights), fit.scale)
    if noise is not None:
        products = (scatter.within[0] if pooling.own_levels else design.grams)[:, columns[:, None], columns]
        modelled = sandwich(fit.bread, np.tensordot(weights**2 * variances, products, 1))
        stretch = noise.stretch(weights * scatter.masses[0] / (weights @ scatter.masses[0]))
        fit = replace(fit, covariance=stretch * (modelled if task.cov_type == "nonrobust" else fit.covariance))
    point, conditional = Point(columns, fit.coefficients, levels=fit.levels, likelihood=fit.likelihood), None
    if fit.levels is not None and not least_squares and (bias := incidental_bias(design, point, fit)).any():
        if design.likelihood.conditional:
            conditional, fit = Conditional.solve(design, fit, columns, task.cov_type)
            modelled = fit.bread
            notes.append("The slopes are conditional on each environment's number of events, as for matched data.")
        else:
            fit = less_bias(fit, bias)
            notes.append("The slopes are corrected for the bias that the levels of many small environments give them.")
    spread = Spread.none(len(fit.bread))
    if pooling.own_slopes:
        # Clusters, weights and overdispersion add to each environment's sampling error as they do to the average's.
        inflation = np.maximum(ratio(fit.covariance.diagonal(), modelled.diagonal()), 1.0)
        within = (
            conditional.by_environment(fit.bread, len(weights))
            if conditional
            else Derivatives.at(design, point, fit.bread).within
        )
        spread = Spread.of(*within, fit.bread, weights, np.outer(variances, inflation))
    return _Slopes(fit, spread, task.cov_type, tuple(notes))


def _with_levels(task: Task, split: Split, levels: Levelled, slopes: Effects) -> Effects:
    """Complete a fit within environments, whose covariance is still that of the basis, by what its levels say."""
    basis, fit, size = task.design.basis, slopes.fit, levels.maps.shape[1]
    assert fit.levels is not None

    def padded(values: np.ndarray, fill: float = 0.0) -> np.ndarray:
        return with_absorbed(values.reshape(basis.outputs, -1), size - len(basis.matrix), fill)

    # A level moves against the slopes, by its environment's means.
    on_slopes = np.kron(
        np.eye(basis.outputs), np.pad(basis.matrix, ((0, size - len(basis.matrix)), (0, 0)))[:, split.varying]
    )
    on_slopes -= np.einsum("ape,eas->aps", levels.maps, fit.levels.centres).reshape(on_slopes.shape)
    own = [
        maps * np.nan_to_num(variances) @ maps.T for maps, variances in zip(levels.maps, levels.variances, strict=True)
    ]
    covariance = sandwich(on_slopes, slopes.covariance) + linalg.block_diag(*own)
    unknown = ~(on_slopes.any(axis=1) | levels.maps.any(axis=2).ravel())
    unknown |= ((levels.maps != 0) & np.isnan(levels.variances)[:, None]).any(axis=2).ravel()
    spread = Spread(
        padded(slopes.spread.deviation) + levels.spread.deviation,
        padded(slopes.spread.added),
        np.minimum(padded(slopes.spread.df, np.inf), levels.spread.df),
        slopes.spread.explained,
    )
    return Effects(
        fit,
        padded(slopes.params) + np.einsum("ape,ae->ap", levels.maps, levels.values).ravel(),
        np.where(unknown[:, None] | unknown, np.nan, covariance),
        spread,
        slopes.cov_type,
        fit.freedom and fit.freedom.of(on_slopes),
        levels.shifts.T * basis.scale[-1],
        slopes.notes + levels.notes,
    )
