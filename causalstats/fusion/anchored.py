"""Results whose intervals and tests are those of another fit: in the end, the experiment's own robust one."""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from causalstats.data import Samples
from causalstats.results import Results, Summary
from causalstats.results.deferred import deferred

T = TypeVar("T")
GIVEN = "given"
"""The covariance type of a model from estimates."""


def recast(record: Any, cls: type[T], **changes: Any) -> T:
    """A dataclass as a parent or a child of its own class, with the fields that the two share."""
    wanted: Any = cls
    shared = {own.name for own in fields(record)} & {own.name for own in fields(wanted)}
    return cls(**{name: getattr(record, name) for name in shared} | changes)


def only(samples: Samples, number: int) -> Samples:
    part = slice(number, number + 1)
    return replace(samples, labels=samples.labels[part], counts=samples.counts[part], dropped=samples.dropped[part])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Anchored(Results):
    """``t_test`` shows the estimate and the error that it rests on, so that they agree with its p-value."""

    @property
    def _anchor(self) -> Results | None:
        """The fit that is tested in place of this one, if any."""
        raise NotImplementedError

    @property
    def _tested(self) -> Results:
        anchor = self._anchor
        return self if anchor is None else anchor._tested if isinstance(anchor, Anchored) else anchor

    @property
    def _delegate(self) -> Any:
        return super() if self._anchor is None else self._anchor

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values for no effect. They agree with ``conf_int``."""
        return self._delegate.pvalues

    @property
    def df_params(self) -> Any:
        return self._delegate.df_params

    def conf_int(self, alpha: float = 0.05) -> Any:
        return self._delegate.conf_int(alpha)

    def t_test(self, r_matrix: Any, alternative: str = "two-sided") -> Any:
        return self._delegate.t_test(r_matrix, alternative)

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        return self._delegate.wald_test(r_matrix, use_f, scalar)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each coefficient. The statistic, the p-value and the limits all belong to the same test."""
        if self._anchor is None:
            return super().tidy(alpha)
        return self._anchor.tidy(alpha).assign(estimate=self.coefficients, std_error=self._errors)

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        return self._delegate._interval(contrasts, alpha)

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._delegate._pvalue(contrasts, values)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SourceResults(Anchored):
    """One source alone.

    For the experiment, unless ``cov_type`` was chosen, ``bse`` and ``cov_params()`` are the model's, as in the weight,
    while the intervals, the tests and the summary are those of ``robust``, which allow for unequal variances.
    """

    robust: Results | None = deferred(None)

    @property
    def _anchor(self) -> Results | None:
        return self.robust

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        return super().tidy(alpha) if self.robust is None else self.robust.tidy(alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        return super().summary(alpha) if self.robust is None else self.robust.summary(alpha)
