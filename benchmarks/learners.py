"""CoCo with boosted trees and with an MLP, on real data: ``python -m benchmarks.learners [part ...]``."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import statsmodels.api as sm
from formulaic import model_matrix
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor, RandomForestRegressor

import causalstats as cs
from benchmarks import panels
from benchmarks.common import run, seconds, table

SEED = 7000
ROWS = 3000
FAMILIES = {"gaussian": sm.families.Gaussian(), "binomial": sm.families.Binomial(), "poisson": sm.families.Poisson()}
TREES = {
    "gaussian": HistGradientBoostingRegressor(),
    "binomial": HistGradientBoostingClassifier(),
    "poisson": HistGradientBoostingRegressor(loss="poisson"),
}
SHAPES = ("square", "step", "exponential")  # One for each fold.


def standard(values):
    return (values - np.median(values)) / np.std(values)


def with_leak(own, shape, seed):
    """A column that is a function of the outcome plus noise, whose size and mean differ between environments."""
    outcome = standard(own.data["y"])
    signal = {"square": outcome**2, "step": np.tanh(2 * outcome)}.get(shape, outcome)
    spread = sm.OLS(signal, model_matrix(own.terms, own.data)).fit().resid.std()
    leak = panels.with_leak(replace(own, data=own.data.assign(y=signal)), spread, seed).data["leak"]
    leak = np.exp(standard(leak)) if shape == "exponential" else leak
    return replace(own, data=own.data.assign(leak=leak), terms=f"{own.terms} + leak")


def fitted(estimator, trees):
    def predictions(own, train, test):
        predictor = TREES[own.family] if trees else cs.MLP()
        model = estimator.from_formula(own.formula, train, "env", family=own.family, predictor=predictor)
        try:
            return model.fit(holdout=0 if trees else 0.2, progress=False).predict(test).to_numpy()
        except cs.ConvergenceError:  # The network is no better than a constant.
            return np.full(len(test), train["y"].mean())

    return predictions


def anchor_boosting(own, train, test):
    """With the tree settings that its manual recommends. It has no Poisson loss."""
    from anchorboosting import AnchorBooster

    binary, exog = own.family == "binomial", model_matrix(own.terms, own.data).iloc[:, 1:]
    unit, anchors = 1.0 if binary else train["y"].std(), pd.get_dummies(train["env"], dtype=float).to_numpy()
    options = {"max_depth": 3, "min_gain_to_split": 0.1, "verbose": -1}
    model = AnchorBooster(gamma=4, objective="binary" if binary else "regression", **options)
    model.fit(exog.loc[train.index].to_numpy(), train["y"].to_numpy() / unit, anchors)
    new = exog.loc[test.index].assign(**test.filter(["leak"]))
    mean = unit * model.predict(new.to_numpy())
    return np.maximum(mean, 0.01 * train["y"].mean()) if own.family == "poisson" else mean


def left_out_loss(method, own, leak):
    """The mean deviance over three folds, each without a quarter of the environments, or one. A leak is shuffled."""
    rng, losses = np.random.default_rng(SEED), []
    labels = rng.permutation(np.sort(own.data["env"].unique()))
    for fold, out in enumerate(np.array_split(labels, min(len(labels), 4))[:3]):
        leaky = with_leak(own, SHAPES[fold] if leak == "curved" else leak, SEED + fold) if leak else own
        held = leaky.data["env"].isin(out)
        test = leaky.data[held]
        test = test.assign(leak=rng.permutation(test["leak"])) if leak else test
        mean = method(leaky, leaky.data[~held], test)
        losses.append(FAMILIES[own.family].deviance(test["y"].to_numpy(), mean) / len(test))
    return np.mean(losses)


def real_data(title, sets):
    sets = [replace(own, data=own.data.sample(min(ROWS, len(own.data)), random_state=SEED)) for own in sets]
    leaks = {"": None, ", leak": "linear", ", curved leak": "curved"}
    for name, trees in (("boosted trees", True), ("an MLP", False)):
        methods = {"CoCo": fitted(cs.CoCo, trees), "ERM": fitted(cs.ERM, trees)}
        methods |= {"Anchor": anchor_boosting} if trees else {}
        cases = {label + suffix: (method, leak) for label, method in methods.items() for suffix, leak in leaks.items()}
        losses = pd.DataFrame(
            [{case: left_out_loss(method, own, leak) for case, (method, leak) in cases.items()} for own in sets],
            [own.name for own in sets],
        )
        ratios = losses.div(losses.pop("ERM"), axis=0)
        ratios.loc["Geometric mean"] = np.exp(np.log(ratios).mean())
        rows = [[label, *(f"{one:.3f}" for one in row)] for label, row in ratios.iterrows()]
        table(f"Left-out loss over that of ERM with {name}: {title}", ["Data", *ratios], rows)


def in_view():
    real_data(
        "data that were in view",
        panels.development() + panels.first_for_learners(),
    )


def chosen_afterwards():
    real_data("data chosen afterwards", panels.for_learners())


def curved_causes():
    """Two causes with a wave and a product, which four environments shift and stretch, and an effect of each shape."""
    shapes = {
        "y + noise": lambda y, noise: y + noise,
        "exp(y + noise)": lambda y, noise: np.exp(y + noise),
        "sign(y) + noise": lambda y, noise: np.sign(y) + noise,
        "abs(y) + noise": lambda y, noise: np.abs(y) + noise / 2,
        "cos(2 y) + noise": lambda y, noise: np.cos(2 * y) + noise / 2,
        "(y + noise) ** 2": lambda y, noise: (y + noise) ** 2,
    }
    env, rows, trees = np.arange(2000) % 4, [], HistGradientBoostingRegressor(max_iter=25, learning_rate=0.25)
    for number, (name, shape) in enumerate(shapes.items()):
        found = []
        for seed in range(25):
            rng = np.random.default_rng([SEED, number, seed])
            a, b = rng.normal(rng.normal(0, 0.5, (2, 4))[:, env], rng.uniform(0.7, 1.5, (2, 4))[:, env])
            y = np.sin(2 * a) + a * b / 2 + rng.normal(0, 0.7, len(env))
            z = shape(y - np.median(y), rng.normal(env % 2 / 2, 0.3 * 1.8**env))
            exog = pd.DataFrame({"a": a, "b": b, "z": z})
            fits = cs.CoCo(y, exog, env, predictor=trees).fit(), cs.CoCo(y, sm.add_constant(exog), env).fit()
            found.append(
                [count for own in fits for count in ("z" in own.excluded, {"a", "b"} & {*own.excluded} != set())]
            )
        rows.append([name, *np.sum(found, axis=0)])
    table("Counts of 25 samples", ["Effect", "Trees: refuted", "a cause lost", "Linear: refuted", "a cause lost"], rows)


def cost():
    """Twenty terms: curved causes that the environments shift and stretch, noise, and an effect of the outcome."""
    rows = []
    learners = {
        "HistGradientBoostingRegressor()": (HistGradientBoostingRegressor(), (2_000, 8_000, 50_000)),
        "RandomForestRegressor(30)": (RandomForestRegressor(30), (2_000,)),
        "cs.MLP()": (cs.MLP(), (2_000, 8_000)),
    }
    for name, (learner, sizes) in learners.items():
        for size in sizes:
            rng, env = np.random.default_rng(SEED), np.arange(size) % 5
            spreads = np.where(np.arange(19) < 10, rng.uniform(0.7, 1.4, (5, 19)), 1)
            exog = rng.normal(rng.normal(0, 0.4, (5, 19))[env], spreads[env])
            endog = np.sin(exog[:, ::3]).sum(axis=1) + exog[:, 1] * exog[:, 2] / 2 + rng.normal(size=size)
            exog = np.column_stack([exog, endog + rng.normal(0, 0.5 + env / 2)])
            coco, erm = (own(endog, exog, env, predictor=learner) for own in (cs.CoCo, cs.ERM))
            alone = (lambda: learner.fit(exog, endog)) if hasattr(learner, "fit") else erm.fit  # noqa: B023
            times = [seconds(own, budget=2) for own in (alone, lambda: coco.fit(progress=False))]  # noqa: B023
            rows.append([name, f"{size:,}", *times, times[1] / times[0]])
    table("Processor seconds", ["Learner", "Rows", "One fit", "CoCo", "Ratio"], rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore", cs.IdentificationWarning)
    run(in_view, chosen_afterwards, curved_causes, cost)
