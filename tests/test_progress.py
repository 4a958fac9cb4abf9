import re
import time
from dataclasses import dataclass

import numpy as np
import pytest

import causalstats as cs
from causalstats import progress
from causalstats.environments import Model
from causalstats.environments.rivals.erm import PooledRisk


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0.0)
    monkeypatch.setattr(progress, "INTERVAL", 0.01)
    time.sleep(0.26)  # A drawing thread that is asleep has the old interval.


@dataclass(frozen=True)
class Slow(PooledRisk):
    pause: float = 0.0

    def estimate(self, task):
        time.sleep(self.pause)
        return super().estimate(task)

    def replicates(self, task, estimate):
        return cs.environments.Estimator.replicates(self, task, estimate)


class SlowModel(Model):
    estimator = Slow


def model():
    sim = cs.simulate.five_cases(5, rows=50, seed=0)
    return SlowModel(sim.endog, sim.exog, sim.env)


def test_a_short_call_is_silent(capsys):
    model().fit(pause=0.3)
    assert capsys.readouterr() == ("", "")


def test_a_long_fit_shows_a_counter_unless_silenced(eager, capsys):
    own = model()
    capsys.readouterr()
    own.fit(pause=0.2, progress=False)
    assert capsys.readouterr() == ("", "")
    own.fit(pause=0.2)
    assert "SlowModel: 00:00" in capsys.readouterr().err


def test_only_the_outermost_call_shows_and_it_counts_the_steps_within(eager, capsys):
    with progress.long_call("outer"), progress.long_call("inner", 5):
        progress.tick()
        time.sleep(0.2)
    shown = capsys.readouterr().err
    assert "outer" in shown and "step 1" in shown and "inner" not in shown


def test_a_bootstrap_moves_within_its_first_block(eager, capsys):
    results = model().fit(pause=0.02)
    boot = results.bootstrap(25)
    assert len(set(re.findall(r"(\d+)/25", capsys.readouterr().err))) >= 3
    np.testing.assert_array_equal(boot.draws, model().fit().bootstrap(25, progress=False).draws)
