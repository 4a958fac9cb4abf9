"""Units, origins, the order of rows and columns, and labels change nothing but the obvious."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.data.cases import COCO, ERM, FUSION, LASSO, LINEAR, NETWORK, assert_same, over, study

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
