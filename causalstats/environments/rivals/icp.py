"""Invariant causal prediction (Peters, Bühlmann and Meinshausen, 2016)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.results import EnvironmentResults, bonferroni
from causalstats.environments.rivals.icp_tests import by_coefficients, by_residuals
from causalstats.environments.rivals.window import Window
from causalstats.environments.task import Task
from causalstats.exceptions import choose, probability
from causalstats.inference.hypothesis import critical_value, two_sided_pvalue
from causalstats.inference.regression import regress

_MOST_LISTED = 1000
_MOST_FITTED_TO_ROWS = 10


@dataclass(frozen=True)
class InvariantPrediction(Estimator):
    """Keep the terms that are in every set that the test accepts at level ``alpha``."""

    alpha: float = 0.05
    test: str | None = None

    def estimate(self, task: Task) -> Estimate:
        alpha, design, simple = (
            probability("alpha", self.alpha),
            task.design,
            task.design.likelihood.least_squares and not task.design.samples.clustered,
        )
        tests = ("residuals", "coefficients") if simple else ("coefficients",)
        test = choose("test", tests[0] if self.test is None else self.test, tests)
        regress(design)  # A column that separates the classes is refused by name.
        window = Window.of(task) if test == "residuals" else Window.of(task, _MOST_FITTED_TO_ROWS)
        found, bounds = [], np.full((3, len(design.layout.coefficient_names)), np.nan)
        for *scores, params, errors in (by_residuals if test == "residuals" else by_coefficients)(window, alpha):
            found.append(scores)
            bounds[0] = np.fmin(bounds[0], params.min(axis=0))
            bounds[1:] = np.fmax(bounds[1:], [params.max(axis=0), errors.max(axis=0)])
        settings = {"alpha": alpha, "test": test, **window.settings}
        numbers, pvalues, risks = (
            map(np.concatenate, zip(*found, strict=True)) if found else np.zeros((3, 0), dtype=int)
        )
        masks = window.masks(numbers)
        costs = design.nobs * np.log(np.maximum(risks, 1e-300)) + np.log(design.nobs) * masks.sum(axis=1)
        order = np.lexsort((numbers, costs))[:_MOST_LISTED]
        names = np.array(design.layout.names, dtype=object)[design.basis.kept[window.columns]]
        shown = masks[order] & (window.columns != design.basis.intercept)
        table = {"causes": [tuple(names[mask]) for mask in shown], "risk": risks[order], "pvalue": pvalues[order]}
        own: dict[str, Any] = {"settings": settings, "sets": pd.DataFrame(table), "bounds": bounds}
        if not found:
            warning = (
                f"No invariant set: every set is rejected at the {alpha:g} level, so ICP confirms no cause and gives "
                "no interval. The environments may act on the outcome or its noise, or the model may be approximate."
            )
            fit = regress(design, "nonrobust", task.terms.forced).coefficients
            return _Accepted(
                task.terms.forced, fit, None, np.inf, "No interval is given.", window.notes, warning, **own
            )
        best, confirmed = window.columns[masks[order[0]]], np.asarray(masks.all(axis=0))
        coefficients = regress(design, "nonrobust", best).coefficients[:, confirmed[masks[order[0]]]]
        note = (
            f"{len(numbers):,} of {len(window.numbers):,} sets are accepted. A column is kept if it is in all of them, "
            "with its effect in the one that predicts best. A column at 0 is not confirmed, which does not rule it "
            "out; it has an interval if some accepted set holds it."
        )
        guarantee = (
            "Each interval spans those of all accepted sets, so it misses the effect with a probability of at most its "
            f"own alpha plus {alpha:g}. There is no covariance; results.bootstrap() shows how the selection varies."
        )
        notes = (note, *window.notes)
        return _Accepted(window.columns[confirmed], coefficients, None, np.inf, guarantee, notes, **own)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ICPResults(EnvironmentResults):
    """ICP's confirmed causes, with intervals that span all accepted sets.

    Attributes
    ----------
    invariant_sets : the accepted sets, up to the 1,000 most predictive, with their risks and p-values
    bounds : (3, coefficients) the least and the greatest estimate over all of them, and the greatest standard error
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
        return bonferroni(self._pvalue(contrasts, values), use_f)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Accepted(Estimate):
    sets: pd.DataFrame
    bounds: np.ndarray

    results_type: ClassVar[type[ICPResults]] = ICPResults

    def reported(self, task: Task) -> dict[str, Any]:
        return super().reported(task) | {"invariant_sets": self.sets, "bounds": self.bounds}

    def selection_notes(self, task: Task) -> list[str]:
        return []
