"""Half events, which keep a fit finite where an arm has none."""

from dataclasses import replace
from functools import partial

import numpy as np

from causalstats.data import Design, Rows
from causalstats.exceptions import SeparationError
from causalstats.fusion.folds import EXPERIMENT
from causalstats.inference.regression import Regression, bread_root
from causalstats.likelihoods import Likelihood
from causalstats.likelihoods.survival import Survival


def may_mend(likelihood: Likelihood, error: Exception) -> bool:
    """Whether a fit may have failed for want of events, without which a family's other parameters mean nothing."""
    if isinstance(error, SeparationError):
        return likelihood.dispersion != "estimated"
    return (likelihood.censored or bool(likelihood.nuisance_names)) and not likelihood.leaves_range


def padded(design: Design, weights: np.ndarray, columns: np.ndarray) -> Design:
    """Add half an event and half a non-event for each coefficient, spread over the rows by their leverage.

    For arms without covariates, this is the usual half in every cell of the table. The two ends of an ordinal outcome
    stand for the event and the non-event. Only the samples that have weight are kept.
    """
    root, outcomes = bread_root(design, columns, weights), _ends(design)

    def pad(rows: Rows) -> Rows:
        rows = rows.take(weights[rows.sample] > 0)
        counts = rows.frequencies_at()
        halves = counts * np.sum((design.basis.standardise(rows, columns=columns) @ root) ** 2, axis=1) / 2
        added = [replace(_with_outcome(design, rows, outcome), frequencies=halves) for outcome in outcomes]
        return Rows.stack([replace(rows, frequencies=counts), *added])

    return replace(design.mapped(pad), used=()).on_basis_of(design)


def sorts_outcomes(design: Design, columns: np.ndarray, fit: Regression) -> bool:
    """Whether the experiment's fit tells every event from every non-event, as when a column gives the outcome away."""
    if design.likelihood.censored:
        return False
    read = partial(_extremes, design, columns, fit.coefficients[0], _ends(design))
    others, non_events, events = design.reduce(read, lambda *both: np.max(both, axis=0))
    return bool(not others and -events > non_events + 1e-6)


def _ends(design: Design) -> np.ndarray:
    """The outcome of a non-event, and that of an event."""
    if design.likelihood.needs_level:
        return np.array([0.0, 1.0 if design.likelihood.censored else len(design.layout.classes) - 1])
    return design.reduce(lambda rows: np.unique(rows.endog)[:2], lambda *both: np.union1d(*both)[:2])


def _with_outcome(design: Design, rows: Rows, outcome: float) -> Rows:
    if not isinstance(likelihood := design.likelihood, Survival):
        return replace(rows, endog=np.full(len(rows), outcome))
    assert rows.follow_up is not None
    # An event can only happen where the baseline has a hazard, so a row ends with the last piece that it completed.
    times = likelihood.ends[np.maximum(np.searchsorted(likelihood.ends, rows.follow_up[:, 0], "right") - 1, 0)]
    return replace(rows, follow_up=np.column_stack([times, np.full(len(rows), outcome)]))


def _extremes(
    design: Design, columns: np.ndarray, coefficients: np.ndarray, ends: np.ndarray, rows: Rows
) -> np.ndarray:
    """Whether any outcome is neither end, the non-events' greatest linear predictor, and minus the events' least."""
    rows = rows.take(rows.sample == EXPERIMENT)
    eta, (low, high) = design.basis.standardise(rows, columns=columns) @ coefficients, rows.endog == ends[:, None]
    return np.array([(~low & ~high).any(), eta[low].max(initial=-np.inf), -eta[high].min(initial=np.inf)])
