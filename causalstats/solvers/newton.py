"""Trust-region Newton-CG on autograd's Hessian-vector products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from autograd import make_hvp

from causalstats.solvers.locks import LOCK


@dataclass(frozen=True)
class Solution:
    """Where the solver stopped, and why."""

    x: np.ndarray
    value: float
    status: Literal["converged", "iteration limit", "stalled"]
    iterations: int


def minimise(
    objective: Callable[[Any], Any], start: np.ndarray, tolerance: float = 1e-11, max_iterations: int = 200
) -> Solution:
    """Find a local minimum of a function written in ``autograd.numpy``.

    The Hessian is never formed. Work in coordinates where it is near the identity: ``tolerance`` bounds the
    gradient's norm, and the first trust region has a radius of 4.
    """
    with LOCK, np.errstate(over="ignore", invalid="ignore"):
        x, radius = np.array(start, dtype=float), 4.0
        value = float(objective(x))
        product, gradient = make_hvp(objective)(x)
        for iteration in range(max_iterations):
            slope = float(np.linalg.norm(gradient))
            if slope <= tolerance:
                return Solution(x, value, "converged", iteration)
            step, predicted = _truncated_cg(product, gradient, radius, max(min(0.01, slope) * slope, tolerance / 2))
            length, trial = float(np.linalg.norm(step)), float(objective(x + step))
            rounding = 1e-14 * max(abs(value), 1.0)
            if predicted <= rounding and abs(trial - value) <= 100 * rounding:
                # The values can no longer tell points apart; an interior Newton step still gains digits.
                interior = length < radius * (1 - 1e-9)
                return Solution(x + step, trial, "converged" if interior else "stalled", iteration + 1)
            agreement = (value - trial) / predicted if np.isfinite(trial) else -1.0
            if agreement < 0.25:
                radius = length / 4
            elif agreement > 0.75:
                radius = max(radius, 3 * length)
            if agreement > 0.01:
                x, value = x + step, trial
                product, gradient = make_hvp(objective)(x)
        return Solution(x, value, "iteration limit", max_iterations)


def _truncated_cg(
    product: Callable[[np.ndarray], np.ndarray], gradient: np.ndarray, radius: float, tolerance: float
) -> tuple[np.ndarray, float]:
    """Steihaug's step within the radius, and the decrease that the quadratic model predicts for it."""
    step, residual, direction = np.zeros_like(gradient), gradient, -gradient
    for _ in range(2 * len(gradient) + 10):
        bent = product(direction)
        curvature, squared = direction @ bent, residual @ residual
        along, size = step @ direction, direction @ direction
        to_edge = (np.sqrt(along**2 + size * (radius**2 - step @ step)) - along) / size
        length = min(squared / curvature, to_edge) if curvature > 0 else to_edge
        step, residual = step + length * direction, residual + length * bent
        if length == to_edge or np.linalg.norm(residual) <= tolerance:
            break
        direction = (residual @ residual) / squared * direction - residual
    return step, max(-0.5 * float(step @ (gradient + residual)), 1e-300)
