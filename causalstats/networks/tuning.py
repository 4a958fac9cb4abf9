"""Which candidates are trained, which one is returned, and why."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalstats.exceptions import ConvergenceError
from causalstats.learners.held_out import importance
from causalstats.learners.screening import NARROW
from causalstats.networks.candidates import Candidate, assess
from causalstats.networks.estimators import NetworkEstimator
from causalstats.networks.penalty_path import components, penalised_path, with_options
from causalstats.networks.problem import TrainingProblem
from causalstats.networks.training import train
from causalstats.networks.validation_tuning import choose_on_validation, decay_path, tunes_decay, with_decay

_SERIOUS = 0.5  # With many inputs, a larger violation shows that leaving some out is no remedy, as with pixels.
_SETTLED = 0.1  # The share of the best candidate's gain by which a path's risk may still move at its end.
_LEAST_KEPT = 0.2  # The share of the best candidate's gain that the end of a path must keep.
_BY_RULE = (
    "The network is the ERM fit on the terms that the environments do not refute. If those are invariant, it is a "
    "root of CoCo's objective."
)
_PRUNED = " It gives no weight to the terms without a clear effect, since it predicts the held-out rows better so."

Terms = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Choice:
    """``parent`` is the candidate that the chosen one's training went on from, if any."""

    candidates: list[Candidate]
    chosen: Candidate
    reason: str
    parent: Candidate | None = None

    @property
    def stages(self) -> list[Candidate]:
        """The runs behind the returned parameters, in order."""
        return [self.chosen] if self.parent is None else [self.parent, self.chosen]

    @property
    def converged(self) -> bool:
        return all(candidate.fit.status == "converged" for candidate in self.stages)


def tune(
    problem: TrainingProblem, estimator: NetworkEstimator, used: np.ndarray, kept: np.ndarray | None, terms: Terms
) -> Choice:
    """Train the candidates and choose one, from the training environments or from the validation environment.

    ``used`` masks the inputs that vary, and ``kept`` those of them that CoCo's rule keeps, if it was asked. ``terms``
    has each term's inputs.
    """
    options, narrow = problem.options, used.sum() <= NARROW
    penalty = estimator.penalty and with_options(problem, estimator.penalty)
    untuned, finalists = not options.weights and problem.validation is None, []
    if kept is not None and (narrow or (kept != used).any()):
        refit = _refit(problem, kept)
        # What the rule has left may predict nothing, and that is then the answer.
        found = refit.usable or (refit.status == "collapsed" and (kept != used).any())
        if untuned and found and (narrow or refit.violation < _SERIOUS):
            return _pruned(problem, refit, terms)
        finalists = [refit] * (not untuned)

    erm = assess(problem, train(problem, problem.start), "ERM", used)
    decayed = decay_path(problem, erm) if tunes_decay(problem) else []
    starts = [(problem, erm)]
    if any(candidate.usable for candidate in decayed):
        steadiest = choose_on_validation(problem, decayed)[1]
        starts.append((with_decay(problem, steadiest.decay), steadiest))
    # A penalty has nothing to act on where ERM's residuals already look alike in all environments.
    needless = penalty is None or (untuned and not erm.rejected)
    finalists += [erm, *decayed] if not options.weights or 0 in options.weights else []
    path = [found for own, start in starts if penalty and not needless for found in penalised_path(own, penalty, start)]
    finalists += path
    usable = [candidate for candidate in finalists if candidate.usable]
    if not usable:
        raise ConvergenceError(_failure(finalists))

    if problem.validation is not None:
        finalists, chosen, reason = choose_on_validation(problem, finalists)
    elif penalty is None or len(options.weights) == 1:
        chosen, reason = usable[0], "There was one candidate, so nothing was tuned but the step to stop at."
    elif needless:
        chosen, reason = erm, "No penalty was applied, because the held-out rows do not reject the invariance of ERM."
    else:
        chosen, reason = _choose_on_path(usable, path, erm)
    if penalty is None or chosen.stage != "penalised":
        return Choice(finalists, chosen, reason)
    rank = components(problem)
    if rank:
        reason += (
            f" The penalty acted on the last layer, through at most {rank} principal components of ERM's features."
        )
    if 0 < penalty.mixture < 1:
        reason += f" The penalty is CoCo's term with a share of {penalty.mixture:g}, and IRM's with the rest."
    parent = next(start for _, start in starts if start.decay == chosen.decay) if rank else None
    return Choice(finalists, chosen, reason, parent)


def _refit(problem: TrainingProblem, used: np.ndarray) -> Candidate:
    own = problem.with_inputs(lambda inputs: inputs * used)
    return assess(own, train(own, own.start), "refit", used)


def _pruned(problem: TrainingProblem, full: Candidate, terms: Terms) -> Choice:
    """A network fits noise to the inputs that tell it nothing, so it is also trained without them."""
    own, needed = problem.with_inputs(lambda inputs: inputs * full.used), full.used & problem.exogenous
    outputs = partial(own.outputs, full.fit.params)
    for name in importance(own.likelihood, outputs, own.held_out or own.training, terms, full.used, own.options.seed)[
        1
    ]:
        needed[terms[name]] = full.used[terms[name]]
    if not needed.any() or np.array_equal(needed, full.used):
        return Choice([full], full, _BY_RULE)
    lean = _refit(problem, needed)
    if lean.usable and lean.risk < full.risk:
        return Choice([full, lean], lean, _BY_RULE + _PRUNED)
    return Choice([full, lean], full, _BY_RULE)


def _choose_on_path(usable: list[Candidate], path: list[Candidate], erm: Candidate) -> tuple[Candidate, str]:
    """The test has little power near invariance, so a path that reaches a limit is followed to it."""
    passing = [candidate for candidate in usable if not candidate.rejected]
    if not passing:
        best = min(usable, key=lambda candidate: candidate.score)
        return best, "Every candidate fails the invariance test; this one best trades held-out risk against that."
    best = min(passing, key=lambda candidate: candidate.score)
    if len(path) > 1 and erm.rejected and path[-1] in passing and path[-2].usable:
        last = path[-1]
        if abs(last.gain - path[-2].gain) < _SETTLED * best.gain and last.gain > _LEAST_KEPT * best.gain:
            return last, (
                "ERM fails the invariance test. As the penalty grows, the held-out risk settles at a fit that passes, "
                "so the heaviest penalty was taken."
            )
    return best, "Of the candidates that pass the invariance test, this one has the lowest held-out risk."


def _failure(finalists: list[Candidate]) -> str:
    if all(candidate.status == "diverged" for candidate in finalists):
        return (
            "Training diverged. Lower learning_rate= or penalty=, and check that the predictor's output stays finite."
        )
    if all(candidate.penalty for candidate in finalists):
        return "The fit collapsed to a constant, or nearly so. Lower penalty=, or leave it out to have it tuned."
    return (
        "The fit collapsed: no candidate predicts the held-out rows better than a constant. The covariates may say "
        "nothing about the outcome; otherwise try more rows, more steps= or a smaller weight_decay=."
    )
