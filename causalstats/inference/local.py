"""The errors of what a prediction needs beside the coefficients: the samples' levels, and nuisance parameters.

Each of those errors is a linear function of the coefficients' error, plus a part that the model makes uncorrelated with
it. So a quantity's error is that of a contrast, which keeps the estimator's own kind of interval, plus that part.
"""

from dataclasses import dataclass, fields, replace
from functools import partial

import numpy as np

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

    def plus(self, variance: np.ndarray) -> Linearised:
        """With more variance, which is as well known as the coefficients'."""
        shares = ratio(self.variance, self.variance + variance)
        return replace(self, variance=self.variance + variance, df=1 / np.maximum(shares**2 / self.df, 1e-300))


@dataclass(frozen=True, eq=False)
class LevelPooling:
    """How a fit treated the samples.

    Attributes
    ----------
    spread : (outputs,) that of the true levels, or None if they are not pooled
    scale, unequal_noise : the common dispersion, and whether each sample has its own
    """

    spread: np.ndarray | None = None
    scale: float = 1.0
    unequal_noise: bool = False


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
        cls, design: Design, likelihood: Likelihood, linear: Linear, cov_type: str, pooling: LevelPooling
    ) -> LocalErrors:
        """One pass over the rows."""
        samples, outputs = design.samples, likelihood.outputs
        sums = design.reduce(partial(_Sums.of, likelihood, linear, len(samples), cov_type in CLUSTERED), _Sums.merge)
        # Without levels the intercept is among the coefficients, and nothing else is profiled out.
        inverse = np.linalg.pinv(sums.scores.hessian, hermitian=True) * (linear.levels is not None)
        centres = ratio(sums.columns, sums.information[:, None]) * (linear.levels is not None)
        on_nuisance, with_levels = (inverse @ sums.with_levels)[:, 0], sums.with_levels[:, 0].T
        covariance = np.linalg.pinv(sums.nuisance - with_levels @ on_nuisance, hermitian=True)
        slopes = covariance @ (sums.with_columns - with_levels @ centres)
        if samples.weighted or samples.clustered:
            own = np.broadcast_to(np.eye(len(covariance)), (len(samples), *covariance.shape))
            profiled = np.dstack([-on_nuisance[:, :, None].repeat(outputs, 2), own])
            covariance = covariance @ sums.scores.variance(profiled) @ covariance
        if linear.levels is None:
            return cls(slopes, covariance)
        variances, df, noise = _given_slopes(design, sums.scores, inverse, cov_type, pooling)
        return cls(
            slopes, covariance, _pooled(design, LevelErrors(centres, variances, df, noise, on_nuisance), sums, pooling)
        )

    def completed(
        self, own: Linearised, on_levels: np.ndarray, samples: np.ndarray, on_nuisance: np.ndarray | None
    ) -> Linearised:
        """Quantities whose contrasts (m, outputs, columns) hold the levels and the nuisance parameters fixed.

        ``on_levels`` (m, j, outputs) has their derivatives in the levels of some ``samples``, (m, j) or (j,), and
        ``on_nuisance`` those in the nuisance parameters, if they have any.
        """
        contrasts, variance, df = own.contrasts.copy(), own.variance, own.df
        on_nuisance = np.zeros((len(contrasts), len(self.slopes))) if on_nuisance is None else on_nuisance
        if (levels := self.levels) is not None:
            contrasts -= on_levels.mT @ levels.centres[samples]
            parts = np.einsum("...a,...ab,...b->...", on_levels, levels.variances[samples], on_levels)
            variance = variance + parts.sum(axis=1)
            df = 1 / np.maximum(np.sum(ratio(parts, variance[:, None]) ** 2 / levels.df[samples], axis=1), 1e-300)
            on_nuisance = on_nuisance - (on_levels.mT @ levels.on_nuisance[samples])[:, 0]
        contrasts[:, 0] -= on_nuisance @ self.slopes
        # What cancels must be exactly 0, since its coefficient may have no variance.
        contrasts[np.abs(contrasts) < 1e-10 * np.abs(own.contrasts)] = 0.0
        variance = variance + np.vecdot(on_nuisance @ self.covariance, on_nuisance)
        return replace(own, contrasts=contrasts, variance=variance, df=df)


def moves_mean(likelihood: Likelihood) -> bool:
    """Whether the mean depends on nuisance parameters, as it does on thresholds."""
    if not likelihood.nuisance_names:
        return False
    eta = np.full((1, likelihood.outputs), 0.5)
    return not np.array_equal(likelihood.mean(eta), likelihood.at(likelihood.nuisance + 0.01).mean(eta))


@dataclass(frozen=True, eq=False)
class _Sums:
    """The Hessian's blocks, and the scores of each sample's level and then of the nuisance parameters.

    Attributes
    ----------
    columns : (samples, columns) weighted by the rows' curvature
    with_levels, with_columns, nuisance : (samples, outputs, m), (m, columns) and (m, m)
    gaps : (outputs, outputs) the squares of what the linear predictor gains from knowing a row's sample
    """

    columns: np.ndarray
    with_levels: np.ndarray
    with_columns: np.ndarray
    nuisance: np.ndarray
    gaps: np.ndarray
    scores: Scores

    @classmethod
    def of(cls, likelihood: Likelihood, linear: Linear, size: int, clustered: bool, rows: Rows) -> _Sums:
        eta, y, weights, sample = linear.of(rows), rows.outcome(likelihood), rows.weights_at(), rows.sample.astype(int)
        _, residual, curvature = likelihood.derivatives(eta, y)
        others, mixed, hessian = np.zeros((len(y), 0)), np.zeros((*eta.shape, 0)), np.zeros((0, 0))
        if moves_mean(likelihood):
            others, (_, mixed, hessian) = (
                likelihood.nuisance_scores(eta, y),
                likelihood.joint_derivatives(eta, y, weights)[-1],
            )
        scores, cells = np.hstack([residual, others]), None
        if clustered and rows.clusters is not None:
            cells = Cells.of([Cells(sample, rows.clusters, scores * weights[:, None])])
        total, information, squares = (
            sums_by(sample, own, size, weights) for own in (scores, curvature, residual[:, 0] ** 2)
        )
        outer = sums_by(sample, scores[:, :, None] * scores[:, None], size, rows.squared_weights_at())
        gaps = eta - linear(rows.exog, rows.offset, np.full(len(y), -1))
        return cls(
            sums_by(sample, rows.exog, size, weights * np.einsum("naa->n", curvature)),
            sums_by(sample, mixed, size),
            mixed[:, 0].T @ rows.exog,
            hessian,
            (gaps.T * weights) @ gaps,
            Scores(total, outer, information, 0 * squares, squares, cells),
        )

    @property
    def information(self) -> np.ndarray:
        return np.einsum("eaa->e", self.scores.hessian)

    def merge(self, other: _Sums) -> _Sums:
        added = {own.name: getattr(self, own.name) + getattr(other, own.name) for own in fields(self)[:-1]}
        return _Sums(**added, scores=self.scores.merge(other.scores))


def _given_slopes(
    design: Design, scores: Scores, inverse: np.ndarray, cov_type: str, pooling: LevelPooling
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The variance of each sample's own level, that variance's degrees of freedom, and the sample's dispersion.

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
    return variances, df, np.maximum(noise, 1e-300)


def _pooled(design: Design, own: LevelErrors, sums: _Sums, pooling: LevelPooling) -> LevelErrors:
    """From the errors of the samples' own levels, those of the partly pooled levels and of a new sample's.

    A pooled level has a share of its own error, and the rest of its distance from the others. A new sample's is as far
    off as the known ones' rows are without their levels.
    """
    shares, variances = np.ones(len(own.df)), own.variances
    if pooling.spread is not None:
        shares -= 1 / (1 + np.mean(pooling.spread**2) * sums.information / len(pooling.spread) / own.noise)
        variances = (shares**2 * variances.T).T + np.multiply.outer((1 - shares) ** 2, np.diag(pooling.spread**2))
    total, seen = design.moments.weight.sum(), np.count_nonzero(design.moments.weight)
    weights = design.moments.weight / total
    unseen = (sums.gaps / total + np.tensordot(weights, variances, 1)) * (seen + 1) / (seen - 1)
    return LevelErrors(
        np.vstack([shares[:, None] * own.centres, weights @ design.moments.mean[:, :-1]]),
        np.concatenate([variances, unseen[None]]),
        np.append(own.df / np.maximum(shares, 1e-9), seen - 1),
        np.append(own.noise, weights @ own.noise),
        np.vstack([shares[:, None] * own.on_nuisance, weights @ own.on_nuisance]),
    )
