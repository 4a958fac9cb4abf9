"""Complete, finite rows in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

Index = slice | np.ndarray
_BLOCK_CELLS = 2**16  # A block of this many numbers stays in the processor's cache.


@dataclass(frozen=True, eq=False)
class Rows:
    """The arrays may be the caller's own, so nothing writes to them.

    Attributes
    ----------
    endog : (rows,) float64
    exog : (rows, columns) float32 or float64, in the caller's units, collinear columns included
    sample : (rows,) integer, the number of each row's environment or source
    weights : (rows,) positive, or None
    clusters : (rows,) integer identifiers that need not be consecutive, or None
    """

    endog: np.ndarray
    exog: np.ndarray
    sample: np.ndarray
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.endog)

    def take(self, index: Index) -> "Rows":
        """The rows at these positions, or under this mask."""
        taken: list[Any] = [column if column is None else column[index] for column in self._columns()]
        return Rows(*taken)

    @staticmethod
    def stack(parts: Sequence["Rows"]) -> "Rows":
        """Several sets of rows as one."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part._columns() for part in parts), strict=True)
        stacked: list[Any] = [None if pieces[0] is None else np.concatenate(pieces) for pieces in columns]
        return Rows(*stacked)

    def weights_at(self, index: Index = slice(None)) -> np.ndarray:
        """The weights of some rows, with ones where there are none."""
        return np.ones(len(self.endog[index])) if self.weights is None else self.weights[index]

    @cached_property
    def blocks(self) -> dict[int, list[Index]]:
        """For each sample that has rows here, its positions in pieces that fit the cache."""
        size = max(_BLOCK_CELLS // (self.exog.shape[1] + 2), 1024)
        in_order = bool(np.all(self.sample[1:] >= self.sample[:-1]))
        order = None if in_order else np.argsort(self.sample, kind="stable")
        ends = np.cumsum(np.bincount(self.sample)).tolist()
        found: dict[int, list[Index]] = {}
        for sample, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            if end > start:
                pieces = [slice(low, min(low + size, end)) for low in range(start, end, size)]
                found[sample] = [piece if order is None else order[piece] for piece in pieces]
        return found

    def each_block(self) -> Iterator[tuple[int, Index]]:
        """The sample and the positions of every block."""
        return ((sample, index) for sample, pieces in self.blocks.items() for index in pieces)

    def exog_at(self, index: Index) -> np.ndarray:
        """The covariates of one block."""
        if isinstance(index, np.ndarray) and self.exog.flags.c_contiguous:
            return self.exog.take(index, axis=0)  # Several times quicker than indexing, but it copies other layouts.
        return self.exog[index]

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]
