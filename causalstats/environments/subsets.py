"""Least squares on every subset of some terms, at a few operations for each.

The terms are taken in turn, and each doubles the regressions so far: once it is dropped, and once regressed out.
"""

from collections.abc import Callable, Iterator

import numpy as np

from causalstats.progress import tick

State = tuple[np.ndarray, ...]
"""What is known of some regressions, which lie along one of the last two axes of each array."""
Step = Callable[[State, bool], State]
"""Takes the first remaining column out of a state, by regressing on it or else by dropping it."""

_CACHE_CELLS = 2**16


def residual_squares(first: np.ndarray, others: np.ndarray, fixed: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """(2, subsets): the residual sum of squares of the last variable in ``first``, and the sum of those in ``others``.

    Parameters
    ----------
    first, others : (q, q) and (E, q, q) cross-products
    fixed : the columns that are in every regression
    groups : the columns of each term; bit b of a subset's number stands for ``groups[b]``
    """
    order = column_order(fixed, groups)
    matrices = np.concatenate([own[:, order[:, None], order] for own in (first[None], others)])
    # An environment may lack a level, or have fewer rows than columns.
    diagonals = np.einsum("eii->ei", matrices)
    diagonals += 1e-10 * diagonals.mean(axis=1, keepdims=True) + 1e-100
    start, found = np.ascontiguousarray(matrices.transpose(1, 2, 0))[:, :, None], np.empty((2, 1 << len(groups)))
    ones = np.ones(len(others))
    for numbers, (left,) in every_regression((start,), _schur_step, len(fixed), groups, axis=-2):
        found[0, numbers], found[1, numbers] = left[0, 0, :, 0], left[0, 0, :, 1:] @ ones
    return found


def column_order(fixed: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """The order in which ``every_regression`` takes the columns, with the outcome last."""
    return np.concatenate([fixed, *(groups[bit] for bit in _widest_first(groups)), [-1]]).astype(int)


def every_regression(
    state: State, step: Step, fixed: int, groups: list[np.ndarray], axis: int = -1
) -> Iterator[tuple[np.ndarray, State]]:
    """The numbers of some subsets at a time, and their states once only the outcome is left."""
    cells = sum(own.shape[-2] * own.shape[-1] for own in state)
    for _ in range(fixed):
        state = step(state, True)
    pending = [(np.zeros(1, dtype=int), state, _widest_first(groups))]
    while pending:
        numbers, state, bits = pending.pop()
        if not bits:
            tick()
            yield numbers, state
        elif len(numbers) > 1 and len(numbers) * cells << len(bits) > _CACHE_CELLS:
            first, second = zip(*(np.split(own, 2, axis) for own in state), strict=True)
            pending += [(numbers[len(numbers) // 2 :], second, bits), (numbers[: len(numbers) // 2], first, bits)]
        else:
            without = state
            for _ in groups[bits[0]]:
                without, state = step(without, False), step(state, True)
            if cells > _CACHE_CELLS // 32:  # One regression is work enough for a call, and joining them would copy.
                pending += [(numbers + (1 << bits[0]), state, bits[1:]), (numbers, without, bits[1:])]
            else:
                both = tuple(np.concatenate(pair, axis) for pair in zip(without, state, strict=True))
                pending.append((np.concatenate([numbers, numbers + (1 << bits[0])]), both, bits[1:]))


def members_of(numbers: np.ndarray, terms: int) -> np.ndarray:
    """(sets, terms): the subsets with these numbers."""
    return numbers[:, None] >> np.arange(terms) & 1 == 1


def _widest_first(groups: list[np.ndarray]) -> list[int]:
    """A term is regressed out once for each subset of those before it, so the costly ones come first."""
    return sorted(range(len(groups)), key=lambda bit: -len(groups[bit]))


def _schur_step(state: State, regress: bool) -> State:
    """For matrices that lie along the first two axes, each with a regression of its own."""
    (matrices,) = state
    if not regress:
        return (matrices[1:, 1:],)
    update = matrices[1:, :1] * (matrices[:1, 1:] / matrices[0, 0])
    return (np.subtract(matrices[1:, 1:], update, out=update),)
