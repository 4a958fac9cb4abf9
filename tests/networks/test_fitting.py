from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import autograd.numpy as anp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from causalstats.data import Inputs, Source
from causalstats.exceptions import ConvergenceError, DataError, IdentificationWarning, OptionError
from causalstats.networks import ESTIMATORS, fit_network
from causalstats.predictors import MLP
from causalstats.simulate.nonlinear import PredictionTask, curved_effects, mixture, two_dimensional

LINEAR = MLP(hidden=())
EXACT = {"holdout": 0, "weight_decay": 0}


def error(results, task):
    """The squared distance from the causal mean in the test environment, as a share of that mean's variance."""
    return np.mean((np.asarray(results.predict(task.test_exog)) - task.test_mean) ** 2) / np.var(task.test_mean)


def accuracy(results, task):
    shares = np.asarray(results.predict(task.test_exog))
    return np.mean((shares.argmax(axis=1) if shares.ndim == 2 else shares > 0.5) == task.test_endog)


@pytest.fixture(scope="module")
def wide():
    """A cause and a spurious signal, each spread thinly over 110 columns. The spurious one reverses in the test."""
    rng = np.random.default_rng(0)
    loadings, flips = rng.normal(size=(2, 110)), np.repeat([0.05, 0.25, 0.9], 2500)
    cause = rng.random(7500) < 0.5
    label = cause ^ (rng.random(7500) < 0.2)
    colour = label ^ (rng.random(7500) < flips)
    exog = np.column_stack([cause, colour]) @ loadings + rng.normal(0, 2, (7500, 110))
    return PredictionTask(label[:5000], exog[:5000], flips[:5000], label[5000:], exog[5000:], None)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_linear_predictor_reproduces_the_weighted_glm(fit, family):
    task = curved_effects(family, strengths=(0.3, 0.6), rows=150, seed=1)
    weights = np.random.default_rng(0).uniform(0.5, 2, 300)
    found = fit(task, family, "ERM", LINEAR, {"weights": weights}, **EXACT)
    known = getattr(sm.families, family.title())()
    glm = sm.GLM(task.endog, sm.add_constant(task.exog), known, var_weights=weights).fit()
    np.testing.assert_allclose(found.predict(), glm.predict(), rtol=5e-3, atol=3e-3)


def test_a_linear_predictor_reproduces_the_multinomial_logit(fit):
    task = mixture(3, 2, rows=60, seed=0)
    task = replace(task, exog=task.exog[["x1"]])
    found = fit(task, "multinomial", "ERM", LINEAR, **EXACT)
    logit = sm.MNLogit(task.endog, sm.add_constant(task.exog)).fit(disp=0)
    np.testing.assert_allclose(found.predict(), logit.predict(), atol=3e-3)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_default_fit_keeps_the_causes_and_predicts_where_erm_fails(fit, family):
    task = curved_effects(family, rows=1000, seed=0)
    found = fit(task, family)
    assert found.inputs == list(task.causes) and found.converged
    assert error(found, task) < min(0.15, error(fit(task, family, "ERM"), task) / 10)


def test_the_mixture_reaches_the_bayes_accuracy(fit):
    task = mixture(3, 3, rows=300, seed=0)
    bayes = np.mean(task.test_mean.argmax(axis=1) == task.test_endog)
    assert accuracy(fit(task, "multinomial"), task) > bayes - 0.015


def test_a_few_causes_are_found_among_many_columns(fit):
    task = two_dimensional(rows=400, seed=0)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(800, 110))).add_prefix("noise")
    found = fit(task, predictor=LINEAR, source={"data": task.exog.join(noise)})
    assert found.importance.idxmax() == "x1" and "z" not in found.inputs


def test_the_penalty_itself_removes_a_descendant(fit):
    task = two_dimensional(rows=2000, seed=0)
    found = fit(task, predictor=LINEAR, exogenous=[0], penalty=1e4)
    corners = found.predict(pd.DataFrame({"x1": [0, 1, 0], "z": [0, 0, 1]}))
    assert (corners[1:] - corners[0]).tolist() == pytest.approx([2, 0], abs=0.15)


def test_an_exogenous_input_is_never_left_out(fit):
    task = curved_effects(irrelevant=1, rows=300, seed=0)
    assert "noise1" in fit(task, exogenous=[4]).inputs


def test_wide_inputs_are_tuned_on_the_training_environments_alone(fit, wide):
    found = fit(wide, "binomial", batch_size=128, steps=400, penalty=[0, 100, 1e3, 1e4])
    assert accuracy(found, wide) > 0.5 > 0.4 > accuracy(fit(wide, "binomial", "ERM"), wide)
    assert found.penalty >= 1000 and "last layer" in found.reason
    assert found.history["stage"].unique().tolist() == ["ERM", "penalised"]


@pytest.mark.parametrize("estimator", ["IRM", "VREx", "RVP"])
def test_the_rivals_resist_the_spurious_signal(fit, wide, estimator):
    penalty = 100 if estimator == "RVP" else 1e4
    assert accuracy(fit(wide, "binomial", estimator, penalty=penalty), wide) > 0.55


def test_a_validation_environment_chooses_the_penalty(fit, wide):
    validation = wide.test_endog[:500], wide.test_exog[:500]
    found = fit(wide, "binomial", "IRM", validation=validation, criterion="accuracy", penalty=[0, 1, 1e4], components=3)
    chosen = found.candidates.query("chosen").squeeze()
    assert found.penalty == 1e4 and "validation" in found.reason
    assert chosen["validation_accuracy"] == pytest.approx(
        np.mean((found.predict(validation[1]) > 0.5) == validation[0])
    )


def test_a_wide_fit_tuned_on_validation_keeps_nothing_of_its_random_start(fit):
    rng = np.random.default_rng(0)
    label, env = (rng.random(600) < 0.25).astype(int), np.repeat([0, 1, 2], 200)
    exog = rng.normal(0.25 * label[:, None], size=(600, 110))
    task = PredictionTask(label[:400], exog[:400], env[:400], None, None, None)
    options = {"validation": (label[400:], exog[400:]), "criterion": "balanced_accuracy", "holdout": 0, "penalty": 1}
    first, second = (fit(task, "binomial", "IRM", MLP((4,)), seed=seed, **options) for seed in (0, 1))
    elsewhere = exog + rng.normal(size=110)
    assert np.abs(first.predict(elsewhere) - second.predict(elsewhere)).mean() < 0.01
    assert first.candidates.query("chosen")["weight_decay"].item() > 110 / 15 / 400 and "weight decay" in first.reason


def test_balanced_accuracy_is_trained_for_with_classes_of_equal_weight(fit):
    task = mixture(2, 2, rows=150, seed=0)
    kept = (task.endog == 0) | (np.arange(600) % 5 == 0)
    task = PredictionTask(task.endog[kept], task.exog.loc[kept, ["x1"]], task.env[kept], None, None, None)
    options = {"validation": (task.endog, task.exog), "criterion": "balanced_accuracy", **EXACT}
    found = fit(task, "binomial", "ERM", LINEAR, **options)
    assert found.predict(task.exog).groupby(task.endog).mean().mean() == pytest.approx(0.5, abs=0.04)
    right = (found.predict(task.exog) > 0.5) == task.endog
    np.testing.assert_allclose(found.performance["training_accuracy"], right.groupby(task.env).mean(), rtol=1e-5)
    assert any("equally common" in note for note in found.notes)


def test_validation_stops_at_the_first_step_within_one_standard_error(fit, task):
    other = curved_effects(rows=100, seed=0)
    found = fit(task, estimator="ERM", validation=other.exog.assign(y=other.endog))
    risks = found.history.set_index("step")["validation_risk"]
    step = found.history.query("chosen")["step"].item()
    assert risks[step] == pytest.approx(np.mean((found.predict(other.exog) - other.endog) ** 2) / 2, rel=1e-4)
    assert 0 < step < risks.idxmin() and risks[step] < 1.3 * risks.min()


def test_penalised_mini_batches_approach_the_full_batch_fit(fit):
    task, options = two_dimensional(rows=300, seed=0), {"penalty": 1, "warm_start": True, **EXACT}
    whole = fit(task, "gaussian", "VREx", LINEAR, **options)
    batched = fit(task, "gaussian", "VREx", LINEAR, batch_size=200, steps=200, learning_rate=0.05, **options)
    assert np.abs(whole.predict() - batched.predict()).mean() < 0.05 * task.endog.std()


def test_a_predictor_written_by_the_user(fit):
    class Line:
        def initialize(self, n_inputs, n_outputs, rng):
            return {"slopes": rng.normal(0, 0.1, n_inputs), "bias": np.zeros(1)}

        def __call__(self, params, inputs):
            return anp.dot(inputs, params["slopes"]) + params["bias"]

    task = two_dimensional(seed=0)
    found = fit(task, predictor=Line())
    assert found.inputs == ["x1"] and error(found, task) < 0.01 and found.parameters["slopes"].dtype == float


def test_an_outcome_that_nothing_predicts_is_an_error(fit, task):
    with pytest.raises(ConvergenceError, match="collapsed"):
        fit(task, estimator="ERM", source={"endog": np.random.default_rng(0).normal(size=1000)})


@pytest.mark.filterwarnings("error::causalstats.IdentificationWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_search_on_noise_never_succeeds_quietly(fit, seed):
    task = curved_effects(rows=100, seed=seed)
    with pytest.raises((ConvergenceError, IdentificationWarning), match="better than a constant"):
        fit(task, predictor=LINEAR, source={"endog": np.random.default_rng(seed + 10).normal(size=200)})


def test_a_crushing_penalty_is_an_error(fit):
    with pytest.raises(ConvergenceError, match="Lower penalty"):
        fit(mixture(2, 3, rows=50), "multinomial", penalty=1e7)


def test_divergence_is_an_error(fit):
    with pytest.raises(ConvergenceError, match="diverged"):
        fit(curved_effects("poisson", rows=100), "poisson", "ERM", batch_size=32, steps=50, learning_rate=1e3)


def test_an_unfinished_fit_says_so(fit, task):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        found = fit(task, estimator="ERM", steps=4)
    assert not found.converged and "did not converge" in str(found.summary())


def test_a_fit_that_is_not_invariant_says_so(fit, task):
    found = fit(task, predictor=LINEAR, source={"data": task.exog[["z1"]]}, exogenous=[0])
    assert any("may do worse" in note for note in found.notes)


def test_units_origins_and_labels_change_nothing(fit, task, results):
    exog = task.exog.assign(x1=task.exog["x1"] * 1e-9, x2=task.exog["x2"] * 1e3 + 1.7e9)
    moved = fit(task, source={"data": exog, "endog": 1e6 * task.endog, "env": task.env.map({0: "z", 1: "a"})})
    assert moved.inputs == results.inputs
    assert np.abs(moved.predict() / 1e6 - results.predict()).mean() < 0.05


def test_the_seed_alone_decides_and_the_data_are_untouched(fit, task):
    exog = task.exog.to_numpy().astype(np.float32)
    before = exog.copy()

    def run(seed):
        return fit(task, "gaussian", "CoCo", LINEAR, {"data": exog}, penalty=1, seed=seed).predict()

    serial = [run(0), run(1)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(run, [0, 1, 0, 1])), serial * 2)
    assert not np.array_equal(*serial) and np.array_equal(exog, before)


def test_clusters_are_held_out_whole_even_across_environments(fit, task):
    found = fit(task, estimator="ERM", source={"clusters": np.tile(np.arange(500) // 7, 2)})
    held = found.performance["held_out_rows"]
    assert held[0] == held[1] and held[0] % 7 in (0, 500 % 7)
    assert any("span several environments" in note for note in found.notes)


def test_a_subset_of_the_environments(task):
    design = Inputs([Source("data", task.exog, task.endog, task.env)]).design
    found = fit_network(design.with_rows(design.rows.take(design.rows.sample == 1)), LINEAR, ESTIMATORS["CoCo"])
    assert found.performance.index.tolist() == [1] and "one environment" in found.invariance_test.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "epochs"),
        ({"estimator": "ERM", "penalty": 1}, "penalty"),
        ({"estimator": "IRM", "layers": "all"}, "layers"),
        ({"penalty": -1}, "penalty"),
        ({"penalty": []}, "empty"),
        ({"mixture": 2}, "at most 1"),
        ({"holdout": 0}, "no rows to tune on"),
        ({"criterion": "accuracy"}, "validation"),
        ({"validation": 3}, "pair"),
        ({"seed": None}, "seed"),
        ({"learning_rate": 0}, "learning_rate"),
        ({"predictor": MLP}, "instance"),
        ({"predictor": LINEAR, "components": 2}, "hidden layer"),
    ],
)
def test_bad_options_are_refused(fit, task, options, message):
    with pytest.raises(OptionError, match=message):
        fit(task, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda weight, inputs: inputs * weight, "shape"),
        (lambda weight, inputs: np.tanh(np.dot(inputs, weight)), "autograd"),
    ],
)
def test_a_faulty_predictor_is_refused(fit, task, call, message):
    class Faulty:
        def initialize(self, n_inputs, n_outputs, rng):
            return {"weight": np.ones(n_inputs)}

        def __call__(self, params, inputs):
            return call(params["weight"], inputs)

    with pytest.raises(OptionError, match=message):
        fit(task, predictor=Faulty())


def test_an_environment_of_one_row_is_only_trained_on(fit, task):
    found = fit(task, source={"env": np.r_[2, task.env[1:]]})
    assert found.performance.loc[2, ["training_rows", "held_out_rows"]].tolist() == [1, 0] and found.excluded == ["z1"]


def test_bad_data_are_refused(fit, task):
    with pytest.raises(DataError, match="no column 'y'"):
        fit(task, validation=task.test_exog)
