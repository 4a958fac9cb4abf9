"""The levels of two baseline hazards, compared over the times that both samples were followed.

A fit's intercept averages its baseline over its own follow-up. Two of them differ if the follow-ups do, even under the
same hazard. So each is read again with the log-rank test's weights, which are the same for both.
"""

from dataclasses import replace

import numpy as np

from causalstats.fusion.evidence import Estimate
from causalstats.solvers.algebra import outer, ratio

_UNKNOWN = 1e4  # The variance of a level that has no event to rest on.


def over_common_times(experiment: Estimate, other: Estimate, intercept: int) -> tuple[Estimate, np.ndarray]:
    """The ``other`` fit, with its intercept put on the footing of the experiment's, and (k,) what that takes from the
    intercept's link to the experiment's coefficients.
    """
    assert experiment.baseline is not None and other.baseline is not None
    ours, theirs = experiment.baseline.risks[0], other.baseline.risks[0]
    weights, unit = ratio(ours * theirs, ours + theirs), np.eye(other.coefficients.shape[1])[intercept]
    (own, own_slopes, own_noise), (level, slopes, noise) = (_level(fit, weights) for fit in (experiment, other))
    moved, own_noise = np.eye(len(unit)) - np.outer(unit, slopes), own_noise * experiment.dispersion
    other = replace(
        other,
        coefficients=other.coefficients + np.nan_to_num(level - own) * unit,
        covariance=moved @ other.covariance @ moved.T + (noise * other.dispersion + own_noise) * outer(unit),
        bread=moved @ other.bread @ moved.T + (noise + own_noise / other.dispersion) * outer(unit),
    )
    return other, own_slopes


def _level(fit: Estimate, weights: np.ndarray) -> tuple[float, np.ndarray, float]:
    """The log of the weighted sum of the baseline's increments, less the intercept. Its error is minus the second value
    times the coefficients', plus an independent part whose variance is the third.
    """
    assert fit.baseline is not None
    events, deviations = fit.baseline.events[0], fit.baseline.deviations[0]
    terms = weights * ratio(events, fit.baseline.risks[0])
    if not terms.any():
        return np.nan, np.zeros(deviations.shape[1]), _UNKNOWN
    shares = terms / terms.sum()
    return np.log(terms.sum()), shares @ deviations, max(ratio(shares**2, events).sum() - 1 / events.sum(), 0.0)
