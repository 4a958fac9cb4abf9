"""Covariates given as an array or a frame of numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import columns
from causalstats.exceptions import DataError

_REMEDY = "Use from_formula to encode it as a factor."


def numeric_matrix(data: Any, role: str) -> np.ndarray:
    """A two-dimensional array of floats, without a copy where the input is one already."""
    if isinstance(data, np.ma.MaskedArray):
        data = pd.DataFrame(data)
    if not isinstance(data, pd.DataFrame):
        if hasattr(data, "toarray"):
            raise DataError(f"{role} is a sparse matrix; pass its .toarray().")
        try:
            data = np.asarray(data)
        except ValueError as error:
            raise DataError(f"The rows of {role} differ in length.") from error
        if data.ndim not in (1, 2):
            raise DataError(f"{role} must have the shape (rows, columns), not {data.shape}.")
        data = data[:, None] if data.ndim == 1 else data
        if data.dtype.kind in "biuf":
            return data if data.dtype in (np.float32, np.float64) else data.astype(float)
        data = pd.DataFrame(data)
    if set(data.dtypes) in ({np.dtype("float64")}, {np.dtype("float32")}):
        return data.to_numpy()
    matrix = np.empty(data.shape, order="F")
    for position, (_, column) in enumerate(data.items()):
        matrix[:, position] = columns.numbers(column, _REMEDY)
    return matrix


def with_constant(matrix: np.ndarray) -> np.ndarray:
    """A copy with a last column of ones."""
    return np.concatenate([matrix, np.ones((len(matrix), 1), matrix.dtype)], axis=1)


def incomplete_rows(matrix: np.ndarray, names: Sequence[str]) -> np.ndarray | None:
    """A mask of the rows with a missing value, or None if there are none. An infinite value is an error."""
    with np.errstate(over="ignore", invalid="ignore"):
        flat = matrix.ravel(order="K") if matrix.flags.forc else None
        if np.isfinite(matrix.sum() if flat is None else flat @ flat):  # BLAS reads the numbers fastest.
            return None
        suspects = np.flatnonzero(~np.isfinite(matrix.sum(axis=0)))
    incomplete = np.zeros(len(matrix), dtype=bool)
    for position in suspects.tolist():
        columns.refuse_infinite(matrix[:, position], names[position])
        incomplete |= np.isnan(matrix[:, position])
    return incomplete if incomplete.any() else None


def constant_column(matrices: Sequence[np.ndarray]) -> int | None:
    """The first column that has one value, other than 0, in every row."""
    if not len(matrices[0]):
        return None
    first = matrices[0][0]
    for position in np.flatnonzero((matrices[0][:64] == first).all(axis=0) & (first != 0)):
        if all((matrix[:, position] == first[position]).all() for matrix in matrices):
            return int(position)
    return None
