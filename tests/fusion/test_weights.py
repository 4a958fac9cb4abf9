"""Each weight against the paper's formula on statsmodels' fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import optimize, stats

from causalstats.fusion import MatrixWeighted, priors
from causalstats.fusion.folds import deal, experiment_rows
from causalstats.simulate.fusion import confounded

TERMS = "treat + age + dose + site"
FORMULA = f"y ~ {TERMS}"
COVARIANCES = ("nonrobust", "HC1", "HC3", "cluster")


def reference(frame, cov_type="nonrobust", names=None, weights=1.0):
    keywords = {"cov_kwds": {"groups": frame["ward"]}} if cov_type == "cluster" else {}
    fit = smf.wls(FORMULA, frame, weights=weights).fit(cov_type=cov_type, **keywords)
    return fit.params[names].to_numpy(), fit.cov_params().loc[names, names].to_numpy()


@pytest.mark.parametrize("cov_type", COVARIANCES)
@pytest.mark.parametrize("method", ["plugin", "oracle", "ridge", "lasso"])
def test_the_weight_is_the_papers_formula(frames, method, cov_type):
    model = MatrixWeighted.from_formula(FORMULA, *frames, weights="weight", clusters="ward")
    options = {"delta": {"treat": 0.2}} if method == "oracle" else {"epsilon": 1e-3}
    results = model.fit(method, cov_type, **options)
    names = results.params.index
    (first, own), (second, other) = (reference(frame, cov_type, names, frame["weight"]) for frame in frames)
    delta = {"plugin": second - first, "oracle": 0.2 * (names == "treat")}.get(method, results.delta)
    prior = np.outer(delta, delta) + options.get("epsilon", 0) * np.eye(6)
    weight = (other + prior) @ np.linalg.inv(own + other + prior)
    rest = np.eye(6) - weight
    assert_allclose(results.weight_matrix, weight, atol=1e-8)
    assert_allclose(results.delta, delta, atol=1e-10)
    assert_allclose(results.params, weight @ first + rest @ second, rtol=1e-8)
    assert_allclose(results.cov_params(), weight @ own @ weight.T + rest @ other @ rest.T, rtol=1e-7)
    gap = second - first
    assert results.conflict_test.statistic == pytest.approx(gap @ np.linalg.solve(own + other, gap))


@pytest.mark.parametrize("cov_type", COVARIANCES)
@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("event", "binomial"), ("count", "poisson")])
@pytest.mark.parametrize("method", ["interventional", "observational", "pooled"])
def test_plain_regressions_equal_statsmodels(frames, method, outcome, family, cov_type):
    if cov_type == "HC3" and family != "gaussian":
        cov_type = "HC1"  # statsmodels' GLM has no leverage correction to compare with.
    formula, stacked = f"{outcome} ~ {TERMS}", pd.concat([frames[0], frames[1].assign(ward=frames[1]["ward"] + 1000)])
    frame = {"interventional": frames[0], "observational": frames[1], "pooled": stacked.reset_index()}[method]
    keywords = {"cov_kwds": {"groups": frame["ward"]}, "use_t": True} if cov_type == "cluster" else {}
    if family == "gaussian":
        expected = smf.ols(formula, frame).fit(cov_type=cov_type, **keywords)
    else:
        glm = smf.glm(formula, frame, family=getattr(sm.families, family.capitalize())())
        expected = glm.fit(cov_type=cov_type, tol=1e-14, **keywords)
    model = MatrixWeighted.from_formula(formula, *frames, family=family, clusters="ward")
    results = model.fit(method, cov_type, interval="wald")
    names = results.params.index
    assert_allclose(results.params, expected.params[names], rtol=1e-8)
    assert_allclose(results.bse, expected.bse[names], rtol=1e-7)
    assert_allclose(results.conf_int(), expected.conf_int().loc[names], atol=1e-7)


@pytest.mark.parametrize("method", ["adaptive", "rosenman", "pooled", "custom", "interventional_ridge"])
def test_params_are_the_weighted_sources(method):
    sim = confounded(6, confounding=3)
    options = {"weight_matrix": np.random.default_rng(0).normal(size=(6, 6))} if method == "custom" else {}
    results = MatrixWeighted(sim.interventional, sim.observational).fit(method, **options)
    first, second = (sm.OLS(*source).fit() for source in (sim.interventional, sim.observational))
    weight, gram = results.weight_matrix.to_numpy(), np.linalg.inv(first.normalized_cov_params)
    other = second.params * (method != "interventional_ridge")
    assert_allclose(results.params, weight @ first.params + (np.eye(6) - weight) @ other)
    if method == "rosenman":
        scalar = 1 - np.trace(first.cov_params()) / np.sum((first.params - second.params) ** 2)
        assert_allclose(weight, max(scalar, 0) * np.eye(6), atol=1e-12)
    elif method == "custom":
        assert_allclose(weight, options["weight_matrix"])
    elif method == "interventional_ridge":
        assert_allclose(weight, np.linalg.solve(gram + results.penalty * np.eye(6), gram), atol=1e-10)


@pytest.mark.parametrize("method", ["ridge", "lasso"])
def test_the_bias_is_the_penalised_regression(method):
    sim = confounded(8, confounding=3, loaded=3)
    results = MatrixWeighted(sim.interventional, sim.observational).fit(method, penalty=0.2)
    endog, exog = map(np.asarray, sim.interventional)
    residual, scale = endog - exog @ results.observational.params, np.sqrt(np.mean(exog**2, axis=0))
    expected = sm.OLS(residual, -exog / scale).fit_regularized(
        alpha=0.2, L1_wt=float(method == "lasso"), cnvrg_tol=1e-12, maxiter=500
    )
    assert_allclose(results.delta, expected.params / scale, atol=1e-8)
    assert ((results.delta == 0) == (expected.params == 0)).all()


def test_bounds_on_the_bias_give_bounded_least_squares():
    sim = confounded(loadings=[1, -1, 1, 1, 0.5], confounding=4)
    bounds = {"x1": "negative", "x2": 0.1, "x3": (None, 0.3), "x4": (2, 3)}
    results = MatrixWeighted(sim.interventional, sim.observational).fit("plugin", bias_bounds=bounds)
    endog, exog = map(np.asarray, sim.interventional)
    limits = ([-np.inf, -0.1, -np.inf, 2, -np.inf], [0, 0.1, 0.3, 3, np.inf])
    expected = optimize.lsq_linear(-exog, endog - exog @ results.observational.params, limits, method="bvls")
    assert_allclose(results.delta, expected.x, atol=1e-9)


def test_cross_validation_equals_refitting_on_each_fold(frames):
    model = MatrixWeighted.from_formula("y ~ treat + age + dose", *frames, weights="weight", clusters="ward")
    results, trial = model.fit("ridge", folds=4), frames[0]
    design = results.refit.design
    folds = deal(design, experiment_rows(design), 4, 0)
    assert (pd.Series(folds).groupby(trial["ward"]).nunique() == 1).all()
    exog, weights = sm.add_constant(trial[["treat", "age", "dose"]]).to_numpy(), trial["weight"].to_numpy()
    residual = trial["y"].to_numpy() - exog @ results.observational.params
    variances = np.cov(exog.T, aweights=weights, ddof=0).diagonal()
    for penalty, loss in results.cv_path["loss"].iloc[::15].items():
        total = 0
        for held in (folds == fold for fold in range(4)):
            weighted = exog[~held].T * weights[~held] / weights[~held].sum()
            fit = np.linalg.solve(weighted @ exog[~held] + penalty * np.diag(variances), weighted @ residual[~held])
            total += weights[held] @ (residual[held] - exog[held] @ fit) ** 2
        assert loss == pytest.approx(total / weights.sum())
    assert results.penalty == results.cv_path["loss"].idxmin()


def test_one_coefficient_gets_the_posterior_of_a_normal_mixture():
    results = MatrixWeighted.from_estimates((1.0, 0.3), (2.2, 0.1)).fit()
    variances = 0.4 * np.append(1, 1 + priors.SIZES)
    prior = np.append(priors.PRIOR["none"], (1 - priors.PRIOR["none"]) * priors.WARY_PRIOR)
    posterior = prior * stats.norm.pdf(1.2, scale=np.sqrt(variances))
    posterior /= posterior.sum()
    means = 1 + 0.3 / variances * 1.2
    assert results.params[0] == pytest.approx(posterior @ means)
    assert results.bse[0] ** 2 == pytest.approx(posterior @ (0.3 - 0.09 / variances + (means - posterior @ means) ** 2))
    assert results.bias_kinds["none"] == pytest.approx(posterior[0])


def test_the_posterior_covariance_is_the_estimates_derivative():
    """Tweedie's formula, which the interval with average coverage relies on."""
    first, second, own = np.zeros(3), np.array([4.0, 0.3, -1.5]), np.eye(3)

    def fit(params):
        return MatrixWeighted.from_estimates((params, own), (second, own / 10)).fit()

    derivative = np.array([fit(1e-5 * step).params - fit(-1e-5 * step).params for step in own]) / 2e-5
    assert_allclose(fit(first).cov_params(), derivative, atol=1e-6)


@pytest.mark.parametrize(
    ("setting", "most"), [({}, 1.5), ({"loaded": 5}, 2), ({"confounders": 3}, 1.5), ({"correlation": 0.6}, 1.5)]
)
def test_the_default_is_near_the_oracle(setting, most):
    errors = np.zeros(2)
    for seed in range(12):
        sim = confounded(confounding=5, seed=seed, **setting)
        model = MatrixWeighted(sim.interventional, sim.observational)
        errors += [sim.error(fit.params) for fit in (model.fit(), model.fit("oracle", delta=sim.delta))]
    assert errors[0] < most * errors[1]


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_the_kind_of_bias_is_found(kind):
    rng = np.random.default_rng(0)
    bias = 4 * rng.normal(size=20) if kind == "dense" else np.where(np.arange(20) < 2, 12.0, 0.0)
    results = MatrixWeighted.from_estimates((rng.normal(size=20), np.eye(20)), (bias, np.eye(20) / 50)).fit()
    assert results.bias_kinds.idxmax() == kind
    assert results.bias_kinds.sum() == pytest.approx(1)
    if kind == "sparse":
        assert results.borrowing["share"][:2].max() < 0.1 < 0.8 < results.borrowing["share"][2:].median()


def test_declaring_everything_unconfounded_weights_by_precision(frames):
    results = MatrixWeighted.from_formula(FORMULA, *frames).fit(cov_type="nonrobust", unconfounded=range(6))
    (first, own), (second, other) = (reference(frame, names=results.params.index) for frame in frames)
    covariance = np.linalg.inv(np.linalg.inv(own) + np.linalg.inv(other))
    assert_allclose(results.params, covariance @ (np.linalg.solve(own, first) + np.linalg.solve(other, second)))
    assert_allclose(results.cov_params(), covariance)
    assert_allclose(results.borrowing["extra_rows"], 200 * (own.diagonal() / covariance.diagonal() - 1))


def test_the_simulators_bias_is_that_of_a_large_sample():
    sim = confounded(4, (50_000, 50_000), confounding=2, confounders=2, correlation=0.6)
    assert_allclose(np.linalg.lstsq(*sim.observational[::-1])[0], sim.params + sim.delta, atol=0.05)
    assert_allclose(np.linalg.lstsq(*sim.interventional[::-1])[0], sim.params, atol=0.05)
