"""How a conclusion depends on the bias that one is willing to allow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import OptionError
from causalstats.fusion.intervals import Bounded
from causalstats.results import Summary, Table, plots
from causalstats.results.summary import cell, interval_headers

_SIDES = {1: "lies above 0", 0: "holds 0", -1: "lies below 0"}
_MOST_STRETCHES = 6
_SETTLED = 0.05  # The share moves in steps, so within this many errors of a crossing a limit can cross back.


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """One coefficient's estimate and interval as the bound on its observational bias grows.

    Attributes
    ----------
    table : by ``max_bias``, the estimate, conf_low, conf_high, p_value, and the share taken from the observational fit
    breakdown : the smallest bound at which the interval holds 0; infinite if it never does
    regained : the next larger bound at which it leaves 0 out again, as the experiment takes over; infinite if none
    least_bias : the smallest size of bias that the data do not reject
    stretches : each bound from which the interval lies above 0 (1), holds it (0), or lies below it (-1)
    experiment : the experiment's own estimate and limits
    """

    term: str
    alpha: float
    table: pd.DataFrame
    stretches: tuple[tuple[float, int], ...]
    least_bias: float
    experiment: tuple[float, float, float]

    @classmethod
    def of(
        cls, term: str, at: Callable[[np.ndarray], Bounded], gap: tuple[float, float], bounds: Any, alpha: float
    ) -> Sensitivity:
        """``at`` gives the intervals under some bounds, and ``gap`` the estimated bias with its margin of error."""
        alone = at(np.array([np.inf]))
        unit = max(float(alone.error[0, 0]), gap[1])

        def side(bounds: np.ndarray) -> np.ndarray:
            found = at(bounds)
            return (np.sign(found.estimate) * (found.pvalue(np.zeros(1)) < alpha))[0]

        stretches = [(0.0, int(side(np.zeros(1))[0]))]
        while len(stretches) < _MOST_STRETCHES:
            after = stretches[-1][0] + _SETTLED * unit * (len(stretches) > 1)
            start = _first(lambda bounds: side(bounds) != stretches[-1][1], after, unit)
            if np.isinf(start):
                break
            stretches.append((start, int(side(np.array([start]))[0])))
        breakdown = next((start for start, own in stretches if not own), np.inf)
        if bounds is None:
            reach = max(abs(gap[0]) + gap[1], 2 * alone.error[0, 0])
            bounds = np.linspace(0, 1.25 * (breakdown if reach < breakdown < 5 * reach else reach), 41)
        try:
            bounds = np.sort(np.array(bounds, dtype=float, ndmin=1))
        except TypeError, ValueError:
            bounds = np.array([np.nan])
        if bounds.ndim != 1 or not bounds.size or not (bounds >= 0).all():
            raise OptionError("max_bias must be one or more numbers, each 0 or more.")
        found = at(bounds)
        (low, high), pvalue = found.limits(alpha)[0].T, found.pvalue(np.zeros(1))[0]
        columns = {"estimate": found.estimate[0], "conf_low": low, "conf_high": high, "p_value": pvalue}
        table = pd.DataFrame({**columns, "share": found.share[0]}, index=pd.Index(bounds, name="max_bias"))
        experiment = (float(alone.estimate[0, 0]), *map(float, alone.limits(alpha)[0, 0]))
        return cls(term, alpha, table, tuple(stretches), max(abs(gap[0]) - gap[1], 0.0), experiment)  # type: ignore[arg-type]

    @property
    def breakdown(self) -> float:
        return next((start for start, side in self.stretches if not side), np.inf)

    @property
    def regained(self) -> float:
        return next((start for start, side in self.stretches if side and start > self.breakdown), np.inf)

    def summary(self) -> Summary:
        """About ten rows of the table, and the conclusion in words."""
        shown = self.table.iloc[:: max(len(self.table) // 10, 1)]
        headers = ["max bias", "estimate", *interval_headers(self.alpha), "p-value", "share"]
        (estimate, low, high), (first, *later) = self.experiment, self.stretches
        steps = [f"{_SIDES[first[1]]} {'if there is no bias' if later else 'under every bound'}"]
        steps += [f"{_SIDES[side]} from a bound of {cell(start)}" for start, side in later]
        notes = [
            f"The interval {'; it '.join(steps)}.",
            f"If the bias may be of any size, it is the experiment's own: {cell(estimate)}, "
            f"from {cell(low)} to {cell(high)}.",
        ]
        if self.least_bias:
            notes.append(f"The data reject any bound below {cell(self.least_bias)}, so do not rely on those rows.")
        notes.append(
            "Each interval holds its level if the estimate that takes the observational sample at face value is biased "
            "by no more than the bound. 'share' is how far the estimate moves from the experiment's towards that one."
        )
        return Summary([Table(list(shown.itertuples()), headers, f"Sensitivity of {self.term} to bias")], notes)

    def plot(self, ax: Any = None) -> Any:
        """Draw the estimate and its interval against the bound, and return the matplotlib axes."""
        ax, table = plots.axes(ax), self.table[np.isfinite(self.table.index)]
        label = f"{100 - 100 * self.alpha:g}% interval"
        ax.fill_between(table.index, table["conf_low"], table["conf_high"], color="C0", alpha=0.2, lw=0, label=label)
        ax.plot(table.index, table["estimate"], color="C0", label="estimate")
        for limit, legend in zip(self.experiment[1:], ("experiment alone", None), strict=True):
            ax.axhline(limit, color="C1", linestyle=":", label=legend)
        ax.axhline(0, color="0.4", linewidth=0.8)
        if self.least_bias:
            ax.axvspan(0, self.least_bias, color="0.5", alpha=0.2, lw=0, label="bounds that the data reject")
        if 0 < self.breakdown <= table.index.max():
            ax.axvline(self.breakdown, color="C3", linestyle="--", label="interval reaches 0")
        ax.margins(x=0)
        ax.set(xlabel="Largest bias allowed", ylabel=plots.text(self.term))
        plots.legend(ax, fontsize="small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return ax

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def _first(holds: Callable[[np.ndarray], np.ndarray], start: float, unit: float) -> float:
    """Scan for the first bound at which a condition holds, then scan ever more finely just below it."""
    bounds = start + np.append(0.0, unit * np.geomspace(1e-3, 1e3, 120))
    for _ in range(4):
        found = holds(bounds)
        if not found.any():
            return np.inf
        first = int(found.argmax())
        bounds = np.linspace(bounds[max(first - 1, 0)], bounds[first], 30)
    return float(bounds[-1])
