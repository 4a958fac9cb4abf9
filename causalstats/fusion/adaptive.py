"""The adaptive weight: groups of coefficients are brought in one after the other.

First come those declared unconfounded, then the other slopes, whose bias has a learned shape, then a declared
treatment, and last the intercept. Each group contributes only the part of its difference that the earlier groups do not
predict, and has a prior of its own. So a large bias in the intercept cannot stop the slopes from borrowing, and sound
covariates cannot vouch for a treatment.

With several sources, each one, pooled with those that agree with it, is set against the experiment as if it were the
only one. In each direction, the answers are then averaged by the precision that they add. So sources that agree count
as one opinion, and a source takes nothing from the others where it has nothing to lend.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from causalstats.fusion.agreement import pool
from causalstats.fusion.evidence import Evidence, External
from causalstats.fusion.factors import factor_shapes
from causalstats.fusion.priors import KINDS, average_priors
from causalstats.solvers.algebra import block_diagonal, diagonal, invert, outer, submatrix, times

_ASSUMED_ROWS = 30  # For each coefficient, if the size of the sample is unknown; it only shapes candidate priors.


@dataclass(frozen=True, eq=False)
class Adapted:
    """The posterior.

    Attributes
    ----------
    precision : (replicates, q, q) the mean of ``K = (S + P)^-1``
    spread : (replicates, q, q) the variance of ``K d``
    kinds : (replicates, kinds) the probability of each of ``KINDS`` of bias in the first group that may have one
    between : (replicates, k, k) the between-study covariance
    """

    precision: np.ndarray
    spread: np.ndarray
    kinds: np.ndarray
    between: np.ndarray


class _Opinion(NamedTuple):
    """What one pool says: ``d @ innovation`` is its news, with the posterior's ``precision`` and ``spread``."""

    innovation: np.ndarray
    precision: np.ndarray
    spread: np.ndarray
    kinds: np.ndarray


def adapt(evidence: Evidence, unconfounded: np.ndarray, treatment: Sequence[int]) -> Adapted:
    """``unconfounded`` masks the coordinates of the difference that have no bias. ``treatment`` has layout columns."""
    pools, difference = pool(evidence), evidence.comparison.difference
    variance, trusted = evidence.comparison.variance + pools.variance, np.flatnonzero(unconfounded)
    precision, spread, kinds = np.zeros_like(variance), np.zeros_like(variance), []
    if trusted.size:
        precision[:, trusted[:, None], trusted] = invert(submatrix(variance, trusted))
    turns = np.array([column in treatment for column in evidence.columns.tolist()], dtype=int)
    turns[list(evidence.comparison.intercepts)] = 2
    for turn in np.unique(turns[~unconfounded]):
        opinions = []
        for source, span, pooling in zip(evidence.sources, evidence.spans, pools.maps, strict=True):
            if (group := np.flatnonzero(~unconfounded[span] & (turns[span] == turn))).size:
                opinions.append(_opinion(source, group, pooling[..., group], difference, variance, precision))
        found = opinions[0] if len(opinions) == 1 else _together(evidence, opinions)
        precision = precision + found.innovation @ found.precision @ found.innovation.mT
        spread = spread + found.innovation @ found.spread @ found.innovation.mT
        kinds.append(found.kinds)
    no_bias = np.tile(np.eye(len(KINDS))[0], (len(difference), 1))
    return Adapted(precision, spread, kinds[0] if kinds else no_bias, pools.between)


def _opinion(
    source: External,
    group: np.ndarray,
    pooling: np.ndarray,
    difference: np.ndarray,
    variance: np.ndarray,
    known: np.ndarray,
) -> _Opinion:
    """On a ``group`` of a source's coefficients, given the precision of the earlier groups."""
    covariance = variance @ pooling
    innovation = pooling - known @ covariance
    news, noise = times(innovation.mT, difference), covariance.mT @ innovation
    shapes = factor_shapes(submatrix(source.bread, group), source.rows or _ASSUMED_ROWS * len(source.columns))
    posterior, kinds = average_priors(news, (noise + noise.mT) / 2, shapes)
    return _Opinion(
        innovation, posterior.precision, posterior.score_moment - outer(times(posterior.precision, news)), kinds
    )


def _together(evidence: Evidence, opinions: list[_Opinion]) -> _Opinion:
    """Each opinion acts as a measurement of the experiment's error, with some precision A.

    Independent measurements would add up to ``T = sum(A)``. These may share a bias, so each counts as ``A T^-1 A``, and
    together they are worth no more than the best of them.
    """
    root = np.linalg.cholesky(evidence.experiment.bread)
    inverse = np.linalg.inv(root)
    error = inverse @ evidence.experiment.covariance @ inverse.mT
    links, halves = [own.innovation.mT @ evidence.link @ root for own in opinions], []
    for own, link in zip(opinions, links, strict=True):
        identity = np.eye(link.shape[1])
        alone = np.linalg.solve((1 + 1e-9) * identity - own.precision @ link @ error @ link.mT, own.precision)
        values, vectors = np.linalg.eigh((alone + alone.mT) / 2)
        halves.append((vectors, np.sqrt(np.maximum(values, 1e-12 * values[:, -1:] + 1e-140))[:, None]))
    measured = [(vectors * sizes).mT @ link for (vectors, sizes), link in zip(halves, links, strict=True)]
    total, precisions, spreads, shares = sum(own.mT @ own for own in measured), [], [], []
    for own, (vectors, sizes), link in zip(opinions, halves, links, strict=True):
        # T is taken along this opinion's own directions, so that nearly parallel ones compete too.
        directions = link.mT @ invert(link @ link.mT)
        share = (vectors * sizes).mT @ invert(directions.mT @ total @ directions) @ (vectors * sizes)
        precisions.append(vectors * sizes @ share @ (vectors * sizes).mT)
        values, axes = np.linalg.eigh(share)
        scaled = vectors * sizes @ (axes * np.sqrt(np.clip(values, 0, 1))[:, None]) @ axes.mT @ (vectors / sizes).mT
        spreads.append(scaled @ own.spread @ scaled.mT)
        shares.append(diagonal(share).sum(axis=1, keepdims=True) + 1e-300)
    link, precision = np.concatenate(links, axis=1), block_diagonal(precisions)
    precision = np.linalg.solve(np.eye(link.shape[1]) + precision @ link @ error @ link.mT, precision)
    kinds = np.average([own.kinds for own in opinions], 0, np.repeat(shares, len(KINDS), axis=2))
    innovation = np.concatenate([own.innovation for own in opinions], axis=2)
    return _Opinion(innovation, (precision + precision.mT) / 2, block_diagonal(spreads), kinds)
