"""Do the environments differ in level, or in their baseline hazard?"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from causalstats.data import Design, Rows
from causalstats.environments.coco.changes import Change
from causalstats.environments.coco.derivatives import Derivatives, residuals
from causalstats.environments.coco.noise import AGREEMENT
from causalstats.environments.coco.variances import summed
from causalstats.inference.points import Contributions, Point
from causalstats.inference.regression import Regression
from causalstats.likelihoods.survival import RiskSets
from causalstats.solvers.algebra import ratio

_ZERO = 1e-9


def levels_differ(design: Design, fit: Regression, columns: np.ndarray) -> bool:
    """By score tests, at a fit with one level: of any difference, and of one that goes with the columns' means.

    The second is Hausman's, and sees slight differences among very many environments where they would bias the slopes.
    For a time to an event, a third compares the shapes of the baseline hazards.
    """
    if design.likelihood.least_squares and fit.dispersion < 1e-22:
        return False
    point, (values, vectors) = Point(columns, fit.coefficients, likelihood=fit.likelihood), np.linalg.eigh(fit.bread)
    found = Derivatives.at(design, point, vectors * np.sqrt(np.maximum(values, 0.0)))
    scores, cross = found.whitened
    scores, information = scores.ravel(), found.information.diagonal(0, 1, 2)
    # Each axis has some share of its information between environments: the intercept all, and most slopes a little.
    axes, roots, _ = np.linalg.svd(cross.reshape(len(scores), found.scores.shape[1]), full_matrices=False)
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
    return bool(pvalues.min() < AGREEMENT / len(pvalues))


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
