"""Does a part of a regression differ between environments, and how surprising is it if it does?

Arrays have the environments along their last axis but one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from causalstats.solvers.algebra import ratio

MOST_DF = 8
"""However many environments there are, they count as this many independent changes at most. Without a limit, thousands
of sites would add up the slightest flaw of a model to certainty."""

_PRICE = 3.0  # The log-odds against a part differing at all, and against guessing the size of the difference.
_PRIOR_ROWS = 10  # A small environment's noise variance leans on the others' as if they gave it this many rows.


@dataclass(frozen=True, eq=False)
class Change:
    """A chi-squared statistic for the equality of some part in all environments, with its degrees of freedom.

    Either the part is the same everywhere, or its estimates vary by an unknown multiple of their sampling variance.
    """

    statistic: np.ndarray
    df: np.ndarray

    @classmethod
    def among(cls, estimates: np.ndarray, precisions: np.ndarray) -> Change:
        """Cochran's Q. An environment without an estimate has a precision of 0."""
        mean = ratio(total(precisions * estimates), total(precisions))
        squares = total(precisions * (estimates - mean[..., None, :]) ** 2)
        return cls(squares, np.maximum(total(precisions > 0) - 1, 0))

    def over(self, inflation: np.ndarray | float, resampled: bool = False) -> Change:
        """The same if the estimates' sampling variances are this many times what was assumed.

        A bootstrap replicate has the sample's chance differences and its own, so one lot is taken off.
        """
        return Change(self.statistic / inflation - resampled * self.df, self.df)

    def __getitem__(self, index: Any) -> Change:
        """Some of the changes, with whatever has been computed for all of them."""
        taken = object.__new__(Change)
        vars(taken).update({name: own[index] for name, own in vars(self).items()})
        return taken

    @property
    def pvalue(self) -> np.ndarray:
        return np.where(self.df > 0, special.chdtrc(np.maximum(self.df, 1e-9), np.maximum(self.statistic, 0)), 1.0)

    @cached_property
    def size(self) -> np.ndarray:
        """The logarithm of that multiple, for a statistic that is as far from chance on at most ``MOST_DF``."""
        excess = ratio(self.statistic - self.df, np.sqrt(self.df * np.minimum(self.df, MOST_DF)))
        return np.log1p(np.maximum(excess, 0.0))

    @cached_property
    def _if_steady(self) -> np.ndarray:
        return -np.minimum(self.df, MOST_DF) / 2 * np.expm1(self.size)

    @cached_property
    def _if_changed(self) -> np.ndarray:
        return -_PRICE - np.minimum(self.df, MOST_DF) / 2 * self.size

    @cached_property
    def cost(self) -> np.ndarray:
        """Minus the log of the marginal likelihood: 0 if the environments agree, and slowly growing if they do not."""
        return np.logaddexp(0.0, -_PRICE) - np.logaddexp(self._if_steady, self._if_changed)

    @cached_property
    def steady(self) -> np.ndarray:
        """The posterior probability that the part is the same everywhere."""
        return special.expit(self._if_steady - self._if_changed)

    def beyond(self, other: Change) -> np.ndarray:
        """How much more this change costs than another.

        That counts in full if one of them is no change at all, and hardly if both are large, since which of two wrong
        models fits worse says little.
        """
        closeness = ratio(np.minimum(self.size, other.size), np.maximum(self.size, other.size))
        return (self.cost - other.cost) * (1 - closeness)


def noise_variances(squares: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Each environment's noise variance from its residual sum of squares, never 0 and never wild."""
    return (squares + _PRIOR_ROWS * _pooled(squares, df)) / (df + _PRIOR_ROWS)


def log_variances(squares: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unbiased estimates of the logarithms of those variances, and their precisions under normal noise."""
    half = np.maximum(df, 2) / 2
    bounded, small = np.maximum(squares, 1e-4 * _pooled(squares, df) * half) + 1e-300, (1 / 12) / half
    # Series for the digamma function and for one over the trigamma function, which are slow.
    precisions = half - 0.5 + small
    return np.log(bounded / (2 * precisions - small)), precisions * (df >= 2)


def between_variance(change: Change, precisions: np.ndarray) -> np.ndarray:
    """DerSimonian and Laird's estimate of the variance of the true values between environments."""
    whole = total(precisions)
    return ratio(np.maximum(change.statistic - change.df, 0.0), whole - ratio(total(precisions**2), whole))


def total(values: np.ndarray) -> np.ndarray:
    """The sum over environments. A matrix product is several times quicker than ``sum`` along this axis."""
    return np.ones(values.shape[-2]) @ values


def _pooled(squares: np.ndarray, df: np.ndarray) -> np.ndarray:
    return ratio(total(squares * (df > 0)), total(df))[..., None, :]
