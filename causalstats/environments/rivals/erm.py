"""Least squares or maximum likelihood on the pooled rows."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from causalstats.data import Design
from causalstats.environments.estimator import Estimate, Estimator, Replicates
from causalstats.environments.task import Task
from causalstats.inference.block_regression import regress_block, suits
from causalstats.inference.blocks import Block
from causalstats.inference.dispersion import group_dispersion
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
        if task.cov_type == "nonrobust" and (factor := group_dispersion(task.design, np.arange(task.width), fit)) > 1:
            notes.append(
                f"The groups vary {factor:.3g} times as much as independent trials would, so these errors are too "
                "small; use cov_type='HC2'."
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

    maximum: ClassVar[bool] = True

    def in_units(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        return in_units(design, self.fit, self.cov_type)

    def reported(self, task: Task) -> dict[str, Any]:
        own = {"freedom": self.fit.freedom_in_units(task.design.basis), "df_resid": self.fit.df_resid}
        return super().reported(task) | own


@dataclass(frozen=True, eq=False)
class _PooledReplicates(Replicates):
    @property
    def shortcuts(self) -> tuple[str, ...]:
        plain = suits(self.design.likelihood) and self.task.cov_type == "CR2"
        return ("A replicate's own standard errors are not corrected for leverage.",) if plain else ()

    def batch(self, block: Block) -> Statistics | None:
        if not suits(self.design.likelihood):
            return None
        columns = self.estimate.columns
        found = regress_block(block, self.task.cov_type, columns, self.estimate.coefficients[0])
        params, errors = found.in_units(self.design.basis, columns)
        return {"params": params, "bse": errors}
