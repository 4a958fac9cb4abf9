import numpy as np
import pytest
import statsmodels.api as sm
from scipy import integrate, stats

from causalstats.exceptions import DataError
from causalstats.simulate.nonlinear import colored_mnist, curved_effects, mixture, two_dimensional


def test_the_mixture_has_its_bayes_accuracy_and_fresh_codes():
    task = mixture(rows=4000, environments=2, seed=0)
    bayes, _ = integrate.quad(lambda x: stats.norm.pdf(x, 7.5**0.5) * stats.norm.cdf(x) ** 4, -10, 15)
    assert bayes == pytest.approx(0.918, abs=0.001)
    assert np.mean(task.test_mean.argmax(axis=1) == task.test_endog) == pytest.approx(bayes, abs=0.006)
    assert task.exog["z1"].nunique() == 10 and not task.test_exog["z1"].isin(task.exog["z1"]).any()


def test_the_two_dimensional_example_has_the_talks_coefficient():
    task = two_dimensional(rows=5000, seed=0)
    assert sm.OLS(task.endog, task.exog[["x1"]]).fit().params["x1"] == pytest.approx(2, abs=0.03)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_the_test_mean_is_calibrated(family):
    task = curved_effects(family, rows=20_000, seed=0)
    assert np.polyfit(task.test_mean, task.test_endog, 1) == pytest.approx([1, 0], abs=0.04)


def test_colour_and_label_flip_at_their_rates():
    task = colored_mnist(np.full((24_000, 2, 2), 255, np.uint8), np.arange(24_000) % 10, seed=0)
    flipped = task.exog[:, 0] != task.endog
    assert [flipped[task.env == at].mean() for at in (0, 1)] == pytest.approx([0.1, 0.2], abs=0.015)
    assert np.mean(task.test_exog[:, 0] != task.test_endog) == pytest.approx(0.9, abs=0.015)
    assert np.mean((task.test_mean > 0.5) != task.test_endog) == pytest.approx(0.25, abs=0.02)


def test_flat_images_are_refused():
    with pytest.raises(DataError, match="height, width"):
        colored_mnist(np.zeros((10, 784)), np.arange(10))
