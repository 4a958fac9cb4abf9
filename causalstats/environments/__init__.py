"""Data from several environments: CoCo and its rivals."""

from causalstats.environments.estimators import EILLS, ERM, ICP, IRM, RVP, AnchorRegression, CausalDantzig, CoCo, VREx

__all__ = ["EILLS", "ERM", "ICP", "IRM", "RVP", "AnchorRegression", "CausalDantzig", "CoCo", "VREx"]
