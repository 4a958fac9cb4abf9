"""Confidence intervals from bootstrap draws. Draws are (replicates, m), with NaN where a replicate has no value."""

import numpy as np
import pandas as pd
from scipy import special

from causalstats.inference.hypothesis import critical_value


def quantiles(draws: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """For each column its own levels (m, 2), by the order statistic at level * (replicates + 1)."""
    ordered, counts = np.sort(draws, axis=0), np.count_nonzero(~np.isnan(draws), axis=0)[:, None]
    rank = np.clip(np.nan_to_num(levels) * (counts + 1) - 1, 0, np.maximum(counts - 1, 0))
    columns = np.arange(draws.shape[1])[:, None]
    below, above = ordered[np.floor(rank).astype(int), columns], ordered[np.ceil(rank).astype(int), columns]
    with np.errstate(invalid="ignore"):
        return np.where(below == above, below, below + (rank % 1) * (above - below))


def spread(draws: np.ndarray) -> np.ndarray:
    """Each column's standard deviation."""
    return np.ma.masked_invalid(draws).std(axis=0, ddof=1).filled(np.nan)


def percentile(draws: np.ndarray, alpha: float) -> np.ndarray:
    return quantiles(draws, np.tile([alpha / 2, 1 - alpha / 2], (draws.shape[1], 1)))


def expanded(draws: np.ndarray, estimate: np.ndarray, alpha: float, units: int, df: float) -> np.ndarray:
    """The percentile interval, stretched as a t interval stretches a normal one, and holding the estimate.

    A bootstrap of ``units`` rows or clusters understates the variance by the factor df / units.
    """
    return holding(percentile(draws, 2 * special.ndtr(-np.sqrt(units / df) * critical_value(alpha, df))), estimate)


def widened(
    limits: np.ndarray, estimate: np.ndarray, alpha: float, units: int, df: float, own_df: np.ndarray
) -> np.ndarray:
    """``expanded`` limits, widened for each estimate on which fewer units bear, as for a mean of ``own_df + 1``.

    The draws of so few have no tails in which to move a quantile, so the limits are scaled instead.
    """
    wanted = np.sqrt(1 + 1 / own_df) * critical_value(alpha, own_df) / (np.sqrt(units / df) * critical_value(alpha, df))
    return limits + (limits - estimate[:, None]) * np.fmax(wanted - 1, 0.0)[:, None]


def holding(limits: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Intervals widened to hold a point each."""
    return np.column_stack([np.minimum(limits[:, 0], points), np.maximum(limits[:, 1], points)])


def basic(draws: np.ndarray, estimate: np.ndarray, alpha: float) -> np.ndarray:
    return 2 * estimate[:, None] - percentile(draws, alpha)[:, ::-1]


def studentised(
    draws: np.ndarray, errors: np.ndarray, estimate: np.ndarray, error: np.ndarray, alpha: float
) -> np.ndarray:
    """Bootstrap-t. Where the fit or a replicate has no standard error, the draws' own spread stands in for it."""
    fallback = np.where(error > 0, error, spread(draws))
    divisors = np.where((errors > 0) & (error > 0), errors, fallback)
    pivots = (draws - estimate) / np.where(divisors > 0, divisors, 1.0)
    return estimate[:, None] - fallback[:, None] * percentile(pivots, alpha)[:, ::-1]


def bca(draws: np.ndarray, estimate: np.ndarray, jackknife: np.ndarray, alpha: float) -> np.ndarray:
    """Efron's bias-corrected and accelerated interval. Draws that tie with the estimate count half."""
    counts = np.maximum(np.count_nonzero(~np.isnan(draws), axis=0), 1)
    below = ((draws < estimate).sum(axis=0) + 0.5 * (draws == estimate).sum(axis=0)) / counts
    bias = special.ndtri(np.clip(below, 0.5 / counts, 1 - 0.5 / counts))[:, None]
    values = np.ma.masked_invalid(jackknife)
    influence = values.mean(axis=0) - values
    acceleration = ((influence**3).sum(axis=0) / (6 * (influence**2).sum(axis=0) ** 1.5)).filled(0.0)[:, None]
    shifted = bias + special.ndtri([alpha / 2, 1 - alpha / 2])
    return quantiles(draws, special.ndtr(bias + shifted / np.maximum(1 - acceleration * shifted, 1e-9)))


def simultaneous_alpha(draws: np.ndarray, alpha: float) -> float:
    """The level for each interval at which all hold together, from each replicate's most extreme rank.

    Ranks are not misled by a column that is sometimes left out. The level lies between ``alpha`` and Bonferroni's.
    """
    ranks = pd.DataFrame(draws).rank()
    shares = (ranks / (ranks.count() + 1)).fillna(0.5).to_numpy()
    level = np.quantile(2 * np.minimum(shares, 1 - shares).min(axis=1), alpha, method="lower")
    return float(np.clip(level, alpha / draws.shape[1], alpha))
