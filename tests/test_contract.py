"""What every estimator with coefficients promises, through every interface."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.summary2 import summary_col

import causalstats as cs

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::causalstats.IdentificationWarning")
CLASSES = [cs.CoCo, cs.ERM, cs.IRM, cs.VREx, cs.RVP, cs.CausalDantzig, cs.ICP, cs.AnchorRegression, cs.EILLS]
METHODS = ["adaptive", "ridge", "lasso", "plugin", "rosenman", "pooled", "interventional", "observational"]
NAMES = ["Intercept", "a", "b", "z"]
FORMULA = "y ~ a + b + z"


@pytest.fixture(scope="module")
def data():
    rng, site = np.random.default_rng(1), np.repeat([0, 1, 2], 400)
    scales = np.array([[1, 1, 1], [3, 1, 2], [1, 3, 4]])[site]
    a, b, noise = (rng.normal(size=(1200, 3)) * scales + site[:, None] * [1, -1, 0]).T
    y = 1 + 2 * a - b + rng.normal(size=1200)
    return pd.DataFrame({"y": y, "Intercept": 1.0, "a": a, "b": b, "z": y + noise, "site": site})


def fit(estimator, data, interface="formula", **options):
    def pair(rows):
        return (rows["y"], rows[NAMES]) if interface == "frames" else (rows["y"].to_numpy(), rows[NAMES].to_numpy())

    if estimator in CLASSES:
        if interface == "formula":
            return estimator.from_formula(FORMULA, data, env="site").fit(**options)
        return estimator(*pair(data), data["site"].to_numpy()).fit(**options)
    trial, registry = data[data["site"] == 0], data[data["site"] > 0]
    if interface == "formula":
        model = cs.MatrixWeighted.from_formula(FORMULA, interventional=trial, observational=registry)
    else:
        model = cs.MatrixWeighted(interventional=pair(trial), observational=pair(registry))
    return model.fit(method=estimator, **options)


@pytest.fixture(scope="module", params=[*CLASSES, *METHODS], ids=lambda own: getattr(own, "__name__", own))
def estimator(request):
    return request.param


@pytest.fixture(scope="module")
def results(estimator, data):
    return fit(estimator, data)


def test_labelled_input_gives_labelled_output(results):
    for values in (results.params, results.bse, results.tvalues, results.pvalues, results.conf_int()):
        assert values.index.tolist() == NAMES
    assert results.cov_params().columns.tolist() == NAMES
    assert results.nobs == 1200


def test_every_interface_gives_the_same_numbers(estimator, data, results):
    frames, arrays = fit(estimator, data, "frames"), fit(estimator, data, "arrays")
    assert isinstance(arrays.params, np.ndarray)
    for other in (frames, arrays):
        assert_allclose(other.params, results.params, rtol=1e-6, atol=1e-9)
        assert_allclose(other.conf_int(), results.conf_int(), rtol=1e-6)


def test_a_fit_is_repeatable_and_touches_nothing(estimator, data, results):
    before, state = data.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    assert_array_equal(fit(estimator, data).params, results.params)
    pd.testing.assert_frame_equal(data, before)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_errors_statistics_and_covariance_agree(results):
    assert_allclose(results.bse**2, np.diag(results.cov_params()))
    assert_allclose(results.tvalues, results.params / results.bse)


def test_tests_agree_with_intervals(results):
    limits = results.conf_int(0.1)
    assert_allclose(results.t_test(np.eye(4)).conf_int(0.1), limits)
    assert_allclose(results.t_test(np.eye(4)).pvalue, results.pvalues)
    for name, (low, high) in limits.dropna().iterrows():
        assert low < high
        assert (
            results.t_test(f"{name} = {high!r}").pvalue == pytest.approx(0.1, abs=1e-4) or high == results.params[name]
        )


def test_a_wald_test_of_one_row_is_the_t_test(results):
    hypothesis = f"a = {results.params['a'] + 0.05}"
    assert_allclose(results.wald_test(hypothesis).pvalue, results.t_test(hypothesis).pvalue, rtol=1e-6)


def test_predict_goes_by_name(results, data):
    new = data.iloc[5:10, ::-1].assign(unused="text")
    pd.testing.assert_series_equal(results.predict(new), new[NAMES] @ results.params)


def test_measures_of_fit_agree_with_the_residuals_or_say_why_not(estimator, results, data):
    rows = data if estimator in CLASSES else data[data["site"] == 0]
    pd.testing.assert_series_equal(results.fittedvalues + results.resid, data["y"], check_names=False)
    assert results.rsquared == pytest.approx(1 - results.resid[rows.index].pow(2).mean() / rows["y"].var(ddof=0))
    if estimator in (cs.CoCo, cs.ERM):
        assert results.llf == pytest.approx(-600 * np.log(2 * np.pi * np.e * results.resid.pow(2).mean()))
    else:
        with pytest.raises(cs.UndefinedError, match="maximise"):
            _ = results.llf


def test_derived_intervals_are_the_estimators_own(results, data):
    new = data[:5].drop(columns="site")
    assert_allclose(results.get_margeff().margeff, results.params[1:])
    assert_allclose(results.get_margeff().conf_int(0.1), results.conf_int(0.1)[1:])
    assert_allclose(results.wald_test_terms().table["pvalue"], results.pvalues, atol=1e-9)
    contrasts = new[NAMES] * ((results.params != 0) | results.bse.isna().all())
    assert_allclose(results.get_prediction(new).conf_int(), results.t_test(contrasts).conf_int())


def test_the_summary_comes_in_every_format(results):
    summary = results.summary()
    assert isinstance(summary, Summary)
    for text in (summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_csv(), results._repr_html_()):
        assert f"{results.params['a']:.4f}" in text


def test_tables(results, data):
    tidy = results.tidy().set_index("term")
    assert_allclose(tidy[["conf_low", "conf_high"]], results.conf_int())
    reference = sm.OLS(data["y"], data[NAMES]).fit()
    for table in (cs.compare({"ours": results, "OLS": reference}), summary_col([results, reference])):
        assert f"{results.params['a']:.4f}" in table.as_text()
        assert f"{reference.params['a']:.4f}" in table.as_text()


def test_results_cannot_be_changed(results):
    with pytest.raises(AttributeError):
        results.cov_type = "HC1"
    params = results.params
    params["a"] = 99.0
    assert results.params["a"] != 99


def test_results_survive_saving_and_pickling(results, data, tmp_path):
    results.save(tmp_path / "fit.json")
    for copy in (cs.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(results))):
        assert str(copy.summary()) == str(results.summary())
        assert_array_equal(copy.predict(data), results.predict(data))


@pytest.mark.parametrize("kind", ["pairs", "wild"])
def test_the_bootstrap_is_seeded(results, kind):
    boot = results.bootstrap(reps=4, seed=3, kind=kind)
    assert boot.draws.shape == (4, 4)
    assert boot.draws["a"].nunique() == 4
    assert_array_equal(results.bootstrap(reps=4, seed=3, kind=kind).draws, boot.draws)
    assert "Bootstrap" in str(boot.summary())


@pytest.mark.parametrize("cov_type", ["HC1", "HC2", "HC3", "CR2", "cluster"])
def test_every_covariance_type(estimator, data, results, cov_type):
    kwds = {"groups": np.arange(1200) // 4} if cov_type in ("CR2", "cluster") else None
    robust = fit(estimator, data, cov_type=cov_type, cov_kwds=kwds)
    assert robust.cov_type == cov_type
    assert_allclose(robust.bse, results.bse, rtol=0.5)


def test_an_unknown_option_is_refused(estimator, data):
    with pytest.raises(ValueError, match="maxiter"):
        fit(estimator, data, maxiter=5)


def test_one_sided_tests_split_the_two_sided_one(results):
    for limit, side in zip(results.conf_int(0.1).loc["a"], ("larger", "smaller"), strict=True):
        if np.isfinite(limit) and limit != results.params["a"]:
            assert results.t_test(f"a = {limit!r}", alternative=side).pvalue == pytest.approx(0.05, abs=1e-4)
    with pytest.raises(cs.OptionError, match="larger"):
        results.t_test("a = 0", alternative="greater")


def test_tests_pickle(results):
    single, joint = results.t_test("a = 2, b = -1"), results.wald_test("a = 2, b = -1")
    assert_allclose(pickle.loads(pickle.dumps(single)).conf_int(0.1), single.conf_int(0.1))
    assert str(pickle.loads(pickle.dumps(joint))) == str(joint)


FAMILIES = {
    "negative_binomial": "count",
    "gamma": "cost",
    "ordinal": "grade",
    "survival": "Surv(time, died)",
    "probit": "died",
    "binomial": "cases + others",
}


@pytest.fixture(scope="module")
def outcomes():
    rng, site = np.random.default_rng(2), np.arange(450) % 3
    data = pd.DataFrame({"site": site, "treat": rng.integers(0, 2, 450), "a": rng.normal(size=450) * (1 + site / 2)})
    eta = 0.5 * data["treat"] + 0.4 * data["a"] + np.array([0, 1, -1])[site]
    time, end, cases = rng.exponential(np.exp(-eta)), rng.uniform(0, 2, 450), rng.binomial(4, 1 / (1 + np.exp(-eta)))
    data["count"], data["cost"] = rng.poisson(rng.gamma(2, np.exp(eta))), rng.gamma(2, np.exp(eta))
    data["grade"] = pd.Categorical(np.digitize(eta + rng.logistic(size=450), [-1, 0, 1]), ordered=True)
    return data.assign(time=np.minimum(time, end), died=1 * (time < end), cases=cases, others=4 - cases)


@pytest.mark.parametrize("job", [cs.CoCo, cs.MatrixWeighted])
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_is_summarised_resampled_and_saved(outcomes, job, name, tmp_path):
    family = sm.families.Binomial(sm.families.links.Probit()) if name == "probit" else name
    samples = (outcomes, "site") if job is cs.CoCo else (outcomes.query("site == 0"), outcomes.query("site > 0"))
    results = job.from_formula(f"{FAMILIES[name]} ~ treat + a", *samples, family=family).fit()
    boot, new = results.bootstrap(reps=6), outcomes[:4]
    boot.save(tmp_path / "boot.json")
    loaded = cs.load(tmp_path / "boot.json")
    assert str(loaded.summary(exponentiate=True)) == str(boot.summary(exponentiate=True))
    assert str(loaded.results.summary()) == str(results.summary())
    assert (loaded.results.deviance, loaded.results.df_model) == (results.deviance, results.df_model)
    assert results.resid.index.sort_values().equals(outcomes.index)
    for table in (cs.compare({"fit": results, "bootstrap": boot}, exponentiate=False), summary_col([results, boot])):
        assert f"{results.params['a']:.4f}" in table.as_text()
    for rows in (new, new.drop(columns="site")):
        frames = [
            own.survival_function(rows, [0.1, 0.5]) if name == "survival" else own.get_prediction(rows).summary_frame()
            for own in (results, loaded.results)
        ]
        pd.testing.assert_frame_equal(*frames)
        estimate, error, low, high = frames[0].to_numpy().T
        assert (error > 0).all() and (low < high).all()
        assert job is cs.MatrixWeighted or ((low < estimate) & (estimate < high)).all()
