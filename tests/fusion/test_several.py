"""Several sources, arms without events, and rows beyond the experiment's range."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.exceptions import DataError, OptionError
from causalstats.fusion import MatrixWeighted

FORMULA = "y ~ treat + age + dose + site"


def counts(events, patients, treat=0):
    return pd.DataFrame({"treat": treat, "event": [1, 0], "n": [events, patients - events]})


def test_sources_that_agree_are_one_opinion():
    """Three equal estimates say what their mean says, at any shared bias."""
    for bias in (0.0, 1.0, 2.5, 6.0):
        several = MatrixWeighted.from_estimates((0.0, 1.0), [(bias, 0.3)] * 3).fit()
        merged = MatrixWeighted.from_estimates((0.0, 1.0), (bias, 0.1)).fit()
        assert_allclose([several.params, several.bse], [merged.params, merged.bse], atol=1e-4)
        assert_allclose(several.shares.sum(axis=1), merged.borrowing["share"], atol=1e-4)


@pytest.mark.parametrize("spoiled", ["1", "treat", "treat + dose"])
@pytest.mark.parametrize("subset", ["treat >= 0", "treat == 0"])
def test_a_bad_source_takes_nothing_from_the_sound_ones(frames, spoiled, subset):
    trial, registry = frames[0], frames[1].query(subset)
    sources = {"a": registry[::3], "b": registry[1::3], "bad": registry[2::3].eval(f"y = y + 20 * ({spoiled}) + 20")}
    results = MatrixWeighted.from_formula(FORMULA, trial, sources).fit()
    told = MatrixWeighted.from_formula(FORMULA, trial, [sources["a"], sources["b"]]).fit()
    assert abs(results.params["treat"] - told.params["treat"]) < 0.4 * told.interventional.bse["treat"]
    assert results.borrowing.loc["treat", "share"] > 0.85 * told.borrowing.loc["treat", "share"]
    assert results.sources["p_value"].idxmin() == "bad" and "'bad': some" in " ".join(results.notes)
    assert_allclose(results.shares.sum(axis=1), results.borrowing["share"], atol=1e-9)


def test_each_source_has_its_own_fit_and_test(frames):
    sources = {"all": frames[1][:400], "controls": frames[1][400:].query("treat == 0").drop(columns="dose")}
    results = MatrixWeighted.from_formula(FORMULA, frames[0], sources).fit()
    for label, frame in sources.items():
        alone = MatrixWeighted.from_formula(FORMULA, frames[0], frame).fit()
        assert_allclose(results.observational[label].params, alone.observational.params)
        assert results.conflict_tests[label].pvalue == pytest.approx(alone.conflict_test.pvalue, abs=1e-3)
    assert results.conf_int().equals(results.interventional.conf_int())
    swapped = MatrixWeighted.from_formula(FORMULA, frames[0], list(sources.values())[::-1]).fit()
    assert_allclose(swapped.params, results.params)


def test_trusted_sources_are_weighted_by_precision_and_pooling_is_one_regression(frames):
    parts = frames[0], frames[1][:300], frames[1][300:]
    model, fits = (
        MatrixWeighted.from_formula(FORMULA, parts[0], parts[1:]),
        [smf.ols(FORMULA, own).fit() for own in parts],
    )
    precisions = [np.linalg.inv(fit.cov_params()) for fit in fits]
    expected = np.linalg.solve(
        sum(precisions), sum(own @ fit.params for own, fit in zip(precisions, fits, strict=True))
    )
    names = fits[0].params.index
    for results in (model.fit(unconfounded=range(6)), model.fit("oracle", delta=0)):
        assert_allclose(results.params[names], expected)
    assert_allclose(model.fit("pooled").params[names], smf.ols(FORMULA, pd.concat(parts)).fit().params)
    from_fits = MatrixWeighted.from_estimates(fits[0], fits[1:]).fit()
    assert_allclose(from_fits.params, model.fit().params[names], rtol=1e-6)


@pytest.mark.parametrize("method", ["adaptive", "lasso"])
def test_replicates_of_several_sources_equal_refits(frames, monkeypatch, method):
    sources = [frames[1][at::4].assign(y=lambda own, at=at: own["y"] + at / 4) for at in range(4)]
    sources[0] = sources[0].drop(columns="dose")
    results = MatrixWeighted.from_formula(FORMULA, frames[0], sources).fit(method)
    batched = results.bootstrap(3).draws
    monkeypatch.delattr(type(results.refit), "batch")
    assert_allclose(results.bootstrap(3).draws, batched, rtol=1e-4)


def test_the_between_study_deviation_is_found_and_limits_the_borrowing():
    rng, found = np.random.default_rng(0), {}
    for spread in (0.0, 2.0):
        studies = [(value, 0.25) for value in rng.normal(0, np.hypot(spread, 0.5), 40)]
        found[spread] = MatrixWeighted.from_estimates((0.0, 1.0), [*studies, (300.0, 0.25)]).fit()
    assert found[0].between_study_sd.item() < 0.3 and found[2].between_study_sd.item() == pytest.approx(2, rel=0.25)
    assert found[2].borrowing["share"].item() < 0.25 < 0.5 < found[0].borrowing["share"].item()


def test_an_arm_without_events_gets_a_half_in_each_cell():
    trial = pd.concat([counts(0, 12), counts(7, 20, 1)])
    sources = {"none": counts(0, 15), "some": counts(6, 60)}
    model = MatrixWeighted.from_formula("event ~ treat", trial, sources, family="binomial", freq_weights="n")
    results = model.fit()
    assert results.interventional.params["treat"] == pytest.approx(np.log(7.5 / 13.5 / (0.5 / 12.5)))
    assert results.interventional.bse["treat"] ** 2 == pytest.approx(1 / 7.5 + 1 / 13.5 + 1 / 0.5 + 1 / 12.5)
    assert results.observational["none"].params["Intercept"] == pytest.approx(np.log(0.5 / 15.5))
    assert np.isfinite(results.average_effect("treat", "ratio").conf_int()).all(axis=None)
    assert results.bootstrap(20).conf_int().loc["treat"].isna().all()


def test_an_outcome_that_never_varies_is_not_taken_to_be_exact(frames):
    results = MatrixWeighted.from_formula("event ~ treat", frames[0], frames[1].query("treat == 0")[:3].assign(event=0))
    assert results.fit().conflict_test.pvalue > 0.01


def test_a_declared_treatment_is_not_vouched_for_by_the_covariates():
    names = ["treat", *"abcd"]
    fits = [
        (pd.Series(values, names), np.eye(5) * size) for values, size in ((np.zeros(5), 1), ([2.7, 0, 0, 0, 0], 0.05))
    ]
    guessed, declared = (MatrixWeighted.from_estimates(*fits, treatment=own).fit() for own in (None, "treat"))
    alone = MatrixWeighted.from_estimates((0.0, 1.0), (2.7, 0.05)).fit()
    assert declared.params["treat"] == pytest.approx(alone.params[0]) and alone.params[0] < guessed.params["treat"]


@pytest.mark.parametrize("curved", [0.0, 0.3])
def test_far_rows_are_set_aside_only_if_they_change_the_fit(curved):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": np.append(rng.uniform(-1, 1, 650), rng.uniform(4, 9, 500)), "treat": 0})
    data.loc[:99, "treat"] = 1
    data["y"] = data["x"] + curved * data["x"] ** 2 + rng.normal(size=1150)
    model = MatrixWeighted.from_formula("y ~ treat + x", data[:150], data[150:])
    results, near = model.fit(), data[150:][data["x"][150:].between(*data["x"][:150].agg(["min", "max"]))]
    expected = MatrixWeighted.from_formula("y ~ treat + x", data[:150], near).fit() if curved else model.fit(trim=False)
    assert_allclose(results.params, expected.params)
    assert results.sources["set_aside"].item() == (1000 - len(near)) * bool(curved)
    assert results.observational.nobs == 1000 and len(results.predict()) == 1150
    assert_allclose(results.bootstrap(200).bse, expected.bootstrap(200).bse, rtol=0.25)


def test_balance_and_counts_are_those_of_the_frames(frames):
    results = MatrixWeighted.from_formula(FORMULA, frames[0], frames[1].assign(age=frames[1]["age"] + 8)).fit()
    own, other = frames[0]["age"], frames[1]["age"] + 8
    expected = [
        own.mean(),
        other.mean(),
        (other.mean() - own.mean()) / np.sqrt((own.var(ddof=0) + other.var(ddof=0)) / 2),
    ]
    expected += [other.var(ddof=0) / own.var(ddof=0), 1 - other.between(own.min(), own.max()).mean()]
    assert_allclose(results.balance.loc["age"], expected)
    by_arm = pd.concat([frame.groupby("treat")["y"].agg(["size", "mean"]) for frame in frames])
    assert_allclose(results.counts, by_arm)
    assert results.plot_balance().get_yticklabels()[0].get_text() == "age"


def test_bad_sources_are_named(frames):
    for error, message, sources in [
        (DataError, "empty", []),
        (DataError, "tiny sample.*too few rows", {"all": frames[1], "tiny": frames[1][:2]}),
        (DataError, "cannot be called", {"interventional": frames[1]}),
        (DataError, "number of observational sources", [frames[1][:20]] * 101),
    ]:
        with pytest.raises(error, match=message):
            cs.MatrixWeighted.from_formula(FORMULA, frames[0], sources).fit()
    with pytest.raises(OptionError, match="one observational fit"):
        MatrixWeighted.from_estimates((0.0, 1.0), [(0.0, 1.0)] * 2, cross_covariance=0.1)
    results = MatrixWeighted.from_estimates((0.0, 1.0), {"a": (0.1, 1.0), "b": (-np.inf, np.inf)}).fit()
    assert "Left out" in " ".join(results.notes) and results.sources.index.tolist() == ["a"]


def test_the_joint_conflict_test_holds_its_size_with_many_small_sources():
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(12):
        columns = [np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))]) for rows in (150, *[40] * 40)]
        trial, *others = ((rng.normal(size=len(own)), own) for own in columns)
        pvalues.append(MatrixWeighted(trial, others).fit("interventional").conflict_test.pvalue)
    assert np.median(pvalues) > 0.25


@pytest.mark.parametrize("sound", [2, 3, 4, 6])
def test_one_moderately_biased_source_is_not_taken_for_a_spread(sound):
    studies = [(0.0, 1 / 300)] * sound
    told, found = (
        MatrixWeighted.from_estimates((0.0, 0.02), own).fit() for own in (studies, [*studies, (2.0, 1 / 300)])
    )
    assert found.bse[0] < 1.03 * told.bse[0]
