"""Which term is the treatment, what its arms are, and which columns a prognostic score must not read."""

import operator
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Design, Layout, Rows, frames
from causalstats.data.terms import term_name, variables_of
from causalstats.fusion.folds import experiment_rows
from causalstats.fusion.measures import class_scores

MOST_ARMS = 20
_FEW_VALUES = 5


def find(layout: Layout, declared: Any = None, fixed: Collection[int] = ()) -> tuple[int, ...]:
    """The treatment's columns: those declared, or the first term that is ``fixed`` outside the experiment, as it is
    among external controls, or else the first term.
    """
    if columns := layout.positions(declared, "treatment", whole_terms=True):
        return tuple(columns)
    terms = _terms(layout)
    return next((columns for columns in terms if set(columns) <= set(fixed)), terms[0] if terms else (0,))


def fixed_outside(design: Design) -> set[int]:
    """The columns that every external source records, and that vary in none of them."""
    absent = {at for own in design.absent.values() for at in own}
    return set(np.flatnonzero(~design.moments.root[1:, :, :-1].any(axis=(0, 1))).tolist()) - absent


def withheld(design: Design, treatment: tuple[int, ...], declared: bool) -> set[int]:
    """The columns that may tell a row's arm. A score that read one would take up part of the effect.

    If the treatment was not declared, every term that could be it is left out.
    """
    layout, exog, fixed = design.layout, experiment_rows(design).exog, fixed_outside(design)
    terms, candidates = _terms(layout), [treatment]
    for columns in () if declared else terms[: terms.index(treatment)] if set(treatment) <= fixed else terms:
        if all(len(pd.unique(exog[:, at])) <= _FEW_VALUES for at in columns):
            candidates.append(columns)
    found = fixed | reading(layout, variables(layout, [at for columns in candidates for at in columns]))
    for columns in candidates:  # A product with the treatment that was made by hand is constant in one arm.
        arms = np.unique(exog[:, columns], axis=0, return_inverse=True)[1].ravel()
        for arm in np.flatnonzero(np.bincount(arms) > _FEW_VALUES) if arms.max() < MOST_ARMS else ():
            found.update(np.flatnonzero(np.ptp(exog[arms == arm], axis=0) == 0).tolist())
    return found


def variables(layout: Layout, columns: Collection[int]) -> list[str]:
    """The data's columns that some of the model's are made from."""
    return list(dict.fromkeys(name for own, names in _made_from(layout) if set(own) & set(columns) for name in names))


def reading(layout: Layout, names: Collection[str]) -> set[int]:
    """The model's columns that are made from any of the data's of these names."""
    return {at for own, read in _made_from(layout) if set(read) & set(names) for at in own}


@dataclass(frozen=True, eq=False)
class ExperimentTable:
    """The user's table for the experiment, and the parts of the design that was read from it."""

    data: Any
    parts: tuple[Any, ...]

    def frame(self, rows: Rows) -> pd.DataFrame:
        """For the experiment's ``rows``, which are ``experiment_rows`` or their expansion."""
        if frames.library(self.data) != "dask":
            return frames.as_frame(self.data, "The experiment").iloc[rows.positions]
        import dask

        tables = dask.compute(*self.data.to_delayed())
        parts = dask.compute(*self.parts[: len(tables)], traverse=False)
        parts = [part.expanded() for part in parts] if len(rows) > sum(map(len, parts)) else parts
        return pd.concat([own.iloc[part.positions] for own, part in zip(tables, parts, strict=True)])


def arm_counts(design: Design, treatment: tuple[int, ...], table: ExperimentTable) -> pd.DataFrame:
    """See ``FusionResults.counts``."""
    layout, rows, names = design.layout, experiment_rows(design), variables(design.layout, treatment)
    arms, firsts = np.unique(rows.exog[:, treatment], axis=0, return_index=True)
    if len(arms) > MOST_ARMS:
        arms, labels = arms[:0], []
    elif layout.encoder is None:
        labels = [", ".join(f"{name} = {value:g}" for name, value in zip(names, arm, strict=True)) for arm in arms]
    else:
        frame = table.frame(rows).iloc[firsts]
        values = zip(*(frames.pick(frame, name, "The experiment") for name in names), strict=True)
        labels = [", ".join(f"{name} = {value}" for name, value in zip(names, own, strict=True)) for own in values]
    count, weight, total = design.reduce(partial(_sum_by_arm, design, treatment, arms), operator.add)
    sample, arm = np.nonzero(count)
    found = {
        "source": [design.samples.labels[at] for at in sample],
        "arm": [[*labels, "other" if labels else "all"][at] for at in arm],
        "rows": count[sample, arm].round().astype(int),
        "mean_outcome": total[sample, arm] / weight[sample, arm],
    }
    return pd.DataFrame(found)


def _terms(layout: Layout) -> list[tuple[int, ...]]:
    return [columns for columns in layout.terms.values() if columns != (layout.intercept,)]


def _made_from(layout: Layout) -> list[tuple[tuple[int, ...], list[str]]]:
    """Each term's columns, and the names of the data's columns that it reads."""
    if (encoder := layout.encoder) is None:
        return [((at,), [name]) for at, name in enumerate(layout.names)]
    return [
        (
            layout.terms.get(term_name(term), ()),
            [name for piece in term for name in variables_of(piece, encoder.variables)],
        )
        for term in encoder.terms
    ]


def _sum_by_arm(design: Design, treatment: tuple[int, ...], arms: np.ndarray, rows: Rows) -> np.ndarray:
    """(3, samples, arms + 1): the rows, their weight and their weighted outcome. The last arm holds all others."""
    arm, values, samples = np.full(len(rows), len(arms)), rows.exog[:, treatment], len(design.samples)
    for number, own in enumerate(arms):
        arm[(values == own).all(axis=1)] = number
    unrecorded = [sample for sample, columns in design.absent.items() if set(columns) & set(treatment)]
    arm[np.isin(rows.sample, unrecorded)] = len(arms)
    outcome = rows.endog if rows.follow_up is None else rows.follow_up[:, 1]
    if design.likelihood.ordered:
        outcome = class_scores(design.layout.classes).values[outcome.astype(np.intp)]
    cells, weights = rows.sample.astype(int) * (len(arms) + 1) + arm, rows.weights_at()
    sums = [
        np.bincount(cells, own, samples * (len(arms) + 1))
        for own in (rows.frequencies_at(), weights, weights * outcome)
    ]
    return np.reshape(sums, (3, samples, -1))
