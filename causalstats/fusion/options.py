"""The options of a fit, checked once and put in terms of the layout's columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Layout
from causalstats.exceptions import OptionError, choose, listed, non_negative, reject_unknown, whole_number

_SHARED = ("borrow", "ignore", "interval", "max_bias", "seed")
_SIGNS = {"positive": (0.0, np.inf), "negative": (-np.inf, 0.0)}
_HUGE = 1e100  # No column may be larger, and its square is still a number.
INTERVALS = ("valid", "borrowed", "leaning", "bounded", "average", "wald")


@dataclass(frozen=True, eq=False)
class Options:
    """See ``MatrixWeighted.fit``.

    Attributes
    ----------
    folds : their number, or None if no penalty is to be chosen
    bounds : the lower and the upper bound on the bias of some columns
    delta : (sources, columns)
    treatment : its columns, if the user declared them
    reported : whether this is the fit itself, and not a replicate or a simulated trial
    """

    method: str = "adaptive"
    interval: str = "valid"
    max_bias: np.ndarray | None = None
    penalty: float | None = None
    folds: int | None = None
    seed: int = 0
    epsilon: float = 0.0
    bounds: dict[int, tuple[float, float]] = field(default_factory=dict)
    delta: np.ndarray | None = None
    weight_matrix: np.ndarray | None = None
    borrow: tuple[int, ...] | None = None
    ignore: tuple[int, ...] = ()
    trim: bool = False
    treatment: tuple[int, ...] = ()
    reported: bool = False

    @classmethod
    def read(
        cls, layout: Layout, sources: Sequence[Any], methods: Mapping[str, Any], name: str, given: Mapping[str, Any]
    ) -> Options:
        """The options ``given`` for the method of this ``name``, with external ``sources`` of these labels."""
        method = methods[choose("method", name, methods)]
        reject_unknown(given, [*dict.fromkeys(option for own in methods.values() for option in own.options), *_SHARED])
        given = {option: value for option, value in given.items() if value is not None}
        for option in (option for option in given if option not in method.options + _SHARED):
            users = [other for other, own in methods.items() if option in own.options]
            raise OptionError(f"{option}= has no meaning for method={name!r}; it belongs to {listed(users)}.")
        if method.required and method.required not in given:
            raise OptionError(f"method={name!r} needs {method.required}=.")
        bounds = _bounds(layout, given.get("bias_bounds", {}))
        bounds.update(dict.fromkeys(layout.positions(given.get("unconfounded"), "unconfounded"), (0.0, 0.0)))
        folds = whole_number("folds", given.get("folds", 10), 2, 1000)
        return cls(
            name,
            *read_interval(layout, method.posterior, given.get("interval"), given.get("max_bias")),
            penalty=min(non_negative("penalty", given["penalty"]), _HUGE) if "penalty" in given else None,
            folds=folds if "folds" in method.options and "penalty" not in given else None,
            seed=whole_number("seed", given.get("seed", 0), 0),
            epsilon=min(non_negative("epsilon", given.get("epsilon", 0.0)), _HUGE),
            bounds=bounds,
            delta=_by_source(layout, sources, given["delta"]) if "delta" in given else None,
            weight_matrix=_square(layout, given["weight_matrix"]) if "weight_matrix" in given else None,
            borrow=tuple(layout.positions(given["borrow"], "borrow")) if "borrow" in given else None,
            ignore=tuple(layout.positions(given.get("ignore"), "ignore")),
            trim=choose("trim", given.get("trim", "trim" in method.options), (True, False)),
            reported=True,
        )

    @property
    def pools(self) -> bool:
        """Whether the estimate is one regression on all rows, provided that every source records every column."""
        return self.method == "pooled" and not self.ignore and self.borrow is None

    def bounds_of(self, columns: np.ndarray) -> np.ndarray:
        """(2, columns): the lower and the upper bounds."""
        return np.array([self.bounds.get(at, (-np.inf, np.inf)) for at in columns.tolist()]).reshape(-1, 2).T


def read_interval(
    layout: Layout, posterior: bool, interval: str | None, max_bias: Any
) -> tuple[str, np.ndarray | None]:
    """The kind of interval, and the bound on each coefficient's bias that it assumes."""
    if interval is None:
        interval = "valid" if max_bias is None else "bounded"
    if (choose("interval", interval, INTERVALS) == "bounded") != (max_bias is not None):
        raise OptionError("interval='bounded' and max_bias= go together: the interval assumes that bound on the bias.")
    if interval == "average" and not posterior:
        raise OptionError("interval='average' needs method='adaptive', whose estimate of its own error it uses.")
    if max_bias is None:
        return interval, None
    bounds = by_column(layout, max_bias, "max_bias", np.inf)
    if (bounds < 0).any():
        raise OptionError("max_bias bounds the size of a bias, so it must be 0 or more.")
    return interval, bounds


def _by_source(layout: Layout, sources: Sequence[Any], given: Any) -> np.ndarray:
    """One bias for all sources, or a mapping or frame with an item for each."""
    apart = isinstance(given, Mapping | pd.DataFrame) and set(given) == set(sources)
    return np.array([by_column(layout, given[label] if apart else given, "delta", 0.0) for label in sources]).clip(
        -_HUGE, _HUGE
    )


def by_column(layout: Layout, given: Any, option: str, default: float) -> np.ndarray:
    """A number for each column, from one number, a vector, or a mapping by name, term or position."""
    values = np.full(len(layout.names), default)
    named = isinstance(given, Mapping | pd.Series)
    parts = [(layout.positions([key], option), value) for key, value in given.items()] if named else [(..., given)]
    try:
        for at, value in parts:
            values[at] = value
    except TypeError, ValueError:
        raise OptionError(f"{option} must be a number, {len(values)} numbers, or a dictionary of numbers.") from None
    if not (np.isfinite(values) | (values == default)).all():
        raise OptionError(f"{option} has missing or infinite values.")
    return values


def _bounds(layout: Layout, given: Any) -> dict[int, tuple[float, float]]:
    remedy = "Map each name to 'positive', 'negative', a largest size, or (lower, upper) with None for no bound."
    if not isinstance(given, Mapping):
        raise OptionError(f"bias_bounds must be a dictionary. {remedy}")
    bounds = {}
    for key, value in given.items():
        try:
            low, high = (
                _SIGNS[value] if isinstance(value, str) else (-value, value) if isinstance(value, Real) else value
            )
            limits = (-np.inf if low is None else float(low), np.inf if high is None else float(high))
        except KeyError, TypeError, ValueError:
            limits = (np.nan, np.nan)
        if not (limits[0] <= limits[1] and limits[0] < np.inf and limits[1] > -np.inf):
            raise OptionError(f"bias_bounds gives {key!r} the impossible bound {value!r}. {remedy}")
        limits = (
            -np.inf if limits[0] < -_HUGE else min(limits[0], _HUGE),
            np.inf if limits[1] > _HUGE else max(limits[1], -_HUGE),
        )
        bounds.update(dict.fromkeys(layout.positions([key], "bias_bounds"), limits))
    return bounds


def _square(layout: Layout, given: Any) -> np.ndarray:
    size = len(layout.names)
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        given = given.reindex(index=layout.names, columns=layout.names)
    try:
        matrix = np.array(given, dtype=float)
    except TypeError, ValueError:
        matrix = np.array(np.nan)
    if matrix.shape not in ((), (size, size)) or not np.isfinite(matrix).all():
        raise OptionError(
            f"weight_matrix must be a number or a finite {size} x {size} matrix on {listed(layout.names)}."
        )
    return matrix if matrix.ndim else matrix * np.eye(size)
