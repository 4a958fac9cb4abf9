"""The simulators' one source of randomness."""

import numpy as np

from causalstats.exceptions import whole_number


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(whole_number("seed", seed, 0))
