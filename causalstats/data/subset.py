"""A source cut down to the rows that ``subset=`` chooses, before anything else reads it."""

from collections.abc import Sized
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import columns, frames
from causalstats.data.source import SIDE_COLUMNS, Source
from causalstats.exceptions import DataError

_REMEDY = "Give a condition that is true or false in each row, the name of such a column, or labels of the index."


def restricted(source: Source) -> Source:
    """The source with only its chosen rows. A vector beside it may have a value for every row, or only for those."""
    if source.subset is None:
        return source
    if frames.library(source.data) == "dask":
        if not isinstance(source.subset, str):
            raise DataError("With a Dask DataFrame, subset must be the name of a column; or filter the frame itself.")
        name = frames.find(source.data.columns, source.subset, f"The {source.name} frame")
        chosen = source.data[name].map_partitions(_mask, meta=(name, bool))
        return replace(source, data=source.data[chosen])
    data = frames.as_frame(source.data, source.name) if frames.is_table(source.data) else np.asanyarray(source.data)
    index = source.index
    rows = _positions(source, data, index)
    labels = (pd.RangeIndex(len(data)) if index is None else index)[rows]

    def cut(role: str, given: Any) -> Any:
        if given is None or isinstance(given, str):
            return given
        if role == "endog" and len(both := frames.split(given, role)) == 2:
            return tuple(cut("y", own) for own in both)
        if isinstance(given, Sized) and len(given) == len(rows) != len(data):
            return given
        vector = frames.as_vector(given, role := role.replace("endog", "y"), len(data), index)
        return _at(vector.rename(None) if vector.name == role and not hasattr(given, "name") else vector, rows, labels)

    beside = {role: cut(role, getattr(source, role)) for role in ("endog", *SIDE_COLUMNS)}
    anchors = [cut("an anchor", own) for own in source.anchors]
    return replace(source, data=_at(data, rows, labels), anchors=anchors, **beside)


def _positions(source: Source, data: Any, index: pd.Index | None) -> np.ndarray:
    given = source.subset
    if isinstance(given, str):
        if not isinstance(data, pd.DataFrame) or source.endog is not None:
            raise DataError(f"subset={given!r} names a column, which needs from_formula; pass the values instead.")
        rows = np.flatnonzero(_mask(frames.pick(data, given, f"The {source.name} frame")))
    elif _is_condition(given, len(data)):
        rows = np.flatnonzero(_mask(frames.as_vector(given, "subset", len(data), index)))
    else:
        try:
            labels = given if isinstance(given, slice | pd.Index) else list(given)
            rows = pd.Series(np.arange(len(data)), index).loc[labels].to_numpy()
        except (KeyError, TypeError) as error:
            raise DataError(f"subset has labels that the {source.name} frame's index lacks. {_REMEDY}") from error
    if not len(rows):
        raise DataError(f"subset chooses no row of the {source.name} frame. {_REMEDY}")
    return rows


def _is_condition(given: Any, rows: int) -> bool:
    """Booleans are, and so is a 0 or 1 for each row: as labels, those would only repeat the first two rows."""
    if np.ndim(given) != 1:
        return False
    values = pd.Series(np.asarray(given)).dropna()
    if pd.api.types.infer_dtype(values) == "boolean":
        return True
    return len(given) == rows > 2 and bool(values.isin((0, 1)).all())


def _mask(column: pd.Series) -> pd.Series:
    """A row whose condition is missing is not chosen."""
    values = columns.numbers(column, _REMEDY)
    if (others := values[(values != 0) & (values != 1) & ~np.isnan(values)]).size:
        raise DataError(f"The subset {column.name!r} has the value {others[0]:g}. {_REMEDY}")
    return pd.Series(values == 1, column.index, name=column.name)


def _at(data: Any, rows: np.ndarray, labels: pd.Index) -> Any:
    return data[rows] if isinstance(data, np.ndarray) else data.iloc[rows].set_axis(labels)
