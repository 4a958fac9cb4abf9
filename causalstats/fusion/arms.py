"""The experiment's rows as they would be under each arm, and their subgroups."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Layout, categories, frames, limits
from causalstats.exceptions import DataError, OptionError, listed
from causalstats.fusion import treatment
from causalstats.fusion.prognostic import ScoredLayout
from causalstats.fusion.replicates import FusionRefit

_MOST_CELLS = 200


@dataclass(frozen=True, eq=False)
class Arms:
    """Attributes
    ----------
    name, values : the treatment's column in the data, and its arms
    by, groups : the columns that make the subgroups, and each subgroup's values; one empty tuple if there are none
    arm, group : (rows,) each row's numbers among those; a row whose subgroup is missing has -1
    exog : for each arm, the model's columns (rows, columns) had every row been given it
    offset, removed : (rows,) what joins the linear predictor, and how much of that has left the rows' outcome
    exposure : (rows,) what the outcome is a rate of, in place of an offset; or 1
    layout : names the contrasts
    """

    name: str
    values: tuple[Any, ...]
    reference: int
    by: tuple[str, ...]
    groups: tuple[tuple[Any, ...], ...]
    arm: np.ndarray
    group: np.ndarray
    exog: list[np.ndarray]
    offset: np.ndarray
    removed: np.ndarray
    exposure: np.ndarray
    model: Layout

    @classmethod
    def of(cls, fit: FusionRefit, default: tuple[int, ...], name: Any, by: Any, reference: Any) -> Arms:
        rows, layout = fit.experiment, fit.design.layout
        model = layout.unscored if isinstance(layout, ScoredLayout) else layout
        name, exog = _variable(model, default, name), np.asarray(rows.exog, dtype=float)
        if isinstance(layout, ScoredLayout) and treatment.reading(model, [name]) & set(layout.reads):
            raise OptionError(f"The prognostic score reads {name!r}; build the model with treatment={name!r}.")
        if model.encoder is None:
            frame = pd.DataFrame(exog[:, : len(model.names)], columns=model.names)
        else:
            frame = fit.table.frame(rows)
        inputs = pd.DataFrame(
            {
                own: frames.pick(frame, own, "The experiment")
                for own in (model.encoder.variables if model.encoder else model.names)
            }
        )
        arm, values = _coded(inputs[name], model.encoder.levels.get(name) if model.encoder else None)
        if len(values) > treatment.MOST_ARMS or (arm < 0).any():
            raise OptionError(
                f"{name!r} has {len(values):,} values, or missing ones. An average effect compares up to "
                f"{treatment.MOST_ARMS} arms; for a dose, read its coefficient or group it."
            )
        limits.enforce(
            exog.size * len(values),
            limits.GATHERED_CELLS,
            "The experiment's rows times its columns and arms",
            "Use fewer.",
        )
        under = []
        for first in np.unique(arm, return_index=True)[1]:
            under.append(exog.copy())
            if model.encoder is None:
                under[-1][:, model.names.index(name)] = inputs[name].iloc[first]
            else:
                given = inputs[name].array.take(np.full(len(arm), first))
                under[-1][:, : len(model.names)] = model.encode(inputs.assign(**{name: given}))[0]
        by, groups, group = _subgroups(by, frame, name, rows.positions, fit.table.data)
        if len(groups) * len(values) > _MOST_CELLS:
            raise OptionError(f"by= gives {len(groups):,} subgroups; group a continuous column first, as with pd.qcut.")
        offset = _offset(fit)
        removed = offset if rows.offset is None else np.zeros(len(rows))
        exposure = np.ones(len(rows))
        if "exposure" in layout.offsets and not layout.likelihood.censored:
            offset, exposure = np.zeros(len(rows)), np.exp(offset)
        start = _reference(values, reference, under, sorted(treatment.reading(model, [name])))
        return cls(name, values, start, by, groups, arm, group, under, offset, removed, exposure, model)

    @cached_property
    def members(self) -> np.ndarray:
        """(rows, groups)"""
        return 1.0 * (self.group[:, None] == np.arange(len(self.groups)))

    @cached_property
    def cell(self) -> np.ndarray:
        return np.where(self.group < 0, -1, self.group * len(self.values) + self.arm)

    @cached_property
    def pairs(self) -> np.ndarray:
        """(2, contrasts): the cell of each contrast, and that of its reference."""
        cells = np.arange(len(self.groups) * len(self.values)).reshape(len(self.groups), -1)
        return np.array(
            [
                np.delete(cells, self.reference, axis=1).ravel(),
                np.repeat(cells[:, self.reference], len(self.values) - 1),
            ]
        )

    @property
    def layout(self) -> Layout:
        names = []
        for group, arm in zip(*np.divmod(self.pairs[0], len(self.values)), strict=True):
            within = "".join(f":{name}[{value}]" for name, value in zip(self.by, self.groups[group], strict=True))
            names.append(f"{self.name}[{self.values[arm]} vs {self.values[self.reference]}]{within}")
        terms: dict[str, tuple[int, ...]] = {name: (at,) for at, name in enumerate(names)}
        return replace(
            self.model, names=tuple(names), terms=terms, intercept=None, labelled=True, encoder=None, offsets={}
        )

    @property
    def notes(self) -> tuple[str, ...]:
        missing = np.count_nonzero(self.group < 0)
        return (f"{missing} rows of the experiment have no {listed(self.by)}, and are in no subgroup.",) * bool(missing)


def _variable(model: Layout, default: tuple[int, ...], given: Any) -> str:
    """The data's column that the user means by a name, a term or a position."""
    if model.encoder is not None and isinstance(given, str) and given in model.encoder.variables:
        return given
    names = treatment.variables(model, default if given is None else model.positions(given, "treatment"))
    if len(names) != 1:
        raise OptionError(f"The treatment must be one column of the data, and this reads {listed(names) or 'none'}.")
    return names[0]


def _coded(column: pd.Series, levels: list[Any] | None = None) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each row's number among the values that occur, which are in the model's order or else in their own."""
    labels = categories.as_labels(column).cat.remove_unused_categories()
    if levels is not None and set(levels) >= set(labels.cat.categories):
        labels = labels.cat.reorder_categories([level for level in levels if level in labels.cat.categories])
    values = labels.cat.categories.tolist()
    whole = all(isinstance(value, float) and value.is_integer() for value in values)
    return labels.cat.codes.to_numpy(int), tuple(map(int, values) if whole else values)


def _reference(values: tuple[Any, ...], given: Any, exog: list[np.ndarray], columns: list[int]) -> int:
    """The arm that was asked for, or that the model's coding has as its reference, or the first."""
    if given is None:
        return next((at for at, own in enumerate(exog) if not own[:, columns].any()), 0)
    if not pd.api.types.is_hashable(given) or given not in values:
        raise OptionError(f"reference={given!r} is not an arm; the arms are {listed(values, 20)}.")
    return values.index(given)


def _subgroups(
    by: Any, frame: pd.DataFrame, treated: str, positions: Any, data: Any
) -> tuple[tuple[str, ...], tuple[tuple[Any, ...], ...], np.ndarray]:
    if by is None:
        return (), ((),), np.zeros(len(frame), dtype=int)
    if isinstance(by, str) or (
        isinstance(by, list | tuple) and 0 < len(by) < len(frame) and all(isinstance(own, str) for own in by)
    ):
        columns = {name: frames.pick(frame, name, "The experiment") for name in ([by] if isinstance(by, str) else by)}
    elif frames.library(data) == "dask":
        raise DataError("With a Dask DataFrame, by= must name a column.")
    else:
        vector = frames.as_vector(by, "by", len(data), frames.own_index(data))
        columns = {"group" if getattr(by, "name", None) is None else str(by.name): vector.iloc[positions]}
    if treated in columns:
        raise OptionError(f"by={treated!r} is the treatment itself; subgroups must come from baseline columns.")
    codes, values = zip(*map(_coded, columns.values()), strict=True)
    known, group = np.min(codes, axis=0) >= 0, np.full(len(frame), -1)
    if not known.any():
        raise DataError(f"{listed(columns)} is missing in every row of the experiment.")
    found, inverse = np.unique(np.column_stack(codes)[known], axis=0, return_inverse=True)
    group[known] = inverse.ravel()
    labels = [[str(value) if isinstance(value, pd.Interval) else value for value in own] for own in values]
    return tuple(columns), tuple(tuple(own[at] for own, at in zip(labels, row, strict=True)) for row in found), group


def _offset(fit: FusionRefit) -> np.ndarray:
    design, rows = fit.design, fit.experiment
    if rows.offset is not None or design.offset is None:
        return np.zeros(len(rows)) if rows.offset is None else rows.offset
    whole = design.rows.take(design.rows.sample == 0)
    offset = design.offset[: len(whole)]
    return offset if len(rows) == len(whole) else np.repeat(offset, whole.frequencies_at().astype(np.intp))
