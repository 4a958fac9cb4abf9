"""Signs that a set of inputs passes the invariance test only because the test lacks power.

A cause that shifts between environments takes the outcome with it. An input that shifts while the outcome stays as it
is, and still predicts it, is an effect of the outcome, barring an exact cancellation. That holds even when its
regression happens to be the same in all training environments, which no test of the residuals can see.
"""

from dataclasses import replace

import numpy as np

from causalstats.networks.candidates import LEVEL, Candidate
from causalstats.networks.preparation import Environments
from causalstats.networks.problem import TrainingProblem
from causalstats.networks.residual_tests import equal_errors_test

STRONG_SHIFT = np.log(2)
"""The environment explains half of an input's variance given the outcome."""
_CLEAR_SHIFT = 0.3
_UNEVEN = 1.5  # The ratio between two environments' risks that calls for an explanation.


def errs_alike(problem: TrainingProblem, candidate: Candidate, tested: Environments) -> bool:
    """Whether the residual and the loss both have one mean in all environments."""
    return equal_errors_test(problem.likelihood, _outputs(problem, candidate, tested), tested).pvalue >= LEVEL


def caveat(problem: TrainingProblem, candidate: Candidate, tested: Environments, shift: float) -> str:
    """Why to distrust a set whose least steady term has this ``shift``, or an empty string."""
    if shift < _CLEAR_SHIFT or not candidate.usable:
        return ""
    constants = [problem.constant_outputs(rows) for rows in tested]
    if shift > STRONG_SHIFT and equal_errors_test(problem.likelihood, constants, tested).pvalue >= LEVEL:
        return "it uses an input that shifts between the environments while the outcome does not, as no cause would"
    if problem.likelihood.categorical:  # Their risk follows from the predictions.
        return ""
    outputs = _outputs(problem, candidate, tested)
    risks = np.array([problem.risk(eta, rows) for eta, rows in zip(outputs, tested, strict=True)])
    worst, best = risks.argmax(), risks.argmin()
    # More noise leaves the causes' signal as it is, but a weaker effect of the outcome trades signal for risk.
    traded = risks[worst] > _UNEVEN * risks[best] and _UNEVEN * outputs[worst].var() < outputs[best].var()
    if traded and not errs_alike(problem, candidate, tested):
        return (
            f"its risk is {risks[worst] / risks[best]:.1f} times as high in an environment where its predictions vary "
            "less, as if it used an effect of the outcome"
        )
    return ""


def _outputs(problem: TrainingProblem, candidate: Candidate, tested: Environments) -> list[np.ndarray]:
    return [problem.outputs(candidate.fit.params, replace(rows, exog=rows.exog * candidate.used)) for rows in tested]
