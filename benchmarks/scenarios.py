"""Simulated data that are like real data in some awkward way. Each returns a frame with ``y`` and ``env``."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit


def case_control(seed):
    """Three causes of a rare disease. Six sites each sample 1,000 people, with 15% to 50% of cases."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(rng.normal(size=(100_000, 3)), columns=["x1", "x2", "x3"])
    people["y"] = rng.binomial(1, expit(-3 + people @ [0.8, 0.5, 0.3]))
    cases, controls = people[people["y"] == 1], people[people["y"] == 0]
    sites = [
        pd.concat([cases.sample(size, random_state=rng), controls.sample(1000 - size, random_state=rng)]).assign(
            env=site
        )
        for site, size in enumerate(range(150, 501, 70))
    ]
    return pd.concat(sites, ignore_index=True)


def noisy_confounder(seed):
    """t has the effect 0.3. Six sites record its confounder c with an error whose sd runs from 0.1 to 0.8."""
    rng, env = np.random.default_rng(seed), np.repeat(range(6), 600)
    confounder = rng.normal(rng.normal(0, 0.4, 6)[env])
    t = rng.normal(0.6 * confounder)
    recorded = rng.normal(confounder, np.linspace(0.1, 0.8, 6)[env])
    return pd.DataFrame({"y": rng.normal(0.3 * t + 0.7 * confounder), "t": t, "c": recorded, "env": env})


def varying_effect(seed, sites=6, rows=500, spread=0.2):
    """The effect of t is drawn for each site, about a mean of 0.5. w confounds it, and the sites differ in level."""
    rng, env = np.random.default_rng(seed), np.repeat(range(sites), rows)
    w = rng.normal(size=len(env))
    t = rng.binomial(1, expit(w + rng.normal(0, 0.5, sites)[env]))
    y = rng.normal(rng.normal(size=sites)[env] + rng.normal(0.5, spread, sites)[env] * t + 0.5 * w)
    return pd.DataFrame({"y": y, "t": t, "w": w, "env": env})


def mostly_zero(seed, stores=100, rows=50):
    """Spending, which is 0 for 19 customers in 20. The offer t raises its mean by 2.4."""
    rng, env = np.random.default_rng(seed), np.repeat(range(stores), rows)
    t = rng.binomial(1, rng.uniform(0.2, 0.8, stores)[env])
    return pd.DataFrame({"y": rng.binomial(1, 0.02 + 0.06 * t) * rng.gamma(4, 10, len(env)), "t": t, "env": env})


def small_sites(seed, family="gaussian", sites=1000, rows=8):
    """t has the effect 0.5. The sites with the worst outcomes use it most, so that pooling gets its sign wrong."""
    rng, env = np.random.default_rng(seed), np.repeat(range(sites), rows)
    need = rng.normal(size=sites)[env]
    t = rng.normal(need)
    mean = 0.5 * t - 1.2 * need + rng.normal(0, 0.3, sites)[env]
    draw = {"gaussian": rng.normal, "binomial": lambda eta: rng.binomial(1, expit(eta - 1))}
    y = rng.poisson(np.exp(mean - 1)) if family == "poisson" else draw[family](mean)
    return pd.DataFrame({"y": y, "t": t, "env": env})


def grouped(seed, sites, groups, marker, dispersion, trials=30):
    """Beta-binomial groups, with 0.5 for the effect of treat. The sites differ in level, and in any marker's noise."""
    rng, env = np.random.default_rng(seed), np.repeat(range(sites), groups)
    confounders = min(groups // 10, 10)
    others = rng.normal(rng.normal(0, 0.3, (sites, confounders))[env])
    treat = rng.binomial(1, expit(0.3 * others.sum(axis=1))) if confounders else np.arange(len(env)) % 2
    risk = expit(0.5 * treat + 0.13 * others.sum(axis=1) + rng.normal(-1, 0.5, sites)[env])
    if dispersion > 1:
        precision = (trials - dispersion) / (dispersion - 1)
        risk = rng.beta(precision * risk, precision * (1 - risk))
    cases = rng.binomial(trials, risk)
    data = pd.DataFrame(others).add_prefix("c").assign(treat=treat, cases=cases, controls=trials - cases, env=env)
    if not marker:
        return data
    outcome = cases if marker == "share" else logit((cases + 0.5) / (trials + 1))
    mean = outcome / pd.Series(outcome).groupby(env).std().mean() + rng.normal(size=sites)[env]
    return data.assign(marker=rng.normal(mean, np.linspace(0.5, 2, sites)[env]))


def unit_test(example, seed, rows=10_000):
    """An example of Aubin et al. (2021), with the causes x0 to x4 and the spurious z0 to z4: training and test rows.

    In the test rows the spurious columns are shuffled within each environment.
    """
    rng, env = np.random.default_rng(seed), np.repeat(range(3), rows)
    on_y, on_z, shortcuts = rng.normal(size=(5, 5)) / 5, rng.normal(size=(5, 5)) / 5, rng.normal(size=(3, 5))

    def draw():
        first, second, third = rng.normal(size=(3, len(env), 5))
        if example == 1:
            spread = np.array([0.1, 1.5, 2])[env, None]
            parts = spread * (first @ on_y + second)
            return parts.sum(axis=1), spread * first, parts @ on_z + third
        if example == 2:
            animal = 2 * rng.binomial(1, np.array([0.3, 0.5, 0.7])[env, None]) - 1
            ground = animal * (2 * rng.binomial(1, np.array([0.95, 0.97, 0.99])[env, None]) - 1)
            causes = 0.01 * (animal + first / np.sqrt(10))
            return 1 * (causes.sum(axis=1) > 0), causes, ground + second / np.sqrt(10)
        sign = rng.choice([-1, 1], (len(env), 1))
        return 1 * (sign[:, 0] > 0), 0.1 * (sign + first), sign * shortcuts[env] + 0.1 * second

    frames = []
    for shuffled in (False, True):
        y, causes, spurious = draw()
        spurious = spurious[np.lexsort((rng.random(len(env)), env))] if shuffled else spurious
        columns = [pd.DataFrame(causes).add_prefix("x"), pd.DataFrame(spurious).add_prefix("z")]
        frames.append(pd.concat(columns, axis=1).assign(y=y, env=env))
    return frames
