"""Which candidates are trained, which one is returned, and why."""

from dataclasses import dataclass, replace

import numpy as np

from causalstats.exceptions import ConvergenceError
from causalstats.networks.candidates import Candidate, assess
from causalstats.networks.estimators import NetworkEstimator
from causalstats.networks.penalty_path import components, penalised_path, with_options
from causalstats.networks.preparation import NARROW
from causalstats.networks.problem import TrainingProblem
from causalstats.networks.search import narrowed, search, tested_rows
from causalstats.networks.training import train
from causalstats.networks.validation_tuning import choose_on_validation, decay_path, tunes_decay, with_decay

_SERIOUS = 0.5  # A shortlist's best set with a larger violation must compete with the penalised fits.
_SETTLED = 0.1  # The share of the best candidate's gain by which a path's risk may still move at its end.
_LEAST_KEPT = 0.2  # The share of the best candidate's gain that the end of a path must keep.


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
        return all(candidate.fit.status == "converged" for candidate in self.stages if candidate.stage != "screen")


def tune(problem: TrainingProblem, estimator: NetworkEstimator, term_of: np.ndarray, classes: int) -> Choice:
    """Train the candidates and choose one, from the training environments or from the validation environment."""
    options, used = problem.options, term_of >= 0
    penalty = estimator.penalty and with_options(problem, estimator.penalty)
    erm = _erm(problem, used) if used.sum() > NARROW else None
    by_search = _by_search(problem, term_of, classes, erm) if estimator.searches else None
    untuned = not options.weights and problem.validation is None
    if by_search and untuned and (erm is None or by_search.chosen.violation < _SERIOUS):
        return by_search

    erm = erm or _erm(problem, used)
    decayed = decay_path(problem, erm) if tunes_decay(problem) else []
    starts = [(problem, erm)]
    if any(candidate.usable for candidate in decayed):
        steadiest = choose_on_validation(problem, decayed)[1]
        starts.append((with_decay(problem, steadiest.decay), steadiest))
    # A penalty has nothing to act on where ERM's residuals already look alike in all environments.
    needless = penalty is None or (untuned and not erm.rejected)
    if by_search and needless:
        return replace(by_search, candidates=[*by_search.candidates, erm])
    screened, finalists = (by_search.candidates[:-1], [by_search.chosen]) if by_search else ([], [])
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
        return Choice([*screened, *finalists], chosen, reason)
    rank = components(problem)
    if rank:
        reason += (
            f" The penalty acted on the last layer, through at most {rank} principal components of ERM's features."
        )
    if 0 < penalty.mixture < 1:
        reason += f" The penalty is CoCo's term with a share of {penalty.mixture:g}, and IRM's with the rest."
    parent = next(start for _, start in starts if start.decay == chosen.decay) if rank else None
    return Choice([*screened, *finalists], chosen, reason, parent)


def _erm(problem: TrainingProblem, used: np.ndarray) -> Candidate:
    return assess(problem, train(problem, problem.start), "ERM", used)


def _by_search(problem: TrainingProblem, term_of: np.ndarray, classes: int, erm: Candidate | None) -> Choice | None:
    """The full fit on the best set of inputs, if a search applies. ``erm`` is given when the inputs are many."""
    options = problem.options
    if not options.search or not options.holdout or options.sets_penalty or len(problem.training) < 2:
        return None
    searched = term_of if erm is None else narrowed(problem, term_of, classes, erm)
    if searched is None:
        return None
    screened, winner, displaced = search(problem, searched, classes)
    refit, parent = _refit(problem, winner), winner if winner.usable else None
    reason = _search_reason(len(screened), displaced)
    return Choice([*screened, refit], refit, reason, parent) if refit.usable else None


def _refit(problem: TrainingProblem, winner: Candidate) -> Candidate:
    restricted = problem.with_inputs(lambda inputs: inputs * winner.used)
    fit = train(restricted, winner.fit.params if winner.usable else problem.start)
    # On these rows a quick fit may fail the test by underfitting, and a full one by overfitting.
    strict = assess(restricted, fit, "refit", winner.used, tested=tested_rows(restricted))
    violation = min(winner.violation, strict.violation)
    refit = assess(restricted, fit, "refit", winner.used)
    return replace(refit, violation=violation, transfer=winner.transfer, caveat=winner.caveat)


def _search_reason(count: int, displaced: bool) -> str:
    passed_over = (
        " A set with a better score was passed over: it has an input that shifts strongly between the environments, "
        "while the outcome given this set does not, which marks that input as an effect of the outcome."
    )
    return (
        f"Of {count} sets of inputs, this one predicts the held-out rows best, after charges for failing the "
        "invariance test and for failing in environments left out of training. The network is the ERM fit on it, a "
        "root of CoCo's objective if the set is invariant. A spurious input that acts alike in all training "
        f"environments cannot be detected.{passed_over if displaced else ''}"
    )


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
