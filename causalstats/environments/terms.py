"""The terms of a design that a selection may leave out, and the columns that it must keep."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.data import Design


@dataclass(frozen=True, eq=False)
class Terms:
    """Columns are counted among the ``width`` that the design's basis keeps. A set of terms is a mask, (..., m).

    Attributes
    ----------
    names, groups : each free term's name and columns
    forced : the intercept, the exogenous columns, and the main effects of any exogenous interaction
    needs : (m, m) whether a term is a product or a power of another, without which a column's origin would matter
    derived : (m,) whether it is a function of the terms that it needs, and so no effect of the outcome unless one is
    prices : (m,) what each term must take off the deviance to be worth keeping: the extended BIC
    """

    names: tuple[str, ...]
    groups: tuple[np.ndarray, ...]
    forced: np.ndarray
    width: int
    needs: np.ndarray
    derived: np.ndarray
    prices: np.ndarray

    @classmethod
    def of(cls, design: Design, exogenous: tuple[int, ...]) -> Terms:
        """``exogenous`` counts columns in the layout."""
        layout, kept = design.layout, design.basis.kept.tolist()
        lower, known = layout.lower_terms(), {*exogenous, layout.intercept}
        for name, others in lower.items():
            if known.intersection(layout.terms.get(name, ())):
                known.update(column for other in others for column in layout.terms.get(other, ()))
        free = {column: at for at, column in enumerate(kept) if column not in known}
        found = {name: [free[column] for column in own if column in free] for name, own in layout.terms.items()}
        groups = {name: np.array(own) for name, own in found.items() if own}
        needs = np.zeros((len(groups), len(groups)), dtype=bool)
        for row, name in zip(needs, groups, strict=True):
            if name in lower:
                row[:] = [other in lower[name] for other in groups]
        sizes = np.array([len(own) for own in groups.values()]) * layout.outputs
        prices = sizes * np.log(design.nobs) + 2 * np.log(max(len(groups), 1))
        forced = np.flatnonzero([column in known for column in kept])
        return cls(
            tuple(groups),
            tuple(groups.values()),
            forced,
            len(kept),
            needs,
            np.isin(list(groups), layout.derived_terms()),
            prices,
        )

    def __len__(self) -> int:
        return len(self.names)

    def mask(self, members: np.ndarray) -> np.ndarray:
        """(..., width): the forced columns and those of a set's terms."""
        return np.concatenate([members, np.ones((*members.shape[:-1], 1), dtype=bool)], axis=-1)[..., self._owners]

    def columns(self, members: np.ndarray) -> np.ndarray:
        """The same as positions, for one set."""
        return np.flatnonzero(self.mask(members))

    def with_lower(self, members: np.ndarray) -> np.ndarray:
        """A set with the terms that it needs."""
        return members | members[..., self._products] @ self.needs[self._products]

    def with_higher(self, members: np.ndarray) -> np.ndarray:
        """A set with the terms that need it."""
        return members | self.needing(members)

    def needing(self, members: np.ndarray) -> np.ndarray:
        """The products and powers of a set's terms."""
        found = np.zeros(members.shape, dtype=bool)
        if self._products.size:
            found[..., self._products] = members @ self.needs[self._products].T
        return found

    @cached_property
    def leaving(self) -> np.ndarray:
        """(width, m): the columns that leave with each term, which are its own and those of its products and powers."""
        return (self.mask(self.with_higher(np.eye(len(self), dtype=bool))) & self._free).T

    @cached_property
    def together(self) -> tuple[np.ndarray, ...]:
        """The pairs of columns that leave together, each column with itself included."""
        return np.nonzero(1.0 * self.leaving @ self.leaving.T)

    @cached_property
    def slots(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The s columns that leave with one term or another: which column, whose (s, m), and whether it is its own."""
        term, column = np.nonzero(self.leaving.T)
        return column, term[:, None] == np.arange(len(self)), self._owners[column] == term

    @cached_property
    def _products(self) -> np.ndarray:
        return np.flatnonzero(self.needs.any(axis=1))

    @cached_property
    def _owners(self) -> np.ndarray:
        """(width,): each column's term, or m if it is forced."""
        owners = np.full(self.width, len(self))
        for term, own in enumerate(self.groups):
            owners[own] = term
        return owners

    @property
    def _free(self) -> np.ndarray:
        return self._owners < len(self)
