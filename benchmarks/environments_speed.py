"""Speed of CoCo and its rivals beside their peers: ``python -m benchmarks.environments_speed [part ...]``."""

import itertools
import warnings

import numpy as np
import statsmodels.api as sm

import causalstats as cs
from benchmarks.common import peak_bytes, run, seconds, table
from benchmarks.environments import FIRST_SEED, model

HEADERS = ["", "Ours, ms", "Peer, ms", "Peer over ours"]


def race(name, ours, peer, scale=1.0):
    """``scale`` extends a peer's time from the part that was run to the whole job."""
    own, other = seconds(ours), scale * seconds(peer)
    return [name, 1e3 * own, 1e3 * other, other / own]


def adam():
    import torch

    def algorithm_1(sim, steps=10_000):
        parts = [(torch.tensor(sim.exog[sim.env == own].to_numpy("float32")),
                  torch.tensor(sim.endog[sim.env == own].to_numpy("float32"))) for own in (0, 1)]  # fmt: skip
        known = torch.tensor(sim.exog.columns.isin(sim.exogenous))
        coefficients = torch.ones(len(known), requires_grad=True)
        optimiser = torch.optim.Adam([coefficients], lr=0.01)
        for _ in range(steps):
            optimiser.zero_grad()
            risks = [((exog @ coefficients - endog) ** 2).mean() for exog, endog in parts]
            gradients = [torch.autograd.grad(risk, coefficients, create_graph=True)[0] for risk in risks]
            sum((gradient * torch.where(known, 1.0, coefficients)).norm() for gradient in gradients).backward()
            optimiser.step()

    torch.set_num_threads(1)
    sims = [cs.simulate.five_cases(case, seed=FIRST_SEED) for case in range(1, 6)]
    algorithm_1(sims[0], steps=10)
    rows = [race(f"Case {case}", lambda sim=sim: model(cs.CoCo, sim).fit(), lambda sim=sim: algorithm_1(sim))
            for case, sim in enumerate(sims, 1)]  # fmt: skip
    table("Default CoCo against 10,000 Adam steps in PyTorch", HEADERS, rows)


def peers():
    import causalicp
    from ivmodels.models.anchor_regression import AnchorRegression

    rows = []
    for name, sim in {
        "10": cs.simulate.random_graph(10, seed=FIRST_SEED),
        "12": cs.simulate.eills(seed=FIRST_SEED),
    }.items():
        exog = sim.exog.assign(const=1.0)
        parts = [part.drop(columns="env").to_numpy() for _, part in sim.data.groupby("env")]
        rows.append(
            race(
                f"ICP, p = {name}; causalicp",
                lambda sim=sim, exog=exog: cs.ICP(sim.endog, exog, sim.env).fit(),
                lambda parts=parts: causalicp.fit(parts, 0, verbose=False),
            )
        )
    for count, width in ((250, 10), (5000, 10), (100_000, 30)):
        sim = cs.simulate.random_graph(width, count, FIRST_SEED)
        y, x, env = sim.endog.to_numpy(), sim.exog.to_numpy(), sim.env.to_numpy()
        with_intercept, anchors = sm.add_constant(x), np.eye(4)[env][:, 1:]
        rows.append(
            race(
                f"AnchorRegression, {len(y):,} x {width}; ivmodels",
                lambda y=y, x=with_intercept, env=env: cs.AnchorRegression(y, x, env).fit(gamma=4),
                lambda y=y, x=x, anchors=anchors: AnchorRegression(gamma=4).fit(x, y, anchors),
            )
        )
    sim = cs.simulate.negdro(seed=FIRST_SEED)
    ols = sm.OLS(sim.endog, sim.exog)
    rows.append(
        race(
            "CoCo, NegDRO p = 100; one OLS",
            lambda: model(cs.CoCo, sim).fit(),
            lambda: sm.OLS(ols.endog, ols.exog).fit(),
        )
    )
    table("Against peers", HEADERS, rows)


def exhaustive():
    sim = cs.simulate.random_graph(20, seed=FIRST_SEED)
    y, x = sim.endog.to_numpy(), sim.exog.to_numpy()
    gram, cross = x.T @ x, x.T @ y
    subsets = [own for own in np.random.default_rng(0).random((1000, 20)) < 0.5 if own.any()]
    calls = {
        "rows": lambda: [np.linalg.lstsq(x[:, own], y) for own in subsets],
        "cross-products": lambda: [np.linalg.lstsq(gram[np.ix_(own, own)], cross[own]) for own in subsets],
    }

    def ours():
        model(cs.CoCo, sim).fit(search="exhaustive")

    rows = [race(f"lstsq on the {name}", ours, peer, 2**20 / len(subsets)) for name, peer in calls.items()]
    table("A whole fit at p = 20 against one call per subset, timed on 1,000 of them", HEADERS, rows)


def bootstrap():
    sim = cs.simulate.five_cases(3, seed=FIRST_SEED)
    y, x, rng = sim.endog.to_numpy(), sim.exog.to_numpy(), np.random.default_rng(0)

    def refits():
        for _ in range(1000):
            drawn = rng.integers(0, len(y), len(y))
            sm.OLS(y[drawn], x[drawn]).fit()

    fits = {own.__name__: model(own, sim).fit() for own in (cs.CoCo, cs.ERM)}
    rows = [race(name, lambda fit=fit: fit.bootstrap(progress=False), refits) for name, fit in fits.items()]
    table("1,000 replicates on case 3 against 1,000 statsmodels OLS refits", HEADERS, rows)
    rows = []
    for count, reps in itertools.product((10_000, 100_000), (200, 2000)):
        fit = model(cs.CoCo, cs.simulate.five_cases(3, count, FIRST_SEED)).fit()
        rows.append([f"{2 * count:,}", f"{reps:,}", peak_bytes(lambda: fit.bootstrap(reps, progress=False)) / 1e6])  # noqa: B023
    table("Peak memory of CoCo's bootstrap", ["Rows", "Replicates", "MB"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(adam, peers, exhaustive, bootstrap)
