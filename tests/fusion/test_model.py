"""Invariances, hard numerics, bad input, storage and plots."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import causalstats as cs
from benchmarks.fusion import householder, nist_digits, nist_sets
from causalstats.exceptions import DataError, OptionError, SeparationError
from causalstats.fusion import MatrixWeighted
from causalstats.simulate.fusion import confounded

FORMULA = "y ~ treat + age + dose + site"
INVARIANT = ["adaptive", "ridge", "lasso", "plugin", "pooled"]
CHANGES = {
    "unit": lambda frame: frame.assign(age=frame["age"] * 1e9, dose=frame["dose"] * -1e-9),
    "origin": lambda frame: frame.assign(age=frame["age"] + 1e6),
    "row order": lambda frame: frame.sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("method", INVARIANT)
@pytest.mark.parametrize("subset", ["treat >= 0", "treat == 0"])
def test_units_origins_and_orders_change_nothing(frames, method, subset):
    frames = frames[0], frames[1].query(subset)
    expected = MatrixWeighted.from_formula(FORMULA, *frames).fit(method)
    for change in CHANGES.values():
        trial, registry = map(change, frames)
        results = MatrixWeighted.from_formula("I(3 * y + 7) ~ dose + site + age + treat", trial, registry).fit(method)
        assert_allclose(results.predict(trial).sort_index(), 3 * expected.predict(frames[0]) + 7, atol=1e-7)
        assert_allclose(results.conf_int().loc["treat"], 3 * expected.conf_int().loc["treat"], atol=1e-7)


def test_the_factor_model_ignores_units_and_order():
    sim, units = confounded(confounding=5, correlation=0.6), np.geomspace(1e-6, 1e6, 30)
    sources = sim.interventional, sim.observational
    results = MatrixWeighted(*((endog, (exog * units).iloc[:, ::-1]) for endog, exog in sources)).fit()
    assert_allclose(results.params[::-1] * units, MatrixWeighted(*sources).fit().params)


def test_integer_weights_are_repeated_rows(frames):
    counted = [frame.assign(weight=1 + frame.index % 3) for frame in frames]
    repeated = [frame.loc[frame.index.repeat(frame["weight"])] for frame in counted]
    weighted = MatrixWeighted.from_formula(FORMULA, *counted, weights="weight").fit("lasso", penalty=0.02)
    assert_allclose(weighted.delta, MatrixWeighted.from_formula(FORMULA, *repeated).fit("lasso", penalty=0.02).delta)


def test_nist(data_folder):
    for name, (endog, exog, certified) in nist_sets(data_folder).items():
        model = MatrixWeighted((endog, exog), (endog[::-1], exog))
        if name == "Filip":
            with pytest.raises(DataError, match="ill-conditioned"):
                model.fit()
            continue
        results = model.fit()
        found = nist_digits(results.interventional.params, results.interventional.bse, certified)
        assert (found > nist_digits(*householder(endog, exog), certified) - 1).all(), name
        assert np.isfinite(results.conf_int()).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", [*INVARIANT[:4], "rosenman"])
@pytest.mark.parametrize(("bias", "noise"), [(0, 0), (1, 0), (1, 1)])
def test_a_perfect_experiment_is_the_answer(frames, method, bias, noise):
    trial, registry = (frame.assign(y=1 + 2 * frame["treat"] - frame["dose"]) for frame in frames)
    registry["y"] += bias * registry["treat"] + noise * frames[1]["y"]
    results = MatrixWeighted.from_formula("y ~ treat + age + dose", trial, registry).fit(method)
    for limits in (results.conf_int(), results.conf_int(max_bias=2), results.bootstrap(5).conf_int()):
        assert_allclose(limits.T, [[1, 2, 0, -1]] * 2, atol=1e-6)
    assert (results.conflict_test.pvalue < 0.01) == bool(bias)
    assert "nan" not in results.summary().as_text()


@pytest.mark.parametrize("method", ["adaptive", "lasso"])
def test_a_collinear_column_is_dropped_and_named(frames, method):
    results = MatrixWeighted.from_formula("y ~ treat + age + I(2 * age) + dose", *frames).fit(method)
    expected = MatrixWeighted.from_formula("y ~ treat + age + dose", *frames).fit(method)
    for found, wanted in ((results, expected), (results.bootstrap(20), expected.bootstrap(20))):
        assert found.conf_int().loc["I(2 * age)"].isna().all()
        assert_allclose(found.params.drop("I(2 * age)"), wanted.params)
        assert_allclose(found.conf_int().drop("I(2 * age)"), wanted.conf_int())
    assert np.isnan(results.pvalues["I(2 * age)"]) and "collinearity: 'I(2 * age)'" in " ".join(results.notes)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", INVARIANT)
def test_barely_more_rows_than_coefficients(method):
    sim = confounded(20, (22, 500))
    results = MatrixWeighted(sim.interventional, sim.observational).fit(method)
    assert sim.error(results.params) < 1.1 * sim.error(results.interventional.params)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["adaptive", "ridge"])
def test_fewer_clusters_than_coefficients(frames, method):
    clusters = [frame.index % 4 for frame in frames]
    results = MatrixWeighted.from_formula(FORMULA, *frames, clusters=clusters).fit(method)
    assert np.isnan(results.conflict_test.pvalue) and "too few clusters" in " ".join(results.notes)
    assert np.abs(results.params - results.interventional.params).max() < 0.5


def test_threads_give_the_serial_answers(frames):
    def fit(number):
        family = ("gaussian", "poisson")[number % 2]
        model = MatrixWeighted.from_formula("count ~ treat + age + dose", frames[0][number:], frames[1], family=family)
        return model.fit(("ridge", "lasso", "adaptive")[number % 3]).params

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, range(12))), [fit(number) for number in range(12)])


@pytest.mark.parametrize(("method", "cov_type"), [("adaptive", "cluster"), ("lasso", "nonrobust"), ("ridge", "HC3")])
def test_dask_frames_give_the_same_answers(frames, method, cov_type):
    dask = pytest.importorskip("dask")
    dd = pytest.importorskip("dask.dataframe")
    expected = MatrixWeighted.from_formula(FORMULA, *frames, clusters="ward").fit(method, cov_type)
    with dask.config.set(scheduler="synchronous"):
        chunked = [dd.from_pandas(frame, npartitions=2) for frame in frames]
        results = MatrixWeighted.from_formula(FORMULA, *chunked, clusters="ward").fit(method, cov_type)
    assert_allclose(results.tidy().iloc[:, 1:], expected.tidy().iloc[:, 1:], atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"interval": "average"}, {"method": "lasso", "max_bias": 0.1}])
def test_saved_and_pickled_results_are_the_same(frames, tmp_path, options):
    results = MatrixWeighted.from_formula(FORMULA, *frames).fit(**options)
    boot = results.bootstrap(10)
    boot.save(tmp_path / "boot.json")
    for other in (cs.load(tmp_path / "boot.json"), pickle.loads(pickle.dumps(boot))):
        assert_array_equal(other.conf_int(), boot.conf_int())
        assert other.results.summary().as_text() == results.summary().as_text()
        assert other.results.sensitivity().table.equals(results.sensitivity().table)
        assert_array_equal(other.results.predict(frames[0]), results.predict(frames[0]))
    with pytest.raises(DataError, match="needs the data"):
        cs.load(tmp_path / "boot.json").results.bootstrap()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "Ridge"}, "'ridge'"),
        ({"lam": 1}, "Unknown option 'lam'"),
        ({"penalty": 1}, "belongs to 'ridge'"),
        ({"method": "ridge", "penalty": -1}, "penalty"),
        ({"method": "oracle"}, "needs delta"),
        ({"method": "oracle", "delta": [1, 2]}, "6 numbers"),
        ({"method": "custom", "weight_matrix": np.eye(2)}, "6 x 6"),
        ({"method": "lasso", "bias_bounds": {"age": (1, 0)}}, "impossible bound"),
        ({"unconfounded": ["agee"]}, "'agee'"),
        ({"interval": "bounded"}, "max_bias"),
        ({"max_bias": -1}, "0 or more"),
        ({"method": "pooled", "interval": "average"}, "adaptive"),
        ({"ignore": range(6)}, "leaves no"),
        ({"cov_type": "cluster"}, "clusters="),
    ],
)
def test_bad_options_are_named(frames, options, message):
    with pytest.raises(OptionError, match=message):
        MatrixWeighted.from_formula(FORMULA, *frames).fit(**options)


def test_bad_data_are_named(frames):
    sim = confounded(30, (20, 600))
    with pytest.raises(DataError, match="experiment has too few rows: 20 for 30"):
        MatrixWeighted(sim.interventional, sim.observational).fit()
    with pytest.raises(DataError, match="pair"):
        MatrixWeighted(*frames)
    with pytest.raises(OptionError, match="family"):
        MatrixWeighted.from_formula("site ~ treat", *frames, family="multinomial")
    with pytest.raises(SeparationError, match="interventional sample.*'treat'"):
        given_away = frames[0].assign(event=frames[0]["treat"])
        MatrixWeighted.from_formula("event ~ treat", given_away, frames[1], family="binomial").fit()


def test_overdispersed_counts_get_robust_errors(frames):
    scaled = [frame.assign(count=5 * frame["count"]) for frame in frames]
    model = MatrixWeighted.from_formula("count ~ treat + dose", *scaled, family="poisson")
    results = model.fit()
    assert (results.cov_type, "uses HC2" in " ".join(results.notes)) == ("HC2", True)
    assert results.conf_int().equals(model.fit(cov_type="HC2").conf_int())


def test_the_summary_says_when_the_data_reject_a_stated_bound():
    model = MatrixWeighted.from_estimates((0.5, 0.1**2), (1.5, 0.01**2))
    tight, wide = (str(model.fit(interval="bounded", max_bias=bound).summary()) for bound in (0.1, 2.0))
    assert "at least 0.803" in " ".join(tight.split())
    assert "reject that bound" not in wide


def test_plots_show_the_results(frames):
    results = MatrixWeighted.from_formula(FORMULA, *frames).fit("lasso")
    labels = [text.get_text() for text in results.plot().get_legend().get_texts()]
    assert labels == ["experiment", "observational", "combined"]
    assert_allclose(results.plot_weight_matrix().images[0].get_array().diagonal(), np.diag(results.weight_matrix))
    assert_allclose(results.plot_cv().lines[0].get_ydata(), results.cv_path["loss"])
    curve = results.sensitivity("treat")
    assert_allclose(curve.plot().lines[0].get_ydata(), curve.table["estimate"])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", ["ridge", "lasso"])
@pytest.mark.parametrize("bound", [(None, None), (-1e300, 1e300), (1e15, 1e16)])
def test_huge_penalties_and_bounds_are_solved(method, bound):
    model = MatrixWeighted(*((sim := confounded(3)).interventional, sim.observational))
    assert_allclose(
        model.fit(method, penalty=1e300, bias_bounds={"x1": bound}).delta, [max(bound[0] or 0, 0), 0, 0], atol=1e-9
    )
    assert np.isfinite(model.fit(method, bias_bounds={"x1": bound}).params).all()


@pytest.mark.parametrize("method", ["adaptive", "lasso", "pooled", "interventional_ridge"])
def test_the_scale_of_each_sources_weights_changes_nothing(frames, method):
    scaled = [frame.assign(weight=frame["weight"] * factor) for frame, factor in zip(frames, (1e-4, 1e6), strict=True)]
    first, second = (
        MatrixWeighted.from_formula(FORMULA, *own, weights="weight").fit(method) for own in (frames, scaled)
    )
    assert_allclose(first.tidy().iloc[:, 1:], second.tidy().iloc[:, 1:], rtol=1e-6)


@pytest.mark.parametrize("method", ["adaptive", "lasso"])
def test_an_exposure_changes_only_the_unit_of_the_rate(frames, method):
    timed = [frame.assign(months=12 * frame["weight"]) for frame in frames]
    models = [
        MatrixWeighted.from_formula("count ~ treat + dose", *timed, family="poisson", exposure=own)
        for own in ("weight", "months")
    ]
    years, months = (model.fit(method) for model in models)
    assert_allclose(years.params - months.params, [np.log(12), 0, 0], atol=1e-6)
    assert_allclose(
        years.interventional.params,
        smf.poisson("count ~ treat + dose", timed[0], exposure=timed[0]["weight"]).fit(disp=0).params,
    )


@pytest.mark.parametrize("rows", [100, 60_000])
def test_an_interval_that_is_read_later_is_never_that_of_other_data(rows):
    rng = np.random.default_rng(0)
    sources = [(rng.normal(size=rows), rng.normal(size=(rows, 3))) for _ in range(2)]
    expected, results = MatrixWeighted(*sources).fit().conf_int(), MatrixWeighted(*sources).fit()
    rng.shuffle(sources[0][0])
    sources[0][1][:, 0] *= 2
    if rows == 100:  # Small arrays are copied.
        assert_allclose(results.conf_int(), expected)
    else:
        with pytest.raises(DataError, match="changed in place"):
            results.conf_int()
