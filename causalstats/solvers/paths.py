"""Whole penalty paths of many small lasso or ridge problems at once, for tuning and the bootstrap.

Each problem is ``min  x'Gx / 2 - b'x + penalty * p(x)`` over ``lower <= x <= upper``, where ``p`` is the 1-norm or half
the squared 2-norm. The shapes are G (problems, q, q), b and the bounds (problems, q), and penalties (problems, points),
in decreasing order. The solutions are (problems, points, q).
"""

import numpy as np

from causalstats.progress import tick

_JITTER = 1e-10  # Makes the solution unique when a training fold has fewer rows than columns.
_TINY = 1e-12
_MOST_ITERATIONS = 500
_HELD_EVERY = 16  # For so many coordinates, one more update of the lasso's tableau is held back.


def ridge_path(
    gram: np.ndarray, linear: np.ndarray, penalties: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """One eigendecomposition serves every penalty. Bounds that bind are met by ADMM."""
    values, vectors = np.linalg.eigh(gram)
    curvature = np.maximum(values, _JITTER)[:, None] + penalties[..., None]
    rotated = linear[:, None] @ vectors
    free = (rotated / curvature) @ vectors.mT
    if np.isinf(lower).all() and np.isinf(upper).all():
        return free
    lower, upper = lower[:, None], upper[:, None]
    step = np.sqrt(np.maximum(curvature[..., :1], 1e-3) * curvature[..., -1:])
    bounded, dual = np.clip(free, lower, upper), np.zeros_like(free)
    for _ in range(_MOST_ITERATIONS):
        free = ((rotated + step * ((bounded - dual) @ vectors)) / (curvature + step)) @ vectors.mT
        previous, bounded = bounded, np.clip(free + dual, lower, upper)
        dual += free - bounded
        if max(np.abs(free - bounded).max(), np.abs(bounded - previous).max()) <= 1e-9 * np.abs(bounded).max():
            break
    return bounded


def lasso_path(
    gram: np.ndarray, linear: np.ndarray, penalties: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Follow the piecewise linear path exactly, from knot to knot.

    A coordinate either rests at 0 or a bound, or moves with a fixed sign. The tableau is the Gram matrix swept on the
    moving coordinates, so each knot costs one rank-one update.
    """
    problems, size = linear.shape
    each = np.arange(problems)
    tableau = _Tableau(gram + _JITTER * np.eye(size))
    point = np.clip(np.zeros_like(linear), lower, upper)
    pull = linear - np.einsum("pij,pj->pi", gram, point)
    level = np.maximum(np.abs(pull).max(axis=1), penalties[:, 0])
    levels, points = [level], [point]
    for _ in range(10 * size + 10):
        tick()
        rates, signs = tableau.rates, tableau.signs
        moving = signs != 0
        velocity = np.where(moving, -rates, 0.0)
        up, down = np.where(point >= 0, 1.0, -1.0), np.where(point > 0, 1.0, -1.0)
        stop = np.where(velocity > 0, upper, lower)
        stop = np.where(velocity * signs < 0, np.clip(0.0, lower, upper), stop)
        waits = np.concatenate(
            [
                _wait(level[:, None] * up - pull, up - rates, ~moving & (point < upper)),
                _wait(pull - level[:, None] * down, rates - down, ~moving & (point > lower)),
                _wait(np.abs(stop - point), np.abs(velocity), moving),
            ],
            axis=1,
        )
        event = waits.argmin(axis=1)
        room = level - penalties[:, -1]
        live = waits[each, event] < room
        length = np.where(live, waits[each, event], room)
        level = np.where(live, level - length, penalties[:, -1])
        point = point + length[:, None] * velocity
        pull = pull - length[:, None] * np.where(moving, signs, rates)
        kind, at = np.divmod(event[live], size)
        where = (each[live], at)
        point[where] = np.where(kind == 2, stop[where], point[where])
        levels.append(level)
        points.append(point)
        if not live.any():
            break
        tableau.sweep(where, np.choose(kind, [up[where], down[where], 0.0]))
    return _interpolate(np.stack(levels, axis=1), np.stack(points, axis=1), penalties)


def _wait(gap: np.ndarray, rate: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """How far the penalty falls before a gap closes."""
    return np.where(possible & (rate > _TINY), np.maximum(gap, 0.0) / np.maximum(rate, _TINY), np.inf)


class _Tableau:
    """The swept Gram matrices, the moving coordinates' ``signs``, and their product, the ``rates``.

    A rank-one update of a large matrix is limited by memory, so several are held back and made as one product.
    """

    def __init__(self, gram: np.ndarray) -> None:
        problems, size = gram.shape[:2]
        self.matrix, self.held = gram, 0
        self.signs, self.rates = np.zeros((2, problems, size))
        self.columns, self.scaled = np.zeros((2, problems, size // _HELD_EVERY + 1, size))

    def sweep(self, where: tuple[np.ndarray, np.ndarray], signs: np.ndarray) -> None:
        """Sweep one coordinate of some problems in, to move with a sign, or out if that is 0."""
        (problem, at), held, matrix = where, self.held, self.matrix
        own, direction = (np.arange(len(at)), at), np.where(signs == 0, -1.0, 1.0)
        column = matrix[where]
        if held:
            shares = np.zeros((len(matrix), 1, held))
            shares[problem, 0] = self.columns[problem, :held, at]
            column -= (shares @ self.scaled[:, :held])[problem, 0]
            self.columns[problem, :held, at] = self.scaled[problem, :held, at] = 0.0
        pivot, before = column[own], self.signs[where]
        column[own], self.signs[where] = 0.0, signs
        scaled = column / pivot[:, None]
        self.columns[:, held] = self.scaled[:, held] = 0.0
        self.columns[problem, held], self.scaled[problem, held] = column, scaled
        matrix[where] = matrix[problem, :, at] = direction[:, None] * scaled
        matrix[problem, at, at] = -1 / pivot
        self.held = (held + 1) % self.columns.shape[1]
        if self.held:
            step = self.rates[where] - direction * signs
            self.rates[problem] -= step[:, None] * scaled
            self.rates[where] = direction * step / pivot - direction * before
        else:
            matrix -= self.columns.mT @ self.scaled if held else np.einsum("pai,paj->pij", self.columns, self.scaled)
            self.rates = (matrix @ self.signs[..., None])[..., 0]


def _interpolate(levels: np.ndarray, points: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    each = np.arange(len(levels))[:, None]
    after = (levels[:, None] > penalties[..., None]).sum(axis=2).clip(1, levels.shape[1] - 1)
    high, low = levels[each, after - 1], levels[each, after]
    share = np.clip((high - penalties) / np.maximum(high - low, 1e-300), 0, 1)[..., None]
    start = points[each, after - 1]
    return start + share * (points[each, after] - start)
