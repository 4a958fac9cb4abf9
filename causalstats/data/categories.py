"""Columns that name groups: factors, environments, clusters and classes."""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, listed

_NUMBER = re.compile(r"[^\w<>≤≥]*\d[\d\s.,'’]*([eE][+-]?\d+)?[^\w+]*")  # With any sign, separators and currency.
_NUMBER_FIRST = re.compile(r"\W*\d")  # Also bands, units, detection limits, dates and times.
_MARKUP = re.compile(r"\x1b\[[\d;]*m|</?[a-z]+>|&nbsp;|\*\*(?=\w)|(?<=\w)(\*\*|\.0?)\s*$")
_MANY_LEVELS = 24
_MOST_EXAMINED = 1000
_HOLDS = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal", "boolean"), "numbers"),
    **dict.fromkeys(("string", "bytes"), "text"),
    **dict.fromkeys(("date", "datetime", "datetime64"), "dates"),
    "period": "periods",
    "interval": "intervals",
}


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


def from_codes(codes: np.ndarray, levels: pd.Index, name: Any, ordered: bool = False) -> pd.Series:
    return pd.Series(pd.Categorical.from_codes(codes, levels, ordered, validate=False), name=name, copy=False)


def tally(codes: np.ndarray, levels: int, counts: np.ndarray | None = None) -> np.ndarray:
    """How many rows have each level. A missing one is not counted."""
    return np.bincount(codes + np.intp(1), counts, levels + 1)[1:].astype(int)


def used(column: pd.Series) -> pd.Index:
    """The levels that some row has."""
    levels = column.dtype.categories
    return levels[tally(column.array.codes, len(levels)) > 0]


def written_as(column: pd.Series, kind: str) -> pd.Series:
    """The labels as another table writes them: text for bytes, say. ``kind`` is the inferred type of its labels."""
    levels = column.dtype.categories
    if levels.inferred_type == kind or not len(found := used(column)):
        return column
    if (theirs := _HOLDS.get(kind)) and (own := _HOLDS.get(found.inferred_type)) and theirs != own:
        raise DataError(f"{column.name!r} holds {theirs} in one table and {own} in another; give it one type.")
    codes, written = pd.factorize(
        pd.Index([_written_as(level, kind) for level in levels.tolist()], tupleize_cols=False)
    )
    return from_codes(np.append(codes, -1)[column.array.codes], written, column.name, column.dtype.ordered)


def places(column: pd.Series, levels: Sequence[Any], name: Any) -> np.ndarray:
    """Where each of a column's own levels stands among ``levels``. It is an error if a row has another."""
    found, unseen = _looked_up(column, levels)
    if unseen:
        raise DataError(
            f"{name!r} has the level {listed(unseen)}, which the model does not know; it knows {listed(levels)}. "
            "Recode or drop those rows."
        )
    return found


def numbered(given: pd.Series, levels: Sequence[Any]) -> np.ndarray:
    """Each row's place among ``levels``, or -1 if its label is missing or new. A known label, mistyped, is an error."""
    column, declared = as_labels(given), is_factor(given)
    found, unseen = _looked_up(column, levels)
    if unseen:
        written_as(column, pd.Index(levels, tupleize_cols=False).inferred_type)
        distinct = {_as_seen(level, declared): level for level in levels}.values()
        refuse_ambiguous(pd.Index([*distinct, *unseen], tupleize_cols=False), column.name, declared)
    return np.append(found, -1).take(column.array.codes)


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
        for own in lists:
            refuse_numbers_as_labels(own, name)
        raise DataError(f"{name!r} holds numbers in one table and text in another; give it one type.")
    levels = lists[0].append(lists[1:]).unique()
    if all(own.is_monotonic_increasing for own in lists):  # Otherwise the caller declared an order.
        levels = pd.factorize(levels, sort=True)[1]
    codes = np.concatenate([part.array.set_categories(levels).codes for part in factors])
    return from_codes(codes, levels, name, factors[0].dtype.ordered)


def refuse_ambiguous(levels: pd.Index, name: Any, declared: bool = False) -> None:
    """Raise if two labels look like one typed in two ways, or if numbers are too large to tell labels apart.

    In a factor that the user ``declared``, by its dtype or by ``C()``, case and punctuation tell labels apart.
    """
    if levels.dtype.kind == "f" and (huge := levels[np.abs(levels) >= 2**53]).size:
        raise DataError(f"{name!r} has the label {huge[0]:g}, which is infinite or too large to be exact. Use text.")
    if levels.dtype.kind in "biufmM":
        return
    seen: dict[str, Any] = {}
    for level in levels.tolist():
        if (other := seen.setdefault(_as_seen(level, declared), level)) != level:
            show = ascii if len({unicodedata.normalize("NFC", repr(own)) for own in (other, level)}) == 1 else repr
            cased = _as_seen(other, True) != _as_seen(level, True)
            raise DataError(
                f"{name!r} has the labels {show(other)} and {show(level)}, which differ only in case, spaces or form. "
                "Make them the same, for instance with .str.strip().str.lower(), or "
                f"{'give the column the category dtype if they are two' if cased else 'rename one'}."
            )


def refuse_numbers_as_labels(levels: pd.Index, name: Any, declared: bool = False) -> None:
    """Raise if a measurement would silently become a factor: numbers read as text, or with a label for some values."""
    if len(levels) <= 2 or levels.dtype.kind in "biufmM":
        return
    examined = levels[:: max(len(levels) // _MOST_EXAMINED, 1)].tolist()
    if declared:
        if levels.inferred_type in ("mixed", "mixed-integer") and any(isinstance(own, int | float) for own in examined):
            raise DataError(
                f"{name!r} holds numbers, with the labels {listed([own for own in levels if isinstance(own, str)], 3)} "
                "for some of them. Read a Stata or SPSS file with convert_categoricals=False, and set the codes for "
                "missing values to NaN. If it is a factor, wrap it in C()."
            )
        return
    texts = [str(_written_as(level, "string")) for level in examined]
    numeric = _NUMBER_FIRST.match if len(texts) > _MANY_LEVELS else _NUMBER.fullmatch
    others = [text for text in texts if not numeric(text)]
    bands = bool(others) and all(map(_NUMBER_FIRST.match, others))  # Such as 1, 2 and 3+.
    if len(others) <= len(texts) / 2 and not bands:
        unreadable = levels[pd.isna(pd.to_numeric(levels.astype(str), errors="coerce"))]
        raise DataError(
            f"{name!r} holds numbers or dates that were read as text, such as "
            f"{listed(unreadable if len(unreadable) else levels, 3)}. Convert it with pd.to_numeric, or read the file "
            "with decimal=, thousands= or na_values=. If it is a factor, give it the category dtype or wrap it in C()."
        )


def _looked_up(column: pd.Series, levels: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    """The place among ``levels`` of each of the column's own, or -1; and those with -1 that some row has."""
    known, own = {level: place for place, level in enumerate(levels)}, column.dtype.categories.tolist()
    if all(level in known for level in own):
        return np.array([known[level] for level in own], dtype=np.intp), []
    kind = pd.Index(levels, tupleize_cols=False).inferred_type
    found = np.array([known.get(_written_as(level, kind), -1) for level in own], dtype=np.intp)
    return found, [own[at] for at in np.flatnonzero((found < 0) & (tally(column.array.codes, len(own)) > 0))]


def _written_as(label: Any, kind: str) -> Any:
    if kind == "string" and isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if kind == "bytes" and isinstance(label, str):
        return label.encode()
    if _HOLDS.get(kind) == "dates" and isinstance(label, datetime.date):
        moment = pd.Timestamp(label)
        return moment.date() if kind == "date" and moment == moment.normalize() else moment
    return label


def _as_seen(label: Any, declared: bool) -> str:
    """What a reader takes a label to be: without its type, spacing or Unicode form; if undeclared, case and markup."""
    text = label if isinstance(label, str) else str(_written_as(label, "string"))
    if not text.isalnum():
        text = " ".join((text if declared else _MARKUP.sub("", text)).split())
    if not (text.isascii() and text.isprintable()):
        text = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", text))).strip()
    return text if declared else text.casefold()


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
