"""No interval is narrower than the data allow, and weights and counts mean one thing."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import causalstats as cs
from causalstats.inference import resampling
from causalstats.inference.blocks import Population
from causalstats.inference.regression import regress

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::causalstats.IdentificationWarning")


@pytest.fixture(scope="module")
def data():
    rng, ward = np.random.default_rng(0), np.arange(600) // 20
    frame = pd.DataFrame({"ward": ward, "site": np.arange(600) % 3, "x": rng.normal(size=600)})
    frame[["a", "b"]], frame["w"] = rng.integers(0, 2, (600, 2)), rng.uniform(0.5, 2, 600)
    frame["y"] = frame.x + frame.a + rng.normal(size=30)[ward] + rng.normal(size=600)
    return frame.assign(event=1 * (frame.y > 0.5), count=rng.poisson(np.exp(frame.y / 3)), n=rng.integers(1, 5, 600))


def erm(formula, data, **options):
    return cs.ERM.from_formula(formula, data, "site", **options)


def words(results):
    return " ".join(str(results.summary()).split())


def reloaded(results, folder):
    results.save(folder / "fit.json")
    return cs.load(folder / "fit.json")


def test_treated_clusters_of_equal_size_give_welchs_error(data):
    fit = erm("y ~ t", data.assign(t=1 * (data.ward < 3)), clusters="ward").fit()
    means = data.groupby("ward").y.mean()
    assert fit.cov_type == "CR2"
    assert fit.bse["t"] == pytest.approx(np.hypot(means[:3].sem(), means[3:].sem()))
    assert fit.df_params["t"] == pytest.approx((1 / 3 + 1 / 27) ** 2 / (1 / 18 + 1 / (27**2 * 26)))
    assert_allclose(
        fit.t_test("Intercept + t = 0").conf_int()[0], stats.ttest_1samp(means[:3], 0).confidence_interval()
    )


def test_the_joint_test_of_clusters_means_is_hotellings():
    rng = np.random.default_rng(1)
    values = rng.normal(0.5, 1, (12, 3))
    frame = pd.DataFrame({"y": values.ravel(), "arm": np.tile(list("abc"), 12), "unit": np.repeat(range(12), 3)})
    fit = erm("y ~ 0 + arm", frame.assign(site=frame.unit % 2), clusters="unit").fit()
    squared = 12 * values.mean(axis=0) @ np.linalg.solve(np.cov(values.T), values.mean(axis=0))
    assert fit.wald_test(np.eye(3)).pvalue == pytest.approx(stats.f.sf(squared * 9 / 33, 3, 9))


@pytest.mark.parametrize("estimator", [cs.ERM, cs.AnchorRegression])
def test_one_treated_cluster_has_no_interval(data, estimator, tmp_path):
    fit = estimator.from_formula("y ~ t + x", data.assign(t=1 * (data.ward == 0)), "site", clusters="ward").fit()
    for results in (fit, reloaded(fit, tmp_path), fit.bootstrap(30), fit.bootstrap(30, kind="wild")):
        assert results.conf_int().isna().any(axis=1).tolist() == [False, True, False]
        assert np.isnan([results.bse["t"], results.cov_params().loc["t", "x"]]).all()
        assert "a single cluster determines" in words(results)
    assert np.isnan([fit.t_test("t + x = 0").pvalue, fit.wald_test("t = 0, x = 0").pvalue]).all()
    assert fit.bootstrap(30).conf_int(function=lambda params: params[1:] ** 2)[0].isna().tolist() == [True, False]


@pytest.mark.parametrize("cov_type", ["HC1", "HC2", "HC3"])
def test_a_leverage_of_one_has_no_robust_interval(data, cov_type):
    fit = erm("y ~ x + solo", data.assign(solo=1 * (data.index == 5))).fit(cov_type=cov_type)
    assert fit.bse.isna().tolist() == [False, False, True]
    assert fit.bse["x"] == pytest.approx(smf.ols("y ~ x", data.drop(5)).fit(cov_type=cov_type).bse["x"], rel=2e-3)
    assert "a single row determines" in words(fit)


@pytest.mark.parametrize("terms", ["a * b + x", "a * b + x + C(n) * bs(w, df=5)"])
def test_degrees_of_freedom_survive_saving(data, terms, tmp_path):
    fit = erm(f"y ~ {terms}", data, clusters="ward").fit()
    loaded = reloaded(fit, tmp_path)
    assert str(loaded.summary()) == str(fit.summary())
    exact, df = len(fit.params) <= 20, [own.t_test("a + b = 0").df_denom for own in (fit, loaded)]
    assert df[1] == pytest.approx(df[0] if exact else fit.df_params[["a", "b"]].min())


@pytest.mark.parametrize("empty", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_an_empty_cell_has_no_prediction(data, empty, tmp_path):
    rows = data[(data.a != empty[0]) | (data.b != empty[1])]
    fit, cells = erm("y ~ a * b", rows).fit(), pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    means = rows.groupby(["a", "b"]).y.agg(["mean", "size"]).reindex(pd.MultiIndex.from_frame(cells))
    errors = np.sqrt(smf.ols("y ~ C(2 * a + b)", rows).fit().scale / means["size"])
    for results in (fit, reloaded(fit, tmp_path)):
        assert_allclose(results.predict(cells), means["mean"])
        assert_allclose(results.t_test([[1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 1, 1]]).sd, errors[1:])
        assert "has no rows" in words(results)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("column", "code"), [("x", -99), ("x", 999_999), ("y", 9999)])
def test_the_summary_points_out_a_missing_value_code(data, column, code, chunked, tmp_path):
    typed = data.assign(**{column: data[column].mask(data.index % 100 == 7, code)})
    fit = erm("y ~ x + a", dd.from_pandas(typed, 2) if chunked else typed).fit()
    assert f"6 of 600 rows decide an estimate, lying far out in '{column}'" in words(reloaded(fit, tmp_path))


def test_rare_levels_and_long_tails_alone_are_not_pointed_out(data):
    frame = data.assign(rare=1 * (data.index < 4), tail=np.exp(1.2 * data.x))
    assert "decide" not in words(erm("I(y - x + tail) ~ rare + tail", frame).fit())


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("event", "binomial"), ("count", "poisson")])
def test_population_weights_give_a_samples_errors(data, outcome, family):
    fits = [erm(f"{outcome} ~ x", data, family=family, weights=scale * data.w).fit() for scale in (1e-4, 5e3)]
    assert_allclose(fits[0].conf_int(), fits[1].conf_int())
    assert_allclose(fits[1].bse, erm(f"{outcome} ~ x", data, family=family).fit(cov_type="HC1").bse, rtol=0.25)


@pytest.mark.parametrize(("kind", "clusters"), [("pairs", None), ("wild", None), ("cluster", "ward"), ("wild", "ward")])
def test_the_bootstrap_of_a_table_is_that_of_its_rows(data, kind, clusters):
    rows = data.loc[data.index.repeat(data.n)].reset_index(drop=True)
    counted = erm("y ~ x", data, weights="w", clusters=clusters, freq_weights="n").fit().bootstrap(3000, kind=kind)
    full = erm("y ~ x", rows, weights="w", clusters=clusters).fit().bootstrap(3000, kind=kind)
    assert counted.units == full.units
    assert_allclose(counted.bse, full.bse, rtol=1e-6 if clusters else 0.1)
    for method in ("default", "bca"):
        gaps = counted.conf_int(0.2, method) - full.conf_int(0.2, method)
        assert (gaps.abs().max(axis=1) < full.bse / 3).all()


def test_a_table_of_a_billion_is_not_expanded():
    table = pd.DataFrame({"site": [0, 1] * 4, "t": [0, 0, 1, 1] * 2, "y": np.repeat([0, 1], 4), "n": 10**8})
    fit = erm("y ~ t", table, family="binomial", freq_weights="n").fit()
    boot = fit.bootstrap(60)
    assert_allclose(boot.bse, fit.bse, rtol=0.3)
    assert np.isfinite(boot.conf_int(method="bca")).all(axis=None)


@pytest.mark.parametrize("counts", [None, "n"])
@pytest.mark.parametrize(
    ("kind", "cov_type"), [("pairs", "HC1"), ("pairs", "HC3"), ("wild", "HC2"), ("cluster",) * 2, ("wild", "cluster")]
)
def test_a_blocks_sandwich_is_each_replicates_own(data, kind, cov_type, counts):
    refit = erm("y ~ x + a", data, weights="w", clusters="ward", freq_weights=counts).fit().refit
    population, basis = Population.of(refit.design, refit.population()), refit.design.basis
    block = resampling._draw(refit, population, kind, 3, np.random.default_rng(0))
    grams, exog = block.grams().sum(axis=1), block.population.standardised[:, :-1]
    bread = np.linalg.inv(grams[:, :-1, :-1])
    found = block.sandwich(cov_type, bread, exog, block.residuals(exog, (bread @ grams[:, :-1, -1:])[..., 0]))
    for own, design in zip(found, map(block.design, range(3)), strict=True):
        assert_allclose(basis.to_covariance(own), design.basis.to_covariance(regress(design, cov_type).covariance))


def test_fitted_values_join_the_frame_and_include_the_offset(data):
    gappy = data.assign(x=data.x.mask(data.index % 7 == 0)).set_axis(data.index[::-1] + 1000)
    for outcome, name, family in (("y", "gaussian", None), ("count", "poisson", sm.families.Poisson())):
        ours = erm(f"{outcome} ~ x", gappy, family=name, offset="w").fit()
        theirs = smf.glm(f"{outcome} ~ x", gappy, family=family, offset=gappy.w).fit(tol=1e-12)
        pd.testing.assert_series_equal(ours.fittedvalues, theirs.fittedvalues, check_index_type=False)
        pd.testing.assert_series_equal(ours.resid, theirs.resid_response, check_index_type=False)
        assert_allclose(ours.predict(gappy).dropna(), theirs.fittedvalues)
        assert_allclose(ours.predict(data, offset=0), theirs.predict(data, offset=0))


def test_a_pickled_test_holds_no_rows(data):
    fits = (erm("y ~ x", pd.concat([data] * times, ignore_index=True), clusters="ward").fit() for times in (1, 20))
    small, large = (len(pickle.dumps(fit.t_test("x = 1"))) for fit in fits)
    assert large < 1.05 * small
