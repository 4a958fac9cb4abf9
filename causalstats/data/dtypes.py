"""A column keeps its meaning between frames: the first decides its type, and the others are read in those terms."""

from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, columns
from causalstats.exceptions import DataError

Dtype = dict[str, Any]
"""Plain data. "kind" is "number", "boolean", "label" or "date". A date has its pandas "dtype". A label has the type of
its "values", whether it is "ordered", and its "levels" where their places carry meaning."""


def describe(column: pd.Series, coded: bool = False) -> Dtype:
    """The type of a tidy column. ``coded`` says that the formula reads the places of its levels."""
    if column.dtype.kind in "mM":
        return {"kind": "date", "dtype": str(column.dtype)}
    if not categories.is_factor(column):
        return {"kind": "boolean" if column.dtype.kind == "b" else "number"}
    levels, ordered = column.dtype.categories, bool(column.dtype.ordered)
    listed = levels.tolist() if ordered or coded else None
    return {"kind": "label", "values": levels.inferred_type, "ordered": ordered, "levels": listed}


def is_dtype(dtype: Dtype) -> bool:
    """Whether plain data from a file are such a description."""
    if dtype.get("kind") == "label":
        levels = dtype.get("levels", "")
        distinct = levels is None or (
            isinstance(levels, list) and None not in levels and len(set(levels)) == len(levels)
        )
        return distinct and isinstance(dtype.get("values"), str) and isinstance(dtype.get("ordered"), bool)
    return dtype.get("kind") in ("number", "boolean") or (
        dtype.get("kind") == "date" and isinstance(dtype.get("dtype"), str)
    )


def conform(column: pd.Series, dtype: Dtype) -> pd.Series:
    """A column of another frame as a tidy column of that type, or an error that names it."""
    if dtype["kind"] == "number" and column.dtype == np.float64:
        return column
    if dtype["kind"] == "label":
        return _as_label(categories.as_labels(column), dtype)
    if categories.is_factor(column):
        column = pd.Series(column.array.to_numpy(), name=column.name)
    column = columns.tidy(column)
    if dtype["kind"] == "date":
        return _as_date(column, dtype["dtype"]) if "dtype" in dtype else column
    if dtype["kind"] == "boolean" and column.dtype.kind == "b":
        return column
    values = columns.numbers(column, "It held numbers in the first frame; give it one type.")
    column = pd.Series(values, name=column.name, copy=False)
    if dtype["kind"] == "number":
        return column
    if (outside := values[(values < 0) | (values > 1)]).size:
        raise DataError(
            f"{column.name!r} is true or false in the first frame, but has the value {outside[0]:g} in another. "
            "Code it as booleans or as 0/1."
        )
    return column if (values % 1 > 0).any() else column.astype("boolean")  # A share stands for an average row.


def _as_label(column: pd.Series, dtype: Dtype) -> pd.Series:
    if "values" not in dtype:
        return column
    column = categories.written_as(column, dtype["values"])
    if (levels := dtype["levels"]) is None:
        return column.cat.as_unordered() if column.dtype.ordered else column
    codes = np.append(categories.places(column, levels, column.name), -1)[column.array.codes]
    return categories.from_codes(codes, pd.Index(levels, tupleize_cols=False), column.name, dtype["ordered"])


def _as_date(column: pd.Series, dtype: str) -> pd.Series:
    """The same instants or durations in the first frame's unit and time zone."""
    if str(column.dtype) == dtype:
        return column
    if not column.count():
        return pd.Series(pd.NaT, column.index, dtype, column.name)
    if categories.is_factor(column) and column.dtype.categories.inferred_type.startswith(("date", "timedelta")):
        read = pd.to_timedelta if column.dtype.categories.dtype.kind == "m" else pd.to_datetime
        column = read(column.astype(object))
    found = "text" if categories.is_factor(column) else column.dtype
    problem = DataError(
        f"{column.name!r} is {dtype} in the first frame, but {found} "
        "in another. Give it one type, for instance with pd.to_datetime or .dt.tz_localize."
    )
    if column.dtype.kind != ("m" if dtype.startswith("timedelta") else "M"):
        raise problem
    try:
        return column.astype(dtype)
    except (TypeError, ValueError) as error:  # Only one of the two has a time zone.
        raise problem from error
