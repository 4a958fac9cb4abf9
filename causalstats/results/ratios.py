"""Exponentiated coefficients: odds, rate and hazard ratios."""

from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import choose
from causalstats.likelihoods import Likelihood

UNNAMED = "exp(coef)"


def name(likelihood: Likelihood, exponentiate: bool | None) -> str:
    """What the link makes of exponentiated coefficients, or nothing if they are not wanted."""
    wanted = likelihood.censored if exponentiate is None else choose("exponentiate", exponentiate, (True, False))
    return (likelihood.ratio_name or UNNAMED) if wanted else ""


def exponentiated(tidy: pd.DataFrame, ratio: str) -> pd.DataFrame:
    """A tidy frame with ratios of this name, if there is one. As in R's broom, errors stay those of the logarithms."""
    if not ratio:
        return tidy
    return tidy.assign(
        **shown(tidy.filter(["estimate", "conf_low", "conf_high", "experiment_estimate"]), ratio), measure=ratio
    )


def shown(values: Any, ratio: str) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(values) if ratio else values


def notes(ratio: str) -> list[str]:
    note = (
        f"The limits are those of {ratio if ratio == UNNAMED else f'the {ratio}s'}, for which no effect is 1. "
        "Standard errors are those of the logarithms. An intercept gives a baseline, and not a ratio."
    )
    return [note] * bool(ratio)
