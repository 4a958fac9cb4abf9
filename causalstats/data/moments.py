"""Per-sample means and cross-products, in a form that merges without losing digits."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.linalg import lapack

from causalstats.data.rows import Index, Rows

_FEW_ROWS = 256  # Up to here QR costs no more than cross-products.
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
    def of(cls, rows: Rows, samples: int) -> "Moments":
        """Summarise rows in one pass, or two where a sample is nearly collinear."""
        size = rows.exog.shape[1] + 2
        count, origin = rows.counts(samples), np.full((samples, size - 1), np.nan)
        factor = np.zeros((samples, size, size))
        with np.errstate(over="ignore", invalid="ignore"):  # Basis refuses a column that overflows, by its name.
            for sample, block in _shifted(rows, origin, count > 0) if len(rows) > _FEW_ROWS else ():
                factor[sample] += block.T @ block
            unsafe = _cholesky(factor, (count > 0) & (len(rows) > _FEW_ROWS)) & (count > 0)
            for sample, block in _shifted(rows, origin, unsafe) if unsafe.any() else ():
                factor[sample] = triangle(np.vstack([factor[sample], block]) if factor[sample, 0, 0] else block)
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

    def take(self, samples: np.ndarray) -> "Moments":
        return Moments(*(values[samples] for values in vars(self).values()))

    def merge(self, other: "Moments") -> "Moments":
        """The summaries of both sets of rows together."""
        mine = self.count > 0
        origin, weight = np.where(mine[:, None], self.origin, other.origin), self.weight + other.weight
        gap, share = other.means_about(origin) - self.shift, other.weight / np.where(weight > 0, weight, 1.0)
        root = np.where(mine[:, None, None], self.root, other.root)
        for sample in np.flatnonzero(mine & (other.count > 0)):
            between = np.sqrt(self.weight[sample] * share[sample]) * gap[sample]
            root[sample] = triangle(np.vstack([self.root[sample], other.root[sample], between]))
        return Moments(self.count + other.count, weight, origin, self.shift + share[:, None] * gap, root)

    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the root of all samples as one."""
        origin = self.origin[self.count.argmax()]
        means = self.means_about(origin)
        shift = self.weight @ means / self.weight.sum()
        within = self.root.reshape(-1, len(origin))
        between = np.sqrt(self.weight)[:, None] * (means - shift)
        return origin + shift, triangle(np.vstack([within[within.any(axis=1)], between]))


def triangle(matrix: np.ndarray) -> np.ndarray:
    """The square upper-triangular factor of a Householder QR."""
    rows, columns = matrix.shape
    factor, size = np.zeros((columns, columns)), min(rows, columns)
    packed = lapack.dgeqrf(matrix, lwork=32 * columns)[0]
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
    for sample, own, index in rows.blocks():
        if not wanted[sample]:
            continue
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


def _cholesky(grams: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Turn the wanted cross-products into their factors, in place. Returns the samples that are left as zeros."""
    diagonal = np.einsum("sii->si", grams)
    norms, unsafe = np.sqrt(diagonal), np.ones(len(grams), dtype=bool)
    divisors = np.where(norms > 0, norms, 1.0)
    grams /= divisors[:, :, None]
    grams /= divisors[:, None, :]
    diagonal[:] = 1.0
    for sample in np.flatnonzero(wanted).tolist():
        grams[sample], unsafe[sample] = lapack.dpotrf(grams[sample])
    unsafe |= ~(diagonal.min(axis=1) ** 2 >= _SAFE_PIVOT)
    grams *= norms[:, None, :]
    grams[unsafe] = 0.0
    return unsafe
