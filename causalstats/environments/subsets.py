"""Going through every set of terms with one linear solve each, as ICP and EILLS are defined."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.environments.selection import MOST_ENUMERATED, Bench, select
from causalstats.environments.task import Support, Task

_MOST_CELLS = 2**30  # Sets times squared columns.
_PRESELECTED = 14
_CHUNK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Subsets:
    """The subsets of some free terms. Bit b of a subset's number stands for ``window[b]``."""

    task: Task
    window: Support

    @classmethod
    def of(cls, task: Task, most: int = MOST_ENUMERATED) -> "Subsets":
        """All free terms if that is affordable; or else those that CoCo keeps, and then the most predictive."""
        if len(task.terms) <= most and task.width**2 << len(task.terms) <= _MOST_CELLS:
            return cls(task, task.everything)
        bench = Bench(task)
        kept = np.isin(task.everything, select(bench, exhaustive=False).support)
        ranked = np.lexsort((-bench(task.everything).terms[0][0], ~kept))[: min(most, _PRESELECTED)].tolist()
        while (
            len(window := task.closed(tuple(ranked))) > most
            or len(task.columns(window)) ** 2 << len(window) > _MOST_CELLS
        ):
            ranked.pop()
        return cls(task, window)

    def __len__(self) -> int:
        return 1 << len(self.window)

    @property
    def exhaustive(self) -> bool:
        return self.window == self.task.everything

    @property
    def settings(self) -> dict[str, str]:
        return {"search": "exhaustive" if self.exhaustive else "preselected"}

    @property
    def notes(self) -> tuple[str, ...]:
        if self.exhaustive:
            return ()
        return (
            f"Only the subsets of {len(self.window)} preselected terms were tried, out of {len(self.task.terms)}. The "
            "result holds if those include every cause.",
        )

    @cached_property
    def columns(self) -> np.ndarray:
        return self.task.columns(self.window)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The subsets that have the main effects of their interactions."""
        numbers = np.arange(len(self))
        for bit, term in enumerate(self.window):
            if needed := sum(1 << self.window.index(other) for other in self.task.needs.get(term, ())):
                numbers = numbers[(numbers >> bit & 1 == 0) | (numbers & needed == needed)]
        return numbers

    def support(self, number: int) -> Support:
        return tuple(term for bit, term in enumerate(self.window) if number >> bit & 1)

    def masks(self, numbers: np.ndarray) -> np.ndarray:
        """(sets, columns): which of ``columns`` are in each set."""
        return (numbers[:, None] | len(self)) & self._bits > 0

    def chunks(self, numbers: np.ndarray, cells: int = 0) -> list[np.ndarray]:
        """Pieces that fit the cache, when each set takes ``cells`` numbers beside its matrix."""
        size = max(_CHUNK_CELLS // (len(self.columns) ** 2 + cells + 1), 1)
        return [numbers[start : start + size] for start in range(0, len(numbers), size)]

    @cached_property
    def _bits(self) -> np.ndarray:
        bits = np.full(self.task.width, len(self))
        for bit, term in enumerate(self.window):
            bits[self.task.groups[term]] = 1 << bit
        return bits[self.columns]


def restrict(matrices: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Matrices with the identity in the rows and columns that are masked out, so that one shape serves every set."""
    return np.where(masks[:, :, None] & masks[:, None, :], matrices, np.eye(masks.shape[1]))


def solve_within(matrices: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """(sets, k): least squares on each mask's columns, from cross-products (..., k + 1, k + 1)."""
    return np.linalg.solve(restrict(matrices[..., :-1, :-1], masks), (matrices[..., :-1, -1] * masks)[..., None])[
        ..., 0
    ]
