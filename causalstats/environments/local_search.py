"""Candidates among more terms than can be enumerated."""

from collections.abc import Sequence

import numpy as np

from causalstats.environments.invariance import by_size
from causalstats.environments.screening import Candidates, Screen
from causalstats.environments.task import Support

_WEIGHTS = (0.0, 0.5, 2.0, 8.0, 32.0, 128.0)
_WINDOW = 12
_MOST_PRUNED = 40


def local_search(screen: Screen) -> Candidates:
    """Add or drop one term at a time while that helps, then enumerate the terms that are in dispute.

    A search that insists on invariance from the start is stuck at the empty set. So the first descent looks at the
    risk alone, and later ones weigh the violation more and more. Others begin where pruning that first optimum gets
    nearest to invariance, and at the terms that a Causal Dantzig fit favours.
    """
    walk = _Walk(screen.coarse(2**16))
    around = walk.neighbours(screen.task.everything)
    optima = [walk.descend(tuple(np.flatnonzero(around.cost[:-1] > around.cost[-1]).tolist()), 0.0)]
    for weight in _WEIGHTS[1:]:
        optima.append(walk.descend(optima[-1], weight))
    ranked = _by_inner_products(walk.screen)
    starts = [walk.prune(optima[0], weight) for weight in _WEIGHTS[2::2]]
    starts += [tuple(sorted(ranked[:size].tolist())) for size in (2, 4, 8, 16)]
    optima += [walk.descend(start, weight) for start in starts for weight in _WEIGHTS[3::2]]
    found = [walk.visited()]
    centres: set[Support] = set()
    for _ in range(3):
        every = Candidates.join(found)
        leaders = {every.support(_score(every, weight).argmin()) for weight in _WEIGHTS[2:]} - centres
        found += [_around(walk, leader, optima) for leader in sorted(leaders)]
        centres |= leaders
    return Candidates.join(found)


def search_near(screen: Screen, starts: Sequence[Support]) -> Candidates:
    """Descents from sets that are known to be good, and the better predictors beside them: enough for a replicate."""
    walk = _Walk(screen.coarse(2**16))
    around = [walk.neighbours(own) for own in {*starts, *(walk.descend(start, _WEIGHTS[4]) for start in starts)}]
    return Candidates.join([own.take(own.cost <= own.cost[-1]) for own in around])


def additions(screen: Screen, support: Support) -> np.ndarray:
    """For each term, what it would take off the deviance if it joined the set; 0 for the set's own."""
    around = _Walk(screen.coarse(2**16)).neighbours(support)
    return np.where(around.members[-1], 0.0, around.cost[-1] - around.cost[:-1] + screen.task.prices)


def _by_inner_products(screen: Screen) -> np.ndarray:
    """The terms by their t statistics, when the residual's products with the columns must agree in all environments."""
    means = screen.grams[0] / np.maximum(screen.weights * screen.sizes, 1e-300)[:, None, None]
    pooled = np.average(means, axis=0, weights=screen.sizes)
    whiten = np.linalg.inv(np.linalg.cholesky(pooled[:-1, :-1] + 1e-9 * np.eye(len(pooled) - 1)))
    flat = (np.sqrt(screen.sizes)[:, None, None] * (whiten @ (means - pooled)[:, :-1])).reshape(-1, len(pooled))
    inverse = np.linalg.inv(flat[:, :-1].T @ flat[:, :-1] + pooled[:-1, :-1] + 1e-9 * np.eye(len(whiten)))
    squares = (inverse @ (flat[:, :-1].T @ flat[:, -1])) ** 2 / inverse.diagonal()
    return np.argsort([-squares[term].mean() for term in screen.terms])


def _score(candidates: Candidates, weight: float) -> np.ndarray:
    return candidates.cost + weight * np.maximum(candidates.violation - candidates.df, 0.0)


def _around(walk: "_Walk", centre: Support, optima: list[Support]) -> Candidates:
    """Every set that differs from ``centre`` only in the terms on which the optima disagree most."""
    terms = len(walk.screen.terms)
    share = np.bincount(np.concatenate([[*own, terms] for own in optima]), minlength=terms + 1)[:-1] / len(optima)
    around = walk.neighbours(centre)
    base = around.members[-1].copy()
    change = _score(around, _WEIGHTS[2])[:-1]
    window = np.lexsort((change, share == 0, -np.abs(share - base)))[:_WINDOW]
    base[window] = False
    return walk.screen.every_subset(window, base)


class _Walk:
    """The sets that descents have reached, each with the scores of its neighbours."""

    def __init__(self, screen: Screen) -> None:
        self.screen = screen
        self._seen: dict[Support, Candidates] = {}
        self._by_size = by_size(screen.terms)

    def descend(self, support: Support, weight: float) -> Support:
        path = set()
        while support not in path:
            path.add(support)
            around = self.neighbours(support)
            # Terms that predict nothing can dilute a violation, so they are dropped first and never added.
            inside, cheaper = around.members[-1], around.cost[:-1] < around.cost[-1]
            if (inside & cheaper).any():
                scores = np.where(inside, around.cost[:-1], np.inf)
            else:
                scores = np.where(np.append(inside | cheaper, True), _score(around, weight), np.inf)
            support = around.support(scores.argmin())
        return support

    def prune(self, support: Support, weight: float) -> Support:
        """Drop one term after another, even where that hurts, and return the best set on the way."""
        scores: dict[Support, float] = {}
        while support and len(scores) < _MOST_PRUNED:
            around = self.neighbours(support)
            score = _score(around, weight)
            scores[support] = score[-1]
            support = around.support(support[score[list(support)].argmin()])
        return min(scores, key=scores.__getitem__, default=())

    def visited(self) -> Candidates:
        return Candidates.join([own.take(slice(-1, None)) for own in self._seen.values()])

    def neighbours(self, support: Support) -> Candidates:
        """The set with each term in turn added or dropped, and last the set itself."""
        if support in self._seen:
            return self._seen[support]
        screen, stack = self.screen, self.screen.stack[0]
        inside = np.zeros(len(screen.terms), dtype=bool)
        inside[list(support)] = True
        held = np.concatenate([screen.forced, *(screen.terms[term] for term in support)])
        place = np.zeros(stack.shape[-1], dtype=int)
        place[held] = np.arange(len(held))
        rows = stack[:, held]
        inverse_root = np.linalg.inv(np.linalg.cholesky(rows[:, :, held]))
        explained = inverse_root @ rows
        left = stack[:, -1] - (explained[:, None, :, -1] @ explained)[:, 0]
        coefficients = (explained[:, None, :, -1] @ inverse_root)[:, 0]
        sums = np.tile(left[:, -1:], len(inside) + 1)
        for numbers, columns in self._by_size:
            out, at = columns[~inside[numbers]], place[columns[inside[numbers]]]
            schur = stack[:, out[:, :, None], out[:, None, :]] - _grams(explained[:, :, out])
            sums[:, numbers[~inside[numbers]]] -= _inverse_form(schur, left[:, out])
            sums[:, numbers[inside[numbers]]] += _inverse_form(_grams(inverse_root[:, :, at]), coefficients[:, at])
        members = inside ^ np.eye(len(inside) + 1, len(inside), dtype=bool)
        found = screen.candidates(members, np.zeros(len(members), dtype=int), sums[0], sums[1:].sum(axis=0))
        return self._seen.setdefault(support, found)


def _grams(blocks: np.ndarray) -> np.ndarray:
    return np.einsum("esti,estj->etij", blocks, blocks)


def _inverse_form(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    if vectors.shape[-1] == 1:
        return vectors[..., 0] ** 2 / matrices[..., 0, 0]
    return np.sum(vectors * np.linalg.solve(matrices, vectors[..., None])[..., 0], axis=-1)
