"""The middle of a clustered sandwich. CR2 takes two passes over the rows, and keeps a few numbers for each cluster."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalstats.data import Design, Rows
from causalstats.inference.influential import Influential, Shifts
from causalstats.inference.leverage import FULL, SLIGHT, Axes, excess
from causalstats.inference.meat import Meat, Whitened
from causalstats.inference.points import Contributions
from causalstats.solvers.sums import spectrum, sums_by

_PILE_CELLS = 2**22
_MOST_LEVELS = 64  # A cluster that shares more samples with others is corrected for their levels one by one.


def by_cluster(design: Design, reader: Whitened) -> Meat:
    """The plain sums by cluster."""
    sums = _by_cell(design, reader, 1, lambda own: own.scores())[1] @ reader.root
    return Meat(sums.T @ sums, len(sums), np.zeros(len(reader.root)))


def by_corrected_cluster(design: Design, reader: Whitened, power: float = 0.5) -> Meat:
    """CR2. The first pass finds the clusters' scores and total leverage, and the second what corrects them."""
    size, slots, samples = len(reader.root), reader.slots, len(design.samples) if reader.slots else 1
    (labels, sample), sums = _by_cell(design, reader, samples, partial(_cell_terms, reader))
    cluster, distinct = pd.factorize(labels)
    count, ends = len(distinct), np.cumsum([size + slots, size + slots, size, 1, 5])
    cell_scores, cell_shifts, shares, leverage, totals, with_levels = np.split(sums, ends, axis=1)
    influential = np.bincount(cluster, leverage[:, 0], count) >= SLIGHT
    slot, slope_scores = np.full(len(sums), -1), cell_scores[:, :size]
    if slots:
        slot, correction = _level_slots(cluster, influential, cell_scores[:, size:], with_levels, power)
        slope_scores = slope_scores + correction
    scores, unit = sums_by(cluster, slope_scores, count), np.where(influential, np.cumsum(influential) - 1, -1)
    cells = _Cells(pd.Index(_keys(labels, sample, samples)), samples, cluster, slot, unit, scores)
    products, axes = design.reduce(
        partial(_second_pass, reader, cells), lambda left, right: (left[0] + right[0], left[1].merge(right[1]))
    )
    # Slight leverage is taken to be the same along all axes that bear on the cluster's scores, as it is for one row.
    typical = np.einsum("gi,gi->g", products, products) / np.maximum(np.einsum("gi,gi->g", products, scores), 1e-300)
    scores = scores + excess(np.minimum(typical, SLIGHT), power)[:, None] * products
    extended = np.hstack([scores[influential], cells.by_slot(cell_scores[:, size:], 0.0)])
    scores[influential] = axes.correct(extended, power)[:, :size]
    levels, shares, shifts = sample[:, None] * slots + np.arange(slots), sums_by(cluster, shares, count), None
    if spread := _shared_spread(*sums_by(cluster, totals, count).T):
        slopes, on_levels = spread * sums_by(cluster, cell_shifts[:, :size], count), spread * cell_shifts[:, size:]
        extended = np.hstack([slopes[influential], cells.by_slot(on_levels, 0.0)])
        along = np.einsum("ni,ni->n", axes.vectors, extended[axes.units]) / axes.leverages
        table = sparse.csr_array((on_levels.ravel(), (cluster.repeat(slots), levels.ravel())), (count, samples * slots))
        shifts, added = Shifts(slopes, table, influential, along), (slopes @ reader.coefficients) ** 2
        shares = (shares + added) / (1 + added.sum(axis=0))
    units = Influential(axes, np.ones(len(extended)), cells.by_slot(levels, -1), shifts)
    return Meat(scores.T @ scores, count, ~influential @ shares**2, units)


def _level_slots(
    cluster: np.ndarray, influential: np.ndarray, scores: np.ndarray, with_levels: np.ndarray, power: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place among the levels in its cluster's axes or, with -1, what its level adds to the slopes' scores.

    A level that lies within one cluster has neither a residual nor a bearing on the slopes, and needs no place.
    """
    slots = scores.shape[1]
    with_levels = with_levels.reshape(len(scores), slots, -1)
    values, vectors = spectrum(with_levels[:, :, -slots:])
    placed, slot = influential[cluster] & (values[:, 0] < FULL), np.full(len(scores), -1)
    placed &= (np.bincount(cluster, placed) <= _MOST_LEVELS)[cluster]
    slot[placed] = pd.Series(cluster[placed]).groupby(cluster[placed]).cumcount()
    inflated = vectors * excess(values, power)[:, None] @ vectors.mT @ scores[:, :, None]
    return slot, ~placed[:, None] * (with_levels[:, :, :-slots].mT @ inflated)[:, :, 0]


def _shared_spread(residual: Any, curvature: Any, residuals: Any, mixed: Any, curvatures: Any) -> float:
    """The standard deviation of the shift that a cluster's rows share, over that of their own noise.

    The arguments are each cluster's sums of the residuals, of the curvatures, and of their three products. A cluster
    above the median size counts as much as that, since the fit takes up much of a large one's shift.
    """
    sizes = np.maximum(curvature, 1e-100)
    means, typical = residual / sizes, np.median(sizes)
    room = np.sum(curvature - curvatures / sizes)
    noise = np.sum(residuals - 2 * means * mixed + means**2 * curvatures) / max(room, 1e-100)
    weights = np.minimum(sizes / typical, 1.0) ** 2
    between = np.average(means**2 - noise / sizes, weights=weights)
    if room <= 1e-9 * sizes.sum() or between <= 0:
        return 0.0
    return float(np.sqrt(between / max(noise, 1e-4 * between * typical)))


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

    def by_slot(self, values: np.ndarray, empty: float) -> np.ndarray:
        """From (cells, outputs) to one row for each influential cluster, with its cells side by side."""
        placed, shape = self.slot >= 0, (self.unit.max() + 1, self.slot.max() + 1, values.shape[1])
        table = np.full(shape, empty, dtype=values.dtype)
        table[self.unit[self.cluster[placed]], self.slot[placed]] = values[placed]
        return table.reshape(shape[0], shape[1] * shape[2])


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
        parts: list[Any] = []
        for own in reader.pieces(rows):
            parts.append(summed(own.rows.clusters, own.rows.sample, terms(own), own.counts))
            parts = joined(parts) if _piled_up([part[2] for part in parts], 3) else parts
        return joined(parts)

    ((labels, sample, sums),) = design.reduce(read, lambda left, right: joined(left + right))
    return (labels, sample), sums


def _cell_terms(reader: Whitened, own: Contributions) -> np.ndarray:
    """Scores, their derivative in a shift, shares of each coefficient's variance, leverage on the slopes, the terms of
    ``_shared_spread``, and the levels' rows of ``B``. With several outputs, the shift is the same in all.
    """
    (scores, factors), size = reader.read(own), len(reader.root)
    values, vectors = spectrum(own.curvature)
    shift = np.sqrt(np.maximum(values, 0.0)) * vectors.sum(axis=1)
    residual, curvature = own.residual.sum(axis=1), np.einsum("na,na->n", shift, shift)
    leverages = np.einsum("nai,nai->n", factors[:, :, :size], factors[:, :, :size])
    totals = np.array([leverages, residual, curvature, residual**2, residual * curvature, curvature**2]).T
    with_levels = np.einsum("nab,nai->nbi", factors[:, :, size:], factors).reshape(len(scores), -1)
    return np.hstack([scores, np.einsum("na,nai->ni", shift, factors), reader.shares(factors), totals, with_levels])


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
        found = [Axes.merge(*found)] if _piled_up([part.vectors for part in found], 16) else found
    return products, Axes.merge(*found)


def _piled_up(parts: list[np.ndarray], factor: int) -> bool:
    """Whether the later parts are worth merging into the first, to bound the memory."""
    return sum(part.size for part in parts) > max(factor * parts[0].size, _PILE_CELLS)
