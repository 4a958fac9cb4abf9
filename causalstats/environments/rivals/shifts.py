"""The Causal Dantzig, and the covariance of such closed forms in the environments' cross-products."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from causalstats.data import Rows
from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.task import Task
from causalstats.exceptions import IdentificationError
from causalstats.inference.covariance import equations_sandwich
from causalstats.inference.scores import Point

Influence = Callable[[Rows, np.ndarray, np.ndarray], np.ndarray]
"""From some rows, and their columns and residuals about their environments' means, a vector for each."""
_WEAK = 10.0  # The rule of thumb for the strength of instruments.


@dataclass(frozen=True)
class Dantzig(Estimator):
    """Make the mean product of each column with the residual the same in every environment, by least squares."""

    least_squares_only: ClassVar[bool] = True

    def estimate(self, task: Task) -> Estimate:
        design, intercept, width = task.design, task.design.basis.intercept, task.width
        totals = design.moments.weight
        shares, means = totals / totals.sum(), design.grams / np.maximum(totals, 1e-300)[:, None, None]
        pooled = np.tensordot(shares, means, 1)
        slopes = np.flatnonzero(np.arange(width) != intercept)
        # The columns are centred, so an intercept is 0 and its own condition only asks for equal mean residuals.
        differences = (means - pooled)[:, :-1] * np.isin(np.arange(width), slopes)[:, None]
        normal = np.einsum("e,eij,eik->jk", shares, differences, differences, optimize=True)
        if not len(slopes) or np.linalg.eigvalsh(normal[np.ix_(slopes, slopes)])[0] < 1e-13:
            raise IdentificationError(
                "The Causal Dantzig needs every column to vary differently between environments, and here some "
                "combination has exactly the same moments in all. Drop it, or use CoCo."
            )
        inverse = np.zeros((width, width))
        inverse[np.ix_(slopes, slopes)] = np.linalg.inv(normal[np.ix_(slopes, slopes)])
        coefficients, transforms = inverse @ normal[:-1, -1], inverse @ differences[:, :, :-1].mT / totals.sum()
        if intercept is not None:
            transforms[:, intercept, intercept] = 1 / totals.sum()
        if _strength(task, means[:, slopes[:, None], slopes], shares) < _WEAK:
            warning = (
                "The environments barely differ in some combination of the columns, so the Causal Dantzig is not "
                "identified: its coefficients may be far off, and have no errors. It needs every column disturbed."
            )
            return Estimate(np.arange(width), coefficients[None], guarantee="No interval is given.", warning=warning)
        covariance, df = shift_covariance(task, coefficients, 1.0, transforms)
        guarantee = (
            "Intervals are for the effects, if the environments only add noise of their own to the columns and leave "
            f"the outcome's alone, and assume {task.noise_assumed('normal columns and noise')}."
        )
        return Estimate(np.arange(width), coefficients[None], covariance, df, guarantee)


def _strength(task: Task, means: np.ndarray, shares: np.ndarray) -> float:
    """Cragg and Donald's statistic for the combination of columns whose moments differ least, per condition."""
    whiten = np.linalg.inv(np.linalg.cholesky(np.tensordot(shares, means, 1) + 1e-14 * np.eye(means.shape[-1])))
    differences = whiten @ means @ whiten.T - np.eye(len(whiten))
    least = np.linalg.eigvalsh(np.tensordot(shares, differences @ differences, 1))[0]
    conditions = (np.count_nonzero(shares) - 2) * len(whiten) + 1
    return float(task.design.nobs * least / 2 / max(conditions, 1))


def shift_covariance(
    task: Task, coefficients: np.ndarray, gamma: float, transforms: np.ndarray, more: Influence | None = None
) -> tuple[np.ndarray, float]:
    """The variance of the sum over environments of a transform times ``X'r + (gamma - 1) n mean(x) mean(r)``.

    The residual is correlated with the columns and has its own mean in each environment, so sigma^2 X'X is not the
    variance even for normal data; Isserlis' theorem gives that. ``more`` adds to each row's part in the sum.
    """
    design, totals = task.design, np.maximum(task.design.moments.weight, 1e-300)
    roots = design.roots / np.sqrt(totals)[:, None, None]
    columns, residuals = roots[:, :, :-1], roots[:, :, -1] - roots[:, :, :-1] @ coefficients
    centres, offsets = columns[:, 0], residuals[:, 0]
    products = np.einsum("eri,er->ei", columns[:, 1:], residuals[:, 1:])
    if task.cov_type == "nonrobust" and more is None:
        noise, scatter = np.sum(residuals[:, 1:] ** 2, axis=1)[:, None, None], columns[:, 1:].mT @ columns[:, 1:]
        mixed = offsets[:, None, None] * centres[:, :, None] * products[:, None, :]
        of_means = noise * centres[:, :, None] * centres[:, None, :] + offsets[:, None, None] ** 2 * scatter
        row = noise * scatter + products[:, :, None] * products[:, None, :] + gamma**2 * (of_means + mixed + mixed.mT)
        sums = row * (totals**2 / np.maximum(design.samples.counts - 1, 1))[:, None, None]
        return np.sum(transforms @ sums @ transforms.mT, axis=0), np.inf
    point = Point(
        np.arange(task.width),
        coefficients[None],
        influence=partial(_influence, centres, offsets, products, gamma, more),
    )
    return equations_sandwich(design, point, task.cov_type, transforms)


def _influence(
    centres: np.ndarray,
    offsets: np.ndarray,
    products: np.ndarray,
    gamma: float,
    more: Influence | None,
    rows: Rows,
    exog: np.ndarray,
    residual: np.ndarray,
) -> np.ndarray:
    centre, offset = centres.take(rows.sample, axis=0), offsets.take(rows.sample)[:, None]
    exog, residual = exog - centre, residual - offset
    own = exog * (residual + gamma * offset)
    own += np.multiply(centre, gamma * residual, out=centre)
    own -= products.take(rows.sample, axis=0)
    return own if more is None else np.add(own, more(rows, exog, residual), out=own)
