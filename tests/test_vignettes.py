import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

VIGNETTES = sorted((Path(__file__).parents[1] / "vignettes").glob("*.py"))


@pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("path", VIGNETTES, ids=lambda path: path.stem)
def test_a_vignette_runs_and_its_plots_draw(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(path), run_name="__main__")
    assert capsys.readouterr().out
    assert plt.get_fignums() or path.stem == "quickstart"
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
