"""Edit each field of a saved result in many ways. An edit must be refused on loading, or leave a result that works.

The suite edits a field that several kinds share in one of them. python -m tests.saved.edits edits it in each, and calls
every method of the result.
"""

import contextlib
import copy
import re
import warnings

import matplotlib.pyplot as plt
import numpy as np

import causalstats as cs
from causalstats.likelihoods import LIKELIHOODS
from causalstats.storage.documents import FORMAT, RESULT, opened
from tests.saved.generate import fits, numbers, predictions

REMOVED = object()


def bare_failures(kinds, thorough=False):
    """The edits that load and then fail with an error that is not the package's own."""
    failures, seen = [], set()
    for name, results in kinds.items():
        saved = RESULT.write(results, False)
        for place, value in places(saved):
            field = (place[place[:1] == ("fit",) :], type(value), name if thorough else "")
            pending = [edit for edit in edits(value) if edit != value] if field not in seen else []
            seen.add(field)
            for edit in pending:
                document = {"kind": "causalstats results", "format": FORMAT, "result": edited(saved, place, edit)}
                try:
                    use(opened(document, name), place, thorough)
                except cs.StorageError as error:
                    if edit == "other":  # The refusal lists the allowed values, which are tried next.
                        pending += re.findall(r"'([^']*)'", str(error).partition("expected one of")[2])
                except Exception as error:
                    failures.append(f"{name}: {place} = {edit!r:.40}: {error!r:.100}")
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
    if isinstance(value, int):
        return [*found, 0, 0.5, 10**30, "NaN"]
    if isinstance(value, float):
        return [*found, 0, "NaN", "Infinity"]
    if isinstance(value, list):
        return [*found, value + value[-1:], [value]]
    return [*found, *LIKELIHOODS] if isinstance(value, str) and value in LIKELIHOODS else found


def edited(value, place, edit):
    if not place:
        return None if edit is REMOVED else edit
    value = copy.copy(value)
    if len(place) == 1 and edit is REMOVED:
        del value[place[0]]
    else:
        value[place[0]] = edited(value[place[0]], place[1:], edit)
    return value


def use(results, place, thorough):
    # A bootstrap's summary repeats its intervals 40 times, for their Monte Carlo error.
    calls = [results.tidy if hasattr(results, "draws") and not thorough else results.summary]
    if hasattr(results, "wald_test"):
        calls.append(lambda: results.wald_test(np.eye(np.size(results.params))[-2:]))
    if place[0] in ("model", "aliases") or not hasattr(results, "params"):
        calls.append(lambda: predictions(results))
    if thorough:
        calls.append(lambda: numbers(results))
        calls += [getattr(results, name) for name in dir(results) if name.startswith(("plot", "sensitivity"))]
    for call in calls:
        with contextlib.suppress(cs.CausalStatsError), warnings.catch_warnings(action="ignore"):
            call()
    plt.close("all")


if __name__ == "__main__":
    print("\n".join(bare_failures(fits(), thorough=True)) or "Every edit is refused or works.")
