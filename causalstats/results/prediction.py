"""Predictions with their errors and intervals."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalstats.exceptions import OptionError, UndefinedError, choose, probability
from causalstats.inference.local import Linearised
from causalstats.likelihoods import Likelihood
from causalstats.progress import long_call
from causalstats.results.derived import slopes_in_eta, slopes_in_nuisance
from causalstats.results.fitted import Cases, Context

_CHUNK_CELLS = 2**18


class Prediction:
    """What ``get_prediction`` returns, with statsmodels' names. For classes, each array has an axis of classes.

    Intervals are found for the linear predictor, or for a class's log odds, so they stay within the mean's range.

    Attributes
    ----------
    predicted_mean, se_mean : (rows,), also called ``predicted`` and ``se``
    row_labels : the rows' index, or None
    """

    def __init__(self, results: Any, cases: Cases, context: Context, which: str, weights: Any) -> None:
        self._results, self._cases, self._context = results, cases, context
        self._weights = np.ones(1) if weights is None else np.array(weights, dtype=float, ndmin=1)
        if self._weights.shape not in ((1,), (len(cases.exog),)) or not (self._weights > 0).all():
            raise OptionError("weights must be above 0: one number, or one for each row.")
        self._is_linear, self.row_labels = choose("which", which, ("mean", "linear")) == "linear", cases.index
        eta = results._eta(cases)
        mean = results._likelihood(context).mean(eta)
        self.predicted_mean = (eta if results.layout.likelihood.by_class else eta[:, 0]) if self._is_linear else mean
        self._of_classes = mean.ndim == 2 and not self._is_linear

    predicted = property(lambda self: self.predicted_mean)
    se = property(lambda self: self.se_mean)
    var_pred_mean = property(lambda self: self.se_mean**2)

    @cached_property
    def se_mean(self) -> np.ndarray:
        fit, mean = self._results, self.predicted_mean
        errors = self._by_chunk(fit, lambda own, _: fit._derived_errors(own)).reshape(mean.shape)
        if self._is_linear or self._of_classes:
            return errors if self._is_linear else errors * mean * (1 - mean)
        return errors * np.abs(fit._likelihood(self._context).mean_slope(fit._eta(self._cases)))

    @property
    def se_obs(self) -> np.ndarray:
        """For least squares, the error in predicting one observation."""
        return np.sqrt(self.se_mean**2 + self._noise(self._results))

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> np.ndarray:
        """(rows, 2): limits for the mean or, with ``obs``, for one observation of a Gaussian outcome."""
        obs, alpha, fit = choose("obs", obs, (True, False)), probability("alpha", alpha), self._results._tested
        noise = self._noise(fit) if obs else None

        def limits(own: Linearised, at: slice) -> np.ndarray:
            return fit._derived_limits(own if noise is None else own.plus(noise[at]), alpha)

        found = self._by_chunk(fit, limits)
        if not self._is_linear:
            inverse = special.expit if self._of_classes else fit._likelihood(self._context).mean
            ends = inverse(found.reshape(-1, 1)).reshape(-1, 2).T
            found = np.column_stack([np.minimum(*ends), np.maximum(*ends)])  # A link may fall.
        return found.reshape(*self.predicted_mean.shape, 2)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """``mean``, ``mean_se`` and the limits, for least squares also an observation's. Classes have a row each."""
        layout, mean, limits = self._results.layout, self.predicted_mean, self.conf_int(alpha=alpha).reshape(-1, 2)
        columns = {"mean": mean.ravel(), "mean_se": self.se_mean.ravel()}
        columns["mean_ci_lower"], columns["mean_ci_upper"] = limits.T
        if layout.likelihood.least_squares:
            columns["obs_ci_lower"], columns["obs_ci_upper"] = self.conf_int(True, alpha).T
        index = pd.RangeIndex(len(mean)) if self.row_labels is None else self.row_labels
        if mean.ndim == 2:
            levels = index.to_frame(index=False).iloc[np.repeat(np.arange(len(mean)), mean.shape[1])]
            classes = list(layout.classes[-mean.shape[1] :]) * len(mean)
            index = pd.MultiIndex.from_arrays([*levels.T.to_numpy(), classes], names=[*index.names, layout.outcome])
        return pd.DataFrame(columns, index=index)

    def __repr__(self) -> str:
        return f"<Prediction of {len(self.predicted_mean):,} rows; see summary_frame()>"

    def _noise(self, fit: Any) -> np.ndarray:
        if not fit.layout.likelihood.least_squares:
            raise UndefinedError(f"An observation's interval belongs to least squares, not to {fit.layout.family!r}.")
        levels = fit._local and fit._local.levels
        return (
            levels.noise[self._cases.sample] if levels else np.full(len(self._cases.exog), fit.scale)
        ) / self._weights

    def _by_chunk(self, fit: Any, function: Callable[[Linearised, slice], np.ndarray]) -> np.ndarray:
        rows, width = len(self.predicted_mean), np.prod(self.predicted_mean.shape[1:], dtype=int)
        step = max(_CHUNK_CELLS // (width * len(fit.coefficients)), 1)
        chunks = [slice(start, start + step) for start in range(0, rows, step)]
        with long_call("prediction", len(chunks), "block") as bar:
            found = [function(self._linearised(fit, self._cases.take(at)), at) for at in bar.over(chunks)]
        return np.concatenate(found) if found else np.zeros(0)

    def _linearised(self, fit: Any, cases: Cases) -> Linearised:
        """The linear predictors, or the classes' log odds, row by row."""
        eta, likelihood = fit._eta(cases), fit._likelihood(self._context)
        values, slopes = eta, np.broadcast_to(np.eye(eta.shape[1]), (*eta.shape, eta.shape[1]))
        on_nuisance = None
        if self._of_classes:
            values, slopes = _log_odds(likelihood, eta), slopes_in_eta(partial(_log_odds, likelihood), eta)
            on_nuisance = slopes_in_nuisance(partial(_log_odds, eta=eta), likelihood, values.size)
        contrasts = (slopes[..., None] * cases.exog[:, None, None]).reshape(values.size, eta.shape[1], -1)
        on_levels = slopes.reshape(values.size, 1, -1), np.repeat(cases.sample, values.shape[1])[:, None]
        return fit._in_one_sample(fit._linearised(values.ravel(), contrasts, *on_levels, on_nuisance))


def _log_odds(likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
    """Of each class against all others, whose sum keeps its digits where the class is nearly certain."""
    shares = np.maximum(likelihood.mean(eta), 1e-300)
    return np.log(shares) - np.log(shares @ (1 - np.eye(shares.shape[1])))
