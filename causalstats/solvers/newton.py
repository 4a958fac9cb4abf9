"""Trust-region Newton-CG on autograd's Hessian-vector products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
from autograd import make_hvp

from causalstats.solvers.locks import LOCK

_ROUNDING = 1e-14


@dataclass(frozen=True)
class Solution:
    """Where the solver stopped, and why."""

    x: np.ndarray
    value: float
    status: Literal["converged", "iteration limit", "stalled"]


@dataclass(frozen=True)
class Step:
    """A proposed move from ``x``, with the value there and the decrease that the quadratic model predicts.

    ``interior`` says that the trust region did not cut it short.
    """

    x: np.ndarray
    value: float
    move: np.ndarray
    predicted: float
    interior: bool


Linear = Callable[[np.ndarray], np.ndarray]
Whitening = tuple[Linear, Linear]
"""Multiplication by a matrix W and by its transpose, such that W' H W is near the identity."""


def minimise(
    objective: Callable[[Any], Any], start: np.ndarray, tolerance: float = 1e-11, max_iterations: int = 200
) -> Solution:
    """Find a local minimum of a function written in ``autograd.numpy``.

    The Hessian is never formed. Work in coordinates where it is near the identity: ``tolerance`` bounds the
    gradient's norm, and the first trust region has a radius of 4.
    """
    with LOCK, np.errstate(over="ignore", invalid="ignore"):
        for step in islice(newton_steps(objective, start, tolerance), max_iterations):
            if not step.move.any():
                return Solution(step.x, step.value, "converged")
            rounding = _ROUNDING * max(abs(step.value), 1.0)
            if step.predicted <= rounding:
                # The values can no longer tell points apart; an interior Newton step still gains digits.
                trial = float(objective(step.x + step.move))
                if abs(trial - step.value) <= 100 * rounding:
                    status: Any = "converged" if step.interior else "stalled"
                    return Solution(step.x + step.move, trial, status)
        return Solution(step.x, step.value, "iteration limit")


def newton_steps(
    objective: Callable[[Any], Any],
    start: np.ndarray,
    tolerance: float = 0.0,
    precondition: Callable[[np.ndarray], Whitening] = lambda _: (np.asarray, np.asarray),
) -> Iterator[Step]:
    """The solver's steps, each before it is tried, for as long as the caller asks.

    Gradients and radii are measured in the coordinates that ``precondition`` gives for each point. Where the gradient
    is within ``tolerance``, the move is 0. ``LOCK`` is held only while autograd works, so that the objective may wait
    for other threads that need it.
    """
    x, radius = np.array(start, dtype=float), 4.0
    value = float(objective(x))
    while True:
        with LOCK:
            product, gradient = make_hvp(objective)(x)
        forth, back = precondition(x)
        gradient = back(gradient)
        slope, agreement = float(np.linalg.norm(gradient)), -1.0
        while slope <= tolerance:
            yield Step(x, value, np.zeros_like(x), 0.0, True)
        while not agreement > 0.01:
            accuracy = max(min(0.01, slope) * slope, tolerance / 2, 1e-8 * slope)
            with LOCK:
                step, predicted = _truncated_cg(_composed(forth, product, back), gradient, radius, accuracy)
            length, move = float(np.linalg.norm(step)), forth(step)
            yield Step(x, value, move, predicted, length < radius * (1 - 1e-9))
            trial = float(objective(x + move))
            # Once the decrease is lost in the rounding of the values, the model is taken at its word.
            slack = 10 * _ROUNDING * max(abs(value), 1.0)
            agreement = (value - trial + slack) / (predicted + slack) if np.isfinite(trial) else -1.0
            if agreement < 0.25:
                radius = length / 4
            elif agreement > 0.75:
                radius = max(radius, 3 * length)
        x, value = x + move, trial


def _composed(first: Linear, second: Linear, third: Linear) -> Linear:
    return lambda vector: third(second(first(vector)))


def _truncated_cg(product: Linear, gradient: np.ndarray, radius: float, tolerance: float) -> tuple[np.ndarray, float]:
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
