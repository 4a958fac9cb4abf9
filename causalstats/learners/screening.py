"""How a flexible predictor and CoCo's rule meet, without knowing each other."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalstats.data import Rows
from causalstats.likelihoods import Likelihood

Train = Callable[[Rows, np.ndarray], Callable[[Rows], np.ndarray]]
"""From shuffled rows and a mask of the columns to use, a function that gives the mean response of other rows."""

NARROW = 100
"""Up to this many columns are taken for variables that may be causes one by one; more, for pixels or features."""

_SUREST = 1e-7


@dataclass(frozen=True, eq=False)
class Screening:
    """The rule's verdict.

    Attributes
    ----------
    kept : (columns,) False for the columns of the spurious terms
    table : makes ``results.selection`` from the names of the terms whose effect is clear
    caution : why the rule had nothing to go on, or empty
    """

    kept: np.ndarray
    table: Callable[[Collection[str]], pd.DataFrame]
    caution: str = ""


Screen = Callable[[Train, int], Screening]
"""The rule, given a way to train the predictor and a seed."""


def linear_predictor(likelihood: Likelihood, mean: np.ndarray) -> np.ndarray:
    """(rows, outputs), from the mean response. A probability of 0 or 1, as a tree gives, keeps a finite loss."""
    if likelihood.categorical:
        mean = np.clip(mean.astype(float), _SUREST, 1 - _SUREST)
    return np.log(mean[:, 1:] / mean[:, :1]) if mean.ndim == 2 else likelihood.link(mean)[:, None]
