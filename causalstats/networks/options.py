"""The options of a network fit, checked once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causalstats.exceptions import OptionError, choose, non_negative, whole_number

CRITERIA = ("risk", "accuracy", "balanced_accuracy")
PENALTY_OPTIONS = ("penalty", "layers", "mixture", "components", "warm_start")


@dataclass(frozen=True, eq=False)
class TrainingOptions:
    """What the user asked for; None leaves the choice to the fit. docs/prediction.md describes each."""

    seed: int = 0
    holdout: float = 0.2
    validation: Any = None
    criterion: str = "risk"
    search: bool = True
    penalty: Any = None
    layers: str | Sequence[str] | None = None
    mixture: float | None = None
    components: int | None = None
    warm_start: bool | None = None
    batch_size: int | None = None
    steps: int | None = None
    learning_rate: float = 0.003
    weight_decay: float | None = None
    dropout: float = 0.0
    progress: bool = True

    def __post_init__(self) -> None:
        whole_number("seed", self.seed, 0)
        choose("criterion", self.criterion, CRITERIA)
        choose("warm_start", self.warm_start, (None, True, False))
        for name in ("search", "progress"):
            choose(name, getattr(self, name), (True, False))
        for name, least in {"components": 0, "batch_size": 1, "steps": 1}.items():
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), least)
        limits = {"holdout": 0.5, "mixture": 1, "dropout": 0.9, "learning_rate": np.inf, "weight_decay": np.inf}
        for name, most in limits.items():
            value = getattr(self, name)
            if (value is not None or name not in ("mixture", "weight_decay")) and non_negative(name, value) > most:
                raise OptionError(f"{name} must be at most {most}, not {value!r}.")
        if not self.learning_rate:
            raise OptionError("learning_rate must be above 0.")
        if self.penalty is not None and not self.weights:
            raise OptionError("penalty is empty; give one weight, several to choose from, or leave it out.")
        if self.criterion != "risk" and self.validation is None:
            raise OptionError(f"criterion={self.criterion!r} is measured on validation=, which was not given.")
        if self.components and (self.layers not in (None, "last") or self.warm_start is False):
            raise OptionError("components= refits the last layer of the ERM fit; leave out layers= and warm_start=.")

    @property
    def weights(self) -> list[float]:
        """The penalty's weights that the user gave, from the smallest."""
        given: Any = [] if self.penalty is None else np.ravel(np.array(self.penalty, dtype=object))
        return sorted({non_negative("penalty", weight) for weight in given})

    @property
    def sets_penalty(self) -> bool:
        return any(getattr(self, name) is not None for name in PENALTY_OPTIONS)
