"""What every result can do, with coefficients or without."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats import storage
from causalstats.data import Layout, Samples
from causalstats.exceptions import listed
from causalstats.inference.goodness import observations
from causalstats.progress import long_call
from causalstats.results.summary import Summary


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Record:
    """An immutable record of a fit. A subclass is a frozen dataclass, with its saved form in a ``saved.py``."""

    estimator: str
    layout: Layout
    samples: Samples
    notes: tuple[str, ...] = ()

    @property
    def nobs(self) -> int:
        """The number of rows used, over all samples. For a grouped binomial outcome they are groups, not trials."""
        return observations(self.samples)

    def summary(self) -> Summary:
        raise NotImplementedError

    @long_call("saving")
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result, without its training rows, for ``causalstats.load``. The write is atomic."""
        storage.save(self, path)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.estimator} of {self.layout.outcome!r} on {self.nobs:,} rows>"

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _facts(self) -> list[tuple[str, Any]]:
        """The head of the summary."""
        facts: list[tuple[str, Any]] = [("Dep. Variable", self.layout.outcome), ("Family", self.layout.family)]
        if len(self.layout.classes) == 2 and not self.layout.likelihood.by_class and self.samples.groups is None:
            facts.append(("Event", f"{self.layout.outcome} = {self.layout.classes[1]}"))
        facts.append(("No. Observations", self.nobs))
        if self.samples.groups is not None:
            facts.append(("No. Trials", int(self.samples.counts.sum())))
        if self.samples.kind == "environment":
            facts.append(("No. Environments", len(self.samples)))
        return facts

    def _data_notes(self) -> list[str]:
        """What happened to the rows, and how the outcome was read."""
        samples, notes = self.samples, []
        if total := int(samples.dropped.sum()) + samples.unplaced:
            places = [
                f"{count} in {label}" for label, count in zip(samples.labels, samples.dropped, strict=True) if count
            ]
            places[12:] = [f"others in {len(places) - 12} more"] if len(places) > 12 else []
            places += [f"{samples.unplaced} with no environment in the fit"] if samples.unplaced else []
            cause = "missing values or a weight of 0" if samples.weighted else "missing values"
            notes.append(f"{total} {'rows were' if total > 1 else 'row was'} dropped for {cause}: {', '.join(places)}.")
        if samples.weighted:
            notes.append(self._weights_note())
        if self.layout.likelihood.by_class:
            notes.append(f"Each class is compared with the reference class {listed(self.layout.classes[:1])}.")
        return notes

    def _weights_note(self) -> str:
        return (
            "Rows are weighted; the scale of the weights does not matter. Robust covariances suit sampling weights; "
            "cov_type='nonrobust' reads weights as inverse variances. For counts of rows use freq_weights."
        )

    def _response(self, mean: np.ndarray, index: pd.Index | None) -> Any:
        """Predictions, labelled if the new data were."""
        if index is None:
            return mean
        if mean.ndim == 2:
            return pd.DataFrame(mean, index=index, columns=list(self.layout.classes))
        return pd.Series(mean, index=index)
