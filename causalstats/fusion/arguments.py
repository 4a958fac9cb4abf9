"""The ways in which a caller may give the samples: one, a list or a dictionary; as frames, arrays or fits."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Source, frames, limits
from causalstats.data.inputs import with_columns
from causalstats.exceptions import DataError, listed

_MOST_SOURCES, _MOST_DIFFERENCES = 100, 3000


def labelled(interventional: Any, observational: Any, is_source: Any) -> dict[Any, Any]:
    """Every sample by its label, the experiment's first."""
    if isinstance(observational, Mapping) and all(map(is_source, observational.values())):
        others = {label if isinstance(label, str | int) else str(label): own for label, own in observational.items()}
    elif isinstance(observational, list | tuple) and all(map(is_source, observational)):
        others = {f"observational {number}": own for number, own in enumerate(observational, 1)}
    else:
        others = {"observational": observational}
    if not others:
        raise DataError("observational is empty; give at least one sample.")
    if taken := others.keys() & {"interventional", "experiment", "combined"}:
        raise DataError(f"A source cannot be called {listed(taken)}, which labels another fit; rename it.")
    return {"interventional": interventional, **others}


def is_frame(given: Any) -> bool:
    columns = isinstance(given, Mapping) and all(np.ndim(column) for column in given.values())
    return columns or hasattr(given, "columns") or (isinstance(given, list | np.ndarray) and frames.is_table(given))


def is_pair(given: Any) -> bool:
    return isinstance(given, tuple | list) and len(given) == 2 and np.ndim(given[0]) > 0


def is_fit(given: Any) -> bool:
    pair = isinstance(given, tuple) and len(given) == 2
    return pair or not isinstance(
        given, list | tuple | Mapping | pd.Series | pd.DataFrame | np.ndarray | np.number | int | float
    )


def sources(given: dict[Any, Any], *extras: Any) -> list[Source]:
    """``given`` has each sample's outcome, or None, and its table."""
    tables = [Source(label, table, endog) for label, (endog, table) in given.items()]
    roles = ("weights", "clusters", "freq_weights", "offset", "exposure", "subset")
    return with_columns(tables, **dict(zip(roles, extras, strict=True)))


def refuse_too_many(sources: int, columns: int) -> None:
    limits.enforce(sources, _MOST_SOURCES, "The number of observational sources", "Merge those of one kind.")
    if sources > 1:
        limits.enforce(
            sources * columns,
            _MOST_DIFFERENCES,
            "The number of sources times that of the columns",
            "Merge sources or use fewer columns.",
        )
