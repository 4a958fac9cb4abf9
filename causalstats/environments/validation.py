"""Prediction error in an environment that the fit has not seen."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from causalstats.data import Design, Rows
from causalstats.exceptions import CausalStatsError, DataError, OptionError
from causalstats.likelihoods import Likelihood

Predict = Callable[[Design, np.ndarray], np.ndarray]
"""From a training design and new covariates, the mean response."""


def leave_one_out(design: Design, predict: Predict, n_jobs: int, progress: bool) -> pd.DataFrame:
    """One row for each environment: its size, the errors of a fit to the others, and the reason for any NaN."""
    _ = design.rows, design.moments  # Once, before the design is sent to the workers.
    folds = Parallel(n_jobs=n_jobs, return_as="generator")(
        delayed(_fold)(design, predict, sample) for sample in range(len(design.samples))
    )
    bar = tqdm(folds, "environments", len(design.samples), leave=False, delay=2, disable=not progress)
    frame = pd.DataFrame(list(bar), index=pd.Index(design.samples.labels, name="environment", tupleize_cols=False))
    if "risk" not in frame:
        raise DataError(f"No environment can be left out: {frame['reason'].iloc[0]}")
    return frame[[name for name in ("nobs", "risk", "accuracy", "reason") if name in frame]]


def _fold(design: Design, predict: Predict, sample: int) -> dict[str, object]:
    held_out = design.rows.take(design.rows.sample == sample)
    try:
        training = design.without(sample)
        if len(training.basis.kept) < len(design.basis.kept):
            lost = design.layout.names[np.setdiff1d(design.basis.kept, training.basis.kept)[0]]
            raise DataError(f"The other environments do not determine the coefficient of {lost!r}.")
        return {
            "nobs": len(held_out),
            **_errors(design.likelihood, predict(training, held_out.exog), held_out),
            "reason": "",
        }
    except OptionError:
        raise
    except CausalStatsError as error:
        return {"nobs": len(held_out), "reason": str(error)}


def _errors(family: Likelihood, mean: np.ndarray, rows: Rows) -> dict[str, float]:
    """The mean deviance and, for classes, the accuracy."""
    if family.name == "binomial":
        mean = np.column_stack([1 - mean, mean])
    if mean.ndim == 1:
        eta = np.log(np.maximum(mean, 1e-300)) if family.name == "poisson" else mean
        return {"risk": float(np.average(2 * family.loss(eta[:, None], rows.endog), weights=rows.weights))}
    observed = np.maximum(mean[np.arange(len(rows)), rows.endog.astype(int)], 1e-300)
    accuracy = np.average(mean.argmax(axis=1) == rows.endog, weights=rows.weights)
    return {"risk": float(np.average(-2 * np.log(observed), weights=rows.weights)), "accuracy": float(accuracy)}
