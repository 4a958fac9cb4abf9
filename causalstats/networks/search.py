"""The search for the root of CoCo's objective that predicts best in a new environment.

A network fitted by ERM to an invariant set of inputs, with no weight on the others, is a root. There are usually
several, and descent on the penalty stops at the nearest, so they are compared directly.
"""

from dataclasses import replace
from functools import partial, reduce

import numpy as np

from causalstats.data import Rows
from causalstats.networks.candidates import APPROXIMATION, Candidate, assess
from causalstats.networks.preparation import NARROW, Environments, subsample
from causalstats.networks.problem import TrainingProblem, pooled
from causalstats.networks.proposals import Terms, propose, shifts, shortlist, strongest
from causalstats.networks.suspects import STRONG_SHIFT, caveat, errs_alike
from causalstats.networks.training import Patience, train

_TRAINING_ROWS = 3_000
_ROWS_PER_INPUT = 150
_HELD_OUT_ROWS = 5_000
_TESTED_ROWS = 20_000
_MOST_SETS = 120
_QUICK = Patience(steps=150, wait=20, tolerance=0.02)
_TAIL = 0.005
_LEAST_OVERLAP = 0.05
_LEAST_SHIFT = 0.05  # Of the best set's least steady term, for a search without that term to be worth its time.
_PEELED = range(2, 7)  # How many of the outcome's strongest correlates are left out together.
_HOPELESS = 1.0  # A violation from which no descent is tried.
_MARGIN = 0.01  # By which a neighbour's score must be lower, since quick fits differ by chance.
_CHANCE = 0.05  # By which the score may rise when idle terms are dropped.


def search(problem: TrainingProblem, term_of: np.ndarray, classes: int) -> tuple[list[Candidate], Candidate, bool]:
    """Screen sets of terms with quick fits: the proposals, the best set's neighbours, and sets without its suspects.

    Returns every screened candidate, the chosen one, and whether that displaced a better score for being steadier.
    """
    sets = _Sets(problem, term_of, classes)
    every, fixed = sets.every, sets.fixed
    leader = sets.descend(sets.best_proposal(every), every)
    if not sets.screened[leader].sound:
        leader = sets.descend(reduce(sets.better, [every - {term} for term in sorted(every - fixed)], leader), every)

    # Effects of the outcome stand in for each other and make the causes look idle, so no single step leaves them.
    previous = None
    while leader != previous:
        previous, shift = leader, sets.shift(leader)
        pools = [sets.steadier(shift / 2)] if shift > _LEAST_SHIFT else []
        if sets.caveat(leader) or not sets.screened[leader].sound:
            pools.append(every - leader | fixed)
            order = [term for term in strongest(Rows.stack(sets.regressed), classes, term_of) if term not in fixed]
            leader = reduce(sets.better, [every.difference(order[:count]) for count in _PEELED], leader)
        leader = reduce(sets.better, [sets.best_proposal(pool) for pool in pools if pool], leader)
        leader = leader if leader == previous else sets.descend(leader, every)

    displaced = False
    if sets.shift(leader) > STRONG_SHIFT and (pool := sets.steadier(STRONG_SHIFT)):
        rival = sets.best_proposal(pool)
        rival = sets.descend(rival, pool) if sets.screened[rival].violation < _HOPELESS else rival
        if displaced := sets.screened[rival].sound and errs_alike(sets.small, sets.screened[rival], sets.tested):
            leader = rival
    if idle := _idle_terms(sets.small, sets.screened[leader], term_of, leader - fixed):
        leader = sets.better(leader, leader - idle, -_CHANCE)
    return list(sets.screened.values()), replace(sets.screened[leader], caveat=sets.caveat(leader)), displaced


class _Sets:
    """The sets of terms that have been screened, and the moves between them."""

    def __init__(self, problem: TrainingProblem, term_of: np.ndarray, classes: int) -> None:
        self.term_of, self.classes = term_of, classes
        self.every = frozenset(term_of[term_of >= 0].tolist())
        self.fixed = self.every.intersection(term_of[problem.exogenous].tolist())
        self.tested = tested_rows(problem)
        self.small = _small(problem, int(np.sum(term_of >= 0)))
        self.regressed = [problem.net_of_offset(rows) for rows in self.tested]
        self.shifts = shifts(self.regressed, classes, term_of)
        self.screened: dict[Terms, Candidate] = {}
        self.proposed: dict[Terms, Terms] = {}

    def best_proposal(self, pool: Terms) -> Terms:
        """The best of the pool itself and of the subsets that regressions propose. The limit on sets spares these."""
        if pool not in self.proposed:
            within = np.where(np.isin(self.term_of, list(pool)), self.term_of, -1)
            first, *others = [
                terms for terms in (*propose(self.regressed, self.classes, within, self.fixed), pool) if terms
            ]
            self._score(first, np.inf)
            self.proposed[pool] = reduce(partial(self.better, most=np.inf), others, first)
        return self.proposed[pool]

    def descend(self, leader: Terms, pool: Terms) -> Terms:
        """Add one of the pool's terms at a time, or drop one from a set that is not sound, while the score falls."""
        previous = None
        while leader != previous:
            previous = leader
            for term in sorted(pool - (leader if self.screened[leader].sound else self.fixed)):
                leader = self.better(leader, leader ^ {term}, _MARGIN)
        return leader

    def better(self, leader: Terms, terms: Terms, margin: float = 0.0, most: float = _MOST_SETS) -> Terms:
        if not terms or (terms not in self.screened and len(self.screened) >= most):
            return leader
        to_beat = self.screened[leader].score - margin
        return terms if self._score(terms, to_beat) < to_beat else leader

    def shift(self, terms: Terms) -> float:
        """That of the least steady term which could be left out."""
        return max((self.shifts[term] for term in terms - self.fixed), default=0.0)

    def steadier(self, limit: float) -> Terms:
        return self.fixed.union(term for term in self.every if self.shifts[term] <= limit)

    def caveat(self, terms: Terms) -> str:
        return caveat(self.small, self.screened[terms], self.tested, self.shift(terms))

    def _score(self, terms: Terms, to_beat: float) -> float:
        if terms not in self.screened:
            self.screened[terms] = _screen(self.small, np.isin(self.term_of, list(terms)), self.tested)
        found = self.screened[terms]
        if found.score < to_beat and np.isnan(found.transfer):  # It can only raise the score.
            restricted = self.small.with_inputs(lambda inputs: inputs * found.used)
            self.screened[terms] = replace(found, transfer=_transfer(restricted))
        return self.screened[terms].score


def narrowed(problem: TrainingProblem, term_of: np.ndarray, classes: int, erm: Candidate) -> np.ndarray | None:
    """``term_of`` for a shortlist of many inputs, or None if it predicts worse than all of them, as with pixels."""
    fixed = frozenset(term_of[problem.exogenous].tolist())
    rows = problem.net_of_offset(Rows.stack(subsample(problem.training, _HELD_OUT_ROWS)))
    term_of = shortlist(rows, classes, term_of, fixed)
    kept = term_of >= 0
    if kept.sum() > NARROW:
        return None
    small = _small(problem, kept.sum()).with_inputs(lambda inputs: inputs * kept)
    params = train(small, small.start, patience=_QUICK).params
    few, every = small.risks(params, small.held_out), problem.risks(erm.fit.params, _small(problem, 0).held_out)
    return term_of if few.mean() < every.mean() * (1 + _MARGIN) else None


def _small(problem: TrainingProblem, inputs: int) -> TrainingProblem:
    """Enough rows to compare sets of so many inputs."""
    training = subsample(problem.training, max(_TRAINING_ROWS, _ROWS_PER_INPUT * inputs))
    return replace(problem, training=training, held_out=subsample(problem.held_out, _HELD_OUT_ROWS), validation=None)


def tested_rows(problem: TrainingProblem) -> Environments:
    """An unpenalised fit cannot aim at the invariance test, so its training rows may add to the test's power."""
    both = zip(subsample(problem.held_out, _TESTED_ROWS), subsample(problem.training, _TESTED_ROWS), strict=True)
    return subsample([Rows.stack(pair) for pair in both], _TESTED_ROWS)


def _idle_terms(problem: TrainingProblem, candidate: Candidate, term_of: np.ndarray, terms: Terms) -> Terms:
    """The terms that the network does as well without."""

    def risk_without(term: int) -> float:
        kept = candidate.used & (term_of != term)
        rest = [replace(rows, exog=rows.exog * kept) for rows in problem.held_out]
        return pooled(problem.risks(candidate.fit.params, rest), rest)

    return frozenset(term for term in terms if risk_without(term) < (1 + _MARGIN / 2) * candidate.risk)


def _screen(problem: TrainingProblem, used: np.ndarray, tested: Environments) -> Candidate:
    problem = problem.with_inputs(lambda inputs: inputs * used)
    fit = train(problem, problem.start, patience=_QUICK)
    return assess(problem, fit, "screen", used, tested=[replace(rows, exog=rows.exog * used) for rows in tested])


def _transfer(problem: TrainingProblem) -> float:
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
        pair = [
            problem.likelihood.loss(problem.outputs(fits[at], rows).astype(float), rows.endog) for at in (own, 1 - own)
        ]
        losses.append(np.array(pair) * rows.weights_at() / problem.baseline)
        low, high = np.quantile(Rows.stack(halves[1 - own].training).exog, [_TAIL, 1 - _TAIL], axis=0)
        inside.append(((low <= rows.exog) & (rows.exog <= high)).all(axis=1))
    kept, outcome = np.concatenate(inside), np.concatenate([rows.endog for half in halves for rows in half.held_out])
    strata = outcome if problem.likelihood.categorical else np.zeros_like(outcome)
    enough = kept.sum() >= 20 and all(kept[strata == own].mean() >= _LEAST_OVERLAP for own in np.unique(strata))
    at_home, away = np.hstack(losses)[:, kept if enough else slice(None)]
    rise = np.mean(away - at_home) - np.std(away - at_home) / np.sqrt(len(away))
    return float(np.nan_to_num(1 + max(rise, 0.0) / (at_home.mean() + APPROXIMATION), nan=np.inf))
