"""The sets of terms that ICP and EILLS go through."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.search import select
from causalstats.environments.task import Task

_MOST_TERMS = 20
_MOST_CELLS = 2**30  # Sets times squared columns.
_PRESELECTED = 14


@dataclass(frozen=True, eq=False)
class Window:
    """The subsets of some free terms, ``members``. Bit b of a subset's number stands for the b-th of them."""

    task: Task
    members: np.ndarray

    @classmethod
    def of(cls, task: Task, most: int = _MOST_TERMS) -> Window:
        """All free terms if that is affordable; or else those of CoCo's sparse fit, and then the most predictive."""
        terms, everything = task.terms, np.ones(len(task.terms), dtype=bool)

        def affordable(members: np.ndarray) -> bool:
            return members.sum() <= most and len(terms.columns(members)) ** 2 << int(members.sum()) <= _MOST_CELLS

        if affordable(everything):
            return cls(task, everything)
        rule, selection = select(task, Scatter.of(task.design), sparse=True)
        ranked = np.lexsort((terms.prices - rule.weigh(everything[None]).gain[0], ~selection.kept[0]))
        sets = (np.isin(np.arange(len(terms)), ranked[:size]) for size in range(min(most, _PRESELECTED), -1, -1))
        return cls(task, next(filter(affordable, map(terms.with_lower, sets)), ~everything))

    def __len__(self) -> int:
        return 1 << len(self.groups)

    @cached_property
    def groups(self) -> list[np.ndarray]:
        return [self.task.terms.groups[term] for term in np.flatnonzero(self.members)]

    @property
    def exhaustive(self) -> bool:
        return bool(self.members.all())

    @property
    def settings(self) -> dict[str, str]:
        return {"search": "exhaustive" if self.exhaustive else "preselected"}

    @property
    def notes(self) -> tuple[str, ...]:
        if self.exhaustive:
            return ()
        return (
            f"Only the subsets of {len(self.groups)} preselected terms were tried, out of {len(self.task.terms)}. The "
            "result holds if those include every cause.",
        )

    @cached_property
    def columns(self) -> np.ndarray:
        return self.task.terms.columns(self.members)

    @cached_property
    def allowed(self) -> np.ndarray:
        """(subsets,): whether each has the main effects of its interactions."""
        allowed, numbers = np.ones(len(self), dtype=bool), np.arange(len(self))
        for bit, needs in enumerate(self.task.terms.needs[np.ix_(self.members, self.members)]):
            if needed := int(np.sum(1 << np.flatnonzero(needs))):
                allowed &= (numbers >> bit & 1 == 0) | (numbers & needed == needed)
        return allowed

    @cached_property
    def numbers(self) -> np.ndarray:
        return np.flatnonzero(self.allowed)

    def masks(self, numbers: np.ndarray) -> np.ndarray:
        """(sets, columns): which of ``columns`` are in each set."""
        return (numbers[:, None] | len(self)) & self._bits > 0

    @cached_property
    def _bits(self) -> np.ndarray:
        bits = np.full(self.task.width, len(self))
        for bit, own in enumerate(self.groups):
            bits[own] = 1 << bit
        return bits[self.columns]
