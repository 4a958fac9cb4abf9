"""Weights, frequencies and offsets mean for a network what they mean for a linear fit."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import causalstats as cs

pytestmark = pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning")
RNG = np.random.default_rng(0)
SITE = np.repeat([0, 1, 2], 300)
DATA = pd.DataFrame(
    {"site": SITE, "x": RNG.normal(size=900), "years": RNG.lognormal(SITE, 0.7), "n": RNG.integers(1, 4, 900)}
)
DATA["cases"] = RNG.poisson(DATA.years * np.exp(0.5 * DATA.x))
DATA["z"] = np.log((DATA.cases + 0.5) / DATA.years) * (SITE - 0.5) + RNG.normal(size=900)
DATA["y"] = DATA.x + DATA.years + RNG.normal(size=900)
DATA["event"] = 1 * (RNG.logistic(size=900) < DATA.x + np.log(DATA.years) - 1)


def fit(formula, data=DATA, cls=cs.ERM, options=(), **columns):
    return cls.from_formula(formula, data, "site", predictor=cs.MLP(()), **columns).fit(**dict(options))


def assert_same(first, second):
    assert_allclose(first.predict(DATA), second.predict(DATA), rtol=1e-4)
    assert_frame_equal(first.performance, second.performance, rtol=1e-4)
    assert first.invariance_test.statistic == pytest.approx(second.invariance_test.statistic, rel=1e-3)


def test_the_scale_of_weights_changes_nothing():
    fits = [fit("event ~ x + z", cls=cs.CoCo, family="binomial", weights=DATA.n * unit) for unit in (1e-9, 1e7)]
    assert_same(*fits)


def test_a_table_of_counts_gives_the_fit_of_its_rows():
    counted = fit("event ~ x + z", cls=cs.CoCo, family="binomial", freq_weights="n")
    assert_same(counted, fit("event ~ x + z", DATA.loc[DATA.index.repeat(DATA.n)], cs.CoCo, family="binomial"))
    assert_allclose(counted.predict(), counted.predict(DATA))


@pytest.mark.parametrize(
    ("outcome", "family", "offset"),
    [
        ("y", "Gaussian", DATA.years),
        ("event", "Binomial", np.log(DATA.years)),
        ("cases", "Poisson", np.log(DATA.years)),
    ],
)
def test_a_linear_predictor_with_an_offset_is_the_glm(outcome, family, offset, tmp_path):
    data = DATA.assign(shift=offset)
    options = {"holdout": 0, "weight_decay": 0}
    results = fit(f"{outcome} ~ x", data, options=options, family=family.lower(), offset="shift")
    expected = smf.glm(f"{outcome} ~ x", data, family=getattr(sm.families, family)(), offset=offset).fit().fittedvalues
    results.save(tmp_path / "fit.json")
    for found in (
        results.predict(),
        cs.load(tmp_path / "fit.json").predict(data),
        results.predict(DATA, offset=offset),
    ):
        assert_allclose(found, expected, rtol=3e-3, atol=3e-3)


def test_coco_finds_the_cause_of_a_rate_in_any_unit_of_exposure():
    data = DATA.assign(z=np.random.default_rng(1).normal(DATA.cases / DATA.years, 0.3 * 3**SITE))
    years = fit("cases ~ x + z", data, cs.CoCo, family="poisson", exposure="years")
    seconds = data.assign(years=DATA.years * 3e7)
    assert years.inputs == ["x"]
    assert_allclose(
        fit("cases ~ x + z", seconds, cs.CoCo, family="poisson", exposure="years").predict(), years.predict(), 1e-3
    )


@pytest.mark.parametrize(("outcome", "family", "role"), [("y", "gaussian", "offset"), ("cases", "poisson", "exposure")])
def test_validation_rows_have_their_offset(outcome, family, role):
    results = fit(f"{outcome} ~ x", options={"validation": DATA}, family=family, **{role: "years"})
    deviance = getattr(sm.families, family.capitalize())().deviance(DATA[outcome], results.predict(DATA))
    assert results.candidates.query("chosen").validation_risk.item() == pytest.approx(deviance / 2 / len(DATA), 1e-3)


def test_a_leak_into_sparse_counts_whose_slope_changes_sign_is_not_trusted():
    results = fit("cases ~ x + z", cls=cs.CoCo, family="poisson", exposure="years")
    assert results.selection["status"]["z"] in ("in doubt", "spurious")
    assert results.causes == ["x"]
