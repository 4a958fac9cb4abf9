"""The default fit leaves out what the environments refute, and nothing else."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import causalstats as cs
from benchmarks import panels, scenarios
from causalstats.environments.coco.changes import Change
from causalstats.environments.coco.evidence import Corrections
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.selection import Rule
from causalstats.environments.subsets import members_of, residual_squares

pytestmark = pytest.mark.filterwarnings("error", "ignore::causalstats.IdentificationWarning")


def fit(data, formula="y ~ .", family="gaussian", **options):
    return cs.CoCo.from_formula(formula, data, "env", family=family).fit(**options)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_with_nothing_to_refute_the_fit_is_the_regression_that_was_written(family):
    data = cs.simulate.sites("plain", seed=3).data.drop(columns="marker")
    data["y"] = 1 * (data["y"] > 0) if family == "binomial" else data["y"]
    results, formula = fit(data, family=family), "y ~ " + " + ".join(data.columns[1:-1])
    reference = (smf.ols if family == "gaussian" else smf.logit)(formula, data).fit(disp=False)
    assert_allclose(results.params, reference.params, atol=1e-8)
    assert_allclose(results.pooled_params, reference.params, atol=1e-8)
    steady = results.spread == 0
    assert steady.sum() >= 10
    spanned = np.any([own != results.params for own in results.spanned_params], axis=0) & steady
    assert spanned.sum() <= 4
    assert_allclose(results.conf_int()[steady & ~spanned][1:], reference.conf_int()[steady & ~spanned][1:], atol=1e-7)
    assert set(results.selection["status"]) == {"cause", "adjusted for"}


@pytest.mark.parametrize("scenario", ["plain", "levels", "binary", "curved"])
def test_the_marker_goes_and_the_confounders_stay(scenario):
    family, covered = "binomial" if scenario == "binary" else "gaussian", []
    for seed in range(10):
        sim = cs.simulate.sites(scenario, seed=seed)
        results = fit(sim.data, family=family)
        assert results.excluded == ["marker"]
        assert results.params["marker"] == 0
        low, high = results.conf_int().loc["treat"]
        covered.append(low < sim.truth["treat"] < high)
    assert sum(covered) >= 8


def test_the_selection_says_why_and_what_pooling_gave():
    data = cs.simulate.sites(seed=1).data
    results, pooled = fit(data), cs.ERM.from_formula("y ~ .", data, "env").fit()
    table = results.selection
    assert table.index.tolist() == data.columns[1:-1].tolist()
    assert_allclose(table["pooled_estimate"], pooled.params[1:])
    assert table.loc["marker", "evidence"] > 10 > 3 > table["evidence"].drop("marker").max()
    assert results.causes == table.index[table["status"] == "cause"].tolist()
    text = " ".join(str(results.summary()).split())
    assert "Excluded: 'marker'. It acts as an effect of the outcome" in text
    assert f"Pooled regression gives it {pooled.params['marker']:.4g}" in text
    assert "hidden confounder" in text


def test_each_environments_own_estimates_show_the_excluded_term():
    data = cs.simulate.sites(seed=1).data
    results, rows = fit(data), data[data["env"] == 2]
    columns = sm.add_constant(rows.drop(columns=["y", "env"]))
    own = results.environment_params.loc[2]
    assert own["marker"] == pytest.approx(sm.OLS(rows["y"], columns).fit().params["marker"])
    assert own["treat"] == pytest.approx(sm.OLS(rows["y"], columns.drop(columns="marker")).fit().params["treat"])
    assert "marker" in [label.get_text().split()[0] for label in results.plot_environments().get_yticklabels()]


def test_a_case_control_study_keeps_its_causes():
    for seed in range(5):
        assert fit(scenarios.case_control(seed), family="binomial").causes == ["x1", "x2", "x3"]


def test_a_confounder_that_sites_record_with_unequal_error_stays():
    assert sum(bool(fit(scenarios.noisy_confounder(seed)).excluded) for seed in range(20)) <= 1


def test_a_site_with_a_constant_outcome_refutes_nothing():
    rng, env = np.random.default_rng(1), np.repeat(range(4), [800, 800, 800, 25])
    data = pd.DataFrame({"env": env, "x": rng.normal(size=len(env)) * (1 + env), "w": rng.normal(size=len(env))})
    data["y"] = np.where(env == 3, 2, rng.normal(data["x"] + data["w"]))
    results = fit(data)
    assert results.causes == ["x", "w"]
    assert_allclose(results.params[["x", "w"]], 1, atol=0.06)


def test_a_product_goes_with_its_spurious_factor():
    results = fit(cs.simulate.sites(seed=2).data, "y ~ treat * marker + c0 + I(marker**2)")
    assert sorted(results.excluded) == ["I(marker ** 2)", "marker", "treat:marker"]
    assert "treat" in results.causes


def test_a_power_of_a_trusted_term_is_no_effect_of_the_outcome():
    data = cs.simulate.five_cases(5, seed=0).data
    data["y"] += (data["env"] - 0.5) * data["x1"] ** 2
    assert fit(data, "y ~ x1 + I(x1**2)").selection.loc["I(x1 ** 2)", "evidence"] == 0


def test_an_exogenous_term_is_never_excluded():
    results = cs.CoCo.from_formula("y ~ .", cs.simulate.sites(seed=2).data, "env", exogenous="marker").fit()
    assert results.selection.loc["marker", "status"] == "cause"
    assert np.isnan(results.selection.loc["marker", "evidence"])


def test_intervals_span_the_fits_with_and_without_a_term_in_doubt():
    sim = cs.simulate.five_cases(5, rows=45, seed=0)
    results = cs.CoCo(sim.endog, sim.exog, sim.env).fit()
    assert results.selection["status"].tolist() == ["cause", "in doubt"]
    both, alone = (sm.OLS(sim.endog, own).fit() for own in (sim.exog, sim.exog[["x1"]]))
    assert_allclose(results.params, both.params)
    limits = results.conf_int()
    assert limits.loc["x1", 0] <= both.conf_int().loc["x1", 0] + 1e-9
    assert limits.loc["x1", 1] == pytest.approx(alone.conf_int().loc["x1", 1], rel=1e-4)  # On one df fewer.
    assert limits.loc["z", 0] <= 0 < both.conf_int().loc["z", 0]
    assert results.t_test(f"x1 = {limits.loc['x1', 1]}").pvalue == pytest.approx(0.05)
    boot = results.bootstrap(50).conf_int()
    assert (boot[0] <= limits[0]).all()
    assert (boot[1] >= limits[1]).all()


def test_the_causes_of_random_graphs_are_covered():
    covered = []
    for seed in range(25):
        sim = cs.simulate.random_graph(12, rows=400, seed=seed)
        limits, truth = fit(sim.data).conf_int().loc[sim.causes], sim.truth[sim.causes]
        covered += ((limits[0] < truth) & (truth < limits[1])).tolist()
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize(("example", "family"), [(1, "gaussian"), (2, "binomial"), (3, "binomial")])
def test_predictions_survive_a_change_in_the_spurious_columns(example, family):
    train, test = scenarios.unit_test(example, seed=0)
    causes = smf.ols("y ~ x0 + x1 + x2 + x3 + x4", train).fit()
    guesses = fit(train, family=family).predict(test), causes.predict(test)
    ours, oracle = (np.mean((test["y"] - (own if example == 1 else own > 0.5)) ** 2) for own in guesses)
    assert ours < oracle + 0.02


def test_classes_that_the_causes_determine_get_no_standard_errors():
    with pytest.warns(cs.IdentificationWarning, match="separate the classes"):
        results = fit(scenarios.unit_test(2, seed=0, rows=2000)[0], family="binomial")
    assert results.conf_int().isna().all(axis=None)
    assert "no standard errors" in " ".join(str(results.summary()).split())


def test_a_weight_or_a_cluster_reaches_the_evidence():
    rng, env = np.random.default_rng(0), np.repeat(range(5), 600)
    cluster = np.arange(3000) // 30
    x = rng.normal(size=100)[cluster] + 0.3 * rng.normal(size=3000)
    data = pd.DataFrame({"env": env, "x": x, "y": 0.5 * x + 2 * rng.normal(size=100)[cluster] + rng.normal(size=3000)})
    results = cs.CoCo.from_formula("y ~ x", data, "env", clusters=cluster).fit()
    reference = cs.ERM.from_formula("y ~ x", data, "env", clusters=cluster).fit()
    assert results.selection.loc["x", "status"] != "spurious"
    assert_allclose(results.conf_int(), reference.conf_int(), rtol=1e-6)
    assert fit(data).levels.abs().max() > 0.1


def test_an_exposure_is_not_taken_for_a_change():
    rng, env = np.random.default_rng(0), np.repeat(range(4), 1000)
    data = pd.DataFrame({"env": env, "x": rng.normal(env / 3), "time": rng.uniform(0.5, 1.5, 4000) * 3.0**env})
    data["y"] = rng.poisson(data["time"] * np.exp(0.4 * data["x"] - 1))
    results = cs.CoCo.from_formula("y ~ x", data, "env", family="poisson", exposure="time").fit()
    assert results.causes == ["x"]
    assert_allclose(results.params, smf.poisson("y ~ x", data, exposure=data["time"]).fit(disp=False).params, atol=1e-7)


def test_a_cause_that_sites_spread_out_is_not_refuted_by_the_logits_curve():
    rng, env = np.random.default_rng(0), np.repeat(range(4), 3000)
    x = rng.normal(size=(12_000, 2)) * np.array([[0.5, 1], [1, 1], [2, 1], [3, 1]])[env]
    data = pd.DataFrame({"env": env, "x": x[:, 0], "w": x[:, 1], "y": rng.binomial(1, expit(x.sum(axis=1)))})
    assert fit(data, family="binomial").causes == ["x", "w"]


def test_a_leak_into_skewed_counts_goes_although_the_log_link_suits_it_badly():
    own = next(own for own in panels.development() if own.name == "NMES1988")
    for seed in range(3):
        leaky = panels.with_leak(own, own.data["y"].std(), seed)
        assert fit(leaky.data[leaky.data["env"] != "west"], leaky.formula, "poisson").excluded == ["leak"]


def test_light_tunnel(data_folder):
    runs = ["reference", *(f"{name}_strong" for name in ("t_vis_1", "t_ir_2", "t_vis_2", "t_ir_3", "v_c"))]
    data, colours = pd.read_csv(data_folder / "chamber_lt.csv.gz"), ["red", "green", "blue"]
    data = data[data["environment"].isin(runs)].assign(env=lambda own: own["environment"])
    formula = "ir_1 ~ red + green + blue + current + vis_1 + ir_2 + vis_2 + ir_3"
    results = fit(data, formula)
    assert results.causes == fit(data, formula, sparse=True).causes == colours
    assert_allclose(results.params[colours], smf.ols("ir_1 ~ red + green + blue", data).fit().params[1:], rtol=0.05)


@pytest.mark.parametrize(("columns", "search"), [(10, "exhaustive"), (21, "local"), (100, "local")])
def test_a_sparse_fit_keeps_the_causes_alone(columns, search):
    sim = cs.simulate.negdro(columns, rows=1000, seed=0)
    results = cs.CoCo(sim.endog, sim.exog, sim.env).fit(sparse=True)
    assert (results.causes, results.excluded, results.settings["search"]) == (sim.causes, ["x4", "x5"], search)
    assert (results.params.drop(sim.causes) == 0).all()
    assert results.selection.loc["x6", "status"] == "weak"


@pytest.mark.parametrize("search", ["auto", "local", "exhaustive"])
def test_a_sparse_fit_of_the_eills_model(search):
    sims = [cs.simulate.eills(1000, seed) for seed in range(10)]
    fits = [cs.CoCo(sim.endog, sim.exog, sim.env).fit(sparse=True, search=search) for sim in sims]
    assert sum(own.causes == sim.causes for own, sim in zip(fits, sims, strict=True)) >= 9


def test_a_sparse_fits_bootstrap_allows_for_a_weak_confounder():
    rng, env = np.random.default_rng(5), np.repeat([0, 1, 2], 200)
    a = rng.normal(size=600)
    t = 0.8 * a + 0.6 * rng.normal(size=600) + 0.5 * env
    model = cs.CoCo(0.5 * t + 0.25 * a + rng.normal(size=600), pd.DataFrame({"const": 1.0, "t": t, "a": a}), env)
    results = model.fit(sparse=True)
    assert results.selection["status"].tolist() == ["cause", "weak"]
    assert results.bootstrap(200).conf_int().loc["t", 0] <= model.fit().conf_int().loc["t", 0] + 1e-3


def test_the_evidence_is_the_same_for_one_set_as_among_many(sites):
    data = sites(200).assign(kind=np.tile(list("pqr"), 200), env=lambda own: own["site"])
    task = fit(data, "gaussian ~ a * b + kind + z_gaussian").refit.task
    sets, scatter = task.terms.with_lower(members_of(np.arange(32), 5)), Scatter.of(task.design)
    together = Rule(task.terms, scatter, Corrections.none(5)).weigh(sets)
    for number, members in enumerate(sets):
        alone = Rule(task.terms, scatter, Corrections.none(5)).weigh(members[None])
        assert_allclose(alone.spurious[0], together.spurious[number], atol=1e-8)


def test_a_terms_gain_is_its_f_statistic(sites):
    data = sites(200).assign(kind=np.tile(list("pqr"), 200), env=lambda own: own["site"])
    data["y"] = data["gaussian"] + 3 * data["site"] + (data["kind"] == "q")
    task = fit(data, "y ~ a + kind + b").refit.task
    full = smf.ols("y ~ a + kind + b + C(env)", data).fit()
    for members in ([True, True, True], [True, False, True]):
        gain = Rule(task.terms, Scatter.of(task.design), Corrections.none(3)).weigh(np.array([members])).gain[0, 1]
        assert gain == pytest.approx(2 * full.wald_test_terms(scalar=True).table.loc["kind", "statistic"], rel=0.01)


def test_enumeration_agrees_with_one_fit_for_each_subset():
    values = np.random.default_rng(0).normal(size=(3, 40, 6))
    groups, products = [np.array([1]), np.array([2, 3]), np.array([4])], values.mT @ values
    found = residual_squares(products.sum(axis=0), products, np.array([0]), groups)
    for number, members in enumerate(members_of(np.arange(8), 3)):
        columns = np.concatenate([[0], *(own for own, kept in zip(groups, members, strict=True) if kept)])
        squares = [np.linalg.lstsq(own[:, columns], own[:, -1])[1][0] for own in (np.vstack(values), *values)]
        assert_allclose(found[:, number], [squares[0], sum(squares[1:])], rtol=1e-7)


def test_thousands_of_environments_do_not_turn_a_slight_flaw_into_certainty():
    slight, clear = (Change(np.array(1.0 + excess) * 5000, np.array(5000)) for excess in (0.1, 5))
    assert slight.pvalue < 1e-6
    assert slight.cost < 8 < 20 < clear.cost


def test_subsets_of_thousands_of_environments_add_up():
    values = np.random.default_rng(0).normal(size=(3000, 9, 6))
    products, fixed, groups = values.mT @ values, np.array([0]), [np.array([1]), np.array([2, 3]), np.array([4])]
    parts = [residual_squares(products[0], own, fixed, groups)[1] for own in np.split(products, 6)]
    assert_allclose(residual_squares(products[0], products, fixed, groups)[1], np.sum(parts, axis=0))


def test_the_selection_is_the_fits_after_the_rows_change():
    sim = cs.simulate.five_cases(2, rows=20_000, seed=0)
    y, x = sim.endog.to_numpy().copy(), sim.exog.to_numpy().copy()
    early, late = (cs.CoCo(y, x, sim.env).fit() for _ in range(2))
    table, limits = early.selection, early.conf_int()
    y[:], x[:] = 0.0, 1.0
    assert late.selection.equals(table)
    assert_allclose(late.conf_int(), limits)
