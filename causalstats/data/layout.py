"""What the columns of a design mean, and how new data become such columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import splu

from causalstats.data import categories, frames
from causalstats.data.encoder import Encoder
from causalstats.data.matrices import incomplete_rows, numeric_matrix, with_constant
from causalstats.data.source import OFFSETS, SideColumns, read_side_column
from causalstats.data.terms import Term, term_name
from causalstats.exceptions import DataError, OptionError, listed
from causalstats.likelihoods import LIKELIHOODS, Likelihood

_POWER = r"(\w+)(?:\*\*(\d+))?"
_MONOMIAL = re.compile(rf"I\({_POWER}(\*{_POWER})*\)")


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
    environment : the name of the column that held the environments, if one did
    offsets : "offset" and "exposure", as far as the model has them, each with the name of its column or None
    absorbed : the names of the columns of the environment's own term, such as ``C(site)``, if they were not built
    adds_intercept : whether the covariates came without the constant column, which new rows then get too
    own_likelihood : the family, if the user defined it; it is code, and is not saved
    """

    outcome: str
    names: tuple[str, ...]
    terms: dict[str, tuple[int, ...]]
    intercept: int | None
    family: str = "gaussian"
    classes: tuple[Any, ...] = ()
    labelled: bool = True
    encoder: Encoder | None = None
    environment: str | None = None
    offsets: dict[str, str | None] = field(default_factory=dict)
    absorbed: tuple[str, ...] = ()
    adds_intercept: bool = False
    own_likelihood: Likelihood | None = None

    @property
    def likelihood(self) -> Likelihood:
        """The family as an object. If it was the user's own and the layout was loaded, only its name is left."""
        return (self.own_likelihood or LIKELIHOODS[self.family]).for_classes(self.classes)

    def with_outcome(self, likelihood: Likelihood, classes: tuple[Any, ...]) -> Layout:
        own = None if likelihood is LIKELIHOODS.get(likelihood.name) else likelihood
        return replace(self, family=likelihood.name, classes=classes, own_likelihood=own)

    @property
    def outputs(self) -> int:
        """The number of linear predictors."""
        return self.likelihood.outputs

    @property
    def coefficient_names(self) -> list[str]:
        """One name for each coefficient; a multinomial model's come class by class."""
        if not self.likelihood.by_class:
            return self.reported_names
        return [f"{name} [{label}]" for label in self.classes[1:] for name in self.reported_names]

    @property
    def reported_names(self) -> list[str]:
        """The columns that have coefficients: those that were built, and then the absorbed."""
        return [*self.names, *self.absorbed]

    @property
    def absorbed_term(self) -> str | None:
        """The name of the term that has the ``absorbed`` columns."""
        return self.encoder.absorbed if self.encoder else None

    def absorbed_contrasts(self, environments: Sequence[Any]) -> sparse.csr_array:
        """(1 + absorbed, environments): from a level for each of the training environments, in this order, to what the
        intercept gains and then the ``absorbed`` coefficients. Without an intercept, the first row is 0.
        """
        assert self.encoder is not None
        size = len(environments)
        reduced = len(self.absorbed) < size
        coding = self.encoder.absorbed_coding(environments)
        if not reduced:
            return sparse.csr_array(sparse.vstack([sparse.csr_array((1, size)), _inverse(coding)]))
        base = np.flatnonzero(np.diff(coding.indptr) == 0)
        if coding.nnz > size - 1 or len(base) != 1:
            return _inverse(sparse.hstack([np.ones((size, 1)), coding]))
        reference = sparse.csr_array(([1.0], ([0], base)), shape=(1, size))  # Treatment contrasts need no inverse.
        return sparse.csr_array(sparse.vstack([reference, coding.T - reference[np.zeros(size - 1, dtype=int)]]))

    def samples_of(self, data: Any, environments: Sequence[Any], env: Any = None) -> np.ndarray:
        """Each new row's number among ``environments``, or -1 where that is new, missing or not given.

        ``env`` is a vector, one label or a column's name; by default the training column is read, if ``data`` has it.
        """
        data = self._as_rows(data)
        env = [env] * len(data) if isinstance(env, str) and env in environments else env
        column = self._beside(data, "env", env, self.environment)
        return np.full(len(data), -1) if column is None else categories.numbered(column, environments)

    def offset_of(self, data: Any, offset: Any = None, exposure: Any = None) -> np.ndarray | None:
        """What to add to the linear predictor of new rows, or None. By default the training columns are read."""
        if offset is None and exposure is None and not self.offsets:
            return None
        data, found = self._as_rows(data), {}
        for role, given in zip(OFFSETS, (offset, exposure), strict=True):
            if (column := self._beside(data, role, given, self.offsets.get(role))) is not None:
                found[role] = read_side_column(role, column)
            elif role in self.offsets:
                where = f"add the column {self.offsets[role]!r}, or " if self.offsets[role] else ""
                raise DataError(f"The model has an {role}, so new rows need one: {where}pass {role}= to predict.")
        return SideColumns(pd.RangeIndex(len(data)), found).offset()

    def lower_terms(self) -> dict[str, list[str]]:
        """For each product or power, the terms that divide it: those that mix with it when an origin moves."""
        factors = {term_name(term): _factors(term) for term in self.encoder.terms} if self.encoder else {}
        products = {name: own for name, own in factors.items() if own.total() > 1}
        return {
            name: [other for other in factors if Counter() < factors[other] < own] for name, own in products.items()
        }

    def derived_terms(self) -> list[str]:
        """The products and powers whose factors all occur in the terms that divide them."""
        factors = {term_name(term): set(_factors(term)) for term in self.encoder.terms} if self.encoder else {}
        lower = self.lower_terms()
        return [name for name, own in lower.items() if factors[name] <= set().union(*map(factors.__getitem__, own))]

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
            term = self.encoder.find_term(item) if self.encoder else None
            if term in self.terms:
                return self.terms[term]
            if item in self.absorbed or (term is not None and term == self.absorbed_term):
                return ()
        raise OptionError(
            f"{option} names {item!r}, which is not a column, a term or a position below {len(self.names)}. "
            f"The terms are {listed(self.terms, 20)}."
        )

    def encode(self, data: Any, context: Mapping[str, Any] | None = None) -> tuple[np.ndarray, pd.Index | None]:
        """New data as a matrix, with NaN throughout each incomplete row, and the row labels that it should carry."""
        return self.encode_without(np.zeros(len(self.names), dtype=bool), data, context)

    def encode_without(
        self, unused: np.ndarray, data: Any, context: Mapping[str, Any] | None = None
    ) -> tuple[np.ndarray, pd.Index | None]:
        """As ``encode``, but a term whose columns are all under the mask ``unused`` is not read, and holds 0."""
        data, given = self._as_rows(data), self._given
        index = frames.own_index(data)
        if self.encoder is not None:
            skipped = {term: [self.names[at] for at in own] for term, own in self.terms.items() if unused[[*own]].all()}
            return self.encoder.encode(data, self.names, context or {}, skipped), index
        if index is not None and self.labelled:
            blank = pd.Series(np.zeros(len(data)))
            read = [
                blank if skip else frames.pick(data, name, frames.NEW_DATA)
                for name, skip in zip(given, unused, strict=False)
            ]
            data = pd.concat(read, axis=1)
        matrix = numeric_matrix(data, frames.NEW_DATA)
        if matrix.shape[1] != len(given):
            raise DataError(f"The model has {len(given)} columns and the data to predict from {matrix.shape[1]}.")
        matrix = with_constant(matrix) if self.adds_intercept else matrix
        matrix = np.where(unused, 0.0, matrix) if unused.any() else matrix
        incomplete = incomplete_rows(matrix, self.names)
        return (matrix if incomplete is None else np.where(incomplete[:, None], np.nan, matrix)), index

    @property
    def _given(self) -> tuple[str, ...]:
        """The columns that the user passed."""
        return self.names[: len(self.names) - self.adds_intercept]

    def _as_rows(self, data: Any) -> Any:
        """New data as a frame or a matrix. A Series or a vector is one row, unless the model has one column."""
        wanted = self.encoder.variables if self.encoder else self._given
        if isinstance(data, pd.Series) and (
            len(wanted) > 1 or (data.name not in wanted and data.index.isin(wanted).any())
        ):
            data = data.to_frame().T
        if self.encoder is not None or frames.is_table(data) or frames.library(data) == "dask":
            return frames.as_frame(data, frames.NEW_DATA)
        is_row = np.ndim(data) == 1 and len(wanted) > 1
        return numeric_matrix(np.reshape(data, (1, -1)) if is_row else data, frames.NEW_DATA)

    @staticmethod
    def _beside(data: Any, role: str, given: Any, column: str | None) -> pd.Series | None:
        """A vector for new rows: one value or a vector as given, or a column by its given or its training name."""
        names = frames.names(data) if isinstance(data, pd.DataFrame) else []
        if given is None:
            return frames.pick(data, column, frames.NEW_DATA) if column is not None and column in names else None
        if isinstance(given, str):
            return frames.pick(frames.as_frame(data, frames.NEW_DATA), given, frames.NEW_DATA)
        given = np.full(len(data), given) if np.ndim(given) == 0 else given
        return frames.as_vector(given, role, len(data), frames.own_index(data))


def _inverse(coding: Any) -> sparse.csr_array:
    """A permutation, which codes a factor without a reference level, is transposed. Sum contrasts are sparse too."""
    size = coding.shape[0]
    if coding.nnz == size and (coding.data == 1).all():
        return sparse.csr_array(coding.T)
    if coding.nnz <= 4 * size:
        return sparse.csr_array(splu(sparse.csc_array(coding)).solve(np.eye(size)))
    return sparse.csr_array(np.linalg.inv(coding.toarray()))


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
