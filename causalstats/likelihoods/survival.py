"""Proportional hazards for right-censored times, with a baseline hazard that is constant on each of many pieces."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import autograd.numpy as anp
import numpy as np
from scipy import special

from causalstats.likelihoods.base import Likelihood
from causalstats.solvers.sums import sums_by

_MOST_PIECES, _FEWEST_PIECES, _CELLS = 1000, 200, 2**14  # Between the two, samples times pieces stay within the third.
_RAKES = 20


class Survival(Likelihood):
    """The cumulative hazard is ``exp(eta)`` times the sum of the baseline's increments up to a time.

    For given coefficients the best increments have a closed form, so the solver does not search for them. A row's ``y``
    is its event, its piece, the share of that piece's increment that it was exposed to, its sample, and the share
    for a baseline of that sample's own.

    Attributes
    ----------
    censors : whether any time is censored
    starts, ends : (pieces,) an increment is spread evenly between them. They are equal for a single event time.
    reference : (pieces,) the increments that all samples have in common, on average 1 for each unit of time at risk. A
        level is the logarithm of the events observed over those that these expect.
    nuisance : (1, pieces) the fitted increments, or (samples, pieces) if each sample has a baseline of its own
    """

    name = "survival"
    censored = True
    needs_level = True
    link_name = "log"
    setting_names = ("starts", "ends", "reference")
    censors = True
    starts = ends = reference = np.ones(1)

    @property
    def nuisance(self) -> np.ndarray:
        return vars(self).get("_increments", self.reference[None])

    @nuisance.setter
    def nuisance(self, increments: np.ndarray) -> None:
        self._increments = increments

    def for_events(self, times: np.ndarray, counts: np.ndarray, samples: int) -> Self:
        """With pieces that share out each of some sets of events, given their ``counts`` (sets, distinct times).

        If each distinct time can have a piece, the estimates are Cox's, and nearly Efron's where times are tied.
        """
        last, most = np.zeros(0, dtype=np.intp), np.clip(_CELLS // samples, _FEWEST_PIECES, _MOST_PIECES)
        for own in counts:
            ends = np.flatnonzero(own)
            if len(ends) > most:
                ends = np.searchsorted(np.cumsum(own) * most, own.sum() * np.arange(1, most + 1))
            last = np.union1d(last, ends)
        first = np.append(0, last[:-1] + 1)
        starts = np.where(first == last, times[last], np.append(0.0, times[last[:-1]]))
        return self.with_settings({"starts": starts, "ends": times[last], "reference": np.ones(len(last))})

    def read(
        self, endog: np.ndarray, follow_up: np.ndarray | None, samples: np.ndarray, ties: Any = None
    ) -> np.ndarray:
        assert follow_up is not None
        time, event = follow_up.T
        piece = np.minimum(np.searchsorted(self.ends, time), len(self.ends) - 1)
        start, width = self.starts[piece], (self.ends - self.starts)[piece]
        share = np.where(width > 0, np.clip((time - start) / np.where(width > 0, width, 1.0), 0, 1), time >= start)
        if ties is None:
            return np.array([event, piece, share := np.maximum(share, 1e-9 * event), samples, share]).T
        # Each of d events in a piece stays at risk for 1 / d of what is left of it. One alone is then at risk
        # throughout, as for Cox, and tied ones, taken to lie in the middle, for Efron's average of (d + 1) / 2d.
        share = np.where((width == 0) & (event > 0), 0.5, share)
        common, own = share + (1 - share) * event / ties.T
        return np.array([event, piece, common, samples, own]).T

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        event, increment = y[:, 0], self.nuisance.ravel()[self._cells(y, len(self.nuisance))]
        log_hazard = eta[:, 0] + np.log(np.maximum(increment, 1e-300))
        return self.cumulative(y) * anp.exp(eta[:, 0]) - event * log_hazard

    def deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The squared deviance residuals of Therneau, Grambsch and Fleming (1990)."""
        expected = self.cumulative(y) * self.mean(eta)
        return 2 * (expected - y[:, 0] - special.xlogy(y[:, 0], expected))

    def pearson(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        expected = self.cumulative(y) * self.mean(eta)
        return _quotient((y[:, 0] - expected) ** 2, expected)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The rate of events, averaged over the time at risk."""
        return np.exp(eta[:, 0])

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def mean_slope(self, eta: np.ndarray) -> np.ndarray:
        return self.mean(eta)

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        events, expected = weights @ y[:, 0], weights @ self.cumulative(y)
        return np.log([max(events, 0.5 * weights.mean()) / expected if expected > 0 else 1.0])

    def cumulative(self, y: np.ndarray) -> np.ndarray:
        """(rows,) the baseline's cumulative hazard at each row's time."""
        return _at_times(self.nuisance, np.cumsum(self.nuisance, axis=1), self._cells(y, len(self.nuisance)), y)

    def score(self, y: np.ndarray) -> np.ndarray:
        """(rows,) minus the log of the cumulative hazard at the event, or its expectation after a censored time.

        Under proportional hazards this is the linear predictor plus noise, so a learner can be fitted to it.
        """
        hazard = np.minimum(self._midway(y), 700.0)
        score, censored = -np.log(hazard), y[:, 0] == 0
        score[censored] -= np.exp(hazard[censored]) * special.exp1(hazard[censored])
        return score

    def variables(self, y: np.ndarray, size: float, offset: Any) -> np.ndarray:
        """The event, and the time on the scale on which covariates shift it. A marker may follow either."""
        variables = np.column_stack([y[:, 0], np.log(self._midway(y) / self.reference[0])])
        return variables if self.censors else variables[:, 1:]

    @property
    def variable_count(self) -> int:
        return 1 + int(self.censors)

    def _midway(self, y: np.ndarray) -> np.ndarray:
        """The cumulative hazard, halfway up an event's own jump, and never 0."""
        jumps = ((self.starts == self.ends) * self.nuisance[0])[y[:, 1].astype(np.intp)]
        return np.maximum(self.cumulative(y) - y[:, 0] * jumps * (y[:, 2] - 0.5), self.nuisance[0, 0] / 8)

    # The baseline, in closed form.

    def risk_sums(self, y: np.ndarray, values: np.ndarray, strata: int) -> np.ndarray:
        """(strata, pieces, ...): the sums of the rows' values, each times its exposure to the piece."""
        cells, shape = self._cells(y, strata), (strata, len(self.ends), *values.shape[1:])
        ending = sums_by(cells, values, strata * len(self.ends)).reshape(shape)
        sums = sums_by(cells, values, strata * len(self.ends), _shares(y, strata)).reshape(shape)
        sums[:, :-1] += np.cumsum(ending[:, :0:-1], axis=1)[:, ::-1]
        return sums

    def totals(self, eta: np.ndarray, y: np.ndarray, weights: np.ndarray, strata: int) -> np.ndarray:
        """(2, strata, pieces): the events, and the exposure weighted by ``exp(eta)``."""
        events = np.bincount(self._cells(y, strata), weights * y[:, 0], strata * len(self.ends))
        risks = np.where(weights > 0, weights * np.exp(eta[:, 0]), 0.0)
        return np.array([events.reshape(strata, -1), self.risk_sums(y, risks, strata)])

    def at_best(self, totals: np.ndarray) -> Self:
        """With the increments of greatest likelihood, which take up the levels too."""
        return self.at(_quotient(*totals))

    def levelled(self, totals: np.ndarray) -> tuple[Self, np.ndarray]:
        """The same baselines in units of their common shape, and what each stratum's level gains for it."""
        (events, risks), reference = totals, self.reference
        for _ in range(_RAKES if len(events) > 1 else 0):
            rates = _quotient(events.sum(axis=1), risks @ reference)
            shape = _quotient(events.sum(axis=0), rates @ risks)
            reference = shape * _quotient(rates @ risks @ self.reference, rates @ risks @ shape)
        rates = _quotient(events.sum(axis=1), risks @ reference)
        increments = np.where(rates[:, None] > 0, _quotient(events, risks * rates[:, None]), reference)
        return self.with_settings({"reference": reference}).at(increments), np.log(np.where(rates > 0, rates, 1.0))

    def _cells(self, y: np.ndarray, strata: int) -> np.ndarray:
        return (y[:, 1] + y[:, 3] * len(self.ends) if strata > 1 else y[:, 1]).astype(np.intp)


@dataclass(frozen=True, eq=False)
class RiskSets:
    """What estimating the baselines' shapes takes from the coefficients' scores and Hessian.

    Attributes
    ----------
    events, risks : (strata, pieces) the second is the exposure, weighted by ``exp(eta)``
    deviations : (strata, pieces, k) the mean of the columns among those at risk, less its average over the stratum's
        events. An increment's logarithm moves against the coefficients by this, beside what the level does.
    """

    likelihood: Survival
    events: np.ndarray
    risks: np.ndarray
    deviations: np.ndarray

    @classmethod
    def of(cls, likelihood: Survival, totals: np.ndarray, sums: np.ndarray) -> RiskSets:
        """``sums`` are the ``risk_sums`` of the columns, weighted as ``totals`` are."""
        events, means = totals[0], _quotient(sums, totals[1][..., None])
        centres = _quotient(events[:, None] @ means, events.sum(axis=1)[:, None, None])
        return cls(likelihood, events, totals[1], (means - centres) * (events > 0)[..., None])

    @property
    def explained(self) -> np.ndarray:
        """(k, k)"""
        at = self.events > 0
        weighted = self.deviations[at] * np.sqrt(self.events[at])[:, None]
        return weighted.T @ weighted

    def scores(self, eta: np.ndarray, y: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """(rows, k): the integral of the deviations against each row's martingale."""
        cells = self.likelihood._cells(y, len(self.events))
        expected = _at_times(*self._integrals, cells, y) * np.exp(eta)
        return y[:, :1] * self.deviations.reshape(self.events.size, -1)[cells] - expected

    @cached_property
    def _integrals(self) -> tuple[np.ndarray, np.ndarray]:
        steps = self.deviations * self.likelihood.nuisance[..., None]
        return steps, np.cumsum(steps, axis=1)


def _at_times(steps: np.ndarray, sums: np.ndarray, cells: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Of some steps (strata, pieces, ...) and their running sums, the part that each row has passed."""
    shares = _shares(y, len(steps))
    steps, sums = (own.reshape(own.shape[0] * own.shape[1], *own.shape[2:]).take(cells, 0) for own in (steps, sums))
    return sums - ((1 - shares) * steps.T).T


def _shares(y: np.ndarray, strata: int) -> np.ndarray:
    return y[:, 4 if strata > 1 else 2]


def _quotient(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)
