"""One table of the user's, and the columns beside its covariates, such as the environment and the weight."""

from collections.abc import Collection, Iterable, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, columns, frames, limits
from causalstats.exceptions import DataError

OFFSETS = ("offset", "exposure")
CLUSTERS = ("clusters", "second_clusters")
SIDE_COLUMNS = ("env", "weights", *CLUSTERS, "freq_weights", *OFFSETS)
ANCHOR = "anchor "
_MOST_LISTED = 100
_MOST_ROWS = 2**53
_HEAVIEST = 1e250  # So that their sum is finite.


@dataclass(frozen=True, eq=False)
class Source:
    """What the user passed for one table.

    ``data`` is the frame for a formula, or else the covariates, with ``endog`` beside them. The fields from ``env`` on
    are vectors or, with a formula, column names. Two ``clusters`` are split, and the second is ``second_clusters``.
    ``anchors`` become a tuple of such columns.
    """

    name: str
    data: Any
    endog: Any = None
    env: Any = None
    weights: Any = None
    clusters: Any = None
    freq_weights: Any = None
    offset: Any = None
    exposure: Any = None
    subset: Any = None
    second_clusters: Any = None
    anchors: Any = ()

    def __post_init__(self) -> None:
        if len(ways := several(self.clusters, "clusters")) > 2:
            raise DataError(
                f"clusters must be one column or two, with a row for each of the data's; it has {len(ways)}."
            )
        vars(self).update(zip(CLUSTERS, ways, strict=False))
        vars(self).update({role: frames.snapshot(given) for role, given in vars(self).items() if given is not None})
        vars(self)["anchors"] = tuple(map(frames.snapshot, several(self.anchors, "anchors")))

    @property
    def beside(self) -> dict[str, Any]:
        """The columns beside the covariates that were given, by role."""
        given = {role: own for role in SIDE_COLUMNS if (own := getattr(self, role)) is not None}
        return given | {f"{ANCHOR}{number}": own for number, own in enumerate(self.anchors, 1)}

    @property
    def index(self) -> pd.Index | None:
        """The row labels of the table, or else of the outcome."""
        index = frames.own_index(self.data)
        return (
            frames.own_index(self.endog[0] if isinstance(self.endog, tuple) else self.endog) if index is None else index
        )

    @property
    def reserved(self) -> list[Any]:
        """The names of the columns that are not covariates."""
        names = [given if isinstance(given, str) else getattr(given, "name", None) for given in self.beside.values()]
        return [*names, self.subset] if isinstance(self.subset, str) else names

    def side_columns(self, rows: int, index: pd.Index | None, frame: pd.DataFrame | None = None) -> SideColumns:
        """Read and check the columns beside the covariates."""
        found, declared = {}, []
        for role, given in self.beside.items():
            if not isinstance(given, str):
                vector = frames.as_vector(given, role, rows, index)
            elif frame is not None:
                vector = frames.pick(frame, given, f"The {self.name} frame")
            else:
                raise DataError(f"{role}={given!r} names a column, which needs from_formula; pass the values instead.")
            found[role] = read_side_column(role, vector)
            declared += [role] if categories.is_factor(vector) else []
        return SideColumns(pd.RangeIndex(rows) if index is None else index, found, declared)

    def column_of(
        self, role: str, side: SideColumns | None = None, frame: Any = None, others: Iterable[str] = ()
    ) -> Any:
        """The name of the frame's column that plays a role, or None.

        A vector's name is not enough, since ``np.log(data.years)`` is also called "years": the values must agree.
        """
        if (given := getattr(self, role)) is None or isinstance(given, str):
            return given
        if side is None or frame is None:
            return None
        vector = side.columns[role]
        for name in (vector.name, *others):
            if name in frames.names(frame) and categories.same_values(frames.pick(frame, name, "The frame"), vector):
                return name
        return None


@dataclass(frozen=True, eq=False)
class SideColumns:
    """The columns beside the covariates, by role: labels for environments and clusters, and otherwise numbers.

    ``declared`` has the roles whose column is of a categorical dtype.
    """

    index: pd.Index
    columns: dict[str, pd.Series]
    declared: Collection[str] = ()

    @property
    def rows(self) -> int:
        return len(self.index)

    def values(self, role: str, kept: Any = slice(None)) -> np.ndarray | None:
        """A column of numbers at some rows, or None if it was not given."""
        return self.columns[role].to_numpy()[kept] if role in self.columns else None

    def usable(self) -> np.ndarray:
        """The rows that have each of these columns, and weights above 0."""
        mask = np.ones(self.rows, dtype=bool)
        for role, vector in self.columns.items():
            if categories.is_factor(vector):
                mask &= vector.array.codes >= 0
            else:
                mask &= vector.to_numpy() > 0 if role.endswith("weights") else ~np.isnan(vector.to_numpy())
        return mask

    def anchors(self, kept: Any) -> np.ndarray | None:
        """The anchors at some rows, with an indicator for each label but the first, or None if there are none."""
        found = []
        for role, vector in self.columns.items():
            if role.startswith(ANCHOR) and categories.is_factor(vector):
                categories.refuse_ambiguous(categories.used(vector), vector.name, role in self.declared)
                codes, present = pd.factorize(vector.array.codes[kept], sort=True)
                what = f"The number of labels in the anchor {vector.name!r}"
                limits.enforce(len(present), limits.COLUMNS, what, "Pass the anchor with the most labels as env.")
                found.append(codes[:, None] == np.arange(1, len(present)))
            elif role.startswith(ANCHOR):
                found.append(vector.to_numpy()[kept, None])
        return np.hstack(found, dtype=float) if found else None

    def offset(self, kept: Any = slice(None)) -> np.ndarray | None:
        """The offset plus the logarithm of the exposure, or None if there is neither."""
        offset, exposure = (self.values(role, kept) for role in OFFSETS)
        if exposure is None:
            return offset
        return np.log(exposure) if offset is None else offset + np.log(exposure)


def read_side_column(role: str, vector: pd.Series) -> pd.Series:
    """One such column, checked, with NaN where it is missing."""
    if role in ("env", *CLUSTERS):
        return categories.as_labels(vector)
    if role.startswith(ANCHOR) and categories.is_factor(tidy := columns.tidy(vector)):
        categories.refuse_numbers_as_labels(tidy.dtype.categories, vector.name, categories.is_factor(vector))
        return tidy
    name, values = vector.name, columns.numbers(vector)
    columns.refuse_infinite(values, name)
    if role.endswith("weights") and (values < 0).any():
        raise DataError(f"The {role} {name!r} have negative values; each must be 0 or more.")
    if role == "weights" and (values > _HEAVIEST).any():
        raise DataError(f"The weights {name!r} are past the limit of 1e250; divide them by any number.")
    if role == "freq_weights":
        given, values = values, np.round(values)
        if (fractions := given[np.abs(given - values) > 1e-9 * np.maximum(values, 1)]).size:
            raise DataError(
                f"The freq_weights {name!r} have the value {fractions[0]:g}, but must count rows: 0, 1, 2, ... "
                "Pass sampling weights as weights=."
            )
        if np.nansum(values) >= _MOST_ROWS:
            raise DataError(f"The freq_weights {name!r} count more than 2**53 rows; are they weights=?")
    if role == "exposure" and (outside := values[values <= 0]).size:
        raise DataError(
            f"The exposure {name!r} has the value {outside[0]:g}, but must be above 0. Drop the rows that were not at "
            "risk, or pass a logarithm as offset=."
        )
    return pd.Series(values, name=name, copy=False)


def several(given: Any, role: str) -> list[Any]:
    """The columns of a table or a matrix, or in a list of names or vectors. Labels repeat, and names do not."""
    if isinstance(given, list | tuple) and len(given) <= _MOST_LISTED:
        names = [own for own in given if isinstance(own, str)]
        vectors = [own for own in given if isinstance(own, Sized) and not isinstance(own, str | tuple | bytes)]
        if len(set(names)) + len(vectors) == len(given):
            return list(given)
    return [] if given is None else frames.split(given, role)
