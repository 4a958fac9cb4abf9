"""What a family learns from all rows before any fit: an ordinal outcome's median, and a baseline hazard's pieces."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np

from causalstats.data.design import Design
from causalstats.data.rows import Rows
from causalstats.likelihoods.ordinal import Ordinal
from causalstats.likelihoods.survival import Survival


def adapted(design: Design) -> Design:
    """The design with such a family. Sampling weights have no say, so that their last digits cannot move a piece."""
    likelihood, layout = design.likelihood, design.layout
    # An experiment must be fitted as well as it would be alone, however many rows stand beside it.
    apart = design.samples.kind == "source"
    if isinstance(likelihood, Ordinal):
        counts = partial(_class_counts, len(layout.classes), apart)
        likelihood = likelihood.for_counts(design.reduce(counts, operator.add))
    elif isinstance(likelihood, Survival):
        likelihood = likelihood.for_events(*design.reduce(partial(_event_times, apart), _merged), len(design.samples))
        summarise = partial(_totals, likelihood, len(design.samples))
        totals, time = design.reduce(summarise, lambda *both: tuple(map(np.add, *both, strict=True)))
        hazards, events = likelihood.at_best(totals.sum(axis=1, keepdims=True)), totals[0]
        reference, censors = hazards.nuisance[0] * (time or 1.0) / events.sum(), events.sum() < design.nobs
        likelihood = likelihood.with_settings({"reference": reference, "censors": censors})
        design = design.mapped(
            partial(_completed, hazards, events if apart else events.sum(axis=0) + 0 * events, events)
        )
    else:
        return design
    return replace(design, layout=layout.with_outcome(likelihood, layout.classes))


def _class_counts(classes: int, first_only: bool, rows: Rows) -> np.ndarray:
    return np.bincount(rows.endog.astype(np.intp), rows.frequencies_at() * ~(first_only & (rows.sample > 0)), classes)


def _event_times(apart: bool, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    assert rows.follow_up is not None
    events = rows.follow_up[:, 1] > 0
    sets = np.arange(1 + apart)[:, None] == (apart & (rows.sample[events] > 0))
    return _merged((rows.follow_up[events, 0], sets * rows.frequencies_at(events)))


def _merged(*parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times in order, and the number of each set's events there."""
    times, counts = map(np.hstack, zip(*parts, strict=True))
    distinct, numbers = np.unique(times, return_inverse=True)
    return distinct, np.array([np.bincount(numbers, own, len(distinct)) for own in counts])


def _totals(likelihood: Survival, samples: int, rows: Rows) -> tuple[np.ndarray, float]:
    """Each sample's events and exposure, and the time at risk."""
    assert rows.follow_up is not None
    counts, eta = rows.frequencies_at(), np.zeros((len(rows), 1))
    return likelihood.totals(eta, rows.outcome(likelihood), counts, samples), counts @ rows.follow_up[:, 0]


def _completed(hazards: Survival, common: np.ndarray, own: np.ndarray, rows: Rows) -> Rows:
    y = rows.outcome(hazards)
    cells = rows.sample, y[:, 1].astype(np.intp)
    return replace(rows, endog=hazards.score(y), ties=np.maximum(np.column_stack([common[cells], own[cells]]), 1.0))
