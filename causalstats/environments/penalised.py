"""Pooled risk minimisation, and the estimators that add a penalty on one number for each environment."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import special

from causalstats.data import Basis, Design, Rows
from causalstats.environments.coco import overdispersion
from causalstats.environments.risks import Risks
from causalstats.environments.selection import Bench, select
from causalstats.environments.task import Estimate, Task
from causalstats.exceptions import non_negative
from causalstats.inference.regression import in_units, regress
from causalstats.likelihoods import Likelihood
from causalstats.solvers.locks import LOCK

GRID = (0.0, 1.0, 10.0, 100.0, 1000.0, 10000.0)


@dataclass(frozen=True)
class Penalty:
    """The mean square of one term for each environment, about 0 or about the terms' mean.

    Attributes
    ----------
    on_risks : whether the terms are the risks, which should be equal; or else their derivatives in a factor on the
        linear predictor, which should be 0
    root : whether to take the root, which is smoothed because it has no gradient at 0
    """

    on_risks: bool
    root: bool = False

    def total(self, terms: Any) -> Any:
        """From (..., environments)."""
        square = anp.mean(self.deviations(terms) ** 2, axis=-1)
        return anp.sqrt(square + 1e-6) if self.root else square

    def deviations(self, terms: Any, axis: int = -1) -> Any:
        return terms - anp.mean(terms, axis=axis, keepdims=True) if self.on_risks else terms

    def rows(self, family: Likelihood, eta: np.ndarray, endog: np.ndarray) -> np.ndarray:
        """The values whose means are the terms."""
        return family.loss(eta, endog) if self.on_risks else np.sum(family.residual(eta, endog) * eta, axis=1)

    def disagreement(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A chi-squared statistic for the penalty being 0, and whether it passes at the 5% level.

        ``sums`` (5, ..., environments) are of w, w v, w^2, w^2 v and w^2 v^2, for the rows' weights w and values v.
        """
        totals, first, squares, cross, second = sums
        target = self.on_risks * first.sum(axis=-1, keepdims=True) / totals.sum(axis=-1, keepdims=True)
        variance = np.maximum(second - 2 * target * cross + target**2 * squares, 1e-20 * squares + 1e-300)
        statistic = np.sum((first - target * totals) ** 2 / variance, axis=-1)
        return statistic, special.chdtrc(np.maximum(np.sum(totals > 0, axis=-1) - self.on_risks, 1), statistic) > 0.05


PENALTIES = {"IRM": Penalty(on_risks=False), "VREx": Penalty(on_risks=True), "RVP": Penalty(on_risks=True, root=True)}


def erm(task: Task) -> Estimate:
    """Least squares or maximum likelihood on the pooled rows."""
    fit, notes = regress(task.design, task.cov_type), []
    if task.cov_type == "nonrobust" and (
        dispersion := overdispersion(task.design, np.arange(task.width), fit.coefficients)
    ):
        notes.append(
            f"The counts vary {dispersion:.3g} times as much as Poisson counts, so these errors are too small; "
            "use cov_type='HC1'."
        )
    guarantee = (
        "Intervals are for the pooled regression's coefficients, which need not be effects, and assume "
        f"{task.noise_assumed('noise that is constant over all rows')}."
    )
    refined = in_units(task.design, fit, task.cov_type) if task.gaussian else None
    return Estimate(
        np.arange(task.width), fit.coefficients, fit.covariance, fit.df, guarantee, tuple(notes), refined=refined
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
        *_, (_, coefficients) = problem.path(steps_to(weight))
    if weight:
        coefficients = problem.better(weight, coefficients, second_start(task))
    settings = {"penalty": weight}
    return Estimate(
        np.arange(task.width), coefficients, notes=tuple(notes), settings=settings, residuals_are_noise=False
    )


def steps_to(weight: float) -> list[float]:
    return [*(own for own in GRID if own < weight), weight]


def second_start(task: Task) -> np.ndarray:
    verdict = select(Bench(task), exhaustive=len(task.terms) <= 10).verdict
    coefficients = verdict.fit.coefficients.reshape(task.design.layout.outputs, -1)
    return Estimate(verdict.columns, coefficients).on_all_columns(task.width)


def nearly_best(statistics: np.ndarray) -> np.ndarray:
    """When no weight passes, the position of the first whose statistic is within twice the least."""
    return np.argmax(statistics <= 2 * statistics.min(axis=0), axis=0)


@dataclass(frozen=True, eq=False)
class _Problem:
    risks: Risks
    penalty: Penalty

    def objective(self, weight: float, coefficients: Any) -> Any:
        risks = self.risks.values(coefficients)
        terms = risks if self.penalty.on_risks else self.risks.scale_derivatives(coefficients)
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
    statistics, path = [], []
    for weight, coefficients in problem.path(GRID):
        sums = design.reduce(
            partial(_sums, design.basis, design.likelihood, len(design.samples), problem.penalty, coefficients),
            operator.add,
        )
        statistic, passes = problem.penalty.disagreement(sums)
        if passes:
            note = "The penalty is the smallest on a grid at which the environments agree within sampling error."
            return weight, coefficients, note
        statistics.append(statistic)
        path.append(coefficients)
    at = int(nearly_best(np.array(statistics)))
    note = "No penalty on the grid makes the environments agree; this is the smallest that comes near the best."
    return GRID[at], path[at], note


def _sums(
    basis: Basis, family: Likelihood, samples: int, penalty: Penalty, coefficients: np.ndarray, rows: Rows
) -> np.ndarray:
    sums = np.zeros((5, samples))
    for sample, own, index in rows.blocks():
        values = penalty.rows(family, basis.standardise(own, index) @ coefficients.T, basis.outcome(own, index))
        sums[:, sample] += power_sums(values, own.weights_at(index), 1.0)
    return sums


def power_sums(values: np.ndarray, weights: np.ndarray, counts: np.ndarray | float) -> np.ndarray:
    """What ``Penalty.disagreement`` takes, summed over the last axis, for rows that occur ``counts`` times."""
    counts = np.broadcast_to(counts, values.shape)
    counted, squares = counts * values, weights**2
    return np.array(
        [counts @ weights, counted @ weights, counts @ squares, counted @ squares, counted * values @ squares]
    )
