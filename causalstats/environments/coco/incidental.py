"""The bias that a level for each of many small environments gives a likelihood's slopes, and its removal."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from causalstats.data import Design, Rows
from causalstats.environments.coco.changes import ratio
from causalstats.environments.coco.noise import TOLERATED_BIAS
from causalstats.exceptions import ConvergenceError, IdentificationError
from causalstats.inference.covariance import CLUSTERED, sandwich
from causalstats.inference.points import Contributions, Point, Profile
from causalstats.inference.regression import Regression
from causalstats.likelihoods import maximise
from causalstats.solvers.sums import group_sums, spectrum, sums_by

_SMALL = 32  # Up to this many observations, an environment's total is conditioned on exactly.
_MOST_CORRECTED = 0.2  # The share of the slopes that a first-order correction can be trusted to take off.
_LEAST_VARIANCE = 2.0  # Of an environment's rows together, which eight rows at even odds have.
_MOST_STEPS = 50
_STEP, _WIDE_STEP = 1e-4, 1e-3


def too_small_for_model(design: Design) -> bool:
    """Whether a level for each environment spoils the variance that the likelihood claims, and they can stand in.

    It does if the curvature depends on the outcome or on nuisance parameters, unlike that of the usual GLMs.
    """
    levels = int(np.count_nonzero(design.samples.counts))
    return design.likelihood.differentiated and levels >= _SMALL and levels > TOLERATED_BIAS * design.nobs


def incidental_bias(design: Design, point: Point, fit: Regression) -> np.ndarray:
    """(outputs, k): the bias to first order, or 0 if it is too small to matter.

    It is minus the gradient of half the log determinant of the levels' information (Sartori, 2003), times the inverse
    Hessian. Nuisance parameters have their part in both.
    """
    assert point.levels is not None
    basis, likelihood, inverse = design.basis, fit.likelihood, point.levels.roots @ point.levels.roots
    outputs, bread, profile = likelihood.outputs, fit.bread, fit.profile
    (variances, axes), centres = spectrum(inverse), point.levels.centres

    def rise(own: Contributions, ahead: np.ndarray, behind: np.ndarray) -> np.ndarray:
        change = np.einsum("nab,nab->n", inverse[own.rows.sample], ahead - behind) / (2 * _STEP)
        return change * own.weights * own.counts / 2

    def in_predictors(own: Contributions) -> np.ndarray:
        """(rows, outputs): the same in each linear predictor.

        Third derivatives are symmetric, so second differences of the residuals along the inverse's axes will do.
        """
        steps, y = _WIDE_STEP * axes[own.rows.sample].transpose(2, 0, 1), np.concatenate([own.endog] * outputs)
        ahead, behind = (likelihood.residual((own.eta + way).reshape(-1, outputs), y) for way in (steps, -steps))
        bends = 2 * likelihood.residual(own.eta, own.endog) - (ahead + behind).reshape(steps.shape)
        factors = variances[own.rows.sample] * (own.weights * own.counts / (2 * _WIDE_STEP**2))[:, None]
        return np.einsum("nj,jna->na", factors, bends)

    def gradient(rows: Rows) -> np.ndarray:
        total = np.zeros(point.coefficients.size)
        for own in Contributions.pieces(rows, basis, likelihood, point):
            rises = in_predictors(own)
            by_sample = sums_by(own.rows.sample, rises, len(inverse))
            total += (rises.T @ own.exog).ravel()
            if outputs > 1:  # With one, the columns come centred.
                total -= np.tensordot(by_sample, centres, 2)
            if isinstance(profile, Profile) and profile.on_levels is not None:
                total += np.tensordot(by_sample, profile.on_levels, 2) @ profile.on_nuisance
            for at, step in enumerate(_STEP * np.eye(len(likelihood.nuisance_names))):
                assert isinstance(profile, Profile)
                moved = (likelihood.at(likelihood.nuisance + way) for way in (step, -step))
                total -= (
                    rise(own, *(one.curvature(own.eta, own.endog) for one in moved)).sum() * profile.on_nuisance[at]
                )
        return total

    # That gradient is at most about half a standardised column for each level, which most data can neglect unread.
    levels = np.count_nonzero(design.samples.counts) * outputs
    if likelihood.censored or levels / 2 * np.sqrt(bread.diagonal().max(initial=0.0)) < TOLERATED_BIAS:
        return np.zeros_like(point.coefficients)
    bias = -bread @ design.reduce(gradient, operator.add)
    matters = (np.abs(bias) > TOLERATED_BIAS * np.sqrt(bread.diagonal())).any()
    return (bias * matters).reshape(outputs, -1)


def less_bias(fit: Regression, bias: np.ndarray) -> Regression:
    """The fit with a first-order correction, which overshoots where environments have very few rows."""
    sizes = [own @ np.linalg.solve(fit.bread, own) for own in (bias.ravel(), fit.coefficients.ravel())]
    if sizes[0] > max(_MOST_CORRECTED**2 * sizes[1], 1.0):
        raise IdentificationError(
            f"The environments differ in level, but are too small for family={fit.likelihood.name!r} to estimate a "
            "level for each without biasing the slopes. Merge similar environments."
        )
    return _moved(fit, fit.coefficients - bias)


@dataclass(frozen=True, eq=False)
class Conditional:
    """The slopes' estimating equations given each environment's total outcome, which its level does not enter.

    Attributes
    ----------
    exog : (rows, k) standardised, and centred in each environment
    residual, variance : (rows,) of the outcome given the totals; the second is Hájek's approximation, exact for pairs
    """

    rows: Rows
    exog: np.ndarray
    residual: np.ndarray
    variance: np.ndarray

    @classmethod
    def solve(
        cls, design: Design, fit: Regression, columns: np.ndarray, cov_type: str
    ) -> tuple[Conditional, Regression]:
        """By Newton steps from half the slopes of a fit with levels, which is the answer for pairs."""
        rows, count = design.rows, len(design.samples)
        small = (design.samples.counts <= _SMALL)[rows.sample]
        rows = Rows.stack([_one_each(rows.take(small)), rows.take(~small)])
        exog, slopes = design.basis.standardise(rows, columns=columns), fit.coefficients[0] / 2
        for _ in range(_MOST_STEPS):
            found = cls._at(design, rows, exog, slopes)
            weights = rows.weights_at()
            bread = np.linalg.inv(found.exog.T * (weights * found.variance) @ found.exog)
            score = (weights * found.residual) @ found.exog
            slopes = slopes + bread @ score
            if score @ bread @ score < 1e-12:
                break
        else:
            raise ConvergenceError("The conditional fit did not converge; merge the smallest environments.")
        covariance = bread if cov_type == "nonrobust" else sandwich(bread, found._squares(cov_type, count))
        return found, replace(_moved(fit, slopes[None]), bread=bread, covariance=covariance)

    def by_environment(self, directions: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """(E, s): the scores and the curvatures along some directions (k, s), or 0 where they are far from normal."""
        along, weights, sample = self.exog @ directions, self.rows.weights_at(), self.rows.sample
        scores = sums_by(sample, along, count, weights * self.residual)
        curvatures = sums_by(sample, along**2, count, weights * self.variance)
        normal = sums_by(sample, self.variance, count, self.rows.frequencies_at()) > _LEAST_VARIANCE
        return scores, curvatures * (normal[:, None] & (curvatures > 1e-9 * curvatures.mean(axis=0)))

    @classmethod
    def _at(cls, design: Design, rows: Rows, exog: np.ndarray, slopes: np.ndarray) -> Conditional:
        likelihood, sample, counts, count = design.likelihood, rows.sample, rows.frequencies_at(), len(design.samples)

        def totals(values: np.ndarray) -> np.ndarray:
            return sums_by(sample, values, count, counts)[sample]

        eta = exog @ slopes + (0.0 if rows.offset is None else rows.offset)
        levels = maximise(likelihood, exog[:, :0], rows.endog, counts, eta, groups=sample.astype(np.intp))
        eta, varies = (eta + levels.levels[sample, 0])[:, None], ~levels.bounded[sample]
        curvature, ahead, behind = (likelihood.curvature(eta + way, rows.endog)[:, 0, 0] for way in (0, 1e-4, -1e-4))
        # In a large environment, knowing the total moves a mean by a term in the third derivative.
        third, information = (ahead - behind) / 2e-4, totals(curvature)
        mean = likelihood.mean(eta) + ratio(curvature * ratio(totals(third), information) - third, 2 * information)
        for _, index, real in rows.batches(design.samples.counts <= _SMALL):
            exact = likelihood.given_total(eta[index, 0], rows.endog[index], real)
            mean[index[real]] = exact[real]
            curvature[index[real]] = exact[real] * (1 - exact[real])
        shares = ratio(curvature * varies, totals(curvature))
        variance = ratio(curvature * varies, 1 - totals(shares**2))
        return cls(rows, exog - totals(exog * shares[:, None]), (rows.endog - mean) * varies, variance)

    def _squares(self, cov_type: str, count: int) -> np.ndarray:
        """The rows of a small environment depend on each other given their total, so without clusters it is one."""
        rows, weighted = self.rows, self.exog * (self.rows.weights_at() * self.residual)[:, None]
        if cov_type in CLUSTERED and rows.clusters is not None:
            sums = group_sums(rows.clusters, weighted)[1]
            return sums.T @ sums * len(sums) / max(len(sums) - 1, 1)
        small = (rows.counts(count) <= _SMALL)[rows.sample]
        sums = sums_by(rows.sample[small], weighted[small], count)
        return sums.T @ sums + weighted[~small].T / rows.frequencies_at()[~small] @ weighted[~small]


def _one_each(rows: Rows) -> Rows:
    return rows if rows.frequencies is None else replace(rows.expanded(), frequencies=np.ones(rows.nobs))


def _moved(fit: Regression, coefficients: np.ndarray) -> Regression:
    """The fit with other slopes, and with the levels that keep each environment's mean linear predictor."""
    assert fit.levels is not None
    values = fit.levels.values + fit.levels.centres @ (fit.coefficients - coefficients).ravel()
    return replace(fit, coefficients=coefficients, levels=replace(fit.levels, values=values))
