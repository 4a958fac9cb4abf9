"""Sums of the rows' scores and of their outer products, sample by sample."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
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
    def of(cls, parts: Sequence["Cells"]) -> "Cells":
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

    def merge(self, other: "Scores") -> "Scores":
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
        shapes = [(samples, size), (samples, size, size), (samples, size, size), samples, samples]
        sums.append([np.zeros(shape) for shape in shapes])
        cells.append([Cells(np.zeros(0, int), np.zeros(0, np.int64), np.zeros((0, size)))])
    for sample, window, index in rows.blocks():
        block = window.take(index)
        for point, (total, outer, hessian, loss, pearson), found in zip(points, sums, cells, strict=True):
            if point.factors is not None and not point.factors[sample]:
                continue
            own = Contributions.of(block, basis, likelihood, point)
            if point.curvature:
                weights = own.weights * own.counts
                loss[sample] += weights @ own.likelihood.loss(own.eta, own.endog)
                pearson[sample] += weights @ own.likelihood.pearson(own.eta, own.endog)
                hessian[sample] += _hessian(own)
            if point.influence is None:
                scores = own.scores()
            else:
                residual = own.likelihood.residual(own.eta, own.endog)
                scores = point.influence(sample, own.exog, residual) * own.weights[:, None]
            total[sample] += own.counts @ scores
            counted = scores if block.frequencies is None else scores * own.counts[:, None]
            if clustered and block.clusters is not None:
                distinct, by_cluster = group_sums(block.clusters, counted)
                found.append(Cells(np.full(len(distinct), sample), distinct, by_cluster))
            else:
                outer[sample] += scores.T @ counted
    return [Scores(*own, Cells.of(found) if clustered else None) for own, found in zip(sums, cells, strict=True)]  # type: ignore[call-arg]


def _hessian(own: Contributions) -> np.ndarray:
    curvature = own.curvature * own.counts[:, None, None]
    if own.point.levels is None or own.eta.shape[1] == 1:
        return weighted_gram(own.exog, curvature)
    return np.tensordot(own.jacobian, curvature @ own.jacobian, ((0, 1), (0, 1)))
