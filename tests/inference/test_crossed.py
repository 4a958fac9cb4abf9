"""HC0, the sandwiches of a grouped binomial, and clusters in two ways."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import causalstats as cs

WAYS = ["firm", "year"]


@pytest.fixture(scope="module")
def panel():
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, 40, 1500), rng.integers(0, 25, 1500)
    x, z, noise = (rng.normal(size=40)[firm] + rng.normal(size=25)[year] + rng.normal(size=1500) for _ in range(3))
    data = pd.DataFrame({"firm": firm, "year": year, "x": x, "z": z, "y": x + noise, "site": np.arange(1500) % 2})
    cases = rng.binomial(9, 1 / (1 + np.exp(-data["y"] / 3)))
    return data.assign(event=1 * (data["y"] > 0), cases=cases, others=9 - cases)


def erm(data, formula="y ~ x + z", **options):
    return cs.ERM.from_formula(formula, data, "site", **options)


@pytest.mark.parametrize("outcome", ["y", "event", "cases + others"])
def test_hc0_and_two_way_clusters_are_statsmodels(panel, outcome):
    formula, family = f"{outcome} ~ x + z", sm.families.Gaussian() if outcome == "y" else sm.families.Binomial()
    ours, theirs = erm(panel, formula, family=family), smf.glm(formula, panel, family=family)
    assert_allclose(ours.fit(cov_type="HC0").bse, theirs.fit(cov_type="HC0").bse, rtol=1e-6)
    two_way = {"cov_type": "cluster", "cov_kwds": {"groups": panel[WAYS].to_numpy()}}
    results = ours.fit(**two_way)
    assert_allclose(results.cov_params(), theirs.fit(**two_way).cov_params(), rtol=2e-3 if "+" in outcome else 1e-6)
    assert results.df == 24


def test_a_group_of_trials_has_one_leverage(panel):
    model = smf.glm("cases + others ~ x", panel[:30], family=sm.families.Binomial())
    theirs, ours = model.fit(tol=1e-12), erm(panel[:30], "cases + others ~ x", family="binomial")
    for cov_type, power in (("HC2", 0.5), ("HC3", 1)):
        scores = model.score_obs(theirs.params) / (1 - theirs.get_hat_matrix_diag()[:, None]) ** power
        expected = theirs.cov_params() @ (scores.T @ scores) @ theirs.cov_params().to_numpy()
        assert_allclose(ours.fit(cov_type=cov_type).cov_params(), expected, rtol=1e-5)


def test_the_default_is_at_least_either_way(panel, tmp_path):
    both, ways = erm(panel, clusters=WAYS).fit(), [erm(panel, clusters=way).fit() for way in WAYS]
    for one in ways:
        assert np.linalg.eigvalsh(both.cov_params() - one.cov_params()).min() > -1e-12
    assert_allclose(both.df_params, np.minimum(*(one.df_params for one in ways)))
    assert_allclose(both.bse, erm(panel, clusters=WAYS).fit(cov_type="cluster").bse, rtol=0.1)
    assert_allclose(erm(panel.assign(x=panel["x"] * 1e3 + 50), clusters=WAYS[::-1]).fit().bse["z"], both.bse["z"])
    assert_allclose(both.bootstrap(300).bse, both.bse, rtol=0.2)
    both.save(tmp_path / "fit.json")
    loaded = cs.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(both.summary())
    assert_allclose(loaded.get_prediction(panel[:5]).conf_int(), both.get_prediction(panel[:5]).conf_int())
    with pytest.raises(cs.OptionError, match="two-way"):
        both.bootstrap(kind="wild")


def test_other_estimators_take_both_ways(panel):
    def errors(clusters):
        parts = panel[panel["site"] == 0], panel[panel["site"] == 1]
        models = [own.from_formula("y ~ x", panel, "site", clusters=clusters) for own in (cs.CoCo, cs.AnchorRegression)]
        models.append(cs.MatrixWeighted.from_formula("y ~ x", *parts, clusters=clusters))
        return np.array([np.ptp(own.fit().conf_int().loc["Intercept"]) for own in models])

    assert (errors(WAYS) > 1.1 * errors("firm")).all()
