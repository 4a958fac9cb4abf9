"""subset=, two-way clusters as input, and predictions that read only the columns in use."""

import dask.dataframe as dd
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import causalstats as cs
from tests.data.cases import COCO, COVARIATES, ERM, FUSION, assert_same, cases, over, study, text, with_value

DATA = study().assign(adult=lambda own: own.k > 0).set_axis(np.arange(360)[::-1] + 1000)
ADULTS = DATA[DATA.adult]


@cases(
    "subset",
    {
        "name": "adult",
        "condition": DATA.adult,
        "shuffled": DATA.adult.sample(frac=1, random_state=0),
        "list": DATA.adult.tolist(),
        "0 and 1": DATA.adult.to_numpy(int),
        "missing for false": DATA.adult.astype("boolean").where(DATA.adult),
        "labels": ADULTS.index,
        "list of labels": ADULTS.index.tolist(),
    },
)
def test_a_subset_is_the_frame_of_those_rows(subset):
    formula = "y ~ center(x) + g + I(z - z.mean())"
    found = ERM.fit(DATA, formula, subset=subset, weights=DATA.w.to_numpy(), env=DATA.site)
    assert_same(found, ERM.fit(ADULTS, formula, weights="w"))
    assert found.resid.index.equals(ADULTS.index) and "dropped" not in text(found)


@over([COCO, FUSION])
@cases("convert", {"pandas": lambda own: own, "polars": pl.from_pandas, "dask": lambda own: dd.from_pandas(own, 3)})
def test_a_subset_by_name_is_no_covariate(estimator, convert):
    names = ["y", "x", "z", "site", "trial"]
    found = estimator.fit(DATA[[*names, "adult"]], "y ~ . - trial", convert=convert, subset="adult")
    assert_same(found, estimator.fit(ADULTS[names], "y ~ . - trial"))


def test_a_subset_of_arrays_and_of_one_source():
    endog, exog, chosen = DATA[["w", "event"]].to_numpy(), DATA[["x"]].to_numpy(), DATA.adult.to_numpy()
    model = cs.ERM(endog, exog, DATA.site.to_numpy(), family="survival", subset=chosen)
    expected = cs.ERM(endog[chosen], exog[chosen], ADULTS.site, family="survival", clusters=ADULTS.household).fit()
    for groups in (DATA.household.to_numpy(), ADULTS.household.to_numpy()):
        assert_same(model.fit(cov_kwds={"groups": groups}), expected)
    trial, registry = DATA[DATA.trial], DATA[~DATA.trial]
    found = cs.MatrixWeighted.from_formula("y ~ flag + x", trial, registry, subset=[trial.k > 0, None]).fit()
    expected = cs.MatrixWeighted.from_formula("y ~ flag + x", trial[trial.adult], registry).fit()
    assert_same(found.average_effect("flag", by="g"), expected.average_effect("flag", by="g"))


@pytest.mark.parametrize(
    ("subset", "message"),
    [
        ("k", "'k' has the value"),
        ("k > 0", "no column 'k > 0'"),
        ([1000, 7], "labels that the data frame's index lacks"),
        (DATA.k < 0, "chooses no row"),
        ([True, False], "lengths must agree"),
    ],
)
def test_bad_subsets(subset, message):
    with pytest.raises(cs.DataError, match=message):
        ERM.fit(DATA, subset=subset)


def test_ways_to_give_two_kinds_of_cluster():
    data, both = with_value(DATA, "k", [5], np.nan), ["household", "k"]
    expected = ERM.fit(data.dropna(), "y ~ x", clusters=both)
    assert expected.samples.two_way
    for given in (both, tuple(both), data[both], data[both].to_numpy(), [data.household, data.k]):
        assert_same(ERM.fit(data, "y ~ x", clusters=given), expected)
    assert_same(ERM.model(data, "y ~ x", clusters="g").fit(cov_kwds={"groups": data[both].to_numpy()}), expected)
    assert_same(ERM.fit(data, "y ~ x", convert=lambda own: dd.from_pandas(own, 3), clusters=both), expected)
    assert not ERM.model(data, "y ~ x", clusters=both).fit(cov_kwds={"groups": "g"}).samples.two_way
    assert not ERM.fit(DATA, "y ~ x", clusters=list(zip(DATA.g, DATA.k, strict=True))).samples.two_way
    assert [FUSION.fit(data, "y ~ x", clusters=own).samples.two_way for own in (both, tuple(both))] == [True, False]
    with pytest.raises(cs.DataError, match="one column or two"):
        ERM.fit(DATA, clusters=[*both, "g"])


@pytest.mark.parametrize("terms", ["x + k + g + flag + z", "x + k + g + flag + scale(z)", None])
def test_predict_reads_no_excluded_column(terms, tmp_path):
    results = COCO.fit_arrays(DATA) if terms is None else COCO.fit(DATA, f"y ~ {terms}")
    results.save(tmp_path / "fit.json")
    assert len(results.excluded) == 1
    for own in (results, cs.load(tmp_path / "fit.json")):
        for new in (DATA.drop(columns="z"), DATA.assign(z=np.nan), DATA.assign(z="unknown")):
            assert_allclose(own.predict(new), results.predict())
    if terms is None:
        assert_allclose(results.predict(DATA[COVARIATES].assign(z=np.nan).to_numpy(float)), results.predict())
    assert_allclose(results.get_prediction(DATA.drop(columns="z")).se_mean, results.get_prediction(DATA).se_mean)


def test_a_small_array_may_be_reused_after_the_fit():
    endog, exog = DATA.y.to_numpy(copy=True), DATA[COVARIATES].to_numpy(float)
    results, expected = (cs.ERM(own, exog, DATA.site).fit() for own in (endog, endog.copy()))
    endog[:] = endog[::-1]
    assert results.invariance_test.statistic == expected.invariance_test.statistic
