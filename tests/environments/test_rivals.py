import itertools

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, special

import causalstats as cs
from causalstats.environments.rivals.icp_tests import TwoSampleTests

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def parts(sim):
    return [(sim.exog[sim.env == own].to_numpy(), sim.endog[sim.env == own].to_numpy()) for own in sim.env.unique()]


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
def test_erm_is_least_squares(sites, cov_type, weights):
    data, formula = sites(100), "gaussian ~ a * b + z_gaussian"
    options = {"cov_type": cov_type, "cov_kwds": {"groups": data["group"]} if cov_type == "cluster" else None}
    results = cs.ERM.from_formula(formula, data, "site", weights=weights).fit(**options)
    reference = smf.wls(formula, data, weights=data[weights] if weights else 1.0).fit(**options, use_t=results.use_t)
    names = reference.params.index
    assert_allclose(results.params[names], reference.params, rtol=1e-8)
    assert_allclose(results.cov_params().loc[names, names], reference.cov_params(), rtol=1e-8)
    assert_allclose(results.conf_int().loc[names], reference.conf_int(), rtol=1e-8)
    assert results.f_test("a = b, a:b = 0").pvalue == pytest.approx(reference.f_test("a = b, a:b = 0").pvalue, abs=1e-8)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_erm_is_a_glm(sites, family, cov_type):
    data, formula = sites(100), f"{family} ~ a + z_{family}"
    options = {"cov_type": cov_type, "cov_kwds": {"groups": data["group"]} if cov_type == "cluster" else None}
    results = cs.ERM.from_formula(formula, data, "site", family=family).fit(**options)
    reference = smf.glm(formula, data, family=getattr(sm.families, family.title())()).fit(tol=1e-14, **options)
    assert_allclose(results.params, reference.params, rtol=1e-8)
    assert_allclose(results.cov_params(), reference.cov_params(), rtol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("estimator", [cs.IRM, cs.VREx, cs.RVP])
def test_a_penalised_fit_minimises_its_definition(sites, estimator, family):
    data = sites(300)
    x, y, site = data[["a", "b", f"z_{family}"]].to_numpy(), data[family].to_numpy(), data["site"].to_numpy()

    def terms(params):
        eta = x @ params
        losses = (eta - y) ** 2 / 2 if family == "gaussian" else np.logaddexp(0, eta) - y * eta
        slopes = ((eta if family == "gaussian" else special.expit(eta)) - y) * eta
        return np.bincount(site, losses) / 300, np.bincount(site, slopes) / 300

    unit = optimize.minimize(lambda params: terms(params)[0].mean(), np.zeros(3)).fun

    def objective(params):
        risks, slopes = np.array(terms(params)) / unit
        penalties = {cs.IRM: np.mean(slopes**2), cs.VREx: risks.var(), cs.RVP: np.sqrt(risks.var() + 1e-6)}
        return risks.mean() + 3 * penalties[estimator]

    results = estimator(y, x, site, family=family).fit(penalty=3)
    assert_allclose(optimize.minimize(objective, results.params + 0.01, tol=1e-10).x, results.params, atol=1e-4)
    assert np.isnan(results.bse).all()
    assert "bootstrap" in str(results.summary())


def test_a_path_starts_at_pooling_and_agrees_with_single_fits():
    sim = cs.simulate.five_cases(2, rows=1000)
    model = cs.IRM(sim.endog, sim.exog, sim.env)
    path = model.path([0, 30])
    assert_allclose(path.loc[0], sm.OLS(sim.endog, sim.exog).fit().params, atol=1e-8)
    assert_allclose(path.loc[30], model.fit(penalty=30).params)


def test_the_default_penalty_is_0_where_the_environments_agree():
    sim = cs.simulate.five_cases(5, rows=1000, scales=(1, 1))
    assert cs.VREx(sim.endog, sim.exog, sim.env).fit().settings == {"penalty": 0}


def test_dantzig_solves_the_difference_of_moments():
    sim = cs.simulate.five_cases(5, rows=2000)
    (x, y), (other_x, other_y) = parts(sim)
    expected = np.linalg.solve(x.T @ x - other_x.T @ other_x, x.T @ y - other_x.T @ other_y)
    assert_allclose(cs.CausalDantzig(sim.endog, sim.exog, sim.env).fit().params, expected, rtol=1e-8)


def test_dantzig_says_when_a_column_is_not_disturbed():
    sim = cs.simulate.five_cases(2)
    with pytest.warns(cs.IdentificationWarning, match="not identified"):
        assert cs.CausalDantzig(sim.endog, sim.exog, sim.env).fit().bse.isna().all()


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
@pytest.mark.parametrize("estimator", [cs.CausalDantzig, cs.AnchorRegression, cs.EILLS])
def test_standard_errors_match_the_spread_over_samples(estimator, cov_type):
    rng, env, fits = np.random.default_rng(0), np.repeat([0, 1, 2], 400), []
    for _ in range(150):
        hidden = rng.normal(size=1200) * (estimator is not cs.EILLS)
        x = hidden[:, None] + rng.normal(size=(1200, 2)) * np.array([[1, 1], [3, 1], [1, 3]])[env] + env[:, None]
        fits.append(
            estimator(x @ [1, -1] + 2 * hidden + rng.normal(size=1200), sm.add_constant(x), env).fit(cov_type=cov_type)
        )
    spread = np.std([fit.params for fit in fits], axis=0)
    assert_allclose(np.mean([fit.bse for fit in fits], axis=0), spread, rtol=0.18)


@pytest.mark.parametrize("gamma", [0.5, 1, 4, 100])
def test_anchor_regression_agrees_with_ivmodels(gamma):
    peer = pytest.importorskip("ivmodels.models.anchor_regression")
    sim = cs.simulate.random_graph(8, rows=100)
    reference = peer.AnchorRegression(gamma=gamma).fit(
        sim.exog.to_numpy(), sim.endog.to_numpy(), np.eye(4)[sim.env][:, 1:]
    )
    results = cs.AnchorRegression(sim.endog, sm.add_constant(sim.exog), sim.env).fit(gamma=gamma)
    assert_allclose(results.params, [reference.intercept_, *reference.coef_], rtol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_icp_agrees_with_causalicp(seed):
    peer = pytest.importorskip("causalicp")
    sim = cs.simulate.negdro(6, rows=150, seed=seed)
    reference = peer.fit([np.column_stack(part) for part in parts(sim)], 6, alpha=0.01, verbose=False)
    # The peer corrects for one comparison fewer than it makes, here three for four environments.
    results = cs.ICP(sim.endog, sm.add_constant(sim.exog), sim.env).fit(alpha=0.01 * 4 / 3)
    names = sim.exog.columns.to_numpy()
    sets = results.invariant_sets
    assert set(sets["causes"]) == {tuple(names[sorted(own)]) for own in reference.accepted_sets}
    for at, name in enumerate(names):  # Its p-value for a column is the largest among the sets without it.
        without = sets["pvalue"][[name not in own for own in sets["causes"]]]
        expected = min(max(reference.pvalues[at], 0.01) * 4 / 3, 1)
        assert max(without, default=0.01 * 4 / 3) == pytest.approx(expected, rel=1e-6)
    assert results.causes == [f"x{at + 1}" for at in sorted(reference.estimate)]
    low, high = results.conf_int().drop("const").to_numpy().T
    assert ((low <= sim.truth) & (sim.truth <= high) & (low < high)).all()


def test_icp_for_a_binary_outcome(sites):
    results = cs.ICP.from_formula("binomial ~ a + b + z_binomial", sites(seed=1), "site", family="binomial").fit()
    assert results.causes == ["a", "b"]


def test_icp_says_when_every_set_is_rejected(sites):
    data = sites(300).assign(y=lambda frame: frame["gaussian"] + 3 * (frame["site"] == 1))
    with pytest.warns(cs.IdentificationWarning, match="every set is rejected"):
        results = cs.ICP.from_formula("y ~ a + b", data, "site").fit()
    assert results.causes == []
    assert results.conf_int().isna().all(axis=None)


@pytest.mark.parametrize("groups", ["within", "across"])
def test_icp_with_clusters_tests_each_set_as_its_own_fit_would(groups):
    data = cs.simulate.five_cases(2, rows=300, seed=1).data
    data["cluster"] = np.arange(600) // 4 if groups == "within" else np.arange(600) % 97
    results = cs.ICP.from_formula("y ~ x1 + x2 + x3 + z", data, "env", clusters="cluster").fit(alpha=1e-6)
    assert 1 < len(results.invariant_sets) < 16
    fits = [
        cs.ERM.from_formula(f"y ~ {' + '.join(['1', *causes])}", data, "env", clusters="cluster").fit()
        for causes in results.invariant_sets["causes"]
    ]
    assert_allclose(results.invariant_sets["pvalue"], [own.invariance_test.pvalue for own in fits], rtol=1e-7)
    assert_allclose(results.invariant_sets["risk"], [np.mean(own.resid**2) for own in fits])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("width", [4, 10])
def test_eills_agrees_with_its_definition(width, seed):
    sim = cs.simulate.five_cases(3, rows=200, seed=seed) if width == 4 else cs.simulate.random_graph(width, 200, seed)
    moments, found = [(x.T @ x / 200, x.T @ y / 200) for x, y in parts(sim)], []
    for kept in map(np.flatnonzero, itertools.product([0, 1], repeat=width)):
        own = [(gram[np.ix_(kept, kept)], cross[kept]) for gram, cross in moments]
        right = sum(cross + 20 * gram @ cross for gram, cross in own)
        params = np.zeros(width)
        params[kept] = np.linalg.solve(sum(gram + 20 * gram @ gram for gram, _ in own), right)
        found.append((sum(20 * cross @ cross for _, cross in own) - right @ params[kept], params))
    results = cs.EILLS(sim.endog, sim.exog, sim.env).fit(gamma=20, standardize=False)
    assert_allclose(results.params, min(found, key=lambda own: own[0])[1], atol=1e-8)


@pytest.mark.parametrize("estimator", [cs.ICP, cs.EILLS])
def test_many_columns_are_preselected(estimator):
    sim = cs.simulate.negdro(40, rows=2000)
    results = estimator(sim.endog, sim.exog, sim.env).fit()
    assert results.settings["search"] == "preselected"
    assert {"x1", "x3"} <= set(results.causes)


@pytest.mark.parametrize("estimator", [cs.CausalDantzig, cs.AnchorRegression, cs.EILLS])
def test_least_squares_estimators_refuse_other_families_and_predictors(sites, estimator):
    with pytest.raises(cs.OptionError, match="least squares"):
        estimator.from_formula("poisson ~ a", sites(50), "site", family="poisson")
    with pytest.raises(cs.OptionError, match="linear"):
        estimator.from_formula("gaussian ~ a", sites(50), "site", predictor=cs.MLP())


def test_icp_holds_its_level_with_three_environments():
    rng, sizes, rejected = np.random.default_rng(0), np.full(3, 40), 0
    for _ in range(10):
        noise = rng.normal(size=(4000, 3, 40))
        pvalues = TwoSampleTests(sizes, 1.0 * sizes, 0.05).pvalues(
            noise.mean(axis=2).T, 39 * noise.var(axis=2, ddof=1).T
        )
        rejected += np.count_nonzero(pvalues <= 0.05)
    assert 0.035 < rejected / 40_000 < 0.052
