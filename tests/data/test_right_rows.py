"""A term is evaluated on the right rows, and with the function that the user means."""

import pickle
from dataclasses import replace

import dask.dataframe as dd
import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from patsy import Treatment, bs  # noqa: F401  A script for statsmodels imports these.

import causalstats as cs
from causalstats.data import Inputs, Source
from tests.data.cases import ERM, study, with_value

DATA = study()
WIDER = study(1).assign(x=lambda data: 2 * data.x + 1)
LEARNING = ["center(x)", "scale(x)", "standardize(x)", "poly(x, 3)", "cr(x, df=4)", "bs(x, df=5)"]


def previous(values):
    return values.shift(1)


def design(formula, *frames, **side):
    sources = [Source(f"source {number}", frame, **side) for number, frame in enumerate(frames)]
    return Inputs(sources, "gaussian", "drop", formula, globals()).design


@pytest.mark.filterwarnings("ignore:Some field values extend")
@pytest.mark.parametrize("term", LEARNING)
def test_transforms_learn_from_the_first_source(term):
    gappy = with_value(DATA, "y", [DATA.x.argmax(), 7], np.nan)
    learned = formulaic.model_matrix(term.replace("df=5", "df=5, extrapolation='extend'"), gappy.dropna(), context={})
    found = design(f"y ~ {term}", gappy, WIDER, dd.from_pandas(WIDER, 2))
    other = learned.model_spec.get_model_matrix(WIDER)
    assert_allclose(found.rows.exog, np.vstack([learned, other, other]), atol=1e-9)
    assert_allclose(design(f"y ~ {term}", gappy, WIDER).rows.exog, np.vstack([learned, other]), atol=1e-9)


@pytest.mark.parametrize("term", LEARNING)
def test_transforms_learn_from_each_observation_that_is_counted(term):
    expected = design(f"y ~ {term}", DATA.loc[DATA.index.repeat(DATA.k)])
    assert_allclose(design(f"y ~ {term}", DATA, freq_weights="k").rows.expanded().exog, expected.rows.exog, atol=1e-9)


READS_OTHER_ROWS = {
    "x.shift(1)": lambda d: d.x.shift(1),
    "lag(x)": lambda d: d.x.shift(1),
    "x.shift(1, fill_value=0)": lambda d: d.x.shift(1, fill_value=0),
    "previous(z)": lambda d: d.z.shift(1),
    "y.shift(1)": lambda d: d.y.shift(1),
    "I(x.groupby(g).diff())": lambda d: d.x.groupby(d.g).diff(),
    "I(x.groupby(g).transform('mean'))": lambda d: d.x.groupby(d.g).transform("mean"),
    "I(x.groupby(level='household').shift())": lambda d: d.x.groupby(level="household").shift(),
    "I(z.groupby(g).rolling(2).sum().droplevel(0))": lambda d: d.z + d.z.groupby(d.g).shift(),
    "I(x > x.median())": lambda d: (1.0 * (d.x > d.x.median())).where(d.x.notna()),
    "previous(x)": lambda d: d.x.shift(1).where(d.x.notna()),
}


@pytest.mark.parametrize("term", READS_OTHER_ROWS)
def test_lags_and_group_means_are_taken_within_each_source_before_rows_are_dropped(term):
    frames = [
        with_value(with_value(own, "y", slice(1, None, 4), np.nan), "x", [8, 30], np.nan).set_index("household")
        for own in (DATA, WIDER, study(2))
    ]
    computed = [own.assign(term=READS_OTHER_ROWS[term](own)) for own in frames]
    found, expected = design(f"y ~ {term}", *frames, weights="k"), design("y ~ term", *computed, weights="k")
    assert found.samples.counts.tolist() == expected.samples.counts.tolist()
    assert_allclose(found.rows.exog, expected.rows.exog)


def test_a_lag_is_centred_on_the_rows_that_are_kept():
    gappy = with_value(DATA, "y", slice(1, None, 4), np.nan)
    lagged = gappy.assign(x=gappy.x.shift(1)).dropna().x
    assert_allclose(design("y ~ center(x.shift(1))", gappy).rows.exog[:, 1], lagged - lagged.mean())


def test_code_that_cannot_take_missing_values_does_not_get_them():
    def digits(values):
        return values.astype(int) % 10

    gappy = with_value(DATA, "k", [3], np.nan)
    found = cs.ERM.from_formula("y ~ digits(k) + k.astype(int)", gappy, "site").fit()
    assert_allclose(found.params, ERM.fit(DATA.drop(3), "y ~ I(k % 10) + k").params)


def test_only_the_filled_column_may_be_missing():
    gappy = with_value(with_value(DATA, "x", [3], np.nan), "z", [4], np.nan)
    assert design("y ~ I(x.fillna(0) * (z > 0))", gappy).index.equals(DATA.index.drop(4))


def test_an_infinite_value_in_a_dropped_row_is_no_error():
    assert design("y ~ np.log(k) + np.log(k + 0 * k.mean())", DATA, weights="k").nobs == np.count_nonzero(DATA.k)


def test_the_callers_function_comes_first_also_after_saving(tmp_path):
    def scale(values):
        return values / 10

    C = 3.0  # noqa: F841, N806
    results = cs.ERM.from_formula("y ~ scale(x) + C(g, Treatment('b'))", DATA.assign(scale=1), "site").fit()
    assert_allclose(results.params, ERM.fit(DATA, "y ~ I(x / 10) + C(g, Treatment('b'))").params)
    results.save(tmp_path / "fit")
    for copy in (cs.load(tmp_path / "fit"), pickle.loads(pickle.dumps(results))):
        with pytest.raises(cs.DataError, match="needs 'scale'"):
            copy.predict(DATA)
        assert_allclose(copy.predict(DATA, context={"scale": scale}), results.predict(DATA))
    built_in = ERM.fit(DATA, "y ~ scale(x)")
    assert_allclose(built_in.predict(DATA, context={"scale": scale}), built_in.predict(DATA))


def test_exp10_is_a_power_of_ten(tmp_path):
    ERM.fit(DATA, "y ~ exp10(w)").save(tmp_path / "fit")
    assert_allclose(cs.load(tmp_path / "fit").predict(DATA), ERM.fit(DATA, "y ~ I(10 ** w)").predict(DATA))


@pytest.mark.parametrize("term", ["x^2", "x ** 2", "(x)^2", "np.log(w)^2", "x*x", "(k + x^2)", "I(x^2)"])
def test_a_power_does_not_vanish(term):
    with pytest.raises(cs.DataError, match=r"\*\*"):
        design(f"y ~ x + {term}", DATA)


def test_a_power_of_a_sum_is_its_interactions():
    assert design("y ~ (x + k)^2", DATA).layout.names == ("Intercept", "x", "k", "x:k")


def test_a_term_that_reads_other_rows_cannot_weigh_counts():
    with pytest.raises(cs.DataError, match="freq_weights"):
        design("y ~ I(x - x.mean())", DATA, freq_weights="k")


def test_a_result_with_other_row_labels_is_refused():
    with pytest.raises(cs.DataError, match="index of 'I.x.groupby.* does not match"):
        design("y ~ I(x.groupby(g).rolling(2).sum())", DATA)


def test_a_formula_without_saved_types_keeps_the_meaning_that_it_was_saved_with():
    """Format 1 has neither ``dtypes`` nor ``replaced``; its exp10 was formulaic's, and blank bytes were a level."""
    data = DATA.assign(g=DATA.g.map({"a": b"a", "b": b"b", "c": b"c"}))
    encoder = design("y ~ exp10(w) + C(g)", data).layout.encoder
    old = replace(encoder, dtypes={}, replaced={}, levels={"C(g)": [b"", b"b"]}, functions=None)
    new = pd.DataFrame({"w": [2.0, 1.0], "g": [b"", b"b"]})
    assert old.encode(new, ["Intercept", "exp10(w)", "C(g)[T.b'b']"], {}).tolist() == [[1, 1024, 0], [1, 1, 1]]


def test_a_column_named_1_is_not_lost_to_the_intercept():
    with pytest.raises(cs.DataError, match="column named 1"):
        design("y ~ .", DATA[["y", "x", "k"]].set_axis(["y", 0, 1], axis=1))
