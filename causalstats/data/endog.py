"""The outcome as people write it, in one column or two, turned into numbers."""

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import categories, columns, frames, limits
from causalstats.data.expressions import expression, unaliased
from causalstats.data.terms import Piece, Term, term_name
from causalstats.exceptions import DataError, OptionError, listed
from causalstats.likelihoods import Likelihood

_GROUPED = "For a grouped binomial, write 'cases + controls ~ x', or pass those two columns as the outcome."
_CENSORED = "Write 'Surv(time, event) ~ x', or pass those two columns as the outcome."


@dataclass(frozen=True)
class Outcome:
    """The left of a formula: one piece; a time and perhaps an event; or the numbers of events and of non-events."""

    name: str
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, terms: Sequence[Term], family: Likelihood, available: Collection[str]) -> Outcome:
        name, pieces = " + ".join(map(term_name, terms)), tuple(term[0] for term in terms)
        if len(terms) > 2 or any(len(term) > 1 or term[0][1] == "literal" for term in terms):
            raise DataError(
                "The formula must have one outcome; put a name with spaces in `backticks`, and arithmetic in I(). "
                + _GROUPED * family.binary
            )
        call = expression(name).outer_call if len(pieces) == 1 and pieces[0][1] == "python" else None
        function = ast.unparse(call.func) if call else ""
        if function == "Surv" and not family.censored:
            raise OptionError(f"The outcome {name!r} is a time to an event, which needs family='survival'.")
        if function != "Surv" and family.censored:
            raise DataError(f"family={family.name!r} needs a time and an event, not {name!r}. {_CENSORED}")
        if call and function in ("Surv", "cbind"):
            arguments = _time_and_event(call, name) if function == "Surv" else call.args
            pieces = tuple(_piece(own, available) for own in arguments)
        if not family.censored:
            _refuse_columns(len(pieces), name, family)
        return cls(name, pieces)


@dataclass(frozen=True, eq=False)
class Coded:
    """An outcome as numbers.

    Attributes
    ----------
    values : (rows,) the number, the class, the event, or a group's share of events
    classes : the labels that the values stand for; (non-event, event) for a binary outcome
    follow_up, counts : (rows, 2) or None; a time and an event, and a group's numbers of events and of non-events
    """

    values: np.ndarray
    classes: tuple[Any, ...] = ()
    follow_up: np.ndarray | None = None
    counts: np.ndarray | None = None

    def take(self, rows: slice) -> Coded:
        arrays: dict[str, Any] = {name: own[rows] for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return replace(self, **arrays)


def as_columns(endog: Any, family: Likelihood, rows: int, index: pd.Index | None) -> list[pd.Series]:
    """An outcome that was given as a vector, or as two in a matrix, a table or a tuple."""
    by_rows = isinstance(endog, list) and len(endog) == rows > 2 and isinstance(endog[0], list | tuple)
    vectors = frames.split(np.array(endog) if by_rows and (family.binary or family.censored) else endog, "y")
    if not family.censored:
        _refuse_columns(len(vectors), "y", family)
    elif len(vectors) != 2:
        raise DataError(
            f"family={family.name!r} needs an outcome of two columns, a time and an event, and not {len(vectors)}. "
            + ("If no time is censored, make every event 1." if len(vectors) < 2 else "Entry times are not supported.")
        )
    roles = ("time", "event") if family.censored else ("events", "non-events") if len(vectors) == 2 else ("y",)
    return [frames.as_vector(vector, role, rows, index) for vector, role in zip(vectors, roles, strict=True)]


def name_of(given: Sequence[pd.Series], family: Likelihood) -> str:
    """What a formula would call the outcome."""
    names = [str(column.name) for column in given]
    return f"Surv({', '.join(names)})" if family.censored else " + ".join(names)


def coded(given: Sequence[pd.Series], family: Likelihood, declared: bool = False, classes: Any = None) -> Coded:
    """The outcome from its complete columns.

    ``declared`` says that the user gave it a categorical dtype. With ``classes``, these are only some of the rows.
    """
    if family.censored:
        time, events = _times(given[0]), _events(given[1]) if len(given) > 1 else np.ones(len(given[0]))
        found = Coded(events, follow_up=np.column_stack([time, events]))
    elif len(given) == 2:
        counts = np.column_stack([_counts(column, given) for column in given])
        found = Coded(counts[:, 0] / counts.sum(axis=1), (0, 1), counts=counts)
    else:
        found = _single(given[0], family, declared, classes)
    if classes is None and (family.censored or family.binary) and not found.values.any() and len(found.classes) != 1:
        raise DataError(
            f"The outcome {given[-1 if family.censored else 0].name!r} is constant: there are no events at all. "
            "Check that an event is coded as 1 or True, and that the rows with events were not dropped."
        )
    return found


def empty_groups(given: Sequence[pd.Series], family: Likelihood) -> np.ndarray | None:
    """A mask of a grouped outcome's rows that have no trials, or None if there is none."""
    if len(given) < 2 or family.censored:
        return None
    empty = np.logical_and(*(columns.numbers(column, _GROUPED) == 0 for column in given))
    return empty if empty.any() else None


def _refuse_columns(count: int, name: str, family: Likelihood) -> None:
    if not 0 < count <= 1 + family.binary:
        raise DataError(
            f"The outcome {name!r} has {count} columns, but family={family.name!r} needs one outcome. Write a sum as "
            "I(a + b). Two columns are events and non-events for family='binomial', or a time and an event for "
            "family='survival'."
        )


def _time_and_event(call: ast.Call, name: str) -> list[ast.expr]:
    """The arguments of R's ``Surv``, for right-censored times."""
    named = {own.arg: own.value for own in call.keywords}
    kind = named.pop("type", ast.Constant("right"))
    if "time2" in named or len(call.args) + len(named) > 2 or getattr(kind, "value", None) != "right":
        raise DataError(
            f"{name!r} is not supported: times must be censored on the right and start at 0, without entry times or "
            f"intervals. {_CENSORED}"
        )
    arguments = list(call.args)
    for position, keyword in enumerate(("time", "event")):
        if keyword in named and position <= len(arguments):
            arguments.insert(position, named.pop(keyword))
    if named or not arguments:
        raise DataError(f"The arguments of {name!r} must be a time and an event. {_CENSORED}")
    return arguments


def _piece(argument: ast.expr, available: Collection[str]) -> Piece:
    """A column such as ``os.time``, as R's data sets have, needs no backticks here."""
    code = ast.unparse(argument)
    if isinstance(argument, ast.Name) or code in available:
        return unaliased(code, "{}"), "lookup"
    code = re.sub(
        r"""'[^']*'|"[^"]*"|\w+(\.\w+)+""", lambda own: f"`{own[0]}`" if own[0] in available else own[0], code
    )
    return unaliased(code, "`{}`"), "python"


def _times(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM":
        raise DataError(
            f"The time {column.name!r} holds dates or durations, whose unit is ambiguous. Convert it to the time since "
            "entry as a number, as with (end - start).dt.days."
        )
    time = columns.numbers(column, "The time comes first, and the event second.")
    if (negative := time[time < 0]).size:
        raise DataError(
            f"The time {column.name!r} has the negative value {negative[0]:g}. Measure it from each row's entry, and "
            "set codes for missing values to NaN."
        )
    return time


def _events(column: pd.Series) -> np.ndarray:
    values = np.asarray(columns.tidy(column))
    if not np.isin(values, (0, 1)).all():
        found = pd.factorize(values, sort=True)[1].tolist()
        found = [int(own) if isinstance(own, float) and own.is_integer() else own for own in found]
        raise DataError(
            f"The event {column.name!r}, which comes after the time, has the values {listed(found, 5)}, so it is not "
            "clear which are events. Code an event as 1 or True and a censored time as 0 or False, as in "
            f"Surv(time, {column.name} == {found[-1]!r})."
        )
    return values.astype(float)


def _counts(column: pd.Series, both: Sequence[pd.Series]) -> np.ndarray:
    values = columns.numbers(column, _GROUPED)
    whole = np.round(values)
    if (wrong := values[(whole < 0) | (np.abs(values - whole) > 1e-6 * np.maximum(whole, 1))]).size:
        cause = "there are more events than trials" if wrong[0] < 0 and column is both[1] else "it is not a count"
        raise DataError(
            f"{column.name!r} has the value {wrong[0]:g}, so {cause}. The outcome's two columns must count each "
            f"group's events ({both[0].name!r}) and its non-events; correct those rows, or set them to NaN."
        )
    limits.enforce(int(whole.sum()), 2**52, f"The total of {column.name!r}", "Is it a count?")
    return whole


def _single(column: pd.Series, family: Likelihood, declared: bool, classes: Any) -> Coded:
    name, column = str(column.name), columns.tidy(column)
    is_label = categories.is_factor(column) or column.dtype.kind == "b"
    if family.ordered:
        _refuse_unordered(column)
    if family.ordered or family.labels == "always" or (family.labels == "sometimes" and is_label):
        column = categories.as_labels(column)
        if whole := classes is None:
            found = categories.used(column)
            limits.enforce(len(found), limits.CLASSES, f"The number of classes in {name!r}", "Is it continuous?")
            categories.refuse_ambiguous(found, name, declared)
            classes = tuple(found.tolist())
        values = categories.places(column, classes, name).astype(float)[column.array.codes]
        return Coded(values, family.check(values, name, classes) if whole else classes)
    values = columns.numbers(column, "For a categorical outcome use family='binomial', 'ordinal' or 'multinomial'.")
    columns.refuse_infinite(values, name)
    if family.binary and (shares := values[(values > 0) & (values < 1)]).size and values.max() <= 1:
        raise DataError(
            f"The outcome {name!r} has the value {shares[0]:g}, a proportion, which does not say how many trials there "
            f"were. Code single trials as 0/1. {_GROUPED} With n trials, they are {name} * n and (1 - {name}) * n."
        )
    return Coded(values, family.check(values, name, ()))


def _refuse_unordered(column: pd.Series) -> None:
    if categories.is_factor(column):
        known, holds = column.dtype.ordered, f"the labels {listed(categories.used(column), 5)}"
    else:
        known, holds = not np.any(columns.numbers(column) % 1), "fractions"
    if not known:
        raise DataError(
            f"The ordinal outcome {column.name!r} has {holds}, with no declared order of classes. Declare it, as with "
            "pd.Categorical(values, categories=[lowest, ..., highest], ordered=True) or a polars Enum, or code it "
            "as whole numbers."
        )
