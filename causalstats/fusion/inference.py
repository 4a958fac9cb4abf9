"""The kinds of interval and test that a combined fit offers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalstats.data import Design
from causalstats.exceptions import listed
from causalstats.fusion.anchored import GIVEN, Anchored, SourceResults, recast
from causalstats.fusion.conflict import sandwich_pvalue
from causalstats.fusion.evidence import Comparison
from causalstats.fusion.folds import EXPERIMENT
from causalstats.fusion.intervals import Bounded, Leaning, Tests, nearest_beyond
from causalstats.fusion.notes import GUARANTEES
from causalstats.fusion.options import read_interval
from causalstats.fusion.weights import METHODS
from causalstats.inference.hypothesis import critical_value
from causalstats.inference.intervals import holding
from causalstats.results import Results
from causalstats.results.contrasts import wald_results
from causalstats.results.deferred import Later, deferred


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CombinedInference(Anchored):
    """The part of ``FusionResults`` that depends on ``interval``.

    Attributes
    ----------
    comparison, robust_comparison : in standardised coordinates, with the covariances that the weight saw, and with
        those that are reported
    face_value : (1, k, q) see ``Evidence``
    basis_matrix : (columns, k) from standardised coefficients to the caller's
    robust_covariance : that of the combined estimate under unequal variances, if ``covariance`` does not allow for them
    average_covariance : that of the average interval, if there is one
    """

    method: str
    interval: str
    max_bias: np.ndarray | None
    interventional: SourceResults
    source_fits: tuple[Results, ...] = deferred()
    comparison: Comparison
    robust_comparison: Comparison = deferred()
    face_value: np.ndarray = deferred()
    basis_matrix: np.ndarray
    robust_covariance: np.ndarray | None = deferred()
    average_covariance: np.ndarray | None = deferred()

    def conf_int(self, alpha: float = 0.05, interval: str | None = None, max_bias: Any = None) -> Any:
        """Confidence limits, (coefficients, 2): the fit's own kind, or another, as ``MatrixWeighted.fit`` describes."""
        if interval is None and max_bias is None:
            return super().conf_int(alpha)
        interval, bounds = read_interval(self.layout, METHODS[self.method].posterior, interval, max_bias)
        return replace(self, interval=interval, max_bias=bounds).conf_int(alpha)

    def t_test(self, r_matrix: Any, alternative: str = "two-sided") -> Any:
        """See ``Results.t_test``. By default it is the experiment's own test, and shows the experiment's estimate."""
        test = super().t_test(r_matrix, alternative)
        if self._anchor is None and self._family is not None:
            score = _score(super().t_test(r_matrix).pvalue, test.statistic, getattr(test, "df_denom", np.inf))
            test.statistic = test.tvalue = score
        return test

    def _tidy(self, alpha: float) -> pd.DataFrame:
        table = super()._tidy(alpha)
        if self.interval in ("valid", "borrowed"):  # As in the summary, the error allows for unequal variances.
            table["std_error"] = self.borrowed._errors
        if self._anchor is None and self._family is not None:
            table["statistic"] = _score(table["p_value"], table["statistic"], self._df(self._identity))
        return table

    @cached_property
    def _anchor(self) -> Results | None:
        if self.interval == "average" and self.average_covariance is not None:
            return self._plain(self.interventional, self.average_covariance)
        if self.interval == "borrowed":
            return self.borrowed
        return self.interventional if self.interval in ("valid", "average") else None

    @cached_property
    def borrowed(self) -> Results:
        """The combined estimate with the errors, intervals and tests of the summary's table "With borrowing"."""
        covariance = self.covariance if self.robust_covariance is None else self.robust_covariance
        return self._plain(self.interventional._tested, covariance)

    @property
    def _family(self) -> Any:
        """From contrasts to the intervals that are not ``params`` plus or minus a margin, if those were asked for."""
        if self.max_bias is not None:
            bound = self.max_bias
            return lambda rows: self._bounded(rows, (np.abs(rows) * np.where(rows == 0, 0.0, bound)).sum(axis=1))
        if self.interval == "leaning" and self.method != "interventional":
            return lambda rows: Leaning.of(self.comparison, rows @ self.basis_matrix, _tests(self.interventional, rows))
        return None

    @property
    def _population(self) -> Design:
        return self.interventional._design

    @property
    def _if_unbiased(self) -> np.ndarray:
        return (
            self.interventional.coefficients
            + self.basis_matrix @ (self.comparison.if_unbiased - self.comparison.estimate)[0]
        )

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        if self._family is None:
            return super()._interval(contrasts, alpha)
        return holding(self._family(contrasts).limits(alpha)[0], contrasts @ self.coefficients)

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self._family is None:
            return super()._pvalue(contrasts, values)
        family = self._family(contrasts)
        # At alpha = 1 the interval is a point. Every interval holds what lies between that and the estimate.
        between = (values - contrasts @ self.coefficients) * (values - family.limits(1.0)[0].mean(axis=1)) <= 0
        return np.where(between, 1.0, np.minimum(family.pvalue(values)[0], 1.0))

    def _one_sided(self, contrasts: np.ndarray, values: np.ndarray, larger: bool) -> np.ndarray:
        if self.max_bias is None:
            return super()._one_sided(contrasts, values, larger)
        return self._family(contrasts).one_sided(values, larger)[0]

    def _joint(self, contrasts: np.ndarray, values: np.ndarray, use_f: bool) -> Any:
        if self._family is None:
            return super()._joint(contrasts, values, use_f)
        if len(contrasts) == 1:
            return _with_pvalue(self._pvalue(contrasts, values)[0], 1, self.df, use_f)
        alone = self.interventional if self.max_bias is None else self.interventional._tested
        covariance, centre = alone._contrast_covariance(contrasts), contrasts @ alone.coefficients
        offset = nearest_beyond(values, contrasts @ self.coefficients, centre, np.nan_to_num(covariance))
        if alone.cov_type in ("nonrobust", GIVEN) or (alone.freedom is not None and alone.use_t):
            return alone._joint(contrasts, centre + offset, use_f)
        plain = wald_results(offset, covariance, self.df, use_f=False)
        size, df = int(plain.df_denom), alone.df_resid if alone.cov_type.startswith("HC") else alone.df
        return _with_pvalue(sandwich_pvalue(float(plain.statistic), size, df), size, self.df, use_f)

    def _plain(self, like: Results, covariance: np.ndarray) -> Results:
        """The combined estimate with ordinary inference, on the degrees of freedom of the experiment's."""
        own: dict[str, Any] = {
            "estimator": self.estimator,
            "samples": self.samples,
            "guarantee": GUARANTEES["borrowed"],
        }
        own |= {"maximum": False} | {name: getattr(self, name) for name in ("goodness", "baseline", "local_errors")}
        own |= {"nuisance": Later(lambda: self.nuisance), "increments": Later(lambda: self.increments)}
        return recast(like, SourceResults, coefficients=self.coefficients, covariance=covariance, robust=None, **own)

    def _bounded(self, contrasts: np.ndarray, bounds: np.ndarray) -> Bounded:
        estimate, error, df = _tests(self.interventional._tested, contrasts)
        own = estimate, error, np.minimum(df, min(fit.df for fit in self.source_fits))
        return Bounded.of(self.robust_comparison, contrasts @ self.basis_matrix, own, self.face_value, bounds)

    def _gap(self, row: np.ndarray, alpha: float) -> tuple[float, float]:
        """The estimated bias in one contrast, were the external data taken at face value, and its margin."""
        gain, comparison = (row @ self.basis_matrix @ self.face_value[0])[0], self.robust_comparison
        margin = critical_value(alpha, self.interventional._tested._df(row)) * np.sqrt(
            gain @ comparison.variance[0] @ gain
        )
        return float(gain @ comparison.difference[0]), float(np.squeeze(margin))

    def _resampled_df(self, cov_type: str) -> np.ndarray:
        """Each coefficient's degrees of freedom in the experiment, for a bootstrap of its rows or of its clusters."""
        fits: Any = self._data().fits  # type: ignore[attr-defined]
        fit = fits.with_covariance(cov_type).regression(EXPERIMENT, np.arange(self.basis_matrix.shape[1]))
        return fit.freedom_in_units(fits.design.basis)(self._identity)

    def _data_notes(self) -> list[str]:
        alone = recast(self.interventional._tested, Results, samples=self.samples, cautions=self._cautions)
        notes = alone._data_notes()
        if self.max_bias is None:
            return notes
        names = self.layout.names
        bounded = [at for at in np.flatnonzero(np.isfinite(self.max_bias)).tolist() if self.basis_matrix[at].any()]
        notes.append(f"max_bias: {listed((f'{names[at]} {self.max_bias[at]:g}' for at in bounded), 12)}.")
        least = {at: max(np.subtract(*np.abs(self._gap(self._identity[[at]], 0.05))), 0.0) for at in bounded}
        if refuted := [f"{names[at]} at least {least[at]:.3g}" for at in bounded if least[at] > self.max_bias[at]]:
            notes.append(f"The data reject that bound at the 5% level, so distrust the interval: {listed(refuted)}.")
        return notes


def _tests(fit: Results, contrasts: np.ndarray) -> Tests:
    return (contrasts @ fit.coefficients)[None], fit._contrast_errors(contrasts)[None], np.asarray(fit._df(contrasts))


def _score(pvalue: Any, sign: Any, df: Any) -> np.ndarray:
    """The t statistic that has this two-sided p-value."""
    return np.sign(np.asarray(sign)) * np.abs(critical_value(np.maximum(np.asarray(pvalue), 1e-300), df))


def _with_pvalue(pvalue: float, size: int, df: float, use_f: bool) -> Any:
    """The joint test whose statistic has this p-value."""
    pvalue = max(pvalue, 1e-300)
    if use_f and np.isfinite(df):
        statistic = df * (1 / special.betaincinv(df / 2, size / 2, pvalue) - 1)
    else:
        statistic = special.chdtri(size, pvalue)
    return wald_results(np.full(size, np.sqrt(statistic / size)), np.eye(size), df, use_f)
