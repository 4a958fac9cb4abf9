"""One table of the user's, and the columns beside its covariates: environment, weight and cluster."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import columns, frames, labels
from causalstats.exceptions import DataError

EXTRAS = ("env", "weights", "clusters")


@dataclass(frozen=True, eq=False)
class Source:
    """What the user passed for one table.

    ``data`` is the frame for a formula, or else the covariates, with ``endog`` beside them. ``env``, ``weights`` and
    ``clusters`` are vectors or, with a formula, column names.
    """

    name: str
    data: Any
    endog: Any = None
    env: Any = None
    weights: Any = None
    clusters: Any = None

    def __post_init__(self) -> None:
        # pandas copies on write, so a shallow copy is free, and is not changed by the caller's later edits.
        for role, given in vars(self).items():
            if frames.own_index(given) is not None:
                object.__setattr__(self, role, given.copy(deep=False))

    @property
    def reserved(self) -> list[Any]:
        """The names of the columns that are not covariates."""
        extras = (getattr(self, role) for role in EXTRAS)
        return [given if isinstance(given, str) else getattr(given, "name", None) for given in extras]

    def extras(self, rows: int, index: pd.Index | None, frame: pd.DataFrame | None = None) -> dict[str, pd.Series]:
        """The environment and cluster as labels, and the weight as numbers, with NaN where missing."""
        found = {}
        for role in EXTRAS:
            given = getattr(self, role)
            if given is None:
                continue
            if not isinstance(given, str):
                vector = frames.as_vector(given, role, rows, index)
            elif frame is not None:
                vector = frames.pick(frame, given, f"The {self.name} frame")
            else:
                raise DataError(f"{role}={given!r} names a column, which needs from_formula; pass the values instead.")
            found[role] = _weights(vector) if role == "weights" else labels.as_labels(vector)
        return found


def usable(extras: dict[str, pd.Series], rows: int) -> np.ndarray:
    """The rows that have their environment and cluster, and a weight above 0."""
    mask = np.ones(rows, dtype=bool)
    for role, vector in extras.items():
        mask &= vector.to_numpy() > 0 if role == "weights" else vector.array.codes >= 0
    return mask


def _weights(vector: pd.Series) -> pd.Series:
    values = columns.numbers(vector)
    columns.refuse_infinite(values, vector.name)
    if (values < 0).any():
        raise DataError(f"The weights {vector.name!r} have negative values; a weight must be 0 or more.")
    return pd.Series(values, name=vector.name, copy=False)
