"""Sums of the rows' scores and of their outer products, sample by sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from causalstats.data import Basis, Design, Rows
from causalstats.inference.points import Contributions, Point
from causalstats.likelihoods import Likelihood
from causalstats.solvers.sums import group_sums, weighted_gram


@dataclass(frozen=True, eq=False)
class Cells:
    """The sum of the scores in each cluster of each sample, ordered by sample."""

    sample: np.ndarray
    cluster: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[Cells]) -> Cells:
        """Several tables as one, with the rows of one cell added up."""
        sample, cluster, sums = (np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(cls))
        codes, clusters = pd.factorize(cluster)
        keys, sums = group_sums(sample * len(clusters) + codes, sums)
        order = np.argsort(keys)
        sample, codes = np.divmod(keys[order], max(len(clusters), 1))
        return cls(sample, clusters[codes], sums[order])

    def spans(self, samples: int) -> list[slice]:
        return [slice(*ends) for ends in pairwise(np.searchsorted(self.sample, np.arange(samples + 1)).tolist())]


@dataclass(frozen=True, eq=False)
class Scores:
    """Per-sample sums at a point. An observation's score is its weight times its residual times its columns.

    Attributes
    ----------
    total : (samples, size)
    outer : (samples, size, size) the observations' outer products, unless they are clustered
    hessian, loss, pearson : (samples, size, size), (samples,), (samples,); zero unless asked for
    cells : the sums by cluster, or None
    """

    total: np.ndarray
    outer: np.ndarray
    hessian: np.ndarray
    loss: np.ndarray
    pearson: np.ndarray
    cells: Cells | None

    def merge(self, other: Scores) -> Scores:
        names = ("total", "outer", "hessian", "loss", "pearson")
        total, outer, hessian, loss, pearson = (getattr(self, name) + getattr(other, name) for name in names)
        cells = self.cells and other.cells and Cells.of([self.cells, other.cells])
        return Scores(total, outer, hessian, loss, pearson, cells)

    @cached_property
    def by_sample(self) -> np.ndarray:
        """(samples, size, size): the variance of each sample's total."""
        if self.cells is None:
            return self.outer
        sums = self.cells.sums
        return np.stack([sums[span].T @ sums[span] for span in self.cells.spans(len(self.total))])

    @cached_property
    def clusters(self) -> int:
        return 0 if self.cells is None else len(pd.unique(self.cells.cluster))

    def variance(self, transforms: np.ndarray | None = None) -> np.ndarray:
        """The variance of the sum of the samples' totals, each first multiplied by its matrix in ``transforms``."""
        if self.cells is None:
            return (self.outer if transforms is None else transforms @ self.outer @ transforms.mT).sum(axis=0)
        sums = self.cells.sums
        if transforms is not None:
            spans = self.cells.spans(len(self.total))
            sums = np.concatenate([sums[span] @ own.T for span, own in zip(spans, transforms, strict=True)])
        sums = group_sums(self.cells.cluster, sums)[1]
        return sums.T @ sums


def scores_at(design: Design, points: Sequence[Point], clustered: bool) -> list[Scores]:
    """The sums at several points, in one pass over the rows."""
    basis, likelihood, samples = design.basis, design.likelihood, len(design.samples)
    return design.reduce(
        lambda rows: _sum_scores(rows, basis, likelihood, samples, points, clustered),
        lambda left, right: [one.merge(other) for one, other in zip(left, right, strict=True)],
    )


def _sum_scores(
    rows: Rows, basis: Basis, likelihood: Likelihood, samples: int, points: Sequence[Point], clustered: bool
) -> list[Scores]:
    sums, cells = [], []
    for size in (point.coefficients.size for point in points):
        outer, loss = np.zeros((samples, size, size)), np.zeros(samples)
        sums.append(Scores(np.zeros((samples, size)), outer, np.zeros_like(outer), loss, np.zeros_like(loss), None))
        cells.append([Cells(np.zeros(0, int), np.zeros(0, np.int64), np.zeros((0, size)))])
    for piece in _sorted_pieces(rows):
        for point, own, found in zip(points, sums, cells, strict=True):
            for part in Contributions.pieces(piece, basis, likelihood, point):
                found += _add(own, part, clustered)
    return [replace(own, cells=Cells.of(found) if clustered else None) for own, found in zip(sums, cells, strict=True)]


def _sorted_pieces(rows: Rows) -> Iterator[Rows]:
    """All rows, in pieces that are each ordered by sample."""
    last = None
    for _, window, _ in rows.blocks():
        if window is not last:
            yield (last := window)


def _add(sums: Scores, own: Contributions, clustered: bool) -> list[Cells]:
    """Add rows that are ordered by sample to the sums, and return their cells. Only matrix products go by sample."""
    rows, point = own.rows, own.point
    starts = np.append(0, np.flatnonzero(rows.sample[1:] != rows.sample[:-1]) + 1)
    present = rows.sample[starts].astype(int)
    slices = map(slice, starts.tolist(), [*starts[1:].tolist(), None], strict=True)
    spans = list(zip(present.tolist(), slices, strict=True))
    if point.curvature:
        weights, curvature = own.weights * own.counts, own.curvature * own.counts[:, None, None]
        sums.loss[present] += np.add.reduceat(weights * own.likelihood.loss(own.eta, own.endog), starts)
        sums.pearson[present] += np.add.reduceat(weights * own.likelihood.pearson(own.eta, own.endog), starts)
        bent = own.exog * curvature[:, 0] if own.eta.shape[1] == 1 else None
        for sample, span in spans:
            sums.hessian[sample] += _hessian(own, curvature, span) if bent is None else own.exog[span].T @ bent[span]
    if point.influence is None:
        scores = own.scores()
    else:
        residual = own.likelihood.residual(own.eta, own.endog)
        scores = point.influence(rows, own.exog, residual) * own.weights[:, None]
    counted = scores if rows.frequencies is None else scores * own.counts[:, None]
    for sample, span in spans:
        sums.total[sample] += own.counts[span] @ scores[span]
        if not clustered or rows.clusters is None:
            sums.outer[sample] += scores[span].T @ counted[span]
    if not clustered or rows.clusters is None:
        return []
    return [Cells.of([Cells(rows.sample.astype(int), rows.clusters, counted)])]


def _hessian(own: Contributions, curvature: np.ndarray, span: slice) -> np.ndarray:
    """For several outputs."""
    if own.point.levels is None:
        return weighted_gram(own.exog[span], curvature[span])
    return np.tensordot(own.jacobian[span], curvature[span] @ own.jacobian[span], ((0, 1), (0, 1)))
