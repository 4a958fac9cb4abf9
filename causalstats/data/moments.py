"""Per-sample means and cross-products, in a form that merges without losing digits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from causalstats.data import limits
from causalstats.data.rows import Index, Rows, in_batches

_FEW_ROWS = 256  # Up to here in all, QR costs no more than cross-products.
_SMALL_SAMPLE = 2**13  # Up to this many numbers, a sample costs less to gather than a turn of a Python loop does.
_POOLED_ROWS = 2048  # A QR of this many rows at a time stays in the cache.
_NARROW = 12  # Below this width, numpy is quicker along the columns even of a row-major matrix.
_SAFE_PIVOT = 1e-5  # Cross-products lose this factor of accuracy at worst; past it, the rows are read again by QR.


@dataclass(frozen=True, eq=False)
class Moments:
    """Summaries of the columns ``[exog, endog]``, of which there are q.

    Attributes
    ----------
    count, weight : (samples,) the number of observations, and their total weight
    origin, shift : (samples, q) one of the rows, and the way from it to the weighted mean
    root : (samples, q, q) upper triangular; ``root.T @ root`` is the weighted scatter about the mean
    """

    count: np.ndarray
    weight: np.ndarray
    origin: np.ndarray
    shift: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, rows: Rows, samples: int) -> Moments:
        """Summarise rows in one pass, or two where a sample is nearly collinear."""
        size, lengths, count = rows.exog.shape[1] + 2, rows.lengths(samples), rows.counts(samples)
        by_qr = (lengths <= 2 * size) | (len(rows) <= _FEW_ROWS)
        small = by_qr | (lengths * size <= _SMALL_SAMPLE)
        origin = np.full((samples, size - 1), np.nan)
        with limits.memory_for(f"A summary of {size - 2:,} columns in {samples:,} samples", "Use fewer of either."):
            factor = np.zeros((samples, size, size))
        with np.errstate(over="ignore", invalid="ignore"):  # Basis refuses a column that overflows, by its name.
            if not (by_qr & small).all():
                for sample, block in _shifted(rows, origin, ~small):
                    factor[sample] += block.T @ block
                for batch, blocks in _shifted_together(rows, origin, small & ~by_qr):
                    factor[batch] = blocks.mT @ blocks
                by_qr |= _cholesky(factor, ~by_qr)
                for sample, block in _shifted(rows, origin, by_qr & ~small):
                    factor[sample] = triangle(np.vstack([factor[sample], block]) if factor[sample, 0, 0] else block)
            for batch, blocks in _shifted_together(rows, origin, by_qr & small):
                factor[batch, : min(size, blocks.shape[1])] = np.linalg.qr(blocks, "r")
            total = np.where(count > 0, factor[:, 0, 0], 1.0)[:, None]
            shift = factor[:, 0, 1:] / total
        return cls(count, factor[:, 0, 0] ** 2, np.where(count[:, None] > 0, origin, 0.0), shift, factor[:, 1:, 1:])

    @property
    def mean(self) -> np.ndarray:
        """(samples, q) weighted means."""
        return self.origin + self.shift

    def means_about(self, centre: np.ndarray, columns: Index = slice(None)) -> np.ndarray:
        """``mean - centre``, without losing digits to a column's offset."""
        return (self.origin[:, columns] - centre) + self.shift[:, columns]

    def take(self, samples: np.ndarray) -> Moments:
        return Moments(*(values[samples] for values in vars(self).values()))

    def merge(self, other: Moments) -> Moments:
        """The summaries of both sets of rows together."""
        mine = self.count > 0
        origin, weight = np.where(mine[:, None], self.origin, other.origin), self.weight + other.weight
        gap, share = other.means_about(origin) - self.shift, other.weight / np.where(weight > 0, weight, 1.0)
        root = np.where(mine[:, None, None], self.root, other.root)
        between = (np.sqrt(self.weight * share)[:, None] * gap)[:, None]
        for batch in in_batches(np.flatnonzero(mine & (other.count > 0)), root[0].size):
            root[batch] = np.linalg.qr(np.concatenate([self.root[batch], other.root[batch], between[batch]], 1), "r")
        return Moments(self.count + other.count, weight, origin, self.shift + share[:, None] * gap, root)

    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the root of all samples as one."""
        origin = self.origin[self.count.argmax()]
        means = self.means_about(origin)
        shift = self.weight @ means / self.weight.sum()
        rest, within = np.sqrt(self.weight)[:, None] * (means - shift), self.root.reshape(-1, len(origin))
        filled, step = np.flatnonzero(within.any(axis=1)), max(_POOLED_ROWS, 4 * len(origin))
        for start in range(0, max(len(filled), 1), step):
            rest = triangle(np.vstack([within[filled[start : start + step]], rest]))
        return origin + shift, rest


def triangle(matrix: np.ndarray) -> np.ndarray:
    """The square upper-triangular factor of a Householder QR."""
    rows, columns = matrix.shape
    factor, size = np.zeros((columns, columns)), min(rows, columns)
    packed = lapack.dgeqrf(matrix, lwork=32 * columns)[0] if size else matrix
    np.copyto(factor[:size], packed[:size], where=_upper(columns)[:size])
    return factor


@lru_cache(maxsize=32)
def _upper(size: int) -> np.ndarray:
    return ~np.tri(size, k=-1, dtype=bool)


def _shifted(rows: Rows, origin: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks of ``[1, exog, endog]`` about their sample's origin, scaled by the roots of their weights.

    An origin that is still NaN becomes the sample's first row, which a constant column meets exactly.
    """
    size = origin.shape[1] + 1
    order: Any = "C" if rows.exog.flags.c_contiguous and size > _NARROW else "F"
    buffer = np.empty((0, size))
    for sample, own, index in rows.blocks(wanted) if wanted.any() else ():
        exog, endog, point = own.exog[index], own.endog[index], origin[sample]
        if np.isnan(point[-1]):
            point[:-1], point[-1] = exog[0], endog[0]
        if len(endog) > len(buffer):
            buffer = np.empty((len(endog), size), order=order)
        block = buffer[: len(endog)]
        block[:, 0] = 1.0
        np.subtract(exog, point[:-1], out=block[:, 1:-1], order=order)
        np.subtract(endog, point[-1], out=block[:, -1])
        if own.weighted:
            block *= np.sqrt(own.weights_at(index))[:, None]
        yield sample, block


def _shifted_together(rows: Rows, origin: np.ndarray, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """As ``_shifted``, for many whole samples at once: (samples, rows, q + 1), padded with zeros."""
    for batch, index, real in rows.batches(wanted):
        exog, endog, size = rows.exog_at(index), rows.endog[index], origin.shape[1] + 1
        blocks = np.empty_like(exog, float, shape=(*index.shape, size))
        origin[batch, :-1], origin[batch, -1] = exog[:, 0], endog[:, 0]
        blocks[..., 0], blocks[..., -1] = real, endog - endog[:, :1]  # The padding repeats the origin.
        np.subtract(exog, origin[batch, None, :-1], out=blocks[..., 1:-1])
        if rows.weighted:
            blocks *= np.sqrt(rows.weights_at(index))[..., None]
        yield batch, blocks


def _cholesky(grams: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Turn the wanted cross-products into their factors, in place. Returns a mask of those left as zeros instead."""
    unsafe = np.zeros(len(grams), dtype=bool)
    for batch in in_batches(np.flatnonzero(wanted), grams[0].size):
        own = grams[batch]
        diagonal = np.einsum("sii->si", own)
        norms = np.sqrt(diagonal)
        divisors = np.where(norms > 0, norms, 1.0)
        own /= divisors[:, :, None] * divisors[:, None, :]
        diagonal[:] = 1.0
        for at, sample in enumerate(batch.tolist()):  # numpy's stacked Cholesky does not say which one failed.
            own[at], unsafe[sample] = lapack.dpotrf(own[at])
        unsafe[batch] |= ~(diagonal.min(axis=1) ** 2 >= _SAFE_PIVOT)
        own *= norms[:, None, :]
        own[unsafe[batch]] = 0.0
        grams[batch] = own
    return unsafe
