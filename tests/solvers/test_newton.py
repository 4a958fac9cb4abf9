import autograd.numpy as anp
import numpy as np
import pytest
from autograd import grad, hessian
from numpy.testing import assert_allclose

from causalstats.families import FAMILIES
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


@pytest.mark.parametrize("scale", [1, 200])
@pytest.mark.parametrize("name", FAMILIES)
def test_each_familys_formulas_are_the_derivatives_of_its_loss(name, scale):
    family, y = FAMILIES[name], np.array([1.0])
    eta = scale * np.array([[0.7, -1.2][: 2 if name == "multinomial" else 1]])

    def loss(row):
        return family.loss(row[None], y)[0]

    assert_allclose(grad(loss)(eta[0]), -family.residual(eta, y)[0], atol=1e-12)
    assert_allclose(hessian(loss)(eta[0]), family.curvature(eta)[0], atol=1e-12)
