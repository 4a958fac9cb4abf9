"""Small operations on stacks of matrices."""

from collections.abc import Sequence

import numpy as np


def diagonal(matrices: np.ndarray) -> np.ndarray:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


def submatrix(matrices: np.ndarray, at: np.ndarray) -> np.ndarray:
    return matrices[..., at[:, None], at]


def block_diagonal(blocks: Sequence[np.ndarray]) -> np.ndarray:
    if len(blocks) == 1:
        return blocks[0]
    ends = np.cumsum([block.shape[-1] for block in blocks])
    joined = np.zeros((len(blocks[0]), ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        joined[:, end - block.shape[-1] : end, end - block.shape[-1] : end] = block
    return joined


def pseudo_invert(matrices: np.ndarray) -> np.ndarray:
    """The inverse of positive semi-definite matrices on their range. All coordinates must share a unit."""
    return np.linalg.pinv(matrices, rtol=1e-11, hermitian=True)


def invert(matrices: np.ndarray) -> np.ndarray:
    """The inverse of positive semi-definite matrices in any units; large but finite where one is singular."""
    units = outer(np.sqrt(np.maximum(diagonal(matrices), 1e-150)))
    inverse = np.linalg.inv(matrices / units + 4e-15 * np.eye(matrices.shape[-1])) / units
    return (inverse + inverse.mT) / 2


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """The quotient, and 0 where the denominator is 0, as it is after a perfect fit."""
    return np.where(denominator == 0, 0.0, numerator / np.where(denominator == 0, 1.0, denominator))
