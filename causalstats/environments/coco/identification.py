"""What else the data would allow: the other invariant sets, and which effects the exogenous columns pin down."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg, special

from causalstats.environments.coco.selection import Rule, Selection
from causalstats.environments.coco.sets import every_subset, steadiness
from causalstats.environments.diagnostics import Diagnostics, with_absorbed
from causalstats.environments.invariance import INVARIANT, SetFit
from causalstats.environments.task import Task
from causalstats.exceptions import listed
from causalstats.inference.hypothesis import TestResult
from causalstats.solvers.algebra import pseudo_inverse

_WINDOW = 12
_MOST_RIVALS = 8
_ROW_BUDGET = 2e7  # Rows times columns that may be read to test rivals; the others are tested from cross-products.
_MOST_RANK_CHECKS = 50


@dataclass(frozen=True, eq=False)
class Identification(Diagnostics):
    """CoCo's diagnostics."""

    rule: Rule
    selection: Selection

    @property
    def warning(self) -> str:
        """The default fit needs no invariant set, so it warns only if the environments could have refuted nothing."""
        if self.rule.sparse and self.status == "none":
            return self.note
        return self.note if self._alike else ""

    @property
    def _predictive(self) -> np.ndarray:
        return self.selection.evidence.gain[0] > self.task.terms.prices

    @cached_property
    def _alike(self) -> bool:
        selection = self.selection
        return (
            bool(self._predictive.any() and selection.trusted[0, self._predictive].all())
            and not (selection.evidence.disturbed[0] & self._predictive).any()
        )

    @cached_property
    def status(self) -> str:
        if self._alike or self.invariance_test.reason:
            return "alike"
        standing = self.examined_sets["invariant"]
        return "none" if not standing[0] else "unique" if standing.sum() == 1 else "several"

    @property
    def note(self) -> str:
        """What the status means for this fit."""
        if self._alike:
            names = listed(np.array(self.task.terms.names, dtype=object)[self._predictive])
            return (
                f"The environments are too alike to tell causes from spurious terms: they do not change the "
                f"distribution of {names}, and so could not have refuted them. Add an environment that does."
            )
        if self.status == "none" and self.rule.sparse:
            return (
                f"No invariant set: the kept terms are rejected (p = {self.invariance_test.pvalue:.2g}), and a sparse "
                "fit assumes an exact model. The default fit does not."
            )
        sets = self.examined_sets["causes"][self.examined_sets["invariant"]].tolist()
        return {
            "alike": "",
            "none": "The slopes are not exactly the same in all environments, as is usual in real data.",
            "unique": "One solution: no other set of terms that predicts the outcome is invariant.",
            "several": f"{len(sets)} sets of terms are invariant; see results.invariant_sets and confirmed_causes.",
        }[self.status]

    @property
    def examined_sets(self) -> pd.DataFrame:
        return self._examined[0]

    @property
    def set_params(self) -> np.ndarray:
        return self._examined[1]

    @cached_property
    def rank_check(self) -> dict[str, bool]:
        return rank_check(self.task, self.set_fit.inflation) if self.set_fit else {}

    def read_rows(self) -> None:
        super().read_rows()
        _ = self._examined, self.rank_check

    @cached_property
    def _examined(self) -> tuple[pd.DataFrame, np.ndarray]:
        task, params, budget = self.task, [], _ROW_BUDGET
        rows: list[tuple[object, ...]] = []
        for members in [self.selection.kept[0], *self._rivals()]:
            columns = task.terms.columns(members)
            fit = self.fit_of(columns) if rows else self.set_fit
            if fit is not None or not rows:
                budget -= task.design.nobs * (len(columns) + 4)
                test = self.invariance_test if not rows else fit.test if fit and budget > 0 else self._rough(members)
                # A set with no slope to test has nothing against it, and so stands as a rival; but the fit must pass.
                stands = test.pvalue >= INVARIANT or bool(rows and test.reason)
                rows.append((tuple(task.names(columns)), fit.risk if fit else np.nan, *_fields(test), stands, not rows))
                params.append(self._params(fit, columns))
        table = pd.DataFrame(rows, columns=["causes", "risk", "statistic", "df", "pvalue", "invariant", "chosen"])
        return table, with_absorbed(np.array(params), self.absorbed)

    def _rivals(self) -> list[np.ndarray]:
        """The best predictor, the best of the sets that may be invariant, and for each term one that does without it.

        The sets differ in the terms that predict most. They all hold the fit's weak terms, which tell nothing apart.
        """
        terms, kept, predictive = self.task.terms, self.selection.kept[0], self._predictive
        window = np.argsort(-self.selection.evidence.gain[0])[: min(np.count_nonzero(predictive | ~kept), _WINDOW)]
        base = kept & ~np.isin(np.arange(len(terms)), window)
        sets, found = every_subset(terms, self.rule.scatter, window, base)
        pvalues = found.change(self.own_levels).over(1.3 * (self.set_fit.inflation if self.set_fit else 1.0)).pvalue
        order = np.argsort(found.deviance + sets @ terms.prices)
        hopeful = sets[order[np.argsort(pvalues[order] < 0.05, kind="stable")]][: np.sum(pvalues > INVARIANT / 100)]
        chosen = [sets[order[0]], *hopeful[:_MOST_RIVALS]]
        for term in np.flatnonzero(kept & predictive)[: 2 * _WINDOW]:
            without = [kept & ~terms.with_higher(np.arange(len(terms)) == term), *hopeful[~hopeful[:, term]][-1:]]
            chosen += [own for own in without if term not in window or own is not without[0]]
        distinct = {own.tobytes(): own for own in chosen if terms.mask(own).any() and (own != kept).any()}
        return list(distinct.values())

    def _rough(self, members: np.ndarray) -> TestResult:
        change = steadiness(self.task.terms, self.rule.scatter, members).change(self.own_levels)
        return TestResult.chi2(
            float(change.statistic) / (self.set_fit.inflation if self.set_fit else 1.0), int(change.df)
        )

    def _params(self, fit: SetFit | None, columns: np.ndarray) -> np.ndarray:
        """(outputs, columns of the layout), with NaN for those whose effect is left to the levels."""
        basis = self.task.design.basis
        params = (
            np.full((basis.outputs, len(basis.matrix)), np.nan)
            if fit is None
            else fit.params.reshape(basis.outputs, -1)
        )
        params[:, basis.kept[np.setdiff1d(columns, columns if fit is None else fit.columns)]] = np.nan
        return params


def _fields(test: TestResult) -> tuple[float, int, float]:
    return test.statistic, int(test.df), test.pvalue


def rank_check(task: Task, inflation: float) -> dict[str, bool]:
    """For each exogenous column, whether the conditions on the exogenous columns alone identify its effect.

    Those conditions make the exogenous columns of each environment into instruments. An effect is identified if every
    combination of columns that the instruments do not move leaves that column out, so that removing the column loses
    no such combination. Their number comes from Bartlett's tests on the canonical correlations.
    """
    forced = task.terms.forced
    checked = [column for column in forced.tolist() if column != task.design.basis.intercept]
    if not task.design.likelihood.least_squares or not 0 < len(checked) <= _MOST_RANK_CHECKS:
        return {}
    grams = task.design.grams[:, :-1, :-1]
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
    unmoved = count[(df <= 0) | (special.chdtrc(np.maximum(df, 1), evidence) >= INVARIANT)].max()
    answers = [
        not unmoved
        or bool(
            special.chdtrc(unmoved, max(statistics(np.delete(everything, column))[unmoved] - evidence[unmoved], 0))
            > 0.05
        )
        for column in checked
    ]
    return dict(zip(task.names(np.array(checked)), answers, strict=True))
