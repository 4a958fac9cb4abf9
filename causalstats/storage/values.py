"""Users' labels and a formula's constants as JSON: scalars and lists as they are, the rest as ``{tag: content}``."""

import datetime
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

NOT_FINITE = ("NaN", "Infinity", "-Infinity")


def spell(number: float) -> float | str:
    """JSON has no numbers but the finite ones, so the others are written as text."""
    return number if math.isfinite(number) else NOT_FINITE[(number > 0) + 2 * (number < 0)]


def encode(value: Any) -> Any:
    if isinstance(value, np.datetime64 | datetime.datetime):
        return {"timestamp": pd.Timestamp(value).isoformat()}
    if isinstance(value, datetime.date | datetime.time):
        return {"date" if isinstance(value, datetime.date) else "time": value.isoformat()}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, pd.Interval):
        return {"interval": encode([value.left, value.right, value.closed])}
    if isinstance(value, pd.Period):
        return {"period": [str(value), value.freqstr]}
    if isinstance(value, np.timedelta64 | datetime.timedelta):
        return {"duration": pd.Timedelta(value).isoformat()}
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else {"number": spell(float(value))}
    if isinstance(value, np.generic):
        return encode(value.item())
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, dict):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        dtype = value.dtype.name if value.dtype.kind in "biuf" else "object"
        return {"array": [dtype, list(value.shape), encode(list(value.ravel()))]}
    raise ValueError(f"{value!r} is not plain data; use text, numbers or dates as labels")


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    for tag in TAGS:
        if tag in value:
            return TAGS[tag](decode(value[tag]))
    raise ValueError("an object has no known tag")


def _array(dtype: str, shape: list[int], items: list[Any]) -> np.ndarray:
    if dtype != "object" and np.dtype(dtype).kind not in "biuf":
        raise ValueError(f"an array of {dtype} is not plain data")
    return np.fromiter(items, dtype=dtype, count=len(items)).reshape(shape)


TAGS: dict[str, Callable[[Any], Any]] = {
    "number": float,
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
}
