"""The mean and the variance of an HC2 or CR2 variance estimate, from the units that have more than slight leverage.

In the working model rows are independent, with the variances that the weights and the family give them, apart from a
shift that the rows of a cluster share (Imbens and Kolesár 2016). The estimated variance of a contrast is then a
quadratic form with some matrix G, which has a row and a column for each unit. G is a diagonal plus a part of low rank,
and is never built.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalstats.inference.leverage import FULL, Axes, inflation
from causalstats.solvers.sums import sums_by, weighted_products

_MOST_LEVELS = 128  # Those of the most influential units count. With more in play, every df is large.
_MOST_ROWS = 2048  # Of a hat matrix that is built. Past it, the rows of least leverage are paired only with themselves.


@dataclass(frozen=True, eq=False)
class Shifts:
    """What each cluster's shared shift, of one standard deviation, adds to the whitened scores.

    Attributes
    ----------
    slopes, levels : (clusters, size), and sparse (clusters, levels)
    influential : (clusters,) a mask
    along : (axes,) the influential clusters' shifts, as multiples of their axes
    """

    slopes: np.ndarray
    levels: Any
    influential: np.ndarray
    along: np.ndarray


@dataclass(frozen=True, eq=False)
class Influential:
    """The units that have more than slight leverage.

    Attributes
    ----------
    axes : their first ``size`` entries are the coefficients', and the rest those of the levels that a unit touches
    copies : (units,) how many identical units each stands for
    levels : (units, width - size) which levels those are, or -1
    shifts : None if the rows share nothing
    """

    axes: Axes
    copies: np.ndarray
    levels: np.ndarray
    shifts: Shifts | None = None

    @property
    def size(self) -> int:
        return self.axes.vectors.shape[1] - self.levels.shape[1]

    @property
    def width(self) -> int:
        """The number of coefficients and of the levels that count."""
        return self.size + len(self._counted)

    @property
    def blind(self) -> np.ndarray:
        """(axes, size): the directions that one unit alone determines."""
        return self.axes.vectors[self.axes.leverages >= FULL, : self.size]

    def traces(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``trace(G)``, and these units' part of ``trace(G @ G)``, for the contrast ``directions @ x``.

        They are forms in x, of shapes (m, m) and (m * m, m * m) for whitened directions (size, m).
        """
        units, count, depth = self.axes.units, len(self.copies), directions.shape[1]
        along = self.axes.vectors[:, : self.size] @ directions
        raised, seen = along * self._inflation[:, None], along * (self._inflation > 0)[:, None]
        # Off the diagonal, G[g, h] = left[g] @ right[h] + right[g] @ left[h].
        right = self._placed(np.stack([sums_by(units, self.axes.vectors, count, own) for own in raised.T], axis=2))
        left, diagonal = -right / 2, sums_by(units, seen[:, :, None] * seen[:, None], count)
        others = directions.T @ directions - along.T * self.copies[units] @ along
        if self.shifts is not None:
            own, products, slight = self._shift_moments
            direct = sums_by(units, raised, count, self.shifts.along)
            shifted = np.tensordot(right, products / 2, (1, 0)).mT - own[:, :, None] * direct[:, None]
            diagonal = diagonal + direct[:, :, None] * direct[:, None] + 2 * shifted.mT @ right
            left, others = left + shifted, others + directions.T @ slight @ directions

        def over_units(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.tensordot(first * self.copies[:, None, None], second, (0, 0))

        mixed, low_rank = over_units(left, right), 2 * left.mT @ right
        squares = 2 * np.tensordot(over_units(left, left), over_units(right, right), ((0, 2), (0, 2)))
        squares += 2 * np.tensordot(mixed, mixed, ((0, 2), (2, 0)))
        squares += over_units(diagonal, diagonal) - over_units(low_rank, low_rank)
        return np.tensordot(self.copies, diagonal, 1) + others, squares.reshape(depth**2, depth**2)

    @property
    def are_rows(self) -> bool:
        """Whether each unit has one axis, and no level or shift, as a row of a plain regression has."""
        alone = len(self.axes.units) == len(self.copies) and bool(np.all(np.diff(self.axes.units) > 0))
        return alone and self.shifts is None and not self.levels.shape[1]

    def row_traces(self, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``traces`` for each of many unit ``directions`` (m, size) at once, if the units ``are_rows``."""
        vectors, seen = self.axes.vectors, self._inflation > 0
        along = (directions @ vectors.T) ** 2
        raised = along * self._inflation**2
        weighted = raised * self.copies
        # The sum over pairs of rows, through the hat matrix or through cross-products, whichever is less work.
        if min(len(vectors), _MOST_ROWS) ** 2 * sum(directions.shape) < len(vectors) * directions.size * self.size:
            most, rest = np.split(np.argsort(-self.axes.leverages), [_MOST_ROWS])
            pairs = np.vecdot(weighted[:, most] @ (vectors[most] @ vectors[most].T) ** 2, weighted[:, most])
            pairs += raised[:, rest] ** 2 @ (self.copies * self.axes.leverages**2)[rest]
        else:
            pairs = np.sum(weighted_products(weighted, vectors) ** 2, axis=(1, 2))
        squares = pairs + (along**2 * seen - (raised * self.axes.leverages) ** 2) @ self.copies
        return 1 - along @ (self.copies * ~seen), squares

    @cached_property
    def _inflation(self) -> np.ndarray:
        return inflation(self.axes.leverages, 0.5)

    @cached_property
    def _counted(self) -> pd.Index:
        slopes = self.axes.vectors[:, : self.size]
        leverages = np.bincount(self.axes.units, np.einsum("ni,ni->n", slopes, slopes), len(self.copies))
        levels = self.levels[np.argsort(-leverages, kind="stable")]
        return pd.Index(pd.unique(levels[levels >= 0])[:_MOST_LEVELS])

    @cached_property
    def _places(self) -> np.ndarray:
        return self._counted.get_indexer(self.levels.ravel()).reshape(self.levels.shape)

    def _placed(self, values: np.ndarray) -> np.ndarray:
        """From (units, size + a unit's own levels, m) to (units, width, m)."""
        if not self.levels.shape[1]:
            return values
        placed, (unit, slot) = np.zeros((len(values), self.width, values.shape[2])), np.nonzero(self._places >= 0)
        placed[:, : self.size] = values[:, : self.size]
        placed[unit, self.size + self._places[unit, slot]] = values[unit, self.size + slot]
        return placed

    @cached_property
    def _shift_moments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """These units' shifts, the cross-products of all clusters' shifts, and those of the others' on the slopes."""
        assert self.shifts is not None
        slopes, levels = self.shifts.slopes, self.shifts.levels[:, self._counted.to_numpy()]
        own, mixed = (
            np.hstack([slopes[self.shifts.influential], levels[self.shifts.influential].toarray()]),
            levels.T @ slopes,
        )
        products = np.block([[slopes.T @ slopes, mixed.T], [mixed, (levels.T @ levels).toarray()]])
        return own, products, (products - own.T @ own)[: self.size, : self.size]
