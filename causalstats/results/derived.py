"""Errors and intervals of quantities that are derived from a fit, of the same kind as its coefficients'."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalstats.inference.hypothesis import critical_value
from causalstats.inference.local import LevelPooling, Linearised, LocalErrors, moves_mean
from causalstats.likelihoods import Likelihood
from causalstats.progress import long_call
from causalstats.results.measures import Measured

# A marginal effect's error takes differences of differences, which a smaller step would leave to rounding.
_STEP = 1e-4


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Derived(Measured):
    """The part of ``Results`` that carries its inference over to predictions, marginal effects and curves.

    Attributes
    ----------
    local_errors : those of the levels and the thresholds, in a result from a file
    """

    local_errors: LocalErrors | None = None

    # What an estimator overrides.

    @property
    def _tested(self) -> Any:
        """The fit whose intervals and tests this one reports."""
        return self

    @property
    def _level_pooling(self) -> LevelPooling:
        return LevelPooling()

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        """Limits (m, 2) for the contrasts (m, coefficients)."""
        margin = critical_value(alpha, self._df(contrasts)) * self._contrast_errors(contrasts)
        return self._effects(contrasts)[:, None] + margin[:, None] * [-1, 1]

    def _in_one_sample(self, own: Linearised) -> Linearised:
        """Predictions, with what they lose by taking effects that are means over the samples."""
        return own

    # Helpers.

    @cached_property
    def _local(self) -> LocalErrors | None:
        if self.local_errors is not None or not (self._linear.levels is not None or moves_mean(self._likelihood(None))):
            return self.local_errors
        with long_call("levels"):
            return LocalErrors.of(
                self._population, self._fitted_likelihood, self._linear, self.cov_type, self._level_pooling
            )

    def _linearised(self, values: np.ndarray, contrasts: np.ndarray, *others: Any) -> Linearised:
        """From derivatives in the coefficients (m, outputs, columns), and as ``LocalErrors.completed`` takes them."""
        own = Linearised(values, contrasts, np.zeros(len(values)))
        if self._local is not None:
            own = self._local.completed(own, *others)
        absorbed = len(self.coefficients) // self.layout.outputs - contrasts.shape[2]
        contrasts = np.pad(own.contrasts, ((0, 0), (0, 0), (0, absorbed))).reshape(len(values), -1)
        contrasts[:, self._held] = contrasts[np.isnan(values)] = 0.0
        return replace(own, contrasts=contrasts)

    def _derived_errors(self, own: Linearised) -> np.ndarray:
        errors = np.sqrt(self._contrast_errors(own.contrasts) ** 2 + own.variance)
        return np.where(np.isnan(own.values), np.nan, errors)

    def _derived_limits(self, own: Linearised, alpha: float) -> np.ndarray:
        """The contrasts' own limits, moved out by as much as the rest of the variance widens a t interval."""
        contrasts = own.contrasts
        limits = self._interval(contrasts, alpha) + (own.values - self._effects(contrasts))[:, None]
        if not own.variance.any():
            return limits
        df = np.where(contrasts.any(axis=1), self._df(contrasts), self.df)
        margin = np.nan_to_num(critical_value(alpha, df) * self._contrast_errors(contrasts))
        rest = critical_value(alpha, np.minimum(own.df, self.df)) ** 2 * own.variance
        return limits + (np.sqrt(margin**2 + rest) - margin)[:, None] * [-1, 1]


def slopes_in_eta(function: Any, eta: np.ndarray) -> np.ndarray:
    """(rows, ..., outputs): the derivatives of a function of the linear predictor, by central differences."""
    step = _STEP * min(1.0, float(np.nanmax(np.abs(eta), initial=0.0)) or 1.0)
    return np.stack([function(eta + own) - function(eta - own) for own in step * np.eye(eta.shape[1])], -1) / (2 * step)


def slopes_in_nuisance(function: Any, likelihood: Likelihood, size: int) -> np.ndarray:
    """(size, m): the same for a function of the likelihood, in those of its parameters that the mean depends on."""
    steps = _STEP * np.eye(len(likelihood.nuisance)) if moves_mean(likelihood) else ()
    moved = [[function(likelihood.at(likelihood.nuisance + sign * step)) for sign in (1, -1)] for step in steps]
    return np.reshape([np.ravel(up - down) for up, down in moved], (len(moved), size)).T / (2 * _STEP)
