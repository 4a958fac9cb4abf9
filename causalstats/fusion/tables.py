"""The summary's tables. They keep what holds under any bias apart from what borrowing gives."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.results import Results, Table
from causalstats.results.ratios import exponentiated
from causalstats.results.summary import interval_headers, pvalue_cell
from causalstats.solvers.algebra import ratio


def headline(
    alone: Results,
    borrowed: Results | None,
    at: Sequence[int],
    rows: np.ndarray | float,
    shares: np.ndarray,
    condition: str,
    alpha: float,
    logs: bool = False,
    measure: str = "",
) -> list[Table]:
    """The experiment's own inference for some coefficients, which is worth ``rows``, and then the borrowed estimates.

    Effective rows grow with the inverse square of the printed error or, for ``logs``, of the error over the estimate.
    """
    own, letter, limits = _rows(alone, at, alpha, measure), "t" if alone.use_t else "z", interval_headers(alpha)
    rows = np.broadcast_to(rows, len(alone.coefficients))[list(at)]
    cells = [own["term"], own["estimate"], own["std_error"], own["statistic"].map("{:.3f}".format)]
    cells += [own["p_value"].map(pvalue), own["conf_low"], own["conf_high"], map(count, rows)]
    estimate = [measure, "se of log"] if measure else ["estimate", "std err"]
    headers = ["", *estimate, letter, f"P>|{letter}|", *limits, "eff. rows"]
    tables = [_table(cells, headers, "The experiment alone: holds under any bias")]
    if borrowed is not None:
        other = _rows(borrowed, at, alpha, measure)
        gain = ratio(*((fit["std_error"] / (fit["estimate"] if logs else 1)).to_numpy() for fit in (own, other))) ** 2
        cells = [other["term"], other["estimate"], other["std_error"], map(percent, shares[list(at)])]
        cells += [
            other["conf_low"],
            other["conf_high"],
            map(count, rows * np.where(other["std_error"] == 0, 1.0, gain)),
        ]
        headers = ["", *estimate, "borrowed", *limits, "eff. rows"]
        tables.append(_table(cells, headers, f"With borrowing: holds if {condition}"))
    return tables


def named_interval(results: Any, alpha: float, measure: str) -> Table:
    """The kind of interval that the user asked for. Its effective rows follow from its width."""
    at = list(results.treatment_columns)
    own, alone = (fit.tidy(alpha).iloc[at] for fit in (results, results.interventional))
    gain = ratio(*((fit["conf_high"] - fit["conf_low"]).to_numpy() for fit in (alone, own))) ** 2
    own = exponentiated(own, measure)
    cells = [
        own["term"],
        own["p_value"].map(pvalue),
        own["conf_low"],
        own["conf_high"],
        map(count, results._rows * gain),
    ]
    return _table(
        cells, ["", "p-value", *interval_headers(alpha), "eff. rows"], f"The {results.interval} interval: see the notes"
    )


def sources(results: Any) -> Table:
    frame = results.sources
    columns = {
        "rows": map(count, frame["rows"]),
        "set aside": frame["set_aside"] if frame["set_aside"].any() else None,
        "conflict": frame["statistic"].map("{:.2f}".format),
        "df": frame["df"],
        "p-value": frame["p_value"].map(pvalue),
        "borrowed": map(percent, frame["share"]),
    }
    if "shape_share" in frame:
        columns |= {"shape p": frame["shape_p_value"].map(pvalue), "shape lent": map(percent, frame["shape_share"])}
    shown = {name: cells for name, cells in columns.items() if cells is not None}
    return _table([frame.index, *shown.values()], ["", *shown], "External sources")


def other_coefficients(results: Any, alpha: float, measure: str) -> list[Table]:
    """The coefficients that are not the treatment's, one line each."""
    at = [number for number in range(len(results.coefficients)) if number not in results.treatment_columns]
    own = _rows(results.interventional, at, alpha, measure)
    cells = [
        own["term"],
        own["estimate"],
        own["conf_low"],
        own["conf_high"],
        _rows(results, at, alpha, measure)["estimate"],
        map(percent, results._shares[at]),
    ]
    headers = ["", "experiment", *interval_headers(alpha), "combined", "borrowed"]
    return [_table(cells, headers, f"Other {measure or 'coefficient'}s")] if at else []


def flat(frame: pd.DataFrame) -> Table:
    """A frame whose labels are among its columns."""
    return Table(list(frame.itertuples(index=False)), [name.replace("_", " ") for name in frame.columns])


def pvalue(value: float) -> str:
    return "<0.001" if value < 0.0005 else pvalue_cell(value)


def percent(share: float) -> str:
    return f"{round(share, 2) + 0.0:.0%}" if np.isfinite(share) else "nan"


def count(rows: float) -> str:
    """0 stands for a number of rows that was not given."""
    return f"{rows:.0f}" if rows else ""


def _rows(fit: Results, at: Sequence[int], alpha: float, measure: str) -> pd.DataFrame:
    return exponentiated(fit.tidy(alpha).iloc[list(at)], measure)


def _table(columns: Sequence[Any], headers: Sequence[str], title: str) -> Table:
    return Table(list(zip(*columns, strict=True)), headers, title)
