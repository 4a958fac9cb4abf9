"""Linear models observed in several environments, with their causes attached. N(m, s) has standard deviation s."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from causalstats.exceptions import choose, whole_number
from causalstats.simulate.seeds import generator

Draw = tuple[np.ndarray, dict[str, np.ndarray]]
"""One environment's outcome, and its columns by name."""


@dataclass(frozen=True, eq=False, repr=False)
class Environments:
    """Simulated rows and the truth. Only ``sites`` needs an intercept.

    Attributes
    ----------
    endog, exog, env : ready for a model's constructor
    truth : the causal coefficients, by column
    exogenous : the columns that the source of the model takes as known to be exogenous
    """

    endog: pd.Series
    exog: pd.DataFrame
    env: pd.Series
    truth: pd.Series
    exogenous: tuple[str, ...] = ()

    @property
    def causes(self) -> list[str]:
        return self.truth.index[self.truth != 0].tolist()

    @property
    def data(self) -> pd.DataFrame:
        """``y``, the columns and ``env`` in one frame, for ``from_formula``."""
        return pd.concat([self.endog, self.exog, self.env], axis=1)


def sites(scenario: str = "levels", rows: int = 500, seed: int = 0, count: int = 6) -> Environments:
    """A treatment with ten modest confounders at several sites, and a marker that is an effect of the outcome.

    The marker's mean and its noise differ between sites. The truth leaves out the intercept, which the model needs.

    Parameters
    ----------
    scenario : "plain"; "levels", in which the sites also differ in the outcome's level; "binary", the same with a
        binomial outcome; or "curved", in which the effect of the first confounder is not quite linear
    rows, count : the rows at each site, and the number of sites

    Examples
    --------
    >>> sites().truth[["treat", "marker"]].tolist()
    [0.3, 0.0]
    """
    choose("scenario", scenario, ("plain", "levels", "binary", "curved"))
    rows, rng, draws = _rows(rows), generator(seed), []
    effect, confounding = (0.5, 0.13) if scenario == "binary" else (0.3, 0.055)
    for place in np.linspace(0, 1, whole_number("count", count, 2)):
        confounders = rng.normal(rng.normal(0, 0.3, (10, 1)), 1, (10, rows))
        if scenario == "curved":
            confounders[0] = rng.normal(2 * place - 1, 0.6 + 0.8 * place, rows)
        total = confounders.sum(axis=0)
        treat = rng.binomial(1, special.expit(0.3 * total + rng.normal(0, 0.5)))
        mean = effect * treat + confounding * total + rng.normal(0, 0.5) * (scenario in ("levels", "binary"))
        if scenario == "curved":
            mean += (0.8 - confounding) * confounders[0] + 0.08 * confounders[0] ** 2
        y = rng.binomial(1, special.expit(mean - 1)) if scenario == "binary" else rng.normal(mean)
        named = {f"c{number}": own for number, own in enumerate(confounders)}
        draws.append((y, {"treat": treat, **named, "marker": rng.normal(y + rng.normal(), 0.5 + 1.5 * place)}))
    truth = {"treat": effect} | dict.fromkeys(named, confounding) | ({"c0": 0.8} if scenario == "curved" else {})
    return _stack(draws, truth)


def five_cases(case: int, rows: int = 10_000, seed: int = 0, scales: Sequence[float] = (0.5, 2.0)) -> Environments:
    """One of the five cases of Yin, Wang and Blei (2024). In each, z is an effect of y.

    Parameters
    ----------
    case : 1 to 5
    rows : in each environment
    seed : int
    scales : one environment for each value of e, which sets the effect of y on z and, in cases 1 and 3, some noise

    Examples
    --------
    >>> five_cases(3, rows=100).truth.to_dict()
    {'x1': 2.0, 'x2': 1.0, 'x3': 1.5, 'z': 0.0}
    """
    case, rows, rng = choose("case", whole_number("case", case, 1), _TRUTHS), _rows(rows), generator(seed)
    return _stack([_case(case, scale, rows, rng) for scale in scales], _TRUTHS[case], ("x1",))


def three_variables(rows: int = 10_000, seed: int = 0) -> Environments:
    """The example on which Yin, Wang and Blei (2024) compare CoCo with IRM: y = 3 x1 + 2 x2 + noise, and y causes x3.

    Examples
    --------
    >>> three_variables(rows=100).causes
    ['x1', 'x2']
    """
    rows, rng = _rows(rows), generator(seed)
    draws = [_shifted_causes(means, scale, "x3", rows, rng) for means, scale in (((2, 0.5), 2.0), ((3, -1), 0.5))]
    return _stack(draws, {"x1": 3, "x2": 2}, ("x1",))


def eills(rows: int = 1000, seed: int = 0) -> Environments:
    """The model of Fan, Fang, Gu and Zhang (2024): two environments, 12 columns, and effects of y that are not linear.

    Examples
    --------
    >>> eills(rows=100).causes
    ['x1', 'x2', 'x3']
    """
    rows, rng, draws = _rows(rows), generator(seed), []
    for second in (False, True):
        u = rng.normal(size=(13, rows))
        x = {1: u[1], 4: u[4] ** 2 - 1 if second else u[4], 12: u[12]}
        x[2], x[3] = np.sin(x[4]) + u[2], np.cos(x[4]) + u[3]
        y = 3 * x[1] + 2 * x[2] - 0.5 * x[3] + u[0]
        x[5], x[6], x[10] = np.sin(x[3] + u[5]), 0.8 * y * u[6], 2.5 * x[1] + 1.5 * x[2] + u[10]
        x[7] = (4 * x[3] + np.tanh(y) if second else 0.5 * x[3] + y) + u[7]
        x[8] = 0.5 * x[7] - y + x[10] + u[8]
        x[9], x[11] = np.tanh(x[7]) + 0.1 * np.cos(x[8]) + u[9], 0.4 * (x[7] + x[8]) * u[11]
        draws.append((y, _numbered([x[number] for number in sorted(x)])))
    return _stack(draws, {"x1": 3, "x2": 2, "x3": -0.5})


def negdro(columns: int = 100, rows: int = 20_000, seed: int = 0) -> Environments:
    """The model of Wang, Hu, Bühlmann and Guo (2024): four environments that shift a chain with two effects of y.

    Examples
    --------
    >>> negdro(columns=6, rows=100).causes
    ['x1', 'x3']
    """
    columns, rows, rng, draws = whole_number("columns", columns, 5), _rows(rows), generator(seed), []
    means = np.array([[1.0], [2], [-1], [-2], [1]])
    shifts = [0 * means, rng.normal(0, 3, (5, rows)), means, rng.uniform(-1, 1, (5, rows))]
    for number, shift in enumerate(shifts):
        x = rng.normal(size=(columns, rows))
        x[:5] += shift
        x[5:] *= np.hypot(1, number / 2)
        x[:3] = x[:3].cumsum(axis=0)
        y = 0.5 * x[0] - 0.5 * x[2] + rng.normal(size=rows)
        x[3:5] += np.outer([0.5, -0.5], y)
        draws.append((y, _numbered(list(x))))
    return _stack(draws, {"x1": 0.5, "x3": -0.5})


def random_graph(columns: int = 10, rows: int = 2000, seed: int = 0, environments: int = 4) -> Environments:
    """A random linear graph in which y has four causes and four direct effects.

    The columns are in causal order, with y in the middle. Each has two earlier columns as parents, with weights
    ±U(0.3, 0.6). The effects on y are ±U(0.75, 1.5), and those of y ±U(0.5, 1). In every environment each column's
    noise is N(m, s), with m from N(0, 1) and s from U(0.5, 2); that of y is N(0, 1).

    Examples
    --------
    >>> len(random_graph(columns=20, rows=100).causes)
    4
    """
    columns, rows, rng = whole_number("columns", columns, 8), _rows(rows), generator(seed)

    def signed(low: float, high: float, size: int) -> np.ndarray:
        return rng.choice([-1, 1], size) * rng.uniform(low, high, size)

    middle, weights = columns // 2, np.zeros((columns + 1, columns + 1))
    nodes = np.delete(np.arange(columns + 1), middle)
    for position, node in enumerate(nodes):
        weights[node, rng.choice(nodes[:position], min(position, 2), replace=False)] = signed(
            0.3, 0.6, min(position, 2)
        )
    weights[middle, rng.choice(middle, 4, replace=False)] = signed(0.75, 1.5, 4)
    weights[rng.choice(nodes[middle:], 4, replace=False), middle] = signed(0.5, 1, 4)
    total_effects, draws = np.linalg.inv(np.eye(columns + 1) - weights), []
    for _ in range(whole_number("environments", environments, 1)):
        mean, spread = rng.normal(size=(columns + 1, 1)), rng.uniform(0.5, 2, (columns + 1, 1))
        mean[middle], spread[middle] = 0, 1
        values = total_effects @ rng.normal(mean, spread, (columns + 1, rows))
        draws.append((values[middle], _numbered(list(values[nodes]))))
    return _stack(draws, _numbered(list(weights[middle, nodes])))


_TRUTHS: dict[int, dict[str, float]] = {
    1: {"x1": 3, "x2": 2},
    2: {"x1": 2, "x3": 1.5},
    3: {"x1": 2, "x2": 1, "x3": 1.5},
    4: {"x1": 2, "x2": 3},
    5: {"x1": 2},
}


def _case(case: int, scale: float, rows: int, rng: np.random.Generator) -> Draw:
    def noise(spread: float = 1.0) -> np.ndarray:
        return rng.normal(0, spread, rows)

    if case == 1:
        return _shifted_causes(rng.uniform(size=2).tolist(), scale, "z", rows, rng)
    root = 1 + noise(0.5)
    if case == 5:
        y = 2 * root + noise()
        return y, {"x1": root, "z": scale * y / 2 + 0.5 * root + noise()}
    if case == 4:
        x1 = root + rng.uniform(0, rng.uniform(1, 2), rows)
        y = 2 * (x1 + root + noise(0.5)) + root + noise()
        return y, {"x1": x1, "x2": root, "z": scale * y + noise()}
    x1 = root + rng.uniform(-1, 1, rows)
    x3 = np.sin(x1) + noise(0.5)
    y = 2 * x1 + 1.5 * x3 + (noise() if case == 2 else root + noise(scale))
    return y, {"x1": x1, "x2": root, "x3": x3, "z": scale * y + noise()}


def _shifted_causes(means: Sequence[float], scale: float, effect: str, rows: int, rng: np.random.Generator) -> Draw:
    x1, x2 = (rng.normal(mean, scale, rows) for mean in means)
    y = 3 * x1 + 2 * x2 + rng.normal(size=rows)
    return y, {"x1": x1, "x2": x2, effect: scale * y + rng.normal(0, scale, rows)}


def _stack(draws: Sequence[Draw], truth: dict, exogenous: tuple[str, ...] = ()) -> Environments:
    exog = pd.concat([pd.DataFrame(columns) for _, columns in draws], ignore_index=True).copy()
    endog = pd.Series(np.concatenate([outcome for outcome, _ in draws]), name="y")
    env = pd.Series(np.repeat(np.arange(len(draws)), len(draws[0][0])), name="env")
    return Environments(endog, exog, env, pd.Series(truth, dtype=float).reindex(exog.columns).fillna(0.0), exogenous)


def _numbered(values: list) -> dict:
    return {f"x{number}": value for number, value in enumerate(values, 1)}


def _rows(rows: int) -> int:
    return whole_number("rows", rows, 1)
