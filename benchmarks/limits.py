"""How quickly a problem past the limits is refused, under a cap on memory. Linux only."""

import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd

import causalstats as cs
from benchmarks.common import run, table

ROWS, HEADROOM = 2_000_000, 500e6


def refusals():
    """Each problem would need many gigabytes. The process may grow by 500 MB beyond the data."""
    rng, number = np.random.default_rng(0), np.arange(ROWS)
    data = pd.DataFrame({"y": rng.normal(size=ROWS), "x": rng.normal(size=ROWS), "site": number % 4})
    data = data.assign(a=number % 1499, b=number % 1493, pair=number // 2, id="p" + pd.Series(number).astype(str))
    data["text"] = data.x.round(5).astype(str).str.replace(".", ",")
    wide, few = rng.normal(size=(100, 50_000)), data.head(50_000)
    problems = {
        "An identifier as a factor": lambda: cs.CoCo.from_formula("y ~ id", data, "site"),
        "A continuous column as a factor": lambda: cs.CoCo.from_formula("y ~ C(x)", data, "site"),
        "Numbers with decimal commas": lambda: cs.CoCo.from_formula("y ~ text", data, "site"),
        "An interaction of 2 million columns": lambda: cs.CoCo.from_formula("y ~ C(a):C(b)", data, "site"),
        "3 billion cells": lambda: cs.CoCo.from_formula("y ~ C(a)", data, "site"),
        "A continuous environment": lambda: cs.CoCo.from_formula("y ~ a", data, "x"),
        "A million environments": lambda: cs.CoCo.from_formula("y ~ x", data, "pair"),
        "2 million classes": lambda: cs.CoCo.from_formula("y ~ x", data, "site", family="multinomial"),
        "1,493 environments by 301 columns": lambda: cs.CoCo.from_formula("y ~ C(a % 301)", few, "b"),
        "Fusion with 50,000 columns": lambda: cs.MatrixWeighted((wide[:, 0], wide), (wide[:, 1], wide)),
    }
    before = resource.getrlimit(resource.RLIMIT_AS)
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + int(HEADROOM), before[1]))
    try:
        rows = [[name, *_outcome(model)] for name, model in problems.items()]
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    table(f"Refusals, with up to {ROWS:,} rows", ["Problem", "Outcome", "Processor seconds"], rows)


def _outcome(model):
    start, outcome = time.process_time(), "fitted"
    try:
        model().fit()
    except (cs.DataError, MemoryError) as error:
        outcome = type(error).__name__
    return outcome, time.process_time() - start


if __name__ == "__main__":
    run(refusals)
