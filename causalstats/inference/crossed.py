"""Rows that are clustered in two ways, such as by firm and by year (Cameron, Gelbach and Miller 2011)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from causalstats.data import Design, Rows

_MIXER = np.int64(0x1E3779B97F4A7C15)  # Identifiers may be hashes, whose products wrap around as harmlessly as they do.


def each_way(design: Design) -> list[Design]:
    """The design with the first clusters alone, with the second, and with the cells in which they cross."""
    return [reclustered(design, own) for own in (lambda rows: rows.clusters, lambda rows: rows.second_clusters, _cells)]


def reclustered(design: Design, clusters: Callable[[Rows], Any]) -> Design:
    changed = design.mapped(lambda rows: replace(rows, clusters=clusters(rows), second_clusters=None))
    return replace(changed, samples=replace(design.samples, two_way=False)).on_basis_of(design)


def two_way(first: np.ndarray, second: np.ndarray, cells: np.ndarray, each_part: bool) -> np.ndarray:
    """The first covariance plus the second, less that by cells, which both count; without any negative variance.

    With ``each_part``, what either way adds to the cells is kept from being negative, so that the result is nowhere
    less than a one-way covariance. Negative parts are measured against the sum of all three, which no unit changes.
    """
    total = first + second + cells
    sizes = np.sqrt(np.maximum(total.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(total / np.outer(sizes, sizes))
    kept = values > 1e-13 * values[-1]
    root, inverse = sizes[:, None] * vectors[:, kept] * np.sqrt(values[kept]), vectors[:, kept] / np.sqrt(values[kept])
    inverse = inverse / sizes[:, None]

    def positive(matrix: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(inverse.T @ matrix @ inverse)
        return matrix - root @ vectors * np.minimum(values, 0.0) @ (root @ vectors).T

    return cells + positive(first - cells) + positive(second - cells) if each_part else positive(first + second - cells)


def _cells(rows: Rows) -> np.ndarray:
    assert rows.clusters is not None and rows.second_clusters is not None
    return rows.clusters.astype(np.int64) * _MIXER + rows.second_clusters.astype(np.int64)
