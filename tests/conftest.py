import os
from pathlib import Path

import matplotlib
import pytest
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")


@pytest.fixture(scope="session", autouse=True)
def one_blas_thread():
    """The tests' matrices are small, and several threads only slow them down."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("CAUSALSTATS_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CAUSALSTATS_DATA to the folder of public data sets (see docs/benchmarks/index.md)")
    return Path(folder)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
