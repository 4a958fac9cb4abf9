"""The last step of every route: rows with their samples, clusters, weights and groups."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories
from causalstats.data.design import Design
from causalstats.data.endog import Coded
from causalstats.data.layout import Layout
from causalstats.data.rows import Index, Rows
from causalstats.data.samples import UsedRows
from causalstats.data.source import CLUSTERS, OFFSETS, SideColumns, Source
from causalstats.data.tallies import Tally, count_samples
from causalstats.exceptions import DataError, listed


def assemble(
    layout: Layout,
    sources: Sequence[Source],
    side: Sequence[SideColumns],
    masks: Sequence[np.ndarray],
    outcome: Coded,
    exogs: Sequence[np.ndarray],
    absent: dict[int, tuple[int, ...]],
) -> Design:
    """One part for each source. ``outcome`` is stacked, and ``exogs`` has the rows under each source's mask."""
    parts, used, tallies, end = [], [], [], 0
    for number, (source, own, mask, exog) in enumerate(zip(sources, side, masks, exogs, strict=True)):
        kept, end = slice(None) if len(exog) == len(mask) else mask, end + len(exog)
        mine = outcome.take(slice(end - len(exog), end)) if len(sources) > 1 else outcome
        tally = Tally.of(own, mask, mine.counts)
        if (env := own.columns.get("env")) is None:
            sample = np.full(len(exog), number, dtype=np.int16)
        else:
            sample, found = env.array.codes[kept], tally.table[0, 1:] > 0
            sample = sample if found.all() else (np.cumsum(found) - 1).astype(np.int16)[sample]
        rows = Rows(mine.values, exog, sample, **{role: _cluster_codes(own, role, kept) for role in CLUSTERS})
        _refuse_totals(mine, exog, source)
        rows, chosen = finished(rows, mine, own, kept, tally.mean_weight, layout, sources, number)
        parts.append(rows)
        used.append(chosen)
        tallies.append(tally)
    return Design(
        layout,
        count_samples(sources, tallies, outcome.counts is not None),
        tuple(parts),
        absent,
        tuple(used),
        anchored=bool(sources[0].anchors),
    )


def finished(
    rows: Rows,
    outcome: Coded,
    side: SideColumns,
    kept: Index,
    mean_weight: float,
    layout: Layout,
    sources: Sequence[Source],
    number: int,
    first: int = 0,
) -> tuple[Rows, UsedRows]:
    """Give rows of source ``number`` the rest of their outcome, weights and offset. What one source has, all have.

    ``first`` is where the numbers start for rows that are each a cluster or a group of their own.
    """

    def anywhere(*roles: str) -> bool:
        return any(getattr(source, role) is not None for source in sources for role in roles)

    def filled(values: np.ndarray | None, neutral: float, *roles: str) -> np.ndarray | None:
        return np.full(len(rows), neutral) if values is None and anywhere(*roles) else values

    def apart(identifiers: np.ndarray | None) -> np.ndarray:
        """A row without an identifier is alone, and two sources never share one."""
        return (first + np.arange(len(rows)) if identifiers is None else identifiers) * np.int64(len(sources)) + number

    weights = filled(side.values("weights", kept), 1.0, "weights")
    rows = replace(
        rows,
        weights=None if weights is None else weights / mean_weight,
        frequencies=filled(side.values("freq_weights", kept), 1.0, "freq_weights"),
        offset=filled(side.offset(kept), 0.0, *OFFSETS),
        follow_up=outcome.follow_up,
        anchors=side.anchors(kept),
    )
    if outcome.counts is not None:
        group, column = np.nonzero(outcome.counts)
        kept, rows = np.arange(side.rows)[kept][group], replace(rows, groups=apart(None)).take(group)
        rows = replace(rows, endog=1.0 - column, frequencies=outcome.counts[group, column])
    if anywhere("clusters"):
        if rows.clusters is None and rows.frequencies is not None and rows.nobs > len(rows):
            kept = np.repeat(np.arange(side.rows)[kept], rows.frequencies.astype(np.intp))
            rows = replace(rows.expanded(), frequencies=np.ones(len(kept)))
        second = rows.clusters if rows.second_clusters is None else rows.second_clusters
        second = apart(second) if anywhere("second_clusters") else None
        rows = replace(rows, clusters=apart(rows.clusters), second_clusters=second)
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


def _cluster_codes(side: SideColumns, role: str, kept: Index) -> Any:
    if (clusters := side.columns.get(role)) is None:
        return None
    categories.refuse_ambiguous(categories.used(clusters), clusters.name, role in side.declared)
    return clusters.array.codes[kept]


def _refuse_totals(outcome: Coded, exog: np.ndarray, source: Source) -> None:
    """Raise if the last row is a spreadsheet's row of totals: in the outcome and a covariate, or in both counts."""

    def is_total(column: np.ndarray) -> bool:
        last, others = column[-1], column[:-1]
        return bool(abs(others.sum(dtype=float) - last) < 1e-6 * abs(last) and np.abs(others).max() < abs(last))

    first, others = (outcome.values, exog) if outcome.counts is None else (outcome.counts[:, 0], outcome.counts[:, 1:])
    if len(exog) > 10 and is_total(first) and any(map(is_total, others.T)):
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
