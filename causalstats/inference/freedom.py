"""The degrees of freedom of any contrast, by Satterthwaite's rule as Bell and McCaffrey (2002) apply it."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from causalstats.inference.influential import Influential

_UNSEEN = 1e-6  # The share of a contrast's variance that may lie along axes of full leverage.
_PAIRS = 200  # Of a long hypothesis, this many pairs of constraints are looked at.
_SAVED_SIZE = 20  # The polynomial of this many coefficients has 8,855 terms.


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
    quadratic, quartic : what stands in for them: their two traces as polynomials in the whitened direction
    each : failing those, each parameter's df. A contrast then gets the least among those of its parameters.
    other : where rows are clustered in two ways, the second's. A contrast gets the lesser df.
    """

    directions: np.ndarray
    blind: np.ndarray
    most: float
    coordinates: np.ndarray
    slight: np.ndarray
    influential: Influential | None = None
    quadratic: np.ndarray | None = None
    quartic: np.ndarray | None = None
    each: np.ndarray | None = None
    other: Freedom | None = None

    def __call__(self, contrasts: np.ndarray) -> np.ndarray:
        """(m,) for contrasts (m, p)."""
        seen, df = self.sees(contrasts), np.full(len(contrasts), np.nan)
        if self.each is not None:
            df[seen] = np.fmin.reduce(np.where(contrasts[seen] != 0, self.each, self.most), axis=1, initial=self.most)
            return df
        shares = _unit(contrasts[seen] @ self.coordinates) ** 2 @ self.slight
        directions = _unit(contrasts[seen] @ self.directions)
        if self.influential is not None and self.influential.are_rows:
            traces, squares = self.influential.row_traces(directions)
            shares += np.maximum(squares, 0.0) / np.maximum(traces, 1e-100) ** 2
        elif self.influential is not None or self.quartic is not None:
            shares += [self._share(own) if own.any() else 0.0 for own in directions]
        with np.errstate(divide="ignore"):
            df[seen] = np.clip(1 / np.maximum(shares, 0.0), 1.0, self.most).round(7)  # The same from a file.
        return df if self.other is None else np.minimum(df, self.other(contrasts))

    def sees(self, contrasts: np.ndarray) -> np.ndarray:
        """(m,): whether the residuals show each contrast's error."""
        if not self.blind.size:
            return np.ones(len(contrasts), dtype=bool)
        return np.sum((_unit(contrasts @ self.directions) @ self.blind.T) ** 2, axis=1) < _UNSEEN

    def of(self, matrix: np.ndarray) -> Freedom:
        """The same for the parameters ``matrix @ these``."""
        each = None if self.each is None else self(matrix)
        moved: Any = {"directions": matrix @ self.directions, "coordinates": matrix @ self.coordinates}
        return replace(self, **moved, each=each, other=self.other and self.other.of(matrix))

    def with_other(self, other: Freedom | None) -> Freedom:
        """``other`` has the same whitened coordinates."""
        assert other is not None
        blind = np.vstack([self.blind, other.blind])
        return replace(self, blind=blind, other=replace(other, blind=blind))

    def for_normal_tests(self) -> Freedom:
        """Only the blind directions matter to those."""
        return replace(self, most=np.inf, slight=0 * self.slight, influential=None)

    def joint(self, contrasts: np.ndarray) -> float:
        """The df of the Wishart law that stands in for the covariance of several contrasts, in Hotelling's test.

        It is the harmonic mean of the df over all directions that they span, which is exact for a Wishart matrix. The
        inverse df is nearly a quartic, so the axes and the diagonals between them give that mean.
        """
        if not self.sees(contrasts).all():
            return np.nan
        if self.other is not None:
            return min(replace(self, other=None).joint(contrasts), self.other.joint(contrasts))
        if np.isinf(self.most) or self.each is not None:
            return float(self(contrasts).min())
        whitened = contrasts @ self.directions
        lengths = np.maximum(np.linalg.norm(whitened, axis=1, keepdims=True), 1e-300)
        left, values, _ = np.linalg.svd(whitened / lengths, full_matrices=False)
        rank = int(np.sum(values > 1e-7))
        if not rank:
            return self.most
        axes = (left[:, :rank] / values[:rank]).T @ (contrasts / lengths)
        pairs = list(combinations(axes, 2))
        diagonals = [first + sign * second for first, second in pairs[:: len(pairs) // _PAIRS + 1] for sign in (1, -1)]
        inverses = 1 / self(np.array([*axes, *diagonals]))
        between = inverses[rank:].mean() if pairs else 0.0
        return float(
            (rank + 2) / max((4 - rank) * inverses[:rank].mean() + 2 * (rank - 1) * between, (rank + 2) / self.most)
        )

    def without_units(self) -> Freedom:
        """The same from sums over units alone, for a file."""
        if self.other is not None:
            return replace(replace(self, other=None).without_units(), other=self.other.without_units())
        if self.influential is None:
            return self
        if (size := self.influential.size) > _SAVED_SIZE:
            return replace(self, influential=None, each=self(np.eye(len(self.directions))))
        quadratic, squares = self.influential.traces(np.eye(size))
        quartic = np.bincount(monomials(size)[1], squares.ravel())
        return replace(self, influential=None, quadratic=quadratic, quartic=quartic)

    def _share(self, direction: np.ndarray) -> float:
        """The influential units' part of the inverse df."""
        if self.influential is not None:
            trace, squares = (own.item() for own in self.influential.traces(direction[:, None]))
        else:
            trace = direction @ self.quadratic @ direction
            squares = direction[monomials(len(direction))[0]].prod(axis=1) @ self.quartic
        return max(squares, 0.0) / max(trace, 1e-100) ** 2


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
