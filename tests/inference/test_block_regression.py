"""A block's regressions are those that ``regress`` finds in each replicate."""

import numpy as np
import pytest
from statsmodels.genmod import families

from causalstats.data import Inputs, Source
from causalstats.inference.block_regression import regress_block
from causalstats.inference.blocks import Block, Population
from causalstats.inference.regression import regress

FAMILIES = ["gaussian", "binomial", "poisson", "gamma", "probit"]
PROBIT = families.Binomial(families.links.Probit())


def problem(family, rows=240, environments=4, clustered=False, change=lambda x, y, env: None):
    rng = np.random.default_rng(3)
    env, x = np.arange(rows) % environments, np.column_stack([np.ones(rows), rng.normal(size=(rows, 2))])
    offset = rng.normal(0, 0.2, rows)
    eta = x @ [0.2, 0.7, -0.4] + offset
    y = {
        "gaussian": rng.normal(eta),
        "binomial": 1.0 * (rng.logistic(eta) > 0),
        "poisson": 1.0 * rng.poisson(np.exp(eta)),
        "gamma": rng.gamma(4, np.exp(eta)),
        "probit": 1.0 * (rng.normal(eta) > 0),
    }[family]
    change(x, y, env)
    clusters = np.arange(rows) // 6 if clustered else None
    source = Source("data", x, y, env, rng.uniform(0.5, 2, rows), clusters, None, offset)
    design = Inputs([source], PROBIT if family == "probit" else family).design
    population = Population.of(design, design.rows)
    if clustered:
        copies = 1.0 * rng.poisson(1, (6, rows // 6))[:, population.rows.clusters]
        return design, Block(population, copies, copies=copies)
    return design, Block(population, 1.0 * rng.poisson(1, (6, rows)))


def single(design, block, replicate, *arguments, **options):
    return regress(block.design(replicate).on_basis_of(design), *arguments, **options)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC3", "cluster"])
@pytest.mark.parametrize("sample", [None, 1])
def test_estimates_and_covariances(family, cov_type, sample):
    design, block = problem(family, 480, clustered=cov_type == "cluster")
    columns, weights = np.arange(3), None if sample is None else 1.0 * (np.arange(4) == sample)
    start = regress(design, sample_weights=weights).coefficients[0]
    found = regress_block(block, cov_type, columns, start, sample=sample)
    assert not found.failed.any()
    for replicate in (0, 5):
        fit = single(design, block, replicate, cov_type, columns, weights)
        np.testing.assert_allclose(found.coefficients[replicate], fit.coefficients[0], atol=1e-7)
        np.testing.assert_allclose(found.covariance[replicate], fit.covariance, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson", "probit"])
def test_levels_with_an_environment_without_events(family):
    def no_events(x, y, env):
        y[env == 2] = 0

    (design, block), columns = problem(family, change=no_events), np.arange(1, 3)
    fit, weights = regress(design, columns=columns, absorb=True), np.random.default_rng(0).uniform(0.5, 2, (6, 4))
    start, levels = fit.coefficients[0], fit.levels.values[:, 0]
    found = regress_block(block, "nonrobust", columns, start, sample_weights=weights, levels=levels)
    assert not found.failed.any()
    for replicate in (0, 5):
        fit = single(design, block, replicate, "nonrobust", columns, weights[replicate], absorb=True)
        finite = ~fit.levels.bounded
        np.testing.assert_allclose(found.coefficients[replicate], fit.coefficients[0], atol=1e-7)
        np.testing.assert_allclose(found.levels[replicate, finite], fit.levels.values[finite, 0], atol=1e-7)
        np.testing.assert_allclose(found.covariance[replicate], fit.covariance, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_a_replicate_that_loses_a_column_or_separates_fails_alone(family):
    def rare(x, y, env):
        x[:, 2], y[:2] = np.arange(len(y)) < 2, [0, 1]

    design, block = problem(family, change=rare)
    rows = block.population.rows
    rare_rows = rows.exog[:, 2] == 1
    block.counts[:, rare_rows] = 1
    block.counts[1, rare_rows] = 0
    block.counts[2, rare_rows & (rows.endog > 0)] = 0
    found = regress_block(block, "HC1", np.arange(3), regress(design).coefficients[0])
    assert found.failed.tolist() == [False, True, family != "gaussian", False, False, False]
