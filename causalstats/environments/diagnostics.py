"""What a result can say of the environments beyond its estimate. Each part is computed when it is first asked for."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from causalstats.data import Basis, Design
from causalstats.data.rows import Index, in_batches
from causalstats.environments.invariance import SetFit
from causalstats.environments.task import Task
from causalstats.exceptions import ConvergenceError, IdentificationError
from causalstats.inference.hypothesis import TestResult
from causalstats.inference.optimum import pieces_of
from causalstats.inference.points import Profile
from causalstats.likelihoods.fitting import maximise_over
from causalstats.likelihoods.pieces import Piece
from causalstats.solvers.algebra import pseudo_inverse


@dataclass(frozen=True, eq=False)
class Diagnostics:
    """Of the regression on the kept ``columns``, with one level or with a level for each environment.

    The results report ``absorbed`` coefficients of the levels after those of the columns.
    """

    task: Task
    columns: np.ndarray
    own_levels: bool
    absorbed: int

    @cached_property
    def set_fit(self) -> SetFit | None:
        return self.fit_of(self.columns)

    def fit_of(self, columns: np.ndarray) -> SetFit | None:
        try:
            return SetFit.of(self.task, columns, self.own_levels) if self.task.design.readable else None
        except IdentificationError, ConvergenceError:
            return None

    @cached_property
    def invariance_test(self) -> TestResult:
        if not self.task.design.readable:
            return TestResult.unavailable("the Dask DataFrame can no longer be read")
        return self.set_fit.test if self.set_fit else TestResult.unavailable("the regression has no finite estimate")

    @cached_property
    def own_fits(self) -> np.ndarray:
        """(2, environments, coefficients): each environment's own estimates, and their errors.

        The kept columns' come from the regression on them, and the others' from the regression on all columns. With
        a robust covariance, the errors are inflated as those of the common regression are.
        """
        task, layout = self.task, self.task.design.layout
        inflation = self.set_fit.inflation if self.set_fit and task.cov_type != "nonrobust" else 1.0
        found = _own_fits(task, self.columns, self.own_levels, inflation)
        if len(self.columns) < task.width:
            left_out = np.isin(np.arange(len(layout.names)), np.delete(task.design.basis.kept, self.columns))
            found = np.where(left_out, _own_fits(task, np.arange(task.width), self.own_levels, inflation), found)
        return with_absorbed(found, self.absorbed)

    def read_rows(self) -> None:
        """Compute all that reads the rows, for data that may not stay at hand."""
        _ = self.invariance_test, self.own_fits


def with_absorbed(values: np.ndarray, absorbed: int, fill: float = np.nan) -> np.ndarray:
    """From (..., outputs, columns) to (..., coefficients)."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, absorbed)]
    return np.pad(values, padding, constant_values=fill).reshape(*values.shape[:-2], -1)


def _own_fits(task: Task, columns: np.ndarray, own_levels: bool, inflation: float) -> np.ndarray:
    """(2, environments, outputs, columns of the layout)."""
    design, basis = task.design, task.design.basis
    extra = own_levels and basis.intercept is None  # The level is then a column of ones that is not reported.
    if design.likelihood.least_squares:
        batches = in_batches(np.arange(len(design.samples)), design.roots[0].size)
        fits = (_least_squares(design, columns, extra, batch) for batch in batches)
        return np.concatenate([_in_units(basis, columns, inflation, *own) for own in fits], axis=1)
    return _in_units(basis, columns, inflation, *_maximum_likelihood(design, columns, extra))


def _in_units(
    basis: Basis, columns: np.ndarray, inflation: float, own: np.ndarray, hessians: np.ndarray, scales: np.ndarray
) -> np.ndarray:
    inverses, extra = pseudo_inverse(hessians)[0], own.shape[-1] - len(columns)
    covariances = inverses * (scales * inflation)[:, None, None]
    matrix = np.kron(np.eye(basis.outputs), np.pad(basis.matrix[:, columns], ((0, 0), (0, extra))))
    # A column that is constant in an environment, or a level that is absent, leaves some coefficients undetermined.
    lengths = np.linalg.norm(matrix, axis=1)
    determined = np.linalg.norm(matrix - matrix @ inverses @ hessians, axis=2) <= 1e-4 * lengths
    params = basis.to_params(own[..., : len(columns)], columns)
    errors = np.sqrt(np.abs(np.sum((matrix @ covariances) * matrix, axis=2)))
    known = determined & ~np.isnan(params)
    found = np.stack([np.where(known, params, np.nan), np.where(known & (lengths > 0), errors, np.nan)])
    return found.reshape(2, len(own), basis.outputs, -1)


def _least_squares(design: Design, columns: np.ndarray, extra: bool, batch: np.ndarray) -> tuple[np.ndarray, ...]:
    """Some environments' coefficients (E, 1, k), their information, and their noise variances."""
    exog, endog = _roots(design, columns, extra, batch), design.roots[batch, :, -1:]
    hessians = exog.mT @ exog
    inverses, ranks = pseudo_inverse(hessians)
    own, df = inverses @ (exog.mT @ endog), design.samples.counts[batch] - ranks
    return own.mT, hessians, np.sum((endog - exog @ own) ** 2, axis=(1, 2)) / np.where(df > 0, df, np.nan)


def _maximum_likelihood(design: Design, columns: np.ndarray, extra: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    likelihood, count = design.likelihood, len(design.samples)
    own = np.full((count, likelihood.outputs, len(columns) + extra), np.nan)
    hessians, scales = np.zeros((count, own[0].size, own[0].size)), np.ones(count)
    designs = design.each_sample() if design.readable else ()
    for sample, (root, alone) in enumerate(zip(_roots(design, columns, extra), designs, strict=False)):
        _, lengths, axes = np.linalg.svd(root, full_matrices=False)
        axes, nobs = axes[lengths > 1e-7 * lengths.max(initial=0)], design.samples.counts[sample]
        if nobs <= len(axes) * likelihood.outputs:
            continue
        pieces = pieces_of(alone, columns, np.ones(count), absorb=False)
        found = maximise_over(likelihood, pieces.mapped(partial(_along, axes), len(axes)), None)
        if found.converged:
            own[sample] = found.coefficients @ axes
            size, back = found.coefficients.size, np.kron(np.eye(likelihood.outputs), axes)
            profile = Profile.of(found.likelihood, found.expansion, None, size)
            hessian = found.expansion.profiled[:size, :size] - (0.0 if profile is None else profile.explained)
            hessians[sample] = back.T @ hessian @ back
            if likelihood.dispersion == "estimated":
                scales[sample] = found.expansion.pearson / (nobs - len(axes))
    return own, hessians, scales


def _roots(design: Design, columns: np.ndarray, extra: bool, batch: Index = slice(None)) -> np.ndarray:
    """For each environment, a few rows with the cross-products of its columns."""
    exog = np.pad(design.roots[batch][:, :, columns], [(0, 0), (0, 0), (0, int(extra))])
    exog[:, 0, len(columns) :] = np.sqrt(design.moments.weight[batch])[:, None]
    return exog


def _along(axes: np.ndarray, piece: Piece) -> Piece:
    """With the columns, and any extra one of ones, turned onto some axes."""
    width = piece.exog.shape[1]
    return replace(piece, exog=piece.exog @ axes[:, :width].T + axes[:, width:].sum(axis=1))
