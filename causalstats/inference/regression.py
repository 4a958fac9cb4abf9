"""Least squares and maximum likelihood on some samples and columns of a design, with their covariances."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from causalstats.data import Basis, Design
from causalstats.exceptions import DataError
from causalstats.inference.covariance import Sandwich, regression_sandwich
from causalstats.inference.freedom import Freedom
from causalstats.inference.optimum import least_squares, maximum_likelihood, pooled_factor
from causalstats.inference.points import Levels, Profile
from causalstats.likelihoods import Likelihood
from causalstats.likelihoods.survival import RiskSets

_REFINED_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit in the design's basis.

    Attributes
    ----------
    coefficients : (outputs, k) on the columns that were asked for
    covariance, bread : (outputs * k, outputs * k), output by output; the second is the inverse Hessian. Both allow for
        having estimated the levels and the nuisance parameters.
    df : degrees of freedom of its t statistics, infinite for normal ones; with ``freedom``, the most that any has
    df_resid : observations less coefficients, levels and nuisance parameters
    dispersion : Pearson's statistic over ``df_resid``, which for least squares is the residual variance; or a fixed 1
    likelihood : with its nuisance parameters at their estimates
    levels : the samples' levels, if they were absorbed
    freedom : each contrast's degrees of freedom, where they differ
    profile : how the nuisance parameters, or a baseline hazard, follow the coefficients
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    df: float
    df_resid: int
    dispersion: float
    likelihood: Likelihood
    levels: Levels | None = None
    freedom: Freedom | None = None
    profile: Profile | RiskSets | None = None

    @property
    def scale(self) -> float:
        """The dispersion that the nonrobust covariance uses."""
        return self.dispersion if self.likelihood.dispersion == "estimated" else 1.0

    @property
    def overdispersed(self) -> bool:
        """Whether the family's dispersion should be 1, and is larger by more than chance."""
        return self.overdispersed_beyond(0.0, 0.0)

    def overdispersed_beyond(self, statistic: float, df: float) -> bool:
        """The same, once a part of Pearson's statistic has been explained."""
        left = self.dispersion * self.df_resid - statistic
        return self.likelihood.dispersion == "checked" and overdispersed(
            left, self.df_resid - df, self.likelihood.kurtosis
        )

    def freedom_in_units(self, basis: Basis, columns: np.ndarray | slice = slice(None)) -> Freedom | None:
        """The ``freedom`` that goes with ``basis.to_params``."""
        return self.freedom and self.freedom.of(np.kron(np.eye(basis.outputs), basis.matrix[:, columns]))


def regress(
    design: Design,
    cov_type: str = "nonrobust",
    columns: np.ndarray | None = None,
    sample_weights: np.ndarray | None = None,
    coefficients: np.ndarray | None = None,
    *,
    start: np.ndarray | None = None,
    absorb: bool = False,
) -> Regression:
    """Minimise the summed loss, as statsmodels' WLS and GLM do.

    Parameters
    ----------
    columns : positions among the kept columns, independent in the samples used; all by default
    sample_weights : (samples,) multiplies each sample's weights; 0 leaves the sample out
    coefficients : (outputs, k) the minimiser, if the caller has it already
    start : (outputs, k) where the Newton solver starts. Without it, least squares is solved in closed form.
    absorb : give each sample a level of its own. The columns must then vary within samples.
    """
    likelihood = design.likelihood
    columns = np.arange(len(design.basis.kept)) if columns is None else columns
    weights = np.ones(len(design.samples)) if sample_weights is None else sample_weights
    counts = design.samples.counts * (weights > 0)
    nobs, levels = int(counts.sum()), absorb * np.count_nonzero(counts)
    parameters = int((len(columns) + levels) * likelihood.outputs + len(likelihood.nuisance_names))
    if nobs <= parameters:
        raise DataError(f"There are too few rows: {nobs} for {parameters} coefficients. Add rows or drop columns.")
    if likelihood.least_squares:
        found = least_squares(design, columns, weights, coefficients, start, absorb)
    else:
        start = start if coefficients is None else coefficients
        found = maximum_likelihood(design, columns, weights, start, absorb, cov_type == "nonrobust")
    point, bread, df_resid = found.point, found.root @ found.bread @ found.root.T, nobs - parameters
    dispersion = 1.0 if likelihood.dispersion == "fixed" else found.pearson / df_resid
    if cov_type != "nonrobust" and bread.size:
        noise = regression_sandwich(design, point, cov_type, found.bread, found.root, nobs, parameters)
    elif likelihood.dispersion == "estimated":
        noise = Sandwich(dispersion * bread, float(df_resid))
    else:
        noise = Sandwich(bread, np.inf)
    likelihood = point.likelihood or likelihood
    return Regression(
        point.coefficients,
        noise.covariance,
        bread,
        noise.df,
        df_resid,
        dispersion,
        likelihood,
        point.levels,
        noise.freedom,
        point.profile,
    )


def in_units(
    design: Design, fit: Regression, cov_type: str, sample_weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and covariance of a fit on all kept columns, in the caller's units.

    Undoing the centring cancels digits of the intercept. For a small least-squares problem, one step on residuals in
    extended precision restores them.
    """
    basis, weights = design.basis, np.ones(len(design.samples)) if sample_weights is None else sample_weights
    params, covariance = basis.to_params(fit.coefficients), basis.to_covariance(fit.covariance)
    cells = design.samples.counts[weights > 0].sum() * len(params)
    if not design.likelihood.least_squares or not design.in_memory or cells > _REFINED_CELLS:
        return params, covariance
    root = bread_root(design, np.arange(len(basis.kept)), weights)
    spread, slope, squares = basis.matrix @ root, np.zeros(len(root)), 0.0
    for rows in design.parts:
        if (own := weights[rows.sample]).any():
            residuals = (rows.endog - rows.exog @ params.astype(np.longdouble)).astype(float) / basis.scale[-1]
            weighted = own * rows.weights_at() * residuals
            slope, squares = slope + weighted @ basis.standardise(rows), squares + weighted @ residuals
    step = slope @ root
    if cov_type == "nonrobust":
        scale = max(squares - step @ step, 0.0) / fit.df_resid
        covariance = np.where(np.isnan(covariance), np.nan, scale * spread @ spread.T)
    return params + spread @ step, covariance


def overdispersed(statistic: float, df: float, kurtosis: float = 0.0) -> bool:
    """Whether Pearson's statistic of counts is above its degrees of freedom by more than chance."""
    return bool(df > 0 and statistic > df + 3 * np.sqrt((2 + kurtosis) * df))


def bread_root(design: Design, columns: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """The triangular R for which ``R @ R.T`` is the inverse of the columns' weighted cross-products."""
    return linalg.lapack.dtrtri(pooled_factor(design, columns, sample_weights)[:-1, :-1])[0]
