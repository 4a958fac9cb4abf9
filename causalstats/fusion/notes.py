"""What the summary says in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causalstats.data import Design
from causalstats.exceptions import listed
from causalstats.fusion.anchored import GIVEN
from causalstats.fusion.comparability import Range, shares_rows
from causalstats.fusion.options import Options
from causalstats.fusion.prognostic import SCORE, ScoredLayout
from causalstats.fusion.sources import Coverage
from causalstats.fusion.tables import pvalue
from causalstats.inference.hypothesis import TestResult
from causalstats.likelihoods import Likelihood

GUARANTEES = {
    "valid": (
        "conf_int, pvalues and the tests are the experiment's own, so each tail holds its level whatever the bias, and "
        "the external data cannot take a finding away."
    ),
    "borrowed": "conf_int, pvalues and the tests are those with borrowing. A moderate bias makes them err too often.",
    "leaning": (
        "conf_int, pvalues and the tests lean towards the external estimate where that is near, and are widened to "
        "hold the combined one. If the covariance type suits the data they keep their two-sided level under any bias, "
        "but a one-sided error of 2.5% can reach 4.6%, and a bias can cost a finding that the experiment has alone."
    ),
    "bounded": (
        "conf_int, pvalues and the tests hold their level only if the bias is within max_bias. They are centred on the "
        "best estimate under that bound, and widened to hold the combined estimate."
    ),
    "average": (
        "conf_int, pvalues and the tests hold their level on average over the coefficients, not for each one: a "
        "coefficient whose bias is unlike the others' can be missed far more often."
    ),
    "wald": "conf_int, pvalues and the tests are built from bse. They do not hold their level if there is a bias.",
}
ALONE = (
    "The experiment alone: intervals are for the causal coefficients, as far as the covariates were set at random.",
    "The observational sample alone: intervals are for the causal coefficients plus their bias. A coefficient that "
    "this sample cannot estimate is NaN.",
)
BALANCE = (
    "smd is the difference of the means over the root of the mean variance, and 'outside' the share of the source's "
    "rows beyond the experiment's range. Imbalance is not bias, but a borrowed estimate then rests on the model's "
    "form."
)


def estimand(results: Any) -> str:
    layout, names = results.layout, [results.layout.names[at] for at in results.treatment_columns]
    others = [term for term, at in layout.terms.items() if not {*at} & {*results.treatment_columns, layout.intercept}]
    model = "the given fits" if results.cov_type == GIVEN else f"a {layout.family} regression"
    return (
        f"The coefficient of {listed(names)} in {model} of {layout.outcome!r}"
        f"{f', given {listed(others, 20)}' if others else ''}, in the population that the experiment sampled. It is "
        "causal as far as the treatment was randomised. The external data serve to estimate it, and do not change it."
        + " With a link or an interaction it is a conditional effect; average_effect gives the marginal one."
        * (results.cov_type != GIVEN)
    )


def condition(posterior: bool) -> str:
    """What the borrowed estimate's error assumes."""
    return "the priors on the bias are right" if posterior else "there is no bias, and the weight is fixed"


def reading(posterior: bool, robust: bool) -> str:
    """How to read the tables."""
    error = (
        "With borrowing, std err includes the bias that the priors expect; at a moderate bias the true error is larger."
        if posterior
        else "With borrowing, std err leaves out any bias, and the choice of the weight."
    )
    unequal = " Both tables allow for unequal variances (HC2); bse and the weight do not." * robust
    return (
        f"{error} 'borrowed' is the share of the experiment's error that is replaced, and 'eff. rows' the size of a "
        f"plain experiment with the same std err.{unequal}"
    )


def conflicts(together: TestResult, tests: dict[Any, TestResult], method: str) -> list[str]:
    """What the tests in the table of sources say."""
    notes = [f"The conflict test of {label!r} is {test.reason}." for label, test in tests.items() if test.reason]
    if found := [label for label, test in tests.items() if test.pvalue < 0.05]:
        who = (
            f"The sources conflict ({together})"
            if len(tests) == 1
            else f"The experiment conflicts with {listed(found)}"
        )
        notes.append(f"{who}: some external coefficient is biased, or from another population.")
        if method in ("pooled", "observational"):
            notes[-1] += f" method={method!r} takes that bias at face value; do not rely on its estimates."
    elif not notes:
        notes.append("No source conflicts with the experiment, but a bias the size of its error would not show.")
    if len(tests) > 1 and not together.reason:
        notes[-1] += f" The p-value for all sources together is {pvalue(together.pvalue)}."
    return notes


def declarations(options: Options, names: tuple[str, ...], compared: np.ndarray) -> list[str]:
    declared = {at: bounds for at, bounds in options.bounds.items() if at in compared}
    groups = {
        "Declared unconfounded": [at for at, bounds in declared.items() if bounds == (0, 0)],
        "The bias is declared bounded for": [at for at, bounds in declared.items() if bounds != (0, 0)],
        "Observational estimates are ignored for": options.ignore,
        "Borrowing is restricted to": options.borrow or (),
    }
    return [f"{label}: {listed(names[at] for at in columns)}." for label, columns in groups.items() if columns]


def between_studies(deviations: Any) -> list[str]:
    varying = [f"{name} {value:.3g}" for name, value in deviations.items() if value > 0]
    text = f"The between-study standard deviations are estimated as {', '.join(varying[:6])}"
    return (
        [f"{text}{' and more' * (len(varying) > 6)}. The experiment counts as one more such study."] if varying else []
    )


def on_sources(design: Design, covered: Sequence[Coverage], padded: set[int]) -> list[str]:
    """How the sources differ in what they hold. Those that differ in the same way share a note."""
    names, kept, labels = design.layout.names, design.basis.kept, design.samples.labels
    found: dict[str, list[Any]] = {}
    for own in covered:
        if absent := listed(names[at] for at in np.delete(kept, own.recorded)):
            found.setdefault(
                f"does not record {absent}, and is compared with the experiment's fit without it. If its value is "
                "known there, such as 0 for a treatment that nobody had, add that column.",
                [],
            ).append(labels[own.sample])
        if fixed := listed(names[at] for at in kept[np.setdiff1d(own.recorded, own.estimated)]):
            found.setdefault(
                f"cannot estimate {fixed}, which has no variation of its own there and gains through the other "
                "coefficients.",
                [],
            ).append(labels[own.sample])
        if design.in_memory and shares_rows(design, own.sample, kept[own.estimated]):
            found.setdefault(
                "is not independent: rows of the experiment appear in the observational data too, which understates "
                "the conflict and the error with borrowing. Remove them, or use from_estimates with cross_covariance.",
                [],
            ).append(labels[own.sample])
    if padded:
        found[
            "has an arm or a level with no events, or with nothing else, and so no finite estimate. Half an event and "
            "half a non-event were added for each coefficient."
        ] = [labels[sample] for sample in sorted(padded)]
    return [f"{_subject(own)} {text}" for text, own in found.items()]


def on_shapes(likelihood: Likelihood, tests: dict[Any, TestResult]) -> list[str]:
    """What the last two columns of the table of sources mean."""
    if not tests:
        return []
    if likelihood.censored:
        what = "the course of the baseline hazard over the time that both were followed, whatever its level"
    elif likelihood.ordered:
        what = "the gaps between the thresholds"
    else:
        what = f"the family's {listed(likelihood.nuisance_names)}"
    differ = [label for label, test in tests.items() if test.pvalue < 0.05]
    note = f"'shape' is {what}. Predictions borrow it as far as the sources agree."
    if differ:
        note += f" There is evidence that it differs in {listed(differ)}."
    return [note + " Where its p-value is nan, there are too few events." * any(own.reason for own in tests.values())]


def overdispersion(dispersion: float, cov_type: str) -> str:
    return f"The outcome varies {dispersion:.1f} times as much as its family allows, so the fit uses {cov_type}."


def on_range(design: Design, limits: Range, set_aside: np.ndarray) -> str:
    names = [design.layout.names[at] for at in limits.watched[np.isfinite(limits.low).any(axis=0)]]
    return (
        f"{set_aside.sum():,} external rows were set aside: they lie beyond the experiment's range of {listed(names)}, "
        "and do not follow the regression of the other rows. results.observational has all rows; trim=False uses them."
    )


def on_score(design: Design) -> str:
    layout = design.layout
    if not isinstance(layout, ScoredLayout):
        return "The prognostic score is left out, since it is a linear function of the model's own columns."
    assert layout.score is not None
    return (
        f"{SCORE} comes from {type(layout.score.learners[0]).__name__}, trained on the external rows and reading "
        f"{listed((layout.names[at] for at in layout.reads), 20)}. It cannot bias a randomised comparison. "
        "Coefficients are conditional on it; average_effect gives the effect in the whole population."
    )


def _subject(labels: list[Any]) -> str:
    return f"The {labels[0]} sample" if len(labels) == 1 else f"Each of {listed(labels)}"
