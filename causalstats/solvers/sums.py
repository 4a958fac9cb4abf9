"""Sums over rows: by group, and of weighted products."""

import numpy as np
import pandas as pd
from scipy import sparse

_BLOCK_CELLS = 2**16  # A block of this many numbers stays in the processor's cache.
_DENSE_WORK = 2**19  # Less than this takes no longer than building a sparse matrix.


def sums_by(codes: np.ndarray, values: np.ndarray, groups: int, weights: np.ndarray | None = None) -> np.ndarray:
    """(groups, ...): the sum of the rows of ``values`` that have each code from 0 to ``groups - 1``."""
    flat = values.reshape(len(values), int(np.prod(values.shape[1:])))
    if flat.shape[1] == 1:
        sums = np.bincount(codes, flat[:, 0] if weights is None else flat[:, 0] * weights, groups)
    elif len(codes) * groups * (flat.shape[1] + 8) < _DENSE_WORK:
        members = codes == np.arange(groups)[:, None]
        sums = (members * (1.0 if weights is None else weights)) @ flat
    else:
        entries = np.ones(len(codes)) if weights is None else weights
        sums = sparse.csc_array((entries, codes, np.arange(len(codes) + 1)), (groups, len(codes))) @ flat
    return sums.reshape(groups, *values.shape[1:])


def group_sums(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct groups in order of appearance, and the sum of the rows of ``values`` in each."""
    codes, distinct = pd.factorize(groups)
    return distinct, sums_by(codes, values, len(distinct))


def weighted_gram(exog: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """The Hessian in the coefficients, output by output, from the rows' curvatures (rows, outputs, outputs)."""
    outputs, width = curvature.shape[1], exog.shape[1]
    if outputs > 1:
        left, right = np.triu_indices(outputs)
        blocks = np.empty((outputs, outputs, width, width))
        blocks[left, right] = blocks[right, left] = weighted_products(curvature[:, left, right].T, exog)
        return blocks.swapaxes(1, 2).reshape(outputs * width, outputs * width)
    gram, step = np.zeros((width, width)), max(_BLOCK_CELLS // max(width, 1), 1024)
    for start in range(0, len(exog), step):
        block, own = exog[start : start + step], curvature[start : start + step, 0]
        if own.min() >= 0:  # A matrix times its own transpose takes half the work.
            block = block * np.sqrt(own)
            gram += block.T @ block
        else:
            gram += block.T @ (own * block)
    return gram


def weighted_products(counts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """``values.T @ diag(c) @ values`` for each row c of ``counts``, in bounded memory."""
    rows, width = values.shape
    if len(counts) <= max(width / 2, 1):
        return np.stack([weighted_gram(values, own[:, None, None]) for own in counts])
    left, right = np.triu_indices(width)
    packed, step = np.zeros((len(counts), len(left))), max(2**17 // max(len(left), 1), 64)
    for start in range(0, rows, step):
        columns = values[start : start + step].T
        packed += counts[:, start : start + step] @ (columns[left] * columns[right]).T
    products = np.empty((len(counts), width, width))
    products[:, left, right] = products[:, right, left] = packed
    return products


def level_moments(
    exog: np.ndarray, curvature: np.ndarray, codes: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian's blocks for a level in each group: with itself, and with the coefficients.

    Their shapes are (groups, outputs, outputs) and (groups, outputs, outputs * k).
    """
    outputs = curvature.shape[1]
    if outputs == 1:
        cross = sums_by(codes, exog, groups, curvature[:, 0, 0])
    else:
        curvature, cross = np.ascontiguousarray(curvature), np.empty((groups, outputs, outputs, exog.shape[1]))
        for at, column in enumerate(exog.T):
            cross[..., at] = sums_by(codes, curvature, groups, column)
    return sums_by(codes, curvature, groups), cross.reshape(groups, outputs, outputs * exog.shape[1])


def spectrum(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``numpy.linalg.eigh``, without its cost for each matrix when they are 1 by 1."""
    if matrices.shape[-1] == 1:
        return matrices[..., 0], np.ones_like(matrices)
    return np.linalg.eigh(matrices)


def inverse_roots(matrices: np.ndarray, floor: np.ndarray | float = 0.0) -> np.ndarray:
    """The symmetric inverse square root of each small matrix, with 0 for eigenvalues up to its ``floor``."""
    values, vectors = spectrum(matrices)
    usable = values > np.maximum(np.asarray(floor)[..., None], 1e-14 * values[..., -1:])
    return vectors * (usable / np.sqrt(np.where(usable, values, 1.0)))[..., None, :] @ vectors.mT
