"""What an estimator for several environments is given."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.data import Design
from causalstats.data.basis import independent_columns
from causalstats.environments.terms import Terms
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.regression import pooled_factor

_FLAT = 1e-7  # The share of a column's spread that may lie within environments, and still count as none.


@dataclass(frozen=True, eq=False)
class Task:
    """A design, the kind of covariance that is wanted, and the columns that are known to be exogenous.

    Columns are counted among those that the design's basis keeps; ``exogenous`` alone counts in the layout.
    """

    design: Design
    cov_type: str = "nonrobust"
    exogenous: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return len(self.design.basis.kept)

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.design, self.exogenous)

    def names(self, columns: np.ndarray) -> list[str]:
        """The names of some columns, without the intercept."""
        basis = self.design.basis
        return [self.design.layout.names[basis.kept[at]] for at in columns if at != basis.intercept]

    def varying(self, columns: np.ndarray) -> np.ndarray:
        """Those of some columns that a level for each environment, and the columns before them, do not determine."""
        factor = self.within[:, columns] / np.sqrt(self.design.moments.weight.sum())
        return columns[independent_columns(factor, _FLAT)[0]] if columns.size else columns

    @cached_property
    def within(self) -> np.ndarray:
        """(width + 1, width + 1): the triangular factor of the columns and outcome about their environment's means."""
        return pooled_factor(self.design, np.arange(self.width), np.ones(len(self.design.samples)), within=True)

    def noise_assumed(self, least_squares: str) -> str:
        """What the covariance assumes, in words, given what it assumes of least squares when it is not robust."""
        if self.cov_type != "nonrobust":
            return "independent clusters" if self.cov_type in CLUSTERED else "independent rows"
        exact = self.design.likelihood.least_squares
        return f"independent rows and {least_squares if exact else 'the variance of the family'}"
