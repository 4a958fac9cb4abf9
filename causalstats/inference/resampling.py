"""Bootstrap replicates of a design. The resampler knows no model: an estimator comes in as a ``Refit``."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController

from causalstats.data import Design, Rows
from causalstats.exceptions import CausalStatsError, DataError, OptionError, choose
from causalstats.inference.blocks import Block, Population
from causalstats.progress import long_call, tick
from causalstats.solvers.locks import LOCK

Statistics = dict[str, np.ndarray]
KINDS = ("pairs", "cluster", "wild")
_BLOCK_CELLS = 2**21  # Replicates times rows held at once.


@dataclass(frozen=True, eq=False)
class Refit:
    """An estimator with the user's options, ready to run on other rows.

    Its statistics are arrays by name, among them ``params`` and ``bse`` in the caller's units. Those whose names start
    with either are set to NaN for the coefficients that a replicate cannot estimate.
    """

    design: Design

    @property
    def shortcuts(self) -> tuple[str, ...]:
        """A sentence for each way in which a replicate does less than the fit did. The summary prints them."""
        return ()

    def one(self, design: Design) -> Statistics:
        """The whole fit on one replicate. A ``CausalStatsError`` counts as a failed replicate."""
        raise NotImplementedError

    def batch(self, block: Block) -> Statistics | None:
        """A whole block at once, if there is a quicker way. A replicate with NaN ``params`` is redone by ``one``."""
        return None

    def population(self) -> Rows:
        """The rows to draw from."""
        return self.design.rows

    def fitted(self) -> np.ndarray:
        """(samples, k): the standardised coefficients around which the wild bootstrap flips each sample's residuals."""
        raise NotImplementedError


def resample(
    refit: Refit, kind: str, reps: int, seed: int, n_jobs: int, progress: bool
) -> tuple[Statistics, dict[str, int]]:
    """The statistics of the replicates that succeeded, and the number that failed for each reason.

    Each block of replicates has its own stream of random numbers, so the draws do not depend on ``n_jobs``.
    """
    design = refit.design
    if choose("kind", kind, KINDS) == "cluster" and not design.samples.clustered:
        raise OptionError("kind='cluster' needs a fit with clusters; pass clusters= to the model.")
    if kind == "wild" and design.samples.two_way:
        raise OptionError("The wild bootstrap cannot keep the dependence of two-way clusters; use kind='cluster'.")
    if kind == "wild" and not design.likelihood.least_squares:
        raise OptionError("The wild bootstrap needs a Gaussian outcome; use kind='pairs' or 'cluster'.")
    population = Population.of(refit.design, refit.population())
    size = _block_size(population)
    sizes = [min(size, reps - start) for start in range(0, reps, size)]
    streams = np.random.SeedSequence(seed).spawn(len(sizes))
    # One task for a few blocks, so that a worker is not sent the rows for every handful of replicates.
    per_task = max(len(sizes) // 64, 1)
    jobs = list(zip(sizes, streams, strict=True))
    tasks = [jobs[at : at + per_task] for at in range(0, len(jobs), per_task)]
    done: list[Statistics] = []
    failures: Counter[str] = Counter()
    with long_call("bootstrap", reps, "rep", progress) as bar, bar.tallies(len(tasks), n_jobs != 1) as tallies:
        calls = (delayed(_run)(refit, population, kind, task, tallies[at : at + 1]) for at, task in enumerate(tasks))
        for at, (statistics, failed) in enumerate(Parallel(n_jobs=n_jobs, return_as="generator")(calls)):
            done += statistics
            failures += failed
            tallies[at] = sum(size for size, _ in tasks[at])  # A worker on another machine had a copy.
    return _joined(done), dict(failures)


def independent_units(rows: Rows, kind: str) -> int:
    """The number of observations that a bootstrap draws, or of clusters; of two ways, that with the fewer."""
    ways = [own for own in (rows.clusters, rows.second_clusters) if own is not None and kind != "pairs"]
    return min((len(pd.unique(own)) for own in ways), default=rows.nobs)


def jackknife(refit: Refit, groups: int = 100) -> Statistics:
    """The statistics with each of up to ``groups`` groups of rows, or of clusters, left out in turn."""
    population = Population.of(refit.design, refit.population())
    rng, clusters, frequencies = np.random.default_rng(0), population.rows.clusters, population.frequencies
    if clusters is None and frequencies is not None:
        kept = _without_each_group(frequencies, int(min(groups, frequencies.sum())), rng)
    else:
        units = np.arange(len(population.rows)) if clusters is None else clusters
        # The population is sorted, so groups must be drawn at random to be like each other only by chance.
        group, counts = (rng.permutation(units.max() + 1) % groups)[units], 1.0 if frequencies is None else frequencies
        kept = ((group != number) * counts for number in range(group.max() + 1))
    done: list[Statistics] = []
    with long_call("jackknife"):
        while some := list(islice(kept, _block_size(population))):
            done += _fit_block(refit, Block(population, np.array(some)), Counter())
    return _joined(done)


def _without_each_group(frequencies: np.ndarray, groups: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Deal the observations of a table of counts into groups at random, and give the counts without each."""
    left = frequencies.astype(np.int64)
    for remaining in range(groups, 0, -1):
        dealt = rng.binomial(left, 1 / remaining)
        left -= dealt
        yield frequencies - dealt


def _block_size(population: Population) -> int:
    rows, width = population.standardised.shape
    return int(np.clip(_BLOCK_CELLS // max(rows, len(population.design.samples) * width**2), 1, 250))


def _run(
    refit: Refit, population: Population, kind: str, jobs: list[tuple[int, np.random.SeedSequence]], tally: np.ndarray
) -> tuple[list[Statistics], Counter[str]]:
    done: list[Statistics] = []
    failures: Counter[str] = Counter()
    tally = np.require(tally, requirements="W")
    blocks = (_draw(refit, population, kind, size, np.random.default_rng(stream)) for size, stream in jobs)
    # The last digits of a matrix product depend on the number of threads, which differs between joblib's workers.
    with LOCK, _thread_pools().limit(limits=1):
        for item in (item for block in blocks for item in _fit_block(refit, block, failures)):
            done.append(item)
            tally += len(item["params"])
    return done, failures


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _draw(refit: Refit, population: Population, kind: str, size: int, rng: np.random.Generator) -> Block:
    rows, frequencies = population.rows, population.frequencies
    if kind == "wild":
        return _flip(refit, population, size, rng)
    if kind == "pairs":
        counts = np.empty((size, len(rows)))
        for span in population.spans.values():
            if frequencies is None:
                _fill_counts(counts[:, span], rng)
            else:
                total = frequencies[span].sum()
                counts[:, span] = rng.multinomial(int(total), frequencies[span] / total, size)
        return Block(population, counts)
    assert rows.clusters is not None
    counts = np.empty((size, rows.clusters.max() + 1))
    for members in population.strata:
        counts[:, members] = _fill_counts(np.empty((size, len(members))), rng)
    copies = counts[:, rows.clusters]
    if rows.second_clusters is not None:  # Owen's (2007) pigeonhole bootstrap.
        second, labels = pd.factorize(rows.second_clusters)
        copies *= _fill_counts(np.empty((size, len(labels))), rng)[:, second]
    return Block(population, copies if frequencies is None else copies * frequencies, copies=copies)


def _flip(refit: Refit, population: Population, size: int, rng: np.random.Generator) -> Block:
    """The wild bootstrap. In a table of counts without clusters, each observation has a sign of its own."""
    rows, frequencies = population.rows, population.frequencies
    kept: np.ndarray
    fitted = np.einsum("nk,nk->n", population.standardised[:, :-1], refit.fitted()[rows.sample])
    if frequencies is not None and rows.clusters is None:
        kept = rng.binomial(frequencies.astype(np.int64), 0.5, (size, len(rows)))
    else:
        units = np.arange(len(rows)) if rows.clusters is None else rows.clusters
        kept = rng.integers(0, 2, (size, units.max() + 1), dtype=np.int8)[:, units]
        if frequencies is None:
            outcomes = fitted + (2.0 * kept - 1) * (population.standardised[:, -1] - fitted)
            return Block(population, outcomes=outcomes, wild=True)
        kept = kept * frequencies
    counts = np.stack([kept, frequencies - kept], axis=2).reshape(size, -1)
    return Block(population.mirrored(fitted), counts, wild=True)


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
    try:
        batch = refit.batch(block)
    except np.linalg.LinAlgError:  # One singular replicate stops a whole batch.
        batch = None
    redo = np.ones(len(block), dtype=bool) if batch is None else np.isnan(batch["params"].sum(axis=1))
    if batch is not None and not redo.any():
        yield batch
        return
    for replicate in range(len(block)):
        if batch is not None and not redo[replicate]:
            yield {name: values[replicate : replicate + 1] for name, values in batch.items()}
            continue
        tick()
        try:
            design = block.design(replicate)
            statistics = refit.one(design)
        except (CausalStatsError, np.linalg.LinAlgError) as error:
            failures[type(error).__name__ if isinstance(error, CausalStatsError) else "IdentificationError"] += 1
            continue
        original = refit.design.basis
        lost = design.basis.aliased & (
            ~original.aliased | ~np.isin(np.arange(len(original.aliased)), design.basis.kept)
        )
        lost &= np.isin(np.arange(len(lost)), original.kept)
        outputs = design.layout.outputs
        lost = np.tile(np.pad(lost, (0, len(statistics["params"]) // outputs - len(lost))), outputs)
        yield {
            name: (np.where(lost, np.nan, values) if name.startswith(("params", "bse")) else np.asarray(values))[None]
            for name, values in statistics.items()
        }


def _joined(pieces: list[Statistics]) -> Statistics:
    if sum(len(piece["params"]) for piece in pieces) < 2:
        raise DataError("Nearly every replicate failed: the samples are too small for a bootstrap of this model.")
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
