"""Differentiable predictors: the protocol, and a multilayer perceptron."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any, Protocol, runtime_checkable

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from autograd.tracer import getval

from causalstats.exceptions import OptionError, choose

Parameters = dict[str, Any]


@runtime_checkable
class Predictor(Protocol):
    """What a model passed as ``predictor=`` has to provide.

    A predictor holds no fitted state. It receives standardised inputs without
    the intercept's column, and its output is on the scale of the family's link:
    logits, a log rate or a standardised mean.

    Examples
    --------
    >>> import autograd.numpy as anp
    >>> class Quadratic:
    ...     def initialize(self, n_inputs, n_outputs, rng):
    ...         slopes = rng.normal(scale=0.1, size=(2 * n_inputs, n_outputs))
    ...         return {"slopes": slopes, "bias": anp.zeros(n_outputs)}
    ...
    ...     def __call__(self, params, inputs):
    ...         return anp.hstack([inputs, inputs**2]) @ params["slopes"] + params["bias"]
    >>> isinstance(Quadratic(), Predictor)
    True
    """

    def initialize(self, n_inputs: int, n_outputs: int, rng: np.random.Generator) -> Parameters:
        """Return named starting arrays, ordered from the inputs to the outputs.

        The fit runs in float32 if all of them are float32, and otherwise in float64.
        """

    def __call__(self, params: Parameters, inputs: np.ndarray) -> Any:
        """Map inputs (n, n_inputs) to outputs (n, n_outputs) in ``autograd.numpy``."""


@dataclass(frozen=True)
class MLP:
    """A fully connected neural network, in float32.

    Parameters
    ----------
    hidden : tuple of int
        The width of each hidden layer. ``()`` gives a linear predictor.
    activation : {"squareplus", "relu", "tanh", "sigmoid"}
        The default, ``(x + sqrt(x^2 + 0.1)) / 2``, is a smooth ReLU: it extrapolates
        linearly and has the curvature that quasi-Newton steps need.

    Examples
    --------
    >>> params = MLP(hidden=(8,)).initialize(3, 1, np.random.default_rng(0))
    >>> {name: array.shape for name, array in params.items()}
    {'weight0': (3, 8), 'bias0': (8,), 'weight1': (8, 1), 'bias1': (1,)}
    """

    hidden: tuple[int, ...] = (32, 32)
    activation: str = "squareplus"

    def __post_init__(self) -> None:
        widths = np.ravel(np.array(self.hidden, dtype=object))
        if not all(isinstance(width, Integral) and int(width) > 0 for width in widths):
            raise OptionError(f"hidden={self.hidden!r} must hold positive whole numbers, such as (32, 32).")
        object.__setattr__(self, "hidden", tuple(int(width) for width in widths))
        choose("activation", self.activation, ACTIVATIONS)

    def initialize(self, n_inputs: int, n_outputs: int, rng: np.random.Generator) -> Parameters:
        """Draw weights with variance 1 / fan-in, and set the biases to 0."""
        return {
            name: (rng.normal(0, shape[0] ** -0.5, shape) if len(shape) == 2 else np.zeros(shape)).astype(np.float32)
            for name, shape in self.shapes(n_inputs, n_outputs).items()
        }

    def shapes(self, n_inputs: int, n_outputs: int) -> dict[str, tuple[int, ...]]:
        """The shape of each array of parameters."""
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, shape in enumerate(pairwise((n_inputs, *self.hidden, n_outputs))):
            shapes |= {f"weight{layer}": shape, f"bias{layer}": shape[1:]}
        return shapes

    def __call__(self, params: Parameters, inputs: np.ndarray) -> Any:
        """Return the outputs, of shape (n, n_outputs)."""
        return _affine(params, len(self.hidden), self.features(params, inputs).T).T

    def features(self, params: Parameters, inputs: np.ndarray) -> Any:
        """Return the last hidden layer, of shape (n, width)."""
        units = inputs.T
        for layer in range(len(self.hidden)):
            units = ACTIVATIONS[self.activation](_affine(params, layer, units))
        return units.T


def _affine(params: Parameters, layer: int, units: Any) -> Any:
    # Rows run along the last axis, where NumPy's loops over narrow layers are fastest.
    bias = anp.reshape(params[f"bias{layer}"], (-1, 1))
    return anp.matmul(params[f"weight{layer}"].T, units) + bias


# Each derivative is written in terms of the activation's value, which is cheaper than
# autograd's own rule and, unlike its rule for tanh, cannot overflow.
def _activation(function: Callable, slope: Callable) -> Callable:
    activation = primitive(function)
    defvjp(activation, lambda value, _: lambda upstream: upstream * slope(value))
    return activation


ACTIVATIONS = {
    "squareplus": _activation(
        lambda x: 0.5 * (x + np.sqrt(x * x + 0.1)), lambda value: 1 - 0.025 / (value * value + 0.025)
    ),
    "relu": _activation(lambda x: np.maximum(x, 0), lambda value: getval(value) > 0),
    "tanh": _activation(lambda x: np.tanh(x), lambda value: 1 - value * value),
    "sigmoid": _activation(lambda x: 0.5 + 0.5 * np.tanh(0.5 * x), lambda value: value * (1 - value)),
}
