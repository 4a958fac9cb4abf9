"""The functions that a formula can call: the caller's own, and then formulaic's."""

import builtins
import copy
import pickle
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from scipy import special

from causalstats.data import columns, frames, limits
from causalstats.data.evaluation import factor
from causalstats.data.expressions import Expression
from causalstats.exceptions import DataError

BUILT_IN = {**TRANSFORMS, "C": factor, "pd": pd}
"""What a formula can use without the caller defining it."""
CORRECTED = {"exp10": special.exp10}
"""Where formulaic's function is not what its name says: its ``exp10(x)`` is ``x ** 10``."""
_LONGEST_CONSTANT = 200


class MissingInput(DataError):
    """A transform that learns was given missing values; ``rows`` masks them among the rows that are kept."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this, which a formula may refer to."""
    frame = sys._getframe(2)
    return ChainMap(frame.f_locals, frame.f_globals)


def borrow(
    code: Sequence[Expression], available: Collection[str], scope: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, str]]:
    """The caller's constants and functions that the code refers to, and the built-in names that mean something else.

    A name is a column first, then the caller's, and only then built in.
    """
    read = {name for item in code for name in item.variables.values()}
    called = {name for item in code for name in item.called}
    names = sorted({name for item in code for name in item.names} - (set(available) - called))
    borrowed = {name: scope[name] for name in names if name in scope and _is_callers(name, scope[name], name in read)}
    constants = {name: value for name, value in borrowed.items() if _is_plain(value)}
    for name, value in borrowed.items():
        if frames.own_index(value) is not None or (name in constants and np.size(value) > _LONGEST_CONSTANT):
            raise outside_the_data(name)
    functions = {name: value for name, value in borrowed.items() if name not in constants}
    replaced = {name: "corrected" for name in names if name in CORRECTED and name not in constants}
    replaced |= {name: "caller" for name in functions if is_built_in(name)}
    return copy.deepcopy(constants), functions, replaced


def is_built_in(name: str) -> bool:
    return name in BUILT_IN or name in vars(builtins)


def outside_the_data(name: str) -> DataError:
    return DataError(f"The formula reads {name!r} from outside the data; add it to the frame as a column.")


def is_learning(function: Any) -> bool:
    """Whether this is a transform that remembers what it saw in training, as ``center`` and splines do."""
    return getattr(function, "__is_stateful_transform__", False) is True


def learning_from(
    transform: Callable[..., Any], text: str, kept: np.ndarray, counts: np.ndarray | None, extend: bool
) -> Callable[..., Any]:
    """The transform, made to learn only from the rows under ``kept``, each as often as ``counts`` says."""

    def learning(data: Any, *arguments: Any, _state: dict[str, Any], **options: Any) -> Any:
        if extend and transform is TRANSFORMS["bs"]:
            options.setdefault("extrapolation", "extend")
        values = np.asarray(data)
        if values.shape[:1] != kept.shape:
            return transform(data, *arguments, _state=_state, **options)
        own = values if kept.all() else values[kept]
        if (gaps := pd.isna(own).reshape(len(own), -1).any(axis=1)).any():
            raise MissingInput(gaps)
        if own.dtype.kind == "f":
            columns.refuse_infinite(own, text)
        if counts is None and kept.all():
            return transform(data, *arguments, _state=_state, **options)
        if not _state:
            transform(own if counts is None else _repeated(own, counts, text), *arguments, _state=_state, **options)
        # A dropped row gets a kept row's value, which the transform is sure to accept.
        stand_ins = np.where(kept, np.arange(len(kept)), kept.argmax())
        return transform(values[stand_ins], *arguments, _state=_state, **options)

    learning.__is_stateful_transform__ = True  # type: ignore[attr-defined]
    return learning


def travels(function: Any) -> bool:
    """Whether another process could import the function."""
    try:
        pickle.dumps(function)
    except pickle.PicklingError, AttributeError, TypeError:
        return False
    return getattr(function, "__module__", None) != "__main__"


def _repeated(values: np.ndarray, counts: np.ndarray, text: str) -> np.ndarray:
    what = f"{text!r} learns from each observation that freq_weights counts, but their number"
    limits.enforce(int(counts.sum()), limits.GATHERED_CELLS, what, "Compute it as a column of the frame first.")
    return np.repeat(values, counts.astype(np.intp), axis=0)


def _is_callers(name: str, value: Any, is_read: bool) -> bool:
    """``C = 1.0`` does not hide ``C()``, and what was imported from patsy or formulaic means the built-in."""
    if not is_built_in(name):
        return True
    if _is_plain(value):
        return is_read
    library = str(getattr(value, "__module__", None)).partition(".")[0]
    return callable(value) and value is not BUILT_IN.get(name) and library not in ("patsy", "formulaic")


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | np.number) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )
