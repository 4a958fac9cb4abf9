"""Least squares on every subset of some terms, at a few operations for each."""

import numpy as np

_CACHE_CELLS = 2**16


def residual_squares(first: np.ndarray, others: np.ndarray, fixed: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """(2, subsets): the residual sum of squares of the last variable in ``first``, and the sum of those in ``others``.

    Parameters
    ----------
    first, others : (q, q) and (E, q, q) cross-products
    fixed : the columns that are in every regression
    groups : the columns of each term; bit b of a subset's number stands for ``groups[b]``
    """
    order = np.concatenate([fixed, *groups, [-1]]).astype(int)
    matrices = np.concatenate([first[None], others])[:, order[:, None], order]
    # An environment may lack a level, or have fewer rows than columns.
    matrices += (1e-10 * np.einsum("eii->e", matrices) / len(order) + 1e-100)[:, None, None] * np.eye(len(order))
    matrices = np.ascontiguousarray(matrices.transpose(1, 2, 0))[..., None]
    return _subsets(_regress_out(matrices, len(fixed)), [len(own) for own in groups])[..., 0]


def members_of(numbers: np.ndarray, terms: int) -> np.ndarray:
    """(sets, terms): the subsets with these numbers."""
    return numbers[:, None] >> np.arange(terms) & 1 == 1


def _subsets(matrices: np.ndarray, widths: list[int]) -> np.ndarray:
    """Each level doubles the last axis: the matrices without the next term, then with it regressed out."""
    count = matrices.shape[-1]
    if not widths:
        return np.stack([matrices[0, 0, 0], matrices[0, 0, 1:].sum(axis=0)])[:, None]
    if count > 1 and count * matrices.shape[2] << len(widths) > _CACHE_CELLS:
        halves = (matrices[..., : count // 2], matrices[..., count // 2 :])
        return np.concatenate([_subsets(half, widths) for half in halves], axis=-1)
    both = np.concatenate([matrices[widths[0] :, widths[0] :], _regress_out(matrices, widths[0])], axis=-1)
    return _subsets(both, widths[1:]).reshape(2, -1, count)


def _regress_out(matrices: np.ndarray, columns: int) -> np.ndarray:
    """The Schur complement of the first columns, in matrices that lie along the first two axes."""
    for _ in range(columns):
        update = matrices[1:, :1] * (matrices[:1, 1:] / matrices[0, 0])
        matrices = np.subtract(matrices[1:, 1:], update, out=update)
    return matrices
