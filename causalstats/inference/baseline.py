"""The baseline hazard that goes with a linear predictor, by Breslow's estimator, and its error."""

import operator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from causalstats.data import Design, Rows
from causalstats.inference.linear import Linear
from causalstats.solvers.algebra import ratio
from causalstats.solvers.sums import sums_by

_MOST_SPANS, _SPAN_EVENTS = 20, 10


@dataclass(frozen=True, eq=False)
class Baseline:
    """One stratum for all rows or, where samples have levels, one for each and a last for a sample that is not known.

    A log cumulative hazard has the error of the linear predictor, less ``deviations`` times that of the coefficients,
    plus a part of its own. The deviations are pooled over spans of time, since those of single events give rows away.

    Attributes
    ----------
    hazards : (strata, pieces) the increments of the cumulative hazard, where the linear predictor is 0
    tied : (strata, pieces) what a curve multiplies each by, since tied events use up their risk set
    noise : (strata, pieces) the squared relative error of each
    level_noise : (strata,) the part of any log cumulative hazard's variance that is the level's
    spans, deviations : (strata, pieces) and (strata, spans, columns) each piece's span, and by span the mean of the
        columns among those at risk, less its average over the stratum's events
    follow_up, events : (strata,) the longest time, and the number of events
    borrowed : (1, pieces) increments that other samples have improved. They are given the error of ``hazards``.
    """

    hazards: np.ndarray
    tied: np.ndarray
    noise: np.ndarray
    level_noise: np.ndarray
    spans: np.ndarray
    deviations: np.ndarray
    follow_up: np.ndarray
    events: np.ndarray
    borrowed: np.ndarray | None = None

    @classmethod
    def of(cls, design: Design, linear: Linear) -> Baseline:
        if linear.levels is None:
            return cls._by_stratum(design, linear, 1)
        pooled = cls._by_stratum(design, Linear(linear.coefficients if linear.unseen is None else linear.unseen), 1)
        own = cls._by_stratum(design, linear, len(design.samples))
        spare = pooled.deviations.shape[1] - own.deviations.shape[1]
        own = replace(own, deviations=np.pad(own.deviations, ((0, 0), (0, spare), (0, 0))))
        names = [field.name for field in fields(cls) if field.name != "borrowed"]
        return cls(*(np.concatenate([getattr(own, name), getattr(pooled, name)]) for name in names))

    @classmethod
    def _by_stratum(cls, design: Design, linear: Linear, strata: int) -> Baseline:
        """Two passes over the rows."""
        likelihood = design.likelihood
        (events, risks, squares, counts, lost), longest = risk_totals(design, linear, strata)
        hazards, total = ratio(events, risks), counts.sum(axis=1, keepdims=True)
        number = np.clip(total // _SPAN_EVENTS, 1, _MOST_SPANS)
        spans = np.minimum(number * ratio(np.cumsum(counts, axis=1) - counts, total), number - 1).astype(int)
        shape = (strata, int(number.max()))
        cells = (spans + shape[1] * np.arange(strata)[:, None]).ravel()
        within = design.reduce(
            partial(_risk_means, likelihood, linear, cells, ratio(events, risks), shape), operator.add
        )
        sizes = sums_by(cells, events.ravel(), shape[0] * shape[1]).reshape(*shape, 1)
        means = ratio(within, sizes)
        deviations = (means - ratio(within.sum(axis=1), sizes.sum(axis=1))[:, None]) * (sizes > 0)
        deviations[np.abs(deviations) < 1e-10 * np.abs(means)] = 0.0
        level_noise = ratio(squares.sum(axis=1), events.sum(axis=1) ** 2)
        tied, noise = np.ones_like(hazards), ratio(squares, events**2)
        if (ties := (counts > 1) & (likelihood.starts == likelihood.ends)).any():  # type: ignore[attr-defined]
            tied[ties], inflation = _efron(counts[ties], ratio(risks, lost)[ties])
            noise[ties] *= inflation
        return cls(hazards, tied, noise, level_noise, spans, deviations, longest, total[:, 0])

    @property
    def increments(self) -> np.ndarray:
        return self.hazards if self.borrowed is None else self.borrowed

    def fitted(self, likelihood: Any) -> Any:
        """The likelihood with the baselines of the rows that were fitted."""
        return likelihood.at(self.increments[:-1] if len(self.hazards) > 1 else self.increments)

    def at(self, likelihood: Any, stratum: int, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cumulative hazard (times,), and of its logarithm the deviations (times, columns) and its own variance.

        It is NaN once nobody is at risk.
        """
        widths = likelihood.ends - likelihood.starts
        passed = times[:, None] - likelihood.starts
        passed = np.where(widths > 0, np.clip(ratio(passed, widths), 0, 1), passed >= 0) * self.tied[stratum]
        cumulative, steps = passed @ self.increments[stratum], passed * self.hazards[stratum]
        shares = ratio(steps, steps.sum(axis=1, keepdims=True))
        # Before the first event, a borrowed hazard is no better known than that of one event.
        variance = np.maximum(shares**2 @ self.noise[stratum] + ~shares.any(axis=1) - self.level_noise[stratum], 0.0)
        deviations = shares @ self.deviations[stratum, self.spans[stratum].astype(int)]
        return np.where(times <= self.follow_up[stratum], cumulative, np.nan), deviations, variance


def risk_totals(design: Design, linear: Linear, strata: int) -> tuple[np.ndarray, np.ndarray]:
    """(5, strata, pieces): the weighted events, the risk, and the events' squared weights, number and own risk; and
    each stratum's longest time.
    """
    summarise = partial(_totals, design.likelihood, linear, strata)
    return design.reduce(summarise, lambda one, other: (one[0] + other[0], np.maximum(one[1], other[1])))


def partial_likelihood(design: Design, linear: Linear, strata: int) -> float:
    """The logarithm of Cox's, with each risk set averaged over its piece and its tied events."""
    events, risks = risk_totals(design, linear, strata)[0][:2]
    return design.reduce(partial(_at_events, linear), operator.add) - special.xlogy(events, risks).sum()


def _efron(counts: np.ndarray, room: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors on an increment and its squared relative error, for tied events that leave the risk set one by one.

    ``room`` is their average risk set, over their own risk. The curve is then nearly Kaplan and Meier's.
    """
    last = np.maximum(counts * room - (counts - 1) / 2, 1.0)
    steps = special.digamma(last + counts) - special.digamma(last)
    return steps * room, counts * (special.polygamma(1, last) - special.polygamma(1, last + counts)) / steps**2


def _at_events(linear: Linear, rows: Rows) -> float:
    assert rows.follow_up is not None
    return (rows.weights_at() * rows.follow_up[:, 1]) @ linear.of(rows)[:, 0]


def _totals(likelihood: Any, linear: Linear, strata: int, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    assert rows.follow_up is not None
    eta, y, longest = linear.of(rows), rows.outcome(likelihood), np.zeros(strata)
    np.maximum.at(longest, rows.sample * (strata > 1), rows.follow_up[:, 0])
    factors = rows.squared_weights_at(), rows.frequencies_at(), rows.weights_at() * np.exp(eta[:, 0])
    others = [likelihood.totals(eta, y, own, strata)[0] for own in factors]
    return np.array([*likelihood.totals(eta, y, rows.weights_at(), strata), *others]), longest


def _risk_means(
    likelihood: Any, linear: Linear, cells: np.ndarray, factors: np.ndarray, shape: tuple[int, int], rows: Rows
) -> np.ndarray:
    """(strata, spans, columns): the risk sets' sums of the columns, times their ``factors``, summed over spans."""
    y, risks = rows.outcome(likelihood), rows.weights_at() * np.exp(linear.of(rows)[:, 0])
    sums = (factors * likelihood.risk_sums(y, risks * column, shape[0]) for column in rows.exog.T)
    return np.column_stack([sums_by(cells, own.ravel(), shape[0] * shape[1]) for own in sums]).reshape(*shape, -1)
