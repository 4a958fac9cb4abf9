"""The results of the estimators for several environments."""

import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.environments.judging import LEVEL
from causalstats.exceptions import listed, probability
from causalstats.inference.hypothesis import TestResult, critical_value, two_sided_pvalue
from causalstats.results import Results, Table, plots
from causalstats.results.contrasts import wald_results
from causalstats.results.labels import label_rows

_MOST_SETS_SHOWN = 6
_SITUATIONS = {"unique": "one solution", "several": "several sets", "alike": "too alike", "none": "no invariant set"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EnvironmentResults(Results):
    """A linear fit to several environments.

    Attributes
    ----------
    invariance_test : ``statistic``, ``df`` and ``pvalue`` of Hansen's test that the regression on the kept columns is
        the same in every environment. It allows any noise, and the fit's weights and clusters.
    settings : the penalty and the other options that the fit used or chose

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> results = cs.ERM(sim.endog, sim.exog, sim.env).fit()
    >>> results.environment_params.round(1)["z"].tolist(), results.invariance_test.pvalue < 0.001
    ([0.2, 0.5], True)
    """

    kept: tuple[str, ...]
    invariance_test: TestResult
    settings: dict[str, Any]
    own_fits: np.ndarray

    @property
    def causes(self) -> list[str]:
        """The kept columns, without the intercept. An estimator that does not select keeps them all."""
        return list(self.kept)

    @property
    def environment_params(self) -> pd.DataFrame:
        """Each environment's own regression on the kept columns; NaN where its rows do not determine a coefficient."""
        return self._by_environment(self.own_fits[0])

    @property
    def environment_bse(self) -> pd.DataFrame:
        """The standard errors of ``environment_params``."""
        return self._by_environment(self.own_fits[1])

    def plot_environments(self, terms: Any = None, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw each environment's own estimates beside the fit's, and return the matplotlib axes."""
        names, critical = self.layout.coefficient_names, critical_value(probability("alpha", alpha), np.inf)
        frames = {
            f"in {label}": pd.DataFrame(
                {
                    "term": names,
                    "estimate": own,
                    "conf_low": own - critical * error,
                    "conf_high": own + critical * error,
                }
            )
            for label, own, error in zip(self.samples.labels, *self.own_fits, strict=True)
        }
        shown = plots.shown(self.layout, terms)
        fitted = [name for name in shown if terms is not None or self.own_fits[0, :, names.index(name)].any()]
        return plots.estimates({**frames, self.estimator: self.tidy(alpha)}, fitted or shown, ax)

    def _by_environment(self, values: np.ndarray) -> pd.DataFrame:
        index = pd.Index(self.samples.labels, name="environment", tupleize_cols=False)
        return pd.DataFrame(values, index=index, columns=self.layout.coefficient_names, copy=True)

    def _facts(self) -> list[tuple[str, Any]]:
        test = self.invariance_test
        settings = [(name.replace("_", " ").capitalize(), value if isinstance(value, str) else f"{value:g}")
                    for name, value in self.settings.items()]  # fmt: skip
        tested = [(f"Invariance J ({test.df} df)", f"{test.statistic:.2f}"), ("Prob (J)", f"{test.pvalue:.3g}")]
        return [*super()._facts(), *settings, *tested]

    def _data_notes(self) -> list[str]:
        reason = self.invariance_test.reason
        return [*([f"There is no invariance test: {reason}."] if reason else []), *super()._data_notes()]

    def _report_plots(self) -> dict[str, Any]:
        return {"Each environment's own estimates": self.plot_environments}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CoCoResults(EnvironmentResults):
    """CoCo's fit, with what the data say about its rivals.

    Attributes
    ----------
    identification : "unique", one invariant set; "several", among which the fit has the least risk, while the
        environments reject a better predictor; "alike", several, and nothing better is rejected; or "none"
    examined_sets : every set that was tested, rejected or not, with the chosen one first

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(2, seed=0)
    >>> results = cs.CoCo(sim.endog, sim.exog, sim.env, exogenous=["x1"]).fit()
    >>> results.causes, results.identification, results.confirmed_causes
    (['x1', 'x3'], 'several', ['x1'])
    """

    identification: str
    examined_sets: pd.DataFrame
    set_params: np.ndarray
    identified: dict[str, bool]
    limits: np.ndarray
    contenders: np.ndarray

    @property
    def invariant_sets(self) -> pd.DataFrame:
        """The sets that the data do not reject at the 0.001 level, and in which every free column helps to predict.

        The columns are causes, risk (the mean deviance), statistic, df, pvalue and chosen. Where there are very many,
        it lists the most predictive, and for each cause one that does without it if there is one.
        """
        return self.examined_sets[self._invariant].drop(columns="invariant").reset_index(drop=True)

    @property
    def confirmed_causes(self) -> list[str]:
        """The causes that every invariant set contains."""
        sets = self.examined_sets["causes"][self._invariant].tolist()
        return [name for name in self.kept if sets and all(name in own for own in sets)]

    @property
    def coefficient_ranges(self) -> Any:
        """(coefficients, 2): the least and the greatest estimate over the invariant sets; NaN if there is none."""
        params = self.set_params[self._invariant] if self._invariant.any() else self.set_params * np.nan
        return label_rows(self.layout, np.column_stack([params.min(axis=0), params.max(axis=0)]))

    @property
    def effective_interventions(self) -> bool:
        """Whether exactly one set is invariant, which the identification theorem of Yin, Wang and Blei asks for."""
        return self.identification == "unique"

    @property
    def rank_check(self) -> pd.Series:
        """For each exogenous column, whether its effect is identified whatever the other columns are.

        It is empty for a family other than the Gaussian, and beyond 50 exogenous columns.
        """
        return pd.Series(self.identified, dtype=bool)

    def plot_sets(self, ax: Any = None) -> Any:
        """Draw the examined sets by risk and p-value, and return the matplotlib axes."""
        ax, sets = plots.axes(ax), self.examined_sets
        height = np.maximum(sets["pvalue"], 1e-12)
        for label, rows, style in (("rejected", ~self._invariant, "C3x"), ("invariant", self._invariant, "C0o")):
            ax.plot(sets["risk"][rows], height[rows], style, label=label)
        ax.plot(sets["risk"][0], height[0], "ko", markersize=13, markerfacecolor="none", label="chosen")
        for row in range(len(sets)) if len(sets) <= _MOST_SETS_SHOWN else [0]:
            side = -1 if height[row] > 1e-6 else 1
            label, point = plots.text(self._describe(sets["causes"][row])), (sets["risk"][row], height[row])
            place = {"rotation": 90, "ha": "center", "va": "top" if side < 0 else "bottom", "fontsize": "small"}
            ax.annotate(label, point, (0, 10 * side), textcoords="offset points", **place)
        ax.axhline(LEVEL, color="0.6", linewidth=0.8)
        ax.set(yscale="log", ylim=(2e-13, 8), xlabel="Risk", ylabel="p-value of invariance (cut off at 1e-12)")
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return ax

    @property
    def _invariant(self) -> np.ndarray:
        return self.examined_sets["invariant"].to_numpy()

    def _facts(self) -> list[tuple[str, Any]]:
        situation = "untestable" if self.invariance_test.reason else _SITUATIONS[self.identification]
        return [*super()._facts(), ("Identification", situation)]

    def _tables(self, alpha: float) -> list[Table]:
        sets = self.invariant_sets
        if sets["chosen"].all():
            return []
        rows = [
            [self._describe(row.causes), row.risk, f"{row.pvalue:.3f}"] for row in sets[:_MOST_SETS_SHOWN].itertuples()
        ]
        title = "Invariant sets" + (f" ({len(rows)} of {len(sets)})" if len(rows) < len(sets) else "")
        return [Table(rows, ["", "risk", "p-value"], title)]

    def _describe(self, causes: tuple[str, ...]) -> str:
        """A set by the terms in which it differs from the fit."""
        names = self.layout.names

        def terms(columns: set[str]) -> list[str]:
            return [term for term, own in self.layout.terms.items() if any(names[at] in columns for at in own)]

        changes = {"without": terms({*self.kept} - {*causes}), "with": terms({*causes} - {*self.kept})}
        text = "; ".join(f"{word} {', '.join(own)}" for word, own in changes.items() if own) or "the fit"
        return textwrap.shorten(text, 56, placeholder=" ...")

    def _data_notes(self) -> list[str]:
        notes = []
        if self.identification != "none" and (names := [name for name, sure in self.identified.items() if sure]):
            notes.append(f"Rank check: no sign that the effect of {listed(names)} depends on the other columns.")
        if names := [name for name, sure in self.identified.items() if not sure]:
            notes.append(f"Rank check: the effect of {listed(names)} depends on which other columns are causes.")
        return [*notes, *super()._data_notes()]

    def _report_plots(self) -> dict[str, Any]:
        return {**super()._report_plots(), "The sets that were examined": self.plot_sets}

    def _near_misses(self, alpha: float) -> np.ndarray:
        missed = self.limits[0] * (self.limits[1] + critical_value(alpha, np.inf))
        params, margins = self.contenders[:, 0], critical_value(alpha, self.df) * self.contenders[:, 1]
        # A contender that leaves out what the fit leaves out says nothing more.
        params = np.where((margins == 0) & (self.coefficients == 0), np.nan, params)
        own = np.where(missed > 0, missed, np.nan)
        return np.column_stack(
            [np.fmin.reduce([-own, *(params - margins)]), np.fmax.reduce([own, *(params + margins)])]
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ICPResults(EnvironmentResults):
    """ICP's confirmed causes, with intervals that span all accepted sets.

    Attributes
    ----------
    invariant_sets : the accepted sets, up to the 1,000 most predictive, with their risks and p-values
    """

    invariant_sets: pd.DataFrame
    bounds: np.ndarray

    @property
    def _tests_by_ratio(self) -> bool:
        return False

    def _span(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each contrast's centre and half-range over the accepted sets, and a bound on its standard error."""
        low, high, errors = self.bounds
        error = np.abs(contrasts) @ errors
        return contrasts @ (low + high) / 2, np.abs(contrasts) @ (high - low) / 2, np.where(error > 0, error, np.nan)

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        centre, half, error = self._span(contrasts)
        return centre[:, None] + (half + critical_value(alpha, np.inf) * error)[:, None] * [-1, 1]

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        centre, half, error = self._span(contrasts)
        return two_sided_pvalue(np.maximum(np.abs(values - centre) - half, 0.0) / error, np.inf)

    def _joint(self, contrasts: np.ndarray, values: np.ndarray, use_f: bool) -> Any:
        """Bonferroni's test, reported as the statistic on one degree of freedom that has its p-value."""
        pvalue = np.clip(len(values) * self._pvalue(contrasts, values).min(), 1e-300, 1.0)
        return wald_results(np.atleast_1d(critical_value(pvalue, np.inf)), np.eye(1), np.inf, use_f)
