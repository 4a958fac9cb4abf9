"""Prediction tasks whose spurious inputs mislead in the test environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalstats.exceptions import DataError, OptionError, choose, probability, whole_number
from causalstats.simulate.seeds import generator

Draw = tuple[np.ndarray, np.ndarray, np.ndarray]
"""One environment's outcome, its covariates, and the outcome's mean given its causes."""


@dataclass(frozen=True, eq=False, repr=False)
class PredictionTask:
    """Training environments, a test environment, and the truth.

    Attributes
    ----------
    endog, exog, env : the training rows, ready for a model's constructor
    test_endog, test_exog : the rows of a new environment
    test_mean : the outcome's mean given its causes on the test rows, shaped as ``predict`` returns it
    causes : the names of the causal columns, or none if they are not separate columns
    """

    endog: Any
    exog: Any
    env: Any
    test_endog: Any
    test_exog: Any
    test_mean: np.ndarray
    causes: tuple[str, ...] = ()


def mixture(classes: int = 5, environments: int = 5, rows: int = 1000, seed: int = 0) -> PredictionTask:
    """The Gaussian mixture of Yin, Wang and Blei (2024), for ``family="multinomial"``.

    In class k the causes are N(sqrt(1.5 K) e_k, I). Three more columns hold a code that is drawn U(0, 1) for each
    class and environment. In training environment i = 0, 1, ..., i% of the rows get a random class's code.

    Parameters
    ----------
    classes, environments : int
    rows : int
        For each class in each environment.
    seed : int

    Examples
    --------
    >>> task = mixture(seed=0)
    >>> task.exog.shape, round(float(np.mean(task.test_mean.argmax(axis=1) == task.test_endog)), 2)
    ((25000, 8), 0.92)
    """
    labels = np.repeat(np.arange(whole_number("classes", classes, 2)), whole_number("rows", rows, 1))
    rng, distance = generator(seed), np.sqrt(1.5 * classes)

    def draw(percent: float) -> Draw:
        causes = rng.normal(size=(len(labels), classes)) + distance * np.eye(classes)[labels]
        coded = np.where(rng.random(len(labels)) < percent / 100, rng.integers(classes, size=len(labels)), labels)
        return labels, np.hstack([causes, rng.random((classes, 3))[coded]]), special.softmax(distance * causes, axis=1)

    return _task(draw, range(whole_number("environments", environments, 2, 100)), 0, classes, ["z1", "z2", "z3"])


def two_dimensional(rows: int = 1000, seed: int = 0) -> PredictionTask:
    """One cause and one descendant, in a linear model that a network can only approximate.

    x1 = N(1, 0.5), y = 2 x1 + N(0, 1) and z = e y / 2 + x1 / 2 + N(0, 1), with e = 0.5 and 2 in training. The test
    rows are uniform on the square -2 < x1 < 4, -6 < z < 10, which reaches far beyond the training rows. Compare a
    linear fit with one that has ``predictor=MLP()``.

    Examples
    --------
    >>> two_dimensional(rows=100, seed=0).exog.columns.tolist()
    ['x1', 'z']
    """
    rng, rows = generator(seed), whole_number("rows", rows, 1)

    def draw(strength: float | None) -> Draw:
        cause = rng.uniform(-2, 4, rows) if strength is None else rng.normal(1, 0.5, rows)
        outcome = rng.normal(2 * cause)
        other = rng.uniform(-6, 10, rows) if strength is None else rng.normal((strength * outcome + cause) / 2)
        return outcome, np.column_stack([cause, other]), 2 * cause

    return _task(draw, [0.5, 2.0], None, 1, ["z"])


def curved_effects(
    family: str = "gaussian",
    strengths: Sequence[float] = (0.5, 2.0),
    spurious: int = 1,
    irrelevant: int = 0,
    rows: int = 2000,
    seed: int = 0,
) -> PredictionTask:
    """Three causes with curved and interacting effects, beside descendants of the outcome and pure noise.

    The signal is ``f = sin(1.5 x1) + x2 (1 + x1) / 2 + 0.7 |x3|``. The outcome is f + N(0, 0.5), has log odds 2 f - 1,
    or has log rate 3 tanh(f / 6). Each environment shifts x1 and x2 by N(0, 0.5). A descendant is e y + N(0, 1), with y
    doubled if binary and with 1 / e for every second one. In the test environment e = -1.

    Parameters
    ----------
    family : {"gaussian", "binomial", "poisson"}
    strengths : sequence of float
        e in each training environment.
    spurious, irrelevant : int
        The numbers of descendants and of noise columns.
    rows : int
        In each environment.
    seed : int

    Examples
    --------
    >>> curved_effects("poisson", spurious=2, irrelevant=1, seed=0).exog.columns.tolist()
    ['x1', 'x2', 'x3', 'z1', 'z2', 'noise1']
    """
    choose("family", family, ("gaussian", "binomial", "poisson"))
    if len(strengths) < 2 or not all(strengths):
        raise OptionError(f"strengths must hold two or more numbers other than 0, not {strengths!r}.")
    rng, rows = generator(seed), whole_number("rows", rows, 1)
    powers = (-1.0) ** np.arange(whole_number("spurious", spurious, 0))
    irrelevant = whole_number("irrelevant", irrelevant, 0)

    def draw(strength: float) -> Draw:
        x = rng.normal(size=(rows, 3)) + rng.normal(0, [0.5, 0.5, 0])
        signal = np.sin(1.5 * x[:, 0]) + x[:, 1] * (1 + x[:, 0]) / 2 + 0.7 * np.abs(x[:, 2])
        if family == "binomial":
            outcome = rng.binomial(1, mean := special.expit(2 * signal - 1))
        elif family == "poisson":
            outcome = rng.poisson(mean := np.exp(3 * np.tanh(signal / 6)))
        else:
            outcome = rng.normal(mean := signal, 0.5)
        descendants = rng.normal(np.outer(outcome * (2 if family == "binomial" else 1), strength**powers))
        return outcome, np.hstack([x, descendants, rng.normal(size=(rows, irrelevant))]), mean

    return _task(draw, strengths, -1.0, 3, _numbered("z", spurious) + _numbered("noise", irrelevant))


def colored_mnist(
    images: Any,
    digits: Any,
    flips: Sequence[float] = (0.1, 0.2),
    test_flip: float = 0.9,
    label_noise: float = 0.25,
    seed: int = 0,
) -> PredictionTask:
    """Colored MNIST (Arjovsky et al., 2019) from images that you supply, for ``family="binomial"``.

    The label says whether the digit is above 5, and is flipped with probability ``label_noise``. Every second row and
    column of an image goes into one of two colour channels, which follows the label but for a flip. A sixth of the
    images form the test environment.

    Parameters
    ----------
    images : (n, height, width) array, on any scale from 0 upwards
    digits : (n,) array of 0 to 9
    flips, test_flip : the probability that the colour disagrees with the label, in each environment
    label_noise : float
    seed : int

    Examples
    --------
    >>> images = np.random.default_rng(0).integers(256, size=(60, 28, 28))
    >>> task = colored_mnist(images, np.arange(60) % 10, seed=0)
    >>> task.exog.shape, task.test_exog.shape
    ((50, 392), (10, 392))
    """
    images, digits = np.asarray(images), np.asarray(digits)
    if images.ndim != 3 or digits.shape != images.shape[:1] or not np.isin(digits, range(10)).all():
        raise DataError(
            f"images must have the shape (n, height, width) and digits the shape (n,), with values from 0 to 9; the "
            f"shapes are {images.shape} and {digits.shape}."
        )
    chances = np.array([probability("flips", flip) for flip in flips] + [probability("test_flip", test_flip)])
    noise = probability("label_noise", label_noise) if label_noise else 0.0
    rng, count = generator(seed), len(images)
    order, training = rng.permutation(count), count - count // 6
    env = np.where(np.arange(count) < training, np.arange(count) * len(flips) // training, len(flips))
    pixels = images[order, ::2, ::2].reshape(count, -1).astype(np.float32) / np.float32(images.max() or 1)
    large = digits[order] > 5
    label = large ^ (rng.random(count) < noise)
    colour = (label ^ (rng.random(count) < chances[env]))[:, None]
    endog, exog = label.astype(int), np.hstack([pixels * colour, pixels * ~colour])
    mean = np.where(large, 1 - noise, noise)
    return PredictionTask(
        endog[:training], exog[:training], env[:training], endog[training:], exog[training:], mean[training:]
    )


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(1, count + 1)]


def _task(
    draw: Callable[[Any], Draw], settings: Sequence[Any], test: Any, causes: int, others: list[str]
) -> PredictionTask:
    """One draw for each training environment's setting, and one for the test's. The causes come first."""
    outcomes, covariates, _ = zip(*map(draw, settings), strict=True)
    test_outcome, test_covariates, test_mean = draw(test)
    names = _numbered("x", causes) + others
    return PredictionTask(
        endog=pd.Series(np.concatenate(outcomes), name="y"),
        exog=pd.DataFrame(np.concatenate(covariates), columns=names),
        env=pd.Series(np.repeat(np.arange(len(outcomes)), len(outcomes[0])), name="env"),
        test_endog=pd.Series(test_outcome, name="y"),
        test_exog=pd.DataFrame(test_covariates, columns=names),
        test_mean=test_mean,
        causes=tuple(names[:causes]),
    )
