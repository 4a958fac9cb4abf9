"""The adaptive weight: three groups of coefficients are brought in one after the other.

First come those declared unconfounded, then the other slopes, whose bias has a learned shape, and last the intercept.
Each group contributes only the part of its difference that the earlier groups do not predict, so a large bias in the
intercept cannot stop the slopes from borrowing.
"""

from dataclasses import dataclass

import numpy as np

from causalstats.fusion.algebra import invert, outer, submatrix, times
from causalstats.fusion.evidence import Evidence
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
    kinds : (replicates, kinds) the probability of each of ``KINDS`` of bias in the slopes
    intercept : (replicates,) the probability that the intercept is biased, or None if it has no prior of its own
    """

    precision: np.ndarray
    spread: np.ndarray
    kinds: np.ndarray
    intercept: np.ndarray | None


def adapt(evidence: Evidence, unconfounded: np.ndarray) -> Adapted:
    """``unconfounded`` masks the coordinates of the difference that have no bias."""
    contrast = evidence.contrast
    (replicates, size), variance = contrast.difference.shape, contrast.variance
    slopes = contrast.slopes[~unconfounded[contrast.slopes]]
    last = np.setdiff1d(np.flatnonzero(~unconfounded), slopes)
    precision, spread = np.zeros_like(variance), np.zeros_like(variance)
    kinds, intercept = np.tile(np.eye(len(KINDS))[0], (replicates, 1)), None
    trusted = np.flatnonzero(unconfounded)
    precision[:, trusted[:, None], trusted] = invert(submatrix(variance, trusted))
    for group in (slopes, last):
        if not group.size:
            continue
        innovation = np.eye(size)[:, group] - precision @ variance[:, :, group]
        difference = times(innovation.mT, contrast.difference)
        shapes = []
        if group is slopes:
            rows = evidence.rows or _ASSUMED_ROWS * size
            shapes = factor_shapes(submatrix(evidence.observational_bread, group), rows)
        noise = variance[:, group] @ innovation
        posterior, probabilities = average_priors(difference, (noise + noise.mT) / 2, shapes)
        own = posterior.score_moment - outer(times(posterior.precision, difference))
        precision = precision + innovation @ posterior.precision @ innovation.mT
        spread = spread + innovation @ own @ innovation.mT
        if group is slopes:
            kinds = probabilities
        else:
            intercept = 1 - probabilities[:, 0]
    return Adapted(precision, spread, kinds, intercept)
