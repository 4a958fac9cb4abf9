"""How many observations each source or environment has, and how many were dropped."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, limits
from causalstats.data.samples import Samples
from causalstats.data.source import CLUSTERS, SideColumns, Source
from causalstats.exceptions import DataError, OptionError, listed


@dataclass(frozen=True, eq=False)
class Tally:
    """The observations of a table or a partition.

    Attributes
    ----------
    table : (3, 1 + environments) those that are kept, those that are dropped, and the user's rows that are kept. The
        first column has those without an environment.
    weight : the sum of the sampling weights of those that are kept
    environments, declared : their labels, named as their column, or None; and whether that is of a categorical dtype
    """

    table: np.ndarray
    weight: float
    environments: pd.Index | None
    declared: bool

    @classmethod
    def of(cls, side: SideColumns, mask: np.ndarray, counts: np.ndarray | None) -> Tally:
        """``counts`` has the events and non-events of the rows under the mask. A missing frequency counts as 1."""
        env, frequencies = side.columns.get("env"), side.values("freq_weights")
        kept = slice(None) if mask.all() else mask
        if counts is not None and frequencies is not None:
            raise OptionError("A grouped outcome has its own counts, so leave out freq_weights, or repeat the rows.")
        each = side.values("freq_weights", kept) if counts is None else counts.sum(axis=1)
        lost = None if frequencies is None else np.nan_to_num(frequencies[~mask], nan=1.0)
        if env is None:
            used = np.count_nonzero(mask)
            table: Any = [used if each is None else each.sum(), len(mask) - used if lost is None else lost.sum(), used]
        else:
            codes, size = env.array.codes + np.intp(1), len(env.array.categories) + 1
            rows, dropped = np.bincount(codes[kept], None, size), np.bincount(codes[~mask], lost, size)
            table = [rows if each is None else np.bincount(codes[kept], each, size), dropped, rows]
            env = env.array.categories.rename(env.name)
        weights = side.values("weights", kept)
        weight = np.sum(table[0]) if weights is None else weights.sum() if each is None else weights @ each
        return cls(np.array(table).astype(int).reshape(3, -1), float(weight), env, "env" in side.declared)

    @classmethod
    def merge(cls, tallies: Sequence[Tally]) -> Tally:
        """The tally of a source, from those of its partitions."""
        weight, first = sum(own.weight for own in tallies), tallies[0]
        unplaced = np.sum([own.table[:, :1] for own in tallies], axis=0)
        if first.environments is None:
            return cls(unplaced, weight, None, False)
        lists: list[Any] = [own.environments for own in tallies]
        env = categories.stack([categories.from_codes(np.arange(len(own)), own, own.name) for own in lists]).array
        placed = np.hstack([own.table[:, 1:] for own in tallies])
        table = np.hstack([unplaced, [np.bincount(env.codes, own, len(env.categories)) for own in placed]])
        return cls(table.astype(int), weight, env.categories.rename(first.environments.name), first.declared)

    @property
    def complete(self) -> int:
        return int(self.table[0].sum())

    @property
    def mean_weight(self) -> float:
        return self.weight / self.complete


def count_samples(sources: Sequence[Source], tallies: Sequence[Tally], grouped: bool) -> Samples:
    """One sample for each source, or for each environment that has a complete row."""
    weighted, clustered, two_way = (
        any(getattr(source, role) is not None for source in sources) for role in ("weights", *CLUSTERS)
    )
    if (env := tallies[0].environments) is None:
        kind, labels, table = "source", [own.name for own in sources], np.hstack([own.table for own in tallies])
    else:
        found = tallies[0].table[0, 1:] > 0
        levels, table = env if found.all() else env[found], tallies[0].table[:, 1:][:, found]
        _refuse_measurement(env.name, levels, table[0], tallies[0].declared)
        kind, labels = "environment", levels.tolist()
    unplaced = int(sum(own.table[1].sum() for own in tallies) - table[1].sum())
    groups = table[2] if grouped else None
    return Samples(kind, tuple(labels), table[0], table[1], unplaced, weighted, clustered, two_way, groups)


def _refuse_measurement(name: Any, levels: pd.Index, counts: np.ndarray, declared: bool) -> None:
    """Raise for a column of environments that measures, and names no groups."""
    if len(levels) < 2:
        raise DataError(f"{name!r} has only one environment ({listed(levels)}); at least two are needed.")
    if counts.min() < 3 and ((len(levels) > 20 and levels.dtype.kind == "f") or np.median(counts) < 2):
        raise DataError(
            f"{name!r} looks continuous, or has too few rows for each environment: it has {len(levels):,} distinct "
            f"values in {counts.sum():,} rows. Group it first, for instance with pd.qcut, or store labels as text. "
            "AnchorRegression takes a continuous column as anchors=."
        )
    limits.enforce(len(levels), limits.SAMPLES, f"The number of environments in {name!r}", "Merge similar ones.")
    categories.refuse_ambiguous(levels, name, declared)
