"""Each term and the outcome as a pair of numbers, given the other terms of a set.

Everything here is a vector of weights on a scatter's q variables, with one column for each of m terms: (R, q, m).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.terms import Terms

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
    def of(cls, terms: Terms, scatter: Scatter, members: np.ndarray, own_levels: bool) -> "Others":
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

    def residuals(self, vectors: np.ndarray) -> np.ndarray:
        """What each term's regression leaves of its vector."""
        return vectors - self._fit @ vectors + self.explained(vectors) * self.members[:, None]

    def explained(self, vectors: np.ndarray) -> np.ndarray:
        """What each term explains of its vector, beyond the other terms."""
        spans, moved, inverse = self._spans
        if self._simple:
            return spans * (inverse * np.einsum("...qm,...qm->...m", moved, vectors))[..., None, :]
        return spans @ (inverse @ (moved.mT @ vectors * self.terms.slots[1]))

    @property
    def _simple(self) -> bool:
        """Whether every term is one column that leaves alone, so that the matrices between slots are diagonal."""
        return len(self.terms.slots[0]) == len(self.terms)

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals of every term's columns, their products with the variables, and their inverse products."""
        columns, belongs, own = self.terms.slots
        owners = np.nonzero(belongs)[1]
        inside = self.members[:, owners]
        left = np.eye(self.inverse.shape[1])[:, columns] - self._fit[:, :, columns]
        spans = np.where(inside[:, None], self.inverse[:, :, columns], left * own)
        moved = self.products @ spans
        if self._simple:
            return spans, moved, 1 / np.einsum("rqm,rqm->rm", spans, moved)
        gram = spans.mT @ moved * (owners[:, None] == owners)
        return spans, moved, np.linalg.inv(gram + np.eye(len(columns)) * ~spans.any(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Pairs:
    """The term z and the outcome y, each with unit spread, split into what the other terms fit and what they leave.

    A term with several columns is represented by their fitted contribution to the outcome, and an outcome with several
    classes by the combination of them that the term predicts best.

    Attributes
    ----------
    left, fitted : (2, R, q, m) the residuals of y and of z, and their fits from the other terms
    """

    left: np.ndarray
    fitted: np.ndarray

    @classmethod
    def of(cls, scatter: Scatter, others: Others) -> "Pairs":
        terms, size = others.terms, scatter.total.shape[1]
        y = np.zeros((scatter.outputs, len(others.members), size, 1))
        y[np.arange(scatter.outputs), :, np.arange(-scatter.outputs, 0)] = 1.0
        z_left, y_left = others.explained(y), others.residuals(y)
        mixture = _canonical(others.products, z_left, y_left)
        y, z_left, y_left = np.broadcast_arrays(*(np.sum(own * mixture, axis=0) for own in (y, z_left, y_left)))
        columns, belongs, _ = terms.slots
        its_columns = np.zeros((size, len(terms)), dtype=bool)
        its_columns[columns, np.nonzero(belongs)[1]] = True
        whole = np.array([y, z_left * (its_columns & (others.members[:, None] | ~others.held[..., None]))])
        spreads = np.sqrt(np.maximum(form(scatter.total, whole, whole), 1e-300))[..., None, :]
        left = np.array([y_left, z_left])
        return cls(left / spreads, (whole - left) / spreads)


def form(products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(..., R, m): the cross-product of each term's two vectors."""
    return np.einsum("...qm,...qm->...m", left, products @ right)


def _canonical(products: np.ndarray, explained: np.ndarray, left: np.ndarray) -> np.ndarray | float:
    """(outputs, R, 1, m): the combination of the outcome's variables of which each term explains the most."""
    if len(left) == 1:
        return 1.0
    part, whole = (np.einsum("arqm,brqm->rmab", own, products @ own) for own in (explained, left))
    whiten = np.linalg.inv(np.linalg.cholesky(whole))
    best = whiten.mT @ np.linalg.eigh(whiten @ part @ whiten.mT)[1][..., -1:]
    return best.transpose(2, 0, 3, 1)
