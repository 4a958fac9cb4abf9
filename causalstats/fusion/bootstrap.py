"""The bootstrap of a combined estimate."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from causalstats.fusion.algebra import ratio
from causalstats.fusion.intervals import Leaning
from causalstats.fusion.sources import EXPERIMENT
from causalstats.inference import intervals
from causalstats.inference.hypothesis import critical_value
from causalstats.inference.resampling import Statistics
from causalstats.results import BootstrapResults
from causalstats.results.bootstrap import Transform


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FusionBootstrap(BootstrapResults):
    """Resampling cannot see the bias that an estimate has borrowed, so the default interval rests on the experiment."""

    @classmethod
    def of(cls, results: Any, replicates: Statistics, failures: dict[str, int], kind: str, seed: int) -> Self:
        rows = results.refit.design.rows
        own = rows.sample == EXPERIMENT
        units = own.sum() if rows.clusters is None or kind == "pairs" else len(np.unique(rows.clusters[own]))
        return replace(super().of(results, replicates, failures, kind, seed), units=int(units))

    def _default_limits(self, alpha: float, transform: Transform) -> np.ndarray:
        results, experiment = self.results, self.results.interventional
        points = np.array([results.coefficients, experiment.coefficients, results.trusting_coefficients])
        combined, estimate, trusting = transform(points)
        draws = transform(self.replicates["params_interventional"])
        df = max(self.units - 1 if self.units < experiment.nobs else experiment.df_resid, self.units / 2)
        scales = self._scales(draws, estimate, alpha, df)
        if results.method == "interventional":
            return estimate[:, None] + critical_value(alpha, df) * scales * [-1, 1]
        # The guide is the mixture of the two estimates that the replicates show to be uncorrelated with the first.
        shifts = transform(self.replicates["params_trusting"]) - draws
        error, spread, both = (intervals.spread(values) for values in (draws, shifts, draws + shifts))
        slope = np.maximum(ratio(error**2 + spread**2 - both**2, 2 * error**2), 0.0)
        trust = ratio((slope * error) ** 2, np.maximum(spread**2 - (slope * error) ** 2, 1e-9 * error**2))
        guide = ratio(trusting - estimate, slope * error)
        scores = Leaning(estimate, error, df, np.nan_to_num(guide), np.nan_to_num(trust)).scores(alpha)
        return intervals.holding(estimate[:, None] + scores * scales, combined)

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
        return (
            "The default interval holds its level whatever the confounding, and needs no assumption on the noise. It "
            "is the experiment's bootstrap interval, stretched for the number of independent units, leaning towards "
            "the observational estimate where that is near, and widened to hold the combined estimate. The other "
            "methods and 'boot se' describe the combined estimate's spread, and miss any bias that it has borrowed."
        )
