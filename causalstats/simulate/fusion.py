"""The confounded linear model of Kladny, von Kügelgen, Schölkopf and Muehlebach (2023)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import OptionError, non_negative, whole_number
from causalstats.simulate.seeds import generator


@dataclass(frozen=True, eq=False, repr=False)
class TwoSources:
    """An experiment, an observational sample, and the truth.

    Attributes
    ----------
    interventional, observational : (endog, exog), ready for ``MatrixWeighted``
    params : the causal coefficients
    delta : the bias of least squares on the observational sample
    """

    interventional: tuple[pd.Series, pd.DataFrame]
    observational: tuple[pd.Series, pd.DataFrame]
    params: pd.Series
    delta: pd.Series

    def frames(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Each source as one frame, with the outcome as ``y``, for a formula."""
        first, second = (exog.assign(y=endog) for endog, exog in (self.interventional, self.observational))
        return first, second

    def error(self, params: Any) -> float:
        """The summed squared error of an estimate of the causal coefficients."""
        values = params[self.params.index] if isinstance(params, pd.Series) else params
        return float(np.sum((np.asarray(values) - self.params.to_numpy()) ** 2))


def confounded(
    treatments: int = 30,
    rows: tuple[int, int] = (300, 600),
    confounding: float = 1.0,
    confounders: int = 1,
    loaded: int | None = None,
    loadings: Any = None,
    correlation: float = 0.0,
    seed: int = 0,
) -> TwoSources:
    """Draw ``X = B Z + noise`` and ``y = X a + gamma sum(Z) + N(0, 1)``, with Z standard normal and ``a ~ N(0, 9 I)``.

    In the experiment X has the same law, but y gets a fresh Z. The bias is ``gamma Cov(X)^-1 B 1``.

    Parameters
    ----------
    treatments, confounders : the numbers of columns in X and Z
    rows : the sizes of the experiment and of the observational sample
    confounding : gamma
    loaded : only this many of the first treatments are confounded; the paper's sparse setting has 5
    loadings : B, (treatments,) or (treatments, confounders), which then sets both numbers; standard normal by default
    correlation : the AR(1) correlation of the treatments' own noise
    seed : the source of all randomness

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.confounded(treatments=3, loadings=[1, 1, 0], confounding=3)
    >>> sim.delta.round(2).tolist()
    [1.0, 1.0, 0.0]
    """
    rng = generator(seed)
    if loadings is None:
        loadings = rng.standard_normal(
            (whole_number("treatments", treatments, 1), whole_number("confounders", confounders, 1))
        )
    loadings = np.array(loadings, dtype=float).reshape(len(loadings), -1)
    size, hidden = loadings.shape
    if loaded is not None:
        loadings[whole_number("loaded", loaded, 0, size) :] = 0.0
    if np.shape(rows) != (2,) or not -1 < correlation < 1:
        raise OptionError("rows must be a pair (interventional, observational), and correlation between -1 and 1.")
    noise = correlation ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    effects, gamma = 3 * rng.standard_normal(size), np.full(hidden, non_negative("confounding", confounding))
    names, root = pd.Index([f"x{number}" for number in range(1, size + 1)]), np.linalg.cholesky(noise)

    def draw(count: int, intervened: bool) -> tuple[pd.Series, pd.DataFrame]:
        causes = rng.standard_normal((whole_number("rows", count, 1), hidden))
        exog = causes @ loadings.T + rng.standard_normal((count, size)) @ root.T
        causes = rng.standard_normal((count, hidden)) if intervened else causes
        endog = exog @ effects + causes @ gamma + rng.standard_normal(count)
        return pd.Series(endog, name="y"), pd.DataFrame(exog, columns=names, copy=False)

    delta = np.linalg.solve(noise + loadings @ loadings.T, loadings @ gamma)
    return TwoSources(draw(rows[0], True), draw(rows[1], False), pd.Series(effects, names), pd.Series(delta, names))


def external_controls(
    rows: tuple[int, int, int] = (100, 50, 600), effect: float = 0.5, drift: float = 0.0, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw a two-arm trial, and a registry of untreated patients who are a little older.

    With z the standardised age, the continuous outcome is ``y = effect treat + z / 2 + sin(2 marker) + N(0, 1)``, and
    ``event`` has the same expression, less 1 and without the noise, as its log odds. ``sex`` has no effect.

    Parameters
    ----------
    rows : the numbers of treated patients, of the trial's controls, and in the registry
    drift : what the registry adds to that expression
    seed : the source of all randomness

    Examples
    --------
    >>> import causalstats as cs
    >>> trial, registry = cs.simulate.external_controls()
    >>> trial.columns.tolist(), len(trial), int(registry["treat"].max())
    (['treat', 'age', 'sex', 'marker', 'y', 'event'], 150, 0)
    """
    if np.shape(rows) != (3,):
        raise OptionError("rows must be three numbers: the treated, the trial's controls, and the registry.")
    rng, (treated, controls, others) = generator(seed), (whole_number("rows", count, 1) for count in rows)

    def draw(treat: np.ndarray, older: float, shift: float) -> pd.DataFrame:
        age, marker = rng.normal(older, 1, len(treat)), rng.standard_normal(len(treat))
        mean = effect * treat + age / 2 + np.sin(2 * marker) + shift
        columns = {"treat": treat, "age": 60 + 10 * age, "sex": rng.choice(["F", "M"], len(treat)), "marker": marker}
        y, event = mean + rng.standard_normal(len(treat)), 1 * (rng.logistic(size=len(treat)) < mean - 1)
        return pd.DataFrame({**columns, "y": y, "event": event})

    return draw(np.repeat([1, 0], [treated, controls]), 0.0, 0.0), draw(np.zeros(others, dtype=int), 0.2, drift)
