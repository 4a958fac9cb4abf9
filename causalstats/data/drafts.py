"""Moments from the first pass over a Dask DataFrame, which spare a second one.

A partition is summarised as if it were the whole frame. That holds good if it turns out to have had all the levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories
from causalstats.data.from_frames import FrameRows, Reader
from causalstats.data.layout import Layout
from causalstats.data.moments import Moments
from causalstats.data.parts import finished
from causalstats.data.rows import Rows
from causalstats.data.source import Source
from causalstats.exceptions import DataError

_MOST_CELLS = 2**17  # Every partition's summary is sent to the client.


@dataclass(frozen=True, eq=False)
class Draft:
    """A partition's moments, by its own ``environments``, in the columns that ``meaning`` describes."""

    meaning: tuple[Any, ...]
    environments: pd.Index
    moments: Moments

    @classmethod
    def of(cls, reader: Reader, read: FrameRows, source: Source, absorb: str | None) -> Draft | None:
        env, kept = read.side.columns["env"].array, slice(None) if read.rows.mask.all() else read.rows.mask
        if not len(read.rows) or reader.family.censored:  # A censored outcome's score waits for all times.
            return None
        try:
            reader = reader.taught_by(read.rows)
            outcome = reader.coded([read.rows], read.declared)
            layout, exog = reader.layout([read.rows], read.declared, absorb)
        except DataError:  # Whether the data are at fault is for all partitions together to tell.
            return None
        if len(env.categories) * len(layout.names) ** 2 > _MOST_CELLS:
            return None
        layout, sample = layout.with_outcome(reader.family, outcome.classes), env.codes[kept]
        rows = finished(
            Rows(outcome.values, exog, sample, clusters=sample), outcome, read.side, kept, 1.0, layout, [source], 0
        )[0]
        return cls(_meaning(reader, layout), env.categories.rename(source.env), Moments.of(rows, len(env.categories)))

    def as_final(self, reader: Reader, layout: Layout, labels: Sequence[Any], mean_weight: float) -> Moments | None:
        """The moments by all environments, with the weights at their final scale; or None if the columns differ."""
        if self.meaning != _meaning(reader, layout):
            return None
        own, present = self.moments, np.flatnonzero(self.moments.count)
        places = categories.numbered(categories.from_codes(present, self.environments, self.environments.name), labels)
        scaled = own.count, own.weight / mean_weight, own.origin, own.shift, own.root / np.sqrt(mean_weight)
        spread = [np.zeros((len(labels), *values.shape[1:]), values.dtype) for values in scaled]
        for target, values in zip(spread, scaled, strict=True):
            target[places] = values[present]
        return Moments(*spread)


def _meaning(reader: Reader, layout: Layout) -> tuple[Any, ...]:
    assert layout.encoder is not None
    levels = {text: own for text, own in layout.encoder.levels.items() if text != layout.absorbed_term}
    return layout.names, levels, reader.dtypes, layout.classes
