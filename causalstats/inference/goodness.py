"""How well a linear predictor fits the rows: the log-likelihood, deviance and residuals, as statsmodels has them."""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special

from causalstats.data import Design, Rows, Samples
from causalstats.exceptions import CausalStatsError
from causalstats.inference.baseline import partial_likelihood, risk_totals
from causalstats.inference.linear import Linear
from causalstats.inference.regression import regress
from causalstats.likelihoods import Likelihood
from causalstats.solvers.algebra import ratio


@dataclass(frozen=True)
class Goodness:
    """The sums behind a result's measures of fit. "Null" is the model with a constant and any offset.

    Attributes
    ----------
    nobs, parameters : the observations, and all that was estimated from them but a scale
    df_model : the coefficients and levels, less those of a constant
    llf, llnull : NaN unless the coefficients maximise a likelihood
    null_deviance : for least squares without a constant, the sum of squares about 0, as in statsmodels' R-squared
    """

    nobs: int
    parameters: int
    df_model: int
    llf: float
    llnull: float
    deviance: float
    null_deviance: float
    pearson: float

    @classmethod
    def of(
        cls, design: Design, likelihood: Likelihood, linear: Linear, columns: np.ndarray, df_resid: int, maximum: bool
    ) -> Goodness:
        """``columns`` are the positions in the layout of those that the fit uses."""
        nobs, constant = observations(design.samples), linear.levels is not None or _spans_constant(design, columns)
        parameters, null = nobs - df_resid, _null_model(design, len(likelihood.nuisance))
        df_model = parameters - maximum * len(likelihood.nuisance_names) - constant * likelihood.outputs
        if likelihood.censored:  # The partial likelihood has no baselines to count.
            parameters = df_model = parameters - int(np.sum(design.samples.counts[: len(likelihood.nuisance)] > 0))
        deviance, pearson = design.reduce(partial(_sums, likelihood, linear), operator.add)
        null_deviance = np.nan if null is None else design.reduce(partial(_sums, *null), operator.add)[0]
        scale = null_scale = pearson / max(df_resid, 1) if likelihood.dispersion == "estimated" else 1.0
        if likelihood.least_squares:
            scale, null_scale = deviance / nobs, null_deviance / nobs
            null_deviance += (not constant) * design.moments.weight.sum() * design.moments.pooled()[0][-1] ** 2
        llf = _log_likelihood(design, likelihood, linear, scale) if maximum else np.nan
        llnull = _log_likelihood(design, *null, null_scale) if maximum and null else np.nan
        return cls(
            *map(int, (nobs, parameters, df_model)), *map(float, (llf, llnull, deviance, null_deviance, pearson))
        )


def observations(samples: Samples) -> int:
    """The number of rows, frequencies counted. Those of a grouped binomial are its groups, and not its trials."""
    return int((samples.counts if samples.groups is None else samples.groups).sum())


def in_observations(df_resid: int, samples: Samples) -> int:
    """Residual degrees of freedom that counted the trials of a grouped binomial, now counting its groups."""
    return df_resid - int(samples.counts.sum()) + observations(samples)


def observed(rows: Rows) -> slice | np.ndarray:
    """The rows that stand for the user's: all, or the first of each group of a grouped binomial."""
    return slice(None) if rows.groups is None else rows.by_group()[0]


def residuals(likelihood: Likelihood, eta: np.ndarray, rows: Rows, kind: str) -> np.ndarray:
    """The "response", "pearson" or "deviance" residuals of the ``observed`` rows, whose linear predictor is ``eta``."""
    mean, y = likelihood.mean(eta), rows.outcome(likelihood)
    if likelihood.censored:
        response = likelihood.residual(eta, y)[:, 0]
    elif rows.groups is not None:
        response = np.divide(*rows.by_group()[1:]) - mean
    else:
        response = (y[:, None] == np.arange(mean.shape[1]) if mean.ndim == 2 else y) - mean
    if kind == "response":
        return response
    weights = 1.0 if rows.weights is None else rows.weights[observed(rows)]
    return np.sign(response) * np.sqrt(np.maximum(weights * _squares(likelihood, eta, rows, kind), 0.0))


def _squares(likelihood: Likelihood, eta: np.ndarray, rows: Rows, kind: str) -> np.ndarray:
    """Each observation's part of Pearson's statistic, or of the deviance, before any weight."""
    if rows.groups is None:
        return (likelihood.pearson if kind == "pearson" else likelihood.deviance)(eta, rows.outcome(likelihood))
    (_, events, trials), mean = rows.by_group(), likelihood.mean(eta)
    if kind == "pearson":
        return (events - trials * mean) ** 2 / np.maximum(trials * mean * (1 - mean), 1e-300)
    return 2 * (special.rel_entr(events, trials * mean) + special.rel_entr(trials - events, trials * (1 - mean)))


def _sums(likelihood: Likelihood, linear: Linear, rows: Rows) -> np.ndarray:
    """The deviance, and Pearson's statistic if there is one."""
    at, counted = observed(rows), rows if rows.groups is None else replace(rows, frequencies=None)
    eta, weights = linear.of(rows)[at], counted.weights_at(at)
    pearson = np.nan if likelihood.censored else weights @ _squares(likelihood, eta, rows, "pearson")
    return np.array([weights @ _squares(likelihood, eta, rows, "deviance"), pearson])


def _log_likelihood(design: Design, likelihood: Likelihood, linear: Linear, scale: float) -> float:
    if likelihood.censored:
        return partial_likelihood(design, linear, len(likelihood.nuisance))
    return design.reduce(partial(_summed_log_likelihood, likelihood, linear, max(scale, 1e-300)), operator.add)


def _summed_log_likelihood(likelihood: Likelihood, linear: Linear, scale: float, rows: Rows) -> float:
    eta, y = linear.of(rows), rows.outcome(likelihood)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    if likelihood.dispersion == "estimated":  # Weights then divide the variance, as in WLS.
        return rows.frequencies_at() @ likelihood.log_likelihood(eta, y, scale / weights)
    total = rows.weights_at() @ likelihood.log_likelihood(eta, y, scale)
    if rows.groups is not None:
        first, events, trials = rows.by_group()
        total -= weights[first] @ (np.log1p(trials) + special.betaln(events + 1, trials - events + 1))
    return total


def _null_model(design: Design, strata: int) -> tuple[Likelihood, Linear] | None:
    """For survival it has a baseline for each of the ``strata``. It is None if it has no finite estimate."""
    likelihood, zeros = design.likelihood, np.zeros((design.layout.outputs, len(design.layout.names)))
    if likelihood.censored:
        linear = Linear(zeros)
        return likelihood.at(ratio(*risk_totals(design, linear, strata)[0][:2])), linear
    if likelihood.least_squares:
        level = design.moments.pooled()[0][-1:]
    else:
        layout = replace(design.layout, names=("Intercept",), terms={"Intercept": (0,)}, intercept=0, encoder=None)
        constant = replace(design.mapped(_constant), layout=layout)
        try:
            fit = regress(constant)
        except CausalStatsError:
            return None
        likelihood, level = fit.likelihood, constant.basis.to_params(fit.coefficients)
    return likelihood, Linear(zeros, np.tile(level, (len(design.samples), 1)))


def _constant(rows: Rows) -> Rows:
    return replace(rows, exog=np.ones((len(rows), 1)))


def _spans_constant(design: Design, columns: np.ndarray) -> bool:
    """Whether the columns have an intercept, or add up to one as a factor's indicators do."""
    if design.layout.intercept in columns or not len(columns):
        return bool(len(columns))
    mean, root = design.moments.pooled()
    rows = np.vstack([mean, root / np.sqrt(design.moments.weight.sum())])[:, columns]
    rows, ones = rows / np.maximum(np.linalg.norm(rows, axis=0), 1e-300), np.eye(len(rows))[0]
    return bool(np.linalg.norm(ones - rows @ np.linalg.lstsq(rows, ones)[0]) < 1e-9)
