"""From an estimate to its results: the diagnostics, the notes, and the means to repeat the fit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalstats.environments.coco import coco
from causalstats.environments.icp import Accepted
from causalstats.environments.identification import identify, rank_check
from causalstats.environments.invariance import invariance_test, pseudo_inverse
from causalstats.environments.judging import LEVEL, Verdict
from causalstats.environments.penalised import PENALTIES, erm, penalised
from causalstats.environments.penalised_replicates import RepeatPenalised
from causalstats.environments.pooling import maximise_likelihood
from causalstats.environments.replicates import Repeat, RepeatCoCo, RepeatInBatches, quick_to_enumerate
from causalstats.environments.results import CoCoResults, EnvironmentResults, ICPResults
from causalstats.environments.selection import Bench, Selection
from causalstats.environments.task import Estimate, Task
from causalstats.exceptions import listed
from causalstats.solvers.sums import weighted_gram


def report(name: str, estimator: partial[Estimate], task: Task) -> tuple[EnvironmentResults, str]:
    """Fit, and return the results with the reason, if there is one, to warn about them."""
    design, estimate = task.design, estimator(task)
    detail, doubt = estimate.detail, estimate.doubt
    support = tuple(number for number, own in enumerate(task.groups) if own[0] in estimate.columns)
    verdict = detail.verdict if isinstance(detail, Selection) else Bench(task)(support)
    notes = [doubt] if doubt else []
    kind: type[EnvironmentResults] = EnvironmentResults
    extra: dict[str, Any] = {}
    if isinstance(detail, Selection):
        found = identify(detail)
        notes, kind = list(found.notes), CoCoResults
        doubt = found.notes[0] if found.status in ("alike", "none") else ""
        inflation = max(verdict.noise.inflation(verdict.fit), 1.0)
        extra = {"identification": found.status, "examined_sets": found.sets, "set_params": found.params}
        extra |= {"contenders": found.contenders}
        extra |= {"identified": rank_check(task, inflation), "limits": _limits(detail, estimate, inflation)}
    elif isinstance(detail, Accepted):
        kind, extra = ICPResults, {"invariant_sets": detail.sets, "bounds": detail.bounds}
    left_out = task.names(np.setdiff1d(np.arange(task.width), estimate.columns))
    if left_out and kind is not ICPResults:
        notes.append(f"Left out: {listed(left_out)}. The 0 is a choice and not a measurement, so it has no interval.")
    results = kind(
        estimator=name,
        layout=design.layout,
        samples=design.samples,
        notes=(*notes, *estimate.notes, *design.notes()),
        coefficients=estimate.params(design),
        covariance=estimate.cov_params(design),
        cov_type=task.cov_type,
        df=estimate.df,
        df_resid=design.nobs - estimate.coefficients.size,
        guarantee=estimate.guarantee,
        refit=_refit(task, estimator, estimate),
        kept=tuple(task.names(verdict.columns)),
        invariance_test=invariance_test(verdict.fit, verdict.noise),
        settings=estimate.settings,
        own_fits=_own_fits(verdict),
        **extra,
    )
    return results, doubt


def _own_fits(verdict: Verdict) -> np.ndarray:
    """(2, environments, coefficients): each environment's own estimates on the kept columns, and their errors."""
    task, columns, fit = verdict.task, verdict.columns, verdict.fit
    design, basis, hessians = task.design, task.design.basis, fit.hessians[0].copy()
    if task.gaussian:
        inverses, ranks = pseudo_inverse(hessians)
        own = fit.coefficients + (inverses @ fit.gradients[0, :, :, None])[..., 0]
        residuals = design.roots[:, :, -1] - np.einsum("eri,ei->er", design.roots[:, :, columns], own)
        df = design.samples.counts - ranks
        scales = fit.weights[0] * np.sum(residuals**2, axis=1) / np.where(df > 0, df, np.nan)
    else:
        own, rows = np.full(hessians.shape[:2], np.nan), design.rows
        for sample, positions in pd.Series(rows.sample).groupby(rows.sample).indices.items():
            exog, weights = basis.standardise(rows, positions, columns), rows.weights_at(positions)
            found, settled = maximise_likelihood(design.likelihood, exog, rows.endog[positions], weights, basis.outputs)
            curvature = design.likelihood.curvature(exog @ found.T, rows.endog[positions])
            curvature = curvature * (weights * fit.weights[0, sample])[:, None, None]
            own[sample], hessians[sample] = found.ravel() if settled else np.nan, weighted_gram(exog, curvature)
        inverses, scales = pseudo_inverse(hessians)[0], np.ones(len(own))
    robust = task.cov_type != "nonrobust"
    covariances = inverses @ verdict.noise.blocks @ inverses if robust else inverses * scales[:, None, None]
    matrix = np.kron(np.eye(basis.outputs), basis.matrix[:, columns])
    # A column that is constant in an environment, or a level that is absent, leaves some coefficients undetermined.
    lengths = np.linalg.norm(matrix, axis=1)
    determined = np.linalg.norm(matrix - matrix @ inverses @ hessians, axis=2) <= 1e-4 * lengths
    params = basis.to_params(own.reshape(len(own), basis.outputs, -1), columns)
    errors = np.sqrt(np.abs(np.sum((matrix @ covariances) * matrix, axis=2)))
    known = determined & ~np.isnan(params)
    return np.stack([np.where(known, params, np.nan), np.where(known & (lengths > 0), errors, np.nan)])


def _limits(selection: Selection, estimate: Estimate, inflation: float) -> np.ndarray:
    """(2, coefficients): for a column left out, its standard error were it added, and the t that it would need."""
    task, verdict = selection.bench.task, selection.verdict
    screen, basis = selection.bench.screen(selection.support, 1.0), task.design.basis
    information = screen.stack[0, 0, :-1, :-1] * verdict.fit.weights.max()
    held = task.across_outputs(verdict.columns, task.width)
    explained = np.sum(information[held] * np.linalg.solve(information[np.ix_(held, held)], information[held]), axis=0)
    errors = np.sqrt(inflation / np.maximum(information.diagonal() - explained, 1e-300)).reshape(basis.outputs, -1)
    limits = np.zeros((2, basis.outputs, len(task.design.layout.names)))
    for own, price in zip(task.groups, task.prices, strict=True):
        if own[0] not in estimate.columns:
            limits[0][:, basis.kept[own]] = errors[:, own] * basis.scale[-1] / basis.scale[own]
            limits[1][:, basis.kept[own]] = np.sqrt(price)
    return limits.reshape(2, -1)


def _refit(task: Task, estimator: partial[Estimate], estimate: Estimate) -> Repeat:
    design, selection = task.design, estimate.detail
    causal = estimate.on_all_columns(task.width)[0] if estimate.residuals_are_noise else None
    if estimator.func is erm and task.gaussian:
        return RepeatInBatches(design, task, estimator, causal)
    if estimator.func is penalised and task.gaussian:
        penalty, weight = PENALTIES[estimator.args[0]], estimator.keywords.get("penalty")
        return RepeatPenalised(design, task, estimator, causal, penalty, weight)
    if estimator.func is not coco:
        return Repeat(design, task, estimator, causal)
    verdict, exhaustive = selection.verdict, selection.exhaustive and quick_to_enumerate(task)
    centre = (selection.support, verdict.fit.gradients[0]) if verdict.pvalue[0] >= LEVEL else None
    estimator = partial(coco, search="exhaustive" if exhaustive else "local", centre=centre)
    if not task.gaussian:
        return Repeat(design, task, estimator, causal)
    passing = [own for own in selection.bench.verdicts.values() if own.tested and own.pvalue[0] >= LEVEL]
    passing.sort(key=lambda own: own.score(True)[0])
    leaders = tuple(dict.fromkeys([selection.support, *(own.support for own in passing[:2])]))
    return RepeatCoCo(design, task, estimator, causal, replace(selection.screen), leaders, centre, exhaustive)
