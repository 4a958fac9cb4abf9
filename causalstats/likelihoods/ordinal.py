"""The proportional-odds model for classes in an order."""

import copy
from typing import Any, Self

import autograd.numpy as anp
import numpy as np
from scipy import special

from causalstats.exceptions import DataError
from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.links import log_rest, softplus


class Ordinal(Likelihood):
    """The log odds of lying above class j are ``eta - thresholds[j]``.

    The threshold numbered ``middle`` is 0, which gives the intercept its meaning. The nuisance parameters are the
    logarithms of the gaps between neighbouring thresholds, one for each class but the first and the last.
    """

    name = "ordinal"
    labels = "always"
    ordered = True
    needs_level = True
    link_name = "logit"
    setting_names = ("middle",)
    middle = 0
    classes: tuple[Any, ...] = ()

    def for_classes(self, classes: tuple[Any, ...]) -> Self:
        if classes == self.classes:
            return self
        sized = copy.copy(self)
        sized.classes, sized.nuisance_names = classes, tuple(map(str, classes[1:-1]))
        sized.nuisance = np.zeros(len(sized.nuisance_names))
        return sized

    def check(self, y: np.ndarray, name: str, classes: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(classes) < 2:
            raise DataError(f"The outcome {name!r} is constant, so there is nothing to explain.")
        return classes

    def for_counts(self, counts: np.ndarray) -> Self:
        """Measured from the threshold nearest the median, and starting from those that fit the classes' counts."""
        below = np.cumsum(counts + 1e-3)[:-1] / np.sum(counts + 1e-3)
        adapted = self.at(np.log(np.diff(special.logit(below))))
        adapted.middle = int(np.argmin(np.round(np.abs(below - 0.5), 12)))
        return adapted

    @property
    def thresholds(self) -> Any:
        """(classes - 1,), to be read less the intercept."""
        sums = anp.cumsum(anp.concatenate([np.zeros(1), anp.exp(self.nuisance)]))
        return sums - sums[self.middle]

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        # A difference of two logistic probabilities is a product of three terms, none of which loses digits.
        own, thresholds, last = y.astype(np.intp), self.thresholds, len(self.nuisance) + 1
        widths = anp.concatenate([np.zeros(1), log_rest(-anp.exp(self.nuisance)), np.zeros(1)])
        below = (own > 0) * softplus(thresholds[np.maximum(own - 1, 0)] - eta[:, 0])
        return below + (own < last) * softplus(eta[:, 0] - thresholds[np.minimum(own, last - 1)]) - widths[own]

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return np.diff(special.expit(self.thresholds - eta), axis=1, prepend=0.0, append=1.0)

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return special.logit([(np.average(y > self.middle, weights=weights) * len(y) + 0.5) / (len(y) + 1)])

    @property
    def estimates(self) -> dict[str, float]:
        names = (f"{low}/{high}" for low, high in zip(self.classes, self.classes[1:], strict=False))
        return dict(zip(names, map(float, self.thresholds), strict=True))

    def with_estimates(self, values: np.ndarray) -> Self:
        return self.at(np.log(np.maximum(np.diff(values), 1e-300)))
