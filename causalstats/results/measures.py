"""Measures of fit, under statsmodels' names. They take a pass over the rows when one is first asked for."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.exceptions import DataError, UndefinedError, choose
from causalstats.inference.goodness import Goodness
from causalstats.progress import long_call
from causalstats.results.fitted import Fitted


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Measured(Fitted):
    """The part of ``Results`` that says how well ``fittedvalues`` fit.

    A measure that has no meaning for the estimator or the family raises an ``UndefinedError`` that says why.

    Attributes
    ----------
    maximum : whether the coefficients maximise a likelihood
    goodness : the sums behind the measures, in a result from a file
    """

    maximum: bool = False
    goodness: Goodness | None = None

    @property
    def llf(self) -> float:
        """The log-likelihood; for survival, Cox's partial one."""
        return self._likelihood_sums("llf").llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the model with only a constant, and any offset."""
        return self._likelihood_sums("llnull").llnull

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts levels and the family's other parameters, but not a ``scale``."""
        sums = self._likelihood_sums("aic")
        return 2 * (sums.parameters - sums.llf)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, from the log-likelihood: for a GLM, statsmodels' ``bic_llf``."""
        sums = self._likelihood_sums("bic")
        return float(np.log(sums.nobs) * sums.parameters - 2 * sums.llf)

    bic_llf = bic

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood that a perfect fit would gain, at a scale of 1."""
        return self._sums.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance of the model with only a constant."""
        return self._sums.null_deviance

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared residuals over the family's variance function."""
        if self.layout.likelihood.censored:
            raise UndefinedError("A censored time has no Pearson statistic; see deviance.")
        return self._sums.pearson

    @property
    def scale(self) -> float:
        """Pearson's estimate of the dispersion, as least squares' residual variance is; 1 if the family fixes it."""
        if self.layout.likelihood.dispersion != "estimated":
            return 1.0
        return self._sums.pearson / (self._sums.nobs - self._sums.parameters)

    @property
    def df_model(self) -> int:
        """The number of estimated coefficients and levels, without the constant."""
        return self._sums.df_model

    @property
    def ssr(self) -> float:
        """The weighted sum of the squared residuals."""
        return self._squares("ssr").deviance

    @property
    def rsquared(self) -> float:
        """The share of the outcome's variance that is explained, or without a constant, of its mean square."""
        sums = self._squares("rsquared")
        return 1 - sums.deviance / sums.null_deviance

    @property
    def rsquared_adj(self) -> float:
        """``rsquared``, with each sum of squares divided by its degrees of freedom."""
        sums = self._squares("rsquared_adj")
        return 1 - (1 - self.rsquared) * (1 + sums.df_model / (sums.nobs - sums.parameters))

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared, ``1 - llf / llnull``."""
        sums = self._likelihood_sums("prsquared")
        return 1 - sums.llf / sums.llnull

    def pseudo_rsquared(self, kind: str = "cs") -> float:
        """Cox and Snell's pseudo R-squared or, with ``kind="mcf"``, McFadden's."""
        if choose("kind", kind, ("cs", "mcf", "mcfadden")) != "cs":
            return self.prsquared
        sums = self._likelihood_sums("pseudo_rsquared")
        return float(-np.expm1(2 * (sums.llnull - sums.llf) / sums.nobs))

    # What an estimator overrides.

    @property
    def _no_likelihood(self) -> str:
        return "its coefficients do not maximise a likelihood. Compare fits by leave_one_environment_out()"

    # Helpers.

    @cached_property
    def _sums(self) -> Goodness:
        if self.goodness is not None:
            return self.goodness
        try:
            likelihood, design = self._fitted_likelihood, self._population
        except DataError as error:
            raise UndefinedError(f"This result has no measures of fit. {error}") from None
        used = (self._linear.coefficients != 0) & ~np.isnan(self._linear.coefficients)
        with long_call("measures of fit"):
            fit = likelihood, self._linear, np.flatnonzero(used.any(axis=0)), int(self.df_resid)
            return Goodness.of(design, *fit, self.maximum)

    def _likelihood_sums(self, name: str) -> Goodness:
        if (self.goodness is None and not self.maximum) or np.isnan(self._sums.llf):
            raise UndefinedError(f"{self.estimator} has no {name}: {self._no_likelihood}.")
        return self._sums

    def _squares(self, name: str) -> Goodness:
        if not self.layout.likelihood.least_squares:
            raise UndefinedError(
                f"{name} belongs to least squares. For family={self.layout.family!r} see deviance, prsquared and "
                "pseudo_rsquared()."
            )
        return self._sums
