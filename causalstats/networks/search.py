"""The search for the root of CoCo's objective that predicts best in a new environment.

A network fitted by ERM to an invariant set of inputs, with no weight on the others, is a root. There are usually
several, and descent on the penalty stops at the nearest, so they are compared directly.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from causalstats.data import Rows
from causalstats.networks.candidates import APPROXIMATION, Candidate, assess
from causalstats.networks.preparation import NARROW, Environments, subsample
from causalstats.networks.problem import Problem, pooled
from causalstats.networks.proposals import Terms, propose, shortlist
from causalstats.networks.training import Patience, train

_TRAINING_ROWS = 3_000
_ROWS_PER_INPUT = 150
_HELD_OUT_ROWS = 5_000
_TESTED_ROWS = 20_000
_MOST_SETS = 120
_QUICK = Patience(steps=150, wait=20, tolerance=0.02)
_TAIL = 0.005
_LEAST_OVERLAP = 0.05
_MARGIN = 0.01  # By which a neighbour's score must be lower, since quick fits differ by chance.
_CHANCE = 0.05  # By which the score may rise when idle terms are dropped.


def search(problem: Problem, term_of: np.ndarray, classes: int) -> tuple[list[Candidate], Candidate]:
    """Screen sets of terms with quick fits: the proposals, all terms, and then the best set's neighbours.

    Returns every screened candidate, and the best.
    """
    every = frozenset(term_of[term_of >= 0].tolist())
    fixed = every.intersection(term_of[problem.exogenous].tolist())
    tested = tested_rows(problem)
    small = _small(problem, int(np.sum(term_of >= 0)))
    screened: dict[Terms, Candidate] = {}

    def better(leader: Terms, terms: Terms, margin: float = 0.0) -> Terms:
        to_beat = screened[leader].score - margin if screened else np.inf
        if not terms or (terms not in screened and len(screened) >= _MOST_SETS):
            return leader
        if terms not in screened:
            screened[terms] = _screen(small, np.isin(term_of, list(terms)), tested)
        if screened[terms].score < to_beat and np.isnan(screened[terms].transfer):  # It can only raise the score.
            restricted = small.with_inputs(lambda inputs: inputs * screened[terms].used)
            screened[terms] = replace(screened[terms], transfer=_transfer(restricted))
        return terms if screened[terms].score < to_beat else leader

    def descend(leader: Terms) -> Terms:
        previous = None
        while leader != previous:
            previous = leader
            for term in sorted(every - (leader if screened[leader].sound else fixed)):
                leader = better(leader, leader ^ {term}, _MARGIN)
        return leader

    sets = [*propose(tested, classes, term_of, fixed), every]
    leader = descend(reduce(better, sets, sets[0]))
    if not screened[leader].sound:
        leader = descend(reduce(better, [every - {term} for term in sorted(every - fixed)], leader))
    if idle := _idle_terms(small, screened[leader], term_of, leader - fixed):
        leader = better(leader, leader - idle, -_CHANCE)
    return list(screened.values()), screened[leader]


def narrowed(problem: Problem, term_of: np.ndarray, classes: int, erm: Candidate) -> np.ndarray | None:
    """``term_of`` for a shortlist of many inputs, or None if it predicts worse than all of them, as with pixels."""
    fixed = frozenset(term_of[problem.exogenous].tolist())
    term_of = shortlist(Rows.stack(subsample(problem.training, _HELD_OUT_ROWS)), classes, term_of, fixed)
    kept = term_of >= 0
    if kept.sum() > NARROW:
        return None
    small = _small(problem, kept.sum()).with_inputs(lambda inputs: inputs * kept)
    params = train(small, small.start, patience=_QUICK).params
    few, every = small.risks(params, small.held_out), problem.risks(erm.fit.params, _small(problem, 0).held_out)
    return term_of if few.mean() < every.mean() * (1 + _MARGIN) else None


def _small(problem: Problem, inputs: int) -> Problem:
    """Enough rows to compare sets of so many inputs."""
    training = subsample(problem.training, max(_TRAINING_ROWS, _ROWS_PER_INPUT * inputs))
    return replace(problem, training=training, held_out=subsample(problem.held_out, _HELD_OUT_ROWS), validation=None)


def tested_rows(problem: Problem) -> Environments:
    """An unpenalised fit cannot aim at the invariance test, so its training rows may add to the test's power."""
    both = zip(subsample(problem.held_out, _TESTED_ROWS), subsample(problem.training, _TESTED_ROWS), strict=True)
    return subsample([Rows.stack(pair) for pair in both], _TESTED_ROWS)


def _idle_terms(problem: Problem, candidate: Candidate, term_of: np.ndarray, terms: Terms) -> Terms:
    """The terms that the network does as well without."""

    def risk_without(term: int) -> float:
        kept = candidate.used & (term_of != term)
        rest = [replace(rows, exog=rows.exog * kept) for rows in problem.held_out]
        return pooled(problem.risks(candidate.fit.params, rest), rest)

    return frozenset(term for term in terms if risk_without(term) < (1 + _MARGIN / 2) * candidate.risk)


def _screen(problem: Problem, used: np.ndarray, tested: Environments) -> Candidate:
    problem = problem.with_inputs(lambda inputs: inputs * used)
    fit = train(problem, problem.start, patience=_QUICK)
    return assess(problem, fit, "screen", used, tested=[replace(rows, exog=rows.exog * used) for rows in tested])


def _transfer(problem: Problem) -> float:
    """The factor by which the risk rises when the network is trained on the other half of the environments.

    A network that can tell the environments apart from its inputs learns a rule for each, and passes any test of its
    residuals. It fails here. Rows beyond the other half's range are left out where possible, since a true cause may
    extrapolate badly, and the rise is taken one standard error low.
    """
    halves = [replace(problem, training=problem.training[at::2], held_out=problem.held_out[at::2]) for at in (0, 1)]
    fits = [train(half, problem.start, patience=_QUICK).params for half in halves]
    losses, inside = [], []
    for own in (0, 1):
        rows = Rows.stack(halves[own].held_out)
        pair = [problem.family.loss(problem.outputs(fits[at], rows).astype(float), rows.endog) for at in (own, 1 - own)]
        losses.append(np.array(pair) * rows.weights_at() / problem.baseline)
        low, high = np.quantile(Rows.stack(halves[1 - own].training).exog, [_TAIL, 1 - _TAIL], axis=0)
        inside.append(((low <= rows.exog) & (rows.exog <= high)).all(axis=1))
    kept, outcome = np.concatenate(inside), np.concatenate([rows.endog for half in halves for rows in half.held_out])
    strata = outcome if problem.family.name in ("binomial", "multinomial") else np.zeros_like(outcome)
    enough = kept.sum() >= 20 and all(kept[strata == own].mean() >= _LEAST_OVERLAP for own in np.unique(strata))
    at_home, away = np.hstack(losses)[:, kept if enough else slice(None)]
    rise = np.mean(away - at_home) - np.std(away - at_home) / np.sqrt(len(away))
    return float(np.nan_to_num(1 + max(rise, 0.0) / (at_home.mean() + APPROXIMATION), nan=np.inf))
