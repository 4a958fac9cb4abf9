"""The saved-results format: one JSON document of plain data.

A frozen dataclass joins the format with ``@stored``. Its class name and field names are then part of the format:
renaming one needs a new ``FORMAT`` and a migration. Opening a file only ever builds the types listed here.
"""

import dataclasses
import datetime
import json
import os
import uuid
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from causalstats.exceptions import StorageError
from causalstats.version import __version__

FORMAT = 1
UNSAVED = {"saved": False}
"""Field metadata for what must stay out of a file: training rows and code."""

_MARK = "causalstats results"
_CLASSES: dict[str, type] = {}
C = TypeVar("C", bound=type)


def stored(cls: C) -> C:
    """Admit a dataclass to the format."""
    _CLASSES[cls.__name__] = cls
    return cls


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Write ``result`` to ``path``, so that a failure leaves any earlier file whole."""
    text = json.dumps({"kind": _MARK, "format": FORMAT, "version": __version__, "result": _encode(result)})
    target = Path(path).expanduser().resolve()
    if target.is_dir() or not target.parent.is_dir():
        raise (IsADirectoryError if target.is_dir() else FileNotFoundError)(
            f"{path} is not a file in an existing folder."
        )
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a result written by ``results.save``. No code in the file is run.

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
    if not isinstance(document, dict) or document.get("kind") != _MARK:
        raise StorageError(f"{path} is not a causalstats result; cs.load opens what results.save() wrote.")
    if isinstance(number := document.get("format"), int) and number > FORMAT:
        raise StorageError(
            f"{path} has format {number}, from a newer release ({document.get('version')}); "
            f"this one reads format {FORMAT}. Upgrade causalstats."
        )
    try:
        if number != FORMAT or document["result"].keys() != {"record"}:
            raise ValueError("it has no format number, or no result")
        return _decode(document["result"])
    except (LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError) as error:
        raise StorageError(f"{path} is damaged ({error!r}); save the result again.") from error


def _encode(value: Any) -> Any:
    """Plain JSON for scalars and lists, and ``{tag: content}`` for everything else."""
    if isinstance(value, np.datetime64 | datetime.datetime):
        return {"timestamp": pd.Timestamp(value).isoformat()}
    if isinstance(value, datetime.date | datetime.time):
        return {"date" if isinstance(value, datetime.date) else "time": value.isoformat()}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, pd.Interval):
        return {"interval": _encode([value.left, value.right, value.closed])}
    if isinstance(value, pd.Period):
        return {"period": [str(value), value.freqstr]}
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return {"duration": pd.Timedelta(value).isoformat()}
    if isinstance(value, np.generic):
        return _encode(float(value) if isinstance(value, np.floating) else value.item())
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": _encode(list(value))}
    if isinstance(value, dict):
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        numeric = value.dtype.kind in "biuf"
        items = value.ravel().tolist() if numeric else _encode(list(value.ravel()))
        return {"array": [value.dtype.name if numeric else "object", list(value.shape), items]}
    if isinstance(value, pd.Index):
        return {"index": _encode([value.tolist(), list(value.names)])}
    if isinstance(value, pd.Series):
        return {"series": _encode([value.to_numpy(), value.index, value.name])}
    if isinstance(value, pd.DataFrame):
        return {"frame": _encode([[column.to_numpy() for _, column in value.items()], value.index, value.columns])}
    if _CLASSES.get(type(value).__name__) is type(value):
        fields = {name: _encode(getattr(value, name)) for name in _saved_fields(type(value))}
        return {"record": [type(value).__name__, fields]}
    raise StorageError(f"{value!r} is not plain data and cannot be saved; use text, numbers or dates as labels.")


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "record":
        cls = _CLASSES[content[0]]
        if unknown := content[1].keys() - _saved_fields(cls):
            raise KeyError(unknown)
        return cls(**{name: _decode(item) for name, item in content[1].items()})
    return _BUILDERS[tag](_decode(content))


def _saved_fields(cls: type) -> list[str]:
    return [field.name for field in dataclasses.fields(cls) if field.metadata.get("saved", True)]


def _array(dtype: str, shape: list[int], items: list[Any]) -> np.ndarray:
    if dtype != "object" and np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"an array of {dtype}")
    return np.fromiter(items, dtype=dtype, count=len(items)).reshape(shape)


def _index(labels: list[Any], names: list[Any]) -> pd.Index:
    if len(names) > 1:
        return pd.MultiIndex.from_tuples(labels, names=names)
    return pd.Index(labels, name=names[0], tupleize_cols=False)


def _frame(columns: list[np.ndarray], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict(enumerate(columns)), index=index).set_axis(names, axis=1)


_BUILDERS: dict[str, Any] = {
    "timestamp": pd.Timestamp,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "bytes": bytes.fromhex,
    "duration": pd.Timedelta,
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda parts: pd.Period(*parts),
    "tuple": tuple,
    "dict": dict,
    "array": lambda parts: _array(*parts),
    "index": lambda parts: _index(*parts),
    "series": lambda parts: pd.Series(parts[0], index=parts[1], name=parts[2]),
    "frame": lambda parts: _frame(*parts),
}
