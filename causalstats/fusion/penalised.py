"""The ridge and lasso estimates of the bias, and the choice of their penalty.

The paper regresses ``r = y_I - X_I a_O`` on ``-X_I``. Directions that the observational sample does not estimate are
left unpenalised, which extends this to any link between the sources.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalstats.fusion.folds import Folds
from causalstats.solvers.algebra import diagonal, outer, times
from causalstats.solvers.convex import solve_penalised
from causalstats.solvers.paths import lasso_path, ridge_path

_GRID = np.linspace(0, 1, 60)
_SPARSE = 0.01  # Below this share of entries, a sparse product is the quicker.
_CELLS = 2**17  # Problems times their squared size, held at once; about what fits the processor's cache.


@dataclass(frozen=True, eq=False)
class Problem:
    """Find the bias in ``difference``, an estimate of ``link @ (target - estimate)``.

    Attributes
    ----------
    estimate, link, difference : (replicates, k), (replicates, q, k), (replicates, q)
    bounds : (2, replicates, q)
    standardise : whether to penalise each coordinate in units of its column's spread
    """

    folds: Folds
    estimate: np.ndarray
    link: np.ndarray
    difference: np.ndarray
    bounds: np.ndarray
    lasso: bool = False
    standardise: bool = True


@dataclass(frozen=True, eq=False)
class Solution:
    """The bias (replicates, q), the coefficients that it implies (replicates, k), and the penalty (replicates,).

    ``path`` is (replicates, points, 3), with each penalty tried, its mean loss and that mean's standard error.
    """

    bias: np.ndarray
    coefficients: np.ndarray
    penalty: np.ndarray
    path: np.ndarray | None


def solve(problem: Problem, penalty: float | None, reported: bool) -> Solution:
    """Tune the penalty unless it is given. A ``reported`` solution comes from cvxpy, any other from the path."""
    size = problem.link.shape[1]
    directions, target = _coordinates(problem)
    sides = np.zeros((len(target), target.shape[1] + 1, target.shape[1] + 1))
    sides[:, :-1, :-1], sides[:, :-1, -1], sides[:, -1, -1] = -directions, -target, 1.0
    total, weight = problem.folds.grams.sum(axis=1), problem.folds.weights.sum(axis=1)[:, None, None]
    gram, linear, _ = _profile(_through(sides, total[:, None])[:, 0] / weight, size)
    scale = np.sqrt(np.maximum(diagonal(gram), 1e-300)) if problem.standardise else np.ones_like(linear)
    sides[:, :, :size] /= scale[:, None]
    gram, linear, free = _profile(_through(sides, total[:, None])[:, 0] / weight, size)
    lower, upper = problem.bounds * scale
    follow = lasso_path if problem.lasso else ridge_path

    path = None
    if penalty is None:
        grid = _grid(gram, linear, problem.lasso)
        if problem.folds.grams.shape[1] > 1:
            path = _cross_validate(problem, sides, grid, lower, upper)
        else:
            path = _mallows(problem.lasso, gram, linear, grid, lower, upper)
        # Losses that tie but for rounding go to the largest penalty.
        loss = path[..., 1]
        best = (loss <= loss.min(axis=1, keepdims=True) + 1e-9 * np.abs(loss.min(axis=1, keepdims=True))).argmax(axis=1)
        chosen = grid[np.arange(len(grid)), best]
    else:
        chosen = np.full(len(gram), penalty)
    if reported:
        found = solve_penalised(gram[0], linear[0], chosen[0], lower[0], upper[0], problem.lasso)[None]
    else:
        found = follow(gram, linear, chosen[:, None], lower, upper)[:, 0]
    others = free[..., -1] - times(free[..., :-1], found)
    coefficients = target - times(directions, np.hstack([found / scale, others]))
    return Solution(found / scale, coefficients, chosen, path)


def _coordinates(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Directions in which each coordinate of the bias moves alone, then the free ones; and the fit with no bias."""
    size = problem.link.shape[1]
    directions, triangle = np.linalg.qr(problem.link.mT, mode="complete")
    directions[..., :size] = np.linalg.solve(triangle[:, :size], directions[..., :size].mT).mT
    return directions, problem.estimate + times(directions[..., :size], problem.difference)


def _through(sides: np.ndarray, grams: np.ndarray) -> np.ndarray:
    """The folds' Gram matrices in other coordinates. Usually the ``sides`` only rescale and reorder the columns."""
    if np.count_nonzero(sides) > _SPARSE * sides.size:
        return sides[:, None].mT @ grams @ sides[:, None]
    maps = [sparse.csr_array(own.T) for own in sides]
    return np.array([[own @ (own @ gram).T for gram in folds] for own, folds in zip(maps, grams, strict=True)])


def _profile(grams: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Eliminate the free coordinates. The last value regresses the others, and then the outcome, on them."""
    if size == grams.shape[-1] - 1:
        return grams[..., :-1, :-1], grams[..., :-1, -1], grams[..., :0, :]
    rest = np.append(np.arange(size), -1)
    own, shared = grams[..., size:-1, size:-1], grams[..., size:-1, :][..., rest]
    jitter = 1e-13 * diagonal(own).max(axis=-1)[..., None, None] + 1e-300
    free = np.linalg.solve(own + jitter * np.eye(own.shape[-1]), shared)
    left = grams[..., rest[:, None], rest] - shared.mT @ free
    return left[..., :-1, :-1], left[..., :-1, -1], free


def _grid(gram: np.ndarray, linear: np.ndarray, lasso: bool) -> np.ndarray:
    if lasso:
        return np.maximum(np.abs(linear).max(axis=1, keepdims=True), 1e-100) * 1e-4**_GRID
    top, bottom = 1e3 * diagonal(gram).max(axis=1, keepdims=True), 1e-4 * diagonal(gram).min(axis=1, keepdims=True)
    return top * (bottom / top) ** _GRID


def _cross_validate(
    problem: Problem, sides: np.ndarray, grid: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    (replicates, count), size = problem.folds.weights.shape, lower.shape[1]
    follow, step = lasso_path if problem.lasso else ridge_path, max(_CELLS // (count * size**2), 1)
    weights, losses = problem.folds.weights, np.empty((replicates, count, len(_GRID)))
    for part in (slice(start, start + step) for start in range(0, replicates, step)):
        held = _through(sides[part], problem.folds.grams[part])
        rest = np.maximum(weights[part].sum(axis=1, keepdims=True) - weights[part], 1e-300)
        training = (held.sum(axis=1, keepdims=True) - held) / rest[..., None, None]
        gram, linear, free = _profile(training.reshape(-1, *held.shape[2:]), size)
        found = follow(gram, linear, *(np.repeat(values[part], count, axis=0) for values in (grid, lower, upper)))
        others = free[:, None, :, -1] - found @ free[..., :-1].mT
        points = np.concatenate([found, others, -np.ones_like(found[..., :1])], axis=2)
        summed = np.einsum("pgi,pgi->pg", points @ held.reshape(-1, *held.shape[2:]), points)
        losses[part] = summed.reshape(-1, count, len(_GRID))
    total = weights.sum(axis=1, keepdims=True)
    mean = losses.sum(axis=1) / total
    spread = ((losses - weights[..., None] * mean[:, None]) ** 2).sum(axis=1) * count / (count - 1)
    return np.stack([grid, mean, np.sqrt(spread) / total], axis=2)


def _mallows(
    lasso: bool, gram: np.ndarray, linear: np.ndarray, grid: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> np.ndarray:
    """Mallows' Cp, which estimates the same loss without rows. The Gram matrix is an inverse covariance here."""
    found = (lasso_path if lasso else ridge_path)(gram, linear, grid, lower, upper)
    gap = found - np.linalg.solve(gram, linear[..., None]).mT
    free = (found > lower[:, None]) & (found < upper[:, None])
    if lasso:
        df = (free & (found != 0)).sum(axis=2)
    else:
        values = np.linalg.eigvalsh(gram[:, None] * outer(free) if not free.all() else gram[:, None])
        df = (values / (values + grid[..., None])).sum(axis=2)
    return np.stack([grid, ((gap @ gram) * gap).sum(axis=2) + 2 * df, np.full_like(grid, np.nan)], axis=2)
