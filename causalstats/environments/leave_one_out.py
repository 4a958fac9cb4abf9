"""Prediction error in an environment that the fit has not seen."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special

from causalstats.data import Design, Rows
from causalstats.data.adaptation import adapted
from causalstats.exceptions import CausalStatsError, DataError, OptionError
from causalstats.likelihoods import Likelihood
from causalstats.progress import long_call

Predict = Callable[[Design, Rows], tuple[Likelihood, np.ndarray]]
"""From a training design and new rows, the fitted likelihood and the rows' linear predictor."""


def leave_one_out(design: Design, predict: Predict, n_jobs: int, progress: bool) -> pd.DataFrame:
    """One row for each environment: its size, the errors of a fit to the others, and the reason for any NaN."""
    if len(design.samples) < 2:
        raise DataError("There is no environment to leave out; give the model env=.")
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
        training = adapted(design.without(sample))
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
    if likelihood.censored:
        return {"risk": _partial_deviance(eta, rows)}
    y, weights = rows.outcome(likelihood), rows.weights_at()
    # Unlike ``deviance``, this is measured from a point that no fitted nuisance parameter can move.
    errors = {"risk": float(np.average(2 * likelihood.loss(eta, y), weights=weights))}
    if likelihood.categorical:
        mean = likelihood.mean(eta)
        guess = mean.argmax(axis=1) if mean.ndim == 2 else mean > 0.5
        errors["accuracy"] = float(np.average(guess == y, weights=weights))
    return errors


def _partial_deviance(eta: np.ndarray, rows: Rows) -> float:
    """Cox's, for each row. It gives the environment a baseline of its own, and so scores only the hazard ratios."""
    assert rows.follow_up is not None
    (time, event), weights = rows.follow_up.T, rows.weights_at()
    if not event.any():
        raise DataError("It has no events, so there is nothing to score.")
    eta, places = eta[:, 0] - eta.max(), np.unique(-time, return_inverse=True)[1]
    at_risk = np.cumsum(np.bincount(places, weights * np.exp(eta)))[places]
    tied = np.bincount(places, weights * event)[places]
    return float(
        2 * np.average(special.xlogy(event, at_risk) - special.xlogy(event, tied) - event * eta, weights=weights)
    )
