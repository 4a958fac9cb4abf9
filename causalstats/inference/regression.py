"""Least squares and maximum likelihood on some samples and columns of a design, with their covariances."""

from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from scipy import linalg

from causalstats.data import Design
from causalstats.data.moments import triangle
from causalstats.exceptions import ConvergenceError, DataError, SeparationError, listed
from causalstats.inference.scores import Point, Scores, scores_at, weighted_gram
from causalstats.solvers.newton import minimise

_FLAT = 1e-7  # A direction whose curvature has fallen this far below its start is running off to infinity.
_REFINED_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Regression:
    """A fit in the design's basis.

    Attributes
    ----------
    coefficients : (outputs, k) on the columns that were asked for
    covariance : (outputs * k, outputs * k), output by output
    df : degrees of freedom of its t statistics; infinite for normal ones
    df_resid : rows less coefficients
    scale : the residual variance, or 1 for a family without one
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    df: float
    df_resid: int
    scale: float


def regress(
    design: Design,
    cov_type: str = "nonrobust",
    columns: np.ndarray | None = None,
    sample_weights: np.ndarray | None = None,
    coefficients: np.ndarray | None = None,
    dispersed: bool = False,
) -> Regression:
    """Minimise the summed loss, as statsmodels' WLS and GLM do.

    Parameters
    ----------
    columns : positions among the kept columns, independent in the samples used; all by default
    sample_weights : (samples,) multiplies each sample's weights; 0 leaves the sample out
    coefficients : the minimiser, if the caller has it already
    dispersed : estimate the scale from Pearson's statistic, for a family that has none
    """
    columns = np.arange(len(design.basis.kept)) if columns is None else columns
    weights = np.ones(len(design.samples)) if sample_weights is None else sample_weights
    nobs, size = int(design.samples.counts[weights > 0].sum()), len(columns) * design.layout.outputs
    if nobs <= size:
        raise DataError(f"There are too few rows: {nobs} for {size} coefficients. Add rows or drop columns.")
    gaussian = design.layout.family == "gaussian"
    if gaussian:
        factor = pooled_factor(design, columns, weights)
        inverse_root = (
            linalg.solve_triangular(factor[:-1, :-1], np.eye(size), check_finite=False) if size else np.eye(0)
        )
        if coefficients is None:
            coefficients = back_substitute(factor)[None, :]
        bread, scale = inverse_root @ inverse_root.T, factor[-1, -1] ** 2 / (nobs - size)
    else:
        if coefficients is None:
            coefficients = minimise_risk(design, columns, weights)
        (sums,) = scores_at(design, [Point(columns, coefficients, None, weights, curvature=True)], clustered=False)
        bread, scale = np.linalg.inv(sums.hessian.sum(axis=0)), sums.pearson.sum() / (nobs - size) if dispersed else 1.0
    df = float(nobs - size) if gaussian and cov_type == "nonrobust" else np.inf
    if cov_type == "nonrobust":
        return Regression(coefficients, scale * bread, df, nobs - size, scale)
    point = Point(columns, coefficients, bread if cov_type == "HC3" else None, weights)
    (sums,) = scores_at(design, [point], cov_type == "cluster")
    correction, df = small_sample(sums, cov_type, nobs, size, gaussian)
    return Regression(coefficients, correction * bread @ sums.variance() @ bread, df, nobs - size, scale)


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
    if design.layout.family != "gaussian" or not design.in_memory or cells > _REFINED_CELLS:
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


def overdispersed(scale: float, df: float) -> bool:
    """Whether Pearson's estimate of the dispersion of counts is above 1 by more than chance."""
    return bool(scale > 1 + 3 * np.sqrt(2 / df))


def sandwich(design: Design, point: Point, cov_type: str, transforms: np.ndarray) -> tuple[np.ndarray, float]:
    """The robust covariance, and its df, of an estimate whose error is a sum of the samples' transformed scores.

    Such an estimate has no leverages, so HC3 is computed as HC1.
    """
    (sums,) = scores_at(design, [point], cov_type == "cluster")
    correction, df = small_sample(sums, cov_type.replace("HC3", "HC1"), design.nobs, len(point.columns))
    return correction * sums.variance(transforms), df


def small_sample(sums: Scores, cov_type: str, nobs: int, size: int, gaussian: bool = True) -> tuple[float, float]:
    """statsmodels' factor for a sandwich covariance, and the degrees of freedom to use with it."""
    if cov_type != "cluster":
        return (nobs / (nobs - size) if cov_type == "HC1" and gaussian else 1.0), np.inf
    if sums.clusters < 2:
        raise DataError("A cluster-robust covariance needs at least two clusters in each sample that is fitted.")
    return sums.clusters / (sums.clusters - 1) * (nobs - 1) / (nobs - size), sums.clusters - 1.0


def pooled_factor(design: Design, columns: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """The triangular factor of the weighted ``[columns, outcome]`` over all samples."""
    roots = design.roots[:, :, np.append(columns, -1)] * np.sqrt(sample_weights)[:, None, None]
    return triangle(roots.reshape(-1, len(columns) + 1))


def bread_root(design: Design, columns: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """The triangular R for which ``R @ R.T`` is the inverse of the columns' weighted cross-products."""
    return linalg.lapack.dtrtri(pooled_factor(design, columns, sample_weights)[:-1, :-1])[0]


def back_substitute(factor: np.ndarray) -> np.ndarray:
    """The least-squares coefficients of a triangular factor's last column on its others."""
    if len(factor) == 1:
        return np.zeros(0)
    return linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1], check_finite=False)


def minimise_risk(
    design: Design, columns: np.ndarray, sample_weights: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """The coefficients (outputs, k) of least weighted loss, from the Newton solver.

    The solver works in coordinates that whiten the Hessian at the start, so that few products are needed. A Gaussian
    loss is computed from the triangular factor, and the others from the rows.
    """
    family, outputs = design.likelihood, design.layout.outputs
    if not len(columns):
        return np.zeros((outputs, 0))
    if family.name == "gaussian":
        factor = pooled_factor(design, columns, sample_weights)
        factor = factor / np.linalg.norm(factor[:, -1])
        exog, endog, weights = factor[:, :-1], factor[:, -1], np.ones(len(factor))
        start, root = np.zeros((1, len(columns))), factor[:-1, :-1]
    else:
        rows = design.rows
        used = slice(None) if sample_weights.all() else np.flatnonzero(sample_weights[rows.sample])
        exog, endog = design.basis.standardise(rows, used, columns), rows.endog[used]
        weights = rows.weights_at(used) * sample_weights[rows.sample[used]]
        weights = weights / (weights @ endog + 1e-12 if family.name == "poisson" else weights.sum())
        if start is None:
            start = np.zeros((outputs, len(columns)))
            if family.name == "poisson":
                start[0] = np.linalg.lstsq(exog, np.log((endog + endog.mean()) / 2 + 1e-3))[0]
        hessian = weighted_gram(exog, family.curvature(exog @ start.T, endog) * weights[:, None, None])
        root = linalg.cholesky(hessian + 1e-14 * np.trace(hessian) * np.eye(len(hessian)))
    whiten = linalg.solve_triangular(root, np.eye(len(root)), check_finite=False)
    origin = start

    def risk(position: Any) -> Any:
        coefficients = origin + anp.reshape(anp.dot(whiten, position), origin.shape)
        return anp.dot(family.loss(anp.dot(exog, coefficients.T), endog), weights)

    solution = minimise(risk, np.zeros(origin.size))
    found = origin + (whiten @ solution.x).reshape(origin.shape)
    if family.name != "gaussian":
        _refuse_separation(design, columns, exog, endog, weights, found)
    if solution.status != "converged":
        raise ConvergenceError(f"The Newton solver ended with '{solution.status}'; check for extreme covariates.")
    return found


def _refuse_separation(
    design: Design,
    columns: np.ndarray,
    exog: np.ndarray,
    endog: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray,
) -> None:
    """At a finite optimum the loss curves in every direction; under separation it has gone flat in one."""
    outputs = len(coefficients)
    curvature = design.likelihood.curvature(exog @ coefficients.T, endog) * weights[:, None, None]
    gram = exog.T @ (exog * (weights / weights.sum())[:, None])
    reference = np.kron(np.eye(outputs), gram + 1e-15 * np.eye(len(gram)))
    values, vectors = linalg.eigh(weighted_gram(exog, curvature), reference)
    if values[0] > _FLAT:
        return
    flat = np.abs(vectors[:, values <= _FLAT]).max(axis=1).reshape(outputs, -1).max(axis=0)
    blame = flat * np.abs(coefficients).max(axis=0) * (columns != design.basis.intercept)
    names = [design.layout.names[at] for at in design.basis.kept[columns[blame >= 0.2 * blame.max()]]]
    raise SeparationError(
        f"Perfect separation: {listed(names)} predict(s) the outcome {design.layout.outcome!r} exactly in some or "
        "all rows, so no finite estimate exists. Drop the column, or merge the rare levels."
    )
