"""Bootstrap replicates of a design. The resampler knows no model: an estimator comes in as a ``Refit``."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

from causalstats.data import Design, Rows
from causalstats.data.moments import Moments
from causalstats.exceptions import CausalStatsError, DataError, OptionError, choose
from causalstats.solvers.locks import LOCK

Statistics = dict[str, np.ndarray]
KINDS = ("pairs", "cluster", "wild")
_BLOCK_CELLS = 2**21  # Replicates times rows held at once.
_SMALL_STRATUM = 10


@dataclass(frozen=True, eq=False)
class Refit:
    """An estimator with the user's options, ready to run on other rows.

    Its statistics are arrays by name, among them ``params`` and ``bse`` in the caller's units. Those whose names start
    with either are set to NaN for the coefficients that a replicate cannot estimate.
    """

    design: Design

    def one(self, design: Design) -> Statistics:
        """The whole fit on one replicate. A ``CausalStatsError`` counts as a failed replicate."""
        raise NotImplementedError

    def batch(self, block: "Block") -> Statistics | None:
        """A whole block at once, if there is a quicker way. A replicate with NaN ``params`` is redone by ``one``."""
        return None

    def population(self) -> Rows:
        """The rows to draw from."""
        return self.design.rows

    def fitted(self) -> np.ndarray:
        """(samples, k): the standardised coefficients around which the wild bootstrap flips each sample's residuals."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Population:
    """Rows in an order that does not depend on the caller's, grouped by sample."""

    design: Design
    rows: Rows
    standardised: np.ndarray

    @classmethod
    def of(cls, refit: Refit) -> "Population":
        design, rows = refit.design, refit.population()
        if not np.allclose(
            Moments.of(design.rows, len(design.samples)).mean, design.moments.mean, 1e-9, 1e-9 * _spread(design)
        ):
            raise DataError("The data were changed in place after the fit; fit the model again before a bootstrap.")
        values = np.column_stack([design.basis.standardise(rows), design.basis.outcome(rows)])
        rank = np.lexsort((design.moments.mean[:, -1], design.samples.counts)).argsort()
        key = np.round(np.arcsinh(values).sum(axis=1) + np.e * values[:, -1], 7)
        order = np.argsort(key, kind="stable")
        order = order[np.argsort(rank.astype(np.int16)[rows.sample[order]], kind="stable")]
        rows = rows.take(order)
        if rows.clusters is not None:
            rows = replace(rows, clusters=pd.factorize(rows.clusters)[0])
        return cls(design, rows, values[order])

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each sample's rows are."""
        starts = np.flatnonzero(np.diff(self.rows.sample.astype(int), prepend=-1)).tolist()
        ends = [*starts[1:], len(self.rows)]
        return {int(self.rows.sample[start]): slice(start, end) for start, end in zip(starts, ends, strict=True)}

    @cached_property
    def strata(self) -> list[np.ndarray]:
        """The clusters that are drawn together: each sample's own, and one pool for the rest.

        The pool holds the clusters that span samples, and those of samples with too few to vary properly.
        """
        samples = pd.Series(self.rows.sample).groupby(self.rows.clusters).agg(["min", "max"]).to_numpy()
        home = np.where(samples[:, 0] == samples[:, 1], samples[:, 0], -1).astype(int)
        if self.design.samples.kind == "environment":
            home[np.bincount(home + 1)[home + 1] < _SMALL_STRATUM] = -1
        return [np.flatnonzero(home == label) for label in pd.unique(home)]


@dataclass(frozen=True, eq=False)
class Block:
    """Several replicates: how often each row is drawn or, for the wild bootstrap, each row's new outcome.

    Attributes
    ----------
    counts, outcomes : (replicates, rows) in the population's order; one of them is None. Outcomes are standardised.
    """

    population: Population
    counts: np.ndarray | None = None
    outcomes: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.counts if self.counts is not None else self.outcomes)  # type: ignore[arg-type]

    def take(self, replicates: np.ndarray) -> "Block":
        arrays = (self.counts, self.outcomes)
        return Block(self.population, *(None if own is None else own[replicates] for own in arrays))

    def sizes(self) -> np.ndarray:
        """(replicates, samples): the number of rows."""
        sizes = np.tile(self.population.design.samples.counts.astype(float), (len(self), 1))
        for sample, span in self.population.spans.items() if self.counts is not None else ():
            sizes[:, sample] = self.counts[:, span].sum(axis=1)  # type: ignore[index]
        return sizes

    def grams(self) -> np.ndarray:
        """(replicates, samples, k + 1, k + 1): what ``Design.grams`` would be, in the original basis."""
        width = self.population.standardised.shape[1]
        grams = np.zeros((len(self), len(self.population.design.samples), width, width))
        for sample, span in self.population.spans.items():
            grams[:, sample] = self.gram(span)
        return grams

    def gram(self, index: slice | np.ndarray) -> np.ndarray:
        """(replicates, k + 1, k + 1): the weighted cross-products of some of the population's rows."""
        values, weights = self.population.standardised[index], self.population.rows.weights_at(index)
        if self.counts is not None:
            return weighted_products(self.counts[:, index], values * np.sqrt(weights)[:, None])
        assert self.outcomes is not None
        weighted, outcomes = values * weights[:, None], self.outcomes[:, index]
        grams = np.tile(weighted.T @ values, (len(self), 1, 1))
        grams[:, -1] = grams[:, :, -1] = outcomes @ weighted
        grams[:, -1, -1] = outcomes**2 @ weights
        return grams

    def design(self, replicate: int) -> Design:
        """One replicate as a design. A cluster that is drawn twice counts as two."""
        design, rows = self.population.design, self.population.rows
        if self.counts is None:
            assert self.outcomes is not None
            endog = self.outcomes[replicate] * design.basis.scale[-1] + design.basis.centre[-1]
            return design.with_rows(replace(rows, endog=endog))
        counts = self.counts[replicate].astype(np.intp)
        drawn = rows.take(np.repeat(np.arange(len(rows)), counts))
        if drawn.clusters is not None:
            copy = np.arange(len(drawn)) - np.repeat(np.cumsum(counts) - counts, counts)
            drawn = replace(drawn, clusters=drawn.clusters + copy * len(rows))
        return design.with_rows(drawn)


def weighted_products(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """``values.T @ diag(c) @ values`` for each row c of ``counts``, in bounded memory."""
    rows, width = values.shape
    if len(counts) < width / 2:
        return np.stack([(scaled := values[own > 0] * np.sqrt(own[own > 0])[:, None]).T @ scaled for own in counts])
    left, right = np.triu_indices(width)
    packed, step = np.zeros((len(counts), len(left))), max(2**17 // max(len(left), 1), 64)
    for start in range(0, rows, step):
        columns = values[start : start + step].T
        packed += counts[:, start : start + step] @ (columns[left] * columns[right]).T
    products = np.empty((len(counts), width, width))
    products[:, left, right] = products[:, right, left] = packed
    return products


def resample(
    refit: Refit, kind: str, reps: int, seed: int, n_jobs: int, progress: bool
) -> tuple[Statistics, dict[str, int]]:
    """The statistics of the replicates that succeeded, and the number that failed for each reason.

    Each block of replicates has its own stream of random numbers, so the draws do not depend on ``n_jobs``.
    """
    design = refit.design
    if choose("kind", kind, KINDS) == "cluster" and not design.samples.clustered:
        raise OptionError("kind='cluster' needs a fit with clusters; pass clusters= to the model.")
    if kind == "wild" and not design.likelihood.least_squares:
        raise OptionError("The wild bootstrap needs a Gaussian outcome; use kind='pairs' or 'cluster'.")
    population = Population.of(refit)
    size = _block_size(population)
    sizes = [min(size, reps - start) for start in range(0, reps, size)]
    streams = np.random.SeedSequence(seed).spawn(len(sizes))
    # One task for a few blocks, so that a worker is not sent the rows for every handful of replicates.
    per_task = max(len(sizes) // 64, 1)
    jobs = list(zip(sizes, streams, strict=True))
    tasks = (delayed(_run)(refit, population, kind, jobs[at : at + per_task]) for at in range(0, len(jobs), per_task))
    done: list[Statistics] = []
    failures: Counter[str] = Counter()
    with tqdm(total=reps, desc="bootstrap", delay=2, leave=False, disable=not progress) as bar:
        for statistics, failed in Parallel(n_jobs=n_jobs, return_as="generator")(tasks):
            done += statistics
            failures += failed
            bar.update(sum(len(item["params"]) for item in statistics) + failed.total())
    return _joined(done), dict(failures)


def jackknife(refit: Refit, groups: int = 100) -> Statistics:
    """The statistics with each of up to ``groups`` groups of rows, or of clusters, left out in turn."""
    population = Population.of(refit)
    units = np.arange(len(population.rows)) if population.rows.clusters is None else population.rows.clusters
    # The population is sorted, so groups must be drawn at random to be like each other only by chance.
    group = (np.random.default_rng(0).permutation(units.max() + 1) % groups)[units]
    numbers = np.arange(group.max() + 1)
    pieces = np.array_split(numbers, -(-len(numbers) // _block_size(population)))
    blocks = (Block(population, (group != own[:, None]).astype(float)) for own in pieces)
    return _joined([item for block in blocks for item in _fit_block(refit, block, Counter())])


def _spread(design: Design) -> np.ndarray:
    return np.linalg.norm(design.moments.root, axis=(0, 1)) / np.sqrt(design.moments.weight.sum())


def _block_size(population: Population) -> int:
    rows, width = population.standardised.shape
    return int(np.clip(_BLOCK_CELLS // max(rows, len(population.design.samples) * width**2), 1, 250))


def _run(
    refit: Refit, population: Population, kind: str, jobs: list[tuple[int, np.random.SeedSequence]]
) -> tuple[list[Statistics], Counter[str]]:
    failures: Counter[str] = Counter()
    blocks = (_draw(refit, population, kind, size, np.random.default_rng(stream)) for size, stream in jobs)
    # The last digits of a matrix product depend on the number of threads, which differs between joblib's workers.
    with LOCK, _thread_pools().limit(limits=1):
        return [item for block in blocks for item in _fit_block(refit, block, failures)], failures


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _draw(refit: Refit, population: Population, kind: str, size: int, rng: np.random.Generator) -> Block:
    rows = population.rows
    if kind == "wild":
        units = np.arange(len(rows)) if rows.clusters is None else rows.clusters
        signs = (2.0 * rng.integers(0, 2, (size, units.max() + 1), dtype=np.int8) - 1)[:, units]
        exog, endog = population.standardised[:, :-1], population.standardised[:, -1]
        fitted = np.einsum("nk,nk->n", exog, refit.fitted()[rows.sample])
        return Block(population, outcomes=fitted + signs * (endog - fitted))
    if kind == "pairs":
        counts = np.empty((size, len(rows)))
        for span in population.spans.values():
            _fill_counts(counts[:, span], rng)
        return Block(population, counts)
    assert rows.clusters is not None
    counts = np.empty((size, rows.clusters.max() + 1))
    for members in population.strata:
        counts[:, members] = _fill_counts(np.empty((size, len(members))), rng)
    return Block(population, counts[:, rows.clusters])


def _fill_counts(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill each row with the counts of as many draws, with replacement, as it has entries."""
    replicates, units = counts.shape
    step = max(2**14 // units, 1)
    for start in range(0, replicates, step):
        part = counts[start : start + step]
        draws = rng.integers(0, units, part.shape)
        if len(part) > 1:
            draws += np.arange(len(part))[:, None] * units
        part[:] = np.bincount(draws.ravel(), minlength=part.size).reshape(part.shape)
    return counts


def _fit_block(refit: Refit, block: Block, failures: Counter[str]) -> Iterator[Statistics]:
    """The statistics of a block's successful replicates, in order."""
    batch = refit.batch(block)
    redo = np.ones(len(block), dtype=bool) if batch is None else np.isnan(batch["params"].sum(axis=1))
    if batch is not None and not redo.any():
        yield batch
        return
    for replicate in range(len(block)):
        if batch is not None and not redo[replicate]:
            yield {name: values[replicate : replicate + 1] for name, values in batch.items()}
            continue
        try:
            design = block.design(replicate)
            statistics = refit.one(design)
        except (CausalStatsError, np.linalg.LinAlgError) as error:
            failures[type(error).__name__] += 1
            continue
        original = refit.design.basis
        lost = design.basis.aliased & (
            ~original.aliased | ~np.isin(np.arange(len(original.aliased)), design.basis.kept)
        )
        lost = np.tile(lost & np.isin(np.arange(len(lost)), original.kept), design.layout.outputs)
        yield {
            name: (np.where(lost, np.nan, values) if name.startswith(("params", "bse")) else np.asarray(values))[None]
            for name, values in statistics.items()
        }


def _joined(pieces: list[Statistics]) -> Statistics:
    if sum(len(piece["params"]) for piece in pieces) < 2:
        raise DataError("Nearly every replicate failed: the samples are too small for a bootstrap of this model.")
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
