"""Each unit's leverage, and the correction of its scores for it. A unit is a row or a cluster.

Everything here is in coordinates in which the Hessian is the identity. With ``B`` a unit's part of the Hessian, its
scores are multiplied by ``(I - B) ** -power``: a power of 1/2 gives HC2 and CR2 (Bell and McCaffrey 2002), and 1 HC3.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalstats.solvers.sums import spectrum, sums_by

FULL = 1 - 1e-6
"""From this leverage on, the fit follows a unit wherever it lies, and its residual says nothing about its noise."""
SLIGHT = 1 / 200
"""Units with less leverage in all leave any contrast 200 degrees of freedom, and need no eigenvalues."""
_BATCH_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class Axes:
    """The principal axes of each unit's ``B``, which is the sum of their outer products.

    Attributes
    ----------
    units : (axes,) integer codes
    vectors : (axes, width), orthogonal within a unit. Each one's squared length is the leverage along it.
    """

    units: np.ndarray
    vectors: np.ndarray

    @classmethod
    def of(cls, units: np.ndarray, rows: np.ndarray) -> Axes:
        """From any rows whose outer products sum to each unit's ``B``. Units of like size are rotated together."""
        order, sizes = np.argsort(units, kind="stable"), np.bincount(units)
        starts, classes = np.cumsum(sizes) - sizes, np.ceil(4 * np.log2(np.maximum(sizes, 0.5)))
        found = [cls(units[:0], rows[:0])]
        for members in (np.flatnonzero(classes == own) for own in np.unique(classes[sizes > 0])):
            steps = np.arange(sizes[members].max())
            for some in np.array_split(
                members, min(members.size * steps.size * rows.shape[1] // _BATCH_CELLS + 1, members.size)
            ):
                batch = rows.take(order.take(starts[some, None] + steps, mode="clip"), axis=0)
                batch[steps >= sizes[some, None]] = 0.0
                found.append(cls.of_batch(some, batch))
        return cls.stack(found)

    @classmethod
    def of_batch(cls, units: np.ndarray, batch: np.ndarray) -> Axes:
        """From (units, rows, width), by the smaller of its two cross-products."""
        if batch.shape[1] <= batch.shape[2]:
            values, vectors = spectrum(batch @ batch.mT)
            rotated = vectors.mT @ batch
        else:
            values, vectors = spectrum(batch.mT @ batch)
            rotated = np.sqrt(np.maximum(values, 0.0))[..., None] * vectors.mT
        kept = values > 1e-15
        return cls(np.repeat(units, kept.sum(axis=1)), rotated[kept])

    @classmethod
    def stack(cls, parts: Sequence[Axes]) -> Axes:
        return cls(np.concatenate([own.units for own in parts]), np.concatenate([own.vectors for own in parts]))

    def merge(self, *others: Axes) -> Axes:
        """The axes of units whose rows lie in several parts."""
        whole = Axes.stack([self, *others])
        return Axes.of(whole.units, whole.vectors)

    @property
    def leverages(self) -> np.ndarray:
        return np.einsum("ni,ni->n", self.vectors, self.vectors)

    def correct(self, scores: np.ndarray, power: float) -> np.ndarray:
        """The units' scores (units, width), each multiplied by its ``(I - B) ** -power``."""
        along = np.einsum("ni,ni->n", self.vectors, scores[self.units])
        return scores + sums_by(self.units, self.vectors, len(scores), along * excess(self.leverages, power))


def inflation(leverages: np.ndarray, power: float) -> np.ndarray:
    """The factor on a residual. One with full leverage is rounding error, and is dropped."""
    return np.where(leverages < FULL, np.maximum(1 - leverages, 1 - FULL) ** -power, 0.0)


def excess(leverages: np.ndarray, power: float) -> np.ndarray:
    """The inflation less 1, for each unit of leverage."""
    return np.where(leverages > 1e-8, (inflation(leverages, power) - 1) / np.maximum(leverages, 1e-8), power)
