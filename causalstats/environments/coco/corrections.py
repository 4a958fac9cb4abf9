"""What only the rows can tell of a suspect term: how noisy its statistics are, and what the outcome's family says."""

from functools import partial

import numpy as np

from causalstats.data import Basis, Design, Rows
from causalstats.environments.coco.changes import noise_variances
from causalstats.environments.coco.evidence import Corrections
from causalstats.environments.coco.link import unsettled_on_link
from causalstats.environments.coco.pairs import Others, Pairs
from causalstats.environments.coco.scatter import Scatter, combined
from causalstats.environments.coco.variances import summed
from causalstats.environments.task import Task
from causalstats.solvers.algebra import ratio

# Which of y's residual, z's residual, y's fit, z's fit and a constant make up each of ``Corrections.inflation``.
_FACTORS = np.array([(0, 1), (0, 3), (1, 2), (0, 4), (1, 4), (0, 0), (1, 1)]).T


def corrected(
    task: Task, scatter: Scatter, members: np.ndarray, suspects: np.ndarray, known: Corrections
) -> Corrections:
    """``known``, with the ``suspects`` measured given the one set ``members``, which lacks them."""
    pairs = Pairs.of(scatter, Others.of(task.terms, scatter, members[None], own_levels=True))
    vectors = np.concatenate([pairs.left, pairs.fitted])[:, 0][..., suspects]
    inflation, family = known.inflation.copy(), known.family.copy()
    # The trials of a group share its covariates, and often more.
    inflation[:, suspects] = inflation_of(task.design.clustered_by_group(), scatter, vectors)
    if not task.design.likelihood.least_squares:
        family[suspects] = unsettled_on_link(
            task, scatter, members, np.flatnonzero(suspects), vectors, inflation[0, suspects]
        )
    return Corrections(inflation, family)


def inflation_of(design: Design, scatter: Scatter, vectors: np.ndarray) -> np.ndarray:
    """(7, t): the variances of the products in ``_FACTORS`` over those of independent, normal, equally weighted rows.

    ``vectors`` is (4, q, t). The ratios are averaged over environments, and are at least 1.
    """
    sizes, moved = scatter.sizes[0][:, None], scatter.within[0] @ vectors[:, None]
    squares = np.einsum("aqt,aeqt->aet", vectors, moved)
    squares = np.concatenate([squares, np.broadcast_to(scatter.masses[0][:, None], squares[:1].shape)])
    vectors_and_0, moved_and_0 = (np.concatenate([own, 0 * own[:1]]) for own in (vectors, moved))
    cross = np.einsum("aqt,aeqt->aet", vectors_and_0[_FACTORS[0]], moved_and_0[_FACTORS[1]])
    normal = ratio(squares[_FACTORS].prod(axis=0) + cross**2, sizes - 1)
    actual = summed(design, partial(_products, design.basis, scatter.means[0] @ vectors, vectors)).variances
    weights = ratio(sizes - 1.0, sizes * noise_variances(squares, sizes + 0 * squares)[_FACTORS].prod(axis=0))
    actual = actual.reshape(len(sizes), *normal.shape[::2]).swapaxes(0, 1)
    return np.maximum(ratio(np.sum(weights * actual, axis=1), np.sum(weights * normal, axis=1)), 1.0)


def _products(basis: Basis, means: np.ndarray, vectors: np.ndarray, rows: Rows) -> np.ndarray:
    values = np.ones((5, len(rows), vectors.shape[2]))
    values[:4] = combined(basis, rows, np.hstack([*vectors])).reshape(len(rows), 4, vectors.shape[2]).swapaxes(0, 1)
    values[:4] -= means[:, rows.sample]
    return np.hstack(values[_FACTORS[0]] * values[_FACTORS[1]])
