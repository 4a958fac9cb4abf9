from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from autograd import grad
from autograd.test_util import check_grads
from scipy import special

from causalstats.data import Rows
from causalstats.likelihoods import LIKELIHOODS
from causalstats.networks.estimators import ESTIMATORS
from causalstats.networks.objectives import layer_names, objective
from causalstats.networks.problem import TrainingProblem
from causalstats.predictors import ACTIVATIONS, MLP


def penalty_of(name, weight, mixture=0.0, layers=()):
    return replace(ESTIMATORS[name].penalty, weight=weight, mixture=mixture, layers=layers)


PENALTIES = [
    penalty_of("CoCo", 3.0, 0.5, ("weight0", "bias1")),
    *(penalty_of(name, 3.0) for name in ("IRM", "VREx", "RVP")),
]


def make(family="gaussian", hidden=(), exogenous=(False, False, False), rows=30):
    rng, predictor = np.random.default_rng(0), MLP(hidden)
    start = predictor.initialize(3, 2 if family == "multinomial" else 1, rng)
    params = {name: rng.normal(0, 0.5, array.shape) for name, array in start.items()}
    top = 2 if family == "binomial" else 3
    environments = [
        Rows(rng.integers(top, size=rows).astype(float), rng.normal(at, 1, (rows, 3)), np.full(rows, at))
        for at in (0, 1)
    ]
    fields = (
        predictor,
        LIKELIHOODS[family],
        params,
        environments,
        [],
        None,
        None,
        1.0,
        np.array(exogenous),
        None,
    )
    return SimpleNamespace(problem=TrainingProblem(*fields), params=params, environments=environments)


def test_linear_penalties_equal_their_closed_forms():
    own = make(exogenous=(True, False, False))
    slopes, bias = own.params["weight0"][:, 0], own.params["bias0"]
    outputs = [rows.exog @ slopes + bias for rows in own.environments]
    errors = [eta - rows.endog for eta, rows in zip(outputs, own.environments, strict=True)]
    risks = np.array([np.mean(error**2) / 2 for error in errors])
    gradients = np.array([rows.exog.T @ error / 30 for error, rows in zip(errors, own.environments, strict=True)])
    coco = np.mean(np.sum((gradients * [1, *slopes[1:]]) ** 2, axis=1))
    irm = np.mean([np.mean(error * eta) ** 2 for error, eta in zip(errors, outputs, strict=True)])
    expected = {
        penalty_of("CoCo", 2.0, 1.0, ("weight0",)): coco,
        penalty_of("CoCo", 2.0, 0.25, ("weight0",)): 0.25 * coco + 0.75 * irm,
        penalty_of("IRM", 2.0): irm,
        penalty_of("VREx", 2.0): risks.var(),
        penalty_of("RVP", 2.0): risks.std(),
    }
    for penalty, size in expected.items():
        assert objective(own.problem, penalty, own.params, [own.environments]) == pytest.approx(
            risks.mean() + 2 * size, 1e-5
        )


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
@pytest.mark.parametrize("penalty", PENALTIES, ids=lambda penalty: penalty.terms.__name__)
def test_gradients_agree_with_finite_differences(family, penalty):
    own = make(family, hidden=(3,))

    def value(weight):
        return objective(own.problem, penalty, own.params | {"weight0": weight}, [own.environments])

    weight, step = own.params["weight0"], 1e-6 * np.random.default_rng(1).normal(size=(3, 3))
    assert np.sum(grad(value)(weight) * step) == pytest.approx((value(weight + step) - value(weight - step)) / 2, 1e-5)


def test_two_batches_give_an_unbiased_penalty_and_one_does_not():
    own, penalty = make(rows=4), penalty_of("IRM", 1.0)
    batches = [[rows.take(np.array([at])) for rows in own.environments] for at in range(4)]
    whole = objective(own.problem, penalty, own.params, [own.environments])
    pairs = [objective(own.problem, penalty, own.params, [first, second]) for first in batches for second in batches]
    assert np.mean(pairs) == pytest.approx(whole)
    assert np.mean([objective(own.problem, penalty, own.params, [batch]) for batch in batches]) > 1.05 * whole


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_and_their_first_two_derivatives(name):
    x = np.linspace(-3, 3, 8)
    known = {
        "squareplus": (x + np.sqrt(x**2 + 0.1)) / 2,
        "relu": x.clip(0),
        "tanh": np.tanh(x),
        "sigmoid": special.expit(x),
    }
    np.testing.assert_allclose(ACTIVATIONS[name](x), known[name])
    check_grads(ACTIVATIONS[name], modes=["rev"], order=2)(x)


def test_layers_are_named_or_abbreviated():
    params = make(hidden=(2, 2)).params
    assert layer_names(params, "all") == tuple(params)
    assert (layer_names(params, "first"), layer_names(params, "last")) == (("weight0",), ("weight2",))
    assert layer_names(params, ["weight1", "bias1"]) == ("weight1", "bias1")
    with pytest.raises(ValueError, match="weight2"):
        layer_names(params, "middle")
