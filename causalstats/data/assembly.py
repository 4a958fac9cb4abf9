"""The last step of every route: number the samples and clusters, and count what was dropped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import labels, limits
from causalstats.data.design import Samples
from causalstats.data.rows import Rows
from causalstats.data.sources import Source
from causalstats.exceptions import DataError, listed


def assemble(
    sources: Sequence[Source],
    extras: Sequence[dict[str, pd.Series]],
    masks: Sequence[np.ndarray],
    endog: np.ndarray,
    exogs: Sequence[np.ndarray],
) -> tuple[Samples, tuple[Rows, ...]]:
    """One part for each source. ``endog`` is stacked, and ``exogs`` has the rows under each source's mask."""
    counts = np.array([len(exog) for exog in exogs])
    samples = count_sources(sources, counts, np.array([len(mask) for mask in masks]))
    parts = []
    for number, (own, mask, exog, end) in enumerate(zip(extras, masks, exogs, np.cumsum(counts), strict=True)):
        kept = slice(None) if len(exog) == len(mask) else mask
        start, sample, weights, clusters = end - len(exog), np.full(len(exog), number, dtype=np.int8), None, None
        if "env" in own:
            levels, codes = own["env"].dtype.categories, own["env"].array.codes
            sample = codes[kept]
            found, lost = np.bincount(sample, minlength=len(levels)), labels.tally(codes[~mask], len(levels))
            samples = count_environments(samples, own["env"].name, levels, found, lost)
            sample = sample if found.all() else (np.cumsum(found > 0) - 1).astype(np.int16)[sample]
        if samples.weighted:
            weights = own["weights"].to_numpy()[kept] if "weights" in own else np.ones(len(exog))
        if "clusters" in own:
            labels.refuse_ambiguous(labels.used(own["clusters"]), own["clusters"].name)
            clusters = own["clusters"].array.codes[kept] * np.int64(len(sources)) + number
        elif samples.clustered:  # Two sources never share a cluster, and a row without one is its own.
            clusters = np.arange(len(exog)) * len(sources) + number
        parts.append(Rows(endog[start:end], exog, sample, weights, clusters))
        _refuse_totals(parts[-1], sources[number])
    return samples, tuple(parts)


def count_sources(sources: Sequence[Source], complete: np.ndarray, rows: np.ndarray) -> Samples:
    """One sample for each source, from its numbers of complete rows and of all rows."""
    weighted = any(source.weights is not None for source in sources)
    clustered = any(source.clusters is not None for source in sources)
    return Samples(
        "source", tuple(source.name for source in sources), complete, rows - complete, 0, weighted, clustered
    )


def count_environments(source: Samples, name: Any, levels: pd.Index, complete: np.ndarray, lost: np.ndarray) -> Samples:
    """Split a source into the levels that have a complete row. Refuse a column that measures, and names no groups."""
    levels, counts, dropped = (values[complete > 0] for values in (levels, complete, lost))
    if len(levels) < 2:
        raise DataError(f"{name!r} has only one environment ({listed(levels)}); at least two are needed.")
    if (len(levels) > 20 and counts.min() < 3 and levels.dtype.kind == "f") or np.median(counts) < 2:
        raise DataError(
            f"{name!r} looks continuous, or has too few rows for each environment: it has {len(levels):,} distinct "
            f"values in {counts.sum():,} rows. Group it first, for instance with pd.qcut, or store labels as text."
        )
    limits.enforce(len(levels), limits.SAMPLES, f"The number of environments in {name!r}", "Merge similar ones.")
    labels.refuse_ambiguous(levels, name)
    unplaced = int(source.dropped.sum() - dropped.sum())
    return replace(
        source, kind="environment", labels=tuple(levels.tolist()), counts=counts, dropped=dropped, unplaced=unplaced
    )


def _refuse_totals(rows: Rows, source: Source) -> None:
    """Raise if the last row is a spreadsheet's row of totals, in the outcome and in a covariate."""

    def is_total(column: np.ndarray) -> bool:
        last, others = column[-1], column[:-1]
        return bool(abs(others.sum(dtype=float) - last) < 1e-6 * abs(last) and np.abs(others).max() < abs(last))

    if len(rows) > 10 and is_total(rows.endog) and any(map(is_total, rows.exog.T)):
        raise DataError(f"The last row of the {source.name} frame is the total of the other rows; drop it.")


def refuse_empty(source: Source, rows: int, complete: int, gappy: Sequence[Any] = ()) -> None:
    """Raise if a source has no row left."""
    if not complete:
        where = f" (see {listed(gappy)})" if gappy else ""
        cause = f"each of its {rows:,} rows has a missing value or a weight of 0{where}" if rows else "it has no rows"
        raise DataError(f"The {source.name} sample is empty: {cause}.".replace("The data sample", "The sample"))


def refuse_missing(names: Sequence[Any]) -> None:
    """Raise if any column is named, for a user who did not ask for rows to be dropped."""
    if names:
        raise DataError(f"There are missing values (NaN) in {listed(names)}. Fill them, or pass missing='drop'.")


def refuse_repeated(names: Sequence[str]) -> None:
    """Raise if two columns have one name."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"The covariates have several columns named {listed(repeated)}; rename all but one.")
