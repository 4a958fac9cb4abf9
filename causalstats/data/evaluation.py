"""The value of one factor of a formula, and the columns that encode it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval

from causalstats.data import categories, columns, frames
from causalstats.data.expressions import Expression
from causalstats.exceptions import DataError, listed


@dataclass(frozen=True, eq=False)
class Evaluated:
    """One tidy column, or the several columns of a spline by their keys.

    ``spans_intercept`` says that one column is to be left out beside an intercept. ``contrasts`` and ``levels`` are
    the arguments of ``C``, and ``declared`` says that it was called.
    """

    parts: dict[Any, pd.Series]
    spans_intercept: bool = False
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    declared: bool = False

    @classmethod
    def of(cls, column: pd.Series) -> Evaluated:
        return cls({None: column}, categories.is_factor(column))

    @property
    def factor(self) -> pd.Series | None:
        """The column, if it holds labels."""
        return self.parts[None] if None in self.parts and categories.is_factor(self.parts[None]) else None

    def as_labels(self, text: str) -> pd.Series:
        """The column of a piece that held labels in training."""
        if self.factor is None:
            raise DataError(f"{text!r} holds numbers here, but held labels in training.")
        return self.factor

    def take(self, rows: np.ndarray) -> Evaluated:
        return replace(self, parts={key: columns.take(part, rows) for key, part in self.parts.items()})

    def gaps(self) -> np.ndarray | None:
        """Which rows are missing, or None if none is."""
        gaps = np.logical_or.reduce([np.asarray(part.array.isna()) for part in self.parts.values()])
        return gaps if gaps.any() else None

    def agrees(self, other: Evaluated, rows: slice) -> bool:
        """Whether ``other`` is this value at some of its rows."""
        return self.parts.keys() == other.parts.keys() and all(
            np.allclose(own.iloc[rows], theirs, rtol=1e-9, atol=1e-12 * np.abs(theirs).max())
            if own.dtype == theirs.dtype == np.float64
            else own.iloc[rows].tolist() == theirs.tolist()
            for own, theirs in zip(self.parts.values(), other.parts.values(), strict=True)
        )

    def encoded(self, text: str, levels: Sequence[Any] | None, reduced: bool) -> list[tuple[str, Any]]:
        """Each column's name, and its values: a vector, or a factor's table by code with the rows' codes."""
        if self.factor is None and levels is None:
            named = [(text if key is None else f"{text}[{key}]", own) for key, own in self.parts.items()]
            return [(name, columns.numbers(own)) for name, own in named[reduced:]]
        if levels is None:
            raise DataError(f"{text!r} holds labels here, but held numbers in training.")
        places = categories.places(self.as_labels(text), levels, text)
        names, coding = self.column_names(text, levels, reduced), self.coding(text, levels, reduced)
        codes = self.as_labels(text).array.codes.astype(np.intp)
        tables = np.ascontiguousarray(coding[places].T)
        return [(name, (own, codes)) for name, own in zip(names, tables, strict=True)]

    def column_names(self, text: str, levels: Sequence[Any], reduced: bool) -> list[str]:
        """The names of a factor's columns."""
        with self._contrasts(text, levels) as contrasts:
            template = contrasts.get_factor_format(levels, reduced)
            return [template.format(name=text, field=key) for key in contrasts.get_coding_column_names(levels, reduced)]

    def coding(self, text: str, levels: Sequence[Any], reduced: bool, sparse: bool = False) -> Any:
        """(levels, columns): what a factor's columns hold for each level."""
        with self._contrasts(text, levels) as contrasts:
            coding = contrasts.get_coding_matrix(levels, reduced, sparse)
            return coding if sparse else coding.to_numpy(dtype=float)

    @contextmanager
    def _contrasts(self, text: str, levels: Sequence[Any]) -> Iterator[Contrasts]:
        given = self.contrasts if self.contrasts is not None else TreatmentContrasts
        try:
            yield (
                given
                if isinstance(given, Contrasts)
                else given()
                if isinstance(given, type)
                else CustomContrasts(given)
            )
        except (TypeError, ValueError) as error:
            raise DataError(f"{text!r} cannot be applied to the levels {listed(levels)}: {error}") from error


def evaluate(
    item: Expression, data: Mapping[str, pd.Series], scope: Mapping[str, Any], state: dict[str, Any]
) -> Evaluated:
    """Run an expression on tidy columns; what it learns goes into ``state``."""
    read = {alias: _as_read(data[name], item) for alias, name in item.variables.items() if name in data}
    index = next((column.index for column in read.values()), None)
    try:
        with np.errstate(all="ignore"):
            return _as_value(stateful_eval(item.code, {**scope, **read}, None, state, None), item.text, index)
    except DataError:
        raise
    except Exception as error:  # The expression is the user's code, and may raise anything.
        for name in item.variables.values():
            if name in data and categories.is_factor(data[name]):
                categories.refuse_numbers_as_labels(data[name].dtype.categories, name, data[name].dtype.ordered)
        hint = "Write a power as **." if "^" in item.code else f"The formula's columns are {listed(data)}."
        raise DataError(f"{item.text!r} in the formula failed: {str(error).rstrip('.')}. {hint}") from error


def factor(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Evaluated:
    """``C``, with the same levels however the column is stored."""
    given = pd.Series(getattr(data, "__wrapped__", data), copy=False)
    column = categories.as_labels(given).set_axis(given.index)
    return Evaluated({None: column}, spans_intercept, contrasts, None if levels is None else list(levels), True)


def _as_read(column: pd.Series, item: Expression) -> pd.Series:
    """The column as the user's code expects it: True + True is 2, and text is text."""
    if column.dtype.kind == "b" and not item.takes_booleans:
        return pd.Series(columns.numbers(column), column.index, name=column.name)
    if categories.is_factor(column) and not (item.takes_labels or item.takes_codes or column.dtype.ordered):
        return pd.Series(np.array(column), column.index, name=column.name)
    return frames.snapshot(column)  # The code may write to it.


def _as_value(result: Any, text: str, index: pd.Index | None) -> Evaluated:
    if isinstance(result, Evaluated):
        return replace(result, parts={None: _series(result.parts[None], text, index)})
    metadata = getattr(result, "__formulaic_metadata__", None)
    if metadata is not None and metadata.encoder is not None:
        raise DataError(f"{text!r} brings an encoding of its own, which is not supported; use C().")
    if isinstance(result, dict) or np.ndim(result) == 2:
        parts = {key: _series(own, text, index) for key, own in as_columns(result).items()}
        return Evaluated(parts, metadata is not None and metadata.spans_intercept)
    return Evaluated.of(_series(result, text, index))


def _series(values: Any, text: str, index: pd.Index | None) -> pd.Series:
    """A tidy column. A Series that comes back in another order, as from a groupby, is put back by its index."""
    values = getattr(values, "__wrapped__", values)
    if not isinstance(values, pd.Series):
        return columns.tidy(pd.Series(values, name=text, copy=False))
    if index is not None and not any(map(values.index.equals, (index, pd.RangeIndex(len(values))))):
        values = frames.as_vector(values, repr(text), len(index), index)
    return columns.tidy(pd.Series(values.array, name=text, copy=False))
