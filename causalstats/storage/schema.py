"""The types of a saved file. Each writes a value as JSON, reads and checks it, and describes itself.

A shape is given by named sizes, such as ``Numbers("samples", "coefficients")``. The first field that uses a name fixes
that size, and the later ones must agree. Sizes that are first used within an item of a list are that item's own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import listed
from causalstats.storage import values

Sizes = dict[str, int]
Source = str | Callable[[Any], Any]
_REQUIRED = object()


class Type:
    def write(self, value: Any, old: bool) -> Any:
        """``value`` as JSON. It is ``old`` if it comes from a file of format 1."""
        return values.encode(value)

    def read(self, saved: Any, sizes: Sizes) -> Any:
        """The value that was written. Raises a ValueError if ``saved`` is not of this type."""
        raise NotImplementedError

    def expect(self, condition: Any) -> None:
        if not condition:
            raise ValueError(f"expected {self}")


@dataclass(frozen=True)
class Field:
    """One entry of a section: its name in the file, its type, and its meaning for the manual.

    Attributes
    ----------
    attribute : the attribute or key that holds it, if that is not ``name``; the section is built with that keyword.
        It may be a function of the object, and the keyword is then ``name``.
    was : its name in format 1, if that is not ``name``, or a function of format 1's dictionary for this section
    default : its value in a file that lacks it; without one the field is required
    """

    name: str
    type: Type
    meaning: str
    _: KW_ONLY
    attribute: Source | None = None
    was: Source | None = None
    default: Any = _REQUIRED

    @property
    def required(self) -> bool:
        return self.default is _REQUIRED

    def value_in(self, owner: Any, old: bool) -> Any:
        source = (self.was if old else self.attribute) or self.name
        if callable(source):
            return source(owner)
        if not isinstance(owner, Mapping):
            return getattr(owner, source)
        return owner[source] if self.required else owner.get(source, self.default)


class Section(Type):
    """A JSON object with the fields of ``base`` and its own, from which ``build`` makes the value. Others are ignored.

    ``check(value, sizes)`` requires what must hold between fields, after the check of ``base``.
    """

    def __init__(
        self,
        name: str,
        build: Callable[..., Any],
        fields: Sequence[Field],
        *,
        base: Section | None = None,
        check: Callable[[Any, Sizes], None] | None = None,
    ) -> None:
        self.name, self.build, self.base, self.own_fields = name, build, base, fields
        self.fields: dict[str, Field] = (base.fields if base else {}) | {field.name: field for field in fields}
        self.checks: list[Callable[[Any, Sizes], None]] = (base.checks if base else []) + ([check] if check else [])

    def __str__(self) -> str:
        return self.name

    def write(self, value: Any, old: bool) -> Any:
        return {name: field.type.write(field.value_in(value, old), old) for name, field in self.fields.items()}

    def read(self, saved: Any, sizes: Sizes) -> Any:
        self.expect(isinstance(saved, dict))
        found = {}
        for name, field in self.fields.items():
            with inside(name):
                require(name in saved or not field.required, "it is missing")
                keyword = field.attribute if isinstance(field.attribute, str) else name
                found[keyword] = field.type.read(saved[name], sizes) if name in saved else field.default
        value = self.build(**found)
        for check in self.checks:
            check(value, sizes)
        return value


class Plain(Type):
    """A value that passes a test."""

    def __init__(self, description: str, accepts: Callable[[Any], bool]) -> None:
        self.description, self.accepts = description, accepts

    def __str__(self) -> str:
        return self.description

    def read(self, saved: Any, sizes: Sizes) -> Any:
        value = values.decode(saved)
        self.expect(self.accepts(value))
        return value


TEXT = Plain("text", lambda value: isinstance(value, str))
FLAG = Plain("true or false", lambda value: isinstance(value, bool))
COUNT = Plain("whole number", lambda value: type(value) is int and value >= 0)
LABEL = Plain("label", lambda value: value is not None and pd.api.types.is_hashable(value))
VALUE = Plain("value", lambda value: True)


class OneOf(Plain):
    def __init__(self, *choices: str) -> None:
        super().__init__(f"one of {listed(choices, 30)}", lambda value: isinstance(value, str) and value in choices)


class Numbers(Type):
    """A number, or nested lists of them with this shape; ``Numbers(...)`` has any. NaN is within any bounds."""

    def __init__(self, *shape: Any, least: float = -np.inf, most: float = np.inf, finite: bool = False) -> None:
        self.shape, self.least, self.most, self.finite = shape, least, most, finite

    def __str__(self) -> str:
        shape = f"s ({', '.join(map(str, self.shape)).replace('Ellipsis', 'any shape')})" if self.shape else ""
        ends = [f" {word} {end:g}" for word, end in (("from", self.least), ("to", self.most)) if np.isfinite(end)]
        return f"{'finite ' * self.finite}number{shape}{''.join(ends)}"

    def write(self, value: Any, old: bool) -> Any:
        numbers = np.asarray(value)
        cells, odd = numbers.astype(object), ~np.isfinite(numbers)
        cells[odd] = [values.spell(number) for number in cells[odd]]
        return cells.tolist()

    def read(self, saved: Any, sizes: Sizes) -> Any:
        cells = np.array(saved, dtype=object)
        self.expect(all(type(cell) in (int, float) or cell in values.NOT_FINITE for cell in cells.ravel().tolist()))
        numbers = cells.astype(float)
        if self.shape != (...,):
            if not numbers.size:  # An empty list does not show the sizes within it.
                inner = [sizes.get(size, 0) if isinstance(size, str) else size for size in self.shape[numbers.ndim :]]
                numbers = numbers.reshape(*numbers.shape, *inner)
            self.expect(numbers.ndim == len(self.shape))
            for size, found in zip(self.shape, numbers.shape, strict=True):
                agree(sizes, size, found)
        self.expect(not np.any((numbers < self.least) | (numbers > self.most) | (self.finite & ~np.isfinite(numbers))))
        return numbers if self.shape else saved if type(saved) is int and abs(saved) < 2**53 else float(numbers)


class Maybe(Type):
    def __init__(self, item: Type) -> None:
        self.item = item

    def __str__(self) -> str:
        return f"{self.item}, or null"

    def write(self, value: Any, old: bool) -> Any:
        return None if value is None else self.item.write(value, old)

    def read(self, saved: Any, sizes: Sizes) -> Any:
        return None if saved is None else self.item.read(saved, sizes)


class List(Type):
    """Items of one type, as many as ``size`` if that is given, collected by ``into``."""

    def __init__(self, item: Type, size: str = "", *, into: Callable[..., Any] = tuple, distinct: bool = False) -> None:
        self.item, self.size, self.into, self.distinct = item, size, into, distinct

    def __str__(self) -> str:
        return f"list{f' ({self.size})' * bool(self.size)} of {'distinct ' * self.distinct}{self.item}"

    def write(self, value: Any, old: bool) -> Any:
        return [self.item.write(item, old) for item in value]

    def read(self, saved: Any, sizes: Sizes) -> Any:
        self.expect(isinstance(saved, list))
        if self.size:
            agree(sizes, self.size, len(saved))
        items = [self.item.read(item, dict(sizes)) for item in saved]
        self.expect(not self.distinct or len(set(items)) == len(items))
        return self.into(items)


class Pair(Type):
    def __init__(self, first: Type, second: Type) -> None:
        self.first, self.item = first, second

    def __str__(self) -> str:
        return f"[{self.first}; {self.item}]"

    def write(self, value: Any, old: bool) -> Any:
        return [self.first.write(value[0], old), self.item.write(value[1], old)]

    def read(self, saved: Any, sizes: Sizes) -> Any:
        self.expect(isinstance(saved, list) and len(saved) == 2)
        return self.first.read(saved[0], sizes), self.item.read(saved[1], sizes)


class Named(List):
    """A dictionary, as pairs of a name and a value, which keep their order. ``series`` makes it a Series so named."""

    def __init__(self, item: Type, size: str = "", *, key: Type = TEXT, series: str = "") -> None:
        as_series = lambda pairs: pd.Series(dict(pairs), name=series, dtype=float)  # noqa: E731
        super().__init__(Pair(key, item), size, into=as_series if series else dict)

    def write(self, value: Any, old: bool) -> Any:
        return super().write(value.items(), old)

    def read(self, saved: Any, sizes: Sizes) -> Any:
        found = super().read(saved, sizes)
        require(len(found) == len(saved), "a name is repeated")
        return found


class Frame(Section):
    """A DataFrame with ``size`` rows, as a list for each column. A column with ``default=None`` may be absent."""

    def __init__(self, name: str, size: str, columns: Sequence[Field], *, index: str = "", **options: Any) -> None:
        self.size, self.index = size, index
        lists = [replace(column, type=List(column.type, size, into=list)) for column in columns]
        super().__init__(name, self._frame, lists, **options)

    def write(self, value: Any, old: bool) -> Any:
        columns = dict(value.items()) | ({self.index: value.index} if self.index else {})
        found = {name: field.value_in(columns, old) for name, field in self.fields.items()}
        return {name: self.fields[name].type.write(own, old) for name, own in found.items() if own is not None}

    def _frame(self, **columns: list[Any] | None) -> pd.DataFrame:
        index = pd.Index(columns.pop(self.index), name=self.index, tupleize_cols=False) if self.index else None
        return pd.DataFrame({name: own for name, own in columns.items() if own is not None}, index=index)


def require(condition: Any, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def agree(sizes: Sizes, size: str | int, found: int) -> None:
    """Fix a named size, or require that it is as it was fixed."""
    expected = sizes.setdefault(size, found) if isinstance(size, str) else size
    require(found == expected, f"found {found} entries for {expected} {size if isinstance(size, str) else 'places'}")


@contextmanager
def inside(name: str) -> Iterator[None]:
    """Put a field's name before the complaints about it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
