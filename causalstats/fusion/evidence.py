"""What the sources say about the same coefficients. Every weight and interval is a function of this alone.

Arrays have a leading replicate axis, of length 1 for an ordinary fit. The experiment estimates k standardised
coefficients ``a``. An external source estimates q combinations of them, ``L a``, with a bias.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from causalstats.data import Basis
from causalstats.fusion.folds import Folds
from causalstats.likelihoods.survival import RiskSets
from causalstats.solvers.algebra import block_diagonal, diagonal, invert, outer, pseudo_inverse, ratio, submatrix, times

ROUNDING = 1e-28  # The variance of a standardised coefficient after a perfect fit.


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
    df : the degrees of freedom of its t statistics
    baseline : the sums behind its baseline hazard, if it has one
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    bread: np.ndarray
    rows: float
    support: float = np.inf
    df: float = np.inf
    baseline: RiskSets | None = None

    @property
    def dispersion(self) -> np.ndarray:
        """(replicates, 1, 1): the mean ratio of the covariance to the bread."""
        return (invert(self.bread) * self.covariance).sum(axis=(1, 2), keepdims=True) / self.coefficients.shape[-1]

    def steadied(self) -> Self:
        """Shrink a sandwich towards the shape of its bread. A weight would mistake its noise for precision."""
        if np.isinf(self.support):
            return self
        size = self.coefficients.shape[-1]
        share = min(2 * size / (size + self.support), 1.0)
        return replace(self, covariance=(1 - share) * self.covariance + share * self.dispersion * self.bread)


@dataclass(frozen=True, eq=False, kw_only=True)
class External(Estimate):
    """An external source's fit, whose ``coefficients`` are its difference from what the experiment expects of it.

    They are for columns that have unit variance in this source, with the intercept at their mean.

    Attributes
    ----------
    link : (replicates, q, k) L
    columns : (q,) the position in the layout of each coefficient
    units : (replicates, q, q) from these coefficients to the caller's units
    intercept : its position among them, or None
    overlap : (replicates, k, q) the covariance of the experiment's estimate and this one, or None
    """

    link: np.ndarray
    columns: np.ndarray
    units: np.ndarray
    intercept: int | None
    overlap: np.ndarray | None

    @classmethod
    def of(
        cls,
        difference: Estimate,
        link: np.ndarray,
        columns: np.ndarray,
        basis: Basis,
        ignored: Sequence[int] = (),
        overlap: np.ndarray | None = None,
    ) -> Self:
        """From a difference on some of the basis' ``columns``, without the coefficients of the ``ignored`` ones."""
        used, positions = np.flatnonzero(~np.isin(basis.kept[columns], ignored)), columns.tolist()
        intercept = positions.index(basis.intercept) if basis.intercept in positions else None
        scaling = _own_scale(invert(difference.bread), intercept)
        units = submatrix(basis.matrix[basis.kept[columns]][:, columns] @ np.linalg.inv(scaling), used)
        scaling = scaling[:, used]
        return cls(
            times(scaling, difference.coefficients),
            scaling @ difference.covariance @ scaling.mT,
            scaling @ difference.bread @ scaling.mT,
            difference.rows,
            difference.support,
            difference.df,
            link=scaling @ link,
            columns=basis.kept[columns[used]],
            units=units,
            intercept=used.tolist().index(intercept) if intercept in used.tolist() else None,
            overlap=None if overlap is None else overlap @ scaling.mT,
        )


@dataclass(frozen=True, eq=False)
class Comparison:
    """The experiment's estimate, and the differences ``d`` of all external sources from it, one after the other.

    Attributes
    ----------
    estimate, covariance : (replicates, k) and (replicates, k, k): a and V
    difference, variance : (replicates, q) and (replicates, q, q): d and S
    cross : (replicates, k, q) G, which is minus the covariance of a and d
    intercepts : their positions in d
    """

    estimate: np.ndarray
    covariance: np.ndarray
    difference: np.ndarray
    variance: np.ndarray
    cross: np.ndarray
    intercepts: tuple[int, ...]

    @cached_property
    def precision(self) -> np.ndarray:
        return invert(self.variance)

    @property
    def slopes(self) -> np.ndarray:
        """The positions in d other than the intercepts', unless they are all there is."""
        every = np.arange(self.difference.shape[1])
        return every if len(every) == len(self.intercepts) else np.delete(every, self.intercepts)

    @property
    def if_unbiased(self) -> np.ndarray:
        """(replicates, k): the best estimate if no source is biased."""
        return self.estimate + times(self.cross @ self.precision, self.difference)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The experiment, and each external source beside it.

    Attributes
    ----------
    names : those of the layout's columns, for messages
    folds : the experiment's loss fold by fold, if there are rows
    pooled : one regression on all rows, if there are rows and every source records every column
    """

    experiment: Estimate
    sources: tuple[External, ...]
    basis: Basis
    names: tuple[str, ...] = ()
    folds: Callable[[], Folds] | None = None
    pooled: Callable[[], Estimate] | None = None

    @cached_property
    def spans(self) -> list[slice]:
        """Where each source is in the difference."""
        sizes = [len(source.columns) for source in self.sources]
        return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]

    @cached_property
    def columns(self) -> np.ndarray:
        return np.concatenate([source.columns for source in self.sources])

    @cached_property
    def link(self) -> np.ndarray:
        return np.concatenate([source.link for source in self.sources], axis=1)

    @cached_property
    def units(self) -> np.ndarray:
        return block_diagonal([source.units for source in self.sources])

    @cached_property
    def comparison(self) -> Comparison:
        # Only a single source may overlap with the experiment.
        experiment, link, overlap = self.experiment, self.link, self.sources[0].overlap
        cross = experiment.covariance @ link.mT - (0.0 if overlap is None else overlap)
        variance = link @ cross + self._noise - (0.0 if overlap is None else (link @ overlap).mT)
        variance = (variance + variance.mT) / 2 + ROUNDING * np.eye(link.shape[1])
        difference = np.concatenate([source.coefficients for source in self.sources], axis=1)
        places = zip(self.spans, self.sources, strict=True)
        intercepts = tuple(span.start + source.intercept for span, source in places if source.intercept is not None)
        return Comparison(experiment.coefficients, experiment.covariance, difference, variance, cross, intercepts)

    @cached_property
    def face_value(self) -> np.ndarray:
        """(replicates, k, q): the gain that puts the external estimates in place of the experiment's, pooling those
        that estimate the same thing, and refits the rest by the experiment's own loss.
        """
        link, bread = self.link, self.experiment.bread
        if len(self.sources) > 1:
            root = np.linalg.cholesky(bread)
            weighted = (link @ root).mT @ block_diagonal([invert(source.bread) for source in self.sources])
            return root @ pseudo_inverse(weighted @ link @ root)[0] @ weighted
        shared = bread @ link.mT
        return np.linalg.inv(link) if link.shape[1] == link.shape[2] else shared @ invert(link @ shared)

    def sampling_covariance(self, gain: np.ndarray, pull: np.ndarray) -> np.ndarray:
        """The covariance of ``(I - pull) a`` plus ``gain`` times the external estimates, for fixed matrices."""
        keep = np.eye(pull.shape[-1]) - pull
        covariance = keep @ self.experiment.covariance @ keep.mT + gain @ self._noise @ gain.mT
        if (overlap := self.sources[0].overlap) is None:
            return covariance
        shared = keep @ overlap @ gain.mT
        return covariance + shared + shared.mT

    def steadied(self) -> Self:
        if all(np.isinf(own.support) for own in (self.experiment, *self.sources)):
            return self
        sources = tuple(source.steadied() for source in self.sources)
        return replace(self, experiment=self.experiment.steadied(), sources=sources)

    @cached_property
    def _noise(self) -> np.ndarray:
        return block_diagonal([source.covariance for source in self.sources])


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
