"""A Dask DataFrame gives the answers of the same rows in memory."""

import shutil
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import causalstats as cs
from benchmarks.beyond_memory import loopback_cluster
from causalstats.data import limits
from tests.data.cases import (
    COCO,
    ERM,
    FORMULA,
    FUSION,
    LINEAR,
    assert_same,
    cases,
    over,
    study,
    text,
    with_value,
)

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

# Sorted by g, so that most partitions lack a level, with one partition that has no complete row.
DATA = with_value(study().sort_values("g", kind="stable", ignore_index=True), "x", [3, *range(120, 180)], np.nan)
METHODS = ("ridge", "plugin", "rosenman", "pooled", "interventional", "observational")


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def partitioned(frame, rows=60):
    return dd.from_pandas(frame, chunksize=rows, sort=False)


def assert_as_in_memory(estimator, data=DATA, formula=FORMULA, convert=partitioned, options=None, **keywords):
    found, expected = (
        estimator.run(estimator.model(data, formula, own, **keywords), **options or {})
        for own in (convert, lambda frame: frame)
    )
    assert_same(found, expected, rtol=1e-8)
    assert found.params.index.equals(expected.params.index)
    assert found.samples.labels == expected.samples.labels
    assert_array_equal(found.samples.dropped, expected.samples.dropped)
    return found, expected


@over([*LINEAR, *(replace(FUSION, name=name, options={"method": name}) for name in METHODS)])
def test_every_linear_estimator(estimator):
    found, expected = assert_as_in_memory(estimator, convert=lambda frame: partitioned(frame, 130))
    assert_allclose(found.predict(DATA), expected.predict(DATA), atol=1e-8)
    assert "61 rows were dropped" in text(found)


@over([COCO, FUSION])
@pytest.mark.parametrize("cov_type", ["HC3", "cluster"])
def test_weights_and_robust_covariances(estimator, cov_type):
    # Only the first partition's identifiers include a fraction, so the others read theirs as integers.
    data = with_value(DATA, "household", [0], 0.5)
    clusters = "household" if cov_type == "cluster" else None
    assert_as_in_memory(estimator, data, options={"cov_type": cov_type}, weights="w", clusters=clusters)


OUTCOMES = {
    "binomial": "I(np.where(event, 'yes', 'no')) ~ x + k + z",
    "grouped": "k + I(household // 6) ~ x + z",
    "poisson": "k ~ x + z",
    "negative_binomial": "household ~ x + z",
    "gamma": "w ~ x + z",
    "ordinal": "I(np.minimum(k, 3)) ~ x + z",
    "multinomial": "g ~ x + z",
    "survival": "Surv(w, event) ~ x + z",
}


@pytest.mark.parametrize(
    ("estimator", "name"),
    [(own, name) for own in (COCO, FUSION) for name in OUTCOMES if not (own.fusion and name == "multinomial")],
    ids=lambda own: getattr(own, "name", own),
)
def test_every_family_without_gathering_the_rows(estimator, name, monkeypatch):
    monkeypatch.setattr(limits, "GATHERED_CELLS", 1100)  # Enough for the experiment alone.
    family, data = name.replace("grouped", "binomial"), DATA.fillna({"x": 0.0})
    data = data.assign(k=1 + data.k % 2, household=6 + data.household % 2) if name == "grouped" else data
    found, expected = (
        estimator.fit(data, OUTCOMES[name], convert=own, family=family)
        for own in (lambda frame: partitioned(frame, 200), lambda frame: frame)
    )
    assert_same(found, expected, rtol=1e-6)
    assert found.summary().as_text() == expected.summary().as_text()
    if name == "poisson" and not estimator.fusion:
        assert_allclose(found.environment_params, expected.environment_params, rtol=1e-6)


def test_coco_summarises_in_its_first_pass_and_outlives_the_files(tmp_path):
    shuffled, reads = DATA.sample(frac=1, random_state=0), []
    partitioned(shuffled, 180).to_parquet(tmp_path / "rows")
    frame = dd.read_parquet(tmp_path / "rows")
    model = COCO.model(frame.map_partitions(lambda own: reads.append(1) or own, meta=frame.head(0)), weights="w")
    assert len(reads) == frame.npartitions
    found = COCO.run(model)
    assert_same(found, COCO.fit(shuffled, weights="w"), rtol=1e-8)
    shutil.rmtree(tmp_path / "rows")
    found.save(tmp_path / "fit.json")
    assert "no invariance test: the Dask DataFrame can no longer be read" in text(cs.load(tmp_path / "fit.json"))


ORDER = pd.CategoricalDtype(["c", "unused", "a", "b"])
SHAPES = {
    "interactions": (DATA, "y ~ x * g + C(flag) + np.sqrt(z) + C(g, Sum):k"),
    "declared order": (DATA.astype({"g": ORDER, "site": pd.CategoricalDtype([2, 0, 1])}), FORMULA),
    "labels missing in a partition": (with_value(with_value(DATA, "g", slice(60), None), "site", [70], None), FORMULA),
    "dates as environments": (DATA.assign(site=pd.to_datetime(DATA.site, unit="D")), "np.abs(y) ~ x"),
    "a constant column": (DATA.assign(x=DATA.x + 1e9), "y ~ 0 + x + const + z"),
    "collinear": (DATA.eval("total = x + k"), "y ~ x + k + total"),
}


@cases("case", SHAPES)
def test_levels_and_transforms_across_partitions(case):
    assert_as_in_memory(COCO, *case)


def test_categorised_filtered_and_with_a_numbered_column():
    frame = partitioned(DATA.rename(columns={"w": 0}))
    for own in (frame.categorize(["g"]), frame[frame.g != "a"]):
        assert_same(ERM.fit(own), ERM.fit(own.compute()), rtol=1e-8)


def test_an_experiment_in_memory_beside_a_registry_that_lacks_a_covariate():
    trial, registry = DATA[DATA.trial], DATA[~DATA.trial & (DATA.g != "a")].drop(columns="k")
    found, expected = (
        cs.MatrixWeighted.from_formula(FORMULA, trial, own).fit() for own in (partitioned(registry), registry)
    )
    assert_same(found, expected, rtol=1e-8)


def demean(values):
    return values - values.mean()


@pytest.mark.parametrize(
    ("data", "formula", "keywords", "message"),
    [
        (DATA, "y ~ center(x)", {}, r"'center\(x\)' learns from all rows"),
        (DATA, "y ~ bs(x, df=4)", {}, r"'bs\(x, df=4\)' learns"),
        (DATA, "y ~ demean(x)", {}, r"'demean\(x\)' learns"),
        (DATA, "y ~ x", {"missing": "raise"}, "missing values.*'x'"),
        (DATA, "y ~ x", {"weights": np.ones(len(DATA))}, "name of a column"),
        (DATA, "y ~ nothing", {}, "no column 'nothing'"),
        (with_value(DATA, "g", slice(300, None), "A"), "y ~ g", {}, "'A' and 'a'"),
        (DATA.assign(x=DATA.z.astype(str)), "y ~ x", {}, "'x' holds numbers.*read as text"),
        (DATA.assign(site=DATA.z), "y ~ x", {}, "looks continuous"),
    ],
)
def test_refusals(data, formula, keywords, message):
    with pytest.raises(cs.CausalStatsError, match=message):
        cs.ERM.from_formula(formula, partitioned(data), "site", **keywords)


def test_a_bootstrap_gathers_the_rows_up_to_a_limit(monkeypatch):
    found, expected = assert_as_in_memory(ERM, clusters="household")
    with monkeypatch.context() as patch, pytest.raises(cs.DataError, match=r"in memory.*compute\(\)"):
        patch.setattr(limits, "GATHERED_CELLS", 1000)
        found.bootstrap(reps=10)
    assert_allclose(found.bootstrap(reps=10).draws, expected.bootstrap(reps=10).draws, rtol=1e-8)


@pytest.fixture
def cluster():
    pytest.importorskip("distributed")
    with loopback_cluster(workers=2) as client, dask.config.set(scheduler=client):
        yield client


@pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning")
def test_on_a_cluster(cluster, tmp_path):
    def shifted(values):
        return values + 1

    partitioned(DATA).to_parquet(tmp_path)
    formula = "y ~ shifted(x) + g + z"
    found = cs.CoCo.from_formula(formula, dd.read_parquet(tmp_path), "site", clusters="household").fit()
    assert_same(found, cs.CoCo.from_formula(formula, DATA, "site", clusters="household").fit(), rtol=1e-8)
    held = partitioned(DATA, 200).persist()
    found, expected = COCO.fit(held), text(COCO.fit(DATA))
    cluster.cancel(held)
    assert text(found) == expected
    for results in (COCO.fit(DATA), FUSION.fit(DATA)):
        with (
            joblib.parallel_config(backend="dask"),
            pytest.importorskip("distributed").get_task_stream(cluster) as tasks,
        ):
            draws = results.bootstrap(reps=260, seed=3, n_jobs=-1).draws
        assert tasks.data
        assert_array_equal(draws, results.bootstrap(reps=260, seed=3).draws)
