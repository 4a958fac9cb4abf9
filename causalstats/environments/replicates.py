"""How the estimators are repeated on bootstrap replicates: one at a time, or in batches of cross-products."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalstats.data import Design
from causalstats.environments.invariance import pseudo_inverse
from causalstats.environments.judging import Verdict, decide
from causalstats.environments.local_search import search_near
from causalstats.environments.pooling import least_squares
from causalstats.environments.screening import Candidates, Screen
from causalstats.environments.selection import Bench
from causalstats.environments.task import Estimate, Support, Task
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.resampling import Block, Refit, Statistics
from causalstats.solvers.sums import group_sums

_MOST_ENUMERATED_CELLS = 2**16  # Sets times environments in one replicate.
_SHORTLIST = 6


@dataclass(frozen=True, eq=False)
class Repeat(Refit):
    """Any estimator. ``causal`` holds its standardised coefficients (k,), if their residuals are taken as the noise."""

    task: Task
    estimator: Callable[[Task], Estimate]
    causal: np.ndarray | None

    def one(self, design: Design) -> Statistics:
        estimate = self.estimator(replace(self.task, design=design))
        return {"params": estimate.params(design), "bse": np.sqrt(np.abs(estimate.cov_params(design).diagonal()))}

    def fitted(self) -> np.ndarray:
        grams = self.design.grams
        if self.causal is not None:
            return np.tile(self.causal, (len(grams), 1))
        return (pseudo_inverse(grams[:, :-1, :-1])[0] @ grams[:, :-1, -1:])[..., 0]


@dataclass(frozen=True, eq=False)
class RepeatInBatches(Repeat):
    """Pooled least squares on the replicates' cross-products; and the frame of any estimator that needs only those."""

    def batch(self, block: Block) -> Statistics | None:
        grams = block.grams()
        pooled = grams.sum(axis=1)
        # A replicate that lost a level, or that cross-products would fit to few digits, is left to ``one``.
        usable = np.flatnonzero(np.linalg.eigvalsh(pooled)[:, 0] > 1e-8 * self.design.moments.weight.sum())
        params, errors = np.full((2, len(block), len(self.design.layout.names)), np.nan)
        if usable.size:
            if usable.size < len(block):
                block, grams = block.take(usable), grams[usable]
            coefficients, errors[usable] = self._estimates(block, grams)
            params[usable] = self.design.basis.to_params(coefficients[:, None])
        return {"params": params, "bse": errors}

    def _estimates(self, block: Block, grams: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """The standardised coefficients, and the standard errors in the caller's units."""
        coefficients, bread, weights = self._fit(grams, block.sizes(), block.wild)
        loadings = self.design.basis.matrix @ bread
        if self.task.cov_type == "nonrobust":
            variances = np.sum(loadings * self.design.basis.matrix, axis=2)
        else:
            variances = _robust_variances(block, coefficients, loadings, weights, self.task.cov_type in CLUSTERED)
        return coefficients, np.sqrt(np.where(variances > 0, variances, np.nan))

    def _fit(self, grams: np.ndarray, sizes: np.ndarray, wild: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The coefficients, the inverse information, and each environment's inverse noise variance."""
        pooled = grams.sum(axis=1)
        inverse = np.linalg.inv(pooled[:, :-1, :-1])
        coefficients = (inverse @ pooled[:, :-1, -1:])[..., 0]
        squares = pooled[:, -1, -1] - np.sum(coefficients * pooled[:, :-1, -1], axis=1)
        variance = squares / (sizes.sum(axis=1) - self.task.width)
        return coefficients, inverse * variance[:, None, None], np.broadcast_to(1 / variance[:, None], sizes.shape)


@dataclass(frozen=True, eq=False)
class RepeatCoCo(RepeatInBatches):
    """CoCo's search and its weighted fit. How a set's scores vary is measured once, on the original rows.

    Attributes
    ----------
    screen : the last screen of the original fit
    leaders : the chosen set, then others from which a local search starts
    centre : as in ``Bench``
    """

    screen: Screen
    leaders: tuple[Support, ...]
    centre: tuple[Support, np.ndarray] | None
    exhaustive: bool

    @cached_property
    def _bench(self) -> Bench:
        return Bench(self.task)

    def _fit(self, grams: np.ndarray, sizes: np.ndarray, wild: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        task, centring = self.task, Bench(self.task, None if wild else self.centre)

        def judge(support: Support, replicates: np.ndarray) -> Verdict:
            at = np.append(task.columns(support), -1)
            fit = least_squares(grams[replicates][..., at[:, None], at], sizes[replicates])
            return Verdict(task, support, centring.centred(support, fit), lambda: self._bench(support).noise)

        chosen = decide(task, judge, self._candidates(grams), [self.leaders[0]], len(grams), _SHORTLIST)
        coefficients, bread = np.zeros((len(grams), task.width)), np.zeros((len(grams), task.width, task.width))
        weights, groups = np.ones(sizes.shape), defaultdict(list)
        for replicate, support in enumerate(chosen):
            groups[support].append(replicate)
        for support, numbers in groups.items():
            replicates = np.array(numbers)
            fit, columns = judge(support, replicates).fit, task.columns(support)
            coefficients[np.ix_(replicates, columns)], weights[replicates] = fit.coefficients, fit.weights
            bread[np.ix_(replicates, columns, columns)] = np.linalg.inv(fit.hessians.sum(axis=1))
        return coefficients, bread, weights

    def _candidates(self, grams: np.ndarray) -> Candidates:
        screen = replace(self.screen, grams=grams * self.screen.weights[:, None, None])
        if self.exhaustive:
            return screen.every_subset(np.arange(len(self.task.terms)))
        found = [search_near(screen.one(replicate), self.leaders) for replicate in range(len(grams))]
        return Candidates.join([replace(own, replicate=own.replicate + number) for number, own in enumerate(found)])


def quick_to_enumerate(task: Task) -> bool:
    """Whether every replicate can afford an exhaustive search."""
    return (len(task.design.samples) + 1) << len(task.terms) <= _MOST_ENUMERATED_CELLS


def _robust_variances(
    block: Block, coefficients: np.ndarray, loadings: np.ndarray, weights: np.ndarray, clustered: bool
) -> np.ndarray:
    """The sandwich's diagonal in each replicate. A unit that was drawn c times counts as c units."""
    rows, exog = block.population.rows, block.population.standardised[:, :-1]
    outcomes = block.population.standardised[:, -1] if block.outcomes is None else block.outcomes
    scaled = (outcomes - coefficients @ exog.T) * weights[:, rows.sample] * rows.weights_at()
    if block.counts is not None:
        scaled *= np.sqrt(block.counts)
    variances = np.empty(loadings.shape[:2])
    for column in range(loadings.shape[1]):
        influence = (exog @ loadings[:, column].T) * scaled.T
        if clustered and rows.clusters is not None:
            influence = group_sums(rows.clusters, influence)[1]
        variances[:, column] = np.einsum("nb,nb->b", influence, influence)
    return variances
