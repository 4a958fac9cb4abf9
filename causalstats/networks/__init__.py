"""CoCo and its rivals on any differentiable predictor."""

from causalstats.networks import saved  # noqa: F401 (declares the kinds of saved result)
from causalstats.networks.estimators import ESTIMATORS, NetworkEstimator
from causalstats.networks.fitting import fit_network
from causalstats.networks.results import NetworkResults

__all__ = ["ESTIMATORS", "NetworkEstimator", "NetworkResults", "fit_network"]
