"""What the results for survival and for ordered classes have beside their coefficients."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import limits
from causalstats.exceptions import OptionError, UndefinedError, probability
from causalstats.inference.local import Linearised
from causalstats.progress import long_call
from causalstats.results import plots
from causalstats.results.derived import Derived, slopes_in_nuisance
from causalstats.results.fitted import Cases, Context, if_possible
from causalstats.results.summary import Table, interval_headers

_MOST_POINTS, _CHUNK_CELLS = 10_000_000, 2**18
_MOST_CURVES = 10


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Outcomes(Derived):
    """The part of ``Results`` that belongs to one family."""

    @property
    def thresholds(self) -> pd.Series:
        """For ordered classes, the cuts of the latent scale, as in a model without an intercept.

        The log odds of lying at or below a cut are its threshold, less the slopes' part of the linear predictor.
        """
        if not self.layout.likelihood.ordered:
            raise UndefinedError(f"Thresholds belong to family='ordinal', and not to {self.layout.family!r}.")
        return pd.Series(self._likelihood(None).estimates, name="threshold") - self.coefficients[self.layout.intercept]

    def tidy_thresholds(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each of the ``thresholds``: term, estimate, std_error, conf_low and conf_high."""
        thresholds, tested = self.thresholds, self._tested
        low, high = tested._derived_limits(tested._cuts(), probability("alpha", alpha)).T
        columns = {"estimate": thresholds.to_numpy(), "std_error": self._derived_errors(self._cuts())}
        return pd.DataFrame({"term": thresholds.index, **columns, "conf_low": low, "conf_high": high})

    @property
    def martingale_residuals(self) -> Any:
        """For survival, each row's event less its cumulative hazard. They are also its ``resid``."""
        self._survival("Martingale residuals")
        return self.resid

    @long_call("survival")
    def survival_function(
        self,
        exog: Any,
        times: Any = None,
        alpha: float = 0.05,
        *,
        context: Context = None,
        offset: Any = None,
        env: Any = None,
    ) -> pd.DataFrame:
        """The chance of having had no event by each time, for each new row, with pointwise intervals.

        The intervals are of the same kind as ``conf_int``'s, and allow for the baseline's error. Where environments
        have their own baselines, a row gets that of its own, or else the pooled one with their spread.

        Parameters
        ----------
        times : by default 0 and those at which the baseline changes
        context, offset, env : as for ``predict``

        Returns
        -------
        A frame by row and time, with survival, std_error, conf_low and conf_high. All are NaN beyond the longest time
        that was observed.

        Examples
        --------
        >>> import causalstats as cs
        >>> trial, registry = cs.simulate.external_controls(seed=0)
        >>> trial, registry = (own.assign(time=own["y"].rank(pct=True), died=1) for own in (trial, registry))
        >>> model = cs.MatrixWeighted.from_formula("Surv(time, died) ~ treat", trial, registry, family="survival")
        >>> model.fit().survival_function(trial[:2], [0.25, 0.5, 0.75])["survival"].unstack().shape
        (2, 3)
        """
        if exog is None:
            raise OptionError("survival_function needs the rows to predict, such as a frame with one for each arm.")
        self._survival("Survival curves")
        return self._curves(self._cases(exog, context, offset, None, env), times, probability("alpha", alpha))

    def plot_survival(
        self, exog: Any = None, times: Any = None, alpha: float = 0.05, ax: Any = None, **options: Any
    ) -> Any:
        """Draw ``survival_function`` with its bands, labelled by the rows' index, and return the matplotlib axes.

        Without rows, the columns are at their means, with a curve for each arm of a combined fit, or for each of the
        largest environments that have their own baselines.
        """
        likelihood, alpha = self._survival("Survival curves"), probability("alpha", alpha)
        cases = self._typical_cases() if exog is None else self._cases(exog, **options)
        limits.enforce(len(cases.exog), 5 * _MOST_CURVES, "The number of curves to draw", "Pass fewer rows.")
        if times is None:  # Both ends of each piece, and the moment before a jump.
            ends = np.append(likelihood.ends, self._baseline.follow_up)
            times = np.unique(np.concatenate([[0.0], likelihood.starts, ends, np.nextafter(likelihood.ends, 0)]))
        curves, ax = self._curves(cases, times, alpha), plots.axes(ax)
        for number, label in enumerate(range(len(cases.exog)) if cases.index is None else cases.index):
            own = curves.iloc[number * np.size(times) : (number + 1) * np.size(times)]
            at = own.index.get_level_values("time")
            (line,) = ax.plot(at, own["survival"], label=plots.text(label))
            ax.fill_between(at, own["conf_low"], own["conf_high"], color=line.get_color(), alpha=0.15, linewidth=0)
        ax.set(xlim=(0, None), ylim=(0, 1.02), xlabel="Time", ylabel=f"Survival, with {100 - 100 * alpha:g}% bands")
        plots.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
        return ax

    # What an estimator overrides.

    def _typical_cases(self) -> Cases:
        design, labels = self._population, self.samples.labels
        largest = np.sort(np.argsort(-design.samples.counts, kind="stable")[:_MOST_CURVES])
        sample = np.array([-1]) if self._linear.levels is None else largest
        name = self.layout.environment or "environment"
        index = pd.Index([f"{name} = {labels[at]}" if at >= 0 else "at the means" for at in sample])
        offset = None if design.offset is None else np.full(len(sample), design.offset.mean())
        return Cases(np.tile(design.moments.pooled()[0][:-1], (len(sample), 1)), offset, sample, index)

    # Helpers.

    def _family_facts(self) -> list[tuple[str, Any]]:
        likelihood, baseline = self.layout.likelihood, self._baseline_if_any
        facts: list[tuple[str, Any]] = [("Link", likelihood.link_name)] * ("link_name" in likelihood.setting_names)
        if baseline is not None:
            combined = len(self.samples) > 1 and self.samples.kind == "source"
            facts.append(("Experimental Events" if combined else "No. Events", int(baseline.events[-1])))
        return facts + [(name, f"{value:.4g}") for name, value in self.nuisance.items() if not likelihood.ordered]

    def _family_tables(self, alpha: float) -> list[Table]:
        if (rows := if_possible(lambda: self.tidy_thresholds(alpha).to_numpy().tolist())) is None:
            return []
        return [Table(rows, ["", "estimate", "std err", *interval_headers(alpha)], "Thresholds, without an intercept")]

    def _family_plots(self) -> dict[str, Any]:
        drawable = self.layout.likelihood.censored and self._baseline_if_any and if_possible(self._typical_cases)
        return {"Survival, with the other columns at their means": self.plot_survival} if drawable else {}

    def _survival(self, what: str) -> Any:
        if not (likelihood := self._likelihood(None)).censored:
            raise UndefinedError(f"{what} belong to family='survival', and not to {self.layout.family!r}.")
        return likelihood

    def _cuts(self) -> Linearised:
        values = self.thresholds.to_numpy()
        contrasts = np.zeros((len(values), 1, len(self.layout.names)))
        contrasts[:, 0, self.layout.intercept] = -1.0
        on_nuisance = slopes_in_nuisance(lambda own: own.thresholds, self._likelihood(None), len(values))
        on_levels = np.zeros((len(values), len(self.samples), 1))
        if self.layout.absorbed:  # The intercept is then the reference environment's level.
            on_levels[..., 0] = -self.layout.absorbed_contrasts(self.samples.labels)[[0]].toarray()
        return self._linearised(values, contrasts, on_levels, np.arange(len(self.samples)), on_nuisance)

    def _curves(self, cases: Cases, times: Any, alpha: float) -> pd.DataFrame:
        times, rows = _read_times(times, self.layout.likelihood), len(cases.exog)
        limits.enforce(rows * len(times), _MOST_POINTS, "The number of rows times that of the times", "Pass fewer.")
        found = np.full((rows, len(times), 4), np.nan)
        step, tested = max(_CHUNK_CELLS // (len(times) * len(self.coefficients)), 1), self._tested
        for sample in np.unique(cases.sample):
            for at in np.split(members := np.flatnonzero(cases.sample == sample), range(step, len(members), step)):
                own, (low, high) = self._log_hazards(cases.take(at), times), tested._bands(cases.take(at), times, alpha)
                hazard = np.exp(np.minimum(own.values, 700))
                values = [np.exp(-hazard), hazard * np.exp(-hazard) * self._derived_errors(own), low, high]
                found[at] = np.transpose(values).reshape(len(at), len(times), 4)
        labels = pd.RangeIndex(rows) if cases.index is None else cases.index.to_flat_index()
        index = pd.MultiIndex.from_product([labels, times], names=[labels.name or "row", "time"])
        return pd.DataFrame(found.reshape(-1, 4), index, ["survival", "std_error", "conf_low", "conf_high"])

    def _bands(self, cases: Cases, times: np.ndarray, alpha: float) -> np.ndarray:
        """(2, rows * times), from the log cumulative hazard. Until the first event, its lower limit holds."""
        likelihood, stratum = self.layout.likelihood, self._stratum(cases)
        early = self._baseline.at(likelihood, stratum, times)[0] == 0
        first = likelihood.ends[np.argmax(self._baseline.increments[stratum] > 0)]  # type: ignore[attr-defined]
        own = self._log_hazards(cases, np.where(early & (times > 0), first, times))
        high, low = np.exp(-np.exp(np.minimum(self._derived_limits(own, alpha).T, 700)))
        low[np.isneginf(own.values) & np.tile(times > 0, len(cases.exog))] = 0.0  # There was no event at all.
        return np.array([low, np.where(np.tile(early, len(cases.exog)) & ~np.isnan(low), 1.0, high)])

    def _stratum(self, cases: Cases) -> int:
        return -1 if self._linear.levels is None else int(cases.sample[0])

    def _log_hazards(self, cases: Cases, times: np.ndarray) -> Linearised:
        """The log cumulative hazards of rows from one sample, row by row."""
        stratum, size = self._stratum(cases), len(cases.exog) * len(times)
        cumulative, deviations, variance = self._baseline.at(self.layout.likelihood, stratum, times)
        with np.errstate(divide="ignore"):
            values = (self._eta(cases) + np.log(cumulative)).ravel()
        contrasts, on_levels = (cases.exog[:, None] - deviations).reshape(size, 1, -1), np.ones((size, 1, 1))
        own = self._in_one_sample(self._linearised(values, contrasts, on_levels, np.full((size, 1), stratum), None))
        return own.plus(np.tile(variance, len(cases.exog)))


def _read_times(times: Any, likelihood: Any) -> np.ndarray:
    try:
        found = np.union1d(0.0, likelihood.ends) if times is None else np.array(times, dtype=float, ndmin=1)
    except TypeError, ValueError:
        found = np.array([np.nan])
    if found.ndim != 1 or not found.size or not (found >= 0).all():
        raise OptionError("times must be one or more numbers of 0 or more, in the unit of the outcome's time.")
    return found
