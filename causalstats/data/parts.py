"""The last step of every route: number the samples and clusters, and count what was dropped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, limits
from causalstats.data.design import Design, Samples, UsedRows
from causalstats.data.layout import Layout
from causalstats.data.rows import Index, Rows
from causalstats.data.source import OFFSETS, SideColumns, Source
from causalstats.exceptions import DataError, listed


def assemble(
    layout: Layout,
    sources: Sequence[Source],
    side: Sequence[SideColumns],
    masks: Sequence[np.ndarray],
    endog: np.ndarray,
    exogs: Sequence[np.ndarray],
    absent: dict[int, tuple[int, ...]],
) -> Design:
    """One part for each source. ``endog`` is stacked, and ``exogs`` has the rows under each source's mask."""
    tallies = np.array([(own.count(mask), own.count(~mask)) for own, mask in zip(side, masks, strict=True)])
    samples, parts, used = count_sources(sources, *tallies.T), [], []
    endogs = np.split(endog, np.cumsum([len(exog) for exog in exogs[:-1]], dtype=int))
    for number, (source, own, mask, exog) in enumerate(zip(sources, side, masks, exogs, strict=True)):
        kept = slice(None) if len(exog) == len(mask) else mask
        if (env := own.columns.get("env")) is None:
            sample = np.full(len(exog), number, dtype=np.int16)
        else:
            sample, found, lost = env.array.codes[kept], own.count(mask, True), own.count(~mask, True)
            samples = count_environments(samples, env.name, env.dtype.categories, found, lost, "env" in own.declared)
            sample = sample if found.all() else (np.cumsum(found > 0) - 1).astype(np.int16)[sample]
        rows = Rows(endogs[number], exog, sample)
        _refuse_totals(rows, source)
        if (clusters := own.columns.get("clusters")) is not None:
            categories.refuse_ambiguous(categories.used(clusters), clusters.name, "clusters" in own.declared)
            rows = replace(rows, clusters=clusters.array.codes[kept])
        unit = own.total_weight(mask) / tallies[number, 0]
        rows, chosen = with_side_columns(rows, own, kept, unit, layout, sources, number)
        parts.append(rows)
        used.append(chosen)
    return Design(layout, samples, tuple(parts), absent, tuple(used))


def with_side_columns(
    rows: Rows,
    side: SideColumns,
    kept: Index,
    mean_weight: float,
    layout: Layout,
    sources: Sequence[Source],
    number: int,
    first: int = 0,
) -> tuple[Rows, UsedRows]:
    """Give rows of source ``number`` their weights, frequencies and offset. What one source has, all have.

    ``first`` is where the numbers start for rows that are each a cluster of their own.
    """

    def filled(values: np.ndarray | None, neutral: float, *roles: str) -> np.ndarray | None:
        wanted = any(getattr(source, role) is not None for source in sources for role in roles)
        return np.full(len(rows), neutral) if values is None and wanted else values

    weights = filled(side.values("weights", kept), 1.0, "weights")
    frequencies = filled(side.values("freq_weights", kept), 1.0, "freq_weights")
    rows = replace(
        rows,
        weights=None if weights is None else weights / mean_weight,
        frequencies=frequencies,
        offset=filled(side.offset(kept), 0.0, *OFFSETS),
    )
    if any(source.clusters is not None for source in sources):
        if rows.clusters is None and frequencies is not None and rows.nobs > len(rows):
            kept = np.repeat(np.arange(side.rows)[kept], frequencies.astype(np.intp))
            rows = replace(rows.expanded(), frequencies=np.ones(len(kept)))
        # An observation without a cluster is its own, and two sources never share one.
        clusters = first + np.arange(len(rows)) if rows.clusters is None else rows.clusters
        rows = replace(rows, clusters=clusters * np.int64(len(sources)) + number)
    if len(sources) > 1:
        rows = replace(rows, positions=np.arange(side.rows)[kept])
    chosen = UsedRows(side.index, kept, rows.offset)
    if rows.offset is not None and layout.likelihood.least_squares:
        rows = replace(rows, endog=rows.endog - rows.offset, offset=None)
    return rows, chosen


def offset_columns(
    sources: Sequence[Source], side: SideColumns | None = None, frame: pd.DataFrame | None = None
) -> dict[str, str | None]:
    """The kinds of offset that any source has, each with the first source's column for it, if there is one."""
    given = [role for role in OFFSETS if any(getattr(source, role) is not None for source in sources)]
    return {role: sources[0].column_of(role, side, frame) for role in given}


def count_sources(sources: Sequence[Source], complete: np.ndarray, dropped: np.ndarray) -> Samples:
    """One sample for each source, from its numbers of complete and of dropped observations."""
    weighted = any(source.weights is not None for source in sources)
    clustered = any(source.clusters is not None for source in sources)
    return Samples("source", tuple(source.name for source in sources), complete, dropped, 0, weighted, clustered)


def count_environments(
    source: Samples, name: Any, levels: pd.Index, complete: np.ndarray, lost: np.ndarray, declared: bool
) -> Samples:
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
    categories.refuse_ambiguous(levels, name, declared)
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
