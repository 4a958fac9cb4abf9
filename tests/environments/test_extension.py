"""A family and an estimator that are defined outside the package get all that the built-in ones have."""

from dataclasses import dataclass

import autograd.numpy as anp
import numpy as np
import pytest
import statsmodels.formula.api as smf
from autograd.scipy.special import gammaln
from numpy.testing import assert_allclose

import causalstats as cs
from causalstats.environments import Estimate, Estimator, Model


class NegativeBinomial(cs.Likelihood):
    nuisance_names = ("log_alpha",)

    def loss(self, eta, y):
        size = anp.exp(-self.nuisance[0])
        odds = eta[:, 0] + self.nuisance[0]
        return gammaln(size) - gammaln(y + size) - y * odds + (y + size) * anp.logaddexp(0.0, odds)

    def mean(self, eta):
        return np.exp(eta[:, 0])


@dataclass(frozen=True)
class EqualShares(Estimator):
    """Ridge regression in which every environment counts equally."""

    penalty: float = 0.0

    least_squares_only = True

    def estimate(self, task):
        design = task.design
        shares = 1 / design.samples.counts
        products = np.tensordot(shares, design.grams, 1)
        inverse = np.linalg.inv(products[:-1, :-1] + self.penalty * np.eye(task.width))
        coefficients = inverse @ products[:-1, -1]
        residual = np.append(-coefficients, 1)
        noise = residual @ design.grams.sum(axis=0) @ residual / (design.nobs - task.width)
        covariance = noise * inverse @ np.tensordot(shares**2, design.grams[:, :-1, :-1], 1) @ inverse
        notes = ("Every environment counts equally.",)
        return Estimate(np.arange(task.width), coefficients[None], covariance, guarantee="", notes=notes)


class Balanced(Model):
    estimator = EqualShares


@pytest.fixture
def counts(sites):
    data, rng = sites(800), np.random.default_rng(0)
    data["y"] = rng.poisson(np.exp(0.5 + 0.4 * data["a"] - 0.3 * data["b"]) * rng.gamma(2, 0.5, len(data)))
    return data.assign(z=(0.2 + 0.5 * data["site"]) * data["y"] + rng.normal(size=len(data)))


def test_a_new_family_gets_cocos_selection_its_covariance_and_the_bootstrap(counts):
    results = cs.CoCo.from_formula("y ~ a + b + z", counts, "site", family=NegativeBinomial()).fit()
    reference = smf.negativebinomial("y ~ a + b", counts).fit(method="newton", disp=False)
    assert (results.causes, results.excluded) == (["a", "b"], ["z"])
    assert_allclose(results.params[:3], reference.params[:3], atol=1e-6)
    assert_allclose(results.bse[:3], reference.bse[:3], rtol=1e-4)
    assert np.exp(results.nuisance["log_alpha"]) == pytest.approx(reference.params["alpha"], rel=1e-5)
    assert "NegativeBinomial" in str(results.summary())
    assert_allclose(results.bootstrap(25).bse[:3], reference.bse[:3], rtol=0.4)


def test_a_new_family_gets_fusion(counts):
    trial, others = counts[counts["site"] == 0], counts[counts["site"] > 0]
    results = cs.MatrixWeighted.from_formula("y ~ a + b", trial, others, family=NegativeBinomial()).fit()
    reference = smf.negativebinomial("y ~ a + b", trial).fit(method="newton", disp=False)
    assert_allclose(results.interventional.params, reference.params[:3], atol=1e-6)
    assert (results.bse < results.interventional.bse).all()


def test_a_new_estimator_gets_formulas_the_summary_the_bootstrap_and_saving(sites, tmp_path):
    data = sites(400)[200:]
    model = Balanced.from_formula("gaussian ~ a + b", data, "site")
    results, weights = model.fit(), 1 / data.groupby("site")["a"].transform("size")
    reference = smf.wls("gaussian ~ a + b", data, weights=weights).fit(cov_type="HC1")
    assert_allclose(results.params, reference.params)
    assert_allclose(results.bse, reference.bse, rtol=0.1)
    assert_allclose(results.bootstrap(200).bse, reference.bse, rtol=0.15)
    assert abs(model.fit(penalty=10).params["a"]) < abs(results.params["a"]) / 2
    assert "Balanced Results" in str(results.summary())
    assert "Every environment counts equally." in str(results.summary())
    assert model.leave_one_environment_out()["risk"].between(0.8, 1.3).all()
    results.save(tmp_path / "fit.json")
    assert str(cs.load(tmp_path / "fit.json").summary()) == str(results.summary())
    with pytest.raises(cs.OptionError, match="'gamma'"):
        model.fit(gamma=1)
