import numpy as np
import pytest
import statsmodels.formula.api as smf

import causalstats as cs


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_erm_agrees_with_a_loop_over_statsmodels(sites, family):
    data, formula = sites(200), f"{family} ~ a + z_{family}"
    found = cs.ERM.from_formula(formula, data, "site", family=family).leave_one_environment_out()
    for site, rows in data.groupby("site"):
        model = (smf.ols if family == "gaussian" else smf.logit)(formula, data[data["site"] != site])
        mean, y = (
            model.fit(disp=False).predict(rows) if family == "binomial" else model.fit().predict(rows),
            rows[family],
        )
        losses = (y - mean) ** 2 if family == "gaussian" else -2 * np.log(np.where(y, mean, 1 - mean))
        assert found.loc[site, "risk"] == pytest.approx(losses.mean())


@pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning")
@pytest.mark.parametrize("estimator", [cs.CoCo, cs.IRM, cs.ICP, cs.AnchorRegression, cs.EILLS, cs.CausalDantzig])
def test_each_fold_is_a_whole_fit(sites, estimator):
    data, formula = sites(300), "gaussian ~ a + b + z_gaussian"
    found = estimator.from_formula(formula, data, "site").leave_one_environment_out()
    held_out = data[data["site"] == 1]
    predicted = estimator.from_formula(formula, data[data["site"] != 1], "site").fit().predict(held_out)
    assert found.loc[1, "risk"] == pytest.approx(((held_out["gaussian"] - predicted) ** 2).mean(), rel=1e-5)


def test_a_level_that_only_one_environment_has_gives_a_reason(sites):
    data = sites(100).assign(kind=lambda frame: np.where((frame["site"] == 2) & (frame["a"] > 1), "rare", "common"))
    found = cs.ERM.from_formula("gaussian ~ a + kind", data, "site").leave_one_environment_out()
    assert found["risk"].isna().tolist() == [False, False, True]
    assert "kind[T.rare]" in found.loc[2, "reason"]


def test_two_environments_leave_too_few(sites):
    with pytest.raises(cs.DataError, match="only one environment"):
        cs.CoCo.from_formula("gaussian ~ a", sites(100).query("site < 2"), "site").leave_one_environment_out()


def test_a_network(sites):
    model = cs.ERM.from_formula("gaussian ~ a + b", sites(200), "site", predictor=cs.MLP(hidden=(4,)))
    assert model.leave_one_environment_out(seed=0)["risk"].between(0.7, 1.5).all()
