"""A design from a formula and Dask DataFrames, whose rows are never gathered in one place."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, columns, endog, frames, limits, transforms
from causalstats.data.complete import Columns, CompleteRows
from causalstats.data.design import Design
from causalstats.data.drafts import Draft
from causalstats.data.from_frames import FrameRows, Reader, absent_columns, encode_source
from causalstats.data.layout import Layout
from causalstats.data.moments import Moments
from causalstats.data.parts import finished, offset_columns, refuse_empty
from causalstats.data.rows import Rows
from causalstats.data.samples import Samples, UsedRows
from causalstats.data.source import ANCHOR, CLUSTERS, Source
from causalstats.data.tallies import Tally, count_samples
from causalstats.data.terms import expressions_of
from causalstats.exceptions import DataError
from causalstats.likelihoods import Likelihood


def from_dask(
    sources: Sequence[Source], formula: str, scope: Mapping[str, Any], family: Likelihood, drop: bool, absorb: bool
) -> Design:
    """One pass finds the levels, environments and counts; each later pass encodes the partitions with them."""
    import dask

    environment = sources[0].column_of("env")
    absorbed = environment if absorb else None
    given = [source.data if _is_chunked(source) else frames.as_frame(source.data, source.name) for source in sources]
    reader = Reader.of(formula, given[0], sources[0].reserved, scope, family, drop)
    _refuse_whole_columns(_whole_columns(reader, learning=_is_chunked(sources[0])))
    bare = [replace(source, data=None) for source in sources]
    workers, partitions, surveys, examples = [], [], [], []
    for number, (source, frame) in enumerate(zip(sources, given, strict=True)):
        lacking = reader.unrecorded(frame) if number else ()
        partitions.append(_partitions(source, frame, [name for name in reader.names if name not in lacking]))
        workers.append(_Worker(reader, reader.encoder.functions, bare, number, lacking, absorbed))
        seen = dask.compute(*_each(_Worker.survey, workers[-1], partitions[-1]), traverse=False)
        gappy = list(dict.fromkeys(name for survey in seen for name in survey.gappy))
        refuse_empty(source, sum(survey.rows for survey in seen), sum(survey.tally.complete for survey in seen), gappy)
        surveys.append(seen)
        examples.append(_examples(reader, seen, lacking))
        reader = reader if number else reader.taught_by(examples[0])
    declared = {name for survey in surveys[0] for name in survey.declared}
    outcome = reader.coded(examples, declared)
    layout = reader.layout(examples, declared, absorbed)[0].with_outcome(family, outcome.classes)
    layout = replace(layout, environment=environment, offsets=offset_columns(sources))
    tallies = [Tally.merge([survey.tally for survey in seen]) for seen in surveys]
    samples, parts = count_samples(sources, tallies, outcome.counts is not None), []
    for worker, own, tally in zip(workers, partitions, tallies, strict=True):
        ready = replace(worker, reader=reader, layout=layout, samples=samples, mean_weight=tally.mean_weight)
        parts += _each(_Worker.rows, ready, own)
    absent = {worker.number: absent_columns(layout, worker.lacking) for worker in workers if worker.lacking}
    rows, used = tuple(own[0] for own in parts), tuple(own[1] for own in parts)
    design = Design(layout, samples, rows, absent, used, anchored=bool(sources[0].anchors))
    drafts = [survey.draft for seen in surveys for survey in seen]
    known = [own and own.as_final(reader, layout, samples.labels, tallies[0].mean_weight) for own in drafts]
    if unknown := tuple(part for part, own in zip(rows, known, strict=True) if own is None):
        known.append(replace(design, parts=unknown).moments)
    return _with_intercept(design, reduce(Moments.merge, filter(None, known)))


@dataclass(frozen=True, eq=False)
class _Survey:
    """What the first pass learns from a partition.

    Attributes
    ----------
    rows : its length
    examples : a few complete rows, with every level of every factor, and every class or kind of event, among them
    state : what transforms learned, if the partition is a whole frame in memory
    """

    rows: int
    tally: Tally
    gappy: list[Any]
    declared: list[str]
    examples: Columns
    state: dict[str, Any]
    draft: Draft | None


@dataclass(frozen=True, eq=False)
class _Worker:
    """Reads the partitions of one source. It carries the functions that pickling takes from an encoder."""

    reader: Reader
    functions: dict[str, Any] | None
    sources: Sequence[Source]
    number: int
    lacking: tuple[str, ...]
    absorbed: str | None
    layout: Layout | None = None
    samples: Samples | None = None
    mean_weight: float = 1.0

    def survey(self, partition: pd.DataFrame, position: int) -> _Survey:
        read = self._read(partition)
        _refuse_whole_columns(read.entangled)
        rows, side, family = read.rows, read.side, self.reader.family
        factors = [value.factor.array.codes for value in rows.values.values() if value.factor is not None]
        outcome = self.reader.outcome_of(rows) if len(rows) else []
        discrete = family.categorical or family.binary or family.ordered or family.censored
        factors += outcome[family.censored :] * discrete
        chosen = [np.flatnonzero(~pd.Series(own, copy=False).duplicated())[: limits.SAMPLES + 2] for own in factors]
        few = np.unique(np.concatenate([np.arange(min(len(rows), 20)), *chosen]))
        examples = {name: _example(column, few) for name, column in rows.columns.items()}
        if (env := side.columns.get("env")) is not None:
            what = f"The number of environments in {env.name!r}"
            limits.enforce(len(categories.used(env)), limits.SAMPLES, what, "Merge similar ones; is it continuous?")
        for role, column in side.columns.items():
            if role.startswith(ANCHOR) and categories.is_factor(column):
                raise DataError(f"With a Dask DataFrame, pass the labels {column.name!r} as env, or as 0/1 columns.")
        counts = endog.coded(outcome, family, classes=()).counts if len(outcome) == 2 else None
        tally = Tally.of(side, rows.mask, counts)
        draft = None if env is None else Draft.of(self._reader, read, self.sources[0], self.absorbed)
        return _Survey(side.rows, tally, read.gappy, read.declared, examples, rows.state, draft)

    def rows(self, partition: pd.DataFrame, position: int) -> tuple[Rows, UsedRows]:
        assert self.layout is not None and self.samples is not None
        read, layout = self._read(partition), self.layout
        size, side = len(read.rows), read.side
        kept = slice(None) if size == side.rows else read.rows.mask
        given = (
            self.reader.outcome_of(read.rows) if size else [pd.Series(dtype=float)] * len(self.reader.outcome.pieces)
        )
        outcome = endog.coded(given, self.reader.family, classes=layout.classes)
        exog = encode_source(layout, read) if size else np.zeros((0, len(layout.names)))
        sample = np.full(size, self.number, dtype=np.int16)
        if "env" in side.columns:
            sample = categories.numbered(side.columns["env"].iloc[kept], self.samples.labels).astype(np.int16)
        clusters: dict[str, Any] = {
            role: _identifiers(side.columns[role].iloc[kept], role in side.declared)
            for role in CLUSTERS
            if role in side.columns
        }
        rows = Rows(outcome.values, exog, sample, **clusters)
        return finished(rows, outcome, side, kept, self.mean_weight, layout, self.sources, self.number, position << 32)

    def _read(self, partition: pd.DataFrame) -> FrameRows:
        source = self.sources[self.number]
        return self._reader.read(source, frames.as_frame(partition, source.name), self.lacking, self.number > 0)

    @property
    def _reader(self) -> Reader:
        return replace(self.reader, encoder=replace(self.reader.encoder, functions=self.functions))


def _is_chunked(source: Source) -> bool:
    return frames.library(source.data) == "dask"


def _whole_columns(reader: Reader, learning: bool) -> list[str]:
    """The pieces that plainly need all rows at once. Those that learn do so only from the first source."""
    scope = reader.encoder.scope
    return [
        item.text
        for item in expressions_of(reader.pieces())
        if item.reads_other_rows or (learning and any(transforms.is_learning(scope.get(name)) for name in item.called))
    ]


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
    for role, given in source.beside.items():
        if not isinstance(given, str):
            raise DataError(f"With a Dask DataFrame, {role} must be the name of a column.")
    in_index = {None, frame.index.name} - set(frame.columns)
    wanted = [name for name in (*names, *source.reserved) if name not in in_index]
    found = {frames.find(frame.columns.map(str), name, f"The {source.name} frame") for name in wanted}
    # In the frame's own order: after categorize(), Dask's optimiser fails on any other.
    return frame[[name for name in frame.columns if str(name) in found]].to_delayed()


def _each(method: Callable[..., Any], reader: _Worker, pieces: list[Any]) -> list[Any]:
    if isinstance(pieces[0], pd.DataFrame):
        return [method(reader, pieces[0], 0)]
    import dask

    shared = dask.delayed(reader, traverse=False)
    return [dask.delayed(method)(shared, piece, position) for position, piece in enumerate(pieces)]


def _example(column: pd.Series, rows: np.ndarray) -> pd.Series:
    """Some rows. A column of identifiers leaves its other levels behind."""
    column = columns.take(column, rows)
    many = categories.is_factor(column) and len(column.dtype.categories) > limits.SAMPLES
    return column.cat.remove_unused_categories() if many else column


def _examples(reader: Reader, surveys: Sequence[_Survey], lacking: tuple[str, ...]) -> CompleteRows:
    """A few rows of a source that have all its levels, with the formula evaluated on them."""
    found = [survey for survey in surveys if survey.tally.complete]
    data = {name: columns.stack([survey.examples[name] for survey in found]) for name in found[0].examples}
    evaluator = replace(reader.encoder, state=found[0].state).evaluator(data, extend=True)
    return evaluator.complete(reader.pieces(lacking), np.ones(len(next(iter(data.values()))), dtype=bool))


def _with_intercept(design: Design, moments: Moments) -> Design:
    """The design with its moments and its first constant column, which only the summaries of all rows can tell."""
    constant = ~moments.root.any(axis=(0, 1)) & (moments.mean == moments.mean[0]).all(axis=0) & (moments.mean[0] != 0)
    if constant[:-1].any():
        design = replace(design, layout=replace(design.layout, intercept=int(constant.argmax())))
    vars(design)["moments"] = moments
    return design


def _identifiers(clusters: pd.Series, declared: bool) -> np.ndarray:
    """A number for each row's cluster that is the same on every worker, whatever else its partition holds."""
    levels = clusters.dtype.categories
    categories.refuse_ambiguous(categories.used(clusters), clusters.name, declared)
    if levels.dtype.kind in "biuf":
        values = levels.to_numpy()
        keys = np.where(values == values // 1, values.astype(np.int64), values.astype(float).view(np.int64))
    else:
        keys = np.array([str(level) for level in levels.tolist()], dtype=object)
    return pd.util.hash_array(keys).view(np.int64)[clusters.array.codes]
