"""A multinomial result for statsmodels' ``summary_col``, which takes one vector of coefficients from each result."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd


def split_by_class(results: Any) -> list[Any]:
    if not results.layout.likelihood.by_class:
        return [results]
    return [OneClass(results, number) for number in range(results.layout.outputs)]


@dataclass(frozen=True, repr=False)
class OneClass:
    """The ``params``, ``bse``, ``tvalues``, ``pvalues`` and ``conf_int`` of one class against the reference."""

    results: Any
    number: int

    params = property(lambda self: self._own(self.results.params))
    bse = property(lambda self: self._own(self.results.bse))
    tvalues = property(lambda self: self._own(self.results.tvalues))
    pvalues = property(lambda self: self._own(self.results.pvalues))
    nobs = property(lambda self: self.results.nobs)

    @property
    def model(self) -> SimpleNamespace:
        layout = self.results.layout
        outcome = f"{layout.outcome} = {layout.classes[self.number + 1]}"
        return SimpleNamespace(endog_names=outcome, exog_names=list(layout.reported_names))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        names = self.results.layout.reported_names
        return pd.DataFrame(
            np.reshape(np.asarray(self.results.conf_int(alpha)), (-1, len(names), 2))[self.number], names
        )

    def _own(self, table: Any) -> pd.Series:
        return pd.Series(np.asarray(table)[:, self.number], self.results.layout.reported_names)
