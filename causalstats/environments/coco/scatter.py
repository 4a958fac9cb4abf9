"""Each environment's means and cross-products, which are all that the selection reads of most terms."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from causalstats.data import Basis, Design, Rows
from causalstats.data.moments import Moments
from causalstats.inference.blocks import Block


@dataclass(frozen=True, eq=False)
class Scatter:
    """Summaries of q variables in E environments, for each of R replicates. The fit itself is one replicate.

    The variables are those of ``variables``: the design's standardised columns first, and the outcome last.

    Attributes
    ----------
    within : (R, E, q, q) weighted cross-products about each environment's means
    means : (R, E, q)
    sizes, masses : (R, E) the number of observations, and their total weight
    outputs : the number of variables that hold the outcome
    """

    within: np.ndarray
    means: np.ndarray
    sizes: np.ndarray
    masses: np.ndarray
    outputs: int = 1

    @classmethod
    def of(cls, design: Design) -> Scatter:
        masses = design.moments.weight
        if _in_basis(design):
            roots, means = design.roots[:, 1:], design.roots[:, 0] / np.sqrt(np.maximum(masses, 1e-300))[:, None]
        else:
            moments = design.reduce(partial(_moments, design.basis, len(masses)), Moments.merge)
            roots, means = moments.root, moments.mean
        return cls(
            (roots.mT @ roots)[None],
            means[None],
            design.samples.counts[None],
            masses[None],
            design.likelihood.variable_count,
        )

    @classmethod
    def of_block(cls, block: Block) -> Scatter:
        population, design = block.population, block.population.design
        if not _in_basis(design):
            values = variables(design.basis, population.rows)
            block = replace(block, population=replace(population, standardised=values))
        masses, means = block.means()
        within = block.grams() - (masses[..., None] * means)[..., :, None] * means[..., None, :]
        return cls(within, means, block.sizes(), masses, design.likelihood.variable_count)

    def __len__(self) -> int:
        return len(self.within)

    def take(self, replicates: np.ndarray | slice) -> Scatter:
        """Some replicates, in ascending order. A single replicate serves any number of sets."""
        if len(self) == 1 or len(self.sizes[replicates]) == len(self):
            return self
        within, means, sizes, masses = (own[replicates] for own in (self.within, self.means, self.sizes, self.masses))
        return Scatter(within, means, sizes, masses, self.outputs)

    @cached_property
    def shares(self) -> np.ndarray:
        """(R, E): each environment's share of the weight."""
        return self.masses / self.masses.sum(axis=1, keepdims=True)

    @cached_property
    def between(self) -> np.ndarray:
        """(R, E, q): each environment's means less the overall ones, times the root of its weight."""
        overall = np.einsum("re,req->rq", self.shares, self.means)
        return np.sqrt(self.masses)[..., None] * (self.means - overall[:, None])

    @cached_property
    def pooled_within(self) -> np.ndarray:
        """(R, q, q): the cross-products of a regression with a level for each environment."""
        return self.within.sum(axis=1)

    @cached_property
    def total(self) -> np.ndarray:
        """(R, q, q): those of a regression with one level."""
        return self.pooled_within + self.between.mT @ self.between


def variables(basis: Basis, rows: Rows) -> np.ndarray:
    """(rows, q): the standardised columns, any offset, and the outcome, or several numbers that stand for it."""
    return np.hstack([basis.standardise(rows), _last_variables(basis, rows)])


def combined(basis: Basis, rows: Rows, vectors: np.ndarray) -> np.ndarray:
    """``variables(basis, rows) @ vectors``, without building them."""
    width = len(basis.kept)
    return basis.standardise(rows) @ vectors[:width] + _last_variables(basis, rows) @ vectors[width:]


def _in_basis(design: Design) -> bool:
    """Whether the variables are just the basis' columns and outcome."""
    likelihood = design.likelihood
    plain = likelihood.variable_count == 1 and not likelihood.censored
    return likelihood.least_squares or (plain and not design.layout.offsets)


def _moments(basis: Basis, count: int, rows: Rows) -> Moments:
    values = variables(basis, rows)
    return Moments.of(replace(rows, exog=values[:, :-1], endog=values[:, -1]), count)


def _last_variables(basis: Basis, rows: Rows) -> np.ndarray:
    likelihood = basis.likelihood
    assert likelihood is not None
    y = basis.outcome(rows) if likelihood.least_squares else rows.outcome(likelihood)
    offset = () if rows.offset is None else (rows.offset[:, None],)
    return np.hstack(
        [*offset, likelihood.variables(y, basis.outcome_size, 0.0 if rows.offset is None else rows.offset)]
    )
