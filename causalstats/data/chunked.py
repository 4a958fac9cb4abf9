"""A design from a formula and Dask DataFrames, whose rows are never gathered in one place."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import columns, frames
from causalstats.data.assembly import refuse_empty, refuse_missing
from causalstats.data.design import Design, Samples
from causalstats.data.encoder import Encoder, Piece, Values, variables_of
from causalstats.data.expressions import expression
from causalstats.data.layout import Layout
from causalstats.data.rows import Rows
from causalstats.data.sources import EXTRAS, Source, unusable
from causalstats.data.tables import Table, absent_columns, outcome_column, read_table, refuse_text_numbers
from causalstats.exceptions import DataError, OptionError


def from_partitions(
    sources: Sequence[Source], formula: str, scope: Mapping[str, Any], family: str, drop: bool
) -> Design:
    """One pass finds the levels, environments and counts; each later pass encodes the partitions with them."""
    import dask

    if family != "gaussian":
        raise OptionError(f"family={family!r} needs the rows in memory; call .compute() on the Dask DataFrame.")
    tables = [source.data if _is_chunked(source) else frames.as_frame(source.data, source.name) for source in sources]
    encoder, outcome = Encoder.parse(formula, list(tables[0].columns), sources[0].named_columns, scope)
    _refuse_unsupported(sources, [outcome, *encoder.pieces])
    weighted, clustered = (any(getattr(source, role) is not None for source in sources) for role in EXTRAS[1:])
    readers, pieces = [], []
    for number, (source, table) in enumerate(zip(sources, tables, strict=True)):
        needed = [*variables_of(outcome, table.columns), *encoder.variables, *source.named_columns]
        lacking = tuple(name for name in encoder.variables if number and name not in table.columns)
        for name in (name for name in needed if name not in lacking and name not in table.columns):
            frames.pick(pd.DataFrame(columns=list(table.columns)), name, f"The {source.name} frame")
        table = table[[name for name in dict.fromkeys(needed) if name not in lacking]]
        bare = replace(source, data=None) if _is_chunked(source) else source
        readers.append(_Reader(bare, number, encoder, encoder.functions, outcome, drop, lacking, weighted, clustered))
        pieces.append(table.to_delayed() if _is_chunked(source) else [table])

    def each(reader: _Reader, method: Any, own: list[Any]) -> list[Any]:
        if isinstance(own[0], pd.DataFrame):
            return [method(reader, own[0], 0)]
        shared = dask.delayed(reader, traverse=False)
        return [dask.delayed(method)(shared, piece, position) for position, piece in enumerate(own)]

    surveys: list[list[_Survey]] = []
    for at, own in enumerate(pieces):
        readers[at] = replace(readers[at], stand_in=_examples(surveys[0]).iloc[:1] if at else None)
        surveys.append(list(dask.compute(*each(readers[at], _Reader.survey, own), traverse=False)))
        complete = sum(survey.kept.sum() for survey in surveys[-1])
        refuse_empty(sources[at], sum(survey.rows for survey in surveys[-1]), complete)
    layout = _layout(encoder, outcome, [survey for own in surveys for survey in own])
    samples = _samples(sources, surveys, weighted, clustered)
    absent = {at: absent_columns(encoder, layout.terms, r.lacking) for at, r in enumerate(readers) if r.lacking}
    parts = []
    for at, (reader, own) in enumerate(zip(readers, pieces, strict=True)):
        parts += each(replace(reader, layout=layout, samples=samples, absent=absent.get(at, ())), _Reader.rows, own)
    return Design(layout, samples, tuple(parts), absent)


@dataclass(frozen=True, eq=False)
class _Survey:
    """What the first pass learns from a partition. ``examples`` has a row for each level of each factor."""

    rows: int
    kept: pd.Series
    lost: pd.Series
    examples: pd.DataFrame
    declared: list[str]


@dataclass(frozen=True, eq=False)
class _Reader:
    """Reads the partitions of one source, on a worker."""

    source: Source
    number: int
    encoder: Encoder
    functions: dict[str, Any] | None
    outcome: Piece
    drop: bool
    lacking: tuple[str, ...]
    weighted: bool
    clustered: bool
    stand_in: pd.DataFrame | None = None
    layout: Layout | None = None
    samples: Samples | None = None
    absent: tuple[int, ...] = ()

    def survey(self, partition: pd.DataFrame, position: int) -> _Survey:
        table, frame, values = self._complete(partition)
        env = table.extras.get("env", pd.Series(self.number, index=pd.RangeIndex(table.rows)))
        kept, lost = (part.value_counts(sort=False) for part in (env[frame.index], env.drop(frame.index)))
        factors = [value for value in values.values() if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)]
        firsts = [np.unique(factor.array.codes, return_index=True)[1][:5000] for factor in factors]
        examples = frame.iloc[np.unique(np.concatenate([np.arange(min(len(frame), 20)), *firsts]))]
        return _Survey(table.rows, kept[kept > 0], lost[lost > 0], examples, table.declared)

    def rows(self, partition: pd.DataFrame, position: int) -> Rows:
        assert self.layout is not None and self.layout.encoder is not None and self.samples is not None
        table, frame, values = self._complete(partition)
        extras = {role: column[frame.index] for role, column in table.extras.items()}
        encoder, size = replace(self.layout.encoder, functions=self.functions), len(frame)
        exog, endog = np.zeros((0, len(self.layout.names))), np.zeros(0)
        if size:
            endog = columns.outcome(outcome_column(encoder, self.outcome, frame, values), "gaussian")[0]
            exog = encoder.learn(frame, values)[1]
            exog[:, self.absent] = 0.0
        sample = np.full(size, self.number, dtype=np.int16)
        if "env" in extras:
            labels = pd.Index(self.samples.labels, tupleize_cols=False)
            sample = labels.get_indexer(extras["env"].cat.categories)[extras["env"].array.codes].astype(np.int16)
        weights = extras["weights"].to_numpy() if "weights" in extras else np.ones(size) if self.weighted else None
        clusters = None
        if "clusters" in extras:  # A hash of the label is the same on every worker.
            own = columns.used_levels(extras["clusters"])
            names = np.array([f"{self.number} {label}" for label in own.cat.categories], dtype=object)
            clusters = pd.util.hash_array(names).view(np.int64)[own.array.codes]
        elif self.clustered:
            clusters = np.arange(size) + ((2 * position + self.number) << 32)
        return Rows(endog, exog, sample, weights, clusters)

    def _complete(self, partition: pd.DataFrame) -> tuple[Table, pd.DataFrame, Values]:
        encoder = replace(self.encoder, functions=self.functions)
        table = read_table(self.source, partition, encoder, self.outcome, self.lacking)
        if not self.drop:
            refuse_missing(table.gappy)
        first = {} if self.stand_in is None else dict(self.stand_in.items())
        frame = pd.DataFrame({name: table.filled(name, first) for name in [*table.columns, *self.lacking]}, copy=False)
        excluded = unusable(table.extras, table.rows)
        return table, *encoder.complete(frame[~excluded] if excluded.any() else frame, [self.outcome])


def _is_chunked(source: Source) -> bool:
    return frames.library(source.data) == "dask"


def _refuse_unsupported(sources: Sequence[Source], pieces: Sequence[Piece]) -> None:
    for item in (expression(text) for text, how in pieces if how == "python"):
        if item.learns or item.reads_other_rows:
            raise DataError(
                f"{item.text!r} learns from all rows at once, which a Dask DataFrame cannot offer. "
                "Compute it as a column of the frame first."
            )
    for source in filter(_is_chunked, sources):
        for role in EXTRAS:
            if not isinstance(getattr(source, role), str | None):
                raise DataError(f"With a Dask DataFrame, {role} must be the name of a column.")


def _examples(surveys: Sequence[_Survey]) -> pd.DataFrame:
    tables = [survey.examples for survey in surveys if len(survey.examples)]
    return pd.DataFrame({name: columns.stack([table[name] for table in tables]) for name in tables[0]})


def _layout(encoder: Encoder, outcome: Piece, surveys: Sequence[_Survey]) -> Layout:
    frame, values = encoder.complete(_examples(surveys), [outcome])
    refuse_text_numbers(encoder, frame, {name for survey in surveys for name in survey.declared})
    encoder, _, names, terms = encoder.learn(frame, values)
    return Layout(outcome[0], names, terms, terms.get("Intercept", (None,))[0], encoder=encoder)


def _samples(sources: Sequence[Source], surveys: list[list[_Survey]], weighted: bool, clustered: bool) -> Samples:
    flat = [survey for own in surveys for survey in own]
    kept, lost = (
        pd.concat([tally.set_axis(tally.index.astype(object)) for tally in tallies]).groupby(level=0).sum()
        for tallies in ([survey.kept for survey in flat], [survey.lost for survey in flat])
    )
    counts, dropped = kept.to_numpy(), lost.reindex(kept.index, fill_value=0).to_numpy()
    if sources[0].env is None:
        return Samples("source", tuple(source.name for source in sources), counts, dropped, 0, weighted, clustered)
    columns.refuse_lookalikes(kept.index, sources[0].env)
    columns.check_environments(kept.index, counts, sources[0].env)
    unplaced = int(sum(survey.rows for survey in flat) - counts.sum() - dropped.sum())
    return Samples("environment", tuple(kept.index), counts, dropped, unplaced, weighted, clustered)
