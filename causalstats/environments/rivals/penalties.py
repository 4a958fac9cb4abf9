"""The penalties of IRM, V-REx and RVP, and the choice of their weight."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import special

from causalstats.likelihoods import Likelihood

GRID = (0.0, 1.0, 10.0, 100.0, 1000.0, 10000.0)


@dataclass(frozen=True)
class Penalty:
    """The mean square of one term for each environment, about 0 or about the terms' mean.

    Attributes
    ----------
    on_risks : whether the terms are the risks, which should be equal; or else their derivatives in a factor on the
        linear predictor, which should be 0
    root : whether to take the root, which is smoothed because it has no gradient at 0
    """

    on_risks: bool
    root: bool = False

    def total(self, terms: Any) -> Any:
        """From (..., environments)."""
        square = anp.mean(self.deviations(terms) ** 2, axis=-1)
        return anp.sqrt(square + 1e-6) if self.root else square

    def deviations(self, terms: Any, axis: int = -1) -> Any:
        return terms - anp.mean(terms, axis=axis, keepdims=True) if self.on_risks else terms

    def rows(self, likelihood: Likelihood, eta: np.ndarray, endog: np.ndarray, offset: Any = 0.0) -> np.ndarray:
        """The values whose means are the terms."""
        if self.on_risks:
            return likelihood.deviance(eta + offset, endog) / 2
        return np.sum(likelihood.residual(eta + offset, endog) * eta, axis=1)

    def disagreement(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A chi-squared statistic for the penalty being 0, and whether it passes at the 5% level.

        ``sums`` (5, ..., environments) are of w, w v, w^2, w^2 v and w^2 v^2, for the rows' weights w and values v.
        """
        totals, first, squares, cross, second = sums
        target = self.on_risks * first.sum(axis=-1, keepdims=True) / totals.sum(axis=-1, keepdims=True)
        variance = np.maximum(second - 2 * target * cross + target**2 * squares, 1e-20 * squares + 1e-300)
        statistic = np.sum((first - target * totals) ** 2 / variance, axis=-1)
        return statistic, special.chdtrc(np.maximum(np.sum(totals > 0, axis=-1) - self.on_risks, 1), statistic) > 0.05


def steps_to(weight: float) -> list[float]:
    return [*(own for own in GRID if own < weight), weight]


def nearly_best(statistics: np.ndarray) -> np.ndarray:
    """When no weight passes, the position of the first whose statistic is within twice the least."""
    return np.argmax(statistics <= 2 * statistics.min(axis=0), axis=0)


def power_sums(values: np.ndarray, weights: np.ndarray, counts: np.ndarray | float) -> np.ndarray:
    """What ``Penalty.disagreement`` takes, summed over the last axis, for rows that occur ``counts`` times."""
    counts = np.broadcast_to(counts, values.shape)
    counted, squares = counts * values, weights**2
    return np.array(
        [counts @ weights, counted @ weights, counts @ squares, counted @ squares, counted * values @ squares]
    )
