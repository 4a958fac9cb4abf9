"""Sets of inputs that look invariant in the training environments, and are not."""

import numpy as np
import pandas as pd
import pytest

import causalstats as cs
from causalstats.exceptions import IdentificationWarning
from causalstats.predictors import MLP
from causalstats.simulate.nonlinear import PredictionTask, curved_effects, mixture

pytestmark = pytest.mark.filterwarnings("error::causalstats.IdentificationWarning")
LINEAR = MLP(hidden=())
ENV = np.repeat([0, 1, 2], 400)


def task_of(endog, **columns):
    return PredictionTask(endog, pd.DataFrame(columns), ENV, None, None, None)


@pytest.fixture(scope="module")
def coded():
    """With this seed the codes move between the environments, but separate the classes alike in all of them."""
    return mixture(2, 5, seed=1)


@pytest.mark.parametrize("seed", [0, 3])
def test_the_causes_are_found_behind_several_descendants(fit, seed):
    task = curved_effects(spurious=3, irrelevant=5, seed=seed)
    assert fit(task, source={"data": task.exog.iloc[:, :6]}, seed=seed).inputs == list(task.causes)


def test_a_code_that_orders_the_classes_alike_gives_way_to_a_steady_input(fit, coded):
    found = fit(coded, "multinomial", predictor=MLP(), seed=1)
    assert found.inputs == ["x1", "x2"]


def test_such_a_code_alone_leaves_nothing_to_predict_from(fit, coded):
    with pytest.warns(IdentificationWarning, match="better than a constant"):
        assert fit(coded, "binomial", source={"data": coded.exog[["z1", "z2", "z3"]]}).inputs == []


def test_a_descendant_with_the_same_regression_everywhere_is_refuted(fit):
    # With a standard normal outcome the slope on z is e / (1 + e^2), which is the same for e and 1 / e.
    rng = np.random.default_rng(0)
    outcome = rng.normal(size=1200)
    task = task_of(outcome, z=rng.normal(np.array([0.5, 2, 0.5])[ENV] * outcome))
    with pytest.warns(IdentificationWarning, match="better than a constant"):
        assert fit(task, predictor=LINEAR).excluded == ["z"]


def test_a_cause_that_shifts_far_is_kept_without_doubt_under_unequal_noise(fit):
    rng = np.random.default_rng(0)
    moved, steady = rng.normal(6 * ENV), rng.normal(size=1200)
    outcome = rng.normal(0.3 * moved + steady, 0.5 * (1 + ENV))
    assert fit(task_of(outcome, moved=moved, steady=steady), predictor=LINEAR).inputs == ["moved", "steady"]


def test_a_random_split_identifies_nothing():
    sim = cs.simulate.five_cases(5, rows=300, scales=(1, 1))
    with pytest.warns(cs.IdentificationWarning, match="too alike"):
        results = cs.CoCo(sim.endog, sim.exog, sim.env, predictor=cs.MLP(hidden=(4,))).fit()
    assert results.causes == ["x1", "z"]
    with pytest.raises(AttributeError, match="no coefficients"):
        results.conf_int()
