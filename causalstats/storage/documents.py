"""A saved result: one JSON document, which names its format and its kind of result."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from causalstats.exceptions import StorageError
from causalstats.storage import format_1
from causalstats.storage.files import write_file
from causalstats.storage.schema import Field, OneOf, Section, Sizes, Type, inside, require
from causalstats.version import __version__

FORMAT = 3
KINDS: dict[str, Kind] = {}
_MARK = "causalstats results"
_DAMAGE = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError)


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write ``result`` to ``path``, once it is known that the file will open."""
    try:
        saved = RESULT.write(result, False)
        RESULT.read(saved, {})
    except ValueError as error:
        raise StorageError(f"This result cannot be saved: {error}.") from error
    document = {"kind": _MARK, "format": FORMAT, "version": __version__, "result": saved}
    write_file(path, json.dumps(document, allow_nan=False))


def load(path: str | os.PathLike[str]) -> Any:
    """Open a result written by ``results.save``, in this release or an earlier one. No code in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    The result, with its summary, tests and predictions. It holds no rows, so it cannot start a new bootstrap.

    Examples
    --------
    >>> import tempfile, causalstats as cs
    >>> sim = cs.simulate.five_cases(5, rows=500, seed=0)
    >>> results = cs.ERM(sim.endog, sim.exog, sim.env).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     results.save(f"{folder}/fit.json")
    ...     cs.load(f"{folder}/fit.json").params.equals(results.params)
    True
    """
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{path} is truncated, or was not written by results.save(); save it again.") from error
    return opened(document, str(path))


def opened(document: Any, path: str) -> Any:
    """The result in a parsed document, once every field is checked."""
    if not isinstance(document, dict) or document.get("kind") != _MARK:
        raise StorageError(f"{path} is not a causalstats result; cs.load opens what results.save() wrote.")
    if isinstance(number := document.get("format"), int) and number > FORMAT:
        raise StorageError(
            f"{path} has format {number}, from a newer release ({document.get('version')}); "
            f"this one reads formats up to {FORMAT}. Upgrade causalstats."
        )
    try:
        require(number in (1, 2, FORMAT) and "result" in document, "it has no format number, or no result")
        saved = RESULT.write(format_1.decode(document["result"]), True) if number == 1 else document["result"]
        return RESULT.read(saved, {})
    except _DAMAGE as error:
        cause = str(error).rstrip(".") if isinstance(error, ValueError) else repr(error)
        raise StorageError(f"{path} is damaged ({cause}); save the result again.") from error


class Kind(Section):
    """A section that is a whole result. Declaring one adds it to the format.

    Parameters
    ----------
    name : what the file calls it
    cls : the class that is saved as this kind; it also builds the result, unless ``build`` does
    was : the names that format 1 gave to the results that open as this kind
    """

    def __init__(
        self,
        name: str,
        cls: type,
        fields: Sequence[Field],
        *,
        was: Sequence[str] = (),
        build: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, build or cls, fields, **options)
        self.cls, self.was = cls, was
        KINDS[name] = self


class _Result(Type):
    """A result of any kind, which its field ``kind`` names."""

    def __str__(self) -> str:
        return "result"

    def write(self, value: Any, old: bool) -> Any:
        name = value["class"] if old else type(value).__name__
        kinds = [kind for kind in KINDS.values() if (name in kind.was if old else type(value) is kind.cls)]
        require(kinds, f"{name} is not one of the package's kinds of result")
        return {"kind": kinds[0].name, **kinds[0].write(value, old)}

    def read(self, saved: Any, sizes: Sizes) -> Any:
        self.expect(isinstance(saved, dict))
        with inside("kind"):
            kind = KINDS[OneOf(*KINDS).read(saved.get("kind"), sizes)]
        return kind.read(saved, sizes)


RESULT = _Result()
