"""The two forms in which the rule reads the variables on behalf of a flexible predictor.

One is the variables as they are. The other has each column's normal scores, which undo any monotone transformation, and
curves in the outcome's rank, of which the rule takes the combination that a term predicts best, as it does with the
classes of a multinomial outcome. So a term that is a step, a U or a wave in the outcome is seen for what it is.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from causalstats.data import Design, Rows
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.search import select
from causalstats.environments.coco.selection import DOUBT, REFUTATION, Rule, Selection
from causalstats.environments.coco.sets import steadiness
from causalstats.environments.task import Task
from causalstats.environments.terms import Terms
from causalstats.learners.screening import NARROW

_WINDOW = 10
_DEGREE = 4
_ROWS_PER_COLUMN = 5


@dataclass(frozen=True, eq=False)
class Verdict:
    """On the term at one position, from one run of the search."""

    rule: Rule
    selection: Selection
    at: int

    @property
    def trusted(self) -> bool:
        return bool(self.selection.trusted[0, self.at])

    @property
    def refuted(self) -> bool:
        return bool(self.selection.refuted[0, self.at])

    @property
    def disturbed(self) -> bool:
        return bool(self.selection.evidence.disturbed[0, self.at])

    @property
    def evidence(self) -> float:
        return float(self.selection.strength[0, self.at])

    @property
    def levels_differ(self) -> bool:
        """Whether the environments differ in the outcome's level, given all that is trusted."""
        return bool(steadiness(self.rule.terms, self.rule.scatter, self.selection.trusted[0]).level.cost > REFUTATION)

    def alone(self) -> Verdict:
        """From the evidence given no other term on trial, which is too little to refute it."""
        found = self.rule.conclude(none := np.zeros_like(self.selection.trusted))
        return replace(self, selection=replace(found, trusted=found.strength <= DOUBT, refuted=none))


@dataclass(frozen=True, eq=False)
class Forms:
    """A design's rows, shuffled.

    Attributes
    ----------
    terms : the names of the terms that are judged
    scores : (rows, columns) the normal scores of their columns
    """

    design: Design
    rows: Rows
    terms: list[str]
    scores: np.ndarray

    @classmethod
    def of(cls, design: Design, seed: int) -> Forms:
        rows, terms = design.rows.expanded(), _most_predictive(design)
        scores = np.zeros(rows.exog.shape, order="F")
        for at in (at for name in terms for at in design.layout.terms[name]):
            scores[:, at] = special.ndtri(pd.Series(rows.exog[:, at]).rank().to_numpy() / (len(rows) + 1))
        # Sorted by their values first, so that no order, unit or label in the input decides the folds.
        order = np.lexsort((rows.weights_at(), rows.endog, np.round(np.sum(np.arcsinh(scores + 1), axis=1), 9)))
        order = order[np.random.default_rng([seed, 3]).permutation(len(rows))]
        return cls(design, rows.take(order), terms, scores[order])

    def holding(self, columns: Collection[int]) -> set[str]:
        """The terms with some of these columns, and the terms that they need."""
        names = {name for name, own in self.design.layout.terms.items() if set(own).intersection(columns)}
        return names.union(*(self._lower.get(name, ()) for name in names))

    def with_higher(self, names: Iterable[str]) -> set[str]:
        """Some terms, with their products and powers."""
        found = set(names)
        return found | {name for name, own in self._lower.items() if found & own}

    def without_orphans(self, names: set[str]) -> set[str]:
        """Less the products and powers of other terms, which would give those away."""
        return names - self.with_higher(set(self.terms) - names)

    def mask(self, names: Iterable[str]) -> np.ndarray:
        """(columns,) those of some terms."""
        layout = self.design.layout
        return np.isin(np.arange(len(layout.names)), [at for name in names for at in layout.terms[name]])

    def judge_both(self, settled: set[str], prediction: np.ndarray | None) -> dict[str, Verdict]:
        """Each form judges what the other has left, and the graver verdict stands."""
        verdicts: dict[str, Verdict] = {}
        left, again = self.terms, True
        while again:
            before = left
            for ranked in (False, True):
                found = self.judge(left, settled, ranked, prediction)
                for name, own in found.items():
                    both = own, verdicts.get(name, own)
                    verdicts[name] = max(both, key=lambda one: (one.refuted, not one.trusted, one.evidence))
                refuted = self.with_higher(name for name, own in found.items() if own.refuted)
                left = [name for name in left if name not in refuted]
            # A copy of a refuted term was spanned by it, and shows only now.
            again = left != before and not settled.union(found).issuperset(left)
        return verdicts

    def judge(
        self, names: list[str], settled: set[str], ranked: bool, prediction: np.ndarray | None = None
    ) -> dict[str, Verdict]:
        """Run the search on some terms, given those of them that are ``settled`` and a ``prediction`` of the mean."""
        if settled.issuperset(names):
            return {}
        task = self._task(sorted(names, key=lambda name: name not in settled), settled, ranked, prediction)
        if not len(task.terms):
            return {}
        scatter = Scatter.of(task.design)
        rule, found = select(task, replace(scatter, outputs=scatter.outputs + task.curves), False, _WINDOW)
        # All terms are on trial, however few are left in this run.
        found = replace(found, refuted=found.refuted & (found.strength > REFUTATION + np.log(len(self.terms))))
        return {name: Verdict(rule, found, at) for at, name in enumerate(task.terms.names)}

    @cached_property
    def _lower(self) -> dict[str, set[str]]:
        terms, lower = self.design.layout.terms, self.design.layout.lower_terms()
        return {name: terms.keys() & own for name, own in lower.items() if name in terms}

    def _task(self, names: list[str], settled: set[str], ranked: bool, prediction: np.ndarray | None) -> _CurvedTask:
        """On an intercept, the terms, what else is given, and any curves of the outcome."""
        layout, rows, curves = self.design.layout, self.rows, self.rows.exog[:, :0]
        given = [] if prediction is None else [prediction[:, 1:] if prediction.ndim == 2 else prediction]
        if ranked and not layout.classes:
            exposure = 1.0 if rows.offset is None else np.exp(rows.offset * layout.likelihood.log_link)
            given = [form for own in given for form in (own / exposure, _curves(own / exposure))]
            given += [] if rows.offset is None else [rows.offset]
            rows = replace(rows, endog=rows.endog / exposure, offset=None)
            layout, curves = replace(layout, family="gaussian", own_likelihood=None, offsets={}), _curves(rows.endog)
        columns = [at for name in names for at in layout.terms[name]]
        own = (self.scores if ranked else rows.exog)[:, columns]
        exog = np.column_stack([np.ones(len(rows)), own, *given, curves])
        terms = {name: tuple(1 + columns.index(at) for at in layout.terms[name]) for name in names}
        labels = ("Intercept", *(layout.names[at] for at in columns), *["the prediction"] * exog.shape[1])
        layout = replace(layout, names=labels[: exog.shape[1]], terms=terms, intercept=0)
        design, first_curve = (
            Design(layout, self.design.samples, (replace(rows, exog=exog),)),
            exog.shape[1] - curves.shape[1],
        )
        forced = [at for name in settled & terms.keys() for at in terms[name]] + [*range(1 + len(columns), first_curve)]
        return _CurvedTask(design, exogenous=tuple(forced), curves=int(np.sum(design.basis.kept >= first_curve)))


@dataclass(frozen=True, eq=False)
class _CurvedTask(Task):
    """A task whose last few columns are no terms, but further functions of the outcome."""

    curves: int = 0

    @cached_property
    def terms(self) -> Terms:
        terms = Terms.of(self.design, self.exogenous)
        sizes = np.array([len(own) for own in terms.groups], dtype=int)
        prices = terms.prices + self.curves * sizes * np.log(self.design.nobs)
        return replace(terms, width=terms.width - self.curves, prices=prices)


def _curves(values: np.ndarray) -> np.ndarray:
    """Legendre's polynomials in the ranks, as many as add something to the values themselves."""
    ranks = 2 * pd.Series(values).rank().to_numpy() / (len(values) + 1) - 1
    return np.polynomial.legendre.legvander(ranks, int(np.clip(len(np.unique(values)) - 2, 0, _DEGREE)))[:, 1:]


def _most_predictive(design: Design) -> list[str]:
    """The terms that vary; or, of too many for a regression, those that share most with the outcome."""
    layout, exog, endog = design.layout, design.rows.exog, design.rows.endog
    varies, room = np.ptp(exog, axis=0) > 0, min(NARROW, design.nobs // _ROWS_PER_COLUMN)
    terms = {name: list(own) for name, own in layout.terms.items() if varies[list(own)].any()}
    if sum(map(len, terms.values())) <= room:
        return list(terms)
    classes = np.arange(1, len(layout.classes))
    outcome = 1.0 * (endog[:, None] == classes) if layout.classes else np.column_stack([endog, _curves(endog)])
    basis, chosen = np.linalg.qr(outcome - outcome.mean(axis=0))[0], set()
    shared = np.array([np.sum(((own - own.mean()) @ basis) ** 2) / (own.var() or 1.0) for own in exog.T])
    for name in sorted(terms, key=lambda name: -shared[terms[name]].mean()):
        if len(terms[name]) <= room:
            chosen.add(name)
            room -= len(terms[name])
    return [name for name in terms if name in chosen]
