import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from threadpoolctl import threadpool_limits

import causalstats as cs
from causalstats.inference import intervals, resampling

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::causalstats.IdentificationWarning")
METHODS = ["default", "percentile", "basic", "studentized", "bca"]


@pytest.fixture(scope="module")
def data():
    rng, group = np.random.default_rng(0), np.arange(1200) // 10
    frame = pd.DataFrame({"site": np.arange(1200) // 400, "group": group, "weight": rng.uniform(1, 2, 1200)})
    frame["x"] = rng.normal(size=1200) + rng.normal(size=120)[group] + frame["site"]
    frame["y"] = 1 + frame["x"] + rng.normal(size=1200) * (1 + frame["x"].abs() / 2) + rng.normal(size=120)[group]
    frame["z"] = frame["y"] * frame["site"] + rng.normal(size=1200)
    return frame


@pytest.fixture(scope="module")
def coco():
    sim = cs.simulate.five_cases(2, rows=1000, seed=0)
    return cs.CoCo(sim.endog, sim.exog, sim.env, "x1").fit()


@pytest.mark.parametrize(
    ("kind", "cov_type"), [("pairs", "HC1"), ("wild", "HC1"), ("cluster",) * 2, ("wild", "cluster")]
)
def test_the_bootstrap_covariance_is_the_sandwich(data, kind, cov_type):
    kwds = {"groups": data["group"]} if cov_type == "cluster" else None
    boot = cs.ERM.from_formula("y ~ x", data, "site").fit(cov_type=cov_type, cov_kwds=kwds).bootstrap(2000, kind=kind)
    reference = smf.ols("y ~ x", data).fit(cov_type=cov_type, cov_kwds=kwds)
    assert_allclose(boot.bse, reference.bse, rtol=0.08)
    assert_allclose(np.sqrt(np.diag(boot.cov_params())), boot.bse)
    for method in METHODS:
        assert ((boot.conf_int(method=method) - reference.conf_int()).abs().max(axis=1) < 0.5 * reference.bse).all()


@pytest.mark.parametrize("kind", ["pairs", "cluster", "wild"])
@pytest.mark.parametrize("estimator", [cs.ERM, cs.CoCo])
def test_batches_agree_with_whole_fits(data, estimator, kind):
    clusters = "group" if kind == "cluster" else None
    model = estimator.from_formula("y ~ x + z", data, "site", weights="weight", clusters=clusters)
    refit = model.fit(cov_type="cluster" if clusters else "HC1").refit
    block = resampling._draw(
        refit, resampling.Population.of(refit.design, refit.population()), kind, 10, np.random.default_rng(0)
    )
    batch, whole = refit.batch(block), [refit.one(block.design(number)) for number in range(10)]
    assert_allclose(batch["params"], [own["params"] for own in whole], atol=1e-7)
    assert_allclose(batch["bse"], [own["bse"] for own in whole], rtol=0.02)


@pytest.mark.parametrize(("kind", "penalty"), [("pairs", None), ("wild", None), ("cluster", 30)])
@pytest.mark.parametrize("estimator", [cs.IRM, cs.VREx, cs.RVP])
def test_penalised_batches_agree_with_the_newton_solver(data, estimator, kind, penalty):
    model = estimator.from_formula("y ~ x + z", data, "site", weights="weight", clusters="group")
    refit = model.fit(penalty=penalty).refit
    block = resampling._draw(
        refit, resampling.Population.of(refit.design, refit.population()), kind, 5, np.random.default_rng(0)
    )
    assert_allclose(refit.batch(block)["params"], [refit.one(block.design(at))["params"] for at in range(5)], atol=1e-5)


def test_the_same_seed_gives_the_same_draws_on_any_number_of_workers(coco):
    with threadpool_limits(2):
        serial = coco.bootstrap(600, seed=5)
    assert_array_equal(coco.bootstrap(600, seed=5, n_jobs=2).draws, serial.draws)
    assert not np.array_equal(coco.bootstrap(600, seed=6).draws, serial.draws)


def test_selection_is_repeated():
    rng, env = np.random.default_rng(3), np.repeat([0, 1], 500)
    x = rng.normal(size=(1000, 2)) + env[:, None]
    results = cs.CoCo(x @ [1, 0.11] + rng.normal(size=1000), x, env).fit(sparse=True)
    strong, weak = results.bootstrap(300).selection_frequency
    assert strong == 1
    assert 0.05 < weak < 0.95


def test_many_columns_are_searched_locally_in_each_replicate():
    sim = cs.simulate.negdro(25, rows=500)
    frequency = cs.CoCo(sim.endog, sim.exog, sim.env).fit(sparse=True).bootstrap(40).selection_frequency
    assert frequency[sim.causes].min() > 0.9
    assert frequency[["x4", "x5"]].max() < 0.1


def test_the_users_options_reach_the_replicates(data):
    results = cs.AnchorRegression.from_formula("y ~ x + z", data, "site").fit(gamma=0)
    assert (results.bootstrap(100).draws.mean() - results.params).abs().max() < 0.03


@pytest.mark.parametrize("method", METHODS)
def test_a_column_that_is_never_kept_gets_an_honest_interval(coco, method):
    boot = coco.bootstrap(200)
    low, high = boot.conf_int(method=method).loc["z"]
    assert boot.selection_frequency["z"] == 0
    assert -0.2 < low < 0 < high < 0.2


def test_simultaneous_intervals_lie_between_pointwise_and_bonferroni(coco):
    boot = coco.bootstrap(1000)
    widths = [
        np.diff(own)[:, 0] for own in (boot.conf_int(), boot.conf_int(simultaneous=True), boot.conf_int(0.05 / 4))
    ]
    assert (widths[0] < widths[1]).all()
    assert (widths[1] <= widths[2]).all()


def test_a_function_of_the_coefficients(coco):
    boot = coco.bootstrap(500)
    assert_allclose(boot.conf_int(function=lambda params: 2 * params["x1"]), 2 * boot.conf_int().loc[["x1"]])
    with pytest.raises(cs.OptionError, match="bca"):
        boot.conf_int(function=np.sum, method="studentized")


def test_the_monte_carlo_error_is_that_of_a_normal_quantile(data):
    results = cs.ERM.from_formula("y ~ x", data, "site").fit()
    boots = [results.bootstrap(1000, seed) for seed in range(8)]
    errors = np.mean([boot.monte_carlo_error().mean(axis=1) / boot.bse for boot in boots], axis=0)
    assert_allclose(errors, np.sqrt(0.025 * 0.975 / 1000) / stats.norm.pdf(1.96), rtol=0.2)


def test_bca_agrees_with_scipy():
    sample = np.random.default_rng(0).exponential(size=40)
    reference = stats.bootstrap((sample,), np.mean, n_resamples=20_000, random_state=0)
    left_out = (sample.sum() - sample) / 39
    limits = intervals.bca(
        reference.bootstrap_distribution[:, None], sample.mean(keepdims=True), left_out[:, None], 0.05
    )
    assert_allclose(limits[0], reference.confidence_interval, rtol=2e-3)


@pytest.mark.parametrize("estimator", [cs.ERM, cs.CoCo, cs.AnchorRegression])
def test_a_replicate_may_lose_a_level(data, estimator):
    rare = data.assign(kind=np.where(data.index == 7, "rare", "common"))
    boot = estimator.from_formula("y ~ x + kind", rare, "site", exogenous="kind").fit().bootstrap(60)
    assert (boot.reps, boot.draws["x"].isna().sum()) == (60, 0)
    assert 10 < boot.draws["kind[T.rare]"].isna().sum() < 35
    assert "lost a factor level" in " ".join(str(boot.summary()).split())


def test_failed_replicates_are_counted():
    x = np.arange(40.0)
    y = (x > 19.5) ^ np.isin(x, [17, 22])
    boot = cs.ERM(y, np.column_stack([x**0, x]), x % 2, family="binomial").fit().bootstrap(50)
    assert boot.failures.keys() == {"SeparationError"}
    assert boot.reps + boot.n_failed == 50
    assert f"{boot.n_failed} replicates failed" in " ".join(str(boot.summary()).split())


def test_other_families(data):
    classes = data.assign(y=pd.qcut(data["y"], 3, labels=list("abc")))
    results = cs.CoCo.from_formula("y ~ x", classes, "site", "x", family="multinomial").fit(cov_type="HC1")
    assert_allclose(results.bootstrap(80).bse, results.bse, rtol=0.25)
    with pytest.raises(cs.OptionError, match="Gaussian"):
        results.bootstrap(kind="wild")


def test_data_changed_after_the_fit_are_refused():
    x = np.random.default_rng(0).normal(size=(100_000, 2))  # A small array is copied.
    results = cs.ERM(x[:, 0] ** 2, x, np.arange(len(x)) % 2).fit()
    x[:] = x[::-1]
    with pytest.raises(cs.DataError, match="changed in place"):
        results.bootstrap(10)
