"""Single columns as people store them, turned into numbers or labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import limits
from causalstats.exceptions import DataError, listed

_NUMBER_AS_TEXT = re.compile(r"[\s'\"(<>=~$€£¥+\-−–]*[.,]?\d[\d\s.,'’_]*([eE][+-]?\d+)?[\s%$€£¥)\"*\-]*")
_NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}


def tidy(column: pd.Series) -> pd.Series:
    """One of three forms: float64 with NaN, boolean, or a categorical of labels. Dates are kept as dates."""
    dtype = column.dtype
    if dtype == np.float64 or dtype == np.bool_ or dtype.kind in "mM":
        return column
    if isinstance(dtype, pd.CategoricalDtype):
        return _blank_as_missing(column)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind == "boolean":
        return column.astype("boolean" if column.hasnans else bool)
    if kind in _NUMERIC_KINDS:
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan), index=column.index, name=column.name)
    if kind == "complex":
        raise DataError(f"{column.name!r} holds complex numbers; pass its real and imaginary parts as columns.")
    return labels(column)


def labels(column: pd.Series) -> pd.Series:
    """A categorical whose levels are sorted, or in the order that the caller declared."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        try:
            codes, levels = pd.factorize(column, sort=True)
        except TypeError as error:
            raise DataError(f"{column.name!r} holds values that cannot be labels; use text or numbers.") from error
        levels = pd.Index(levels.tolist(), tupleize_cols=False)
        if levels.dtype.kind == "f" and np.all((levels == np.round(levels)) & (np.abs(levels) < 2**53)):
            levels = levels.astype(np.int64)  # A missing value elsewhere turns 2001 into 2001.0.
        column = pd.Series(pd.Categorical.from_codes(codes, levels, validate=False), column.index, name=column.name)
    return _blank_as_missing(column)


def _blank_as_missing(column: pd.Series) -> pd.Series:
    levels = column.cat.categories
    blank = [] if levels.dtype.kind in "biufmM" else [x for x in levels if isinstance(x, str) and not x.strip()]
    return column.cat.remove_categories(blank) if blank else column


def used_levels(column: pd.Series) -> pd.Series:
    """Drop the levels that no row has, and refuse those that look like one level typed in two ways."""
    levels, codes = column.cat.categories, column.array.codes
    used = np.bincount(codes + np.intp(1), minlength=len(levels) + 1)[1:] > 0
    if not used.all():
        column = column.cat.set_categories(levels[used])
    if levels.dtype.kind not in "biufmM":
        refuse_lookalikes(column.cat.categories, column.name)
    return column


def refuse_lookalikes(levels: Any, name: Any) -> None:
    """Raise if two labels differ only in case, spacing, Unicode form or type."""
    seen: dict[str, Any] = {}
    for level in levels:
        key = " ".join(unicodedata.normalize("NFKC", str(level)).casefold().split())
        if seen.setdefault(key, level) != level:
            raise DataError(
                f"{name!r} has the labels {seen[key]!r} and {level!r}, which differ only in case, spaces or type. "
                "Make them the same, for instance with .str.strip().str.lower(), or rename one."
            )


def refuse_numbers_as_text(column: pd.Series) -> None:
    """Raise if a column of labels is mostly numbers, which would silently become a factor."""
    levels = column.cat.categories
    numeric = np.array([bool(_NUMBER_AS_TEXT.fullmatch(str(level))) for level in levels], dtype=bool)
    if len(levels) > 2 and numeric[column.array.codes].mean() >= 0.5:
        unreadable = levels[pd.isna(pd.to_numeric(levels.astype(str), errors="coerce"))]
        raise DataError(
            f"{column.name!r} holds numbers that were read as text, such as "
            f"{listed(unreadable if len(unreadable) else levels, 3)}. Convert it with pd.to_numeric, or read the file "
            "with decimal=, thousands= or na_values=. If it is a factor, give it the category dtype or wrap it in C()."
        )


def numbers(column: pd.Series, remedy: str = "Convert it to numbers.") -> np.ndarray:
    """The column as float64, with NaN where it is missing."""
    column = tidy(column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        refuse_numbers_as_text(column)
        raise DataError(f"{column.name!r} holds labels ({listed(column.cat.categories, 3)}), not numbers. {remedy}")
    if column.dtype.kind in "mM":
        raise DataError(
            f"{column.name!r} holds dates or durations, whose unit is ambiguous. Convert it to numbers, such as days "
            "since a start, or wrap it in C() to make it a factor."
        )
    return column.to_numpy(dtype=float, na_value=np.nan) if column.dtype != np.float64 else column.to_numpy()


def outcome(column: pd.Series, family: str) -> tuple[np.ndarray, tuple[Any, ...]]:
    """A complete outcome column as numbers, and its classes: (non-event, event) for a binary outcome."""
    name, column = column.name, tidy(column)
    is_label = isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b"
    if family == "multinomial" or (family == "binomial" and is_label):
        column = used_levels(labels(column))
        classes = tuple(column.cat.categories.tolist())
        limits.enforce(len(classes), limits.CLASSES, f"The number of classes in {name!r}", "Is it continuous?")
        if family == "binomial" and len(classes) > 2:
            raise DataError(
                f"The outcome {name!r} has the labels {listed(classes)}, and a binomial outcome has two. "
                "Recode it, or use family='multinomial'."
            )
        return column.array.codes.astype(float), classes
    values = numbers(column, "For a categorical outcome use family='binomial' or 'multinomial'.")
    refuse_infinite(values, name)
    if family == "binomial" and (outside := values[(values != 0) & (values != 1)]).size:
        raise DataError(
            f"The outcome {name!r} has the value {outside[0]:g}, outside the binomial range. "
            "Code it as 0/1, as booleans or as two text labels."
        )
    if family == "poisson" and (outside := values[(values < 0) | (values != np.round(values))]).size:
        raise DataError(
            f"The outcome {name!r} has the value {outside[0]:g}, outside the poisson range of counts 0, 1, 2, ... "
            "Correct it, or use family='gaussian'."
        )
    return values, (0, 1) if family == "binomial" else ()


def refuse_infinite(values: np.ndarray, name: Any) -> None:
    """Raise if any value is infinite."""
    if count := np.count_nonzero(np.isinf(values)):
        raise DataError(
            f"{name!r} has {count:,} infinite value(s). Correct them, or set them to NaN to treat them as missing."
        )


def stack(parts: Sequence[pd.Series]) -> pd.Series:
    """One tidy column from the same tidy column of several tables."""
    if len(parts) == 1:
        return parts[0].reset_index(drop=True)
    name, factors = parts[0].name, [part for part in parts if isinstance(part.dtype, pd.CategoricalDtype)]
    if not factors:
        kinds = {part.dtype.kind for part in parts}
        return pd.concat([part.astype(float) if kinds == {"b", "f"} else part for part in parts], ignore_index=True)
    parts = [labels(part) for part in parts]
    if len({part.cat.categories.dtype.kind in "biuf" for part in parts if part.count()}) > 1:
        for factor in factors:
            refuse_numbers_as_text(factor)
        raise DataError(f"{name!r} holds numbers in one table and text in another; give it one type.")
    lists = [part.cat.categories for part in parts]
    levels = lists[0].append(lists[1:]).unique()
    if all(own.is_monotonic_increasing for own in lists):  # Otherwise the caller declared an order.
        levels = levels.sort_values()
    codes = np.concatenate([part.cat.set_categories(levels).array.codes for part in parts])
    return pd.Series(pd.Categorical.from_codes(codes, levels, validate=False), name=name)


def environments(column: pd.Series) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Number the environments of a complete column of labels."""
    column = used_levels(column)
    levels, codes = column.cat.categories, column.array.codes
    check_environments(levels, np.bincount(codes), column.name)
    return codes, tuple(levels.tolist())


def check_environments(levels: pd.Index, counts: np.ndarray, name: Any) -> None:
    """Refuse a single environment, and a column that measures something instead of naming groups."""
    if len(levels) < 2:
        raise DataError(f"{name!r} has only one environment ({listed(levels)}); at least two are needed.")
    measured = len(levels) > 20 and counts.min() < 3 and levels.inferred_type in ("floating", "mixed-integer-float")
    if measured or np.median(counts) < 2:
        raise DataError(
            f"{name!r} looks continuous, or has too few rows for each environment: it has {len(levels):,} distinct "
            f"values in {counts.sum():,} rows. Group it first, for instance with pd.qcut, or store labels as text."
        )
    limits.enforce(len(levels), limits.SAMPLES, f"The number of environments in {name!r}", "Merge similar ones.")
