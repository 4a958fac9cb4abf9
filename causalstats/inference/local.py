"""The errors of what a prediction needs beside the coefficients: the samples' levels, and nuisance parameters.

Each of those errors is a linear function of the coefficients' error, plus a part that the model makes uncorrelated with
it. So a quantity's error is that of a contrast, which keeps the estimator's own kind of interval, plus that part.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from causalstats.data import Design, Rows
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.linear import Linear
from causalstats.inference.scores import Cells, Scores
from causalstats.likelihoods import Likelihood
from causalstats.solvers.algebra import ratio
from causalstats.solvers.sums import sums_by


@dataclass(frozen=True, eq=False)
class Linearised:
    """Some quantities to first order: their values (m,), contrasts (m, coefficients), and the variance (m,) that those
    leave out, with its degrees of freedom if it has its own.
    """

    values: np.ndarray
    contrasts: np.ndarray
    variance: np.ndarray
    df: np.ndarray | float = np.inf

    def plus(self, variance: np.ndarray) -> "Linearised":
        """With more variance, which is as well known as the coefficients'."""
        shares = ratio(self.variance, self.variance + variance)
        return replace(self, variance=self.variance + variance, df=1 / np.maximum(shares**2 / self.df, 1e-300))


@dataclass(frozen=True, eq=False)
class LevelErrors:
    """The last sample stands for one that the fit has not seen.

    Attributes
    ----------
    centres : (samples + 1, columns) a level falls by this times the coefficients' error
    variances, df : (samples + 1, outputs, outputs) of the rest of its error, and (samples + 1,)
    noise : (samples + 1,) the dispersion of an observation
    on_nuisance : (samples + 1, m) a level falls by this times the nuisance parameters' error
    """

    centres: np.ndarray
    variances: np.ndarray
    df: np.ndarray
    noise: np.ndarray
    on_nuisance: np.ndarray


@dataclass(frozen=True, eq=False)
class LocalErrors:
    """``slopes`` (m, columns): the nuisance parameters fall by this times the coefficients' error. The rest of their
    error has the ``covariance`` (m, m).
    """

    slopes: np.ndarray
    covariance: np.ndarray
    levels: LevelErrors | None = None

    @classmethod
    def of(
        cls, design: Design, likelihood: Likelihood, linear: Linear, cov_type: str, pooling: "LevelPooling"
    ) -> "LocalErrors":
        """One pass over the rows."""
        size, outputs = len(design.samples), likelihood.outputs
        read = partial(_read, likelihood, linear, size, cov_type in CLUSTERED)
        sums, scores = design.reduce(read, lambda one, other: (_added(one[0], other[0]), one[1].merge(other[1])))
        inverse = np.linalg.pinv(scores.hessian, hermitian=True) * (linear.levels is not None)
        centres = sums["columns"] / np.maximum(np.einsum("eaa->e", scores.hessian), 1e-300)[:, None]
        on_nuisance = (inverse @ sums["with_levels"])[:, 0]
        covariance = np.linalg.pinv(sums["nuisance"] - sums["with_levels"][:, 0].T @ on_nuisance, hermitian=True)
        slopes = covariance @ (
            sums["with_columns"] - (linear.levels is not None) * sums["with_levels"][:, 0].T @ centres
        )
        if design.samples.weighted or design.samples.clustered:
            own = np.broadcast_to(np.eye(len(covariance)), (size, *covariance.shape))
            covariance = (
                covariance @ scores.variance(np.dstack([-on_nuisance[:, :, None].repeat(outputs, 2), own])) @ covariance
            )
        if linear.levels is None:
            return cls(slopes, covariance)
        noise, variances, df = _given_slopes(design, scores, inverse, cov_type, pooling)
        # A partly pooled level has a share of its own error, and the rest of its distance from the others.
        shares, between = np.ones(size), np.zeros((size, outputs, outputs))
        if pooling.spread is not None:
            information = np.einsum("eaa->e", scores.hessian) / outputs / noise
            shares = 1 - 1 / (1 + np.mean(pooling.spread**2) * information)
            between = (1 - shares)[:, None, None] ** 2 * np.diag(pooling.spread**2)
        weights = design.moments.weight / design.moments.weight.sum()
        variances = shares[:, None, None] ** 2 * variances + between
        seen = np.count_nonzero(weights)
        unseen = (
            (sums["gaps"] / design.moments.weight.sum() + np.tensordot(weights, variances, 1)) * (seen + 1) / (seen - 1)
        )
        levels = LevelErrors(
            np.vstack([shares[:, None] * centres, weights @ design.moments.mean[:, :-1]]),
            np.concatenate([variances, unseen[None]]),
            np.append(df / np.maximum(shares, 1e-9), seen - 1),
            np.append(noise, weights @ noise),
            np.vstack([shares[:, None] * on_nuisance, weights @ on_nuisance]),
        )
        return cls(slopes, covariance, levels)

    def completed(self, own: Linearised, on_levels: Any, on_nuisance: np.ndarray) -> Linearised:
        """Quantities whose contrasts (m, outputs, columns) hold the levels and the nuisance parameters fixed.

        ``on_levels`` has a sparse (m, samples + 1) for each output, and ``on_nuisance`` is (m, nuisance parameters):
        the quantities' derivatives in those.
        """
        contrasts, variance, df = own.contrasts.copy(), own.variance.copy(), own.df
        if (levels := self.levels) is not None:
            parts = sparse.csr_array(on_levels[0].shape)
            for output, slopes in enumerate(on_levels):
                contrasts[:, output] -= slopes @ levels.centres
                for other, others in enumerate(on_levels):
                    parts += (slopes * others * levels.variances[:, output, other]).tocsr()
            variance += parts.sum(axis=1)
            df = np.maximum(variance, 1e-150) ** 2 / np.maximum((parts * parts) @ (1 / levels.df), 1e-300)
            on_nuisance = on_nuisance - on_levels[0] @ levels.on_nuisance
        contrasts[:, 0] -= on_nuisance @ self.slopes
        # What cancels must be exactly 0, since its coefficient may have no variance.
        contrasts[np.abs(contrasts) < 1e-10 * np.abs(own.contrasts)] = 0.0
        variance += np.sum(on_nuisance @ self.covariance * on_nuisance, axis=1)
        return replace(own, contrasts=contrasts, variance=variance, df=df)


@dataclass(frozen=True, eq=False)
class LevelPooling:
    """``spread`` (outputs,) is that of the true levels, or None if they are not pooled."""

    spread: np.ndarray | None = None
    scale: float = 1.0
    unequal_noise: bool = False


def _read(likelihood: Likelihood, linear: Linear, size: int, clustered: bool, rows: Rows) -> tuple[Any, Scores]:
    """The Hessian's blocks, and the sums of the scores of the levels and then of the nuisance parameters."""
    eta, y, weights, sample = linear.of(rows), rows.outcome(likelihood), rows.weights_at(), rows.sample.astype(int)
    residual, curvature = likelihood.residual(eta, y), likelihood.curvature(eta, y)
    gradients, mixed, hessian = np.zeros((len(y), 0)), np.zeros((*eta.shape, 0)), np.zeros((0, 0))
    if moves_mean(likelihood):
        gradients = -likelihood.nuisance_scores(eta, y)
        _, mixed, hessian = likelihood.joint_derivatives(eta, y, weights)[3]
    gaps = eta - linear(rows.exog, rows.offset, np.full(len(y), -1))
    sums = {
        "columns": sums_by(sample, rows.exog, size, weights * np.einsum("naa->n", curvature)),
        "with_levels": sums_by(sample, mixed, size),
        "with_columns": mixed[:, 0].T @ rows.exog,
        "nuisance": hessian,
        "gaps": (gaps.T * weights) @ gaps,
    }
    scores, cells = np.hstack([residual, -gradients]), None
    if clustered and rows.clusters is not None:
        cells = Cells.of([Cells(sample, rows.clusters, scores * weights[:, None])])
    outer = sums_by(sample, scores[:, :, None] * scores[:, None], size, rows.squared_weights_at())
    total, pearson = (
        sums_by(sample, scores, size, weights),
        np.bincount(sample, weights * (likelihood.least_squares * residual[:, 0] ** 2), size),
    )
    return sums, Scores(total, outer, sums_by(sample, curvature, size, weights), 0 * pearson, pearson, cells)


def moves_mean(likelihood: Likelihood) -> bool:
    """Whether the mean depends on nuisance parameters, as it does on thresholds."""
    if not len(likelihood.nuisance) or likelihood.censored:
        return False
    eta = np.full((1, likelihood.outputs), 0.5)
    return not np.array_equal(likelihood.mean(eta), likelihood.at(likelihood.nuisance + 0.01).mean(eta))


def _added(one: dict[str, np.ndarray], other: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: own + other[name] for name, own in one.items()}


def _given_slopes(
    design: Design, scores: Scores, inverse: np.ndarray, cov_type: str, pooling: LevelPooling
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each sample's dispersion, and the variance of its own level with that variance's degrees of freedom.

    A sample with one row, or within one cluster, cannot show its noise, and gets what the model says.
    """
    counts, outputs = design.samples.counts, inverse.shape[1]
    noise, df = np.full(len(counts), pooling.scale), np.full(len(counts), np.inf)
    if pooling.unequal_noise:
        several = counts > 1
        noise[several], df[several] = scores.pearson[several] / (counts[several] - 1), counts[several] - 1
    variances = inverse * noise[:, None, None]
    if cov_type != "nonrobust":
        units = counts if scores.cells is None else np.bincount(scores.cells.sample, minlength=len(counts))
        shown = units > 1
        robust = (inverse @ scores.by_sample[:, :outputs, :outputs] @ inverse)[shown]
        variances[shown], df[shown] = robust * (units[shown] / (units[shown] - 1))[:, None, None], units[shown] - 1
    return np.maximum(noise, 1e-300), variances, df
