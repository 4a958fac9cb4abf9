"""Outcome families, with losses that are safe to differentiate twice.

``eta`` is the linear predictor, always of shape (rows, outputs). There is one output, except for a multinomial
outcome, which has one for each class after the first. ``y`` has shape (rows,) and holds class numbers there.
"""

from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy import special


class Family:
    """Least squares, and the interface of the other families."""

    name = "gaussian"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        """Half the deviance of each row, (rows,), in ``autograd.numpy``."""
        return 0.5 * (eta[:, 0] - y) ** 2

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The mean response: (rows,), or (rows, classes)."""
        return eta[:, 0]

    def residual(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Minus the gradient of the loss in ``eta``, (rows, outputs)."""
        return (y - self.mean(eta))[:, None]

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        """The Hessian of the loss in ``eta``, (rows, outputs, outputs)."""
        return np.ones((len(eta), 1, 1))


class Binomial(Family):
    name = "binomial"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        return anp.logaddexp(0.0, (1 - 2 * y) * eta[:, 0])

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta[:, 0])

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        return (special.expit(eta) * special.expit(-eta))[:, :, None]


class Poisson(Family):
    name = "poisson"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        return anp.exp(eta[:, 0]) - y * eta[:, 0] + (special.xlogy(y, y) - y)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta[:, 0])

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)[:, :, None]


class Multinomial(Family):
    name = "multinomial"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        # Log-sum-exp about a constant, with classes along the first axis: several times quicker than scipy's.
        top = np.maximum(getval(eta).max(axis=1), 0)
        total = np.exp(-top) + anp.sum(anp.exp(eta.T - top), axis=0)
        return top + anp.log(total) - anp.sum(eta.T * _indicators(y, eta.shape[1]).T, axis=0)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.softmax(np.column_stack([np.zeros(len(eta), dtype=eta.dtype), eta]), axis=1)

    def residual(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _indicators(y, eta.shape[1]) - self.mean(eta)[:, 1:]

    def curvature(self, eta: np.ndarray) -> np.ndarray:
        shares = self.mean(eta)[:, 1:]
        return shares[:, :, None] * (np.eye(eta.shape[1]) - shares[:, None, :])


def _indicators(y: np.ndarray, outputs: int) -> np.ndarray:
    return y[:, None] == np.arange(1, outputs + 1)


FAMILIES: dict[str, Family] = {family.name: family for family in (Family(), Binomial(), Poisson(), Multinomial())}
