import autograd.numpy as anp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from causalstats.solvers.newton import minimise

PROBLEMS = {
    "valley": (lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1], [1, 1]),
    "near a saddle": (lambda x: (x[0] ** 2 - 1) ** 2 + x[1] ** 2, [1e-3, 1], [1, 0]),
    "far away": (lambda x: anp.sum((x - 1e4) ** 2), [0, 0], [1e4, 1e4]),
    "overflowing": (lambda x: anp.sum(anp.exp(300 * x) - 300 * x), [-1, -1], [0, 0]),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_known_minima(name):
    objective, start, minimum = PROBLEMS[name]
    solution = minimise(objective, np.array(start, dtype=float))
    assert solution.status == "converged"
    assert_allclose(solution.x, minimum, atol=1e-7)


@pytest.mark.filterwarnings("ignore:Output seems independent")
def test_a_function_without_a_minimum_does_not_converge():
    assert minimise(anp.sum, np.zeros(2), max_iterations=20).status == "iteration limit"
