"""The objectives: the environments' mean risk, plus a weight times an estimator's penalty.

Every penalty is the environments' mean of the squared norm of some terms:

    CoCo          grad R_e o a, on the chosen layers, with 1 in place of a for exogenous inputs
    IRM           d/ds R_e(s f) at s = 1
    V-REx, RVP    R_e less the mean risk; RVP takes the square root of the result
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import value_and_grad

from causalstats.data import Rows
from causalstats.exceptions import OptionError, listed
from causalstats.learners.held_out import Environments
from causalstats.networks.problem import TrainingProblem, forward, with_offset
from causalstats.predictors import Parameters

_SMOOTHING = 1e-8  # Gives RVP's standard deviation a gradient at 0.


@dataclass(frozen=True)
class WeightedPenalty:
    """A penalty, as a run applies it.

    Attributes
    ----------
    terms : gives the environments' risks and the penalty's terms, from (problem, penalty, params, environments)
    root : whether the square root of the terms' mean square is taken
    mixture : among gradient terms, the share of CoCo's; the rest is IRM's
    layers : the arrays under CoCo's terms
    """

    terms: Callable[..., tuple[Any, Any]]
    weight: float = 1.0
    mixture: float = 0.0
    layers: tuple[str, ...] = ()
    root: bool = False


def objective(
    problem: TrainingProblem, penalty: WeightedPenalty | None, params: Parameters, batches: Sequence[Environments]
) -> Any:
    """The objective on one batch of rows, or on two.

    The square of a mini-batch's terms is too large by their variance; the product of two batches' terms is unbiased.
    Without a penalty the objective is the pooled risk, and the batch holds all environments as one.
    """
    if penalty is None:
        ((rows,),) = batches
        return _risk(problem, params, rows)
    risks, terms = zip(*(penalty.terms(problem, penalty, params, batch) for batch in batches), strict=True)
    square = sum(anp.sum(first * second) for first, second in zip(terms[0], terms[-1], strict=True)) / len(risks[0])
    size = anp.sqrt(square + _SMOOTHING) if penalty.root else square
    return (sum(risks[0]) + sum(risks[-1])) / (2 * len(risks[0])) + penalty.weight * size


def risk_gaps(problem: TrainingProblem, penalty: WeightedPenalty, params: Parameters, batch: Environments) -> Any:
    risks = [_risk(problem, params, rows) for rows in batch]
    mean = sum(risks) / len(risks)
    return risks, [risk - mean for risk in risks]


def gradient_terms(problem: TrainingProblem, penalty: WeightedPenalty, params: Parameters, batch: Environments) -> Any:
    risks, terms = zip(*(_gradients(problem, penalty, params, rows) for rows in batch), strict=True)
    return risks, [term for own in terms for term in own]


def _risk(problem: TrainingProblem, params: Parameters, rows: Rows) -> Any:
    return problem.risk(with_offset(forward(problem.predictor, params, rows.exog), rows), rows)


def _gradients(
    problem: TrainingProblem, penalty: WeightedPenalty, params: Parameters, rows: Rows
) -> tuple[Any, list[Any]]:
    """One environment's risk, and its CoCo and IRM terms from a single backward pass."""
    layers = penalty.layers if penalty.mixture > 0 else ()
    with_irm = penalty.mixture < 1

    def risk(free: Any) -> Any:
        eta = forward(problem.predictor, params | {name: free[at] for at, name in enumerate(layers)}, rows.exog)
        return problem.risk(with_offset(eta * free[len(layers)] if with_irm else eta, rows), rows)

    value, slopes = value_and_grad(risk)([*(params[name] for name in layers), np.ones((), rows.exog.dtype)])
    terms = [penalty.mixture**0.5 * slopes[at] * _factor(problem, params, name) for at, name in enumerate(layers)]
    return value, [*terms, (1 - penalty.mixture) ** 0.5 * slopes[len(layers)]] if with_irm else terms


def _factor(problem: TrainingProblem, params: Parameters, name: str) -> Any:
    """The array itself, but 1 where it leaves an exogenous input, whose gradient must vanish whatever its weight."""
    array, known = params[name], problem.exogenous
    if not known.any() or name != _weight_names(problem.start)[0] or array.shape[:1] != known.shape:
        return array
    known = known.reshape(-1, *[1] * (array.ndim - 1))
    return array * ~known + known


def layer_names(params: Parameters, layers: str | Sequence[str]) -> tuple[str, ...]:
    """The arrays that ``layers=`` means."""
    weights = _weight_names(params)
    shorthands = {"all": list(params), "first": weights[:1], "last": weights[-1:]}
    wanted = shorthands.get(layers, [layers]) if isinstance(layers, str) else np.ravel(layers).tolist()
    if not wanted or any(name not in params for name in wanted):
        raise OptionError(f"layers={layers!r} is unknown; use {listed(shorthands)} or names from {listed(params, 20)}.")
    return tuple(dict.fromkeys(wanted))


def _weight_names(params: Parameters) -> list[str]:
    """The matrices, or every array if the predictor has none."""
    return [name for name, array in params.items() if array.ndim > 1] or list(params)
