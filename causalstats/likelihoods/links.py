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

    @classmethod
    def of_mean(cls, link: Function, mean: Function) -> "Link":
        return cls(link, mean, lambda eta: anp.log(mean(eta)), lambda eta: anp.log1p(-mean(eta)))

    @classmethod
    def of_logs(cls, link: Function, log_mean: Function, log_rest: Function) -> "Link":
        return cls(link, lambda eta: anp.exp(log_mean(eta)), log_mean, log_rest)


def softplus(value: Any) -> Any:
    """``log(1 + exp(value))``. The signs are constants to autograd, which gives logaddexp's derivatives sooner."""
    positive = (getval(value) > 0).astype(getval(value).dtype)
    return positive * value + anp.log1p(anp.exp((1 - 2 * positive) * value))


def log_rest(log_share: Any) -> Any:
    """``log(1 - exp(log_share))``"""
    return anp.log(-anp.expm1(log_share))


_log_ndtr = primitive(special.log_ndtr)
defvjp(_log_ndtr, lambda found, z: lambda factor: factor * anp.exp(-0.5 * z * z - found - 0.5 * np.log(2 * np.pi)))

LINKS = {
    "logit": Link.of_logs(special.logit, lambda eta: -softplus(-eta), lambda eta: -softplus(eta)),
    "probit": Link.of_logs(special.ndtri, _log_ndtr, lambda eta: _log_ndtr(-eta)),
    "cloglog": Link.of_logs(
        lambda mean: np.log(-np.log1p(-mean)), lambda eta: log_rest(-anp.exp(eta)), lambda eta: -anp.exp(eta)
    ),
    "log": Link.of_logs(np.log, lambda eta: eta, log_rest),
    "identity": Link.of_mean(np.asarray, lambda eta: eta),
    "inverse": Link.of_mean(lambda mean: 1 / mean, lambda eta: 1 / eta),
}
