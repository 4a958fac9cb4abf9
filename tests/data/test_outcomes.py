"""Outcomes of two columns, and ordered ones, in every form that they come in."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import causalstats as cs
from benchmarks.scenarios import grouped
from tests.data.cases import COCO, ERM, FUSION, assert_same, cases, over, study, text, with_value

GRADES = ["poor", "fair", "good", "unheard of"]


def outcomes():
    data, rng = study(), np.random.default_rng(1)
    rank, n = np.digitize(data.x + rng.logistic(size=len(data)), [0, 2]), rng.integers(1, 12, len(data))
    cases = rng.binomial(n, 1 / (1 + np.exp(1 - 0.3 * data.x)))
    return data.assign(
        days=np.ceil(rng.exponential(100 * np.exp(-0.3 * data.x))),
        status=rng.integers(1, 3, len(data)),
        died=lambda own: own.status == 2,
        rank=rank,
        grade=pd.Categorical.from_codes(rank, GRADES, ordered=True),
        n=n,
        cases=cases,
        controls=n - cases,
    )


DATA = outcomes()


@cases(
    "left",
    {
        "condition": "Surv(days, status == 2)",
        "keywords": "Surv(event=status - 1, time=`days`, type='right')",
        "quoted": "Surv(Q('days at risk') * 1, died)",
    },
)
def test_ways_to_write_a_time_to_an_event(left):
    data = with_value(DATA, "days", [3], np.nan).assign(**{"days at risk": lambda own: own.days})
    expected = ERM.fit(DATA.drop(3), "Surv(days, died) ~ x", family="survival")
    assert_same(ERM.fit(data, f"{left} ~ 0 + x", family="survival"), expected)


@pytest.mark.parametrize("left", ["Surv(os.time, os.status == 2)", "Surv(`os.time` / 7, Q('os.status') - 1)"])
def test_a_dot_leaves_out_the_outcomes_columns_whatever_their_names(left):
    data = DATA[["days", "status", "x", "site"]].rename(columns={"days": "os.time", "status": "os.status"})
    assert ERM.fit(data, f"{left} ~ .", family="survival").params.index.tolist() == ["Intercept", "x"]


def test_the_unit_of_time_moves_only_the_level_and_a_time_alone_is_uncensored():
    years = ERM.fit(DATA, "Surv(days / 365) ~ x", family="survival")
    days = ERM.fit(DATA, "Surv(days, const) ~ x", family="survival")
    assert_allclose(years.params - days.params, [np.log(365), 0], atol=1e-7)


@over([COCO, FUSION])
@cases(
    "convert",
    {
        "frame": lambda both: both,
        "matrix": lambda both: both.to_numpy(float),
        "polars": pl.from_pandas,
        "shuffled": lambda both: both.sample(frac=1, random_state=0),
        "tuple": lambda both: (both.iloc[:, 0], both.iloc[:, 1]),
    },
)
def test_two_columns_without_a_formula(estimator, convert):
    for family, left, both in [
        ("survival", "Surv(days, died)", ["days", "died"]),
        ("binomial", "cases + controls", ["cases", "controls"]),
    ]:
        expected, names = estimator.fit(DATA, f"{left} ~ x + k", family=family), ["x", "k", "const"]
        given = names[: 2 if family == "survival" else 3]  # A family that needs the constant gets it.
        found = estimator.fit_arrays(
            DATA, lambda own, at=both: convert(own[at]), lambda own, at=given: own[at], family=family
        )
        assert found.params.index.tolist() == names
        assert_allclose(found.params, expected.params[["x", "k", "Intercept"]], rtol=1e-6)
        assert_allclose(found.predict(DATA[given]), expected.predict(DATA), rtol=1e-6)


def test_an_added_constant_is_supplied_after_loading(tmp_path):
    results = cs.ERM(DATA["rank"].to_numpy(), DATA[["x", "k"]].to_numpy(), DATA.site, family="ordinal").fit()
    results.save(tmp_path / "fit.json")
    assert_allclose(cs.load(tmp_path / "fit.json").predict(DATA[["x", "k"]].to_numpy()), results.predict())


@over([ERM, FUSION])
def test_an_ordinal_outcome_follows_its_declared_order(estimator):
    expected, enum = estimator.fit(DATA, "I(rank * 10) ~ x", family="ordinal"), pl.col("grade").cast(pl.String)
    for convert in (
        lambda own: own,
        lambda own: pl.from_pandas(own).with_columns(enum.cast(pl.Enum(GRADES))),
        lambda own: dd.from_pandas(own.sort_values("rank", ignore_index=True), npartitions=3),
    ):
        found = estimator.fit(DATA, "grade ~ 0 + x", convert=convert, family="ordinal")
        assert found.layout.classes == ("poor", "fair", "good")
        assert_same(found, expected, rtol=1e-6)


@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog"])
@pytest.mark.parametrize("left", ["cases + controls", "cbind(cases, n - cases)"])
def test_a_grouped_binomial_is_statsmodels(link, left):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    data = DATA.assign(**{name: DATA[name].mask(DATA.index == 5, 0) for name in ("cases", "controls", "n")})
    found = ERM.fit(data, f"{left} ~ x + k", family=family, offset="w")
    expected = sm.GLM.from_formula("cases + controls ~ x + k", DATA.drop(5), family=family, offset=DATA.w.drop(5))
    expected = expected.fit(tol=1e-12)
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-6)
    assert found.samples.groups.sum() == len(DATA) - 1 and found.samples.dropped.sum() == 1


def written_out(table):
    rows = table.loc[table.index.repeat(table.cases + table.controls)]
    return rows.assign(y=rows.groupby(level=0).cumcount().to_numpy() < rows.cases.to_numpy(), group=rows.index)


def centres(spread, seed=0, count=12, groups=10):
    rng, centre = np.random.default_rng(seed), np.repeat(np.arange(count), groups)
    treat = np.arange(len(centre)) % 2
    eta = 0.5 * treat + rng.normal(-0.5, 0.5, count)[centre] + rng.normal(0, spread, len(centre))
    cases = rng.binomial(40, 1 / (1 + np.exp(-eta)))
    return pd.DataFrame({"cases": cases, "controls": 40 - cases, "treat": treat, "centre": centre})


@pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning")
@pytest.mark.parametrize(("spread", "groups", "clusters"), [(0, 2, None), (0, 10, None), (0.6, 10, "group")])
def test_coco_takes_groups_for_clusters_if_they_are_overdispersed(spread, groups, clusters):
    table = centres(spread, groups=groups)
    found = cs.CoCo.from_formula("cases + controls ~ treat", table, "centre", family="binomial").fit()
    trials = cs.CoCo.from_formula("y ~ treat", written_out(table), "centre", family="binomial", clusters=clusters).fit()
    assert_allclose([found.params, found.bse], [trials.params, trials.bse], rtol=1e-6)
    assert ("counts as a cluster" in text(found)) == (found.cov_type == "CR2") == bool(clusters)
    assert found.bootstrap(30, seed=0).kind == ("cluster" if clusters else "pairs")
    pooled = cs.ERM.from_formula("cases + controls ~ treat + C(centre)", table, "centre", family="binomial").fit()
    assert pooled.cov_type == "nonrobust" and ("too small" in text(pooled)) == bool(clusters)


def test_coco_finds_a_marker_of_groups_and_a_marker_of_individuals():
    groups = grouped(0, sites=6, groups=300, marker="share", dispersion=4)
    found = cs.CoCo.from_formula("cases + controls ~ .", groups, "env", family="binomial").fit()
    assert found.excluded == ["marker"] and not found.bootstrap(20, seed=0).draws["marker"].any()
    people = cs.simulate.sites("binary", rows=3000).data.assign(marker=lambda own: own.marker.round())
    table = pd.crosstab([people.env, people.treat, people.marker], people.y).add_prefix("n").reset_index()
    found, expected = (
        cs.CoCo.from_formula(f"{left} ~ treat + marker", data, "env", family="binomial").fit()
        for left, data in [("n1 + n0", table), ("y", people)]
    )
    assert found.excluded == expected.excluded == ["marker"]
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-6)


@pytest.mark.parametrize(("count", "clusters"), [(1, None), (12, (None, "group"))])
def test_a_trial_of_two_rows_is_its_patients(count, clusters):
    trial = pd.DataFrame({"cases": [20, 31], "controls": [40, 29], "treat": [0, 1]})
    registry = centres(0, count=count)
    found = cs.MatrixWeighted.from_formula("cases + controls ~ treat", trial, registry, family="binomial").fit()
    patients = written_out(trial), written_out(registry)
    expected = cs.MatrixWeighted.from_formula("y ~ treat", *patients, family="binomial", clusters=clusters).fit()
    assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-6)
    assert_allclose(found.conf_int(), expected.conf_int(), rtol=1e-6)
    assert_allclose(found.average_effect("treat").conf_int(), expected.average_effect("treat").conf_int(), rtol=1e-6)
    assert_allclose(found.bootstrap(200, seed=0).bse, expected.bootstrap(200, seed=0).bse, rtol=0.25)


@pytest.mark.parametrize(
    ("left", "family", "message"),
    [
        ("Surv(days - 2, died)", "survival", "'days - 2' has the negative value -1.*entry"),
        ("Surv(days, status)", "survival", r"'status'.*values 1, 2.*Surv\(time, status == 2\)"),
        ("Surv(days, g)", "survival", r"'g'.*g == 'c'"),
        ("Surv(died, days)", "survival", "'days', which comes after the time"),
        ("Surv(days, status == 3)", "survival", "'status == 3'.*no events at all.*coded as 1"),
        ("Surv(pd.to_timedelta(days), died)", "survival", "durations.*dt.days"),
        ("Surv(k, days, died)", "survival", "entry times"),
        ("Surv(days, died, type='left')", "survival", "censored on the right"),
        ("Surv(days, dead=died)", "survival", "a time and an event"),
        ("Surv(days, died)", "binomial", "needs family='survival'"),
        ("days", "survival", r"Surv\(time, event\)"),
        ("g", "ordinal", "'g' has the labels.*no declared order.*ordered=True"),
        ("C(rank)", "ordinal", "no declared order"),
        ("w", "ordinal", "'w' has fractions"),
        ("cases + I(5 - cases)", "binomial", r"'I\(5 - cases\)' has the value -\d.*more events than trials"),
        ("cases + (n - cases)", "binomial", r"I\(trials - cases\)"),
        ("y - z", "gaussian", r"I\(a - b\)"),
        ("cases + w", "binomial", "'w'.*not a count"),
        ("I(0 * cases) + n", "binomial", "no events at all"),
        ("I(0 * cases)", "binomial", "no events at all"),
        ("I(cases / n)", "binomial", r"a proportion.*cases \+ controls"),
        ("cases / n", "binomial", r"one outcome.*cases \+ controls"),
        ("cases + controls", "poisson", r"2 columns.*I\(a \+ b\)"),
        ("cases + x", "binomial", "'x' is also on the right"),
    ],
)
@cases("convert", {"pandas": lambda own: own, "dask": lambda own: dd.from_pandas(own, npartitions=2)})
def test_bad_outcomes_are_named(left, family, message, convert):
    with pytest.raises(cs.CausalStatsError, match=message):
        ERM.fit(DATA, f"{left} ~ x", family=family, convert=convert)


def test_bad_outcomes_without_a_formula():
    for endog, family, message in [
        (DATA.days, "survival", "two columns, a time and an event"),
        (DATA[["k", "days", "died"]], "survival", "Entry times"),
        (DATA[["days", "status"]].to_numpy(), "survival", "'event'.*values 1, 2"),
        (DATA[["cases", "n"]] * [1, -1], "binomial", "'n'.*more events than trials"),
    ]:
        with pytest.raises(cs.DataError, match=message):
            cs.ERM(endog, DATA[["x"]], DATA.site, family=family)
    with pytest.raises(cs.OptionError, match="leave out freq_weights"):
        cs.ERM(DATA[["cases", "controls"]], DATA[["x"]], DATA.site, family="binomial", freq_weights=DATA.n)
