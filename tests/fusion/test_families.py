"""Counts, costs, ordinal scales, other links and times to an event."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import causalstats as cs
from causalstats.data import Design
from causalstats.exceptions import OptionError
from causalstats.fusion import MatrixWeighted
from causalstats.fusion.weights import METHODS

PROBIT = sm.families.Binomial(sm.families.links.Probit())
CASES = {
    "negative_binomial": ("visits", "negative_binomial"),
    "gamma": ("cost", "gamma"),
    "ordinal": ("grade", "ordinal"),
    "survival": ("Surv(time, died)", "survival"),
    "probit": ("died", PROBIT),
    "grouped": ("cases + others", "binomial"),
}
GRADES = ["none", "mild", "bad", "worst"]


def patients(rows, seed, treated=0.5, drift=0.0, spread=1.0, study=3.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"treat": 1 * (rng.random(rows) < treated), "age": rng.normal(size=rows)})
    eta, noise = (0.7 * frame["age"] - 0.5 * frame["treat"] + drift), rng.gamma(2 / spread, spread / 2, rows)
    due, end = 2 * (rng.exponential(size=rows) * np.exp(-eta)) ** (0.7 * spread), study * rng.uniform(0.3, 1, rows)
    grades, cases = (
        np.digitize(eta + spread * rng.logistic(size=rows), [-1, 0, 1.5]),
        rng.binomial(4, special.expit(eta)),
    )
    return frame.assign(
        visits=rng.poisson(np.exp(eta + 1) * noise),
        cost=np.exp(eta) * noise,
        grade=pd.Categorical.from_codes(grades, GRADES, ordered=True),
        time=np.minimum(due, end),
        died=1 * (due <= end),
        cases=cases,
        others=4 - cases,
        ward=np.arange(rows) // 4,
        weight=rng.uniform(0.5, 2, rows),
    )


def model(case, *sources, right="treat + age", **keywords):
    outcome, family = CASES[case]
    sources = sources or (patients(120, 0), patients(300, 1, 0))
    return MatrixWeighted.from_formula(f"{outcome} ~ {right}", *sources, family=family, **keywords)


def peer(case, frame):
    formula, tight = f"{CASES[case][0]} ~ treat + age", {"disp": 0, "method": "newton", "maxiter": 100}
    if case == "survival":
        return sm.PHReg(frame["time"], frame[["treat", "age"]], frame["died"]).fit().params
    if case == "ordinal":
        return OrderedModel(frame["grade"], frame[["treat", "age"]], distr="logit").fit(**tight).params[:2]
    if case == "negative_binomial":
        return smf.negativebinomial(formula, frame).fit(**tight, start_params=[1, -0.5, 0.7, 0.5]).params[1:3]
    families = {
        "gamma": sm.families.Gamma(sm.families.links.Log()),
        "probit": PROBIT,
        "grouped": sm.families.Binomial(),
    }
    return smf.glm(formula, frame, family=families[case]).fit(tol=1e-13).params[1:]


@pytest.mark.parametrize("case", CASES)
def test_each_source_alone_is_statsmodels_fit(case):
    frames = patients(120, 0), patients(200, 1, drift=0.5, spread=1.3)
    results = model(case, *frames).fit()
    for ours, frame in zip((results.interventional, results.observational), frames, strict=True):
        assert_allclose(ours.params[1:], peer(case, frame), atol=1e-6)


@pytest.mark.parametrize("case", ["ordinal", "survival", "negative_binomial"])
def test_every_method_runs_and_those_of_one_source_are_that_source(case):
    built, new = model(case, patients(120, 0), patients(200, 1, spread=1.5)), patients(3, 2)
    needs = {"oracle": {"delta": 0}, "custom": {"weight_matrix": 0.5}}
    fits = {method: built.fit(method, **needs.get(method, {})) for method in METHODS}
    assert all(np.abs(fit.params - fit.interventional.params).max() < 0.5 for fit in fits.values())
    for method in ("interventional", "observational"):
        assert_allclose(fits[method].predict(new), getattr(fits[method], method).predict(new))
    rows = pd.concat([patients(120, 0), patients(200, 1, spread=1.5)])
    assert_allclose(fits["pooled"].params[1:], peer(case, rows), atol=1e-6)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_with_every_option_is_bootstrapped_and_saved(case, tmp_path):
    sources = {"near": patients(120, 1, 0), "far": patients(120, 2, 0, drift=3).drop(columns="age")}
    results = model(case, patients(100, 0), sources, weights="weight", clusters="ward").fit()
    assert results.sources["share"]["near"] > 0.05 > results.sources["share"]["far"]
    effect = results.average_effect(**{"horizon": 1} if case == "survival" else {})
    assert effect.bootstrap(3).n_failed == 0
    for fit in (results, effect):
        fit.save(tmp_path / "fit.json")
        assert str(cs.load(tmp_path / "fit.json").summary()) == str(fit.summary())


@pytest.mark.parametrize("case", ["ordinal", "survival", "negative_binomial"])
def test_a_shape_is_lent_as_far_as_it_agrees(case):
    sources = {"like": patients(1500, 1, 0, drift=0.5), "unlike": patients(1500, 2, 0, spread=2.5)}
    table = model(case, patients(400, 0), sources).fit().sources
    assert table["shape_p_value"]["like"] > 0.05 and table["shape_p_value"]["unlike"] < 1e-4
    assert table["shape_share"]["like"] > 0.3 and table["shape_share"]["unlike"] < 0.02


def test_thresholds_are_tested_by_the_likelihood_ratio_and_move_towards_the_source():
    frames = patients(120, 0), patients(300, 1)
    results, rows = model("ordinal", *frames).fit(), pd.concat(frames, keys=[0, 1])
    external, columns = rows.index.get_level_values(0).to_numpy()[:, None], rows[["treat", "age"]].to_numpy()
    exogs = [
        np.hstack([columns * external, columns * (1 - external), external]),
        *(own[["treat", "age"]] for own in frames),
    ]
    together, *apart = (
        OrderedModel(own["grade"], exog, distr="logit").fit(method="newton", disp=0).llf
        for own, exog in zip((rows, *frames), exogs, strict=True)
    )
    assert results.shape_tests[0].statistic == pytest.approx(2 * (sum(apart) - together), abs=1e-6)
    own, combined, other = (
        fit.nuisance["bad/worst"] for fit in (results.interventional, results, results.observational)
    )
    assert 0.2 < (combined - own) / (other - own) < 0.8


@pytest.mark.parametrize("study", [0.7, 30])
def test_a_sound_registry_with_another_follow_up_shows_no_bias_in_its_level(study):
    """Over each sample's own follow-up, the two levels are many standard errors apart."""
    frames = patients(8000, 0), patients(8000, 1, 0, study=study)
    results = model("survival", *frames).fit("plugin")
    assert results.conflict_test.pvalue > 0.05 and abs(results.delta["Intercept"]) < 0.1


def test_the_level_is_compared_as_cox_compares_it():
    frames = patients(200, 0), patients(300, 1, 0, drift=0.2, study=0.8)
    results, rows = model("survival", *frames, right="treat").fit("plugin"), pd.concat(frames, keys=[0, 1])
    cox = sm.PHReg(rows["time"], np.column_stack([rows.index.get_level_values(0), rows["treat"]]), rows["died"]).fit()
    assert abs(results.delta["Intercept"] - cox.params[0]) < 0.2 * cox.bse[0]
    assert np.sqrt(results.comparison.variance.item()) == pytest.approx(cox.bse[0], rel=0.05)


@pytest.mark.parametrize("case", ["ordinal", "survival", "negative_binomial", "probit", "grouped"])
def test_an_arm_without_events_gives_a_finite_benefit(case):
    trial = patients(120, 0)
    trial.loc[trial["treat"] == 1, ["died", "visits", "cases", "grade"]] = [0, 0, 0, "none"]
    results = model(case, trial.assign(others=4 - trial["cases"]), patients(300, 1, 0)).fit()
    assert -12 < results.conf_int().loc["treat", 0] < results.conf_int().loc["treat", 1] < 0
    assert "Half an event" in " ".join(results.notes)


def test_without_covariates_the_means_are_kaplan_and_meiers():
    trial = patients(300, 0).assign(time=lambda own: np.ceil(own["time"] * 20) / 20, old=lambda own: own["age"] > 0)
    results = model("survival", trial, patients(300, 1, 0), right="treat").fit()
    areas, heights = (
        results.average_effect(scale=scale, horizon=1.5, by="old") for scale in ("restricted_mean", "ratio")
    )
    for at, (_, cell) in enumerate(trial.groupby(["old", "treat"])):
        curve = sm.SurvfuncRight(cell["time"], cell["died"])
        passed = np.count_nonzero(curve.surv_times <= 1.5)
        area = np.append(1, curve.surv_prob[:passed]) @ np.diff([0, *curve.surv_times[:passed], 1.5])
        assert areas.interventional.cell_means[at] == pytest.approx(area)
        assert heights.interventional.cell_means[at] == pytest.approx(curve.surv_prob[passed - 1])
        assert heights.interventional.cell_errors[at] == pytest.approx(curve.surv_prob_se[passed - 1], rel=0.08)


def test_a_restricted_means_error_agrees_with_the_bootstrap():
    effect = model("survival").fit("interventional").average_effect(scale="restricted_mean", horizon=2)
    assert effect.bootstrap(80).bse.item() == pytest.approx(effect.interventional.bse.item(), rel=0.2)


def test_a_horizon_must_lie_within_the_follow_up():
    trial = patients(120, 0)
    trial.loc[(trial["treat"] == 1) & (trial["time"] > 1), ["time", "died"]] = [1, 0]
    results = model("survival", trial, patients(300, 1, 0, study=30)).fit()
    for horizon, complaint in ((None, "needs horizon="), (5, "follow-up, which ends at 2"), (0, "above 0")):
        with pytest.raises(OptionError, match=complaint):
            results.average_effect(scale="restricted_mean", horizon=horizon)
    effect = results.average_effect(scale="restricted_mean", horizon=2)
    assert effect.means.isna().tolist() == [False, True] and "earlier horizon" in " ".join(effect.notes)
    assert np.isfinite(results.average_effect(horizon=1).conf_int()).all(axis=None)
    with pytest.raises(OptionError, match="family='survival'"):
        model("gamma").fit().average_effect(horizon=1)


def test_ordinal_effects_without_covariates_are_the_arms_own():
    trial = patients(120, 0)
    results, codes = model("ordinal", trial, patients(300, 1, 0), right="treat").fit(), trial["grade"].cat.codes
    for keywords, values in (({}, codes + 1), ({"at_least": "bad", "scale": "odds_ratio"}, codes >= 2)):
        effect, arms = results.average_effect(**keywords).interventional, values.groupby(trial["treat"])
        assert_allclose(effect.means, arms.mean())
        assert_allclose(effect.cell_errors, arms.sem(), rtol=0.03)
    with pytest.raises(OptionError, match="above the lowest"):
        results.average_effect(at_least="none")


def test_with_an_exposure_the_means_are_rates():
    trial = patients(120, 0).assign(weight=lambda own: own["weight"] * (1 + own["treat"]))
    results = model("negative_binomial", trial, patients(300, 1, 0), right="treat", exposure="weight").fit()
    totals, effect = trial.groupby("treat")[["visits", "weight"]].sum(), results.average_effect(scale="ratio")
    assert_allclose(effect.interventional.means, totals["visits"] / totals["weight"])
    assert effect.bootstrap(60).replicates["params_interventional"].std() == pytest.approx(
        effect.interventional.bse.item(), rel=0.25
    )


@pytest.mark.parametrize("case", ["ordinal", "survival"])
def test_a_prognostic_score_finds_a_curve(case):
    class Parabola:
        def fit(self, exog, endog):
            self.curve = np.polynomial.Polynomial.fit(exog["root"], endog, 2)

        def predict(self, exog):
            return self.curve(exog["root"])

    frames = [patients(400, seed, treated) for seed, treated in enumerate([0.5, 0])]
    frames = [own.assign(root=np.sqrt(own["age"] + 4) * np.resize([-1, 1], 400)) for own in frames]
    results = model(case, *frames, right="treat + root", treatment="treat", prognostic=Parabola()).fit()
    assert results.pvalues["prognostic_score"] < 1e-6 and results.params["prognostic_score"] > 0
    assert results.score_gain > 1.08


def test_a_grouped_binomial_is_its_trials_written_out():
    frames = patients(60, 0), patients(100, 1, 0)
    long = [
        own.loc[own.index.repeat(4)].assign(y=lambda rows: rows.groupby(level=0).cumcount() < rows["cases"])
        for own in frames
    ]
    written = MatrixWeighted.from_formula("y ~ treat + age", *long, family="binomial").fit()
    grouped = model("grouped", *frames).fit()
    for ours, theirs in ((grouped, written), (grouped.average_effect(), written.average_effect())):
        assert_allclose(ours.params, theirs.params, atol=1e-8)
        assert_allclose(ours.conf_int(), theirs.conf_int(), atol=1e-6)


@pytest.mark.parametrize("case", ["ordinal", "survival"])
def test_dask_gives_the_same_without_gathering_rows(case, monkeypatch):
    dask = pytest.importorskip("dask.dataframe")
    frames = patients(120, 0), patients(300, 1, 0).assign(died=lambda own: own["died"] * (case == "ordinal"))
    expected = model(case, *frames).fit()
    monkeypatch.setattr(Design, "rows", property(lambda _: pytest.fail("The rows were gathered.")))
    results = model(case, frames[0], dask.from_pandas(frames[1], 2)).fit()
    assert_allclose(results.params, expected.params, atol=1e-7)
    assert_allclose(results.sources, expected.sources, atol=1e-6)


def test_survival_curves_are_drawn_by_arm_with_the_experiments_own_bands():
    results, new = model("survival").fit(), patients(2, 2)
    assert [line.get_label() for line in results.plot_survival().lines] == ["treat = 0", "treat = 1"]
    ours, alone = (fit.survival_function(new, [0.5, 1]) for fit in (results, results.interventional))
    assert_allclose(ours[["conf_low", "conf_high"]], alone[["conf_low", "conf_high"]])
    assert_allclose(ours["survival"], results.borrowed.survival_function(new, [0.5, 1])["survival"])


def test_the_counts_show_shares_with_an_event_and_mean_scores():
    arms = patients(120, 0).assign(score=lambda own: own["grade"].cat.codes + 1).groupby("treat")
    for case, column in (("survival", "died"), ("ordinal", "score")):
        assert_allclose(model(case).fit().counts["mean_outcome"]["interventional"], arms[column].mean())
