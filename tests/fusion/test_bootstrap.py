import numpy as np
import pytest
from numpy.testing import assert_allclose

from causalstats.fusion import MatrixWeighted
from causalstats.fusion.replicates import FusionRefit

FORMULA = "y ~ treat + age + dose + site"


@pytest.mark.parametrize(
    ("method", "cov_type", "kind", "options"),
    [
        ("adaptive", "nonrobust", "pairs", {}),
        ("adaptive", "HC1", "wild", {"borrow": "treat"}),
        ("adaptive", "cluster", "cluster", {"unconfounded": "age"}),
        ("ridge", "HC3", "pairs", {}),
        ("ridge", "cluster", "wild", {"bias_bounds": {"dose": "positive"}}),
        ("lasso", "cluster", "cluster", {}),
        ("lasso", "nonrobust", "pairs", {"penalty": 0.01, "ignore": "dose"}),
        ("rosenman", "HC1", "pairs", {}),
        ("interventional_ridge", "nonrobust", "pairs", {}),
    ],
)
@pytest.mark.parametrize("subset", ["treat >= 0", "treat == 0"])
def test_batched_replicates_equal_refits(frames, monkeypatch, method, cov_type, kind, options, subset):
    clusters = "ward" if cov_type == "cluster" else None
    model = MatrixWeighted.from_formula(
        FORMULA, frames[0], frames[1].query(subset), weights="weight", clusters=clusters
    )
    results = model.fit(method, cov_type, **options)
    with monkeypatch.context() as patch:
        patch.delattr(FusionRefit, "refitted")
        batched = results.bootstrap(3, kind=kind).replicates
    monkeypatch.delattr(FusionRefit, "batch")
    for name, values in results.bootstrap(3, kind=kind).replicates.items():
        assert_allclose(batched[name], values, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(("family", "keywords"), [("binomial", {}), ("poisson", {"exposure": "weight"})])
def test_batched_newton_steps_equal_refits(frames, monkeypatch, family, keywords):
    effect = (
        MatrixWeighted.from_formula("event ~ treat + age", *frames, family=family, **keywords).fit().average_effect()
    )
    with monkeypatch.context() as patch:
        patch.delattr(FusionRefit, "refitted")
        batched = effect.bootstrap(3).draws
    monkeypatch.delattr(FusionRefit, "batch")
    assert_allclose(batched, effect.bootstrap(3).draws, rtol=1e-5)


@pytest.mark.parametrize("kind", ["pairs", "wild"])
def test_the_default_interval_is_near_the_analytic_one(frames, kind):
    results = MatrixWeighted.from_formula(FORMULA, *frames).fit("pooled", "HC1")
    boot = results.bootstrap(3000, kind=kind)
    assert (np.abs(boot.conf_int() - results.conf_int()).max(axis=1) < 0.3 * results.interventional.bse).all()
    assert_allclose(boot.bse, results.bse, rtol=0.1)
    assert_allclose(boot.conf_int(function=lambda params: 2 * params["age"]), [2 * boot.conf_int().loc["age"]])


def test_the_default_interval_covers_where_the_percentile_one_fails():
    covered = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        sources = [(rng.normal(bias, 1, rows), np.ones(rows)) for rows, bias in ((50, 0), (300, 0.35))]
        boot = MatrixWeighted(*sources).fit("pooled").bootstrap(200, seed)
        covered.append([np.prod(boot.conf_int(method=method)) <= 0 for method in ("default", "percentile")])
    assert np.mean(covered, axis=0)[0] > 0.92 > 0.5 > np.mean(covered, axis=0)[1]


@pytest.mark.parametrize("method", ["adaptive", "lasso"])
def test_a_replicate_may_lose_a_level_in_either_source(frames, method):
    trial, registry = (frame.copy() for frame in frames)
    trial.loc[0, "site"], trial.loc[1:20, "site"] = "d", "e"
    registry.loc[:30, "site"], registry.loc[31, "site"] = "d", "e"
    boot = MatrixWeighted.from_formula(FORMULA, trial, registry).fit(method).bootstrap(20)
    lost = boot.draws.isna().sum()
    assert boot.n_failed == 0 and lost["site[T.d]"] == lost.sum() > 0
    assert np.isfinite(boot.conf_int().drop("site[T.d]")).all(axis=None)


def test_other_families_and_unrecorded_covariates(frames):
    model = MatrixWeighted.from_formula(
        "event ~ treat + dose", frames[0], frames[1].drop(columns="dose"), family="binomial"
    )
    results = model.fit("lasso")
    draws = results.bootstrap(25).replicates["params_interventional"]
    assert_allclose(draws.std(axis=0), results.interventional.bse, rtol=0.4)
