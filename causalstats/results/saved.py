"""How the parts that all results share are saved, and a bootstrap."""

import math
from typing import Any

from causalstats.data.saved import MODEL, SAMPLES
from causalstats.inference.baseline import Baseline
from causalstats.inference.freedom import Freedom
from causalstats.inference.goodness import Goodness
from causalstats.inference.hypothesis import TestResult
from causalstats.inference.local import LevelErrors, LocalErrors
from causalstats.results.base import Results
from causalstats.results.bootstrap import BootstrapResults
from causalstats.results.fitted import if_possible
from causalstats.storage import RESULT, Kind
from causalstats.storage.schema import COUNT, TEXT, Field, List, Maybe, Named, Numbers, OneOf, Section, Sizes, require

VECTOR, MATRIX = Numbers("coefficients"), Numbers("coefficients", "coefficients")
DRAWS = Numbers("replicates", "coefficients")


class _Nuisance(Named):
    """As many as a built-in family has, or none."""

    def read(self, saved: Any, sizes: Sizes) -> Any:
        values = super().read(saved, sizes)
        require(len(values) in (0, sizes.get("nuisance", len(values))), "they are not the family's parameters")
        return values


def bootstrap_of(cls: type[BootstrapResults]) -> Any:
    """Builds a bootstrap, which takes its estimator, model and samples from its fit."""

    def build(results: Any, **fields: Any) -> BootstrapResults:
        require(getattr(results, "_bootstrap_type", None) is cls, "the fit does not have this kind of bootstrap")
        shared = {name: getattr(results, name) for name in ("estimator", "layout", "samples")}
        return cls(results=results, **shared, **fields)

    return build


def _check_bootstrap(boot: BootstrapResults, sizes: Sizes) -> None:
    require(sizes["replicates"] >= 2, "a bootstrap has at least two replicates")
    require(0 < boot.units <= boot.samples.counts.sum(), "the units must be among the rows")


def _check_levels(levels: LevelErrors, sizes: Sizes) -> None:
    require(sizes["levels"] == sizes["samples"] + 1, "each sample has a level, and a new one has the last")


def _check_baseline(baseline: Baseline, sizes: Sizes) -> None:
    require(sizes["strata"] in (1, sizes.get("samples", 0) + 1), "there is one stratum, or one more than the samples")
    require(baseline.spans.size and baseline.spans.max() < sizes["spans"], "a piece's span does not exist")


def _check_freedom(freedom: Freedom, sizes: Sizes) -> None:
    terms = math.comb(sizes["whitened"] + 3, 4)
    require((freedom.quartic is None) == (freedom.quadratic is None), "the two polynomials come together")
    require(freedom.quartic is None or len(freedom.quartic) == terms, f"the polynomial has {terms} terms")


# fmt: off
TEST = Section("test", TestResult, [
    Field("statistic", Numbers(), "The statistic"),
    Field("df", Numbers(least=0), "Its degrees of freedom"),
    Field("pvalue", Numbers(least=0, most=1), "Its p-value"),
    Field("reason", TEXT, "Why it could not be computed, or empty"),
])

EVERY_FIT = Section("every fit", dict, [
    Field("estimator", TEXT, "The estimator's name"),
    Field("model", MODEL, "The outcome and the columns", attribute="layout", was="layout"),
    Field("samples", SAMPLES, "The environments or sources"),
    Field("notes", List(TEXT), "The summary's notes"),
])

ONE_WAY = Section("one way's freedom", Freedom, check=_check_freedom, fields=[
    Field("directions", Numbers("coefficients", "whitened", finite=True), "A root of the inverse Hessian"),
    Field("blind", Numbers("blind", "whitened", finite=True), "The directions in which the residuals show no error"),
    Field("most", Numbers(least=1), "The most degrees of freedom that a contrast has"),
    Field("coordinates", Numbers("coefficients", "whitened", finite=True), "Each in standardised coefficients' errors"),
    Field("slight", Numbers("whitened", least=0, finite=True), "Those coefficients' inverse df from slight leverages"),
    Field("quadratic", Maybe(Numbers("whitened", "whitened", finite=True)), "A variance estimate's mean, by direction"),
    Field("quartic", Maybe(Numbers("monomials", finite=True)), "Half its variance from the other leverages"),
    Field("each", Maybe(Numbers("coefficients", least=1)), "Each coefficient's df, if the polynomial is too long"),
])

FREEDOM = Section("freedom", Freedom, base=ONE_WAY, fields=[
    Field("other", Maybe(ONE_WAY), "That of a second way of clustering", default=None),
])

GOODNESS = Section("goodness of fit", Goodness, [
    Field("nobs", COUNT, "The rows that it describes"),
    Field("parameters", COUNT, "All that was estimated from them, but a scale"),
    Field("df_model", Numbers(), "The coefficients and levels, less a constant"),
    Field("llf", Numbers(), "The log-likelihood; NaN unless the fit maximises it"),
    Field("llnull", Numbers(), "That of a constant"),
    Field("deviance", Numbers(), "The deviance"),
    Field("null_deviance", Numbers(), "That of a constant"),
    Field("pearson", Numbers(), "Pearson's statistic"),
])

LEVEL_ERRORS = Section("level errors", LevelErrors, check=_check_levels, fields=[
    Field("centres", Numbers("levels", "columns"), "Each level's slopes in the coefficients; a new one's is last"),
    Field("variances", Numbers("levels", "outputs", "outputs"), "The variance of the rest of its error"),
    Field("df", Numbers("levels", least=0), "That variance's degrees of freedom"),
    Field("noise", Numbers("levels", least=0), "The dispersion of an observation"),
    Field("on_nuisance", Numbers("levels", "thresholds"), "Its slopes in the thresholds"),
])

LOCAL_ERRORS = Section("local errors", LocalErrors, [
    Field("slopes", Numbers("thresholds", "columns"), "The thresholds' slopes in the coefficients"),
    Field("covariance", Numbers("thresholds", "thresholds"), "The covariance of the rest of their error"),
    Field("levels", Maybe(LEVEL_ERRORS), "The same for the environments' levels"),
])

BASELINE = Section("baseline", Baseline, check=_check_baseline, fields=[
    Field("hazards", Numbers("strata", "pieces", least=0), "Its increments; the last stratum is that of all rows"),
    Field("tied", Numbers("strata", "pieces", least=0), "A curve's factor on each, for tied events"),
    Field("noise", Numbers("strata", "pieces", least=0), "Their squared relative errors"),
    Field("level_noise", Numbers("strata", least=0), "That of their common level"),
    Field("spans", Numbers("strata", "pieces", least=0, finite=True), "Each piece's span of time"),
    Field("deviations", Numbers("strata", "spans", "columns"), "The risk sets' centred means over each span"),
    Field("follow_up", Numbers("strata", least=0), "The longest time"),
    Field("events", Numbers("strata", least=0, finite=True), "The number of events"),
    Field("borrowed", Maybe(Numbers("strata", "pieces", least=0)), "The increments with other sources' help"),
])

ESTIMATES = [
    Field("params", VECTOR, "The estimates, class by class", attribute="coefficients", was="coefficients"),
    Field("cov_params", MATRIX, "Their covariance", attribute="covariance", was="covariance"),
    Field("cov_type", TEXT, "How it was estimated"),
    Field("df", Numbers(least=0), "The degrees of freedom of t statistics; infinite for normal ones"),
    Field("df_resid", Numbers(), "Rows less estimated coefficients"),
    Field("guarantee", TEXT, "What the intervals promise"),
    Field("nuisance", _Nuisance(Numbers()), "The family's other parameters", default={}),
    Field("freedom", Maybe(FREEDOM), "Each contrast's degrees of freedom, if they differ", default=None,
          attribute=lambda fit: fit._freedom and fit._freedom.without_units()),
    Field("aliases", Maybe(Numbers("aliases", "columns", finite=True)), "Sums of columns that were 0 in all rows",
          attribute=lambda fit: fit._aliases if fit._aliases.size else None, default=None),
    Field("cautions", List(TEXT), "Notes on rows that decide an estimate", attribute=lambda fit: fit._cautions,
          default=()),
    Field("goodness", Maybe(GOODNESS), "The sums behind the measures of fit", default=None,
          attribute=lambda fit: if_possible(lambda: fit._sums)),
    Field("local_errors", Maybe(LOCAL_ERRORS), "What a prediction's interval needs beside the covariance",
          attribute=lambda fit: if_possible(lambda: fit._local), default=None),
    Field("baseline", Maybe(BASELINE), "The baseline hazard", attribute=lambda fit: fit._baseline_if_any, default=None),
]
REGRESSION = Kind("regression", Results, ESTIMATES, base=EVERY_FIT, was=["Results"])

REPLICATES = Section("replicates", dict, [
    Field("params", DRAWS, "Each replicate's estimates"),
    Field("bse", DRAWS, "Their standard errors"),
])

BOOTSTRAP = Kind("bootstrap", BootstrapResults, was=["BootstrapResults"], build=bootstrap_of(BootstrapResults),
                 check=_check_bootstrap, fields=[
    Field("fit", RESULT, "The fit that was repeated", attribute="results", was="results"),
    Field("replicates", REPLICATES, "The replicates that succeeded"),
    Field("failures", Named(COUNT), "The number that failed, by the kind of error"),
    Field("resampling", OneOf("pairs", "cluster", "wild"), "How the data were drawn", attribute="kind", was="kind"),
    Field("seed", COUNT, "The seed"),
    Field("units", COUNT, "The number of independent rows or clusters"),
    Field("shortcuts", List(TEXT), "How a replicate did less than the fit", default=()),
    Field("df", Maybe(Numbers("coefficients", least=1)), "The units' degrees of freedom for each", default=None),
])
# fmt: on
