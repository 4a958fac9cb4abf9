"""Which rows of one frame a formula can use, and the value of each of its factors there."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import columns
from causalstats.data.evaluation import Evaluated, evaluate
from causalstats.data.expressions import Expression
from causalstats.data.terms import Piece, expressions_of
from causalstats.data.transforms import MissingInput, is_learning, learning_from
from causalstats.exceptions import DataError

Columns = dict[str, pd.Series]


@dataclass(frozen=True, eq=False)
class CompleteRows:
    """The rows that a formula can use: a mask of them, their columns, each piece's value, and what was learned."""

    mask: np.ndarray
    columns: Columns
    values: dict[str, Evaluated]
    state: dict[str, Any]

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))

    def spanning(self, texts: Collection[str]) -> CompleteRows:
        """With these factors, since one that was not read still decides which columns the other terms lose."""
        return replace(self, values=dict.fromkeys(texts, Evaluated({}, True)) | self.values)


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Evaluates pieces of a formula on the tidy columns of one frame.

    A piece that may read other rows, as a lag or a group's mean does, sees the frame as the user gave it. A transform
    that learns, such as ``center``, learns from the rows that are kept.

    Attributes
    ----------
    scope, own_functions : what names mean beside the columns, and which of them are the caller's code
    state : what was learned from an earlier frame
    index, frequencies : the frame's row labels, and how many observations each row stands for
    extend : whether a spline goes on beyond the range that it learned
    """

    data: Columns
    scope: Mapping[str, Any]
    own_functions: Collection[str]
    state: dict[str, Any]
    index: pd.Index | None = None
    frequencies: np.ndarray | None = None
    extend: bool = False

    def complete(self, pieces: Sequence[Piece], mask: np.ndarray) -> CompleteRows:
        """The rows under ``mask`` that have the columns that the pieces need, and that no piece makes missing."""
        code, lookups = expressions_of(pieces), [text for text, how in pieces if how == "lookup"]
        mask = self._recorded([*lookups, *(name for item in code for name in item.required)], mask)
        suspects: set[Expression] = set()
        while True:
            kept, state = self._at(mask, self.data), copy.deepcopy(self.state)
            values = {text: Evaluated.of(kept[text]) for text in lookups}
            for item in code if mask.any() else ():
                try:
                    values[item.text] = self._value(item, mask, kept, state)
                except MissingInput as missing:
                    gaps: np.ndarray | None = missing.rows
                    break
                if (gaps := values[item.text].gaps()) is not None:
                    self._refuse_endless(item, gaps, suspects)
                    break
            else:
                for part in (part for item in code if item.text in values for part in values[item.text].parts.values()):
                    columns.gaps(part)  # Only in a row that is kept is an infinite value an error.
                return CompleteRows(mask, kept, values, state)
            mask = mask.copy()
            mask[np.flatnonzero(mask)[gaps]] = False

    def entangled(self, pieces: Sequence[Piece], rows: CompleteRows) -> tuple[str, ...]:
        """The pieces that plainly read other rows, or that give other values on a few of the rows alone."""

        def differs(item: Expression, few: slice) -> bool:
            data = {name: column.iloc[few].reset_index(drop=True) for name, column in rows.columns.items()}
            try:
                return not rows.values[item.text].agrees(evaluate(item, data, self.scope, dict(rows.state)), few)
            except DataError:
                return True

        return tuple(
            item.text
            for item in expressions_of(pieces)
            if item.reads_other_rows
            or (not self._is_rowwise(item) and any(differs(item, few) for few in (slice(16), slice(-3, None))))
        )

    def _value(self, item: Expression, mask: np.ndarray, kept: Columns, state: dict[str, Any]) -> Evaluated:
        if not item.reads_index and (mask.all() or self._is_rowwise(item)):
            return self._evaluated(item, kept, mask, mask, state)
        everything = np.ones_like(mask)
        recorded = self._recorded(item.variables.values(), everything)
        if item.reads_other_rows or recorded.all():
            return self._evaluated(item, self.data, everything, mask, state)
        try:
            value = self._evaluated(item, self.data, everything, mask, state)
            if (gaps := value.gaps()) is None or not gaps.all():
                return value
        except MissingInput:
            raise
        except DataError:
            pass
        # The code cannot take missing values, so it gets the rows that have its own columns.
        return self._evaluated(item, self._at(recorded | mask, item.variables.values()), recorded | mask, mask, state)

    def _evaluated(
        self, item: Expression, data: Columns, seen: np.ndarray, mask: np.ndarray, state: dict[str, Any]
    ) -> Evaluated:
        """The value under ``mask``, computed from ``data``, which has the rows under ``seen``."""
        kept, counts = mask[seen], None if self.frequencies is None else self.frequencies[mask]
        transforms = {
            name: learning_from(self.scope[name], item.text, kept, counts, self.extend)
            for name in item.called
            if is_learning(self.scope.get(name))
        }
        if item.reads_index and self.index is not None:
            data = {name: column.set_axis(self.index) for name, column in data.items()}
        value = evaluate(item, data, {**self.scope, **transforms}, state)
        if any(len(part) != len(kept) for part in value.parts.values()):
            raise DataError(f"{item.text!r} in the formula must give one value for each row.")
        return value if kept.all() else value.take(np.flatnonzero(kept))

    def _is_rowwise(self, item: Expression) -> bool:
        """Whether the text alone shows that a row's value depends on no other row."""
        if item.reads_other_rows or "cut(" in item.code or any(name in self.own_functions for name in item.names):
            return False
        return item.is_harmless([*self.data, *self.scope])

    def _recorded(self, names: Collection[str], mask: np.ndarray) -> np.ndarray:
        for name in dict.fromkeys(names):
            if name in self.data and (gaps := columns.gaps(self.data[name])) is not None:
                mask = mask & ~gaps
        return mask

    def _at(self, mask: np.ndarray, names: Collection[str]) -> Columns:
        if mask.all():
            return self.data
        rows = np.flatnonzero(mask)
        return {name: columns.take(self.data[name], rows) for name in names if name in self.data}

    def _refuse_endless(self, item: Expression, gaps: np.ndarray, suspects: set[Expression]) -> None:
        """Raise if a piece makes rows missing by what it learned, so that dropping them would change it again."""
        if self.state or not any(is_learning(self.scope.get(name)) for name in item.called):
            return
        if gaps.all():
            raise DataError(f"{item.text!r} is undefined; is its input constant?")
        if item in suspects:
            raise DataError(
                f"{item.text!r} is missing in rows that it learns from; make it a column of the frame first."
            )
        suspects.add(item)
