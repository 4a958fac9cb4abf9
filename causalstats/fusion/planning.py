"""Error, coverage and power of a planned trial, by drawing the two estimates from their normal laws."""

from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Basis
from causalstats.exceptions import OptionError, choose, non_negative, probability, whole_number
from causalstats.fusion.evidence import Estimate, Pair
from causalstats.fusion.folds import Folds
from causalstats.fusion.intervals import Bounded, Leaning
from causalstats.fusion.options import Options
from causalstats.fusion.weights import Setting, weigh
from causalstats.inference.hypothesis import critical_value
from causalstats.inference.intervals import holding

_METHODS = ("adaptive", "ridge", "lasso", "plugin", "rosenman", "pooled", "interventional")
_MOST_TREATMENTS = 200


def plan(
    rows: tuple[int, int],
    effect: float,
    sd: float,
    bias: Any,
    treatments: int,
    treated: float,
    controls_only: bool,
    method: str,
    max_bias: float | None,
    alpha: float,
    reps: int,
    seed: int,
) -> pd.DataFrame:
    """See ``MatrixWeighted.plan``."""
    size = whole_number("treatments", treatments, 1, _MOST_TREATMENTS) + 1
    rows = whole_number("interventional", rows[0], size + 1), whole_number("observational", rows[1], size + 1)
    alpha, treated, reps = (
        probability("alpha", alpha),
        probability("treated", treated),
        whole_number("reps", reps, 2, 10**6),
    )
    if not non_negative("sd", sd):
        raise OptionError("sd, the standard deviation of the outcome's noise, must be above 0.")
    non_negative("The size of effect", abs(effect) if isinstance(effect, int | float | np.number) else effect)
    bound = None if max_bias is None else np.array([non_negative("max_bias", max_bias) / sd])
    options, seed = Options(choose("method", method, _METHODS)), whole_number("seed", seed, 0)

    means = np.append(1.0, np.full(size - 1, treated))
    moments = np.outer(means, means) + np.diag(means * (1 - means))
    columns = np.arange(1 if controls_only else size)
    breads = np.linalg.inv(rows[0] * moments), np.linalg.inv(rows[1] * moments[np.ix_(columns, columns)])
    try:
        biases = (
            np.linspace(0, 6, 13) * sd * np.sqrt(breads[0][1, 1]) if bias is None else np.array(bias, float, ndmin=1)
        )
    except (TypeError, ValueError):
        biases = np.array([np.nan])
    if biases.ndim != 1 or not biases.size or not np.isfinite(biases).all():
        raise OptionError("bias must be one or more finite numbers, in the outcome's units.")
    # Treated and untreated keep their mean outcome overall, unless the untreated are all that there is.
    direction = np.ones(1) if controls_only else np.append(-treated * (size - 1), np.ones(size - 1))

    found, step = [], max(2**19 // size**2, 1)
    for value in biases:
        rng = np.random.default_rng(seed)
        counts = [min(step, reps - start) for start in range(0, reps, step)]
        parts = [_trials(rng, count, rows, breads, value / sd * direction, options, bound, alpha) for count in counts]
        error, low, high, own, margin = sd * np.concatenate(parts, axis=1)
        found.append(
            {
                "rmse": np.sqrt(np.mean(error**2)),
                "coverage": np.mean((low <= 0) & (high >= 0)),
                "width": np.mean(high - low),
                "power": np.mean((low + effect > 0) | (high + effect < 0)),
                "experiment_rmse": np.sqrt(np.mean(own**2)),
                "experiment_width": 2 * margin.mean(),
                "experiment_power": np.mean(np.abs(own + effect) > margin),
            }
        )
    return pd.DataFrame(found, index=pd.Index(biases, name="bias"))


def _trials(
    rng: np.random.Generator,
    count: int,
    rows: tuple[int, int],
    breads: tuple[np.ndarray, np.ndarray],
    bias: np.ndarray,
    options: Options,
    bound: np.ndarray | None,
    alpha: float,
) -> np.ndarray:
    """For the first treatment, with unit noise and no effect: the error, both limits, and the experiment's own."""
    fits = []
    for bread, total, mean in zip(breads, rows, (np.zeros(1), bias), strict=True):
        df, draws = total - len(bread), rng.standard_normal((count, len(bread))) @ np.linalg.cholesky(bread).T
        covariance = rng.chisquare(df, (count, 1, 1)) / df * bread
        fits.append(Estimate(mean + draws, covariance, np.tile(bread, (count, 1, 1)), total))
    size, estimated, experiment = len(breads[0]), len(breads[1]), fits[0]
    link = np.eye(estimated, size)
    pair = Pair(experiment, fits[1], link, experiment.coefficients @ link.T, np.arange(estimated), np.eye(estimated), 0)
    basis = Basis(np.arange(size), np.zeros(size + 1), np.ones(size + 1), 0, np.zeros(size, dtype=bool), 1)
    setting = Setting.of(
        pair, basis, (), options, lambda: Folds.whole(experiment, np.linalg.inv(experiment.covariance)), False
    )
    own, errors, df = experiment.coefficients[:, 1:2], np.sqrt(experiment.covariance[:, 1:2, 1]), rows[0] - size
    estimate, margin = own[:, 0] + weigh(setting).shift[:, 1], critical_value(alpha, df) * errors
    given = (setting.contrast, np.eye(size)[1:2], own, errors, df)
    if bound is not None:
        limits = Bounded.of(*given, bound).limits(alpha)[:, 0]
    else:
        limits = (
            own + margin * [-1, 1] if options.method == "interventional" else Leaning.of(*given).limits(alpha)[:, 0]
        )
    return np.array([estimate, *holding(limits, estimate).T, own[:, 0], margin[:, 0]])
