"""What the columns of a design mean, and how new data become such columns."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import frames
from causalstats.data.encoder import Encoder
from causalstats.data.matrices import incomplete_rows, numeric_matrix
from causalstats.data.terms import Term, term_name
from causalstats.exceptions import DataError, OptionError, listed
from causalstats.storage import stored

_POWER = r"(\w+)(?:\*\*(\d+))?"
_MONOMIAL = re.compile(rf"I\({_POWER}(\*{_POWER})*\)")


@stored
@dataclass(frozen=True, eq=False)
class Layout:
    """Names and structure, without rows.

    Attributes
    ----------
    outcome, names : the names of the outcome and of the columns
    terms : the positions of the columns that belong together, such as a factor's, by the term's name
    intercept : the position of the constant column, or None
    family : the name of the outcome's family
    classes : the outcome's labels; for a binary outcome, the non-event and then the event
    labelled : whether the input had names, so that the output should
    encoder : turns new frames into columns, if the model came from a formula
    """

    outcome: str
    names: tuple[str, ...]
    terms: dict[str, tuple[int, ...]]
    intercept: int | None
    family: str = "gaussian"
    classes: tuple[Any, ...] = ()
    labelled: bool = True
    encoder: Encoder | None = None

    @property
    def outputs(self) -> int:
        """The number of linear predictors."""
        return len(self.classes) - 1 if self.family == "multinomial" else 1

    @property
    def coefficient_names(self) -> list[str]:
        """One name for each coefficient; a multinomial model's come class by class."""
        if self.family != "multinomial":
            return list(self.names)
        return [f"{name} [{label}]" for label in self.classes[1:] for name in self.names]

    def lower_terms(self) -> dict[str, list[str]]:
        """For each product or power, the terms that divide it: those that mix with it when an origin moves."""
        factors = {term_name(term): _factors(term) for term in self.encoder.terms} if self.encoder else {}
        products = {name: own for name, own in factors.items() if own.total() > 1}
        return {
            name: [other for other in factors if Counter() < factors[other] < own] for name, own in products.items()
        }

    def positions(self, wanted: Any, option: str, whole_terms: bool = False) -> list[int]:
        """The columns that the user means by names, formula terms or positions."""
        if wanted is None:
            return []
        found: set[int] = set()
        for item in [wanted] if isinstance(wanted, str | Integral) else wanted:
            found.update(self._positions_of(item, option))
        if whole_terms:
            found.update(column for term in self.terms.values() if found.intersection(term) for column in term)
        return sorted(found)

    def _positions_of(self, item: Any, option: str) -> tuple[int, ...]:
        if (
            isinstance(item, Integral)
            and not isinstance(item, bool)
            and -len(self.names) <= int(item) < len(self.names)
        ):
            return (int(item) % len(self.names),)
        if isinstance(item, str):
            if item in self.names:
                return (self.names.index(item),)
            if item in self.terms:
                return self.terms[item]
            if self.encoder is not None and (term := self.encoder.find_term(item)) in self.terms:
                return self.terms[term]
        raise OptionError(
            f"{option} names {item!r}, which is not a column, a term or a position below {len(self.names)}. "
            f"The terms are {listed(self.terms, 20)}."
        )

    def encode(self, data: Any, context: Mapping[str, Any] | None = None) -> tuple[np.ndarray, pd.Index | None]:
        """New data as a matrix, with NaN throughout each incomplete row, and the row labels that it should carry."""
        wanted = self.encoder.variables if self.encoder else self.names
        if isinstance(data, pd.Series) and (
            len(wanted) > 1 or (data.name not in wanted and data.index.isin(wanted).any())
        ):
            data = data.to_frame().T
        if self.encoder is not None:
            frame = frames.as_frame(data, "The data to predict from")
            return self.encoder.encode(frame, self.names, context or {}), frame.index
        index = None
        if frames.is_table(data) or frames.library(data) == "dask":
            data = frames.as_frame(data, "The data to predict from")
            index = data.index
            if self.labelled:
                data = pd.concat([frames.pick(data, name, "The data to predict from") for name in self.names], axis=1)
        elif np.ndim(data) == 1 and len(self.names) > 1:
            data = np.reshape(data, (1, -1))
        matrix = numeric_matrix(data, "The data to predict from")
        if matrix.shape[1] != len(self.names):
            raise DataError(f"The model has {len(self.names)} columns and the data to predict from {matrix.shape[1]}.")
        incomplete = incomplete_rows(matrix, self.names)
        return (matrix if incomplete is None else np.where(incomplete[:, None], np.nan, matrix)), index


def _factors(term: Term) -> Counter[str]:
    """``a:b`` and ``I(a * b)`` have the factors a and b, and ``I(a ** 2)`` has a twice."""
    factors: Counter[str] = Counter()
    for text, kind in term:
        if _MONOMIAL.fullmatch(plain := text.replace(" ", "")):
            for name, power in re.findall(_POWER, plain[1:]):
                factors[name] += int(power or 1)
        elif kind != "literal":
            factors[text] += 1
    return factors
