"""Where a design's loss is least, and how it curves there."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from causalstats.data import Design
from causalstats.data.moments import triangle
from causalstats.exceptions import ConvergenceError, IdentificationError, SeparationError, listed
from causalstats.inference.points import Contributions, Levels, Point
from causalstats.likelihoods import Maximum, maximise
from causalstats.solvers.sums import level_moments, sums_by, weighted_gram

_SAFE_PIVOT = 1e-4  # Cross-products lose the square of this factor of accuracy; past it, the rows are factored by QR.


@dataclass(frozen=True, eq=False)
class Optimum:
    """The point, ``root`` and ``bread`` as ``regression_sandwich`` takes them, and Pearson's statistic."""

    point: Point
    root: np.ndarray
    bread: np.ndarray
    pearson: float


def least_squares(
    design: Design,
    columns: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray | None,
    start: np.ndarray | None,
    absorb: bool,
) -> Optimum:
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
    return Optimum(point, root, np.eye(len(root)), factor[-1, -1] ** 2)


def maximum_likelihood(
    design: Design,
    columns: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray | None,
    start: np.ndarray | None,
    absorb: bool,
) -> Optimum:
    """From the rows, by the Newton solver."""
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
    return Optimum(point, root, np.linalg.inv(hessian), float(row_weights @ likelihood.pearson(eta, rows.endog)))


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


def pooled_factor(design: Design, columns: np.ndarray, sample_weights: np.ndarray, within: bool = False) -> np.ndarray:
    """The triangular factor of the weighted ``[columns, outcome]`` over all samples, or about each sample's means."""
    roots = design.roots[:, int(within) :, np.append(columns, -1)] * np.sqrt(sample_weights)[:, None, None]
    return triangle(roots.reshape(-1, len(columns) + 1))


def back_substitute(factor: np.ndarray) -> np.ndarray:
    """The least-squares coefficients of a triangular factor's last column on its others."""
    if len(factor) == 1:
        return np.zeros(0)
    return linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1], check_finite=False)
