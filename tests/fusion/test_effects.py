"""Average effects and prognostic scores."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from autograd.scipy.stats import norm
from numpy.testing import assert_allclose
from scipy import special, stats

import causalstats as cs
from causalstats.exceptions import DataError, OptionError
from causalstats.fusion import MatrixWeighted
from causalstats.simulate import external_controls

SCALES = {"difference": np.subtract, "ratio": np.divide, "odds_ratio": lambda a, b: a / (1 - a) / (b / (1 - b))}


class Probit(cs.Likelihood):
    def loss(self, eta, y):
        return -norm.logcdf((2 * y - 1) * eta[:, 0])

    def mean(self, eta):
        return norm.cdf(eta[:, 0])


class Sines:
    """Least squares on the sines of the columns' doubles."""

    def fit(self, exog, endog):
        self.seen, self.params = list(exog.columns), np.linalg.lstsq(self.expanded(exog), endog)[0]

    def predict(self, exog):
        return self.expanded(exog) @ self.params

    @staticmethod
    def expanded(exog):
        return np.column_stack([np.ones(len(exog)), exog, np.sin(2 * exog)])


@pytest.mark.parametrize(
    ("outcome", "family", "scale"),
    [("y", "gaussian", "difference"), ("count", "poisson", "ratio"), *(("event", "binomial", own) for own in SCALES)],
)
def test_effects_are_statsmodels_standardisation(frames, outcome, family, scale):
    formula, trial = f"{outcome} ~ site * treat + dose", frames[0]
    results = MatrixWeighted.from_formula(formula, *frames, family=family, weights="weight").fit()
    fit = smf.glm(formula, trial, family=getattr(sm.families, family.title())(), var_weights=trial["weight"]).fit(
        tol=1e-12
    )
    effect = results.average_effect("site", scale, by="treat", reference="b")
    for ours, theirs in ((effect.interventional, fit), (effect, results)):
        means = np.array(
            [
                [np.average(theirs.predict(own.assign(site=arm)), weights=own["weight"]) for arm in "abc"]
                for _, own in trial.groupby("treat")
            ]
        )
        assert_allclose(ours.means.unstack(), means)
        assert_allclose(ours.params, SCALES[scale](means[:, [0, 2]], means[:, [1]]).ravel())
    assert effect.params.index[0] == "site[a vs b]:treat[0]" and effect.conf_int().equals(
        effect.interventional.conf_int()
    )


@pytest.mark.parametrize("keywords", [{}, {"clusters": "ward"}, {"weights": "weight", "offset": "dose"}])
def test_a_linear_effect_is_its_coefficient(frames, keywords):
    results = MatrixWeighted.from_formula("y ~ treat + age", *frames, **keywords).fit()
    effect = results.average_effect()
    for ours, theirs in ((effect, results), (effect.borrowed, results.borrowed)):
        assert_allclose(
            [ours.params.item(), *ours.conf_int().iloc[0]], [theirs.params["treat"], *theirs.conf_int().loc["treat"]]
        )
    assert_allclose(effect.bootstrap(20).conf_int().iloc[0], results.bootstrap(20).conf_int().loc["treat"])


def test_an_unadjusted_risk_ratio_has_the_textbook_error(frames):
    risks, sizes = frames[0].groupby("treat")["event"].agg(["mean", "size"]).to_numpy().T
    effect = (
        MatrixWeighted.from_formula("event ~ treat", *frames, family="binomial").fit().average_effect(scale="ratio")
    )
    error, ratio = np.sqrt(np.sum((1 - risks) / risks / (sizes - 1))), risks[1] / risks[0]
    assert effect.tvalues.index[0] == "treat[1 vs 0]" and effect.interventional.tvalues.item() == pytest.approx(
        np.log(ratio) / error
    )
    assert_allclose(
        effect.conf_int().iloc[0], ratio * np.exp(error * stats.t.ppf([0.025, 0.975], effect.df_params.item()))
    )
    assert effect.t_test(([1], effect.conf_int(0.2).iloc[0, 0]), alternative="larger").pvalue == pytest.approx(0.1)
    assert effect.wald_test(([1], 1)).pvalue == pytest.approx(effect.pvalues.item())


@pytest.mark.parametrize(
    ("outcome", "family", "by"), [("y", "gaussian", None), ("y", "gaussian", "sex"), ("event", Probit(), None)]
)
def test_the_formula_agrees_with_the_bootstrap(outcome, family, by):
    """With an effect that varies this much, sampling the covariates is a large part of the error."""
    trial, registry = external_controls((300, 150, 100), seed=1)
    trial["y"] += 3 * trial["treat"] * trial["marker"]
    results = MatrixWeighted.from_formula(f"{outcome} ~ treat * marker", trial, registry, family=family).fit()
    effect = results.average_effect("treat", by=by)
    draws = effect.bootstrap(80 if outcome == "event" else 1000).replicates["params_interventional"]
    assert_allclose(draws.std(axis=0), effect.interventional.bse, rtol=0.2 if outcome == "event" else 0.07)


def test_a_subgroups_effect_does_not_come_from_the_model():
    trial, registry = external_controls((2000, 2000, 100), effect=0)
    trial["y"] += 2 * trial["treat"] * (trial["sex"] == "M")
    effect = MatrixWeighted.from_formula("y ~ treat + age", trial, registry).fit().average_effect("treat", by="sex")
    assert_allclose(effect.params, [0, 2], atol=0.15)


def test_a_table_of_counts_gives_the_effects_of_its_rows(frames):
    columns = ["event", "treat", "site"]
    tables = [frame.groupby(columns).size().rename("n").reset_index() for frame in frames]
    models = [
        MatrixWeighted.from_formula("event ~ treat + site", *own, family="binomial", freq_weights=n)
        for own, n in ((frames, None), (tables, "n"))
    ]
    rows, counted = (model.fit().average_effect("treat", "odds_ratio", by="site") for model in models)
    assert_allclose(counted.tidy().iloc[:, 1:], rows.tidy().iloc[:, 1:], rtol=1e-5)


def test_what_cannot_be_averaged_says_why(frames, tmp_path):
    results = MatrixWeighted.from_formula(
        "y ~ treat + age", frames[0].assign(odd=lambda own: own.index == 0), frames[1]
    ).fit()
    for message, arguments in [
        ("200 values", ["age"]),
        ("'trat'", ["trat"]),
        ("between 0 and 1", ["treat", "odds_ratio"]),
        ("treatment itself", ["treat", "ratio", "treat"]),
        ("not an arm", ["treat", "ratio", None, 2]),
    ]:
        with pytest.raises(OptionError, match=message):
            results.average_effect(*arguments)
    effect = results.average_effect(by="odd")
    assert effect.bse.isna().tolist() == [False, True] and "fewer than two rows" in " ".join(effect.summary().notes)
    results.save(tmp_path / "fit.json")
    with pytest.raises(DataError, match="needs the data"):
        cs.load(tmp_path / "fit.json").average_effect()


@pytest.mark.parametrize("drift", [0, 50])
def test_a_score_is_a_covariate_whatever_the_drift(drift):
    (trial, registry), learner = external_controls(drift=drift), Sines()
    formula = "y ~ age + treat * marker"
    plain, results = (
        MatrixWeighted.from_formula(formula, trial, registry, prognostic=own).fit() for own in (None, learner)
    )
    expected = smf.ols(
        f"{formula} + prognostic_score", trial.assign(prognostic_score=results.prognostic.predict(trial))
    ).fit(cov_type="HC2")
    table = results.interventional.tidy().set_index("term").loc[expected.params.index]
    assert_allclose(table[["estimate", "std_error"]].T, [expected.params, expected.bse], rtol=1e-6)
    assert np.ptp(results.conf_int().loc["treat"]) < 0.9 * np.ptp(plain.conf_int().loc["treat"])
    assert not vars(learner) and results.prognostic.learners[0].seen == ["age", "marker"]
    assert "not trained again" in " ".join(results.bootstrap(5).summary().notes)


def test_a_score_never_reads_the_treatment(frames):
    trial, registry = (frame.assign(both=frame["treat"] * frame["dose"]) for frame in frames)
    formula = "y ~ site + age + treat + dose + both"
    for treatment, seen in ((None, ["age", "dose"]), ("treat", ["site[T.b]", "site[T.c]", "age", "dose"])):
        results = MatrixWeighted.from_formula(formula, trial, registry, treatment=treatment, prognostic=Sines()).fit()
        assert results.prognostic.learners[0].seen == seen
    with pytest.raises(OptionError, match="score reads 'site'"):
        results.average_effect("site")


def test_external_scores_are_cross_fitted():
    """A learner that remembers its rows would otherwise put the sources in conflict."""
    neighbours = pytest.importorskip("sklearn.neighbors")
    model = MatrixWeighted.from_formula(
        "y ~ treat + marker", *external_controls(), prognostic=neighbours.KNeighborsRegressor(1)
    )
    assert model.fit().observational.params["prognostic_score"] < 0.5


def test_a_classifier_gives_log_odds_and_is_seeded():
    ensemble, frames = pytest.importorskip("sklearn.ensemble"), external_controls()
    learner, shuffled = (
        ensemble.RandomForestClassifier(3, max_depth=2),
        [own.sample(frac=1, random_state=0) for own in frames],
    )
    first, second = (
        MatrixWeighted.from_formula("event ~ treat + marker", *own, family="binomial", prognostic=learner).fit()
        for own in (frames, shuffled)
    )
    assert_allclose(first.params, second.params)
    risks = [own.predict_proba(frames[0][["marker"]])[:, 1] for own in first.prognostic.learners]
    assert_allclose(first.prognostic.predict(frames[0]), special.logit(risks).mean(axis=0))


def test_a_saved_score_holds_no_code(tmp_path):
    trial, registry = external_controls()
    results = MatrixWeighted.from_formula("y ~ treat + marker", trial, registry, prognostic=Sines()).fit()
    results.save(tmp_path / "fit.json")
    loaded, expected = cs.load(tmp_path / "fit.json"), pd.Series(results.predict()[:150])
    assert str(loaded.summary()) == str(results.summary()) and loaded.prognostic is None
    assert_allclose(loaded.predict(trial, context={"prognostic": results.prognostic}), expected)
    assert_allclose(loaded.predict(trial.assign(prognostic_score=results.prognostic.predict(trial))), expected)
    with pytest.raises(OptionError, match="holds no code"):
        loaded.predict(trial)


def test_a_score_that_adds_nothing_is_left_out():
    linear, frames = pytest.importorskip("sklearn.linear_model").LinearRegression, external_controls()
    results = MatrixWeighted.from_formula("y ~ treat + age", *frames, prognostic=linear()).fit()
    assert_allclose(results.params, MatrixWeighted.from_formula("y ~ treat + age", *frames).fit().params)
    assert "left out" in " ".join(results.notes)
    with pytest.raises(OptionError, match="must be an object"):
        MatrixWeighted.from_formula("y ~ treat + age", *frames, prognostic=linear)
