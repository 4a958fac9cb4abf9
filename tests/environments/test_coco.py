import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import causalstats as cs

pytestmark = pytest.mark.filterwarnings("error")


def fit(sim, **options):
    return cs.CoCo(sim.endog, sim.exog, sim.env, sim.exogenous).fit(**options)


@pytest.mark.parametrize("case", range(1, 6))
def test_five_cases_give_weighted_least_squares_on_the_causes(case):
    sim = cs.simulate.five_cases(case, seed=case)
    results, exog = fit(sim, sparse=True), sim.exog[sim.causes]
    variances = (sm.OLS(sim.endog, exog).fit().resid ** 2).groupby(sim.env).transform("mean")
    reference = sm.WLS(sim.endog, exog, 1 / variances).fit()
    assert results.causes == sim.causes
    assert (results.params.drop(sim.causes) == 0).all()
    assert (np.abs(results.params - reference.params)[sim.causes] < 0.05 * reference.bse).all()
    assert_allclose(results.bse[sim.causes], reference.bse, rtol=0.02)
    assert results.invariance_test.df == len(sim.causes)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
def test_equal_noise_gives_statsmodels_exactly(sites, cov_type):
    half = sites(300).query("site == 0")
    data = pd.concat([half, half.assign(site=1, group=half["group"] + 1000)], ignore_index=True)
    kwds = {"groups": data["group"]} if cov_type == "cluster" else None
    model = cs.CoCo.from_formula("gaussian ~ a + b", data, "site", exogenous=["a", "b"], weights="weight")
    results = model.fit(cov_type=cov_type, cov_kwds=kwds)
    reference = smf.wls("gaussian ~ a + b", data, weights=data["weight"]).fit(cov_type=cov_type, cov_kwds=kwds)
    assert_allclose(results.params, reference.params, rtol=1e-8)
    assert_allclose(results.cov_params(), reference.cov_params(), rtol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_each_family_finds_the_causes(sites, family):
    data = sites(seed=1)
    results = cs.CoCo.from_formula(f"{family} ~ a + b + noise + z_{family}", data, "site", family=family).fit()
    assert (results.causes, results.excluded) == (["a", "b"], [f"z_{family}"])
    if family != "gaussian":
        kind = {"binomial": smf.logit, "poisson": smf.poisson, "multinomial": smf.mnlogit}[family]
        reference = kind(f"{family} ~ a + b + noise", data).fit(disp=False, tol=1e-12)
        assert_allclose(results.params.iloc[:4], reference.params, atol=1e-7)
        assert_allclose(results.bse.iloc[:4], reference.bse, rtol=1e-6)
        assert_allclose(results.predict(data), reference.predict(data), atol=1e-7)


def test_overdispersed_counts_make_no_junk_a_cause_and_widen_the_errors(sites):
    data, rng = sites(), np.random.default_rng(1)
    data["count"] = 20 * rng.poisson(np.exp(data["a"] / 2))
    results = cs.CoCo.from_formula("count ~ a + b + noise", data, "site", family="poisson").fit()
    assert results.causes == ["a"]
    assert_allclose(
        results.bse["a"], smf.poisson("count ~ a + b + noise", data).fit(disp=False, cov_type="HC0").bse["a"], rtol=0.1
    )


@pytest.mark.parametrize("estimator", [cs.CoCo, cs.ERM, cs.IRM, cs.ICP])
def test_separation_names_the_column(sites, estimator):
    data = sites(100).assign(leak=lambda frame: frame["binomial"] + 0.1 * frame["noise"].clip(-2, 2))
    with pytest.raises(cs.SeparationError, match="'leak'"):
        estimator.from_formula("binomial ~ a + leak", data, "site", family="binomial").fit()


def test_a_factor_or_spline_stays_or_goes_whole(sites):
    data, rng = sites(), np.random.default_rng(0)
    data["kind"] = rng.choice(list("pqrs"), len(data))
    data["y"] = data["gaussian"] + (data["kind"] == "q")
    data["grade"] = pd.cut(data["y"] * data["site"] + data["noise"], [-np.inf, -1, 1, np.inf], labels=list("lmh"))
    results = cs.CoCo.from_formula("y ~ a + b + kind + grade + bs(noise, df=4)", data, "site").fit()
    assert results.causes == ["a", "b", "kind[T.q]", "kind[T.r]", "kind[T.s]"]


def test_an_excluded_column_is_not_shown_as_certain():
    results = fit(cs.simulate.five_cases(1, rows=1000))
    assert results.params["z"] == 0
    assert results.conf_int().loc["z"].isna().all()
    assert np.isnan([results.bse["z"], results.pvalues["z"]]).all()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_the_gradient_on_the_support_vanishes_in_any_mixture_of_environments(share):
    results = fit(cs.simulate.three_variables(seed=0))
    new = cs.simulate.three_variables(seed=1)
    scores = new.exog.mul(new.endog - results.predict(new.exog), axis=0).groupby(new.env).mean()
    gradient = share * scores.loc[0] + (1 - share) * scores.loc[1]
    assert gradient[results.causes].abs().max() < 0.1 < abs(gradient["x3"])


def test_many_small_environments_with_very_unequal_sizes():
    rng = np.random.default_rng(0)
    env = np.concatenate([np.repeat(np.arange(300), rng.integers(1, 12, 300)), np.full(2000, 300)])
    setting, strength = rng.normal(size=(2, 301))
    data = pd.DataFrame({"env": env, "setting": setting[env], "x": rng.normal(size=len(env)) + setting[env]})
    data["kind"] = np.where(env % 2, "p", rng.choice(["p", "q"], len(env)))
    data["y"] = data["x"] + data["setting"] + (data["kind"] == "q") + rng.normal(size=len(env))
    data["z"] = (1 + strength[env] / 2) * data["y"] + rng.normal(size=len(env))
    results = cs.CoCo.from_formula("y ~ x + setting + kind + z", data, "env").fit()
    assert results.causes == ["x", "setting", "kind[T.q]"]
    own = results.environment_params
    assert own["setting"].isna().all()
    assert own["kind[T.q]"].iloc[1::2].isna().all()
    assert own.loc[300, "x"] == pytest.approx(smf.ols("y ~ x + kind", data[env == 300]).fit().params["x"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"env": np.zeros(200)}, "only one environment"),
        ({"env": None}, "env is None"),
        ({"env": np.arange(200) < 2}, "too few rows"),
        ({"endog": np.arange(199.0)}, "199"),
        ({"exogenous": ["dose"]}, "'dose'"),
        ({"family": "gama"}, "'gama'"),
    ],
)
def test_bad_data_name_the_cause(change, message):
    sim = cs.simulate.five_cases(1, rows=100)
    with pytest.raises(ValueError, match=message):
        cs.CoCo(**{"endog": sim.endog, "exog": sim.exog, "env": sim.env} | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 1}, "'tolerance'"),
        ({"sparse": "yes"}, "sparse='yes'"),
        ({"search": "all"}, "search='all'"),
        ({"cov_type": "HC9"}, "HC9"),
        ({"cov_type": "cluster"}, "needs clusters"),
        ({"method": "efficient", "start": [1, 1, 1]}, "plain"),
        ({"start": [1, 1]}, "3 finite numbers"),
        ({"start": {"w": 1}}, "'w'"),
        ({"risk_weight": -1}, "risk_weight"),
    ],
)
def test_bad_options_name_the_cause(options, message):
    with pytest.raises(cs.OptionError, match=message):
        fit(cs.simulate.five_cases(1, rows=100), **options)


@pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning")
@pytest.mark.parametrize("estimator", [cs.CoCo, cs.ICP])
@pytest.mark.parametrize("terms", ["t * age", "t + age + I(t * age)", "t + age + I(age**2)"])
def test_a_product_keeps_its_lower_terms_so_the_origin_does_not_matter(estimator, terms):
    rng, env = np.random.default_rng(0), np.repeat([0, 1, 2], 600)
    data = pd.DataFrame({"env": env, "t": rng.binomial(1, 0.2 + 0.3 * env), "age": rng.normal(50 + 6 * env, 10)})
    data["y"] = data["age"] ** 2 / 200 if "**" in terms else data["t"] * data["age"] / 10
    data["y"] += rng.normal(size=1800)
    frames = [data.assign(age=data["age"] - origin) for origin in (0, 50)]
    fits = [estimator.from_formula(f"y ~ {terms}", frame, "env").fit() for frame in frames]
    assert fits[0].causes == fits[1].causes
    assert "age" in fits[0].causes
    assert_allclose(fits[0].predict(frames[0]), fits[1].predict(frames[1]), atol=1e-8)
