"""Standardised coordinates, in which every estimator works."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from causalstats.data.layout import Layout
from causalstats.data.moments import Moments, triangle
from causalstats.data.rows import Index, Rows
from causalstats.exceptions import DataError
from causalstats.likelihoods import Likelihood

_COLLINEAR = 1e-11  # The share of a column's spread that earlier columns may leave unexplained, and still span it.
_ILL_CONDITIONED = 1e-7  # Between the two, too few digits survive to fit the column, and too many to drop it.
_SINGLE, _SUSPECT = 1e-7, 1e-4  # What rounding to float32 leaves of a column's size, and at most of its spread.
_EXTREME = 1e100


@dataclass(frozen=True, eq=False)
class Basis:
    """Each kept column, and a Gaussian outcome, has mean square 1; with an intercept, also mean 0.

    Attributes
    ----------
    kept : (k,) positions in the layout; a column that the intercept and earlier columns span is left out
    centre, scale : (k + 1,) of the kept columns, then the outcome
    intercept : its position among the kept columns, or None
    aliased : (columns,) whether a column takes part in an exact dependence, dropped or not
    outputs : the number of linear predictors
    likelihood, outcome_size : the design's, and the root mean square of its outcome, if there are rows
    """

    kept: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    intercept: int | None
    aliased: np.ndarray
    outputs: int
    likelihood: Likelihood | None = None
    outcome_size: float = 1.0

    @classmethod
    def of(cls, moments: Moments, layout: Layout, single: Callable[[], np.ndarray]) -> Basis:
        """``single`` reads the rows, to say which columns were rounded to float32; it is seldom called."""
        _refuse_extreme(moments, layout)
        mean, root = moments.pooled()
        root, constant = root / np.sqrt(moments.weight.sum()), layout.intercept
        if np.linalg.norm(root[:, -1]) <= 1e-15 * abs(mean[-1]):
            raise DataError(f"The outcome {layout.outcome!r} is constant, so there is nothing to explain.")
        if constant is None:
            centre, root = np.zeros_like(mean), triangle(np.vstack([mean, root]))
        else:
            centre = mean.copy()
            root[:, constant], centre[constant] = 0.0, 0.0
            root = triangle(np.vstack([mean - centre, root]))
        scale = np.linalg.norm(root, axis=0)
        spread = np.where(scale > 0, scale, 1.0)[:-1]
        # A huge offset costs digits of the spread, and so loosens what "exactly" can mean.
        tolerance = np.maximum(_COLLINEAR, 4e-16 * np.abs(centre[:-1]) / spread)
        kept, left, aliased = independent_columns(root[:, :-1] / spread, tolerance)
        if not kept.size:
            raise DataError("Every column is zero, so there is nothing to estimate.")
        if left.min() < _SUSPECT and (rounded := single()).any():
            rounding = np.minimum(_SINGLE * np.hypot(centre[:-1] / spread, 1.0), _SUSPECT)
            kept, left, aliased = independent_columns(root[:, :-1] / spread, np.where(rounded, rounding, tolerance))
        if left.min() < _ILL_CONDITIONED:
            raise DataError(
                f"The design is ill-conditioned: the other columns explain all but {left.min():.0e} of "
                f"{layout.names[kept[left.argmin()]]!r}. Drop it, or centre the variables before raising them to "
                "powers, as poly() does."
            )
        size = float(np.hypot(centre[-1], scale[-1]))
        if not layout.likelihood.least_squares:
            centre[-1], scale[-1] = 0.0, 1.0
        if constant is not None:
            scale[constant] = mean[constant]
        chosen = np.append(kept, -1)
        position = None if constant is None else int(np.searchsorted(kept, constant))
        return cls(kept, centre[chosen], scale[chosen], position, aliased, layout.outputs, layout.likelihood, size)

    def standardise(self, rows: Rows, index: Index = slice(None), columns: Index = slice(None)) -> np.ndarray:
        """Some of the kept columns of some rows, as a new array."""
        block = rows.exog[index]
        wanted = self.kept[columns]
        if not np.array_equal(wanted, np.arange(block.shape[1])):
            block = block.take(wanted, axis=1) if block.flags.c_contiguous else block[:, wanted]  # The quicker of each.
        block = block - self.centre[:-1][columns]
        block *= 1 / self.scale[:-1][columns]
        return block

    def outcome(self, rows: Rows, index: Index = slice(None)) -> np.ndarray:
        """The outcome of some rows."""
        return (rows.endog[index] - self.centre[-1]) / self.scale[-1]

    def roots(self, moments: Moments) -> np.ndarray:
        """For each sample, a few rows with the cross-products of its standardised ``[exog, endog]``."""
        chosen = slice(None) if len(self.kept) == len(self.aliased) else np.append(self.kept, -1)
        means = np.sqrt(moments.weight)[:, None] * moments.means_about(self.centre, chosen)
        return np.concatenate([means[:, None, :], moments.root[:, :, chosen]], axis=1) / self.scale

    @cached_property
    def matrix(self) -> np.ndarray:
        """(columns, k): coefficients in the caller's units are ``matrix @ standardised + offset``."""
        matrix = np.zeros((len(self.aliased), len(self.kept)))
        slopes = self.scale[-1] / self.scale[:-1]
        matrix[self.kept, np.arange(len(self.kept))] = slopes
        if self.intercept is not None:
            matrix[self.kept[self.intercept]] -= slopes * self.centre[:-1] / self.scale[self.intercept]
        return matrix

    @cached_property
    def offset(self) -> np.ndarray:
        offset = np.zeros(len(self.aliased))
        if self.intercept is not None:
            offset[self.kept[self.intercept]] = self.centre[-1] / self.scale[self.intercept]
        return offset

    def to_params(self, standardised: np.ndarray, columns: Index = slice(None)) -> np.ndarray:
        """Coefficients (..., outputs, k) on some kept columns, as (..., outputs * columns) in the caller's units.

        Every other column gets exactly 0.
        """
        return (standardised @ self.matrix[:, columns].T + self.offset).reshape(*standardised.shape[:-2], -1)

    def from_params(self, params: np.ndarray) -> np.ndarray:
        """The inverse of ``to_params`` for one vector: (outputs, k)."""
        shifted = params.reshape(-1, len(self.aliased)) - self.offset
        return np.linalg.solve(self.matrix[self.kept], shifted[:, self.kept].T).T

    def to_covariance(self, standardised: np.ndarray, columns: Index = slice(None)) -> np.ndarray:
        """The covariance that goes with ``to_params``, with NaN for every coefficient that was held at 0."""
        matrix = self.matrix[:, columns]
        if self.outputs > 1:
            matrix = np.kron(np.eye(self.outputs), matrix)
        held = np.count_nonzero(matrix, axis=1) == 0
        return np.where(held[:, None] | held, np.nan, matrix @ standardised @ matrix.T)


def _refuse_extreme(moments: Moments, layout: Layout) -> None:
    """Raise for a column whose squares would overflow, or vanish."""
    size = np.maximum(np.abs(moments.mean).max(axis=0), np.abs(np.diagonal(moments.root, 0, 1, 2)).max(axis=0))
    if (extreme := ~(size < _EXTREME) | ((size > 0) & (size < 1 / _EXTREME))).any():
        name = (*layout.names, layout.outcome)[extreme.argmax()]
        raise DataError(f"The values of {name!r} are past the limits of 1e-100 and 1e100 in size; change its unit.")


def independent_columns(
    root: np.ndarray, tolerance: np.ndarray | float = _COLLINEAR
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Go through columns of length 1 or 0 from left to right, and leave out each that the earlier ones span.

    Returns the positions kept, the length that the earlier columns leave of each of them, and a mask of all columns
    that take part in a dependence.
    """
    width = root.shape[1]
    kept, aliased = np.arange(width), np.zeros(width, dtype=bool)
    factor, tolerances = triangle(root), np.broadcast_to(tolerance, width)
    while True:
        left = np.abs(factor.diagonal())
        for at in np.flatnonzero(left <= 100 * np.maximum.accumulate(tolerances[kept])):
            shares = np.abs(linalg.solve_triangular(factor[:at, :at], factor[:at, at])) if at else np.zeros(0)
            if left[at] <= max(
                tolerances[kept[at]], np.max(np.minimum(shares, 100) * tolerances[kept[:at]], initial=0)
            ):
                break
        else:
            return kept, left, aliased
        aliased[kept[at]] = True
        aliased[kept[:at][shares > 1e-6]] = True
        kept = np.delete(kept, at)
        if not kept.size:
            return kept, left[:0], aliased
        factor = linalg.qr_delete(np.eye(width), factor, at, which="col", check_finite=False)[1]
