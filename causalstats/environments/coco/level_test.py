"""Do the environments differ in level, or in their baseline hazard?"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg, special

from causalstats.data import Design, Rows
from causalstats.environments.coco.changes import Change
from causalstats.environments.coco.derivatives import Derivatives, residuals
from causalstats.environments.coco.noise import AGREEMENT
from causalstats.environments.coco.variances import summed
from causalstats.environments.task import Task
from causalstats.inference.optimum import maximum_of
from causalstats.inference.points import Contributions, Point
from causalstats.inference.regression import Regression, overdispersed
from causalstats.likelihoods.survival import RiskSets
from causalstats.solvers.algebra import ratio

_ZERO = 1e-9
_MATTERS = 0.5  # In standard errors. A bias of this size lowers a coverage of 95% to 92%.


@dataclass(frozen=True, eq=False)
class LevelDoubt:
    """Differences that no test can confirm still bias a slope whose column differs between the environments.

    These are what a level for each would add, in the caller's units, to the coefficients and to their covariance. Only
    the slopes that it moves materially are moved.
    """

    moves: np.ndarray
    added: np.ndarray


def compare_levels(task: Task, fit: Regression, columns: np.ndarray) -> tuple[bool, LevelDoubt | None]:
    """Whether the levels differ; and if not, what they would change of the slopes all the same.

    By score tests, at a fit with one level: of any difference, and of one that goes with the columns' means.

    The second is Hausman's, and sees slight differences among very many environments where they would bias the slopes.
    For a time to an event, a third compares the shapes of the baseline hazards.
    """
    design = task.design
    if design.likelihood.least_squares and fit.dispersion < 1e-22:
        return False, None
    point, (values, vectors) = Point(columns, fit.coefficients, likelihood=fit.likelihood), np.linalg.eigh(fit.bread)
    found = Derivatives.at(design, point, root := vectors * np.sqrt(np.maximum(values, 0.0)))
    scores, cross = found.whitened
    scores, information = scores.ravel(), found.information.diagonal(0, 1, 2)
    # Each axis has some share of its information between environments: the intercept all, and most slopes a little.
    axes, roots, directions = np.linalg.svd(cross.reshape(len(scores), found.scores.shape[1]), full_matrices=False)
    between, along = roots**2, scores @ axes
    stretch = ratio(1.0, (1 - between) * (between < 1 - _ZERO))
    mixed = (stretch > 0) & (between > _ZERO)
    overall = [scores @ scores + along**2 @ (stretch - 1), np.count_nonzero(information) - np.sum(stretch == 0)]
    tests = [overall, [along**2 @ (stretch * mixed), mixed.sum()]]
    if design.basis.intercept is None:  # A common level that the formula lacks is no difference between environments.
        common = replace(found, cross=found.information).whitened[1].reshape(len(scores), -1)
        variance = common.T @ common - (axes.T @ common).T * between @ (axes.T @ common)
        inverse, rank = linalg.pinvh(variance, atol=_ZERO * np.sum(common**2), return_rank=True)
        tests = [[overall[0] - scores @ common @ inverse @ common.T @ scores, overall[1] - rank]]
    weights = (1 - design.moments.weight / design.moments.weight.sum()) * (design.samples.counts > 1) + 1e-300
    dispersion = np.average(ratio(level_noise(design, point), information).mean(axis=1), weights=weights)
    pvalues = Change(*np.transpose(tests)).over(max(dispersion, 1e-150)).pvalue
    if isinstance(fit.profile, RiskSets):
        pvalues = np.append(pvalues, _shapes(design, point, fit.profile, information).pvalue)
    if pvalues.min() < AGREEMENT / len(pvalues) or _levels_gain(task, fit, columns):
        return True, None
    if design.basis.intercept is None:
        return False, None
    loadings = root @ directions.T
    moves, added = -loadings @ (roots * stretch * along), dispersion * (loadings * between * stretch) @ loadings.T
    matters = moves**2 > _MATTERS**2 * (dispersion * fit.bread.diagonal() + added.diagonal())
    if matters.any():
        matters &= np.tile(np.isin(columns, task.varying(columns)), design.layout.outputs)
    if not matters.any():
        return False, None
    matrix = np.kron(np.eye(design.layout.outputs), design.basis.matrix[:, columns]) * matters
    return False, LevelDoubt(matrix @ moves, matrix @ added @ matrix.T)


def _levels_gain(task: Task, fit: Regression, columns: np.ndarray) -> bool:
    """For counts and amounts, by the F test of the fit with levels.

    Their residuals grow with the level that is missed, so in small environments the score tests take it for noise.
    """
    design, likelihood = task.design, fit.likelihood
    if likelihood.least_squares or likelihood.categorical or likelihood.censored or design.samples.clustered:
        return False
    varying, count = task.varying(columns), int(np.count_nonzero(design.samples.counts))
    df, df_resid = (
        count + len(varying) - len(columns),
        design.nobs - count - len(varying) - len(likelihood.nuisance_names),
    )
    own = maximum_of(design, varying, None, fit.coefficients[:, np.isin(columns, varying)], absorb=True)
    if not own.converged or min(df, df_resid) <= 0:
        return False
    gain, scale = (
        2 * (maximum_of(design, columns, None, None, absorb=False).loss - own.loss),
        own.expansion.pearson / df_resid,
    )
    if likelihood.dispersion == "estimated" or likelihood.nuisance_names or overdispersed(scale * df_resid, df_resid):
        scale = scale if likelihood.dispersion == "estimated" else max(scale, design.nobs / df_resid)
        return bool(special.fdtrc(df, df_resid, max(gain, 0.0) / df / max(scale, 1e-300)) < AGREEMENT / 2)
    return bool(special.chdtrc(df, max(gain, 0.0)) < AGREEMENT / 2)


def _shapes(design: Design, point: Point, sets: RiskSets, information: np.ndarray) -> Change:
    """Whether events come earlier in some environments and later in others, beyond what the level explains."""
    basis, ranks = design.basis, (np.cumsum(sets.events) - sets.events / 2) / sets.events.sum() - 0.5
    lateness = replace(sets, deviations=ranks[..., None])

    def scores(rows: Rows) -> np.ndarray:
        own = Contributions.of(rows, basis, sets.likelihood, point)
        return lateness.scores(own.eta, own.endog, rows.sample)

    found = summed(design, scores)
    return Change.among(ratio(found.sums, information), information * ratio(information.sum(), found.variances.sum()))


def level_noise(design: Design, point: Point) -> np.ndarray:
    """(E, outputs): the variance of each environment's sum of residuals."""
    if design.likelihood.least_squares and not design.samples.clustered and not design.samples.weighted:
        roots, sizes = design.roots[:, 1:], design.samples.counts
        squares = np.sum((roots[:, :, -1] - roots[:, :, point.columns] @ point.coefficients[0]) ** 2, axis=1)
        return (squares * ratio(sizes, sizes - 1))[:, None]
    return summed(design, partial(residuals, design.basis, design.likelihood, point)).variances
