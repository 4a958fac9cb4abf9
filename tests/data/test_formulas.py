"""Formulas mean what they mean in formulaic, and predictions reuse the training encoding."""

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.data import Inputs, Source
from tests.data.cases import ALL, COVARIATES, ERM, ROUTES, over, study, with_value

DATA = study().assign(h=lambda data: np.where(data.household % 2, "odd", "even"))


@pytest.mark.parametrize(
    "terms",
    [
        "x + flag",
        "0 + g + h",
        "g * h * x",
        "g:h",
        "x:g + k:g:h",
        "0 + x:g + 2.5:k",
        "(x + k + g) ** 2",
        "g / x",
        "C(site) + C(flag)",
        "C(g, Treatment('b')) * x",
        "C(g, Sum):C(h, contr.helmert) + C(site, contr.poly)",
        "0 + C(g, contr.sum)",
        "C(g, contr.diff) + C(h, contr.SAS)",
        "C(g, levels=['c', 'a', 'b'])",
        "C(g, {'first': [1, 0, -1], 'second': [0, 1, -1]})",
        "bs(x, df=5) * h + cr(z, df=4)",
        "bs(x, df=5, include_intercept=True)",
        "0 + bs(x, df=5, include_intercept=True)",
        "poly(x, 3):g + scale(z) + center(k)",
        "I(x > 0) + {k ** 2} + I(g == 'a') + I(flag & (x > 1))",
        "g.map({'a': 1.0, 'b': 4.0, 'c': 9.0}) + C(g + h)",
    ],
)
def test_the_matrix_is_formulaics(terms):
    expected = formulaic.model_matrix(terms, DATA)
    design = Inputs([Source("data", DATA, env="site")], formula=f"y ~ {terms}").design
    assert list(design.layout.names) == expected.columns.tolist()
    assert_allclose(design.rows.exog, expected.to_numpy(float), atol=1e-12)
    assert_allclose(design.layout.encode(DATA.iloc[[200]])[0], expected.iloc[[200]].to_numpy(float), atol=1e-12)


def test_booleans_and_small_integers_do_arithmetic_as_numbers():
    formula, data = "y ~ I(flag + trial) + I(k ** 4) + np.exp(flag)", DATA.astype({"k": "uint8"})
    assert_allclose(ERM.fit(data, formula).params, ERM.fit(DATA.astype({"flag": float, "k": float}), formula).params)


def test_the_callers_variables_and_functions_are_in_scope():
    scale = 3.0

    def squash(values):
        return np.tanh(values / scale)

    results = cs.ERM.from_formula("y ~ squash(x) + I(k / scale)", DATA, "site").fit()
    expected = ERM.fit(DATA.assign(x=squash(DATA.x), k=DATA.k / scale), "y ~ x + k")
    assert_allclose(results.predict(DATA.head()), expected.predict()[:5])


@over(ALL)
def test_predict_goes_by_name_and_keeps_missing_rows_in_place(estimator):
    results = estimator.fit(DATA, "y ~ center(x) + np.sqrt(k) + g + C(flag) + z")
    whole = results.predict(DATA)
    new = DATA[DATA.g == "c"].head(6).iloc[::-1, ::-1].drop(columns="y")
    # A missing value matters only in a term that the fit kept.
    params = results.params if estimator.predictor is None else pd.Series(1, results.layout.names)
    x, g, k = (params.filter(like=term).any() for term in ("center(x)", "g[", "sqrt(k)"))
    expected = whole[new.index].mask([x, False, g, False, k, False])
    new = with_value(with_value(with_value(new, "x", [0], None), "g", [2], None), "k", [4], -1.0)
    for frame in (new, new.convert_dtypes(), new.astype({"g": "category", "flag": int}), pl.from_pandas(new)):
        assert_allclose(results.predict(frame), expected, rtol=1e-5)
    assert results.predict(new.set_axis(list("aabbcc"))).index.tolist() == list("aabbcc")
    for row in (DATA.iloc[7], DATA.iloc[7].to_dict(), [DATA.iloc[7].to_dict()]):
        assert_allclose(results.predict(row), whole[7], rtol=1e-5)


@over(ROUTES)
def test_predict_without_a_formula(estimator):
    results = estimator.fit_arrays(DATA)
    expected = results.predict(DATA[COVARIATES].to_numpy(float)[:3]) * [1, np.nan, 1]
    assert_allclose(results.predict(with_value(DATA.iloc[:3, ::-1], "x", [1], np.nan)), expected, rtol=1e-5)
    with pytest.raises(cs.DataError, match="no column 'x'"):
        results.predict(DATA.drop(columns="x"))


@over(ROUTES)
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("g", "d", "'g' has the level 'd'.*knows 'a', 'b', 'c'"),
        ("g", "A", "level 'A'"),
        ("k", 99, r"'C\(k\)' has the level 99"),
        ("x", np.inf, "'x' has 1 infinite"),
        ("x", "1,5", "'x' holds"),
    ],
)
def test_predict_refuses(estimator, name, value, message):
    results = estimator.fit(DATA, "y ~ x + g + C(k)")
    with pytest.raises(cs.DataError, match=message):
        results.predict(with_value(DATA.head(), name, [2], value))


def test_a_level_is_the_same_however_its_number_is_stored():
    data = DATA.assign(dose=DATA.site / 10 + 0.1)
    results = ERM.fit(data.astype({"dose": "float32"}), "y ~ C(dose)")
    assert results.params.index[1:].tolist() == ["C(dose)[T.0.2]", "C(dose)[T.0.3]"]
    assert_allclose(results.predict(data), data.groupby("site").y.transform("mean"))


@pytest.mark.parametrize("term", ["I(x - x.mean())", "demean(x)", "I(x / len(x))", "pd.cut(x, 3)", "pd.qcut(x, 3)"])
def test_a_term_that_reads_other_rows_fits_but_does_not_predict(term):
    def demean(values):
        return values - values.mean()

    results = cs.ERM.from_formula(f"y ~ {term}", DATA, "site").fit()
    with pytest.raises(cs.DataError, match="depends on the other rows.*center"):
        results.predict(DATA.head())


def test_a_quoted_name_twice_in_a_transform_is_remembered():
    data = pd.DataFrame({"y": DATA.y, "a b": DATA.x, "site": DATA.site})
    results = ERM.fit(data, "y ~ center(Q('a b') * Q('a b'))")
    assert_allclose(results.predict(data.head()), results.predict()[:5])
