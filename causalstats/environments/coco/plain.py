"""The plain minimiser of the objectives of Yin, Wang and Blei (2024)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import autograd.numpy as anp
import numpy as np
import pandas as pd

from causalstats.environments.coco.results import CoCoResults
from causalstats.environments.diagnostics import Diagnostics
from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.risks import Risks
from causalstats.environments.task import Task
from causalstats.exceptions import OptionError, listed, non_negative

_SMOOTHING = (1e-1, 1e-2, 1e-3, 1e-4)
_RISK_WEIGHT = 0.1
_NOTE = (
    "The coefficients are a local minimum of the plain objective, in which none is exactly 0. The selection and the "
    "diagnostics are those of the default fit."
)


@dataclass(frozen=True, eq=False)
class PlainCoCo(Estimator):
    """The local minimum that the Newton solver reaches from ``start``, or from the pooled fit."""

    default: Estimator
    risk_weight: float | None = None
    start: Any = None

    def estimate(self, task: Task) -> Estimate:
        # With nothing known to be exogenous, only the risk rules out the root at 0.
        usual = 0.0 if task.names(task.terms.forced) else _RISK_WEIGHT
        weight = non_negative("risk_weight", usual if self.risk_weight is None else self.risk_weight)
        risks, known = Risks.of(task.design), np.isin(np.arange(task.width), task.terms.forced)
        coefficients = risks.start if self.start is None else _read_start(task, self.start)
        for smoothing in _SMOOTHING:
            coefficients = risks.minimise(partial(objective, risks, known, weight, smoothing), coefficients, 1e-7)
        return _PlainEstimate(
            np.arange(task.width),
            coefficients,
            notes=(_NOTE,),
            settings={"risk_weight": weight},
            likelihood=risks.likelihood,
            residuals_are_noise=False,
            task=task,
            estimator=self.default,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class _PlainEstimate(Estimate):
    """The default fit is run only for the results, and not in every replicate."""

    task: Task
    estimator: Estimator

    results_type: ClassVar[type[CoCoResults]] = CoCoResults

    @cached_property
    def _default(self) -> Estimate:
        return self.estimator.estimate(self.task)

    def diagnostics(self, task: Task) -> Diagnostics:
        return self._default.diagnostics(task)

    def caution(self) -> str:
        return self._default.caution()

    def reported(self, task: Task) -> dict[str, Any]:
        default, own = self._default.reported(task), super().reported(task)
        size = len(default["coefficients"])
        none = {
            "spanned_params": np.zeros((0, size)),
            "spanned_covariances": np.zeros((0, size, size)),
            "spanned_df": np.zeros((0, size)),
            "contenders": np.zeros((0, 2, size)),
            "spreads": np.zeros(size),
            "detection_limits": np.zeros((2, size)),
            "level_shifts": None,
            "unseen": None,
            "freedom": None,
            "environment_df": default["environment_df"] + np.inf,
        }
        return (
            default
            | own
            | none
            | {"cause_names": default["cause_names"], "settings": default["settings"] | self.settings}
        )


def objective(risks: Risks, known: np.ndarray, risk_weight: float, smoothing: float, coefficients: Any) -> Any:
    """The mean over environments of ``|| grad R o a || + risk_weight * R``, with ones in ``a`` where ``known``.

    The norm has no gradient at 0, which is its value at a root; so it is ``sqrt(|| . ||^2 + smoothing^2)``.
    """
    terms = risks.gradients(coefficients) * (coefficients * ~known + known)
    return anp.mean(anp.sqrt(anp.sum(terms**2, axis=(1, 2)) + smoothing**2) + risk_weight * risks.values(coefficients))


def _read_start(task: Task, start: Any) -> np.ndarray:
    names = task.design.layout.coefficient_names
    if isinstance(start, Mapping | pd.Series):
        if unknown := [name for name in dict(start) if name not in names]:
            raise OptionError(f"start names {listed(unknown)}; the coefficients are {listed(names, 20)}.")
        start = [start.get(name, 0.0) for name in names]
    values = np.ravel(np.asarray(start, dtype=float), order="F")
    if len(values) != len(names) or not np.isfinite(values).all():
        raise OptionError(f"start must hold {len(names)} finite numbers, one for each coefficient.")
    return task.design.basis.from_params(values)
