"""What the benchmarks share: the data folder, timing, peak memory and tables."""

import os
import sys
import time
import tracemalloc
from pathlib import Path


def data_folder():
    """The folder of public data sets, or None, with the reason printed, if it is not set."""
    folder = os.environ.get("CAUSALSTATS_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    print("Skipped: set CAUSALSTATS_DATA to the folder of public data sets (see docs/benchmarks/index.md).\n")
    return None


def seconds(function, budget=1.0, most=25):
    """The least processor time of one call, over as many calls as fit the budget."""
    times = []
    while not times or (sum(times) < budget and len(times) < most):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def peak_bytes(function):
    """The most memory that a call holds at once, beyond what was held before it."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def table(title, headers, rows):
    """Print a Markdown table."""
    print(f"### {title}\n")
    for row in [headers, ["---"] * len(headers), *rows]:
        print("| " + " | ".join(_cell(value) for value in row) + " |")
    print(flush=True)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def run(*parts):
    """Run the parts that the command line names, or else all of them."""
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"Unknown part {', '.join(unknown)}; choose from {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
