"""Each term and the outcome as a pair of numbers, given the other terms of a set.

Everything here is a vector of weights on a scatter's q variables, with one column for each of m terms: (R, q, m).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.terms import Terms

CACHE_CELLS = 2**17
_RIDGE = 1e-11  # Per observation. It stands in for the spread of a column that is constant within environments.


@dataclass(frozen=True, eq=False)
class Others:
    """Regressions, one for each term, on the columns of a set other than that term's.

    A term leaves with the products and powers that need it, since those would give it away.

    Attributes
    ----------
    products : (R, q, q) the cross-products that the regressions minimise
    members, held : (R, m) and (R, q), whether each term and each variable is in the set
    """

    terms: Terms
    products: np.ndarray
    members: np.ndarray
    held: np.ndarray
    ridge: np.ndarray

    @classmethod
    def of(cls, terms: Terms, scatter: Scatter, members: np.ndarray, own_levels: bool) -> Others:
        products = scatter.pooled_within if own_levels else scatter.total
        ridge = _RIDGE * scatter.masses.sum(axis=1)
        held = np.ones((len(members), products.shape[1]), dtype=bool)
        held[:, : terms.width], held[:, -scatter.outputs :] = terms.mask(members), False
        return cls(terms, products + ridge[:, None, None] * np.eye(held.shape[1]), members, held, ridge)

    @cached_property
    def inverse(self) -> np.ndarray:
        """(R, q, q): of the set's cross-products, with 0 for the other variables."""
        both = self.held[:, :, None] & self.held[:, None, :]
        return np.linalg.inv(np.where(both, self.products, np.eye(both.shape[1]))) * both

    @cached_property
    def _fit(self) -> np.ndarray:
        """(R, q, q): each variable's fit from the set."""
        return self.inverse @ self.products

    @cached_property
    def constant(self) -> np.ndarray:
        """(R,): how many combinations of the set's columns do not vary."""
        return self.ridge * np.einsum("rii->r", self.inverse)

    def fitted(self, vectors: np.ndarray) -> np.ndarray:
        """The fits of some vectors from the whole set."""
        return self._fit @ vectors

    def explained(self, vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each term explains of its vector beyond the other terms, and ``products`` times that."""
        spans, moved, inverse = self._spans
        if self._simple:
            loadings = (inverse * dot(moved, vectors))[..., None, :]
            return spans * loadings, moved * loadings
        loadings = inverse @ (moved.mT @ vectors * self.terms.slots[1])
        return spans @ loadings, moved @ loadings

    def left(self, outcome: np.ndarray, term: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sums of squares (2, R, m) of what the other terms leave of a pair, and their products (R, m)."""
        ridge, inside, residual = self.ridge[:, None, None], self.members[:, None], outcome - self.fitted(outcome)
        (explained, moved_explained), (z, moved_z) = self.explained(outcome), self.explained(term)
        y, moved_z = residual + inside * explained, moved_z - ridge * z
        moved_y = self.products @ residual + inside * moved_explained - ridge * y
        return np.array([dot(y, moved_y), dot(z, moved_z)]), dot(y, moved_z)

    @property
    def _simple(self) -> bool:
        """Whether every term is one column that leaves alone, so that the matrices between slots are diagonal."""
        return len(self.terms.slots[0]) == len(self.terms)

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals of every term's columns, their products with the variables, and their inverse products."""
        columns, belongs, own = self.terms.slots
        owners = np.nonzero(belongs)[1]
        left = np.eye(self.inverse.shape[1])[:, columns] - self._fit.take(columns, axis=2)
        spans = np.where(self.members[:, None, owners], self.inverse.take(columns, axis=2), left * own)
        moved = self.products @ spans
        if self._simple:
            return spans, moved, 1 / dot(spans, moved)
        gram = spans.mT @ moved * (owners[:, None] == owners)
        return spans, moved, np.linalg.inv(gram + np.eye(len(columns)) * ~spans.any(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The term z and the outcome y, each with unit spread, split into what the other terms fit and what they leave.

    A term with several columns is represented by their fitted contribution to the outcome, and an outcome with several
    classes by the combination of them that the term predicts best.

    Attributes
    ----------
    outcome, residual : (R, q, m), or (R, q, 1) if they are the same for every term: y, and what the whole set leaves
    term, term_left : (R, q, m) z, and what the other terms leave of it
    slope : (R, 1, m) how much of the latter the set's fit of y holds, which is 0 for a term outside the set
    """

    terms: Terms
    outcome: np.ndarray
    residual: np.ndarray
    term: np.ndarray
    term_left: np.ndarray
    slope: np.ndarray

    @classmethod
    def of(cls, scatter: Scatter, others: Others) -> Pairs:
        terms, size, inside = others.terms, scatter.total.shape[1], others.members[:, None]
        y = np.eye(size)[-scatter.outputs :, None, :, None]
        residual, z_left = y - others.fitted(y), others.explained(y)[0]
        if scatter.outputs == 1:
            y, residual, z_left = y[0], residual[0], z_left[0]
        else:
            mixture = _canonical(others.products, z_left, residual + inside * z_left)
            y, residual, z_left = (np.sum(own * mixture, axis=0) for own in (y, residual, z_left))
        its_columns = np.zeros((size, len(terms)), dtype=bool)
        its_columns[: terms.width] = terms.leaving
        z = z_left * (its_columns & (inside | ~others.held[..., None]))
        squares = dot(y, scatter.total @ y), term_squares(terms, scatter.total[:, None], z)[:, 0]
        y_spread, z_spread = (np.sqrt(np.maximum(own, 1e-300))[:, None] for own in squares)
        slope = inside * z_spread / y_spread
        return cls(terms, y / y_spread, residual / y_spread, z / z_spread, z_left / z_spread, slope)

    @cached_property
    def left(self) -> np.ndarray:
        """(2, R, q, m): what the other terms leave of y and of z."""
        return np.array([self.residual + self.slope * self.term_left, self.term_left])

    @cached_property
    def fitted(self) -> np.ndarray:
        """(2, R, q, m): their fits from the other terms."""
        return np.array([self.outcome - self.left[0], self.term - self.term_left])

    def products(self, within: np.ndarray) -> np.ndarray:
        """(9, R, E, m): the products of the pair's parts under each environment's cross-products.

        With y and z for the residuals, and Y and Z for the fits, they are yy, zz, yz, ZZ, YY, yZ, zY, zZ and yY.
        """
        (count, size), (sets, terms) = within.shape[1:3], self.slope.shape[::2]
        # Later arithmetic is quickest if the longer of the last two axes is the contiguous one.
        found = np.empty((9, sets, terms, count)).mT if count > terms else np.empty((9, sets, count, terms))
        step = max(CACHE_CELLS // max(sets * size * terms, 1), 4)
        for start in range(0, count, step):
            for target, values in zip(found, self._products(within[:, start : start + step]), strict=True):
                target[:, start : start + step] = values
        return found

    def _products(self, within: np.ndarray) -> tuple[np.ndarray, ...]:
        """Only Z takes a product of whole matrices, since the term has few columns and the set's fit serves all terms.

        With the set's residual r and fit f, y is ``r + slope * z`` and Y is ``f - slope * z``.
        """
        r, f, z, slope = self.residual, self.outcome - self.residual, self.term_left, self.slope
        fit = self.term - z
        on_r, on_f, on_fit = (_moved(within, own) for own in (r, f, fit))
        rr, rf, rz, r_fit = (_each(on_r, own) for own in (r, f, z, fit))
        ff, fz, fit_fit, z_fit = _each(on_f, f), _each(on_f, z), _each(on_fit, fit), _each(on_fit, z)
        zz = term_squares(self.terms, within, self.term) - 2 * z_fit - fit_fit
        yz, z_other = rz + slope * zz, fz - slope * zz
        yy, other_other = rr + slope * (rz + yz), ff - slope * (fz + z_other)
        return yy, zz, yz, fit_fit, other_other, r_fit + slope * z_fit, z_other, z_fit, rf + slope * (fz - yz)


def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(..., m): the product of each term's two vectors."""
    return np.einsum("...qm,...qm->...m", left, right)


def term_squares(terms: Terms, products: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(R, E, m): the squares under ``products`` (R, E, q, q) of vectors that hold only their own terms' slots."""
    first, second = terms.together
    return products[:, :, first, second] @ (vectors[:, first] * vectors[:, second])


def _moved(within: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """``within @ vectors[:, None]``, as one product for all environments."""
    count, size = within.shape[1:3]
    return (within.reshape(-1, count * size, size) @ vectors).reshape(len(vectors), count, size, -1)


def _each(moved: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return moved[..., 0] @ vectors if moved.shape[-1] == 1 else np.einsum("reqm,rqm->rem", moved, vectors)


def _canonical(products: np.ndarray, explained: np.ndarray, left: np.ndarray) -> np.ndarray:
    """(outputs, R, 1, m): the combination of the outcome's variables of which each term explains the most."""
    part, whole = (own.transpose(1, 3, 0, 2) @ (products @ own).transpose(1, 3, 2, 0) for own in (explained, left))
    whiten = np.linalg.inv(np.linalg.cholesky(whole))
    best = whiten.mT @ np.linalg.eigh(whiten @ part @ whiten.mT)[1][..., -1:]
    return best.transpose(2, 0, 3, 1)
