"""Networks: accuracy in a new environment, and speed. Run ``python -m benchmarks.networks [part ...]``.

The defaults were developed on seeds from 100 upwards.
"""

import resource
import time
import warnings
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
from formulaic import model_matrix
from scipy import ndimage, optimize, special

import causalstats as cs
from benchmarks import panels
from benchmarks.common import data_folder, run, table
from causalstats.networks.problem import TrainingProblem

SEEDS = range(5)
UNSEEN = range(10, 20)  # For the tasks whose results on SEEDS were in view while the search was designed.
RIVALS = {"ERM": cs.ERM, "IRM": cs.IRM, "V-REx": cs.VREx}
DEFAULT = cs.MLP()
MNIST = {"predictor": cs.MLP((64, 64), "relu"), "dropout": 0.4, "holdout": 0.1}


def mixture():
    tasks = [cs.simulate.mixture(seed=seed) for seed in SEEDS]
    rows = [_row(name, estimator, tasks, "multinomial") for name, estimator in {"CoCo": cs.CoCo, "ERM": cs.ERM}.items()]
    short = {"predictor": cs.MLP((10, 10)), "steps": 200}
    rows.append(_row("CoCo, search=False", cs.CoCo, tasks, "multinomial", search=False, **short))
    rows += [_row(name, RIVALS[name], tasks, "multinomial", **short) for name in ("IRM", "V-REx")]
    rows.append(["Bayes rule on the same rows", *_spread([_bayes(task) for task in tasks]), ""])
    table("Mixture: test accuracy, %", ["", "mean", "range", "seconds"], rows)


def mixture_shapes():
    _shapes([(3, 3), (5, 2), (5, 10), (10, 3)], SEEDS)


def two_classes():
    _shapes([(2, 2), (2, 5)], UNSEEN)


def _shapes(shapes, seeds):
    rows = []
    for classes, environments in shapes:
        tasks = [cs.simulate.mixture(classes, environments, seed=seed) for seed in seeds]
        fits = [_fit(cs.CoCo, task, "multinomial", seed)[0] for seed, task in zip(seeds, tasks, strict=True)]
        gaps = [_accuracy(fit, task) - _bayes(task) for fit, task in zip(fits, tasks, strict=True)]
        exact = sum(fit.inputs == list(task.causes) for fit, task in zip(fits, tasks, strict=True))
        exact, bayes = f"{exact} of {len(seeds)}", _spread([*map(_bayes, tasks)])[0]
        erm = _row("", cs.ERM, tasks, "multinomial", seeds)[1]
        rows.append([classes, environments, bayes, f"{np.mean(gaps):+.2f}", f"{min(gaps):+.2f}", exact, erm])
    headers = ["classes", "environments", "Bayes", "CoCo less Bayes", "worst seed", "seeds with just the causes", "ERM"]
    table("Other mixtures: test accuracy, %", headers, rows)


def curves():
    rows = []
    for family in ("gaussian", "binomial", "poisson"):
        tasks = [cs.simulate.curved_effects(family, spurious=3, irrelevant=5, seed=seed) for seed in UNSEEN]
        told = [replace(task, exog=task.exog[list(task.causes)]) for task in tasks]
        fits = [
            [_fit(estimator, task, family, seed)[0] for seed, task in zip(UNSEEN, own, strict=True)]
            for estimator, own in [(cs.CoCo, tasks), (cs.ERM, tasks), (cs.ERM, told)]
        ]
        errors = [np.mean([*map(_error, own, tasks, strict=True)]) for own in fits]
        # A noise column that stays does little harm.
        right = [[name for name in fit.inputs if "noise" not in name] == ["x1", "x2", "x3"] for fit in fits[0]]
        doubted = np.array([any("may do worse" in note for note in fit.notes) for fit in fits[0]])
        rows.append([family, *errors, sum(right), sum(doubted & right), sum(~(doubted | right))])
    headers = ["", "CoCo", "ERM", "ERM told the causes", "right set", "right but doubted", "wrong and not doubted"]
    table("Curved effects: relative squared error, and counts of seeds", headers, rows)


def colored_mnist():
    if (folder := data_folder()) is None:
        return
    with np.load(folder / "mnist.npz") as mnist:
        images, digits = mnist["x_train"], mnist["y_train"]

    def tasks():
        return (cs.simulate.colored_mnist(images, digits, seed=seed) for seed in SEEDS)

    estimators = {"CoCo": cs.CoCo} | RIVALS
    rows = [_row(name, estimator, tasks(), "binomial", **MNIST) for name, estimator in estimators.items()]
    rows.append(_row("CoCo, no options", cs.CoCo, tasks(), "binomial"))
    grey = (replace(task, exog=_grey(task.exog), test_exog=_grey(task.test_exog)) for task in tasks())
    rows.append(_row("ERM on grey images", cs.ERM, grey, "binomial", **MNIST))
    table("Colored MNIST: test accuracy, %", ["", "mean", "range", "seconds"], rows)
    print(f"Peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB\n")


def wildlife():
    if (folder := data_folder()) is None:
        return
    with np.load(folder / "wildlife_resnet18.npz") as photos:
        features, label, split = photos["features"].astype(np.float32), photos["label"], photos["split"]
    train, check, test = np.char.startswith(split, "train"), split == "validation", split == "test"
    task = cs.simulate.PredictionTask(label[train], features[train], split[train], label[test], features[test], None)
    tuned = {"validation": (label[check], features[check]), "criterion": "balanced_accuracy"}
    cases = {
        "CoCo, mixture=1e-4": (cs.CoCo, tuned | {"mixture": 1e-4}),
        "CoCo's term alone": (cs.CoCo, tuned | {"mixture": 1}),
        **{name: (estimator, tuned) for name, estimator in RIVALS.items()},
        "CoCo, mixture=1e-4, criterion='risk'": (cs.CoCo, tuned | {"mixture": 1e-4, "criterion": "risk"}),
        "CoCo, no validation camera": (cs.CoCo, {}),
        "ERM, no validation camera": (cs.ERM, {}),
    }
    answers = {
        name: [_fit(own, task, "binomial", seed, cs.MLP((10,)), **options)[0].predict(task.test_exog) for seed in SEEDS]
        for name, (own, options) in cases.items()
    }
    ridges = [_balanced_logistic(task, weight) for weight in 10.0 ** np.arange(3, -4, -1)]
    best = max(ridges, key=lambda predict: _both(predict(features[check]), label[check])[1])
    answers |= {"Penalised logistic regression": [best(task.test_exog)], "Always raccoon": [np.ones(test.sum())]}
    rows = []
    for name, own in answers.items():
        plain, balanced = np.transpose([_both(answer, task.test_endog) for answer in own])
        rows.append([name, *_spread(plain), *_spread(balanced)])
    table("Wildlife: accuracy on the test camera, %", ["", "mean", "range", "balanced", "range"], rows)


def validation_tuning():
    """Each device of tuning on a validation environment, taken away in turn, on other data than the wildlife photos."""
    if (folder := data_folder()) is None:
        return
    with np.load(folder / "mnist.npz") as mnist:
        images, digits = mnist["x_train"], mnist["y_train"]
    score = TrainingProblem.validation_score
    without = {
        "Nothing": nullcontext(),
        "The ladder of weight decays": patch("causalstats.networks.tuning.tunes_decay", lambda problem: False),
        "Equal class weights": patch("causalstats.networks.fitting.as_trained", lambda problem: problem),
        "The one-standard-error rule": patch.object(
            TrainingProblem, "validation_score", lambda *own: (score(*own)[0], 0)
        ),
    }
    pairs = [(0, 6), (1, 7), (2, 3), (3, 5), (3, 8), (4, 9), (5, 6), (5, 8), (7, 9), (2, 7)]
    changes = {
        "rotation": lambda own, step, rng: ndimage.rotate(own, 12 * step, (1, 2), reshape=False, order=1),
        "background": lambda own, step, rng: own + ndimage.gaussian_filter(rng.normal(0, 1.5, (28, 28)), 2),
    }
    kinds = {
        kind: [_shifted_digits(images, digits, pair, change, seed) for seed, pair in enumerate(pairs)]
        for kind, change in changes.items()
    }
    binary = [own for own in panels.development() + panels.further() + panels.held_out() if own.family == "binomial"]
    kinds["tables"], found = [_in_three(own, seed) for own in binary for seed in range(3)], {}
    for kind, tasks in kinds.items():
        for criterion in ("balanced_accuracy", "risk"):
            for name, context in without.items():
                if criterion == "risk" and "class" in name:
                    continue
                with context:
                    fits = [
                        _fit(cs.ERM, task, "binomial", seed, cs.MLP((10,)), validation=check, criterion=criterion)[0]
                        for seed, (task, check) in enumerate(tasks)
                    ]
                shares = [
                    (fit.predict(task.test_exog), task.test_endog) for fit, (task, _) in zip(fits, tasks, strict=True)
                ]
                scores = [_log_loss(*own) if criterion == "risk" else _both(*own)[1] for own in shares]
                found.setdefault(name, {})[f"{kind}, {criterion}"] = float(np.mean(scores))
    rows = [[name, *(own.get(case, "") for case in found["Nothing"])] for name, own in found.items()]
    table("Tuning on other data: balanced accuracy, %, and log loss", ["Taken away", *found["Nothing"]], rows)


def _shifted_digits(images, digits, pair, change, seed):
    """Four environments of 400 images, a quarter of them of the second digit: two to train, to validate and to test."""
    rng, label, env = np.random.default_rng(seed), np.tile(np.arange(400) % 4 == 0, 4), np.arange(1600) // 400
    chosen = np.where(label, *(rng.choice(np.flatnonzero(digits == own), 1600, replace=False) for own in pair[::-1]))
    exog = np.concatenate([change(images[chosen[env == step]] / 255, step, rng) for step in range(4)])
    exog, label, train = exog[:, ::2, ::2].reshape(1600, -1), label.astype(int), env < 2
    task = cs.simulate.PredictionTask(label[train], exog[train], env[train], label[env == 3], exog[env == 3], None)
    return task, (label[env == 2], exog[env == 2])


def _in_three(own, seed):
    """A panel with one environment to validate, one to test and the rest to train."""
    exog, label, env = model_matrix(own.terms, own.data).iloc[:, 1:], own.data["y"].to_numpy(int), own.data["env"]
    check, test = (env == one for one in np.random.default_rng(seed).permutation(np.sort(env.unique()))[:2])
    train = ~check & ~test
    task = cs.simulate.PredictionTask(label[train], exog[train], env[train], label[test], exog[test], None)
    return task, (label[check], exog[check])


def _log_loss(shares, label):
    return -np.mean(np.log(np.where(label, shares, 1 - shares).clip(1e-7)))


def _fit(estimator, task, family, seed, predictor=DEFAULT, **options):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=cs.IdentificationWarning):
        model = estimator(task.endog, task.exog, task.env, family=family, predictor=predictor)
        return model.fit(seed=seed, progress=False, **options), time.process_time() - start


def _row(name, estimator, tasks, family, seeds=SEEDS, **options):
    scores, times = [], []
    for seed, task in zip(seeds, tasks, strict=True):
        fit, spent = _fit(estimator, task, family, seed, **options)
        scores.append(_accuracy(fit, task))
        times.append(spent)
    return [name, *_spread(scores), float(np.mean(times))]


def _spread(values):
    return f"{np.mean(values):.1f}", f"{min(values):.1f} to {max(values):.1f}" if len(values) > 1 else ""


def _accuracy(fit, task):
    shares = np.asarray(fit.predict(task.test_exog))
    return 100 * np.mean((shares.argmax(axis=1) if shares.ndim == 2 else shares > 0.5) == task.test_endog)


def _bayes(task):
    return 100 * np.mean(task.test_mean.argmax(axis=1) == task.test_endog)


def _error(fit, task):
    return np.mean((fit.predict(task.test_exog) - task.test_mean) ** 2) / np.var(task.test_mean)


def _grey(exog):
    return sum(np.hsplit(exog, 2))


def _both(shares, label):
    """Accuracy, and its mean over the two classes."""
    right = (shares > 0.5) == label
    return 100 * right.mean(), 50 * (right[label == 0].mean() + right[label == 1].mean())


def _balanced_logistic(task, weight):
    """Ridge logistic regression in which both classes weigh the same."""
    exog, shares = task.exog.astype(float), 0.5 / np.bincount(task.endog)[task.endog]

    def objective(params):
        eta = exog @ params[1:] + params[0]
        slope = shares * (special.expit(eta) - task.endog)
        value = shares @ (np.logaddexp(0, eta) - task.endog * eta) + weight * params[1:] @ params[1:] / 2
        return value, np.r_[slope.sum(), slope @ exog + weight * params[1:]]

    params = optimize.minimize(objective, np.zeros(exog.shape[1] + 1), jac=True, method="L-BFGS-B").x
    return lambda new: special.expit(new @ params[1:] + params[0])


if __name__ == "__main__":
    run(mixture, mixture_shapes, two_classes, curves, colored_mnist, wildlife, validation_tuning)
