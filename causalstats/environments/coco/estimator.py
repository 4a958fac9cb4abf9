"""CoCo's default estimator: leave out what the environments refute, and fit the rest."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from causalstats.data import Design, Layout
from causalstats.environments.coco import wording
from causalstats.environments.coco.effects import Effects, Pooling, effects
from causalstats.environments.coco.identification import Identification
from causalstats.environments.coco.level_test import compare_levels
from causalstats.environments.coco.noise import Noise
from causalstats.environments.coco.replicates import CoCoReplicates
from causalstats.environments.coco.results import CoCoResults
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.search import WINDOW, select
from causalstats.environments.coco.selection import Rule, Selection
from causalstats.environments.coco.separation import separating_direction
from causalstats.environments.diagnostics import with_absorbed
from causalstats.environments.estimator import Estimate, Estimator, Replicates
from causalstats.environments.task import Task
from causalstats.exceptions import ConvergenceError, OptionError, SeparationError, choose
from causalstats.inference.regression import Regression, regress
from causalstats.results.deferred import Later

_MOST_ENUMERATED = 22
_MOST_SPANNED = 8
_MOST_LEVELS_REPORTED = 500


@dataclass(frozen=True)
class CoCoEstimator(Estimator):
    sparse: bool = False
    search: str = "auto"

    absorbs_levels: ClassVar[bool] = True

    def estimate(self, task: Task) -> CoCoEstimate:
        window, scatter = self._window(len(task.terms)), Scatter.of(task.design)
        rule, selection = select(task, scatter, choose("sparse", self.sparse, (True, False)), window)
        columns, trusted = task.terms.columns(selection.kept[0]), selection.trusted[0]
        pooled = _pooled(task, np.arange(task.width))
        try:
            pooling = _pooling(task, scatter, trusted, pooled)
            found = effects(task, scatter, columns, pooling, None if pooled is None else pooled.coefficients)
        except SeparationError as error:
            pooling, found = Pooling(False), separating_direction(task, selection.kept[0], error)
        return CoCoEstimate(
            columns,
            task.design.basis.from_params(_of_columns(task.design.layout, found.params))[:, columns],
            df=found.fit.df,
            settings={"search": "exhaustive" if window >= len(task.terms) else "local"},
            likelihood=found.fit.likelihood,
            residuals_are_noise=not pooling.own_levels,
            task=task,
            rule=rule,
            selection=selection,
            pooling=pooling,
            effects=found,
            pooled=pooled,
        )

    def replicates(self, task: Task, estimate: Estimate) -> Replicates:
        return CoCoReplicates(task.design, task, self, estimate, estimate.diagnostics(task))

    def _window(self, terms: int) -> int:
        search = choose("search", self.search, ("auto", "exhaustive", "local"))
        if search == "exhaustive" and terms > _MOST_ENUMERATED:
            raise OptionError(
                f"search='exhaustive' takes up to {_MOST_ENUMERATED} free terms, not {terms}; use 'auto'."
            )
        return {"auto": WINDOW, "exhaustive": terms, "local": 0}[search]


@dataclass(frozen=True, eq=False, kw_only=True)
class CoCoEstimate(Estimate):
    """``pooled`` is the regression that the user wrote, or None if it has no finite estimate."""

    task: Task
    rule: Rule
    selection: Selection
    pooling: Pooling
    effects: Effects
    pooled: Regression | None

    results_type: ClassVar[type[CoCoResults]] = CoCoResults
    maximum: ClassVar[bool] = True

    @property
    def trusted(self) -> np.ndarray:
        return self.task.terms.columns(self.selection.trusted[0])

    @property
    def explained(self) -> tuple[float, float]:
        return self.effects.spread.explained

    def in_units(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        return self.effects.params, self.effects.covariance

    def for_new_environment(self, design: Design) -> np.ndarray:
        """An unknown level is best predicted from the columns, which makes this the pooled regression on them."""
        fit = self.pooled if len(self.columns) == self.task.width else None
        if self.pooling.own_levels and (fit := fit or _pooled(self.task, self.columns)):
            return design.basis.to_params(fit.coefficients, self.columns)
        return super().for_new_environment(design)

    def diagnostics(self, task: Task) -> Identification:
        return self._identification

    @cached_property
    def _identification(self) -> Identification:
        absorbed = 0 if self.pooling.contrasts is None else len(self.pooling.contrasts) - 1
        return Identification(self.task, self.columns, self.pooling.own_levels, absorbed, self.rule, self.selection)

    def reported(self, task: Task) -> dict[str, Any]:
        """What needs no rows waits until it is read. The rows may have been changed by then, or be gone."""
        design, found, own_levels = task.design, self.effects, self.pooling.own_levels
        layout = design.layout if self.pooling.contrasts is not None else replace(design.layout, absorbed=())
        size, doubts, sparse = len(found.params), self._without_doubts(), self.rule.sparse
        pooled = Later(
            lambda: with_absorbed(self._pooled_in_units().reshape(2, layout.outputs, -1), len(layout.absorbed))
        )
        table = Later(lambda: wording.selection_table(task, self.selection, found, pooled(), sparse))
        spanned = Later(lambda: [*map(self._refitted, doubts), *self._with_levels()])
        unseen = Later(lambda: self.for_new_environment(design).reshape(layout.outputs, -1) if own_levels else None)
        if not design.likelihood.least_squares or task.cov_type != "nonrobust" or design.samples.weighted:
            _ = spanned(), unseen()
        return super().reported(task) | {
            "layout": layout,
            "notes": Later(lambda: (*wording.notes(layout, table(), self.pooling, found, sparse), *design.notes())),
            "guarantee": wording.guarantee(task, found, self.pooling, bool(len(doubts)), sparse),
            "df_resid": found.fit.df_resid,
            "cov_type": found.cov_type,
            "freedom": found.freedom,
            "cause_names": Later(lambda: self._cause_names(table())),
            "table": table,
            "pooled": Later(lambda: pooled()[0]),
            "spreads": found.spread.deviation,
            "environment_df": found.spread.df,
            "level_shifts": found.levels,
            "unseen": unseen,
            "spanned_params": Later(lambda: np.reshape([own.params for own in spanned()], (-1, size))),
            "spanned_covariances": Later(lambda: np.reshape([own.covariance for own in spanned()], (-1, size, size))),
            "spanned_df": Later(lambda: np.reshape([own.spread.df for own in spanned()], (-1, size))),
            "detection_limits": Later(lambda: self._detection_limits(layout, pooled()[1])),
            "contenders": np.reshape(self._contenders(), (-1, 2, size)),
        }

    def selection_notes(self, task: Task) -> list[str]:
        return []

    def caution(self) -> str:
        return wording.SEPARATED if self.effects.separated else self._identification.warning

    def _cause_names(self, table: pd.DataFrame) -> tuple[str, ...]:
        layout, kept = self.task.design.layout, self.task.design.basis.kept.tolist()
        causes = [column for term in table.index[table["status"] == "cause"] for column in layout.terms[term]]
        return tuple(layout.names[column] for column in sorted(causes) if column in kept)

    def _pooled_in_units(self) -> np.ndarray:
        """(2, coefficients): the pooled regression's estimates and standard errors."""
        basis, fit = self.task.design.basis, self.pooled
        if fit is None:
            return np.full((2, basis.outputs * len(basis.matrix)), np.nan)
        return np.array([basis.to_params(fit.coefficients), np.sqrt(basis.to_covariance(fit.covariance).diagonal())])

    def _refitted(self, members: np.ndarray) -> Effects:
        task = self.task
        return effects(
            task, self.rule.scatter, task.terms.columns(members), self.pooling, self.on_all_columns(task.width)
        )

    def _with_levels(self) -> list[Effects]:
        found, doubt = self.effects, self.pooling.doubt
        if doubt is None or found.separated:
            return []
        return [replace(found, params=found.params + doubt.moves, covariance=found.covariance + doubt.added)]

    def _without_doubts(self) -> np.ndarray:
        """The kept set without all the terms in doubt, and without each of the most doubtful."""
        terms, kept, trusted = self.task.terms, self.selection.kept[0], self.selection.trusted[0]
        doubts = np.flatnonzero(kept & ~trusted & (not self.effects.separated))
        doubts = doubts[np.argsort(-self.selection.strength[0, doubts])[:_MOST_SPANNED]]
        each = kept & ~terms.with_higher(doubts[:, None] == np.arange(len(terms)))
        return np.unique([trusted, *each], axis=0) if doubts.size else each

    def _contenders(self) -> list[np.ndarray]:
        """The estimates and errors with the terms that a sparse fit found too weak, but not negligible."""
        selection = self.selection
        nearly = self.rule.weak(selection.evidence)[0] & (selection.evidence.gain[0] > 4) & ~selection.refuted[0]
        if self.effects.separated or not (nearly & ~selection.kept[0]).any():
            return []
        try:
            found = self._refitted(self.task.terms.with_lower(selection.kept[0] | nearly))
        except SeparationError:
            return []
        return [np.array([found.params, np.sqrt(np.nan_to_num(found.covariance.diagonal()))])]

    def _detection_limits(self, layout: Layout, errors: np.ndarray) -> np.ndarray:
        """(2, coefficients): for a column left out, its standard error under pooling, and the t of its price."""
        terms, kept = self.task.terms, self.task.design.basis.kept
        needed = np.zeros((layout.outputs, len(errors) // layout.outputs))
        for term in np.flatnonzero(~self.selection.kept[0]):
            needed[:, kept[terms.groups[term]]] = np.sqrt(terms.prices[term])
        return np.array([np.nan_to_num(errors) * (needed.ravel() > 0), needed.ravel()])


def _pooled(task: Task, columns: np.ndarray) -> Regression | None:
    try:
        return regress(task.design, "nonrobust", columns)
    except SeparationError, ConvergenceError:
        return None


def _pooling(task: Task, scatter: Scatter, trusted: np.ndarray, pooled: Regression | None) -> Pooling:
    """What the environments share is judged on the trusted terms, since a spurious one unsettles everything."""
    design, columns = task.design, task.terms.columns(trusted)
    noise = Noise.of(task, scatter, trusted) if design.likelihood.least_squares else None
    if design.layout.absorbed_term is None:
        fit = pooled if pooled and trusted.all() else regress(design, "nonrobust", columns)
        differ, doubt = compare_levels(task, fit, columns)
        return Pooling(differ, noise, doubt=doubt)
    labels = design.samples.labels
    reported = design.layout.absorbed and len(labels) <= _MOST_LEVELS_REPORTED
    return Pooling(True, noise, design.layout.absorbed_contrasts(labels).toarray() if reported else None)


def _of_columns(layout: Layout, params: np.ndarray) -> np.ndarray:
    return params.reshape(layout.outputs, -1)[:, : len(layout.names)]
