"""The bootstrap of a combined estimate."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from causalstats.fusion.intervals import Leaning
from causalstats.inference import intervals
from causalstats.inference.hypothesis import critical_value
from causalstats.inference.resampling import Statistics, independent_units
from causalstats.results import BootstrapResults, Table
from causalstats.results.bootstrap import Transform
from causalstats.results.ratios import shown
from causalstats.results.summary import interval_headers
from causalstats.solvers.algebra import ratio


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FusionBootstrap(BootstrapResults):
    """Resampling cannot see the bias that an estimate has borrowed, so the default interval is the experiment's own.

    It leans if the fit has ``interval="leaning"``, and the replicates then hold the estimate that assumes no bias.
    """

    @classmethod
    def of(cls, results: Any, replicates: Statistics, failures: dict[str, int], kind: str, seed: int) -> Self:
        rows, by_cluster = results.refit.experiment, results.samples.clustered and kind != "pairs"
        df = results._resampled_df("CR2" if by_cluster else "HC2")
        if results.refit.padded:  # What rests on half an event hardly varies between replicates.
            df[
                intervals.spread(replicates["params_interventional"])
                < results.interventional.tidy()["std_error"].to_numpy() / 2
            ] = np.nan
        return cls(
            **{name: getattr(results, name) for name in ("estimator", "layout", "samples")},
            results=results,
            replicates=replicates,
            failures=failures,
            kind=kind,
            seed=seed,
            units=independent_units(rows, kind),
            shortcuts=results.refit.shortcuts,
            df=df,
        )

    def _table(self, alpha: float, method: str, measure: str) -> Table:
        """The default interval stands beside the experiment's estimate, to which it belongs."""
        if method != "default" or self._leans:
            return super()._table(alpha, method, measure)
        values = [
            self.results.interventional.coefficients,
            self.results.coefficients,
            *np.asarray(self.conf_int(alpha)).T,
        ]
        own, combined, low, high = shown(values, measure)
        spread, error = intervals.spread(self.replicates["params_interventional"]), self.monte_carlo_error(alpha)
        columns = [self.layout.names, own, spread, low, high, np.max(error, axis=1), combined, self._errors]
        rows, name = list(zip(*columns, strict=True)), "se of log" if measure else "boot se"
        headers = ["", "experiment", name, *interval_headers(alpha), "MC error", "combined", name]
        first = getattr(self.results, "treatment_columns", ())
        rows = [rows[at] for at in sorted(range(len(rows)), key=lambda at: at not in first)]
        return Table(rows, headers, f"{measure.capitalize()}s" * bool(measure))

    @property
    def _leans(self) -> bool:
        return "params_if_unbiased" in self.replicates

    def _default_limits(self, alpha: float, transform: Transform) -> np.ndarray:
        results, experiment = self.results, self.results.interventional
        combined, estimate = transform(np.array([results.coefficients, experiment.coefficients]))
        draws = transform(self.replicates["params_interventional"])
        df = max(
            self.units - 1
            if self.units < experiment.samples.counts[0]
            else self.units - experiment.nobs + experiment.df_resid,
            self.units / 2,
        )
        scores, leans = (
            critical_value(alpha, df) * np.array([-1, 1]),
            self._leans and results.method != "interventional",
        )
        if leans:
            # The guide is the mixture of the two estimates that the replicates show to be uncorrelated with the first.
            shifts = transform(self.replicates["params_if_unbiased"]) - draws
            error, spread, both = (intervals.spread(values) for values in (draws, shifts, draws + shifts))
            slope = np.maximum(ratio(error**2 + spread**2 - both**2, 2 * error**2), 0.0)
            trust = ratio((slope * error) ** 2, np.maximum(spread**2 - (slope * error) ** 2, 1e-9 * error**2))
            guide = ratio(transform(results._if_unbiased[None])[0] - estimate, slope * error)
            scores = Leaning(estimate, error, np.array(df), np.nan_to_num(guide), np.nan_to_num(trust)).scores(alpha)
        limits = estimate[:, None] + scores * self._scales(draws, estimate, alpha, df)
        limits = intervals.widened(limits, estimate, alpha, self.units, df, self._df(transform))
        return intervals.holding(limits, combined) if leans else limits

    def _scales(self, draws: np.ndarray, estimate: np.ndarray, alpha: float, df: float) -> np.ndarray:
        """(m, 2): the standard error that each side of the percentile interval implies.

        A tail quantile is a noisy figure, so the draws' standard deviation is used as far as that noise allows.
        """
        limits = intervals.expanded(draws, estimate, alpha, self.units, df)
        sides, score = np.abs(limits - estimate[:, None]) / critical_value(alpha, df), critical_value(alpha, np.inf)
        noise = np.sqrt(np.pi * alpha / self.reps) * np.exp(score**2 / 2) / score
        deviation = intervals.spread(draws)[:, None] * np.sqrt(self.units / df)
        return np.clip(deviation, sides / (1 + 2 * noise), sides * (1 + 2 * noise))

    def _default_note(self) -> str:
        holds = (
            "It leans towards the observational estimate where that is near, and is widened to hold the combined one, "
            "so only its two-sided level holds whatever the confounding."
            if self._leans
            else "Each tail holds its level whatever the confounding."
        )
        return (
            "The default interval is the experiment's own bootstrap interval, stretched for the number of independent "
            f"units. {holds} The other methods and the combined estimate's 'boot se' miss any bias that was borrowed."
        )
