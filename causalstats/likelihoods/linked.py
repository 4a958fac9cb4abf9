"""Exponential families with any link. Each is its loss, half the deviance, and autograd supplies the rest."""

from typing import Any, Self

import autograd.numpy as anp
import numpy as np
from autograd import elementwise_grad
from scipy import special

from causalstats.exceptions import DataError
from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.links import LINKS, gammaln, softplus
from causalstats.likelihoods.standard import Binomial, Gaussian, Poisson
from causalstats.solvers.locks import LOCK

_SUMMED_COUNTS = 1000  # Up to here a ratio of gamma functions is a sum, which keeps its digits as alpha nears 0.


class Linked(Likelihood):
    """A subclass defines ``loss`` and ``variance``."""

    setting_names: tuple[str, ...] = ("link_name",)
    link_name = "log"
    _scoring = False

    def variance(self, mean: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return LINKS[self.link_name].mean(eta[:, 0])

    def link(self, mean: np.ndarray) -> np.ndarray:
        return LINKS[self.link_name].of(mean)

    def mean_slope(self, eta: np.ndarray) -> np.ndarray:
        with LOCK:
            return elementwise_grad(LINKS[self.link_name].mean)(eta[:, 0])

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        edge = 0.5 / len(y) if self.dispersion != "estimated" else -np.inf
        mean = np.clip(np.average(y, weights=weights), edge, 1 - edge if self.binary else np.inf)
        return np.nan_to_num(self.link(np.array([mean])), neginf=0.0)

    def pearson(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """NaN where the link has taken the mean out of the family's range."""
        variance = self.variance(mean := self.mean(eta))
        return np.where(variance < 0, np.nan, (y - mean) ** 2 / np.maximum(variance, 1e-300))

    @property
    def scoring(self) -> Self:
        return self.with_settings({"_scoring": True})

    def derivatives(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not self._scoring:
            return super().derivatives(eta, y)
        variance, slope = self.variance(mean := self.mean(eta)), self.mean_slope(eta)
        factor = slope / np.where(variance > 0, variance, np.inf)
        return np.full(len(y), np.nan), ((y - mean) * factor)[:, None], (slope * factor)[:, None, None]


class LinkedGaussian(Linked, Gaussian):
    name = "gaussian"
    saturated = Gaussian.saturated

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        return 0.5 * (self.mean(eta) - y) ** 2

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return np.ones_like(mean)


class LinkedBinomial(Linked, Binomial):
    name = "binomial"

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        return -LINKS[self.link_name].log_chance(eta[:, 0], y)

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean * (1 - mean)


class LinkedPoisson(Linked, Poisson):
    name = "poisson"
    saturated = Poisson.saturated

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        return self.mean(eta) - y * (LINKS[self.link_name].log_mean(eta[:, 0]) + (1 - np.log(y + (y == 0))))

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean


class Gamma(Linked):
    name = "gamma"
    dispersion = "estimated"
    variable_count = 2

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        log_ratio = np.log(y) - LINKS[self.link_name].log_mean(eta[:, 0])
        return anp.expm1(log_ratio) - log_ratio

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean**2

    def variables(self, y: np.ndarray, size: float, offset: Any) -> np.ndarray:
        return np.column_stack([y / size, np.log(y / size) - self.log_link * offset])

    def check(self, y: np.ndarray, name: str, classes: tuple[Any, ...]) -> tuple[Any, ...]:
        if (outside := y[y <= 0]).size:
            raise DataError(
                f"The outcome {name!r} has the value {outside[0]:g}, but a gamma outcome must be above 0. Correct it, "
                "or model the same mean with family=sm.families.Gaussian(sm.families.links.Log())."
            )
        return classes

    def saturated(self, y: np.ndarray, scale: Any) -> np.ndarray:
        return -(np.log(scale) + 1) / scale - special.gammaln(1 / scale) - np.log(y)


class NegativeBinomial(Linked, Poisson):
    """The variance is ``mean + alpha * mean ** 2``. The loss becomes Poisson's as alpha goes to 0."""

    name = "negative_binomial"
    setting_names = ("link_name", "fixed_alpha")
    fixed_alpha: float | None = None
    saturated = Poisson.saturated

    @property
    def nuisance_names(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("alpha",) if self.fixed_alpha is None else ()

    @property
    def _log_alpha(self) -> Any:
        return self.nuisance[0] if self.fixed_alpha is None else np.log(self.fixed_alpha)

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        log_mean, log_alpha = LINKS[self.link_name].log_mean(eta[:, 0]), self._log_alpha
        alpha, summed = anp.exp(log_alpha), np.minimum(y, _SUMMED_COUNTS).astype(np.intp)
        # The logarithm of the product of 1 + alpha * j, for j below y.
        rising = anp.cumsum(anp.log1p(alpha * np.arange(-1, summed.max(initial=0)).clip(0)))[summed]
        if (rest := y - summed).any():
            rising = rising + gammaln(y + 1 / alpha) - gammaln(summed + 1 / alpha) + rest * log_alpha
        return (y + 1 / alpha) * softplus(log_mean + log_alpha) - y * (log_mean + (1 - np.log(y + (y == 0)))) - rising

    def variance(self, mean: np.ndarray) -> np.ndarray:
        return mean + np.exp(self._log_alpha) * mean**2

    def deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        mean, alpha = self.mean(eta), np.exp(self._log_alpha)
        return 2 * (special.xlogy(y, y / mean) - (y + 1 / alpha) * (np.log1p(alpha * y) - np.log1p(alpha * mean)))

    @property
    def kurtosis(self) -> float:
        return 6 * float(np.exp(self._log_alpha))

    @property
    def estimates(self) -> dict[str, float]:
        return {name: float(np.exp(self._log_alpha)) for name in self.nuisance_names}

    def with_estimates(self, values: np.ndarray) -> Self:
        return self.at(np.log(values))
