"""What else the data would allow: the rival sets, and which effects the exogenous columns pin down."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, special

from causalstats.environments.invariance import Noise, invariance_test, pseudo_inverse
from causalstats.environments.judging import LEVEL, Verdict, rough_pvalues
from causalstats.environments.local_search import additions
from causalstats.environments.messages import cautions, situation
from causalstats.environments.selection import Selection
from causalstats.environments.task import Support, Task

_MOST_RIVALS = {True: 16, False: 6}  # By whether the outcome is Gaussian.
_ROW_BUDGET = 2e7  # Rows times columns that may be read to test rivals; the others are tested from cross-products.
_MOST_RANK_CHECKS = 50
_MOST_CONTENDERS = 3


@dataclass(frozen=True, eq=False)
class Identification:
    """The situation, by its name and in words, and the sets that were examined.

    Attributes
    ----------
    status : "unique", "several", "alike" or "none"
    sets : one row for each set examined, the chosen one first
    params : (sets, coefficients)
    contenders : (sets, 2, coefficients) the estimates and errors of the sets that the fit may have beaten by chance
    """

    status: str
    notes: tuple[str, ...]
    sets: pd.DataFrame
    params: np.ndarray
    contenders: np.ndarray


def identify(selection: Selection) -> Identification:
    task, chosen = selection.bench.task, selection.verdict
    examiner = _Examiner(selection)
    predictor = examiner.best_predictor()
    examiner.rivals()
    larger, conflicting = (examiner.larger(), examiner.conflicting()) if _stands(chosen) else ([], [])
    verdicts = sorted(examiner.seen.values(), key=lambda own: (own is not chosen, own.cost[0]))
    verdicts = [own for own in verdicts if own is chosen or (len(own.columns) and (own.terms[0] > 0).all())]
    tests = [invariance_test(own.fit, own.noise) for own in verdicts]
    sets = pd.DataFrame(
        {
            "causes": [tuple(task.names(own.columns)) for own in verdicts],
            "risk": [risk(own) for own in verdicts],
            "statistic": [test.statistic for test in tests],
            "df": [test.df for test in tests],
            "pvalue": [test.pvalue for test in tests],
            "invariant": [_stands(own) for own in verdicts],
            "chosen": [own is chosen for own in verdicts],
        }
    )
    status, message = situation(
        sets, tests[0].reason, not _stands(predictor), [task.names(own.columns) for own in conflicting]
    )
    notes = (message, *(cautions(chosen, larger) if status != "none" else ()))
    contenders = np.reshape(
        [own.in_units() for own in (*larger, *conflicting)],
        (-1, 2, task.design.basis.outputs * len(task.design.layout.names)),
    )
    return Identification(status, notes, sets, np.array([own.in_units()[0] for own in verdicts]), contenders)


def risk(verdict: Verdict) -> float:
    """The mean deviance of the pooled rows, which for a Gaussian outcome is the mean squared error."""
    design, fit = verdict.task.design, verdict.fit
    if not verdict.task.gaussian:
        return float(fit.deviance[0] / fit.weights[0, 0] / design.moments.weight.sum())
    residuals = design.roots[:, :, -1] - design.roots[:, :, verdict.columns] @ fit.coefficients[0]
    return float(np.sum(residuals**2) / design.moments.weight.sum() * design.basis.scale[-1] ** 2)


def rank_check(task: Task, inflation: float) -> dict[str, bool]:
    """For each exogenous column, whether the conditions on the exogenous columns alone identify its effect.

    Those conditions make the exogenous columns of each environment into instruments. An effect is identified if every
    combination of columns that the instruments do not move leaves that column out, so that removing the column loses
    no such combination. Their number comes from Bartlett's tests on the canonical correlations.
    """
    forced, grams = task.forced, task.design.grams[:, :-1, :-1]
    checked = [column for column in forced.tolist() if column != task.design.basis.intercept]
    if not task.gaussian or not 0 < len(checked) <= _MOST_RANK_CHECKS:
        return {}
    precision, ranks = pseudo_inverse(grams[:, forced[:, None], forced])
    moved = np.sum(grams[:, :, forced] @ precision @ grams[:, forced], axis=0)
    total = grams.sum(axis=0) + 1e-11 * task.design.moments.weight.sum() * np.eye(task.width)

    def statistics(columns: np.ndarray) -> np.ndarray:
        """For 0, 1, 2, ... combinations of these columns, the evidence that the instruments move one of them."""
        block = np.ix_(columns, columns)
        shares = np.clip(linalg.eigvalsh(moved[block], total[block], check_finite=False), 0, 1 - 1e-12)
        return np.append(0.0, -task.design.nobs * np.cumsum(np.log1p(-shares)) / inflation)

    everything, count = np.arange(task.width), np.arange(task.width + 1)
    evidence, df = statistics(everything), count * (ranks.sum() - task.width + count)
    unmoved = count[(df <= 0) | (special.chdtrc(np.maximum(df, 1), evidence) >= LEVEL)].max()
    answers = [
        not unmoved
        or bool(
            special.chdtrc(unmoved, max(statistics(np.delete(everything, column))[unmoved] - evidence[unmoved], 0))
            > 0.05
        )
        for column in checked
    ]
    return dict(zip(task.names(np.array(checked)), answers, strict=True))


def _stands(verdict: Verdict) -> bool:
    """Whether neither the set's test nor any term's own rejects it."""
    own = verdict.terms[1]
    return bool(verdict.pvalue[0] >= LEVEL and (own * own.size >= LEVEL).all())


class _Examiner:
    """Gives verdicts on rivals, reading the rows for as many as is affordable."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._budget = selection, _ROW_BUDGET
        self.seen = {support: own for support, own in selection.bench.verdicts.items() if own.tested}

    def best_predictor(self) -> Verdict:
        """What pooling alone would choose."""
        verdict = self._examine(self._selection.candidates.support(self._selection.candidates.cost.argmin()))
        while verdict.support and (surplus := verdict.terms[0][0]).min() <= 0:
            verdict = self._examine(tuple(np.delete(verdict.support, surplus.argmin()).tolist()))
        return verdict

    def rivals(self) -> None:
        """The most predictive sets that may be invariant; then, for each cause, small ones that do without it."""
        candidates, task = self._selection.candidates, self._selection.bench.task
        pvalues, most = rough_pvalues(candidates), _MOST_RIVALS[task.gaussian]
        hopeful = np.flatnonzero((pvalues > LEVEL / 100) & (candidates.members.any(axis=1) | bool(len(task.forced))))
        for row in hopeful[np.argsort(candidates.cost[hopeful] - 1e9 * (pvalues[hopeful] > 0.05))[:most]]:
            self._examine(candidates.support(row))
        ranked = hopeful[np.lexsort((-candidates.cost[hopeful], pvalues[hopeful] < 0.2))]
        for term in self._selection.support:
            for row in ranked[~candidates.members[ranked, term]][:3]:
                if any(term not in own and len(rival.columns) and _stands(rival) for own, rival in self.seen.items()):
                    break
                self._examine(candidates.support(row))

    def larger(self) -> list[Verdict]:
        """The fit with one more term, which was too weak or too doubtful to keep, and is not rejected either."""
        support = self._selection.support
        gains = additions(self._selection.screen, support)
        terms = [term for term in np.argsort(-gains).tolist() if 1 < gains[term] < 1 / LEVEL][:_MOST_CONTENDERS]
        return [verdict for term in terms if _stands(verdict := self._examine((*support, term)))]

    def conflicting(self) -> list[Verdict]:
        """Rivals that pass comfortably, and cannot be right if the fit is: together they are rejected."""
        chosen = self._selection.verdict
        own = set(chosen.support)
        rivals = [
            rival
            for rival in self.seen.values()
            if not (own <= set(rival.support) or own >= set(rival.support))
            and rival.pvalue[0] > 0.05
            and (rival.terms[0] > 0).all()
            and _stands(rival)
        ]
        rivals.sort(key=lambda rival: rival.cost[0])
        unions = [self._examine((*own, *rival.support)) for rival in rivals[:_MOST_CONTENDERS]]
        # A union in which every term earns its price predicts better than the fit, and so lost for not being invariant.
        return [
            rival for rival, both in zip(rivals, unions, strict=False) if not _stands(both) or (both.terms[0] > 0).all()
        ]

    def _examine(self, support: Support) -> Verdict:
        support = self._selection.bench.task.closed(support)
        if support not in self.seen:
            verdict, selection = self._selection.bench(support), self._selection
            self._budget -= verdict.task.design.nobs * (len(verdict.columns) + 4)
            if self._budget < 0:
                verdict = replace(
                    verdict, measure_noise=partial(Noise.of_model, verdict.fit, selection.screen.inflation)
                )
            self.seen[support] = verdict
        return self.seen[support]
