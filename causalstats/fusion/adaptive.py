"""The adaptive weight: three groups of coefficients are brought in one after the other.

First come those declared unconfounded, then the other slopes, whose bias has a learned shape, and last the intercept.
Each group contributes only the part of its difference that the earlier groups do not predict, so a large bias in the
intercept cannot stop the slopes from borrowing.

With several sources, each one, pooled with those that agree with it, is set against the experiment as if it were the
only one. The answers are averaged by how much each adds to the experiment's precision. So sources that agree count as
one opinion, and a source that has nothing to lend takes nothing from the others.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalstats.fusion.agreement import pool
from causalstats.fusion.algebra import invert, outer, submatrix, times
from causalstats.fusion.evidence import Evidence, External
from causalstats.fusion.factors import factor_shapes
from causalstats.fusion.priors import KINDS, average_priors

_ASSUMED_ROWS = 30  # For each coefficient, if the size of the sample is unknown; it only shapes candidate priors.


@dataclass(frozen=True, eq=False)
class Adapted:
    """The posterior.

    Attributes
    ----------
    precision : (replicates, q, q) the mean of ``K = (S + P)^-1``
    spread : (replicates, q, q) the variance of ``K d``
    kinds : (replicates, kinds) the probability of each of ``KINDS`` of bias in the slopes, or else in the intercept
    between : (replicates, k, k) the between-study covariance
    """

    precision: np.ndarray
    spread: np.ndarray
    kinds: np.ndarray
    between: np.ndarray


def adapt(evidence: Evidence, unconfounded: np.ndarray) -> Adapted:
    """``unconfounded`` masks the coordinates of the difference that have no bias."""
    pools, difference = pool(evidence), evidence.comparison.difference
    variance, trusted = evidence.comparison.variance + pools.variance, np.flatnonzero(unconfounded)
    precision, spread, kinds = np.zeros_like(variance), np.zeros_like(variance), []
    if trusted.size:
        precision[:, trusted[:, None], trusted] = invert(submatrix(variance, trusted))
    for of_intercept in (False, True):
        groups = []
        for source, span, pooling in zip(evidence.sources, evidence.spans, pools.maps, strict=True):
            group = np.flatnonzero(
                ~unconfounded[span] & ((np.arange(len(source.columns)) == source.intercept) == of_intercept)
            )
            if group.size:
                groups.append((pooling[..., group], _shapes(source, group)))
        if groups:
            step = _bring_in(evidence, groups, variance, precision)
            precision, spread = precision + step[0], spread + step[1]
            kinds.append(step[2])
    no_bias = np.tile(np.eye(len(KINDS))[0], (len(difference), 1))
    return Adapted(precision, spread, kinds[0] if kinds else no_bias, pools.between)


def _shapes(source: External, group: np.ndarray) -> list[np.ndarray]:
    return factor_shapes(submatrix(source.bread, group), source.rows or _ASSUMED_ROWS * len(source.columns))


def _bring_in(
    evidence: Evidence, groups: list[tuple[np.ndarray, list[np.ndarray]]], variance: np.ndarray, precision: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What one group adds to the precision and to the spread, and the probabilities of its kinds of bias.

    ``groups`` has, for each source, the map from the difference to its pool's, and the shapes of its factors.
    """
    comparison, found = evidence.comparison, []
    for pooling, shapes in groups:
        covariance = variance @ pooling
        innovation = pooling - precision @ covariance
        noise = covariance.mT @ innovation
        found.append(
            (innovation, *average_priors(times(innovation.mT, comparison.difference), (noise + noise.mT) / 2, shapes))
        )
    shares = np.ones((1, 1))
    if len(groups) > 1:
        own = evidence.link @ comparison.cross
        left = [np.eye(each.shape[2]) - posterior.precision @ each.mT @ own @ each for each, posterior, _ in found]
        gained = np.clip([-np.linalg.slogdet(matrix)[1] for matrix in left], 1e-300, 1e300)
        shares = special.softmax(gained + np.log(-np.expm1(-gained)), axis=0)
    added, moment, kinds = np.zeros_like(precision), np.zeros_like(precision), np.zeros((len(precision), len(KINDS)))
    for share, (innovation, posterior, probabilities) in zip(shares[..., None], found, strict=True):
        added += share[..., None] * innovation @ posterior.precision @ innovation.mT
        moment += share[..., None] * innovation @ posterior.score_moment @ innovation.mT
        kinds += share * probabilities
    return added, moment - outer(times(added, comparison.difference)), kinds
