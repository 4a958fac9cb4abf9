"""Anchor regression beyond environments and least squares, and the other rivals in every family."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import causalstats as cs

pytestmark = pytest.mark.filterwarnings("ignore::causalstats.IdentificationWarning")


def shifted(seed=0, rows=400):
    """The anchors a, b, batch and site move the columns, and a hidden variable confounds them."""
    rng, site = np.random.default_rng(seed), np.arange(rows) % 3
    a, b, hidden, *noise = rng.normal(size=(6, rows))
    batch = rng.choice(["early", "late", "night"], rows)
    x, z = a + site + hidden + noise[0], a - b + (batch == "late") + noise[1]
    y = 0.5 * x + hidden + 0.4 * b + noise[2] * (1 + (a > 0))
    data = pd.DataFrame({"y": y, "x": x, "z": z, "a": a, "b": b, "batch": batch, "site": site})
    time = rng.exponential(np.exp(-y / 3))
    return data.assign(event=y > 0.5, grade=np.digitize(y, [-1, 1, 2]), time=time.clip(max=2), died=time < 2)


DATA = shifted()
EXOG = sm.add_constant(DATA[["x", "z"]]).to_numpy()


def columns_of(names):
    return pd.get_dummies(DATA[names].astype({"site": str} if "site" in names else {}), drop_first=True).to_numpy(float)


@pytest.mark.parametrize("gamma", [0.5, 4, 100])
@pytest.mark.parametrize(("anchors", "env"), [(["a"], None), (["a", "b", "batch"], None), (["b"], "site")])
def test_any_anchors_agree_with_ivmodels(anchors, env, gamma):
    peer = pytest.importorskip("ivmodels.models.anchor_regression").AnchorRegression(gamma=gamma)
    peer.fit(EXOG[:, 1:], DATA.y.to_numpy(), columns_of(anchors + [env] * bool(env)))
    by_formula = cs.AnchorRegression.from_formula("y ~ x + z", DATA, env, anchors=anchors)
    for model in (by_formula, cs.AnchorRegression(DATA.y, EXOG, env and DATA.site, anchors=DATA[anchors])):
        assert_allclose(model.fit(gamma=gamma).params, [peer.intercept_, *peer.coef_], rtol=1e-7)


def test_anchors_of_any_unit_rank_and_storage(tmp_path):
    data = DATA.assign(stamp=1e9 + 1e3 * DATA.a, both=DATA.a + DATA.b, one=1.0, n=1 + DATA.index % 2)
    data.loc[3, "b"] = np.nan
    repeated = data.loc[data.index.repeat(data.n)].dropna()
    expected = cs.AnchorRegression.from_formula("y ~ x + z", repeated, anchors=["a", "b"]).fit()
    for frame in (dd.from_pandas(data, npartitions=3), data):
        anchors = ["stamp", "b", "both", "one"]
        found = cs.AnchorRegression.from_formula("y ~ x + z", frame, anchors=anchors, freq_weights="n").fit()
        assert_allclose([found.params, found.bse], [expected.params, expected.bse], rtol=1e-6)
    found.save(tmp_path / "fit.json")
    assert cs.load(tmp_path / "fit.json").summary().as_text() == found.summary().as_text()
    assert_allclose(found.bootstrap(150, seed=0).bse, found.bse, rtol=0.25)


def test_anchors_are_not_environments():
    with pytest.raises(cs.DataError, match="as anchors="):
        cs.AnchorRegression.from_formula("y ~ x", DATA, ["a", "b"])
    with pytest.raises(cs.DataError, match="no environment to leave out"):
        cs.AnchorRegression.from_formula("y ~ x", DATA, anchors="a").leave_one_environment_out()


@pytest.mark.parametrize("env", [None, "site"])
def test_standard_errors_match_the_spread_over_samples(env):
    models = (cs.AnchorRegression.from_formula("y ~ x + z", shifted(n), env, anchors=["a", "b"]) for n in range(150))
    params, errors = np.swapaxes([[fit.params, fit.bse] for fit in (model.fit(gamma=16) for model in models)], 0, 1)
    assert_allclose(errors.mean(axis=0), params.std(axis=0), rtol=0.15)


@pytest.mark.parametrize("link", ["Logit", "Probit"])
def test_a_binary_outcome_minimises_the_published_objective(link):
    sign, law = 2.0 * DATA.event.to_numpy() - 1, stats.norm if link == "Probit" else stats.logistic
    anchors = np.linalg.qr(sm.add_constant(columns_of(["a", "site"])))[0]

    def objective(params):
        margin = sign * (EXOG @ params)
        return np.sum((anchors.T @ (sign * law.pdf(margin) / law.cdf(margin))) ** 2) * 29 / 2 - law.logcdf(margin).sum()

    family = sm.families.Binomial(getattr(sm.families.links, link)())
    model = cs.AnchorRegression.from_formula("event ~ x + z", DATA, "site", anchors="a", family=family)
    assert_allclose(model.fit(gamma=30).params, optimize.minimize(objective, np.zeros(3)).x, atol=1e-5)
    assert model.path().index[0] == 1
    with pytest.raises(cs.OptionError, match="1 or more"):
        model.fit(gamma=0.5)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (cs.IRM, {"penalty": 10}),
        (cs.VREx, {}),
        (cs.RVP, {"penalty": 1}),
        (cs.CoCo, {"method": "plain"}),
        (cs.ICP, {}),
        (cs.AnchorRegression, {}),
    ],
)
def test_the_unit_of_time_and_the_direction_of_grades_change_no_rival(estimator, options):
    for family, left, other, sign in [
        ("survival", "Surv(time, died)", "Surv(365 * time, died)", 1),
        ("ordinal", "grade", "I(-grade)", -1),
    ]:
        models = (estimator.from_formula(f"{own} ~ x + z", DATA, "site", family=family) for own in (left, other))
        first, second = (model.fit(**options).params.iloc[1:] for model in models)
        assert_allclose(first, sign * second, atol=1e-4)


def test_a_left_out_environment_has_its_own_baseline():
    table = cs.ERM.from_formula("Surv(time, died) ~ x + z", DATA, "site", family="survival").leave_one_environment_out()
    others, own = DATA[DATA.site != 0], DATA[DATA.site == 0]
    params = sm.PHReg(others.time, others[["x", "z"]], others.died).fit().params
    partial = sm.PHReg(own.time, own[["x", "z"]], own.died).loglike(params)
    assert_allclose(table.risk[0], -2 * partial / len(own), rtol=1e-4)


def test_a_left_out_ordinal_outcome_is_scored_by_its_probabilities():
    table = cs.ERM.from_formula("grade ~ x", DATA, "site", family="ordinal").leave_one_environment_out()
    own = DATA[DATA.site == 2]
    chances = cs.ERM.from_formula("grade ~ x", DATA, "site", family="ordinal", subset=DATA.site != 2).fit().predict(own)
    assert_allclose(table.risk[2], -2 * special.xlogy(np.eye(4)[own.grade], chances.to_numpy()).sum() / len(own))
    assert_allclose(table.accuracy[2], np.mean(chances.to_numpy().argmax(axis=1) == own.grade))
