"""Adam, for objectives that are estimated from a new mini-batch at every call."""

from collections.abc import Iterator

import numpy as np

from causalstats.solvers.quasi_newton import ValueAndGradient

MEAN_DECAY = 0.9
SQUARE_DECAY = 0.999


def adam(
    function: ValueAndGradient, start: np.ndarray, steps: int, learning_rate: float
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the start and each of ``steps`` later points, with its mini-batch's value.

    The learning rate falls linearly to 0, which averages out the batches' noise.
    """
    point = start
    mean, square = np.zeros_like(start), np.zeros_like(start)
    for step in range(1, steps + 2):
        value, gradient = function(point)
        yield point, value
        mean += (1 - MEAN_DECAY) * (gradient - mean)
        square += (1 - SQUARE_DECAY) * (gradient * gradient - square)
        unbias = (1 - SQUARE_DECAY**step) ** 0.5 / (1 - MEAN_DECAY**step)
        rate = learning_rate * (1 - (step - 1) / steps) * unbias
        point = point - rate * mean / (np.sqrt(square) + 1e-8)
