"""Fields of a result that are computed when they are first read, so that a fit does not pay for them."""

from collections.abc import Callable
from dataclasses import MISSING
from typing import Any

from causalstats.exceptions import clear_failures
from causalstats.progress import long_call


class Later[T]:
    """Calls a function once, when it is first called itself. A copy or a pickle holds the value."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._found: tuple[T, ...] = ()

    def __call__(self) -> T:
        if not self._found:
            with clear_failures(), long_call("diagnostics"):
                self._found = (self._function(),)
        return self._found[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (self(),)


def deferred(default: Any = MISSING) -> Any:
    """Declares a dataclass field that may be given as a ``Later``, and reads as its value."""
    return _Deferred(default)


class _Deferred:
    def __init__(self, default: Any) -> None:
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, record: Any, owner: type | None = None) -> Any:
        if record is None:
            if self.default is MISSING:
                raise AttributeError(self.name)  # That is how a dataclass learns that a field has no default.
            return self.default
        if isinstance(value := vars(record)[self.name], Later):
            value = vars(record)[self.name] = value()
        return value

    def __set__(self, record: Any, value: Any) -> None:
        vars(record)[self.name] = value


def _itself[T](value: T) -> T:
    return value
