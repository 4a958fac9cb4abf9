"""The arms' means over the experiment's rows and their contrasts, for a fit and for its replicates.

A cell is an arm within a subgroup. Its mean is the subgroup's mean prediction under that arm, plus the mean residual of
the rows that had it. The second term is 0 for a canonical link and a model that has a term for each cell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from causalstats.data import Design, Rows
from causalstats.fusion.arms import Arms
from causalstats.fusion.folds import EXPERIMENT, experiment_rows
from causalstats.fusion.measures import Measure
from causalstats.fusion.replicates import FusionRefit
from causalstats.fusion.shapes import combined_shape
from causalstats.inference.blocks import Block
from causalstats.inference.resampling import Refit, Statistics
from causalstats.likelihoods import Likelihood

Map = Callable[[np.ndarray], np.ndarray]
SCALES: dict[str, tuple[Map, Map]] = {
    "difference": (lambda mean: mean, np.ones_like),
    "ratio": (np.log, lambda mean: 1 / mean),
    "odds_ratio": (special.logit, lambda mean: 1 / (mean * (1 - mean))),
}
"""The function of a mean of which an effect is a difference, and its derivative. Ratios are then exponentiated."""


class Fit(NamedTuple):
    """A likelihood with its nuisance parameters, and coefficients (replicates, columns) in the caller's units."""

    likelihood: Likelihood
    params: np.ndarray


@dataclass(frozen=True, eq=False)
class EffectRefit(Refit):
    """The fit's own replicates, each with its average effects beside its coefficients."""

    fit: FusionRefit
    arms: Arms
    measure: Measure
    scale: str

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return self.fit.shortcuts

    @property
    def experiment(self) -> Rows:
        return self.fit.experiment

    @property
    def padded(self) -> bool:
        """Whether half events stand in for the cells' mean residuals, which would take a mean back to 0."""
        return self.fit.padded and not self.design.likelihood.needs_level

    def population(self) -> Rows:
        return self.fit.population()

    def fitted(self) -> np.ndarray:
        return self.fit.fitted()

    def one(self, design: Design) -> Statistics:
        (found, fits, covered), rows = self.fit.refitted(design), experiment_rows(design)
        own = fits.regression(EXPERIMENT, np.arange(len(fits.design.basis.kept))).likelihood
        shared = combined_shape(fits, covered, self.fit.options).likelihood if _shaped(own) else own
        outcomes = self.outcomes(own, found["params_interventional"], rows, rows.positions)
        stacked = {name: values[None] for name, values in found.items()}
        effects = self._effects(stacked, (own, shared), rows, rows.weights_at()[None], outcomes)
        return found | {name: values[0] for name, values in effects.items()}

    def batch(self, block: Block) -> Statistics | None:
        likelihood = self.design.likelihood
        if _shaped(likelihood) or (found := self.fit.batch(block)) is None:
            return None
        span, basis = block.population.spans[EXPERIMENT], self.design.basis
        rows = block.population.rows.take(span)
        weights = rows.weights_at() * (np.ones((len(block), 1)) if block.counts is None else block.counts[:, span])
        endog = rows.endog if block.outcomes is None else block.outcomes[:, span] * basis.scale[-1] + basis.centre[-1]
        outcomes = (endog + self.arms.removed[rows.positions]) / self.arms.exposure[rows.positions]
        return found | self._effects(found, (likelihood, likelihood), rows, weights, outcomes)

    def outcomes(self, likelihood: Likelihood, params: np.ndarray, rows: Rows, at: Any) -> np.ndarray:
        """The measure as it was observed in some ``rows``, which are the experiment's ``at`` some positions."""
        arms = self.arms
        eta = np.nan_to_num(params) @ rows.exog.T + arms.offset[at]
        return (self.measure.observed(likelihood, eta, rows, arms.cell[at]) + arms.removed[at]) / arms.exposure[at]

    def means(self, fits: Sequence[Fit], at: Any, weights: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """(2, replicates, cells): from the experiment's fit and from the combined one.

        ``weights`` (replicates, rows) and ``outcomes`` belong to the experiment's rows ``at`` some positions.
        """
        arm, groups, weights = self.arms.arm[at], self.arms.members[at], weights * self.arms.exposure[at]
        means, totals = np.empty((2, len(weights), groups.shape[1], len(self.arms.values))), weights @ groups
        with np.errstate(invalid="ignore", divide="ignore"):
            for number in range(means.shape[-1]):
                alone, moved = (self.predicted(fit, number, at) for fit in fits)
                given = weights * (arm == number)
                residual = (given * np.nan_to_num(outcomes - alone) * (not self.padded)) @ groups / (given @ groups)
                residual[(given * np.isnan(outcomes)) @ groups > 0] = np.nan
                means[..., number] = (
                    np.array([(weights * alone) @ groups, (weights * moved) @ groups]) / totals + residual
                )
        return means.reshape(2, len(weights), -1)

    def predicted(self, fit: Fit, arm: int, at: Any = slice(None), slope: bool = False) -> np.ndarray:
        """(replicates, rows) under one arm: the means, or their derivatives in the linear predictor."""
        eta = np.nan_to_num(fit.params) @ self.arms.exog[arm][at].T + self.arms.offset[at]
        return (self.measure.slope if slope else self.measure.predicted)(fit.likelihood, eta.ravel()).reshape(eta.shape)

    def contrast(self, means: np.ndarray) -> np.ndarray:
        """The effects (..., contrasts), or NaN where a mean is outside the scale's range."""
        with np.errstate(invalid="ignore", divide="ignore"):
            values = SCALES[self.scale][0](means)
            found = values[..., self.arms.pairs[0]] - values[..., self.arms.pairs[1]]
        found = np.where(np.isfinite(found), found, np.nan)
        return found if self.scale == "difference" else np.exp(found)

    def _effects(
        self,
        found: Statistics,
        likelihoods: Sequence[Likelihood],
        rows: Rows,
        weights: np.ndarray,
        outcomes: np.ndarray,
    ) -> Statistics:
        fits = list(map(Fit, likelihoods, (found["params_interventional"], found["params"]), strict=True))
        own, combined = self.contrast(self.means(fits, rows.positions, weights, outcomes))
        return {"effects": combined, "effects_interventional": own}


def _shaped(likelihood: Likelihood) -> bool:
    """Whether predictions may depend on more than the coefficients."""
    return likelihood.censored or (bool(likelihood.nuisance_names) and likelihood.name != "negative_binomial")
