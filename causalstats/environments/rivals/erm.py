"""Least squares or maximum likelihood on the pooled rows."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from causalstats.data import Design
from causalstats.environments.estimator import Estimate, Estimator, Replicates, well_conditioned
from causalstats.environments.task import Task
from causalstats.inference.blocks import Block
from causalstats.inference.regression import Regression, in_units, regress
from causalstats.inference.resampling import Statistics


@dataclass(frozen=True)
class PooledRisk(Estimator):
    compares_environments: ClassVar[bool] = False

    def estimate(self, task: Task) -> Estimate:
        fit, notes = regress(task.design, task.cov_type), []
        if task.cov_type == "nonrobust" and fit.overdispersed:
            notes.append(
                f"The outcome varies {fit.dispersion:.3g} times as much as its family allows, so these errors are too "
                "small; use cov_type='HC1'."
            )
        guarantee = (
            "Intervals are for the pooled regression's coefficients, which need not be effects, and assume "
            f"{task.noise_assumed('noise that is constant over all rows')}."
        )
        shared = np.arange(task.width), fit.coefficients, fit.covariance, fit.df, guarantee, tuple(notes)
        return _PooledEstimate(*shared, likelihood=fit.likelihood, fit=fit, cov_type=task.cov_type)

    def replicates(self, task: Task, estimate: Estimate) -> Replicates:
        return _PooledReplicates(task.design, task, self, estimate, estimate.diagnostics(task))


@dataclass(frozen=True, eq=False, kw_only=True)
class _PooledEstimate(Estimate):
    fit: Regression
    cov_type: str

    def in_units(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        return in_units(design, self.fit, self.cov_type)

    def reported(self, task: Task) -> dict[str, Any]:
        own = {"freedom": self.fit.freedom_in_units(task.design.basis), "df_resid": self.fit.df_resid}
        return super().reported(task) | own


@dataclass(frozen=True, eq=False)
class _PooledReplicates(Replicates):
    @property
    def shortcuts(self) -> tuple[str, ...]:
        plain = self.design.likelihood.least_squares and self.task.cov_type == "CR2"
        return ("A replicate's own standard errors are not corrected for leverage.",) if plain else ()

    def batch(self, block: Block) -> Statistics | None:
        design, cov_type = self.design, self.task.cov_type
        if not design.likelihood.least_squares:
            return None
        products, (params, errors) = (
            block.grams().sum(axis=1),
            np.full((2, len(block), len(design.layout.names)), np.nan),
        )
        at = well_conditioned(products, design)
        if not at.size:
            return None
        block, products, bread = block.take(at), products[at], np.linalg.inv(products[at, :-1, :-1])
        coefficients = (bread @ products[:, :-1, -1:])[..., 0]
        if cov_type == "nonrobust":
            squares = products[:, -1, -1] - np.sum(coefficients * products[:, :-1, -1], axis=1)
            covariances = bread * (squares / (block.sizes().sum(axis=1) - self.task.width))[:, None, None]
        else:
            exog = block.population.standardised[:, :-1]
            covariances = block.sandwich(cov_type, bread, exog, block.residuals(exog, coefficients))
        variances = np.sum(design.basis.matrix @ covariances * design.basis.matrix, axis=2)
        params[at] = design.basis.to_params(coefficients[:, None])
        errors[at] = np.sqrt(np.where(variances > 0, variances, np.nan))
        return {"params": params, "bse": errors}
