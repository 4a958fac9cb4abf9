"""A formula's terms, and the matrix that they make of their factors' values.

formulaic reads the formula, and decides which factors lose a column beside which terms. The columns are multiplied
here, straight into the one matrix, which spares several copies of it.
"""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import types
from formulaic.parser.algos.tokenize import tokenize

from causalstats.data import limits
from causalstats.data.evaluation import Evaluated
from causalstats.data.expressions import Expression, expression
from causalstats.exceptions import DataError

Piece = tuple[str, str]
"""A factor's text, and how it is read: "lookup" for a column, "python" for an expression, or "literal"."""
Term = tuple[Piece, ...]
INTERCEPT = (("1", "literal"),)
_Product = tuple[float, list[tuple[str, bool]]]


@lru_cache(maxsize=256)
def parse(formula: str, available: tuple[str, ...]) -> tuple[tuple[Term, ...], tuple[Term, ...]]:
    """The terms on the left and on the right. A dot stands for the available columns."""
    try:
        parsed: Any = Formula(formula, _context={"__formulaic_variables_available__": available})
    except (FormulaicError, SyntaxError) as error:
        raise DataError(
            f"The formula {formula!r} cannot be read: {str(error).splitlines()[0].rstrip('.')}. "
            "Write an unusual name as Q('name'), and a chain of methods inside I()."
        ) from error
    _refuse_vanishing(formula, available)
    sides = [getattr(parsed, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, SimpleFormula) and len(side) for side in sides):
        raise DataError(f"The formula {formula!r} must have the form 'outcome ~ terms'.")
    left, right = (
        tuple(tuple((factor.expr, factor.eval_method.value) for factor in term.factors) for term in side or ())
        for side in sides
    )
    return left, right


def term_name(term: Sequence[Piece]) -> str:
    return "Intercept" if tuple(term) == INTERCEPT else ":".join(text for text, _ in term)


def expressions_of(pieces: Sequence[Piece]) -> list[Expression]:
    return [expression(text) for text, how in dict.fromkeys(pieces) if how == "python"]


def variables_of(piece: Piece, available: Collection[str]) -> list[str]:
    """The columns that a piece reads. A bare name counts even if it is not available, so that it can be reported."""
    text, how = piece
    if how == "python":
        return [name for name in expression(text).variables.values() if name in available]
    return [text] if how == "lookup" else []


def refuse_oversized(terms: Sequence[Term], sizes: Mapping[str, int], rows: int) -> None:
    """Raise before a matrix past the limits is built. ``sizes`` has each piece's number of columns."""
    widths = {term: math.prod(max(sizes.get(text, 1), 1) for text, _ in term) for term in terms}
    remedy = f"Most come from {term_name(max(widths, key=widths.__getitem__))!r}; is it an identifier, or continuous?"
    limits.enforce(sum(widths.values()), limits.COLUMNS, "The number of columns", remedy)
    cells = sum(widths.values()) * rows
    limits.enforce(cells, limits.DESIGN_CELLS, "The number of cells in the design", "Pass a Dask DataFrame.")


def build(
    structure: Sequence[Sequence[_Product]], values: Mapping[str, Evaluated], levels: Mapping[str, list[Any]], rows: int
) -> tuple[np.ndarray, list[list[str]]]:
    """The matrix, and the names of each term's columns, from the terms' ``products``."""
    needed = dict.fromkeys(factor for term in structure for _, factors in term for factor in factors)
    encoded = {(text, reduced): values[text].encoded(text, levels.get(text), reduced) for text, reduced in needed}
    names: list[list[str]] = []
    recipes = []
    for term in structure:
        names.append([])
        for scale, factors in term:
            # As in R, the first factor's columns vary fastest.
            for chosen in itertools.product(*(encoded[factor] for factor in reversed(factors))):
                names[-1].append(":".join(name for name, _ in reversed(chosen)) or "Intercept")
                recipes.append([own for _, own in chosen] + ([] if chosen and scale == 1 else [scale]))
    with limits.memory_for(f"A design of {rows:,} rows and {len(recipes):,} columns", "Pass a Dask DataFrame."):
        matrix = np.empty((rows, len(recipes)), order="F")
    for column, (first, *others) in zip(matrix.T, recipes, strict=True):
        column[:] = _vector(first)
        for other in others:
            column *= _vector(other)
    return matrix, names


@lru_cache(maxsize=256)
def products(terms: tuple[Term, ...], spanning: frozenset[str]) -> list[list[_Product]]:
    """Each term as products of a scale and factors, with whether each factor loses a column. Two rows tell."""
    texts = {text for term in terms for text, how in term if how != "literal"}
    sketch = pd.DataFrame({text: ["a", "b"] if text in spanning else [0.0, 1.0] for text in texts}, index=[0, 1])
    lookups = [
        types.Term([types.Factor(text, eval_method="lookup" if text in texts else how) for text, how in term])
        for term in terms
    ]
    built = ModelSpec(formula=SimpleFormula(lookups, _ordering="none"), na_action="ignore").get_model_matrix(sketch)
    return [
        [(own.scale, [(part.factor.expr, part.reduced) for part in own.factors]) for own in row.scoped_terms]
        for row in built.model_spec.structure
    ]


def _refuse_vanishing(formula: str, available: Collection[str]) -> None:
    """Raise for a term that would be lost without a word: ``x^2``, ``x**2``, ``x*x`` and ``x - a`` are just x."""
    tokens: list[str] = []
    for token in tokenize(formula):
        tokens.append(token.token)
        if tokens[-3::2] == ["(", ")"]:  # Brackets round one factor change nothing.
            tokens[-3:] = tokens[-2:-1]
    if "~" in tokens and "-" in tokens[: tokens.index("~")]:
        raise DataError(
            "In a formula, a minus removes a term and subtracts nothing. Write a difference as I(a - b), as in "
            "'cases + I(trials - cases) ~ x'."
        )
    if "1" in available and ("." in tokens or "`1`" in formula):
        raise DataError("A formula takes the column named 1 for its intercept. Rename it, as with .add_prefix('x').")
    for base, operator, other in zip(tokens, tokens[1:], tokens[2:], strict=False):
        power = operator in ("^", "**")
        if base not in (")", ".") and (power or (operator in ("*", ":") and other == base)):
            raise DataError(
                f"In a formula, {base}{operator}{other} crosses {base} with itself, which adds nothing. "
                f"Write a power as I({base} ** {other if power else 2})."
            )


def _vector(values: Any) -> Any:
    return values[0].take(values[1]) if isinstance(values, tuple) else values
