"""ICP's tests of every set of terms. Each yields the sets that it accepts, some at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from causalstats.data import Design
from causalstats.environments.invariance import SetFit, cluster_variances, hansen
from causalstats.environments.rivals.window import Window
from causalstats.environments.subsets import State, column_order, every_regression
from causalstats.inference.covariance import sandwich
from causalstats.inference.points import Point
from causalstats.inference.scores import Cells, scores_at
from causalstats.progress import tick
from causalstats.solvers.sums import group_sums

_MOST_CLUSTER_CELLS = 2**24
_CHUNK_CELLS = 2**20
_PERFECT = 1e-14  # Cross-products cannot tell a smaller share of the outcome's squares from 0.


class Accepted(NamedTuple):
    """Some sets, with their coefficients and standard errors (sets, coefficients) in the caller's units."""

    numbers: np.ndarray
    pvalues: np.ndarray
    risks: np.ndarray
    params: np.ndarray
    errors: np.ndarray


def by_residuals(window: Window, alpha: float) -> Iterator[Accepted]:
    """Welch's t test and the F test of each environment's residuals against the rest, with Bonferroni's correction."""
    design, fixed = window.task.design, window.task.terms.forced
    present, order = design.samples.counts > 0, column_order(fixed, window.groups)
    roots, totals = design.roots[present][:, :, order], design.moments.weight[present]
    test = TwoSampleTests(design.samples.counts[present], totals, alpha)
    shown = np.flatnonzero(design.basis.matrix[:, window.columns].any(axis=1))
    loadings = np.pad(design.basis.matrix[shown][:, order[:-1]], ((0, 0), (0, 1)))
    products = np.concatenate([design.grams.sum(axis=0)[None, order[:, None], order], roots[:, 1:].mT @ roots[:, 1:]])
    start = products.transpose(1, 2, 0), (roots[:, 0] / np.sqrt(totals)[:, None]).T, loadings.T, np.zeros(len(shown))
    states = every_regression(tuple(own[..., None] for own in start), _pooled_step, len(fixed), window.groups)
    for numbers, (products, means, loadings, variances) in states:
        within = np.maximum(products[0, 0, 1:], 1e-13 * (totals * (1 - 1 / test.counts[:, 0]))[:, None])  # Rounding.
        pvalues = test.pvalues(means[0], within)
        if (kept := np.flatnonzero((pvalues > alpha) & window.allowed[numbers])).size:
            squares = within[:, kept].sum(axis=0) + totals @ means[0][:, kept] ** 2
            noise = squares / (design.nobs - window.masks(numbers[kept]).sum(axis=1))
            params, errors = np.zeros((2, len(design.basis.matrix), len(kept)))
            params[shown], errors[shown] = -loadings[0][:, kept], np.sqrt(variances[:, kept] * noise)
            risks = squares / totals.sum() * design.basis.scale[-1] ** 2
            yield Accepted(numbers[kept], pvalues[kept], risks, params.T + design.basis.offset, errors.T)


def _pooled_step(state: State, regress: bool) -> State:
    """Replace the remaining variables by their residuals in the pooled regression.

    The state holds their cross-products (pooled, then within each environment), their means in each environment, their
    weights on the columns in the caller's units, and the coefficients' variances for noise of variance 1.
    """
    products, means, loadings, variances = state
    if not regress:
        return products[1:, 1:], means[1:], loadings[1:], variances
    pivot = products[0, 0, 0]
    slopes = products[0, 1:, :1] / pivot
    update = slopes[:, None] * (products[0, 1:] - products[0, 0] * (slopes / 2))
    return (
        products[1:, 1:] - update - update.swapaxes(0, 1),
        means[1:] - slopes * means[0],
        loadings[1:] - slopes * loadings[0],
        variances + loadings[0] ** 2 / pivot,
    )


class TwoSampleTests:
    """Each environment against the others. Distribution functions are slow, so critical values reject first."""

    def __init__(self, counts: np.ndarray, totals: np.ndarray, alpha: float) -> None:
        self.counts, self.totals = counts[:, None], totals[:, None]
        others = counts.sum() - counts
        self.usable = np.flatnonzero((counts > 1) & (others > 1))
        self.own_df, self.other_df = counts[self.usable, None] - 1, others[self.usable, None] - 1
        self.tests = 2 * len(counts) if len(counts) > 2 else 2  # With two environments, both comparisons are one.
        tail = alpha / self.tests / 2
        self.low = special.fdtri(self.own_df, self.other_df, tail)
        self.high = 1 / special.fdtri(self.other_df, self.own_df, tail)
        self.critical = special.stdtrit(np.minimum(self.own_df, self.other_df), tail) ** 2

    def pvalues(self, mean: np.ndarray, within: np.ndarray) -> np.ndarray:
        """From the residuals' means and sums of squares about them, (environments, sets). Clear rejections give 0."""
        totals, whole = self.totals, self.totals.sum()
        mean = mean - totals.T @ mean / whole
        gaps = (mean * (whole / (whole - totals))) ** 2
        between = totals * (whole - totals) / whole * gaps
        other = np.maximum((within + totals * mean**2).sum(axis=0) - within - between, 1e-300)
        at, totals = self.usable, totals[self.usable]
        # The variances of the two means.
        own, other = within[at] / (self.own_df * totals), other[at] / (self.other_df * (whole - totals))
        ratios, squares = own / other * ((self.own_df + 1) / (self.other_df + 1)), gaps[at] / (own + other)
        near = np.flatnonzero(((self.low < ratios) & (ratios < self.high) & (squares < self.critical)).all(axis=0))
        own, other, pvalues = own[:, near], other[:, near], np.zeros(mean.shape[1])
        welch_df = (own + other) ** 2 / (own**2 / self.own_df + other**2 / self.other_df)
        of_means = special.stdtr(welch_df, -np.sqrt(squares[:, near]))
        below = special.fdtr(self.own_df, self.other_df, ratios[:, near])
        pvalues[near] = 2 * self.tests * np.minimum(of_means, np.minimum(below, 1 - below)).min(axis=0, initial=1.0)
        return np.minimum(pvalues, 1.0)


def by_coefficients(window: Window, alpha: float) -> Iterator[Accepted]:
    """CoCo's invariance test, which suits every family and allows for clusters."""
    task, numbers = window.task, window.numbers
    design = task.design
    if design.likelihood.least_squares and design.samples.clustered and len(numbers) > len(window.columns):
        cells = SetFit.of(task, window.columns).scores().cells
        if cells is not None and cells.sums.size * len(window.columns) <= _MOST_CLUSTER_CELLS:
            yield from _from_clusters(window, numbers[1:], alpha)
            numbers = numbers[:1]  # The empty set may have no column at all.
    for number, mask in zip(numbers, window.masks(numbers), strict=True):
        tick()
        fit = SetFit.of(task, window.columns[mask])
        if (pvalue := np.nan_to_num([fit.test.pvalue], nan=1.0)) > alpha:
            yield Accepted(number[None], pvalue, np.array([fit.risk]), fit.params[None], fit.errors[None])


def _from_clusters(window: Window, numbers: np.ndarray, alpha: float) -> Iterator[Accepted]:
    """Least squares on sets of equal width at once, from the cross-products of each cluster in each environment."""
    design, columns, at = window.task.design, window.columns, np.append(window.columns, -1)
    (cells, products), grams = _cell_products(design, columns), design.grams[:, at[:, None], at]
    pooled, widths = grams.sum(axis=0), window.masks(numbers).sum(axis=1)
    # Clusters that span environments have their scores laid out for all of them.
    spanning = len(np.unique(cells.cluster)) < len(cells.cluster)
    step = max(_CHUNK_CELLS // (cells.sums.size * (len(grams) if spanning else 1) + grams.size), 1)
    for width in np.unique(widths):
        alike = numbers[widths == width]
        for own in np.split(alike, range(step, len(alike), step)):
            tick()
            held, sets = np.nonzero(window.masks(own))[1].reshape(len(own), width), np.arange(len(own))[:, None]
            hessians = grams[:, held[:, :, None], held[:, None]].swapaxes(0, 1)
            bread, residuals = np.linalg.inv(hessians.sum(axis=1)), np.tile(np.eye(len(at))[-1], (len(own), 1))
            residuals[sets, held] = -(bread @ pooled[held, -1:])[..., 0]
            sums, totals = (residuals @ products)[held, sets].mT, (residuals @ grams)[:, sets, held].swapaxes(0, 1)
            squares = np.maximum(np.sum(residuals @ pooled * residuals, axis=1), 0.0)
            perfect = squares < _PERFECT * pooled[-1, -1]
            tests = hansen(totals, hessians, *cluster_variances(cells, sums, len(grams)), perfect)
            pvalues = np.nan_to_num([test.pvalue for test in tests], nan=1.0)
            if (kept := pvalues > alpha).any():
                by_cluster = group_sums(cells.cluster, sums[kept].swapaxes(0, 1))[1].swapaxes(0, 1)
                matrix = design.basis.matrix[:, columns[held[kept]]].swapaxes(0, 1)
                variances = np.sum(matrix @ sandwich(bread[kept], by_cluster.mT @ by_cluster) * matrix, axis=2)
                params = design.basis.to_params(-residuals[kept, None, :-1], columns)
                risks = squares[kept] / design.moments.weight.sum() * design.basis.scale[-1] ** 2
                yield Accepted(own[kept], pvalues[kept], risks, params, np.sqrt(np.abs(variances)))


def _cell_products(design: Design, columns: np.ndarray) -> tuple[Cells, np.ndarray]:
    """The cells, and the products (k, k + 1, cells) of their columns with the columns and the outcome.

    A score is linear in the coefficients, so its values at 0 and at each unit vector give them, in one pass.
    """
    points = [Point(columns, own[None]) for own in np.eye(len(columns) + 1, len(columns))]
    *units, origin = (own.cells for own in scores_at(design, points, clustered=True) if own.cells)
    products = np.array([*(origin.sums - own.sums for own in units), origin.sums])
    return origin, np.ascontiguousarray(products.transpose(2, 0, 1))
