"""The commonest likelihoods, with their usual links and closed forms. Each loss is half the deviance."""

import copy
from typing import Any, Literal, Self

import autograd.numpy as anp
import numpy as np
from autograd.tracer import getval
from scipy import special

from causalstats.exceptions import DataError, listed
from causalstats.likelihoods.base import Likelihood


class Gaussian(Likelihood):
    name = "gaussian"
    least_squares = True
    dispersion = "estimated"
    link_name = "identity"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        return 0.5 * (eta[:, 0] - y) ** 2

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return eta[:, 0]

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def mean_slope(self, eta: np.ndarray) -> np.ndarray:
        return np.ones(len(eta))

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.array([np.average(y, weights=weights)])

    def standardisation(self, mean: float, spread: float) -> tuple[float, float]:
        return mean, spread

    def saturated(self, y: np.ndarray, scale: Any) -> np.ndarray:
        return np.zeros(len(y)) - 0.5 * np.log(2 * np.pi * scale)

    def residual(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y[:, None] - eta

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.ones((len(eta), 1, 1))


class Binomial(Likelihood):
    name = "binomial"
    labels = "sometimes"
    conditional = True
    binary = True
    link_name = "logit"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        own = eta[:, 0]
        # The signs are constants to autograd, so this has logaddexp's derivatives, also at 0, in a third of its time.
        positive = getval(own) > 0
        return (positive - y) * own + anp.log1p(anp.exp((1 - 2 * positive.astype(y.dtype)) * own))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.expit(eta[:, 0])

    def link(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def mean_slope(self, eta: np.ndarray) -> np.ndarray:
        return self.mean(eta) * self.mean(-eta)

    def check(self, y: np.ndarray, name: str, classes: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(classes) > 2:
            raise DataError(
                f"The outcome {name!r} has the labels {listed(classes)}, and a binomial outcome has two. "
                "Recode it, or use family='multinomial'."
            )
        if (outside := y[(y != 0) & (y != 1)]).size:
            raise DataError(
                f"The outcome {name!r} has the value {outside[0]:g}, outside the binomial range. "
                "Code it as 0/1, as booleans or as two text labels."
            )
        return classes or (0, 1)

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _log_odds(y, weights, 1)

    def given_total(self, eta: np.ndarray, y: np.ndarray, real: np.ndarray) -> np.ndarray:
        chances, totals = (special.expit(eta) * real).T[..., None], np.sum(y * real, axis=1).astype(int)
        # The chance of each number of events in the rows before one, and of the rest of the total in those after it.
        before, after = np.zeros((2, len(chances) + 1, len(totals), totals.max() + 2))
        before[0, :, 0] = after[-1, np.arange(len(totals)), totals] = 1.0
        for row, (own, last) in enumerate(zip(chances, chances[::-1], strict=True)):
            before[row + 1], after[-row - 2] = (1 - own) * before[row], (1 - last) * after[-row - 1]
            before[row + 1, :, 1:] += own * before[row, :, :-1]
            after[-row - 2, :, :-1] += last * after[-row - 1, :, 1:]
        joint = chances[..., 0] * np.sum(before[:-1, :, :-1] * after[1:, :, 1:], axis=2)
        return (joint / np.maximum(after[0, :, 0], 1e-300)).T

    def residual(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        # The smaller of the two probabilities keeps its digits where the larger has rounded to 1.
        odds = np.exp(-np.abs(eta))
        return (y[:, None] - ~np.signbit(eta)) + np.copysign(odds / (1 + odds), eta)

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        odds = np.exp(-np.abs(eta))
        return (odds / (1 + odds) ** 2)[:, :, None]


class Poisson(Likelihood):
    name = "poisson"
    dispersion: Literal["fixed", "estimated", "checked"] = "checked"
    link_name = "log"
    variable_count = 2

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        return anp.exp(eta[:, 0]) - y * (eta[:, 0] + (1 - np.log(y + (y == 0))))

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta[:, 0])

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def mean_slope(self, eta: np.ndarray) -> np.ndarray:
        return self.mean(eta)

    def check(self, y: np.ndarray, name: str, classes: tuple[Any, ...]) -> tuple[Any, ...]:
        if (outside := y[(y < 0) | (y != np.round(y))]).size:
            raise DataError(
                f"The outcome {name!r} has the value {outside[0]:g}, outside the {self.name} range of counts 0, 1, "
                "2, ... For a rate, give the count as the outcome and its denominator as exposure=; otherwise correct "
                "it, or use family='gaussian'."
            )
        return classes

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.log([max(np.average(y, weights=weights), 0.5 / len(y))])

    def standardisation(self, mean: float, spread: float) -> tuple[float, float]:
        return 0.0, mean

    def variables(self, y: np.ndarray, size: float, offset: Any) -> np.ndarray:
        """A marker may follow the count or the logarithm of its rate."""
        return np.column_stack([y / size, np.log(y + 0.5) - self.log_link * offset])

    def saturated(self, y: np.ndarray, scale: Any) -> np.ndarray:
        return special.xlogy(y, y) - y - special.gammaln(y + 1)

    def residual(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return y[:, None] - np.exp(eta)

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.exp(eta)[:, :, None]


class Multinomial(Likelihood):
    name = "multinomial"
    labels = "always"
    by_class = True
    link_name = "logit"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        # Log-sum-exp about a constant, with classes along the first axis: several times quicker than scipy's.
        top = np.maximum(getval(eta).max(axis=1), 0)
        total = np.exp(-top) + anp.sum(anp.exp(eta.T - top), axis=0)
        return top + anp.log(total) - anp.sum(eta.T * _indicators(y, eta.shape[1]).T, axis=0)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return special.softmax(np.column_stack([np.zeros(len(eta), dtype=eta.dtype), eta]), axis=1)

    def for_classes(self, classes: tuple[Any, ...]) -> Self:
        sized = copy.copy(self)
        sized.outputs = len(classes) - 1
        return sized

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return _log_odds(y, weights, self.outputs)

    def residual(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _indicators(y, eta.shape[1]) - self.mean(eta)[:, 1:]

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        shares = self.mean(eta)[:, 1:]
        return shares[:, :, None] * (np.eye(eta.shape[1]) - shares[:, None, :])


def _log_odds(y: np.ndarray, weights: np.ndarray, outputs: int) -> np.ndarray:
    """Of each class against the first. Half a row is added to each, which keeps them finite."""
    counts = np.bincount(y.astype(int), weights, outputs + 1) + 0.5 * weights.mean()
    return np.log(counts[1:] / counts[0])


def _indicators(y: np.ndarray, outputs: int) -> np.ndarray:
    return y[:, None] == np.arange(1, outputs + 1)
