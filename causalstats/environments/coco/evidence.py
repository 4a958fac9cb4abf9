"""The evidence that a term z is an effect of the outcome y, and not a cause.

Given the other terms S, the law of the pair is ``P(z | S) P(y | z, S)`` or ``P(y | S) P(z | y, S)``. In the true
direction the environments change few parts of the two regressions, and in the false one each change spreads to several.
The parts are the slope on the other variable, the slope on S, the level and the noise.

Arrays have two leading axes where they need them: whose regression it is (y's, then z's), and whether the other
variable is in it (without, then with).
"""

from dataclasses import dataclass

import numpy as np

from causalstats.environments.coco.changes import MOST_DF, Change, log_variances, noise_variances, ratio
from causalstats.environments.coco.pairs import Others, Pairs, form
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.terms import Terms

PARTS = ("its slope", "the other slopes", "the outcome's level", "the outcome's noise")
"""What ``Evidence.unsettles`` describes."""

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
    def none(cls, terms: int) -> "Corrections":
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
    pairs: Pairs


def weigh(terms: Terms, scatter: Scatter, members: np.ndarray, corrections: Corrections) -> Evidence:
    """The evidence on every term, given each set of ``members`` (R, m)."""
    others = Others.of(terms, scatter, members, own_levels=True)
    pairs, inflation = Pairs.of(scatter, others), corrections.inflation[:, None]
    sums = _Sums.of(scatter, pairs)
    direct, slopes, noise, variances = sums.changes()
    levels, gains = _levels(scatter, others, pairs, sums, variances)
    direct = direct.over(inflation[0], corrections.resampled)
    slopes, levels, noise = (
        own.over(inflation[at : at + 2], corrections.resampled) for own, at in ((slopes, 1), (levels, 3), (noise, 5))
    )
    by_slopes, by_level, by_noise = (own[1].beyond(own[0]) for own in (slopes, levels, noise))

    # Levels may differ for any reason, so they speak against a term only as far as they are equal without it.
    level_steady = levels[0][0].steady
    by_level = np.array([by_level[0], by_level[0] - by_level[1]])
    by_level *= np.where(by_level > 0, level_steady, 1.0)

    direction = direct[0].beyond(direct[1]) + np.subtract(*(by_slopes + by_noise)) + by_level[1]
    # That a term's slope varies is little news if the other slopes do without it, and the reverse slope does too.
    own_slope = np.maximum(direct[0].beyond(slopes[0][0]), direct[0].beyond(direct[1])).clip(0)
    own_slope = np.minimum(own_slope - by_slopes[0].clip(max=0), direct[0].cost)  # Those are allowed for only once.
    unsettles = np.array([own_slope, by_slopes[0], by_level[0], by_noise[0]])
    # The family has one change to show where the linear regression has several, so it need only go half the way.
    outcome = np.minimum(unsettles.sum(axis=0), 2 * corrections.family + by_level[0])
    # A cause that is measured with unequal error passes for an effect, but for taking the outcome along as it shifts.
    followed = (1 - level_steady) * _following(scatter, pairs, sums, levels.df[0, 0])
    spurious = np.minimum(direction - followed, outcome)
    # If the outcome's regression is steady without the term, either regression alone can raise a doubt. A slope that
    # varies does not, since a cause may have one.
    denied = unsettles.sum(axis=0) - outcome
    alone = np.maximum(outcome - unsettles[0], np.minimum(direction - denied, np.minimum(outcome, 0) + _ALONE))
    alone = np.minimum(alone, _ALONE) * level_steady * slopes[0][0].steady
    return Evidence(
        spurious=np.where(
            (direct.df[0] > 0) & ~terms.derived, np.where(alone > 0, np.maximum(spurious, alone), spurious), 0.0
        ),
        outcome=outcome,
        unsettles=unsettles,
        disturbed=slopes[0][1].steady * levels[0][1].steady * noise[0][1].steady < 0.5,
        followed=followed,
        gain=np.where(levels[1][0].steady > 0.5, *gains) / inflation[0],
        pairs=pairs,
    )


def slope_changes(
    fitted: np.ndarray, mixed: np.ndarray, left: np.ndarray, scores: np.ndarray, variances: np.ndarray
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
    def of(cls, scatter: Scatter, pairs: Pairs) -> "_Sums":
        def products(vectors: np.ndarray, moved: np.ndarray) -> np.ndarray:
            return np.einsum("...rqm,...reqm->...rem", vectors, moved)

        left, fits = pairs.left, pairs.fitted[::-1]
        moved_left, moved_fits = (scatter.within @ own[:, :, None] for own in (left, fits))
        own, both = products(left, moved_left), products(left[0], moved_left[1])
        fitted, with_own, with_other = (products(vectors, moved_fits) for vectors in (fits, left, left[::-1]))
        floor = _ROUNDING * scatter.shares[..., None]
        varies = (own + (fitted + 2 * with_other)[::-1] > 100 * floor).all(axis=0) & (own[1] > 100 * floor)
        return cls(own, both, fitted, with_own, with_other, scatter.sizes[..., None] * varies, floor)

    def changes(self) -> tuple[Change, Change, Change, np.ndarray]:
        """In the slope on the other variable, in the slope on S and in the noise; and the noise variances."""
        used = self.sizes > 0
        fitted, left = self.fitted * (used & (self.fitted > self.floor)), self.own[::-1] * used
        slope, lean = ratio(self.with_own, fitted), ratio(self.with_other, fitted)
        information = left - lean * self.with_other
        varies = information > 1e-9 * left + self.floor
        without = self.own - slope * self.with_own
        explained = ratio((self.both - lean * self.with_own) ** 2, information * varies)
        squares = np.maximum([without, without - explained], self.floor)
        df = self.sizes - 1 - (fitted > 0)
        df = np.maximum([df, df - varies], 0)
        variances, scores = noise_variances(squares, df), np.array(np.broadcast_arrays(self.with_own, self.both))
        direct, other = slope_changes(fitted, self.with_other, left * varies, scores, variances[1])
        alone = Change.among(slope, ratio(fitted, variances[0]))
        slopes = Change(np.array([alone.statistic, other.statistic]), np.array([alone.df, other.df]))
        return direct, slopes, Change.among(*log_variances(squares, df)), variances


def _levels(
    scatter: Scatter, others: Others, pairs: Pairs, sums: _Sums, variances: np.ndarray
) -> tuple[Change, np.ndarray]:
    """What a level for each environment gains in each regression. Also what z gains in y's, with one level and more."""

    def squares(own: np.ndarray, both: np.ndarray) -> np.ndarray:
        return np.maximum([own, own - ratio(both**2, own[::-1])], _ROUNDING)

    pooled = Others.of(others.terms, scatter, others.members, own_levels=False)
    left = pooled.residuals(pairs.left + pairs.fitted)
    one = squares(form(scatter.total, left, left), form(scatter.total, *left))
    each = squares(sums.own.sum(axis=-2), sums.both.sum(axis=-2))
    count, shares = np.count_nonzero(scatter.sizes, axis=1)[:, None], scatter.shares[..., None]
    residual_df = np.maximum(scatter.sizes.sum(axis=1)[:, None] - count - others.held.sum(axis=1)[:, None], 1)
    # A noisy environment with few rows adds more to the statistic than it does to the pooled noise.
    unequal = ratio(np.sum(variances * (1 - shares) * (shares > 0), axis=-2), np.sum(variances * shares, axis=-2))
    statistic = ratio((one / each - 1) * residual_df * (count - 1), unequal)
    df = np.maximum(count - 1 - np.round(others.constant - pooled.constant)[:, None], 0)
    gains = np.array([own[0, 0] / own[1, 0] - 1 for own in (one, each)]) * residual_df
    return Change(statistic, np.broadcast_to(df, statistic.shape)), gains


def _following(scatter: Scatter, pairs: Pairs, sums: _Sums, df: np.ndarray) -> np.ndarray:
    """The deviance of a correlation between y's levels and the shifts of z that y does not explain."""
    outcome, term = scatter.between @ pairs.left
    term = term - ratio(sums.both.sum(axis=1), sums.own[0].sum(axis=1))[:, None] * outcome
    correlation = ratio(np.sum(outcome * term, axis=1), np.linalg.norm(outcome, axis=1) * np.linalg.norm(term, axis=1))
    return -np.minimum(df, MOST_DF) * np.log1p(-(np.clip(correlation, 0, 1 - 1e-12) ** 2)) * (df > 1)
