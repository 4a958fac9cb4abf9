"""The variances of sums over each environment's rows, with no assumption on the noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalstats.data import Design, Rows
from causalstats.inference.scores import Cells
from causalstats.solvers.algebra import ratio
from causalstats.solvers.sums import sums_by

_PIECE_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Summed:
    """(E, f) each environment's weighted sums of some values and their variances, and (E,) its number of clusters."""

    sums: np.ndarray
    variances: np.ndarray
    clusters: np.ndarray


def summed(design: Design, values: Callable[[Rows], np.ndarray]) -> Summed:
    """The variances are taken from the clusters, or from the rows of an environment that lies within one cluster."""
    count, sizes = len(design.samples), design.samples.counts[:, None]
    powers, cells = design.reduce(partial(_powers, values, count), _merged)
    means = ratio(powers[0], design.moments.weight[:, None])
    variances = np.maximum(powers[2] - 2 * means * powers[1] + means**2 * powers[3], 0.0) * ratio(sizes, sizes - 1)
    if cells is None:
        return Summed(powers[0], variances, np.zeros(count, dtype=int))
    clusters = np.bincount(cells.sample, minlength=count)[:, None]
    squares = sums_by(cells.sample, (cells.sums[:, :-1] - cells.sums[:, -1:] * means[cells.sample]) ** 2, count)
    return Summed(powers[0], np.where(clusters > 1, squares * ratio(clusters, clusters - 1), variances), clusters[:, 0])


def _powers(values: Callable[[Rows], np.ndarray], count: int, rows: Rows) -> tuple[np.ndarray, Cells | None]:
    """Each environment's sums of w v, w^2 v, w^2 v^2 and w^2, and each cluster's sums of w v and w."""
    width = values(rows.take(slice(1))).shape[1]
    powers, cells, step = np.zeros((4, count, width)), [], max(_PIECE_CELLS // max(width, 16), 2 * count, 256)
    for start in range(0, max(len(rows), 1), step):
        piece = rows.take(slice(start, start + step))
        own, weights, squared = np.ascontiguousarray(values(piece)), piece.weights_at(), piece.squared_weights_at()
        sums = sums_by(piece.sample, own, count, weights)
        powers[0] += sums
        powers[1] += sums if piece.weights is None else sums_by(piece.sample, own, count, squared)
        powers[2] += sums_by(piece.sample, own**2, count, squared)
        powers[3] += sums_by(piece.sample, squared, count)[:, None]
        if piece.clusters is not None:
            weighted = np.column_stack([own * weights[:, None], weights])
            cells.append(Cells.of([Cells(piece.sample.astype(int), piece.clusters, weighted)]))
    return powers, Cells.of(cells) if cells else None


def _merged(*parts: tuple[np.ndarray, Cells | None]) -> tuple[np.ndarray, Cells | None]:
    cells = [own for _, own in parts if own is not None]
    return parts[0][0] + parts[1][0], Cells.of(cells) if cells else None
