"""A predictor with its data, and the measures of a set of parameters on those data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import autograd.numpy as anp
import numpy as np

from causalstats.data import Rows
from causalstats.learners.held_out import Environments, is_right
from causalstats.likelihoods import Likelihood
from causalstats.networks.options import TrainingOptions
from causalstats.predictors import Parameters, Predictor

_BLOCK = 16_384


@dataclass(frozen=True, eq=False)
class TrainingProblem:
    """Everything that a training run needs, in the predictor's coordinates.

    Attributes
    ----------
    start : the random starting parameters, shared by all candidates
    constant : (outputs,) the best constant output on the training rows
    baseline : its risk there. Risks are divided by it, so that a penalty's weight means the same in every family.
    exogenous : (inputs,) which inputs are known to be exogenous
    stops_early : whether a run may return a checkpoint before its last
    """

    predictor: Predictor
    likelihood: Likelihood
    start: Parameters
    training: Environments
    held_out: Environments
    validation: Rows | None
    constant: np.ndarray
    baseline: float
    exogenous: np.ndarray
    options: TrainingOptions
    stops_early: bool = True

    def with_inputs(self, transform: Callable[[np.ndarray], np.ndarray]) -> TrainingProblem:
        """The same problem after a change to every row's inputs."""

        def changed(rows: Rows) -> Rows:
            return replace(rows, exog=transform(rows.exog))

        return replace(
            self,
            training=[*map(changed, self.training)],
            held_out=[*map(changed, self.held_out)],
            validation=None if self.validation is None else changed(self.validation),
        )

    def outputs(self, params: Parameters, rows: Rows) -> np.ndarray:
        """The linear predictor, with any offset."""
        return with_offset(evaluate(self.predictor, params, rows.exog), rows)

    def constant_outputs(self, rows: Rows) -> np.ndarray:
        return with_offset(np.tile(self.constant, (len(rows), 1)), rows)

    def risk(self, eta: Any, rows: Rows) -> Any:
        """The weighted mean loss relative to the baseline, in ``autograd.numpy``."""
        weights = rows.weights_at()
        return anp.dot(self.likelihood.loss(eta, rows.endog), weights) / (float(weights.sum()) * self.baseline)

    def risks(self, params: Parameters, environments: Environments) -> np.ndarray:
        return np.array([self.risk(self.outputs(params, rows), rows) for rows in environments], dtype=float)

    def constant_risk(self, environments: Environments) -> float:
        """The pooled risk of the best constant on the training rows."""
        return pooled([self.risk(self.constant_outputs(rows), rows) for rows in environments], environments)

    def validation_score(self, params: Parameters) -> tuple[float, float]:
        """The user's criterion on the validation rows, signed so that lower is better, and its standard error."""
        rows, criterion = self.validation, self.options.criterion
        assert rows is not None
        eta, shares = self.outputs(params, rows), np.ones(len(rows))
        values = self.likelihood.loss(eta, rows.endog) / self.baseline if criterion == "risk" else -is_right(eta, rows)
        if criterion == "balanced_accuracy":
            shares /= np.bincount(rows.endog.astype(int))[rows.endog.astype(int)]
        score = np.average(values, weights=shares)
        return float(score), float(np.linalg.norm(shares * (values - score)) / shares.sum())


def with_offset(outputs: Any, rows: Rows) -> Any:
    return outputs if rows.offset is None else outputs + rows.offset[:, None]


def forward(predictor: Predictor, params: Parameters, inputs: np.ndarray) -> Any:
    """The outputs as a matrix, also from a predictor that returns a vector for its single output."""
    eta = predictor(params, inputs)
    return eta if eta.ndim == 2 else anp.reshape(eta, (-1, 1))


def evaluate(predictor: Predictor, params: Parameters, inputs: np.ndarray) -> np.ndarray:
    """The outputs, in blocks of rows, so that a wide layer never exists for all of them at once."""
    starts = range(0, max(len(inputs), 1), _BLOCK)
    return np.concatenate([forward(predictor, params, inputs[at : at + _BLOCK]) for at in starts])


def pooled(values: Any, environments: Environments) -> float:
    """The mean over all rows, from each environment's mean."""
    return float(np.average(values, weights=[rows.weights_at().sum() for rows in environments]))
