"""An estimator for several environments, the estimate that it returns, and its repetition in a bootstrap."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from causalstats.data import Design
from causalstats.environments.diagnostics import Diagnostics
from causalstats.environments.results import EnvironmentResults
from causalstats.environments.task import Task
from causalstats.exceptions import listed
from causalstats.inference.resampling import Refit, Statistics
from causalstats.likelihoods import Likelihood
from causalstats.solvers.algebra import pseudo_inverse


@dataclass(frozen=True)
class Estimator:
    """Subclass it as a frozen dataclass, whose fields are the options of ``fit``, and define ``estimate``."""

    least_squares_only: ClassVar[bool] = False
    compares_environments: ClassVar[bool] = True
    absorbs_levels: ClassVar[bool] = False
    """Whether a term such as ``C(site)`` should be left to the estimator, and not built as columns."""

    def estimate(self, task: Task) -> Estimate:
        raise NotImplementedError

    def replicates(self, task: Task, estimate: Estimate) -> Replicates:
        """How a bootstrap repeats the fit. By default each replicate calls ``estimate``."""
        return Replicates(task.design, task, self, estimate, estimate.diagnostics(task))


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fit in the design's basis. A subclass may add to what its results hold.

    Attributes
    ----------
    columns, coefficients : (k,) and (outputs, k); every other column is held at 0
    covariance : (outputs * k, outputs * k), or None if the estimator has no sound one
    guarantee : what the intervals promise, in words
    warning : why the data do not single this answer out; it is also the summary's first note
    settings : the options that the fit used or chose, by name
    likelihood : with its nuisance parameters at their estimates, if it has any
    residuals_are_noise : whether a wild bootstrap may flip them, rather than those of each environment's own fit
    """

    columns: np.ndarray
    coefficients: np.ndarray
    covariance: np.ndarray | None = None
    df: float = np.inf
    guarantee: str = "This estimator has no sound formula for its covariance; use results.bootstrap() for intervals."
    notes: tuple[str, ...] = ()
    warning: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    likelihood: Likelihood | None = None
    residuals_are_noise: bool = True

    results_type: ClassVar[type[EnvironmentResults]] = EnvironmentResults
    maximum: ClassVar[bool] = False
    """Whether the coefficients maximise a likelihood, so that the results have ``llf``."""

    @property
    def trusted(self) -> np.ndarray:
        """Those of the ``columns`` that nothing speaks against."""
        return self.columns

    @property
    def explained(self) -> tuple[float, float]:
        """The part of Pearson's statistic, and of its df, that the errors already allow for."""
        return 0.0, 0.0

    def on_all_columns(self, width: int) -> np.ndarray:
        """(outputs, width), with 0 for the columns left out."""
        coefficients = np.zeros((len(self.coefficients), width))
        coefficients[:, self.columns] = self.coefficients
        return coefficients

    def in_units(self, design: Design) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of all the layout's columns, and their covariance, in the caller's units."""
        size = self.coefficients.size
        covariance = np.full((size, size), np.nan) if self.covariance is None else self.covariance
        basis = design.basis
        return basis.to_params(self.coefficients, self.columns), basis.to_covariance(covariance, self.columns)

    def for_new_environment(self, design: Design) -> np.ndarray:
        """The coefficients of the layout's columns that predict in an environment that the fit has not seen."""
        return design.basis.to_params(self.coefficients, self.columns)

    def diagnostics(self, task: Task) -> Diagnostics:
        return Diagnostics(task, self.columns, own_levels=False, absorbed=0)

    def reported(self, task: Task) -> dict[str, Any]:
        """The fields of ``results_type``, but for the estimator's name and the means to repeat the fit."""
        design, (params, covariance) = task.design, self.in_units(task.design)
        notes = [self.warning] * bool(self.warning) + self.selection_notes(task)
        return {
            "layout": design.layout,
            "samples": design.samples,
            "notes": (*notes, *self.notes, *design.notes()),
            "coefficients": params,
            "covariance": covariance,
            "cov_type": task.cov_type,
            "df": self.df,
            "df_resid": design.nobs - self.coefficients.size,
            "guarantee": self.guarantee,
            "nuisance": self.likelihood.estimates if self.likelihood else {},
            "cause_names": tuple(task.names(self.columns)),
            "settings": self.settings,
            "maximum": self.maximum,
        }

    def caution(self) -> str:
        """What ``fit`` warns of, or nothing."""
        return self.warning

    def selection_notes(self, task: Task) -> list[str]:
        left_out = task.names(np.flatnonzero(np.bincount(self.columns, minlength=task.width) == 0))
        note = f"Left out: {listed(left_out)}. The 0 is a choice and not a measurement, so it has no interval."
        return [note] if left_out else []


@dataclass(frozen=True, eq=False)
class Replicates(Refit):
    """A fit with its data, from which a result repeats it and computes its diagnostics."""

    task: Task
    estimator: Estimator
    estimate: Estimate
    diagnostics: Diagnostics

    def one(self, design: Design) -> Statistics:
        return statistics(*self.estimator.estimate(replace(self.task, design=design)).in_units(design))

    def fitted(self) -> np.ndarray:
        grams = self.design.grams
        if self.estimate.residuals_are_noise:
            return np.tile(self.estimate.on_all_columns(self.task.width), (len(grams), 1))
        return (pseudo_inverse(grams[:, :-1, :-1])[0] @ grams[:, :-1, -1:])[..., 0]


def statistics(params: np.ndarray, covariance: np.ndarray) -> Statistics:
    return {"params": params, "bse": np.sqrt(np.abs(covariance.diagonal()))}


def well_conditioned(products: np.ndarray, design: Design) -> np.ndarray:
    """The replicates whose cross-products can be solved as they are. One that lost a level needs a basis of its own."""
    return np.flatnonzero(np.linalg.eigvalsh(products).min(axis=1, initial=np.inf) > 1e-8 * design.moments.weight.sum())
