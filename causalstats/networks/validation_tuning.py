"""Tuning on a validation environment: the weight decay, the classes' weights, and the choice among fits."""

from dataclasses import replace

import numpy as np

from causalstats.data import Rows
from causalstats.learners.screening import NARROW
from causalstats.networks.candidates import LEAST_GAIN, Candidate, assess
from causalstats.networks.problem import TrainingProblem
from causalstats.networks.training import batch_size, train, weight_decay

_DECAY_FACTORS = (3, 10, 30, 100, 300)
_LEAST_KEPT = 0.2  # The share of a lighter decay's gain below which a fit has collapsed.


def tunes_decay(problem: TrainingProblem) -> bool:
    """Whether fits that weight decay keeps simple compete with those that are stopped early.

    With many inputs, a run that is stopped early keeps most of its random start. The training rows hardly see that
    part, but it shifts the outputs by another amount in every new environment, so one validation environment cannot
    vouch for it. Weight decay removes it from a run that goes on to the end.
    """
    wide = len(problem.exogenous) > NARROW and not batch_size(problem)
    return wide and problem.validation is not None and problem.options.weight_decay is None


def decay_path(problem: TrainingProblem, erm: Candidate) -> list[Candidate]:
    """ERM, run to the end at each weight decay above the default, until it crushes the fit."""
    path: list[Candidate] = []
    for factor in _DECAY_FACTORS:
        own = with_decay(problem, factor * weight_decay(problem))
        fit = train(own, path[-1].fit.params if path else erm.fit.params)
        least_gain = max([LEAST_GAIN, *(_LEAST_KEPT * candidate.gain for candidate in (erm, *path))])
        path.append(assess(own, fit, "ERM", erm.used, least_gain=least_gain))
        if not path[-1].usable and any(candidate.usable for candidate in path):  # Before that, a fit may overfit.
            break
    return path


def with_decay(problem: TrainingProblem, decay: float) -> TrainingProblem:
    return replace(problem, options=replace(problem.options, weight_decay=decay), stops_early=False)


def as_trained(problem: TrainingProblem) -> TrainingProblem:
    """For balanced accuracy all classes get the same weight, since the likeliest class is then the best answer."""
    if problem.options.criterion != "balanced_accuracy":
        return problem
    classes = len(problem.constant) + 1
    totals = sum(np.bincount(rows.endog.astype(int), rows.weights_at(), classes) for rows in problem.training)
    factors = np.sum(totals) / (classes * np.where(np.greater(totals, 0), totals, np.inf))

    def reweighted(rows: Rows) -> Rows:
        return replace(rows, weights=(rows.weights_at() * factors[rows.endog.astype(int)]).astype(rows.exog.dtype))

    return replace(
        problem,
        training=[*map(reweighted, problem.training)],
        held_out=[*map(reweighted, problem.held_out)],
        constant=np.zeros(classes - 1),
        baseline=float(np.log(classes)),
    )


def choose_on_validation(
    problem: TrainingProblem, finalists: list[Candidate]
) -> tuple[list[Candidate], Candidate, str]:
    """The one-standard-error rule. The best score in one environment is often luck that the next does not repeat."""
    usable = [candidate for candidate in finalists if candidate.usable]
    good_enough = sum(problem.validation_score(min(usable, key=lambda own: own.validation).fit.params))
    tied = [candidate for candidate in usable if candidate.validation <= good_enough]
    chosen = safest = max(tied, key=lambda own: (own.stage == "refit", own.decay, own.penalty))
    if safest.stage == "refit":
        what = "uses only an invariant set of inputs"
    elif not safest.fit.records:
        what = f"has the heaviest weight decay, {safest.decay:.2g}, and then the heaviest penalty"
    else:
        what = "has the heaviest penalty and the fewest steps"
        chosen = assess(problem, safest.fit.earliest(good_enough), safest.stage, safest.used, safest.penalty)
        chosen = chosen if chosen.usable else safest
    criterion = problem.options.criterion.replace("_", " ")
    reason = f"Of the fits within one standard error of the best {criterion} on the validation rows, this one {what}."
    return [chosen if own is safest else own for own in finalists], chosen, reason
