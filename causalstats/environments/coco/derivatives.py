"""Each environment's derivatives at a fit, as far as its level and the spread of the slopes need them."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from causalstats.data import Basis, Design, Rows
from causalstats.inference.points import Contributions, Point
from causalstats.likelihoods import Likelihood
from causalstats.solvers.sums import inverse_roots, sums_by


@dataclass(frozen=True, eq=False)
class Derivatives:
    """In the environment's level, and along s directions in the coefficients. Weights for environments are left out.

    Attributes
    ----------
    residuals, information : (E, outputs) and (E, outputs, outputs), the level's score and curvature
    scores, curvatures : (E, s) those of each direction
    cross : (E, outputs, s) the curvature between the level and each direction
    """

    residuals: np.ndarray
    information: np.ndarray
    scores: np.ndarray
    curvatures: np.ndarray
    cross: np.ndarray

    @classmethod
    def at(cls, design: Design, point: Point, directions: np.ndarray) -> Derivatives:
        """``directions`` is (outputs * k, s)."""
        if not design.likelihood.least_squares:
            point = replace(point, likelihood=(point.likelihood or design.likelihood).scoring)
            summarise = partial(_of_rows, design.basis, design.likelihood, len(design.samples), point, directions)
            return design.reduce(summarise, Derivatives.__add__)
        roots, masses = design.roots, design.moments.weight
        exog, ones = roots[:, :, point.columns], np.sqrt(masses)[:, None]
        residuals = roots[:, :, -1] - exog @ point.coefficients[0]
        if point.levels is not None:  # The first row of each root holds the means.
            exog[:, 0] = residuals[:, 0] = 0.0
        along = exog @ directions
        scores, curvatures = np.einsum("er,ers->es", residuals, along), np.einsum("ers,ers->es", along, along)
        return cls(ones * residuals[:, :1], masses[:, None, None], scores, curvatures, ones[..., None] * along[:, :1])

    def __add__(self, other: Derivatives) -> Derivatives:
        return Derivatives(*(getattr(self, own.name) + getattr(other, own.name) for own in fields(self)))

    @cached_property
    def whitened(self) -> tuple[np.ndarray, np.ndarray]:
        """``residuals`` and ``cross``, in units in which each level's information is 1, or 0 if it has none."""
        roots = inverse_roots(self.information, 1e-12 * self.information.max())
        return (roots @ self.residuals[..., None])[..., 0], roots @ self.cross

    @property
    def within(self) -> tuple[np.ndarray, np.ndarray]:
        """``scores`` and ``curvatures`` if each environment's level is left free."""
        residuals, cross = self.whitened
        curvatures = self.curvatures - np.sum(cross**2, axis=1)
        informed = curvatures > 1e-9 * self.curvatures + 1e-12 * self.curvatures.sum(axis=0)
        return self.scores - np.einsum("ea,eas->es", residuals, cross), curvatures * informed


def residuals(basis: Basis, likelihood: Likelihood, point: Point, rows: Rows) -> np.ndarray:
    """(rows, outputs), not weighted."""
    own = Contributions.of(rows, basis, likelihood, point)
    return own.likelihood.residual(own.eta, own.endog)


def _of_rows(
    basis: Basis, likelihood: Likelihood, count: int, point: Point, directions: np.ndarray, rows: Rows
) -> Derivatives:
    total, centres = None, np.zeros(0) if point.levels is None else point.levels.centres @ directions
    for own in Contributions.pieces(rows, basis, likelihood, point):
        by_sample = partial(sums_by, own.rows.sample, groups=count)
        residual, curvature = own.residual * own.counts[:, None], own.curvature * own.counts[:, None, None]
        if own.eta.shape[1] == 1:
            along, bend = own.exog @ directions, curvature[:, 0, 0]
            scores, cross = by_sample(along, weights=residual[:, 0]), by_sample(along[:, None], weights=bend)
            curvatures = by_sample(along * along, weights=bend)
        else:
            along = (own.exog @ directions.reshape(*point.coefficients.shape, directions.shape[1])).swapaxes(0, 1)
            if point.levels is not None:
                along -= centres[own.rows.sample]
            bent = curvature @ along
            scores, cross = by_sample((residual[:, None] @ along)[:, 0]), by_sample(bent)
            curvatures = by_sample(np.einsum("nas,nas->ns", along, bent))
        found = Derivatives(by_sample(residual), by_sample(curvature), scores, curvatures, cross)
        total = found if total is None else total + found
    if total is None:  # A part without rows.
        outputs, size = likelihood.outputs, directions.shape[1]
        shapes = (outputs,), (outputs, outputs), (size,), (size,), (outputs, size)
        return Derivatives(*(np.zeros((count, *shape)) for shape in shapes))
    return total
