"""Whole penalty paths of many small lasso or ridge problems at once, for tuning and the bootstrap.

Each problem is ``min  x'Gx / 2 - b'x + penalty * p(x)`` over ``lower <= x <= upper``, where ``p`` is the 1-norm or half
the squared 2-norm. The shapes are G (problems, q, q), b and the bounds (problems, q), and penalties (problems, points),
in decreasing order. The solutions are (problems, points, q).
"""

import numpy as np

_JITTER = 1e-10  # Makes the solution unique when a training fold has fewer rows than columns.
_TINY = 1e-12
_MOST_ITERATIONS = 500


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
    tableau = gram + _JITTER * np.eye(size)
    point, signs = np.clip(np.zeros_like(linear), lower, upper), np.zeros_like(linear)
    pull = linear - np.einsum("pij,pj->pi", gram, point)
    level = np.maximum(np.abs(pull).max(axis=1), penalties[:, 0])
    levels, points = [level], [point]
    for _ in range(10 * size + 10):
        rates = (tableau @ signs[..., None])[..., 0]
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
        signs[where] = np.choose(kind, [up[where], down[where], 0.0])
        _sweep(tableau, where, np.where(kind == 2, -1.0, 1.0))
    return _interpolate(np.stack(levels, axis=1), np.stack(points, axis=1), penalties)


def _wait(gap: np.ndarray, rate: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """How far the penalty falls before a gap closes."""
    return np.where(possible & (rate > _TINY), np.maximum(gap, 0.0) / np.maximum(rate, _TINY), np.inf)


def _sweep(tableau: np.ndarray, where: tuple[np.ndarray, np.ndarray], direction: np.ndarray) -> None:
    """Sweep one coordinate of some problems in (direction 1) or out (-1), in place."""
    problem, at = where
    column, scaled = np.zeros(tableau.shape[:2]), np.zeros(tableau.shape[:2])
    pivot = tableau[problem, at, at]
    column[problem] = tableau[where]
    scaled[problem] = column[problem] / pivot[:, None]
    tableau -= np.einsum("pi,pj->pij", column, scaled)
    tableau[where] = tableau[problem, :, at] = direction[:, None] * scaled[problem]
    tableau[problem, at, at] = -1 / pivot


def _interpolate(levels: np.ndarray, points: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    each = np.arange(len(levels))[:, None]
    after = (levels[:, None] > penalties[..., None]).sum(axis=2).clip(1, levels.shape[1] - 1)
    high, low = levels[each, after - 1], levels[each, after]
    share = np.clip((high - penalties) / np.maximum(high - low, 1e-300), 0, 1)[..., None]
    start = points[each, after - 1]
    return start + share * (points[each, after] - start)
