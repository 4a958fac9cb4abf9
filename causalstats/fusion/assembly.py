"""Put a weight and the two fits behind it into the caller's units, as a result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Design, Layout, Samples
from causalstats.exceptions import OptionError, listed
from causalstats.fusion import notes
from causalstats.fusion.algebra import invert
from causalstats.fusion.estimates import Estimates
from causalstats.fusion.evidence import conflict_test
from causalstats.fusion.fitting import fit_design
from causalstats.fusion.folds import Folds
from causalstats.fusion.intervals import average_covariance
from causalstats.fusion.options import Options
from causalstats.fusion.priors import KINDS
from causalstats.fusion.replicates import FusionRefit, trusting
from causalstats.fusion.results import GIVEN, FusionResults, covariance_df
from causalstats.fusion.weights import Setting, Weight, weigh
from causalstats.inference.regression import overdispersed
from causalstats.results import Results

Interval = tuple[str, np.ndarray | None]
_FEWEST_AVERAGED = 5
_ALONE = (
    "The experiment alone: intervals are for the causal coefficients, if the covariates were set at random.",
    "The observational sample alone: intervals are for the causal coefficients plus their bias. A coefficient that "
    "this sample cannot estimate is NaN.",
)


def from_design(design: Design, cov_type: str, options: Options, interval: Interval) -> FusionResults:
    sources, setting, weight = fit_design(design, cov_type, options)
    counts = cov_type == "nonrobust" and design.likelihood.dispersion == "checked"
    if counts and any(map(overdispersed, sources.dispersions, (fit.df_resid for fit in sources.fits))):
        robust = from_design(design, "HC1", options, interval)
        note = f"The counts vary {max(sources.dispersions):.1f} times as much as Poisson counts, so the fit uses HC1."
        return replace(robust, notes=(*robust.notes, note))
    alone = []
    for number, fit in enumerate(sources.fits):
        params, covariance = sources.in_units(design, number, cov_type)
        alone.append(_alone(design.layout, design.samples, number, params, covariance, cov_type, fit.df, fit.df_resid))
    remarks = [*design.notes(), *sources.notes(design)]
    results = _combined(setting, weight, design.samples, alone, interval, remarks)
    return replace(results, refit=FusionRefit(design, options, cov_type, sources))


def from_estimates(estimates: Estimates, options: Options, interval: Interval) -> FusionResults:
    layout, pair = estimates.layout, estimates.pair
    folds = Folds.whole(pair.experiment, invert(pair.experiment.covariance))
    setting = Setting.of(pair, estimates.basis, layout.names, options, lambda: folds, True)
    size, alone = len(layout.names), []
    for number, (given, columns) in enumerate(zip(estimates.given, (np.arange(size), pair.columns), strict=True)):
        params, covariance = np.full(size, np.nan), np.full((size, size), np.nan)
        params[columns], covariance[np.ix_(columns, columns)] = given.params, given.covariance
        alone.append(_alone(layout, estimates.samples, number, params, covariance, GIVEN, given.df, given.df))
    relation = "independent" if pair.overlap is None else "related by the given cross-covariance"
    remarks = [f"The two estimates are taken to be normal, with the given covariances, and {relation}."]
    if not estimates.samples.counts[0]:
        remarks.append("Extra rows cannot be counted without the experiment's size; pass nobs= to from_estimates.")
    return _combined(setting, weigh(setting), estimates.samples, alone, interval, remarks)


def _alone(
    layout: Layout,
    samples: Samples,
    number: int,
    params: np.ndarray,
    covariance: np.ndarray,
    cov_type: str,
    df: float,
    df_resid: float,
) -> Results:
    part = slice(number, number + 1)
    own = replace(samples, labels=samples.labels[part], counts=samples.counts[part], dropped=samples.dropped[part])
    return Results(
        estimator=samples.labels[number].capitalize(),
        layout=layout,
        samples=own,
        coefficients=params,
        covariance=covariance,
        cov_type=cov_type,
        df=df,
        df_resid=df_resid,
        guarantee=_ALONE[number],
    )


def _combined(
    setting: Setting, weight: Weight, samples: Samples, alone: Sequence[Results], interval: Interval, remarks: list[str]
) -> FusionResults:
    basis, options, (experiment, other) = setting.basis, setting.options, alone
    names, matrix = setting.names, basis.matrix
    if options.bounds and not np.isin(list(options.bounds), setting.evidence.columns).any():
        raise OptionError(
            f"No observational estimate of {listed(names[at] for at in options.bounds)} is in use, so it has no bias "
            "to declare. External controls act through the intercept and the covariates; name those."
        )
    sandwich = bool(np.isfinite(setting.pair.experiment.support))
    conflict = conflict_test(setting.plain, (covariance_df(experiment), covariance_df(other)), sandwich)

    weights, bias = np.eye(len(names)), np.full(len(names), np.nan)
    weights[:, basis.kept] -= np.linalg.solve(matrix[basis.kept].T, (matrix @ weight.pull[0]).T).T
    bias[setting.evidence.columns] = setting.evidence.units[0] @ weight.bias[0]
    details: dict[str, Any] = {name: value[0] for name, value in weight.details.items() if value is not None}
    kinds = dict(zip(KINDS, details["kinds"], strict=True)) if "kinds" in details else {}
    path = details.get("path")
    if path is not None:
        path = pd.DataFrame(path[:, 1:], index=pd.Index(path[:, 0], name="penalty"), columns=["loss", "std_error"])

    slopes, average = np.flatnonzero(np.arange(len(basis.kept)) != basis.intercept), None
    if options.method == "adaptive" and len(slopes) >= _FEWEST_AVERAGED:
        average = basis.to_covariance(average_covariance(setting.plain, weight.shift, weight.covariance, slopes)[0])
    kind = "valid" if interval[0] == "average" and average is None else interval[0]
    if kind != interval[0]:
        remarks = [
            *remarks,
            f"Fewer than {_FEWEST_AVERAGED} slopes are too few to average over; the intervals are the valid ones.",
        ]
    df = experiment.df
    if kind == "wald":  # The plain regression's own, where the method is one.
        df = other.df if options.method == "observational" else float(details.get("df", df))
    found = notes.findings(conflict, options.method, kinds, details.get("intercept"))
    return FusionResults(
        estimator="MatrixWeighted",
        layout=experiment.layout,
        samples=samples,
        notes=(*found, *remarks, *notes.assumptions(options, names, setting.evidence.columns, experiment)),
        coefficients=experiment.coefficients + matrix @ weight.shift[0],
        covariance=experiment.covariance
        if options.method == "interventional"
        else basis.to_covariance(weight.covariance[0]),
        cov_type=experiment.cov_type,
        df=df,
        df_resid=experiment.df_resid,
        guarantee=notes.guarantee(options.method, kind),
        method=options.method,
        interval=kind,
        max_bias=interval[1],
        interventional=experiment,
        observational=other,
        conflict_test=conflict,
        penalty=float(details["penalty"]) if "penalty" in details else None,
        cv_path=path,
        bias_kinds=pd.Series(kinds, name="probability") if kinds else None,
        weights=weights,
        bias=bias,
        trusting_coefficients=basis.to_params(trusting(setting)),
        contrast=setting.contrast,
        plain_contrast=setting.plain,
        basis_matrix=matrix,
        average_covariance=average,
    )
