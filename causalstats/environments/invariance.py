"""Hansen's test that one regression on some columns is right in every environment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.environments.task import Task
from causalstats.inference.covariance import sandwich
from causalstats.inference.hypothesis import TestResult
from causalstats.inference.points import Point
from causalstats.inference.regression import Regression, regress
from causalstats.inference.scores import Scores, scores_at

INVARIANT = 0.001
"""A set of columns counts as invariant unless its test rejects at this level."""

_MOST_JOINT_MOMENTS = 1000
_PERFECT = 1e-22  # Residuals with less variance than this, on the standardised scale, are rounding errors.


@dataclass(frozen=True, eq=False)
class SetFit:
    """The regression of all rows on some columns. The rows are read for its scores only when they are needed."""

    task: Task
    columns: np.ndarray
    fit: Regression

    @classmethod
    def of(cls, task: Task, columns: np.ndarray, own_levels: bool = False) -> "SetFit":
        """With ``own_levels``, the columns that are constant within environments drop out."""
        columns = task.varying(columns) if own_levels else columns
        return cls(task, columns, regress(task.design, "nonrobust", columns, absorb=own_levels))

    @cached_property
    def scores(self) -> Scores:
        fit, design = self.fit, self.task.design
        point = Point(self.columns, fit.coefficients, curvature=True, levels=fit.levels, likelihood=fit.likelihood)
        return scores_at(design, [point], design.samples.clustered)[0]

    @property
    def risk(self) -> float:
        """The mean deviance, which for least squares is the mean squared error."""
        design = self.task.design
        deviance = (
            self.fit.dispersion * self.fit.df_resid if design.likelihood.least_squares else 2 * self.scores.loss.sum()
        )
        return float(deviance / design.moments.weight.sum() * design.basis.scale[-1] ** 2)

    @property
    def params(self) -> np.ndarray:
        return self.task.design.basis.to_params(self.fit.coefficients, self.columns)

    @property
    def errors(self) -> np.ndarray:
        """Robust standard errors in the caller's units, with 0 for the columns left out."""
        covariance = self.task.design.basis.to_covariance(
            sandwich(self.fit.bread, self.scores.variance()), self.columns
        )
        return np.sqrt(np.abs(np.nan_to_num(covariance.diagonal())))

    @property
    def inflation(self) -> float:
        """How many times more the scores vary than the model says, on average; at least 1."""
        trace = np.sum(self.fit.bread * self.scores.by_sample.sum(axis=0)) if self.columns.size else 0.0
        return max(float(trace) / max(len(self.fit.bread) * self.fit.scale, _PERFECT), 1.0)

    @cached_property
    def test(self) -> TestResult:
        """The least weighted sum of the environments' squared scores that any common coefficients reach."""
        if not self.columns.size:
            return TestResult.unavailable("no slope is left to compare")
        precision, df, spread = self._weighting()
        if self.fit.dispersion < _PERFECT:
            return TestResult.chi2(0.0, df)
        if not spread or not df:
            return TestResult.unavailable("no environment has more rows, or clusters, than there are coefficients")
        size = self.fit.coefficients.size
        both = np.concatenate([self.scores.hessian, self.scores.total[..., None]], axis=-1)
        both = both.reshape(*precision.shape[:2], size + 1)
        normal = both.reshape(-1, size + 1).T @ (precision @ both).reshape(-1, size + 1)
        statistic = normal[-1, -1] - normal[-1, :-1] @ np.linalg.lstsq(normal[:-1, :-1], normal[:-1, -1])[0]
        return TestResult.chi2(df + (statistic - df) / spread, df)

    def _weighting(self) -> tuple[np.ndarray, int, float]:
        """The scores' pseudo-inverse variances, the test's df, and its standard deviation over that of its limit.

        There is one matrix for each environment or, where clusters span environments, one for all.
        """
        sums, units = self.scores, self.task.design.samples.counts
        variances = sums.by_sample
        if (cells := sums.cells) is not None:
            units = np.bincount(cells.sample, minlength=len(units))
            if sums.clusters < units.sum() and sums.total.size <= min(_MOST_JOINT_MOMENTS, sums.clusters / 2):
                wide = np.zeros((sums.clusters, *sums.total.shape))
                wide[np.unique_inverse(cells.cluster).inverse_indices, cells.sample] = cells.sums
                wide = wide.reshape(sums.clusters, -1)
                variances, units = (wide.T @ wide)[None], np.array([sums.clusters])
        precision, ranks = pseudo_inverse(variances)
        # A block of rank r from u units adds at most u to the statistic, and varies about as a beta variable does.
        spread = np.sqrt(max(np.sum(ranks * (units - ranks) / (units + 2)), 0) / max(ranks.sum(), 1))
        return precision, max(int(ranks.sum()) - sums.total.shape[1], 0), float(spread)


def pseudo_inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pseudo-inverses and ranks of positive semidefinite matrices. One that is negligible among them is 0."""
    values, vectors = np.linalg.eigh(matrices)
    usable = values > 1e-12 * values[..., -1:] + 1e-20 * values.max(initial=0.0)
    scaled = vectors * np.divide(1, values, out=np.zeros_like(values), where=usable)[..., None, :]
    return scaled @ vectors.mT, usable.sum(axis=-1)
