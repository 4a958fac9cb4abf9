"""How a network's result is saved."""

from typing import Any

import numpy as np

from causalstats.learners.saved import EVERY_PREDICTOR
from causalstats.networks.preparation import Scaling
from causalstats.networks.results import NetworkResults
from causalstats.predictors import ACTIVATIONS, MLP
from causalstats.storage import Kind
from causalstats.storage.schema import (
    COUNT,
    FLAG,
    TEXT,
    Field,
    Frame,
    List,
    Maybe,
    Named,
    Numbers,
    OneOf,
    Section,
    Sizes,
    require,
)


def _results(
    mlp: MLP | None, predictor_name: str, precision: str, parameters: dict[str, Any], scaling: Any, **fields: Any
) -> NetworkResults:
    layout = fields["layout"]
    positions = np.array([at for at in range(len(layout.names)) if at != layout.intercept], dtype=int)
    return NetworkResults(
        architecture=mlp or predictor_name,
        parameters={name: array.astype(precision) for name, array in parameters.items()},
        scaling=Scaling(positions, **scaling),
        **fields,
    )


def _check(results: NetworkResults, sizes: Sizes) -> None:
    inputs, outputs, mlp = len(results.scaling.positions), results.layout.outputs, results.architecture
    require(sizes["inputs"] == inputs > 0, "there must be one input for each column but the intercept")
    shapes = {name: array.shape for name, array in results.parameters.items()}
    require(shapes and (isinstance(mlp, str) or shapes == mlp.shapes(inputs, outputs)), "the parameters do not fit")
    require(results.history["chosen"].any() and results.candidates["chosen"].any(), "no network is the chosen one")


def _mlp(architecture: Any) -> Any:
    return None if isinstance(architecture, str) else architecture


def _name(architecture: Any) -> str:
    return architecture if isinstance(architecture, str) else "MLP"


def _precision(parameters: dict[str, np.ndarray]) -> str:
    return next(iter(parameters.values())).dtype.name


# fmt: off
_MLP = Section("perceptron", MLP, [
    Field("hidden", List(COUNT), "The width of each hidden layer"),
    Field("activation", OneOf(*ACTIVATIONS), "The activation"),
])
_SCALING = Section("scaling", dict, [
    Field("centre", Numbers("inputs", finite=True), "What is subtracted from each column but the intercept"),
    Field("scale", Numbers("inputs", least=0, finite=True), "What it is then divided by"),
    Field("used", List(FLAG, "inputs", into=np.array), "False where the predictor sees 0"),
    Field("outcome_centre", Numbers(finite=True), "What is added to the mean response, once it is scaled"),
    Field("outcome_scale", Numbers(least=0, finite=True), "What the mean response is multiplied by"),
    Field("offset_centre", Numbers(finite=True), "What is subtracted from an offset", default=0.0),
])
_CANDIDATES = Frame("candidates", "candidates", [
    Field("stage", TEXT, "The part of the fit that trained it"),
    Field("inputs", TEXT, "The inputs that it uses"),
    Field("penalty", Numbers(), "Its penalty"),
    Field("step", COUNT, "The step at which it stopped"),
    Field("risk", Numbers(), "Its held-out risk"),
    Field("transfer", Numbers(), "Its risk in environments left out of training, relative to that", default=None),
    Field("pvalue", Numbers(), "The p-value of its invariance"),
    Field("score", Numbers(), "What the candidates were ranked by"),
    Field("weight_decay", Numbers(), "Its weight decay", default=None),
    Field("validation_risk", Numbers(), "Its risk on the validation rows", default=None),
    Field("validation_accuracy", Numbers(), "Or its accuracy there", default=None),
    Field("validation_balanced_accuracy", Numbers(), "Or its balanced accuracy", default=None),
    Field("status", TEXT, "How its training ended"),
    Field("chosen", FLAG, "Whether it is the result"),
])
_HISTORY = Frame("history", "checkpoints", [
    Field("stage", TEXT, "The run"),
    Field("step", COUNT, "The step, counted over all runs"),
    Field("chosen", FLAG, "Whether it is the result"),
    Field("objective", Numbers(), "The training objective"),
    Field("held_out_risk", Numbers(), "The mean risk on held-out rows", default=None),
    Field("worst_held_out_risk", Numbers(), "The highest among the environments", default=None),
    Field("validation_risk", Numbers(), "The risk on the validation rows", default=None),
])

NETWORK = Kind("network", NetworkResults, base=EVERY_PREDICTOR, was=["NetworkResults"], build=_results,
               check=_check, fields=[
    Field("predictor_name", TEXT, "The predictor's name",
          attribute=lambda own: _name(own.architecture), was=lambda old: _name(old["architecture"])),
    Field("mlp", Maybe(_MLP), "Its layers, unless it is the user's own",
          attribute=lambda own: _mlp(own.architecture), was=lambda old: _mlp(old["architecture"])),
    Field("precision", OneOf("float32", "float64"), "The precision in which it is evaluated",
          attribute=lambda own: _precision(own.parameters), was=lambda old: _precision(old["parameters"])),
    Field("parameters", Named(Numbers(...)), "Its arrays"),
    Field("scaling", _SCALING, "Its inputs' and its output's units"),
    Field("fingerprint", Numbers(8, "outputs"), "Its outputs at fixed inputs, by which `with_predictor` knows it"),
    Field("penalty", Numbers(least=0), "The chosen penalty"),
    Field("converged", FLAG, "Whether training converged"),
    Field("reason", TEXT, "Why this network was chosen"),
    Field("candidates", _CANDIDATES, "Every network that was trained"),
    Field("history", _HISTORY, "The checkpoints of the chosen one"),
])
# fmt: on
