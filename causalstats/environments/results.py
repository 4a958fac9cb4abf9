"""The results that every estimator for several environments has."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import probability
from causalstats.inference.hypothesis import TestResult, critical_value
from causalstats.progress import long_call
from causalstats.results import Results, plots
from causalstats.results.contrasts import wald_results


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EnvironmentResults(Results):
    """A linear fit to several environments.

    Attributes
    ----------
    settings : the penalty and the other options that the fit used or chose

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> results = cs.ERM(sim.endog, sim.exog, sim.env).fit()
    >>> results.environment_params.round(1)["z"].tolist(), results.invariance_test.pvalue < 0.001
    ([0.2, 0.5], True)
    """

    cause_names: tuple[str, ...]
    settings: dict[str, Any]
    diagnostics: Any = None  # Those of a result from a file. A fit's are computed from its rows when they are needed.

    @property
    def causes(self) -> list[str]:
        """The kept columns, without the intercept. An estimator that does not select keeps them all."""
        return list(self.cause_names)

    @property
    @long_call("diagnostics")
    def invariance_test(self) -> TestResult:
        """``statistic``, ``df`` and ``pvalue`` of Hansen's test that the kept columns' slopes are the same everywhere.

        It includes the level, unless each environment has its own. It allows any noise, weights and clusters.
        """
        return self._diagnostics.invariance_test

    @property
    @long_call("diagnostics")
    def environment_params(self) -> pd.DataFrame:
        """Each environment's own regression on the kept columns; NaN where its rows do not determine a coefficient.

        A column that was left out has its coefficient in the environment's regression on all columns.
        """
        return self._by_environment(self._diagnostics.own_fits[0])

    @property
    @long_call("diagnostics")
    def environment_bse(self) -> pd.DataFrame:
        """The standard errors of ``environment_params``."""
        return self._by_environment(self._diagnostics.own_fits[1])

    @long_call("diagnostics")
    def plot_environments(self, terms: Any = None, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw each environment's own estimates beside the fit's, and return the matplotlib axes."""
        names, critical = self.layout.coefficient_names, critical_value(probability("alpha", alpha), np.inf)
        frames = {
            f"in {label}": pd.DataFrame(
                {
                    "term": names,
                    "estimate": own,
                    "conf_low": own - critical * error,
                    "conf_high": own + critical * error,
                }
            )
            for label, own, error in zip(self.samples.labels, *self._diagnostics.own_fits, strict=True)
        }
        return plots.estimates(
            {**frames, self.estimator: self.tidy(alpha)}, plots.shown(self.layout, terms), ax, self._ratio(None)
        )

    @property
    def _diagnostics(self) -> Any:
        return self.diagnostics or self._data().diagnostics  # type: ignore[attr-defined]

    def _encode(self, exog: Any, context: Mapping[str, Any] | None) -> tuple[np.ndarray, pd.Index | None]:
        return self.layout.encode_without(self._unused(), exog, context)

    def _unused(self) -> np.ndarray:
        """The columns that the fit left out. A collinear one is still read, to see that new rows are like the old."""
        coefficients = self.coefficients.reshape(self.layout.outputs, -1)[:, : len(self.layout.names)]
        return np.count_nonzero(np.vstack([coefficients, self._aliases]), axis=0) == 0

    def _by_environment(self, values: np.ndarray) -> pd.DataFrame:
        index = pd.Index(self.samples.labels, name="environment", tupleize_cols=False)
        return pd.DataFrame(values, index=index, columns=self.layout.coefficient_names, copy=True)

    def _facts(self) -> list[tuple[str, Any]]:
        test = self.invariance_test
        settings = [(name.replace("_", " ").capitalize(), value if isinstance(value, str) else f"{value:g}")
                    for name, value in self.settings.items()]  # fmt: skip
        tested = [(f"Invariance J ({test.df:.0f} df)", f"{test.statistic:.2f}"), ("Prob (J)", f"{test.pvalue:.3g}")]
        return [*super()._facts(), *settings, *tested]

    def _data_notes(self) -> list[str]:
        reason = self.invariance_test.reason
        return [*([f"There is no invariance test: {reason}."] if reason else []), *super()._data_notes()]

    def _report_plots(self) -> dict[str, Any]:
        return {"Each environment's own estimates": self.plot_environments}


def bonferroni(pvalues: np.ndarray, use_f: bool) -> Any:
    """The joint test from several contrasts' p-values, as the statistic on one degree of freedom that has its own."""
    pvalue = np.clip(len(pvalues) * pvalues.min(), 1e-300, 1.0)
    return wald_results(np.atleast_1d(critical_value(pvalue, np.inf)), np.eye(1), np.inf, use_f)
