"""The library's errors and warnings. Every error is a ``ValueError``."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

from numpy.linalg import LinAlgError


class CausalStatsError(ValueError):
    """Base of every error that the library raises on purpose."""


class DataError(CausalStatsError):
    """The data are malformed, ambiguous or past a stated limit."""


class OptionError(CausalStatsError):
    """An option is unknown or has an impossible value."""


class UndefinedError(OptionError, AttributeError):
    """The quantity has no meaning for this estimator or family. ``hasattr`` is false for such an attribute."""


class IdentificationError(CausalStatsError):
    """The data cannot determine what was asked for."""


class SeparationError(IdentificationError):
    """Some columns predict the outcome perfectly, so no finite estimate exists."""


class ConvergenceError(CausalStatsError):
    """A solver did not reach a usable solution."""


class StorageError(CausalStatsError):
    """A file is not a saved result that this release can open."""


class IdentificationWarning(UserWarning):
    """The fit returned an answer that the data do not single out."""


@contextmanager
def clear_failures() -> Iterator[None]:
    """Around a fit or a bootstrap, also as a decorator: turn the failures of linear algebra and memory into ours."""
    try:
        yield
    except LinAlgError as error:
        raise IdentificationError(
            "The data do not determine this fit: a matrix in it is singular. Look for a column or an outcome that "
            "hardly varies within an environment or a source, and drop the column or merge the smallest environments."
        ) from error
    except MemoryError as error:
        raise DataError(
            "There is not enough memory for this fit. Use fewer columns or levels, or pass a Dask DataFrame."
        ) from error


def choose[T](option: str, value: T, allowed: Collection[Any]) -> T:
    """Return ``value`` if it is among ``allowed``, and raise otherwise."""
    if not any(type(value) is type(choice) and value == choice for choice in allowed):
        raise OptionError(f"{option}={value!r} is unknown; choose from {listed(allowed, 20)}.")
    return value


def reject_unknown(options: Iterable[str], allowed: Collection[str]) -> None:
    """Raise if any keyword in ``options`` is not among ``allowed``."""
    unknown = [name for name in options if name not in allowed]
    if unknown:
        raise OptionError(f"Unknown option {listed(unknown)}; the options here are {listed(allowed, 20)}.")


def probability(option: str, value: Any) -> float:
    """Return ``value`` if it lies strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise OptionError(f"{option} must lie strictly between 0 and 1, not {value!r}.")
    return float(value)


def non_negative(option: str, value: Any) -> float:
    """Return ``value`` if it is a finite number that is not below 0."""
    if not isinstance(value, Real) or not 0 <= float(value) < float("inf"):
        raise OptionError(f"{option} must be a finite number, 0 or more, not {value!r}.")
    return float(value)


def whole_number(option: str, value: Any, low: int, high: float = float("inf")) -> int:
    """Return ``value`` if it is an integer from ``low`` to ``high``."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"{low} or more" if high == float("inf") else f"from {low} to {high:,}"
        raise OptionError(f"{option} must be a whole number, {bounds}, not {value!r}.")
    return int(value)


def listed(items: Iterable[Any], most: int = 8) -> str:
    """Quote the first few items for a message."""
    shown = [repr(item) if type(item) is str else str(item) for item in items]
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more
