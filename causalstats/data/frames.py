"""Tables and vectors from numpy, pandas or polars, lined up row by row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, listed


def library(data: Any) -> str:
    """The package that ``data`` comes from, found without importing it."""
    return type(data).__module__.partition(".")[0]


def is_table(data: Any) -> bool:
    """Whether ``data`` has named columns."""
    return isinstance(data, pd.DataFrame | pd.Series | Mapping) or library(data) in ("polars", "pyarrow")


def as_frame(data: Any, role: str) -> pd.DataFrame:
    """A pandas view of a table, with text for column names."""
    if not is_table(data):
        raise DataError(f"{role} must be a data frame with named columns, not {type(data).__name__}.")
    if library(data) in ("polars", "pyarrow"):
        data = data.to_pandas()
    if isinstance(data, Mapping) and all(np.ndim(value) == 0 for value in data.values()):
        data = [data]
    frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    if not all(isinstance(name, str) for name in frame.columns):
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    return frame


def pick(frame: pd.DataFrame, name: str, role: str) -> pd.Series:
    """The one column called ``name``."""
    if name not in frame.columns:
        near = [column for column in frame.columns if name.strip().casefold() in column.casefold()]
        hint = f"Did you mean {listed(near, 3)}?" if near else f"Its columns are {listed(frame.columns)}."
        raise DataError(f"{role} has no column {name!r}. {hint}")
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise DataError(f"{role} has {column.shape[1]} columns named {name!r}; rename all but one.")
    return column


def own_index(data: Any) -> pd.Index | None:
    """The row labels of a pandas object."""
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def as_vector(data: Any, role: str, rows: int, index: pd.Index | None) -> pd.Series:
    """One value for each row, with a fresh index. A pandas vector follows ``index``, and any other its position."""
    theirs = own_index(data)
    if library(data) in ("polars", "pyarrow"):
        data = data.to_pandas()
    if isinstance(data, np.ma.MaskedArray):
        data = pd.DataFrame(data)
    shape = (len(data),) if isinstance(data, list) and data and isinstance(data[0], str) else np.shape(data)
    if len(shape) == 2 and shape[-1] == 1:
        data = data.iloc[:, 0] if isinstance(data, pd.DataFrame) else np.asarray(data)[:, 0]
    elif len(shape) != 1:
        raise DataError(f"{role} must be one column with a value for each row, but its shape is {shape}.")
    if len(data) != rows:
        raise DataError(f"{role} has {len(data):,} rows and the covariates have {rows:,}; the lengths must agree.")
    vector = pd.Series(data, copy=False)
    if theirs is not None and index is not None and not theirs.equals(index):
        if not (theirs.is_unique and index.is_unique) or ((order := theirs.get_indexer(index)) < 0).any():
            raise DataError(
                f"The index of {role} does not match that of the covariates, so their rows cannot be paired. "
                "Give them one index, or pass .to_numpy() to pair them by position."
            )
        vector = vector.iloc[order]
    vector = vector.reset_index(drop=True)
    vector.name = role if vector.name is None else str(vector.name)
    return vector
