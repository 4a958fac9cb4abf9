"""Survival curves, thresholds and class probabilities, against statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

import causalstats as cs

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::causalstats.IdentificationWarning")
SURVIVAL, TIMES = "Surv(time, died) ~ x + treat", [0.2, 0.5, 0.8]


@pytest.fixture(scope="module")
def data():
    """Fewer than 200 events, so that the fit is Cox's."""
    rng, size = np.random.default_rng(5), 270
    data = pd.DataFrame({"site": np.arange(size) % 3, "x": rng.normal(1, 1, size), "treat": rng.integers(0, 2, size)})
    eta = 0.6 * data["x"] - 0.5 * data["treat"]
    time, end = (rng.exponential(size=size) / np.exp(eta)) ** 0.7, rng.uniform(0.1, 1.8, size)
    grade = pd.Categorical.from_codes(np.digitize(eta + rng.logistic(size=size), [-1, 0.3, 1.5]), [*"wxyz"], True)
    return data.assign(
        time=np.minimum(time, end), died=1 * (time < end), grade=grade, count=rng.negative_binomial(2, 0.4, size)
    )


def breslow(rows, cox, x, time):
    """The cumulative hazard and its variance (Tsiatis 1981)."""
    exog = rows[["x", "treat"]].to_numpy(float)
    at_risk = rows["time"].to_numpy() >= rows.query("died == 1 and time <= @time")["time"].to_numpy()[:, None]
    risks = at_risk * np.exp((exog - x) @ cox.params)
    steps = 1 / risks.sum(axis=1)
    gradient = steps**2 @ risks @ (x - exog)
    return steps.sum(), steps @ steps + gradient @ cox.cov_params() @ gradient


@pytest.mark.parametrize("stratified", [False, True])
def test_curves_are_breslows(data, stratified, tmp_path):
    estimator, formula = (cs.CoCo, SURVIVAL + " + C(site)") if stratified else (cs.ERM, SURVIVAL)
    results = estimator.from_formula(formula, data, "site", family="survival").fit()
    cox = smf.phreg("time ~ x + treat", data, status="died", strata="site" if stratified else None).fit()
    assert_allclose([results.llf, results.llnull], [cox.llf, cox.model.loglike(np.zeros(2))])
    assert results.aic == pytest.approx(4 - 2 * cox.llf) and results.df_model == 2
    curves = results.survival_function(data[:3], TIMES)
    for (row, time), found in curves.iterrows():
        rows = data[data["site"] == row] if stratified else data
        hazard, variance = breslow(rows, cox, data.loc[row, ["x", "treat"]].to_numpy(float), time)
        assert found["survival"] == pytest.approx(np.exp(-hazard), rel=1e-5)
        assert found["std_error"] == pytest.approx(np.exp(-hazard) * np.sqrt(variance), rel=0.02)  # By spans.
        limits = np.exp(-hazard * np.exp(np.array([1.96, -1.96]) * np.sqrt(variance) / hazard))
        assert_allclose(found[["conf_low", "conf_high"]], limits, atol=0.002)
    own = results.survival_function(data[:1], data["time"][0])["survival"].item()
    assert results.martingale_residuals[0] == pytest.approx(data["died"][0] + np.log(own))
    assert_allclose(results.resid.groupby(data["site"] * stratified).sum(), 0, atol=1e-8)
    results.save(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(cs.load(tmp_path / "fit.json").survival_function(data[:3], TIMES), curves)


def test_curves_before_the_first_event_and_after_the_last_time(data):
    results = cs.ERM.from_formula(SURVIVAL, data, "site", family="survival").fit()
    start, early, late = results.survival_function(data[:1], [0, 1e-9, 2]).to_numpy()
    assert start.tolist() == [1, 0, 1, 1] and early[0] == early[3] == 1 > early[2] > 0.9 and np.isnan(late).all()
    assert results.survival_function(data[:1].assign(x=np.nan), TIMES).isna().all(axis=None)
    assert len(results.plot_survival(data[:2]).lines) == 2
    assert f"{data['died'].sum()}" in str(results.summary()) and "hazard ratio" in str(results.summary())
    with pytest.raises(cs.OptionError, match="0 or more"):
        results.survival_function(data, [-1])
    with pytest.raises(cs.UndefinedError, match="family='survival'"):
        cs.ERM.from_formula("x ~ treat", data, "site").fit().survival_function(data)


def test_tied_times_give_kaplan_and_meiers_curve(data):
    data = data.assign(time=np.ceil(2 * data["time"]))
    curve = cs.ERM.from_formula("Surv(time, died) ~ 1", data, "site", family="survival").fit()
    ours, theirs = curve.survival_function(data[:1], [1, 2]), sm.SurvfuncRight(data["time"], data["died"])
    assert_allclose(ours["survival"], theirs.surv_prob[:2], atol=0.003)
    assert_allclose(ours["std_error"], theirs.surv_prob_se[:2], rtol=0.02)


def test_a_combined_curve_has_the_experiments_band(data):
    trial = data[data["site"] == 0]
    model = cs.MatrixWeighted.from_formula(SURVIVAL, trial, data[data["site"] > 0], family="survival")
    alone = cs.ERM.from_formula(SURVIVAL, trial, trial.index % 2, family="survival").fit()
    ours, theirs = (own.survival_function(data[:2], TIMES) for own in (model.fit(cov_type="nonrobust"), alone))
    assert_allclose(ours[["conf_low", "conf_high"]], theirs[["conf_low", "conf_high"]], rtol=1e-5)
    assert (ours["survival"] != theirs["survival"]).all()


@pytest.mark.parametrize("levels", [False, True])
def test_ordered_classes_allow_for_the_thresholds_error(data, levels):
    formula = "grade ~ x" + " + C(site)" * levels
    results = (cs.CoCo if levels else cs.ERM).from_formula(formula, data, "site", family="ordinal").fit()
    exog = data[["x"]].join(pd.get_dummies(data["site"], dtype=float).iloc[:, 1 : 3 * levels]).to_numpy()
    model = OrderedModel(data["grade"].cat.codes.to_numpy(), exog, distr="logit")
    theirs = model.fit(method="newton", disp=0)

    def errors(function):
        slopes = approx_fprime(theirs.params, lambda params: np.ravel(function(params)), centered=True)
        return np.sqrt(np.vecdot(slopes @ theirs.cov_params(), slopes))

    def cuts(params):
        return model.transform_threshold_params(params)[1:-1]

    def effects_of_x(params):
        density = special.expit(cuts(params) - exog @ params[: exog.shape[1], None])
        return -params[0] * np.diff(np.mean(density * (1 - density), axis=0), prepend=0, append=0)

    assert_allclose([results.llf, results.aic, results.llnull], [theirs.llf, theirs.aic, theirs.llnull])
    assert_allclose(results.thresholds, cuts(theirs.params), atol=1e-5)
    assert_allclose(results.tidy_thresholds()["std_error"], errors(cuts), rtol=1e-3)
    prediction, margins = results.get_prediction(data[:4]), results.get_margeff()
    assert_allclose(prediction.predicted_mean, theirs.predict(exog[:4]), atol=1e-5)
    assert_allclose(prediction.se_mean.ravel(), errors(lambda params: model.predict(params, exog[:4])), rtol=1e-3)
    assert_allclose(margins.margeff[0], effects_of_x(theirs.params), atol=1e-6)
    assert_allclose(margins.margeff_se[0], errors(effects_of_x), rtol=1e-3)


def test_other_libraries_fits_are_on_the_same_scale(data):
    probit = sm.families.Binomial(sm.families.links.Probit())
    pairs = [
        (SURVIVAL, "survival", smf.phreg("time ~ x + treat", data, status="died").fit()),
        (
            "grade ~ x + treat",
            "ordinal",
            OrderedModel(data["grade"], data[["x", "treat"]], distr="logit").fit(method="newton", disp=0),
        ),
        (
            "count ~ x + treat",
            "negative_binomial",
            smf.negativebinomial("count ~ x + treat", data).fit(method="newton", disp=0),
        ),
        ("died ~ x + treat", probit, smf.probit("died ~ x + treat", data).fit(disp=0)),
    ]
    for formula, family, theirs in pairs:
        ours = cs.ERM.from_formula(formula, data, "site", family=family).fit()
        table = cs.compare({"ours": ours, "theirs": theirs})
        assert "another scale" not in str(table) and ("hazard ratios" in str(table)) == (family == "survival")
        assert_allclose(*table.tidy().pivot(index="model", columns="term", values="estimate").to_numpy(), atol=1e-5)
        assert ours.llf == pytest.approx(theirs.llf)
        assert cs.MatrixWeighted.from_estimates(ours, theirs).fit().conflict_test.pvalue > 0.99
    assert "another scale" in str(cs.compare({"probit": ours, "logit": smf.logit(formula, data).fit(disp=0)}))
