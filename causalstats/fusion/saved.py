"""How a combined fit, its average effects and their bootstraps are saved."""

from dataclasses import replace
from typing import Any

import numpy as np

from causalstats.data import Layout, Samples
from causalstats.data.saved import MODEL
from causalstats.fusion import treatment
from causalstats.fusion.anchored import SourceResults, only, recast
from causalstats.fusion.arm_means import SCALES
from causalstats.fusion.bootstrap import FusionBootstrap
from causalstats.fusion.effect_results import AverageEffect, Contrasts, EffectBootstrap
from causalstats.fusion.evidence import Comparison
from causalstats.fusion.options import INTERVALS
from causalstats.fusion.prognostic import SCORE, ScoredLayout
from causalstats.fusion.results import FusionResults
from causalstats.fusion.weights import METHODS
from causalstats.results.saved import (
    BOOTSTRAP,
    DRAWS,
    ESTIMATES,
    MATRIX,
    REGRESSION,
    REPLICATES,
    TEST,
    VECTOR,
    bootstrap_of,
)
from causalstats.storage import Kind
from causalstats.storage.schema import (
    COUNT,
    LABEL,
    TEXT,
    Field,
    Frame,
    List,
    Maybe,
    Named,
    Numbers,
    OneOf,
    Section,
    Sizes,
    agree,
    require,
)

_SHARED = {"columns", "coefficients", "nuisance"}


class _OwnFit(Section):
    """A fit within another, which shares only the numbers of its columns and parameters."""

    def read(self, saved: Any, sizes: Sizes) -> Any:
        return super().read(saved, {name: sizes[name] for name in sizes.keys() & _SHARED})


def _model(score_reads: tuple[int, ...] | None, **fields: Any) -> Layout:
    layout = MODEL.build(**fields)
    return layout if score_reads is None else recast(layout, ScoredLayout, reads=score_reads)


def _check_model(layout: Layout, sizes: Sizes) -> None:
    size = len(layout.names)
    if isinstance(layout, ScoredLayout):
        require(layout.names[-1:] == (SCORE,) and layout.terms.get(SCORE) == (size - 1,), "the score must come last")
        require(set(layout.reads) <= set(range(size - 1)), "the score reads a column that is not there")
        layout = layout.unscored
    own: Sizes = {}
    for check in MODEL.checks:
        check(layout, own)
    sizes |= {"nuisance": own["nuisance"]} if "nuisance" in own else {}
    require(not layout.likelihood.by_class, "there must be one coefficient for each column")
    agree(sizes, "coefficients", size)


def _source(layout: Layout, samples: Samples, estimator: str, robust: Any = None, **fields: Any) -> SourceResults:
    require(fields["df"] > 0 and fields["df_resid"] >= 0, "a source has no degrees of freedom")
    robust = robust and _source(layout, samples, estimator, **robust)
    return SourceResults(estimator=estimator, layout=layout, samples=samples, robust=robust, **fields)


def _results(layout: Layout, samples: Samples, interventional: Any, source_fits: Any, **fields: Any) -> FusionResults:
    """Each source alone has the model of the whole, and its own part of the samples."""
    require(source_fits and len(samples) == 1 + len(source_fits), "each sample needs a fit of its own")
    fits = []
    for number, own in enumerate([interventional, *source_fits]):
        fits.append(_source(layout, only(samples, number), "Observational" if number else "Interventional", **own))
    fields["treatment_columns"] = fields["treatment_columns"] or treatment.find(
        layout, None, np.flatnonzero(np.isnan(fields["bias"][0])).tolist()
    )
    fields["saved_balance"], fields["saved_counts"] = fields.pop("balance"), fields.pop("counts")
    return FusionResults(layout=layout, samples=samples, interventional=fits[0], source_fits=tuple(fits[1:]), **fields)


def _effect(interventional: Any, **fields: Any) -> AverageEffect:
    """The experiment's own contrasts differ only in their numbers, and in their part of the samples."""
    effect = AverageEffect(interventional=interventional, **fields)
    alone = recast(effect, Contrasts, samples=only(effect.samples, 0), **interventional)
    return replace(effect, interventional=alone)


def _check(results: FusionResults, sizes: Sizes) -> None:
    require((results.interval == "bounded") == (results.max_bias is not None), "max_bias goes with a bounded interval")
    alone = [results.interventional, results.interventional.robust or results.interventional]
    require(all(np.isfinite(fit.coefficients).all() for fit in alone), "the experiment's estimates must be finite")
    require(max(results.treatment_columns) < sizes["columns"], "the treatment is not among the columns")
    require(len(results.penalties) in (0, 1, sizes["sources"]), "each source has one penalty")
    require(len(results.shape_tests) == len(results.shape_shares) in (0, sizes["sources"]), "each source has one shape")
    require(len(results.paths) in (0, len(results.penalties)), "each path has one chosen penalty")


def _check_comparison(comparison: Comparison, sizes: Sizes) -> None:
    require(set(comparison.intercepts) <= set(range(sizes["compared"])), "an intercept is not among the differences")
    require(np.diagonal(comparison.variance, 0, 1, 2).min() > 0, "a difference has no variance")


def _check_contrasts(effects: Contrasts, sizes: Sizes) -> None:
    require(
        effects.groups and all(len(group) == len(effects.by) for group in effects.groups), "the subgroups are wrong"
    )
    agree(sizes, "cells", len(effects.groups) * len(effects.arms))
    agree(sizes, "coefficients", sizes["cells"] - len(effects.groups))
    values = np.append(effects.coefficients, getattr(effects, "interventional", effects).coefficients)
    require(effects.scale == "difference" or not (values <= 0).any(), "a ratio is not positive")


def _present(**arrays: Any) -> dict[str, np.ndarray]:
    return {name: own for name, own in arrays.items() if own is not None}


def _finite(*shape: str) -> Numbers:
    return Numbers(1, *shape, finite=True)


def _one(name: str) -> Any:
    """Format 1 had a single source, and held its item or None."""
    return lambda old: [] if old[name] is None else [old[name]]


def _shares_in_format_1(old: dict[str, Any]) -> np.ndarray:
    own = old["interventional"]["covariance"]
    kept = np.einsum("ij,ji->i", old["weights"], np.nan_to_num(own))
    return np.array([1 - kept / np.where(own.diagonal() > 0, own.diagonal(), np.nan)]) * (
        old["method"] != "interventional_ridge"
    )


# fmt: off
_MODEL = Section("fusion model", _model, base=MODEL, fields=[
    Field("score_reads", Maybe(List(COUNT)), "If the last column is a prognostic score, the columns that it reads",
          attribute=lambda layout: getattr(layout, "reads", None), default=None),
])
_MODEL.checks = [_check_model]  # In place of the plain model's, which know no score.
_WITH_MODEL = Field("model", _MODEL, "The outcome and the columns", attribute="layout", was="layout")
_ESTIMATES = _OwnFit("estimates", dict, ESTIMATES)
_ROBUST = Field("robust", Maybe(_ESTIMATES), "The same, allowing for unequal variances",
                default=None)
_SOURCE = _OwnFit("source", dict, [_ROBUST], base=_ESTIMATES)
Kind("source fit", SourceResults, [_WITH_MODEL, _ROBUST], base=REGRESSION, build=_source)

_COMPARISON = Section("comparison", Comparison, check=_check_comparison, fields=[
    Field("estimate", _finite("free"), "The experiment's estimate, for standardised columns"),
    Field("covariance", _finite("free", "free"), "Its covariance"),
    Field("difference", _finite("compared"), "Each source's estimates less the experiment's"),
    Field("variance", _finite("compared", "compared"), "The covariance of those differences"),
    Field("cross", _finite("free", "compared"), "Minus the covariance of the estimate and the differences"),
    Field("intercepts", List(COUNT, distinct=True), "The intercepts' positions among them", was=_one("intercept")),
])
_PATH = Frame("penalty path", "penalties", index="penalty", columns=[
    Field("penalty", Numbers(least=0), "The penalty"),
    Field("loss", Numbers(), "Its cross-validated loss"),
    Field("std_error", Numbers(least=0), "The standard error of that loss"),
])
_BALANCE = Frame("balance", "balanced", columns=[
    Field("source", LABEL, "The source"),
    Field("column", TEXT, "The covariate"),
    Field("experiment_mean", Numbers(), "Its mean in the experiment"),
    Field("mean", Numbers(), "Its mean in the source"),
    Field("smd", Numbers(), "Their standardised difference"),
    Field("variance_ratio", Numbers(least=0), "The source's variance over the experiment's"),
    Field("outside", Numbers(least=0, most=1), "The share of the source's rows beyond the experiment's range"),
])
_COUNTS = Frame("arm counts", "counted", columns=[
    Field("source", LABEL, "The source"),
    Field("arm", TEXT, "The treatment's value"),
    Field("rows", COUNT, "The number of rows"),
    Field("mean_outcome", Numbers(), "Their mean outcome"),
])
_METHOD = Field("method", OneOf(*METHODS), "The weight")
_GAIN = Field("score_gain", Numbers(least=0, finite=True), "The residual variance without the score, over that with it",
              default=1.0)

Kind("fusion", FusionResults, base=REGRESSION, was=["FusionResults"], build=_results, check=_check, fields=[
    _WITH_MODEL,
    _METHOD,
    Field("interval", OneOf(*INTERVALS), "The kind of interval; format 1's valid one leans",
          was=lambda old: "leaning" if old["interval"] == "valid" else old["interval"]),
    Field("max_bias", Maybe(Numbers("coefficients", least=0)), "The bias that a bounded interval allows"),
    Field("treatment", List(COUNT, distinct=True), "The treatment's columns", attribute="treatment_columns",
          default=()),
    Field("interventional", _SOURCE, "The experiment alone"),
    Field("observational", List(_SOURCE, "sources"), "Each source alone", attribute="source_fits",
          was=_one("observational")),
    Field("conflict_test", TEST, "Whether all sources estimate the same thing"),
    Field("conflict_tests", List(TEST, "sources"), "Each source's own", attribute="source_tests",
          was=_one("conflict_test")),
    Field("shape_tests", List(TEST), "Each source's test of its baseline, thresholds or alpha", default=()),
    Field("shape_shares", List(Numbers(least=0, most=1)), "What each source lent of those", default=()),
    Field("set_aside", List(COUNT, "sources", into=np.array), "Each source's rows that were too far out",
          was=lambda _: [0]),
    Field("shares", Numbers("sources", "coefficients"), "What each source lent", attribute="source_shares",
          was=_shares_in_format_1),
    Field("delta", Numbers("sources", "coefficients"), "The estimated bias", attribute="bias", was=_one("bias")),
    Field("penalties", List(Numbers(least=0)), "Each source's ridge or lasso penalty", was=_one("penalty")),
    Field("cv_paths", List(_PATH), "The penalties that were tried", attribute="paths", was=_one("cv_path")),
    Field("bias_kinds", Maybe(Named(Numbers(), series="probability")), "The probability of each kind of bias"),
    Field("between_study_sd", Maybe(Named(Numbers(least=0), series="sd")), "Of each coefficient", default=None),
    Field("weight_matrix", MATRIX, "The weight on the experiment", attribute="weights", was="weights"),
    Field("comparison", _COMPARISON, "With the covariances behind the weight", was="contrast"),
    Field("reported_comparison", _COMPARISON, "With the covariances that are reported",
          attribute="robust_comparison", was="plain_contrast"),
    Field("face_value", _finite("free", "compared"), "The gain that takes the differences at face value",
          was=lambda old: old["plain_contrast"]["face_value"]),
    Field("standardisation", Numbers("coefficients", "free", finite=True), "From standardised coefficients to params",
          attribute="basis_matrix", was="basis_matrix"),
    Field("robust_covariance", Maybe(MATRIX), "That of params under unequal variances", default=None),
    Field("average_covariance", Maybe(MATRIX), "The covariance behind the average interval"),
    _GAIN,
    Field("balance", Maybe(_BALANCE), "The covariates by source", attribute=lambda fit: fit._balance, default=None),
    Field("counts", Maybe(_COUNTS), "The rows by source and arm", attribute=lambda fit: fit._counts, default=None),
])

_MEANS = [
    Field("means", Numbers("cells"), "Each arm's mean outcome, subgroup by subgroup", attribute="cell_means"),
    Field("mean_errors", Numbers("cells", least=0), "Their standard errors", attribute="cell_errors"),
]
_CONTRASTS = Kind("contrasts", Contrasts, base=REGRESSION, check=_check_contrasts, fields=[
    Field("scale", OneOf(*SCALES), "How two arms' means are compared"),
    Field("measure", TEXT, "What the means are, in words", default=""),
    Field("treatment", TEXT, "The treatment's name"),
    Field("arms", List(LABEL, distinct=True), "Its values"),
    Field("by", List(TEXT), "The columns that make the subgroups"),
    Field("groups", List(List(LABEL), distinct=True), "Each subgroup's values of them"),
    *_MEANS,
    Field("rows", Numbers("cells", least=0, finite=True), "The experiment's rows in each", attribute="cell_rows"),
])
Kind("average effect", AverageEffect, base=_CONTRASTS, build=_effect, fields=[
    Field("interventional", Section("effects alone", dict, [*ESTIMATES[:2], *_MEANS]), "From the experiment alone"),
    _METHOD,
    Field("shares", VECTOR, "The share of each effect's error that was replaced"),
    _GAIN,
])

_REPLICATES = Field("replicates", Section("fusion replicates", _present, base=REPLICATES, fields=[
    Field("params_interventional", DRAWS, "The experiment's own estimates"),
    Field("params_if_unbiased", Maybe(DRAWS), "Those if there is no bias, if the interval leans",
          was="params_trusting", default=None),
]), "The replicates that succeeded")
Kind("fusion bootstrap", FusionBootstrap, [_REPLICATES], base=BOOTSTRAP, was=["FusionBootstrap"],
     build=bootstrap_of(FusionBootstrap))
Kind("average effect bootstrap", EffectBootstrap, [_REPLICATES], base=BOOTSTRAP, build=bootstrap_of(EffectBootstrap))
# fmt: on
