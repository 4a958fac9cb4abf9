"""Fits of 20 million rows from Parquet with Dask, and a bootstrap on a cluster. Needs 2 GB of temporary disk."""

import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

import joblib
import numpy as np
import pandas as pd

import causalstats as cs
from benchmarks.common import run, table

FILES, ROWS = 40, 500_000
CAUSES = {"x1": 3.0, "x2": 2.0, "region[T.south]": 1.0}
FORMULA = "y ~ " + " + ".join(f"x{number}" for number in range(1, 9)) + " + region + z"
_LOOPBACK = "import distributed.utils\ndistributed.utils._get_ip = lambda *args, **kwargs: '127.0.0.1'\n"


def parquet():
    """Time, error and peak memory of one process."""
    import dask
    import dask.dataframe as dd

    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            draw(ROWS, number).to_parquet(f"{folder}/part{number:03}.parquet")
        trial, rows, causes = draw(2000, FILES), [], FORMULA.removesuffix(" + z")
        with dask.config.set(scheduler="synchronous"):
            data = dd.read_parquet(folder)
            coco, fusion = partial(cs.CoCo.from_formula, data=data, env="site"), cs.MatrixWeighted.from_formula
            logistic = {"family": "binomial"}
            jobs = {
                "Gaussian CoCo": (lambda: coco(FORMULA), 1),
                "Gaussian fusion": (lambda: fusion(causes, trial, data), 1),
                "Logistic CoCo": (lambda: coco(f"event{causes[1:]} + marker", **logistic), 0.1),
                "Logistic fusion": (lambda: fusion(f"event{causes[1:]}", trial, data, **logistic), 0.1),
            }
            once = data[FORMULA.replace("~", "+").split(" + ") + ["site"]].map_partitions(pd.DataFrame.count)
            reading = min(_timed(once.compute)[1] for _ in range(3))
            for name, (model, scale) in jobs.items():
                results, fitting = _timed(lambda model=model: model().fit(progress=False))
                summary = _timed(results.summary)[1]
                error = results.params.iloc[1:].sub(scale * pd.Series(CAUSES), fill_value=0).abs().max()
                rows.append([name, fitting / reading, summary / reading, error, _peak_gigabytes()])
    headers = ["", "Fit", "Summary", "Largest error of a slope", "Peak so far, GB"]
    table(f"{FILES * ROWS:,} rows, as multiples of one reading ({reading:.1f} processor seconds)", headers, rows)


def bootstrap():
    """The same draws on the cluster as in one process."""
    results = cs.CoCo.from_formula(FORMULA, draw(20_000, 0), "site").fit()
    serial = results.bootstrap(reps=1000, progress=False).draws
    with loopback_cluster(workers=2), joblib.parallel_config(backend="dask"):
        parallel = results.bootstrap(reps=1000, n_jobs=-1, progress=False).draws
    difference = float((serial - parallel).abs().max().max())
    table("CoCo's bootstrap of 20,000 rows", ["Replicates", "Largest difference"], [[len(parallel), difference]])


def draw(rows, seed):
    """Four sites. The outcome and the event have three causes and six irrelevant columns, and each an effect."""
    rng = np.random.default_rng(seed)
    site, south = rng.integers(0, 4, rows), rng.random(rows) < 0.4
    data = pd.DataFrame({f"x{number}": rng.normal(site / number, 1 + site / 2) for number in range(1, 9)})
    mean = 3 * data.x1 + 2 * data.x2 + south
    y, event = rng.normal(mean), rng.logistic(0.1 * mean - 1) > 0
    z, marker = rng.normal(site * y / 4), rng.normal(event + site, 0.5 + site / 2)
    return data.assign(y=y, z=z, event=event, marker=marker, region=np.where(south, "south", "north"), site=site)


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


def _timed(job):
    start, answer = time.process_time(), job()
    return answer, time.process_time() - start


def _peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6 / 1.024)


if __name__ == "__main__":
    run(parquet, bootstrap)
