"""Single columns as people store them, turned into numbers or labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories
from causalstats.exceptions import DataError, listed

_NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}


def tidy(column: pd.Series) -> pd.Series:
    """One of three forms: float64 with NaN, boolean, or a categorical of labels. Dates are kept as dates."""
    dtype = column.dtype
    if dtype == np.float64 or dtype == np.bool_ or dtype.kind in "mM":
        return column
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind == "boolean":
        return column.astype("boolean" if column.hasnans else bool)
    if kind in _NUMERIC_KINDS:
        return pd.Series(column.to_numpy(dtype=float, na_value=np.nan), name=column.name, copy=False)
    if kind == "complex":
        raise DataError(f"{column.name!r} holds complex numbers; pass its real and imaginary parts as columns.")
    return categories.as_labels(column)


def take(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """The rows at some positions, without the cost of taking their index."""
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    return pd.Series(values.take(rows), name=column.name, copy=False)


def gaps(column: pd.Series) -> np.ndarray | None:
    """A mask of a tidy column's missing rows, or None if there are none. An infinite number is an error."""
    if column.dtype == np.float64:
        if np.isfinite(column.to_numpy()).all():
            return None
        refuse_infinite(column.to_numpy(), column.name)
    missing = np.asarray(column.array.isna())
    return missing if missing.any() else None


def numbers(column: pd.Series, remedy: str = "Convert it to numbers.") -> np.ndarray:
    """The column as float64, with NaN where it is missing."""
    column = tidy(column)
    if categories.is_factor(column):
        categories.refuse_numbers_as_labels(column.dtype.categories, column.name, column.dtype.ordered)
        raise DataError(f"{column.name!r} holds labels ({listed(column.cat.categories, 3)}), not numbers. {remedy}")
    if column.dtype.kind in "mM":
        raise DataError(
            f"{column.name!r} holds dates or durations, whose unit is ambiguous. Convert it to numbers, such as days "
            "since a start, or wrap it in C() to make it a factor."
        )
    return column.to_numpy(dtype=float, na_value=np.nan) if column.dtype != np.float64 else column.to_numpy()


def refuse_infinite(values: np.ndarray, name: Any) -> None:
    """Raise if any value is infinite."""
    if count := np.count_nonzero(np.isinf(values)):
        raise DataError(
            f"{name!r} has {count:,} infinite value(s). Correct them, or set them to NaN to treat them as missing."
        )


def stack(parts: Sequence[pd.Series]) -> pd.Series:
    """One tidy column from the same tidy column of several tables."""
    if len(parts) == 1:
        return parts[0]
    if any(map(categories.is_factor, parts)):
        return categories.stack(parts)
    if all(part.dtype.kind in "bf" for part in parts) and any(part.dtype.kind == "f" for part in parts):
        return pd.Series(np.concatenate([numbers(part) for part in parts]), name=parts[0].name, copy=False)
    return tidy(pd.concat(parts, ignore_index=True))
