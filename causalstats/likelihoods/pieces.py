"""The rows of a fit as the solver reads them: a piece at a time, from memory or from wherever they lie."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

_PIECE_CELLS = 2**17  # Enough to hide the cost of a call to autograd, and little enough to stay in the cache.

Reduce = Callable[[Callable[["Piece"], Any], Callable[[Any, Any], Any]], Any]


@dataclass(frozen=True, eq=False)
class Piece:
    """Some rows: ``exog`` (rows, k), the likelihood's ``y``, and vectors. ``groups`` are codes from 0."""

    exog: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray | None = None
    groups: np.ndarray | None = None

    def take(self, index: slice) -> Piece:
        taken: list[Any] = [own if own is None else own[index] for own in self._columns()]
        return Piece(*taken)

    @staticmethod
    def stack(pieces: Iterable[Piece]) -> Piece:
        columns = zip(*(piece._columns() for piece in pieces), strict=True)
        stacked: list[Any] = [None if own[0] is None else np.concatenate(own) for own in columns]
        return Piece(*stacked)

    def _columns(self) -> list[Any]:
        return [getattr(self, name) for name in self.__match_args__]


@dataclass(frozen=True, eq=False)
class Pieces:
    """All rows.

    Attributes
    ----------
    reduce : makes one pass, given a function of a piece and one that merges two of its answers
    every : gathers every n-th row
    rows, width, groups : the numbers of rows, of columns, and of groups that have a level of their own
    """

    reduce: Reduce
    every: Callable[[int], Piece]
    rows: int
    width: int
    groups: int

    @classmethod
    def of(cls, whole: Piece, groups: int, step: int) -> Pieces:
        pieces = [whole.take(span) for span in spans(len(whole.y), step)]
        return cls(
            lambda summarise, merge: reduce(merge, map(summarise, pieces)),
            lambda nth: Piece.stack([whole.take(slice(None, None, nth))]),
            len(whole.y),
            whole.exog.shape[1],
            groups,
        )

    def mapped(self, change: Callable[[Piece], Piece], width: int) -> Pieces:
        """The same rows with other columns."""
        return Pieces(
            lambda summarise, merge: self.reduce(lambda piece: summarise(change(piece)), merge),
            lambda nth: change(self.every(nth)),
            self.rows,
            width,
            self.groups,
        )


def piece_rows(width: int, outputs: int, sums: int) -> int:
    """How many rows to take at a time. A piece has no fewer than the number of sums that it makes for each column."""
    return max(min(_PIECE_CELLS // max(width, outputs**2 // 8, 1), 2**14), 2 * sums, 256)


def spans(rows: int, step: int) -> Iterator[slice]:
    """There is always one, so that a part without rows still gives sums of the right shape."""
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))
