"""Hansen's test that one regression on some columns is right in every environment."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalstats.data.rows import in_batches
from causalstats.environments.task import Task
from causalstats.inference.covariance import sandwich
from causalstats.inference.hypothesis import TestResult
from causalstats.inference.points import Point
from causalstats.inference.regression import Regression, regress
from causalstats.inference.scores import Cells, Scores, scores_at
from causalstats.solvers.algebra import ratio
from causalstats.solvers.sums import spectrum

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
    def of(cls, task: Task, columns: np.ndarray, own_levels: bool = False) -> SetFit:
        """With ``own_levels``, the columns that are constant within environments drop out."""
        columns = task.varying(columns) if own_levels else columns
        return cls(task, columns, regress(task.design, "nonrobust", columns, absorb=own_levels))

    def scores(self) -> Scores:
        fit, design = self.fit, self.task.design
        point = Point(self.columns, fit.coefficients, curvature=True, levels=fit.levels, likelihood=fit.likelihood)
        return scores_at(design, [point], design.samples.clustered)[0]

    @property
    def risk(self) -> float:
        """The mean deviance, which for least squares is the mean squared error."""
        design = self.task.design
        deviance = self.fit.dispersion * self.fit.df_resid if design.likelihood.least_squares else 2 * self._read.loss
        return float(deviance / design.moments.weight.sum() * design.basis.scale[-1] ** 2)

    @property
    def params(self) -> np.ndarray:
        return self.task.design.basis.to_params(self.fit.coefficients, self.columns)

    @property
    def errors(self) -> np.ndarray:
        """Robust standard errors in the caller's units, with 0 for the columns left out."""
        covariance = self.task.design.basis.to_covariance(sandwich(self.fit.bread, self._read.variance), self.columns)
        return np.sqrt(np.abs(np.nan_to_num(covariance.diagonal())))

    @property
    def inflation(self) -> float:
        """How many times more the scores vary than the model says, on average; at least 1."""
        trace = np.sum(self.fit.bread * self._read.apart) if self.columns.size else 0.0
        return max(float(trace) / max(len(self.fit.bread) * self.fit.scale, _PERFECT), 1.0)

    @property
    def test(self) -> TestResult:
        """The least weighted sum of the environments' squared scores that any common coefficients reach."""
        return self._read.test

    @cached_property
    def _read(self) -> _Read:
        scores, counts = self.scores(), self.task.design.samples.counts
        test = TestResult.unavailable("no slope is left to compare")
        if self.columns.size:
            if scores.cells is None:
                variances = scores.by_sample[None]
            else:
                variances, counts = cluster_variances(scores.cells, scores.cells.sums[None], len(counts))
            perfect = np.array([self.fit.dispersion < _PERFECT])
            (test,) = hansen(scores.total[None], scores.hessian[None], variances, counts, perfect)
        apart = scores.by_sample.sum(axis=0) if scores.cells is None else scores.cells.sums.T @ scores.cells.sums
        return _Read(test, float(scores.loss.sum()), scores.variance(), apart)


class _Read(NamedTuple):
    """What is kept of the scores, which take two matrices for each environment.

    ``variance`` is that of their total, and ``apart`` the same if the environments are taken to be independent.
    """

    test: TestResult
    loss: float
    variance: np.ndarray
    apart: np.ndarray


def hansen(
    totals: np.ndarray, hessians: np.ndarray, variances: np.ndarray, units: np.ndarray, perfect: np.ndarray
) -> list[TestResult]:
    """The test for each of S regressions with k coefficients.

    Parameters
    ----------
    totals, hessians : (S, E, k) and (S, E, k, k), each environment's score and Hessian
    variances, units : (S, E, k, k) of the scores, from (E,) rows or clusters; or (S, 1, E k, E k) and (1,) jointly
    perfect : (S,) whether the residuals are only rounding errors
    """
    count, size, blocks = len(totals), totals.shape[2], len(units)
    hessians, totals = hessians.reshape(count, blocks, -1, size), totals.reshape(count, blocks, -1, 1)
    normal, ranks = np.zeros((count, size + 1, size + 1)), np.zeros((count, blocks))
    floor = 1e-20 * np.einsum("seii->se", variances).max(axis=1)[:, None, None]
    for at in in_batches(np.arange(blocks), variances[:, 0].size):
        values, vectors = spectrum(variances[:, at])
        usable = values > 1e-12 * values[..., -1:] + floor
        whitened = vectors.mT @ np.concatenate([hessians[:, at], totals[:, at]], axis=-1)
        whitened = (whitened * np.sqrt(ratio(1.0, values * usable))[..., None]).reshape(count, -1, size + 1)
        normal += whitened.mT @ whitened
        ranks[:, at] = usable.sum(axis=-1)
    explained = normal[:, -1:, :-1] @ np.linalg.pinv(normal[:, :-1, :-1], hermitian=True) @ normal[:, :-1, -1:]
    statistics, dfs = normal[:, -1, -1] - explained[:, 0, 0], np.maximum(ranks.sum(axis=1) - size, 0).astype(int)
    # A block of rank r from u units adds at most u to the statistic, and varies about as a beta variable does.
    spreads = np.sqrt(ratio(np.maximum(np.sum(ranks * (units - ranks) / (units + 2), axis=1), 0), ranks.sum(axis=1)))

    def test(statistic: float, df: int, spread: float, exact: bool) -> TestResult:
        if exact:
            return TestResult.chi2(0.0, df)
        if not spread or not df:
            return TestResult.unavailable("no environment has more rows, or clusters, than there are coefficients")
        return TestResult.chi2(df + (statistic - df) / spread, df)

    return list(map(test, statistics.tolist(), dfs.tolist(), spreads.tolist(), perfect.tolist(), strict=True))


def cluster_variances(cells: Cells, sums: np.ndarray, environments: int) -> tuple[np.ndarray, np.ndarray]:
    """``hansen``'s variances and units from the cells' scores (S, cells, k); jointly if clusters span environments."""
    codes, clusters = pd.factorize(cells.cluster)
    if len(clusters) < len(codes) and environments * sums.shape[2] <= min(_MOST_JOINT_MOMENTS, len(clusters) / 2):
        wide = np.zeros((len(sums), len(clusters), environments, sums.shape[2]))
        wide[:, codes, cells.sample] = sums
        wide = wide.reshape(len(sums), 1, len(clusters), -1)
        return wide.mT @ wide, np.array([len(clusters)])
    variances = np.stack([sums[:, span].mT @ sums[:, span] for span in cells.spans(environments)], axis=1)
    return variances, np.bincount(cells.sample, minlength=environments)
