"""Noise that differs between environments, and how far least squares may be weighted by it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalstats.data import Basis, Rows
from causalstats.environments.coco.changes import Change, between_variance, log_variances, noise_variances
from causalstats.environments.coco.scatter import Scatter, variables
from causalstats.environments.coco.sets import steadiness
from causalstats.environments.coco.variances import summed
from causalstats.environments.task import Task
from causalstats.solvers.algebra import ratio

AGREEMENT = 0.01
"""The environments are taken to agree, in their level, noise or slopes, unless a test rejects that at this level."""

TOLERATED_BIAS = 0.05
"""In standard errors, as the rows estimate it. For a very skewed outcome that estimate is too small by half."""


@dataclass(frozen=True, eq=False)
class Noise:
    """Unequal noise.

    Attributes
    ----------
    trust : (E,) each environment is weighted by its estimated noise variance to the power of minus this
    precisions : (E,) of the logarithms of those variances
    """

    trust: np.ndarray
    precisions: np.ndarray

    @classmethod
    def of(cls, task: Task, scatter: Scatter, members: np.ndarray) -> Noise | None:
        """From the regression on a set of terms; None if its noise is the same everywhere.

        Weights are safe only if the slopes are the same in all environments, so that any average of them is right, and
        only as far as the estimates of the variances do not move with those of the means, as they do for a skewed
        outcome. They are also pulled together by as much as chance explains their differences.
        """
        varying = task.varying(task.terms.columns(members))
        residual, (squares, df) = _residual(scatter, varying), _squares(scatter, varying)
        logs, precisions = (own[0] for own in log_variances(squares, df))
        if squares.sum() < 1e-12 * scatter.total[0, -1, -1] or Change.among(logs, precisions).pvalue.item() > AGREEMENT:
            return None
        variances, sizes = noise_variances(squares, df)[0], scatter.sizes[0][:, None]
        found = summed(task.design, partial(_powers, task.design.basis, scatter.means[0], residual[0], varying))
        normal = 2 * ratio(squares[0] ** 2, sizes - 1)
        inflation = max(float(np.sum(found.variances[:, :1] / variances**2) / np.sum(normal / variances**2)), 1.0)
        precisions = precisions / inflation
        if (change := Change.among(logs, precisions)).pvalue.item() > AGREEMENT:
            return None
        trust = 1 - 1 / (1 + between_variance(change, precisions) * precisions)
        if steadiness(task.terms, scatter, members).slopes.over(inflation).pvalue < AGREEMENT:
            trust = 0 * trust
        # A weight's covariance with its environment's score, over the standard deviation of the whole score.
        information = np.einsum("e,eij->ij", 1 / variances[:, 0], scatter.within[0][:, varying[:, None], varying])
        shift = np.sum(trust * ratio(found.sums[:, 1:], sizes * variances**2), axis=0)
        bias = np.hypot(
            shift[0] / np.sqrt(np.sum(scatter.masses[0] / variances[:, 0])),
            np.abs(shift[1:] / np.sqrt(information.diagonal())).max(initial=0.0),
        )
        return cls(trust[:, 0] * TOLERATED_BIAS / max(bias, TOLERATED_BIAS), precisions[:, 0])

    def weights(self, scatter: Scatter, varying: np.ndarray) -> np.ndarray:
        """(R, E), from the residuals of the regression on some columns."""
        logs = log_variances(*_squares(scatter, varying))[0][..., 0]
        return np.exp(self.trust * (np.average(logs, axis=1, weights=self.precisions)[:, None] - logs))

    def stretch(self, shares: np.ndarray) -> float:
        """Meier's factor, by which estimating the weights adds to the variance of an average with these shares."""
        return float(1 + 2 * np.sum(shares * (1 - shares) * ratio(self.trust, self.precisions)))


def noise_of(scatter: Scatter, columns: np.ndarray) -> np.ndarray:
    """(R, E): each environment's noise variance, in the regression on some columns with a level for each."""
    return np.maximum(noise_variances(*_squares(scatter, columns))[..., 0], 1e-13)


def _residual(scatter: Scatter, columns: np.ndarray) -> np.ndarray:
    """(R, q): the residual of least squares on some columns with a level for each environment."""
    products, vector = scatter.pooled_within, np.zeros(scatter.total.shape[:2])
    vector[:, -1] = 1.0
    vector[:, columns] = -np.linalg.solve(products[:, columns[:, None], columns], products[:, columns, -1:])[..., 0]
    return vector


def _squares(scatter: Scatter, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(R, E, 1): each environment's sum of those squared residuals, and its degrees of freedom."""
    vector = _residual(scatter, columns)
    squares = np.einsum("req,rq->re", (scatter.within @ vector[:, None, :, None])[..., 0], vector)
    df = np.maximum(scatter.sizes - 1, 0)
    df = df * np.maximum(1 - ratio(len(columns), df.sum(axis=1, keepdims=True)), 0)
    return np.maximum(squares, 0.0)[..., None], df[..., None]


def _powers(basis: Basis, means: np.ndarray, residual: np.ndarray, columns: np.ndarray, rows: Rows) -> np.ndarray:
    """The squared residual, its cube, and the cube times each column."""
    values = variables(basis, rows) - means.take(rows.sample, axis=0)
    residuals = (values @ residual)[:, None]
    squares = residuals**2
    cubes = squares * residuals  # A third power would call pow, which is twenty times slower.
    return np.hstack([squares, cubes, cubes * values[:, columns]])
