"""What an average effect averages: the outcome, a function of its class, or a function of a censored time."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from causalstats.data import Layout, Rows
from causalstats.exceptions import OptionError, listed, non_negative
from causalstats.likelihoods import Likelihood

SHORT = (
    "In some arm or subgroup the last rows were censored before the horizon, so its mean is unknown; choose an earlier "
    "horizon."
)
_ROWS = 2**10  # Survival curves are held for this many rows at a time.


def measure_of(layout: Layout, rows: Rows, restricted: bool, horizon: Any, at_least: Any) -> Measure:
    """From the options of ``average_effect``, for the experiment's ``rows``."""
    likelihood, classes = layout.likelihood, layout.classes
    if not likelihood.censored and (restricted or horizon is not None):
        raise OptionError("A restricted mean and horizon= need a time to an event, with family='survival'.")
    if not likelihood.ordered and at_least is not None:
        raise OptionError("at_least= names a class of an outcome with family='ordinal'.")
    if likelihood.censored:
        return _until(rows, horizon, restricted)
    if at_least is not None:
        if at_least not in list(classes[1:]):
            raise OptionError(f"at_least={at_least!r} must be a class above the lowest: {listed(classes[1:], 20)}.")
        return Scores(f"risks of {at_least} or above", 1.0 * (np.arange(len(classes)) >= classes.index(at_least)))
    if not likelihood.ordered:
        return Measure(
            "rates per unit of exposure" if "exposure" in layout.offsets else "risks" if classes else "means"
        )
    return class_scores(classes)


def class_scores(classes: tuple[Any, ...]) -> Scores:
    """The labels of ordered classes if they are rising numbers, and otherwise 1, 2, ..."""
    if all(isinstance(label, Real) for label in classes) and np.all(np.diff(np.array(classes, dtype=float)) > 0):
        return Scores("means", np.array(classes, dtype=float))
    name = f"mean scores (1 for {classes[0]} to {len(classes)} for {classes[-1]})"
    return Scores(name, np.arange(len(classes)) + 1.0)


@dataclass(frozen=True, eq=False)
class Measure:
    """The outcome itself. ``name`` is what the arms' means are called."""

    name: str

    def predicted(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        """Its expectation for each linear predictor, (rows,)."""
        return likelihood.mean(eta[:, None])

    def slope(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        """The derivative of ``predicted``."""
        if not likelihood.needs_level:
            return likelihood.mean_slope(eta[:, None])
        return (self.predicted(likelihood, eta + 1e-5) - self.predicted(likelihood, eta - 1e-5)) / 2e-5

    def observed(self, likelihood: Likelihood, eta: np.ndarray, rows: Rows, cells: np.ndarray) -> np.ndarray:
        """(rows,) its value, or what stands in for that; NaN throughout a cell in which nothing can."""
        return rows.endog

    def is_chance(self, outcomes: np.ndarray) -> bool:
        return bool(0 <= outcomes.min() <= outcomes.max() <= 1)


@dataclass(frozen=True, eq=False)
class Scores(Measure):
    """A number for each class."""

    values: np.ndarray

    def predicted(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        return likelihood.mean(eta[:, None]) @ self.values

    def observed(self, likelihood: Likelihood, eta: np.ndarray, rows: Rows, cells: np.ndarray) -> np.ndarray:
        return self.values[rows.endog.astype(np.intp)]


@dataclass(frozen=True, eq=False)
class Until(Measure):
    """The time without an event up to a horizon if it is ``restricted``, and otherwise whether all of it was.

    What stands in for a censored value is doubly robust: it has the right mean if the model is right, or if censoring
    within a cell has nothing to do with the outcome. Without covariates, a cell's mean is Kaplan and Meier's.
    """

    horizon: float
    restricted: bool

    def predicted(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        knots, hazards = self._steps(likelihood)
        widths = np.append(np.diff(knots), 0.0) if self.restricted else np.arange(len(knots)) == len(knots) - 1
        blocks = np.array_split(np.exp(eta), len(eta) // _ROWS + 1)
        return np.concatenate([np.exp(-np.outer(risks, hazards)) @ widths for risks in blocks])

    def observed(self, likelihood: Likelihood, eta: np.ndarray, rows: Rows, cells: np.ndarray) -> np.ndarray:
        assert rows.follow_up is not None
        (time, event), (knots, hazards), found = rows.follow_up.T, self._steps(likelihood), np.zeros(len(rows))
        lost, ended = (event == 0) & (time < self.horizon), np.minimum(time, self.horizon)
        values = ended if self.restricted else 1.0 * ((time > self.horizon) | (event == 0))
        steps = np.digitize(ended, knots[:-1]) - 1
        for cell in (np.flatnonzero(cells == number) for number in np.unique(cells)):
            times, inflation = _inverse_censoring(ended[cell], lost[cell], rows.weights_at(cell))
            if np.isinf(inflation[-1]):
                found[cell] = np.nan
                continue
            at_knots = inflation[np.searchsorted(times, knots)]
            for at in np.array_split(cell, len(cell) // _ROWS + 1):
                # A row's weight grows while others are censored, and what it gains is taken back at the model's value.
                own = inflation[np.searchsorted(times, ended[at]) + lost[at]]
                expected = self._given_survival(knots, np.outer(np.exp(eta[at]), hazards))
                last = np.where(lost[at], expected[np.arange(len(at)), steps[at]], values[at])
                found[at] = own * last - np.vecdot(expected, np.diff(np.minimum(own[:, None], at_knots)))
        return found

    def is_chance(self, outcomes: np.ndarray) -> bool:
        return not self.restricted

    def _steps(self, likelihood: Any) -> tuple[np.ndarray, np.ndarray]:
        """Times from 0 to the horizon, and the cumulative baseline hazard midway between each two and at the last."""
        knots = np.unique(np.minimum([0.0, *likelihood.starts, *likelihood.ends, self.horizon], self.horizon))
        times, zeros = np.append(knots[:-1] + np.diff(knots) / 2, self.horizon), np.zeros(len(knots))
        return knots, likelihood.cumulative(likelihood.read(zeros, np.column_stack([times, zeros]), zeros))

    def _given_survival(self, knots: np.ndarray, hazards: np.ndarray) -> np.ndarray:
        """(rows, steps): the expectation for a row that is still at risk in each step."""
        curves = np.exp(-np.minimum(hazards, 600.0))
        if not self.restricted:
            return curves[:, -1:] / curves[:, :-1]
        return knots[:-1] + np.cumsum((curves[:, :-1] * np.diff(knots))[:, ::-1], axis=1)[:, ::-1] / curves[:, :-1]


def _until(rows: Rows, horizon: Any, restricted: bool) -> Until:
    assert rows.follow_up is not None
    longest = rows.follow_up[:, 0].max()
    if horizon is None:
        raise OptionError(
            f"An average effect on a time to an event needs horizon=, up to the experiment's {longest:g}. It compares "
            "the chances of surviving that long or, with scale='restricted_mean', the mean times up to it."
        )
    if not 0 < (horizon := non_negative("horizon", horizon)) <= longest:
        raise OptionError(
            f"horizon={horizon:g} must be above 0, and within the experiment's follow-up, which ends at {longest:g}. "
            "Beyond that, nothing could check the external data."
        )
    return Until(
        f"{'restricted means up to' if restricted else 'chances of survival at'} {horizon:g}", horizon, restricted
    )


def _inverse_censoring(time: np.ndarray, lost: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and one over Kaplan and Meier's chance of being followed just before each, and after all.

    At a tie, events come first.
    """
    times, numbers = np.unique(time, return_inverse=True)
    later = np.append(np.cumsum(np.bincount(numbers, weights)[:0:-1])[::-1], 0.0)
    leaving = np.bincount(numbers, weights * lost)
    with np.errstate(divide="ignore"):
        return times, np.cumprod(np.append(1.0, 1 + leaving / np.where(leaving > 0, later, 1.0)))
