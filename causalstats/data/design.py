"""A design: the rows of a problem, and the summaries that fits work from."""

import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import limits
from causalstats.data.basis import Basis
from causalstats.data.layout import Layout
from causalstats.data.moments import Moments
from causalstats.data.rows import Rows, in_batches
from causalstats.data.samples import Samples, UsedRows
from causalstats.data.terms import term_name
from causalstats.exceptions import DataError, listed
from causalstats.likelihoods import Likelihood, Maximum
from causalstats.progress import long_call, tick

_SUMMARIES = ("moments", "basis", "roots", "grams", "maxima")


@dataclass(frozen=True, eq=False)
class Design:
    """Rows in one or more parts, in memory or as Dask tasks.

    ``absent`` gives, by sample number, the columns that a source does not record. They hold 0 in its rows.
    ``used`` has one item for each part, or none if the rows are no longer the user's.
    ``anchored`` says that the rows have anchors, and ``remarks`` are for the summary.
    """

    layout: Layout
    samples: Samples
    parts: tuple[Any, ...]
    absent: dict[int, tuple[int, ...]] = field(default_factory=dict)
    used: tuple[Any, ...] = ()
    anchored: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def likelihood(self) -> Likelihood:
        return self.layout.likelihood

    @property
    def nobs(self) -> int:
        return int(self.samples.counts.sum())

    @property
    def in_memory(self) -> bool:
        return all(isinstance(part, Rows) for part in self.parts)

    @property
    def perishable(self) -> bool:
        """Whether the rows are held by a Dask cluster, and so are lost when it closes."""
        return (
            not self.in_memory
            and "distributed" in sys.modules
            and bool(sys.modules["distributed"].futures_of(self.parts))
        )

    @cached_property
    def readable(self) -> bool:
        """Whether the files of a Dask DataFrame were still there when this was first asked."""
        try:
            return self.in_memory or replace(self, parts=self.parts[-1:]).reduce(len, operator.add) >= 0
        except OSError:
            return False

    def reduce[T](self, summarise: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """One pass over the rows: summarise each part, and merge the summaries."""
        tick()
        if self.in_memory:
            return reduce(merge, map(summarise, self.parts))
        import dask

        pending = [dask.delayed(summarise, traverse=False)(part) for part in self.parts]
        while len(pending) > 1:
            pending = [dask.delayed(reduce)(merge, pending[at : at + 4]) for at in range(0, len(pending), 4)]
        with long_call("reading"):
            return pending[0].compute()

    @cached_property
    def rows(self) -> Rows:
        """All rows in memory, for the work that summaries cannot do."""
        if self.in_memory:
            return Rows.stack(self.parts)
        limits.enforce(
            self.nobs * (len(self.layout.names) + 1),
            limits.GATHERED_CELLS,
            "This needs the rows of the Dask DataFrame in memory, but their number times that of the columns",
            "Call .compute() on it, or on a sample of it.",
        )
        return Rows.stack(self.reduce(lambda rows: [rows], operator.add))

    @property
    def index(self) -> pd.Index:
        """The user's label for each of ``rows``, or its position in an array. Sources follow one another."""
        indexes = [own.index[own.kept] for own in self._used] or [pd.RangeIndex(len(self.rows))]
        return indexes[0].append(indexes[1:]) if len(indexes) > 1 else indexes[0]

    @property
    def offset(self) -> np.ndarray | None:
        """What the fitted linear predictor of each of ``rows`` includes beside ``exog @ params``, in every family."""
        if not self.layout.offsets:
            return None
        return np.concatenate([own.offset for own in self._used]) if self.used else self.rows.offset

    @cached_property
    def _used(self) -> tuple[UsedRows, ...]:
        if self.in_memory:
            return self.used
        import dask

        return dask.compute(*self.used, traverse=False)

    def refuse_changed(self) -> None:
        """Raise if the caller's arrays were edited since they were summarised. Call it before reading them later."""
        if not self.in_memory or "moments" not in vars(self):
            return
        moments, found = self.moments, np.zeros((2, len(self.layout.names) + 1))
        centre = moments.weight @ moments.mean / moments.weight.sum()
        for rows in self.parts:
            for factors, sums in zip(
                (rows.weights_at(), rows.weights_at() * (rows.endog - centre[-1])), found, strict=True
            ):
                sums += np.append(np.einsum("n,ni->i", factors, rows.exog), factors @ rows.endog)
        apart = moments.mean - centre
        products = (moments.weight * apart[:, -1]) @ apart + np.einsum("sk,ski->i", moments.root[..., -1], moments.root)
        squares = moments.weight @ moments.mean**2 + np.einsum("ski,ski->i", moments.root, moments.root)
        sizes = np.sqrt(np.outer([moments.weight.sum(), squares[-1]], squares))
        if not np.all(np.abs(found - [moments.weight @ moments.mean, products]) <= 1e-9 * sizes):
            raise DataError("The data were changed in place after the model was built; build and fit it again.")

    def with_rows(self, rows: Rows) -> Design:
        """The same problem on other rows, such as a resample. It finds its own basis."""
        return replace(self, parts=(rows,), used=())._counted()

    def on_basis_of(self, other: Design) -> Design:
        """This design, made to use the standardised columns of the one that its rows came from."""
        vars(self)["basis"] = other.basis
        return self

    def mapped(self, change: Callable[[Rows], Rows]) -> Design:
        """The same problem with each part changed, row for row. Dask's parts stay where they are."""
        return replace(self, parts=tuple(map(self._later(change), self.parts)))

    def where(self, keep: Callable[[Rows], np.ndarray]) -> Design:
        """The same problem on the rows that ``keep`` masks in each part. Dask's parts stay where they are."""

        def kept(rows: Rows) -> Rows:
            return rows.take(keep(rows))

        def kept_labels(rows: Rows, used: UsedRows) -> UsedRows:
            mask = keep(rows)
            return UsedRows(used.index[used.kept], mask, None if used.offset is None else used.offset[mask])

        used = tuple(map(self._later(kept_labels), self.parts, self.used, strict=False))
        return replace(self, parts=tuple(map(self._later(kept), self.parts)), used=used)._counted()

    def clustered_by_group(self) -> Design:
        """The same problem with each group of a grouped binomial as a cluster, unless it has clusters already."""
        if self.samples.groups is None or self.samples.clustered:
            return self
        return self.clustered(lambda rows: rows.groups)

    def clustered(self, clusters: Callable[[Rows], Any]) -> Design:
        """The same problem with these clusters."""
        design = self.mapped(lambda rows: replace(rows, clusters=clusters(rows)))
        return replace(design, samples=replace(self.samples, clustered=True)).with_summaries_of(self)

    def with_summaries_of(self, other: Design) -> Design:
        """This design, with what has been computed of another that has the same observations."""
        vars(self).update({name: own for name, own in vars(other).items() if name in _SUMMARIES})
        return self

    def each_sample(self) -> Iterator[Design]:
        """For each sample, the design with only its rows, on this basis. Dask's parts are gathered if they are few."""
        numbers = np.arange(len(self.samples))
        if self.in_memory or self.nobs * (len(self.layout.names) + 1) <= limits.GATHERED_CELLS:
            order = np.argsort(self.rows.sample, kind="stable")
            places = np.split(order, self.rows.lengths(len(numbers)).cumsum()[:-1])
            designs = (replace(self, parts=(self.rows.take(own),)) for own in places)
        else:
            designs = (self.mapped(lambda rows, own=own: rows.take(rows.sample == own)) for own in numbers)  # type: ignore[misc]
        for number, design in enumerate(designs):
            samples = replace(self.samples, counts=self.samples.counts * (numbers == number))
            yield replace(design, samples=samples, used=()).on_basis_of(self)

    def without(self, sample: int) -> Design:
        """The same problem with one sample fewer. The others' summaries are kept, not computed again."""
        rows, others = self.rows.take(self.rows.sample != sample), np.arange(len(self.samples)) != sample
        rows = replace(rows, sample=rows.sample - (rows.sample > sample))
        design = replace(self, samples=self.samples.take(others), parts=(rows,), used=())
        vars(design)["moments"] = self.moments.take(others)
        return design

    @cached_property
    def moments(self) -> Moments:
        samples, width = len(self.samples), len(self.layout.names) * self.layout.outputs
        limits.enforce(width, limits.COLUMNS, "The number of coefficients", "Use fewer columns.")
        limits.enforce(
            samples * width**2,
            limits.SUMMARY_CELLS,
            "The number of environments times the squared number of coefficients",
            "Merge environments or use fewer columns.",
        )
        return self.reduce(lambda rows: Moments.of(rows, samples), Moments.merge)

    @cached_property
    def basis(self) -> Basis:
        return Basis.of(
            self.moments,
            self.layout,
            lambda: self.reduce(Rows.single_precision, lambda *both: np.max(both, axis=0)) == 1,
        )

    @cached_property
    def roots(self) -> np.ndarray:
        """(samples, columns + 2, k + 1): least squares on these few rows is least squares on the sample."""
        return self._by_sample(lambda roots: roots, len(self.layout.names) + 2)

    @cached_property
    def grams(self) -> np.ndarray:
        """(samples, k + 1, k + 1): weighted cross-products of the standardised ``[exog, endog]``."""
        return self._by_sample(lambda roots: roots.mT @ roots, len(self.basis.kept) + 1)

    @cached_property
    def maxima(self) -> dict[Any, Maximum]:
        """The last few fits of the likelihood to these rows."""
        return {}

    def notes(self) -> list[str]:
        """What a reader should know about the columns that were left out, and about labels that look like slips."""
        layout, counts, kept, notes = self.layout, self.samples.counts, set(self.basis.kept.tolist()), [*self.remarks]
        dropped = [name for at, name in enumerate(layout.names) if at not in kept]
        if layout.encoder is not None:  # A factor with one level has no column at all.
            dropped += [name for name in map(term_name, layout.encoder.built_terms) if name not in layout.terms]
        if dropped:
            notes.append(
                f"Omitted because of collinearity: {listed(dropped, 50)}. Each is an exact combination of the columns "
                "before it, whose coefficients absorb its effect; it is held at 0."
            )
        if self.samples.kind == "environment" and counts.min() <= 2 and np.median(counts) >= 20:
            stray = [label for label, count in zip(self.samples.labels, counts, strict=True) if count <= 2]
            notes.append(f"Only one or two rows have the environment {listed(stray)}; check that it is not mistyped.")
        return notes

    def _later(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function, made to suit the parts."""
        return function if self.in_memory else import_module("dask").delayed(function, traverse=False)

    def _counted(self) -> Design:
        """The design with the counts of the rows that it now has."""
        size, grouped = len(self.samples), self.samples.groups is not None

        def count(rows: Rows) -> np.ndarray:
            first = rows.by_group()[0] if grouped else slice(0)
            return np.array([rows.counts(size), np.bincount(rows.sample[first], minlength=size)])

        counts, groups = self.reduce(count, operator.add)
        return replace(self, samples=replace(self.samples, counts=counts, groups=groups if grouped else None))

    def _by_sample(self, of_roots: Callable[[np.ndarray], np.ndarray], height: int) -> np.ndarray:
        """A matrix for each sample, filled a few at a time so that no second array of that size is needed."""
        size, width = len(self.samples), len(self.basis.kept) + 1
        if len(batches := list(in_batches(np.arange(size), height * width))) == 1:
            return of_roots(self.basis.roots(self.moments))
        with limits.memory_for(f"A summary of {width - 1:,} columns in {size:,} samples", "Use fewer of either."):
            found = np.empty((size, height, width))
        for batch in batches:
            found[batch] = of_roots(self.basis.roots(self.moments.take(batch)))
        return found
