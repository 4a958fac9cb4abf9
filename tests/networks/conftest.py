from functools import partial

import pytest

from causalstats.data import Inputs, Source
from causalstats.environments.coco.flexible import screen
from causalstats.networks import ESTIMATORS, fit_network
from causalstats.predictors import MLP
from causalstats.simulate.nonlinear import curved_effects

SMALL = MLP(hidden=(8,))


@pytest.fixture(scope="session")
def fit():
    """Fit a task; ``source`` replaces its columns or adds weights and clusters."""

    def fit(task, family="gaussian", estimator="CoCo", predictor=SMALL, source=None, **options):
        columns = {"data": task.exog, "endog": task.endog, "env": task.env} | (source or {})
        design = Inputs([Source("data", **columns)], family).design
        known = tuple(options.pop("exogenous", ()))
        rule = partial(screen, design, known) if estimator == "CoCo" else None
        return fit_network(design, predictor, ESTIMATORS[estimator], known, rule, **options)

    return fit


@pytest.fixture(scope="session")
def task():
    return curved_effects(rows=500, seed=0)


@pytest.fixture(scope="session")
def results(fit, task):
    return fit(task)
