"""The results of an estimator with coefficients."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from causalstats.data.limits import enforce
from causalstats.exceptions import choose, clear_failures, probability, whole_number
from causalstats.inference.hypothesis import two_sided_pvalue
from causalstats.inference.resampling import resample
from causalstats.progress import long_call
from causalstats.results import plots, ratios, report
from causalstats.results.bootstrap import BootstrapResults
from causalstats.results.by_class import split_by_class
from causalstats.results.contrasts import read_hypothesis, t_results, term_hypotheses, terms_table, wald_results
from causalstats.results.fitted import Context
from causalstats.results.labels import label_matrix, label_rows, label_vector
from causalstats.results.margins import MarginalEffects
from causalstats.results.outcomes import Outcomes
from causalstats.results.prediction import Prediction
from causalstats.results.summary import Summary, Table, interval_headers, pvalue_cell
from causalstats.results.uncertain import Limits

_MOST_REPLICATES, _MOST_DRAWS = 1_000_000, 100_000_000
_ALTERNATIVES = ("two-sided", "larger", "smaller")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Results(Outcomes):
    """Estimates with their inference. The names mean what they mean in statsmodels.

    Output is labelled if the input was. A coefficient that was held at 0 has NaN for its standard error, interval and
    p-value, and the summary's notes say why.

    Attributes
    ----------
    cov_type : "nonrobust", "HC0" to "HC3", "CR2" or "cluster"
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
        return label_vector(self.layout, _quotient(self.coefficients, self._errors))

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values for a coefficient of 0. They agree with ``conf_int``."""
        return label_vector(self.layout, self._pvalue(self._identity, np.zeros(len(self.coefficients))))

    @property
    def df_params(self) -> Any:
        """The degrees of freedom of each coefficient's t statistic."""
        return label_vector(self.layout, np.where(np.isnan(self._errors), np.nan, self._df(self._identity)))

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
        return t_results(effect, error, _quotient(effect - values, error), df, pvalue, interval)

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

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> Any:
        """``wald_test`` of each term's coefficients together, as statsmodels' table. A term that was left out has NaN.

        Parameters
        ----------
        skip_single : leave out the terms that have one coefficient
        extra_constraints : further tests, as pairs of a name and a hypothesis
        combine_terms : for each of these texts, also test together all terms whose names contain it
        scalar : has no effect; the statistics are always numbers
        """
        hypotheses = term_hypotheses(self.layout, self._omitted, skip_single, combine_terms or ())
        tests = [(name, self.wald_test(own)) for name, own in [*hypotheses, *(extra_constraints or ())]]
        return terms_table(tests, self.use_t)

    def get_prediction(
        self,
        exog: Any = None,
        context: Context = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        env: Any = None,
        which: str = "mean",
        weights: Any = None,
    ) -> Prediction:
        """``predict`` with errors and intervals, which are of the same kind as ``conf_int``'s.

        Parameters
        ----------
        which : "mean", or "linear" for the linear predictor
        weights : for an observation's interval, the rows' weights on the scale of the fit's, whose mean is 1

        Examples
        --------
        >>> import causalstats as cs
        >>> sim = cs.simulate.five_cases(5, seed=0)
        >>> results = cs.CoCo(sim.endog, sim.exog, sim.env).fit()
        >>> results.get_prediction(sim.exog[:3]).summary_frame().columns.tolist()
        ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper', 'obs_ci_lower', 'obs_ci_upper']
        """
        likelihood, cases = self._likelihood(context), self._cases(exog, context, offset, exposure, env)
        if exog is None and weights is None and likelihood.least_squares:
            weights = self._design.rows.weights
        if exog is not None:  # The intervals are found later, when the caller's array may have changed.
            cases = replace(cases, exog=cases.exog.copy())
        return Prediction(self, cases, context, which, weights)

    def get_margeff(
        self, at: str = "overall", method: str = "dydx", atexog: Any = None, dummy: bool = False, count: bool = False
    ) -> MarginalEffects:
        """Each column's effect on the mean response, with intervals of the same kind as ``conf_int``'s.

        Rows keep their weights, offsets and levels. A combined fit averages over the experiment's rows.

        Parameters
        ----------
        at : "overall" averages the rows' effects, and "all" gives each. "mean", "median" and "zero" set the columns.
        method : "dydx", or with an elasticity in place of either change, "eyex", "dyex" or "eydx"
        atexog : values to hold some columns at, by name or position
        dummy, count : take differences in place of derivatives, for columns of 0 and 1, and for other counts
        """
        return MarginalEffects(self, at, method, atexog, dummy, count)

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

    def tidy(self, alpha: float = 0.05, exponentiate: bool = False) -> pd.DataFrame:
        """One row for each coefficient: term, estimate, std_error, statistic, p_value, conf_low and conf_high.

        With ``exponentiate``, the estimate and the limits are ratios, of the kind that a column ``measure`` names.
        """
        return ratios.exponentiated(self._tidy(probability("alpha", alpha)), self._ratio(exponentiate))

    @long_call("summary")
    def summary(self, alpha: float = 0.05, exponentiate: bool | None = None) -> Summary:
        """The estimates and diagnostics as a statsmodels Summary, with ``as_html``, ``as_latex`` and ``as_csv``.

        ``exponentiate`` shows odds, rate or hazard ratios, as the link has it. It is the default for survival.
        """
        summary = self._summary(probability("alpha", alpha), ratio := self._ratio(exponentiate))
        return Summary([*summary.tables, *self._family_tables(alpha)], [*summary.notes, *ratios.notes(ratio)])

    def plot(self, terms: Any = None, alpha: float = 0.05, ax: Any = None, exponentiate: bool | None = None) -> Any:
        """Draw the estimates with their intervals, and return the matplotlib axes."""
        names = plots.shown(self.layout, terms)
        return plots.estimates({self.estimator: self.tidy(alpha)}, names, ax, self._ratio(exponentiate))

    @long_call("report")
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

    def _ratio(self, exponentiate: bool | None) -> str:
        """What to call the exponentiated coefficients, or nothing if they are to stay as they are."""
        return ratios.name(self.layout.likelihood, exponentiate)

    def _tidy(self, alpha: float) -> pd.DataFrame:
        limits = self._interval(self._identity, alpha)
        return pd.DataFrame(
            {
                "term": self.layout.coefficient_names,
                "estimate": self.coefficients,
                "std_error": self._errors,
                "statistic": _quotient(self.coefficients, self._errors),
                "p_value": self._pvalue(self._identity, np.zeros(len(self.coefficients))),
                "conf_low": limits[:, 0],
                "conf_high": limits[:, 1],
            }
        )

    def _summary(self, alpha: float, ratio: str) -> Summary:
        letter, tidy = "t" if self.use_t else "z", self.tidy(alpha)
        columns = {"": tidy["term"], "coef": tidy["estimate"], "std err": tidy["std_error"]}
        if self._tests_by_ratio:
            columns[letter] = tidy["statistic"].map("{:.3f}".format)
        columns[f"P>|{letter}|" if self._tests_by_ratio else "p-value"] = tidy["p_value"].map(pvalue_cell)
        tidy = ratios.exponentiated(tidy, ratio)
        columns |= {ratio: tidy["estimate"]} if ratio else {}
        columns |= dict(zip(interval_headers(alpha), (tidy["conf_low"], tidy["conf_high"]), strict=True))
        if self._shows_df:
            columns["df"] = [f"{df:.1f}" for df in np.ravel(self.df_params, order="F")]
        table = Table(list(zip(*columns.values(), strict=True)), list(columns))
        tables = [Table.of_facts(self._facts(), f"{self.estimator} Results"), table, *self._tables(alpha)]
        return Summary(tables, [*self.notes, self.guarantee, *self._data_notes()])

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The alpha at which each contrast's interval just reaches its value."""
        statistic = _quotient(self._effects(contrasts) - values, self._contrast_errors(contrasts))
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

    def _facts(self) -> list[tuple[str, Any]]:
        return [*super()._facts(), ("Covariance Type", self.cov_type), *self._family_facts()]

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


def _quotient(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """After a perfect fit, a coefficient of exactly 0 has a statistic of 0, and any other an infinite one."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where((numerator == 0) & (denominator == 0), 0.0, numerator / denominator)
