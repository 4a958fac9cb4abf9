"""The levels of two baseline hazards, compared over the times that both samples were followed.

A fit's intercept averages its baseline over its own follow-up. Two of them differ if the follow-ups do, even under the
same hazard. So each is read again with the log-rank test's weights, which are the same for both.
"""

from dataclasses import replace

import numpy as np

from causalstats.fusion.evidence import Estimate
from causalstats.likelihoods.survival import RiskSets
from causalstats.solvers.algebra import outer, ratio

_UNKNOWN = 1e4  # The variance of a level that has no event to rest on.


def over_common_times(experiment: Estimate, other: Estimate, intercept: int) -> tuple[Estimate, np.ndarray]:
    """The ``other`` fit, with its intercept put on the footing of the experiment's, and (k,) what that takes from the
    intercept's link to the experiment's coefficients.
    """
    assert experiment.baseline is not None and other.baseline is not None
    ours, theirs, unit = experiment.baseline, other.baseline, np.eye(other.coefficients.shape[1])[intercept]
    weights = ratio(ours.risks[0] * theirs.risks[0], ours.risks[0] + theirs.risks[0])
    (own, own_slopes, own_noise), (level, slopes, noise) = _level(ours, theirs, weights), _level(theirs, ours, weights)
    moved, own_noise = np.eye(len(unit)) - np.outer(unit, slopes), own_noise * experiment.dispersion
    other = replace(
        other,
        coefficients=other.coefficients + np.nan_to_num(level - own) * unit,
        covariance=moved @ other.covariance @ moved.T + (noise * other.dispersion + own_noise) * outer(unit),
        bread=moved @ other.bread @ moved.T + (noise + own_noise / other.dispersion) * outer(unit),
    )
    return other, own_slopes


def _level(fit: RiskSets, other: RiskSets, weights: np.ndarray) -> tuple[float, np.ndarray, float]:
    """The log of the weighted sum of the baseline's increments, less the intercept. Its error is minus the second value
    times the coefficients', plus an independent part whose variance is the third.
    """
    events, risks, deviations = fit.events[0], fit.risks[0], fit.deviations[0]
    if not events @ weights:  # Half an event then, at the times of the other sample's.
        expected = risks * ratio(other.events[0], other.risks[0])
        events = events + ratio(expected, 2 * expected.sum())
    terms = weights * ratio(events, risks)
    if not terms.any():
        return np.nan, np.zeros(deviations.shape[1]), _UNKNOWN
    shares = terms / terms.sum()
    return np.log(terms.sum()), shares @ deviations, max(ratio(shares**2, events).sum() - 1 / events.sum(), 0.0)
