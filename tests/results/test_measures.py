"""Measures of fit, predictions, marginal effects and ratios, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.inference.hypothesis import critical_value

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::causalstats.IdentificationWarning")
TERMS = "x + treat + visits + g"
GLMS = {
    "event": sm.families.Binomial(),
    "event ": sm.families.Binomial(sm.families.links.CLogLog()),
    "count": sm.families.Poisson(),
    "cost": sm.families.Gamma(sm.families.links.Log()),
}


@pytest.fixture(scope="module")
def data():
    rng, size = np.random.default_rng(3), 600
    data = pd.DataFrame(index=pd.Index(rng.permutation(size) + 1000, name="id"))
    data["site"], data["x"], data["treat"] = np.arange(size) % 4, rng.normal(2, 1, size), rng.integers(0, 2, size)
    data["visits"], data["g"], data["w"] = rng.poisson(2, size), rng.choice([*"abc"], size), rng.uniform(0.5, 2, size)
    eta = 0.4 * data["x"] + 0.5 * data["treat"] - 0.1 * data["visits"] + 0.3 * (data["g"] == "b") - 0.8
    data["y"], data["event"] = 5 + eta + rng.normal(size=size), 1 * (eta + rng.logistic(size=size) > 0)
    data["count"], data["cost"] = rng.poisson(np.exp(eta) * data["w"]), rng.gamma(3, np.exp(eta))
    data["kind"], data["trials"] = np.digitize(eta + rng.logistic(size=size), [-0.5, 1]), rng.integers(1, 9, size)
    data["cases"] = rng.binomial(data["trials"], 1 / (1 + np.exp(-eta)))
    data["shifted"] = data["y"] + np.array([0, 2, -1, 3])[data["site"]]
    return data.assign(others=data["trials"] - data["cases"])


def erm(formula, data, fit=(), **options):
    return cs.ERM.from_formula(formula, data, "site", **options).fit(**dict(fit))


def assert_same(ours, theirs, names):
    for name in names.split():
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=2e-6, atol=1e-7, err_msg=name)


def assert_frames(ours, theirs, atol=1e-7):
    if isinstance(theirs.index, pd.RangeIndex):  # statsmodels 0.14 drops the labels of new rows.
        ours = ours.reset_index(drop=True)
    pd.testing.assert_frame_equal(ours, theirs, check_like=True, check_names=False, rtol=1e-5, atol=atol)


@pytest.mark.parametrize("formula", [f"y ~ {TERMS}", "y ~ 0 + x + treat", "y ~ 0 + g + x", "y ~ x + I(2 * x)"])
@pytest.mark.filterwarnings("ignore:.*rank")
def test_least_squares(data, formula):
    ours, theirs = erm(formula, data), smf.ols(formula, data).fit()
    assert_same(ours, theirs, "llf aic bic rsquared rsquared_adj scale df_model df_resid ssr resid resid_pearson")
    assert ours.fittedvalues.index.equals(data.index) and ours.resid.index.equals(data.index)
    assert_frames(ours.get_prediction(data[:9]).summary_frame(0.1), theirs.get_prediction(data[:9]).summary_frame(0.1))


def test_weighted_least_squares(data):
    ours = erm(f"y ~ {TERMS}", data, {"cov_type": "nonrobust"}, weights="w")
    theirs = smf.wls(f"y ~ {TERMS}", data, weights=data["w"] / data["w"].mean()).fit()
    assert_same(ours, theirs, "llf aic bic rsquared rsquared_adj scale resid resid_pearson")
    assert_allclose(ours.get_prediction().summary_frame(), theirs.get_prediction().summary_frame())


@pytest.mark.parametrize("outcome", [*GLMS, "cases + others"])
def test_generalised_linear_models(data, outcome):
    family, exposure = GLMS.get(outcome, sm.families.Binomial()), data["w"] if outcome == "count" else None
    ours = erm(f"{outcome} ~ {TERMS}", data, family=family, exposure=exposure)
    theirs = smf.glm(f"{outcome} ~ {TERMS}", data, family=family, exposure=exposure).fit(tol=1e-12)
    assert_same(ours, theirs, "nobs df_resid df_model llf aic bic_llf deviance null_deviance pearson_chi2 scale")
    assert_same(ours, theirs, "fittedvalues resid_response resid_pearson resid_deviance")
    if outcome != "cost":  # There statsmodels gives the null model the full one's scale.
        assert_allclose([ours.llnull, ours.pseudo_rsquared()], [theirs.llnull, theirs.pseudo_rsquared()])
        new = {"exog": data[:9], "exposure": None if exposure is None else exposure[:9]}
        assert_allclose(ours.get_prediction(**new).summary_frame(), theirs.get_prediction(**new).summary_frame(), 1e-5)
    with pytest.raises(cs.UndefinedError, match="pseudo_rsquared"):
        _ = ours.rsquared


def test_frequencies_are_rows(data):
    table = erm("event ~ x + treat", data, family="binomial", freq_weights="trials")
    rows = erm("event ~ x + treat", data.loc[data.index.repeat(data["trials"])], family="binomial")
    assert_same(table, rows, "llf llnull bic deviance prsquared")
    for at in ("overall", "median"):
        assert_frames(table.get_margeff(at).summary_frame(), rows.get_margeff(at).summary_frame())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"at": "mean", "method": "eyex"},
        {"at": "median", "method": "eydx"},
        {"method": "dyex"},
        {"dummy": True, "count": True},
        {"dummy": True, "method": "eydx", "at": "mean"},
    ],
    ids=str,
)
def test_marginal_effects(data, options):
    models = [("event", "binomial", smf.logit), ("count", "poisson", smf.poisson)]
    plain = "dummy" not in options and not options.get("method", "").endswith("ex")  # MNLogit has no others.
    for outcome, family, peer in models + [("kind", "multinomial", smf.mnlogit)] * plain:
        ours = erm(f"{outcome} ~ {TERMS}", data, family=family).get_margeff(**options)
        theirs = peer(f"{outcome} ~ {TERMS}", data).fit(disp=0).get_margeff(**options)
        frames = ours.summary_frame(), theirs.summary_frame()
        if (
            options.get("method") == "eydx" and "dummy" in options
        ):  # statsmodels' error is that of the plain difference.
            frames = (own.iloc[:, :1] for own in frames)
        assert_frames(*frames)
        assert ours.conf_int().shape == theirs.conf_int().shape


def test_marginal_effects_at_given_values_and_for_each_row(data):
    ours, theirs = erm("event ~ x + treat", data, family="binomial"), smf.logit("event ~ x + treat", data).fit(disp=0)
    assert_frames(ours.get_margeff(atexog={"x": 1}).summary_frame(), theirs.get_margeff(atexog={1: 1}).summary_frame())
    assert_allclose(ours.get_margeff("all").margeff, theirs.get_margeff("all").margeff, rtol=1e-6)
    with pytest.raises(cs.UndefinedError, match="overall"):
        ours.get_margeff("all").summary()
    assert "x:treat" in str(erm("y ~ x * treat", data).get_margeff().summary())


def test_classes(data):
    ours, theirs = erm(f"kind ~ {TERMS}", data, family="multinomial"), smf.mnlogit(f"kind ~ {TERMS}", data).fit(disp=0)
    assert_same(ours, theirs, "llf llnull aic bic prsquared df_model")
    draws = np.random.default_rng(0).multivariate_normal(theirs.params.to_numpy().ravel("F"), theirs.cov_params(), 4000)
    shares = [theirs.model.predict(own.reshape(2, -1).T, theirs.model.exog[:3]) for own in draws]
    prediction = ours.get_prediction(data[:3])
    assert_allclose(prediction.se_mean, np.std(shares, axis=0), rtol=0.06)
    assert_allclose(prediction.conf_int(), np.moveaxis(np.quantile(shares, [0.025, 0.975], axis=0), 0, 2), atol=0.01)
    assert prediction.summary_frame().index.tolist()[:2] == [(data.index[0], 0), (data.index[0], 1)]


def test_tests_of_terms(data):
    for ours, theirs in [
        (erm("y ~ x * g + treat", data), smf.ols("y ~ x * g + treat", data).fit()),
        (erm("event ~ x * g + treat", data, family="binomial"), smf.logit("event ~ x * g + treat", data).fit(disp=0)),
    ]:
        for options in ({}, {"skip_single": True, "combine_terms": ["x"]}):
            tables = (own.wald_test_terms(scalar=True, **options).summary_frame() for own in (ours, theirs))
            pd.testing.assert_frame_equal(*tables, check_like=True, check_dtype=False)


def test_ratios(data):
    results = erm("event ~ x + treat", data, family="binomial")
    tidy, summary = results.tidy(exponentiate=True), str(results.summary(exponentiate=True))
    assert_allclose(tidy[["estimate", "conf_low", "conf_high"]], np.exp(np.c_[results.params, results.conf_int()]))
    assert set(tidy["measure"]) == {"odds ratio"} and f"{tidy['conf_high'][2]:.4f}" in summary
    assert "rate ratio" in str(erm("count ~ x", data, family="poisson").summary(exponentiate=True))
    assert results.plot(exponentiate=True).get_xscale() == "log"


def test_a_combined_fit_has_the_experiments_intervals(data):
    trial, formula = data[data["site"] == 0], "event ~ x + treat"
    model = cs.MatrixWeighted.from_formula(formula, trial, data[data["site"] > 0], family="binomial")
    results, alone = model.fit(cov_type="nonrobust"), smf.logit(formula, trial).fit(disp=0)
    assert_allclose(results.get_prediction(data[:5]).conf_int(), alone.get_prediction(data[:5]).conf_int(), 1e-6)
    assert_allclose(results.get_prediction(data[:5]).predicted_mean, results.predict(data[:5]))
    assert_allclose(results.get_margeff().conf_int(), alone.get_margeff().conf_int(), 1e-5)
    assert (results.get_margeff().margeff_se < alone.get_margeff().margeff_se).all()
    assert_same(results.interventional, alone, "llf llnull aic")
    assert results.interventional.resid.index.equals(trial.index)
    assert not hasattr(results, "llf") and not hasattr(results.borrowed, "llf")
    with pytest.raises(cs.UndefinedError, match="interventional"):
        _ = results.aic


@pytest.mark.parametrize("outcome", ["shifted", "event"])
def test_absorbed_levels_are_a_regression_with_indicators(data, outcome, tmp_path):
    formula, family = f"{outcome} ~ x + treat + C(site)", "gaussian" if outcome == "shifted" else "binomial"
    results = cs.CoCo.from_formula(formula, data, "site", family=family).fit()
    theirs = (smf.ols(formula, data) if outcome == "shifted" else smf.glm(formula, data, family=GLMS["event"])).fit()
    results.save(tmp_path / "fit.json")
    for ours in (results, cs.load(tmp_path / "fit.json")):
        assert_same(ours, theirs, "llf aic df_model scale")
        assert_frames(ours.get_prediction(data[:8]).summary_frame(), theirs.get_prediction(data[:8]).summary_frame())
    if outcome == "event":
        margins = smf.logit(formula, data).fit(disp=0).get_margeff().summary_frame().loc[["x", "treat"]]
        assert_frames(results.get_margeff().summary_frame(), margins)


def test_a_new_environment_has_the_spread_of_the_levels(data):
    results = cs.CoCo.from_formula("shifted ~ x + treat", data, "site").fit()
    known, new = (results.get_prediction(rows) for rows in (data[:8], data[:8].drop(columns="site")))
    assert_allclose(
        known.se_mean, smf.ols("shifted ~ x + treat + C(site)", data).fit().get_prediction(data[:8]).se, 0.02
    )
    assert_allclose(new.se_mean, np.std([0, 2, -1, 3], ddof=1) * np.sqrt(1 + 1 / 4), rtol=0.1)
    assert_allclose(np.ptp(new.conf_int(), axis=1) / 2, 3.18 * new.se_mean, rtol=0.01)


@pytest.mark.parametrize("alpha", [1e-12, 0.05, 0.9])
def test_many_critical_values_at_once(alpha):
    df = np.append(np.geomspace(1, 1e8, 600), [np.inf, np.nan])
    assert_allclose(critical_value(alpha, df), [critical_value(alpha, own) for own in df], rtol=1e-10)
