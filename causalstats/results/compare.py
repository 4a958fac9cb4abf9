"""Several results side by side."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import OptionError, probability
from causalstats.results import plots
from causalstats.results.summary import Summary, Table, cell

_BASIS_COLUMN = re.compile(r"\b((?:bs|cr|cc)\([^\[\]]*\))\[(\d+)\]")


def compare(results: Mapping[Any, Any], alpha: float = 0.05) -> "Comparison":
    """One table of several fits, ours or statsmodels', aligned by the coefficients' names.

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
    return Comparison(results, probability("alpha", alpha))


class Comparison(Summary):
    """Each estimate above its standard error and its interval."""

    def __init__(self, results: Mapping[Any, Any], alpha: float) -> None:
        self._tidy = {str(name): _respelt(_tidy(name, fit, alpha)) for name, fit in results.items()}
        self._terms = list(dict.fromkeys(term for frame in self._tidy.values() for term in frame["term"]))
        columns = [{row.term: _cells(row) for row in frame.itertuples()} for frame in self._tidy.values()]
        rows = [
            [term if line == 0 else "", *(column.get(term, ("",) * 3)[line] for column in columns)]
            for term in self._terms
            for line in range(3)
        ]
        rows = [row for row in rows if any(row)]
        rows.append(["No. Observations", *(int(fit.nobs) if hasattr(fit, "nobs") else "" for fit in results.values())])
        note = (
            f"Standard errors are in parentheses and {100 - 100 * alpha:g}% intervals in brackets. An estimate has "
            "neither if its column was excluded or its estimator has no covariance; its own summary says which."
        )
        super().__init__([Table(rows, ["", *self._tidy], "Comparison")], [note])

    def tidy(self) -> pd.DataFrame:
        """One row for each model and coefficient."""
        return pd.concat(self._tidy, names=["model"]).reset_index(level=0).reset_index(drop=True)

    def plot(self, terms: list[str] | None = None, ax: Any = None) -> Any:
        """Draw the estimates by model, for ``terms`` or for all but the intercept, and return the matplotlib axes."""
        slopes = [term for term in self._terms if term not in ("Intercept", "const")]
        return plots.estimates(self._tidy, [terms] if isinstance(terms, str) else terms or slopes or self._terms, ax)


def _tidy(name: Any, fit: Any, alpha: float) -> pd.DataFrame:
    if not all(hasattr(fit, attribute) for attribute in ("params", "bse", "conf_int")):
        raise OptionError(f"{name!r} has no coefficients to compare; pass the result of a linear model's fit().")
    if hasattr(fit, "tidy"):
        return fit.tidy(alpha)[["term", "estimate", "std_error", "conf_low", "conf_high"]]
    terms = list(fit.params.index if hasattr(fit.params, "index") else fit.model.exog_names)
    if np.ndim(fit.params) == 2:  # MNLogit
        terms = [f"{term} [{label}]" for label in list(fit.model._ynames_map.values())[1:] for term in terms]
    limits = np.asarray(fit.conf_int(alpha=alpha)).reshape(-1, 2)
    estimate, error = (np.asarray(values).ravel("F") for values in (fit.params, fit.bse))
    return pd.DataFrame(
        {"term": terms, "estimate": estimate, "std_error": error, "conf_low": limits[:, 0], "conf_high": limits[:, 1]}
    )


def _respelt(tidy: pd.DataFrame) -> pd.DataFrame:
    """patsy's names as ours are spelt: it keeps double quotes, and numbers a spline's columns from 0."""
    terms = [str(term) for term in tidy["term"]]
    from_zero = {found[1] for term in terms for found in _BASIS_COLUMN.finditer(term) if found[2] == "0"}
    terms = [_BASIS_COLUMN.sub(lambda own: f"{own[1]}[{int(own[2]) + (own[1] in from_zero)}]", term) for term in terms]
    return tidy.assign(term=[re.sub(r'(?<=[(= ])"([^"\']*)"(?=[,)])', r"'\1'", term) for term in terms])


def _cells(row: Any) -> tuple[str, str, str]:
    error = "" if np.isnan(row.std_error) else f"({cell(row.std_error)})"
    return cell(row.estimate), error, "" if np.isnan(row.conf_low) else f"[{cell(row.conf_low)}, {cell(row.conf_high)}]"
