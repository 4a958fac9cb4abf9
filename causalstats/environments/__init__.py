"""Data from several environments: CoCo and its rivals."""

from causalstats.environments import saved  # noqa: F401 (declares the kinds of saved result)
from causalstats.environments.coco.model import CoCo
from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.model import Model
from causalstats.environments.rivals.models import EILLS, ERM, ICP, IRM, RVP, AnchorRegression, CausalDantzig, VREx

__all__ = [
    "CoCo",
    "EILLS",
    "ERM",
    "ICP",
    "IRM",
    "RVP",
    "AnchorRegression",
    "CausalDantzig",
    "VREx",
    "Estimate",
    "Estimator",
    "Model",
]
