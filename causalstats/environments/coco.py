"""CoCo's two fits: the efficient estimate on a chosen set, and the plain minimiser of the paper's objectives."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
import pandas as pd

from causalstats.data import Design
from causalstats.environments.pooling import maximise_likelihood
from causalstats.environments.risks import Risks
from causalstats.environments.selection import MOST_ENUMERATED, Bench, select
from causalstats.environments.task import Estimate, Support, Task
from causalstats.exceptions import OptionError, choose, listed, non_negative
from causalstats.inference.regression import regress

_SMOOTHING = (1e-1, 1e-2, 1e-3, 1e-4)
_RISK_WEIGHT = 0.1
_GUARANTEE = (
    "Intervals are for the effects of the kept columns, if those are the causes, and assume {noise}. They leave out "
    "the uncertainty of choosing the columns, which results.bootstrap() includes."
)


def coco(task: Task, search: str = "auto", centre: tuple[Support, np.ndarray] | None = None) -> Estimate:
    """Choose the set, then solve its conditions with each environment weighted by its noise: efficient GMM."""
    design, terms = task.design, len(task.terms)
    if choose("search", search, ("auto", "exhaustive", "local")) == "exhaustive" and terms > MOST_ENUMERATED + 2:
        raise OptionError(f"search='exhaustive' takes up to {MOST_ENUMERATED + 2} free terms, not {terms}; use 'auto'.")
    refuse_separation(task)
    selection = select(Bench(task, centre), terms <= MOST_ENUMERATED if search == "auto" else search == "exhaustive")
    columns, fit = selection.verdict.columns, selection.verdict.fit
    weights = fit.weights[0] / fit.weights.max()
    coefficients = regress(
        design, "nonrobust", columns, weights, start=fit.coefficients.reshape(design.layout.outputs, -1)
    ).coefficients
    final, notes = regress(design, task.cov_type, columns, weights, coefficients), []
    assumed = task.noise_assumed("noise that is constant within each environment")
    if task.cov_type == "nonrobust" and (dispersion := overdispersion(design, columns, coefficients)):
        final, assumed = regress(design, "HC1", columns, weights, coefficients), "independent rows"
        notes.append(f"The counts vary {dispersion:.3g} times as much as Poisson counts, so the errors are HC1's.")
    covariance = final.covariance * fit.stretch[0]
    settings = {"search": "exhaustive" if selection.exhaustive else "local"}
    guarantee = _GUARANTEE.format(noise=assumed)
    return Estimate(columns, coefficients, covariance, final.df, guarantee, tuple(notes), "", settings, selection)


def plain_coco(task: Task, search: str = "auto", risk_weight: float | None = None, start: Any = None) -> Estimate:
    """The local minimum of the paper's objective that is reached from ``start``, or from the default estimate."""
    if risk_weight is None:  # With nothing known to be exogenous, only the risk rules out the root at 0.
        risk_weight = 0.0 if task.names(task.forced) else _RISK_WEIGHT
    weight, risks, default = non_negative("risk_weight", risk_weight), Risks.of(task.design), coco(task, search)
    coefficients = default.on_all_columns(task.width) if start is None else _read_start(task, start)
    known = np.isin(np.arange(task.width), task.forced)
    for smoothing in _SMOOTHING:
        coefficients = risks.minimise(partial(objective, risks, known, weight, smoothing), coefficients, 1e-7)
    note = (
        "The coefficients are a local minimum of the plain objective, in which none is exactly 0. The causes and the "
        "diagnostics are those of the default fit."
    )
    settings = default.settings | {"risk_weight": weight}
    columns = np.arange(task.width)
    return Estimate(
        columns, coefficients, notes=(note,), settings=settings, detail=default.detail, residuals_are_noise=False
    )


def objective(risks: Risks, known: np.ndarray, risk_weight: float, smoothing: float, coefficients: Any) -> Any:
    """The mean over environments of ``|| grad R o a || + risk_weight * R``, with ones in ``a`` where ``known``.

    The norm has no gradient at 0, which is its value at a root; so it is ``sqrt(|| . ||^2 + smoothing^2)``.
    """
    terms = risks.gradients(coefficients) * (coefficients * ~known + known)
    return anp.mean(anp.sqrt(anp.sum(terms**2, axis=(1, 2)) + smoothing**2) + risk_weight * risks.values(coefficients))


def refuse_separation(task: Task) -> None:
    """A column that separates the classes has no Wald statistic, and would be passed over in silence."""
    if not task.gaussian:
        design, rows = task.design, task.design.rows
        exog = design.basis.standardise(rows)
        if not maximise_likelihood(design.likelihood, exog, rows.endog, rows.weights_at(), design.layout.outputs)[1]:
            regress(design)


def overdispersion(design: Design, columns: np.ndarray, coefficients: np.ndarray) -> float:
    """Pearson's estimate of the dispersion of counts, if it is above 1 by more than chance; and otherwise 0."""
    if design.layout.family != "poisson":
        return 0.0
    fit = regress(design, "nonrobust", columns, None, coefficients)
    return fit.dispersion if fit.overdispersed else 0.0


def _read_start(task: Task, start: Any) -> np.ndarray:
    names = task.design.layout.coefficient_names
    if isinstance(start, Mapping | pd.Series):
        if unknown := [name for name in dict(start) if name not in names]:
            raise OptionError(f"start names {listed(unknown)}; the coefficients are {listed(names, 20)}.")
        start = [start.get(name, 0.0) for name in names]
    values = np.ravel(np.asarray(start, dtype=float), order="F")
    if len(values) != len(names) or not np.isfinite(values).all():
        raise OptionError(f"start must hold {len(names)} finite numbers, one for each coefficient.")
    return task.design.basis.from_params(values)
