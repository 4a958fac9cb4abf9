"""A design from a formula and Dask DataFrames, whose rows are never gathered in one place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, columns, frames, limits
from causalstats.data.design import Design, Samples, UsedRows
from causalstats.data.encoder import Columns, CompleteRows, Encoder
from causalstats.data.expressions import expression
from causalstats.data.from_frames import (
    FrameColumns,
    absent_columns,
    complete_rows,
    learn_layout,
    needed,
    outcome_column,
    unrecorded,
)
from causalstats.data.layout import Layout
from causalstats.data.parts import count_environments, count_sources, refuse_empty, with_side_columns
from causalstats.data.rows import Rows
from causalstats.data.source import OFFSETS, SIDE_COLUMNS, Source
from causalstats.data.terms import Piece
from causalstats.exceptions import DataError, OptionError
from causalstats.likelihoods import LIKELIHOODS, Likelihood


def from_dask(
    sources: Sequence[Source], formula: str, scope: Mapping[str, Any], family: Likelihood, drop: bool, absorb: bool
) -> Design:
    """One pass finds the levels, environments and counts; each later pass encodes the partitions with them."""
    import dask

    if not family.least_squares:
        raise OptionError(f"family={family.name!r} needs the rows in memory; call .compute() on the Dask DataFrame.")
    given = [source.data if _is_chunked(source) else frames.as_frame(source.data, source.name) for source in sources]
    encoder, outcome = Encoder.parse(formula, list(map(str, given[0].columns)), sources[0].reserved, scope)
    code = [expression(text) for text, how in [outcome, *encoder.pieces] if how == "python"]
    _refuse_whole_columns([item.text for item in code if item.learns or item.reads_other_rows])
    readers, pieces, surveys = [], [], []
    stand_ins: Columns = {}
    bare = [replace(source, data=None) for source in sources]
    for number, (source, frame) in enumerate(zip(sources, given, strict=True)):
        names = frame.columns.map(str)
        lacking = unrecorded(encoder, names) if number else ()
        pieces.append(_partitions(source, frame, needed(encoder, outcome, names, lacking)))
        readers.append(_Reader(bare, number, encoder, encoder.functions, outcome, drop, lacking, stand_ins))
        surveys.append(dask.compute(*_each(_Reader.survey, readers[-1], pieces[-1]), traverse=False))
        gappy = list(dict.fromkeys(name for survey in surveys[-1] for name in survey.gappy))
        refuse_empty(source, sum(own.rows for own in surveys[-1]), sum(own.complete for own in surveys[-1]), gappy)
        stand_ins = _examples(surveys[0])
    first = sources[0]
    environment, *offsets = (own if isinstance(own, str) else None for own in (first.env, first.offset, first.exposure))
    layout = _layout(encoder, outcome, [survey for own in surveys for survey in own], environment if absorb else None)
    offsets = {
        role: name
        for role, name in zip(OFFSETS, offsets, strict=True)
        if any(getattr(own, role) is not None for own in sources)
    }
    layout = replace(layout, environment=environment, offsets=offsets)
    samples = _samples(sources, surveys)
    absent = {reader.number: absent_columns(layout, reader.lacking) for reader in readers if reader.lacking}
    parts = []
    for reader, own, seen in zip(readers, pieces, surveys, strict=True):
        mean_weight = sum(survey.weight for survey in seen) / sum(survey.complete for survey in seen)
        parts += _each(_Reader.rows, replace(reader, layout=layout, samples=samples, mean_weight=mean_weight), own)
    return _with_intercept(
        Design(layout, samples, tuple(part[0] for part in parts), absent, tuple(part[1] for part in parts))
    )


@dataclass(frozen=True, eq=False)
class _Survey:
    """What the first pass learns from a partition.

    Attributes
    ----------
    examples : a few complete rows, with every level of every factor among them
    environments, tallies : one row for each label, and (2, labels) its numbers of complete and dropped rows
    """

    rows: int
    complete: int
    dropped: int
    weight: float
    gappy: list[Any]
    declared: list[str]
    examples: Columns
    environments: pd.Series | None
    tallies: np.ndarray | None


@dataclass(frozen=True, eq=False)
class _Reader:
    """Reads the partitions of one source, on a worker. It carries the functions that pickling takes from an encoder."""

    sources: Sequence[Source]
    number: int
    encoder: Encoder
    functions: dict[str, Any] | None
    outcome: Piece
    drop: bool
    lacking: tuple[str, ...]
    stand_ins: Columns
    layout: Layout | None = None
    samples: Samples | None = None
    mean_weight: float = 1.0

    def survey(self, partition: pd.DataFrame, position: int) -> _Survey:
        encoder, table, rows = self._complete(partition)
        if len(rows):
            _refuse_whole_columns(encoder.find_entangled(rows, [self.outcome, *encoder.pieces]))
        chosen = [np.arange(min(len(rows), 20))]
        for value in rows.values.values():
            if value.factor is not None:
                chosen.append(np.flatnonzero(~pd.Series(value.factor.array.codes).duplicated())[: limits.SAMPLES + 2])
        examples = {name: _example(column, np.unique(np.concatenate(chosen))) for name, column in rows.columns.items()}
        environments = tallies = None
        if (env := table.side.columns.get("env")) is not None:
            levels = env.dtype.categories
            remedy = "Merge similar ones; is it continuous?"
            limits.enforce(
                len(categories.used(env)), limits.SAMPLES, f"The number of environments in {env.name!r}", remedy
            )
            environments = categories.from_codes(np.arange(len(levels)), levels, env.name)
            tallies = np.array([table.side.count(mask, True) for mask in (rows.mask, ~rows.mask)])
        gappy = [] if len(rows) else table.gappy
        return _Survey(
            table.rows,
            table.side.count(rows.mask),
            table.side.count(~rows.mask),
            table.side.total_weight(rows.mask),
            gappy,
            table.declared,
            examples,
            environments,
            tallies,
        )

    def rows(self, partition: pd.DataFrame, position: int) -> tuple[Rows, UsedRows]:
        assert self.layout is not None and self.layout.encoder is not None and self.samples is not None
        _, table, complete = self._complete(partition)
        size, kept, side = len(complete), np.flatnonzero(complete.mask), table.side.columns
        exog, endog = np.zeros((0, len(self.layout.names))), np.zeros(0)
        if size:
            endog = columns.outcome(outcome_column(self.outcome, complete), self.layout.likelihood)[0]
            exog = self.layout.encoder.build(complete)[0]
            exog[:, absent_columns(self.layout, self.lacking)] = 0.0
        sample = np.full(size, self.number, dtype=np.int16)
        if "env" in side:
            sample = categories.numbered(columns.take(side["env"], kept), self.samples.labels).astype(np.int16)
        clusters = _identifiers(columns.take(side["clusters"], kept)) if "clusters" in side else None
        rows = Rows(endog, exog, sample, clusters=clusters)
        return with_side_columns(
            rows, table.side, kept, self.mean_weight, self.layout, self.sources, self.number, position << 32
        )

    def _complete(self, partition: pd.DataFrame) -> tuple[Encoder, FrameColumns, CompleteRows]:
        encoder, source = replace(self.encoder, functions=self.functions), self.sources[self.number]
        table = FrameColumns.read(source, frames.as_frame(partition, source.name), encoder, self.outcome, self.lacking)
        return encoder, table, complete_rows(encoder, self.outcome, [table], self.stand_ins, self.drop)


def _is_chunked(source: Source) -> bool:
    return frames.library(source.data) == "dask"


def _refuse_whole_columns(texts: Sequence[str]) -> None:
    if texts:
        raise DataError(
            f"{texts[0]!r} learns from all rows at once, which a Dask DataFrame cannot offer. "
            "Compute it as a column of the frame first."
        )


def _partitions(source: Source, frame: Any, names: Sequence[str]) -> list[Any]:
    """A Dask DataFrame's partitions, with only the columns in use. A frame in memory is its own."""
    if not _is_chunked(source):
        return [frame]
    for role in SIDE_COLUMNS:
        if not isinstance(getattr(source, role), str | None):
            raise DataError(f"With a Dask DataFrame, {role} must be the name of a column.")
    in_index = {None, frame.index.name} - set(frame.columns)
    wanted = [name for name in (*names, *source.reserved) if name not in in_index]
    found = {frames.find(frame.columns.map(str), name, f"The {source.name} frame") for name in wanted}
    # In the frame's own order: after categorize(), Dask's optimiser fails on any other.
    return frame[[name for name in frame.columns if str(name) in found]].to_delayed()


def _each(method: Callable[..., Any], reader: _Reader, pieces: list[Any]) -> list[Any]:
    if isinstance(pieces[0], pd.DataFrame):
        return [method(reader, pieces[0], 0)]
    import dask

    shared = dask.delayed(reader, traverse=False)
    return [dask.delayed(method)(shared, piece, position) for position, piece in enumerate(pieces)]


def _example(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """Some rows. A column of identifiers leaves its other levels behind."""
    column = columns.take(column, rows)
    many = categories.is_factor(column) and len(column.dtype.categories) > limits.COLUMNS
    return column.cat.remove_unused_categories() if many else column


def _examples(surveys: Sequence[_Survey]) -> Columns:
    tables = [survey.examples for survey in surveys if survey.complete]
    return {name: columns.stack([table[name] for table in tables]) for name in tables[0]}


def _layout(encoder: Encoder, outcome: Piece, surveys: Sequence[_Survey], absorb: str | None) -> Layout:
    examples = _examples(surveys)
    rows = encoder.complete(examples, np.ones(len(next(iter(examples.values()))), dtype=bool), [outcome])
    columns.outcome(outcome_column(outcome, rows), LIKELIHOODS["gaussian"])
    return learn_layout(encoder, outcome, rows, {name for survey in surveys for name in survey.declared}, absorb)[0]


def _samples(sources: Sequence[Source], surveys: Sequence[Sequence[Any]]) -> Samples:
    complete, dropped = np.array([np.sum([(one.complete, one.dropped) for one in own], axis=0) for own in surveys]).T
    samples = count_sources(sources, complete, dropped)
    if sources[0].env is None:
        return samples
    env = categories.stack([survey.environments for survey in surveys[0]])
    tallies = np.hstack([survey.tallies for survey in surveys[0]])
    kept, lost = (np.bincount(env.array.codes, tally).astype(int) for tally in tallies)
    return count_environments(samples, env.name, env.dtype.categories, kept, lost)


def _with_intercept(design: Design) -> Design:
    """Find the first constant column, which only the summaries of all rows can tell."""
    moments = design.moments
    constant = ~moments.root.any(axis=(0, 1)) & (moments.mean == moments.mean[0]).all(axis=0) & (moments.mean[0] != 0)
    if constant[:-1].any():
        design = replace(design, layout=replace(design.layout, intercept=int(constant.argmax())))
        vars(design)["moments"] = moments
    return design


def _identifiers(clusters: pd.Series) -> np.ndarray:
    """A number for each row's cluster that is the same on every worker, whatever else its partition holds."""
    levels = clusters.dtype.categories
    categories.refuse_ambiguous(categories.used(clusters), clusters.name)
    if levels.dtype.kind in "biuf":
        values = levels.to_numpy()
        keys = np.where(values == values // 1, values.astype(np.int64), values.astype(float).view(np.int64))
    else:
        keys = np.array([str(level) for level in levels.tolist()], dtype=object)
    return pd.util.hash_array(keys).view(np.int64)[clusters.array.codes]
