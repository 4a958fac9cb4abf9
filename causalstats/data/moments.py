"""Per-sample means and cross-products, in a form that merges without losing digits."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from causalstats.data.rows import Index, Rows

_SMALL_SAMPLE = 128
_SAFE_PIVOT = 1e-5  # Cross-products lose this factor of accuracy at worst; past it, the rows are read again by QR.


@dataclass(frozen=True, eq=False)
class Moments:
    """Summaries of the columns ``[exog, endog]``, of which there are q.

    Attributes
    ----------
    count, weight : (samples,) the number of rows, and their total weight
    mean : (samples, q) weighted means
    root : (samples, q, q) upper triangular; ``root.T @ root`` is the weighted scatter about the mean
    """

    count: np.ndarray
    weight: np.ndarray
    mean: np.ndarray
    root: np.ndarray

    @classmethod
    def of(cls, rows: Rows, samples: int) -> "Moments":
        """Summarise rows in one pass, or two where a sample is nearly collinear."""
        q = rows.exog.shape[1] + 1
        weight, mean, root = np.zeros(samples), np.zeros((samples, q)), np.zeros((samples, q, q))
        count = np.bincount(rows.sample, minlength=samples)
        for sample, pieces in rows.blocks.items():
            origin = _origin(rows, pieces[0])
            factor = _by_cholesky(rows, pieces, origin) if count[sample] > _SMALL_SAMPLE else None
            if factor is None:
                factor = np.zeros((0, q + 1))
                for block in _shifted(rows, pieces, origin):
                    factor = triangle(np.vstack([factor, block]))
            weight[sample] = factor[0, 0] ** 2
            mean[sample] = origin + factor[0, 1:] / factor[0, 0]
            root[sample] = factor[1:, 1:]
        return cls(count, weight, mean, root)

    def merge(self, other: "Moments") -> "Moments":
        """The summaries of both sets of rows together."""
        mean, root = self.mean.copy(), self.root.copy()
        for sample in np.flatnonzero(other.count):
            if self.count[sample]:
                weight, means, roots = (
                    np.stack([getattr(side, name)[sample] for side in (self, other)])
                    for name in ("weight", "mean", "root")
                )
                mean[sample], root[sample] = _combine(weight, means, roots)
            else:
                mean[sample], root[sample] = other.mean[sample], other.root[sample]
        return Moments(self.count + other.count, self.weight + other.weight, mean, root)

    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the root of all samples as one."""
        present = self.count > 0
        return _combine(self.weight[present], self.mean[present], self.root[present])


def triangle(matrix: np.ndarray) -> np.ndarray:
    """The square upper-triangular factor of a Householder QR."""
    rows, columns = matrix.shape
    packed = lapack.dgeqrf(matrix, lwork=32 * columns)[0][:columns]
    return np.triu(packed if rows >= columns else np.vstack([packed, np.zeros((columns - rows, columns))]))


def _origin(rows: Rows, index: Index) -> np.ndarray:
    """A point near the mean, which a constant column meets exactly."""
    head = np.column_stack([rows.exog_at(index)[:64], rows.endog[index][:64]])
    return head[0] + (head - head[0]).mean(axis=0)


def _shifted(rows: Rows, pieces: list[Index], origin: np.ndarray) -> Iterator[np.ndarray]:
    """Blocks of ``[1, exog, endog]`` about the origin, scaled by the roots of their weights."""
    by_column = isinstance(pieces[0], slice) and not rows.exog.flags.c_contiguous
    buffer = np.empty((len(rows.endog[pieces[0]]), len(origin) + 1), order="F" if by_column else "C")
    for index in pieces:
        endog = rows.endog[index]
        block = buffer[: len(endog)]
        block[:, 0] = 1.0
        np.subtract(rows.exog_at(index), origin[:-1], out=block[:, 1:-1])
        np.subtract(endog, origin[-1], out=block[:, -1])
        if rows.weights is not None:
            block *= np.sqrt(rows.weights[index])[:, None]
        yield block


def _by_cholesky(rows: Rows, pieces: list[Index], origin: np.ndarray) -> np.ndarray | None:
    gram = np.zeros((len(origin) + 1,) * 2)
    for block in _shifted(rows, pieces, origin):
        gram += block.T @ block
    norms = np.sqrt(gram.diagonal())
    divisors = np.where(norms > 0, norms, 1.0)
    gram /= np.outer(divisors, divisors)
    np.fill_diagonal(gram, 1.0)
    factor, failed = lapack.dpotrf(gram)
    return None if failed or factor.diagonal().min() ** 2 < _SAFE_PIVOT else factor * norms


def _combine(weight: np.ndarray, mean: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = mean[0] + weight @ (mean - mean[0]) / weight.sum()
    between = np.sqrt(weight)[:, None] * (mean - centre)
    within = root.reshape(-1, root.shape[-1])
    return centre, triangle(np.vstack([within[within.any(axis=1)], between]))
