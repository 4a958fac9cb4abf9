from collections import deque
from itertools import islice

import numpy as np
import pytest
from scipy import optimize

from causalstats.solvers.quasi_newton import lbfgs
from causalstats.solvers.stochastic import adam


def test_lbfgs_descends_to_the_minimum_of_rosenbrock():
    path = list(islice(lbfgs(lambda x: (optimize.rosen(x), optimize.rosen_der(x)), np.full(5, -0.5)), 500))
    assert np.all(np.diff([value for _, value in path]) < 0)
    np.testing.assert_allclose(path[-1][0], 1, atol=1e-6)


def test_lbfgs_keeps_float32_and_steps_back_from_where_the_function_is_undefined():
    def barrier(x):
        with np.errstate(all="ignore"):
            return float(np.sum(50 * x - np.log(x))), 50 - 1 / x

    point, _ = list(islice(lbfgs(barrier, np.float32([0.5, 0.1])), 200))[-1]
    assert point.dtype == np.float32
    np.testing.assert_allclose(point, 0.02, rtol=1e-2)


def test_adam_finds_the_mean_from_noisy_gradients():
    rng, centre = np.random.default_rng(0), np.array([1.0, -2.0])
    iterates = adam(lambda x: (0.0, x - rng.normal(centre)), np.zeros(2), 3000, 0.02)
    assert deque(iterates, maxlen=1)[0][0] == pytest.approx(centre, abs=0.1)
