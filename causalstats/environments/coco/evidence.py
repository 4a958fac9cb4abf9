"""The evidence that a term z is an effect of the outcome y, and not a cause.

Given the other terms S, the law of the pair is ``P(z | S) P(y | z, S)`` or ``P(y | S) P(z | y, S)``. In the true
direction the environments change few parts of the two regressions, and in the false one each change spreads to several.
The parts are the slope on the other variable, the slope on S, the level and the noise.

Arrays have two leading axes where they need them: whose regression it is (y's, then z's), and whether the other
variable is in it (without, then with).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalstats.environments.coco.changes import MOST_DF, Change, log_variances, noise_variances, total
from causalstats.environments.coco.pairs import CACHE_CELLS, Others, Pairs
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.terms import Terms
from causalstats.solvers.algebra import ratio

PARTS = ("its slope", "the other slopes", "the outcome's level", "the outcome's noise")
"""What ``Evidence.unsettles`` describes."""

_INFLATED_BY = np.array([[0, 0], [1, 2], [3, 4], [5, 6]])
_ROUNDING = 1e-13  # Of sums of squares, where the variable's own is 1.
_ALONE = 4.0  # The most evidence that one of the two regressions gives without the other.


@dataclass(frozen=True, eq=False)
class Corrections:
    """What the rows add to the cross-products, for each of m terms.

    Attributes
    ----------
    inflation : (7, m) how many times more each estimate varies than independent normal noise would make it: the slope
        on the other variable; and then the slope on S, the level and the noise, each for y and for z
    family : (m,) how far the term unsettles the slopes of the outcome's own likelihood; infinite for least squares
    resampled : whether the cross-products are those of a bootstrap's rows
    """

    inflation: np.ndarray
    family: np.ndarray
    resampled: bool = False

    @classmethod
    def none(cls, terms: int) -> Corrections:
        return cls(np.ones((7, terms)), np.full(terms, np.inf))


@dataclass(frozen=True, eq=False)
class Evidence:
    """On each of m terms, given the other terms of each of R sets: (R, m).

    Attributes
    ----------
    spurious : the log of the factor by which the environments favour the term being an effect of the outcome
    outcome : the same from the outcome's regression alone: how much less steady it is with the term
    unsettles : (4, R, m) its ``PARTS``
    disturbed : whether the environments change the term's distribution at all
    followed : what ``spurious`` has lost because the outcome shifts where the term does
    gain : the term's Wald statistic
    """

    spurious: np.ndarray
    outcome: np.ndarray
    unsettles: np.ndarray
    disturbed: np.ndarray
    followed: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, packed: np.ndarray) -> Evidence:
        """From the one array (R, 9, m) in which ``weigh`` returns the fields."""
        spurious, outcome, disturbed, followed, gain = packed[:, :5].swapaxes(0, 1)
        return cls(spurious, outcome, packed[:, 5:].swapaxes(0, 1), disturbed > 0, followed, gain)


def sets_at_once(scatter: Scatter) -> int:
    """As many sets as keep the arrays of one pass in the processor's cache."""
    environments, size = scatter.within.shape[1:3]
    return max(CACHE_CELLS // (size * (size * (scatter.outputs + 3) + 8 * environments)), 1)


def weigh(terms: Terms, scatter: Scatter, members: np.ndarray, corrections: Corrections) -> np.ndarray:
    """The packed ``Evidence`` on every term, given each set of ``members`` (R, m)."""
    others = Others.of(terms, scatter, members, own_levels=True)
    pairs, inflation = Pairs.of(scatter, others), corrections.inflation
    products = pairs.products(scatter.within)
    # Whether the statistic or its df; which part; without the other variable or with it; whose regression.
    found = np.zeros((2, 4, 2, 2, *members.shape))
    unequal, sums = np.empty(found.shape[2:]), total(products[:3])
    step = max(CACHE_CELLS // 8 // (len(members) * scatter.sizes.shape[1]), 1)
    for at in (slice(start, start + step) for start in range(0, len(terms), step)):
        unequal[..., at] = _unequal(scatter, _Sums.of(scatter, products[..., at]).changes(found[..., at]))
    gains = _levels(scatter, others, pairs, sums, unequal, found[:, 2])
    changes = Change(*found).over(inflation[_INFLATED_BY][:, None, :, None], corrections.resampled)
    steady, costs = changes.steady, changes.cost
    _, by_slopes, by_level, by_noise = changes[:, 1].beyond(changes[:, 0])
    direct, alone_slopes = changes[0, 1, 0], changes[1, 0, 0]
    beyond_reverse = direct.beyond(changes[0, 1, 1])

    # Levels may differ for any reason, so they speak against a term only as far as they are equal without it.
    level_steady = steady[2, 0, 0]
    by_level = np.array([by_level[0], by_level[0] - by_level[1]])
    by_level *= np.where(by_level > 0, level_steady, 1.0)

    direction = beyond_reverse + np.subtract(*(by_slopes + by_noise)) + by_level[1]
    # That a term's slope varies is little news if the other slopes do without it, and the reverse slope does too.
    own_slope = np.maximum(np.maximum(direct.beyond(alone_slopes), beyond_reverse), 0)
    own_slope = np.minimum(own_slope - np.minimum(by_slopes[0], 0), costs[0, 1, 0])  # Those are allowed for only once.
    unsettles = np.array([own_slope, by_slopes[0], by_level[0], by_noise[0]])
    # The family has one change to show where the linear regression has several, so it need only go half the way.
    outcome = np.minimum(unsettles.sum(axis=0), 2 * corrections.family + by_level[0])
    # A cause that is measured with unequal error passes for an effect, but for taking the outcome along as it shifts.
    followed = (1 - level_steady) * _following(scatter, pairs, sums, changes.df[2, 0, 0])
    spurious = np.minimum(direction - followed, outcome)
    # If the outcome's regression is steady without the term, either regression alone can raise a doubt. A slope that
    # varies does not, since a cause may have one.
    denied = unsettles.sum(axis=0) - outcome
    alone = np.maximum(outcome - unsettles[0], np.minimum(direction - denied, np.minimum(outcome, 0) + _ALONE))
    alone = np.minimum(alone, _ALONE) * level_steady * steady[1, 0, 0]
    spurious = np.where(alone > 0, np.maximum(spurious, alone), spurious)
    spurious = np.where((direct.df > 0) & ~terms.derived, spurious, 0.0)
    disturbed, gain = steady[1:, 0, 1].prod(axis=0) < 0.5, np.where(steady[2, 1, 0] > 0.5, *gains) / inflation[0]
    return np.array([spurious, outcome, disturbed, followed, gain, *unsettles]).swapaxes(0, 1)


def slope_changes(
    fitted: np.ndarray, mixed: np.ndarray, left: np.ndarray, scores: Any, variances: np.ndarray
) -> tuple[Change, Change]:
    """In a regression on a variable and on its fit from S: the changes in the slope on each.

    ``fitted``, ``mixed`` and ``left`` are each environment's products of that fit and of the variable's residual.
    ``scores`` holds the products of those two with the regression's own outcome, or with its residual.
    """
    lean = ratio(mixed, fitted)
    information = left - lean * mixed
    information = np.where(information > 1e-9 * left, information, 0.0)
    direct = ratio(scores[1] - lean * scores[0], information)
    other = ratio(scores[0], fitted) - direct * (1 + lean)
    precision = ratio(fitted * information, (information + fitted * (1 + lean) ** 2) * variances)
    return Change.among(direct, ratio(information, variances)), Change.among(other, precision)


@dataclass(frozen=True, eq=False)
class _Sums:
    """Each environment's cross-products about its means, (2, R, E, m), first for y's regression and then for z's.

    Attributes
    ----------
    own, both : of the variable's residual given S with itself, and (R, E, m) with the other variable's residual
    fitted, with_own, with_other : of the other variable's fit from S with itself, and with the two residuals
    sizes : (R, E, m) the observations, or 0 where either variable is constant, which says nothing of their direction
    """

    own: np.ndarray
    both: np.ndarray
    fitted: np.ndarray
    with_own: np.ndarray
    with_other: np.ndarray
    sizes: np.ndarray
    floor: np.ndarray

    @classmethod
    def of(cls, scatter: Scatter, found: np.ndarray) -> _Sums:
        own, both, fitted, with_own, with_other = found[:2], found[2], found[3:5], found[5:7], found[7:]
        floor = _ROUNDING * scatter.shares[..., None]
        varies = (own + (fitted + 2 * with_other)[::-1] > 100 * floor).all(axis=0) & (own[1] > 100 * floor)
        return cls(own, both, fitted, with_own, with_other, scatter.sizes[..., None] * varies, floor)

    def changes(self, found: np.ndarray) -> np.ndarray:
        """Fill in the changes in the slope on the other variable, in that on S and in the noise. Returns the noise."""
        used = self.sizes > 0
        fitted, left = self.fitted * (used & (self.fitted > self.floor)), self.own[::-1] * used
        slope, lean = ratio(self.with_own, fitted), ratio(self.with_other, fitted)
        information = left - lean * self.with_other
        varies = information > 1e-9 * left + self.floor
        without = self.own - slope * self.with_own
        explained = ratio((self.both - lean * self.with_own) ** 2, information * varies)
        squares = np.maximum(np.stack([without, without - explained]), self.floor)
        df = self.sizes - 1 - (fitted > 0)
        df = np.maximum(np.stack([df, df - varies]), 0.0)
        variances, scores = noise_variances(squares, df), (self.with_own, self.both)
        direct, other = slope_changes(fitted, self.with_other, left * varies, scores, variances[1])
        alone, noise = Change.among(slope, fitted / variances[0]), Change.among(*log_variances(squares, df))
        for at, change in (((0, 1), direct), ((1, 0), alone), ((1, 1), other), (3, noise)):
            found[0][at], found[1][at] = change.statistic, change.df
        return variances


def _unequal(scatter: Scatter, variances: np.ndarray) -> np.ndarray:
    """A noisy environment with few rows adds more to the levels' statistic than it does to the pooled noise."""
    shares = scatter.shares[:, None]
    return ratio((1 - shares) * (shares > 0) @ variances, shares @ variances)[..., 0, :]


def _levels(
    scatter: Scatter, others: Others, pairs: Pairs, sums: np.ndarray, unequal: np.ndarray, found: np.ndarray
) -> np.ndarray:
    """Fill in what the environments' own levels gain. Returns what z gains in y's regression without and with them.

    ``sums`` (3, R, m) are the squares of the two residuals and their product, within all environments.
    """

    def squares(own: np.ndarray, both: np.ndarray) -> np.ndarray:
        return np.maximum([own, own - ratio(both**2, own[::-1])], _ROUNDING)

    pooled = Others.of(others.terms, scatter, others.members, own_levels=False)
    one, each = squares(*pooled.left(pairs.outcome, pairs.term)), squares(sums[:2], sums[2])
    count = (scatter.sizes > 0).sum(axis=1)[:, None]
    residual_df = np.maximum(scatter.sizes.sum(axis=1)[:, None] - count - others.held.sum(axis=1)[:, None], 1)
    found[0] = ratio((one / each - 1) * residual_df * (count - 1), unequal)
    found[1] = np.maximum(count - 1 - np.round(others.constant - pooled.constant)[:, None], 0)
    return np.array([own[0, 0] / own[1, 0] - 1 for own in (one, each)]) * residual_df


def _following(scatter: Scatter, pairs: Pairs, sums: np.ndarray, df: np.ndarray) -> np.ndarray:
    """The deviance of a correlation between y's levels and the shifts of z that y does not explain."""
    outcome, term = scatter.between @ pairs.left
    term = term - ratio(sums[2], sums[0])[:, None] * outcome
    correlation = ratio(total(outcome * term), np.sqrt(total(outcome**2)) * np.sqrt(total(term**2)))
    return -np.minimum(df, MOST_DF) * np.log1p(-(np.minimum(np.maximum(correlation, 0), 1 - 1e-12) ** 2)) * (df > 1)
