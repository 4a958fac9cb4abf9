import numpy as np
import pandas as pd
import pytest
from scipy import special


def draw(rows, rng, bias):
    frame = pd.DataFrame(
        {
            "treat": rng.integers(0, 2, rows),
            "age": rng.normal(50, 10, rows),
            "dose": rng.normal(2, 1, rows),
            "site": rng.choice(list("abc"), rows),
            "weight": rng.uniform(0.5, 2, rows),
            "ward": rng.integers(0, rows // 5, rows),
        }
    )
    frame["dose"] += 0.05 * frame["age"]
    eta = (0.5 + bias) * frame["treat"] + 0.02 * (frame["age"] - 50) + 0.3 * (frame["dose"] - 4.5)
    eta += 0.4 * (frame["site"] == "b")
    return frame.assign(
        y=eta + rng.normal(size=rows), event=rng.binomial(1, special.expit(eta)), count=rng.poisson(np.exp(eta))
    )


@pytest.fixture
def frames():
    """A trial, and a registry whose treatment effect is biased by 0.2."""
    rng = np.random.default_rng(1)
    return draw(200, rng, 0.0), draw(900, rng, 0.2)
