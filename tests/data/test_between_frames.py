"""A column keeps its meaning between frames: the first decides, and the others follow or are refused by name."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.data import Inputs, Source
from tests.data.cases import ERM, cases, study, with_value

GRADES = ["low", "mid", "high"]
DATA = study().assign(
    grade=lambda data: pd.Categorical.from_codes(data.household % 3, GRADES, ordered=True),
    seen=lambda data: pd.date_range("2020-01-30", periods=len(data), freq="7h", tz="Asia/Tokyo"),
    day=lambda data: pd.to_datetime(data.household % 4, unit="D"),
    wait=lambda data: pd.to_timedelta(data.household, unit="D"),
    dose=lambda data: pd.Categorical(data.household % 3 * 5, [10, 0, 5]),
)
FORMULA = (
    "y ~ x + k + g + flag + I(grade >= 'mid') + I(grade.cat.codes):x + I(g == 'b'):x + I(~flag):x + I(seen.dt.hour)"
    " + C(day) + wait.astype('int64') + dose"
)


def arrow(column, ordered):
    """An unordered dictionary lists its levels as it meets them, here from the last row."""
    values = pa.array(column) if ordered else pa.array(column.astype(str).tolist()[::-1]).dictionary_encode()[::-1]
    return pd.Series(values, column.index, pd.ArrowDtype(values.type))


SAME_MEANING = {
    "grades as text": lambda d: d.astype({"grade": str}),
    "grades in another order": lambda d: d.assign(grade=d.grade.cat.reorder_categories(GRADES[::-1])),
    "grades with another level": lambda d: d.assign(grade=d.grade.cat.set_categories(["none", *GRADES])),
    "text in a declared order": lambda d: d.assign(g=pd.Categorical(d.g, list("cba"), ordered=True)),
    "arrow dictionaries": lambda d: d.assign(grade=arrow(d.grade, False), g=arrow(d.g, False)),
    "polars": lambda d: pl.from_pandas(d.astype({"dose": int})).cast({"grade": pl.Enum(GRADES[::-1])}),
    "bytes": lambda d: d.assign(g=d.g.map(str.encode), grade=d.grade.astype(str).map(str.encode)),
    "numbers as categories": lambda d: d.astype({"k": "category", "flag": "category"}),
    "categories as numbers": lambda d: d.astype({"dose": float}),
    "booleans as numbers": lambda d: d.astype({"flag": "int8"}),
    "another time zone": lambda d: d.assign(seen=d.seen.dt.tz_convert("UTC")),
    "other units of time": lambda d: d.assign(wait=d.wait.dt.as_unit("ms"), day=d.day.dt.as_unit("ms")),
    "days as objects": lambda d: d.assign(day=d.day.dt.date),
    "arrow dates": lambda d: d.astype({"day": "date32[pyarrow]", "seen": "timestamp[ns, UTC][pyarrow]"}),
    "objects": lambda d: d.astype(object),
    "index levels": lambda d: d.set_index(["x", "grade", "seen"]),
}
OTHER_MEANING = {
    "an ungraded level": (lambda d: with_value(d, "grade", [3], "top"), "'grade' has the level 'top'"),
    "codes for labels": (lambda d: d.assign(grade=d.grade.cat.codes), "'grade' holds text in one table and numbers"),
    "labels for numbers": (lambda d: d.assign(k=d.g), "'k' holds labels"),
    "1 and 2 for booleans": (lambda d: d.assign(flag=d.flag + 1), "'flag' is true or false.*value 2"),
    "no time zone": (lambda d: d.assign(seen=d.seen.dt.tz_localize(None)), "'seen' is datetime64.*tz_localize"),
    "dates as text": (lambda d: d.astype({"day": str}), "'day' is datetime64.*text"),
    "days as numbers": (lambda d: d.assign(wait=d.wait.dt.days), "'wait' is timedelta64.*float64"),
}


def design(*frames, formula=FORMULA, family="gaussian"):
    sources = [Source(f"source {number}", frame) for number, frame in enumerate(frames)]
    return Inputs(sources, family, "drop", formula).design


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    fit, path = (
        ERM.fit(DATA, FORMULA.replace("I(grade.cat.codes):x", "grade:x")),
        tmp_path_factory.mktemp("fit") / "fit",
    )
    fit.save(path)
    return fit, cs.load(path)


@cases("convert", SAME_MEANING)
def test_later_sources_are_read_as_the_first(convert):
    expected = design(DATA)
    found = design(DATA, DATA[DATA.grade != "low"].astype({"grade": str}), convert(DATA))
    assert found.layout.names == expected.layout.names and not found.absent
    assert_allclose(found.parts[1].exog, expected.rows.exog[DATA.grade != "low"])
    assert_allclose(found.parts[2].exog, expected.rows.exog)


@pytest.mark.parametrize("name", ["grades as text", "grades in another order", "bytes", "another time zone"])
def test_dask_sources_are_read_as_the_first(name):
    first = dd.from_pandas(DATA.sort_values("grade", ignore_index=True), 2)
    second = dd.from_pandas(SAME_MEANING[name](DATA), 2)
    assert_allclose(design(first, second).rows.exog[len(DATA) :], design(DATA).rows.exog)


@cases("convert", SAME_MEANING)
def test_new_rows_are_read_as_in_training(results, convert):
    for fit in results:
        assert_allclose(fit.predict(convert(DATA[5:9])), results[0].predict(DATA)[5:9])


@cases("case", OTHER_MEANING)
def test_another_meaning_is_refused(results, case):
    with pytest.raises(cs.DataError, match=f"In the source 2 frame, {case[1]}"):
        design(DATA, DATA, case[0](DATA))
    with pytest.raises(cs.DataError, match=case[1]):
        results[1].predict(case[0](DATA))


def test_arrow_and_polars_declare_an_order_too():
    formula = "y ~ grade + I(grade >= 'mid'):x"
    expected = design(DATA, formula=formula)
    enum = pl.from_pandas(DATA[["y", "x", "grade"]].astype({"grade": str})).cast({"grade": pl.Enum(GRADES)})
    # Older versions of pyarrow cannot convert polars' unsigned codes.
    table = enum.to_arrow() if int(pa.__version__.split(".")[0]) > 22 else pa.table(DATA[["y", "x", "grade"]])
    for frame in (DATA.assign(grade=arrow(DATA.grade, True)), enum, table, DATA.set_index(["grade", "x"])):
        found = design(frame, formula=formula)
        assert found.layout.names == expected.layout.names
        assert_allclose(found.rows.exog, expected.rows.exog)


def test_the_first_source_decides_which_label_is_the_event():
    declared = pd.Series(pd.Categorical.from_codes(DATA.event.astype(int), ["well", "ill"]))
    for outcomes, classes in [
        ((declared, declared.astype(str), declared.astype(str).map(str.encode)), ("well", "ill")),
        ((declared.astype(str), declared.cat.as_ordered()), ("ill", "well")),
    ]:
        by_formula = design(*(DATA.assign(y=own) for own in outcomes), formula="y ~ x", family="binomial")
        sources = [Source(str(at), DATA[["x"]], own) for at, own in enumerate(outcomes)]
        for found in (by_formula, Inputs(sources, "binomial").design):
            assert found.layout.classes == classes
            assert all(np.array_equal(part.endog, declared == classes[1]) for part in found.parts)
    with pytest.raises(cs.DataError, match="'y' holds"):
        design(DATA.assign(y=DATA.event), DATA.assign(y=declared), formula="y ~ x", family="binomial")


def test_a_level_that_the_experiment_lacks_does_not_become_its_reference():
    assert design(DATA[DATA.g != "a"], DATA, formula="y ~ g").layout.names == ("Intercept", "g[T.c]", "g[T.a]")


def test_a_covariate_in_the_index_is_recorded_without_a_formula_too():
    sources = [Source("a", DATA[["x", "k"]], DATA.y), Source("b", DATA.set_index("k")[["x"]], DATA.y.to_numpy())]
    found = Inputs(sources).design
    assert not found.absent and np.array_equal(found.parts[0].exog, found.parts[1].exog)


def test_blank_bytes_are_missing():
    sas = with_value(with_value(DATA.assign(g=DATA.g.map(str.encode)), "g", [3], b""), "g", [4], b"  ")
    for dtype in (object, "category", "binary[pyarrow]"):
        assert_allclose(ERM.fit(sas.astype({"g": dtype}), "y ~ g").params, ERM.fit(DATA.drop([3, 4]), "y ~ g").params)
    assert ERM.fit(sas, "y ~ x", env=sas.g.to_numpy("S2")).nobs == len(DATA) - 2


def test_a_stata_number_with_one_value_label():
    file = io.BytesIO()
    DATA[["y", "site"]].assign(age=DATA.household.mask(DATA.flag, 99)).to_stata(
        file, value_labels={"age": {99: "refused"}}
    )
    read = pd.read_stata(io.BytesIO(file.getvalue()))
    for formula in ("y ~ age", "y ~ center(age)", "y ~ np.log(age)", "age ~ y"):
        with pytest.raises(cs.DataError, match="'age' holds numbers, with the labels 'refused'"):
            ERM.fit(read, formula)
    assert "C(age)[T.refused]" in ERM.fit(read, "y ~ C(age)").params


def test_case_tells_declared_levels_apart():
    genes = DATA.assign(g=DATA.g.map({"a": "B", "b": "b", "c": "c"}))
    declared, expected = genes.astype({"g": "category"}), ERM.fit(DATA, "y ~ g").params
    assert_allclose(ERM.fit(genes, "y ~ C(g)").params, expected)
    assert_allclose(ERM.fit(declared, "y ~ g", env="g", clusters=declared.g.cat.codes * 99 + DATA.k).params, expected)
    assert ERM.fit(declared, "g ~ x", family="multinomial").layout.classes == ("B", "b", "c")
    with pytest.raises(cs.DataError, match="'B' and 'b'.*category dtype"):
        ERM.fit(genes, "y ~ g")


def test_equally_many_columns_with_other_meanings_are_refused():
    with pytest.raises(cs.DataError, match=r"other columns.*get_dummies\(g\)\[a\]"):
        design(DATA[DATA.g != "a"], DATA[DATA.g != "c"], formula="y ~ 0 + pd.get_dummies(g)")


@pytest.mark.parametrize("formula", ["y ~ 0 + bs(x, df=4, include_intercept=True) + g", "y ~ 0 + C(x > 0) * g + k"])
def test_a_lacking_covariate_leaves_the_other_columns_as_they_are(formula):
    found = design(DATA, DATA.drop(columns="x"), DATA.assign(x=np.nan), formula=formula)
    expected = found.parts[0].exog * ["x" not in name for name in found.layout.names]
    assert found.absent[1] == found.absent[2] and all(np.array_equal(own.exog, expected) for own in found.parts[1:])
