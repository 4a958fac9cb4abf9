"""A formula's right-hand side: what it learns from the training rows, and how it encodes other rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalstats.data import categories, frames, transforms
from causalstats.data.complete import Columns, CompleteRows, Evaluator
from causalstats.data.dtypes import Dtype, conform
from causalstats.data.endog import Outcome
from causalstats.data.evaluation import Evaluated, evaluate
from causalstats.data.expressions import expression
from causalstats.data.terms import (
    INTERCEPT,
    Piece,
    Term,
    build,
    expressions_of,
    parse,
    products,
    refuse_oversized,
    term_name,
    variables_of,
)
from causalstats.exceptions import DataError, listed
from causalstats.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class Encoder:
    """A formula's right-hand side and what it learned in training, as plain data.

    Attributes
    ----------
    terms : each a product of pieces
    variables, dtypes : the columns that it reads, with the kind of each, and its whole type in the training frame
    constants : numbers and lists of the caller's that it refers to
    state, levels : what transforms such as ``center`` learned, and each factor's levels
    entangled : the pieces whose value in one row depends on the other rows, in a way that is not remembered
    absorbed : the piece whose main effect is left to the environments' own levels, and has no columns
    replaced : the built-in names that mean something else: the "caller"'s function, or a "corrected" one
    functions : the caller's code that it refers to; None in a result from a file, whose formula is not trusted
    """

    terms: tuple[Term, ...]
    variables: dict[str, str]
    constants: dict[str, Any]
    state: dict[str, Any] = field(default_factory=dict)
    levels: dict[str, list[Any]] = field(default_factory=dict)
    entangled: tuple[str, ...] = ()
    absorbed: str | None = None
    dtypes: dict[str, Dtype] = field(default_factory=dict)
    replaced: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Any] | None = None

    @classmethod
    def parse(
        cls, formula: str, frame: Any, reserved: Collection[Any], scope: Mapping[str, Any], family: Likelihood
    ) -> tuple[Encoder, Outcome]:
        """An encoder that has learned nothing yet, and the outcome. A dot is every column but the reserved."""
        if not isinstance(formula, str):
            raise DataError(f"The formula must be text, such as 'y ~ x1 + x2', not {type(formula).__name__}.")
        dotted = tuple(str(name) for name in frame.columns.tolist() if name not in reserved)
        available = frames.spellings(frames.names(frame))
        outcome = Outcome.of(parse(formula, dotted)[0], family, available)
        read = {available.get(name) for piece in outcome.pieces for name in variables_of(piece, available)}
        terms = parse(formula, tuple(name for name in dotted if name not in read))[1]
        if repeated := [piece[0] for piece in outcome.pieces if (piece,) in terms]:
            raise DataError(f"The outcome {repeated[0]!r} is also on the right of the formula; remove it there.")
        terms = (INTERCEPT, *terms) if family.needs_level and INTERCEPT not in terms else terms
        pieces = [piece for term in terms for piece in term]
        code = expressions_of([*outcome.pieces, *pieces])
        constants, functions, replaced = transforms.borrow(code, available, scope)
        variables = dict.fromkeys((name for piece in pieces for name in variables_of(piece, available)), "number")
        return cls(terms, variables, constants, replaced=replaced, functions=functions), outcome

    @property
    def built_terms(self) -> list[Term]:
        return [term for term in self.terms if term_name(term) != self.absorbed]

    @property
    def pieces(self) -> list[Piece]:
        return list(dict.fromkeys(piece for term in self.built_terms for piece in term if piece[1] != "literal"))

    @property
    def scope(self) -> dict[str, Any]:
        """What each name means that is not a column."""
        corrected = {name: own for name, own in transforms.CORRECTED.items() if name in self.replaced}
        return {**transforms.BUILT_IN, **corrected, **self.constants, **(self.functions or {})}

    def evaluator(self, data: Columns, **frame: Any) -> Evaluator:
        return Evaluator(data, self.scope, self.functions or (), self.state, **frame)

    def learn(self, sources: Sequence[CompleteRows], declared: Collection[str], absorb: str | None) -> Encoder:
        """The encoder with the levels of each factor: the first source's, and then any that only the others have.

        ``declared`` names the columns of a categorical dtype, and ``absorb`` the one whose main effect is not built.
        """
        first, factors, sizes = sources[0], {}, {}
        absorbed = self.main_effect(absorb, first) if absorb else None
        for text, how in self.pieces:
            if (value := first.values[text]).factor is None:
                sizes[text] = len(value.parts)
                continue
            recorded = (rows.values[text] for rows in sources if text in rows.values and rows.values[text].parts)
            found = [categories.used(own.as_labels(text)) for own in recorded]
            factors[text] = found[0].append(found[1:]).unique() if len(found) > 1 else found[0]
            sizes[text] = len(factors[text]) - 1
            if how == "lookup" and text != absorbed:
                categories.refuse_numbers_as_labels(factors[text], text, text in declared)
        encoder = replace(self, absorbed=absorbed)
        refuse_oversized(encoder.built_terms, sizes, sum(map(len, sources)))
        for text, levels in factors.items():
            categories.refuse_ambiguous(levels, text, text in declared or first.values[text].declared)
        levels = {text: list(first.values[text].levels or found.tolist()) for text, found in factors.items()}
        return replace(encoder, levels=levels)

    def build(
        self, rows: CompleteRows, absent: Mapping[str, list[str]] | None = None
    ) -> tuple[np.ndarray, list[list[str]]]:
        """The matrix of these rows, and the names of each built term's columns.

        ``absent`` has the names of the columns of each term that the rows lack the variables for; they hold 0.
        """
        structure, absent = self._products(rows), absent or {}
        terms = {term_name(term): structure[term] for term in self.built_terms}
        zeros: dict[str, Any] = {term: [(0.0, [])] * len(names) for term, names in absent.items() if term in terms}
        matrix, names = build(list((terms | zeros).values()), rows.values, self.levels, len(rows))
        return matrix, [absent.get(term, own) for term, own in zip(terms, names, strict=True)]

    def matrix(
        self, rows: CompleteRows, names: Sequence[str], absent: Mapping[str, list[str]] | None = None
    ) -> np.ndarray:
        """The matrix of another frame's rows, which must have the columns ``names`` of the first."""
        matrix, found = self.build(rows, absent)
        if (flat := [name for term in found for name in term]) != list(names):
            raise DataError(
                f"The formula gives other columns for these rows than for the first frame "
                f"({listed(sorted(set(flat) ^ set(names)), 3)}). Use C() for a factor, or compute the columns yourself."
            )
        return matrix

    def encode(
        self,
        frame: pd.DataFrame,
        names: Sequence[str],
        context: Mapping[str, Any],
        skipped: Mapping[str, list[str]] | None = None,
    ) -> np.ndarray:
        """New rows in the training encoding, with NaN throughout each incomplete one.

        ``skipped`` has the names of the columns of each term that is not to be read; they hold 0.
        """
        context = {
            name: own for name, own in context.items() if name not in transforms.BUILT_IN or name in self.replaced
        }
        skipped = skipped if self.dtypes else None  # A file of format 1 keeps the predictions that it was saved with.
        wanted = {piece for term in self.built_terms if term_name(term) not in (skipped or ()) for piece in term}
        pieces = [piece for piece in self.pieces if piece in wanted]
        self._refuse_unusable(context, pieces)
        read = dict.fromkeys(name for piece in pieces for name in variables_of(piece, self.variables))
        data = {name: self._new_column(frame, name) for name in read}
        encoder = replace(self, functions={**(self.functions or {}), **context})
        rows = encoder.evaluator(data).complete(pieces, np.ones(len(frame), dtype=bool))
        if not len(rows):
            return np.full((len(frame), len(names)), np.nan)
        matrix = self.matrix(rows.spanning(self.levels), names, skipped)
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

    def main_effect(self, name: str, rows: CompleteRows) -> str | None:
        """The term, beside others, that gives each value of a column a level of its own, whatever its contrasts."""
        for (text, how), *others in self.terms if len(self.terms) > 1 else ():
            if others or variables_of((text, how), self.variables) != [name]:
                continue
            value = rows.values[text]
            if value.factor is None or not (how == "lookup" or expression(text).takes_labels):
                continue
            found, reduced = categories.used(value.factor).tolist(), self._is_reduced(text, rows)
            levels = value.levels or found
            free = len(value.column_names(text, levels, reduced)) + reduced
            if set(levels) == set(found) and free == len(found) and reduced == (INTERCEPT in self.terms):
                return text
        return None

    def absorbed_names(self, rows: CompleteRows) -> tuple[str, ...]:
        """The names that the absorbed term's columns would have."""
        if (text := self.absorbed) is None:
            return ()
        return tuple(rows.values[text].column_names(text, self.levels[text], INTERCEPT in self.terms))

    def absorbed_coding(self, wanted: Sequence[Any]) -> sparse.csr_array:
        """(labels, columns): what the absorbed term's columns would hold for each of these labels."""
        assert self.absorbed is not None
        text, levels, value = self.absorbed, self.levels[self.absorbed], Evaluated({})
        if ((text, "python"),) in self.terms:  # Only its contrasts are wanted, so any one row will do.
            self._refuse_unusable({}, [(text, "python")])
            value = evaluate(expression(text), dict.fromkeys(self.variables, pd.Series([0])), self.scope, {})
        places = {level: place for place, level in enumerate(levels)}
        coding = sparse.csr_array(value.coding(text, levels, INTERCEPT in self.terms, sparse=True))
        return coding[[places[label] for label in wanted]]

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the functions that another process could not import."""
        functions = self.functions and {name: own for name, own in self.functions.items() if transforms.travels(own)}
        return {**vars(self), "functions": functions}

    def _new_column(self, frame: pd.DataFrame, name: str) -> pd.Series:
        if name in self.dtypes:
            return conform(frames.pick(frame, name, frames.NEW_DATA), self.dtypes[name])
        # A file of format 1 has only the column's kind, and may have blank bytes among its levels.
        return conform(frames.pick_as_stored(frame, name, frames.NEW_DATA), {"kind": self.variables[name]})

    def _is_reduced(self, text: str, rows: CompleteRows) -> bool:
        """Whether a factor's main effect loses a column."""
        own = next(own for term, own in self._products(rows).items() if term_name(term) == text)
        return all(reduced for _, factors in own for _, reduced in factors)

    def _products(self, rows: CompleteRows) -> dict[Term, Any]:
        spanning = {text for text, value in rows.values.items() if value.spans_intercept} | {self.absorbed}
        return dict(zip(self.terms, products(self.terms, frozenset(spanning)), strict=True))

    def _is_callers(self, name: str) -> bool:
        return self.replaced.get(name) == "caller" or not transforms.is_built_in(name)

    def _refuse_unusable(self, context: Mapping[str, Any], pieces: Sequence[Piece]) -> None:
        if entangled := [text for text, _ in pieces if text in self.entangled]:
            raise DataError(
                f"{entangled[0]!r} depends on the other rows, so new data would be encoded differently from the "
                "training data. Use center() or scale(), or compute the column before fitting."
            )
        values = [*self.variables, *self.constants]
        for item in expressions_of(pieces):
            if self.functions is None and not item.is_harmless(values, context):
                raise DataError(
                    f"The saved formula has {item.text!r}, which is code that a file may not run. If it calls a "
                    "function of yours, pass that as predict(data, context={'name': function})."
                )
            known = {*(set(item.variables.values()) & set(values)), *(self.functions or ()), *context}
            if absent := [name for name in item.names if name not in known and self._is_callers(name)]:
                raise DataError(f"The formula needs {listed(absent)}; pass it as predict(data, context={{...}}).")
