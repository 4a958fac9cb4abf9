"""From a design, or from estimates, to a result in the caller's units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Design, Layout, Samples
from causalstats.exceptions import OptionError, listed
from causalstats.fusion import notes
from causalstats.fusion.algebra import diagonal, ratio
from causalstats.fusion.anchored import GIVEN, SourceResults, only
from causalstats.fusion.comparability import comparable_range
from causalstats.fusion.conflict import conflict_tests
from causalstats.fusion.estimates import Estimates
from causalstats.fusion.evidence import Estimate, Evidence
from causalstats.fusion.folds import EXPERIMENT, experiment_rows
from causalstats.fusion.intervals import average_covariance
from causalstats.fusion.options import Options
from causalstats.fusion.priors import KINDS
from causalstats.fusion.prognostic import ScoredLayout
from causalstats.fusion.regressions import Regressions
from causalstats.fusion.replicates import FusionRefit
from causalstats.fusion.results import FusionResults
from causalstats.fusion.sources import Coverage, coverages, gather
from causalstats.fusion.treatment import ExperimentTable
from causalstats.fusion.weights import METHODS, Weight, covariance_under
from causalstats.inference import diagnostics
from causalstats.inference.regression import in_units
from causalstats.results import Results

ROBUST = "HC2"
_FEWEST_AVERAGED = 5
_NEGLIGIBLE = 0.02  # A source with this share of the difference's variance could have twice its own, to no effect.
_ROWS_PER_COLUMN = 100  # Past this, HC1 is within about 1% of HC2 and costs a third of it.


def from_design(
    design: Design,
    cov_type: str,
    chosen: bool,
    options: Options,
    treatment: tuple[int, ...],
    table: ExperimentTable,
    remarks: list[str],
) -> FusionResults:
    """Unless the ``cov_type`` was ``chosen`` by the user, what is reported allows for unequal variances."""
    covered, fits, remarks = coverages(design), Regressions(design, cov_type), [*remarks, *design.notes()]
    every = np.arange(len(design.basis.kept))
    plain = [fits.regression(EXPERIMENT, every), *(fits.regression(own.sample, own.estimated) for own in covered)]
    if cov_type == "nonrobust" and any(fit.overdispersed for fit in plain):
        fits = fits.with_covariance(ROBUST)
        remarks.append(
            f"The outcome varies {max(fit.dispersion for fit in plain):.1f} times as much as its family allows, so "
            f"the fit uses {ROBUST}."
        )
    others = [_observational(fits, own) for own in covered]
    if (limits := comparable_range(fits, covered) if options.trim else None) is not None:
        fits = Regressions(design.where(limits).on_basis_of(design), fits.cov_type)
        covered = coverages(fits.design)
    set_aside = (design.samples.counts - fits.design.samples.counts)[1:]
    _refuse_idle_options(options, design.layout, [design.basis.kept[own.estimated] for own in covered])

    refit = FusionRefit(design, options, fits, covered, limits, table)
    robust_fits = fits if chosen or fits.cov_type != "nonrobust" else fits.with_covariance(ROBUST)
    evidence = refit.evidence()
    experiment = _experiment(fits, robust_fits)
    robust = evidence if robust_fits is fits else _robust_evidence(evidence, refit, robust_fits)
    weight = METHODS[options.method](evidence, options)
    remarks += notes.on_sources(design, covered, fits.padded_samples)
    remarks += [] if limits is None else [notes.on_range(design, limits, set_aside)]
    results = _results(
        evidence, robust, weight, options, design.samples, experiment, others, remarks, treatment, set_aside
    )
    if weight.df is not None:
        results = replace(results, freedom=fits.regression(None, every).freedom_in_units(design.basis))
    return replace(
        results, refit=refit, score_gain=_score_gain(fits), aliases=experiment.aliases, nuisance=experiment.nuisance
    )


def from_estimates(estimates: Estimates, options: Options, treatment: tuple[int, ...]) -> FusionResults:
    layout, samples, alone = estimates.layout, estimates.samples, []
    for number, fit in enumerate(estimates.fits):
        shared: dict[str, Any] = _source_fields(layout, samples, number, GIVEN) | {"df": fit.df, "df_resid": fit.df}
        alone.append(SourceResults(**shared, coefficients=fit.params, covariance=fit.covariance))
    _refuse_idle_options(options, layout, [np.flatnonzero(np.isfinite(fit.params)) for fit in estimates.fits[1:]])
    evidence, set_aside = estimates.evidence(options.ignore), np.zeros(len(alone) - 1, dtype=int)
    weight = METHODS[options.method](evidence, options)
    return _results(
        evidence, evidence, weight, options, samples, alone[0], alone[1:], estimates.notes, treatment, set_aside
    )


def _refuse_idle_options(options: Options, layout: Layout, estimated: Sequence[np.ndarray]) -> None:
    if any(np.isin(columns, options.ignore).all() for columns in estimated):
        raise OptionError(
            "ignore= leaves no observational coefficient; leave out that source, or use method='interventional'."
        )
    if options.bounds and not set(options.bounds) & set(np.concatenate(estimated).tolist()) - set(options.ignore):
        raise OptionError(
            f"No observational estimate of {listed(layout.names[at] for at in options.bounds)} is in use, so it has no "
            "bias to declare. External controls act through the intercept and the covariates; name those."
        )


def _source_fields(layout: Layout, samples: Samples, number: int, cov_type: str) -> dict[str, Any]:
    estimator, guarantee = ("Observational", notes.ALONE[1]) if number else ("Interventional", notes.ALONE[0])
    return {
        "estimator": estimator,
        "layout": layout,
        "samples": only(samples, number),
        "cov_type": cov_type,
        "guarantee": guarantee,
    }


def _regression_fields(fits: Regressions, sample: int, columns: np.ndarray) -> dict[str, Any]:
    design, fit = fits.design, fits.regression(sample, columns)
    return _source_fields(design.layout, design.samples, sample, fits.cov_type) | {
        "df": fit.df,
        "df_resid": fit.df_resid,
        "freedom": fit.freedom_in_units(design.basis, columns),
        "nuisance": fit.likelihood.estimates,
        "covariance": design.basis.to_covariance(fit.covariance, columns),
    }


def _experiment(fits: Regressions, robust_fits: Regressions) -> SourceResults:
    design, every = fits.design, np.arange(len(fits.design.basis.kept))
    alone = 1.0 * (np.arange(len(design.samples)) == EXPERIMENT)
    params, covariance = in_units(design, fits.regression(EXPERIMENT, every), fits.cov_type, alone)
    shared: dict[str, Any] = {"coefficients": params, "aliases": diagnostics.aliases(design)}
    robust = (
        None if robust_fits is fits else SourceResults(**_regression_fields(robust_fits, EXPERIMENT, every), **shared)
    )
    shared = _regression_fields(fits, EXPERIMENT, every) | shared | {"covariance": covariance}
    return SourceResults(**shared, robust=robust)


def _observational(fits: Regressions, own: Coverage) -> Results:
    basis = fits.design.basis
    params = basis.to_params(fits.regression(own.sample, own.estimated).coefficients, own.estimated)
    params[np.delete(basis.kept, own.estimated)] = np.nan
    return SourceResults(**_regression_fields(fits, own.sample, own.estimated), coefficients=params)


def _robust_evidence(evidence: Evidence, refit: FusionRefit, robust: Regressions) -> Evidence:
    """The same with sandwiches. A source whose own error is negligible is not read again for one."""
    shares = ratio(
        diagonal(evidence.sources[0].covariance), diagonal(evidence.comparison.variance)[:, evidence.spans[0]]
    )
    negligible = len(evidence.sources) == 1 and shares.max() < _NEGLIGIBLE

    def fit(sample: int | None, columns: np.ndarray) -> Estimate:
        if sample == EXPERIMENT or sample is None:
            return robust(sample, columns)
        large = robust.design.samples.counts[sample] > _ROWS_PER_COLUMN * len(columns)
        return (refit.fits if negligible else refit.fits.with_covariance("HC1") if large else robust)(sample, columns)

    return gather(robust.design, refit.covered, fit, refit.options.ignore)


def _score_gain(fits: Regressions) -> float:
    """The factor by which the prognostic score divides the experiment's residual variance."""
    design, variances = fits.design, []
    if not isinstance(design.layout, ScoredLayout):
        return 1.0
    rows, size = experiment_rows(design), len(design.basis.kept)
    for columns in (np.arange(size - 1), np.arange(size)):
        fit = fits.regression(EXPERIMENT, columns)
        eta = design.basis.standardise(rows, columns=columns) @ fit.coefficients.T
        fitted = fit.likelihood.mean(eta if rows.offset is None else eta + rows.offset[:, None])
        variances.append(rows.weights_at() @ (design.basis.outcome(rows) - fitted) ** 2 / fit.df_resid)
    return float(variances[0] / max(variances[1], 1e-300))


def _results(
    evidence: Evidence,
    robust: Evidence,
    weight: Weight,
    options: Options,
    samples: Samples,
    experiment: Any,
    others: Sequence[Results],
    remarks: Sequence[str],
    treatment: tuple[int, ...],
    set_aside: np.ndarray,
) -> FusionResults:
    basis, method, labels, layout = evidence.basis, METHODS[options.method], samples.labels[1:], experiment.layout
    matrix, size, tested = basis.matrix, len(layout.names), experiment._tested
    together, each = conflict_tests(
        robust, [_df(fit, robust is evidence) for fit in (tested, *others)], robust is not evidence
    )

    weights, bias = np.eye(size), np.full((len(labels), size), np.nan)
    weights[:, basis.kept] -= np.linalg.solve(matrix[basis.kept].T, (matrix @ weight.pull[0]).T).T
    shares, own = np.zeros_like(bias), matrix @ evidence.experiment.covariance[0]
    for number, (source, span) in enumerate(zip(evidence.sources, evidence.spans, strict=True)):
        bias[number, source.columns] = source.units[0] @ weight.bias[0, span]
        shares[number] = ratio(
            np.vecdot(matrix @ weight.gain[0, :, span] @ source.link[0], own), np.vecdot(matrix, own)
        )

    between = None
    if weight.between is not None and len(labels) > 1:
        deviations = np.sqrt(np.maximum(np.vecdot(matrix @ weight.between[0], matrix), 0.0))
        between = pd.Series(np.where(np.isnan(bias).all(axis=0), np.nan, deviations), layout.names, name="sd")
        remarks = [*remarks, *notes.between_studies(between)]
    slopes, average, interval = np.flatnonzero(np.arange(len(basis.kept)) != basis.intercept), None, options.interval
    if method.posterior and len(slopes) >= _FEWEST_AVERAGED:
        average = basis.to_covariance(
            average_covariance(evidence.comparison, weight.shift, weight.covariance, slopes)[0]
        )
    elif interval == "average":
        interval = "valid"
        remarks = [
            *remarks,
            f"Fewer than {_FEWEST_AVERAGED} slopes are too few to average over; the intervals are the valid ones.",
        ]

    unequal = (
        covariance_under(robust, weight, evidence)
        if method.posterior
        else robust.sampling_covariance(weight.gain, weight.pull)
    )
    # Where the method is one source's own regression, so are its covariance and its degrees of freedom.
    plain = others[0] if options.method == "observational" and len(others) == 1 else experiment
    return FusionResults(
        estimator="MatrixWeighted",
        layout=layout,
        samples=samples,
        notes=(
            *notes.conflicts(together, dict(zip(labels, each, strict=True)), options.method),
            *remarks,
            *notes.declarations(options, layout.names, evidence.columns),
        ),
        coefficients=experiment.coefficients + matrix @ weight.shift[0],
        covariance=basis.to_covariance(weight.covariance[0]) if weight.pull.any() else experiment.covariance,
        robust_covariance=None if robust is evidence else basis.to_covariance(unequal[0]),
        cov_type=experiment.cov_type,
        df=plain.df if weight.df is None else weight.df,
        df_resid=experiment.df_resid,
        freedom=plain.freedom,
        guarantee=notes.GUARANTEES[interval],
        method=options.method,
        interval=interval,
        max_bias=options.max_bias,
        interventional=experiment,
        source_fits=tuple(others),
        conflict_test=together,
        source_tests=tuple(each),
        penalties=tuple(float(penalty[0]) for penalty, _ in weight.tuning),
        paths=tuple(_path(path[0]) for _, path in weight.tuning if path is not None),
        bias_kinds=None if weight.kinds is None else pd.Series(weight.kinds[0], KINDS, name="probability"),
        between_study_sd=between,
        weights=weights,
        bias=bias,
        source_shares=shares,
        comparison=method.sees(evidence).comparison,
        robust_comparison=robust.comparison,
        face_value=evidence.face_value,
        basis_matrix=matrix,
        average_covariance=average,
        treatment_columns=treatment,
        set_aside=set_aside,
    )


def _df(fit: Results, as_chosen: bool) -> float:
    """The degrees of freedom behind one source's covariance."""
    if fit.freedom is not None and fit.cov_type == ROBUST and not as_chosen:
        return float(np.nanmedian(np.append(fit._own_df[fit._errors >= 0], fit.df_resid)))
    return fit.df_resid if fit.cov_type.startswith("HC") else fit.df


def _path(path: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(path[:, 1:], index=pd.Index(path[:, 0], name="penalty"), columns=["loss", "std_error"])
