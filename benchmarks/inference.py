"""Coverage of the covariances and the bootstrap: python -m benchmarks.inference [PART ...]"""

import numpy as np

import causalstats as cs
from benchmarks.common import run, table

FIRST_SEED = 10_000
DESIGNS = [(10, 5, False), (10, 5, True), (30, 15, False), (30, 15, True), (30, 3, False), (30, 3, True)]


def clustered(seed, count, treated, unequal, family="gaussian"):
    """Clusters of 20 rows, or of lognormal sizes, with a treatment of no effect. Columns: 1, treatment, covariate."""
    rng = np.random.default_rng([FIRST_SEED, seed])
    sizes = np.ceil(20 * rng.lognormal(0, 1, count)).astype(int) + 1 if unequal else np.full(count, 20)
    cluster = np.repeat(np.arange(count), sizes)
    covariate = rng.normal(size=count)[cluster] + rng.normal(size=len(cluster))
    exog, shared = np.column_stack([cluster * 0 + 1, cluster < treated, covariate]), rng.normal(0, 0.5, count)[cluster]
    if family == "gaussian":
        endog = shared + rng.normal(size=len(cluster))
    else:
        endog = shared > rng.logistic(size=len(cluster)) if family == "binomial" else rng.poisson(np.exp(shared))
    return cs.ERM(endog, exog, cluster % 2, family=family, clusters=cluster)


def _share(limits):
    """An interval that is NaN counts as a miss."""
    limits = np.array(limits)
    return f"{np.mean((limits[:, 0] <= 0) & (limits[:, 1] >= 0)):.1%}"


def clusters(runs=2000):
    rows = []
    for design in DESIGNS:
        row = [*design[:2], "unequal" if design[2] else "equal"]
        for family, cov_type in [
            ("gaussian", "cluster"),
            *((name, None) for name in ("gaussian", "binomial", "poisson")),
        ]:
            limits = []
            for seed in range(runs):
                try:
                    limits.append(clustered(seed, *design, family).fit(cov_type=cov_type).conf_int()[1])
                except cs.SeparationError:
                    continue
            row.append(_share(limits))
        rows.append(row)
    headers = ["Clusters", "Treated", "Sizes", '"cluster"', "CR2", "CR2, binomial", "CR2, Poisson"]
    table(f"Coverage of the treatment's 95% interval, {runs} runs", headers, rows)


def bootstrap(runs=400):
    rows = []
    for design in DESIGNS:
        fits = [clustered(seed, *design).fit() for seed in range(runs)]
        shares = [_share([fit.bootstrap(250, kind=kind).conf_int()[1] for fit in fits]) for kind in ("cluster", "wild")]
        rows.append([*design[:2], "unequal" if design[2] else "equal", *shares])
    table(f"The default bootstrap interval, {runs} runs", ["Clusters", "Treated", "Sizes", "Cluster", "Wild"], rows)


def joint(runs=1000):
    rows = []
    for design in DESIGNS:
        models = [clustered(seed, *design) for seed in range(runs)]
        pvalues = [
            [own.fit(cov_type=name).wald_test(np.eye(3)[1:]).pvalue for own in models] for name in ("cluster", "CR2")
        ]
        shares = [f"{share:.1%}" for share in np.mean(np.array(pvalues) < 0.05, axis=1)]
        rows.append([*design[:2], "unequal" if design[2] else "equal", *shares, f"{np.isnan(pvalues[1]).mean():.1%}"])
    headers = ["Clusters", "Treated", "Sizes", '"cluster"', "CR2", "CR2 is NaN"]
    table(f"Rejections by a joint 5% test of both slopes, {runs} runs", headers, rows)


def weights(runs=1000):
    rows = []
    for family in ("gaussian", "binomial", "poisson"):
        limits = {name: [] for name in ("nonrobust", "HC1", None)}
        for seed in range(runs):
            rng = np.random.default_rng([FIRST_SEED, seed])
            exog = np.column_stack([np.ones(200), rng.normal(size=200)])
            endog = {
                "gaussian": rng.normal(size=200),
                "binomial": rng.random(200) < 0.4,
                "poisson": rng.poisson(2, 200),
            }
            model = cs.ERM(endog[family], exog, np.arange(200) % 2, family=family, weights=rng.lognormal(8, 1, 200))
            for name, own in limits.items():
                own.append(model.fit(cov_type=name).conf_int()[1])
        rows.append([family, *map(_share, limits.values())])
    table(
        f"Coverage with lognormal survey weights on 200 rows, {runs} runs", ["Family", "nonrobust", "HC1", "HC2"], rows
    )


if __name__ == "__main__":
    run(clusters, bootstrap, joint, weights)
