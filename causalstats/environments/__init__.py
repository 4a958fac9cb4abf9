"""Data from several environments: CoCo and its rivals."""

from causalstats.environments import saved  # noqa: F401 (declares the kinds of saved result)
from causalstats.environments.estimators import EILLS, ERM, ICP, IRM, RVP, AnchorRegression, CausalDantzig, CoCo, VREx

__all__ = ["EILLS", "ERM", "ICP", "IRM", "RVP", "AnchorRegression", "CausalDantzig", "CoCo", "VREx"]
