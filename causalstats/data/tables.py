"""A design from a formula and frames in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import columns, frames
from causalstats.data.assembly import Kept, assemble, refuse_empty, refuse_missing
from causalstats.data.design import Design
from causalstats.data.encoder import Encoder, Piece, term_name, variables_of
from causalstats.data.layout import Layout
from causalstats.data.matrices import constant_column
from causalstats.data.sources import Source, unusable
from causalstats.exceptions import DataError


def from_tables(sources: Sequence[Source], formula: str, scope: Mapping[str, Any], family: str, drop: bool) -> Design:
    """Stack the frames, drop incomplete rows once, build one matrix, and split it again.

    Two frames encoded apart could give columns of equal number and different meaning.
    """
    tables = [frames.as_frame(source.data, source.name) for source in sources]
    encoder, outcome = Encoder.parse(formula, list(tables[0].columns), sources[0].named_columns, scope)
    read = [
        read_table(source, table, encoder, outcome, _unrecorded(encoder, table) if number else ())
        for number, (source, table) in enumerate(zip(sources, tables, strict=True))
    ]
    if blank := [name for name, column in read[0].columns.items() if _is_blank(column)]:
        refuse_empty(sources[0], read[0].rows, 0, blank)
    if not drop:
        refuse_missing([name for item in read for name in item.gappy])
    encoder = _learn_unshared(encoder, read[0], [name for item in read for name in item.lacking])
    starts = np.cumsum([0, *map(len, tables)])
    stacked = {name: columns.stack([item.filled(name, read[0].columns) for item in read]) for name in read[0].columns}
    frame = pd.DataFrame(stacked, copy=False)
    excluded = np.concatenate([unusable(item.extras, item.rows) for item in read])
    frame, values = encoder.complete(frame[~excluded] if excluded.any() else frame, [outcome])
    mask = np.zeros(starts[-1], dtype=bool)
    mask[frame.index] = True
    if not drop and (~mask & ~excluded).any():
        refuse_missing([text for text, how in [outcome, *encoder.pieces] if how == "python"])
    masks = np.split(mask, starts[1:-1])
    for source, item, own in zip(sources, read, masks, strict=True):
        if not own.any():
            refuse_empty(source, len(own), 0, item.gappy)
    refuse_text_numbers(encoder, frame, {name for item in read for name in item.declared})
    endog, classes = columns.outcome(outcome_column(encoder, outcome, frame, values), family)
    encoder, matrix, names, terms = encoder.learn(frame, values)
    exogs = np.split(matrix, np.cumsum([own.sum() for own in masks])[:-1])
    absent = {number: absent_columns(encoder, terms, item.lacking) for number, item in enumerate(read) if item.lacking}
    for number, lacking in absent.items():
        exogs[number][:, lacking] = 0.0
    layout = Layout(outcome[0], names, terms, constant_column([matrix]), family, classes, True, encoder)
    kept = [Kept(source, item.extras, own) for source, item, own in zip(sources, read, masks, strict=True)]
    return Design(layout, *assemble(kept, endog, exogs), absent)


@dataclass(frozen=True, eq=False)
class Table:
    """The tidy columns that a formula reads from one frame, and the names of those that the frame lacks."""

    rows: int
    columns: dict[str, pd.Series]
    extras: dict[str, pd.Series]
    lacking: Sequence[str]
    declared: list[str]

    @property
    def gappy(self) -> list[Any]:
        return [column.name for column in (*self.columns.values(), *self.extras.values()) if column.hasnans]

    def filled(self, name: str, first: Mapping[str, pd.Series]) -> pd.Series:
        """A column, or a stand-in from the first source whose encoded columns are set to 0 afterwards."""
        if name in self.columns:
            return self.columns[name]
        known = first[name].dropna()
        return known.iloc[np.arange(self.rows) % len(known)].reset_index(drop=True)


def read_table(source: Source, frame: pd.DataFrame, encoder: Encoder, outcome: Piece, lacking: Sequence[str]) -> Table:
    """Tidy the columns in use, other than those that the source lacks."""
    names = [*variables_of(outcome, frame.columns), *(name for name in encoder.variables if name not in lacking)]
    raw = {name: frames.pick(frame, name, f"The {source.name} frame") for name in names}
    tidy = {name: columns.tidy(column.reset_index(drop=True)) for name, column in raw.items()}
    declared = [name for name, column in raw.items() if isinstance(column.dtype, pd.CategoricalDtype)]
    return Table(len(frame), tidy, source.extras(len(frame), frames.own_index(source.data), frame), lacking, declared)


def _unrecorded(encoder: Encoder, frame: pd.DataFrame) -> list[str]:
    """The covariates that a frame lacks or leaves blank. A name that differs only in case or spaces is a slip."""
    near = {name.casefold().strip() for name in frame.columns}
    return [
        name
        for name in encoder.variables
        if name.casefold().strip() not in near
        or (name in frame.columns and len(frame) and _is_blank(frames.pick(frame, name, "A frame")))
    ]


def _is_blank(column: pd.Series) -> bool:
    return not len(column) or (pd.isna(column.iat[0]) and not column.count())


def _learn_unshared(encoder: Encoder, first: Table, lacking: Sequence[str]) -> Encoder:
    """Let the transforms of a covariate that only the first source records learn from that source alone."""
    if not lacking:
        return encoder
    state: dict[str, Any] = {}
    frame, _ = encoder.complete(pd.DataFrame(first.columns, copy=False))
    for piece in encoder.pieces:
        if piece[1] == "python" and set(variables_of(piece, encoder.variables)) & set(lacking):
            encoder.evaluate(piece[0], frame, state)
    return replace(encoder, state=state)


def refuse_text_numbers(encoder: Encoder, frame: pd.DataFrame, declared: set[str]) -> None:
    """Check each text column that the formula would turn into a factor without being told to."""
    for name, how in encoder.pieces:
        if how == "lookup" and name not in declared and isinstance(frame[name].dtype, pd.CategoricalDtype):
            columns.refuse_numbers_as_text(frame[name])


def outcome_column(encoder: Encoder, outcome: Piece, frame: pd.DataFrame, values: Mapping[str, Any]) -> pd.Series:
    text = outcome[0]
    value = values[text] if text in values else encoder.evaluate(text, frame, {})
    if np.shape(value) != (len(frame),):
        raise DataError(f"The outcome {text!r} must be one value for each row.")
    return pd.Series(value, name=text, copy=False)


def absent_columns(encoder: Encoder, terms: Mapping[str, tuple[int, ...]], lacking: Sequence[str]) -> tuple[int, ...]:
    """The columns of every term that reads one of the lacking variables."""
    return tuple(
        column
        for term in encoder.terms
        if any(name in lacking for piece in term for name in variables_of(piece, encoder.variables))
        for column in terms.get(term_name(term), ())
    )
