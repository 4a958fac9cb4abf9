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


def pseudo_inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pseudo-inverses and ranks of positive semi-definite matrices, all of whose coordinates share a unit.

    One that is negligible among them is 0.
    """
    values, vectors = np.linalg.eigh(matrices)
    usable = values > 1e-11 * values[..., -1:] + 1e-20 * values.max(initial=0.0)
    scaled = vectors * np.divide(1, values, out=np.zeros_like(values), where=usable)[..., None, :]
    return scaled @ vectors.mT, usable.sum(axis=-1)


def invert(matrices: np.ndarray) -> np.ndarray:
    """The inverse of positive semi-definite matrices in any units; large but finite where one is singular."""
    units = outer(np.sqrt(np.maximum(diagonal(matrices), 1e-150)))
    inverse = np.linalg.inv(matrices / units + 4e-15 * np.eye(matrices.shape[-1])) / units
    return (inverse + inverse.mT) / 2


def ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """The quotient, and 0 where the denominator is not positive, as after a perfect fit."""
    return numerator / np.where(denominator <= 0, np.inf, denominator)
