"""The results of a combined fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from causalstats.exceptions import DataError, IdentificationError, OptionError, listed, probability
from causalstats.fusion import plots
from causalstats.fusion.algebra import ratio
from causalstats.fusion.bootstrap import FusionBootstrap
from causalstats.fusion.evidence import Contrast, sandwich_pvalue
from causalstats.fusion.intervals import Bounded, Leaning, nearest_beyond
from causalstats.fusion.options import read_interval
from causalstats.fusion.sensitivity import Sensitivity
from causalstats.inference.hypothesis import TestResult, critical_value
from causalstats.inference.intervals import holding
from causalstats.inference.resampling import Refit
from causalstats.results import BootstrapResults, Results, Table
from causalstats.results import plots as shared_plots
from causalstats.results.contrasts import contrast_covariance, wald_results
from causalstats.results.labels import label_matrix, label_vector
from causalstats.results.summary import interval_headers

GIVEN = "given"
"""The covariance type of a model from estimates."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FusionResults(Results):
    """An experiment and an observational sample, combined.

    ``conf_int``, ``pvalues``, ``t_test`` and ``wald_test`` hold their level whatever the confounding, unless another
    ``interval`` was asked for. They are not built from ``bse``. For the adaptive weight, ``bse`` and ``cov_params()``
    are posterior moments, which include the bias; for the others, sampling moments with the weight held fixed.

    Attributes
    ----------
    interventional, observational : Results
        Each source alone. A coefficient that the observational sample does not estimate is NaN there.
    conflict_test : TestResult
        Wald's test that both sources estimate the same thing: ``statistic``, ``df`` and ``pvalue``.
    method, interval : str
    penalty : float or None
        The ridge or lasso penalty.
    cv_path : DataFrame or None
        The loss and its standard error for each penalty tried.
    bias_kinds : Series or None
        For the adaptive weight, the posterior probability of "none", "dense", "factor" and "sparse" bias.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.confounded(confounding=5, seed=0)
    >>> results = cs.MatrixWeighted(sim.interventional, sim.observational).fit()
    >>> results.bias_kinds.idxmax(), results.conflict_test.pvalue < 0.05
    ('factor', True)
    >>> results.weight_matrix.shape
    (30, 30)
    """

    method: str
    interval: str
    max_bias: np.ndarray | None
    interventional: Results
    observational: Results
    conflict_test: TestResult
    penalty: float | None
    cv_path: pd.DataFrame | None
    bias_kinds: pd.Series | None
    # Unlabelled, in the caller's units: W, the bias, and the estimate that assumes no bias.
    weights: np.ndarray
    bias: np.ndarray
    trusting_coefficients: np.ndarray
    # In standardised coordinates, which ``basis_matrix`` (columns, k) turns into the caller's. The first
    # contrast is the one behind the weight, and the second has the user's own covariances.
    contrast: Contrast
    plain_contrast: Contrast
    basis_matrix: np.ndarray
    average_covariance: np.ndarray | None

    _bootstrap_type: ClassVar[type[BootstrapResults]] = FusionBootstrap

    @property
    def weight_matrix(self) -> Any:
        """W in ``params = W @ interventional.params + (I - W) @ observational.params``, (columns, columns).

        Where the observational sample estimates only ``L a``, it is still the weight on the experiment, ``I - F L``.
        """
        return label_matrix(self.layout, self.weights)

    @property
    def delta(self) -> Any:
        """The estimated bias of each observational coefficient; NaN for one that is not estimated or is ignored."""
        return label_vector(self.layout, self.bias)

    @property
    def borrowing(self) -> pd.DataFrame:
        """For each coefficient, how much was borrowed.

        ``share`` is the part of the experiment's sampling error that the weight removes, ``((I - W) V)_jj / V_jj``.
        ``extra_rows`` is how many more experimental rows would shrink its standard error to ``bse``.
        """
        own = self.interventional.covariance
        removed = 1 - ratio(np.einsum("ij,ji->i", self.weights, np.nan_to_num(own)), own.diagonal())
        gain = np.maximum(ratio(own.diagonal(), self.covariance.diagonal()) - 1, 0.0)
        columns = {
            "share": np.where(own.diagonal() == 0, 0.0, removed),
            "extra_rows": gain * (self.interventional.nobs or np.nan),
        }
        return pd.DataFrame(columns, index=self.layout.names).round(12) + 0.0

    def conf_int(self, alpha: float = 0.05, interval: str | None = None, max_bias: Any = None) -> Any:
        """Confidence limits, (coefficients, 2): the fit's own kind, or another, as ``MatrixWeighted.fit`` describes."""
        if interval is None and max_bias is None:
            return super().conf_int(alpha)
        interval, bounds = read_interval(self.layout, self.method, interval, max_bias)
        return replace(self, interval=interval, max_bias=bounds).conf_int(alpha)

    def sensitivity(self, term: Any = None, max_bias: Any = None, alpha: float = 0.05) -> Sensitivity:
        """The best estimate and interval for one coefficient, as the bound on its observational bias grows.

        Parameters
        ----------
        term : a name or position; by default the first coefficient other than the intercept
        max_bias : the bounds to show, in the coefficient's units; by default a range that covers the plausible ones
        alpha : one less the intervals' level

        Returns
        -------
        An object with ``table``, ``breakdown`` (the bound at which significance is lost), ``least_bias`` (the smallest
        bound that the data allow), ``summary()`` and ``plot()``.

        Examples
        --------
        >>> import causalstats as cs
        >>> results = cs.MatrixWeighted.from_estimates((0.30, 0.2**2), (0.35, 0.05**2)).fit()
        >>> round(results.sensitivity().breakdown, 2)
        0.31
        """
        names, alpha = shared_plots.shown(self.layout, term), probability("alpha", alpha)
        if term is not None and len(names) > 1:
            raise OptionError(f"{term!r} has several coefficients; choose one of {listed(names)}.")
        row = self._identity[[self.layout.names.index(names[0])]]
        if not (row @ self.basis_matrix).any():
            raise IdentificationError(f"{names[0]!r} was omitted because of collinearity, so it has no estimate.")
        return Sensitivity.of(
            names[0], lambda bounds: self._bounded(row, bounds), self._gap(row, alpha), max_bias, alpha
        )

    def predict(self, exog: Any = None, context: Mapping[str, Any] | None = None) -> Any:
        """The mean response under intervention for new rows, or for the rows of both sources, the experiment's first.

        Frames are read by column name, in the training encoding. A row with a missing value gives NaN.
        """
        if self.cov_type == GIVEN:
            raise DataError(
                "A model from estimates knows no link function or encoding, so it cannot predict. Use the original "
                "model's predict with these params, or compute exog @ results.params."
            )
        predicted = super().predict(exog, context)
        if exog is None and self._data().design.absent:
            predicted[self.interventional.nobs :] = np.nan
        return predicted

    def plot(self, terms: Any = None, alpha: float = 0.05, ax: Any = None) -> Any:
        """Draw the estimates and intervals of each source and of their combination, and return the matplotlib axes."""
        fits = {"experiment": self.interventional, "observational": self.observational, "combined": self}
        tidy = {label: fit.tidy(alpha) for label, fit in fits.items()}
        return shared_plots.estimates(tidy, shared_plots.shown(self.layout, terms), ax)

    def plot_weight_matrix(self, ax: Any = None) -> Any:
        """Draw W, with each coefficient in units of the experiment's standard error, and return the axes."""
        errors = self.interventional._errors
        errors = np.where(errors > 0, errors, 1.0)
        return plots.weight_matrix(self.weights * errors / errors[:, None], self.layout.names, ax)

    def plot_cv(self, ax: Any = None) -> Any:
        """Draw the loss along the penalty path, and return the axes."""
        if self.cv_path is None or self.penalty is None:
            raise OptionError("This fit tuned no penalty; use method='ridge' or 'lasso', without penalty=.")
        return plots.penalty_path(self.cv_path, self.penalty, ax)

    # Inference.

    @property
    def _tests_by_ratio(self) -> bool:
        return self._plain() is self

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        if (plain := self._plain()) is not None:
            return Results._interval(plain, contrasts, alpha)
        return holding(self._family(contrasts).limits(alpha)[0], contrasts @ self.coefficients)

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        if (plain := self._plain()) is not None:
            return Results._pvalue(plain, contrasts, values)
        family = self._family(contrasts)
        pvalue = family.pvalue(values)[0]
        # At alpha = 1 the interval is a point. Every interval holds what lies between that and the estimate.
        between = (values - contrasts @ self.coefficients) * (values - family.limits(1.0)[0].mean(axis=1)) <= 0
        return np.where(between, 1.0, np.minimum(pvalue, 1.0))

    def _joint(self, contrasts: np.ndarray, values: np.ndarray, use_f: bool) -> Any:
        if (plain := self._plain()) is not None:
            return Results._joint(plain, contrasts, values, use_f)
        if len(contrasts) == 1:
            return _with_pvalue(self._pvalue(contrasts, values)[0], 1, self.df, use_f)
        covariance = contrast_covariance(contrasts, self.interventional.covariance)
        centre, point = contrasts @ self.interventional.coefficients, contrasts @ self.coefficients
        offset = nearest_beyond(values, point, centre, np.nan_to_num(covariance))
        if self.cov_type in ("nonrobust", GIVEN):
            return wald_results(offset, covariance, self.df, use_f)
        plain = wald_results(offset, covariance, self.df, use_f=False)
        size = int(plain.df_denom)
        pvalue = sandwich_pvalue(float(plain.statistic), size, covariance_df(self.interventional))
        return _with_pvalue(pvalue, size, self.df, use_f)

    def _plain(self) -> Results | None:
        """The results whose ordinary inference is the one asked for, if there are any."""
        if self.interval == "wald" or (self.method == "interventional" and self.interval == "valid"):
            return self
        if self.interval == "average" and self.average_covariance is not None:
            return replace(self, covariance=self.average_covariance)
        return None

    def _family(self, contrasts: np.ndarray) -> Leaning | Bounded:
        if self.max_bias is None:
            return Leaning.of(self.contrast, contrasts @ self.basis_matrix, *self._own(contrasts))
        return self._bounded(contrasts, (np.abs(contrasts) * np.where(contrasts == 0, 0.0, self.max_bias)).sum(axis=1))

    def _bounded(self, contrasts: np.ndarray, bounds: np.ndarray) -> Bounded:
        estimate, error, df = self._own(contrasts)
        return Bounded.of(
            self.plain_contrast, contrasts @ self.basis_matrix, estimate, error, min(df, self.observational.df), bounds
        )

    def _gap(self, row: np.ndarray, alpha: float) -> tuple[float, float]:
        """The estimated bias in one contrast, were the observational sample taken at face value, and its margin."""
        gain = (row @ self.basis_matrix @ self.contrast.face_value[0])[0]
        margin = critical_value(alpha, self.df) * np.sqrt(gain @ self.plain_contrast.variance[0] @ gain)
        return float(gain @ self.contrast.difference[0]), float(margin)

    def _own(self, contrasts: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        experiment = self.interventional
        return (contrasts @ experiment.coefficients)[None], experiment._contrast_errors(contrasts)[None], experiment.df

    # The summary.

    def _facts(self) -> list[tuple[str, Any]]:
        facts = [fact for fact in super()._facts() if fact[0] != "No. Observations"]
        facts = [fact for fact in facts if fact[0] != "Family" or self.cov_type != GIVEN]
        counts = [int(count) or "not given" for count in self.samples.counts]
        facts += [("Method", self.method), ("Interval", self.interval)]
        facts += [("Experimental Rows", counts[0]), ("Observational Rows", counts[1])]
        facts += [
            ("Conflict Statistic", self.conflict_test.statistic),
            ("Conflict p-value", f"{self.conflict_test.pvalue:.3g}"),
        ]
        return facts if self.penalty is None else [*facts, ("Penalty", self.penalty)]

    def _tables(self, alpha: float) -> list[Table]:
        experiment, borrowing = self.interventional, self.borrowing
        columns = [
            self.layout.names,
            experiment.coefficients,
            *experiment._interval(self._identity, alpha).T,
            self.observational.coefficients,
            [f"{round(share, 2) + 0.0:.0%}" if np.isfinite(share) else "nan" for share in borrowing["share"]],
            [f"{rows:.0f}" for rows in borrowing["extra_rows"]],
        ]
        headers = ["", "experiment", *interval_headers(alpha), "observational", "borrowed", "extra rows"]
        return [Table(list(zip(*columns, strict=True)), headers, "Each source alone, and what was borrowed")]

    def _data_notes(self) -> list[str]:
        if self.max_bias is None:
            return super()._data_notes()
        names = self.layout.names
        bounded = [at for at in np.flatnonzero(np.isfinite(self.max_bias)).tolist() if self.basis_matrix[at].any()]
        notes = [f"max_bias: {listed((f'{names[at]} {self.max_bias[at]:g}' for at in bounded), 12)}."]
        least = {at: max(np.subtract(*np.abs(self._gap(self._identity[[at]], 0.05))), 0.0) for at in bounded}
        if refuted := [f"{names[at]} at least {least[at]:.3g}" for at in bounded if least[at] > self.max_bias[at]]:
            notes.append(f"The data reject that bound at the 5% level, so distrust the interval: {listed(refuted)}.")
        return [*notes, *super()._data_notes()]

    def _report_plots(self) -> dict[str, Any]:
        found: dict[str, Any] = {
            "Estimates by source": self.plot,
            "The weight on the experiment": self.plot_weight_matrix,
        }
        return found if self.cv_path is None else {**found, "The choice of the penalty": self.plot_cv}

    def _data(self) -> Refit:
        if self.cov_type == GIVEN:
            raise DataError("A bootstrap needs the data, and a model from estimates has no rows; use conf_int().")
        return super()._data()


def covariance_df(fit: Results) -> float:
    """The degrees of freedom behind one source's covariance."""
    return fit.df_resid if fit.cov_type.startswith("HC") else fit.df


def _with_pvalue(pvalue: float, size: int, df: float, use_f: bool) -> Any:
    """The joint test whose statistic has this p-value."""
    pvalue = max(pvalue, 1e-300)
    if use_f and np.isfinite(df):
        statistic = df * (1 / special.betaincinv(df / 2, size / 2, pvalue) - 1)
    else:
        statistic = special.chdtri(size, pvalue)
    return wald_results(np.full(size, np.sqrt(statistic / size)), np.eye(size), df, use_f)
