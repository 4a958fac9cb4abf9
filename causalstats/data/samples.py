"""Which samples a design has, and which of the user's rows they are made of."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data.rows import Index


@dataclass(frozen=True, eq=False)
class Samples:
    """The environments or the sources, with the observations used and dropped in each, frequencies counted.

    ``unplaced`` counts the rows that were dropped because their environment is missing, or has no complete row.
    With a grouped binomial outcome, ``counts`` has the trials, and ``groups`` the user's rows, as ``dropped`` does.
    """

    kind: str
    labels: tuple[Any, ...]
    counts: np.ndarray
    dropped: np.ndarray
    unplaced: int = 0
    weighted: bool = False
    clustered: bool = False
    two_way: bool = False
    groups: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, wanted: np.ndarray) -> Samples:
        """Those under a mask."""
        groups = None if self.groups is None else self.groups[wanted]
        labels = tuple(compress(self.labels, wanted))
        return replace(self, labels=labels, counts=self.counts[wanted], dropped=self.dropped[wanted], groups=groups)


@dataclass(frozen=True, eq=False)
class UsedRows:
    """Where a part's rows came from: the table's row labels, which of them are used, and their offset."""

    index: pd.Index
    kept: Index
    offset: np.ndarray | None
