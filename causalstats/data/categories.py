"""Columns that name groups: factors, environments, clusters and classes."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, listed

_DIGITS = r"[+\-−–]?[.,]?\d[\d\s.,'’_]*([eE][+-]?\d+)?"
_NUMBER = re.compile(rf"[\s'\"(=~$€£¥+\-−–]*{_DIGITS}[\s%$€£¥)\"*\-]*")
_MEASUREMENT = re.compile(
    rf"\s*([<>≤≥]\s*{_DIGITS}|{_DIGITS}\s[^\W\d]{{1,4}}|[A-Z]{{3}}\s{_DIGITS}[.,]\d+"  # <0.1, 70 kg, USD 9.50
    r"|[+-]?\d+[.,]\d+[^\W\d]{1,4}|\d{1,4}[-/]\d\d?[-/]\d{1,4}([ T].*)?|\d+:\d\d(:.*)?)\s*"  # 1.5mg, dates, times
)
_MARKUP = re.compile(r"\x1b\[[\d;]*m|\x00|</?[a-z]+>|&nbsp;|^\*\*(?=\w)|(?<=\w)\*\*$|(?<=\w)\.\s*$|(?<=\d)\.0$")
_MANY_LEVELS = 24
_MOST_EXAMINED = 1000


def is_factor(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def as_labels(column: pd.Series) -> pd.Series:
    """A categorical whose levels are sorted, or in the order that the caller declared. Blank text is missing."""
    if not is_factor(column):
        column = from_codes(*_factorise(column), column.name)
    levels = column.dtype.categories
    if levels.dtype.kind in "biufmM":
        return column
    if isinstance(levels.dtype, pd.StringDtype) and len(levels) > _MOST_EXAMINED:
        levels = levels[levels.str.strip() == ""]
    blank = [level for level in levels.tolist() if isinstance(level, str) and not level.strip()]
    return column.cat.remove_categories(blank) if blank else column


def from_codes(codes: np.ndarray, levels: pd.Index, name: Any) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(codes, levels, validate=False), name=name, copy=False)


def tally(codes: np.ndarray, levels: int, counts: np.ndarray | None = None) -> np.ndarray:
    """How many rows have each level. A missing one is not counted."""
    return np.bincount(codes + np.intp(1), counts, levels + 1)[1:].astype(int)


def used(column: pd.Series) -> pd.Index:
    """The levels that some row has."""
    levels = column.dtype.categories
    return levels[tally(column.array.codes, len(levels)) > 0]


def places(column: pd.Series, levels: Sequence[Any], name: str) -> np.ndarray:
    """Where each of a column's own levels stands among ``levels``. It is an error if a row has another."""
    known = {level: place for place, level in enumerate(levels)}
    found = np.array([known.get(level, -1) for level in column.dtype.categories.tolist()], dtype=np.intp)
    if (found < 0).any() and (unseen := [level for level in used(column).tolist() if level not in known]):
        raise DataError(
            f"{name!r} has the level {listed(unseen)}, which the model does not know; it knows {listed(levels)}. "
            "Recode or drop those rows."
        )
    return found


def numbered(column: pd.Series, levels: Sequence[Any]) -> np.ndarray:
    """Each row's place among ``levels``, or -1 if its label is missing or new. A known label, mistyped, is an error."""
    column, known = as_labels(column), {level: place for place, level in enumerate(levels)}
    if unseen := [level for level in used(column).tolist() if level not in known]:
        refuse_ambiguous(pd.Index([*levels, *unseen], tupleize_cols=False), column.name)
    return np.array([*(known.get(level, -1) for level in column.dtype.categories.tolist()), -1])[column.array.codes]


def same_values(column: pd.Series, read: pd.Series) -> bool:
    """Whether a column as it was given has the values of one that has been read, as labels or as numbers."""
    if not is_factor(read):
        return column.dtype.kind in "biuf" and column.astype(float).equals(read)
    own = as_labels(column).array
    return own.categories.equals(read.array.categories) and np.array_equal(own.codes, read.array.codes)


def stack(parts: Sequence[pd.Series]) -> pd.Series:
    """One column of labels from the same column of several tables."""
    name, factors = parts[0].name, [as_labels(part) for part in parts]
    lists = [part.dtype.categories for part in factors if len(part.dtype.categories)] or [pd.Index([])]
    if len({own.dtype.kind in "biuf" for own in lists}) > 1:
        for factor in factors:
            refuse_numbers_as_text(factor)
        raise DataError(f"{name!r} holds numbers in one table and text in another; give it one type.")
    levels = lists[0].append(lists[1:]).unique()
    if all(own.is_monotonic_increasing for own in lists):  # Otherwise the caller declared an order.
        levels = pd.factorize(levels, sort=True)[1]
    return from_codes(np.concatenate([part.array.set_categories(levels).codes for part in factors]), levels, name)


def refuse_ambiguous(levels: pd.Index, name: Any) -> None:
    """Raise if two labels look like one typed in two ways, or if numbers are too large to tell labels apart."""
    if levels.dtype.kind == "f" and (huge := levels[np.abs(levels) >= 2**53]).size:
        raise DataError(f"{name!r} has the label {huge[0]:g}, which is infinite or too large to be exact. Use text.")
    if levels.dtype.kind in "biufmM":
        return
    seen: dict[str, Any] = {}
    for level in levels.tolist():
        if (other := seen.setdefault(_as_seen(str(level)), level)) != level:
            show = ascii if len({unicodedata.normalize("NFC", repr(own)) for own in (other, level)}) == 1 else repr
            raise DataError(
                f"{name!r} has the labels {show(other)} and {show(level)}, which differ only in case, spaces or form. "
                "Make them the same, for instance with .str.strip().str.lower(), or rename one."
            )


def refuse_numbers_as_text(column: pd.Series) -> None:
    """Raise if a column of text is mostly numbers or measurements, which would silently become a factor."""
    levels = column.dtype.categories
    if len(levels) <= 2 or levels.dtype.kind in "biufmM":
        return
    texts = [str(level) for level in levels[:: max(len(levels) // _MOST_EXAMINED, 1)].tolist()]
    others = [text for text in texts if not _NUMBER.fullmatch(text)]
    if len(texts) > _MANY_LEVELS:
        others = [text for text in others if not _MEASUREMENT.fullmatch(text)]
    elif others and all(re.fullmatch(r"\s*([<>≤≥]=?\s*\d+|\d+\s*(\+|[-–]\s*\d+))\s*", text) for text in others):
        return  # Bands, such as 1, 2 and 3+.
    if len(others) <= len(texts) / 2:
        unreadable = levels[pd.isna(pd.to_numeric(levels.astype(str), errors="coerce"))]
        raise DataError(
            f"{column.name!r} holds numbers or dates that were read as text, such as "
            f"{listed(unreadable if len(unreadable) else levels, 3)}. Convert it with pd.to_numeric, or read the file "
            "with decimal=, thousands= or na_values=. If it is a factor, give it the category dtype or wrap it in C()."
        )


def _as_seen(text: str) -> str:
    """What a reader takes a label to be, without its case, spacing, markup or Unicode form."""
    if not text.isascii():
        text = "".join(part for part in unicodedata.normalize("NFKC", text) if unicodedata.category(part) != "Cf")
    return " ".join((text if text.isalnum() else _MARKUP.sub("", text)).casefold().split())


def _factorise(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column):
        values = column.to_numpy()
        if values.min() >= 0 and values.max() < 2**15:  # Counting is several times quicker than hashing.
            present = np.bincount(values) > 0
            return (np.cumsum(present) - 1).astype(np.int16).take(values), pd.Index(np.flatnonzero(present))
    try:
        codes, levels = pd.factorize(column, sort=True)
    except TypeError as error:
        raise DataError(f"{column.name!r} holds values that cannot be labels; use text or numbers.") from error
    if levels.dtype.kind == "f" or levels.inferred_type in ("floating", "mixed-integer-float", "decimal"):
        distinct, merged = np.unique(_as_typed(levels.to_numpy(dtype=float)), return_inverse=True)
        return np.append(merged, -1)[codes], pd.Index(distinct)
    if levels.dtype == "str" or (isinstance(levels.dtype, np.dtype) and levels.dtype.kind != "O"):
        return codes, levels
    return codes, pd.Index(levels.tolist(), tupleize_cols=False)


def _as_typed(values: np.ndarray) -> np.ndarray:
    """Numbers as someone typed them: 2001 for 2001.0, and 0.3 for 0.1 + 0.2 or for its float32."""
    whole = values == np.round(values)
    if np.all(whole & (np.abs(values) < 2**53)):
        return values.astype(np.int64)
    if len(values) > 20 * _MOST_EXAMINED:
        return values
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)
    typed = np.where(single == values, single.astype(str), np.char.mod("%.15g", values)).astype(float)
    return np.where(whole, values, typed)
