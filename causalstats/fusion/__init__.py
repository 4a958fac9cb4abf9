"""A small experiment and a large confounded sample, combined by a matrix weight."""

from causalstats.fusion import saved  # noqa: F401 (declares the kinds of saved result)
from causalstats.fusion.model import MatrixWeighted
from causalstats.fusion.results import FusionResults

__all__ = ["FusionResults", "MatrixWeighted"]
