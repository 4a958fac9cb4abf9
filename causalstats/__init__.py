"""Causal effects from several environments, and from an experiment plus observational data."""

from causalstats import simulate
from causalstats.environments import EILLS, ERM, ICP, IRM, RVP, AnchorRegression, CausalDantzig, CoCo, VREx
from causalstats.exceptions import (
    CausalStatsError,
    ConvergenceError,
    DataError,
    IdentificationError,
    IdentificationWarning,
    OptionError,
    SeparationError,
    StorageError,
    UndefinedError,
)
from causalstats.fusion import MatrixWeighted
from causalstats.likelihoods import Likelihood
from causalstats.predictors import MLP, Predictor
from causalstats.results.compare import compare
from causalstats.storage import load
from causalstats.version import __version__

__all__ = [
    "__version__",
    "compare",
    "load",
    "simulate",
    "EILLS",
    "ERM",
    "ICP",
    "IRM",
    "RVP",
    "AnchorRegression",
    "CausalDantzig",
    "CoCo",
    "VREx",
    "CausalStatsError",
    "ConvergenceError",
    "DataError",
    "IdentificationError",
    "IdentificationWarning",
    "OptionError",
    "SeparationError",
    "StorageError",
    "UndefinedError",
    "MatrixWeighted",
    "Likelihood",
    "MLP",
    "Predictor",
]
