"""Pooled risk minimisation, and the estimators that add a penalty on one number for each environment."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import special

from causalstats.data import Design, Rows
from causalstats.environments.coco import overdispersed
from causalstats.environments.risks import Risks
from causalstats.environments.selection import Bench, select
from causalstats.environments.task import Estimate, Task
from causalstats.exceptions import non_negative
from causalstats.families import Family
from causalstats.inference.regression import in_units, regress
from causalstats.solvers.locks import LOCK

GRID = (0.0, 1.0, 10.0, 100.0, 1000.0, 10000.0)


@dataclass(frozen=True)
class Penalty:
    """A penalty on per-environment terms.

    Attributes
    ----------
    terms : from the risks and the coefficients, (environments,)
    total : from the terms, the penalty
    rows : from the family, the linear predictor and the outcome, the values whose means are the terms
    common : whether the terms should equal each other, rather than 0
    """

    terms: Callable[[Risks, Any], Any]
    total: Callable[[Any], Any]
    rows: Callable[[Family, np.ndarray, np.ndarray], np.ndarray]
    common: bool


def _mean_square(terms: Any) -> Any:
    return anp.mean(terms**2)


def _variance(terms: Any) -> Any:
    return _mean_square(terms - anp.mean(terms))


def _deviation(terms: Any) -> Any:
    return anp.sqrt(_variance(terms) + 1e-6)  # Smoothed, because the root has no gradient where the risks are equal.


def _losses(family: Family, eta: np.ndarray, endog: np.ndarray) -> np.ndarray:
    return family.loss(eta, endog)


def _scale_derivatives(family: Family, eta: np.ndarray, endog: np.ndarray) -> np.ndarray:
    return np.sum(family.residual(eta, endog) * eta, axis=1)


PENALTIES = {
    "IRM": Penalty(Risks.scale_derivatives, _mean_square, _scale_derivatives, common=False),
    "VREx": Penalty(Risks.values, _variance, _losses, common=True),
    "RVP": Penalty(Risks.values, _deviation, _losses, common=True),
}


def erm(task: Task) -> Estimate:
    """Least squares or maximum likelihood on the pooled rows."""
    poisson = task.design.layout.family == "poisson" and task.cov_type == "nonrobust"
    fit = regress(task.design, task.cov_type, dispersed=poisson)
    covariance, notes = fit.covariance / (fit.scale if poisson else 1.0), []
    if poisson and overdispersed(fit.scale, fit.df_resid):
        notes.append(
            f"The counts vary {fit.scale:.3g} times as much as Poisson counts, so these errors are too small; "
            "use cov_type='HC1'."
        )
    guarantee = (
        "Intervals are for the pooled regression's coefficients, which need not be effects, and assume "
        f"{task.noise_assumed('noise that is constant over all rows')}."
    )
    refined = in_units(task.design, fit, task.cov_type) if task.gaussian else None
    return Estimate(
        np.arange(task.width), fit.coefficients, covariance, fit.df, guarantee, tuple(notes), refined=refined
    )


def penalised(name: str, task: Task, penalty: float | None = None) -> Estimate:
    """Follow the minimum from the unpenalised fit through growing weights, up to ``penalty``.

    By default, stop at the first weight of ``GRID`` at which the penalty's terms are within sampling error. The
    objectives are not convex, so the last weight is also tried from CoCo's estimate, and the lower minimum is kept.
    """
    problem, notes = _Problem(Risks.of(task.design), PENALTIES[name]), []
    if penalty is None:
        weight, coefficients, note = _tune(task.design, problem)
        notes.append(note)
    else:
        weight = non_negative("penalty", penalty)
        *_, (_, coefficients) = problem.path([*(own for own in GRID if own < weight), weight])
    if weight:
        verdict = select(Bench(task), exhaustive=len(task.terms) <= 10).verdict
        start = Estimate(verdict.columns, verdict.fit.coefficients.reshape(len(coefficients), -1))
        coefficients = problem.better(weight, coefficients, start.on_all_columns(task.width))
    return Estimate(
        np.arange(task.width), coefficients, notes=tuple(notes), settings={"penalty": weight}, residuals_are_noise=False
    )


@dataclass(frozen=True, eq=False)
class _Problem:
    risks: Risks
    penalty: Penalty

    def objective(self, weight: float, coefficients: Any) -> Any:
        risks = self.risks.values(coefficients)
        terms = risks if self.penalty.terms is Risks.values else self.penalty.terms(self.risks, coefficients)
        return anp.mean(risks) + weight * self.penalty.total(terms)

    def solve(self, weight: float, start: np.ndarray) -> np.ndarray:
        if not weight or self.risks.unit <= 1e-18:  # A perfect fit has no penalty to reduce.
            return self.risks.start
        return self.risks.minimise(partial(self.objective, weight), start, 1e-7 * (1 + weight))

    def path(self, weights: Sequence[float]) -> Iterator[tuple[float, np.ndarray]]:
        coefficients = self.risks.start
        for weight in weights:
            coefficients = self.solve(weight, coefficients)
            yield weight, coefficients

    def better(self, weight: float, minimum: np.ndarray, start: np.ndarray) -> np.ndarray:
        """A minimum, or the one reached from another start if that is clearly lower."""
        other = self.solve(weight, start)
        with LOCK:
            return other if self.objective(weight, other) < self.objective(weight, minimum) - 1e-6 else minimum


def _tune(design: Design, problem: _Problem) -> tuple[float, np.ndarray, str]:
    tried = []
    for weight, coefficients in problem.path(GRID):
        statistic, df = _disagreement(design, problem.penalty, coefficients)
        if special.chdtrc(df, statistic) > 0.05:
            note = "The penalty is the smallest on a grid at which the environments agree within sampling error."
            return weight, coefficients, note
        tried.append((statistic, weight, coefficients))
    least = min(own[0] for own in tried)
    note = "No penalty on the grid makes the environments agree; this is the smallest that comes near the best."
    return next((weight, coefficients, note) for statistic, weight, coefficients in tried if statistic <= 2 * least)


def _disagreement(design: Design, definition: Penalty, coefficients: np.ndarray) -> tuple[float, int]:
    """A chi-squared statistic for the terms being equal, or 0, with its degrees of freedom."""
    basis, family, samples = design.basis, design.family, len(design.samples)

    def summarise(rows: Rows) -> np.ndarray:
        sums = np.zeros((4, samples))
        for sample, own, index in rows.blocks():
            values = definition.rows(family, basis.standardise(own, index) @ coefficients.T, basis.outcome(own, index))
            weights = own.weights_at(index)
            squares = weights**2
            sums[:, sample] += weights @ values, squares @ values**2, squares @ values, squares.sum()
        return sums

    present = design.samples.counts > 0
    first, second, cross, squares = design.reduce(summarise, operator.add)[:, present]
    totals = design.moments.weight[present]
    target = first.sum() / totals.sum() if definition.common else 0.0
    variance = np.maximum(second - 2 * target * cross + target**2 * squares, 1e-20 * squares)
    return float(np.sum((first - target * totals) ** 2 / variance)), max(len(totals) - definition.common, 1)
