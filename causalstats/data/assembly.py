"""The last step of every route: number the samples and clusters, and count what was dropped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import columns
from causalstats.data.design import Samples
from causalstats.data.rows import Rows
from causalstats.data.sources import Source
from causalstats.exceptions import DataError, listed


@dataclass(frozen=True, eq=False)
class Kept:
    """A source's extra columns for all its rows, and which of the rows are complete."""

    source: Source
    extras: dict[str, pd.Series]
    mask: np.ndarray

    def extra(self, role: str) -> pd.Series:
        return self.extras[role] if self.mask.all() else self.extras[role][self.mask]


def assemble(kept: Sequence[Kept], endog: np.ndarray, exogs: Sequence[np.ndarray]) -> tuple[Samples, tuple[Rows, ...]]:
    """One part for each source. ``endog`` is stacked, and ``exogs`` has the complete rows of each source."""
    weighted, clustered = (any(role in item.extras for item in kept) for role in ("weights", "clusters"))
    counts = np.array([len(exog) for exog in exogs])
    if "env" in kept[0].extras:
        codes, labels = columns.environments(kept[0].extra("env"))
        lost = kept[0].extras["env"][~kept[0].mask]
        places = pd.Index(labels, tupleize_cols=False).get_indexer(np.asarray(lost)) if len(lost) else codes[:0]
        dropped = np.bincount(places[places >= 0], minlength=len(labels))
        unplaced = int((places < 0).sum())
        samples = Samples("environment", labels, np.bincount(codes), dropped, unplaced, weighted, clustered)
        numbers = [codes]
    else:
        dropped = np.array([len(item.mask) for item in kept]) - counts
        samples = Samples("source", tuple(item.source.name for item in kept), counts, dropped, 0, weighted, clustered)
        numbers = [np.full(count, number, dtype=np.int8) for number, count in enumerate(counts)]
    parts = []
    for item, exog, sample, end in zip(kept, exogs, numbers, np.cumsum(counts), strict=True):
        start, weights, clusters = end - len(exog), None, None
        if weighted:
            weights = item.extra("weights").to_numpy() if "weights" in item.extras else np.ones(len(exog))
        if clustered:  # Two sources never share a cluster, and a row without one is its own.
            own = columns.used_levels(item.extra("clusters")).array.codes if "clusters" in item.extras else None
            clusters = start + (np.arange(len(exog)) if own is None else own.astype(np.int64))
        parts.append(Rows(endog[start:end], exog, sample, weights, clusters))
    return samples, tuple(parts)


def refuse_empty(source: Source, rows: int, complete: int, gappy: Sequence[Any] = ()) -> None:
    """Raise if a source has no row left."""
    if not complete:
        cause = f"each of its {rows:,} rows has a missing value or a weight of 0" if rows else "it has no rows"
        where = f" (see {listed(gappy)})" if gappy else ""
        raise DataError(f"The {source.name} sample is empty: {cause}{where}.".replace("The data sample", "The sample"))


def refuse_missing(names: Sequence[Any]) -> None:
    """Raise if any column is named, for a user who did not ask for rows to be dropped."""
    if names:
        raise DataError(f"There are missing values (NaN) in {listed(names)}. Fill them, or pass missing='drop'.")
