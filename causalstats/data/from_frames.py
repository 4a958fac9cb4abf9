"""A design from a formula and frames in memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, columns, frames
from causalstats.data.design import Design
from causalstats.data.encoder import Columns, CompleteRows, Encoder
from causalstats.data.layout import Layout
from causalstats.data.matrices import constant_column
from causalstats.data.parts import assemble, offset_columns, refuse_empty, refuse_missing, refuse_repeated
from causalstats.data.source import SideColumns, Source
from causalstats.data.terms import Piece, term_name, variables_of
from causalstats.exceptions import DataError
from causalstats.likelihoods import Likelihood


def from_frames(
    sources: Sequence[Source], formula: str, scope: Mapping[str, Any], family: Likelihood, drop: bool, absorb: bool
) -> Design:
    """Stack the frames, drop incomplete rows once, build one matrix, and split it again.

    Two frames encoded apart could give columns of equal number and different meaning.
    """
    given = [frames.as_frame(source.data, source.name) for source in sources]
    encoder, outcome = Encoder.parse(formula, given[0].columns.tolist(), sources[0].reserved, scope)
    tables = [FrameColumns.read(sources[0], given[0], encoder, outcome, ())]
    for source, frame in zip(sources[1:], given[1:], strict=True):
        table = FrameColumns.read(source, frame, encoder, outcome, unrecorded(encoder, frame.columns))
        blank = [name for name, column in table.columns.items() if name in encoder.variables and _is_blank(column)]
        tables.append(replace(table, lacking=(*table.lacking, *blank)))
    if lacking := [name for table in tables for name in table.lacking]:
        first = complete_rows(encoder, outcome, tables[:1], {}, drop)
        refuse_empty(sources[0], tables[0].rows, len(first), tables[0].gappy)
        encoder = replace(encoder, state=_learned_about(first, lacking))
    rows = complete_rows(encoder, outcome, tables, first.columns if lacking else {}, drop)
    masks = np.split(rows.mask, np.cumsum([table.rows for table in tables[:-1]], dtype=int))
    for source, table, mask in zip(sources, tables, masks, strict=True):
        if not mask.any():
            refuse_empty(source, table.rows, 0, table.gappy)
    endog, classes = columns.outcome(outcome_column(outcome, rows), family)
    factors = [name for name in encoder.variables if encoder.main_effect(name, rows)] if absorb else []
    environment = sources[0].column_of("env", tables[0].side, given[0], factors)
    declared = {name for table in tables for name in table.declared}
    layout, matrix = learn_layout(encoder, outcome, rows, declared, environment if absorb else None)
    layout = replace(layout, environment=environment, offsets=offset_columns(sources, tables[0].side, given[0]))
    exogs = np.split(matrix, np.cumsum([np.count_nonzero(mask) for mask in masks[:-1]], dtype=int))
    absent = {number: absent_columns(layout, table.lacking) for number, table in enumerate(tables) if table.lacking}
    for number, positions in absent.items():
        exogs[number][:, positions] = 0.0
    layout = replace(layout, intercept=constant_column(exogs)).with_outcome(family, classes)
    return assemble(layout, sources, [table.side for table in tables], masks, endog, exogs, absent)


@dataclass(frozen=True, eq=False)
class FrameColumns:
    """The tidy columns that a formula reads from one frame.

    ``lacking`` names the covariates that it does not record, and ``declared`` those of a categorical dtype.
    """

    rows: int
    columns: Columns
    side: SideColumns
    lacking: tuple[str, ...]
    declared: list[str]

    @classmethod
    def read(
        cls, source: Source, frame: pd.DataFrame, encoder: Encoder, outcome: Piece, lacking: tuple[str, ...]
    ) -> "FrameColumns":
        names = needed(encoder, outcome, frame.columns, lacking)
        raw = {name: frames.pick(frame, name, f"The {source.name} frame") for name in names}
        tidy = {name: columns.tidy(column) for name, column in raw.items()}
        declared = [name for name, column in raw.items() if categories.is_factor(column)]
        return cls(
            len(frame),
            tidy,
            source.side_columns(
                len(frame), frame.index if source.data is None else frames.own_index(source.data), frame
            ),
            lacking,
            declared,
        )

    @property
    def gappy(self) -> list[Any]:
        recorded = [column for name, column in self.columns.items() if name not in self.lacking]
        return [column.name for column in (*recorded, *self.side.columns.values()) if column.hasnans]


def needed(encoder: Encoder, outcome: Piece, names: pd.Index, lacking: Collection[str]) -> list[str]:
    """The columns to read from a frame that has these names."""
    available = frames.spellings(names.tolist()) if outcome[1] == "python" else ()
    return [*variables_of(outcome, available), *(name for name in encoder.variables if name not in lacking)]


def unrecorded(encoder: Encoder, names: pd.Index) -> tuple[str, ...]:
    """The covariates that a frame lacks. A name that differs only in case or spaces is a slip, and is not counted."""
    near = {name.casefold().strip() for name in frames.spellings(names.tolist())}
    return tuple(name for name in encoder.variables if name.casefold().strip() not in near)


def complete_rows(
    encoder: Encoder, outcome: Piece, tables: Sequence[FrameColumns], stand_ins: Columns, drop: bool
) -> CompleteRows:
    """Evaluate the formula on stacked tables.

    A covariate that a table lacks repeats the rows of ``stand_ins``; its columns are set to 0 afterwards.
    """

    def filled(table: FrameColumns, name: str) -> pd.Series:
        if name in table.lacking:
            return columns.take(stand_ins[name], np.arange(table.rows) % len(stand_ins[name]))
        if name not in table.columns:
            raise DataError(f"One of the frames has no column {name!r}, which the outcome needs.")
        return table.columns[name]

    names = dict.fromkeys([*tables[0].columns, *tables[0].lacking])
    mask = np.concatenate([table.side.usable() for table in tables])
    rows = encoder.complete(
        {name: columns.stack([filled(own, name) for own in tables]) for name in names}, mask, [outcome]
    )
    if not drop and len(rows) < len(mask):
        refuse_missing([name for table in tables for name in table.gappy])
        if len(rows) < np.count_nonzero(mask):
            refuse_missing([text for text, how in [outcome, *encoder.pieces] if how == "python"])
    return rows


def outcome_column(outcome: Piece, rows: CompleteRows) -> pd.Series:
    parts = rows.values[outcome[0]].parts
    if None not in parts:
        raise DataError(f"The outcome {outcome[0]!r} must be one value for each row.")
    return parts[None]


def learn_layout(
    encoder: Encoder, outcome: Piece, rows: CompleteRows, declared: Collection[str], absorb: str | None
) -> tuple[Layout, np.ndarray]:
    """Train the encoder, and encode the rows. The layout has no intercept or family yet.

    ``absorb`` names the column whose main effect as a factor is not to be built.
    """
    encoder = replace(encoder, absorbed=encoder.main_effect(absorb, rows) if absorb else None).learn(rows, declared)
    matrix, names = encoder.build(rows)
    flat = tuple(name for own in names for name in own)
    refuse_repeated(flat)
    ends = np.cumsum([len(own) for own in names]).tolist()
    terms = {
        term_name(term): tuple(range(end - len(own), end))
        for term, own, end in zip(encoder.built_terms, names, ends, strict=True)
        if own
    }
    return Layout(outcome[0], flat, terms, None, encoder=encoder, absorbed=encoder.absorbed_names(rows)), matrix


def absent_columns(layout: Layout, lacking: Collection[str]) -> tuple[int, ...]:
    """The columns of every term that reads one of the lacking variables."""
    assert layout.encoder is not None
    return tuple(
        column
        for term in layout.encoder.terms
        if any(name in lacking for piece in term for name in variables_of(piece, lacking))
        for column in layout.terms.get(term_name(term), ())
    )


def _is_blank(column: pd.Series) -> bool:
    return bool(len(column)) and pd.isna(column.iat[0]) and not column.count()


def _learned_about(first: CompleteRows, lacking: Collection[str]) -> dict[str, Any]:
    """What the transforms of the covariates that only the first source records learned from that source alone."""
    return {text: state for text, state in first.state.items() if variables_of((text, "python"), lacking)}
