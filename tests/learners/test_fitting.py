"""A scikit-learn learner under ERM and CoCo: what it is given, and what comes back."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import causalstats as cs

RNG = np.random.default_rng(0)
SITE = np.arange(1200) % 4
DATA = pd.DataFrame({"site": SITE, "x": RNG.normal(SITE / 2), "g": RNG.choice(list("abc"), 1200)}, 3 * np.arange(1200))
DATA["years"], DATA["w"] = RNG.lognormal(0, 0.5, 1200), RNG.uniform(0.5, 2, 1200)
DATA["y"] = DATA.x + (DATA.g == "b") + RNG.normal(size=1200)
DATA["z"] = DATA.y + RNG.normal(SITE % 2, 0.4 + SITE)
DATA["cases"] = RNG.poisson(DATA.years * np.exp(0.5 * DATA.x))
DATA["answer"] = np.where(DATA.y > 1, "yes", "no")
DATA["grade"] = pd.cut(DATA.y, [-np.inf, 0, 2, np.inf], labels=["low", "fair", "high"]).astype(str)


def fit(formula, predictor, cls=cs.CoCo, data=DATA, **keywords):
    return cls.from_formula(formula, data, "site", predictor=predictor, **keywords).fit()


def test_erm_is_the_learner_trained_on_all_rows_and_the_callers_is_untouched():
    forest = RandomForestRegressor(5)
    results = cs.ERM(DATA.y, DATA[["x", "z"]], DATA.site, predictor=forest).fit(seed=3)
    expected = RandomForestRegressor(5, random_state=3).fit(DATA[["x", "z"]], DATA.y).predict(DATA[["x", "z"]])
    assert_array_equal(results.predict(DATA), expected)
    assert forest.random_state is None and not hasattr(forest, "estimators_")
    assert results.fittedvalues.index.equals(DATA.index)
    assert_allclose(results.fittedvalues + results.resid, DATA.y)


@pytest.mark.parametrize(("side", "outcome"), [({}, "y"), ({"offset": "years"}, "I(y - years)")])
def test_least_squares_as_the_learner_is_the_weighted_regression_without_the_leak(side, outcome):
    results = fit("y ~ x + g + z", LinearRegression(), weights="w", **side)
    expected = smf.wls(f"{outcome} ~ x + g", DATA, weights=DATA.w).fit()
    assert results.excluded == ["z"] and results.causes == ["x", "g[T.b]", "g[T.c]"] and results.importance["z"] == 0
    assert_allclose(DATA.y - results.predict(DATA.drop(columns="z")), expected.resid, atol=1e-9)
    assert_allclose(results.resid, expected.resid, atol=1e-9)


def test_the_selection_is_laid_out_as_a_linear_fits():
    found, linear = fit("y ~ x + g + z", Ridge()).selection, fit("y ~ x + g + z", None).selection
    assert found.columns.equals(linear.columns)
    pd.testing.assert_frame_equal(*(own.drop(columns=["evidence", "reason"]) for own in (found, linear)))


def test_a_rate_is_the_poisson_regression():
    results = fit("cases ~ x", PoissonRegressor(alpha=0, tol=1e-10), family="poisson", exposure="years")
    expected = smf.glm("cases ~ x", DATA, family=sm.families.Poisson(), exposure=DATA.years).fit()
    assert_allclose(results.predict(DATA), expected.fittedvalues, rtol=1e-5)


def test_a_classifier_implies_its_family():
    binary = fit("answer ~ x + z", LogisticRegression(alpha=0, tol=1e-10))
    assert_allclose(binary.predict(DATA), smf.logit("I(1 * (y > 1)) ~ x", DATA).fit(disp=0).predict(), atol=1e-4)
    shares = fit("grade ~ x + z", DecisionTreeClassifier(max_depth=3), cs.ERM).predict(DATA)
    assert (shares.idxmax(axis=1) == DATA.grade).mean() > 0.6 and np.allclose(shares.sum(axis=1), 1)


def test_a_classifier_without_probabilities_is_calibrated():
    found, logistic = (
        fit("answer ~ x", own, weights="w").predict() for own in (RidgeClassifier(), LogisticRegression())
    )
    assert_allclose(found, logistic, atol=0.03)


def test_a_pipeline_may_name_a_column_that_is_left_out():
    columns = make_column_transformer((StandardScaler(), ["z", "x"]))
    results = fit("y ~ x + z", make_pipeline(columns, LinearRegression()), weights="w")
    assert_allclose(results.predict(), smf.wls("y ~ x", DATA, weights=DATA.w).fit().fittedvalues, atol=1e-9)


def test_counted_rows_are_the_rows_written_out():
    counts = 1 + DATA.index % 2
    counted = fit("y ~ x + z", Ridge(100), freq_weights=counts.to_numpy())
    written = fit("y ~ x + z", Ridge(100), data=DATA.loc[DATA.index.repeat(counts)])
    assert_allclose(counted.predict(DATA), written.predict(DATA))
    pd.testing.assert_frame_equal(counted.selection, written.selection)


def test_a_row_with_a_missing_value_is_predicted_as_missing():
    new = DATA.head(3).assign(x=[0, np.nan, 1], z=np.nan)
    assert fit("y ~ x + z", Ridge()).predict(new).isna().tolist() == [False, True, False]


def test_leaving_out_an_environment_agrees_with_the_linear_fit():
    risks = [
        cs.ERM.from_formula("y ~ x + z", DATA, "site", predictor=own).leave_one_environment_out()["risk"]
        for own in (LinearRegression(), None)
    ]
    assert_allclose(*risks)


def test_the_report_gives_the_reasons_and_keeps_a_name_as_text(tmp_path):
    results = cs.CoCo(DATA.y, DATA[["x", "z"]].rename(columns={"z": "<b>z"}), DATA.site, predictor=Ridge()).fit()
    results.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text()
    assert "effect of the outcome" in page and "&lt;b&gt;z" in page and "<b>z" not in page and "<img" in page


def test_a_file_holds_no_learner_and_takes_back_only_its_own(tmp_path):
    results = fit("y ~ x + g + z", RandomForestRegressor(3))
    results.save(path := tmp_path / "fit.json")
    loaded, saved = cs.load(path), path.read_text()
    assert len(saved) < 10_000 and not any(
        repr(value) in saved for value in DATA[["x", "z"]].to_numpy().ravel().tolist()
    )
    assert str(loaded.summary()) == str(results.summary()) and loaded.selection.equals(results.selection)
    with pytest.raises(cs.OptionError, match="results.predictor.*with_predictor"):
        loaded.predict(DATA)
    for other in (RandomForestRegressor(3), fit("y ~ x + g + z", Ridge()).predictor):
        with pytest.raises(cs.OptionError, match="does not reproduce"):
            loaded.with_predictor(other)
    assert (
        loaded.with_predictor(pickle.loads(pickle.dumps(results.predictor))).predict(DATA).equals(results.predict(DATA))
    )


@pytest.mark.parametrize(
    ("formula", "predictor", "keywords", "message"),
    [
        ("y ~ x", Ridge, {}, "instance"),
        ("y ~ x", Ridge(), {"cls": cs.IRM}, "needs gradients"),
        ("y ~ x", KNeighborsRegressor(), {"weights": "w"}, "no sample_weight"),
        ("y ~ x", LogisticRegression(), {}, "Is it continuous"),
        ("cases ~ x", LogisticRegression(), {"family": "poisson"}, "needs a regressor"),
        ("grade ~ x", Ridge(), {"family": "multinomial"}, "needs a classifier"),
        ("cases ~ x", Ridge(), {"family": "negative_binomial"}, "predicts only a mean"),
        ("Surv(years, cases > 0) ~ x", Ridge(), {"family": "survival"}, "predicts only a mean"),
        ("answer ~ x", LogisticRegression(), {"family": "binomial", "offset": "years"}, "offset"),
    ],
)
def test_what_a_learner_cannot_fit_is_refused(formula, predictor, keywords, message):
    with pytest.raises(cs.CausalStatsError, match=message):
        fit(formula, predictor, **keywords)


def test_the_options_of_a_network_are_refused():
    with pytest.raises(cs.OptionError, match="'penalty'"):
        cs.CoCo(DATA.y, DATA[["x"]], DATA.site, predictor=Ridge()).fit(penalty=1)
