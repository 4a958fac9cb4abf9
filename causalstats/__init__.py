"""Causal effects from several environments, and from an experiment plus observational data."""

from causalstats.results.compare import compare
from causalstats.storage import load
from causalstats.version import __version__

__all__ = ["__version__", "compare", "load"]
