import numpy as np
import pytest

from causalstats.data import Rows
from causalstats.learners.residual_tests import invariance_test
from causalstats.likelihoods import LIKELIHOODS

USED = np.ones(1, dtype=bool)


def rejection_rate(environments=3, rows=600, drift=0.0, cluster=1, weighted=False, repeats=300):
    """For the true curve, when the inputs and the noise differ between environments and the slope by ``drift``."""
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(repeats):
        parts = []
        for at in range(environments):
            x, ids = rng.normal(at % 3, 1, (rows, 1)), np.arange(rows) // cluster
            noise = rng.normal(0, 1 + at % 3, rows)[ids]
            weights = rng.uniform(0.2, 3, rows) if weighted else None
            outcome = np.sin(x[:, 0]) + drift * at * x[:, 0] + noise
            parts.append(Rows(outcome, x, np.full(rows, at), weights, ids if cluster > 1 else None))
        rejected += invariance_test(LIKELIHOODS["gaussian"], lambda own: np.sin(own.exog), parts, USED).pvalue < 0.05
    return rejected / repeats


@pytest.mark.parametrize(
    "case", [{}, {"environments": 20, "rows": 12}, {"cluster": 5, "rows": 600}, {"weighted": True}]
)
def test_the_test_holds_its_size(case):
    assert 0.01 <= rejection_rate(**case) <= 0.085


def test_the_test_detects_a_changing_slope():
    assert rejection_rate(drift=0.2, repeats=50) > 0.9


def test_too_few_rows_give_nan_and_the_reason():
    parts = [Rows(np.arange(3.0) + at, np.arange(3.0)[:, None] ** 2, np.full(3, at)) for at in (0, 1)]
    test = invariance_test(LIKELIHOODS["gaussian"], lambda own: own.exog, parts, USED)
    assert np.isnan(test.pvalue) and "too few" in test.reason
