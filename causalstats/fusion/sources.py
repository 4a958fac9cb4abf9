"""Fit each source of a design alone, and find what the observational sample estimates."""

from dataclasses import dataclass

import numpy as np

from causalstats.data import Design
from causalstats.data.basis import independent_columns
from causalstats.exceptions import DataError, IdentificationError, SeparationError, listed
from causalstats.fusion.algebra import invert
from causalstats.fusion.evidence import Estimate, Pair
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.regression import Regression, in_units, regress

EXPERIMENT, OBSERVATIONAL = 0, 1
_ONLY = np.eye(2)
_SPANNED = 1e-9
_PROBES = 24


@dataclass(frozen=True, eq=False)
class Sources:
    """The two fits, on the design's basis.

    Attributes
    ----------
    estimated : the kept columns that the observational sample estimates
    dispersions : each source's Pearson statistic per degree of freedom
    """

    pair: Pair
    fits: tuple[Regression, Regression]
    estimated: np.ndarray
    dispersions: tuple[float, float]

    @classmethod
    def of(cls, design: Design, cov_type: str) -> "Sources":
        basis = design.basis
        every = np.arange(len(basis.kept))
        _refuse_unidentified(design)
        recorded = every[~np.isin(basis.kept, design.absent.get(OBSERVATIONAL, ()))]
        estimated = estimable(design, OBSERVATIONAL, recorded)[0]
        if not estimated.size:
            raise IdentificationError("The observational sample estimates nothing: its columns are all 0 or absent.")
        first, experiment, dispersion = _fit(design, cov_type, EXPERIMENT, every)
        second, other, other_dispersion = _fit(design, cov_type, OBSERVATIONAL, estimated)
        link = _aliases(design, recorded, estimated)
        expected, noise = experiment.coefficients[:, recorded] @ link.T, 0.0
        if len(recorded) < len(every):
            # Fit the experiment without the unrecorded columns too, so that like is compared with like.
            short = _fit(design, cov_type, EXPERIMENT, recorded)[1]
            absorbed = short.bread[0] @ invert(experiment.bread[0])[recorded]
            values, vectors = np.linalg.eigh(short.covariance[0] - absorbed @ experiment.covariance[0] @ absorbed.T)
            noise = link @ (vectors * np.maximum(values, 0.0)) @ (link @ vectors).T
            expected, link = short.coefficients @ link.T, link @ absorbed
        columns = basis.kept[estimated]
        intercept = None if basis.intercept is None else int(np.searchsorted(estimated, basis.intercept))
        units = basis.matrix[np.ix_(columns, estimated)]
        pair = Pair(experiment, other, link, expected, columns, units, intercept, noise)
        return cls(pair, (first, second), estimated, (dispersion, other_dispersion))

    def in_units(self, design: Design, source: int, cov_type: str) -> tuple[np.ndarray, np.ndarray]:
        """One source's coefficients and covariance in the caller's units, with NaN for what it cannot estimate."""
        basis, fit = design.basis, self.fits[source]
        if source == EXPERIMENT:
            return in_units(design, fit, cov_type, _ONLY[source])
        params = basis.to_params(fit.coefficients, self.estimated)
        params[np.setdiff1d(basis.kept, self.pair.columns)] = np.nan
        return params, basis.to_covariance(fit.covariance, self.estimated)

    def notes(self, design: Design) -> list[str]:
        """What a reader should know about how the sources differ."""
        names, notes = design.layout.names, []
        absent = [at for at in design.absent.get(OBSERVATIONAL, ()) if at in design.basis.kept]
        if absent:
            notes.append(
                f"The observational sample does not record {listed(names[at] for at in absent)}, and is compared with "
                "the experiment's fit without it. If its value is known there, such as 0 for a treatment that nobody "
                "had, add that column."
            )
        if fixed := [names[at] for at in design.basis.kept if at not in self.pair.columns and at not in absent]:
            notes.append(
                f"The observational sample cannot estimate {listed(fixed)}, which has no variation of its own there. "
                "It gains only through the other coefficients, whose observational estimates absorb it."
            )
        if design.in_memory and design.likelihood.least_squares and _share_rows(design, self.pair.columns):
            notes.append(
                "Rows of the experiment appear in the observational sample too. The samples must be independent, or "
                "the conflict is understated and intervals can be too short. Remove those rows from one sample, or use "
                "from_estimates with cross_covariance."
            )
        return notes


def estimable(design: Design, source: int, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that a source tells apart, taking the intercept first, and those that take part in a dependence."""
    basis = design.basis
    order = columns[np.argsort(columns != basis.intercept, kind="stable")]
    if not order.size:
        return order, order
    root = design.roots[source][:, order]
    lengths = np.linalg.norm(root, axis=0)
    # Beside an intercept, a column that is constant at the centre is all rounding error.
    blank = lengths <= (basis.intercept is not None) * _SPANNED * np.sqrt(design.moments.weight[source])
    tolerance = np.maximum(_SPANNED, 4e-16 * np.abs(basis.centre[order]) / np.abs(basis.scale[order]))
    kept, _, aliased = independent_columns(np.where(blank, 0.0, root / np.where(blank, 1.0, lengths)), tolerance)
    return np.sort(order[kept]), order[aliased]


def support(rows: float, df: float, cov_type: str) -> float:
    """The degrees of freedom of a sandwich. A row's score has fourth moments, and is worth a third of a normal draw."""
    return np.inf if cov_type == "nonrobust" else df if cov_type in CLUSTERED else rows / 3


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


def _fit(design: Design, cov_type: str, source: int, columns: np.ndarray) -> tuple[Regression, Estimate, float]:
    try:
        fit = regress(design, cov_type, columns, _ONLY[source])
    except (DataError, SeparationError) as error:
        raise type(error)(f"In the {design.samples.labels[source]} sample: {error}") from None
    rows = float(design.samples.counts[source])
    estimate = Estimate(fit.coefficients, fit.covariance[None], fit.bread[None], rows, support(rows, fit.df, cov_type))
    return fit, estimate, fit.dispersion


def _aliases(design: Design, recorded: np.ndarray, estimated: np.ndarray) -> np.ndarray:
    """(estimated, recorded): each recorded column as a combination of the estimated ones, in the observational rows."""
    link = (estimated[:, None] == recorded).astype(float)
    if (spanned := ~np.isin(recorded, estimated)).any():
        root = design.roots[OBSERVATIONAL]
        link[:, spanned] = np.linalg.lstsq(root[:, estimated], root[:, recorded[spanned]])[0]
    return link


def _share_rows(design: Design, columns: np.ndarray) -> bool:
    """Whether many of a few experimental rows recur exactly, where outcomes are too fine for that to be chance."""
    own, other = design.parts
    probes = own.take(_spread_out(own.endog))
    matches = other.take(np.flatnonzero(np.isin(other.endog, probes.endog)))
    same = matches.exog[:, columns] == probes.exog[np.searchsorted(probes.endog, matches.endog)][:, columns]
    if len(np.unique(matches.endog[same.all(axis=1)])) < max(len(probes) / 4, 5):
        return False
    values = other.endog[_spread_out(other.endog[:1000])]
    return bool(np.mean(np.unique(other.endog[np.isin(other.endog, values)], return_counts=True)[1] == 1) > 0.85)


def _spread_out(values: np.ndarray) -> np.ndarray:
    """The positions of a few distinct values, in increasing order of value."""
    step = len(values) // 1000 + 1
    firsts = np.unique(values[::step], return_index=True)[1] * step
    return firsts[:: len(firsts) // _PROBES + 1]
