"""Fits called from several threads give the serial answers, although autograd and cvxpy are not thread-safe."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import causalstats as cs
from tests.data.cases import ALL, COCO, FUSION, LASSO, Estimator, study

pytestmark = pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning", "ignore:Training did not")
RIDGE = Estimator("fusion-ridge", cs.MatrixWeighted, {"method": "ridge"})


def in_threads(jobs):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # Threads must change places in the middle of a derivative.
    try:
        with ThreadPoolExecutor(4) as pool:
            return list(pool.map(lambda job: job(), jobs))
    finally:
        sys.setswitchinterval(interval)


def test_different_fits_at_once():
    def job(estimator, seed, formula="y ~ center(x) + k + g + z", **keywords):
        data = study(seed)
        return lambda: estimator.model(data, formula, **keywords).fit(**estimator.options).predict(data)

    jobs = [job(estimator, seed) for estimator in [*ALL, RIDGE] for seed in range(2)]
    jobs += [job(LASSO, seed) for seed in range(4)]
    jobs += [job(COCO, seed, "event ~ x + k", family="binomial") for seed in range(4)]
    assert_array_equal(in_threads(jobs), [job() for job in jobs])


@pytest.mark.parametrize("estimator", [COCO, FUSION], ids=["CoCo", "fusion"])
def test_one_model_shared_between_threads(estimator):
    def draws(model):
        return np.asarray(model.fit().bootstrap(reps=20, seed=1).draws)

    shared = estimator.model(study())
    assert_array_equal(in_threads([lambda: draws(shared)] * 4), [draws(estimator.model(study()))] * 4)
