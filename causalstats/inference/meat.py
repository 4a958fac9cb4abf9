"""The middle of a sandwich: the summed squares of the scores of the rows, corrected for their leverage."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from causalstats.data import Basis, Design, Rows
from causalstats.inference.influential import Influential
from causalstats.inference.leverage import FULL, SLIGHT, Axes, inflation
from causalstats.inference.points import Contributions, Point
from causalstats.likelihoods import Likelihood
from causalstats.solvers.sums import spectrum


@dataclass(frozen=True, eq=False)
class Meat:
    """In whitened coordinates: the sum of squares, the number of clusters, and what ``Freedom`` needs."""

    squares: np.ndarray
    clusters: int
    slight: np.ndarray
    influential: Influential | None = None


@dataclass(frozen=True, eq=False)
class Whitened:
    """Reads rows at a point, in the coordinates of ``root``: ``root @ root.T`` is the inverse Hessian."""

    basis: Basis
    likelihood: Likelihood
    point: Point
    root: np.ndarray

    @cached_property
    def slots(self) -> int:
        """The number of levels that a row touches."""
        return 0 if self.point.levels is None else self.likelihood.outputs

    def pieces(self, rows: Rows) -> Iterator[Contributions]:
        return Contributions.pieces(rows, self.basis, self.likelihood, self.point)

    def read(self, own: Contributions) -> tuple[np.ndarray, np.ndarray]:
        """Each observation's scores (rows, width), and a factor (rows, outputs, width) of its part of the Hessian.

        The last ``slots`` entries are those of its sample's level.
        """
        count, outputs = own.eta.shape
        jacobian = (own.jacobian.reshape(count * outputs, -1) @ self.root).reshape(count, outputs, -1)
        if self.point.levels is not None:
            jacobian = np.concatenate([jacobian, self.point.levels.roots.take(own.rows.sample, axis=0)], axis=2)
        scores = np.einsum("na,nai->ni", own.residual, jacobian)
        if self.point.profile is not None:
            scores[:, : len(self.root)] = own.scores() @ self.root
        values, vectors = spectrum(own.curvature)
        jacobian = jacobian if outputs == 1 else vectors.mT @ jacobian
        jacobian *= np.sqrt(np.maximum(values, 0.0))[:, :, None]
        return scores, jacobian

    def far_from_full(self, own: Contributions) -> bool:
        """Whether a bound that needs no whitening rules out a leverage of 1, as convergence does for classes."""
        if own.eta.shape[1] > 1:
            return True
        bounds = np.einsum("nk,nk->n", own.exog, own.exog) * np.sum(self.root**2)
        if self.point.levels is not None:
            bounds += self.point.levels.roots[own.rows.sample, 0, 0] ** 2
        return bool((bounds * own.curvature[:, 0, 0]).max() < FULL)

    def shares(self, factors: np.ndarray) -> np.ndarray:
        """(rows, size): each observation's share of the variance of each standardised coefficient."""
        slopes = factors[:, :, : len(self.root)]
        along = (slopes.reshape(-1, len(self.root)) @ self.coefficients).reshape(slopes.shape)
        return np.einsum("nai,nai->ni", along, along)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(size, size): each standardised coefficient's direction, as a column of length 1."""
        return self.root.T / np.linalg.norm(self.root, axis=1)


def by_row(design: Design, reader: Whitened, power: float) -> Meat:
    """HC1 without its factor, HC2 or HC3, for a power of 0, 1/2 or 1."""

    def merge(left: Any, right: Any) -> Any:
        return left[0] + right[0], left[1] + right[1], left[2] + right[2]

    squares, slight, kept = design.reduce(partial(_sum_rows, reader, power), merge)
    factors, copies, samples = map(np.concatenate, zip(*kept, strict=True))
    levels = samples[:, None].astype(int) * reader.slots + np.arange(reader.slots)
    return Meat(squares, 0, slight, Influential(Axes.of_batch(np.arange(len(factors)), factors), copies, levels))


def _sum_rows(reader: Whitened, power: float, rows: Rows) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    size = len(reader.root)
    kept = [(np.zeros((0, reader.likelihood.outputs, size + reader.slots)), np.zeros(0), rows.sample[:0])]
    squares, slight = np.zeros((size, size)), np.zeros(size)
    for own in reader.pieces(rows):
        if not power and reader.far_from_full(own):
            scores = own.scores()
            counted = scores if own.rows.frequencies is None else scores * own.counts[:, None]
            squares += reader.root.T @ (scores.T @ counted) @ reader.root
            continue
        scores, factors = reader.read(own)
        slopes = factors[:, :, :size]
        leverages = np.einsum("nai,nai->n", slopes, slopes)
        total = leverages + np.einsum("nai,nai->n", factors[:, :, size:], factors[:, :, size:])
        if power and factors.shape[1] > 1:
            scores = Axes.of_batch(np.arange(len(factors)), factors).correct(scores, power)
            scores *= np.sqrt(own.counts)[:, None]
        else:
            scores *= (np.sqrt(own.counts) * (inflation(total, power) if power else 1.0))[:, None]
        squares += (scores.T @ scores)[:size, :size]
        influential = (leverages >= SLIGHT) & ((power == 0.5) | (total >= FULL))
        kept.append((factors[influential], own.counts[influential], own.rows.sample[influential]))
        if power == 0.5:
            slight += (own.counts * ~influential) @ reader.shares(factors) ** 2
    return squares, slight, kept
