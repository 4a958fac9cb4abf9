"""Prediction error in an environment that the fit has not seen."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from causalstats.data import Design, Rows
from causalstats.exceptions import CausalStatsError, DataError, OptionError
from causalstats.likelihoods import Likelihood
from causalstats.progress import long_call

Predict = Callable[[Design, Rows], tuple[Likelihood, np.ndarray]]
"""From a training design and new rows, the fitted likelihood and the rows' linear predictor."""


def leave_one_out(design: Design, predict: Predict, n_jobs: int, progress: bool) -> pd.DataFrame:
    """One row for each environment: its size, the errors of a fit to the others, and the reason for any NaN."""
    design = replace(design, layout=replace(design.layout, absorbed=()))  # No fold reports its levels.
    with long_call("environments", len(design.samples), "fit", progress) as bar:
        _ = design.rows, design.moments  # Once, before the design is sent to the workers.
        calls = (delayed(_fold)(design, predict, sample) for sample in range(len(design.samples)))
        folds = list(bar.over(Parallel(n_jobs=n_jobs, return_as="generator")(calls)))
    frame = pd.DataFrame(folds, index=pd.Index(design.samples.labels, name="environment", tupleize_cols=False))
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
        return {"nobs": held_out.nobs, **_errors(*predict(training, held_out), held_out), "reason": ""}
    except OptionError:
        raise
    except CausalStatsError as error:
        return {"nobs": held_out.nobs, "reason": str(error)}


def _errors(likelihood: Likelihood, eta: np.ndarray, rows: Rows) -> dict[str, float]:
    """The mean deviance and, for classes, the accuracy."""
    errors = {"risk": float(np.average(2 * likelihood.loss(eta, rows.endog), weights=rows.weights_at()))}
    if likelihood.categorical:
        mean = likelihood.mean(eta)
        guess = mean.argmax(axis=1) if mean.ndim == 2 else mean > 0.5
        errors["accuracy"] = float(np.average(guess == rows.endog, weights=rows.weights_at()))
    return errors
