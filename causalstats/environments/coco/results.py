"""CoCo's results."""

import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalstats.environments.invariance import INVARIANT
from causalstats.environments.results import EnvironmentResults, bonferroni
from causalstats.exceptions import listed
from causalstats.inference.hypothesis import critical_value, two_sided_pvalue
from causalstats.inference.linear import Linear
from causalstats.inference.local import LevelPooling, Linearised
from causalstats.progress import long_call
from causalstats.results import Table, plots
from causalstats.results.deferred import deferred
from causalstats.results.labels import label_rows, label_vector
from causalstats.solvers.algebra import ratio

_MOST_SETS_LABELLED = 6
_SITUATIONS = {"unique": "one solution", "several": "several sets", "alike": "too alike", "none": "no exact set"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoCoResults(EnvironmentResults):
    """CoCo's fit, with the reasons for it.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(2, seed=0)
    >>> results = cs.CoCo(sim.endog, sim.exog, sim.env).fit()
    >>> results.selection["status"].to_dict()
    {'x1': 'cause', 'x2': 'adjusted for', 'x3': 'cause', 'z': 'spurious'}
    >>> results.causes, results.excluded
    (['x1', 'x3'], ['z'])
    """

    notes: tuple[str, ...] = deferred(())
    cause_names: tuple[str, ...] = deferred()
    # Unlabelled, by coefficient; docs/saving.md describes each.
    table: pd.DataFrame = deferred()
    pooled: np.ndarray = deferred()
    spreads: np.ndarray
    environment_df: np.ndarray
    level_shifts: np.ndarray | None
    unseen: np.ndarray | None = deferred()
    spanned_params: np.ndarray = deferred()
    spanned_covariances: np.ndarray = deferred()
    spanned_df: np.ndarray = deferred()
    detection_limits: np.ndarray = deferred()
    contenders: np.ndarray

    @property
    def selection(self) -> pd.DataFrame:
        """One row for each term: its ``status``, the ``evidence`` that it is spurious, and the ``reason`` in words.

        The status is "cause", "adjusted for", "in doubt" or "spurious"; a sparse fit also has "weak". The evidence is
        on the scale of log odds. ``pooled_estimate`` is the pooled regression's coefficient of the term's ``column``,
        which for a term with several is the most significant.
        """
        return self.table.copy()

    @property
    def causes(self) -> list[str]:
        """The columns whose status is "cause"."""
        return super().causes

    @property
    def excluded(self) -> list[str]:
        """The columns whose status is "spurious". Their coefficients are exactly 0."""
        terms = self.table.index[self.table["status"] == "spurious"]
        return [self.layout.names[column] for term in terms for column in self.layout.terms[term]]

    @property
    def pooled_params(self) -> Any:
        """The coefficients of one regression on all terms and all rows."""
        return label_vector(self.layout, self.pooled)

    @property
    def spread(self) -> Any:
        """The standard deviation of each effect between environments; 0 unless they differ beyond chance."""
        return label_vector(self.layout, self.spreads)

    @property
    def levels(self) -> Any:
        """What each environment adds to the linear predictor of the columns; 0 if they agree in level."""
        shifts = np.zeros((len(self.samples), self.layout.outputs)) if self.level_shifts is None else self.level_shifts
        index = pd.Index(self.samples.labels, name="environment", tupleize_cols=False)
        if self.layout.likelihood.by_class:
            return pd.DataFrame(shifts, index, list(self.layout.classes[1:]), copy=True)
        return pd.Series(shifts[:, 0], index, name="level", copy=True)

    @cached_property
    def _linear(self) -> Linear:
        return replace(super()._linear, levels=self.level_shifts, unseen=self.unseen)

    @property
    def _level_pooling(self) -> LevelPooling:
        """The intercept's spread is that of the levels, unless each has a coefficient or a baseline of its own."""
        layout, estimate = self.layout, self._data().estimate  # type: ignore[attr-defined]
        pooled = layout.intercept is not None and estimate.pooling.contrasts is None and not layout.likelihood.censored
        spread = self.spreads.reshape(layout.outputs, -1)[:, layout.intercept] if pooled else None
        overdispersed = layout.likelihood.dispersion == "checked" and estimate.effects.fit.overdispersed
        scale = estimate.effects.fit.dispersion if overdispersed else self.scale
        return LevelPooling(spread, scale, estimate.pooling.noise is not None)

    def _in_one_sample(self, own: Linearised) -> Linearised:
        """Without levels of their own, the environments are not told apart, and a prediction is their mean."""
        if self.level_shifts is None:
            return own
        spreads = self.spreads.reshape(self.layout.outputs, -1).copy()
        spreads[:, self.layout.intercept if self.layout.intercept is not None else []] = 0.0
        return own.plus(own.contrasts**2 @ spreads.ravel() ** 2)

    def _unused(self) -> np.ndarray:
        return super()._unused() & (self.unseen is None or ~self.unseen.any(axis=0))

    # Exact invariance.

    @property
    @long_call("diagnostics")
    def identification(self) -> str:
        """Whether the kept set is the one invariant set, "unique"; one of "several"; or rejected, "none".

        It is "alike" if the environments do not change the terms, or if nothing can be tested.
        """
        return self._diagnostics.status

    @property
    @long_call("diagnostics")
    def examined_sets(self) -> pd.DataFrame:
        """Every set that was tested, rejected or not, with the chosen one first."""
        return self._diagnostics.examined_sets.copy()

    @property
    def invariant_sets(self) -> pd.DataFrame:
        """The sets that the data do not reject at the 0.001 level, among those that differ in predictive terms.

        The columns are causes, risk (the mean deviance), statistic, df, pvalue and chosen. Where there are very many,
        it lists the most predictive, and for each cause one that does without it if there is one.
        """
        return self.examined_sets[self._invariant].drop(columns="invariant").reset_index(drop=True)

    @property
    def confirmed_causes(self) -> list[str]:
        """The causes that every invariant set contains."""
        sets = self.invariant_sets["causes"].tolist()
        return [name for name in self.causes if sets and all(name in own for own in sets)]

    @property
    @long_call("diagnostics")
    def coefficient_ranges(self) -> Any:
        """(coefficients, 2): the least and the greatest estimate over the invariant sets; NaN if there is none."""
        params = self._diagnostics.set_params
        params = params[self._invariant] if self._invariant.any() else params * np.nan
        return label_rows(self.layout, np.column_stack([params.min(axis=0), params.max(axis=0)]))

    @property
    def effective_interventions(self) -> bool:
        """Whether exactly one set is invariant, which the identification theorem of Yin, Wang and Blei asks for."""
        return self.identification == "unique"

    @property
    @long_call("diagnostics")
    def rank_check(self) -> pd.Series:
        """For each exogenous column, whether its effect is identified whatever the other columns are.

        It is empty for a family other than the Gaussian, and beyond 50 exogenous columns.
        """
        return pd.Series(self._diagnostics.rank_check, dtype=bool)

    def plot_sets(self, ax: Any = None) -> Any:
        """Draw the examined sets by risk and p-value, and return the matplotlib axes."""
        ax, sets = plots.axes(ax), self.examined_sets
        height = np.maximum(sets["pvalue"].fillna(1.0), 1e-12)
        for label, rows, style in (("rejected", ~self._invariant, "C3x"), ("invariant", self._invariant, "C0o")):
            ax.plot(sets["risk"][rows], height[rows], style, label=label)
        ax.plot(sets["risk"][0], height[0], "ko", markersize=13, markerfacecolor="none", label="chosen")
        for row in range(len(sets)) if len(sets) <= _MOST_SETS_LABELLED else [0]:
            side = -1 if height[row] > 1e-6 else 1
            label, point = plots.text(self._describe(sets["causes"][row])), (sets["risk"][row], height[row])
            place = {"rotation": 90, "ha": "center", "va": "top" if side < 0 else "bottom", "fontsize": "small"}
            ax.annotate(label, point, (0, 10 * side), textcoords="offset points", **place)
        ax.axhline(INVARIANT, color="0.6", linewidth=0.8)
        ax.set(yscale="log", ylim=(2e-13, 8), xlabel="Risk", ylabel="p-value of invariance (cut off at 1e-12)")
        plots.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
        return ax

    @property
    def _invariant(self) -> np.ndarray:
        return self._diagnostics.examined_sets["invariant"].to_numpy()

    def _describe(self, causes: tuple[str, ...]) -> str:
        """A set by the terms in which it differs from the fit."""
        names, kept = self.layout.names, {*self._diagnostics.examined_sets["causes"][0]}

        def terms(columns: set[str]) -> list[str]:
            return [term for term, own in self.layout.terms.items() if any(names[at] in columns for at in own)]

        changes = {"without": terms(kept - {*causes}), "with": terms({*causes} - kept)}
        text = "; ".join(f"{word} {', '.join(own)}" for word, own in changes.items() if own) or "the fit"
        return textwrap.shorten(text, 56, placeholder=" ...")

    # Inference that allows for the spread, and spans the terms in doubt.

    def _df(self, contrasts: np.ndarray) -> np.ndarray | float:
        return self._allowing_for(contrasts, self.covariance, self.environment_df)

    def _allowing_for(self, contrasts: np.ndarray, covariance: np.ndarray, df: np.ndarray) -> np.ndarray | float:
        """Satterthwaite's df, where some coefficients' variances rest on the number of environments."""
        few = np.isfinite(df)
        if not few.any():
            return super()._df(contrasts)
        parts = contrasts**2 * np.nan_to_num(covariance.diagonal())
        inverse = ratio(parts[:, few] ** 2 @ (1 / df[few]), parts.sum(axis=1) ** 2)
        with np.errstate(divide="ignore"):
            return np.minimum(super()._df(contrasts), 1 / inverse)

    def _fits(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(fits, m): the estimates, errors and df of the fit and of those that it spans, where a term left out is 0."""
        covariances, own = np.nan_to_num(self.spanned_covariances), self._contrast_errors(contrasts)
        errors = np.sqrt(np.maximum(np.sum(contrasts @ covariances * contrasts, axis=2), 0.0))
        df = [
            self._df(contrasts),
            *(self._allowing_for(contrasts, *fit) for fit in zip(covariances, self.spanned_df, strict=True)),
        ]
        params = np.vstack([self.coefficients, self.spanned_params])
        return params @ contrasts.T, np.vstack([own, errors]), np.array([np.broadcast_to(one, own.shape) for one in df])

    @property
    def _tests_by_ratio(self) -> bool:
        return not len(self.spanned_params)

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        if self._tests_by_ratio:
            return super()._interval(contrasts, alpha)
        estimates, errors, df = self._fits(contrasts)
        margins = critical_value(alpha, df) * errors
        return np.column_stack([np.min(estimates - margins, axis=0), np.max(estimates + margins, axis=0)])

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self._tests_by_ratio:
            return super()._pvalue(contrasts, values)
        estimates, errors, df = self._fits(contrasts)
        pvalues = two_sided_pvalue((estimates - values) / np.maximum(errors, 1e-150), df).max(axis=0)
        between = (estimates.min(axis=0) <= values) & (values <= estimates.max(axis=0))
        return np.where(between & ~np.isnan(pvalues), 1.0, pvalues)

    def _joint(self, contrasts: np.ndarray, values: np.ndarray, use_f: bool) -> Any:
        if self._tests_by_ratio and not contrasts[:, np.isfinite(self.environment_df)].any():
            return super()._joint(contrasts, values, use_f)
        return bonferroni(self._pvalue(contrasts, values), use_f)

    def _near_misses(self, alpha: float) -> np.ndarray:
        """Resampling within environments shows neither the spread between them nor what the selection passed over."""
        missed = self.detection_limits[0] * (self.detection_limits[1] + critical_value(alpha, np.inf))
        params, margins = self.contenders[:, 0], critical_value(alpha, self.df) * self.contenders[:, 1]
        # A contender that leaves out what the fit leaves out says nothing more.
        params = np.where((margins == 0) & (self.coefficients == 0), np.nan, params)
        own, wider = np.where(missed > 0, missed, np.nan), np.isfinite(self.environment_df) | (not self._tests_by_ratio)
        low, high = np.where(wider, self._interval(self._identity, alpha).T, np.nan)
        return np.column_stack(
            [np.fmin.reduce([-own, low, *(params - margins)]), np.fmax.reduce([own, high, *(params + margins)])]
        )

    # The summary.

    @property
    def _shows_df(self) -> bool:
        return super()._shows_df or bool(np.isfinite(self.environment_df).any())

    def _facts(self) -> list[tuple[str, Any]]:
        untestable = self.invariance_test.reason and not self._diagnostics.note
        levels = "common" if self.level_shifts is None else "own"
        situation = "untestable" if untestable else _SITUATIONS[self.identification]
        return [*super()._facts(), ("Identification", situation), ("Levels", levels)]

    def _tables(self, alpha: float) -> list[Table]:
        table, width = self.table, len(self.coefficients) // self.layout.outputs
        spreads = self.spreads.reshape(-1, width).max(axis=0)
        columns = {
            "": table.index,
            "status": table["status"],
            "evidence against": ["" if np.isnan(own) else f"{round(own, 1) + 0.0:.1f}" for own in table["evidence"]],
            "pooled coef": table["pooled_estimate"],
            "spread": [spreads[list(self.layout.terms[term])].max() or "" for term in table.index],
        }
        if not any(columns["spread"]):
            del columns["spread"]
        return [Table(list(zip(*columns.values(), strict=True)), list(columns), "Selection")] if len(table) else []

    def _report_plots(self) -> dict[str, Any]:
        return {**super()._report_plots(), "The sets that were examined": self.plot_sets}

    def _data_notes(self) -> list[str]:
        notes, checks = [self._diagnostics.note] * bool(self._diagnostics.note), self._diagnostics.rank_check
        if self.identification != "none" and (names := [name for name, sure in checks.items() if sure]):
            notes.append(f"Rank check: no sign that the effect of {listed(names)} depends on the other columns.")
        if names := [name for name, sure in checks.items() if not sure]:
            notes.append(f"Rank check: the effect of {listed(names)} depends on which other columns are causes.")
        return [*notes, *super()._data_notes()]
