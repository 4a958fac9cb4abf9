"""Every estimate of CoCo's is found by the Newton solver, which starts from the pooled fit."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.likelihoods import fitting
from causalstats.solvers import newton

pytestmark = pytest.mark.filterwarnings("error")


def fit(sim, **options):
    return cs.CoCo(sim.endog, sim.exog, sim.env, sim.exogenous).fit(**options)


def test_least_squares_is_solved_by_hessian_vector_products_from_the_pooled_fit(monkeypatch):
    sim, paths = cs.simulate.five_cases(5, seed=0), []

    def recorded(objective, start, *options):
        paths.append([objective(start)])
        for step in newton.newton_steps(objective, start, *options):
            paths[-1].append(objective(step.x + step.move))
            yield step

    monkeypatch.setattr(fitting, "newton_steps", recorded)
    results = fit(sim)
    (path,) = paths
    pooled = sm.OLS(sim.endog, sim.exog).fit().params["x1"]
    squares = [np.sum((sim.endog - own * sim.exog["x1"]) ** 2) for own in (pooled, results.params["x1"])]
    assert path[0] / path[-1] == pytest.approx(squares[0] / squares[1], rel=1e-9)
    assert path[0] > 1.2 * path[-1]


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_solver_reaches_the_regression_on_the_kept_terms(sites, family):
    data = sites()
    results = cs.CoCo.from_formula(f"{family} ~ a + b + z_{family}", data, "site", family=family).fit()
    kind = {"gaussian": smf.ols, "binomial": smf.logit, "poisson": smf.poisson}[family]
    assert_allclose(results.params[:3], kind(f"{family} ~ a + b", data).fit(disp=False).params, atol=1e-7)


@pytest.mark.parametrize("case", range(1, 6))
def test_the_plain_minimiser_moves_from_the_pooled_fit_to_the_truth(case):
    sim = cs.simulate.five_cases(case, seed=1)
    start = sm.OLS(sim.endog, sim.exog).fit().params
    assert (fit(sim, method="plain").params - sim.truth).abs().mean() < 0.05 < (start - sim.truth).abs().mean()


def test_the_plain_minimiser_stops_at_the_root_near_its_start():
    sim = cs.simulate.five_cases(2, seed=0)
    alone = sm.OLS(sim.endog, sim.exog[["x1"]]).fit().params["x1"]
    assert_allclose(fit(sim, start={"x1": 3.0}).params, [alone, 0, 0, 0], atol=0.15)


def test_a_large_risk_weight_gives_pooled_least_squares():
    sim = cs.simulate.five_cases(5, rows=1000)
    assert_allclose(fit(sim, risk_weight=1e4).params, sm.OLS(sim.endog, sim.exog).fit().params, atol=1e-3)
