"""A design from an outcome and a matrix, with no intercept added unless the family needs one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalstats.data import categories, columns, endog, frames
from causalstats.data.design import Design
from causalstats.data.dtypes import conform, describe
from causalstats.data.layout import Layout
from causalstats.data.matrices import constant_column, incomplete_rows, numeric_matrix, with_constant
from causalstats.data.parts import assemble, offset_columns, refuse_empty, refuse_missing, refuse_repeated
from causalstats.data.source import SideColumns, Source
from causalstats.exceptions import DataError, listed
from causalstats.likelihoods import Likelihood


def from_arrays(sources: Sequence[Source], family: Likelihood, drop: bool) -> Design:
    """Frames are matched by column name, and arrays by position."""
    named = [frames.is_table(source.data) or frames.library(source.data) == "dask" for source in sources]
    tables = [frames.as_frame(source.data, "exog") if own else None for source, own in zip(sources, named, strict=True)]
    first, absent = tables[0], {}
    for number, table in enumerate(tables):
        if table is not None and first is not None:
            tables[number], lacking = _like(first, table, sources[number].name)
            absent.update({number: lacking} if lacking else {})
    given = [source.data if table is None else table for source, table in zip(sources, tables, strict=True)]
    matrices = [numeric_matrix(own, "exog") for own in given]
    width = matrices[0].shape[1]
    names = _numbered(width, constant_column([matrices[0][:64]])) if first is None else tuple(first.columns)
    read = [_complete(source, matrix, names, family, drop) for source, matrix in zip(sources, matrices, strict=True)]
    outcomes, exogs, side, masks = zip(*read, strict=True)
    if len({len(own) for own in outcomes}) > 1:
        raise DataError("The outcome has two columns in one sample and one in another; give all the same form.")
    stacked = [_stacked(own) for own in zip(*outcomes, strict=True)]
    outcome, constant = endog.coded(stacked, family, categories.is_factor(outcomes[0][0])), constant_column(exogs)
    if added := family.needs_level and constant is None:
        refuse_repeated(names := (*names, "const"))
        exogs, constant = tuple(map(with_constant, exogs)), width
    names = _numbered(len(names), constant) if first is None else names
    terms: dict[str, tuple[int, ...]] = {name: (position,) for position, name in enumerate(names)}
    layout = Layout(
        endog.name_of(stacked, family),
        names,
        terms,
        constant,
        labelled=first is not None,
        environment=sources[0].column_of("env", side[0], first),
        offsets=offset_columns(sources, side[0], first),
        adds_intercept=added,
    )
    return assemble(layout.with_outcome(family, outcome.classes), sources, side, masks, outcome, exogs, absent)


def _stacked(parts: Sequence[pd.Series]) -> pd.Series:
    """One of the outcome's columns from every source, in the terms of the first."""
    first = columns.tidy(parts[0])
    return columns.stack([first, *(conform(own, describe(first)) for own in parts[1:])])


def _like(first: pd.DataFrame, table: pd.DataFrame, source: str) -> tuple[pd.DataFrame, tuple[int, ...]]:
    """A frame with the first source's columns, and the positions of those that had to be filled with 0."""
    refuse_repeated(table.columns.tolist())
    if table is first:
        return table, ()
    if surplus := table.columns.difference(first.columns).tolist():
        raise DataError(
            f"The {source} sample has the column {listed(surplus)}, which the experiment lacks and so cannot "
            "estimate. Drop or rename it."
        )
    indexed = [name for name in frames.names(table) if name in first.columns and name not in table.columns]
    table = table.assign(**{name: table.index.get_level_values(name) for name in indexed}) if indexed else table
    lacking = tuple(np.flatnonzero(~first.columns.isin(table.columns)).tolist())
    return table.reindex(columns=first.columns, fill_value=0.0), lacking


def _complete(
    source: Source, exog: np.ndarray, names: Sequence[str], family: Likelihood, drop: bool
) -> tuple[list[pd.Series], np.ndarray, SideColumns, np.ndarray]:
    """The outcome and covariates of the complete rows; the extra columns of all rows; and a mask of the complete."""
    if exog.shape[1] != len(names) or not names:
        raise DataError(
            f"The {source.name} covariates have {exog.shape[1]} columns, where {len(names) or 'some'} are needed. "
            "Pass data frames to match columns by name."
        )
    given = endog.as_columns(source.endog, family, len(exog), source.index)
    tidy, side = [columns.tidy(column) for column in given], source.side_columns(len(exog), source.index)
    mask, gappy = side.usable(), []
    for gaps in (incomplete_rows(exog, names), *map(columns.gaps, tidy), endog.empty_groups(tidy, family)):
        mask = mask if gaps is None else mask & ~gaps
    if not mask.all():
        gappy = [vector.name for vector in (*tidy, *side.columns.values()) if vector.hasnans]
        gappy += [names[at] for at in np.flatnonzero(np.isnan(exog[~mask]).any(axis=0)).tolist()]
        refuse_missing(() if drop else gappy)
        exog, given = exog[mask], [columns.take(column, np.flatnonzero(mask)) for column in given]
    refuse_empty(source, len(mask), len(exog), gappy)
    return given, exog, side, mask


def _numbered(width: int, constant: int | None) -> tuple[str, ...]:
    """statsmodels' names: x1, x2, ... with const for the intercept."""
    names = [f"x{number}" for number in range(1, width + 1)]
    if constant is not None:
        names.insert(constant, "const")
    return tuple(names[:width])
