"""The results of an estimator with coefficients."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from causalstats.data.limits import enforce
from causalstats.exceptions import OptionError, choose, clear_failures, probability, whole_number
from causalstats.inference import diagnostics
from causalstats.inference.hypothesis import critical_value, two_sided_pvalue
from causalstats.inference.resampling import resample
from causalstats.results import plots, report
from causalstats.results.bootstrap import BootstrapResults
from causalstats.results.by_class import split_by_class
from causalstats.results.contrasts import read_hypothesis, t_results, wald_results
from causalstats.results.labels import label_matrix, label_rows, label_vector
from causalstats.results.summary import Summary, Table, interval_headers, pvalue_cell
from causalstats.results.uncertain import Limits, Uncertain

_MOST_REPLICATES, _MOST_DRAWS = 1_000_000, 100_000_000
_ALTERNATIVES = ("two-sided", "larger", "smaller")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results(Uncertain):
    """Estimates with their inference. The names mean what they mean in statsmodels.

    Output is labelled if the input was. A coefficient that was held at 0 has NaN for its standard error, interval and
    p-value, and the summary's notes say why.

    Attributes
    ----------
    cov_type : "nonrobust", "HC1", "HC2", "HC3", "CR2" or "cluster"
    df : the degrees of freedom of t statistics, infinite where they are normal. With HC2 and CR2 it is the most that
        a contrast can have; see ``df_params``.
    df_resid : rows less estimated coefficients
    guarantee : what the intervals promise, in words
    nuisance : the estimates of the family's other parameters, by name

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
    def df_params(self) -> Any:
        """The degrees of freedom of each coefficient's t statistic."""
        return label_vector(self.layout, np.where(np.isnan(self._errors), np.nan, self._df(self._identity)))

    @property
    def fittedvalues(self) -> Any:
        """The mean response of the rows used in the fit, on their index."""
        return self._response(self.predict(), self._data().design.index if self.layout.labelled else None)

    @property
    def resid(self) -> Any:
        """The outcome less ``fittedvalues``. For a multinomial outcome, each class's indicator less its probability."""
        design, fitted = self._data().design, self.fittedvalues
        outcome = design.rows.endog
        if design.rows.offset is None and design.offset is not None:
            outcome = outcome + design.offset
        return (outcome[:, None] == np.arange(fitted.shape[1]) if fitted.ndim == 2 else outcome) - fitted

    @property
    def use_t(self) -> bool:
        return bool(np.isfinite(self.df))

    @property
    def model(self) -> SimpleNamespace:
        """The names under which statsmodels' ``summary_col`` looks for the outcome and the columns."""
        return SimpleNamespace(endog_names=self.layout.outcome, exog_names=self.layout.coefficient_names)

    @property
    def by_class(self) -> list[Any]:
        """For statsmodels' ``summary_col``: a multinomial result as one for each class, and any other as it is."""
        return split_by_class(self)

    def cov_params(self) -> Any:
        """The covariance of the coefficients."""
        hidden = np.isnan(self._errors)
        return label_matrix(self.layout, np.where(hidden[:, None] | hidden, np.nan, self.covariance))

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Confidence limits, (coefficients, 2)."""
        return label_rows(self.layout, self._interval(self._identity, probability("alpha", alpha)))

    def t_test(self, r_matrix: Any, alternative: str = "two-sided") -> Any:
        """Test each row of ``R b = q``, given as text such as ``"a = b, c = 1"``, as R, or as (R, q).

        ``alternative`` is "two-sided", or "larger" or "smaller" for a one-sided p-value. The result's ``conf_int`` is
        two-sided in every case.
        """
        contrasts, values = read_hypothesis(r_matrix, self.layout.coefficient_names)
        effect, error = self._effects(contrasts), self._contrast_errors(contrasts)
        if choose("alternative", alternative, _ALTERNATIVES) == "two-sided":
            pvalue = self._pvalue(contrasts, values)
        else:
            pvalue = self._one_sided(contrasts, values, alternative == "larger")
        df = self.df if self._freedom is None or not self.use_t else np.squeeze(self._df(contrasts))[()]
        interval = Limits(self, contrasts)
        return t_results(effect, error, _ratio(effect - values, error), df, pvalue, interval)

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

    def predict(
        self, exog: Any = None, context: Mapping[str, Any] | None = None, *, offset: Any = None, exposure: Any = None
    ) -> Any:
        """The mean response for new rows, or for the rows used in the fit.

        Frames are read by column name, in the training encoding. A row gives NaN if it has a missing value, or lies
        where the data say nothing, as in an empty cell of an interaction.

        Parameters
        ----------
        context : for a result that was loaded from a file, the formula's own functions by name, and as "family" a
            likelihood of your own
        offset, exposure : a number, a vector or a column's name; by default the column that the model read
        """
        eta, index = self._linear_predictor(exog, context, offset, exposure)
        return self._response(self._likelihood(context).mean(eta), index)

    def bootstrap(
        self, reps: int = 1000, seed: int = 0, n_jobs: int = 1, kind: str | None = None, progress: bool = True
    ) -> BootstrapResults:
        """Repeat the fit, selection and tuning included, on resampled data. The summary names any shortcut.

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
        enforce(reps * len(self.coefficients), _MOST_DRAWS, "reps times the coefficients", "Use fewer reps.")
        with clear_failures():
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
        if self._shows_df:
            cells = ["nan" if np.isnan(df) else f"{df:.1f}" for df in np.ravel(self.df_params, order="F")]
            rows, headers = [[*row, cell] for row, cell in zip(rows, cells, strict=True)], [*headers, "df"]
        tables = [Table.of_facts(self._facts(), f"{self.estimator} Results"), Table(rows, headers)]
        return Summary([*tables, *self._tables(alpha)], [*self.notes, self.guarantee, *self._data_notes()])

    def plot(self, terms: Any = None, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw the estimates with their intervals, and return the matplotlib axes."""
        return plots.estimates({self.estimator: self.tidy(alpha)}, plots.shown(self.layout, terms), ax)

    def report(self, path: str | os.PathLike[str], alpha: float = 0.05, title: str | None = None) -> None:
        """Write one HTML file that needs no network: model, counts, estimates, diagnostics, plots and versions."""
        report.of_fit(self, path, probability("alpha", alpha), title)

    # What an estimator overrides.

    @property
    def _shows_df(self) -> bool:
        """Whether the coefficients differ in their degrees of freedom."""
        return self._freedom is not None and self.use_t

    @property
    def _tests_by_ratio(self) -> bool:
        """Whether p-values come from the coefficient over its standard error. If not, the summary omits that ratio."""
        return True

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        """Limits (m, 2) for the contrasts (m, coefficients)."""
        margin = critical_value(alpha, self._df(contrasts)) * self._contrast_errors(contrasts)
        return self._effects(contrasts)[:, None] + margin[:, None] * [-1, 1]

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The alpha at which each contrast's interval just reaches its value."""
        statistic = _ratio(self._effects(contrasts) - values, self._contrast_errors(contrasts))
        return two_sided_pvalue(statistic, self._df(contrasts))

    def _one_sided(self, contrasts: np.ndarray, values: np.ndarray, larger: bool) -> np.ndarray:
        """P-values against contrasts that are larger, or smaller, than their values. By default the tails are equal."""
        half = self._pvalue(contrasts, values) / 2
        return np.where((self._effects(contrasts) > values) == larger, half, 1 - half)

    def _joint(self, contrasts: np.ndarray, values: np.ndarray, use_f: bool) -> Any:
        difference, covariance = self._effects(contrasts) - values, self._contrast_covariance(contrasts)
        if self._freedom is None or not self.use_t or np.isnan(covariance).any():
            return wald_results(difference, covariance, self.df, use_f)
        return wald_results(difference, covariance, self._freedom.joint(contrasts), use_f, hotelling=True)

    def _encode(self, exog: Any, context: Mapping[str, Any] | None) -> tuple[np.ndarray, pd.Index | None]:
        """New rows as the layout's columns, as far as a prediction needs them."""
        return self.layout.encode(exog, context)

    def _linear_predictor(
        self, exog: Any, context: Mapping[str, Any] | None, offset: Any, exposure: Any
    ) -> tuple[np.ndarray, pd.Index | None]:
        """(rows, outputs) for ``predict``, and the index of new rows that have one."""
        if exog is not None:
            (matrix, index), shift = self._encode(exog, context), self.layout.offset_of(exog, offset, exposure)
        elif offset is None and exposure is None:
            design = self._data().design
            matrix, index, shift = design.rows.exog, None, design.offset
        else:
            raise OptionError("offset= and exposure= belong to new rows; pass those too.")
        eta = matrix @ self.coefficients.reshape(self.layout.outputs, -1)[:, : matrix.shape[1]].T
        if exog is not None and self._aliases.size:
            eta[~diagnostics.determined(matrix, self._aliases)] = np.nan
        return eta if shift is None else eta + shift[:, None], index

    def _facts(self) -> list[tuple[str, Any]]:
        nuisance = [(name, f"{value:.4g}") for name, value in self.nuisance.items()]
        return [*super()._facts(), ("Covariance Type", self.cov_type), *nuisance]

    def _tables(self, alpha: float) -> list[Table]:
        """The summary's tables after the coefficients."""
        return []

    def _report_sections(self, alpha: float) -> dict[str, list[Any]]:
        """The estimator's own sections for a report: by heading, paragraphs of text, Tables and DataFrames."""
        return {}

    def _report_plots(self) -> dict[str, Any]:
        """The estimator's own plots for a report: by caption, a function that draws on ``ax=``."""
        return {}

    def _near_misses(self, alpha: float) -> np.ndarray:
        """(coefficients, 2): values that a selection could have passed over, for a bootstrap to cover; or NaN."""
        return np.full((len(self.coefficients), 2), np.nan)


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """After a perfect fit, a coefficient of exactly 0 has a statistic of 0, and any other an infinite one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((numerator == 0) & (denominator == 0), 0.0, numerator / denominator)
