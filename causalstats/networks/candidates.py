"""A trained network with the evidence about it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

from causalstats.inference.hypothesis import TestResult
from causalstats.learners.residual_tests import invariance_test
from causalstats.networks.problem import TrainingProblem, pooled
from causalstats.networks.training import Run, weight_decay

LEVEL = 0.01
"""The level at which a candidate fails the invariance test."""
LEAST_GAIN = 0.002
"""The share of a constant's risk that a fit must remove."""
_APPROXIMATION = 0.01  # The share of a constant's risk by which two networks differ even when there is no noise.
_PRICE = 100  # In log risk, of one unit of the test's statistic per row.
_TOLERATED = 0.001  # A network's own approximation error leaves about this much of the statistic per row.


@dataclass(frozen=True, eq=False)
class Candidate:
    """Risks are relative to the problem's baseline.

    Attributes
    ----------
    stage : "refit" for ERM on the inputs that CoCo's rule kept, "ERM" or "penalised"
    used : (inputs,) which inputs the network sees
    risk : on the held-out rows, or on the training rows if there are none
    gain : the share of a constant's risk that it removes
    violation : the price of failing the invariance test, in log risk
    decay : the weight decay that it was trained with
    """

    stage: str
    penalty: float
    used: np.ndarray
    fit: Run
    risk: float
    gain: float
    test: TestResult
    violation: float
    status: str
    validation: float
    decay: float

    @property
    def usable(self) -> bool:
        return self.status not in ("collapsed", "diverged")

    @property
    def rejected(self) -> bool:
        return self.test.pvalue < LEVEL

    @property
    def score(self) -> float:
        """Lower is better."""
        return float(np.log(self.risk + _APPROXIMATION) + self.violation) if self.usable else np.inf


def assess(
    problem: TrainingProblem,
    fit: Run,
    stage: str,
    used: np.ndarray,
    penalty: float = 0.0,
    least_gain: float = LEAST_GAIN,
) -> Candidate:
    """Measure a fit. The invariance test uses the held-out rows."""
    measured, tested = problem.held_out or problem.training, problem.held_out
    with np.errstate(all="ignore"):
        risk = pooled(problem.risks(fit.params, measured), measured)
        test = invariance_test(problem.likelihood, partial(problem.outputs, fit.params), tested, used & (not penalty))
        validation = np.nan if problem.validation is None else problem.validation_score(fit.params)[0]
    gain = 1 - risk / max(problem.constant_risk(measured), 1e-12)
    excess = (test.statistic - special.chdtri(test.df, LEVEL)) / sum(map(len, tested)) if test.df else 0.0
    status = fit.status
    if not np.isfinite(risk):
        status = "diverged"
    elif status != "diverged" and gain < least_gain:
        status = "collapsed"
    violation = _PRICE * max(excess - _TOLERATED, 0.0)
    return Candidate(stage, penalty, used, fit, risk, gain, test, violation, status, validation, weight_decay(problem))
