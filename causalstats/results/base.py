"""The results of an estimator with coefficients."""

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, probability, whole_number
from causalstats.inference.hypothesis import critical_value, two_sided_pvalue
from causalstats.inference.resampling import Refit, resample
from causalstats.results import plots
from causalstats.results.bootstrap import BootstrapResults
from causalstats.results.contrasts import contrast_covariance, read_hypothesis, t_results, wald_results
from causalstats.results.labels import label_matrix, label_rows, label_vector
from causalstats.results.record import Record
from causalstats.results.summary import Summary, Table, interval_headers, pvalue_cell

_MOST_REPLICATES = 1_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results(Record):
    """Estimates with their inference. The names mean what they mean in statsmodels.

    Output is labelled if the input was. A coefficient that was held at 0 has NaN for its standard error, interval and
    p-value, and the summary's notes say why.

    Attributes
    ----------
    cov_type : "nonrobust", "HC1", "HC3" or "cluster"
    df : the degrees of freedom of t statistics, infinite where they are normal
    df_resid : rows less estimated coefficients
    guarantee : what the intervals promise, in words

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(1, seed=0)
    >>> results = cs.CoCo(sim.endog, sim.exog, sim.env).fit()
    >>> results.params.round(1).to_dict()
    {'x1': 3.0, 'x2': 2.0, 'z': 0.0}
    >>> bool(results.t_test("x1 = x2").pvalue < 0.001)
    True
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    cov_type: str
    df: float
    df_resid: float
    guarantee: str
    refit: Refit | None = None

    _bootstrap_type: ClassVar[type[BootstrapResults]] = BootstrapResults

    @property
    def params(self) -> Any:
        """The coefficients: (columns,), or (columns, classes - 1) for a multinomial outcome."""
        return label_vector(self.layout, self.coefficients)

    @property
    def bse(self) -> Any:
        """The standard errors."""
        return label_vector(self.layout, self._errors)

    @property
    def tvalues(self) -> Any:
        """The coefficients over their standard errors."""
        return label_vector(self.layout, _ratio(self.coefficients, self._errors))

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values for a coefficient of 0. They agree with ``conf_int``."""
        return label_vector(self.layout, self._pvalue(self._identity, np.zeros(len(self.coefficients))))

    @property
    def use_t(self) -> bool:
        return bool(np.isfinite(self.df))

    @property
    def model(self) -> SimpleNamespace:
        """The names under which statsmodels' ``summary_col`` looks for the outcome and the columns."""
        return SimpleNamespace(endog_names=self.layout.outcome, exog_names=self.layout.coefficient_names)

    def cov_params(self) -> Any:
        """The covariance of the coefficients."""
        return label_matrix(self.layout, self.covariance)

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Confidence limits, (coefficients, 2)."""
        return label_rows(self.layout, self._interval(self._identity, probability("alpha", alpha)))

    def t_test(self, r_matrix: Any) -> Any:
        """Test each row of ``R b = q``, given as text such as ``"a = b, c = 1"``, as R, or as (R, q)."""
        contrasts, values = read_hypothesis(r_matrix, self.layout.coefficient_names)
        effect, error = contrasts @ self.coefficients, self._contrast_errors(contrasts)
        statistic, pvalue = _ratio(effect - values, error), self._pvalue(contrasts, values)
        return t_results(effect, error, statistic, self.df, pvalue, lambda alpha: self._interval(contrasts, alpha))

    def wald_test(self, r_matrix: Any, use_f: bool | None = None, scalar: bool = True) -> Any:
        """Test the rows of ``R b = q`` together: by F where t statistics are used, and otherwise by chi-squared."""
        contrasts, values = read_hypothesis(r_matrix, self.layout.coefficient_names)
        results = self._joint(contrasts, values, self.use_t if use_f is None else use_f)
        if not scalar:
            results.statistic = np.atleast_2d(results.statistic)
        return results

    def f_test(self, r_matrix: Any) -> Any:
        """``wald_test`` with an F statistic."""
        return self.wald_test(r_matrix, use_f=True)

    def predict(self, exog: Any = None, context: Mapping[str, Any] | None = None) -> Any:
        """The mean response for new rows, or for the rows used in the fit.

        Frames are read by column name, in the training encoding. A row with a missing value gives NaN. ``context``
        supplies the formula's own functions to a result that was loaded from a file.
        """
        matrix, index = self.layout.encode(exog, context) if exog is not None else (self._data().design.rows.exog, None)
        eta = matrix @ self.coefficients.reshape(self.layout.outputs, -1).T
        return self._response(self.layout.likelihood.mean(eta), index)

    def bootstrap(
        self, reps: int = 1000, seed: int = 0, n_jobs: int = 1, kind: str | None = None, progress: bool = True
    ) -> BootstrapResults:
        """Repeat the whole fit, selection and tuning included, on resampled data.

        Parameters
        ----------
        reps : the number of replicates
        seed : the same seed gives the same draws, for any ``n_jobs``
        n_jobs : joblib's number of worker processes; -1 uses every core
        kind : "pairs" draws rows within each environment or source, "cluster" draws whole clusters, and "wild" flips
            the signs of residuals, by cluster if there are clusters. The default is "cluster" if the fit has clusters.
        progress : show a bar once the run has lasted two seconds
        """
        reps, seed = whole_number("reps", reps, 2, _MOST_REPLICATES), whole_number("seed", seed, 0)
        kind = ("cluster" if self.samples.clustered else "pairs") if kind is None else kind
        replicates, failures = resample(self._data(), kind, reps, seed, n_jobs, progress)
        return self._bootstrap_type.of(self, replicates, failures, kind, seed)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each coefficient: term, estimate, std_error, statistic, p_value, conf_low and conf_high."""
        limits = self._interval(self._identity, probability("alpha", alpha))
        return pd.DataFrame(
            {
                "term": self.layout.coefficient_names,
                "estimate": self.coefficients,
                "std_error": self._errors,
                "statistic": _ratio(self.coefficients, self._errors),
                "p_value": self._pvalue(self._identity, np.zeros(len(self.coefficients))),
                "conf_low": limits[:, 0],
                "conf_high": limits[:, 1],
            }
        )

    def summary(self, alpha: float = 0.05) -> Summary:
        """The estimates and diagnostics as a statsmodels Summary, with ``as_html``, ``as_latex`` and ``as_csv``."""
        letter = "t" if self.use_t else "z"
        rows = [[*row[:3], f"{row[3]:.3f}", pvalue_cell(row[4]), *row[5:]] for row in self.tidy(alpha).to_numpy()]
        headers = ["", "coef", "std err", letter, f"P>|{letter}|", *interval_headers(alpha)]
        if not self._tests_by_ratio:
            rows, headers = [row[:3] + row[4:] for row in rows], [*headers[:3], "p-value", *headers[5:]]
        tables = [Table.of_facts(self._facts(), f"{self.estimator} Results"), Table(rows, headers)]
        return Summary([*tables, *self._tables(alpha)], [*self.notes, self.guarantee, *self._data_notes()])

    def plot(self, terms: Any = None, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw the estimates with their intervals, and return the matplotlib axes."""
        return plots.estimates({self.estimator: self.tidy(alpha)}, plots.shown(self.layout, terms), ax)

    # What an estimator overrides.

    @property
    def _tests_by_ratio(self) -> bool:
        """Whether p-values come from the coefficient over its standard error. If not, the summary omits that ratio."""
        return True

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        """Limits (m, 2) for the contrasts (m, coefficients)."""
        margin = critical_value(alpha, self.df) * self._contrast_errors(contrasts)
        return (contrasts @ self.coefficients)[:, None] + margin[:, None] * [-1, 1]

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The alpha at which each contrast's interval just reaches its value."""
        statistic = _ratio(contrasts @ self.coefficients - values, self._contrast_errors(contrasts))
        return two_sided_pvalue(statistic, self.df)

    def _joint(self, contrasts: np.ndarray, values: np.ndarray, use_f: bool) -> Any:
        covariance = contrast_covariance(contrasts, self.covariance)
        return wald_results(contrasts @ self.coefficients - values, covariance, self.df, use_f)

    def _facts(self) -> list[tuple[str, Any]]:
        return [*super()._facts(), ("Covariance Type", self.cov_type)]

    def _tables(self, alpha: float) -> list[Table]:
        """The summary's tables after the coefficients."""
        return []

    def _report_plots(self) -> dict[str, Any]:
        """The estimator's own plots for the bootstrap report: by caption, a function that draws on ``ax=``."""
        return {}

    def _near_misses(self, alpha: float) -> np.ndarray:
        """(coefficients, 2): values that a selection could have passed over, for a bootstrap to cover; or NaN."""
        return np.full((len(self.coefficients), 2), np.nan)

    # Helpers.

    @property
    def _identity(self) -> np.ndarray:
        return np.eye(len(self.coefficients))

    @property
    def _errors(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0.0))

    def _contrast_errors(self, contrasts: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(contrast_covariance(contrasts, self.covariance).diagonal(), 0.0))

    def _data(self) -> Refit:
        if self.refit is None:
            raise DataError("This needs the data, and this result holds no rows. Fit the model on the data again.")
        return self.refit


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """After a perfect fit, a coefficient of exactly 0 has a statistic of 0, and any other an infinite one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((numerator == 0) & (denominator == 0), 0.0, numerator / denominator)
