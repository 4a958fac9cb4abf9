"""Penalised fits over a ladder of weights: of the whole predictor, or of its last layer alone."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from causalstats.data import Rows
from causalstats.exceptions import OptionError
from causalstats.learners.held_out import subsample
from causalstats.learners.screening import NARROW
from causalstats.networks.candidates import LEAST_GAIN, Candidate, assess
from causalstats.networks.objectives import WeightedPenalty, layer_names
from causalstats.networks.problem import TrainingProblem, evaluate
from causalstats.networks.training import Patience, batch_size, train
from causalstats.predictors import MLP, Parameters

_LADDER = (1.0, 10.0, 1e2, 1e3, 1e4, 1e5)
_LAST_LAYER_MIXTURE = 1e-6
_SPARE_COMPONENTS = 5
_LEAST_SHARE = 0.03  # Of ERM's gain over a constant, below which a penalised fit has collapsed.


def ladder(penalty: WeightedPenalty) -> list[float]:
    """The default weights. Those of a penalty that is a square root are square roots too."""
    return [weight**0.5 if penalty.root else weight for weight in _LADDER]


def components(problem: TrainingProblem) -> int:
    """How many principal components of the last hidden layer the penalty acts on; 0 for the whole predictor."""
    options, predictor = problem.options, problem.predictor
    possible = isinstance(predictor, MLP) and bool(predictor.hidden)
    if options.components and not possible:
        raise OptionError("components= needs an MLP with a hidden layer; for this predictor use layers=.")
    if options.components is not None:
        return options.components
    wide = len(problem.exogenous) > NARROW and (problem.validation is None or batch_size(problem))
    left_open = options.layers is None and options.warm_start is None
    return len(problem.constant) + _SPARE_COMPONENTS if possible and wide and left_open else 0


def with_options(problem: TrainingProblem, penalty: WeightedPenalty) -> WeightedPenalty:
    """The penalty with its layers and its mixture, if it has CoCo's terms."""
    options = problem.options
    if not penalty.mixture:
        return penalty
    if components(problem):
        # A component mixes causal and spurious features, so CoCo's own terms vanish only near a constant.
        mixture = _LAST_LAYER_MIXTURE if options.mixture is None else options.mixture
        return replace(penalty, mixture=mixture, layers=("weight0",))
    layers = layer_names(problem.start, "first" if options.layers is None else options.layers)
    return replace(
        penalty, mixture=penalty.mixture if options.mixture is None else float(options.mixture), layers=layers
    )


def penalised_path(problem: TrainingProblem, penalty: WeightedPenalty, erm: Candidate) -> list[Candidate]:
    """A candidate for each weight. The default ladder ends at the first fit that collapses or diverges."""
    options, default = problem.options, ladder(penalty)
    wanted = [weight for weight in options.weights or default if weight]
    rank = components(problem)
    warm = (
        bool(rank or batch_size(problem) or not problem.stops_early)
        if options.warm_start is None
        else options.warm_start
    )
    own, start, restore = _last_layer(problem, erm, rank) if rank else (problem, erm.fit.params, None)
    # A warm start reaches a heavy weight through the lighter ones.
    weights = [weight for weight in default if warm and wanted and weight < wanted[0]] + wanted
    least_gain = max(LEAST_GAIN, _LEAST_SHARE * erm.gain)
    path = []
    for weight in weights:
        weighted = replace(penalty, weight=weight)
        fit = train(own, start if warm or rank else problem.start, weighted, Patience(wait=20) if rank else None)
        start = fit.params
        if weight in wanted:
            fit = replace(fit, params=restore(fit.params)) if restore else fit
            path.append(assess(problem, fit, "penalised", erm.used, weight, least_gain))
            if not path[-1].usable and not options.weights:
                break
    return path


def _last_layer(
    problem: TrainingProblem, erm: Candidate, rank: int
) -> tuple[TrainingProblem, Parameters, Callable[[Parameters], Parameters]]:
    """The linear problem on the leading components of ERM's features, its start, and the way back to the network.

    With all weights free, a wide network meets a penalty by memorising the noise of its training rows.
    """
    network, params = problem.predictor, erm.fit.params
    assert isinstance(network, MLP)
    weight, bias = list(params)[-2:]
    features = network.features(params, Rows.stack(subsample(problem.training, 10_000)).exog).astype(float)
    centre = features.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(features, rowvar=False)))
    kept = np.flatnonzero(variances > 1e-8 * variances[-1])[::-1][:rank]
    axes, spread = axes[:, kept], np.sqrt(variances[kept])

    def restore(head: Parameters) -> Parameters:
        slopes = (axes / spread) @ head["weight0"]
        return params | {weight: slopes.astype(np.float32), bias: (head["bias0"] - centre @ slopes).astype(np.float32)}

    # The components are the outputs of the network with another last layer.
    projection = restore({"weight0": np.eye(len(kept)), "bias0": np.zeros(len(kept))})
    start = {"weight0": (axes * spread).T @ params[weight], "bias0": params[bias] + centre @ params[weight]}
    linear = replace(
        problem.with_inputs(lambda inputs: evaluate(network, projection, inputs).astype(float)),
        predictor=MLP(hidden=()),
        start=start,
        exogenous=np.zeros(len(kept), dtype=bool),
        options=replace(problem.options, weight_decay=None),
        stops_early=False,  # So few parameters cannot overfit.
    )
    return linear, start, restore
