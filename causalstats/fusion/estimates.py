"""Two fits made elsewhere, read as a pair of estimates."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Basis, Layout, Samples, limits
from causalstats.exceptions import DataError, IdentificationError, OptionError, listed, whole_number
from causalstats.fusion.algebra import invert, outer, submatrix
from causalstats.fusion.evidence import Estimate, Pair

LABELS = ("interventional", "observational")
_INTERCEPTS = ("Intercept", "const", "(Intercept)")


@dataclass(frozen=True, eq=False)
class Given:
    """One source in the caller's units. ``names`` is None if it came without any, and ``rows`` 0 if unknown."""

    params: np.ndarray
    covariance: np.ndarray
    names: tuple[str, ...] | None
    labelled: bool
    outcome: str = "y"
    rows: int = 0
    df: float = np.inf


@dataclass(frozen=True, eq=False)
class Estimates:
    """What a design would supply, for a model that has no rows."""

    layout: Layout
    samples: Samples
    basis: Basis
    pair: Pair
    given: tuple[Given, Given]

    @classmethod
    def read(cls, interventional: Any, observational: Any, cross_covariance: Any, nobs: Any) -> "Estimates":
        first, second = _read(interventional, LABELS[0]), _read(observational, LABELS[1])
        size = len(first.params)
        names = first.names or (second.names if len(second.params) == size else None)
        names = names or tuple(f"x{number}" for number in range(1, size + 1))
        if len(second.params) != size and not (first.labelled and second.labelled):
            raise DataError(
                f"The sources have {size} and {len(second.params)} coefficients. Pass them with names, as a Series "
                "and a DataFrame, so that they can be aligned."
            )
        theirs = second.names if second.names and first.labelled and second.labelled else names
        _refuse_unestimated(first, names, theirs)
        cross = None if cross_covariance is None else _cross(cross_covariance, names, theirs)

        # statsmodels reports a column that is 0 throughout with a variance of 0, or with NaN.
        columns = np.array([names.index(name) for name in theirs])
        usable = np.isfinite(second.params) & (
            second.covariance.diagonal() > 1e-24 * first.covariance.diagonal()[columns]
        )
        order = np.flatnonzero(usable)[np.argsort(columns[usable])]
        if not order.size:
            raise IdentificationError("The observational fit has no coefficient with a positive variance.")
        columns, other = columns[order], submatrix(second.covariance, order)
        _check_covariance(first.covariance, "The interventional covariance")
        _check_covariance(other, "The observational covariance")
        if cross is not None:
            cross = cross[:, order]
            _check_covariance(
                np.block([[first.covariance, cross], [cross.T, other]]),
                "With cross_covariance, the joint covariance",
                -1e-8,
            )

        intercept = next((at for at, name in enumerate(names) if name in _INTERCEPTS), None)
        labelled = first.labelled or second.labelled
        layout = Layout(
            first.outcome, names, {name: (at,) for at, name in enumerate(names)}, intercept, labelled=labelled
        )
        counts = [first.rows, second.rows] if nobs is None else _counts(nobs)
        basis = _basis(first.covariance, intercept)
        inverse, units = np.linalg.inv(basis.matrix), submatrix(basis.matrix, columns)
        back = np.linalg.inv(units)
        experiment = _estimate(inverse @ first.params, inverse @ first.covariance @ inverse.T, counts[0])
        own = _estimate(back @ second.params[order], back @ other @ back.T, counts[1])
        link = back @ basis.matrix[columns]
        position = columns.tolist().index(intercept) if intercept in columns.tolist() else None
        overlap = None if cross is None else inverse @ cross @ back.T
        pair = Pair(experiment, own, link, experiment.coefficients @ link.T, columns, units, position, 0.0, overlap)
        second = Given(second.params[order], other, None, labelled, df=second.df)
        return cls(layout, Samples("source", LABELS, np.array(counts), np.zeros(2, int)), basis, pair, (first, second))


def _read(source: Any, label: str) -> Given:
    model = getattr(source, "model", None)
    if hasattr(source, "cov_params") and hasattr(source, "params"):
        params = getattr(source, "fe_params", source.params)  # A mixed model's variances are not effects.
        covariance = np.asarray(source.cov_params())[: np.size(params), : np.size(params)]
    elif isinstance(source, tuple | list) and len(source) == 2:
        params, covariance = source
    else:
        raise DataError(
            f"{label} must be a fitted result, or a pair (params, covariance), not {type(source).__name__}."
        )
    params = pd.Series(params) if isinstance(params, dict) else params
    index = params.index if isinstance(params, pd.Series) else getattr(covariance, "columns", None)
    index = None if isinstance(index, pd.RangeIndex) else index
    if index is not None and not index.is_unique:
        raise DataError(f"The {label} fit has several coefficients named {listed(index[index.duplicated()])}.")
    if index is not None and isinstance(covariance, pd.DataFrame) and not isinstance(covariance.columns, pd.RangeIndex):
        if len(lacking := index.difference(covariance.columns.intersection(covariance.index))):
            raise DataError(f"The {label} covariance has no row and column for {listed(lacking)}.")
        covariance = covariance.loc[index, index]
    try:
        values, matrix = np.array(params, dtype=float, ndmin=1), np.array(covariance, dtype=float, ndmin=2)
    except (TypeError, ValueError):
        raise DataError(f"The {label} estimates and their covariance must be numbers.") from None
    if values.ndim != 1 or not values.size or matrix.shape != (len(values),) * 2:
        raise DataError(
            f"The {label} estimates have the shape {values.shape} and their covariance {matrix.shape}; they must be a "
            "vector and a square matrix of its length. For standard errors alone, pass np.diag(bse**2)."
        )
    if (matrix.diagonal() < 0).any():
        raise DataError(f"The {label} covariance has a negative variance.")
    limits.enforce(len(values), limits.COLUMNS, "The number of coefficients", "Use fewer columns.")
    labelled = index is not None
    if index is None and len(known := getattr(model, "exog_names", None) or ()) == len(values):
        index, labelled = known, not all(name == "const" or name[1:].isdigit() for name in known)
    names = None if index is None else tuple(map(str, index))
    rows = getattr(source, "nobs", len(getattr(model, "endog", ())))
    df = (
        getattr(source, "df_resid_inference", None)
        or getattr(source, "df", None)
        or getattr(source, "df_resid", np.inf)
    )
    outcome = str(getattr(model, "endog_names", "y"))
    return Given(
        values, matrix, names, labelled, outcome, int(rows), float(df) if getattr(source, "use_t", False) else np.inf
    )


def _refuse_unestimated(first: Given, names: tuple[str, ...], theirs: tuple[str, ...]) -> None:
    variances = first.covariance.diagonal()
    blank = ~np.isfinite(first.params) | ~(variances > 0)
    lacking = [name for name in theirs if name not in names] + [names[at] for at in np.flatnonzero(blank)]
    if lacking:
        raise IdentificationError(
            f"The experiment does not estimate {listed(lacking)}, so nothing could reveal its bias. Give the two fits "
            "the same names, or pass (params, covariance) without it."
        )


def _cross(given: Any, names: tuple[str, ...], theirs: tuple[str, ...]) -> np.ndarray:
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        given = given.rename(index=str, columns=str).reindex(index=names, columns=theirs)
    matrix = np.array(given, dtype=float, ndmin=2)
    if matrix.shape != (len(names), len(theirs)) or not np.isfinite(matrix).all():
        raise DataError(
            f"cross_covariance must be finite, with a row for each of the {len(names)} interventional coefficients and "
            f"a column for each of the {len(theirs)} observational ones."
        )
    return matrix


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


def _counts(nobs: Any) -> list[int]:
    if np.shape(nobs) != (2,):
        raise OptionError("nobs must be a pair: the rows of the experiment, and of the observational sample.")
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


def _estimate(coefficients: np.ndarray, covariance: np.ndarray, rows: int) -> Estimate:
    covariance = (covariance + covariance.T)[None] / 2
    return Estimate(coefficients[None], covariance, covariance, rows)
