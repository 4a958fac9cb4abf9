"""How far the outcome's whole regression on a set of terms differs between environments, from cross-products."""

from dataclasses import dataclass

import numpy as np

from causalstats.data.rows import in_batches
from causalstats.environments.coco.changes import Change, noise_variances
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.subsets import members_of, residual_squares
from causalstats.environments.terms import Terms
from causalstats.solvers.sums import sums_by

_MOST_CELLS = 2**24  # Subsets times environments. Past it, environments are merged; a steady set stays so.


@dataclass(frozen=True, eq=False)
class Steadiness:
    """The changes in the slopes and in the level, and the deviance, of one set or of many."""

    slopes: Change
    level: Change
    deviance: np.ndarray

    @property
    def cost(self) -> np.ndarray:
        return self.slopes.cost + self.level.cost

    def change(self, own_levels: bool) -> Change:
        """In the slopes, and also in the level unless each environment has its own."""
        if own_levels:
            return self.slopes
        return Change(self.slopes.statistic + self.level.statistic, self.slopes.df + self.level.df)


def steadiness(terms: Terms, scatter: Scatter, members: np.ndarray) -> Steadiness:
    """Of one set, allowing for each environment's own noise. The parts of an outcome with classes are summed."""
    held, outcome = _held(terms, scatter, members), np.arange(-scatter.outputs, 0)
    within, sizes = scatter.within[0], scatter.sizes[0][:, None]
    ridge = 1e-11 * scatter.masses.sum() * np.eye(len(held))

    def regression(products: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        inverse = np.linalg.inv(products[np.ix_(held, held)] + ridge)
        vectors = np.eye(len(products))[:, outcome]
        vectors[held] = -inverse @ products[np.ix_(held, outcome)]
        floor = 1e-13 * scatter.total[0, outcome, outcome]
        return vectors, np.maximum(np.sum(vectors * (products @ vectors), axis=0), floor), np.sum(inverse * ridge)

    (vectors, each, constant), (_, one, nowhere) = regression(scatter.pooled_within[0]), regression(scatter.total[0])
    moved, size = within @ vectors, len(within[0])
    variances = noise_variances(np.maximum(np.sum(vectors * moved, axis=1), each * 1e-9), sizes)
    precision = np.mean(1 / variances * each, axis=1)
    # The common slopes that the noise of each environment calls for.
    pooled = (precision @ within.reshape(len(within), -1)).reshape(size, size)[np.ix_(held, held)]
    vectors[held] -= np.linalg.solve(pooled + ridge * precision.mean(), np.tensordot(precision, moved[:, held], 1))
    scores, statistic, df = (within @ vectors)[:, held], 0.0, len(held) * (len(sizes) - 1) + constant
    for at in in_batches(np.arange(len(within)), size**2):
        inverses = np.linalg.inv(within[at[:, None, None], held[:, None], held] + ridge)
        statistic += np.sum(np.sum(scores[at] * (inverses @ scores[at]), axis=1) / variances[at])
        df -= np.einsum("eii,ii->", inverses, ridge)
    level_df = np.count_nonzero(sizes) - 1 - round(constant - nowhere)
    return Steadiness(
        Change(np.array(statistic), np.round(df) * scatter.outputs),
        Change(np.sum(one / each - 1) * sizes.sum(), np.array(level_df * scatter.outputs)),
        np.log(each).sum() * sizes.sum(),
    )


def every_subset(terms: Terms, scatter: Scatter, window: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, Steadiness]:
    """The sets (sets, m) that add some terms of ``window`` to ``base``, and rough statistics: Chow's.

    Only those sets are returned in which each added term earns half its price, and has the terms that it needs.
    """
    fixed, groups = _held(terms, scatter, base), [terms.groups[term] for term in window]
    one, each = np.maximum(residual_squares(scatter.total[0], scatter.pooled_within, fixed, groups), 1e-300)
    nobs, logs, earns = scatter.sizes.sum(), np.log([one, each]), np.ones(len(each), dtype=bool)
    for bit, term in enumerate(window):
        without, with_it = np.moveaxis(logs.reshape(2, -1, 2, 2**bit), 2, 0)
        earns.reshape(-1, 2, 2**bit)[:, 1] &= (without - with_it).max(axis=0) * nobs > terms.prices[term] / 2
    added, one, each = members_of(np.flatnonzero(earns), len(window)), one[earns], each[earns]
    # The environments' own regressions cost the most, and need only the terms that some set has.
    used = np.flatnonzero(added.any(axis=0))
    within, room = _merged(scatter, max(_MOST_CELLS >> len(used), 8))
    apart = residual_squares(within[0], within, fixed, [groups[bit] for bit in used])[1]
    apart = np.maximum(apart[added[:, used] @ (1 << np.arange(len(used)))], 1e-300)
    members = np.tile(base, (len(added), 1))
    members[:, window] = added
    members = terms.with_lower(members)
    widths = len(fixed) + members[:, window] @ np.array([len(own) for own in groups], dtype=int)
    df = np.minimum(room, np.arange(widths.max() + 1)[:, None]).sum(axis=1)[widths] - widths
    level = Change((one / each - 1) * nobs, np.full(len(df), np.count_nonzero(scatter.sizes) - 1))
    return members, Steadiness(Change((1 - apart / each) * nobs, np.maximum(df, 0)), level, nobs * np.log(each))


def _merged(scatter: Scatter, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The cross-products and the df of the environments, with similar ones added up if there are more than ``most``."""
    within, room = scatter.within[0], np.maximum(scatter.sizes[0] - 1, 0)
    if len(room) <= most:
        return within, room
    merged = np.lexsort((scatter.means[0, :, -1], scatter.sizes[0])).argsort() * most // len(room)
    return sums_by(merged, within, most), sums_by(merged, room, most)


def _held(terms: Terms, scatter: Scatter, members: np.ndarray) -> np.ndarray:
    """A set's columns and any offset, but for the intercept, which has no spread."""
    held = np.append(terms.columns(members), np.arange(terms.width, scatter.total.shape[1] - scatter.outputs))
    return held[scatter.total[0, held, held] > 1e-20 * scatter.masses.sum()]
