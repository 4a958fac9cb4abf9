import numpy as np
import pandas as pd
import pytest
from scipy import special


@pytest.fixture
def sites():
    """Three sites. a and b cause each outcome, noise is irrelevant, and each z is an effect of its outcome."""

    def draw(rows=1500, seed=0):
        rng = np.random.default_rng(seed)
        site = np.repeat(np.arange(3), rows)
        frame = pd.DataFrame(rng.normal(size=(len(site), 3)), columns=["a", "b", "noise"]).assign(site=site)
        frame["a"] += 0.5 * site
        frame["b"] += 0.5 * frame["a"] - 0.5 * (site == 1)
        eta = 0.8 * frame["a"] - 0.5 * frame["b"]
        shares = special.softmax(np.column_stack([0 * eta, eta, frame["b"]]), axis=1)
        outcomes = {
            "gaussian": eta + rng.normal(size=len(site)),
            "binomial": rng.binomial(1, special.expit(eta)),
            "poisson": rng.poisson(np.exp(eta / 2)),
            "multinomial": (rng.random((len(site), 1)) > shares.cumsum(axis=1)).sum(axis=1),
        }
        for family, outcome in outcomes.items():
            frame[family] = outcome
            frame[f"z_{family}"] = (0.3 + 0.6 * site) * outcome + rng.normal(size=len(site))
        return frame.assign(weight=rng.uniform(0.5, 2, len(site)), group=np.arange(len(site)) // 10)

    return draw
