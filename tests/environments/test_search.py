import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.data import Inputs, Source
from causalstats.environments.local_search import search_near
from causalstats.environments.pooling import pool
from causalstats.environments.screening import Screen
from causalstats.environments.task import Task
from causalstats.inference.regression import regress

pytestmark = pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning")


@pytest.fixture
def screen(sites):
    data = sites(60).assign(kind=np.tile(list("pqr"), 60))
    data.loc[data["site"] == 0, "kind"] = "p"
    design = Inputs([Source("data", data, env="site")], formula="gaussian ~ a + kind + b + z_gaussian").design
    return Screen(Task(design), design.grams[None], design.samples.counts, np.ones(3))


def sums_by_least_squares(task, support):
    rows, basis = task.design.rows, task.design.basis
    x, y = basis.standardise(rows, columns=task.columns(support)), basis.outcome(rows)
    masks = [np.ones(len(y), dtype=bool), *(rows.sample == own for own in range(3))]
    sums = [np.sum((y[mask] - x[mask] @ np.linalg.lstsq(x[mask], y[mask])[0]) ** 2) for mask in masks]
    return sums[0], sum(sums[1:])


def test_enumeration_agrees_with_one_fit_per_subset(screen):
    found = screen.sums_of_squares(np.arange(4), np.zeros(4, dtype=bool))[:, :, 0]
    for bits in itertools.product([0, 1], repeat=4):
        expected = sums_by_least_squares(screen.task, tuple(np.flatnonzero(bits)))
        assert_allclose(found[:, np.dot(bits, [1, 2, 4, 8])], expected, rtol=1e-7)


def test_the_local_search_scores_sets_as_least_squares_does(screen):
    found = search_near(screen, starts=[(0, 1, 2, 3), ()])
    assert len(found.cost) > 3
    for row, violation in enumerate(found.violation):
        pooled, apart = sums_by_least_squares(screen.task, found.support(row))
        residual_df = 180 - len(screen.task.columns(found.support(row)))
        assert violation == pytest.approx((pooled - apart) / pooled * residual_df, rel=1e-5)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "multinomial"])
def test_the_scoring_fits_agree_with_the_newton_solver(sites, family):
    source = Source("data", sites(200), env="site", weights="weight")
    design, columns = Inputs([source], family, formula=f"{family} ~ a + b + z_{family}").design, np.arange(4)
    fit = pool(design, columns)
    assert_allclose(
        fit.coefficients[0],
        regress(
            design, "nonrobust", columns, fit.weights[0], start=np.zeros((design.layout.outputs, 4))
        ).coefficients.ravel(),
        atol=1e-7,
    )


@pytest.mark.parametrize(("columns", "search"), [(10, "exhaustive"), (20, "exhaustive"), (21, "local"), (200, "local")])
def test_the_result_says_which_search_ran(columns, search):
    sim = cs.simulate.negdro(columns, rows=1000, seed=0)
    results = cs.CoCo(sim.endog, sim.exog, sim.env).fit()
    assert (results.causes, results.settings["search"]) == (sim.causes, search)
    assert search in str(results.summary())


def test_the_local_search_mostly_finds_what_enumeration_finds():
    sims = [cs.simulate.random_graph(16, rows=1000, seed=seed) for seed in range(12)]
    models = [cs.CoCo(sim.endog, sim.exog, sim.env) for sim in sims]
    assert sum(model.fit(search="local").causes == model.fit().causes for model in models) >= 11


def test_hundreds_of_environments_are_merged_for_a_long_enumeration():
    sim = cs.simulate.random_graph(17, rows=40, seed=0, environments=300)
    assert cs.CoCo(sim.endog, sim.exog, sim.env).fit().causes == sim.causes


def test_the_eills_model():
    sims = [cs.simulate.eills(1000, seed) for seed in range(20)]
    assert sum(cs.CoCo(sim.endog, sim.exog, sim.env).fit().causes == sim.causes for sim in sims) >= 18


def test_irrelevant_columns_cannot_dilute_a_violation():
    rng, env = np.random.default_rng(0), np.arange(6000) % 3
    x = rng.normal(size=(6000, 200)) * rng.uniform(0.5, 2, (3, 200))[env] + rng.normal(size=(3, 200))[env]
    y = x[:, :10].sum(axis=1) + rng.normal(size=6000)
    x[:, -3:] += y[:, None]
    assert cs.CoCo(y, x, env).fit().causes == [f"x{number}" for number in range(1, 11)]
