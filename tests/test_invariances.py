"""Units, origins, the order of rows and columns, and labels change nothing but the obvious."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.data.cases import COCO, ERM, FUSION, LASSO, LINEAR, NETWORK, assert_same, cases, over, study

TERMS = ["x", "k", "g", "flag", "z"]
METHODS = [replace(FUSION, name=name, options={"method": name}) for name in ("ridge", "plugin", "pooled")]
SETTINGS = [{}, {"weights": "w"}, {"clusters": "household"}]


def rescaled(data, rng, outcome="y"):
    """Other units and origins, and the factor by which each coefficient is multiplied."""
    units = pd.Series(10.0 ** rng.uniform(-6, 6, 4), ["y", "x", "k", "z"])
    moved = data.assign(**{name: unit * (data[name] + rng.normal(0, 100)) for name, unit in units.items()})
    top = units["y"] if outcome == "y" else 1.0
    return moved, lambda names: top / units.reindex(names, fill_value=1.0).to_numpy()


def reordered(data, rng):
    """Other orders of the rows and the labels."""
    households = rng.permutation(60)[data.household]
    sites = np.array(["north", "south", "east"])[rng.permutation(3)][data.site]
    return data.assign(site=sites, household=households).iloc[rng.permutation(len(data))]


def formula(rng=None, outcome="y"):
    return f"{outcome} ~ " + " + ".join(TERMS if rng is None else rng.permutation(TERMS))


def assert_slopes(found, expected, factor):
    names = expected.params.index[1:]
    for read in (lambda own: own.params, lambda own: own.bse, lambda own: own.conf_int().iloc[:, 0]):
        assert_allclose(read(found)[names] / factor(names), read(expected)[names], rtol=1e-5, atol=1e-7)
    assert_allclose(found.pvalues[names], expected.pvalues[names], atol=1e-5)
    for name in ("invariance_test", "conflict_test"):
        if hasattr(expected, name):
            assert getattr(found, name).statistic == pytest.approx(getattr(expected, name).statistic, rel=1e-5)


@over([*LINEAR, *METHODS])
@pytest.mark.parametrize("seed", range(3))
def test_linear_fits(estimator, seed):
    rng, data, settings = np.random.default_rng(seed), study(seed), SETTINGS[seed % 3]
    expected = estimator.fit(data, formula(), **settings)
    moved, factor = rescaled(data, rng)
    assert_slopes(estimator.fit(moved, formula(), **settings), expected, factor)
    found = estimator.fit(reordered(data, rng), formula(rng), **settings)
    assert_slopes(found, expected, lambda names: 1.0)
    assert_allclose(found.predict(data), expected.predict(data), atol=1e-5)


@over([COCO, ERM, FUSION])
def test_logistic_fits(estimator):
    rng, data = np.random.default_rng(3), study(3)
    moved, factor = rescaled(reordered(data, rng), rng, "event")
    expected = estimator.fit(data, formula(outcome="event"), family="binomial")
    assert_slopes(estimator.fit(moved, formula(rng, "event"), family="binomial"), expected, factor)


@over(LINEAR)
def test_the_unit_of_the_weights(estimator):
    data = study(4)
    assert_same(estimator.fit(data.assign(w=data.w * 1e6), weights="w"), estimator.fit(data, weights="w"), 1e-5)


@over([COCO, ERM, FUSION, LASSO])
@pytest.mark.parametrize("kind", ["pairs", "cluster", "wild"])
def test_bootstrap_draws(estimator, kind):
    rng, data = np.random.default_rng(5), study(5)
    settings = {"clusters": "household"} if kind == "cluster" else {}
    moved, factor = rescaled(reordered(data, rng), rng)
    expected, found = (
        estimator.fit(own, terms, **settings).bootstrap(reps=6, seed=1, kind=kind).draws
        for own, terms in ((data, formula()), (moved, formula(rng)))
    )
    names = expected.columns[1:]
    assert_allclose(found[names] / factor(names), expected[names], rtol=1e-5, atol=1e-7)


def test_a_network_ignores_units_origins_and_labels():
    data = study(6)
    moved = data.assign(
        y=1e3 * data.y - 5, x=1e-9 * data.x, k=1.7e9 + data.k, site=data.site.map({0: "c", 1: "a", 2: "b"})
    )
    assert_allclose((NETWORK.fit(moved).predict() + 5) / 1e3, NETWORK.fit(data).predict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("estimator", [COCO, LASSO, NETWORK], ids=lambda estimator: estimator.name)
def test_the_global_random_stream_is_neither_read_nor_moved(estimator):
    predictions = []
    for seed in (1, 2):
        np.random.seed(seed)  # noqa: NPY002
        predictions.append(estimator.fit(study()).predict())
        assert np.random.random() == np.random.RandomState(seed).random()  # noqa: NPY002
    assert np.array_equal(*predictions)


def recoded(data, rng):
    """Other dtypes for the same values, drawn for each column."""
    choices = {
        "x": ["float32", "Float64", "double[pyarrow]", object],
        "k": ["uint8", "Int64", "int32[pyarrow]", "float32"],
        "g": [object, "string", "category", "string[pyarrow]"],
        "flag": ["boolean", "int8", float, "bool[pyarrow]"],
        "site": ["category", "Int8", float, str],
    }
    return data.astype({name: own[rng.integers(len(own))] for name, own in choices.items()})


@over(LINEAR)
@pytest.mark.parametrize("seed", range(2))
def test_the_dtypes_of_each_frame(estimator, seed):
    rng, data = np.random.default_rng(seed), study(seed)
    found, expected = estimator.fit(data, convert=lambda frame: recoded(frame, rng)), estimator.fit(data)
    assert_same(found, expected)
    assert_allclose(found.predict(recoded(data, rng).drop(columns="site")), expected.predict(data.drop(columns="site")))


@over([COCO, ERM, FUSION])
def test_the_order_of_levels(estimator):
    rng, data = np.random.default_rng(7), study(7)

    def declared(frame):
        return frame.assign(g=pd.Categorical(frame.g, rng.permutation(["a", "b", "c"]), ordered=rng.random() < 0.5))

    found, expected = estimator.fit(data, convert=declared), estimator.fit(data)
    assert_allclose(found.predict(declared(data)), expected.predict(data), atol=1e-6)
    assert_allclose(found.conf_int().loc[["x", "k"]], expected.conf_int().loc[["x", "k"]], rtol=1e-5)


SAMPLINGS = {"plain": {}, "weights": {"weights": "w"}, "clusters": {"clusters": "household"}}


def counted(seed):
    """A table of counts, and its rows."""
    data = study(seed, 240).assign(n=np.random.default_rng(seed).integers(0, 4, 240))
    return data, data.loc[data.index.repeat(data.n)]


@over([*LINEAR, *METHODS])
@cases("settings", SAMPLINGS)
def test_counts_give_the_result_of_their_rows(estimator, settings):
    table, rows = counted(8)
    assert_same(estimator.fit(table, freq_weights="n", **settings), estimator.fit(rows, **settings), 1e-5)


@over([COCO, ERM, FUSION])
@pytest.mark.parametrize(("formula", "family"), [("event ~ x + z", "binomial"), ("k ~ center(x) + g", "poisson")])
def test_counts_and_the_unit_of_the_weights_in_other_families(estimator, formula, family):
    table, rows = counted(9)
    found = estimator.fit(
        table.assign(w=table.w / table.w.sum()), formula, family=family, weights="w", freq_weights="n"
    )
    assert_same(found, estimator.fit(rows.assign(w=rows.w * 5e3), formula, family=family, weights="w"), 1e-5)


@over([COCO, ERM, FUSION])
def test_an_offset_is_a_shift_of_a_gaussian_outcome(estimator):
    data = study(10)
    found, expected = estimator.fit(data, offset="w"), estimator.fit(data.assign(y=data.y - data.w))
    assert_same(found, expected)
    assert_allclose(found.predict(data), expected.predict(data) + data.w)
