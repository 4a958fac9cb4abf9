"""Intervals and tests: their level, and their agreement with each other."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

from benchmarks.fusion_coverage import draw
from causalstats import compare
from causalstats.exceptions import OptionError
from causalstats.fusion import MatrixWeighted
from causalstats.fusion.intervals import Leaning
from causalstats.simulate.fusion import confounded, external_controls

FORMULA = "y ~ treat + age + dose + site"
KINDS = ("valid", "borrowed", "leaning", "wald")


@pytest.mark.parametrize("guide", [0, 1, 3, 5, 30])
@pytest.mark.parametrize("trust", [0.1, 2, 1000])
def test_the_leaning_interval_is_exact_for_any_guide(guide, trust):
    estimates = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)
    limits = Leaning(estimates, np.ones(2000), np.inf, guide - estimates, np.full(2000, trust)).limits(0.05)
    assert np.mean((limits[:, 0] <= 0) & (limits[:, 1] >= 0)) == pytest.approx(0.95, abs=0.001)


@pytest.mark.parametrize("options", [{}, {"treatments": 5}, {"controls_only": True}, {"method": "lasso"}])
def test_the_level_holds_under_any_bias(options):
    table = MatrixWeighted.plan(100, 1000, effect=0.4, bias=[0, 0.3, 0.8, 4], reps=2000, seed=1, **options)
    width = table["leaning_width"] / table["experiment_width"]
    assert table[["coverage", "leaning_coverage"]].min(axis=None) > 0.935
    assert width.iloc[0] < 0.92 and width.max() < 1.2
    assert table["rmse"].iloc[0] < 0.9 * table["experiment_rmse"].iloc[0]
    assert table["leaning_power"].iloc[0] > table["experiment_power"].iloc[0]
    assert table["power"].equals(table["experiment_power"])


def test_the_plan_has_the_power_of_a_t_test():
    table = MatrixWeighted.plan(100, 1000, effect=1, sd=2, bias=0, method="interventional", reps=10_000)
    assert table["power"].item() == pytest.approx(stats.nct.sf(stats.t.isf(0.025, 98), 98, 2.5), abs=0.015)


def test_a_bounded_interval_holds_within_its_bound_only():
    table = MatrixWeighted.plan(100, 1000, effect=0, bias=[0, 0.1, 0.6], max_bias=0.1, method="pooled", reps=3000)
    assert table["coverage"].iloc[0] > table["coverage"].iloc[1] > 0.94 > 0.5 > table["coverage"].iloc[2]
    assert (table["width"] < 0.6 * table["experiment_width"]).iloc[:2].all()


@pytest.mark.parametrize("method", ["adaptive", "pooled"])
@pytest.mark.parametrize("options", [{"max_bias": {"treat": 0.1, "age": 0}}, *({"interval": own} for own in KINDS)])
@pytest.mark.parametrize("alpha", [0.01, 0.3])
def test_intervals_and_tests_agree(frames, method, options, alpha):
    results = MatrixWeighted.from_formula(FORMULA, *frames).fit(method, **options)
    rows = np.vstack([np.eye(6), [0, 1, -3, 0, 0, 0]])
    limits = results.t_test(rows).conf_int(alpha)
    assert_allclose(limits[:6], results.conf_int(alpha))
    assert_allclose(results.t_test(np.eye(6)).pvalue, results.pvalues)
    centre = results.t_test(rows).effect
    assert ((limits[:, 0] <= centre + 1e-12) & (centre <= limits[:, 1] + 1e-12)).all()
    for side, step in zip(limits.T, (-1e-6, 1e-6), strict=True):
        outside = results.t_test((rows, side + step)).pvalue
        assert (outside < alpha).all() and (results.t_test((rows, side - step)).pvalue > alpha).all()
        assert results.wald_test((rows[-1], side[-1] + step)).pvalue == pytest.approx(outside[-1])


def test_the_leaning_joint_test_rejects_no_more_than_the_experiments(frames):
    results = MatrixWeighted.from_formula(FORMULA, *frames).fit("pooled", "nonrobust", interval="leaning")
    rng = np.random.default_rng(0)
    assert results.wald_test((np.eye(6), results.params)).pvalue == 1
    for values in results.params.to_numpy() + results.bse.to_numpy() * rng.normal(size=(10, 6)):
        own, alone = (fit.wald_test((np.eye(6), values)).pvalue for fit in (results, results.interventional))
        assert own >= alone * (1 - 1e-9)
    assert results.wald_test(np.eye(6)).pvalue < 1e-6


def test_the_average_interval_is_shorter_and_covers_on_average():
    covered, widths = [], []
    for seed in range(25):
        sim = confounded(20, confounding=3, seed=seed)
        results = MatrixWeighted(sim.interventional, sim.observational).fit(interval="average")
        limits = results.conf_int()
        covered.append((limits[0] < sim.params) & (sim.params < limits[1]))
        widths.append(np.diff(limits) / np.diff(results.conf_int(interval="valid")))
    assert np.mean(covered) > 0.93 and np.mean(widths) < 0.8


def test_too_few_slopes_to_average_over_get_valid_intervals(frames):
    model = MatrixWeighted.from_formula("y ~ treat", *frames)
    results = model.fit(interval="average")
    assert_allclose(results.conf_int(), model.fit().conf_int())
    assert "too few to average" in " ".join(results.notes)


def test_the_conflict_test_holds_its_size_in_a_small_experiment():
    fits = (confounded(10, (18, 200), confounding=0, seed=seed) for seed in range(150))
    pvalues = [
        MatrixWeighted(sim.interventional, sim.observational).fit("interventional").conflict_test.pvalue for sim in fits
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01


def test_sensitivity_runs_from_precision_weighting_to_the_experiment():
    results = MatrixWeighted.from_estimates((0.3, 0.04), (0.35, 0.01)).fit()
    curve = results.sensitivity(max_bias=[0, 0.1, np.inf])
    limits, normal = curve.table[["conf_low", "conf_high"]].to_numpy(), stats.norm.ppf([0.025, 0.975])
    assert_allclose(limits[0], 0.34 + np.sqrt(0.008) * normal)
    assert_allclose(limits[2], 0.3 + 0.2 * normal)
    assert_allclose(limits[1], results.conf_int(max_bias=0.1)[0])
    assert results.conf_int(max_bias=curve.breakdown)[0, 0] == pytest.approx(0, abs=1e-3)
    assert curve.least_bias == 0 and "lies above 0 if there is no bias; it holds 0 from" in " ".join(str(curve).split())


def test_sensitivity_says_which_bounds_the_data_reject():
    curve = MatrixWeighted.from_estimates((1.0, 0.04), (-1.0, 0.01)).fit().sensitivity()
    assert curve.least_bias == pytest.approx(2 - stats.norm.ppf(0.975) * np.sqrt(0.05))
    assert curve.breakdown < curve.regained < np.inf
    assert "reject any bound below" in str(curve)


def test_joint_tests_allow_for_a_noisy_cluster_covariance():
    rejected = []
    for seed in range(60):
        results = draw(seed, 10, (200, 200), 0, "clustered").fit("plugin", "cluster", interval="leaning")
        tests = results.wald_test(np.eye(10)), results.conflict_test, results.interventional.wald_test(np.eye(10))
        rejected.append([test.pvalue < 0.05 for test in tests])
    joint, conflict, uncorrected = np.mean(rejected, axis=0)
    assert max(joint, conflict) <= 0.1 < 0.2 < uncorrected


def test_a_fit_that_borrows_nothing_has_the_experiments_robust_errors(frames):
    biased = frames[1].assign(y=frames[1]["y"] + 1e4 * (frames[1]["treat"] - frames[1]["dose"]))
    results = MatrixWeighted.from_formula("y ~ treat + dose", frames[0], biased, clusters="ward").fit()
    assert_allclose(results.bse, results.interventional.bse, rtol=1e-3)


@pytest.mark.parametrize("drift", [-3, -0.4, 0, 0.4])
def test_the_default_is_the_experiments_robust_test_under_any_drift(drift):
    trial, registry = external_controls((160, 40, 600), drift=drift)
    trial["y"] *= 3 - 2 * trial["treat"]
    results = MatrixWeighted.from_formula("y ~ treat", trial, registry).fit()
    welch = stats.ttest_ind(trial["y"][:160], trial["y"][160:], equal_var=False)
    test = results.t_test("treat = 0", alternative="larger")
    assert test.statistic.item() == pytest.approx(welch.statistic) == results.tidy()["statistic"][1]
    df = (1 / 160 + 1 / 40) ** 2 / (1 / 160**2 / 159 + 1 / 40**2 / 39)
    assert test.pvalue == pytest.approx(stats.t.sf(welch.statistic, df), rel=0.01)
    assert results.conf_int().equals(results.interventional.conf_int())
    assert_allclose(results.interventional.bse, smf.ols("y ~ treat", trial).fit().bse)
    registry = registry.assign(y=0.5 * registry["y"] + 1)
    assert_allclose(MatrixWeighted.from_formula("y ~ treat", trial, registry).fit().conf_int(), results.conf_int())


def test_the_conflict_test_holds_its_size_with_unequal_arms_and_variances():
    rng, treat, rejected = np.random.default_rng(0), np.arange(150) >= 30, []
    own, other = np.column_stack([np.ones(150), treat]), np.tile([1.0, 0.0], (300, 1))
    for _ in range(150):
        model = MatrixWeighted((rng.normal(size=150) * (3 - 2 * treat), own), (3 * rng.normal(size=300), other))
        rejected.append([model.fit("interventional", kind).conflict_test.pvalue < 0.05 for kind in (None, "nonrobust")])
    assert np.mean(rejected, axis=0)[0] < 0.09 < 0.15 < np.mean(rejected, axis=0)[1]


def test_the_summarys_numbers_agree(tmp_path):
    results = MatrixWeighted.from_formula("y ~ age + marker + treat", *external_controls()).fit()
    alone, borrowed = ([cell.data for cell in table[1]] for table in results.summary().tables[1:3])
    assert alone[0] == borrowed[0] == "treat" and alone[-1] == "150"
    (estimate, error, score, pvalue, low, high), other = map(float, alone[1:-1]), [*map(float, borrowed[4:])]
    assert_allclose([score, (low + high) / 2], [estimate / error, estimate], atol=0.002)
    assert_allclose([pvalue, low, high], [results.pvalues["treat"], *results.conf_int().loc["treat"]], atol=0.001)
    assert_allclose(other[:2], results.conf_int(interval="borrowed").loc["treat"], atol=1e-4)
    assert other[2] == pytest.approx(150 * ((high - low) / (other[1] - other[0])) ** 2, abs=1)
    assert other[2] == pytest.approx(150 + results.borrowing.loc["treat", "extra_rows"], abs=0.5)
    assert_allclose(results.sensitivity(max_bias=np.inf).table[["conf_low", "conf_high"]], [[low, high]], atol=1e-4)
    results.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(f"<h2>{name}" in page for name in ("Estimand", "Rows by source and arm", "Balance", "Sensitivity"))


def test_the_plan_shows_the_leaning_intervals_one_sided_error():
    table = MatrixWeighted.plan(300, 1500, effect=0.15, risk=0.3, controls_only=True, bias=[-0.08, 0.1], reps=10_000)
    assert table["one_sided_error"].max() < 0.03 < 0.038 < table["leaning_one_sided_error"].max() < 0.052
    assert table["leaning_power"].min() < table["power"].min() - 0.08


@pytest.mark.parametrize(("options", "rows"), [({"effect": -1, "sd": 2}, 128), ({"effect": 0.2, "risk": 0.3}, 190)])
def test_the_planned_size_is_the_textbooks(options, rows):
    table = MatrixWeighted.plan(None, 1000, power=0.8, bias=0, **options)
    assert table["rows"].item() == pytest.approx(rows, rel=0.06) and table["power"].item() == pytest.approx(
        0.8, abs=0.03
    )


@pytest.mark.parametrize("options", [{"risk": 0.9}, {"power": 0.8}, {"risk": 0.3, "bias": 0.6}, {"risk": 0.3, "sd": 2}])
def test_impossible_plans_are_refused(options):
    with pytest.raises(OptionError, match="risk|power"):
        MatrixWeighted.plan(100, 1000, effect=0.2, **options)


def test_a_bounded_one_sided_test_allows_for_the_whole_bias_on_that_side():
    """With exact external data that are off by the bound, the truth must not be rejected."""
    results = MatrixWeighted.from_estimates((0.2, 1.0), (0.2, 1e-4)).fit(max_bias=0.2)
    assert results.t_test([1], alternative="larger").pvalue == pytest.approx(0.5, abs=0.01)
    assert results.t_test(([1], 0.4), alternative="smaller").pvalue == pytest.approx(0.5, abs=0.01)


def test_the_numbers_in_one_row_of_a_table_agree():
    model = draw(0, 1, (100, 400), 0, "heteroskedastic", intercept=True)
    results = model.fit()
    for fit in (results.interventional, results.borrowed, model.fit("interventional")):
        table = fit.tidy()
        assert_allclose(table["statistic"], table["estimate"] / table["std_error"])
        assert_allclose(table["conf_high"], table["estimate"] + stats.t.ppf(0.975, fit.df_params) * table["std_error"])
        assert_allclose(compare({"fit": fit}).tidy()["std_error"], table["std_error"])
    table = results.tidy()
    assert_allclose(table["std_error"], results.borrowed.bse)
    assert_allclose(table["statistic"], table["experiment_estimate"] / table["experiment_std_error"])
