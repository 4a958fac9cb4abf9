"""Bell and McCaffrey's (2002) degrees of freedom, for any contrast.

Were the rows independent, with the variances that the weights and the family give them, the HC2 or CR2 variance of a
contrast would be a quadratic form with some matrix G. Its degrees of freedom are ``trace(G) ** 2 / trace(G @ G)``.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from causalstats.inference.leverage import FULL, Axes, inflation
from causalstats.solvers.sums import sums_by

_UNSEEN = 1e-6  # The share of a contrast's variance that may lie along axes of full leverage.
_SAVED_SIZE, _SAVED_CELLS = 20, 20_000_000


@dataclass(frozen=True, eq=False)
class Influential:
    """The units that have more than slight leverage.

    Attributes
    ----------
    axes : their first ``size`` entries are the coefficients', and the rest those of the levels that a unit touches
    copies : (units,) how many identical units each stands for
    levels : (units, width - size) which levels those are
    """

    axes: Axes
    copies: np.ndarray
    levels: np.ndarray

    @property
    def size(self) -> int:
        return self.axes.vectors.shape[1] - self.levels.shape[1]

    @property
    def blind(self) -> np.ndarray:
        """(axes, size): the directions that one unit alone determines."""
        return self.axes.vectors[self.axes.leverages >= FULL, : self.size]

    def squares(self, direction: np.ndarray) -> float:
        """Their part of ``trace(G @ G)``, for a contrast with this whitened direction."""
        units, vectors, count = self.axes.units, self.axes.vectors, len(self.copies)
        along = vectors[:, : self.size] @ direction
        diagonal = np.bincount(units, along**2 * (self._inflation > 0), count)
        shared = sums_by(units, vectors, count, along * self._inflation)
        placed = self._placed(shared[:, :, None])
        between = ((placed.T @ placed) ** 2).sum() - self.copies @ np.sum(shared**2, axis=1) ** 2
        return float(self.copies @ diagonal**2 + max(between, 0.0))

    def polynomial(self) -> np.ndarray | None:
        """``squares`` as the coefficients of a quartic in the direction, unless they would be too many."""
        (count, slots), size, vectors = self.levels.shape, self.size, self.axes.vectors
        width = size + int(self.levels.max(initial=-1)) + 1
        if size > _SAVED_SIZE or min(count * (size + slots) ** 2, width**2) * size**2 > _SAVED_CELLS:
            return None
        products = vectors[:, :, None] * vectors[:, None, :size]
        diagonal = sums_by(self.axes.units, products[:, :size], count, 1.0 * (self._inflation > 0))
        shared = sums_by(self.axes.units, products, count, self._inflation)
        placed = self._placed(shared)
        pairs = sparse.coo_array(placed.T @ placed)
        (a, i), (b, j) = np.divmod(pairs.row.astype(np.int64), size), np.divmod(pairs.col, size)
        places = np.unique(a * width + b, return_inverse=True)[1]
        between = sparse.coo_array((pairs.data, (places, i * size + j)), (places.max(initial=0) + 1, size**2)).toarray()
        diagonal, own = (matrices.reshape(count, size**2) for matrices in (diagonal, shared.mT @ shared))
        tensor = diagonal.T * self.copies @ diagonal + between.T @ between - own.T * self.copies @ own
        return np.bincount(monomials(size)[1], tensor.ravel())

    @cached_property
    def _inflation(self) -> np.ndarray:
        return inflation(self.axes.leverages, 0.5)

    def _placed(self, values: np.ndarray) -> Any:
        """(units, width, m) as one row for each unit, with each level in its own columns. Copies count in squares."""
        count, width, depth = values.shape
        flat = values.reshape(count, width * depth) * np.sqrt(self.copies)[:, None]
        if not self.levels.size:
            return flat
        places = np.hstack([np.tile(np.arange(self.size), (count, 1)), self.size + self.levels])
        columns = (places[:, :, None] * depth + np.arange(depth)).ravel()
        return sparse.csr_array((flat.ravel(), columns, np.arange(count + 1) * width * depth))


@dataclass(frozen=True, eq=False)
class Freedom:
    """The degrees of freedom of each contrast of some p parameters. They are NaN where the residuals are blind.

    Attributes
    ----------
    directions : (p, size) each parameter in whitened coordinates
    blind : (axes, size) the directions that one row or cluster alone determines
    most : the number of independent units, less what the fit uses of them; infinite if tests are normal anyway
    coordinates, slight : (p, size), (size,). Units of slight leverage add ``slight`` to the inverse df of each
        standardised coefficient, and to a contrast's the mean of those, weighted by its squared coordinates.
    influential : the other units, or None if only ``blind`` matters or they were left behind on saving
    quartic, each : what stands in for them: their ``polynomial`` or, failing that, each parameter's df. A contrast
        then gets the least among those of its parameters.
    """

    directions: np.ndarray
    blind: np.ndarray
    most: float
    coordinates: np.ndarray
    slight: np.ndarray
    influential: Influential | None = None
    quartic: np.ndarray | None = None
    each: np.ndarray | None = None

    def __call__(self, contrasts: np.ndarray) -> np.ndarray:
        """(m,) for contrasts (m, p)."""
        seen, df = self.sees(contrasts), np.full(len(contrasts), np.nan)
        if self.each is not None:
            df[seen] = np.fmin.reduce(np.where(contrasts[seen] != 0, self.each, self.most), axis=1, initial=self.most)
            return df
        shares = _unit(contrasts[seen] @ self.coordinates) ** 2 @ self.slight
        directions = _unit(contrasts[seen] @ self.directions)
        if self.influential is not None:
            shares += [self.influential.squares(own) for own in directions]
        elif self.quartic is not None:
            shares += [own[monomials(len(own))[0]].prod(axis=1) @ self.quartic for own in directions]
        with np.errstate(divide="ignore"):
            df[seen] = np.clip(1 / np.maximum(shares, 0.0), 1.0, self.most)
        return df

    def sees(self, contrasts: np.ndarray) -> np.ndarray:
        """(m,): whether the residuals show each contrast's error."""
        if not self.blind.size:
            return np.ones(len(contrasts), dtype=bool)
        return np.sum((_unit(contrasts @ self.directions) @ self.blind.T) ** 2, axis=1) < _UNSEEN

    def of(self, matrix: np.ndarray) -> "Freedom":
        """The same for the parameters ``matrix @ these``."""
        each = None if self.each is None else self(matrix)
        return replace(self, directions=matrix @ self.directions, coordinates=matrix @ self.coordinates, each=each)

    def for_normal_tests(self) -> "Freedom":
        """Only the blind directions matter to those."""
        return replace(self, most=np.inf, slight=0 * self.slight, influential=None)

    def joint(self, contrasts: np.ndarray) -> float:
        """The df of the Wishart law that stands in for the covariance of several contrasts, in Hotelling's test.

        It is the harmonic mean of the df over all directions that they span, which is exact for a Wishart matrix. The
        inverse df is a quartic, so the axes and the diagonals between them give that mean.
        """
        if not self.sees(contrasts).all():
            return np.nan
        if np.isinf(self.most) or self.each is not None:
            return float(self(contrasts).min())
        whitened = contrasts @ self.directions
        lengths = np.maximum(np.linalg.norm(whitened, axis=1, keepdims=True), 1e-300)
        left, values, _ = np.linalg.svd(whitened / lengths, full_matrices=False)
        rank = int(np.sum(values > 1e-7))
        if not rank:
            return self.most
        axes = (left[:, :rank] / values[:rank]).T @ (contrasts / lengths)
        diagonals = [first + sign * second for first, second in combinations(axes, 2) for sign in (1, -1)]
        inverses = 1 / self(np.array([*axes, *diagonals]))
        return float(rank * (rank + 2) / ((4 - rank) * inverses[:rank].sum() + 2 * inverses[rank:].sum()))

    def without_units(self) -> "Freedom":
        """The same from sums over units alone, for a file."""
        if self.influential is None:
            return self
        quartic = self.influential.polynomial()
        each = self(np.eye(len(self.directions))) if quartic is None else None
        return replace(self, influential=None, quartic=quartic, each=each)


@cache
def monomials(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The factors (terms, 4) of each term of a quartic in sorted order, and the term of each entry of its tensor."""
    shape = (size,) * 4
    keys = np.ravel_multi_index(tuple(np.sort(np.indices(shape).reshape(4, -1), axis=0)), shape)
    distinct, terms = np.unique(keys, return_inverse=True)
    return np.column_stack(np.unravel_index(distinct, shape)), terms


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1.0)
