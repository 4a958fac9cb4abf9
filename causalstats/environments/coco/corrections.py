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
    products = pairs.products(scatter.within)[:, 0][..., suspects]
    inflation, family = known.inflation.copy(), known.family.copy()
    inflation[:, suspects] = inflation_of(task.design, scatter, vectors, products)
    if not task.design.likelihood.least_squares:
        family[suspects] = unsettled_on_link(
            task, scatter, members, np.flatnonzero(suspects), vectors, inflation[0, suspects]
        )
    return Corrections(inflation, family)


def inflation_of(design: Design, scatter: Scatter, vectors: np.ndarray, products: np.ndarray) -> np.ndarray:
    """(7, t): the variances of the products in ``_FACTORS`` over those of independent, normal, equally weighted rows.

    ``vectors`` (4, q, t) and ``products`` (9, E, t) are the pairs'. The ratios are averaged over environments, and are
    at least 1.
    """
    sizes, ones = scatter.sizes[0][:, None], np.ones(products.shape[1:])
    squares = np.array([*products[[0, 1, 4, 3]], scatter.masses[0][:, None] * ones])
    cross = np.array([*products[[2, 5, 6]], 0 * ones, 0 * ones, *products[:2]])
    normal = ratio(squares[_FACTORS].prod(axis=0) + cross**2, sizes - 1)
    actual = summed(design, partial(_products, design.basis, scatter.means[0] @ vectors, vectors)).variances
    weights = ratio(sizes - 1.0, sizes * noise_variances(squares, sizes + 0 * squares)[_FACTORS].prod(axis=0))
    actual = actual.reshape(len(sizes), *normal.shape[::2]).swapaxes(0, 1)
    return np.maximum(ratio(np.sum(weights * actual, axis=1), np.sum(weights * normal, axis=1)), 1.0)


def _products(basis: Basis, means: np.ndarray, vectors: np.ndarray, rows: Rows) -> np.ndarray:
    """(rows, 7 t). The rows lie along the last axis until the end, where arithmetic on a few terms is quickest."""
    values = combined(basis, rows, np.hstack([*vectors])) - np.hstack([*means]).take(rows.sample, axis=0)
    values = [*np.ascontiguousarray(values.T).reshape(4, vectors.shape[2], len(rows)), 1.0]
    return np.concatenate([values[one] * values[other] for one, other in _FACTORS.T]).T
