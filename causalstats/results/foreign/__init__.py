"""Fits from any library, read as that library defines them, and put in one another's terms."""

from causalstats.results.foreign.alignment import align
from causalstats.results.foreign.fit import ExternalFit
from causalstats.results.foreign.readers import read_fit

__all__ = ["ExternalFit", "align", "read_fit"]
