"""Edit each field of a saved result in many ways. An edit must be refused on loading, or leave a result that works.

The suite edits a field that several kinds share in one of them. python -m tests.saved.edits edits it in each, and draws
the plots too.
"""

import contextlib
import copy
import json
import tempfile
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import causalstats as cs
from tests.saved.generate import fits, numbers

REMOVED = object()


def bare_failures(kinds, thorough=False):
    """The edits that load and then fail with an error that is not the package's own."""
    failures, seen = [], set()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "edited.json"
        for name, results in kinds.items():
            results.save(path)
            document = json.loads(path.read_text())
            for place, value in places(document["result"]):
                field = (place[place[:1] == ("fit",) :], type(value), name if thorough else "")
                for edit in edits(value) if field not in seen else ():
                    path.write_text(json.dumps(document | {"result": edited(document["result"], place, edit)}))
                    try:
                        with contextlib.suppress(cs.StorageError):
                            use(cs.load(path), thorough)
                    except Exception as error:
                        failures.append(f"{name}: {place} = {edit!r:.40}: {error!r:.100}")
                seen.add(field)
    return failures


def places(value, place=()):
    """Every field, and the last item of every list, with its value."""
    yield place, value
    keys = value if isinstance(value, dict) else [-1] if isinstance(value, list) and value else []
    if keys == [-1] and len(value) == 2 and isinstance(value[0], str):  # A name and its value.
        keys = [0, 1]
    for key in keys:
        yield from places(value[key], (*place, key))


def edits(value):
    """Values of other types, and other values of this one."""
    found = [REMOVED, None, "other", -1, [], {}]
    if isinstance(value, bool):
        return [*found, not value]
    if isinstance(value, int | float):
        return [*found, 0, 0.5, 10**30, "NaN", "Infinity"]
    if isinstance(value, list):
        return [*found, value + value[-1:], [value], value[::-1]]
    return [*found, "", "binomial", "multinomial"] if isinstance(value, str) else found


def edited(value, place, edit):
    if not place:
        return None if edit is REMOVED else edit
    value = copy.copy(value)
    if len(place) == 1 and edit is REMOVED:
        del value[place[0]]
    else:
        value[place[0]] = edited(value[place[0]], place[1:], edit)
    return value


def use(results, thorough):
    calls = [lambda: results.summary().as_text(), lambda: numbers(results)]
    calls += [getattr(results, name) for name in dir(results) if thorough and name.startswith(("plot", "sensitivity"))]
    for call in calls:
        with contextlib.suppress(cs.CausalStatsError), np.errstate(all="ignore"):
            call()
    plt.close("all")


if __name__ == "__main__":
    print("\n".join(bare_failures(fits(), thorough=True)) or "Every edit is refused or works.")
