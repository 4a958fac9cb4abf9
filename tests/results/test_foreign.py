"""Other libraries' fits, against what those libraries say of them."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.genmod.families import Binomial
from statsmodels.miscmodels.ordinal_model import OrderedModel

import causalstats as cs
from causalstats.results.foreign import align, read_fit

pytestmark = pytest.mark.filterwarnings("ignore")
RIGHT = "x + g + flag"
EFFECTS = {"x", "g[T.b]", "g[T.c]", "flag"}


def sample(seed, rows=300):
    rng = np.random.default_rng(seed)
    site, x = np.arange(rows) % 10, rng.normal(size=rows)
    y = x + rng.normal(size=10)[site] + rng.normal(size=rows)
    data = pd.DataFrame({"site": site, "x": x, "y": y, "g": rng.choice(list("abc"), rows), "time": np.exp(y)})
    return data.assign(
        flag=rng.random(rows) < 0.5,
        dose=rng.integers(0, 2, rows),
        k=rng.integers(1, 4, rows),
        count=rng.negative_binomial(2, 0.4, rows),
        event=1 * (y > 0),
        answer=np.where(y > 0, "yes", "no"),
        state=np.where(y > 0, "ill", "well"),
        grade=pd.qcut(y, 3, labels=["low", "mid", "high"]),
    )


TRIAL, LOGS = sample(0), sample(1, 900)


def peer(name):
    return pytest.importorskip(
        name, reason=f"{name} is not installed" + (": it needs pandas<3" * (name == "lifelines"))
    )


def ours(formula, data=TRIAL, **options):
    return cs.ERM.from_formula(formula, data, "site", **options).fit()


def ols(formula, data=LOGS):
    return smf.ols(formula, data).fit()


def aligned(fit, like):
    found = align(read_fit(fit, "second"), read_fit(like, "first"), "second")
    return pd.Series(found.params, found.names), pd.DataFrame(found.covariance, found.names, found.names)


def panel(data):
    return data.rename_axis("row").reset_index().set_index(["site", "row"])


# Each library's fit of a right-hand side, and its link.
FITS = {
    "OLS": (lambda f, d: ols(f"y ~ {f}", d), "identity"),
    "robust": (lambda f, d: ols(f"y ~ {f}", d).get_robustcov_results("cluster", groups=d.site), "identity"),
    "MixedLM": (lambda f, d: smf.mixedlm(f"y ~ {f}", d, groups="site").fit(), "identity"),
    "QuantReg": (lambda f, d: smf.quantreg(f"y ~ {f}", d).fit(0.25), "0.25 quantile"),
    "Probit": (lambda f, d: smf.probit(f"event ~ {f}", d).fit(disp=0), "probit"),
    "GEE": (lambda f, d: smf.gee(f"event ~ {f}", "site", d, family=Binomial()).fit(), "logit"),
    "NegativeBinomial": (lambda f, d: smf.negativebinomial(f"count ~ {f}", d).fit(disp=0, maxiter=200), "log"),
    "ZIP": (lambda f, d: sm.ZeroInflatedPoisson.from_formula(f"count ~ {f}", d).fit(disp=0), "zero-inflated log"),
    "Ordinal": (lambda f, d: OrderedModel.from_formula(f"grade ~ {f}", d).fit(None, "bfgs", disp=0), "cumulative norm"),
    "PHReg": (lambda f, d: smf.phreg(f"time ~ {f}", d).fit(), "log hazard"),
    "Cox": (lambda f, d: peer("lifelines").CoxPHFitter(alpha=0.1).fit(d, "time", formula=f), "log hazard"),
    "Weibull": (lambda f, d: peer("lifelines").WeibullAFTFitter(alpha=0.1).fit(d, "time", formula=f), "log time"),
    "IV2SLS": (lambda f, d: peer("linearmodels").IV2SLS.from_formula(f"y ~ 1 + {f}", d).fit(), "identity"),
    "Panel": (
        lambda f, d: peer("linearmodels").PanelOLS.from_formula(f"y ~ 1 + {f} + EntityEffects", panel(d)).fit(),
        "identity",
    ),
    "feols": (lambda f, d: peer("pyfixest").feols(f"y ~ {f} | site", d, vcov={"CRV1": "site"}), "identity"),
    "fepois": (lambda f, d: peer("pyfixest").fepois(f"count ~ {f}", d), "log"),
}  # fmt: skip


def own_limits(fit):
    if hasattr(fit, "confidence_intervals_"):
        return fit.confidence_intervals_
    if hasattr(fit, "confint"):
        return fit.confint(0.1)
    return fit.conf_int(0.9) if hasattr(fit, "std_errors") else fit.conf_int(0.1)


@pytest.mark.parametrize("name", FITS)
def test_compare_shows_the_effects_with_the_librarys_own_intervals(name):
    fit = FITS[name][0](RIGHT, TRIAL)
    tidy = cs.compare({"ours": ours(f"y ~ {RIGHT}"), "theirs": fit}, alpha=0.1).tidy().query("model == 'theirs'")
    assert set(tidy.term) - {"Intercept"} == EFFECTS
    for limits in tidy[["conf_low", "conf_high"]].to_numpy():
        assert np.isclose(own_limits(fit), limits, rtol=1e-6).all(axis=1).any()
    assert (read_fit(fit, name).link, read_fit(fit, name).nobs) == (FITS[name][1], len(TRIAL))


@pytest.mark.parametrize("name", [name for name in FITS if name != "QuantReg"])
def test_another_order_and_reference_level_is_converted(name):
    fit = FITS[name][0]
    reordered = LOGS.assign(g=pd.Categorical(LOGS.g, ["c", "a", "b"]))
    trial, expected = fit(RIGHT, TRIAL), read_fit(fit(RIGHT, LOGS), name)
    if not expected.levels:  # linearmodels records none, so they are taken from a fit that does.
        with pytest.raises(cs.DataError, match="reference level of 'g', which could be 'c'"):
            aligned(fit(RIGHT, reordered), trial)
        trial = ours(f"y ~ {RIGHT}")
    params, covariance = aligned(fit("flag + g + x", reordered), trial)
    names = list(expected.names)
    assert_allclose(params[names], expected.params, atol=2e-3)
    assert_allclose(covariance.loc[names, names], expected.covariance, atol=1e-4)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("flag * x + I(x > 0) + I(x**2)", "x * flag + I(x>0) + I(x ** 2)"),
        ("C(g, Diff) + C(k, Poly)", "C(g, Diff) + C(k, Poly)"),
        ("C(g, Sum) + C(k, Helmert)", "C(g, Sum) + C(k, Helmert)"),
        ("C(g, Treatment('b')) + dose", 'C(g, Treatment("b")) + C(dose)'),
        ("g * x + Q('time')", "C(g, Treatment('c')) * x + time"),
        ("g * flag", "C(flag, Treatment(True)) * C(g, levels=['b', 'c', 'a'])"),
        ("g + x", "0 + g + x"),
        ("0 + g + x", "g + x"),
        ("C(k) + x", "C(k, Treatment(3)) + x"),
        ("bs(x, knots=[0], lower_bound=-5, upper_bound=5)", "bs(x, knots=[0], lower_bound=-5, upper_bound=5)"),
    ],
)
def test_patsys_fit_of_the_same_model_becomes_ours(first, second):
    like = ours(f"y ~ {first}")
    params, covariance = aligned(ols(f"y ~ {second}", TRIAL), like)
    names = like.params.index
    assert set(params.index) == set(names)
    assert_allclose(params[names], like.params, atol=1e-9)
    assert_allclose(covariance.loc[names, names], like.cov_params(), atol=1e-9)


def test_the_opposite_event_is_converted():
    like = ours("answer ~ x", family="binomial")
    for outcome in ("answer", "I(y > 0)", "event"):  # patsy's event is the first level: "no", and False.
        assert_allclose(aligned(smf.glm(f"{outcome} ~ x", TRIAL, family=Binomial()).fit(), like)[0], like.params, 1e-6)
    table = cs.compare({"ours": like, "GLM": smf.glm("answer ~ x", TRIAL, family=Binomial()).fit()})
    assert "signs are reversed" in table.extra_txt
    assert_allclose(*table.tidy().pivot(index="model", columns="term", values="estimate").to_numpy(), 1e-6)


def test_a_level_that_the_second_fit_lacks_is_left_out():
    for data in (LOGS[LOGS.g != "c"], LOGS[LOGS.g != "c"].astype({"g": pd.CategoricalDtype(["a", "b", "c"])})):
        params = aligned(ols("y ~ C(g, Treatment('b'))", data), ols("y ~ g", TRIAL))[0].dropna()
        assert params.to_dict() == pytest.approx(ols("y ~ g", LOGS[LOGS.g != "c"]).params.to_dict())


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            lambda: smf.logit("event ~ x", TRIAL),
            lambda: smf.probit("event ~ x", LOGS),
            "probit link, and not the logit",
        ),
        (lambda: smf.ols("time ~ x", TRIAL), lambda: smf.ols("np.log(time) ~ x", LOGS), "outcome's log"),
        (lambda: smf.ols("y ~ g", TRIAL), lambda: smf.ols("y ~ g", LOGS[LOGS.g != "a"]), "levels of 'g' with 'b'"),
        (lambda: smf.ols("y ~ C(g, Sum)", TRIAL), lambda: smf.ols("y ~ C(g, Sum)", LOGS[LOGS.g != "c"]), "contrasts"),
        (lambda: smf.ols("y ~ bs(x, df=4)", TRIAL), lambda: smf.ols("y ~ bs(x, df=4)", LOGS), "knots of 'bs"),
        (lambda: smf.logit("event ~ x", TRIAL), lambda: smf.glm("state ~ x", LOGS, family=Binomial()), "'well', 'ill'"),
    ],
)
def test_what_cannot_be_converted_is_refused_or_noted(first, second, message):
    first, second = first().fit(), second().fit()
    with pytest.raises(cs.DataError, match=message):
        aligned(second, first)
    assert message in cs.compare({"first": first, "second": second}).extra_txt


def test_compare_keeps_other_references_on_rows_of_their_own():
    table = cs.compare({"all": ours("y ~ g"), "some": ours("y ~ g", TRIAL[TRIAL.g != "a"])})
    assert table.tidy().term.tolist()[3:] == ["Intercept", "g[T.c] in 'some'"]


def test_a_multinomial_fit_is_read_class_by_class():
    fits = {"ours": ours("k ~ x + flag", family="multinomial"), "MNLogit": smf.mnlogit("k ~ flag + x", TRIAL).fit()}
    table = cs.compare(fits).tidy().pivot(index="term", columns="model")
    for name in ("estimate", "conf_low"):
        assert_allclose(table[name, "ours"], table[name, "MNLogit"], atol=1e-6)


def test_names_that_were_made_up_for_arrays_are_not_the_users():
    data = TRIAL.assign(x1=TRIAL.x, x2=TRIAL.k)
    assert read_fit(smf.phreg("time ~ x2 + x1", data).fit(), "fit").labelled
    assert read_fit(sm.PHReg(data.time, data[["x2", "x1"]]).fit(), "fit").labelled
    assert not read_fit(sm.PHReg(data.time.to_numpy(), data[["x2", "x1"]].to_numpy()).fit(), "fit").labelled


def test_what_has_no_coefficients_is_refused():
    with pytest.raises(cs.OptionError, match="'model' has no coefficients"):
        cs.compare({"model": smf.ols("y ~ x", TRIAL)})


def test_a_hurdle_models_effects_have_their_columns_names():
    fit = HurdleCountModel(TRIAL["count"], sm.add_constant(TRIAL[["x", "k"]])).fit(disp=0)
    assert read_fit(fit, "fit").names == ("const", "x", "k")
    assert_allclose(read_fit(fit, "fit").params, fit.results_count.params)


@pytest.mark.parametrize("name", FITS)
def test_from_estimates_combines_the_effects_by_name(name):
    first, second = FITS[name][0](RIGHT, TRIAL), FITS[name][0]("flag + g + x", LOGS)
    results = cs.MatrixWeighted.from_estimates(first, second).fit()
    assert {term.removesuffix("[T.True]") for term in results.params.index} - {"Intercept"} == EFFECTS
    for alone, fit in ((results.interventional, first), (results.observational, second)):
        for limits in alone.conf_int(0.1).to_numpy():
            assert np.isclose(own_limits(fit), limits, rtol=1e-6).all(axis=1).any()
    own = read_fit(second, name)
    assert results.observational.params["x"] == pytest.approx(own.params[own.names.index("x")])


def test_from_estimates_gives_one_answer_however_the_sources_were_coded():
    trial, more = ours("answer ~ x + g + flag", family="binomial"), sample(2, 600)
    plain = {label: smf.logit(f"event ~ {RIGHT}", data).fit(disp=0) for label, data in (("a", LOGS), ("b", more))}
    recoded = {
        "a": smf.glm("answer ~ flag + x + C(g, Treatment('c'))", LOGS, family=Binomial()).fit(),
        "b": smf.logit("event ~ 0 + g + x + flag", more).fit(disp=0),
    }
    expected, found = (cs.MatrixWeighted.from_estimates(trial, sources).fit() for sources in (plain, recoded))
    assert_allclose(found.params, expected.params, atol=1e-5)
    assert "signs are reversed" in " ".join(found.summary().notes)
    with pytest.raises(cs.DataError, match="cross_covariance cannot follow"):
        cs.MatrixWeighted.from_estimates(trial, recoded["a"], cross_covariance=np.zeros((5, 5)))
    with pytest.raises(cs.DataError, match="registry.*probit link"):
        cs.MatrixWeighted.from_estimates(trial, {"registry": smf.probit(f"event ~ {RIGHT}", LOGS).fit(disp=0)})
