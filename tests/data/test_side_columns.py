"""Frequencies, offsets, the rows' labels and the environments' own term, as the estimators receive them."""

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.data import Inputs, Source
from tests.data.cases import study, with_value

DATA = study().assign(n=lambda data: data.household % 4, name=lambda data: data.site.map({0: "b", 1: "c", 2: "a"}))
DATA.index = DATA.index * 2 + 5
ROUTES = pytest.mark.parametrize("convert", [lambda d: d, lambda d: dd.from_pandas(d, 3)], ids=["pandas", "dask"])


def design(data=DATA, formula="y ~ x + g", family="gaussian", absorb=False, env="site", **extras):
    return Inputs([Source("data", data, env=env, **extras)], family, "drop", formula, absorb=absorb).design


@ROUTES
def test_counts_have_the_summaries_of_their_rows(convert):
    gappy = with_value(DATA, "x", slice(9), np.nan)
    counted = design(convert(gappy), freq_weights="n", weights="w")
    expanded = design(gappy.loc[gappy.index.repeat(gappy.n)].assign(w=lambda data: data.w * 1e9), weights="w")
    for read in (lambda own: own.samples.counts, lambda own: own.samples.dropped, lambda own: own.moments.count):
        assert read(counted).tolist() == read(expanded).tolist()
    assert_allclose(counted.grams, expanded.grams, atol=1e-9)
    assert counted.rows.weights_at().sum() == pytest.approx(counted.nobs)
    assert counted.rows.squared_weights_at().sum() == pytest.approx(np.sum(expanded.rows.weights**2))
    assert_allclose(counted.rows.expanded().exog, expanded.rows.exog)


@ROUTES
def test_the_offset_leaves_a_gaussian_outcome_and_rows_keep_their_labels(convert):
    found, kept = design(convert(with_value(DATA, "z", [3], np.nan)), offset="z"), DATA.drop(DATA.index[3])
    assert found.rows.offset is None and found.index.equals(kept.index)
    assert_allclose(found.rows.endog, kept.y - kept.z)
    assert_allclose(found.offset, kept.z)
    assert_allclose(found.layout.offset_of(DATA[:3]), DATA.z[:3])


def test_only_a_column_itself_is_remembered_for_new_rows():
    found = design(formula="k ~ x", family="poisson", exposure=DATA.w, offset=np.sqrt(DATA.w), env=DATA.site // 2)
    assert_allclose(found.rows.offset, np.log(DATA.w) + np.sqrt(DATA.w))
    assert found.layout.offsets == {"offset": None, "exposure": "w"} and found.layout.environment is None
    assert_allclose(found.layout.offset_of(DATA, offset=1), np.log(DATA.w) + 1)
    with pytest.raises(cs.DataError, match="pass offset="):
        found.layout.offset_of(DATA)


@pytest.mark.parametrize(
    ("role", "value", "message"),
    [("freq_weights", 0.5, "count rows"), ("freq_weights", -1, "negative"), ("exposure", 0, "above 0")],
)
def test_bad_values(role, value, message):
    with pytest.raises(cs.DataError, match=f"{role} 'v'.*{message}"):
        design(with_value(DATA.assign(v=1.0), "v", [7], value), "k ~ x", "poisson", **{role: "v"})


def test_new_rows_find_their_environments():
    found = design()
    new, labels = pd.DataFrame({"site": [2.0, None, 7.0, 0.0], "x": 0, "g": "a"}), found.samples.labels
    for frame in (new, new.set_index("site"), new.astype({"site": "category"})):
        assert found.layout.samples_of(frame, labels).tolist() == [2, -1, -1, 0]
    assert found.layout.samples_of(new[["x", "g"]], labels).tolist() == [-1] * 4
    assert found.layout.samples_of(new, labels, env=[1, 1, 0, 9]).tolist() == [1, 1, 0, -1]
    with pytest.raises(cs.DataError, match="numbers in one table and text in another"):
        found.layout.samples_of(new.assign(site="2"), labels)


@ROUTES
@pytest.mark.parametrize(
    ("env", "term", "others"),
    [
        ("site", "C(site)", "g * x"),
        ("name", "name", "g"),
        ("name", "C(name, Treatment('b'))", "x"),
        ("name", "C(name, Sum, levels=['c', 'a', 'b'])", "x"),
        ("site", "C(site, contr.helmert)", "x"),
        ("site", "C(site)", "g - 1"),
        ("site", "C(site)", "x + C(site):x"),
    ],
)
def test_the_environments_own_term_is_not_built(convert, env, term, others):
    found = design(convert(DATA), f"y ~ {term} + {others}", absorb=True, env=env)
    layout, whole = found.layout, formulaic.model_matrix(f"{term} + {others}", DATA)
    assert layout.absorbed_term == term and layout.positions([term, env], "exogenous") == []
    assert sorted([*layout.names, *layout.absorbed]) == sorted(whole.columns)
    assert_allclose(found.rows.exog, whole[list(layout.names)])
    levels = np.array([1.5, -2.0, 0.25])
    constant, *coefficients = layout.absorbed_contrasts(found.samples.labels) @ levels
    assert_allclose(constant + whole[list(layout.absorbed)] @ coefficients, levels[found.rows.sample])
    if ":" not in others:
        for new in (DATA.assign(**{env: 9}), DATA.drop(columns=env)):
            assert_allclose(layout.encode(new)[0], found.rows.exog)


@pytest.mark.parametrize("term", ["site", "C(site > 0)", "C(site):x", "C(site, [[-1], [0], [1]])", "0 + g + C(site)"])
def test_other_terms_of_the_environment_are_built(term):
    assert not design(formula=f"y ~ {term}", absorb=True).layout.absorbed


@ROUTES
def test_thousands_of_environments_need_no_columns(convert):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(9000, 2)), columns=["y", "x"])
    found = design(convert(data.assign(site=data.index % 3000)), "y ~ x + C(site)", absorb=True)
    assert found.layout.names == ("Intercept", "x") and len(found.layout.absorbed) == 2999
    assert found.layout.absorbed_contrasts(found.samples.labels).nnz < 6000
