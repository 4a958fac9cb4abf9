"""Regressions and their covariances, against statsmodels and against the definitions written out in full."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import linalg

import causalstats as cs
from causalstats.data import Inputs, Source
from causalstats.inference import clusters as clustered
from causalstats.inference import meat, points
from causalstats.inference.points import Point
from causalstats.inference.regression import regress
from causalstats.inference.scores import scores_at

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
COV_TYPES = ["nonrobust", "HC1", "HC2", "HC3", "CR2", "cluster"]
FAMILIES = {"gaussian": sm.families.Gaussian(), "binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}


def draw(rows=300, seed=0, sites=5):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"site": rng.integers(0, sites, rows), "w": rng.uniform(0.5, 2, rows)})
    data["a"], data["b"] = rng.normal(size=rows) + data.site / sites, rng.exponential(size=rows)
    data["n"], data["shift"] = rng.integers(1, 4, rows), rng.normal(0, 0.3, rows)
    data["crossed"], data["nested"] = rng.geometric(0.15, rows), 3 * data.site + rng.integers(0, 3, rows)
    data["whole"] = data.site
    eta = 0.5 * data.a - 0.3 * data.b + data.site / sites
    noise = rng.logistic(size=rows)
    return data.assign(
        gaussian=eta + noise * data.b,
        binomial=1 * (eta > noise),
        poisson=rng.poisson(np.exp(eta)),
        multinomial=np.digitize(eta + noise, [-0.5, 1]),
    )


def design_of(data, family, terms="a + b", **extras):
    return Inputs([Source("data", data, env="site", **extras)], family, formula=f"{family} ~ {terms}").design


def slopes(design, cov_type, absorb=False):
    """The coefficients of a and b, their covariance, and the df of each and of their sum."""
    columns = np.array([1, 2]) if absorb else np.arange(len(design.basis.kept))
    fit = regress(design, cov_type, columns, absorb=absorb)
    matrix = np.kron(np.eye(design.layout.outputs), design.basis.matrix[1:3][:, columns])
    contrasts = np.vstack([matrix, matrix.sum(axis=0)])
    df = fit.freedom(contrasts) if fit.freedom else fit.df
    return matrix @ fit.coefficients.ravel(), matrix @ fit.covariance @ matrix.T, df


def make_exact(monkeypatch):
    for module in (meat, clustered):
        monkeypatch.setattr(module, "SLIGHT", 1e-12)


def assert_same(left, right, rtol=1e-7):
    for one, other in zip(left, right, strict=True):
        assert_allclose(one, other, rtol=rtol, atol=1e-12)


def by_definition(exog, residuals, clusters, contrasts, shifts):
    """CR2 and Imbens and Kolesár's df from the full hat matrix, for rows already scaled by their weights."""
    bread = np.linalg.inv(exog.T @ exog)
    room, scores, columns = np.eye(len(exog)) - exog @ bread @ exog.T, [], []
    for own in (clusters == label for label in np.unique(clusters)):
        values, vectors = np.linalg.eigh(room[np.ix_(own, own)])
        adjusted = vectors * np.where(values > 1e-9, np.maximum(values, 1e-9) ** -0.5, 0) @ vectors.T @ exog[own]
        scores.append(contrasts @ bread @ adjusted.T @ residuals[own])
        columns.append(room[:, own] @ adjusted @ bread @ contrasts.T)
    working = np.eye(len(exog)) + np.outer(shifts, shifts) * np.equal.outer(clusters, clusters)
    forms = np.einsum("gnc,nm,hmc->cgh", columns, working, columns, optimize=True)
    return np.transpose(scores) @ scores, np.einsum("cgg->c", forms) ** 2 / np.sum(forms**2, axis=(1, 2))


def reference(data, family, clusters, levels, spread):
    exog = np.column_stack([data.a, data.b, pd.get_dummies(data.site) if levels else np.ones(len(data))])
    fit = sm.GLM(data[family], exog, FAMILIES[family], var_weights=data.w).fit(tol=1e-13)
    variances = FAMILIES[family].variance(fit.mu)
    contrasts = np.pad([[1, 0], [0, 1], [1, 1]], ((0, 0), (0, exog.shape[1] - 2)))
    scaled = exog * np.sqrt(data.w.to_numpy() * variances)[:, None]
    shifts = spread * np.sqrt(data.w.to_numpy() / data.w.mean() * variances)
    covariance, df = by_definition(scaled, fit.resid_pearson.to_numpy(), np.asarray(clusters), contrasts, shifts)
    return fit.params[:2], covariance[:2, :2], df


@pytest.mark.parametrize("absorb", [False, True])
@pytest.mark.parametrize("clusters", ["crossed", "nested", "whole", None])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("spread", [0.0, 0.7])
def test_corrected_covariances_follow_their_definition(family, clusters, absorb, spread, monkeypatch):
    monkeypatch.setattr(clustered, "_shared_spread", lambda *_: spread)
    make_exact(monkeypatch)
    data = draw(120)
    found = slopes(design_of(data, family, weights="w", clusters=clusters), "CR2" if clusters else "HC2", absorb)
    assert_same(
        found,
        reference(data, family, data[clusters] if clusters else data.index, absorb, spread * bool(clusters)),
        1e-6,
    )


@pytest.mark.parametrize("absorb", [False, True])
@pytest.mark.parametrize("size", [1, 2, 6])
def test_slight_leverage_needs_no_eigenvalues(size, absorb, monkeypatch):
    data = draw(6000).assign(small=np.arange(6000) // size)
    data["gaussian"] += np.sin(data.small**2)
    design, cov_type = design_of(data, "gaussian", clusters="small"), "CR2" if size > 1 else "HC2"
    quick = slopes(design, cov_type, absorb)
    make_exact(monkeypatch)
    exact = slopes(design, cov_type, absorb)
    assert_allclose(np.diag(quick[1]), np.diag(exact[1]), rtol=1e-5)
    assert_allclose(quick[2][:2], exact[2][:2], rtol=0.01)
    assert quick[2][2] == pytest.approx(exact[2][2], rel=0.7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "HC2", "HC3", "cluster"])
def test_absorbed_least_squares_is_statsmodels_with_dummies(cov_type):
    data = draw()
    kwds = {"groups": data.crossed} if cov_type == "cluster" else None
    fit = sm.WLS.from_formula("gaussian ~ a + b + C(site)", data, weights=data.w).fit(cov_type=cov_type, cov_kwds=kwds)
    found = slopes(design_of(data, "gaussian", weights="w", clusters="crossed"), cov_type, True)
    assert_same(found[:2], (fit.params[-2:], fit.cov_params().iloc[-2:, -2:]))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1", "cluster"])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_absorbed_models_with_an_offset_are_statsmodels_with_dummies(family, cov_type):
    data = draw()
    model = sm.GLM.from_formula(f"{family} ~ a + b + C(site)", data, family=FAMILIES[family], offset=data["shift"])
    fit = model.fit(tol=1e-13, cov_type=cov_type, cov_kwds={"groups": data.crossed} if cov_type == "cluster" else None)
    found = slopes(design_of(data, family, offset="shift", clusters="crossed"), cov_type, True)
    assert_same(found[:2], (fit.params[-2:], fit.cov_params().iloc[-2:, -2:]), 1e-6)


@pytest.mark.parametrize("cov_type", COV_TYPES)
def test_absorbed_classes_are_those_with_dummies(cov_type, monkeypatch):
    make_exact(monkeypatch)
    data = draw()
    for level in range(1, 5):
        data[f"d{level}"] = 1.0 * (data.site == level)
    built = design_of(data, "multinomial", "a + b + d1 + d2 + d3 + d4", clusters="crossed")
    assert_same(slopes(design_of(data, "multinomial", clusters="crossed"), cov_type, True), slopes(built, cov_type))


@pytest.mark.parametrize("absorb", [False, True])
@pytest.mark.parametrize("family", [*FAMILIES, "multinomial"])
def test_a_table_of_counts_gives_the_result_of_its_rows(family, absorb):
    table = draw(150)
    rows = table.loc[table.index.repeat(table.n)].reset_index(drop=True)
    counted = design_of(table.assign(w=1e5 * table.w), family, weights="w", clusters="crossed", freq_weights="n")
    full = design_of(rows, family, weights="w", clusters="crossed")
    for cov_type in COV_TYPES:
        assert_same(slopes(counted, cov_type, absorb), slopes(full, cov_type, absorb), 1e-6)
    point = Point(np.arange(3), regress(full).coefficients, curvature=True)
    for by_cluster in (False, True):
        (one,), (other,) = scores_at(counted, [point], by_cluster), scores_at(full, [point], by_cluster)
        assert_same((one.by_sample, one.hessian, one.loss), (other.by_sample, other.hessian, other.loss))


@pytest.mark.parametrize(("cov_type", "clusters"), [("HC2", None), ("CR2", "crossed"), ("CR2", "small")])
def test_partitions_give_the_same_covariance(cov_type, clusters, monkeypatch):
    monkeypatch.setattr(points, "_PIECE_CELLS", 256)
    monkeypatch.setattr(clustered, "_PILE_CELLS", 1000)
    data = draw(3000).assign(small=np.arange(3000) % 700)
    whole, parts = (design_of(own, "gaussian", clusters=clusters) for own in (data, dd.from_pandas(data, 3)))
    assert_same(slopes(parts, cov_type, True), slopes(whole, cov_type, True))


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "CR2"])
@pytest.mark.parametrize(("family", "value"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
def test_a_sample_with_a_constant_outcome_says_nothing(family, value, cov_type):
    data = draw()
    data.loc[data.site == 4, [family, "a"]] = value, 40.0
    design = design_of(data, family, clusters="crossed")
    assert_same(
        slopes(design, cov_type, True),
        slopes(design_of(data[data.site < 4], family, clusters="crossed"), cov_type, True),
        1e-6,
    )
    levels = regress(design, cov_type, np.array([1, 2]), absorb=True).levels
    assert levels.bounded.tolist() == [False] * 4 + [True]
    assert levels.information[4] == 0


@pytest.mark.parametrize("family", [*FAMILIES, "multinomial"])
def test_scores_at_an_absorbed_fit(family):
    design, columns = design_of(draw(), family, weights="w"), np.array([1, 2])
    fit = regress(design, "nonrobust", columns, start=np.ones((design.layout.outputs, 2)), absorb=True)
    (sums,) = scores_at(design, [Point(columns, fit.coefficients, curvature=True, levels=fit.levels)], False)
    assert_allclose(sums.total.sum(axis=0), 0, atol=1e-7)
    assert_allclose(linalg.inv(sums.hessian.sum(axis=0)), fit.bread, rtol=1e-8)
    fixed = design.likelihood.dispersion == "fixed"
    assert_allclose(fit.dispersion, 1.0 if fixed else sums.pearson.sum() / fit.df_resid)


def test_a_column_without_information_is_named():
    data = draw()
    data.loc[data.site == 4, "binomial"] = 0
    with pytest.raises(cs.IdentificationError, match="'b'"):
        slopes(design_of(data.assign(b=data.b * (data.site == 4)), "binomial"), "nonrobust", True)


@pytest.mark.parametrize("absorb", [False, True])
@pytest.mark.parametrize("clusters", ["nested", None])
def test_degrees_of_freedom_need_no_units(clusters, absorb):
    data = draw(100)
    design = design_of(
        data.assign(gaussian=data.gaussian + 2 * np.sin(data.nested)), "gaussian", clusters=clusters, freq_weights="n"
    )
    freedom = regress(design, "CR2" if clusters else "HC2", np.array([1, 2]), absorb=absorb).freedom
    contrasts = np.random.default_rng(0).normal(size=(5, 2))
    assert freedom.without_units().influential is None
    assert_allclose(freedom.without_units()(contrasts), freedom(contrasts))


def test_the_shift_that_a_clusters_rows_share_is_estimated():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(3000), rng.geometric(0.1, 3000))
    residuals = 3 * (0.5 * rng.normal(size=3000)[cluster] + rng.normal(size=len(cluster)))
    sums = [np.bincount(cluster, residuals**power) for power in (1, 0, 2, 1, 0)]
    assert clustered._shared_spread(*sums) == pytest.approx(0.5, rel=0.06)
