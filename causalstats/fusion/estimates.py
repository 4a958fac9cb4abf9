"""Fits that were made elsewhere, read as the evidence of an experiment and its external sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Basis, Layout, Samples
from causalstats.exceptions import DataError, IdentificationError, OptionError, listed, whole_number
from causalstats.fusion.evidence import Estimate, Evidence, External
from causalstats.results.foreign import ExternalFit, align, read_fit
from causalstats.results.foreign.names import INTERCEPTS
from causalstats.solvers.algebra import invert, outer, submatrix


@dataclass(frozen=True, eq=False)
class Estimates:
    """What a design would supply, for a model that has no rows.

    Attributes
    ----------
    fits : the experiment's and then each source's, on all the layout's columns, with NaN where one has no estimate
    cross : (columns, columns) the covariance of the experiment's estimate and a single source's, or None
    """

    layout: Layout
    samples: Samples
    fits: tuple[ExternalFit, ...]
    cross: np.ndarray | None
    notes: tuple[str, ...]

    @classmethod
    def read(cls, given: Mapping[str, Any], cross_covariance: Any, nobs: Any) -> Estimates:
        """``given`` has each fit by its label, the experiment's first."""
        (own, source), *rest = given.items()
        first = read_fit(source, own)
        others = {label: align(read_fit(source, label), first, label) for label, source in rest}
        size, labelled = len(first.params), any(fit.labelled for fit in (first, *others.values()))
        names = next((fit.names for fit in (first, *others.values()) if fit.names and len(fit.params) == size), None)
        names = names or tuple(f"x{number}" for number in range(1, size + 1))
        theirs = {label: _names_of(fit, first, names) for label, fit in others.items()}
        _refuse_unestimated(first, names, [name for own in theirs.values() for name in own])
        _check_covariance(first.covariance, "The interventional covariance")

        counts = dict(zip(given, _counts(nobs, [first, *others.values()]), strict=True))
        placed = {
            label: _placed(fit, label, [*map(names.index, theirs[label])], first) for label, fit in others.items()
        }
        notes = [change for fit in others.values() for change in fit.changes]
        if blank := [label for label, fit in placed.items() if np.isnan(fit.params).all()]:
            if len(blank) == len(placed):
                raise IdentificationError("The observational fit has no coefficient with a positive variance.")
            notes.append(
                f"Left out, for want of a finite estimate with a positive variance: {listed(blank)}. If the cause is "
                "an arm without events, give the counts to from_formula with freq_weights=."
            )
        fits = {own: first} | {label: fit for label, fit in placed.items() if label not in blank}

        cross = None
        if cross_covariance is not None:
            if len(others) > 1:
                raise OptionError("cross_covariance is for one observational fit; several must be independent.")
            (label,) = others
            if others[label].changes:
                raise DataError(f"{others[label].changes[0]} cross_covariance cannot follow that; fit both alike.")
            cross = _cross(cross_covariance, names, theirs[label], first, fits[label])
        relation = "independent" if cross is None else "related by the given cross-covariance"
        notes.append(f"The estimates are taken to be normal, with the given covariances, and {relation}.")
        if not counts[own]:
            notes.append(
                "Effective rows cannot be counted without the experiment's size; pass nobs= to from_estimates."
            )
        intercept = next((at for at, name in enumerate(names) if name in INTERCEPTS), None)
        layout = Layout(
            first.outcome, names, {name: (at,) for at, name in enumerate(names)}, intercept, labelled=labelled
        )
        samples = Samples("source", tuple(fits), np.array([counts[label] for label in fits]), np.zeros(len(fits), int))
        return cls(layout, samples, tuple(fits.values()), cross, tuple(notes))

    def evidence(self, ignored: Sequence[int]) -> Evidence:
        first, counts, sources = self.fits[0], self.samples.counts, []
        basis = _basis(first.covariance, self.layout.intercept)
        inverse = np.linalg.inv(basis.matrix)
        for fit, rows in zip(self.fits[1:], counts[1:], strict=True):
            columns = np.flatnonzero(np.isfinite(fit.params))
            back = np.linalg.inv(submatrix(basis.matrix, columns))
            difference = _estimate(back, (fit.params - first.params)[columns], submatrix(fit.covariance, columns), rows)
            overlap = None if self.cross is None else inverse @ self.cross[:, columns] @ back.T
            sources.append(External.of(difference, back @ basis.matrix[columns], columns, basis, ignored, overlap))
        return Evidence(
            _estimate(inverse, first.params, first.covariance, counts[0]), tuple(sources), basis, self.layout.names
        )


def _names_of(fit: ExternalFit, first: ExternalFit, names: tuple[str, ...]) -> tuple[str, ...]:
    if fit.names and first.labelled and fit.labelled:
        return fit.names
    if len(fit.params) != len(names):
        raise DataError(
            f"The sources have {len(names)} and {len(fit.params)} coefficients. Pass them with names, as a Series and "
            "a DataFrame, so that they can be aligned."
        )
    return names


def _refuse_unestimated(first: ExternalFit, names: tuple[str, ...], theirs: Sequence[str]) -> None:
    blank = ~np.isfinite(first.params) | ~(first.covariance.diagonal() > 0)
    if lacking := [name for name in theirs if name not in names] + [names[at] for at in np.flatnonzero(blank)]:
        raise IdentificationError(
            f"The experiment does not estimate {listed(dict.fromkeys(lacking))}, so nothing could reveal its bias. "
            "Give the fits the same names, or pass (params, covariance) without it."
        )


def _placed(fit: ExternalFit, label: str, columns: list[int], first: ExternalFit) -> ExternalFit:
    """A fit on the experiment's columns. statsmodels reports a column of zeros with a variance of 0, or with NaN."""
    variances = fit.covariance.diagonal()
    usable = np.flatnonzero(
        np.isfinite([fit.params, variances]).all(axis=0) & (variances > 1e-24 * first.covariance.diagonal()[columns])
    )
    params, covariance, at = (
        np.full_like(first.params, np.nan),
        np.full_like(first.covariance, np.nan),
        np.array(columns)[usable],
    )
    params[at], covariance[np.ix_(at, at)] = fit.params[usable], submatrix(fit.covariance, usable)
    if usable.size:
        _check_covariance(submatrix(fit.covariance, usable), f"The {label} covariance")
    return replace(fit, params=params, covariance=covariance)


def _cross(
    given: Any, names: tuple[str, ...], theirs: tuple[str, ...], first: ExternalFit, second: ExternalFit
) -> np.ndarray:
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        given = given.rename(index=str, columns=str).reindex(index=names, columns=theirs)
    matrix, cross = np.array(given, dtype=float, ndmin=2), np.zeros_like(first.covariance)
    if matrix.shape != (len(names), len(theirs)) or not np.isfinite(matrix).all():
        raise DataError(
            f"cross_covariance must be finite, with a row for each of the {len(names)} interventional coefficients and "
            f"a column for each of the {len(theirs)} observational ones."
        )
    cross[:, [*map(names.index, theirs)]] = matrix
    joint = np.block([[first.covariance, cross], [cross.T, second.covariance]])
    _check_covariance(
        submatrix(joint, np.flatnonzero(np.isfinite(joint.diagonal()))),
        "With cross_covariance, the joint covariance",
        -1e-8,
    )
    return cross


def _check_covariance(matrix: np.ndarray, what: str, least: float = 1e-14) -> None:
    if not np.isfinite(matrix).all():
        raise DataError(f"{what} has missing or infinite values.")
    correlation = matrix / outer(np.sqrt(matrix.diagonal()))
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise DataError(f"{what} is not symmetric.")
    if np.linalg.eigvalsh(correlation)[0] < least:
        raise DataError(
            f"{what} is not positive definite. Check its entries, and drop collinear columns from the fit: a singular "
            "covariance claims to know some combination exactly."
        )


def _counts(nobs: Any, fits: Sequence[ExternalFit]) -> list[int]:
    if nobs is None:
        return [fit.nobs for fit in fits]
    if np.shape(nobs) != (len(fits),):
        raise OptionError(
            f"nobs must be {len(fits)} numbers: the rows of the experiment, and of each observational sample."
        )
    return [whole_number("nobs", count, 1) for count in nobs]


def _basis(covariance: np.ndarray, intercept: int | None) -> Basis:
    """A least-squares covariance is the inverse of the columns' moments, and so reveals their means."""
    size = len(covariance)
    centre, scale = np.zeros(size + 1), np.append(1 / np.sqrt(covariance.diagonal()), 1.0)
    if intercept is not None:
        row = invert(covariance)[intercept]
        centre[:-1], scale[intercept] = row / row[intercept], np.sqrt(row[intercept])
        centre[intercept] = 0.0
    return Basis(np.arange(size), centre, scale, intercept, np.zeros(size, dtype=bool), 1)


def _estimate(matrix: np.ndarray, params: np.ndarray, covariance: np.ndarray, rows: int) -> Estimate:
    """The fit in the coordinates ``matrix @ params``."""
    covariance = matrix @ covariance @ matrix.T
    covariance = (covariance + covariance.T)[None] / 2
    return Estimate((matrix @ params)[None], covariance, covariance, rows)
