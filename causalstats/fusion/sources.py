"""From a design to the evidence: what each source can estimate, and how that relates to the experiment."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalstats.data import Design, Rows
from causalstats.data.basis import independent_columns
from causalstats.exceptions import DataError, IdentificationError, listed
from causalstats.fusion.evidence import Estimate, Evidence, External
from causalstats.fusion.folds import EXPERIMENT, Folds
from causalstats.fusion.levels import over_common_times
from causalstats.fusion.options import Options
from causalstats.solvers.algebra import invert

Fitter = Callable[[int | None, np.ndarray], Estimate]
"""Regresses one sample, or all together for None, on some of the kept columns: for the fit, or for many replicates."""
_SPANNED = 1e-9


@dataclass(frozen=True, eq=False)
class Coverage:
    """Which of the design's kept columns an external source records and estimates.

    Attributes
    ----------
    sample : its number in the design
    aliases : (estimated, recorded) each recorded column as a combination of the estimated ones, in its rows
    """

    sample: int
    recorded: np.ndarray
    estimated: np.ndarray
    aliases: np.ndarray

    @classmethod
    def of(cls, design: Design, sample: int) -> Coverage:
        recorded = np.flatnonzero(~np.isin(design.basis.kept, design.absent.get(sample, ())))
        estimated = estimable(design, sample, recorded)[0]
        if not estimated.size:
            label = design.samples.labels[sample]
            raise IdentificationError(f"The {label} sample estimates nothing: its columns are all 0 or absent.")
        aliases = (estimated[:, None] == recorded).astype(float)
        if (spanned := ~aliases.any(axis=0)).any():
            root = design.roots[sample]
            aliases[:, spanned] = np.linalg.lstsq(root[:, estimated], root[:, recorded[spanned]])[0]
        return cls(sample, recorded, estimated, aliases)


def coverages(design: Design) -> list[Coverage]:
    """One for each external source, once the experiment is known to estimate everything."""
    _refuse_unidentified(design)
    return [Coverage.of(design, sample) for sample in range(1, len(design.samples))]


def gather(
    design: Design,
    covered: Sequence[Coverage],
    fit: Fitter,
    options: Options,
    folds: Callable[[], Folds] | None = None,
) -> Evidence:
    """Fit every source, and set each external one against the experiment."""
    basis = design.basis
    every, sources = np.arange(len(basis.kept)), []
    experiment = fit(EXPERIMENT, every)
    for own in covered:
        other, link, alike = fit(own.sample, own.estimated), own.aliases, experiment
        if not design.moments.root[own.sample][:, -1].any() and design.likelihood.dispersion == "estimated":
            # An outcome that never varies, as without events, is not an outcome without noise.
            other = replace(other, covariance=experiment.dispersion * other.bread, support=np.inf)
        if unrecorded := len(own.recorded) < len(every):
            # Fit the experiment without those columns too, so that like is compared with like.
            alike = fit(EXPERIMENT, own.recorded)
        if other.baseline is not None and options.method != "observational":
            level = own.estimated == basis.intercept
            other, slopes = over_common_times(alike, other, int(level.argmax()))
            link = link - np.outer(level, slopes)
        if unrecorded:
            absorbed = alike.bread @ invert(experiment.bread)[:, own.recorded]
            values, vectors = np.linalg.eigh(alike.covariance - absorbed @ experiment.covariance @ absorbed.mT)
            noise = link @ (vectors * np.maximum(values, 0.0)[:, None]) @ (link @ vectors).mT
            other, link = replace(other, covariance=other.covariance + noise), link @ absorbed
        difference = replace(other, coefficients=other.coefficients - alike.coefficients @ own.aliases.T)
        sources.append(External.of(difference, link, own.estimated, basis, options.ignore))
    pooled = None if design.absent else partial(fit, None, every)
    return Evidence(experiment, tuple(sources), basis, design.layout.names, folds, pooled)


def estimable(design: Design, sample: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that a sample tells apart, taking the intercept first, and those that take part in a dependence."""
    basis = design.basis
    order = columns[np.argsort(columns != basis.intercept, kind="stable")]
    if not order.size:
        return order, order
    root = design.roots[sample][:, order]
    lengths = np.linalg.norm(root, axis=0)
    # Beside an intercept, a column that is constant at the centre is all rounding error.
    blank = lengths <= (basis.intercept is not None) * _SPANNED * np.sqrt(design.moments.weight[sample])
    tolerance = np.maximum(_SPANNED, 4e-16 * np.abs(basis.centre[order]) / np.abs(basis.scale[order]))
    kept, _, aliased = independent_columns(np.where(blank, 0.0, root / np.where(blank, 1.0, lengths)), tolerance)
    return np.sort(order[kept]), order[aliased]


def _refuse_unidentified(design: Design) -> None:
    every, rows = np.arange(len(design.basis.kept)), int(design.samples.counts[EXPERIMENT])
    if rows <= len(every):
        raise DataError(
            f"The experiment has too few rows: {rows} for {max(len(every), len(design.layout.names))} coefficients. "
            "It must have more rows than coefficients, since only it can reveal a bias. Drop columns or add rows."
        )
    if not design.moments.root[EXPERIMENT][:, -1].any():
        raise DataError(
            f"The outcome {design.layout.outcome!r} is constant in the experiment, which then shows neither an effect "
            "nor its error. Check the column, or add rows."
        )
    if design.likelihood.censored and not design.reduce(_has_events, operator.or_):
        raise DataError(
            f"The experiment has no events in {design.layout.outcome!r}, and so shows neither an effect nor its error. "
            "Check that an event is coded as 1 or True there."
        )
    found, aliased = estimable(design, EXPERIMENT, every)
    if len(found) < len(every):
        names = [design.layout.names[at] for at in design.basis.kept]
        lost = np.setdiff1d(every, found)
        partners = [names[at] for at in aliased if at not in lost and at != design.basis.intercept]
        raise IdentificationError(
            f"The experiment cannot estimate {listed(names[at] for at in lost)}: there it is "
            f"{f'a combination of {listed(partners)}' if partners else 'constant'}, so nothing could reveal its bias. "
            "Drop the column, or the observational rows with a level that the experiment lacks."
        )


def _has_events(rows: Rows) -> bool:
    return rows.follow_up is not None and bool(rows.follow_up[rows.sample == EXPERIMENT, 1].any())
