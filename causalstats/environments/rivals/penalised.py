"""The estimators that add to the mean risk a penalty on one number for each environment."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import autograd.numpy as anp
import numpy as np

from causalstats.data import Basis, Design, Rows
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.search import select
from causalstats.environments.estimator import Estimate, Estimator, Replicates
from causalstats.environments.risks import Risks
from causalstats.environments.rivals.penalised_replicates import PenalisedReplicates
from causalstats.environments.rivals.penalties import GRID, Penalty, nearly_best, power_sums, steps_to
from causalstats.environments.task import Task
from causalstats.exceptions import non_negative
from causalstats.inference.regression import regress
from causalstats.likelihoods import Likelihood
from causalstats.solvers.locks import LOCK


@dataclass(frozen=True)
class _Penalised(Estimator):
    """Follow the minimum from the unpenalised fit through growing weights, up to ``penalty``.

    By default, stop at the first weight of ``GRID`` at which the penalty's terms are within sampling error. The
    objectives are not convex, so the last weight is also tried from CoCo's sparse fit, and the lower minimum is kept.
    """

    penalty: float | None = None

    form: ClassVar[Penalty]

    def estimate(self, task: Task) -> Estimate:
        objective, notes = _Objective(Risks.of(task.design), self.form), []
        if self.penalty is None:
            weight, coefficients, note = _tune(task.design, objective)
            notes.append(note)
        else:
            weight = non_negative("penalty", self.penalty)
            *_, (_, coefficients) = objective.path(steps_to(weight))
        if weight:
            coefficients = objective.better(weight, coefficients, _second_start(task))
        return Estimate(
            np.arange(task.width),
            coefficients,
            notes=tuple(notes),
            settings={"penalty": weight},
            likelihood=objective.risks.likelihood,
            residuals_are_noise=False,
        )

    def replicates(self, task: Task, estimate: Estimate) -> Replicates:
        if not task.design.likelihood.least_squares:
            return super().replicates(task, estimate)
        shared = task.design, task, self, estimate, estimate.diagnostics(task)
        return PenalisedReplicates(*shared, self.form, self.penalty, _second_start)


class ScalePenalty(_Penalised):
    form = Penalty(on_risks=False)


class RiskVariance(_Penalised):
    form = Penalty(on_risks=True)


class RiskDeviation(_Penalised):
    form = Penalty(on_risks=True, root=True)


def _second_start(task: Task) -> np.ndarray:
    columns = task.terms.columns(select(task, Scatter.of(task.design), sparse=True)[1].kept[0])
    return Estimate(columns, regress(task.design, "nonrobust", columns).coefficients).on_all_columns(task.width)


@dataclass(frozen=True, eq=False)
class _Objective:
    risks: Risks
    penalty: Penalty

    def value(self, weight: float, coefficients: Any) -> Any:
        risks = self.risks.values(coefficients)
        terms = risks if self.penalty.on_risks else self.risks.scale_derivatives(coefficients)
        return anp.mean(risks) + weight * self.penalty.total(terms)

    def solve(self, weight: float, start: np.ndarray) -> np.ndarray:
        if not weight or self.risks.unit <= 1e-18:  # A perfect fit has no penalty to reduce.
            return self.risks.start
        return self.risks.minimise(partial(self.value, weight), start, 1e-7 * (1 + weight))

    def path(self, weights: Sequence[float]) -> Iterator[tuple[float, np.ndarray]]:
        coefficients = self.risks.start
        for weight in weights:
            coefficients = self.solve(weight, coefficients)
            yield weight, coefficients

    def better(self, weight: float, minimum: np.ndarray, start: np.ndarray) -> np.ndarray:
        """A minimum, or the one reached from another start if that is clearly lower."""
        other = self.solve(weight, start)
        with LOCK:
            return other if self.value(weight, other) < self.value(weight, minimum) - 1e-6 else minimum


def _tune(design: Design, objective: _Objective) -> tuple[float, np.ndarray, str]:
    statistics, path = [], []
    for weight, coefficients in objective.path(GRID):
        risks = objective.risks
        fit = design.basis, risks.likelihood, risks.origin, len(design.samples), objective.penalty, coefficients
        sums = design.reduce(partial(_sums, *fit), operator.add)
        statistic, passes = objective.penalty.disagreement(sums)
        if passes:
            note = "The penalty is the smallest on a grid at which the environments agree within sampling error."
            return weight, coefficients, note
        statistics.append(statistic)
        path.append(coefficients)
    at = int(nearly_best(np.array(statistics)))
    note = "No penalty on the grid makes the environments agree; this is the smallest that comes near the best."
    return GRID[at], path[at], note


def _sums(
    basis: Basis,
    likelihood: Likelihood,
    origin: float,
    samples: int,
    penalty: Penalty,
    coefficients: np.ndarray,
    rows: Rows,
) -> np.ndarray:
    sums = np.zeros((5, samples))
    for sample, own, index in rows.blocks():
        block = own.take(index)
        eta = basis.standardise(block) @ coefficients.T - origin
        offset = origin if block.offset is None else origin + block.offset[:, None]
        endog = basis.outcome(block) if likelihood.least_squares else block.outcome(likelihood)
        counts = block.frequencies_at()
        sums[:, sample] += power_sums(penalty.rows(likelihood, eta, endog, offset), block.weights_at() / counts, counts)
    return sums
