"""Complete, finite rows in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import limits
from causalstats.likelihoods import Likelihood

Index = slice | np.ndarray
_BLOCK_CELLS = 2**16  # A block of this many numbers stays in the processor's cache.
_FEW_ROWS = 512
_WINDOW_ROWS, _WINDOW_CELLS = 2**17, 2**22  # Interleaved samples are sorted this much at a time.


@dataclass(frozen=True, eq=False)
class Rows:
    """The arrays may be the caller's own, so nothing writes to them.

    Attributes
    ----------
    endog : (rows,) float64
    exog : (rows, columns) float32 or float64, in the caller's units, collinear columns included
    sample : (rows,) integer, the number of each row's environment or source
    weights : (rows,) positive sampling weights with a mean of 1 in each table, or None. Sums use ``weights_at``.
    clusters : (rows,) integer identifiers that need not be consecutive, or None
    frequencies : (rows,) float64, how many identical observations each row stands for, or None
    offset : (rows,) to be added to the linear predictor, or None. For least squares it has left ``endog`` instead.
    positions : (rows,) where each row stands in its source's frame or Dask partition; None with only one source
    follow_up : (rows, 2) a censored outcome's time and event, or None. ``endog`` is then its ``Survival.score``.
    ties : (rows, 2) the events, at least 1, in each row's piece of a common baseline and of its sample's own; or None
    second_clusters : (rows,) as ``clusters``, where rows are clustered in two ways
    anchors : (rows, anchors) the exogenous columns of an anchor regression beside the environments, or None
    groups : (rows,) for a grouped binomial outcome, an identifier of the user's row, or None. Each has a row for its
        events and then one for its non-events, with their numbers as ``frequencies``, unless a number is 0.
    """

    endog: np.ndarray
    exog: np.ndarray
    sample: np.ndarray
    weights: np.ndarray | None = None
    clusters: np.ndarray | None = None
    frequencies: np.ndarray | None = None
    offset: np.ndarray | None = None
    positions: np.ndarray | None = None
    follow_up: np.ndarray | None = None
    second_clusters: np.ndarray | None = None
    groups: np.ndarray | None = None
    anchors: np.ndarray | None = None
    ties: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.endog)

    @property
    def nobs(self) -> int:
        """The number of observations that the rows stand for."""
        return len(self) if self.frequencies is None else int(self.frequencies.sum())

    @property
    def weighted(self) -> bool:
        """Whether rows differ in their weight in a sum, by sampling weights or by frequencies."""
        return self.weights is not None or self.frequencies is not None

    def outcome(self, likelihood: Likelihood) -> np.ndarray:
        """The ``y`` of the likelihood's methods."""
        return likelihood.read(self.endog, self.follow_up, self.sample, self.ties)

    def expanded(self) -> Rows:
        """One row for each observation, for work that cannot weigh rows."""
        if self.frequencies is None:
            return self
        limits.enforce(
            self.nobs * (self.exog.shape[1] + 1),
            limits.GATHERED_CELLS,
            "This needs one row for each observation that freq_weights counts, but their number times the columns",
            "Use a sample of them.",
        )
        return replace(self, frequencies=None).take(np.repeat(np.arange(len(self)), self.frequencies.astype(np.intp)))

    def by_group(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each group of a grouped binomial: the position of its first row, its events and its trials."""
        assert self.groups is not None
        numbers, trials = pd.factorize(self.groups)[0], self.frequencies_at()
        first = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
        return first, np.bincount(numbers, trials * self.endog), np.bincount(numbers, trials)

    def counts(self, samples: int) -> np.ndarray:
        """(samples,) the number of observations in each sample."""
        if self.frequencies is None:
            return self.lengths(samples)
        return np.bincount(self.sample, self.frequencies, samples).astype(int)

    def lengths(self, samples: int) -> np.ndarray:
        """(samples,) the number of rows in each sample."""
        lengths = np.zeros(max(samples, len(self._lengths)), dtype=int)
        lengths[: len(self._lengths)] = self._lengths
        return lengths

    def take(self, index: Index) -> Rows:
        """The rows at these positions, or under this mask."""
        taken: list[Any] = [column if column is None else column[index] for column in self._columns()]
        return Rows(*taken)

    @staticmethod
    def stack(parts: Sequence[Rows]) -> Rows:
        """Several sets of rows as one."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part._columns() for part in parts), strict=True)
        stacked: list[Any] = [None if pieces[0] is None else np.concatenate(pieces) for pieces in columns]
        return Rows(*stacked)

    def exog_at(self, index: np.ndarray) -> np.ndarray:
        """``exog[index]`` for positions of any shape, gathered in the way that suits the matrix's order in memory."""
        if self.exog.flags.c_contiguous:
            return self.exog.take(index, axis=0)
        found = np.empty((self.exog.shape[1], *index.shape), self.exog.dtype)
        for source, target in zip(self.exog.T, found, strict=True):
            if source.flags.c_contiguous:
                source.take(index, out=target, mode="clip")
            else:  # take would first copy the whole column.
                target[:] = source[index]
        return np.moveaxis(found, 0, -1)

    def weights_at(self, index: Index = slice(None)) -> np.ndarray:
        """Each row's weight in a sum of losses, scores or cross-products: its frequency times its sampling weight."""
        if self.weights is None:
            return self.frequencies_at(index)
        return self.weights[index] if self.frequencies is None else self.weights[index] * self.frequencies[index]

    def squared_weights_at(self, index: Index = slice(None)) -> np.ndarray:
        """Each row's weight in a sum of squares of unweighted scores: its frequency times its squared sampling weight.

        It is not the square of ``weights_at``, which would take a row's observations for one cluster.
        """
        return self.weights_at(index) if self.weights is None else self.weights_at(index) * self.weights[index]

    def frequencies_at(self, index: Index = slice(None)) -> np.ndarray:
        """Each row's weight in a count of observations."""
        return np.ones(self.endog[index].shape) if self.frequencies is None else self.frequencies[index]

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The samples under a mask, many of like size at a time, so that small ones need no loop.

        Each batch has the samples' numbers, (samples, longest) the positions of their rows, and a mask of the
        positions that are not padding, which repeats the sample's first row.
        """
        if not wanted.any():
            return
        lengths = self.lengths(len(wanted))
        order = None if self._in_order else np.argsort(self.sample.astype(np.int16), kind="stable")
        starts, samples = lengths.cumsum() - lengths, (wanted & (lengths > 0)).nonzero()[0]
        # Within a class, padding adds at most 41% to a sample, or next to nothing in all.
        classes = np.ceil(2 * np.log2(np.maximum(lengths[samples], _FEW_ROWS // len(lengths))))
        for alike in (samples[classes == own] for own in sorted(set(classes.tolist()))):
            steps = np.arange(lengths[alike].max())
            for batch in in_batches(alike, len(steps) * (self.exog.shape[1] + 2)):
                real = steps < lengths[batch, None]
                index = starts[batch, None] + steps * real
                yield batch, index if order is None else order[index], real

    def blocks(self, wanted: np.ndarray | None = None) -> Iterator[tuple[int, Rows, slice]]:
        """All rows, in pieces of one sample that fit the cache: the sample, and some rows with positions among them.

        ``wanted`` masks the samples to read.
        """
        size = max(_BLOCK_CELLS // (self.exog.shape[1] + 2), 1024)
        if self._in_order:
            windows: Iterable[Rows] = [self]
        else:
            # Rows that are picked from all over a column-major matrix cost a cache miss for every number.
            # A window is no larger than it takes to give each sample a block, so that with few it stays in the cache.
            enough = size * (int(self.sample.max()) + 1)
            step = max(min(_WINDOW_ROWS, _WINDOW_CELLS // self.exog.shape[1], enough), 1024)
            windows = (self.take(slice(start, start + step))._sorted() for start in range(0, len(self), step))
        for rows in windows if len(self) else ():
            ends = [0, *np.cumsum(rows._lengths).tolist()]
            for sample in np.flatnonzero(
                rows._lengths * (True if wanted is None else wanted[: len(ends) - 1])
            ).tolist():
                for low in range(ends[sample], ends[sample + 1], size):
                    yield sample, rows, slice(low, min(low + size, ends[sample + 1]))

    def single_precision(self) -> np.ndarray:
        """For each column: 2 if float32 cannot hold it, 1 if it has fractions that fill a float32, and otherwise 0."""
        grades = np.zeros(self.exog.shape[1], dtype=int)
        for at, column in enumerate(self.exog.T):
            single = column.astype(np.float32)
            filled = (single.view(np.int32) & 1).astype(bool) & (single != np.round(single))
            grades[at] = 2 if (single != column).any() else filled.any()
        return grades

    @cached_property
    def _in_order(self) -> bool:
        return bool((self.sample[1:] >= self.sample[:-1]).all())

    @cached_property
    def _lengths(self) -> np.ndarray:
        if len(self) <= _FEW_ROWS or not self._in_order:
            return np.bincount(self.sample)
        numbers = np.arange(int(self.sample[-1]) + 1).astype(self.sample.dtype)
        return np.diff(np.searchsorted(self.sample, numbers, "right"), prepend=0)

    def _sorted(self) -> Rows:
        order = np.argsort(self.sample.astype(np.int16), kind="stable")
        return replace(replace(self, exog=self.exog[:, :0]).take(order), exog=self.exog_at(order))

    def _columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


def in_batches(items: np.ndarray, cells: int) -> Iterator[np.ndarray]:
    """The items, as many at a time as fit the cache if each takes this many numbers."""
    step = max(_BLOCK_CELLS // cells, 1)
    return (items[start : start + step] for start in range(0, len(items), step))
