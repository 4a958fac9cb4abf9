"""Several results side by side."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, OptionError, listed, probability
from causalstats.inference.hypothesis import critical_value
from causalstats.results import plots
from causalstats.results.foreign import ExternalFit, read_fit
from causalstats.results.foreign.alignment import columns_of, differences, other_references, recoded
from causalstats.results.record import Record
from causalstats.results.summary import Summary, Table, cell


def compare(results: Mapping[Any, Any], alpha: float = 0.05) -> "ComparisonTable":
    """One table of several fits, aligned by what the coefficients' names mean.

    The fits may be ours, or those of statsmodels, lifelines, linearmodels or pyfixest. One that models the opposite
    event, or has other reference levels, is converted to the terms of those before it, and the notes say so.

    Parameters
    ----------
    results : the fits, or their bootstraps, by the name that each column should carry
    alpha : one less the intervals' level

    Returns
    -------
    A statsmodels Summary, with ``as_html``, ``as_latex`` and ``as_csv``, and also ``tidy()`` and ``plot()``.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> fits = {cls.__name__: cls(sim.endog, sim.exog, sim.env).fit() for cls in (cs.CoCo, cs.ERM)}
    >>> cs.compare(fits).tidy().query("term == 'z'")["estimate"].round(1).tolist()
    [0.0, 0.3]
    """
    if not isinstance(results, Mapping) or not results:
        raise OptionError("compare takes a dictionary of results by name, such as {'CoCo': a, 'ERM': b}.")
    return ComparisonTable(results, probability("alpha", alpha))


class ComparisonTable(Summary):
    """Each estimate above its standard error and its interval."""

    def __init__(self, results: Mapping[Any, Any], alpha: float) -> None:
        self._tidy: dict[str, pd.DataFrame] = {}
        fits: list[ExternalFit] = []
        notes: list[str] = []
        for name, source in results.items():
            fit, remarks = _read(source, repr(name), fits)
            self._tidy[str(name)] = _tidy(source, fit, alpha)
            fits.append(fit)
            notes += remarks
        self._terms = list(dict.fromkeys(term for frame in self._tidy.values() for term in frame["term"]))
        columns = [{row.term: _cells(row) for row in frame.itertuples()} for frame in self._tidy.values()]
        rows = [
            [term if line == 0 else "", *(column.get(term, ("",) * 3)[line] for column in columns)]
            for term in self._terms
            for line in range(3)
        ]
        rows = [row for row in rows if any(row)]
        rows.append(["No. Observations", *(fit.nobs or "" for fit in fits)])
        note = (
            f"Standard errors are in parentheses and {100 - 100 * alpha:g}% intervals in brackets. An estimate has "
            "neither if its column was excluded or its estimator has no covariance; its own summary says which."
        )
        super().__init__([Table(rows, ["", *self._tidy], "Comparison")], [note, *notes])

    def tidy(self) -> pd.DataFrame:
        """One row for each model and coefficient."""
        return pd.concat(self._tidy, names=["model"]).reset_index(level=0).reset_index(drop=True)

    def plot(self, terms: list[str] | None = None, ax: Any = None) -> Any:
        """Draw the estimates by model, for ``terms`` or for all but the intercept, and return the matplotlib axes."""
        slopes = [term for term in self._terms if term not in ("Intercept", "const")]
        return plots.estimates(self._tidy, [terms] if isinstance(terms, str) else terms or slopes or self._terms, ax)


def _read(source: Any, label: str, earlier: list[ExternalFit]) -> tuple[ExternalFit, list[str]]:
    """A fit in the terms of the earlier ones, and what the reader should know about it."""
    try:
        fit = read_fit(source, label)
    except DataError as error:
        raise OptionError(f"{label} has no coefficients to compare: {error}") from error
    fit = replace(fit, names=fit.names or tuple(f"x{number + 1}" for number in range(len(fit.params))))
    notes = [f"Left out of {label}, since they are not effects: {listed(fit.others)}."] if fit.others else []
    if not earlier:
        return fit, notes
    like = _together(earlier)
    # Fits of equally many rows are taken to be of the same rows, from which their transforms learned the same.
    unlike = differences(fit, replace(like, from_formula=like.from_formula and like.nobs != fit.nobs))
    notes += [f"The {label} fit {difference}." for difference in unlike]
    try:
        converted = recoded(fit, like, label)
    except DataError as error:
        return _apart(fit, like, label), [*notes, str(error)]
    if isinstance(source, Record) and converted.changes:  # Its intervals need not follow from its covariance.
        return _apart(fit, like, label), [*notes, f"The {label} fit has another event or other reference levels."]
    return converted, [*notes, *converted.changes]


def _together(fits: list[ExternalFit]) -> ExternalFit:
    """The terms of several fits, in which the first to have a column, a factor or classes decides."""
    return replace(
        fits[0],
        names=tuple(dict.fromkeys(name for fit in fits for name in fit.names or ())),
        labelled=any(fit.labelled for fit in fits),
        classes=next((fit.classes for fit in fits if fit.classes), ()),
        levels={name: levels for fit in reversed(fits) for name, levels in fit.levels.items()},
    )


def _apart(fit: ExternalFit, like: ExternalFit, label: str) -> ExternalFit:
    """A fit as it is, with rows of its own for the levels that it compares with another reference."""
    unrecorded = {name for key in columns_of(fit) for name, level in key if level and name not in fit.levels}
    disputed = unrecorded.union(other_references(fit, like))
    shared = dict(zip(columns_of(like), like.names or (), strict=True))
    names = [
        f"{name} in {label}" if disputed.intersection(dict(key)) else shared.get(key, name)
        for key, name in zip(columns_of(fit), fit.names or (), strict=True)
    ]
    return replace(fit, names=tuple(names))


def _tidy(source: Any, fit: ExternalFit, alpha: float) -> pd.DataFrame:
    errors = np.sqrt(np.maximum(fit.covariance.diagonal(), 0.0))
    if isinstance(source, Record):
        low, high = np.asarray(source.conf_int(alpha)).T  # type: ignore[attr-defined]
    else:
        low, high = fit.params + critical_value(alpha, fit.df) * np.array([-errors, errors])
    return pd.DataFrame(
        {"term": fit.names, "estimate": fit.params, "std_error": errors, "conf_low": low, "conf_high": high}
    )


def _cells(row: Any) -> tuple[str, str, str]:
    error = "" if np.isnan(row.std_error) else f"({cell(row.std_error)})"
    return cell(row.estimate), error, "" if np.isnan(row.conf_low) else f"[{cell(row.conf_low)}, {cell(row.conf_high)}]"
