"""The results of a bootstrap."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special

from causalstats.exceptions import OptionError, choose, listed, probability
from causalstats.inference import intervals
from causalstats.inference.hypothesis import critical_value
from causalstats.inference.resampling import Statistics, independent_units, jackknife
from causalstats.progress import long_call
from causalstats.results import plots, ratios, report
from causalstats.results.by_class import split_by_class
from causalstats.results.labels import label_matrix, label_rows, label_vector
from causalstats.results.record import Record
from causalstats.results.summary import Summary, Table, interval_headers

Transform = Callable[[np.ndarray], np.ndarray]
"""From coefficients (draws, coefficients) to the quantities of interest (draws, m)."""
METHODS = ("default", "percentile", "basic", "studentized", "studentised", "bca")
_LEVELS = np.array([0.001, 0.003, 0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.999])
_KINDS = {
    "pairs": "rows are drawn with replacement within each {sample}",
    "cluster": "whole clusters are drawn with replacement, within each {sample} that has enough of its own",
    "wild": "the signs of the residuals are flipped at random, by cluster if there are clusters",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BootstrapResults(Record):
    """The replicates of a fit, and the intervals that they give.

    Attributes
    ----------
    results : the fit that was repeated
    kind, seed : how the data were resampled
    failures : the number of replicates that failed, by the kind of error
    units : the number of independent rows or clusters
    shortcuts : the ways in which a replicate did less than the fit
    df : (coefficients,) how many units bear on each, as Bell and McCaffrey count them. It is NaN where one unit
        determines a coefficient, whose noise no resampling can then show.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(4, rows=1000, seed=0)
    >>> boot = cs.CoCo(sim.endog, sim.exog, sim.env).fit().bootstrap(reps=200, seed=0)
    >>> boot.selection_frequency.to_dict()
    {'x1': 1.0, 'x2': 1.0, 'z': 0.0}
    >>> boot.conf_int(function=lambda params: params["x1"] / params["x2"]).round(1).to_numpy()
    array([[0.6, 0.7]])
    """

    results: Any
    replicates: Statistics
    failures: dict[str, int]
    kind: str
    seed: int
    units: int
    shortcuts: tuple[str, ...] = ()
    df: np.ndarray | None = None

    @classmethod
    def of(cls, results: Any, replicates: Statistics, failures: dict[str, int], kind: str, seed: int) -> Self:
        units = independent_units(results.refit.design.rows, kind)
        shared = {name: getattr(results, name) for name in ("estimator", "layout", "samples")}
        cov_type = "CR2" if results.samples.clustered and kind != "pairs" else "HC2"
        freedom = results._freedom if results.cov_type == cov_type else None
        freedom = freedom or results._pooled_freedom(cov_type)
        df = None if freedom is None else freedom(results._identity)
        drawn: dict[str, Any] = {
            "replicates": replicates,
            "failures": failures,
            "kind": kind,
            "seed": seed,
            "units": units,
        }
        return cls(**shared, **drawn, results=results, shortcuts=results.refit.shortcuts, df=df)

    @property
    def reps(self) -> int:
        """The number of replicates that succeeded."""
        return len(self.replicates["params"])

    @property
    def n_failed(self) -> int:
        return sum(self.failures.values())

    @property
    def params(self) -> Any:
        """The original estimates."""
        return self.results.params

    @property
    def draws(self) -> Any:
        """(reps, coefficients). NaN marks a coefficient that a replicate could not estimate, for want of a level."""
        draws = self.replicates["params"].copy()
        return pd.DataFrame(draws, columns=self.layout.coefficient_names) if self.layout.labelled else draws

    @property
    def bse(self) -> Any:
        """The standard deviation of each coefficient's draws."""
        return label_vector(self.layout, self._errors)

    @property
    def tvalues(self) -> Any:
        """The estimates over ``bse``."""
        return label_vector(self.layout, self.results.coefficients / np.where(self._errors > 0, self._errors, np.nan))

    @property
    def pvalues(self) -> Any:
        """The alpha at which the default interval just reaches 0, interpolated between 0.001 and 0.999."""
        low, high = np.transpose([self._limits(alpha, "default", False, None) for alpha in _LEVELS])
        clearance = np.maximum.accumulate(np.maximum(low, -high), axis=1)
        scores = np.array([np.interp(0.0, own, special.ndtri(_LEVELS / 2)) for own in clearance])
        scores = np.where(clearance[:, -1] > 0, scores, special.ndtri(_LEVELS[-1] / 2))
        return label_vector(self.layout, np.where(np.isnan(clearance[:, 0]), np.nan, 2 * special.ndtr(scores)).round(6))

    @property
    def model(self) -> Any:
        """The names that statsmodels' ``summary_col`` looks for."""
        return self.results.model

    @property
    def selection_frequency(self) -> Any:
        """The share of replicates in which each coefficient is not 0."""
        return label_vector(self.layout, self._selected)

    @property
    def by_class(self) -> list[Any]:
        """For statsmodels' ``summary_col``: a multinomial result as one for each class, and any other as it is."""
        return split_by_class(self)

    def cov_params(self) -> Any:
        """The covariance of the draws."""
        covariance, blind = pd.DataFrame(self.replicates["params"]).cov().to_numpy(), np.isnan(self._df(None))
        return label_matrix(self.layout, np.where(blind[:, None] | blind, np.nan, covariance))

    @long_call("intervals")
    def conf_int(
        self,
        alpha: float = 0.05,
        method: str = "default",
        simultaneous: bool = False,
        function: Callable[[Any], Any] | None = None,
    ) -> Any:
        """Confidence limits, (coefficients, 2).

        Parameters
        ----------
        method : "default", "percentile", "basic", "studentized" or "bca". Only the default is made to hold its level
            for the estimator at hand. BCa runs a jackknife, and so needs the data.
        simultaneous : make all intervals hold together
        function : maps ``params`` to a number or a vector, whose intervals are returned instead
        """
        alpha, method = probability("alpha", alpha), choose("method", method, METHODS)
        transform = None if function is None else self._transform(function)
        limits = self._limits(alpha, method, simultaneous, transform)
        if function is None:
            return label_rows(self.layout, limits)
        value = function(self.params)
        names = value.index if isinstance(value, pd.Series) else None
        return pd.DataFrame(limits, index=names) if self.layout.labelled else limits

    def monte_carlo_error(self, alpha: float = 0.05, method: str = "default") -> Any:
        """How far each limit would move with another seed: a standard error, from resampling the replicates."""
        alpha, method = probability("alpha", alpha), choose("method", method, METHODS)
        limits = []
        for picks in np.random.default_rng(self.seed).integers(0, self.reps, (40, self.reps)):
            other = replace(self, replicates={name: values[picks] for name, values in self.replicates.items()})
            vars(other).update({"_jackknife": self._jackknife} if method == "bca" else {})
            limits.append(other._limits(alpha, method, False, None))
        return label_rows(self.layout, np.std(np.array(limits) - limits[0], axis=0, ddof=1))

    def tidy(self, alpha: float = 0.05, method: str = "default", exponentiate: bool = False) -> pd.DataFrame:
        """One row for each coefficient: term, estimate, std_error, conf_low, conf_high and selected."""
        limits = np.asarray(self.conf_int(alpha, method))
        table = pd.DataFrame(
            {
                "term": self.layout.coefficient_names,
                "estimate": self.results.coefficients,
                "std_error": self._errors,
                "conf_low": limits[:, 0],
                "conf_high": limits[:, 1],
                "selected": self._selected,
            }
        )
        return ratios.exponentiated(table, self.results._ratio(exponentiate))

    @long_call("summary")
    def summary(self, alpha: float = 0.05, method: str = "default", exponentiate: bool | None = None) -> Summary:
        """The intervals, their Monte Carlo error and, if any column was ever left out, the selection frequencies.

        ``exponentiate`` shows ratios, as it does in the fit's summary.
        """
        ratio = self.results._ratio(exponentiate)
        facts = [*self._facts(), ("Resampling", self.kind), ("Interval", method), ("Seed", self.seed)]
        facts += [("Replicates", self.reps), ("Failed", self.n_failed)]
        notes = [*self.results.notes, *self._notes(method), *self._data_notes(), *ratios.notes(ratio)]
        return Summary([Table.of_facts(facts, f"{self.estimator} Bootstrap"), self._table(alpha, method, ratio)], notes)

    def plot(self, term: Any = None, alpha: float = 0.05, method: str = "default", ax: Any = None) -> Any:
        """Draw one coefficient's draws, estimate and interval, and return the axes. The default is the first slope."""
        names = self.layout.coefficient_names
        position = names.index(term if term in names else plots.shown(self.layout, term)[0])
        draws, limits = self.replicates["params"][:, position], np.asarray(self.conf_int(alpha, method))[position]
        ax = plots.axes(ax)
        zeros, others = np.count_nonzero(draws == 0), draws[np.isfinite(draws) & (draws != 0)]
        ax.axvspan(*limits, color="C0", alpha=0.12, label=f"{100 - 100 * alpha:g}% interval")
        if others.size:
            ax.hist(others, bins=30 if np.ptp(others) > 1e-9 * abs(others[0]) else 1, color="C0")
        if zeros:
            ax.vlines(0, 0, zeros, color="C1", linewidth=5, label=f"exactly 0 ({zeros / self.reps:.0%})")
        ax.axvline(self.results.coefficients[position], color="black", linewidth=1, label="estimate")
        ratio = self.results._ratio(None)
        ax.set(xlabel=plots.text(names[position]) + f" (log {ratio})" * bool(ratio), ylabel="Replicates")
        ax.locator_params(axis="x", nbins=5)
        plots.legend(ax, fontsize="small")
        return ax

    @long_call("report")
    def report(self, path: str | os.PathLike[str], alpha: float = 0.05, title: str | None = None) -> None:
        """Write one HTML file that needs no network: model, counts, estimates, diagnostics, plots and versions."""
        report.of_bootstrap(self, path, probability("alpha", alpha), title)

    # What an estimator overrides.

    def _table(self, alpha: float, method: str, ratio: str) -> Table:
        frame = self.tidy(alpha, method, bool(ratio)).set_index("term")[
            ["estimate", "std_error", "conf_low", "conf_high"]
        ]
        frame.columns = [*([ratio, "se of log"] if ratio else ["coef", "boot se"]), *interval_headers(alpha)]
        frame["MC error"] = np.asarray(self.monte_carlo_error(alpha, method)).max(axis=1)
        if (self._selected < 1).any():
            frame["selected"] = [f"{share:.1%}" for share in self._selected]
        return Table.from_frame(frame)

    def _default_limits(self, alpha: float, transform: Transform) -> np.ndarray:
        estimate = transform(self.results.coefficients[None])[0]
        by_cluster = self._by_cluster
        df = self.units - len(self.samples) if by_cluster else self.units - self.nobs + self.results.df_resid
        df = max(df, self.units / 2)
        limits = intervals.expanded(transform(self.replicates["params"]), estimate, alpha, self.units, df)
        widened = intervals.widened(limits, estimate, alpha, self.units, df, self._df(transform))
        if self.df is None or self.results.cov_type != ("CR2" if by_cluster else "HC2"):
            return widened
        # Where the fit has an interval that is made for few units, that says better how far to widen.
        slopes = self._slopes(transform)
        margin = critical_value(alpha, self.results._df(slopes)) * self.results._contrast_errors(slopes)
        spanning = intervals.holding(intervals.holding(limits, estimate - margin), estimate + margin)
        return np.where(np.isnan(margin)[:, None], widened, spanning)

    def _default_note(self) -> str:
        return (
            "The default interval is the percentile interval, stretched as a t interval is for the independent units "
            "that bear on each coefficient. It needs no assumption on the noise, and covers what the estimator "
            "converges to."
        )

    # Helpers.

    @property
    def _by_cluster(self) -> bool:
        return self.units < self.samples.counts.sum()

    def _limits(self, alpha: float, method: str, simultaneous: bool, function: Transform | None) -> np.ndarray:
        transform: Transform = function or _unchanged
        estimate, draws = transform(self.results.coefficients[None])[0], transform(self.replicates["params"])
        alpha = intervals.simultaneous_alpha(draws, alpha) if simultaneous else alpha
        if method == "default":
            limits = self._default_limits(alpha, transform)
        elif method == "percentile":
            limits = intervals.percentile(draws, alpha)
        elif method == "basic":
            limits = intervals.basic(draws, estimate, alpha)
        elif method == "bca":
            limits = intervals.bca(draws, estimate, transform(self._jackknife), alpha)
        elif function is None:
            limits = intervals.studentised(draws, self.replicates["bse"], estimate, self.results._errors, alpha)
        else:
            raise OptionError("A function of the coefficients has no standard error to studentise; use method='bca'.")
        if function is not None:
            return np.where(np.isnan(self._df(function))[:, None], np.nan, limits)
        # Draws that are all 0 say that a column is never kept, not that its effect is exactly 0.
        near, never = self.results._near_misses(alpha), (self._selected == 0) & (estimate == 0)
        near = near if method == "default" else np.where((estimate == 0)[:, None], near, np.nan)
        limits = np.where(never[:, None], np.nan, limits)
        limits = np.column_stack([np.fmin(limits[:, 0], near[:, 0]), np.fmax(limits[:, 1], near[:, 1])])
        return np.where(np.isnan(self._df(None))[:, None], np.nan, limits)

    def _df(self, transform: Transform | None) -> np.ndarray:
        """For each coefficient or, for a function, the least among the coefficients that move it."""
        df = np.full(len(self.results.coefficients), np.inf) if self.df is None else self.df
        return df if transform is None else np.where(self._slopes(transform) != 0, df, np.inf).min(axis=1)

    def _slopes(self, transform: Transform) -> np.ndarray:
        """(m, coefficients): a function's derivatives at the estimate, from steps that are small beside the draws."""
        if transform is _unchanged:
            return self.results._identity
        estimate = self.results.coefficients
        steps = np.nan_to_num(intervals.spread(self.replicates["params"]) / 1000 + 1e-9 * np.abs(estimate))
        values = transform(estimate + np.vstack([np.zeros(len(steps)), np.diag(steps)]))
        return np.nan_to_num(values[1:] - values[0]).T / np.where(steps > 0, steps, 1.0)

    @property
    def _errors(self) -> np.ndarray:
        return np.where(np.isnan(self._df(None)), np.nan, intervals.spread(self.replicates["params"]))

    def _transform(self, function: Callable[[Any], Any]) -> Transform:
        def transform(draws: np.ndarray) -> np.ndarray:
            return np.array([np.ravel(function(label_vector(self.layout, draw))) for draw in draws], dtype=float)

        return transform

    @cached_property
    def _jackknife(self) -> np.ndarray:
        return jackknife(self.results._data())["params"]

    @property
    def _selected(self) -> np.ndarray:
        return np.mean(np.abs(self.replicates["params"]) > 0, axis=0)

    def _notes(self, method: str) -> list[str]:
        drawn = _KINDS[self.kind].format(sample=self.samples.kind)
        if self.kind == "cluster" and self.samples.two_way:
            drawn = "the clusters of each way are drawn with replacement, which tends to overstate the errors"
        repeated = (
            "the fit is repeated with shortcuts"
            if self.shortcuts
            else "the whole fit is repeated, with its selection and tuning"
        )
        notes = [" ".join([f"In each replicate {drawn}, and {repeated}.", *self.shortcuts])]
        if (blind := np.isnan(self._df(None))).any():
            notes.append(
                f"There is no interval for {listed(compress(self.layout.coefficient_names, blind))}: a "
                f"single {'cluster' if self._by_cluster else 'row'} determines each, wholly or in part, and "
                "resampling cannot show its noise."
            )
        if method == "default":
            notes.append(self._default_note())
        else:
            notes.append(f"The {method} interval can cover less than the default one, above all after selection.")
        notes.append(
            "MC error is the standard error, over seeds, of the less precise limit; more replicates reduce it."
        )
        if np.isfinite(self.results._near_misses(0.05)).any():
            notes.append(
                "The interval of a column that was left out holds the effects that the selection could have missed. "
                "Default intervals also span the fit's own where a term is in doubt or the environments differ."
            )
        if self.failures:
            causes = ", ".join(f"{count} with {name}" for name, count in self.failures.items())
            notes.append(f"{self.n_failed} replicates failed ({causes}) and are left out, which can narrow intervals.")
        if lost := int(np.isnan(self.replicates["params"]).any(axis=1).sum()):
            notes.append(f"{lost} replicates lost a factor level; each counts only for the coefficients it determines.")
        if self.units < 20:
            notes.append(f"There are only {self.units} independent units, too few for a bootstrap to hold its level.")
        return notes


def _unchanged(params: np.ndarray) -> np.ndarray:
    return params
