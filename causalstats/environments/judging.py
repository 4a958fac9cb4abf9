"""The rule by which CoCo prefers one set of terms to another."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from causalstats.environments.invariance import Noise, by_size, hansen, term_tests
from causalstats.environments.pooling import Pooled
from causalstats.environments.screening import Candidates
from causalstats.environments.task import Support, Task

LEVEL = 0.001
"""A set counts as invariant unless its test rejects at this level."""
DOUBT = 20.0
"""An invariance test with p-value p adds ``1/p - 1 - DOUBT * log(p)`` to a set's deviance."""
TRADE_OFF = 20.0
"""When no set is invariant, what a unit of Hansen's statistic costs in deviance."""
TOLERANCE = 100.0
"""The most that a unit of Hansen's statistic costs a set that extends the best invariant one.

A model that is only nearly right is rejected in a large sample, and a subset of the causes may then pass just because
its residuals are noisier. If no term is to blame and the violation is this small beside the gain, the better one wins.
"""


@dataclass(frozen=True, eq=False)
class Verdict:
    """The evidence on one set, with one row for each replicate. The tests run only when they are asked for."""

    task: Task
    support: Support
    fit: Pooled
    measure_noise: Callable[[], Noise]

    @cached_property
    def noise(self) -> Noise:
        return self.measure_noise()

    @property
    def tested(self) -> bool:
        return "noise" in vars(self)

    @cached_property
    def columns(self) -> np.ndarray:
        return self.task.columns(self.support)

    @cached_property
    def prices(self) -> np.ndarray:
        return self.task.prices[list(self.support)]

    @cached_property
    def cost(self) -> np.ndarray:
        return self.fit.deviance + self.prices.sum()

    @cached_property
    def violation(self) -> np.ndarray:
        return hansen(self.fit, self.noise)

    @cached_property
    def pvalue(self) -> np.ndarray:
        return special.chdtrc(max(self.noise.df, 1), self.violation)

    @cached_property
    def terms(self) -> tuple[np.ndarray, np.ndarray]:
        """(replicates, terms): what each term gains beyond its price, and the p-value of its own invariance."""
        if not self.support:
            return (np.zeros((len(self.cost), 0)),) * 2
        gains, pvalues = term_tests(self.fit, self.noise, self._places, self.task.design.moments.weight)
        return np.where(self._needed, np.inf, gains - self.prices), np.where(self._needed, 1.0, pvalues)

    def most_surplus(self) -> np.ndarray:
        """(replicates, terms): a bound on the first of ``terms`` that needs no pass over the rows."""
        inverse = np.linalg.inv(self.fit.hessians.sum(axis=1))
        gains = np.zeros((len(inverse), len(self.support)))
        for numbers, at in by_size(self._places):
            own = self.fit.coefficients[:, at, None]
            gains[:, numbers] = (own.mT @ np.linalg.solve(inverse[:, at[:, :, None], at[:, None, :]], own))[..., 0, 0]
        return np.where(self._needed, np.inf, gains - self.prices)

    @cached_property
    def _places(self) -> list[np.ndarray]:
        places = [np.searchsorted(self.columns, self.task.groups[term]) for term in self.support]
        return [self.task.across_outputs(own, len(self.columns)) for own in places]

    @cached_property
    def _needed(self) -> np.ndarray:
        return np.isin(self.support, list(self.task.needed(self.support)))

    def in_units(self) -> np.ndarray:
        """(2, coefficients): the first replicate's estimates and robust errors, with 0 for the columns left out."""
        basis, inverse = self.task.design.basis, np.linalg.inv(self.fit.hessians[0].sum(axis=0))
        variances = basis.to_covariance(inverse @ self.noise.total @ inverse, self.columns).diagonal()
        params = basis.to_params(self.fit.coefficients[0].reshape(basis.outputs, -1), self.columns)
        return np.array([params, np.sqrt(np.abs(np.nan_to_num(variances)))])

    def score(self, strict: bool, tolerant: np.ndarray | bool = True) -> np.ndarray:
        """Lower is better."""
        excess = np.maximum(self.violation - self.noise.df, 0.0)
        if not strict:
            return self.cost + TRADE_OFF * excess
        most = np.where(tolerant, _suspicion(np.array(LEVEL)) + TOLERANCE * excess, np.inf)
        return self.cost + np.minimum(_suspicion(self.pvalue), most)

    def margins(self, strict: bool) -> np.ndarray:
        """(replicates, terms): a set is eligible only if all are positive. The lowest marks the term to drop."""
        surplus, pvalues = self.terms
        return np.where(surplus > 0, surplus - strict * _suspicion(pvalues, 0.0), surplus - 1e6)


Judge = Callable[[Support, np.ndarray], Verdict]
"""The verdict on a set in some of the replicates."""


def decide(
    task: Task, judge: Judge, candidates: Candidates, first: list[Support], replicates: int, most: int
) -> list[Support]:
    """Each replicate's best set; or its best trade-off, if it has no invariant one.

    The verdicts go to the sets in ``first``, and to the ``most`` that the rough scores favour.
    """
    chosen, passed = _best(task, judge, _shortlists(candidates, first, replicates, most, strict=True), strict=True)
    if not passed.all():
        queues = _shortlists(candidates, first, replicates, most, strict=False)
        others, _ = _best(
            task, judge, [[] if done else queue for done, queue in zip(passed, queues, strict=True)], False
        )
        chosen = [own if done else other for done, own, other in zip(passed, chosen, others, strict=True)]
    return chosen


def _shortlists(
    candidates: Candidates, first: list[Support], replicates: int, most: int, strict: bool
) -> list[list[Support]]:
    """For each replicate, the sets worth a verdict, best first."""
    queues, excess = (
        [dict.fromkeys(first) for _ in range(replicates)],
        np.maximum(candidates.violation - candidates.df, 0),
    )
    if not strict:
        _enqueue(queues, candidates, candidates.cost + TRADE_OFF * excess, most)
        return [list(queue) for queue in queues]
    pvalues = rough_pvalues(candidates)
    scores = np.where(pvalues > LEVEL**2, candidates.cost + _suspicion(pvalues), np.inf)
    _enqueue(queues, candidates, scores, most)
    best = np.full(replicates, np.inf)
    np.minimum.at(best, candidates.replicate, scores)
    tolerated = candidates.cost + _suspicion(np.array(LEVEL)) + TOLERANCE * excess
    _enqueue(queues, candidates, np.where(tolerated < best[candidates.replicate], tolerated, np.inf), most // 4)
    return [list(queue) for queue in queues]


def _enqueue(queues: list[dict[Support, None]], candidates: Candidates, scores: np.ndarray, most: int) -> None:
    """Add each replicate's sets with the lowest finite scores."""
    rows = np.flatnonzero(np.isfinite(scores))
    rows = rows[np.lexsort((scores[rows], candidates.replicate[rows]))]
    replicates = candidates.replicate[rows]
    # A local search reaches some sets several times, so take more than are needed.
    rows = rows[np.arange(len(rows)) - np.searchsorted(replicates, replicates) < 4 * most]
    room = [len(queue) + most for queue in queues]
    known: dict[bytes, Support] = {}
    for row, replicate in zip(rows.tolist(), candidates.replicate[rows].tolist(), strict=True):
        if len(queues[replicate]) < room[replicate]:
            if (key := candidates.members[row].tobytes()) not in known:
                known[key] = candidates.support(row)
            queues[replicate][known[key]] = None


def rough_pvalues(candidates: Candidates) -> np.ndarray:
    """Wilson and Hilferty's approximation, made lenient because the screen's statistic is not robust."""
    df = np.maximum(candidates.df, 1.0)
    deviate = (np.cbrt(candidates.violation / df) - 1 + 2 / (9 * df)) * np.sqrt(4.5 * df)
    return np.where(candidates.df > 0, special.ndtr(-np.minimum(deviate, deviate / 1.3)), 1.0)


def _best(task: Task, judge: Judge, queues: list[list[Support]], strict: bool) -> tuple[list[Support], np.ndarray]:
    """Work through every replicate's queue at once. A set with a term that fails is tried again without it."""
    chosen: list[Support] = [()] * len(queues)
    scores, passed = np.full(len(queues), np.inf), np.full(len(queues), not strict)
    seen: list[set[Support]] = [set() for _ in queues]
    while any(queues):
        waiting = defaultdict(list)
        for replicate, queue in enumerate(queues):
            if queue and (support := task.closed(queue.pop(0))) not in seen[replicate]:
                seen[replicate].add(support)
                waiting[support].append(replicate)
        for support, numbers in waiting.items():
            at = np.array(numbers)
            verdict = judge(support, at)
            hopeful = (verdict.cost < scores[at]) | ~passed[at]
            if not hopeful.any():
                continue
            margins = verdict.most_surplus()
            if (margins > 0).all(axis=1).any():
                margins = verdict.margins(strict)
            eligible = (margins > 0).all(axis=1)
            for row in np.flatnonzero(hopeful & ~eligible):
                weakest = int(margins[row].argmin())
                queues[at[row]].insert(0, support[:weakest] + support[weakest + 1 :])
            if not eligible.any():
                continue
            score = verdict.score(strict, np.array([set(support).issuperset(chosen[own]) for own in numbers]))
            # With no column at all there is no condition to meet, and so nothing has been found.
            passed[at] |= eligible & (verdict.pvalue >= LEVEL) & (len(verdict.columns) > 0)
            better = eligible & (score < scores[at])
            scores[at[better]] = score[better]
            for replicate in at[better].tolist():
                chosen[replicate] = support
    return chosen, passed


def _suspicion(pvalues: np.ndarray, doubt: float = DOUBT) -> np.ndarray:
    """The odds make the evidence needed grow with the log of what a set gains; the logarithm settles close calls."""
    pvalues = np.maximum(pvalues, 1e-200)
    return 1 / pvalues - 1 - doubt * np.log(pvalues)
