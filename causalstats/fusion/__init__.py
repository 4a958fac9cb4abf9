"""A small experiment and a large confounded sample, combined by a matrix weight."""

from causalstats.fusion.model import MatrixWeighted
from causalstats.fusion.results import FusionResults

__all__ = ["FusionResults", "MatrixWeighted"]
