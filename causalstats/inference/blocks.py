"""The rows that a bootstrap draws from, and a block of replicates of them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalstats.data import Design, Rows
from causalstats.inference.covariance import CLUSTERED, POWERS, sandwich, small_sample, summed_squares
from causalstats.inference.leverage import inflation
from causalstats.solvers.sums import weighted_products

_SMALL_STRATUM = 10


@dataclass(frozen=True, eq=False)
class Population:
    """Rows in an order that does not depend on the caller's, grouped by sample.

    Attributes
    ----------
    rows : without frequencies, which a block's counts include
    standardised : (rows, k + 1) the kept columns and the outcome
    frequencies : (rows,) or None
    """

    design: Design
    rows: Rows
    standardised: np.ndarray
    frequencies: np.ndarray | None = None

    @classmethod
    def of(cls, design: Design, rows: Rows) -> Population:
        design.refuse_changed()
        values = np.column_stack([design.basis.standardise(rows), design.basis.outcome(rows)])
        rank = np.lexsort((design.moments.mean[:, -1], design.samples.counts)).argsort()
        key = np.round(np.arcsinh(values).sum(axis=1) + np.e * values[:, -1], 7)
        order = np.argsort(key, kind="stable")
        order = order[np.argsort(rank.astype(np.int16)[rows.sample[order]], kind="stable")]
        rows = rows.take(order)
        if rows.clusters is not None:
            rows = replace(rows, clusters=pd.factorize(rows.clusters)[0])
        return cls(design, replace(rows, frequencies=None), values[order], rows.frequencies)

    def mirrored(self, fitted: np.ndarray) -> Population:
        """Each row followed by its image with the opposite residual, about standardised fitted values (rows,)."""
        twice, basis = np.repeat(np.arange(len(self.rows)), 2), self.design.basis
        values = self.standardised[twice]
        values[1::2, -1] = 2 * fitted - values[::2, -1]
        rows = replace(self.rows.take(twice), endog=values[:, -1] * basis.scale[-1] + basis.centre[-1])
        return Population(self.design, rows, values, None if self.frequencies is None else self.frequencies[twice])

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each sample's rows are."""
        starts = np.flatnonzero(np.diff(self.rows.sample.astype(int), prepend=-1)).tolist()
        ends = [*starts[1:], len(self.rows)]
        return {int(self.rows.sample[start]): slice(start, end) for start, end in zip(starts, ends, strict=True)}

    def sums(self, factors: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Each sample's sums of ``factors`` (replicates, rows), or of their products with ``values`` (rows, q)."""
        shape = (len(factors), len(self.design.samples))
        if values is None:
            sums = np.zeros(shape)
            sums[:, list(self.spans)] = np.add.reduceat(factors, [own.start for own in self.spans.values()], axis=1)
            return sums
        sums = np.zeros((*shape, values.shape[1]))
        for sample, span in self.spans.items():
            sums[:, sample] = factors[:, span] @ values[span]
        return sums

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
    """Several replicates: how many observations each row stands for or, for the wild bootstrap, each row's new outcome.

    Attributes
    ----------
    counts, outcomes : (replicates, rows) in the population's order; one of them is None. Outcomes are standardised.
        A wild bootstrap of a table of counts has counts, on a population that holds each row with both signs.
    copies : (replicates, rows) how often each row's cluster was drawn, if clusters were
    wild : whether the columns are those of the fit, and only the residuals' signs are new
    """

    population: Population
    counts: np.ndarray | None = None
    outcomes: np.ndarray | None = None
    copies: np.ndarray | None = None
    wild: bool = False
    _summaries: dict[str, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.counts if self.counts is not None else self.outcomes)  # type: ignore[arg-type]

    def take(self, replicates: np.ndarray) -> Block:
        """Some replicates, in ascending order, with the summaries that are known of them."""
        if len(replicates) == len(self):
            return self
        arrays = (self.counts, self.outcomes, self.copies)
        counts, outcomes, copies = (None if own is None else own[replicates] for own in arrays)
        taken = replace(self, counts=counts, outcomes=outcomes, copies=copies)
        taken._summaries.update({name: own[replicates] for name, own in self._summaries.items()})
        return taken

    def sizes(self) -> np.ndarray:
        """(replicates, samples): the number of observations."""
        if self.counts is None:
            return np.tile(self.population.design.samples.counts.astype(float), (len(self), 1))
        if "sizes" not in self._summaries:
            self._summaries["sizes"] = self.population.sums(self.counts)
        return self._summaries["sizes"]

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's total weight (replicates, samples), and its weighted means (replicates, samples, k + 1)."""
        if "means" not in self._summaries:
            population, rows = self.population, self.population.rows
            weights = rows.weights_at()[None] if self.counts is None else self.counts
            if self.counts is not None and rows.weighted:
                weights = weights * rows.weights_at()
            masses, sums = population.sums(weights), population.sums(weights, population.standardised)
            if self.outcomes is not None:
                masses, sums = (own.repeat(len(self), axis=0) for own in (masses, sums))
                sums[..., -1] = population.sums(self.outcomes * weights)
            self._summaries.update(masses=masses, means=sums / np.where(masses > 0, masses, 1.0)[..., None])
        return self._summaries["masses"], self._summaries["means"]

    def grams(self) -> np.ndarray:
        """(replicates, samples, k + 1, k + 1): what ``Design.grams`` would be, in the original basis."""
        if "grams" not in self._summaries:
            width = self.population.standardised.shape[1]
            grams = np.zeros((len(self), len(self.population.design.samples), width, width))
            for sample, span in self.population.spans.items():
                grams[:, sample] = self.gram(span)
            self._summaries["grams"] = grams
        return self._summaries["grams"]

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

    def residuals(self, exog: np.ndarray, coefficients: np.ndarray, index: slice = slice(None)) -> np.ndarray:
        """(replicates, rows) of least squares, for the standardised columns of some rows and (replicates, k)."""
        outcomes = self.population.standardised[index, -1] if self.outcomes is None else self.outcomes[:, index]
        return outcomes - coefficients @ exog.T

    def sandwich(
        self,
        cov_type: str,
        bread: np.ndarray,
        exog: np.ndarray,
        residuals: np.ndarray,
        index: slice = slice(None),
        factors: np.ndarray | float = 1.0,
        curvatures: np.ndarray | None = None,
    ) -> np.ndarray:
        """(replicates, k, k): ``regress``'s robust covariance on some rows, but "cluster" for CR2.

        Parameters
        ----------
        bread : (replicates, k, k) the inverse Hessian
        exog, residuals : (rows, k) and (replicates, rows), not weighted
        factors : (replicates, rows) or (rows,), weights beside the rows' own, such as one for each sample
        curvatures : (replicates, rows) those of a likelihood, not weighted; None for least squares
        """
        rows, clustered = self.population.rows, cov_type in CLUSTERED
        counts = np.ones_like(residuals) if self.counts is None else self.counts[:, index]
        weights = rows.weights_at(index) * factors
        residuals = residuals * weights
        if power := POWERS.get(cov_type):
            leverages = weights * np.stack([np.einsum("nk,nk->n", exog @ own, exog) for own in bread])
            residuals *= inflation(leverages if curvatures is None else leverages * np.maximum(curvatures, 0), power)
        clusters = rows.clusters[index] if clustered and rows.clusters is not None else None
        copies = None if self.copies is None else self.copies[:, index]
        squares, units = summed_squares(exog, residuals, counts, clusters, copies)
        kind = "cluster" if clustered else cov_type
        factor = small_sample(kind, counts.sum(axis=1), exog.shape[1], units, least_squares=curvatures is None)
        return sandwich(bread, squares * np.reshape(factor, (-1, 1, 1)))

    def design(self, replicate: int) -> Design:
        """One replicate as a design. A cluster that is drawn twice counts as two, and a table of counts stays one."""
        design, rows = self.population.design, self.population.rows
        if self.counts is None:
            assert self.outcomes is not None
            endog = self.outcomes[replicate] * design.basis.scale[-1] + design.basis.centre[-1]
            return design.with_rows(replace(rows, endog=endog))
        counts, table = self.counts[replicate], self.population.frequencies is not None
        if self.copies is not None:
            repeats = self.copies[replicate].astype(np.intp)
        else:
            repeats = (counts > 0 if table else counts).astype(np.intp)
        picks = np.repeat(np.arange(len(rows)), repeats)
        drawn = replace(rows.take(picks), frequencies=counts[picks] / repeats[picks] if table else None)
        if drawn.clusters is not None and self.copies is not None:
            copy = np.arange(len(drawn)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
            drawn = replace(drawn, clusters=drawn.clusters + copy * len(rows))
        return design.with_rows(drawn)
