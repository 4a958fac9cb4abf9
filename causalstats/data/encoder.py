"""A formula's right-hand side: which rows it can use, what it learns from them, and how it encodes new rows."""

import builtins
import copy
import pickle
import sys
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalstats.data import categories, columns, frames
from causalstats.data.evaluation import BUILT_IN, Evaluated, evaluate
from causalstats.data.expressions import Expression, expression
from causalstats.data.terms import (
    INTERCEPT,
    Piece,
    Term,
    build,
    parse,
    products,
    refuse_oversized,
    term_name,
    variables_of,
)
from causalstats.exceptions import DataError, listed

Columns = dict[str, pd.Series]
_LONGEST_CONSTANT = 200


def caller_scope() -> Mapping[str, Any]:
    """The variables of whoever called the function that calls this, which a formula may refer to."""
    frame = sys._getframe(2)
    return ChainMap(frame.f_locals, frame.f_globals)


@dataclass(frozen=True, eq=False)
class CompleteRows:
    """The rows that a formula can use: a mask of them, their columns, each piece's value, and what was learned."""

    mask: np.ndarray
    columns: Columns
    values: dict[str, Evaluated]
    state: dict[str, Any]

    def __len__(self) -> int:
        return int(np.count_nonzero(self.mask))


@dataclass(frozen=True, eq=False)
class Encoder:
    """A formula's right-hand side and what it learned in training, as plain data.

    Attributes
    ----------
    terms : each a product of pieces
    variables : the columns that it reads, each with its kind: "number", "boolean", "label" or "date"
    constants : numbers and lists of the caller's that it refers to
    state, levels : what transforms such as ``center`` learned, and each factor's levels
    entangled : the pieces whose value in one row depends on the other rows, in a way that is not remembered
    absorbed : the piece whose main effect is left to the environments' own levels, and has no columns
    functions : the caller's code that it refers to; None in a result from a file, whose formula is not trusted
    """

    terms: tuple[Term, ...]
    variables: dict[str, str]
    constants: dict[str, Any]
    state: dict[str, Any] = field(default_factory=dict)
    levels: dict[str, list[Any]] = field(default_factory=dict)
    entangled: tuple[str, ...] = ()
    absorbed: str | None = None
    functions: dict[str, Any] | None = None

    @classmethod
    def parse(
        cls, formula: str, names: Sequence[str], reserved: Collection[Any], scope: Mapping[str, Any]
    ) -> tuple["Encoder", Piece]:
        """An encoder that has learned nothing yet, and the outcome. A dot is every column but the reserved."""
        if not isinstance(formula, str):
            raise DataError(f"The formula must be text, such as 'y ~ x1 + x2', not {type(formula).__name__}.")
        outcome, terms = parse(formula, tuple(name for name in names if name not in reserved))
        pieces, available = [piece for term in terms for piece in term], frames.spellings(names)
        code = _expressions([outcome, *pieces])
        foreign = {name for item in code for name in item.names} - available.keys()
        borrowed = {name: scope[name] for name in sorted(foreign) if name in scope}
        read = {name for item in code for name in item.variables.values()}
        borrowed = {
            name: own for name, own in borrowed.items() if name not in BUILT_IN or (name in read and _is_plain(own))
        }
        constants = {name: value for name, value in borrowed.items() if _is_plain(value)}
        for name, value in borrowed.items():
            if frames.own_index(value) is not None or (name in constants and np.size(value) > _LONGEST_CONSTANT):
                raise _outside(name)
        functions = {name: value for name, value in borrowed.items() if name not in constants}
        variables = dict.fromkeys((name for piece in pieces for name in variables_of(piece, available)), "number")
        return cls(terms, variables, copy.deepcopy(constants), functions=functions), outcome

    @property
    def pieces(self) -> list[Piece]:
        return list(dict.fromkeys(piece for term in self.built_terms for piece in term if piece[1] != "literal"))

    @property
    def built_terms(self) -> list[Term]:
        return [term for term in self.terms if term_name(term) != self.absorbed]

    def main_effect(self, name: str, rows: CompleteRows) -> str | None:
        """The term, beside others, that gives each value of a column a level of its own, whatever its contrasts."""
        for term in self.terms if len(self.terms) > 1 else ():
            text, how = term[0]
            if len(term) > 1 or variables_of(term[0], self.variables) != [name]:
                continue
            value = rows.values[text]
            if (
                value.factor is None
                or not value.spans_intercept
                or not (how == "lookup" or expression(text).takes_labels)
            ):
                continue
            found = categories.used(value.factor).tolist()
            levels, reduced = value.levels or found, self._is_reduced(text, rows)
            saturated = set(levels) == set(found) and len(value.column_names(text, levels, reduced)) + reduced == len(
                found
            )
            if saturated and reduced == (INTERCEPT in self.terms):
                return text
        return None

    def build(self, rows: CompleteRows) -> tuple[np.ndarray, list[list[str]]]:
        """The matrix of these rows, and the names of each built term's columns."""
        structure = self._products(rows.values)
        return build([structure[term] for term in self.built_terms], rows.values, self.levels, len(rows))

    def absorbed_names(self, rows: CompleteRows) -> tuple[str, ...]:
        """The names that the absorbed term's columns would have."""
        if (text := self.absorbed) is None:
            return ()
        return tuple(rows.values[text].column_names(text, self.levels[text], self._is_reduced(text, rows)))

    def absorbed_coding(self, wanted: Sequence[Any], reduced: bool) -> sparse.csr_array:
        """(labels, columns): what the absorbed term's columns would hold for each of these labels."""
        assert self.absorbed is not None
        text, levels = self.absorbed, self.levels[self.absorbed]
        value = Evaluated({})
        if ((text, "python"),) in self.terms:  # Only its contrasts are wanted, so any one row will do.
            self._refuse_unusable({}, [(text, "python")])
            value = evaluate(expression(text), dict.fromkeys(self.variables, pd.Series([0])), self._scope, {})
        places = {level: place for place, level in enumerate(levels)}
        return sparse.csr_array(value.coding(text, levels, reduced, sparse=True))[[places[label] for label in wanted]]

    def complete(self, data: Columns, mask: np.ndarray, extra: Sequence[Piece] = ()) -> CompleteRows:
        """Evaluate every piece on the rows under ``mask`` that are not missing, and that no transform makes missing."""
        pieces = [*extra, *self.pieces]
        strict = [piece for piece in pieces if piece[1] == "lookup" or not expression(piece[0]).takes_missing]
        for name in dict.fromkeys(name for piece in strict for name in variables_of(piece, data)):
            if (gaps := columns.gaps(data[name])) is not None:
                mask = mask & ~gaps
        # A transform that learns must not see a row that is dropped later, so its input is tried before it.
        code = _expressions(pieces)
        probes = [expression(text) for item in code for text in item.learning_inputs]
        order = [*(item for item in code if not item.learns), *probes, *(item for item in code if item.learns)]
        blamed: set[Expression] = set()
        while True:
            rows, state = np.flatnonzero(mask) if not mask.all() else None, copy.deepcopy(self.state)
            kept = data if rows is None else {name: columns.take(column, rows) for name, column in data.items()}
            values = {text: Evaluated.of(kept[text]) for text, how in pieces if how == "lookup"}
            size = len(mask if rows is None else rows)
            for item in order if size else ():
                values[item.text] = evaluate(item, kept, self._scope, state)
                if (gaps := _gaps(values[item.text], item.text, size)) is not None:
                    break
            else:
                return CompleteRows(mask, kept, values, state)
            if item in blamed:
                raise DataError(f"{item.text!r} depends on neighbouring rows; make it a column of the frame first.")
            if item.learns and gaps.all() and not self.state:
                raise DataError(f"{item.text!r} is undefined; is its input constant?")
            blamed.add(item)
            mask = mask.copy()
            mask[np.flatnonzero(mask)[gaps]] = False

    def learn(self, rows: CompleteRows, declared: Collection[str]) -> "Encoder":
        """The encoder with what the training rows teach. ``declared`` names the columns of a categorical dtype."""
        factors, sizes = {}, {}
        for text, how in replace(self, absorbed=None).pieces:
            value = rows.values[text]
            if value.factor is not None:
                factors[text] = categories.used(value.factor)
                if how == "lookup" and text not in (*declared, self.absorbed):
                    categories.refuse_numbers_as_text(value.factor)
            sizes[text] = len(factors[text]) - 1 if text in factors else len(value.parts)
        refuse_oversized(self.built_terms, sizes, len(rows))
        for text, found in factors.items():
            categories.refuse_ambiguous(found, text)
        for name, constant in self.constants.items():
            if np.ndim(constant) and len(constant) == len(rows.mask):
                raise _outside(name)
        return replace(
            self,
            variables={name: _kind(rows.columns[name]) for name in self.variables},
            state=rows.state,
            levels={text: list(rows.values[text].levels or found.tolist()) for text, found in factors.items()},
            entangled=self.find_entangled(rows, self.pieces),
        )

    def find_entangled(self, rows: CompleteRows, pieces: Sequence[Piece]) -> tuple[str, ...]:
        """The pieces that plainly read other rows, or that give other values on a few of the rows alone."""

        def differs(item: Expression, few: slice) -> bool:
            data = {name: column.iloc[few].reset_index(drop=True) for name, column in rows.columns.items()}
            try:
                return not rows.values[item.text].agrees(evaluate(item, data, self._scope, dict(rows.state)), few)
            except DataError:
                return True

        known = [*rows.columns, *self.constants]
        return tuple(
            item.text
            for item in _expressions(pieces)
            if item.reads_other_rows
            or (
                ("cut(" in item.code or not item.is_harmless(known))
                and any(differs(item, few) for few in (slice(16), slice(-3, None)))
            )
        )

    def encode(self, frame: pd.DataFrame, names: Sequence[str], context: Mapping[str, Any]) -> np.ndarray:
        """New rows in the training encoding, with NaN throughout each incomplete one."""
        self._refuse_unusable(context, self.pieces)
        read = {name for piece in self.pieces for name in variables_of(piece, self.variables)}
        encoder = replace(self, functions={**(self.functions or {}), **context})
        data = {
            name: _as_kind(frames.pick(frame, name, "The data to predict from"), kind)
            for name, kind in self.variables.items()
            if name in read
        }
        rows = encoder.complete(data, np.ones(len(frame), dtype=bool))
        if not len(rows):
            return np.full((len(frame), len(names)), np.nan)
        matrix, found = self.build(rows)
        if [name for term in found for name in term] != list(names):
            raise DataError("The formula gives other columns for these rows than in training; compute them yourself.")
        if len(rows) == len(frame):
            return matrix
        padded = np.full((len(frame), len(names)), np.nan)
        padded[rows.mask] = matrix
        return padded

    def find_term(self, text: str) -> str | None:
        """The term that ``text`` means: itself in other spacing or order, or the one that only wraps that column."""
        wrapping = [term for term in self.terms if len(term) == 1 and variables_of(term[0], self.variables) == [text]]
        if len(wrapping) == 1:
            return term_name(wrapping[0])
        try:
            (meant,) = parse(f"_ ~ 0 + {text}", ())[1]
        except ValueError:
            return None
        return next((term_name(term) for term in self.terms if set(term) == set(meant)), None)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the functions that another process could not import."""
        functions = self.functions and {name: item for name, item in self.functions.items() if _travels(item)}
        return {**vars(self), "functions": functions}

    @property
    def _scope(self) -> dict[str, Any]:
        return {**self.constants, **(self.functions or {})}

    def _is_reduced(self, text: str, rows: CompleteRows) -> bool:
        """Whether a factor's main effect loses a column."""
        own = next(own for term, own in self._products(rows.values).items() if term_name(term) == text)
        return all(reduced for _, factors in own for _, reduced in factors)

    def _products(self, values: Mapping[str, Evaluated]) -> dict[Term, Any]:
        spanning = {text for text, value in values.items() if value.spans_intercept} | {self.absorbed}
        return dict(zip(self.terms, products(self.terms, frozenset(spanning)), strict=True))

    def _refuse_unusable(self, context: Mapping[str, Any], pieces: Sequence[Piece]) -> None:
        if entangled := [text for text, _ in pieces if text in self.entangled]:
            raise DataError(
                f"{entangled[0]!r} depends on the other rows, so new data would be encoded differently from the "
                "training data. Use center() or scale(), or compute the column before fitting."
            )
        known = {*self.variables, *self._scope, *context, *BUILT_IN, *vars(builtins)}
        for item in _expressions(pieces):
            if self.functions is None and not item.is_harmless([*self.variables, *self.constants], context):
                raise DataError(
                    f"The saved formula has {item.text!r}, which is code that a file may not run. If it calls a "
                    "function of yours, pass that as predict(data, context={'name': function})."
                )
            if absent := [name for name in item.names if name not in known]:
                raise DataError(f"The formula needs {listed(absent)}; pass it as predict(data, context={{...}}).")


def _expressions(pieces: Sequence[Piece]) -> list[Expression]:
    return [expression(text) for text, how in pieces if how == "python"]


def _outside(name: str) -> DataError:
    return DataError(f"The formula reads {name!r} from outside the data; add it to the frame as a column.")


def _gaps(value: Evaluated, text: str, rows: int) -> np.ndarray | None:
    """Which rows of a value are missing, or None if none is."""
    if any(len(part) != rows for part in value.parts.values()):
        raise DataError(f"{text!r} in the formula must give one value for each row.")
    found = [gaps for part in value.parts.values() if (gaps := columns.gaps(part)) is not None]
    return np.logical_or.reduce(found) if found else None


def _kind(column: pd.Series) -> str:
    return {"O": "label", "b": "boolean", "m": "date", "M": "date"}.get(column.dtype.kind, "number")


def _as_kind(column: pd.Series, kind: str) -> pd.Series:
    if kind in ("label", "date"):
        return categories.as_labels(column) if kind == "label" else column
    plain = pd.Series(np.asarray(column), name=column.name) if categories.is_factor(column) else column
    values = pd.Series(columns.numbers(plain), name=column.name, copy=False)
    return values.astype("boolean") if kind == "boolean" and values.dropna().isin([0, 1]).all() else values


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return all(map(_is_plain, value.items() if isinstance(value, dict) else value))
    return isinstance(value, str | int | float | np.number) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    )


def _travels(function: Any) -> bool:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return getattr(function, "__module__", None) != "__main__"
