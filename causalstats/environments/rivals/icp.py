"""Invariant causal prediction (Peters, Bühlmann and Meinshausen, 2016)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.invariance import SetFit
from causalstats.environments.results import EnvironmentResults, bonferroni
from causalstats.environments.rivals.window import Window, restrict, solve_within
from causalstats.environments.task import Task
from causalstats.exceptions import choose, probability
from causalstats.inference.hypothesis import critical_value, two_sided_pvalue
from causalstats.inference.regression import regress

_MOST_LISTED = 1000
_MOST_FITTED_TO_ROWS = 10
Tested = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Of some accepted sets: their numbers, p-values, risks, and coefficients and standard errors in the caller's units."""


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
        for *scores, params, errors in (_by_residuals if test == "residuals" else _by_coefficients)(window, alpha):
            found.append(scores)
            bounds[0] = np.fmin(bounds[0], params.min(axis=0))
            bounds[1:] = np.fmax(bounds[1:], [params.max(axis=0), errors.max(axis=0)])
        settings = {"alpha": alpha, "test": test, **window.settings}
        numbers, pvalues, risks = (
            map(np.concatenate, zip(*found, strict=True)) if found else np.zeros((3, 0), dtype=int)
        )
        masks = window.masks(numbers)
        costs = design.nobs * np.log(np.maximum(risks, 1e-300)) + np.log(design.nobs) * masks.sum(axis=1)
        order = np.argsort(costs)[:_MOST_LISTED]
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


def _by_residuals(window: Window, alpha: float) -> Iterator[Tested]:
    """Welch's t test and the F test of each environment's residuals against the rest, with Bonferroni's correction."""
    design, columns = window.task.design, window.columns
    present, at = design.samples.counts > 0, np.append(columns, -1)
    roots, counts, totals = (
        design.roots[present][:, :, at],
        design.samples.counts[present],
        design.moments.weight[present],
    )
    means, scatters = roots[:, 0] / np.sqrt(totals)[:, None], roots[:, 1:].mT @ roots[:, 1:]
    gram, matrix = design.grams.sum(axis=0)[at[:, None], at], design.basis.matrix[:, columns]
    for numbers in window.chunks(window.numbers, 8 * len(counts)):
        masks = window.masks(numbers)
        coefficients = solve_within(gram, masks)
        vectors = np.column_stack([-coefficients, np.ones(len(masks))])
        mean = vectors @ means.T
        within = (vectors[:, :, None] * vectors[:, None, :]).reshape(len(masks), -1) @ scatters.reshape(
            len(counts), -1
        ).T
        within = np.maximum(within, 1e-13 * totals * (counts - 1) / counts)  # Less than this is rounding.
        pvalues = _two_sample_pvalues(mean, within, counts, totals, alpha)
        if (kept := pvalues > alpha).any():
            squares, masks = (within + totals * mean**2)[kept].sum(axis=1), masks[kept]
            loadings = matrix * masks[:, None, :]
            variances = np.sum((loadings @ np.linalg.inv(restrict(gram[:-1, :-1], masks))) * loadings, axis=2)
            errors = np.sqrt(variances * (squares / (design.nobs - masks.sum(axis=1)))[:, None])
            risks = squares / totals.sum() * design.basis.scale[-1] ** 2
            yield numbers[kept], pvalues[kept], risks, design.basis.to_params(coefficients[kept, None], columns), errors


def _two_sample_pvalues(
    mean: np.ndarray, within: np.ndarray, counts: np.ndarray, totals: np.ndarray, alpha: float
) -> np.ndarray:
    """From the residuals' means and sums of squares about them, (sets, environments). Clear rejections give 0."""
    others, other_totals = counts.sum() - counts, totals.sum() - totals
    mean = mean - (mean @ totals / totals.sum())[:, None]
    other_mean = -totals * mean / other_totals
    squares = within + totals * mean**2
    other_within = squares.sum(axis=1, keepdims=True) - squares - other_totals * other_mean**2
    usable = (counts > 1) & (others > 1)
    own_df, other_df = counts[usable] - 1, others[usable] - 1
    own, other = within[:, usable] / own_df, np.maximum(other_within[:, usable], 1e-300) / other_df
    tests = 2 * len(counts) if len(counts) > 2 else 2  # With two environments, both comparisons are the same one.
    level = alpha / tests
    ratio = own / other * (other_totals / others * counts / totals)[usable]
    low, high = special.fdtri(own_df, other_df, level / 2), 1 / special.fdtri(other_df, own_df, level / 2)
    near = ((low < ratio) & (ratio < high)).all(axis=1)
    own, other = own[near] / totals[usable], other[near] / other_totals[usable]
    welch_df = (own + other) ** 2 / (own**2 / own_df + other**2 / other_df)
    of_means = special.stdtr(welch_df, -np.abs(mean - other_mean)[near][:, usable] / np.sqrt(own + other))
    below = special.fdtr(own_df, other_df, ratio[near])
    pvalues = np.zeros(len(mean))
    pvalues[near] = 2 * tests * np.minimum(of_means, np.minimum(below, 1 - below)).min(axis=1, initial=1.0)
    return np.minimum(pvalues, 1.0)


def _by_coefficients(window: Window, alpha: float) -> Iterator[Tested]:
    """CoCo's invariance test, which suits every family and allows for clusters."""
    for number, mask in zip(window.numbers, window.masks(window.numbers), strict=True):
        fit = SetFit.of(window.task, window.columns[mask])
        if (pvalue := np.nan_to_num([fit.test.pvalue], nan=1.0)) > alpha:
            yield number[None], pvalue, np.array([fit.risk]), fit.params[None], fit.errors[None]
