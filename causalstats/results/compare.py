"""Several results side by side."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, OptionError, choose, listed, probability
from causalstats.inference.hypothesis import critical_value
from causalstats.results import plots, ratios
from causalstats.results.foreign import ExternalFit, read_fit
from causalstats.results.foreign.alignment import columns_of, differences, other_references, recoded
from causalstats.results.foreign.readers import effects_of
from causalstats.results.record import Record
from causalstats.results.summary import Summary, Table, cell

_RATIOS = {
    **dict.fromkeys(("logit", "cumulative logistic"), "odds ratio"),
    **dict.fromkeys(("log hazard", "cloglog"), "hazard ratio"),
    "log": "ratio",
    "log time": "time ratio",
    "multinomial logit": "relative risk ratio",
}


def compare(results: Mapping[Any, Any], alpha: float = 0.05, exponentiate: bool | None = None) -> ComparisonTable:
    """One table of several fits, aligned by what the coefficients' names mean.

    The fits may be ours, or those of statsmodels, lifelines, linearmodels or pyfixest. One that models the opposite
    event, or has other reference levels, is converted to the terms of those before it, and the notes say so.

    Parameters
    ----------
    results : the fits, or their bootstraps, by the name that each column should carry
    alpha : one less the intervals' level
    exponentiate : show ratios in the table and the plot. It is the default if all fits are of hazards.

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
    return ComparisonTable(results, probability("alpha", alpha), exponentiate)


class ComparisonTable(Summary):
    """Each estimate above its standard error and its interval."""

    def __init__(self, results: Mapping[Any, Any], alpha: float, exponentiate: bool | None) -> None:
        self._tidy: dict[str, pd.DataFrame] = {}
        fits: list[ExternalFit] = []
        notes: list[str] = []
        for name, source in results.items():
            fit, remarks = _read(source, repr(name), fits)
            self._tidy[str(name)] = _tidy(source, fit, alpha)
            fits.append(fit)
            notes += remarks
        self._terms = list(dict.fromkeys(term for frame in self._tidy.values() for term in frame["term"]))
        self._fits, self._ratio = fits, _ratio_name(fits, exponentiate)
        frames = [ratios.exponentiated(frame, self._ratio) for frame in self._tidy.values()]
        columns = [{row.term: _cells(row) for row in frame.itertuples()} for frame in frames]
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
        title = f"Comparison of {self._ratio}s" if self._ratio else "Comparison"
        super().__init__([Table(rows, ["", *self._tidy], title)], [note, *notes, *ratios.notes(self._ratio)])

    def tidy(self, exponentiate: bool = False) -> pd.DataFrame:
        """One row for each model and coefficient."""
        table = pd.concat(self._tidy, names=["model"]).reset_index(level=0).reset_index(drop=True)
        return ratios.exponentiated(table, _ratio_name(self._fits, exponentiate))

    def plot(self, terms: list[str] | None = None, ax: Any = None) -> Any:
        """Draw the estimates by model, for ``terms`` or for all but the intercept, and return the matplotlib axes."""
        slopes = [term for term in self._terms if term not in ("Intercept", "const")]
        return plots.estimates(
            self._tidy, [terms] if isinstance(terms, str) else terms or slopes or self._terms, ax, self._ratio
        )


def _ratio_name(fits: list[ExternalFit], exponentiate: bool | None) -> str:
    """A logarithmic link is of rates, risks or means, which not every library says."""
    names = {_RATIOS.get(str(fit.link), ratios.UNNAMED) for fit in fits}
    if exponentiate is None:
        exponentiate = {fit.link for fit in fits} == {"log hazard"}
    return (
        ""
        if not choose("exponentiate", exponentiate, (True, False))
        else names.pop()
        if len(names) == 1
        else ratios.UNNAMED
    )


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
        own = source.tidy(alpha)[effects_of(source.layout)]  # type: ignore[attr-defined]
        errors, low, high = own[["std_error", "conf_low", "conf_high"]].to_numpy().T
    else:
        low, high = fit.params + critical_value(alpha, fit.df) * np.array([-errors, errors])
    return pd.DataFrame(
        {"term": fit.names, "estimate": fit.params, "std_error": errors, "conf_low": low, "conf_high": high}
    )


def _cells(row: Any) -> tuple[str, str, str]:
    error = "" if np.isnan(row.std_error) else f"({cell(row.std_error)})"
    return cell(row.estimate), error, "" if np.isnan(row.conf_low) else f"[{cell(row.conf_low)}, {cell(row.conf_high)}]"
