"""Effects that vary between environments."""

from dataclasses import dataclass, replace

import numpy as np

from causalstats.data import Basis
from causalstats.environments.coco.changes import Change
from causalstats.solvers.algebra import ratio

_LEVEL = 0.025  # A false alarm costs much with few environments, and a miss leaves statsmodels' interval.
_STEPS = 20


@dataclass(frozen=True, eq=False)
class Spread:
    """For each of s coefficients; 0, 0 and infinity unless the environments differ beyond chance.

    Attributes
    ----------
    deviation : the standard deviation of the true effects
    added : what drawing the environments adds to the variance of the regression's average of them
    df : one less than the number of environments that bear on that deviation
    explained : the sums of Cochran's statistics and of their df, over the effects that vary
    """

    deviation: np.ndarray
    added: np.ndarray
    df: np.ndarray
    explained: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(
        cls, scores: np.ndarray, curvatures: np.ndarray, bread: np.ndarray, weights: np.ndarray, variances: np.ndarray
    ) -> Spread:
        """From the derivatives along the columns of the inverse Hessian, and each environment's weight (E,).

        A coefficient's error is then the weighted sum of the environments' scores, so it is an average of their own
        errors, with shares in proportion to their curvatures. No environment needs to determine a whole regression.
        ``variances`` (E, s) are the scores' over the curvatures.
        """
        scores, curvatures = scores / bread.diagonal(), curvatures / bread.diagonal() ** 2
        precisions, shares = ratio(curvatures, variances), weights[:, None] * curvatures * bread.diagonal()
        errors, between = ratio(scores, curvatures), np.zeros(len(bread))
        change, relative = Change.among(errors, precisions), precisions
        for _ in range(_STEPS * bool((varies := change.pvalue < _LEVEL).any())):
            # Fisher's scoring of the restricted likelihood, which an environment with a few events cannot sway.
            total = relative.sum(axis=0)
            gaps, squares = errors - ratio(np.sum(relative * errors, axis=0), total), np.sum(relative**2, axis=0)
            slope = np.sum((relative * gaps) ** 2, axis=0) - total + ratio(squares, total)
            information = squares - 2 * ratio(np.sum(relative**3, axis=0), total) + ratio(squares, total) ** 2
            between = np.maximum(between + varies * ratio(slope, information), 0.0)
            relative = precisions / (1 + between * precisions)
        df = np.maximum(ratio(relative.sum(axis=0) ** 2, np.sum(relative**2, axis=0)) - 1, 1.0)
        added, explained = (
            between * np.sum(shares**2, axis=0),
            (change.statistic @ (between > 0), change.df @ (between > 0)),
        )
        return cls(np.sqrt(between), added, np.where(between > 0, df, np.inf), explained)

    @classmethod
    def none(cls, size: int) -> Spread:
        return cls(np.zeros(size), np.zeros(size), np.full(size, np.inf))

    def in_units(self, basis: Basis, columns: np.ndarray) -> Spread:
        """From the standardised coefficients of some columns to those of all the layout's."""
        found = Spread.none(basis.outputs * len(basis.matrix))
        at = (len(basis.matrix) * np.arange(basis.outputs)[:, None] + basis.kept[columns]).ravel()
        units = np.tile(np.abs(basis.scale[-1] / basis.scale[columns]), basis.outputs)
        found.deviation[at], found.added[at], found.df[at] = units * self.deviation, units**2 * self.added, self.df
        return replace(found, explained=self.explained)
