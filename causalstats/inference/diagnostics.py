"""What the rows of a design leave undetermined, and which few of them decide an estimate."""

import operator
from functools import partial

import numpy as np
from scipy import linalg

from causalstats.data import Design, Rows
from causalstats.exceptions import CausalStatsError
from causalstats.inference.freedom import Freedom
from causalstats.inference.regression import regress

_FAR = 3.0  # Standard deviations from the mean.
_BLOCK_CELLS = 2**15


def aliases(design: Design) -> np.ndarray:
    """(dropped, columns): the combinations of the columns that are 0 in every row, one for each that was left out."""
    basis, width = design.basis, len(design.layout.names)
    dropped = np.setdiff1d(np.arange(width), basis.kept)
    found = np.eye(width)[dropped]
    if dropped.size:
        mean, root = design.moments.pooled()
        centre = (
            np.zeros(width + 1) if basis.intercept is None else mean * (np.arange(width + 1) != design.layout.intercept)
        )
        rows = np.vstack([mean - centre, root / np.sqrt(design.moments.weight.sum())])
        shares = linalg.lstsq(rows[:, basis.kept] / basis.scale[:-1], rows[:, dropped])[0].T
        shares[np.abs(shares) < 1e-6 * np.abs(shares).max(axis=1, keepdims=True)] = 0.0
        found[:, basis.kept] = -shares / basis.scale[:-1]
        if (intercept := design.layout.intercept) is not None:
            found[:, intercept] = 0.0
            gap, spread = found @ mean[:-1], np.linalg.norm(rows[:, :-1], axis=0)
            rounding = np.abs(found) @ (1e-9 * np.abs(mean[:-1]) + 1e-6 * spread)
            found[:, intercept] = -gap * (np.abs(gap) > rounding) / mean[intercept]
    return found


def determined(rows: np.ndarray, aliases: np.ndarray) -> np.ndarray:
    """(m,): whether each of some rows or contrasts (m, columns) obeys the dependences that the data had."""
    # The sizes allow for the rounding of columns that are dependent to single precision.
    sizes = np.abs(rows) @ np.abs(aliases.T)
    return ~(np.abs(rows @ aliases.T) > 1e-5 * sizes).any(axis=1)


def pooled_freedom(design: Design, columns: np.ndarray, cov_type: str) -> Freedom | None:
    """The degrees of freedom, by the layout's coefficients, of a plain regression on some of the kept columns.

    They depend on the columns and the clusters, and so serve any estimator that has none of its own.
    """
    try:
        fit = regress(design, cov_type, _slopes(design, columns), absorb=bool(design.layout.absorbed))
    except CausalStatsError:
        return None
    return fit.freedom_in_units(design.basis, _slopes(design, columns))


def deciding_rows(design: Design, columns: np.ndarray) -> list[str]:
    """A note for each column in which a few far-out rows hold most of the spread, if they also move an estimate.

    Environments are taken together, and sources one by one.
    """
    if design.samples.kind == "environment":
        return _deciding_rows(design, columns, "")
    notes = []
    for number, label in enumerate(design.samples.labels):
        try:
            source = design.where(partial(in_sample, number))
            own = np.flatnonzero(np.isin(source.basis.kept, design.basis.kept[columns]))
        except CausalStatsError:
            continue
        notes += _deciding_rows(source, own, f" of the {label} sample")
    return notes


def _deciding_rows(design: Design, columns: np.ndarray, where: str) -> list[str]:
    basis, layout, total = design.basis, design.layout, design.moments.weight.sum()
    mean, root = design.moments.pooled()
    watched = np.append(basis.kept[columns], [-1] * (not layout.classes)).astype(int)
    mean, spread = mean[watched], np.linalg.norm(root[:, watched], axis=0) / np.sqrt(total)
    count, weight, first, second = design.reduce(partial(_near_sums, watched, mean, spread), operator.add)
    # A rare level is far out as well, but its other rows do not vary.
    rest = second / weight - (first / weight) ** 2
    suspects = np.flatnonzero((rest < 0.5) & (rest > 1e-13 * second / weight) & (count < design.nobs))
    notes = []
    for at in suspects[np.argsort(rest[suspects])][:3]:
        try:
            others = design.where(partial(_is_near, watched[at], mean[at], spread[at]))
            change = _change(design, others, basis.kept[columns])
        except CausalStatsError:
            continue
        if change:
            rows, name = design.nobs - int(count[at]), (*layout.names, layout.outcome)[watched[at]]
            notes.append(
                f"{rows:,} of {design.nobs:,} rows{where} decide{'s' * (rows == 1)} an estimate, lying far out in "
                f"{name!r}. {change} Check for a missing-value code or an outlier, or transform the column."
            )
    return notes


def _change(design: Design, others: Design, wanted: np.ndarray) -> str:
    """In words, the slope that changes most without some rows, if any halves or doubles, or its error triples."""
    (params, errors), (without, errors_without) = _estimates(design, wanted), _estimates(others, wanted)
    with np.errstate(divide="ignore", invalid="ignore"):
        moves = np.abs(params - without) / np.maximum(2 * errors_without, np.maximum(abs(params), abs(without)) / 2)
        changes = np.nan_to_num(np.fmax(moves, np.abs(np.log(errors / errors_without)) / np.log(3)))
    if design.layout.intercept is not None:
        changes.reshape(design.layout.outputs, -1)[:, design.layout.intercept] = 0.0
    if changes[at := changes.argmax()] <= 1:
        return ""
    return (
        f"In a plain regression, {design.layout.coefficient_names[at]!r} has {params[at]:.3g} (error {errors[at]:.2g}) "
        f"with them and {without[at]:.3g} ({errors_without[at]:.2g}) without."
    )


def _estimates(design: Design, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and HC1 errors of a plain regression on some of the layout's columns."""
    columns = _slopes(design, np.flatnonzero(np.isin(design.basis.kept, wanted)))
    fit = regress(design, "HC1", columns, absorb=bool(design.layout.absorbed))
    variances = design.basis.to_covariance(fit.covariance, columns).diagonal()
    return design.basis.to_params(fit.coefficients, columns), np.sqrt(np.abs(variances))


def _slopes(design: Design, columns: np.ndarray) -> np.ndarray:
    return columns[columns != design.basis.intercept] if design.layout.absorbed else columns


def _near_sums(watched: np.ndarray, mean: np.ndarray, spread: np.ndarray, rows: Rows) -> np.ndarray:
    """(4, watched): the number, the weight, and the sum and squares of the standard scores, of the rows not far out."""
    sums, weights, counts = np.zeros((4, len(watched))), rows.weights_at(), rows.frequencies_at()
    step, inverse = _BLOCK_CELLS // max(len(watched), 1) + 64, 1 / np.where(spread > 0, spread, 1.0)
    for at in (slice(start, start + step) for start in range(0, len(rows), step)):
        scores = np.vstack([rows.exog[at].T, rows.endog[at]])[watched]
        scores -= mean[:, None]
        scores *= inverse[:, None]
        near = 1.0 * (np.abs(scores) <= _FAR)
        scores *= near
        sums += near @ counts[at], near @ weights[at], scores @ weights[at], scores**2 @ weights[at]
    return sums


def _is_near(column: int, mean: float, spread: float, rows: Rows) -> np.ndarray:
    return np.abs((_column(rows, column) - mean) / spread) <= _FAR


def in_sample(number: int, rows: Rows) -> np.ndarray:
    return rows.sample == number


def _column(rows: Rows, column: int) -> np.ndarray:
    return rows.endog if column < 0 else rows.exog[:, column]
