"""What the summary says in words."""

from typing import Any

import numpy as np

from causalstats.exceptions import listed
from causalstats.fusion.options import Options
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.hypothesis import TestResult

_KINDS = {
    "none": "no bias",
    "dense": "a bias spread over all coefficients",
    "factor": "a bias along the covariates' common factors",
    "sparse": "a bias in a few coefficients",
}
_GUARANTEES = {
    "valid": (
        "Intervals and p-values hold their level for each coefficient whatever the confounding. They come from the "
        "experiment's own test, leaning towards the observational estimate where that is near, and are widened to hold "
        "the combined estimate; they are not coef +/- 2 std err."
    ),
    "bounded": (
        "Intervals and p-values hold their level only if the observational bias is within the stated max_bias. They "
        "are centred on the best estimate under that bound, and widened to hold the combined estimate."
    ),
    "average": (
        "Intervals cover at about their level on average over the coefficients, not for each one: a coefficient whose "
        "bias is unlike the others' can be missed far more often."
    ),
    "wald": "Intervals are built from std err. They do not hold their level if the observational sample is biased.",
}
_FEW_CLUSTERS = 20


def guarantee(method: str, interval: str) -> str:
    """What the intervals promise, and what the standard errors measure."""
    if method == "interventional" and interval != "bounded":
        return "This is the experiment's own fit. Its intervals hold whatever the confounding in the other sample."
    if method == "adaptive":
        errors = (
            "std err is the posterior one: the root of the expected squared error, bias included, on average over "
            "the priors. At a moderate bias the true error is larger, and the extra rows fewer, so do not reuse it."
        )
    else:
        errors = (
            "std err is the sampling error with the weight held fixed; it leaves out bias and the choice of weight."
        )
    return f"{_GUARANTEES[interval]} {errors}"


def findings(conflict: TestResult, method: str, kinds: dict[str, float], intercept: float | None) -> list[str]:
    """Whether the sources agree, and which kinds of bias the data support."""
    if np.isnan(conflict.pvalue):
        notes = [f"The conflict test is {conflict.reason}."]
    elif conflict.pvalue < 0.05:
        notes = [f"The sources conflict ({conflict}): the observational sample is biased, or from another population."]
        if method in ("pooled", "observational"):
            notes[0] += f" method={method!r} takes that bias at face value; do not rely on its estimates."
    else:
        notes = [f"No conflict is seen ({conflict}), but a bias the size of the experiment's error would not show."]
    if kinds:
        ranked = sorted(kinds, key=lambda kind: -kinds[kind])
        shown = ", ".join(f"{_KINDS[kind]} {kinds[kind]:.0%}" for kind in ranked if kinds[kind] >= 0.005)
        own = "" if intercept is None else f" Apart from that, a bias in the intercept {intercept:.0%}."
        notes.append(f"Posterior probabilities: {shown}.{own}")
    return notes


def assumptions(options: Options, names: tuple[str, ...], compared: np.ndarray, experiment: Any) -> list[str]:
    """What the user declared, and what limits the experiment's own inference."""
    declared = {at: bounds for at, bounds in options.bounds.items() if at in compared}
    groups = {
        "Declared unconfounded": [at for at, bounds in declared.items() if bounds == (0, 0)],
        "The bias is declared bounded for": [at for at, bounds in declared.items() if bounds != (0, 0)],
        "Observational estimates are ignored for": options.ignore,
        "Borrowing is restricted to": options.borrow or (),
    }
    notes = [f"{label}: {listed(names[at] for at in columns)}." for label, columns in groups.items() if columns]
    if experiment.cov_type in CLUSTERED and experiment.df < _FEW_CLUSTERS - 1:
        notes.append(f"The experiment has only {experiment.df + 1:.0f} clusters, so intervals may be too short.")
    return notes
