"""Anchor regression, in which the part of the residual that the anchors explain counts ``gamma`` times."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import autograd.numpy as anp
import numpy as np
from scipy.linalg import lapack

from causalstats.data import Design, Rows
from causalstats.data.moments import Moments, triangle
from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.risks import Risks
from causalstats.environments.rivals.shifts import shift_covariance
from causalstats.environments.task import Task
from causalstats.exceptions import OptionError, non_negative
from causalstats.inference.regression import regress

_SPANNED = 1e-7  # The share of an anchor's spread that the environments and the other anchors may leave, and span it.


@dataclass(frozen=True)
class Anchor(Estimator):
    """Minimise the summed loss plus ``(gamma - 1) / 2`` times the squares of the residuals' fit on the anchors."""

    gamma: float = 4.0

    def estimate(self, task: Task) -> Estimate:
        gamma, design = non_negative("gamma", self.gamma), task.design
        estimate = partial(Estimate, np.arange(task.width), settings={"gamma": gamma}, residuals_are_noise=False)
        guarantee = (
            "Intervals are for the anchor regression's coefficients in these environments, which need not be effects, "
            "and assume {}."
        )
        if gamma == 1:
            fit, assumed = regress(design, task.cov_type), task.noise_assumed("noise that is constant over all rows")
            return estimate(
                fit.coefficients, fit.covariance, fit.df, guarantee.format(assumed), likelihood=fit.likelihood
            )
        anchors = _Anchors.of(design) if design.anchored else None
        if not design.likelihood.least_squares:
            risks = Risks.of(design, pooled=True)
            return estimate(_on_scores(design, risks, anchors, gamma), likelihood=risks.likelihood)
        assumed = task.noise_assumed("normal columns and noise" if anchors is None else "no more")
        return estimate(*_least_squares(task, anchors, gamma), guarantee.format(assumed))


@dataclass(frozen=True, eq=False)
class _Anchors:
    """The anchors beside the environments, as m orthonormal columns with a mean of 0 in each environment.

    Attributes
    ----------
    moments, whiten : of the anchors and then the design's columns and outcome; and (anchors, m) to the m columns
    roots : (environments, rows, m + k + 1) with the cross-products of those and the standardised ``[exog, endog]``
    """

    moments: Moments
    whiten: np.ndarray
    roots: np.ndarray

    @classmethod
    def of(cls, design: Design) -> Self:
        moments = design.reduce(partial(_moments, len(design.samples)), Moments.merge)
        count = moments.origin.shape[1] - len(design.layout.names) - 1
        own, spread = moments.root[..., :count], np.linalg.norm(moments.pooled()[1][:, :count], axis=0)
        spread = np.where(spread > 0, spread, np.inf)
        _, lengths, axes = np.linalg.svd(triangle(np.concatenate(own) / spread))
        whiten = axes[lengths > _SPANNED].T / lengths[lengths > _SPANNED] / spread[:, None]
        others = moments.root[..., np.append(count + design.basis.kept, -1)] / design.basis.scale
        return cls(moments, whiten, np.concatenate([own @ whiten, others], axis=2))

    def at(self, rows: Rows) -> np.ndarray:
        """(rows, m)"""
        origin, shift = (
            own[:, : len(self.whiten)].take(rows.sample, 0) for own in (self.moments.origin, self.moments.shift)
        )
        return (rows.anchors - origin - shift) @ self.whiten


def _moments(samples: int, rows: Rows) -> Moments:
    assert rows.anchors is not None
    return Moments.of(replace(rows, exog=np.hstack([rows.anchors, rows.exog])), samples)


def _least_squares(task: Task, anchors: _Anchors | None, gamma: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The coefficients, their covariance and its degrees of freedom."""
    gamma, design = max(gamma, 1e-8), task.design  # At 0 the intercept needs the limit.
    means, within, more = design.roots[:, 0], design.roots[:, 1:].reshape(-1, task.width + 1), None
    if anchors is not None:
        own, within = np.split(np.concatenate(anchors.roots), [anchors.whiten.shape[1]], axis=1)
        explained = own.T @ within
        within = within + (np.sqrt(gamma) - 1) * own @ explained
    factor = triangle(np.vstack([np.sqrt(gamma) * means, within]))
    inverse_root = lapack.dtrtri(factor[:-1, :-1])[0]
    coefficients = inverse_root @ factor[:-1, -1]
    if anchors is not None:
        slopes = np.column_stack([explained[:, :-1], explained @ np.append(-coefficients, 1)])
        own, exog, endog = np.split(anchors.roots, [len(slopes), -1], axis=2)
        sums = _products(slopes, own, exog, endog - exog @ coefficients[:, None]).sum(axis=1)
        more = partial(_influence, anchors, slopes, sums / np.maximum(design.moments.weight, 1e-300)[:, None], gamma)
    transforms = (inverse_root @ inverse_root.T)[None].repeat(len(means), axis=0)
    return coefficients[None], *shift_covariance(task, coefficients, gamma, transforms, more)


def _influence(
    anchors: _Anchors,
    slopes: np.ndarray,
    centres: np.ndarray,
    gamma: float,
    rows: Rows,
    exog: np.ndarray,
    residual: np.ndarray,
) -> np.ndarray:
    return (gamma - 1) * (_products(slopes, anchors.at(rows), exog, residual) - centres.take(rows.sample, axis=0))


def _products(slopes: np.ndarray, anchors: np.ndarray, exog: np.ndarray, residual: np.ndarray) -> np.ndarray:
    """Each row's part in ``X' P r``, allowing for its part in the projection P on the anchors.

    ``slopes`` (m, k + 1) are those of the columns and then of the residual on the anchors.
    """
    explained = anchors @ slopes[:, -1:]
    return exog * explained + (anchors * (residual - explained)) @ slopes[:, :-1]


def _on_scores(design: Design, risks: Risks, anchors: _Anchors | None, gamma: float) -> np.ndarray:
    """(1, k): the minimum that is reached from the pooled fit through growing values of gamma."""
    if gamma < 1:
        raise OptionError(f"With family={design.likelihood.name!r}, gamma must be 1 or more.")
    rows, totals = design.rows, design.moments.weight[design.moments.weight > 0]
    weighted = np.zeros((len(rows), 0)) if anchors is None else anchors.at(rows) * rows.weights_at()[:, None]
    total = totals.sum() * risks.unit

    def objective(weight: float, coefficients: Any) -> Any:
        residuals = risks.slopes(coefficients)[:, 0]
        sums = risks.means(residuals) * total / len(totals)
        explained = anp.sum(sums**2 / totals) + anp.sum(anp.dot(residuals, weighted) ** 2)
        return anp.mean(risks.values(coefficients)) + (weight - 1) / 2 * explained / total

    coefficients = risks.start
    for weight in [*10.0 ** np.arange(1, np.log10(gamma)), gamma]:
        coefficients = risks.minimise(partial(objective, weight), coefficients, 1e-10 * weight)
    return coefficients
