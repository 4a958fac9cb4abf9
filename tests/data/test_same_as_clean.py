"""However the data are stored, the result is that of the clean data."""

from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import causalstats as cs
from tests.data.cases import (
    ALL,
    COCO,
    COVARIATES,
    ENVIRONMENTS,
    ERM,
    FORMULA,
    FUSION,
    NETWORK,
    ROUTES,
    assert_same,
    cases,
    over,
    study,
    text,
    with_value,
)

DATA = study()


@cache
def clean(name):
    return next(estimator for estimator in ALL if estimator.name == name).fit(DATA)


EVERYDAY = {
    "duplicated index": lambda d: d.set_axis(np.arange(len(d))[::-1] // 7),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "narrow": lambda d: d.astype({"y": "float32", "x": "float32", "k": "uint8", "flag": "int8", "site": "uint8"}),
    "polars": pl.from_pandas,
    "unused categories": lambda d: d.astype(
        {"g": pd.CategoricalDtype(["_", "a", "b", "bb", "c"]), "site": pd.CategoricalDtype([-1, 0, 1, 2, 7])}
    ),
}
RARER = {
    "objects": lambda d: d.astype(object),
    "decimals": lambda d: d.assign(x=d.x.map(Decimal), site=d.site.map(Decimal)),
    "sparse": lambda d: d.astype({"k": pd.SparseDtype(float, 0)}),
    "polars categorical": lambda d: pl.from_pandas(d).cast({"g": pl.Categorical}),
    "pyarrow": lambda d: pl.from_pandas(d).to_arrow(),
    "dict": lambda d: d.to_dict("list"),
    "records": lambda d: d.to_records(),
    "environment in the index": lambda d: d.set_index(["site", "household"]),
    "reversed columns": lambda d: d.iloc[:, ::-1],
    "unused columns": lambda d: d.assign(blank=np.nan, notes="1,5", infinite=np.inf),
}


@over(ALL)
@cases("convert", EVERYDAY)
def test_storage(estimator, convert):
    assert_same(estimator.fit(DATA, convert=convert), clean(estimator.name))


@over(ROUTES)
@cases("convert", RARER)
def test_rarer_storage(estimator, convert):
    assert_same(estimator.fit(DATA, convert=convert), clean(estimator.name))


@over(ROUTES)
@cases("convert", EVERYDAY)
def test_storage_without_a_formula(estimator, convert):
    def exog(own):
        return convert(own.reset_index(drop=True))[COVARIATES]

    found = estimator.fit_arrays(DATA, lambda own: own.y.to_numpy(), exog, **_plain_env(estimator))
    assert_same(found, estimator.fit_arrays(DATA, exog=lambda own: own[COVARIATES].to_numpy(float)))


def _plain_env(estimator):
    return {} if estimator.fusion else {"env": DATA.site.tolist()}


@over(ALL)
def test_missing_values_drop_the_row_everywhere(estimator):
    holes = {"y": [0, 100], "x": [1, 300], "g": [2], "flag": [301], "w": [302], "household": [3, 303]}
    gappy = DATA.set_axis(np.arange(len(DATA)) // 2).convert_dtypes()
    for name, rows in holes.items():
        gappy.iloc[rows, gappy.columns.get_loc(name)] = pd.NA
    lost = DATA.iloc[np.concatenate(list(holes.values()))]
    extras = {"weights": "w", "clusters": "household"}
    found = estimator.fit(gappy, **extras)
    assert_same(found, estimator.fit(DATA.drop(lost.index), **extras))
    places = lost.trial.map({True: "interventional", False: "observational"}) if estimator.fusion else lost.site
    assert "9 rows were dropped" in text(found)
    for place, count in places.value_counts().items():
        assert f"{count} in {place}" in text(found)


@over([*ENVIRONMENTS, NETWORK])
@pytest.mark.parametrize("blank", [None, " "])
def test_a_missing_environment_drops_the_row(estimator, blank):
    found = estimator.fit(with_value(DATA.astype({"site": str}), "site", [5, 200], blank))
    assert_same(found, estimator.fit(DATA.drop([5, 200])))
    assert "2 with no environment" in text(found)


@over(ALL)
def test_a_transform_learns_only_from_the_rows_that_are_kept(estimator):
    formula, gappy = "y ~ center(np.log(x + 2.0001)) + scale(k) + z", with_value(DATA, "z", [7], np.nan)
    assert_same(estimator.fit(gappy, formula), estimator.fit(gappy[gappy.x > -2.0001].dropna(), formula))


@over(ROUTES)
@pytest.mark.parametrize("name", ["y", "x", "w", "household"])
def test_arrays_raise_on_missing_values_unless_asked_to_drop(estimator, name):
    gappy, extras = with_value(DATA, name, [4], np.nan), {"weights": lambda d: d.w, "clusters": lambda d: d.household}
    with pytest.raises(cs.DataError, match=f"'{name}'.*missing='drop'"):
        estimator.fit_arrays(gappy, **extras)
    assert_same(estimator.fit_arrays(gappy, missing="drop", **extras), estimator.fit_arrays(DATA.drop(4), **extras))


@over([COCO, FUSION])
def test_groups_given_to_fit_are_trimmed_with_the_rows(estimator):
    gappy = with_value(with_value(DATA, "x", [3], np.nan), "household", [9], np.nan)
    groups = pd.concat([gappy.household[gappy.trial], gappy.household[~gappy.trial]])
    found = estimator.run(estimator.model(gappy), cov_kwds={"groups": groups})
    assert_same(found, estimator.fit(DATA.drop([3, 9]), clusters="household"))


def test_an_expression_may_deal_with_missing_values_itself():
    gappy = with_value(DATA, "x", slice(0, None, 9), np.nan)
    expected = smf.ols("y ~ a + b", gappy.assign(a=gappy.x.fillna(0), b=gappy.x.isna())).fit()
    assert_allclose(ERM.fit(gappy, "y ~ x.fillna(0) + x.isna()").params, expected.params.iloc[[0, 2, 1]])


@over(ALL)
def test_series_and_one_column_frames_align_by_index(estimator):
    def shuffled(name):
        return lambda own: own[[name]].sample(frac=1, random_state=len(name))

    env = {} if estimator.fusion else {"env": DATA.site.iloc[::-1]}
    found = estimator.fit_arrays(DATA, shuffled("y"), weights=shuffled("w"), clusters=shuffled("household"), **env)
    assert_same(found, estimator.fit_arrays(DATA, weights=lambda d: d.w.to_numpy(), clusters=lambda d: d.household))


def test_two_sources_are_matched_by_column_name_and_level():
    trial, registry = DATA[DATA.trial], DATA[~DATA.trial]
    found = cs.MatrixWeighted((trial.y, trial[COVARIATES]), (registry.y, registry[COVARIATES[::-1]])).fit()
    assert_same(found, FUSION.fit_arrays(DATA))
    other = registry.iloc[:, ::-1].astype({"flag": int, "k": "Int64", "g": "category"})
    assert_same(cs.MatrixWeighted.from_formula(FORMULA, trial, other).fit(), clean("fusion"))


SITES = DATA.site.to_numpy()
LABELS = {
    "text": np.array(["zürich", "東京", "Aachen"])[SITES],
    "floats": np.where(DATA.flag, SITES * 0.1, (SITES / 10).astype("float32")),
    "timestamps": pd.date_range("2020", periods=3, tz="Europe/Paris")[SITES],
    "dates": pd.date_range("2020", periods=3).date[SITES],
    "periods": pd.period_range("2020", periods=3, freq="M")[SITES],
    "intervals": pd.cut(SITES, 3),
    "large integers": SITES + 2**60,
    "pairs": list(zip(SITES, SITES > 0, strict=True)),
}


@over([COCO, NETWORK])
@cases("labels", LABELS)
def test_environment_labels(estimator, labels, tmp_path):
    found = estimator.fit(DATA, env=labels)
    assert_same(found, clean(estimator.name))
    found.save(tmp_path / "fit")
    assert cs.load(tmp_path / "fit").samples.labels == found.samples.labels


@over(ROUTES)
@pytest.mark.parametrize("name", ["my x", "größe", "年齢", "µg", "x.1", "a:b", "C", "np", "it's"])
def test_column_names(estimator, name):
    renamed, expected = DATA.rename(columns={"x": name}), estimator.fit(DATA, "y ~ x + center(np.abs(x)) + C(g)")
    quoted = f"Q({name!r})" if "'" in name else f"`{name}`"
    found = estimator.fit(renamed, f"y ~ {quoted} + center(np.abs(Q({name!r}))) + C(g)")
    assert_same(found, expected)
    assert_allclose(found.predict(renamed.head()), expected.predict(DATA.head()), rtol=1e-5)


EVENTS = {
    "booleans": (lambda event: event == 1, "True"),
    "nullable booleans": (lambda event: event.astype("boolean"), "True"),
    "labels": (lambda event: event.map({0: "alive", 1: "dead"}), "dead"),
    "declared order": (lambda event: pd.Categorical.from_codes(event.astype(int), ["well", "ill", "unused"]), "ill"),
}


@over([*ENVIRONMENTS[:3], FUSION, NETWORK])
@cases("coding", EVENTS)
def test_binary_outcomes_name_the_event(estimator, coding):
    found = estimator.fit(DATA.assign(event=coding[0](DATA.event)), "event ~ x", family="binomial")
    assert_same(found, estimator.fit(DATA, "event ~ x", family="binomial"))
    assert f"event = {coding[1]}" in text(found)


def test_a_dot_leaves_out_the_environment_and_the_weights():
    found = ERM.fit(DATA[["y", "x", "g", "site", "w"]], "y ~ .", env=DATA.site, weights="w")
    assert found.params.index.tolist() == ["Intercept", "x", "g[T.b]", "g[T.c]"]


@over(ALL)
def test_the_callers_data_are_not_changed(estimator):
    data = with_value(DATA, "x", [3], np.nan)
    before, matrix = data.copy(), DATA[COVARIATES].to_numpy(float)
    matrix.flags.writeable = False
    estimator.fit(data, weights="w", clusters="household")
    estimator.fit_arrays(DATA, exog=lambda own: matrix if own is DATA else matrix[own.index])
    pd.testing.assert_frame_equal(data, before)


def test_neither_predict_nor_the_formulas_code_changes_the_frame():
    def halved(values):
        values /= 2
        return values

    data = DATA.set_axis(DATA.index + 7)
    before, column = data.copy(), data["x"]
    results = cs.ERM.from_formula("y ~ halved(x):k + x", data, "site").fit()
    assert_allclose(results.predict(data), ERM.fit(DATA, "y ~ I(x / 2):k + x").predict())
    pd.testing.assert_frame_equal(data, before)
    assert column.index.equals(before.index) and data["x"].index.equals(before.index)


def test_no_way_of_reading_changes_the_frame():
    """Before pandas 3, a frame's columns and their names and indexes are shared with whoever takes them."""
    data = DATA.assign(n=DATA.k + 1, rest=3.0, row=np.arange(len(DATA))).set_index("row", drop=False)
    for frame in (data, data.reset_index(drop=True)):
        before, unnamed = frame.copy(), frame.site.rename(None)
        for formula, family in [("Surv(w, event) ~ x", "survival"), ("n + rest ~ x", "binomial"), ("k ~ x", "ordinal")]:
            keywords = {"family": family, "subset": frame.k < 8, "clusters": frame[["household", "g"]]}
            cs.ERM.from_formula(formula, frame, unnamed, **keywords).fit().predict(frame)
        results = cs.AnchorRegression(frame.y, frame[["x"]], unnamed, anchors=frame[["g", "w"]]).fit()
        results.predict(frame, offset=frame.w)
        pd.testing.assert_frame_equal(frame, before)
        assert unnamed.name is None and frame["x"].name == "x" and frame["x"].index.equals(before.index)


def test_later_edits_to_the_frame_do_not_reach_the_model():
    data = DATA.copy()
    model = cs.ERM.from_formula(FORMULA, data, "site")
    data.loc[:, "y"] = 0.0
    assert_allclose(model.fit(cov_kwds={"groups": "household"}).params, clean("ERM").params)
