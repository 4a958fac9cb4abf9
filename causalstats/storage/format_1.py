"""Format 1 as plain data, from which each field of the schema takes its value (``Field.was``).

It tagged tables and records too. A record becomes a dictionary, with the name that the file gave it under "class".
"""

import json
from typing import Any

import numpy as np
import pandas as pd

from causalstats.storage import values


def decode(saved: Any) -> Any:
    return json.loads(json.dumps(saved), object_hook=_untagged)


def _untagged(entries: dict[str, Any]) -> Any:
    """An object with one key is a tag and its content. The others are the fields of records."""
    tag = next(iter(entries), "")
    return _TAGS[tag](entries[tag]) if len(entries) == 1 else entries


def _index(labels: list[Any], names: list[Any]) -> pd.Index:
    return pd.Index(labels, name=names[0], tupleize_cols=False)


def _frame(columns: list[np.ndarray], index: pd.Index, names: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index=index)


_TAGS = values.TAGS | {
    "record": lambda parts: {**parts[1], "class": parts[0]},
    "index": lambda parts: _index(*parts),
    "series": lambda parts: pd.Series(parts[0], index=parts[1], name=parts[2]),
    "frame": lambda parts: _frame(*parts),
}
