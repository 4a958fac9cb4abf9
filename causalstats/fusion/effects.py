"""Average effects, with their errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Rows
from causalstats.exceptions import OptionError, choose
from causalstats.fusion.anchored import recast
from causalstats.fusion.arm_means import SCALES, EffectRefit, Fit
from causalstats.fusion.arms import Arms
from causalstats.fusion.effect_results import AverageEffect, Contrasts
from causalstats.fusion.folds import EXPERIMENT
from causalstats.fusion.measures import SHORT, measure_of
from causalstats.inference.covariance import CLUSTERED, summed_squares
from causalstats.inference.crossed import two_way
from causalstats.inference.freedom import Freedom
from causalstats.inference.points import Contributions, Point
from causalstats.inference.regression import Regression
from causalstats.results import Results
from causalstats.solvers.algebra import ratio

_RESTRICTED = {"restricted_mean": "difference", "restricted_mean_ratio": "ratio"}


def average_effect(
    results: Any, treatment: Any, scale: str, by: Any, reference: Any, horizon: Any, at_least: Any
) -> AverageEffect:
    """See ``FusionResults.average_effect``."""
    fit, alone = results._data(), results.interventional._tested
    design, rows, restricted = fit.design, fit.experiment, choose("scale", scale, SCALES | _RESTRICTED) in _RESTRICTED
    measure, scale = measure_of(design.layout, rows, restricted, horizon, at_least), _RESTRICTED.get(scale, scale)
    design.refuse_changed()
    arms = Arms.of(fit, results.treatment_columns, treatment, by, reference)
    regression = fit.fits.with_covariance(alone.cov_type).regression(EXPERIMENT, np.arange(len(design.basis.kept)))
    refit = EffectRefit(design, fit, arms, measure, scale)
    outcomes = refit.outcomes(regression.likelihood, alone.coefficients, rows, slice(None))
    if scale == "odds_ratio" and not measure.is_chance(outcomes):
        raise OptionError(f"An odds ratio needs an outcome between 0 and 1, and {design.layout.outcome!r} is not.")
    fits = Fit(regression.likelihood, alone.coefficients[None]), Fit(fit.shape.likelihood, results.coefficients[None])
    own, combined = refit.means(fits, slice(None), rows.weights_at()[None], outcomes)[:, 0]
    short = (SHORT,) * bool(np.isnan(outcomes[arms.cell >= 0]).any())

    noise, identity = _Noise.of(refit, regression, alone, np.nan_to_num(outcomes)), np.eye(len(results.weights))
    size, model_based = len(noise.df), np.nan_to_num(results.interventional.covariance)
    freedom = Freedom(
        np.eye(size), np.zeros((0, size)), alone.df, np.eye(size), np.zeros(size), each=np.nan_to_num(noise.df, nan=1)
    )
    experiment = Contrasts(
        estimator="Average effect",
        layout=arms.layout,
        samples=alone.samples,
        notes=(*arms.notes, *short),
        **{name: getattr(alone, name) for name in ("cov_type", "df", "df_resid", "guarantee")},
        freedom=freedom if alone.use_t else None,
        aliases=np.zeros((0, size)),
        cautions=(),
        scale=scale,
        measure=measure.name,
        treatment=arms.name,
        arms=arms.values,
        by=arms.by,
        groups=arms.groups,
        cell_rows=_units(arms, rows, None),
        **noise.estimates(own, noise.of_means(identity, alone.covariance)),
    )
    removed, whole = (
        noise.slopes @ (identity - results.weights) @ model_based @ noise.slopes.T,
        noise.of_means(identity, model_based),
    )
    return recast(
        experiment,
        AverageEffect,
        **noise.estimates(combined, noise.of_means(results.weights, results.borrowed.covariance)),
        samples=results.samples,
        interventional=experiment,
        method=results.method,
        shares=ratio(*(noise.estimates(own, matrix)["covariance"].diagonal() for matrix in (removed, whole))),
        score_gain=results.score_gain,
        refit=refit,
        fit=results,
    )


@dataclass(frozen=True, eq=False)
class _Noise:
    """The sampling error of the cells' means.

    Attributes
    ----------
    on_params : (rows, columns) one observation's influence on the experiment's coefficients
    slopes : (cells, columns) the derivatives of the cells' mean predictions
    direct : (rows, cells) its influence on their means, other than through the coefficients
    units : (cells,) the independent observations or clusters in each
    df : (contrasts,), NaN where the residuals cannot show the error
    """

    refit: EffectRefit
    clusters: np.ndarray | None
    on_params: np.ndarray
    slopes: np.ndarray
    direct: np.ndarray
    units: np.ndarray
    df: np.ndarray

    @classmethod
    def of(cls, refit: EffectRefit, regression: Regression, alone: Results, outcomes: np.ndarray) -> _Noise:
        design, rows, arms = refit.design, refit.experiment, refit.arms
        columns, likelihood = np.arange(len(design.basis.kept)), regression.likelihood
        point = Point(columns, regression.coefficients, likelihood=likelihood, profile=regression.profile)
        scores = Contributions.of(rows, design.basis, design.likelihood, point).scores()
        on_params = scores @ regression.bread @ design.basis.matrix.T
        on_means, slopes = _influence(refit, Fit(likelihood, alone.coefficients[None]), outcomes, on_params)
        clusters = rows.clusters if alone.cov_type in CLUSTERED else None
        direct, units = on_means - on_params @ slopes.T, _units(arms, rows, clusters)
        df = np.broadcast_to(alone._df(slopes[arms.pairs[0]] - slopes[arms.pairs[1]]), arms.pairs.shape[1])
        if arms.by:  # A small cell has small residuals and few degrees of freedom, whatever the model pools.
            direct, sizes = direct * np.sqrt(units / np.maximum(units - 1, 1)), np.maximum(units[arms.pairs], 2)
            welch = np.sum(1 / sizes, axis=0) ** 2 / np.sum(1 / (sizes**2 * (sizes - 1)), axis=0)
            df = np.minimum(df, welch) if alone.use_t else df
        return cls(
            refit, clusters, on_params, slopes, direct, units, np.where((units[arms.pairs] > 1).all(axis=0), df, np.nan)
        )

    def of_means(self, weights: np.ndarray, of_params: np.ndarray) -> np.ndarray:
        """Their covariance, for coefficients with this weight on the experiment's, and with this covariance.

        What comes through the coefficients is taken from the latter, which has the small-sample correction.
        """
        through, counts = self.on_params @ weights.T @ self.slopes.T, self.refit.experiment.frequencies_at()[None]
        whole, part = (self._squares(own, counts) for own in (through + self.direct, through))
        return whole - part + self.slopes @ np.nan_to_num(of_params) @ self.slopes.T

    def _squares(self, influence: np.ndarray, counts: np.ndarray) -> np.ndarray:
        ways, second = [self.clusters], self.refit.experiment.second_clusters
        if self.clusters is not None and second is not None:
            ways += [second, pd.MultiIndex.from_arrays([self.clusters, second]).factorize()[0]]
        first, *others = (summed_squares(influence, np.ones_like(counts), counts, own)[0][0] for own in ways)
        return two_way(first, others[0], others[1], each_part=True) if others else first

    def estimates(self, means: np.ndarray, covariance: np.ndarray) -> dict[str, Any]:
        """The fields of a result that follow from the cells' means and their covariance, by the delta method."""
        refit, cells = self.refit, np.eye(len(means))
        effects = refit.contrast(means)
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = np.nan_to_num(SCALES[refit.scale][1](means), posinf=0.0, neginf=0.0)
        gradient = (cells[refit.arms.pairs[0]] - cells[refit.arms.pairs[1]]) * slopes
        gradient *= 1.0 if refit.scale == "difference" else np.nan_to_num(effects)[:, None]
        known = ~np.isnan(self.df + effects)
        return {
            "coefficients": effects,
            "covariance": np.where(known[:, None] & known, gradient @ covariance @ gradient.T, np.nan),
            "cell_means": means,
            "cell_errors": np.where(
                (self.units > 1) & ~np.isnan(means), np.sqrt(np.maximum(covariance.diagonal(), 0.0)), np.nan
            ),
        }


def _influence(
    refit: EffectRefit, fit: Fit, outcomes: np.ndarray, on_params: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One observation's influence on each cell's mean (rows, cells), and the derivatives (cells, columns) of the
    cells' mean predictions. The first term of the influence is that of sampling the covariates.
    """
    arms, rows = refit.arms, refit.experiment
    single, weights = arms.exposure * (1.0 if rows.weights is None else rows.weights), arms.exposure * rows.weights_at()
    influence = np.zeros((len(rows), arms.members.shape[1], len(arms.values)))
    slopes = np.zeros((*influence.shape[1:], on_params.shape[1]))

    def centred(values: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each observation's influence on the groups' means of ``values``, and each row's share in those."""
        shares = ratio(members, weights @ members)
        return single[:, None] * shares * (values[:, None] - (weights * values) @ shares), weights[:, None] * shares

    for number, exog in enumerate(arms.exog):
        predicted, slope = (refit.predicted(fit, number, slope=own)[0] for own in (False, True))
        sampled, shares = centred(predicted, arms.members)
        slopes[:, number] = (shares.T * slope) @ exog
        influence[..., number] = sampled + on_params @ slopes[:, number].T
        if not refit.padded:
            residual, shares = centred(outcomes - predicted, arms.members * (arms.arm == number)[:, None])
            influence[..., number] += residual - on_params @ ((shares.T * slope) @ exog).T
    return influence.reshape(len(rows), -1), slopes.reshape(-1, on_params.shape[1])


def _units(arms: Arms, rows: Rows, clusters: np.ndarray | None) -> np.ndarray:
    """(cells,): the independent observations or clusters in each."""
    used, cells = arms.cell >= 0, arms.members.shape[1] * len(arms.values)
    if clusters is None:
        return np.bincount(arms.cell[used], rows.frequencies_at()[used], cells)
    return (
        pd.Series(clusters[used]).groupby(arms.cell[used]).nunique().reindex(range(cells), fill_value=0).to_numpy(float)
    )
