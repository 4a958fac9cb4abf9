"""The surface that every result shares: estimates, tests, summaries, tables, plots and reports."""

from causalstats.results import saved  # noqa: F401 (declares the kinds of saved result)
from causalstats.results.base import Results
from causalstats.results.bootstrap import BootstrapResults
from causalstats.results.record import Record
from causalstats.results.summary import Summary, Table

__all__ = ["BootstrapResults", "Record", "Results", "Summary", "Table"]
