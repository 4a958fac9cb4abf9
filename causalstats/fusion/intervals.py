"""The intervals that use the external data, and that a user must ask for by name.

Each class holds, for some contrasts, arrays of one shape, and has ``limits(alpha)`` and ``pvalue(values)``, which are
inverse to each other.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalstats.fusion.evidence import Comparison
from causalstats.inference.hypothesis import critical_value
from causalstats.solvers.algebra import diagonal, invert, outer, ratio, submatrix, times

_LEAN = 1.35  # The most that the split of alpha leans, in normal scores: 91% on one side.
_SHARES = np.linspace(0, 1, 101)[:, None, None] ** 2
_AVERAGE_MARGIN = 0.7  # In standard errors of Stein's estimate.
_HALVINGS = 12
Tests = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The experiment's own estimates of some contrasts, their standard errors, and their degrees of freedom."""


@dataclass(frozen=True, eq=False)
class Leaning:
    """The experiment's own test, with alpha split unequally between its tails.

    A value t is accepted if ``(estimate - t) / error`` is between the quantiles ``alpha s`` and ``1 - alpha (1 - s)``.
    The level is alpha for any split s(t) that is independent of the estimate. Near the guide, s spends alpha on the
    tail that faces away from it, which shortens the interval if the guide is right; far from it, s returns to 1/2.

    Attributes
    ----------
    guide : an independent guess at the truth, in standard errors from the estimate
    trust : its precision relative to the estimate's; 0 gives the usual interval
    """

    estimate: np.ndarray
    error: np.ndarray
    df: np.ndarray
    guide: np.ndarray
    trust: np.ndarray

    @classmethod
    def of(cls, comparison: Comparison, rows: np.ndarray, own: Tests) -> Leaning:
        """For the contrasts ``rows`` (m, k), guided by the estimate that assumes no bias."""
        variance = diagonal(rows @ comparison.covariance @ rows.T)
        guide, share, misfit = _guide(comparison, rows, variance, np.arange(comparison.difference.shape[1]))
        if len(comparison.slopes) < comparison.difference.shape[1]:  # The intercept is used only where it does most.
            others = _guide(comparison, rows, variance, comparison.slopes)
            guide, share, misfit = np.where(others[1] > share / 2, others, (guide, share, misfit))
        return cls(*own, guide, share / np.maximum(1 - share + misfit, 1e-9))

    def scores(self, alpha: float) -> np.ndarray:
        """The limits in standard errors from the estimate, (..., 2)."""
        sides = np.array([-1.0, 1.0])
        guide, trust = self.guide[..., None] * sides, self.trust[..., None]
        df = np.asarray(self.df)[..., None]
        low, high = (0 * guide - special.stdtrit(df, alpha * special.ndtr(lean)) for lean in (_LEAN, -_LEAN))
        return sides * _root(lambda z: special.stdtr(df, -z) - alpha * _split(z - guide, trust, df), low, high)

    def limits(self, alpha: float) -> np.ndarray:
        return self.estimate[..., None] + self.error[..., None] * self.scores(alpha)

    def pvalue(self, values: np.ndarray) -> np.ndarray:
        score = _standardised(values - self.estimate, self.error)
        split = _split(np.clip(score, -1e9, 1e9) - self.guide, self.trust, self.df)
        return np.minimum(special.stdtr(self.df, -score) / split, special.stdtr(self.df, score) / (1 - split))


@dataclass(frozen=True, eq=False)
class Bounded:
    """A normal interval around an estimate whose bias is at most ``bias``.

    The estimate moves a ``share`` of the way from the experiment's to the one that takes the observational sample at
    face value. The share gives the shortest 95% interval, and depends on the covariances only.
    """

    estimate: np.ndarray
    error: np.ndarray
    df: np.ndarray
    bias: np.ndarray
    share: np.ndarray

    @classmethod
    def of(
        cls, comparison: Comparison, rows: np.ndarray, own: Tests, face_value: np.ndarray, bound: np.ndarray
    ) -> Bounded:
        (estimate, error, df), gain = own, rows @ face_value
        shared, noise = (gain * (rows @ comparison.cross)).sum(axis=2), (gain @ comparison.variance * gain).sum(axis=2)
        variance = diagonal(rows @ comparison.covariance @ rows.T)
        shares = _SHARES * np.clip(ratio(shared, noise), 0, 1) * np.isfinite(bound)
        errors = error * np.sqrt(np.maximum(1 - ratio(2 * shares * shared - shares**2 * noise, variance), 0.0))
        biases = shares * np.where(np.isfinite(bound), bound, 0.0)
        best = (errors * _folded_quantile(ratio(biases, errors), 0.05, np.inf, 4)).argmin(axis=0)[None]
        share, error, bias = (np.take_along_axis(values, best, 0)[0] for values in (shares, errors, biases))
        return cls(estimate + share * times(gain, comparison.difference), error, df, bias, share)

    def limits(self, alpha: float) -> np.ndarray:
        margin = self.error * _folded_quantile(ratio(self.bias, self.error), alpha, self.df)
        return self.estimate[..., None] + margin[..., None] * [-1, 1]

    def pvalue(self, values: np.ndarray) -> np.ndarray:
        score, bias = np.abs(_standardised(values - self.estimate, self.error)), ratio(self.bias, self.error)
        return special.stdtr(self.df, bias - score) + special.stdtr(self.df, -bias - score)

    def one_sided(self, values: np.ndarray, larger: bool) -> np.ndarray:
        """The whole bias may lie on one side, so this is more than half of ``pvalue``."""
        score = _standardised(self.estimate - values, self.error) * (1 if larger else -1)
        return special.stdtr(self.df, ratio(self.bias, self.error) - score)


def average_covariance(
    comparison: Comparison, shift: np.ndarray, posterior: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """The posterior covariance, moved towards the experiment's as far as its average error may be understated.

    Stein's unbiased estimate of a coefficient's squared error is ``shift^2 + 2 posterior - V``, whatever the bias. Its
    mean over the ``slopes`` is taken with a margin for its own noise, which is large when they are few.
    """
    covariance = submatrix(comparison.covariance, slopes)
    variance = diagonal(covariance)
    gained = 1 - ratio(diagonal(posterior)[:, slopes], variance)
    excess = (ratio(shift[:, slopes] ** 2, variance) - gained).mean(axis=1)
    noise = np.sqrt(2 * ratio(covariance**2, outer(variance)).mean(axis=(1, 2)))
    share = np.clip(ratio(np.maximum(excess, 0), np.maximum(gained.mean(axis=1), 0)) + _AVERAGE_MARGIN * noise, 0, 1)
    return posterior + share[:, None, None] * (comparison.covariance - posterior)


def nearest_beyond(value: np.ndarray, point: np.ndarray, centre: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """On the ray from ``point`` through ``value``, at or past the value, the least offset from ``centre``.

    Testing that offset in place of the value's widens a confidence ellipsoid to its convex hull with the point.
    """
    ray, offset = value - point, value - centre
    if not ray.any():
        return ray
    pulled = invert(covariance) @ ray
    return offset + max(-float(ratio(pulled @ offset, pulled @ ray)), 0.0) * ray


def _split(distance: np.ndarray, trust: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Its normal score falls by less than 1 for each standard error, so the accepted values form an interval."""
    rise = 2.3 * trust / (1 + 0.3 * trust) * np.abs(distance)
    fall = _LEAN - (np.abs(distance) - 2.8 - 1 / np.sqrt(np.maximum(trust, 1e-12))) / 2
    # The distance is in estimated standard errors, so with few degrees of freedom it is not quite independent.
    steady = np.maximum(1 - 5 / df, 0.0)
    return special.ndtr(steady * np.sign(distance) * np.clip(np.minimum(rise, fall), 0.0, _LEAN))


def _guide(comparison: Comparison, rows: np.ndarray, variance: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The guide, the share of variance that it could remove, and how far the rest of the difference belies it."""
    cross, difference = rows @ comparison.cross[:, :, at], comparison.difference[:, at]
    precision = invert(submatrix(comparison.variance, at))
    gain = cross @ precision
    explained, shift = (gain * cross).sum(axis=2), times(gain, difference)
    share = np.clip(ratio(explained, variance), 0, 1)
    guide = ratio(shift, share * np.sqrt(np.maximum(variance, 0.0)))
    # What is left of the conflict statistic is independent of the estimate too.
    left = (times(precision, difference) * difference).sum(axis=1, keepdims=True) - ratio(shift**2, explained)
    df = max(len(at) - 1, 1)
    return np.array([guide, share, np.maximum(left / df - 1 - 2 * np.sqrt(2 / df), 0.0)])


def _standardised(gap: np.ndarray, error: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((gap == 0) & (error == 0), 0.0, gap / error)


def _folded_quantile(bias: np.ndarray, alpha: float, df: np.ndarray | float, halvings: int = _HALVINGS) -> np.ndarray:
    """The value that ``|bias + t|`` exceeds with probability alpha."""
    low, high = np.maximum(bias - special.stdtrit(df, min(alpha, 1 - 1e-15)), 0.0), bias + critical_value(alpha, df)
    return _root(lambda z: special.stdtr(df, bias - z) + special.stdtr(df, -bias - z) - alpha, low, high, halvings)


def _root(
    excess: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray, halvings: int = _HALVINGS
) -> np.ndarray:
    """Where each of many functions falls through 0: bisection, and then three steps of false position."""
    above, below = excess(low), excess(high)
    for step in range(halvings + 3):
        point = low + (high - low) * (0.5 if step < halvings else np.clip(ratio(above, above - below), 0, 1))
        value = excess(point)
        short = value >= 0
        low, above = np.where(short, point, low), np.where(short, value, above)
        high, below = np.where(short, high, point), np.where(short, below, value)
    return point
