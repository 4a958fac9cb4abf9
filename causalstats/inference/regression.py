"""Least squares and maximum likelihood on some samples and columns of a design, with their covariances."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from causalstats.data import Basis, Design
from causalstats.data.moments import triangle
from causalstats.exceptions import ConvergenceError, DataError, IdentificationError, SeparationError, listed
from causalstats.inference.covariance import Sandwich, regression_sandwich
from causalstats.inference.freedom import Freedom
from causalstats.inference.points import Contributions, Levels, Point
from causalstats.likelihoods import Likelihood, Maximum, maximise
from causalstats.solvers.sums import level_moments, sums_by, weighted_gram

_REFINED_CELLS = 2**18
_SAFE_PIVOT = 1e-4  # Cross-products lose the square of this factor of accuracy; past it, the rows are factored by QR.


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
    dispersion : Pearson's statistic over ``df_resid``, which for least squares is the residual variance
    likelihood : with its nuisance parameters at their estimates
    levels : the samples' levels, if they were absorbed
    freedom : each contrast's degrees of freedom, where they differ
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

    @property
    def scale(self) -> float:
        """The dispersion that the nonrobust covariance uses."""
        return self.dispersion if self.likelihood.dispersion == "estimated" else 1.0

    @property
    def overdispersed(self) -> bool:
        """Whether the family's dispersion should be 1, and is larger by more than chance."""
        return self.likelihood.dispersion == "checked" and overdispersed(self.dispersion, self.df_resid)

    def freedom_in_units(self, basis: Basis, columns: np.ndarray | slice = slice(None)) -> Freedom | None:
        """The ``freedom`` that goes with ``basis.to_params``."""
        return self.freedom and self.freedom.of(np.kron(np.eye(basis.outputs), basis.matrix[:, columns]))


@dataclass(frozen=True, eq=False)
class _Optimum:
    """The point, ``root`` and ``bread`` as ``regression_sandwich`` takes them, and Pearson's statistic."""

    point: Point
    root: np.ndarray
    bread: np.ndarray
    pearson: float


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
    parameters = int((len(columns) + levels) * likelihood.outputs + len(likelihood.nuisance))
    if nobs <= parameters:
        raise DataError(f"There are too few rows: {nobs} for {parameters} coefficients. Add rows or drop columns.")
    solve = _least_squares if likelihood.least_squares else _maximum_likelihood
    found, df_resid = solve(design, columns, weights, coefficients, start, absorb), nobs - parameters
    point, bread, dispersion = found.point, found.root @ found.bread @ found.root.T, found.pearson / df_resid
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
    )


def _least_squares(
    design: Design,
    columns: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray | None,
    start: np.ndarray | None,
    absorb: bool,
) -> _Optimum:
    """From the samples' summaries alone."""
    factor, levels = pooled_factor(design, columns, weights, absorb), None
    sizes = np.sqrt(weights @ np.einsum("sri,sri->si", design.roots, design.roots)[:, columns])
    root = _inverse(design, columns, factor[:-1, :-1], sizes)
    if coefficients is None and start is not None and columns.size:
        # In these coordinates the solver's tolerances mean the same however the columns are correlated.
        found = maximise(design.likelihood, factor[:, :-1] @ root, factor[:, -1], start=start @ factor[:-1, :-1].T)
        coefficients = _accepted(design, columns, found).coefficients @ root.T
    elif coefficients is None:
        coefficients = back_substitute(factor)[None, :]
    if absorb:
        totals, own = design.moments.weight, np.append(columns, -1)
        means = design.roots[:, 0, own] / np.sqrt(np.where(totals > 0, totals, 1.0))[:, None]
        values, information = means[:, -1:] - means[:, :-1] @ coefficients.T, (totals * weights)[:, None, None]
        levels = Levels(values, information, means[:, None, :-1], np.zeros(len(totals), dtype=bool))
    point = Point(columns, coefficients, sample_weights=_unless_ones(weights), levels=levels)
    return _Optimum(point, root, np.eye(len(root)), factor[-1, -1] ** 2)


def _maximum_likelihood(
    design: Design,
    columns: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray | None,
    start: np.ndarray | None,
    absorb: bool,
) -> _Optimum:
    likelihood, samples, levels = design.likelihood, len(design.samples), None
    rows = design.rows if weights.all() else design.rows.take(np.flatnonzero(weights[design.rows.sample]))
    exog, row_weights = design.basis.standardise(rows, columns=columns), rows.weights_at() * weights[rows.sample]
    groups = rows.sample.astype(np.intp) if absorb else None
    if coefficients is None or absorb or len(likelihood.nuisance):
        start = start if coefficients is None else coefficients
        found = _accepted(
            design, columns, maximise(likelihood, exog, rows.endog, row_weights, rows.offset, start, groups)
        )
        coefficients, likelihood = found.coefficients, found.likelihood
    eta = exog @ coefficients.T + (0.0 if rows.offset is None else rows.offset[:, None])
    if groups is not None:
        eta += found.levels[groups]
        if likelihood.outputs == 1:
            eta[found.bounded[groups]], row_weights = 0.0, row_weights * ~found.bounded[groups]
    curvature = likelihood.curvature(eta, rows.endog) * row_weights[:, None, None]
    if groups is not None:
        values = np.pad(found.levels, ((0, samples - len(found.levels)), (0, 0)))
        bounded = np.pad(found.bounded, (0, samples - len(found.levels))) & (weights * design.samples.counts > 0)
        levels = Levels.of(values, *level_moments(exog, curvature, groups, samples), bounded)
        if likelihood.outputs == 1:
            exog -= levels.centres[groups, 0]
    point = Point(columns, coefficients, sample_weights=_unless_ones(weights), levels=levels, likelihood=likelihood)
    own = Contributions(point, likelihood, rows, exog, rows.endog, eta, row_weights, np.ones(len(rows)))
    root, hessian = _curvature_root(design, own, curvature)
    if len(likelihood.nuisance):
        point, explained = _profile(own, samples)
        hessian = hessian - root.T @ explained @ root
    if np.linalg.eigvalsh(hessian).min(initial=1.0) <= 1e-12:
        raise IdentificationError(f"The loss of family={likelihood.name!r} does not curve upwards at the estimate.")
    return _Optimum(point, root, np.linalg.inv(hessian), float(row_weights @ likelihood.pearson(eta, rows.endog)))


def _accepted(design: Design, columns: np.ndarray, found: Maximum) -> Maximum:
    """Raise unless the solver found a finite optimum."""
    if found.status == "separated" and columns.size:
        blame = np.abs(found.runaway).max(axis=0) * np.where(columns == design.basis.intercept, 1e-9, 1.0)
        raise SeparationError(
            f"Perfect separation: {_names(design, columns[blame >= 0.2 * blame.max()])} predict(s) the outcome "
            f"{design.layout.outcome!r} exactly in some or all rows, so no finite estimate exists. Drop the column, or "
            "merge the rare levels."
        )
    if not found.converged:
        raise ConvergenceError("The Newton solver did not converge; check for extreme covariates or outcomes.")
    return found


def _curvature_root(design: Design, own: Contributions, curvature: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R for which ``R @ R.T`` inverts the Hessian of the rows that curve upwards, and R' H R for that of all rows."""
    exog, levels, single = own.exog, own.point.levels, curvature.shape[1] == 1
    upward = np.maximum(curvature, 0.0) if single else curvature
    gram = weighted_gram(exog, upward)
    if levels is not None and not single:
        gram -= np.tensordot(levels.centres, levels.information @ levels.centres, ((0, 1), (0, 1)))
    factor, failed = linalg.lapack.dpotrf(gram) if gram.size else (gram, 0)
    if single and (failed or (factor.diagonal() <= _SAFE_PIVOT * np.sqrt(gram.diagonal())).any()):
        factor = triangle(exog * np.sqrt(upward[:, 0]))
    elif failed:
        factor[failed - 1, failed - 1] = 0.0
    sizes = gram.diagonal().copy()
    if levels is not None:
        sizes += np.einsum("sai,sai->i", levels.centres, levels.information @ levels.centres)
    root = _inverse(design, np.tile(own.point.columns, curvature.shape[1]), factor, np.sqrt(np.abs(sizes)))
    downward = np.flatnonzero(single & (curvature[:, 0, 0] < 0))
    lost = weighted_gram(exog[downward] @ root, curvature[downward]) if downward.size else 0.0
    return root, np.eye(len(root)) + lost


def _profile(own: Contributions, samples: int) -> tuple[Point, np.ndarray]:
    """The point whose scores allow for the nuisance parameters, and the part of the Hessian that those take up."""
    levels = own.point.levels
    _, mixed, hessian = own.likelihood.nuisance_derivatives(own.eta, own.endog, own.weights)
    mixed, on_levels = mixed * own.weights[:, None, None], np.zeros((samples, *mixed.shape[1:]))
    cross = np.tensordot(mixed, own.jacobian, ((0, 1), (0, 1)))
    if levels is not None:
        with_levels = sums_by(own.rows.sample, mixed, samples)
        on_levels = levels.roots @ levels.roots @ with_levels
        hessian = hessian - np.tensordot(with_levels, on_levels, ((0, 1), (0, 1)))
    # A parameter at the edge of its range has no curvature left, and no bearing on the coefficients.
    values, vectors = np.linalg.eigh(hessian)
    curved = values > 1e-7 * own.weights.sum()
    on_nuisance = vectors[:, curved] / values[curved] @ vectors[:, curved].T @ cross
    return replace(own.point, profile=(on_levels, on_nuisance)), cross.T @ on_nuisance


def _inverse(design: Design, columns: np.ndarray, factor: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The inverse of the triangular factor of columns that had these lengths before any was centred."""
    if (flat := ~(np.abs(factor.diagonal()) > 1e-13 * lengths)).any():
        raise IdentificationError(
            f"The rows hold no information on {_names(design, columns[flat][:1])} beyond that on the other columns. "
            "Drop it, or add rows in which it and the outcome vary."
        )
    return linalg.lapack.dtrtri(factor)[0] if factor.size else factor


def _names(design: Design, columns: np.ndarray) -> str:
    return listed(design.layout.names[at] for at in design.basis.kept[columns])


def _unless_ones(weights: np.ndarray) -> np.ndarray | None:
    return None if (weights == 1).all() else weights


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


def overdispersed(scale: float, df: float) -> bool:
    """Whether Pearson's estimate of the dispersion of counts is above 1 by more than chance."""
    return bool(scale > 1 + 3 * np.sqrt(2 / df))


def pooled_factor(design: Design, columns: np.ndarray, sample_weights: np.ndarray, within: bool = False) -> np.ndarray:
    """The triangular factor of the weighted ``[columns, outcome]`` over all samples, or about each sample's means."""
    roots = design.roots[:, int(within) :, np.append(columns, -1)] * np.sqrt(sample_weights)[:, None, None]
    return triangle(roots.reshape(-1, len(columns) + 1))


def bread_root(design: Design, columns: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
    """The triangular R for which ``R @ R.T`` is the inverse of the columns' weighted cross-products."""
    return linalg.lapack.dtrtri(pooled_factor(design, columns, sample_weights)[:-1, :-1])[0]


def back_substitute(factor: np.ndarray) -> np.ndarray:
    """The least-squares coefficients of a triangular factor's last column on its others."""
    if len(factor) == 1:
        return np.zeros(0)
    return linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1], check_finite=False)
