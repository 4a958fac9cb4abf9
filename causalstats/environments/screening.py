"""Rough scores for very many sets of terms, from cross-products alone.

For each set, two residual sums of squares are enough: that of one fit to all environments, which gives the risk, and
the sum of those of each environment's own fit. The difference is Chow's measure of how far the set is from invariant.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalstats.environments.invariance import RIDGE, pseudo_inverse
from causalstats.environments.task import Support, Task

_CACHE_CELLS = 2**16
_MOST_CELLS = 2**24  # Sets times environments in one search; past it, similar environments are screened as one.
_LENIENCE = 0.5  # Scores here are rough, so a term stays in the running at this share of its price.


@dataclass(frozen=True, eq=False)
class Candidates:
    """Sets of terms, with rough scores.

    Attributes
    ----------
    members : (sets, terms) boolean
    replicate : (sets,) the replicate that each was scored on
    cost : the deviance plus the terms' prices
    violation, df : Chow's statistic and its degrees of freedom
    """

    members: np.ndarray
    replicate: np.ndarray
    cost: np.ndarray
    violation: np.ndarray
    df: np.ndarray

    def support(self, row: int | np.intp) -> Support:
        return tuple(np.flatnonzero(self.members[row]).tolist())

    def take(self, rows: slice | np.ndarray) -> "Candidates":
        return Candidates(*(field[rows] for field in vars(self).values()))

    @staticmethod
    def join(parts: list["Candidates"]) -> "Candidates":
        return Candidates(
            *(np.concatenate(field) for field in zip(*(vars(part).values() for part in parts), strict=True))
        )


@dataclass(frozen=True, eq=False)
class Screen:
    """Weighted cross-products of ``[coefficients' columns, outcome]``, (replicates, E, s + 1, s + 1).

    ``weights`` (E,) are already in them. ``inflation`` is how many times more the scores vary than constant,
    independent noise would make them.
    """

    task: Task
    grams: np.ndarray
    sizes: np.ndarray
    weights: np.ndarray
    inflation: float = 1.0

    @cached_property
    def forced(self) -> np.ndarray:
        return self.task.across_outputs(self.task.forced, self.task.width)

    @cached_property
    def terms(self) -> list[np.ndarray]:
        return [self.task.across_outputs(own, self.task.width) for own in self.task.groups]

    @cached_property
    def stack(self) -> np.ndarray:
        """(replicates, 1 + E, s + 1, s + 1): the pooled cross-products, then each environment's, made invertible."""
        ridges = RIDGE * np.einsum("neii->ne", self.grams) / self.grams.shape[-1] + 1e-100
        grams = self.grams + ridges[..., None, None] * np.eye(self.grams.shape[-1])
        return np.concatenate([grams.sum(axis=1, keepdims=True), grams], axis=1)

    @cached_property
    def freedom(self) -> tuple[int, np.ndarray]:
        """The degrees of freedom of the forced columns, and what each term adds to them."""
        grams, forced = self.grams.sum(axis=0), self.forced
        precision, ranks = pseudo_inverse(grams[:, forced[:, None], forced])
        left = grams.diagonal(0, 1, 2) - np.sum(grams[:, forced] * (precision @ grams[:, forced]), axis=1)
        varies = (left > 1e-9 * grams.diagonal(0, 1, 2).mean(axis=1, keepdims=True)).sum(axis=0) - 1
        return int(ranks.sum()) - len(forced), np.array([varies[term].sum() for term in self.terms], dtype=float)

    def one(self, replicate: int) -> "Screen":
        screen = replace(self, grams=self.grams[replicate : replicate + 1])
        vars(screen).update(freedom=self.freedom, terms=self.terms, forced=self.forced)
        return screen

    def coarse(self, sets: int) -> "Screen":
        """With few enough environments to score this many sets. A set that is invariant stays so when some merge."""
        most, groups = max(_MOST_CELLS // sets, 8), [np.arange(len(self.sizes))]
        if len(self.sizes) <= most:
            return self
        shapes = self.grams[0].reshape(len(self.sizes), -1) / np.maximum(self.sizes, 1)[:, None]
        while 2 * len(groups) <= most and (halves := [half for own in groups for half in _halves(shapes, own)]):
            if len(halves) == len(groups):
                break
            groups = halves
        grams = np.stack([self.grams[:, own].sum(axis=1) for own in groups], axis=1)
        sizes, masses = np.array([[self.sizes[own].sum(), self.sizes[own] @ self.weights[own]] for own in groups]).T
        return replace(self, grams=grams, sizes=sizes, weights=masses / np.maximum(sizes, 1))

    def every_subset(self, window: np.ndarray, base: np.ndarray | None = None) -> Candidates:
        """Each subset of the terms in ``window``, added to the terms in ``base``, whose own terms earn their price."""
        base = np.zeros(len(self.terms), dtype=bool) if base is None else base
        pooled, apart = self.sums_of_squares(window, base)
        deviance = self.deviance(pooled)
        earns = np.ones(deviance.shape, dtype=bool)
        for bit, term in enumerate(window):
            pairs = deviance.reshape(-1, 2, 2**bit, deviance.shape[-1])
            earns.reshape(pairs.shape)[:, 1] &= pairs[:, 0] - pairs[:, 1] > _LENIENCE * self.task.prices[term]
        codes, replicate = np.nonzero(earns)
        members = np.tile(base, (len(codes), 1))
        members[:, window] = np.unpackbits(codes.astype("<u4")[:, None].view(np.uint8), 1, len(window), "little")
        return self.candidates(members, replicate, pooled[earns], apart[earns])

    def sums_of_squares(self, window: np.ndarray, base: np.ndarray) -> np.ndarray:
        """(2, subsets, replicates): pooled, then apart. Bit b of a subset's number stands for ``window[b]``."""
        fixed = np.concatenate([self.forced, *(self.terms[term] for term in np.flatnonzero(base))])
        order = np.concatenate([fixed, *(self.terms[term] for term in window), [-1]])
        matrices = np.ascontiguousarray(self.stack[..., order[:, None], order].transpose(2, 3, 1, 0))
        return _subsets(_regress_out(matrices, len(fixed)), [len(self.terms[term]) for term in window])

    def candidates(
        self, members: np.ndarray, replicate: np.ndarray, pooled: np.ndarray, apart: np.ndarray
    ) -> Candidates:
        """The scores of sets with these sums of squares."""
        per_term = np.column_stack([self.task.prices, self.freedom[1], [len(term) for term in self.terms]])
        prices, df, size = np.einsum("st,tq->qs", members, per_term)
        size, outputs = size.astype(int) + len(self.forced), self.task.design.layout.outputs
        room = np.minimum(outputs * self.sizes, np.arange(size.max() + 1)[:, None]).sum(axis=1)
        df = np.maximum(np.minimum(df + self.freedom[0], room[size] - size), 0.0)
        violation = np.maximum(pooled - apart, 0.0) * (outputs * self.sizes.sum() - size) / np.maximum(pooled, 1e-300)
        return Candidates(members, replicate, self.deviance(pooled) + prices, violation / self.inflation, df)

    def deviance(self, pooled: np.ndarray) -> np.ndarray:
        return self.sizes.sum() * self.task.design.layout.outputs * np.log(np.maximum(pooled, 1e-300))


def _halves(shapes: np.ndarray, members: np.ndarray) -> list[np.ndarray]:
    """Environments split across the direction in which they differ most, whatever their order."""
    centred = shapes[members] - shapes[members].mean(axis=0)
    scores = centred @ centred[np.argmax(np.sum(centred**2, axis=1))]
    for _ in range(5):
        scores = centred @ (scores @ centred) / max(np.abs(scores).max(), 1e-300)
    return [half for half in (members[scores > 0], members[scores <= 0]) if len(half)]


def _subsets(matrices: np.ndarray, widths: list[int]) -> np.ndarray:
    """Each level doubles the last axis: the matrices without the next term, then with it regressed out."""
    count = matrices.shape[-1]
    if not widths:
        return np.stack([matrices[0, 0, 0], matrices[0, 0, 1:].sum(axis=0)])[:, None]
    if count > 1 and count * matrices.shape[2] << len(widths) > _CACHE_CELLS:
        halves = (matrices[..., : count // 2], matrices[..., count // 2 :])
        return np.concatenate([_subsets(half, widths) for half in halves], axis=-1)
    both = np.concatenate([matrices[widths[0] :, widths[0] :], _regress_out(matrices, widths[0])], axis=-1)
    return _subsets(both, widths[1:]).reshape(2, -1, count)


def _regress_out(matrices: np.ndarray, columns: int) -> np.ndarray:
    """The Schur complement of the first columns, in matrices that lie along the first two axes."""
    for _ in range(columns):
        update = matrices[1:, :1] * (matrices[:1, 1:] / matrices[0, 0])
        matrices = np.subtract(matrices[1:, 1:], update, out=update)
    return matrices
