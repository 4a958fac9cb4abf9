"""Sums of the rows' scores and of their outer products, from which every robust covariance and test is made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from causalstats.data import Basis, Design, Rows
from causalstats.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class Point:
    """Where to take scores, in the design's basis.

    Attributes
    ----------
    columns : (k,) the kept columns whose scores are wanted
    coefficients : (outputs, k) on those columns; the other columns are at 0
    leverage : (outputs * k, outputs * k) the inverse Hessian, to inflate each residual as HC3 does
    sample_weights : (samples,) multiplies the rows' weights; a sample with 0 is not read
    curvature : whether to sum the loss and its Hessian too
    influence : from a sample's number, columns and residuals, the rows' scores, if they are not the usual ones
    """

    columns: np.ndarray
    coefficients: np.ndarray
    leverage: np.ndarray | None = None
    sample_weights: np.ndarray | None = None
    curvature: bool = False
    influence: Callable[[int, np.ndarray, np.ndarray], np.ndarray] | None = None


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
    """Per-sample sums at a point. A row's score is its weight times its residual times its columns.

    Attributes
    ----------
    total : (samples, size)
    outer : (samples, size, size) the rows' outer products, unless they are clustered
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
    basis, family, samples = design.basis, design.likelihood, len(design.samples)
    return design.reduce(
        lambda rows: [_sum_scores(rows, basis, family, samples, point, clustered) for point in points],
        lambda left, right: [one.merge(other) for one, other in zip(left, right, strict=True)],
    )


def group_sums(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct groups, and the sum of the rows of ``values`` in each."""
    codes, distinct = pd.factorize(groups)
    shape = (len(distinct), len(codes))
    return distinct, sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape) @ values


def _sum_scores(rows: Rows, basis: Basis, family: Likelihood, samples: int, point: Point, clustered: bool) -> Scores:
    size, coefficients = point.coefficients.size, point.coefficients.T
    total, outer = np.zeros((samples, size)), np.zeros((samples, size, size))
    hessian, loss, pearson = np.zeros_like(outer), np.zeros(samples), np.zeros(samples)
    cells = [Cells(np.zeros(0, int), np.zeros(0, np.int64), np.zeros((0, size)))]
    for sample, own, index in rows.blocks():
        factor = 1.0 if point.sample_weights is None else point.sample_weights[sample]
        if not factor:
            continue
        exog, endog = basis.standardise(own, index, point.columns), basis.outcome(own, index)
        eta, weights = exog @ coefficients, factor * own.weights_at(index)
        residual = family.residual(eta, endog)
        if point.curvature or point.leverage is not None:
            curvature = family.curvature(eta, endog)
            weighted = curvature * weights[:, None, None]
        if point.curvature:
            loss[sample] += weights @ family.loss(eta, endog)
            pearson[sample] += weights @ np.sum(
                residual**2 / np.maximum(np.einsum("naa->na", curvature), 1e-12), axis=1
            )
            hessian[sample] += weighted_gram(exog, weighted)
        if point.leverage is not None:
            residual = _inflate(residual, exog, weighted, point.leverage)
        if point.influence is None:
            scores = ((residual * weights[:, None])[:, :, None] * exog[:, None, :]).reshape(len(exog), size)
        else:
            scores = point.influence(sample, exog, residual) * weights[:, None]
        total[sample] += np.ones(len(scores)) @ scores
        if clustered and own.clusters is not None:
            distinct, sums = group_sums(own.clusters[index], scores)
            cells.append(Cells(np.full(len(distinct), sample), distinct, sums))
        else:
            outer[sample] += scores.T @ scores
    return Scores(total, outer, hessian, loss, pearson, Cells.of(cells) if clustered else None)


def weighted_gram(exog: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The Hessian in the coefficients, output by output, from the rows' curvatures (rows, outputs, outputs)."""
    outputs, width = curvature.shape[1], exog.shape[1]
    blocks = [
        exog.T @ (curvature[:, a, :, None] * exog[:, None, :]).reshape(len(exog), outputs * width)
        for a in range(outputs)
    ]
    return np.concatenate(blocks)


def _inflate(residual: np.ndarray, exog: np.ndarray, curvature: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """Leave-one-out residuals. A row that a coefficient fits on its own has no residual, and keeps none."""
    outputs, width = residual.shape[1], exog.shape[1]
    spread = np.einsum("nj,ajbk,nk->nab", exog, inverse.reshape(outputs, width, outputs, width), exog, optimize=True)
    room = (1 + 1e-14) * np.eye(outputs) - curvature @ spread
    if outputs == 1:
        return residual / np.maximum(room[:, 0], 1e-6)
    return np.linalg.solve(room, residual[:, :, None])[:, :, 0]
