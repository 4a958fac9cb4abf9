"""Tables and vectors from numpy, pandas or polars, lined up row by row."""

import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, listed

NEW_DATA = "The data to predict from"
_COPIED_CELLS = 2**17
_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def library(data: Any) -> str:
    """The package that ``data`` comes from, found without importing it."""
    package = type(data).__module__.partition(".")[0]
    return "dask" if package == "dask_expr" else package  # Where Dask kept its frames before 2025.


def is_table(data: Any) -> bool:
    """Whether ``data`` has named columns."""
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], Mapping)
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    return isinstance(data, pd.DataFrame | pd.Series | Mapping) or library(data) in ("polars", "pyarrow")


def has_columns(data: Any) -> bool:
    """Whether ``data`` is a table, and not one of a table library's single columns."""
    return hasattr(data, "columns") or (isinstance(data, Mapping | np.ndarray) and is_table(data))


def as_frame(data: Any, role: str) -> pd.DataFrame:
    """A pandas view of a table, with text for column names."""
    if library(data) == "dask":
        raise DataError(f"{role} is a Dask collection, which only from_formula reads; call .compute() on it.")
    if not is_table(data):
        raise DataError(f"{role} must be a data frame with named columns, not {type(data).__name__}.")
    data = _from_arrow(data, role)
    if isinstance(data, Mapping) and all(np.ndim(value) == 0 for value in data.values()):
        data = [data]
    try:
        frame = data if isinstance(data, pd.DataFrame) else pd.DataFrame(data)
    except ValueError as error:
        raise DataError(f"{role} is not a table: {error}.") from error
    if frame.columns.inferred_type != "string":
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
    return frame


def snapshot(data: Any) -> Any:
    """A pandas object or a small array that the caller's later edits do not reach, at next to no cost."""
    if isinstance(data, np.ndarray):
        return data.copy(order="K") if data.size <= _COPIED_CELLS else data
    return data if own_index(data) is None else data.copy(deep=not _COPY_ON_WRITE)


def names(frame: Any) -> list[str]:
    """What can be read from a frame by name: its columns, and the named levels of its index."""
    levels = frame.index.names if isinstance(frame, pd.DataFrame) else [frame.index.name]
    own = [str(name) for name in frame.columns.tolist()]
    return own + [name for name in levels if isinstance(name, str) and name not in own]


def spellings(names: Iterable[str]) -> dict[str, str]:
    """Each column's name, by itself and by the Unicode form into which Python turns it inside an expression."""
    return {unicodedata.normalize("NFKC", name): name for name in names} | {name: name for name in names}


def find(names: pd.Index, name: str, role: str) -> str:
    """The frame's own spelling of a column's name."""
    found = name if name in names else spellings(names).get(unicodedata.normalize("NFKC", name))
    if found is None:
        near = [column for column in names if name.strip().casefold() in column.casefold()]
        hint = f"Did you mean {listed(near, 3)}?" if near else f"Its columns are {listed(names)}."
        if len(names) == 1 and near and any(mark in near[0] for mark in ";,\t|"):
            hint = f"Its one column is {listed(near)}; read the file with the right sep=."
        raise DataError(f"{role} has no column {name!r}. {hint}")
    return found


def pick(frame: pd.DataFrame, name: str, role: str) -> pd.Series:
    """The one column, or else the level of the index, called ``name``. It has a fresh index."""
    return _without_blank_bytes(pick_as_stored(frame, name, role))


def pick_as_stored(frame: pd.DataFrame, name: str, role: str) -> pd.Series:
    """As ``pick``, but blank bytes stay."""
    if name not in frame.columns and name in frame.index.names:
        return _plain(pd.Series(frame.index.get_level_values(name)))
    column = frame[find(frame.columns, name, role)]
    if isinstance(column, pd.DataFrame):
        raise DataError(f"{role} has {column.shape[1]} columns named {name!r}; rename all but one.")
    return _plain(column)


def own_index(data: Any) -> pd.Index | None:
    """The row labels of a pandas object."""
    return data.index if isinstance(data, pd.DataFrame | pd.Series) else None


def as_vector(data: Any, role: str, rows: int, index: pd.Index | None) -> pd.Series:
    """One value for each row, with a fresh index. A pandas vector follows ``index``, and any other its position."""
    theirs = own_index(data)
    data = pd.Series(data.values, name=data.name) if isinstance(data, _Named) else _from_arrow(data, role)
    if isinstance(data, np.ma.MaskedArray):
        data = pd.DataFrame(data)
    if isinstance(data, pd.MultiIndex):
        data = data.to_flat_index()
    shape = (len(data),) if isinstance(data, list) and data and isinstance(data[0], str | tuple) else np.shape(data)
    if len(shape) == 2 and shape[-1] == 1:
        data = data.iloc[:, 0] if isinstance(data, pd.DataFrame) else np.asarray(data)[:, 0]
    elif len(shape) != 1:
        raise DataError(f"{role} must be one column with a value for each row, but its shape is {shape}.")
    order = paired(theirs, role, len(data), rows, index)
    name = role if getattr(data, "name", None) is None else str(data.name)
    vector = data if isinstance(data, pd.Series) and data.name == name else pd.Series(data, name=name, copy=False)
    return _without_blank_bytes(_plain(vector if order is None else vector.iloc[order]))


def paired(theirs: pd.Index | None, role: str, length: int, rows: int, index: pd.Index | None) -> np.ndarray | None:
    """Where each row of the covariates stands in a vector with the index ``theirs``, or None if in the same place."""
    if length != rows:
        raise DataError(f"{role} has {length:,} rows and the covariates have {rows:,}; the lengths must agree.")
    if theirs is None or index is None or theirs.equals(index):
        return None
    if not (theirs.is_unique and index.is_unique) or ((order := theirs.get_indexer(index)) < 0).any():
        raise DataError(
            f"The index of {role} does not match that of the covariates, so their rows cannot be paired. "
            "Give them one index, or pass .to_numpy() to pair them by position."
        )
    return order


def split(data: Any, role: str) -> list[Any]:
    """The columns of a table, of a matrix or of a tuple of two; anything else is one column."""
    if has_columns(data):
        table = as_frame(data, role)
        found = [table.iloc[:, at] for at in range(table.shape[1])]
        return found if own_index(data) is not None else [_Named(column.array, column.name) for column in found]
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return list(data.T)
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and all(np.ndim(own) for own in data)
    return list(data) if is_pair else [data]


@dataclass(frozen=True, eq=False)
class _Named:
    """A column of a table without row labels, which is paired by position."""

    values: Any
    name: Any

    def __len__(self) -> int:
        return len(self.values)


def _plain(column: pd.Series) -> pd.Series:
    """The same values with a fresh index, and with pandas' own dtype for an Arrow dictionary or date."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype) and (dtype.kind in "mM" or hasattr(dtype.pyarrow_dtype, "ordered")):
        return _in_order(column.array.__arrow_array__().to_pandas(date_as_object=False)).rename(column.name)
    if isinstance(index := column.index, pd.RangeIndex) and (index.start, index.step, index.name) == (0, 1, None):
        return column
    column = column.copy(deep=False)  # Before pandas 3, a frame hands out the very Series that it keeps.
    column.index = pd.RangeIndex(len(column))
    return column


def _without_blank_bytes(column: pd.Series) -> pd.Series:
    """SAS files hold text as bytes, which are blank where it is missing."""
    dtype = column.dtype
    values = dtype.categories if isinstance(dtype, pd.CategoricalDtype) else column
    if dtype.kind not in "OS" or pd.api.types.infer_dtype(values) != "bytes":
        return column
    blank = [value for value in values.dropna().unique() if not value.strip()]
    if values is not column:
        return column.cat.remove_categories(blank)
    return column.astype(object).mask(column.isin(blank)) if blank else column


def _from_arrow(data: Any, role: str) -> Any:
    """A polars or pyarrow object as pandas."""
    if library(data) not in ("polars", "pyarrow"):
        return data
    if type(data).__name__ == "LazyFrame":
        raise DataError(f"{role} is a LazyFrame; call .collect() on it.")
    dtypes = getattr(data, "schema", {}) if hasattr(data, "columns") else {None: getattr(data, "dtype", None)}
    enums = [name for name in dtypes if type(dtypes[name]).__name__ == "Enum"] if library(data) == "polars" else []
    try:
        data = data.to_pandas()
    except ImportError as error:
        raise DataError(f"{role} comes from polars, and reading it needs pyarrow: pip install pyarrow.") from error
    if isinstance(data, pd.Series):
        return data.cat.as_ordered() if enums else _in_order(data)
    for name in data.select_dtypes("category"):  # Before polars 2, an Enum arrives without its order.
        data[name] = data[name].cat.as_ordered() if name in enums else _in_order(data[name])
    return data


def _in_order(column: pd.Series) -> pd.Series:
    """Only an ordered Arrow dictionary, such as an Enum, declares the order of its levels; others list them as met."""
    unordered = isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered
    return column.cat.reorder_categories(column.cat.categories.sort_values()) if unordered else column
