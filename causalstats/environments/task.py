"""What an estimator is given, and what it hands back."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from causalstats.data import Design

Support = tuple[int, ...]
"""The numbers of some free terms, in ascending order."""


@dataclass(frozen=True, eq=False)
class Task:
    """A design, whose terms are either forced into every fit or free to be left out.

    Columns are counted among those that the design's basis keeps; ``exogenous`` alone counts in the layout.
    """

    design: Design
    cov_type: str = "nonrobust"
    exogenous: tuple[int, ...] = ()

    @property
    def gaussian(self) -> bool:
        return self.design.layout.family == "gaussian"

    @property
    def clustered(self) -> bool:
        return self.design.samples.clustered

    @property
    def width(self) -> int:
        return len(self.design.basis.kept)

    @cached_property
    def forced(self) -> np.ndarray:
        """The intercept, the exogenous columns, and the main effects of any exogenous interaction."""
        terms = self.design.layout.terms
        known = {*self.exogenous, self.design.layout.intercept}
        for name, lower in self._lower_terms.items():
            if known.intersection(terms.get(name, ())):
                known.update(column for other in lower for column in terms.get(other, ()))
        return np.flatnonzero([column in known for column in self.design.basis.kept.tolist()])

    @cached_property
    def terms(self) -> dict[str, np.ndarray]:
        """The columns of each free term, by its name."""
        free = {column: at for at, column in enumerate(self.design.basis.kept.tolist()) if at not in self.forced}
        found = {name: [free[at] for at in own if at in free] for name, own in self.design.layout.terms.items()}
        return {name: np.array(own) for name, own in found.items() if own}

    @cached_property
    def groups(self) -> list[np.ndarray]:
        """The columns of each free term, by its number."""
        return list(self.terms.values())

    @cached_property
    def everything(self) -> Support:
        return tuple(range(len(self.terms)))

    @cached_property
    def prices(self) -> np.ndarray:
        """What each free term must take off the deviance to be worth keeping: the extended BIC."""
        sizes = np.array([len(own) for own in self.groups]) * self.design.layout.outputs
        return sizes * np.log(self.design.nobs) + 2 * np.log(max(len(sizes), 1))

    @cached_property
    def needs(self) -> dict[int, set[int]]:
        """The free terms that a product or power brings with it. Without them, a column's origin would matter."""
        numbers = {name: number for number, name in enumerate(self.terms)}
        lower = {numbers[name]: own for name, own in self._lower_terms.items() if name in numbers}
        return {number: {numbers[name] for name in own if name in numbers} for number, own in lower.items()}

    @cached_property
    def _lower_terms(self) -> dict[str, list[str]]:
        return self.design.layout.lower_terms()

    def needed(self, support: Support) -> set[int]:
        return {other for term in support for other in self.needs.get(term, ())}

    def closed(self, support: Support) -> Support:
        """A set with the terms that it needs."""
        return tuple(sorted({*support, *self.needed(support)}))

    def columns(self, support: Support) -> np.ndarray:
        """The forced columns and those of some free terms, in order."""
        return np.sort(np.concatenate([self.forced, *(self.groups[term] for term in support)]))

    def across_outputs(self, columns: np.ndarray, width: int) -> np.ndarray:
        """Where some of ``width`` columns have their coefficients, which come output by output."""
        return (width * np.arange(self.design.layout.outputs)[:, None] + columns).ravel()

    def noise_assumed(self, nonrobust: str) -> str:
        """What the covariance assumes, in words, given what it assumes when it is not robust."""
        if self.cov_type != "nonrobust":
            return "many independent clusters" if self.cov_type in ("CR2", "cluster") else "independent rows"
        return f"independent rows and {nonrobust if self.gaussian else 'the variance of the family'}"

    def names(self, columns: np.ndarray) -> list[str]:
        """The names of some columns, without the intercept."""
        basis = self.design.basis
        return [self.design.layout.names[basis.kept[at]] for at in columns if at != basis.intercept]


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fit in the design's basis.

    Attributes
    ----------
    columns, coefficients : (k,) and (outputs, k); every other column is held at 0
    covariance : (outputs * k, outputs * k), or None if the estimator has no sound one
    guarantee : what the intervals promise, in words
    doubt : why the data do not single this answer out; it becomes a warning and the summary's first note
    settings : the options that the fit used or chose, by name
    detail : whatever else the estimator's results are built from
    refined : the coefficients and covariance in the caller's units, if they are known to more digits
    residuals_are_noise : whether a wild bootstrap may flip them, rather than those of each environment's own fit
    """

    columns: np.ndarray
    coefficients: np.ndarray
    covariance: np.ndarray | None = None
    df: float = np.inf
    guarantee: str = "This estimator has no sound formula for its covariance; use results.bootstrap() for intervals."
    notes: tuple[str, ...] = ()
    doubt: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    detail: Any = None
    refined: tuple[np.ndarray, np.ndarray] | None = None
    residuals_are_noise: bool = True

    def on_all_columns(self, width: int) -> np.ndarray:
        """(outputs, width), with 0 for the columns left out."""
        coefficients = np.zeros((len(self.coefficients), width))
        coefficients[:, self.columns] = self.coefficients
        return coefficients

    def params(self, design: Design) -> np.ndarray:
        return self.refined[0] if self.refined else design.basis.to_params(self.coefficients, self.columns)

    def cov_params(self, design: Design) -> np.ndarray:
        if self.refined:
            return self.refined[1]
        size = self.coefficients.size
        covariance = np.full((size, size), np.nan) if self.covariance is None else self.covariance
        return design.basis.to_covariance(covariance, self.columns)
