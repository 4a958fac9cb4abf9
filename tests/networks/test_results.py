import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import causalstats as cs
from causalstats.data import Inputs, Source
from causalstats.exceptions import DataError, OptionError
from causalstats.networks import ESTIMATORS, fit_network
from causalstats.predictors import MLP
from causalstats.simulate.nonlinear import mixture, two_dimensional


@pytest.fixture(scope="module")
def frame(task):
    group = np.random.default_rng(0).choice(["a", "b", "c"], 1000)
    return task.exog.assign(group=group, site=task.env, y=np.where(task.endog + (group == "b") > 1, "yes", "no"))


@pytest.fixture(scope="module")
def by_formula(frame):
    inputs = Inputs([Source("data", frame, env="site")], "binomial", "drop", "y ~ x1 + center(x2) + group")
    return fit_network(inputs.design, MLP((4,)), ESTIMATORS["ERM"])


def test_performance_adds_up_to_the_predictions(results, task):
    table = results.performance
    total = table["training_rows"] * table["training_risk"] + table["held_out_rows"] * table["held_out_risk"]
    np.testing.assert_allclose(total, ((task.endog - results.predict()) ** 2 / 2).groupby(task.env).sum(), rtol=1e-4)
    assert table["held_out_rows"].tolist() == [100, 100]


def test_accuracy_adds_up_to_the_predictions(by_formula, frame):
    table = by_formula.performance
    right = table["training_rows"] * table["training_accuracy"] + table["held_out_rows"] * table["held_out_accuracy"]
    expected = ((by_formula.predict(frame) > 0.5) == (frame["y"] == "yes")).groupby(frame["site"]).sum()
    np.testing.assert_allclose(right, expected, atol=0.01)


def test_an_unused_input_has_no_importance_and_no_effect(results, task):
    assert results.importance["z1"] == 0 and (results.importance[["x1", "x2", "x3"]] > 0.05).all()
    pd.testing.assert_series_equal(results.predict(task.exog.assign(z1=1e30)), results.predict(task.exog))


def test_the_summary_gives_the_evidence_and_no_coefficients(results):
    text = str(results.summary())
    assert all(word in text for word in ("Environments", "spurious", "cause", "Invariance p"))
    assert "P>|" not in text and not hasattr(results, "pvalues")
    assert results.candidates["chosen"].sum() == 1 and "<table" in results._repr_html_()


def test_predict_goes_by_name_and_keeps_missing_rows(by_formula, frame):
    new = frame.iloc[[5, 3, 9]][["group", "x2", "x1"]].copy()
    new.loc[3, "x2"] = np.nan
    found = by_formula.predict(new)
    assert found.index.tolist() == [5, 3, 9] and np.isnan(found[3])
    np.testing.assert_allclose(found[[5, 9]], by_formula.predict()[[5, 9]], rtol=1e-5)
    assert by_formula.importance.index.tolist() == ["x1", "center(x2)", "group"]
    with pytest.raises(DataError, match="'d'"):
        by_formula.predict(new.assign(group="d"))


def test_multinomial_predictions_have_a_column_for_each_class(fit):
    task = mixture(3, 2, rows=30)
    found = fit(task, "multinomial", "ERM", source={"endog": task.endog.map(dict(enumerate("cab")))})
    shares = found.predict(task.exog)
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert (shares.idxmax(axis=1) == task.endog.map(dict(enumerate("cab")))).mean() > 0.9


def test_a_loaded_result_is_the_same_and_holds_no_rows(by_formula, frame, tmp_path):
    by_formula.save(tmp_path / "fit.json")
    loaded = cs.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(by_formula.summary())
    pd.testing.assert_series_equal(loaded.predict(frame), by_formula.predict(frame), check_exact=True)
    pd.testing.assert_frame_equal(loaded.history, by_formula.history)
    with pytest.raises(DataError, match="no rows"):
        loaded.predict()


def test_a_saved_file_holds_no_predictor_of_the_users(fit, task, tmp_path):
    class Scaled(MLP):
        factor = 2

        def __call__(self, params, inputs):
            return self.factor * super().__call__(params, inputs)

    found = fit(task, estimator="ERM", predictor=Scaled(()))
    found.save(tmp_path / "fit.json")
    loaded = cs.load(tmp_path / "fit.json")
    with pytest.raises(OptionError, match="with_predictor"):
        loaded.predict(task.exog)
    with pytest.raises(OptionError, match="does not reproduce"):
        loaded.with_predictor(MLP(()))
    assert loaded.with_predictor(Scaled(())).predict(task.exog).equals(found.predict(task.exog))


def test_a_pickle_opens_in_a_fresh_process(by_formula, frame):
    code = "import pickle, sys; fit, new = pickle.load(sys.stdin.buffer); print(fit.predict(new).sum())"
    paths = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    sent = pickle.dumps((by_formula, frame))
    done = subprocess.run([sys.executable, "-c", code], input=sent, capture_output=True, check=True, env=paths)
    assert float(done.stdout) == pytest.approx(by_formula.predict(frame).sum())


def test_plots_show_the_tables(results):
    lines = {line.get_label(): line for line in results.plot_history().lines}
    np.testing.assert_array_equal(lines["held-out risk"].get_ydata(), results.history["held_out_risk"])
    assert lines["returned"].get_xdata()[0] == results.history.query("chosen")["step"].item()
    widths = [bar.get_width() for bar in results.plot_importance(top=2).patches]
    assert widths == results.importance.nlargest(2).tolist()


def test_the_estimator_classes_take_a_predictor_and_keep_a_factor_whole(frame):
    task = two_dimensional(rows=500, seed=0)
    data = task.exog.assign(group=frame["group"], site=task.env, y=task.endog + (frame["group"] == "b"))
    model = cs.CoCo.from_formula("y ~ x1 + z + group", data, env="site", predictor=cs.MLP(()))
    assert model.fit(seed=1).inputs == ["x1", "group[T.b]", "group[T.c]"]
