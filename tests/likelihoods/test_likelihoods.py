"""The built-in likelihoods against autograd, the solver, and likelihoods from outside the package."""

import autograd.numpy as anp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from autograd.scipy.special import gammaln
from autograd.scipy.stats import norm
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.data import Inputs, Source
from causalstats.inference.regression import regress
from causalstats.likelihoods import LIKELIHOODS, maximise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::causalstats.IdentificationWarning")


class NegativeBinomial(cs.Likelihood):
    nuisance_names = ("log_alpha",)

    def loss(self, eta, y):
        size, odds = anp.exp(-self.nuisance[0]), eta[:, 0] + self.nuisance[0]
        return (y + size) * anp.logaddexp(0, odds) - y * odds - gammaln(y + size) + gammaln(size)

    def mean(self, eta):
        return np.exp(eta[:, 0])


class Probit(cs.Likelihood):
    labels = "sometimes"

    def loss(self, eta, y):
        return -norm.logcdf((2 * y - 1) * eta[:, 0])

    def mean(self, eta):
        return norm.cdf(eta[:, 0])


class Cauchit(type(LIKELIHOODS["binomial"])):
    """Its loss curves downwards in some rows."""

    def loss(self, eta, y):
        return -anp.log(0.5 + anp.arctan((2 * y - 1) * eta[:, 0]) / np.pi)


OWN = {"count": (NegativeBinomial(), smf.negativebinomial), "event": (Probit(), smf.probit)}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"site": np.arange(900) % 3, "ward": np.arange(900) // 15, "t": rng.integers(0, 2, 900)})
    frame["x"], frame["days"] = rng.normal(size=900) * (1 + frame.site / 2), rng.uniform(1, 3, 900)
    eta = 0.3 + 0.5 * frame.t + 0.4 * frame.x
    return frame.assign(
        count=rng.poisson(frame.days * np.exp(eta) * rng.gamma(2, 0.5, 900)), event=1 * (eta > rng.normal(size=900))
    )


@pytest.mark.parametrize("scale", [0, 1, 200])
@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "multinomial"])
def test_closed_forms_are_the_derivatives_of_the_loss(name, scale):
    likelihood, y = LIKELIHOODS[name].for_classes((0, 1, 2)), np.array([1.0, 0.0, 1.0, 0.0])
    eta = scale * np.array([[0.7, -1.2], [0.3, 0.1], [-0.4, 0.9], [-1, -1]])[:, : likelihood.outputs]
    for method in ("residual", "curvature"):
        by_autograd = getattr(cs.Likelihood, method)(likelihood, eta, y)
        assert_allclose(getattr(likelihood, method)(eta, y), by_autograd, atol=1e-12)
    if scale == 1 and not likelihood.by_class:
        assert_allclose(likelihood.mean_slope(eta), cs.Likelihood.mean_slope(likelihood, eta))
        for link in (type(likelihood).link, cs.Likelihood.link):
            assert_allclose(link(likelihood, likelihood.mean(eta)), eta[:, 0])


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
@pytest.mark.parametrize("outcome", OWN)
def test_a_likelihood_from_outside_agrees_with_statsmodels(data, outcome, cov_type):
    (family, model), formula = OWN[outcome], f"{outcome} ~ t + x"
    options = {"cov_type": cov_type, "cov_kwds": {"groups": data.ward} if cov_type == "cluster" else None}
    extra = {"exposure": data.days} if outcome == "count" else {}
    ours = cs.ERM.from_formula(formula, data, "site", family=family, **extra).fit(**options)
    theirs = model(formula, data, **extra).fit(method="newton", disp=0, tol=1e-12, **options)
    assert_allclose(ours.params, theirs.params[:3], rtol=1e-6)
    assert_allclose(ours.cov_params(), theirs.cov_params().iloc[:3, :3], rtol=1e-5)
    assert_allclose(ours.predict(data, **extra), theirs.predict(), rtol=1e-6)
    assert family.name in str(ours.summary())


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_absorbed_levels_and_a_nuisance_parameter_together(data, cov_type):
    design = Inputs([Source("data", data, env="site")], NegativeBinomial(), formula="count ~ t + x").design
    fit, columns = regress(design, cov_type, np.array([1, 2]), absorb=True), np.array([1, 2])
    theirs = smf.negativebinomial("count ~ C(site) + t + x", data).fit(method="newton", disp=0, cov_type=cov_type)
    ours = design.basis.to_covariance(fit.covariance, columns)[1:, 1:]
    assert_allclose(ours, theirs.cov_params().iloc[3:5, 3:5], rtol=1e-5)


@pytest.mark.parametrize("outcome", OWN)
def test_a_likelihood_from_outside_gets_the_bootstrap_and_fusion(data, outcome):
    (family, model), formula = OWN[outcome], f"{outcome} ~ t + x"
    fit = cs.ERM.from_formula(formula, data, "site", family=family, clusters="ward").fit()
    assert_allclose(fit.bootstrap(30).bse, fit.bse, rtol=0.35)
    trial = data[data.site == 0]
    fused = cs.MatrixWeighted.from_formula(formula, trial, data[data.site > 0], family=family).fit()
    theirs = model(formula, trial).fit(method="newton", disp=0)
    assert_allclose(fused.interventional.params, theirs.params[:3], rtol=1e-6)
    assert_allclose(np.exp(list(fused.interventional.nuisance.values())), theirs.params[3:], rtol=1e-6)
    assert fused.bse["t"] < fused.interventional.bse["t"]


def test_a_saved_result_asks_for_its_likelihood_only_to_predict(data, tmp_path):
    fit = cs.ERM.from_formula("count ~ t + x", data, "site", family=NegativeBinomial()).fit()
    fit.save(tmp_path / "fit.json")
    loaded = cs.load(tmp_path / "fit.json")
    assert str(loaded.summary()) == str(fit.summary())
    with pytest.raises(cs.OptionError, match="NegativeBinomial"):
        loaded.predict(data)
    assert_allclose(loaded.predict(data, {"family": NegativeBinomial()}), fit.predict(data))


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.DomainWarning")
def test_a_new_loss_does_not_inherit_closed_forms(data):
    design = Inputs([Source("data", data, env="site")], Cauchit(), formula="event ~ t + x").design
    fit, family = regress(design), sm.families.Binomial(sm.families.links.Cauchy())
    theirs = smf.glm("event ~ t + x", data, family=family).fit(method="newton", tol=1e-12)
    assert_allclose(design.basis.to_params(fit.coefficients), theirs.params, rtol=1e-6)
    assert_allclose(design.basis.to_covariance(fit.covariance), theirs.cov_params(), rtol=1e-4)


def test_a_nuisance_parameter_may_reach_the_edge_of_its_range(data):
    narrow = data.assign(count=np.random.default_rng(0).binomial(5, 0.5, len(data)))
    design = Inputs([Source("data", narrow, env="site")], NegativeBinomial(), formula="count ~ x").design
    fit, theirs = regress(design), smf.poisson("count ~ x", narrow).fit(disp=0)
    assert_allclose(design.basis.to_covariance(fit.covariance).diagonal(), theirs.bse**2, rtol=1e-4)


@pytest.mark.parametrize("family", [Probit, "probit", type("Own", (Probit,), {"name": "poisson"})()])
def test_what_is_not_a_likelihood_is_refused(data, family):
    with pytest.raises(cs.OptionError, match="family"):
        cs.ERM.from_formula("event ~ x", data, "site", family=family)


@pytest.mark.parametrize("code", [999, 999_999, 99_999_999])
def test_an_outlier_is_not_separation(data, code):
    typed = data.assign(x=data.x.mask(data.index == data.event.idxmax(), code))
    design = Inputs([Source("data", typed, env="site")], "binomial", formula="event ~ x").design
    fit, theirs = regress(design), smf.logit("event ~ x", typed[typed.x != code]).fit(disp=0)
    assert design.basis.to_params(fit.coefficients)[1] == pytest.approx(theirs.params["x"], rel=1e-6)
    assert design.basis.to_covariance(fit.covariance)[1, 1] == pytest.approx(theirs.bse["x"] ** 2, rel=1e-5)


@pytest.mark.parametrize(
    "family",
    [*map(LIKELIHOODS.get, ["binomial", "poisson", "multinomial", "negative_binomial"]), Probit()],
    ids=lambda own: own.name,
)
def test_separation_is_a_status(data, family):
    family, rare = family.for_classes((0, 1)), np.isin(data.index, data.index[data.event == 0][:2])
    exog, endog = np.column_stack([np.ones(len(data)), data.x, ~rare]), data.event.to_numpy(float)
    assert maximise(family, exog, endog).status == "separated"
    assert maximise(family, exog[:, :2], endog).converged
    assert maximise(family, exog[:, 1:], endog, groups=data.site.to_numpy()).status == "separated"


def test_a_column_that_others_span_does_not_stop_the_solver(data):
    exog, endog = np.column_stack([np.ones(len(data)), data.x, 2 * data.x + 1]), data.event.to_numpy(float)
    found = maximise(LIKELIHOODS["binomial"], exog, endog)
    assert found.converged
    assert found.loss == pytest.approx(-sm.Logit(endog, exog[:, :2]).fit(disp=0).llf)


@pytest.mark.parametrize("slope", [-50, 3, 200, 1e6])
def test_a_bad_start_does_no_harm(data, slope):
    exog, endog = np.column_stack([np.ones(len(data)), data.x]), data["count"].to_numpy(float)
    found = maximise(LIKELIHOODS["poisson"], exog, endog, offset=np.full(len(data), 30.0), start=np.array([[0, slope]]))
    assert found.converged
    assert_allclose(found.coefficients[0] + [30, 0], sm.Poisson(endog, exog).fit(disp=0).params)


def test_classes_that_all_lie_below_the_middle_threshold_are_separated():
    likelihood = LIKELIHOODS["ordinal"].for_classes((0, 1, 2, 3)).for_counts(np.array([1, 1, 8, 10]))
    exog = np.column_stack([np.ones(40), np.random.default_rng(0).normal(size=40)])
    assert maximise(likelihood, exog, np.arange(40.0) % 2).status == "separated"
