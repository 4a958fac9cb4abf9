"""Sources that estimate different things, and estimates made elsewhere."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

from causalstats.exceptions import DataError, IdentificationError, OptionError
from causalstats.fusion import MatrixWeighted

FORMULA = "y ~ treat + age + dose + site"
SUBSETS = {"controls only": "treat == 0", "a level missing": "site != 'c'", "the reference missing": "site != 'a'"}


@pytest.mark.parametrize("subset", SUBSETS.values(), ids=SUBSETS)
def test_trusting_a_partial_source_is_weighted_least_squares(frames, subset):
    trial, registry = frames[0], frames[1].query(subset)
    results = MatrixWeighted.from_formula(FORMULA, trial, registry).fit(unconfounded=range(6))
    registry_fit = smf.ols(FORMULA.replace("treat + ", "") if "treat" in subset else FORMULA, registry).fit()
    weights = np.repeat([1 / smf.ols(FORMULA, trial).fit().scale, 1 / registry_fit.scale], [200, len(registry)])
    expected = smf.wls(FORMULA, pd.concat([trial, registry], ignore_index=True), weights=weights).fit()
    assert_allclose(results.params, expected.params[results.params.index])
    assert results.conflict_test.df == 5 and results.observational.params.isna().sum() == 1


@pytest.mark.parametrize("method", ["adaptive", "ridge", "lasso", "plugin", "rosenman", "pooled"])
@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("event", "binomial"), ("count", "poisson")])
def test_external_controls_sharpen_the_treatment_effect(frames, method, outcome, family):
    formula = FORMULA.replace("y", outcome, 1)
    results = MatrixWeighted.from_formula(formula, frames[0], frames[1].query("treat == 0"), family=family).fit(method)
    low, high = results.interventional.conf_int().loc["treat"]
    assert low < results.params["treat"] < high
    assert results.borrowing.loc["treat", "share"] > 0
    assert np.isnan(results.delta["treat"]) and "cannot estimate 'treat'" in " ".join(results.notes)


def test_face_value_of_external_controls_is_their_gap_to_the_treated(frames):
    trial, controls = frames[0], frames[1].query("treat == 0")
    results = MatrixWeighted.from_formula("y ~ treat", trial, controls).fit("custom", weight_matrix=0)
    assert results.params["treat"] == pytest.approx(trial.query("treat == 1")["y"].mean() - controls["y"].mean())


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("event", "binomial")])
def test_an_unrecorded_covariate_is_compared_like_with_like(frames, outcome, family):
    trial, registry = frames[0], frames[1].drop(columns="dose")
    results = MatrixWeighted.from_formula(f"{outcome} ~ treat + age + dose", trial, registry, family=family).fit(
        "plugin", "nonrobust"
    )
    fit = smf.ols if family == "gaussian" else smf.logit
    first, second = (fit(f"{outcome} ~ treat + age", frame).fit(disp=0) for frame in (trial, registry))
    gap = second.params - first.params
    assert_allclose(results.delta[gap.index], gap, rtol=1e-6)
    expected = gap @ np.linalg.solve(first.cov_params() + second.cov_params(), gap)
    assert results.conflict_test.statistic == pytest.approx(expected, rel=0.02)
    assert np.isnan(results.predict()[200:]).all()


def test_a_biased_intercept_does_not_stop_the_slopes(frames):
    shifted = frames[1].assign(y=frames[1]["y"] + 1000)
    same, apart = (MatrixWeighted.from_formula(FORMULA, frames[0], other).fit() for other in (frames[1], shifted))
    assert_allclose(apart.params[1:], same.params[1:], atol=0.2 * same.interventional.bse[1:].min() + 0.01)
    assert apart.borrowing["share"][1:].min() > 0.4
    assert apart.predict(frames[0]).mean() == pytest.approx(frames[0]["y"].mean(), abs=0.02)


def test_ignoring_the_intercept_gives_each_source_its_own(frames):
    results = MatrixWeighted.from_formula(FORMULA, *frames).fit("pooled", ignore="Intercept")
    stacked = pd.concat([frame.assign(source=at) for at, frame in enumerate(frames)], ignore_index=True)
    assert_allclose(results.params, smf.ols(f"{FORMULA} + source", stacked).fit().params[results.params.index])


@pytest.mark.parametrize("method", ["adaptive", "lasso", "pooled"])
def test_only_chosen_coefficients_borrow(frames, method):
    model = MatrixWeighted.from_formula(FORMULA, *frames)
    free, results = model.fit(method), model.fit(method, borrow=["site", "age"])
    chosen, others = ["age", "site[T.b]", "site[T.c]"], ["treat", "dose"]
    assert_allclose(results.params[chosen], free.params[chosen])
    assert_allclose(results.params[others], results.interventional.params[others])
    assert_allclose(results.bse[others], results.interventional.bse[others])
    assert results.predict(frames[0]).mean() == pytest.approx(frames[0]["y"].mean())


def test_what_a_source_cannot_estimate_is_refused_by_name(frames):
    trial, registry = frames
    with pytest.raises(IdentificationError, match=r"site\[T.c\]"):
        MatrixWeighted.from_formula(FORMULA, trial.query("site != 'c'"), registry).fit()
    with pytest.raises(IdentificationError, match="'dose'.*combination of 'age'"):
        MatrixWeighted.from_formula(FORMULA, trial.assign(dose=2 * trial["age"] + 1), registry).fit()
    with pytest.raises(IdentificationError, match="'treat'"):
        MatrixWeighted.from_formula(FORMULA, trial, registry.query("treat == 0")).fit("observational")


def test_a_declaration_that_could_do_nothing_is_refused(frames):
    with pytest.raises(OptionError, match="No observational estimate of 'treat'"):
        MatrixWeighted.from_formula(FORMULA, frames[0], frames[1].query("treat == 0")).fit(unconfounded="treat")


def test_shared_rows_are_pointed_out(frames):
    def noted(formula, registry):
        return "appear in the observational" in " ".join(
            MatrixWeighted.from_formula(formula, frames[0], registry).fit().notes
        )

    assert noted(FORMULA, pd.concat([frames[1], frames[0].query("treat == 1")]))
    assert not any(noted(f"np.round(y, {digits}) ~ treat", frames[1]) for digits in range(5))


def test_nsw_with_the_survey_controls(data_folder):
    trial, survey = (pd.read_csv(data_folder / f"lalonde_{name}.csv") for name in ("nsw", "cps"))
    formula = "re78 ~ " + " + ".join(trial.columns.drop("re78"))
    results = MatrixWeighted.from_formula(formula, trial, survey).fit()
    assert results.interventional.params["treat"] == pytest.approx(1676.34, abs=0.01)
    assert abs(results.params["treat"] - 1676.34) < results.interventional.bse["treat"]
    assert "The sources conflict" in results.summary().as_text()


@pytest.mark.parametrize("method", ["adaptive", "plugin", "rosenman"])
def test_estimates_give_what_their_rows_give(frames, method):
    expected = MatrixWeighted.from_formula(FORMULA, *frames).fit(method, "nonrobust")
    fits = smf.ols(FORMULA, frames[0]).fit(), smf.ols("y ~ dose + site + age + treat", frames[1]).fit()
    results, names = MatrixWeighted.from_estimates(*fits).fit(method), expected.params.index
    assert_allclose(results.params[names], expected.params, rtol=1e-8)
    assert_allclose(results.conf_int().loc[names], expected.conf_int(), rtol=1e-7)
    assert results.nobs == 1100 and results.conflict_test.pvalue == pytest.approx(expected.conflict_test.pvalue)


@pytest.mark.filterwarnings("ignore:The design matrix is rank")
def test_estimates_from_controls_only(frames):
    controls = frames[1].query("treat == 0")
    expected = MatrixWeighted.from_formula(FORMULA, frames[0], controls).fit().params
    for formula in (FORMULA, "y ~ age + dose + site"):
        fits = smf.ols(FORMULA, frames[0]).fit(), smf.ols(formula, controls).fit()
        assert_allclose(MatrixWeighted.from_estimates(*fits).fit().params[expected.index], expected, rtol=1e-7)


@pytest.mark.filterwarnings("ignore:The MLE may be on the boundary")
@pytest.mark.parametrize("kind", ["cox", "mixed"])
def test_cox_and_mixed_models(frames, kind):
    if kind == "cox":
        fits = [sm.PHReg.from_formula("np.exp(-y) ~ treat + dose", frame).fit() for frame in frames]
    else:
        noise = np.random.default_rng(0).normal(size=20)
        grouped = [frame.assign(y=frame["y"] + noise[frame.index % 20], group=frame.index % 20) for frame in frames]
        fits = [smf.mixedlm("y ~ treat + dose", frame, groups="group").fit() for frame in grouped]
    model = MatrixWeighted.from_estimates(*fits)
    results = model.fit()
    size = len(results.params)
    assert list(results.params.index) == ["Intercept", "treat", "dose"][kind == "cox" :]
    assert_allclose(results.interventional.bse, np.asarray(fits[0].bse)[:size])
    assert results.bse["dose"] < results.interventional.bse["dose"]
    precisions = [np.linalg.inv(np.asarray(fit.cov_params())[:size, :size]) for fit in fits]
    total = sum(precision @ np.asarray(fit.params)[:size] for precision, fit in zip(precisions, fits, strict=True))
    assert_allclose(model.fit("pooled").params, np.linalg.solve(sum(precisions), total))


def test_a_sample_that_contains_the_experiment():
    """The mean of all 500 rows, 100 of them the experiment's, says no more than the other 400 do."""
    apart = MatrixWeighted.from_estimates((1.0, 1 / 100), (1.2, 1 / 400)).fit()
    nested = MatrixWeighted.from_estimates((1.0, 1 / 100), (1.16, 1 / 500), cross_covariance=1 / 500).fit()
    assert_allclose(nested.params, apart.params)
    assert_allclose(nested.conf_int(), apart.conf_int())
    assert nested.conflict_test.pvalue == pytest.approx(apart.conflict_test.pvalue)


def test_mallows_cp_finds_a_sparse_bias():
    bias = np.array([9.0, 0.1, -0.2, 0.1, 0.3, -0.1])
    results = MatrixWeighted.from_estimates((np.zeros(6), np.eye(6)), (bias, np.eye(6) / 9)).fit("lasso")
    assert_allclose(results.delta, np.sign(bias) * np.maximum(np.abs(bias) - results.penalty, 0))
    assert np.count_nonzero(results.delta) == 1


def test_bad_estimates_are_refused():
    named, unit = pd.Series([1.0, 2.0], ["a", "b"]), np.eye(2)
    for error, message, second, keywords in [
        (IdentificationError, "'c'", (named.rename({"b": "c"}), unit), {}),
        (DataError, "positive definite", (named, np.ones((2, 2))), {}),
        (DataError, "negative variance", (named, np.diag([1.0, -1.0])), {}),
        (DataError, "symmetric", (named, [[1, 0.5], [0, 1]]), {}),
        (DataError, "np.diag", (named, [1, 1]), {}),
        (DataError, "with names", (1.0, 1.0), {}),
        (DataError, "fitted result", named, {}),
        (DataError, "joint covariance", (named, unit), {"cross_covariance": 2 * unit}),
        (OptionError, "nobs", (named, unit), {"nobs": 5}),
    ]:
        with pytest.raises(error, match=message):
            MatrixWeighted.from_estimates((named, unit), second, **keywords)
    model = MatrixWeighted.from_estimates((named, unit), (named, unit))
    for call, message in [(model.fit().bootstrap, "no rows"), (model.fit().predict, "link")]:
        with pytest.raises(DataError, match=message):
            call()
    with pytest.raises(OptionError, match="covariances given"):
        model.fit(cov_type="HC1")
