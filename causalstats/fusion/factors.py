"""The directions in which hidden common causes of the covariates can bias a fit.

If ``X = B Z + noise`` and the noise has precision ``K``, the covariates have precision
``K - U U'`` and a confounder ``Z`` biases least squares along the columns of ``U``.
So the precision is split into a sparse and a low-rank part: first with ``K`` diagonal,
which is factor analysis, then with the edges that the factors leave unexplained.

Every array has a leading replicate axis.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from causalstats.solvers import algebra

Array = NDArray[np.float64]

MOST_FACTORS = 12
ITERATIONS = 4
GRAPH_ITERATIONS = 10


class _Split(NamedTuple):
    noise_precision: Array  # K, (replicates, q, q)
    directions: Array  # U, (replicates, q, factors); zero for an unused factor
    strengths: Array  # eigenvalues of K Cov(X); infinite for an unused factor


def factor_shapes(precision: Array, rows: float) -> list[Array]:
    """Return prior second moments of the bias, each known up to its size.

    Parameters
    ----------
    precision : ndarray, shape (replicates, q, q)
        Any multiple of the inverse covariance of the observational covariates.
    rows : float
        The number of rows behind it.

    Returns
    -------
    list of ndarray, shape (replicates, q, q)
        One for independent noise and two for correlated noise, as far as they are
        needed. A replicate in which the model finds no factor holds zeros.
    """
    size = precision.shape[-1]
    if size < 3 or rows < size + 10:
        return []
    scale = np.sqrt(algebra.diagonal(precision))
    units = scale[:, :, None] * scale[:, None, :]
    partial = precision / units
    inverse_root = np.linalg.cholesky(partial + 1e-10 * np.eye(size))
    root = np.linalg.inv(inverse_root).mT
    df = rows - size

    split = _independent_noise(partial, root, inverse_root, df)
    shapes = [_second_moment(split, root, df)] if split.directions.any() else []
    # Few factors that leave no edge explain everything; otherwise try a graph.
    leftover = _edges(partial + split.directions @ split.directions.mT, df, 1.5)
    many = np.isfinite(split.strengths).sum(-1) > 3
    needed = (leftover.sum((1, 2)) > size) | many
    for thin in (False, True) if needed.any() else ():
        split = _correlated_noise(partial[needed], root[needed], inverse_root[needed], df, thin)
        shapes.append(np.zeros_like(precision))
        shapes[-1][needed] = _second_moment(split, root[needed], df)
    return [shape * units for shape in shapes if shape.any()]


def _independent_noise(partial: Array, root: Array, inverse_root: Array, df: float) -> _Split:
    """Factor analysis by damped Newton steps on the logarithm of the diagonal."""
    size = partial.shape[-1]
    identity = np.eye(size)
    floor = _noise_edge(size, df)
    diagonal = np.ones(partial.shape[:2])
    for _ in range(ITERATIONS):
        split = _leading(diagonal[:, :, None] * identity, root, inverse_root, floor)
        if (diagonal == 1).all() and not split.directions.any():
            return split
        unit = split.directions / np.sqrt(diagonal[:, :, None] * (1 - 1 / split.strengths)[:, None])
        curvature = (identity - unit @ unit.mT) ** 2 + (0.01 + 4 / df) * identity
        gap = (1 + (split.directions**2).sum(-1)) / diagonal - 1
        step = np.linalg.solve(curvature, gap[..., None])[..., 0]
        diagonal = np.maximum(diagonal * np.exp(np.clip(step, -0.5, 0.5)), 1)
    return _leading(diagonal[:, :, None] * identity, root, inverse_root, floor)


def _correlated_noise(partial: Array, root: Array, inverse_root: Array, df: float, thin: bool) -> _Split:
    """Alternate between the noise's graph and the factors that remain.

    A factor on a few columns looks like a clique of edges. A ``thin`` graph has no more edges than columns, as a chain
    or a tree has, and so leaves such a factor to be found.
    """
    size = partial.shape[-1]
    # Errors in the edges spread the noise's eigenvalues, hence the higher floor.
    floor = (1.2 if thin else 2) * _noise_edge(size, df)
    full = partial
    for _ in range(GRAPH_ITERATIONS):
        graph = _edges(full, df, 0.5)
        if thin:
            strength = np.abs(full) / algebra.outer(np.sqrt(algebra.diagonal(full)))
            weakest = np.sort(strength.reshape(len(full), -1))[:, -3 * size]  # The diagonal, and each edge twice.
            graph &= strength >= (1 - 1e-9) * weakest[:, None, None]
        split = _leading(full * graph, root, inverse_root, floor)
        full = partial + split.directions @ split.directions.mT
    return split


def _noise_edge(size: int, df: float) -> float:
    """The largest eigenvalue that sampling alone gives, with a margin."""
    return float((1 + (np.sqrt(size) + 1) / np.sqrt(df)) ** 2)


def _edges(precision: Array, df: float, margin: float) -> NDArray[np.bool_]:
    """Mark the diagonal and the partial correlations beyond sampling error."""
    size = precision.shape[-1]
    scale = np.sqrt(algebra.diagonal(precision))
    cutoff = min((np.sqrt(2 * np.log(size)) + margin) / np.sqrt(df), 0.9)
    # In a huge sample every entry is significant, and a full graph explains nothing.
    return np.abs(precision) > max(cutoff, 0.05) * scale[:, :, None] * scale[:, None, :]


def _leading(noise_precision: Array, root: Array, inverse_root: Array, floor: float) -> _Split:
    """The maximum-likelihood factors for a given noise precision."""
    count = min((root.shape[-1] - 1) // 2, MOST_FACTORS)
    values, vectors = np.linalg.eigh(root.mT @ noise_precision @ root)
    values, vectors = values[:, -count:], vectors[:, :, -count:]
    used = values > floor
    directions = inverse_root @ vectors * np.sqrt(np.where(used, values - 1, 0))[:, None]
    return _Split(noise_precision, directions, np.where(used, values, np.inf))


def _second_moment(split: _Split, root: Array, df: float) -> Array:
    """E[bias bias'] for confounders of equal effect, allowing for the error in U."""
    noise_precision, directions, strengths = split
    diagonal = algebra.diagonal(noise_precision)
    bias = directions / np.sqrt(strengths)[:, None]
    loadings = root @ (root.mT @ bias)
    loaded = _loaded_probability(split, df)

    from_loadings = diagonal * (1 / (strengths * (strengths - 1))).sum(-1, keepdims=True)
    # A column that dominates its factor has a poorly determined noise variance.
    leverage = (directions**2 / (1 - 1 / strengths)[:, None]).sum(-1) / diagonal
    spread = diagonal * (loadings**2 / ((strengths - 1) ** 2)[:, None]).sum(-1)
    neighbours = ((noise_precision != 0) @ spread[..., None])[..., 0]
    from_noise = 2 * diagonal * neighbours / np.maximum(1 - leverage, 0.05) ** 2
    error = loaded * ((from_loadings + from_noise) / df + (1 - loaded) * (bias**2).sum(-1))

    bias = bias * loaded[..., None]
    return bias @ bias.mT + error[:, :, None] * np.eye(root.shape[-1])


def _loaded_probability(split: _Split, df: float) -> Array:
    """The probability that each column loads on any factor, by a two-group model."""
    used = np.isfinite(split.strengths)
    squares = split.directions**2 * np.where(used, split.strengths - 1, 0)[:, None]
    squares = df * squares / algebra.diagonal(split.noise_precision)[..., None]
    slab = 1 + squares.mean(1, keepdims=True)
    log_odds = 0.5 * (squares * (1 - 1 / slab) - np.log(slab)).sum(-1)
    loaded = expit(log_odds)
    for _ in range(ITERATIONS):
        share = (loaded.sum(-1, keepdims=True) + 1) / (loaded.shape[-1] + 2)
        loaded = expit(log_odds + np.log(share / (1 - share)))
    return loaded
