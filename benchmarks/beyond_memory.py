"""Fits of 50 million rows from Parquet on a Dask cluster, and a bootstrap on it. Needs 5 GB of temporary disk."""

import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from unittest import mock

import joblib
import numpy as np
import pandas as pd

import causalstats as cs
from benchmarks.common import run, table

FILES, ROWS = 100, 500_000
CAUSES = {"x1": 3.0, "x2": 2.0, "region[T.south]": 1.0}
FORMULA = "y ~ " + " + ".join(f"x{number}" for number in range(1, 9)) + " + region + z"
_LOOPBACK = "import distributed.utils\ndistributed.utils._get_ip = lambda *args, **kwargs: '127.0.0.1'\n"


def parquet():
    """Time, error and the workers' peak memory, with a limit of 2 GB for each worker."""
    import dask.dataframe as dd

    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            draw(ROWS, number).to_parquet(f"{folder}/part{number:03}.parquet")
        trial, rows = draw(2000, FILES), []
        with loopback_cluster(workers=2) as client:
            data = dd.read_parquet(folder)
            jobs = {
                "Read every column once": lambda: data.map_partitions(pd.DataFrame.count).compute(),
                "CoCo": lambda: cs.CoCo.from_formula(FORMULA, data, "site").fit(),
                "CoCo, 100,000 clusters": lambda: cs.CoCo.from_formula(FORMULA, data, "site", clusters="unit").fit(),
                "Fusion with a trial of 2,000": lambda: cs.MatrixWeighted.from_formula(
                    FORMULA.removesuffix(" + z"), trial, data
                ).fit(),
            }
            for name, job in jobs.items():
                start, results = time.perf_counter(), job()
                elapsed, peak = time.perf_counter() - start, max(client.run(_peak_gigabytes).values())
                error = results.params.iloc[1:].sub(pd.Series(CAUSES), fill_value=0).abs().max() if rows else ""
                rows.append([name, elapsed, error, peak])
    headers = ["", "Wall seconds", "Largest error of a slope", "Peak of a worker so far, GB"]
    table(f"{FILES * ROWS:,} rows from Parquet, on two workers", headers, rows)


def bootstrap():
    """The same draws on the cluster as in one process."""
    results = cs.CoCo.from_formula(FORMULA, draw(20_000, 0), "site").fit()
    serial = results.bootstrap(reps=1000, progress=False).draws
    with loopback_cluster(workers=2), joblib.parallel_config(backend="dask"):
        parallel = results.bootstrap(reps=1000, n_jobs=-1, progress=False).draws
    difference = float((serial - parallel).abs().max().max())
    table("CoCo's bootstrap of 20,000 rows", ["Replicates", "Largest difference"], [[len(parallel), difference]])


def draw(rows, seed):
    """Four sites; the outcome has three causes, six irrelevant columns, and the effect z."""
    rng = np.random.default_rng(seed)
    unit = rng.integers(0, 100_000, rows)
    site, south = unit % 4, rng.random(rows) < 0.4
    data = pd.DataFrame({f"x{number}": rng.normal(site / number, 1 + site / 2) for number in range(1, 9)})
    y = 3 * data.x1 + 2 * data.x2 + south + rng.normal(size=rows)
    z = site * y / 4 + rng.normal(size=rows)
    return data.assign(y=y, z=z, region=np.where(south, "south", "north"), site=site, unit=unit)


@contextmanager
def loopback_cluster(workers):
    """A client of worker processes with one thread each.

    Dask finds its own address by aiming a socket at a public one, so here and in the workers that is answered for it.
    """
    from distributed import Client, LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "preload": [_LOOPBACK], "memory_limit": "2GB"}
    with (
        mock.patch("distributed.utils._get_ip", return_value="127.0.0.1"),
        LocalCluster(n_workers=workers, threads_per_worker=1, processes=True, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def _peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6 / 1.024)


if __name__ == "__main__":
    run(parquet, bootstrap)
