"""A design from a formula and frames in memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from causalstats.data import categories, columns, endog, frames, transforms
from causalstats.data.complete import Columns, CompleteRows
from causalstats.data.design import Design
from causalstats.data.dtypes import Dtype, conform, describe
from causalstats.data.encoder import Encoder
from causalstats.data.layout import Layout
from causalstats.data.matrices import constant_column
from causalstats.data.parts import assemble, offset_columns, refuse_empty, refuse_missing, refuse_repeated
from causalstats.data.source import SideColumns, Source
from causalstats.data.terms import Piece, expressions_of, term_name, variables_of
from causalstats.exceptions import DataError
from causalstats.likelihoods import Likelihood


def from_frames(
    sources: Sequence[Source], formula: str, scope: Mapping[str, Any], family: Likelihood, drop: bool, absorb: bool
) -> Design:
    """Evaluate the formula on each frame apart, in the terms of the first, and encode all with one list of levels."""
    given = [frames.as_frame(source.data, source.name) for source in sources]
    reader = Reader.of(formula, given[0], sources[0].reserved, scope, family, drop)
    read: list[FrameRows] = []
    for source, frame in zip(sources, given, strict=True):
        own = reader.read(source, frame, reader.unrecorded(frame) if read else (), bool(read))
        refuse_empty(source, len(frame), len(own.rows), own.gappy)
        reader = reader if read else reader.taught_by(own.rows, own.entangled)
        read.append(own)
    first, rows = read[0], [own.rows for own in read]
    outcome = reader.coded(rows, first.declared)
    # A vector of environments may have no name, and still be a factor of the formula.
    factors = (name for name in reader.encoder.variables if absorb and reader.encoder.main_effect(name, first.rows))
    environment = sources[0].column_of("env", first.side, given[0], factors)
    layout, matrix = reader.layout(rows, first.declared, environment if absorb else None)
    exogs = [matrix, *(encode_source(layout, own) for own in read[1:])]
    offsets = offset_columns(sources, first.side, given[0])
    layout = replace(layout, intercept=constant_column(exogs), environment=environment, offsets=offsets)
    absent = {number: absent_columns(layout, own.lacking) for number, own in enumerate(read) if own.lacking}
    sides, masks = [own.side for own in read], [own.mask for own in rows]
    return assemble(layout.with_outcome(family, outcome.classes), sources, sides, masks, outcome, exogs, absent)


@dataclass(frozen=True, eq=False)
class FrameRows:
    """What a formula makes of one frame.

    Attributes
    ----------
    lacking, declared : the covariates that the frame does not record, and the columns of a categorical dtype
    gappy : the columns with missing values, if that is why no row is left
    entangled : the pieces whose value in one row depends on the other rows
    """

    rows: CompleteRows
    side: SideColumns
    lacking: tuple[str, ...]
    declared: list[str]
    gappy: list[Any]
    entangled: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Reader:
    """Applies a formula to frames or to Dask partitions.

    ``names`` are the columns that it reads, the outcome's included, and ``dtypes`` their types in the first frame.
    ``spanning`` are the pieces that span an intercept there.
    """

    encoder: Encoder
    outcome: endog.Outcome
    family: Likelihood
    names: tuple[str, ...]
    drop: bool
    dtypes: dict[str, Dtype] = field(default_factory=dict)
    spanning: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        formula: str,
        frame: Any,
        reserved: Collection[Any],
        scope: Mapping[str, Any],
        family: Likelihood,
        drop: bool,
    ) -> Self:
        encoder, outcome = Encoder.parse(formula, frame, reserved, scope, family)
        available = frames.spellings(frames.names(frame)) if expressions_of(outcome.pieces) else ()
        names = [name for piece in outcome.pieces for name in variables_of(piece, available)]
        return cls(encoder, outcome, family, tuple(dict.fromkeys([*names, *encoder.variables])), drop)

    def pieces(self, lacking: Collection[str] = ()) -> list[Piece]:
        """The outcome, and the pieces that read none of the lacking variables."""
        recorded = [piece for piece in self.encoder.pieces if not _reads(piece, lacking)]
        return list(dict.fromkeys([*self.outcome.pieces, *recorded]))

    def unrecorded(self, frame: Any) -> tuple[str, ...]:
        """The covariates that a frame lacks or leaves blank. A name that is off in case or spaces is a slip instead."""
        names = frames.spellings(frames.names(frame))
        near = {name.casefold().strip() for name in names}
        return tuple(
            name
            for name in self.encoder.variables
            if not any(_reads(piece, [name]) for piece in self.outcome.pieces)
            and (name.casefold().strip() not in near or (name in names and _is_blank(frame, name)))
        )

    def read(self, source: Source, frame: pd.DataFrame, lacking: tuple[str, ...], later: bool) -> FrameRows:
        """The complete rows of a frame. ``later`` says that it belongs to a source after the first."""
        raw = {name: frames.pick(frame, name, f"The {source.name} frame") for name in self.names if name not in lacking}
        data = self._tidy(raw, source.name)
        is_partition = source.data is None
        side = source.side_columns(len(frame), frame.index if is_partition else frames.own_index(source.data), frame)
        counts, usable, pieces = side.values("freq_weights"), side.usable(), self.pieces(lacking)
        evaluator = self.encoder.evaluator(data, index=frame.index, frequencies=counts, extend=later)
        for name, constant in self.encoder.constants.items():
            if np.ndim(constant) and len(constant) == len(frame) and not (later or is_partition):
                raise transforms.outside_the_data(name)
        rows, gappy = evaluator.complete(pieces, usable), []
        if not len(rows) or (not self.drop and len(rows) < len(frame)):
            gappy = [column.name for column in (*data.values(), *side.columns.values()) if column.hasnans]
            gappy = gappy or [item.text for item in expressions_of(pieces) if len(rows) < np.count_nonzero(usable)]
            refuse_missing(() if self.drop else gappy)
        if len(rows) and (empty := endog.empty_groups(self.outcome_of(rows), self.family)) is not None:
            usable[np.flatnonzero(rows.mask)[empty]] = False
            rows = evaluator.complete(pieces, usable)
        entangled = evaluator.entangled(pieces, rows) if len(rows) else ()
        if entangled and counts is not None and (counts != 1).any():
            raise DataError(
                f"{entangled[0]!r} reads other rows, but not how often freq_weights counts them. Use center() or "
                "scale(), or compute the column before counting."
            )
        declared = [name for name, column in raw.items() if categories.is_factor(column)]
        return FrameRows(rows.spanning(self.spanning), side, lacking, declared, gappy, entangled)

    def taught_by(self, first: CompleteRows, entangled: tuple[str, ...] = ()) -> Self:
        """The reader for the other frames, with the first one's types and what the transforms learned from it."""
        code = expressions_of(self.pieces())
        coded = {name for item in code if item.takes_codes for name in item.variables.values()}
        dtypes = {name: describe(column, name in coded) for name, column in first.columns.items()}
        own = {name: dtypes[name] for name in self.encoder.variables}
        kinds = {name: dtype["kind"] for name, dtype in own.items()}
        entangled = tuple(text for text, _ in self.encoder.pieces if text in entangled)
        encoder = replace(self.encoder, variables=kinds, dtypes=own, state=first.state, entangled=entangled)
        spanning = tuple(text for text, value in first.values.items() if value.spans_intercept)
        return replace(self, encoder=encoder, dtypes=dtypes, spanning=spanning)

    def outcome_of(self, rows: CompleteRows) -> list[pd.Series]:
        found = [rows.values[text].parts for text, _ in self.outcome.pieces]
        if any(None not in parts for parts in found):
            raise DataError(f"The outcome {self.outcome.name!r} must be one value for each row.")
        return [parts[None] for parts in found]

    def coded(self, sources: Sequence[CompleteRows], declared: Collection[str]) -> endog.Coded:
        """The outcome of all sources. ``declared`` names the first one's columns of a categorical dtype."""
        stacked, text = (
            [*map(columns.stack, zip(*map(self.outcome_of, sources), strict=True))],
            self.outcome.pieces[0][0],
        )
        return endog.coded(stacked, self.family, text in declared or sources[0].values[text].declared)

    def layout(
        self, sources: Sequence[CompleteRows], declared: Collection[str], absorb: str | None
    ) -> tuple[Layout, np.ndarray]:
        """The columns, without an intercept or a family yet, and the first source's matrix."""
        encoder = self.encoder.learn(sources, declared, absorb)
        matrix, names = encoder.build(sources[0])
        flat = tuple(name for own in names for name in own)
        refuse_repeated(flat)
        ends = np.cumsum([len(own) for own in names]).tolist()
        terms = {
            term_name(term): tuple(range(end - len(own), end))
            for term, own, end in zip(encoder.built_terms, names, ends, strict=True)
            if own
        }
        absorbed = encoder.absorbed_names(sources[0])
        return Layout(self.outcome.name, flat, terms, None, encoder=encoder, absorbed=absorbed), matrix

    def _tidy(self, raw: Columns, source: str) -> Columns:
        if not self.dtypes:
            return {name: columns.tidy(column) for name, column in raw.items()}
        try:
            return {name: conform(column, self.dtypes[name]) for name, column in raw.items()}
        except DataError as error:
            raise DataError(f"In the {source} frame, {error}") from None


def encode_source(layout: Layout, read: FrameRows) -> np.ndarray:
    """The matrix of a frame's complete rows, with 0 in the columns that it does not record."""
    assert layout.encoder is not None
    names = {
        name: [layout.names[at] for at in layout.terms.get(name, ())] for name in _absent_terms(layout, read.lacking)
    }
    return layout.encoder.matrix(read.rows, layout.names, names)


def absent_columns(layout: Layout, lacking: Collection[str]) -> tuple[int, ...]:
    """The columns of every term that reads one of the lacking variables."""
    return tuple(column for name in _absent_terms(layout, lacking) for column in layout.terms.get(name, ()))


def _absent_terms(layout: Layout, lacking: Collection[str]) -> list[str]:
    assert layout.encoder is not None
    return [term_name(term) for term in layout.encoder.terms if any(_reads(piece, lacking) for piece in term)]


def _reads(piece: Piece, names: Collection[str]) -> bool:
    return any(name in names for name in variables_of(piece, names))


def _is_blank(frame: Any, name: str) -> bool:
    if not isinstance(frame, pd.DataFrame) or not len(frame):
        return False
    column = frames.pick(frame, name, "The frame")
    first = column.iat[0]  # A look at it spares most columns a pass.
    starts_blank = not first.strip() if isinstance(first, str) else pd.isna(first) is True
    return starts_blank and not columns.tidy(column).count()
