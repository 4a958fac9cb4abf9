import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import causalstats as cs
from causalstats.sklearn import CoCoClassifier, CoCoRegressor, InvariantSelector

RNG = np.random.default_rng(0)
SITE = pd.Series(np.array(list("abcd"))[np.arange(1600) % 4])
X = pd.DataFrame({"age": RNG.normal(np.arange(1600) % 4), "dose": RNG.normal(size=1600)})
Y = X.age + X.dose + RNG.normal(size=1600)
X["marker"] = Y + RNG.normal(0, 0.3 * 2 ** (np.arange(1600) % 4))
CAUSES = X[["age", "dose"]]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield {"env": SITE, "groups": SITE}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        CoCoRegressor(),
        CoCoClassifier(),
        InvariantSelector(),
        CoCoRegressor(Ridge()),
        CoCoClassifier(DecisionTreeClassifier()),
        InvariantSelector(DecisionTreeRegressor()),
    ],
    ids=repr,
)
def test_the_checks_of_scikit_learn(estimator):
    check_estimator(estimator)


def test_the_default_regressor_predicts_as_coco_does_in_a_new_environment():
    data = X.assign(y=Y, site=SITE)
    results = cs.CoCo.from_formula("y ~ .", data, "site").fit()
    found = CoCoRegressor().fit(X, Y, env=SITE)
    assert_allclose(found.predict(X), results.predict(X))
    assert found.selection_["status"].equals(results.selection["status"])


def test_the_classifier_keeps_its_labels_and_ignores_the_marker():
    labels = np.where(Y > 1.5, "sick", "well")
    found = CoCoClassifier().fit(X.assign(marker=X.marker - Y + 2 * (Y > 1.5)), labels, env=SITE)
    assert found.support_.tolist() == [True, True, False] and found.score(X, labels) > 0.8
    assert_allclose(found.predict_proba(X), found.predict_proba(X.assign(marker=99)))


def test_the_selector_keeps_names_in_a_pipeline(routing):
    steps = make_pipeline(StandardScaler(), InvariantSelector(Ridge()), LinearRegression()).set_output(
        transform="pandas"
    )
    assert steps.fit(X, Y, env=SITE)[-1].feature_names_in_.tolist() == ["age", "dose"]
    assert InvariantSelector(exogenous="marker").fit(X, Y, env=SITE).get_support()[2]


def test_the_selector_drops_a_copy_of_a_spurious_column_and_keeps_that_of_a_cause():
    copies = X.assign(again=2 * X.marker, months=12 * X.age)
    assert InvariantSelector().fit(copies, Y, env=SITE).get_feature_names_out().tolist() == ["age", "dose", "months"]


def test_cross_validation_over_environments_is_that_of_the_causes(routing):
    found = cross_val_score(CoCoRegressor(), X, Y, cv=LeaveOneGroupOut(), params=routing)
    assert_allclose(
        found, cross_val_score(LinearRegression(), CAUSES, Y, cv=LeaveOneGroupOut(), params={"groups": SITE})
    )


def test_a_grid_search_reaches_the_predictor(routing):
    model = make_pipeline(StandardScaler(), CoCoRegressor(Ridge()))
    search = GridSearchCV(
        model, {"cocoregressor__predictor__alpha": [1e5, 1]}, cv=LeaveOneGroupOut(), error_score="raise"
    )
    best = search.fit(X, Y, **routing).best_estimator_[-1]
    assert best.predictor.alpha == 1 and best.support_.tolist() == [True, True, False]


def test_missing_values_reach_a_learner_that_takes_them():
    gappy = X.mask(np.random.default_rng(1).random(X.shape) < 0.05)
    trees = HistGradientBoostingRegressor(max_iter=5)
    found = CoCoRegressor(trees).fit(gappy, Y, env=SITE)
    assert_allclose(found.predict(gappy), trees.fit(gappy[["age", "dose"]], Y).predict(gappy[["age", "dose"]]))


def test_a_column_whose_gaps_give_the_outcome_away_is_dropped():
    rng = np.random.default_rng(2)
    gaps = Y + rng.normal(0, 0.3 * 2.5 ** (np.arange(1600) % 4)) > 2
    table = CAUSES.assign(test=np.where(gaps, np.nan, rng.normal(size=1600)))
    found = CoCoRegressor(HistGradientBoostingRegressor(max_iter=10)).fit(table, Y, env=SITE)
    assert found.support_.tolist() == [True, True, False] and found.selection_.status["test is missing"] == "spurious"


@pytest.mark.parametrize("dtype", ["category", object])
def test_text_and_categories_reach_the_predictor_as_they_are(dtype):
    ward, grade = np.array(["n", "s", "w"])[np.arange(1600) // 4 % 3], pd.qcut(X.marker, 5, list("vwxyz")).astype(str)
    table, outcome = CAUSES.assign(ward=ward, grade=grade).astype({"ward": dtype, "grade": dtype}), Y + (ward == "s")
    encoder = make_column_transformer((OneHotEncoder(), ["ward", "grade"]), remainder="passthrough", sparse_threshold=0)
    found = CoCoRegressor(make_pipeline(encoder, LinearRegression())).fit(table, outcome, env=SITE)
    kept = pd.get_dummies(table.drop(columns="grade"))
    assert_allclose(found.predict(table), LinearRegression().fit(kept, outcome).predict(kept), atol=1e-8)
    assert InvariantSelector().fit(table, outcome, env=SITE).get_feature_names_out().tolist() == ["age", "dose", "ward"]
    with pytest.raises(cs.DataError, match="'ward', 'grade'"):
        CoCoRegressor().fit(table, outcome, env=SITE)


@pytest.mark.parametrize("env", [SITE.mask(SITE.index < 3), SITE[:5], "site"])
def test_a_bad_env_is_refused(env):
    with pytest.raises(cs.DataError, match="a label for each row"):
        CoCoRegressor().fit(X, Y, env=env)


def test_a_fit_without_environments_warns():
    with pytest.warns(cs.IdentificationWarning, match="enable_metadata_routing"):
        assert CoCoRegressor().fit(X, Y).support_.all()


def test_scikit_learn_is_needed_only_here():
    code = "import sys; sys.modules['sklearn'] = None; import causalstats; print('fine'); import causalstats.sklearn"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "fine\n" and "causalstats[sklearn]" in done.stderr
