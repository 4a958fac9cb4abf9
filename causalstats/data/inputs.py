"""From what the user passed to a design, with one mask for the missing rows."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import frames
from causalstats.data.adaptation import adapted
from causalstats.data.design import Design
from causalstats.data.from_arrays import from_arrays
from causalstats.data.from_dask import from_dask
from causalstats.data.from_frames import from_frames
from causalstats.data.source import Source
from causalstats.data.subset import restricted
from causalstats.exceptions import OptionError, choose, reject_unknown
from causalstats.likelihoods import Likelihood, as_likelihood

COVARIANCE_TYPES = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "CR2", "cluster")


@dataclass(frozen=True, eq=False)
class Inputs:
    """A model's data. One source with ``env`` gives environments; several sources are one sample each.

    A source after the first may lack covariates that the first has; see ``Design.absent``. With ``absorb``, a
    term that is just the environment as a factor gets no columns; see ``Layout.absorbed``.
    """

    sources: Sequence[Source]
    family: str | Likelihood = "gaussian"
    missing: str = "raise"
    formula: str | None = None
    scope: Mapping[str, Any] = field(default_factory=dict)
    absorb: bool = False

    @property
    def likelihood(self) -> Likelihood:
        return as_likelihood(self.family)

    @cached_property
    def chosen(self) -> list[Source]:
        """The sources, each with only the rows of its ``subset``."""
        return [restricted(source) for source in self.sources]

    @cached_property
    def design(self) -> Design:
        family = self.likelihood
        drop = choose("missing", self.missing, ("raise", "drop")) == "drop"
        if any(source.exposure is not None for source in self.sources) and not family.log_link:
            raise OptionError(f"exposure= multiplies a rate, which family={family.name!r} does not model; use offset=.")
        if family.by_class and any(source.offset is not None for source in self.sources):
            raise OptionError(
                f"offset= has no meaning for family={family.name!r}, which has several linear predictors."
            )
        if self.formula is None:
            return adapted(from_arrays(self.chosen, family, drop))
        chunked = any(frames.library(source.data) == "dask" for source in self.sources)
        build = from_dask if chunked else from_frames
        design = build(self.chosen, self.formula, self.scope, family, drop, self.absorb)
        encoder = design.layout.encoder
        assert encoder is not None
        # Keep only what the formula uses, so that a model does not hold its caller's other variables.
        object.__setattr__(self, "scope", {**encoder.constants, **(encoder.functions or {})})
        return adapted(design)

    def for_covariance(self, cov_type: str | None, cov_kwds: Mapping[str, Any] | None) -> tuple[Design, str]:
        """The design and the covariance type of a fit. Clusters make "CR2" the default, and weights "HC2".

        ``cov_kwds={"groups": ...}`` is statsmodels' way to give clusters. The design is then built again, so that a
        row without a cluster is dropped everywhere.
        """
        reject_unknown(cov_kwds or (), ["groups"])
        design = self.design
        if cov_kwds:
            design = replace(self, sources=with_columns(self.sources, clusters=cov_kwds["groups"])).design
        if cov_type is None:
            return design, "CR2" if design.samples.clustered else "HC2" if design.samples.weighted else "nonrobust"
        if choose("cov_type", cov_type, COVARIANCE_TYPES) in ("CR2", "cluster") and not design.samples.clustered:
            raise OptionError(f"cov_type={cov_type!r} needs clusters= in the model, or cov_kwds={{'groups': ...}}.")
        return design.clustered_by_group() if cov_type.startswith("HC") else design, cov_type


def with_columns(sources: Sequence[Source], **columns: Any) -> list[Source]:
    """The sources with weights and the like, each a column name, one item for each source, or one stacked vector."""
    given = {role: _per_source(role, own, sources) for role, own in columns.items() if own is not None}
    if "clusters" in given:
        given["second_clusters"] = [None] * len(sources)
    return [
        replace(own, **{role: given[role][at] for role in given}) if given else own for at, own in enumerate(sources)
    ]


def _per_source(role: str, given: Any, sources: Sequence[Source]) -> list[Any]:
    if isinstance(given, str) or len(sources) == 1 or (role == "clusters" and _is_two_way(given, sources)):
        return [given] * len(sources)
    if isinstance(given, tuple | list) and len(given) == len(sources):
        return list(given)
    lengths = [_length(source) for source in sources]
    if all(lengths) and isinstance(given, Sized) and len(given) == sum(lengths):
        # A pandas vector keeps its index, so that a piece that belongs to other rows is refused.
        stacked = given.iloc if isinstance(given, pd.Series | pd.DataFrame) else np.asarray(given)
        return [stacked[end - length : end] for length, end in zip(lengths, np.cumsum(lengths), strict=True)]
    names = ", ".join(str(source.name) for source in sources)
    raise OptionError(f"Give {role} as a column name, or one for each source in order ({names}).")


def _is_two_way(given: Any, sources: Sequence[Source]) -> bool:
    """Whether this is a list of two columns that every frame has. A tuple has one for each source."""
    if not isinstance(given, list) or not all(isinstance(name, str) for name in given) or len(set(given)) != 2:
        return False
    tables = (
        own.data if frames.library(own.data) == "dask" else frames.as_frame(own.data, own.name) for own in sources
    )
    return len(given) == 2 and all(set(given) <= set(frames.names(table)) for table in tables)


def _length(source: Source) -> int:
    """The number of rows, or 0 if it is not known yet."""
    data = frames.as_frame(source.data, source.name) if frames.is_table(source.data) else source.data
    return len(data) if isinstance(data, Sized) and frames.library(data) != "dask" else 0
