"""Results whose intervals and tests are those of another fit: in the end, the experiment's own robust one."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Samples
from causalstats.exceptions import DataError
from causalstats.likelihoods import Likelihood
from causalstats.results import Results, Summary
from causalstats.results.deferred import deferred

GIVEN = "given"
"""The covariance type of a model from estimates."""


def recast[T](record: Any, cls: type[T], **changes: Any) -> T:
    """A dataclass as a parent or a child of its own class, with the fields that the two share."""
    wanted: Any = cls
    shared = {own.name for own in fields(record)} & {own.name for own in fields(wanted)}
    return cls(**{name: getattr(record, name) for name in shared} | changes)


def only(samples: Samples, number: int) -> Samples:
    return samples.take(np.arange(len(samples)) == number)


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
    def _no_likelihood(self) -> str:
        return "a weighted mean of estimates maximises none. See results.interventional and results.observational"

    def _likelihood(self, context: Any) -> Likelihood:
        if self.cov_type == GIVEN:
            raise DataError(
                "A model from estimates knows no link function or encoding, so it cannot predict. Use the original "
                "model's predict with these params, or compute exog @ results.params."
            )
        return super()._likelihood(context)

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

    def _tidy(self, alpha: float) -> pd.DataFrame:
        """The statistic, the p-value and the limits all belong to the same test.

        If that is the experiment's, two more columns have the estimate and the error that it rests on.
        """
        if self._anchor is None:
            return super()._tidy(alpha)
        table, own = self._anchor.tidy(alpha), {"estimate": self.coefficients, "std_error": self._errors}
        if self._anchor is getattr(self, "interventional", None):
            own |= {f"experiment_{name}": table[name] for name in own}
        return table.assign(**own)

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
    nuisance: dict[str, float] = deferred()

    @property
    def _anchor(self) -> Results | None:
        return self.robust

    def _tidy(self, alpha: float) -> pd.DataFrame:
        return super()._tidy(alpha) if self.robust is None else self.robust.tidy(alpha)

    def _summary(self, alpha: float, ratio: str) -> Summary:
        return super()._summary(alpha, ratio) if self.robust is None else self.robust._summary(alpha, ratio)
