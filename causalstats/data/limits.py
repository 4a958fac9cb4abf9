"""Sizes past which a problem is refused before memory is spent on it."""

from collections.abc import Iterator
from contextlib import contextmanager

from causalstats.exceptions import DataError

COLUMNS = 2_000
"""Coefficients of a linear model."""
SAMPLES = 20_000
"""Environments."""
CLASSES = 100
"""Classes of a multinomial outcome."""
SUMMARY_CELLS = 30_000_000
"""Environments times coefficients squared. At this size a fit and its summary take under 2 GB."""
DESIGN_CELLS = 2_100_000_000
"""Rows times columns of a design that a formula builds in memory."""
GATHERED_CELLS = 50_000_000
"""Rows times columns of a Dask DataFrame that are brought into memory, for work such as the bootstrap."""


def enforce(size: int, limit: int, what: str, remedy: str) -> None:
    """Refuse a ``size`` above its ``limit``."""
    if size > limit:
        raise DataError(f"{what} is {size:,}, past the limit of {limit:,}. {remedy}")


@contextmanager
def memory_for(what: str, remedy: str) -> Iterator[None]:
    """Name what is within the limits, but too large for this machine."""
    try:
        yield
    except MemoryError:
        raise DataError(f"{what} does not fit in the memory that is free. {remedy}") from None
