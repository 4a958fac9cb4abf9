"""The middle of a sandwich: the summed squares of the scores of rows or clusters, corrected for their leverage.

Rows are read in pieces, in one pass, or in two for CR2. Memory grows with the clusters and not with the rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Basis, Design, Rows
from causalstats.inference.freedom import Influential
from causalstats.inference.leverage import FULL, SLIGHT, Axes, excess, inflation
from causalstats.inference.points import Contributions, Point
from causalstats.likelihoods import Likelihood
from causalstats.solvers.sums import spectrum, sums_by

_MOST_LEVELS = 64  # A cluster that shares more samples with others is corrected for their levels one by one.


@dataclass(frozen=True, eq=False)
class Meat:
    """In whitened coordinates: the sum of squares, the number of clusters, and what ``Freedom`` needs."""

    squares: np.ndarray
    clusters: int
    slight: np.ndarray
    influential: Influential | None = None


@dataclass(frozen=True, eq=False)
class Whitened:
    """Reads rows at a point, in the coordinates of ``root``: ``root @ root.T`` is the inverse Hessian."""

    basis: Basis
    likelihood: Likelihood
    point: Point
    root: np.ndarray

    @cached_property
    def slots(self) -> int:
        """The number of levels that a row touches."""
        return 0 if self.point.levels is None else self.likelihood.outputs

    def pieces(self, rows: Rows) -> Iterator[Contributions]:
        return Contributions.pieces(rows, self.basis, self.likelihood, self.point)

    def read(self, own: Contributions) -> tuple[np.ndarray, np.ndarray]:
        """Each observation's scores (rows, width), and a factor (rows, outputs, width) of its part of the Hessian.

        The last ``slots`` entries are those of its sample's level.
        """
        count, outputs = own.eta.shape
        jacobian = (own.jacobian.reshape(count * outputs, -1) @ self.root).reshape(count, outputs, -1)
        if self.point.levels is not None:
            jacobian = np.concatenate([jacobian, self.point.levels.roots.take(own.rows.sample, axis=0)], axis=2)
        scores = np.einsum("na,nai->ni", own.residual, jacobian)
        if self.point.profile is not None:
            scores[:, : len(self.root)] = own.scores() @ self.root
        values, vectors = spectrum(own.curvature)
        jacobian = jacobian if outputs == 1 else vectors.mT @ jacobian
        jacobian *= np.sqrt(np.maximum(values, 0.0))[:, :, None]
        return scores, jacobian

    def far_from_full(self, own: Contributions) -> bool:
        """Whether a bound that needs no whitening rules out a leverage of 1, as convergence does for classes."""
        if own.eta.shape[1] > 1:
            return True
        bounds = np.einsum("nk,nk->n", own.exog, own.exog) * np.sum(self.root**2)
        if self.point.levels is not None:
            bounds += self.point.levels.roots[own.rows.sample, 0, 0] ** 2
        return bool((bounds * own.curvature[:, 0, 0]).max() < FULL)

    def shares(self, factors: np.ndarray) -> np.ndarray:
        """(rows, size): each observation's share of the variance of each standardised coefficient."""
        slopes = factors[:, :, : len(self.root)]
        along = (slopes.reshape(-1, len(self.root)) @ self._coefficients).reshape(slopes.shape)
        return np.einsum("nai,nai->ni", along, along)

    @cached_property
    def _coefficients(self) -> np.ndarray:
        return self.root.T / np.linalg.norm(self.root, axis=1)


def by_row(design: Design, reader: Whitened, power: float) -> Meat:
    """HC1 without its factor, HC2 or HC3, for a power of 0, 1/2 or 1."""

    def merge(left: Any, right: Any) -> Any:
        return left[0] + right[0], left[1] + right[1], left[2] + right[2]

    squares, slight, kept = design.reduce(partial(_sum_rows, reader, power), merge)
    factors, copies, samples = map(np.concatenate, zip(*kept, strict=True))
    levels = samples[:, None].astype(int) * reader.slots + np.arange(reader.slots)
    return Meat(squares, 0, slight, Influential(Axes.of_batch(np.arange(len(factors)), factors), copies, levels))


def _sum_rows(reader: Whitened, power: float, rows: Rows) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    size = len(reader.root)
    kept = [(np.zeros((0, reader.likelihood.outputs, size + reader.slots)), np.zeros(0), rows.sample[:0])]
    squares, slight = np.zeros((size, size)), np.zeros(size)
    for own in reader.pieces(rows):
        if not power and reader.far_from_full(own):
            scores = own.scores()
            squares += (
                reader.root.T
                @ (scores.T @ (scores if own.rows.frequencies is None else scores * own.counts[:, None]))
                @ reader.root
            )
            continue
        scores, factors = reader.read(own)
        slopes = factors[:, :, :size]
        leverages = np.einsum("nai,nai->n", slopes, slopes)
        total = leverages + np.einsum("nai,nai->n", factors[:, :, size:], factors[:, :, size:])
        if power and factors.shape[1] > 1:
            scores = Axes.of_batch(np.arange(len(factors)), factors).correct(scores, power)
            scores *= np.sqrt(own.counts)[:, None]
        else:
            scores *= (np.sqrt(own.counts) * (inflation(total, power) if power else 1.0))[:, None]
        squares += (scores.T @ scores)[:size, :size]
        influential = (leverages >= SLIGHT) & ((power == 0.5) | (total >= FULL))
        kept.append((factors[influential], own.counts[influential], own.rows.sample[influential]))
        if power == 0.5:
            slight += (own.counts * ~influential) @ reader.shares(factors) ** 2
    return squares, slight, kept


def by_cluster(design: Design, reader: Whitened) -> Meat:
    """The plain sums by cluster."""
    sums = _by_cell(design, reader, 1, lambda own: own.scores())[1] @ reader.root
    return Meat(sums.T @ sums, len(sums), np.zeros(len(reader.root)))


def by_corrected_cluster(design: Design, reader: Whitened) -> Meat:
    """CR2. The first pass finds the clusters' scores and total leverage, and the second what corrects them."""
    size, slots, samples = len(reader.root), reader.slots, len(design.samples) if reader.slots else 1
    (labels, sample), sums = _by_cell(design, reader, samples, partial(_cell_terms, reader))
    cluster, distinct = pd.factorize(labels)
    count, ends = len(distinct), np.cumsum([size, slots, size, 1])
    slope_scores, level_scores, shares, leverage, with_levels = np.split(sums, ends, axis=1)
    with_levels = with_levels.reshape(len(sums), slots, size + slots)
    influential = np.bincount(cluster, leverage[:, 0], count) >= SLIGHT
    slot = np.full(len(sums), -1)
    if slots:
        # A level that lies within one cluster has neither a residual nor a bearing on the slopes.
        values, vectors = spectrum(with_levels[:, :, size:])
        shared = influential[cluster] & (values[:, 0] < FULL)
        shared &= (np.bincount(cluster, shared, count) <= _MOST_LEVELS)[cluster]
        slot[shared] = pd.Series(cluster[shared]).groupby(cluster[shared]).cumcount()
        inflated = vectors * excess(values, 0.5)[:, None] @ vectors.mT @ level_scores[:, :, None]
        slope_scores = slope_scores + ~shared[:, None] * (with_levels[:, :, :size].mT @ inflated)[:, :, 0]
    scores, unit = sums_by(cluster, slope_scores, count), np.where(influential, np.cumsum(influential) - 1, -1)
    cells = _Cells(pd.Index(_keys(labels, sample, samples)), samples, cluster, slot, unit, scores)
    products, axes = design.reduce(
        partial(_second_pass, reader, cells), lambda left, right: (left[0] + right[0], left[1].merge(right[1]))
    )
    # Slight leverage is taken to be the same along all axes that bear on the cluster's scores, as it is for one row.
    typical = np.sum(products**2, axis=1) / np.maximum(np.sum(products * scores, axis=1), 1e-300)
    scores = scores + excess(np.minimum(typical, SLIGHT), 0.5)[:, None] * products
    extended = np.zeros((int(influential.sum()), axes.vectors.shape[1]))
    levels, placed = np.zeros((len(extended), extended.shape[1] - size), dtype=int), slot >= 0
    at = unit[cluster[placed], None], slot[placed, None] * slots + np.arange(slots)
    extended[:, :size], extended[:, size:][at] = scores[influential], level_scores[placed]
    levels[at] = sample[placed, None] * slots + np.arange(slots)
    scores[influential] = axes.correct(extended, 0.5)[:, :size]
    slight = ~influential @ sums_by(cluster, shares, count) ** 2
    return Meat(scores.T @ scores, count, slight, Influential(axes, np.ones(len(levels)), levels))


@dataclass(frozen=True, eq=False)
class _Cells:
    """A cell is a cluster or, where levels are absorbed, its part in one sample.

    Attributes
    ----------
    cluster, slot : (cells,) its cluster's number, and its place among the levels of that cluster's axes or -1
    unit, scores : (clusters,) the number among the influential ones or -1, and (clusters, size)
    """

    keys: pd.Index
    samples: int
    cluster: np.ndarray
    slot: np.ndarray
    unit: np.ndarray
    scores: np.ndarray


def _keys(labels: Any, sample: np.ndarray, samples: int) -> np.ndarray:
    """One integer for each cell. Labels may be hashes, whose products wrap around as harmlessly as they do."""
    return labels if samples == 1 else labels.astype(np.int64) * (2 * samples + 1) + sample


def _by_cell(
    design: Design, reader: Whitened, samples: int, terms: Callable[[Contributions], np.ndarray]
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """Each cell's cluster and sample, and the sum of its observations' terms."""

    def summed(labels: Any, sample: np.ndarray, values: np.ndarray, counts: np.ndarray | None = None) -> Any:
        codes, distinct = pd.factorize(_keys(labels, sample, samples))
        example = np.empty(len(distinct), dtype=int)
        example[codes] = np.arange(len(codes))
        return labels[example], sample[example].astype(int), sums_by(codes, values, len(distinct), counts)

    def joined(parts: list[Any]) -> list[Any]:
        return parts if len(parts) < 2 else [summed(*map(np.concatenate, zip(*parts, strict=True)))]

    def read(rows: Rows) -> list[Any]:
        return joined(
            [summed(own.rows.clusters, own.rows.sample, terms(own), own.counts) for own in reader.pieces(rows)]
        )

    ((labels, sample, sums),) = design.reduce(read, lambda left, right: joined(left + right))
    return (labels, sample), sums


def _cell_terms(reader: Whitened, own: Contributions) -> np.ndarray:
    """Scores, shares of each coefficient's variance, leverage on the slopes, and the levels' rows of ``B``."""
    (scores, factors), size = reader.read(own), len(reader.root)
    leverages = np.einsum("nai,nai->n", factors[:, :, :size], factors[:, :, :size])
    with_levels = np.einsum("nab,nai->nbi", factors[:, :, size:], factors).reshape(len(scores), -1)
    return np.concatenate([scores, reader.shares(factors), leverages[:, None], with_levels], axis=1)


def _second_pass(reader: Whitened, cells: _Cells, rows: Rows) -> tuple[np.ndarray, Axes]:
    """``B @ scores`` for the clusters of slight leverage, and the axes of the others."""
    size, slots = len(reader.root), reader.slots
    products, width = np.zeros_like(cells.scores), size + slots * (int(cells.slot.max()) + 1)
    found = [Axes(np.zeros(0, dtype=int), np.zeros((0, width)))]
    for own in reader.pieces(rows):
        factors = reader.read(own)[1]
        if own.rows.frequencies is not None:
            factors *= np.sqrt(own.counts)[:, None, None]
        cell = cells.keys.get_indexer(_keys(own.rows.clusters, own.rows.sample, cells.samples))
        cell, factors = np.repeat(cell, factors.shape[1]), factors.reshape(-1, size + slots)
        cluster = cells.cluster.take(cell)
        unit = cells.unit.take(cluster)
        if (light := unit < 0).any():
            along = light * np.einsum("ni,ni->n", factors[:, :size], cells.scores.take(cluster, axis=0))
            codes, distinct = pd.factorize(cluster)
            products[distinct] += sums_by(codes, factors[:, :size], len(distinct), along)
            cell, unit, factors = cell[~light], unit[~light], factors[~light]
        vectors = factors[:, :size]
        if width > size:
            placed = (cells.slot[cell, None] == np.arange((width - size) // slots))[:, :, None] * factors[
                :, None, size:
            ]
            vectors = np.concatenate([vectors, placed.reshape(len(cell), width - size)], axis=1)
        found.append(Axes(unit, vectors))
    whole = Axes.stack(found)
    return products, Axes.of(whole.units, whole.vectors)
