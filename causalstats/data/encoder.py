"""Formulas: the one place that runs formulaic, and knows its quirks."""

import copy
import math
import pickle
import sys
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from formulaic.utils.stateful_transforms import stateful_eval

from causalstats.data import columns, frames, limits
from causalstats.data.expressions import expression
from causalstats.data.matrices import incomplete_rows, side_by_side
from causalstats.exceptions import DataError, listed
from causalstats.storage import UNSAVED, stored

Piece = tuple[str, str]
"""A factor's text, and how it is read: "lookup" for a column, "python" for an expression, or "literal"."""
Values = dict[str, Any]
_ONE = ("1", "literal")


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this, which a formula may refer to."""
    frame = sys._getframe(2)
    return ChainMap(frame.f_locals, frame.f_globals)


@stored
@dataclass(frozen=True, eq=False)
class Encoder:
    """A formula's right-hand side and what it learned in training, as plain data.

    Attributes
    ----------
    terms : each a product of pieces
    variables : the columns that it reads, each with its kind: "number", "boolean", "label" or "date"
    state, levels : what transforms such as ``center`` learned, and each factor's levels
    constants : numbers and lists of the caller's that it refers to
    functions : the caller's code that it refers to; None in a result from a file, whose formula is not trusted
    """

    terms: tuple[tuple[Piece, ...], ...]
    variables: dict[str, str]
    state: dict[str, Any]
    levels: dict[str, list[Any]]
    constants: dict[str, Any]
    functions: dict[str, Any] | None = field(default=None, metadata=UNSAVED)

    @classmethod
    def parse(
        cls, formula: str, available: Sequence[str], reserved: Sequence[str], scope: Mapping[str, Any]
    ) -> tuple["Encoder", Piece]:
        """An encoder that has learned nothing yet, and the outcome. A dot is every column but the reserved."""
        if not isinstance(formula, str):
            raise DataError(f"The formula must be text, such as 'y ~ x1 + x2', not {type(formula).__name__}.")
        outcome, terms = _parse(formula, tuple(name for name in available if name not in reserved))
        pieces = [piece for term in terms for piece in term]
        foreign = [
            name for text, how in [outcome, *pieces] if how == "python" for name in expression(text).foreign_names
        ]
        borrowed = {name: scope[name] for name in foreign if name not in available and name in scope}
        for name, value in borrowed.items():
            if isinstance(value, pd.Series | pd.DataFrame) or (isinstance(value, np.ndarray) and len(value.flat) > 200):
                raise DataError(f"The formula reads {name!r} from outside the data; add it to the frame as a column.")
        constants = {name: value for name, value in borrowed.items() if _is_plain(value)}
        functions = {name: value for name, value in borrowed.items() if name not in constants}
        variables = dict.fromkeys((name for piece in pieces for name in variables_of(piece, available)), "number")
        return cls(terms, variables, {}, {}, constants, functions), outcome

    @property
    def pieces(self) -> list[Piece]:
        return list(dict.fromkeys(piece for term in self.terms for piece in term if piece[1] != "literal"))

    def complete(self, frame: pd.DataFrame, extra: Sequence[Piece] = ()) -> tuple[pd.DataFrame, Values]:
        """Drop the rows of a tidy frame that are missing, or that a transform makes missing.

        The frame keeps its index. The values are those of every piece but the transforms that learn, which must not
        see a row that is dropped later.
        """
        pieces = [*extra, *self.pieces]
        code = [expression(text) for text, how in pieces if how == "python"]
        probes = [text for item in code for text in item.learning_inputs]
        probes += [item.text for item in code if not item.learns or item.text.startswith("C(")]
        gaps = [gap for _, column in frame.items() if (gap := _gaps(column, column.name)).any()]
        frame = frame[~np.logical_or.reduce(gaps)] if gaps else frame
        blamed: set[str] = set()
        while True:
            frame = frame.assign(**{name: columns.used_levels(column) for name, column in _factors(frame).items()})
            values: Values = {text: frame[text] for text, how in pieces if how == "lookup"}
            for text in probes if len(frame) else ():
                values[text] = self.evaluate(text, frame, copy.deepcopy(self.state))
                if (gap := _gaps(values[text], text)).any():
                    break
            else:
                return frame, values
            if text in blamed:
                raise DataError(f"{text!r} depends on neighbouring rows; compute it as a column of the frame first.")
            blamed.add(text)
            frame = frame[~gap]

    def evaluate(self, text: str, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
        """The value of one expression; what it learns goes into ``state``."""
        try:
            with np.errstate(all="ignore"):
                value = stateful_eval(text, self._materializer(frame).layered_context, None, state, None)
        except DataError:
            raise
        except Exception as error:  # The expression is the user's code, and may raise anything.
            for column in _factors(frame).values():
                if column.name in expression(text).variables:
                    columns.refuse_numbers_as_text(column)
            raise DataError(f"{text!r} in the formula failed: {error}. The data have {listed(frame)}.") from error
        value = getattr(value, "__wrapped__", value)
        is_text = isinstance(value, pd.Series | pd.Categorical) and value.dtype.kind == "O"
        return columns.tidy(pd.Series(value, name=text)) if is_text else value

    def learn(
        self, frame: pd.DataFrame, values: Values
    ) -> tuple["Encoder", np.ndarray, tuple[str, ...], dict[str, tuple[int, ...]]]:
        """Encode complete training rows. Returns the trained encoder, the matrix, its names and each term's columns."""
        sizes = {text: len(self.levels.get(text, value.cat.categories)) for text, value in _factors(values).items()}
        widths = {term: math.prod(max(sizes.get(text, 2) - 1, 1) for text, _ in term) for term in self.terms}
        remedy = f"Most come from {term_name(max(widths, key=widths.__getitem__))!r}; is it an identifier?"
        limits.enforce(sum(widths.values()), limits.COLUMNS, "The number of columns", remedy)
        cells = sum(widths.values()) * len(frame)
        limits.enforce(cells, limits.DESIGN_CELLS, "The number of cells in the design", "Pass a Dask DataFrame.")
        trained = replace(
            self, variables={name: _kind(frame[name]) for name in self.variables}, state=copy.deepcopy(self.state)
        )
        matrix, names, levels = trained._materialise(frame, values)
        flat = tuple(name for term in names for name in term)
        ends = np.cumsum([len(term) for term in names]).tolist()
        terms = {
            term_name(term): tuple(range(end - len(own), end))
            for term, own, end in zip(self.terms, names, ends, strict=True)
            if own
        }
        if any(how == "python" for _, how in self.pieces) and incomplete_rows(matrix, flat) is not None:
            raise DataError(f"{flat[np.isnan(matrix).any(axis=0).argmax()]!r} is undefined; is its input constant?")
        return replace(trained, levels=levels), matrix, flat, terms

    def encode(self, data: pd.DataFrame, names: Sequence[str], context: Mapping[str, Any]) -> np.ndarray:
        """New rows in the training encoding, with NaN throughout each incomplete one."""
        self._refuse_unusable(context)
        encoder = replace(self, functions={**(self.functions or {}), **context}, state=copy.deepcopy(self.state))
        tidy = {
            name: _as_kind(frames.pick(data, name, "The data to predict from").reset_index(drop=True), kind)
            for name, kind in self.variables.items()
        }
        frame, values = encoder.complete(pd.DataFrame(tidy, index=pd.RangeIndex(len(data)), copy=False))
        if not len(frame):
            return np.full((len(data), len(names)), np.nan)
        matrix, found, _ = encoder._materialise(frame, values)
        if [name for term in found for name in term] != list(names) or encoder.state.keys() != self.state.keys():
            raise DataError("The formula gives other columns for these rows than in training; compute them yourself.")
        if len(frame) == len(data):
            return matrix
        padded = np.full((len(data), len(names)), np.nan)
        padded[frame.index] = matrix
        return padded

    def find_term(self, text: str) -> str | None:
        """The term that ``text`` means: itself in other spacing or order, or the one that only wraps that column."""
        wrapping = [term for term in self.terms if len(term) == 1 and variables_of(term[0], self.variables) == [text]]
        if len(wrapping) == 1:
            return term_name(wrapping[0])
        try:
            (meant,) = _parse(f"_ ~ 0 + {text}", ())[1]
        except ValueError:
            return None
        return next((term_name(term) for term in self.terms if set(term) == set(meant)), None)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the functions that another process could not import."""
        functions = self.functions and {name: item for name, item in self.functions.items() if _travels(item)}
        return {**vars(self), "functions": functions}

    def _materializer(self, frame: pd.DataFrame) -> PandasMaterializer:
        return PandasMaterializer(frame, context={"C": _factor, **self.constants, **(self.functions or {})})

    def _materialise(
        self, frame: pd.DataFrame, values: Values
    ) -> tuple[np.ndarray, list[list[str]], dict[str, list[Any]]]:
        """The matrix, the names of each term's columns, and the levels. ``self.state`` is filled in."""
        factors = _factors(values)
        for text, how in self.pieces:
            if how == "lookup" and text not in factors:
                values[text] = columns.numbers(frame[text])
        if all(term == (_ONE,) or (term[1:] == () and term[0][1] == "lookup" and term[0][0] not in factors)
               for term in self.terms):  # fmt: skip
            vectors = [1.0 if term == (_ONE,) else values[term[0][0]] for term in self.terms]
            return side_by_side(vectors, len(frame)), [[term_name(term)] for term in self.terms], {}
        _refuse_unseen(factors, self.levels)
        terms = [Term([Factor(text, eval_method=how) for text, how in term]) for term in self.terms]
        spec = ModelSpec(
            formula=SimpleFormula(terms, _ordering="none"),
            na_action="ignore",
            transform_state=self.state,
            encoder_state={text: (Factor.Kind.CATEGORICAL, {"categories": own}) for text, own in self.levels.items()},
        )
        try:
            with np.errstate(all="ignore"):
                built: Any = self._materializer(frame.reset_index(drop=True)).get_model_matrix(spec)
            matrix = side_by_side([column.to_numpy(float) for _, column in built.items()], len(frame))
        except (FormulaicError, TypeError, ValueError) as error:
            raise DataError(f"The formula cannot be applied to these rows: {error}") from error
        self.state.update(built.model_spec.transform_state)
        states = built.model_spec.encoder_state
        levels = {text: list(own["categories"]) for text, (_, own) in states.items() if "categories" in own}
        _refuse_unseen(factors, levels)
        return matrix, [list(row.columns) for row in built.model_spec.structure], levels

    def _refuse_unusable(self, context: Mapping[str, Any]) -> None:
        known = {*self.variables, *self.constants, *(self.functions or ()), *context}
        for item in (expression(text) for text, how in self.pieces if how == "python"):
            if item.reads_other_rows:
                raise DataError(
                    f"{item.text!r} depends on the other rows, so new data would be encoded differently from the "
                    "training data. Use center() or scale(), or compute the column before fitting."
                )
            if self.functions is None and not item.is_harmless(context.keys() - self.variables.keys()):
                raise DataError(
                    f"The saved formula has {item.text!r}, which is code that a file may not run. If it calls a "
                    "function of yours, pass that as predict(data, context={'name': function})."
                )
            if absent := [name for name in item.foreign_names if name not in known and name not in _BUILTINS]:
                raise DataError(f"The formula needs {listed(absent)}; pass it as predict(data, context={{...}}).")


_BUILTINS = frozenset(vars(sys.modules["builtins"]))


def term_name(term: Sequence[Piece]) -> str:
    return "Intercept" if tuple(term) == (_ONE,) else ":".join(text for text, _ in term)


def variables_of(piece: Piece, available: Any) -> list[str]:
    """The columns that a piece reads. A bare name counts even if it is not available, so that it can be reported."""
    text, how = piece
    if how == "python":
        return list(dict.fromkeys(name for name in expression(text).variables if name in available))
    return [text] if how == "lookup" else []


@lru_cache(maxsize=256)
def _parse(formula: str, available: tuple[str, ...]) -> tuple[Piece, tuple[tuple[Piece, ...], ...]]:
    try:
        parsed: Any = Formula(formula, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        raise DataError(f"The formula {formula!r} cannot be read: {str(error).splitlines()[0]}") from error
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, SimpleFormula) and len(side) for side in sides):
        raise DataError(f"The formula {formula!r} must have the form 'outcome ~ terms'.")
    left, right = (
        tuple(tuple((factor.expr, factor.eval_method.value) for factor in term.factors) for term in side or ())
        for side in sides
    )
    if len(left) > 1 or len(left[0]) > 1 or left[0][0][1] == "literal":
        raise DataError(f"The formula {formula!r} must have one outcome; put a name with spaces in `backticks`.")
    if left[0] in right:
        raise DataError(f"The outcome {left[0][0][0]!r} is also on the right of the formula; remove it there.")
    return left[0][0], right


def _factor(data: Any, *args: Any, **kwargs: Any) -> Any:
    """``C``, with the same levels however the column is stored."""
    column = pd.Series(getattr(data, "__wrapped__", data))
    return C(columns.used_levels(columns.labels(column)), *args, **kwargs)


def _factors(values: Any) -> dict[str, pd.Series]:
    return {
        name: item for name, item in values.items() if isinstance(getattr(item, "dtype", None), pd.CategoricalDtype)
    }


def _gaps(value: Any, name: Any) -> np.ndarray:
    """Which rows of a value are missing. An infinite number is an error."""
    if isinstance(value, pd.Series) and value.dtype != np.float64:
        return value.isna().to_numpy()
    array = np.asarray(value)
    if array.dtype.kind != "f" or not array.ndim:
        return np.zeros(0, dtype=bool)
    gaps = incomplete_rows(array.reshape(len(array), -1), [name] * math.prod(array.shape[1:])) if len(array) else None
    return np.zeros(0, dtype=bool) if gaps is None else gaps


def _refuse_unseen(factors: Mapping[str, pd.Series], levels: Mapping[str, list[Any]]) -> None:
    for text in factors.keys() & levels.keys():
        found = factors[text].cat.categories
        if len(unseen := found[~found.isin(levels[text])]):
            raise DataError(
                f"{text!r} has the level {listed(unseen)}, which the model does not know; it knows "
                f"{listed(levels[text])}. Recode or drop those rows."
            )


def _kind(column: pd.Series) -> str:
    return {"O": "label", "b": "boolean", "m": "date", "M": "date"}.get(column.dtype.kind, "number")


def _as_kind(column: pd.Series, kind: str) -> pd.Series:
    if kind in ("label", "date"):
        return columns.labels(column) if kind == "label" else column
    values = pd.Series(columns.numbers(column), name=column.name, copy=False)
    return values.astype("boolean") if kind == "boolean" and values.dropna().isin([0, 1]).all() else values


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | np.number) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )


def _travels(function: Any) -> bool:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return getattr(function, "__module__", None) != "__main__"
