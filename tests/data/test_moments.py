"""The per-sample summaries equal numpy's, by every route and after merging."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from causalstats.data import Rows
from causalstats.data.moments import Moments


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("size", "width"), [(100, 3), (900, 3), (3000, 20), (140_000, 3)])
def test_summaries(size, width, interleaved, order):
    rng = np.random.default_rng(size)
    sample = np.sort(np.append(rng.choice([0, 1, 4], size - 1), 2)).astype(np.int8)
    sample = rng.permutation(sample) if interleaved else sample
    values, weights = rng.normal(1e6, size=(size, width + 1)), rng.uniform(0.5, 2, size)
    values[sample == 1, 0] = values[sample == 1, 1]
    rows = Rows(values[:, -1], np.array(values[:, :-1], order=order), sample, weights)
    halves = [Moments.of(rows.take(half), 5) for half in (slice(size // 2), slice(size // 2, None))]
    for moments in (Moments.of(rows, 5), halves[0].merge(halves[1])):
        assert moments.count.tolist() == np.bincount(sample).tolist()
        for number in (0, 1, 2, 4):
            own, weight, root = values[sample == number] - 1e6, weights[sample == number], moments.root[number]
            assert_allclose(moments.mean[number] - 1e6, np.average(own, 0, weight), atol=1e-9)
            assert_allclose(root.T @ root / moments.weight[number], np.cov(own.T, aweights=weight, ddof=0), atol=1e-9)


@pytest.mark.parametrize("order", ["C", "F"])
def test_many_samples_of_all_sizes(order):
    rng = np.random.default_rng(0)
    sample = rng.permutation(np.repeat(np.arange(300), np.rint(np.geomspace(1, 3000, 300)).astype(int)))
    values, counts = rng.normal(size=(len(sample), 4)), rng.integers(1, 4, len(sample))
    values[:, 1] = sample / 7
    moments = Moments.of(
        Rows(values[:, -1], np.array(values[:, :-1], order=order), sample, frequencies=1.0 * counts), 300
    )
    assert not moments.root[:, :, 1].any()
    for number, root in enumerate(moments.root):
        own = np.repeat(values[sample == number], counts[sample == number], axis=0)
        assert moments.count[number] == len(own)
        assert_allclose(root.T @ root, len(own) * np.cov(own.T, ddof=0), atol=1e-9)
