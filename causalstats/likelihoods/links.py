"""Links between a mean and a linear predictor, in forms that autograd can differentiate twice far into the tails."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from autograd.tracer import getval
from scipy import special

Function = Callable[[Any], Any]


@dataclass(frozen=True)
class Link:
    """The link of a mean, and the mean of a linear predictor, with the logarithms of it and of 1 less it."""

    of: Function
    mean: Function
    log_mean: Function
    log_rest: Function
    symmetric: bool = False

    @classmethod
    def of_mean(cls, link: Function, mean: Function) -> Link:
        return cls(link, mean, lambda eta: anp.log(mean(eta)), lambda eta: anp.log1p(-mean(eta)))

    @classmethod
    def of_logs(cls, link: Function, log_mean: Function, log_rest: Function | None = None) -> Link:
        """Without ``log_rest``, the mean of minus eta is 1 less that of eta."""
        rest = log_rest or (lambda eta: log_mean(-eta))
        return cls(link, lambda eta: anp.exp(log_mean(eta)), log_mean, rest, log_rest is None)

    def log_chance(self, eta: Any, y: np.ndarray) -> Any:
        """Of outcomes of 0 and 1. Each logarithm is taken only where it is needed; elsewhere it may be infinite."""
        if self.symmetric:
            return self.log_mean((2 * y - 1) * eta)
        events, others = (share * eta + (1 - share) * self.of(0.5) for share in (y, 1 - y))
        return y * self.log_mean(events) + (1 - y) * self.log_rest(others)


def softplus(value: Any) -> Any:
    """``log(1 + exp(value))``. The signs are constants to autograd, which gives logaddexp's derivatives sooner."""
    positive = (getval(value) > 0).astype(getval(value).dtype)
    return positive * value + anp.log1p(anp.exp((1 - 2 * positive) * value))


def log_rest(log_share: Any) -> Any:
    """``log(1 - exp(log_share))``"""
    return anp.log(-anp.expm1(log_share))


# autograd's own versions go through scipy.stats, which takes several times as long.
_ndtr, _log_ndtr = primitive(special.ndtr), primitive(special.log_ndtr)
defvjp(_ndtr, lambda _, z: lambda factor: factor * anp.exp(-0.5 * z * z) / np.sqrt(2 * np.pi))
defvjp(_log_ndtr, lambda found, z: lambda factor: factor * anp.exp(-0.5 * z * z - found - 0.5 * np.log(2 * np.pi)))

# Importing autograd.scipy would import scipy.stats, which takes a third of the package's time to load.
gammaln, _polygamma = primitive(special.gammaln), primitive(special.polygamma)
defvjp(gammaln, lambda _, x: lambda factor: factor * _polygamma(0, x))
defvjp(_polygamma, lambda _, order, x: lambda factor: factor * _polygamma(order + 1, x), argnums=[1])

LINKS = {
    "logit": Link.of_logs(special.logit, lambda eta: -softplus(-eta)),
    "probit": Link(special.ndtri, _ndtr, _log_ndtr, lambda eta: _log_ndtr(-eta), symmetric=True),
    "cloglog": Link.of_logs(
        lambda mean: np.log(-np.log1p(-mean)), lambda eta: log_rest(-anp.exp(eta)), lambda eta: -anp.exp(eta)
    ),
    "log": Link.of_logs(np.log, lambda eta: eta, log_rest),
    "identity": Link.of_mean(np.asarray, lambda eta: eta),
    "inverse": Link.of_mean(lambda mean: 1 / mean, lambda eta: 1 / eta),
}
