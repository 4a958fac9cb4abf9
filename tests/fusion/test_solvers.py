"""The path solvers against the cvxpy programs."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from causalstats.solvers.convex import solve_penalised
from causalstats.solvers.paths import lasso_path, ridge_path


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize(
    ("rows", "size", "lasso"),
    [*product([8, 40], [10], [False, True]), (75, 70, True), (200, 70, True), (200, 70, False)],
)
def test_paths_equal_the_programs(rows, size, lasso, bounded):
    rng = np.random.default_rng(rows)
    exog = (rng.normal(size=(6, rows, size)) + 1.5 * rng.normal(size=(6, rows, 1))) / np.sqrt(3 * rows)
    gram, linear = exog.mT @ exog, (exog.mT @ rng.normal(size=(6, rows, 1)))[..., 0]
    lower, upper = np.full((6, size), -np.inf), np.full((6, size), np.inf)
    if bounded:
        lower[:, :5], upper[:, 1:6] = [0, 0, -0.2, 0.3, -2], [0, 0.2, 1, -0.4, 0]
    penalties = np.tile([3, 0.3, 0.05, 0.005], (6, 1))
    paths = (lasso_path if lasso else ridge_path)(gram, linear, penalties, lower, upper)
    for problem, point in np.ndindex(6 if size == 10 else 1, 4):
        given = gram[problem], linear[problem], penalties[problem, point], lower[problem], upper[problem]
        expected = solve_penalised(*given, lasso)
        assert_allclose(paths[problem, point], expected, atol=1e-5)
        assert not lasso or ((expected == 0) == (paths[problem, point] == 0)).all()


def test_the_program_soft_thresholds_an_orthogonal_design():
    linear, free = np.linspace(-1, 1, 70) * 1e6, np.full(70, np.inf)
    expected = np.sign(linear) * np.maximum(np.abs(linear) - 5e5, 0)
    assert_allclose(solve_penalised(np.eye(70), linear, 5e5, -free, free, True), expected, rtol=1e-12)


def test_a_wide_lasso_path_meets_its_conditions_with_fewer_rows_than_columns():
    rng, free = np.random.default_rng(0), np.full((3, 90), np.inf)
    exog = (rng.normal(size=(3, 60, 90)) + rng.normal(size=(3, 60, 1))) / np.sqrt(120)
    gram, linear = exog.mT @ exog, (exog.mT @ rng.normal(size=(3, 60, 1)))[..., 0]
    penalties = np.tile(np.geomspace(1, 1e-4, 9), (3, 1))
    path = lasso_path(gram, linear, penalties, -free, free)
    pull = (linear[:, None] - path @ gram) / penalties[..., None]
    assert_allclose(pull[path != 0], np.sign(path[path != 0]), atol=1e-4)
    assert np.abs(pull).max() < 1 + 1e-4
