"""CoCo and its rivals on any differentiable predictor."""

from causalstats.networks.fitting import fit_network
from causalstats.networks.results import NetworkResults

__all__ = ["NetworkResults", "fit_network"]
