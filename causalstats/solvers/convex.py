"""The bounded lasso and ridge problems of ``paths``, one at a time, as cvxpy programs."""

from functools import lru_cache
from typing import Any

import numpy as np

from causalstats.exceptions import ConvergenceError
from causalstats.solvers.locks import LOCK

_REUSED_SIZE = 64  # Past this size, compiling a parametrised program costs more than it saves.
_FAR, _HUGE = 1e4, 1e100  # cvxpy fails on a bound this far beyond the solution's scale; the last steps still meet it.


def solve_penalised(
    gram: np.ndarray, linear: np.ndarray, penalty: float, lower: np.ndarray, upper: np.ndarray, lasso: bool
) -> np.ndarray:
    """Minimise ``x'Gx / 2 - b'x`` plus the penalty, within the bounds. G should have a diagonal near 1.

    An interior-point solution has no exact zeros, so it is solved again on the coordinates that it leaves free.
    """
    from cvxpy import SolverError

    size, nearest = len(linear), np.clip(0.0, lower, upper)
    if not lasso:  # Dividing the whole objective keeps its diagonal near 1 under any penalty.
        gram, linear, penalty = (gram + penalty * np.eye(size)) / (1 + penalty), linear / (1 + penalty), 0.0
    unit = max(np.abs(linear).max(), np.abs(nearest).max())
    if unit == 0:
        return np.zeros(size)
    linear, lower, upper = (
        linear / unit,
        np.maximum(lower, -_HUGE * unit) / unit,
        np.minimum(upper, _HUGE * unit) / unit,
    )
    # From this penalty on, the solution is the feasible point nearest to 0.
    weight = min(penalty, 2 * unit * np.abs(linear - gram @ nearest / unit).max()) / unit
    floored, capped = np.flatnonzero(lower > -_FAR), np.flatnonzero(upper < _FAR)
    data = {"linear": linear, "weight": weight, "lower": lower[floored], "upper": upper[capped]}
    if size <= _REUSED_SIZE:
        values, vectors = np.linalg.eigh(gram)
        data["root"] = np.sqrt(np.maximum(values, 0.0))[:, None] * vectors.T
    shape = (size, tuple(floored.tolist()), tuple(capped.tolist()), lasso)
    with LOCK:
        problem = _reusable(*shape) if size <= _REUSED_SIZE else _program(*shape, gram)
        for name, parameter in problem.param_dict.items():
            parameter.value = data[name]
        try:
            problem.solve(solver="CLARABEL", warm_start=False, ignore_dpp=size > _REUSED_SIZE)
            solution = problem.var_dict["x"].value
        except SolverError:
            solution = None
    if solution is None:
        raise ConvergenceError("cvxpy found no solution for the bias; drop columns that are nearly collinear.")
    return unit * _polish(gram, linear, weight, lower, upper, np.clip(solution, lower, upper))


def _program(size: int, floored: tuple[int, ...], capped: tuple[int, ...], lasso: bool, gram: Any = None) -> Any:
    """A Gram matrix that is given goes to the solver as it is. As a parameter it must be a root, twice the size."""
    import cvxpy as cp

    x = cp.Variable(size, name="x")
    if gram is None:
        squares = cp.sum_squares(cp.Parameter((size, size), name="root") @ x)
    else:
        squares = cp.quad_form(x, (gram + gram.T) / 2, assume_PSD=True)
    loss = squares / 2 - cp.Parameter(size, name="linear") @ x
    if lasso:
        loss += cp.Parameter(nonneg=True, name="weight") * cp.norm1(x)
    bounds = [x[list(floored)] >= cp.Parameter(len(floored), name="lower")] if floored else []
    bounds += [x[list(capped)] <= cp.Parameter(len(capped), name="upper")] if capped else []
    return cp.Problem(cp.Minimize(loss), bounds)


_reusable = lru_cache(maxsize=16)(_program)


def _polish(
    gram: np.ndarray, linear: np.ndarray, weight: float, lower: np.ndarray, upper: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Active-set steps, each from the pattern of a proximal step. The start is kept if they reach no fixed point."""
    point, diagonal = start, np.maximum(gram.diagonal(), 1e-10)
    for _ in range(20):
        trial = point + (linear - gram @ point) / diagonal
        trial = np.clip(np.sign(trial) * np.maximum(np.abs(trial) - weight / diagonal, 0.0), lower, upper)
        if point is not start and np.abs(trial - point).max() <= 1e-13 * (1 + np.abs(start).sum()):
            return trial
        free = (trial > lower) & (trial < upper) & ((trial != 0) | (weight == 0))
        target = linear - weight * np.sign(trial) - gram[:, ~free] @ trial[~free]
        try:
            trial[free] = np.linalg.solve(gram[np.ix_(free, free)], target[free])
        except np.linalg.LinAlgError:
            break
        point = trial
    return start
