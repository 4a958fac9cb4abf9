import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import causalstats as cs

pytestmark = pytest.mark.filterwarnings("error")


def fit(sim):
    return cs.CoCo(sim.endog, sim.exog, sim.env, sim.exogenous).fit()


def test_one_solution():
    results = fit(cs.simulate.three_variables(seed=0))
    assert (results.identification, results.effective_interventions) == ("unique", True)
    assert results.invariant_sets["causes"].tolist() == [("x1", "x2")]
    assert results.confirmed_causes == ["x1", "x2"]
    assert "One solution" in str(results.summary())


def test_rivals_are_listed_with_their_ranges():
    sim = cs.simulate.five_cases(3, seed=1)
    results = fit(sim)
    assert set(results.invariant_sets["causes"]) == {("x1",), ("x1", "x2"), ("x1", "x3"), ("x1", "x2", "x3")}
    assert (results.confirmed_causes, results.effective_interventions) == (["x1"], False)
    alone = sm.OLS(sim.endog, sim.exog["x1"]).fit().params["x1"]
    assert_allclose(results.coefficient_ranges.loc["x1"], [2, alone], atol=0.03)
    assert "disturbed in some environment" in " ".join(str(results.summary()).split())


def test_environments_that_are_too_alike():
    with pytest.warns(cs.IdentificationWarning, match="too alike.*'z'"):
        results = fit(cs.simulate.five_cases(5, seed=0, scales=(1, 1)))
    assert (results.identification, results.confirmed_causes) == ("alike", ["x1"])
    assert results.rank_check.to_dict() == {"x1": False}


def test_no_invariant_set_still_gives_the_best_trade_off(sites):
    data = sites().assign(y=lambda frame: (3 + frame["site"] / 3) * frame["a"] + frame["noise"])
    with pytest.warns(cs.IdentificationWarning, match="No invariant set"):
        results = cs.CoCo.from_formula("y ~ a + b", data, "site").fit()
    assert (results.causes, results.identification, results.confirmed_causes) == (["a"], "none", [])
    assert results.invariant_sets.empty
    assert results.coefficient_ranges.isna().all(axis=None)


def test_sachs_has_no_invariant_set(data_folder):
    cells = pd.read_csv(data_folder / "sachs.csv")
    logs = np.log(cells.drop(columns="condition"))
    with pytest.warns(cs.IdentificationWarning, match="No invariant set"):
        assert cs.CoCo(logs["erk"], logs.assign(erk=1.0), cells["condition"]).fit().invariant_sets.empty


def test_one_cluster_for_each_environment_leaves_nothing_to_test(sites):
    with pytest.warns(cs.IdentificationWarning, match="cannot be tested"):
        results = cs.CoCo.from_formula("gaussian ~ a + b", sites(), "site", clusters="site").fit()
    assert np.isnan(results.invariance_test.pvalue)


def test_rank_check():
    assert fit(cs.simulate.five_cases(5, seed=0)).rank_check.to_dict() == {"x1": True}
    # x2 and x3 follow x1 in the same way everywhere, so their share of its effect is open.
    assert fit(cs.simulate.five_cases(3, seed=0)).rank_check.to_dict() == {"x1": False}


def test_the_statistic_is_hansens():
    sim = cs.simulate.five_cases(5, seed=3)
    x, y = sim.exog[["x1"]].assign(const=1.0).to_numpy(), sim.endog.to_numpy()
    residual = sm.OLS(y, x).fit().resid

    def criterion(params):
        total = 0.0
        for own in (sim.env == 0, sim.env == 1):
            score, meat = x[own].T @ (y - x @ params)[own], (x[own].T * residual[own] ** 2) @ x[own]
            total += score @ np.linalg.solve(meat, score)
        return total

    test = cs.ERM(y, x, sim.env).fit().invariance_test
    assert test.statistic == pytest.approx(optimize.minimize(criterion, [2, 0]).fun, rel=2e-3, abs=2e-3)
    assert (test.df, test.pvalue) == (2, pytest.approx(stats.chi2.sf(test.statistic, 2)))


@pytest.mark.parametrize("noise", ["by environment", "by covariate", "heavy", "clusters", "clusters across"])
def test_the_invariance_test_holds_its_size(noise):
    rng, env, pvalues = np.random.default_rng(0), np.repeat([0, 1], 400), []
    clusters = {"clusters": np.arange(800) // 8, "clusters across": np.arange(800) % 100}.get(noise)
    for _ in range(250):
        x, errors = rng.normal(size=800) + env, rng.standard_t(3 if noise == "heavy" else 100, 800)
        errors *= {"by environment": 1 + 4 * env, "by covariate": x**2}.get(noise, 1)
        errors += 0 if clusters is None else 2 * rng.normal(size=100)[clusters]
        pvalues.append(cs.ERM(x + errors, sm.add_constant(x), env, clusters=clusters).fit().invariance_test.pvalue)
    assert 0.015 <= np.mean(np.array(pvalues) < 0.05) <= 0.09
    assert 0.4 < np.mean(pvalues) < 0.6


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_each_environments_own_estimate(sites, family):
    data, formula = sites(300), f"{family} ~ a + z_{family}"
    results = cs.ERM.from_formula(formula, data, "site", family=family).fit()
    for site, rows in data.groupby("site"):
        kind = sm.families.Gaussian() if family == "gaussian" else sm.families.Binomial()
        reference = sm.GLM.from_formula(formula, rows, family=kind).fit()
        assert_allclose(results.environment_params.loc[site], reference.params, rtol=1e-6)
        assert_allclose(results.environment_bse.loc[site], reference.bse, rtol=1e-4)


def test_a_subset_that_passes_only_by_its_noise_does_not_displace_the_causes():
    rng, env = np.random.default_rng(0), np.repeat([0, 1], 5000)
    x = rng.normal(size=(10_000, 2))
    with pytest.warns(cs.IdentificationWarning, match="only much weaker"):
        results = cs.CoCo(x @ [5, 5] + 0.1 * env + rng.normal(size=10_000), sm.add_constant(x), env).fit()
    assert results.causes == ["x1", "x2"]


def test_a_weak_confounder_is_pointed_out_and_the_bootstrap_allows_for_it():
    rng, env = np.random.default_rng(5), np.repeat([0, 1, 2], 200)
    a = rng.normal(size=600)
    t = 0.8 * a + 0.6 * rng.normal(size=600) + 0.5 * env
    exog = pd.DataFrame({"const": 1.0, "t": t, "a": a})
    results = cs.CoCo(0.5 * t + 0.25 * a + rng.normal(size=600), exog, env).fit()
    assert results.causes == ["t"]
    assert results.conf_int().loc["t", 0] > 0.5 > results.bootstrap(200).conf_int().loc["t", 0]
    assert any("'a' fell short" in note for note in results.notes)


def test_two_invariant_sets_that_contradict_each_other():
    rng, env = np.random.default_rng(0), np.repeat([0, 1], 2000)
    x = rng.normal(size=4000)
    y = x + rng.normal(size=4000)
    # Either slope gives the same regression of y on z alone.
    exog = pd.DataFrame({"x": x, "z": y * np.where(env, 2.0, 0.25) + rng.normal(size=4000)})
    with pytest.warns(cs.IdentificationWarning, match="decide between"):
        results = cs.CoCo(y, exog, env).fit()
    low, high = results.bootstrap(100).conf_int().loc["x"]
    assert low <= 0 < 1 < high
