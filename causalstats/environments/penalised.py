"""Pooled risk minimisation, and the estimators that add a penalty on one number for each environment."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import special

from causalstats.data import Design, Rows
from causalstats.environments.coco import overdispersed
from causalstats.environments.risks import Risks
from causalstats.environments.task import Estimate, Task
from causalstats.exceptions import non_negative
from causalstats.families import Family
from causalstats.inference.regression import regress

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
    return Estimate(np.arange(task.width), fit.coefficients, covariance, fit.df, guarantee, tuple(notes))


def penalised(name: str, task: Task, penalty: float | None = None) -> Estimate:
    """Follow the minimum from the unpenalised fit through growing weights, up to ``penalty``.

    By default, stop at the first weight of ``GRID`` at which the penalty's terms are within sampling error.
    """
    definition, columns = PENALTIES[name], np.arange(task.width)
    if penalty is not None:
        weight = non_negative("penalty", penalty)
        *_, (_, coefficients) = _path(task, definition, [*(own for own in GRID if own < weight), weight])
        return Estimate(columns, coefficients, settings={"penalty": weight}, residuals_are_noise=False)
    tried = []
    for weight, coefficients in _path(task, definition, list(GRID)):
        statistic, df = _disagreement(task.design, definition, coefficients)
        tried.append((statistic, weight, coefficients))
        if special.chdtrc(df, statistic) > 0.05:
            note = "The penalty is the smallest on a grid at which the environments agree within sampling error."
            break
    else:
        least = min(own[0] for own in tried)
        _, weight, coefficients = next(own for own in tried if own[0] <= 2 * least)
        note = "No penalty on the grid makes the environments agree; this is the smallest that comes near the best."
    return Estimate(columns, coefficients, notes=(note,), settings={"penalty": weight}, residuals_are_noise=False)


def _path(task: Task, definition: Penalty, weights: list[float]) -> Iterator[tuple[float, np.ndarray]]:
    risks = Risks.of(task.design)

    def objective(weight: float, coefficients: Any) -> Any:
        return anp.mean(risks.values(coefficients)) + weight * definition.total(definition.terms(risks, coefficients))

    coefficients = risks.start
    for weight in weights:
        if weight and risks.unit > 1e-18:  # A perfect fit has no penalty to reduce.
            coefficients = risks.minimise(partial(objective, weight), coefficients, 1e-7 * (1 + weight))
        yield weight, coefficients


def _disagreement(design: Design, definition: Penalty, coefficients: np.ndarray) -> tuple[float, int]:
    """A chi-squared statistic for the terms being equal, or 0, with its degrees of freedom."""
    basis, family, samples = design.basis, design.family, len(design.samples)

    def summarise(rows: Rows) -> np.ndarray:
        sums = np.zeros((4, samples))
        for sample, index in rows.each_block():
            values = definition.rows(
                family, basis.standardise(rows, index) @ coefficients.T, basis.outcome(rows, index)
            )
            weights = rows.weights_at(index)
            squares = weights**2
            sums[:, sample] += weights @ values, squares @ values**2, squares @ values, squares.sum()
        return sums

    present = design.samples.counts > 0
    first, second, cross, squares = design.reduce(summarise, np.add)[:, present]
    totals = design.moments.weight[present]
    target = first.sum() / totals.sum() if definition.common else 0.0
    variance = np.maximum(second - 2 * target * cross + target**2 * squares, 1e-20 * squares)
    return float(np.sum((first - target * totals) ** 2 / variance)), max(len(totals) - definition.common, 1)
