"""A small experiment and large confounded samples, combined by a matrix weight."""

from causalstats.fusion import saved  # noqa: F401 (declares the kinds of saved result)
from causalstats.fusion.effect_results import AverageEffect
from causalstats.fusion.model import MatrixWeighted
from causalstats.fusion.results import FusionResults

__all__ = ["AverageEffect", "FusionResults", "MatrixWeighted"]
