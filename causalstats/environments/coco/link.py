"""How far a term unsettles the outcome's slopes on the scale of the family's link.

The selection compares linear regressions. Those of a binary outcome or a count have other slopes wherever the outcome
is more common, as in a case-control study, although the slopes of the logit or the log rate may be the same.
"""

from dataclasses import dataclass

import numpy as np

from causalstats.data import Rows
from causalstats.environments.coco.changes import Change, ratio
from causalstats.environments.coco.evidence import slope_changes
from causalstats.environments.coco.scatter import Scatter, variables
from causalstats.environments.task import Task
from causalstats.likelihoods import Likelihood, maximise
from causalstats.solvers.sums import sums_by

_SEPARATED = 0.05  # The share of an environment's information that is left once a term all but separates its outcome.
_WORSE = 1.1  # In squared error.


def unsettled_on_link(
    task: Task, scatter: Scatter, members: np.ndarray, suspects: np.ndarray, vectors: np.ndarray, inflation: np.ndarray
) -> np.ndarray:
    """For each suspect, what ``Corrections.family`` holds. ``vectors`` (4, q, suspects) are its ``Pairs``.

    It is infinite where the link has no say: if the term all but separates the outcome in a good part of the data, so
    that the likelihood is flat, or if the linear regression on it fits clearly better.
    """
    design, terms, rows = task.design, task.terms, task.design.rows
    values, within, outputs = variables(design.basis, rows), scatter.pooled_within[0], scatter.outputs

    def fit(members: np.ndarray) -> _Fit | None:
        return _Fit.of(design.likelihood, rows, values[:, task.varying(terms.columns(members))])

    without, found = fit(members), np.full(len(suspects), np.inf)
    for at, term in enumerate(suspects):
        if without is None or (with_it := fit(members | (np.arange(len(terms)) == term))) is None:
            continue
        pair, (outcome, left) = values @ vectors[[3, 1], :, at].T, vectors[:2, :, at]
        linear = outcome @ within @ outcome - ratio((outcome @ within @ left) ** 2, left @ within @ left)
        missed = (values[:, -outputs:] - with_it.mean[:, -outputs:]) @ (outcome + vectors[2, :, at])[-outputs:]
        if rows.weights_at() @ missed**2 > _WORSE * linear:
            continue
        along = pair[:, 1] * rows.weights_at() @ without.residual
        along /= max(np.linalg.norm(along), 1e-300)
        before, after = without.information(along), with_it.information(along)
        if before[after < _SEPARATED * before].sum() < before.sum() / 4:
            direct, other, _ = with_it.changes(pair, along, inflation[at])
            alone = without.changes(pair, along, inflation[at])[2]
            found[at] = (direct.cost * (1 - direct.steady) + other.beyond(alone) * (1 - other.steady)).item()
    return found


@dataclass(frozen=True, eq=False)
class _Fit:
    """The rows' derivatives at a fit with a level for each environment. ``along`` combines the linear predictors."""

    rows: Rows
    mean: np.ndarray
    residual: np.ndarray
    curvature: np.ndarray

    @classmethod
    def of(cls, likelihood: Likelihood, rows: Rows, exog: np.ndarray) -> "_Fit | None":
        groups = rows.sample.astype(np.intp)
        found = maximise(likelihood, exog, rows.endog, rows.weights_at(), rows.offset, groups=groups)
        if not found.converged:
            return None
        eta = exog @ found.coefficients.T + found.levels[groups] + (0 if rows.offset is None else rows.offset[:, None])
        own, mean = found.likelihood, found.likelihood.mean(eta).reshape(len(eta), -1)
        return cls(rows, mean, own.residual(eta, rows.endog), own.curvature(eta, rows.endog))

    def information(self, along: np.ndarray) -> np.ndarray:
        return self._sums(np.ones(len(self.rows)), self.curvature @ along @ along)

    def changes(self, pair: np.ndarray, along: np.ndarray, least: float) -> tuple[Change, Change, Change]:
        """Score tests for the slope on a term, for that on its fit from the others, and for the latter alone."""
        residual, curvature = self.residual @ along, np.maximum(self.curvature @ along @ along, 0.0)
        information = self.information(along)[:, None]
        pair = pair - ratio(self._sums(pair, curvature), information)[self.rows.sample]
        products = self._sums(pair[:, [0, 0, 1]] * pair[:, [0, 1, 1]], curvature).T[..., None]
        # The pair has a sum of squares of 1, and what is far below a row's share of that is rounding.
        products *= products[[0, 0, 2]] > 1e-12 * information.sum() / self.rows.nobs
        scores = self._sums(pair, residual).T[..., None]
        dispersion = ratio(self.rows.squared_weights_at() @ (residual * pair[:, 1]) ** 2, products[2].sum())
        dispersion = np.maximum(dispersion, least)
        alone = Change.among(ratio(scores[0], products[0]), products[0] / dispersion)
        return *slope_changes(products[0], products[1], products[2], scores, dispersion), alone

    def _sums(self, values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return sums_by(self.rows.sample, values, int(self.rows.sample.max()) + 1, self.rows.weights_at() * factors)
