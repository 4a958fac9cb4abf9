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
    assert "4 sets of terms are invariant" in " ".join(str(results.summary()).split())


def test_environments_that_are_too_alike():
    with pytest.warns(cs.IdentificationWarning, match="too alike.*'z'"):
        results = fit(cs.simulate.five_cases(5, seed=0, scales=(1, 1)))
    assert (results.identification, results.confirmed_causes) == ("alike", ["x1"])
    assert results.rank_check.to_dict() == {"x1": False}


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


def test_a_model_that_is_not_exact_is_no_cause_for_a_warning_unless_the_fit_is_sparse(sites):
    data = sites().assign(y=lambda frame: (3 + frame["site"] / 3) * frame["a"] + frame["noise"])
    model = cs.CoCo.from_formula("y ~ a + b", data, "site")
    with pytest.warns(cs.IdentificationWarning, match="No invariant set"):
        sparse = model.fit(sparse=True)
    for results in (model.fit(), sparse):
        assert (results.causes, results.identification) == (["a"], "none")
        assert not results.invariant_sets["chosen"].any()


def test_sachs_is_not_exactly_invariant(data_folder):
    cells = pd.read_csv(data_folder / "sachs.csv")
    logs = np.log(cells.drop(columns="condition"))
    assert cs.CoCo(logs["erk"], logs.assign(erk=1.0), cells["condition"]).fit().identification == "none"


def test_one_cluster_for_each_environment_leaves_no_exact_test_but_the_selection_works(sites):
    results = cs.CoCo.from_formula("gaussian ~ a + b + z_gaussian", sites(), "site", clusters="site").fit()
    assert np.isnan(results.invariance_test.pvalue)
    assert (results.identification, results.excluded) == ("alike", ["z_gaussian"])
    assert "untestable" in str(results.summary())


def test_a_set_that_nothing_can_test_is_not_one_solution():
    rng, env = np.random.default_rng(0), np.repeat(range(4), 500)
    y = env + rng.normal(size=2000)
    data = pd.DataFrame({"y": y, "z": y + rng.normal(size=2000) * (0.3 + env), "env": env})
    results = cs.CoCo.from_formula("y ~ z", data, "env").fit()
    assert (results.excluded, results.identification, results.effective_interventions) == (["z"], "alike", False)
    assert "one solution" not in str(results.summary()).lower()


def test_a_random_split_identifies_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    with pytest.warns(cs.IdentificationWarning, match="too alike"):
        assert cs.CoCo(x + rng.normal(size=2000), x, np.arange(2000) % 4).fit().identification == "alike"
