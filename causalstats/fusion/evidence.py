"""What two sources say about the same coefficients. Every weight and interval is a function of this alone.

Arrays have a leading replicate axis, of length 1 for an ordinary fit. The experiment estimates k standardised
coefficients ``a``, and the observational sample q combinations of them, ``L a``, with a bias.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from causalstats.fusion.algebra import diagonal, invert, outer, ratio, submatrix, times
from causalstats.inference.hypothesis import TestResult

_ROUNDING = 1e-28  # The variance of a standardised coefficient after a perfect fit.


@dataclass(frozen=True, eq=False)
class Estimate:
    """One source's fit.

    Attributes
    ----------
    coefficients : (replicates, size)
    covariance : (replicates, size, size) of the type that the user asked for
    bread : (replicates, size, size) the inverse Hessian, which reflects the covariates and not the noise
    rows : the number of rows, or 0 if it is unknown
    support : the degrees of freedom of a sandwich covariance; infinite for any other
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    rows: float
    support: float = np.inf

    def steadied(self) -> "Estimate":
        """Shrink a sandwich towards the shape of its bread. A weight would mistake its noise for precision."""
        if np.isinf(self.support):
            return self
        size = self.coefficients.shape[-1]
        scale = (invert(self.bread) * self.covariance).sum(axis=(1, 2), keepdims=True) / size
        share = min(2 * size / (size + self.support), 1.0)
        return replace(self, covariance=(1 - share) * self.covariance + share * scale * self.bread)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two fits and the relation between them.

    Attributes
    ----------
    link : (q, k) L
    expected : (replicates, q) what the experiment says that the observational coefficients should be
    columns : (q,) the position in the layout of each observational coefficient
    units : (q, q) from those coefficients to the caller's units
    intercept : its position among them, or None
    link_noise : (q, q) the variance that ``expected`` has beyond that of ``L a``
    overlap : (k, q) the covariance between the two fits
    """

    experiment: Estimate
    observational: Estimate
    link: np.ndarray
    expected: np.ndarray
    columns: np.ndarray
    units: np.ndarray
    intercept: int | None
    link_noise: np.ndarray | float = 0.0
    overlap: np.ndarray | None = None

    def steadied(self) -> "Pair":
        return replace(self, experiment=self.experiment.steadied(), observational=self.observational.steadied())


@dataclass(frozen=True, eq=False)
class Contrast:
    """The experiment's estimate, and its difference ``d`` from the observational one.

    The difference is for columns that have unit variance in the observational sample, with the intercept at their mean.

    Attributes
    ----------
    estimate, covariance : (replicates, k) and (replicates, k, k): a and V
    difference, variance : (replicates, q) and (replicates, q, q): d and S
    cross : (replicates, k, q) G, which is minus the covariance of a and d
    link : (replicates, q, k) L
    face_value : (replicates, k, q) the gain that puts the observational estimates in place of the experiment's, and
        refits the rest by the experiment's own loss
    intercept : its position in d, or None
    """

    estimate: np.ndarray
    covariance: np.ndarray
    difference: np.ndarray
    variance: np.ndarray
    cross: np.ndarray
    link: np.ndarray
    face_value: np.ndarray
    intercept: int | None

    @cached_property
    def precision(self) -> np.ndarray:
        return invert(self.variance)

    @property
    def slopes(self) -> np.ndarray:
        """The positions in d other than the intercept's, unless that is all there is."""
        every = np.arange(self.difference.shape[1])
        return every if self.intercept is None or len(every) == 1 else np.delete(every, self.intercept)

    def covariance_with(self, gain: np.ndarray) -> np.ndarray:
        """The covariance of ``a + gain @ d``, for a gain that is fixed."""
        shared = gain @ self.cross.mT
        return self.covariance - shared - shared.mT + gain @ self.variance @ gain.mT


@dataclass(frozen=True, eq=False)
class Evidence:
    """A contrast, and what the weights need to know about the covariates.

    Attributes
    ----------
    columns, units : as in ``Pair``, for the coordinates of d; ``units`` is (replicates, q, q)
    bread, observational_bread : the sources' inverse Hessians, in the coordinates of a and of d
    rows : the number of observational rows, or 0 if it is unknown
    """

    contrast: Contrast
    columns: np.ndarray
    units: np.ndarray
    bread: np.ndarray
    observational_bread: np.ndarray
    rows: float

    @classmethod
    def of(cls, pair: Pair, ignored: tuple[int, ...] = ()) -> "Evidence":
        """Compare the sources, without the observational coefficients of the ``ignored`` columns."""
        experiment, other = pair.experiment, pair.observational
        used = np.flatnonzero(~np.isin(pair.columns, ignored))
        scaling = _own_scale(invert(other.bread), pair.intercept)
        units = submatrix(pair.units @ np.linalg.inv(scaling), used)
        scaling = scaling[:, used]
        link = scaling @ pair.link
        overlap = np.zeros_like(link.mT) if pair.overlap is None else pair.overlap @ scaling.mT
        cross = experiment.covariance @ link.mT - overlap
        variance = link @ cross - (link @ overlap).mT + scaling @ (other.covariance + pair.link_noise) @ scaling.mT
        variance = (variance + variance.mT) / 2 + _ROUNDING * np.eye(len(used))
        difference = times(scaling, other.coefficients - pair.expected)
        intercept = used.tolist().index(pair.intercept) if pair.intercept in used.tolist() else None
        shared = experiment.bread @ link.mT
        face_value = np.linalg.inv(link) if link.shape[1] == link.shape[2] else shared @ invert(link @ shared)
        contrast = Contrast(
            experiment.coefficients, experiment.covariance, difference, variance, cross, link, face_value, intercept
        )
        bread = scaling @ other.bread @ scaling.mT
        return cls(contrast, pair.columns[used], units, experiment.bread, bread, other.rows)


def conflict_test(contrast: Contrast, dfs: tuple[float, float], sandwich: bool) -> TestResult:
    """Wald's test of no bias. The p-value allows for the error in S, by Satterthwaite's rule on the two ``dfs``."""
    size, precision, link = contrast.difference.shape[1], contrast.precision[0], contrast.link[0]
    if sandwich and min(dfs) < size:
        return TestResult.unavailable(f"unavailable: a source has too few clusters to compare {size} coefficients")
    statistic = max(float(contrast.difference[0] @ precision @ contrast.difference[0]), 0.0)
    share = min(float(np.sum(precision * (link @ contrast.covariance[0] @ link.T))) / size, 1.0)
    noise = share**2 / dfs[0] + (1 - share) ** 2 / dfs[1]
    if noise == 0:
        return TestResult.chi2(statistic, size)
    if sandwich:
        return TestResult(statistic, size, sandwich_pvalue(statistic, size, 1 / noise))
    return TestResult(statistic, size, float(special.fdtrc(size, 1 / noise, statistic / size)))


def sandwich_pvalue(statistic: float, size: int, df: float) -> float:
    """Hotelling's law for a Wald statistic on a sandwich covariance, which a chi-squared law rejects far too often.

    Scores have heavier tails than normal draws, so only half of the spare degrees of freedom are counted.
    """
    spare = (df - size) / 2 + 1
    return float(special.fdtrc(size, spare, statistic / size * spare / (spare + size - 1))) if df >= size else np.nan


def _own_scale(information: np.ndarray, intercept: int | None) -> np.ndarray:
    """The map from coefficients to those of columns standardised by their own cross-products."""
    size = information.shape[-1]
    if intercept is None:
        squares = diagonal(information)
        return np.sqrt(ratio(squares, squares.mean(axis=1, keepdims=True)))[:, :, None] * np.eye(size)
    moments = information / information[:, intercept, intercept][:, None, None]
    means = moments[:, intercept]
    scaling = np.sqrt(np.maximum(diagonal(moments - outer(means)), 1e-30))[:, :, None] * np.eye(size)
    scaling[:, intercept] = means
    return scaling
