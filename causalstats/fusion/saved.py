"""How a combined fit and its bootstrap are saved."""

from dataclasses import replace
from typing import Any

import numpy as np

from causalstats.data import Layout, Samples
from causalstats.fusion.bootstrap import FusionBootstrap
from causalstats.fusion.evidence import Contrast
from causalstats.fusion.options import INTERVALS, METHODS
from causalstats.fusion.results import FusionResults
from causalstats.results import Results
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
from causalstats.storage.schema import COUNT, Field, Frame, Maybe, Named, Numbers, OneOf, Section, Sizes, require


def _results(layout: Layout, samples: Samples, **fields: Any) -> FusionResults:
    """Each source alone has the model of the whole, and its own part of the samples."""
    require(len(samples) == 2, "there must be two sources")
    for number, name in enumerate(("interventional", "observational")):
        own = {part: getattr(samples, part)[number : number + 1] for part in ("labels", "counts", "dropped")}
        require(fields[name]["df"] > 0 and fields[name]["df_resid"] > 0, "a source has no degrees of freedom")
        fields[name] = Results(
            estimator=name.capitalize(), layout=layout, samples=replace(samples, **own), **fields[name]
        )
    return FusionResults(layout=layout, samples=samples, **fields)


def _check(results: FusionResults, sizes: Sizes) -> None:
    require((results.interval == "bounded") == (results.max_bias is not None), "max_bias goes with a bounded interval")
    require(sizes["coefficients"] == sizes["columns"], "there must be one coefficient for each column")


def _check_comparison(contrast: Contrast, sizes: Sizes) -> None:
    require(contrast.intercept in (None, *range(sizes["compared"])), "the intercept is not among the differences")
    require(np.linalg.eigvalsh(contrast.variance).min() > 0, "the differences' covariance is not positive definite")


def _finite(*shape: str) -> Numbers:
    return Numbers(1, *shape, finite=True)


# fmt: off
_SOURCE = Section("source", dict, ESTIMATES)
_COMPARISON = Section("comparison", Contrast, check=_check_comparison, fields=[
    Field("estimate", _finite("free"), "The experiment's estimate, for standardised columns"),
    Field("covariance", _finite("free", "free"), "Its covariance"),
    Field("difference", _finite("compared"), "The observational estimate less the experiment's"),
    Field("variance", _finite("compared", "compared"), "The covariance of that difference"),
    Field("cross", _finite("free", "compared"), "Minus the covariance of the estimate and the difference"),
    Field("link", _finite("compared", "free"), "The combinations that the observational sample estimates"),
    Field("face_value", _finite("free", "compared"), "The gain that takes the difference at face value"),
    Field("intercept", Maybe(COUNT), "The intercept's position in the difference"),
])
_PATH = Frame("penalty path", "penalties", index="penalty", columns=[
    Field("penalty", Numbers(least=0), "The penalty"),
    Field("loss", Numbers(), "Its cross-validated loss"),
    Field("std_error", Numbers(least=0), "The standard error of that loss"),
])

FUSION = Kind("fusion", FusionResults, base=REGRESSION, was=["FusionResults"], build=_results, check=_check, fields=[
    Field("method", OneOf(*METHODS), "The weight"),
    Field("interval", OneOf(*INTERVALS), "The kind of interval"),
    Field("max_bias", Maybe(Numbers("coefficients", least=0)), "The bias that a bounded interval allows"),
    Field("interventional", _SOURCE, "The experiment alone"),
    Field("observational", _SOURCE, "The observational sample alone"),
    Field("conflict_test", TEST, "Whether the sources estimate the same thing"),
    Field("penalty", Maybe(Numbers(least=0)), "The ridge or lasso penalty"),
    Field("cv_path", Maybe(_PATH), "The penalties that were tried"),
    Field("bias_kinds", Maybe(Named(Numbers(), series="probability")), "The probability of each kind of bias"),
    Field("weight_matrix", MATRIX, "The weight on the experiment", attribute="weights", was="weights"),
    Field("delta", VECTOR, "The estimated bias", attribute="bias", was="bias"),
    Field("params_if_unbiased", VECTOR, "The best estimate if there is no bias",
          attribute="trusting_coefficients", was="trusting_coefficients"),
    Field("comparison", _COMPARISON, "With the covariances behind the weight", attribute="contrast", was="contrast"),
    Field("reported_comparison", _COMPARISON, "With the covariances that are reported",
          attribute="plain_contrast", was="plain_contrast"),
    Field("standardisation", Numbers("coefficients", "free", finite=True), "From standardised coefficients to params",
          attribute="basis_matrix", was="basis_matrix"),
    Field("average_covariance", Maybe(MATRIX), "The covariance behind the average interval"),
])

_REPLICATES = Section("fusion replicates", dict, base=REPLICATES, fields=[
    Field("params_interventional", DRAWS, "The experiment's own estimates"),
    Field("params_if_unbiased", DRAWS, "Those if there is no bias", attribute="params_trusting", was="params_trusting"),
])
Kind("fusion bootstrap", FusionBootstrap, base=BOOTSTRAP, was=["FusionBootstrap"], build=bootstrap_of(FusionBootstrap),
     fields=[Field("replicates", _REPLICATES, "The replicates that succeeded")])
# fmt: on
