"""Limited-memory BFGS that works in the precision of its starting point."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]

MEMORY = 15
BACKTRACKS = 20
SUFFICIENT_DECREASE = 1e-4


def lbfgs(function: ValueAndGradient, start: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the start and each later point with its value, until no step lowers the value.

    The caller decides when to stop sooner. A trial point with a value or gradient
    that is not finite shortens the step.
    """
    point = start
    value, gradient = function(point)
    yield point, value
    pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=MEMORY)
    while np.isfinite(value) and gradient.any():
        found = _line_search(function, point, value, gradient, _direction(gradient, pairs))
        if found is None:
            if not pairs:
                return
            pairs.clear()
            continue
        step, change = found[0] - point, found[2] - gradient
        if step @ change > 1e-7 * np.linalg.norm(step) * np.linalg.norm(change):
            pairs.append((step, change))
        point, value, gradient = found
        yield point, value


def _direction(gradient: np.ndarray, pairs: deque[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Apply the inverse Hessian's estimate by the two-loop recursion."""
    direction = -gradient
    if not pairs:
        return direction / max(1.0, float(np.linalg.norm(gradient)))
    shares = []
    for step, change in reversed(pairs):
        shares.append(step @ direction / (step @ change))
        direction -= shares[-1] * change
    step, change = pairs[-1]
    direction *= step @ change / (change @ change)
    for (step, change), share in zip(pairs, reversed(shares), strict=True):
        direction += (share - change @ direction / (step @ change)) * step
    return direction


def _line_search(
    function: ValueAndGradient,
    point: np.ndarray,
    value: float,
    gradient: np.ndarray,
    direction: np.ndarray,
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """Backtrack to a sufficient decrease, by quadratic interpolation."""
    slope = float(gradient @ direction)
    if not slope < 0:
        return None
    length = 1.0
    for _ in range(BACKTRACKS):
        trial = point + length * direction
        trial_value, trial_gradient = function(trial)
        if not (np.isfinite(trial_value) and np.isfinite(trial_gradient).all()):
            length *= 0.1
        elif trial_value - value < SUFFICIENT_DECREASE * length * slope:
            return trial, trial_value, trial_gradient
        else:
            curvature = trial_value - value - length * slope
            length *= min(max(-length * slope / (2 * curvature), 0.1), 0.5)
    return None
