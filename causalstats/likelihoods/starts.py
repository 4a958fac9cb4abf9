"""Where the solver starts, and which levels it need not look for."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.expansion import Place
from causalstats.likelihoods.ordinal import Ordinal
from causalstats.likelihoods.pieces import Piece, Pieces
from causalstats.solvers.sums import sums_by

INFINITE = 100.0
"""A level this large is infinite to the last digit of any mean."""


@dataclass(frozen=True, eq=False)
class Survey:
    """Weighted sums from a first pass over the rows.

    Attributes
    ----------
    constants, loss : of a linear predictor that suits each piece's rows, apart from the offset, and of its loss
    sizes, sums : (groups,) and (groups, k), of 1 and of the columns. Without groups, all rows are one.
    gram : (k, k) of the columns, if there are no groups
    resistance : (outputs + 1, groups) of the rows that would not gain if a level ran off in each direction
    sides : (2,) of the rows below and above an ordinal outcome's middle threshold; otherwise 1
    """

    constants: np.ndarray
    loss: float
    sizes: np.ndarray
    sums: np.ndarray
    gram: np.ndarray
    resistance: np.ndarray
    sides: np.ndarray

    @classmethod
    def of(cls, likelihood: Likelihood, pieces: Pieces) -> Survey:
        return pieces.reduce(partial(_of_piece, likelihood, pieces.groups), operator.add)

    def __add__(self, other: Survey) -> Survey:
        return Survey(*(getattr(self, name) + getattr(other, name) for name in self.__match_args__))

    @property
    def infinite(self) -> np.ndarray:
        """(groups, outputs): ``INFINITE`` in size for a group whose outcome lies at an end of its range, else 0."""
        return INFINITE * (self.resistance == 0).T @ _directions(len(self.constants))

    def place(self, likelihood: Likelihood, start: np.ndarray | None, levels: np.ndarray | None) -> Place:
        """What is not given is chosen to bring the linear predictor near the best constant."""
        constant, infinite = self.constants / max(self.sizes.sum(), 1e-300), self.infinite
        if start is None and self.gram.size:
            scale = np.maximum(self.gram.diagonal(), 1e-300) ** -0.5
            shares = np.linalg.solve(
                self.gram * scale * scale[:, None] + 1e-12 * np.eye(len(scale)), self.sums[0] * scale
            )
            start = np.outer(constant, shares * scale)
        start = np.zeros((len(constant), self.sums.shape[1])) if start is None else start
        if not len(infinite):
            return Place(likelihood, start, infinite)
        guesses = constant - self.sums @ start.T / np.maximum(self.sizes, 1e-300)[:, None]
        if levels is not None:
            guesses = np.where(np.abs(levels - infinite) < INFINITE / 2, levels - infinite, guesses)
        counted = infinite[:, 0] == 0 if len(constant) == 1 and infinite.any() else None
        return Place(likelihood, start, guesses + infinite, counted)


def _of_piece(likelihood: Likelihood, count: int, piece: Piece) -> Survey:
    exog, y, weights, groups, outputs = piece.exog, piece.y, piece.weights, piece.groups, likelihood.outputs
    total, offset = weights.sum(), 0.0 if piece.offset is None else piece.offset[:, None]
    resistance = np.zeros((outputs + 1, count))
    sides = np.bincount(y > likelihood.middle, weights, 2) if isinstance(likelihood, Ordinal) else np.ones(2)
    with np.errstate(all="ignore"):
        constant = likelihood.start(y, weights) - np.mean(offset) if total > 0 else np.zeros(outputs)
        losses = likelihood.loss(np.zeros((len(y), outputs)) + constant + offset, y)
        loss = np.sum(weights * losses, where=weights > 0)
        if groups is None:
            sums, gram = (weights @ exog)[None], exog.T * weights @ exog
            return Survey(total * constant, loss, np.array([total]), sums, gram, resistance, sides)
        for at, direction in enumerate(_directions(outputs)):
            far = np.tile(INFINITE * direction, (len(y), 1))
            gains = (np.abs(likelihood.residual(far, y) @ direction) < 1e-12) & (not likelihood.least_squares)
            if outputs == 1 and gains.any():  # A loss may also flatten where it is largest.
                gains &= likelihood.loss(far, y) <= losses
            resistance[at] = np.bincount(groups, ~gains * weights, count)
    sizes, sums = np.bincount(groups, weights, count), sums_by(groups, exog, count, weights)
    return Survey(total * constant, loss, sizes, sums, np.zeros((0, 0)), resistance, sides)


def _directions(outputs: int) -> np.ndarray:
    return np.vstack([-np.eye(outputs), np.ones(outputs)])
