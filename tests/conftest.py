import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")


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
