"""Marginal effects: how the mean response changes with each column, as statsmodels defines them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import OptionError, UndefinedError, choose, listed, probability
from causalstats.inference.local import Linearised
from causalstats.likelihoods import Likelihood
from causalstats.progress import long_call, tick
from causalstats.results.derived import slopes_in_eta, slopes_in_nuisance
from causalstats.results.summary import Summary, Table, interval_headers, pvalue_cell
from causalstats.solvers.algebra import ratio
from causalstats.solvers.sums import sums_by

METHODS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}
PLACES = ("overall", "mean", "median", "zero", "all")


class MarginalEffects:
    """What ``get_margeff`` returns, with statsmodels' names. There is one effect for each column but the intercept.

    Attributes
    ----------
    margeff, margeff_se : (columns,), or (columns, classes). With ``at="all"``, ``margeff`` has a
        first axis of rows, and there are no errors.
    """

    @long_call("marginal effects")
    def __init__(self, results: Any, at: str, method: str, atexog: Any, dummy: bool, count: bool) -> None:
        results._likelihood(None)  # A result that cannot predict says why.
        at, method, layout = choose("at", at, PLACES), choose("method", method, METHODS), results.layout
        dummy, count = choose("dummy", dummy, (True, False)), choose("count", count, (True, False))
        if layout.likelihood.censored:
            raise UndefinedError("A censored time has no mean to differentiate; see survival_function.")
        if (dummy or count) and (method.endswith("ex") or at == "all"):
            raise OptionError("dummy= and count= take differences, which suit neither an elasticity in x nor at='all'.")
        self._results, self._at, self._method = results, at, method
        self._columns = [own for own in range(len(layout.names)) if own != layout.intercept]
        if not self._columns:
            raise UndefinedError("The model has only an intercept, and so no marginal effects.")
        places = _Places.of(results, at, atexog, dummy, count)
        if at == "all":
            self.margeff = _Effects(results, places, method, self._columns).of_each_row()
            return
        own = _Effects(results, places, method, self._columns).linearised()
        self._own = (
            own if results._tested is results else _Effects(results._tested, places, method, self._columns).linearised()
        )
        self.margeff, self.margeff_se = self._shaped(own.values), self._shown(results._derived_errors(own))

    @property
    def tvalues(self) -> np.ndarray:
        """The effects over their standard errors."""
        return self._checked().margeff / self.margeff_se

    @property
    def pvalues(self) -> np.ndarray:
        """Two-sided, for no effect. They agree with ``conf_int``."""
        fit, contrasts = self._checked()._results._tested, self._own.contrasts
        return self._shown(fit._pvalue(contrasts, fit._effects(contrasts) - self._own.values))

    def conf_int(self, alpha: float = 0.05) -> np.ndarray:
        """(columns, 2), or (columns, 2, classes)."""
        limits = self._checked()._results._tested._derived_limits(self._own, probability("alpha", alpha))
        return np.stack([self._shown(own) for own in limits.T], axis=1)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The table, under statsmodels' headings."""
        limits, layout = self.conf_int(alpha), self._results.layout
        values = [self.margeff, self.margeff_se, self.tvalues, self.pvalues, limits[:, 0], limits[:, 1]]
        headers = [METHODS[self._method], "Std. Err.", "z", "Pr(>|z|)", "Conf. Int. Low", "Cont. Int. Hi."]
        index = pd.Index([layout.names[at] for at in self._columns])
        if self.margeff.ndim == 2:
            classes = [f"{layout.outcome}={label}" for label in layout.classes]
            index = pd.MultiIndex.from_product([classes, index], names=["endog", "exog"])
        return pd.DataFrame({name: own.ravel("F") for name, own in zip(headers, values, strict=True)}, index)

    def summary(self, alpha: float = 0.05) -> Summary:
        results, frame = self._results, self.summary_frame(alpha)
        rows = [
            [": ".join(np.atleast_1d(label)), effect, error, pvalue_cell(pvalue), low, high]
            for label, effect, error, _, pvalue, low, high in frame.itertuples()
        ]
        facts = [("Dep. Variable", results.layout.outcome), ("Family", results.layout.family)]
        head = Table.of_facts(
            [*facts, ("Method", self._method), ("At", self._at)], f"{results.estimator} Marginal Effects"
        )
        table = Table(rows, ["", frame.columns[0], "std err", "p-value", *interval_headers(alpha)])
        notes = [results.guarantee]
        if results._tested is not results:
            notes.append("The intervals need not be centred on the effects, which are the combined estimate's.")
        if tied := [name for name, lower in results.layout.lower_terms().items() if lower]:
            notes.append(
                f"Each column moves alone, as in statsmodels, so the effect of a variable leaves out its part in "
                f"{listed(tied)}. For its whole effect, compare predictions."
            )
        return Summary([head, table], notes)

    def __repr__(self) -> str:
        return f"<MarginalEffects of {len(self.margeff):,} rows>" if self._at == "all" else self.summary().as_text()

    def _checked(self) -> MarginalEffects:
        if self._at == "all":
            raise UndefinedError("at='all' gives each row's effects in margeff, without errors; use at='overall'.")
        return self

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        values = values.reshape(len(self._columns), -1)
        return values[:, 0] if values.shape[1] == 1 else values

    def _shown(self, values: np.ndarray) -> np.ndarray:
        """A column that a selection left out has no error or interval."""
        held = self._results._held.reshape(self._results.layout.outputs, -1).all(axis=0)[self._columns]
        return self._shaped(np.where(held[:, None], np.nan, values.reshape(len(held), -1)))


@dataclass(frozen=True, eq=False)
class _Places:
    """The rows that effects are averaged over, with weights that sum to 1, and the columns that take differences."""

    exog: np.ndarray
    offset: np.ndarray | None
    sample: np.ndarray
    weights: np.ndarray
    dummies: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, results: Any, at: str, atexog: Any, dummy: bool, count: bool) -> _Places:
        design, layout = results._population, results.layout
        rows = design.rows
        exog, offset, sample, weights = rows.exog, design.offset, rows.sample.astype(int), rows.weights_at()
        binary = ((exog == 0) | (exog == 1)).all(axis=0) if dummy or count else np.zeros(exog.shape[1], dtype=bool)
        counts = count and ~binary & ((exog >= 0) & (exog == np.round(exog))).all(axis=0)
        if at in ("mean", "median", "zero"):
            # The columns take one value, and each sample keeps its level.
            typical = partial(_typical, weights=weights, at=at)
            row, shift = typical(exog), None if offset is None else typical(offset[:, None])
            if layout.intercept is not None:
                row[layout.intercept] = exog[0, layout.intercept]
            sample, weights = np.unique(sample), np.bincount(sample, weights)[np.unique(sample)]
            exog, offset = np.tile(row, (len(sample), 1)), None if shift is None else np.repeat(shift, len(sample))
        if atexog is not None:
            if not isinstance(atexog, Mapping):
                raise OptionError("atexog must map columns' names or positions to values, as in {'age': 50}.")
            exog = exog.astype(float)
            for name, value in atexog.items():
                exog[:, layout.positions([name], "atexog")] = value
        return cls(exog, offset, sample, weights / weights.sum(), binary & dummy, np.broadcast_to(counts, binary.shape))


def _typical(values: np.ndarray, weights: np.ndarray, at: str) -> np.ndarray:
    if at == "median":
        lower, upper = (np.quantile(sign * values, 0.5, 0, method="inverted_cdf", weights=weights) for sign in (1, -1))
        return (lower - upper) / 2
    return np.average(values, axis=0, weights=weights) * (at == "mean")


class _Effects:
    """The effects under one fit's parameters. A response is the mean, a class's probability, or their logarithm."""

    def __init__(self, fit: Any, places: _Places, method: str, columns: list[int]) -> None:
        self.fit, self.places, self.columns, self.likelihood = fit, places, columns, fit._likelihood(None)
        self.logs, self.elastic = method.startswith("ey"), method.endswith("ex")
        self.eta = fit._linear(places.exog, places.offset, places.sample)
        self.coefficients = np.nan_to_num(fit._linear.coefficients)

    def of_each_row(self) -> np.ndarray:
        effects = np.einsum("nka,aj->njk", self._slopes(self.likelihood, self.eta), self.coefficients[:, self.columns])
        effects *= self.places.exog[:, self.columns, None] if self.elastic else 1.0
        return effects[..., 0] if effects.shape[2] == 1 else effects

    def linearised(self) -> Linearised:
        """Column by column. What levels and thresholds add to the error is put into the contrast, by stretching it."""
        places, fit, (samples, sample) = self.places, self.fit, np.unique(self.places.sample, return_inverse=True)
        slopes = self._slopes(self.likelihood, self.eta)
        bends = slopes_in_eta(partial(self._slopes, self.likelihood), self.eta)
        contrasts, on_levels = [], []
        for column in self.columns:
            tick()
            if (ends := self._ends(column)) is None:
                weights = self._weights(column)
                on_eta, direct = np.einsum("nkab,a->nkb", bends, self.coefficients[:, column]), slopes
            else:
                weights, moved = places.weights, [self._moved(column, end) for end in ends]
                low, high = (self._slopes(self.likelihood, own) / np.mean(ends[1] - ends[0]) for own in moved)
                on_eta, direct = high - low, high * ends[1][:, None, None] - low * ends[0][:, None, None]
            own = np.tensordot(on_eta * weights[:, None, None], places.exog, (0, 0))
            own[:, :, column] += np.tensordot(weights, direct, 1)
            contrasts.append(own)
            on_levels.append(sums_by(sample, on_eta, len(samples), weights).swapaxes(0, 1))
        values = self._values(self.likelihood)
        on_nuisance = slopes_in_nuisance(self._values, self.likelihood, len(values))
        found = fit._linearised(values, np.concatenate(contrasts), np.concatenate(on_levels), samples, on_nuisance)
        stretch = np.sqrt(1 + ratio(found.variance, np.nan_to_num(fit._contrast_errors(found.contrasts)) ** 2))
        unknown = np.isnan(fit._linear.coefficients[:, self.columns]).any(axis=0).repeat(slopes.shape[1])
        values = np.where(unknown, np.nan, values + 0.0)
        return replace(found, values=values, contrasts=found.contrasts * stretch[:, None], variance=0 * found.variance)

    def _values(self, likelihood: Likelihood) -> np.ndarray:
        slopes, values = self._slopes(likelihood, self.eta), []
        for column in self.columns:
            if (ends := self._ends(column)) is None:
                values.append(np.tensordot(self._weights(column), slopes, 1) @ self.coefficients[:, column])
            else:
                low, high = (self._response(likelihood, self._moved(column, end)) for end in ends)
                values.append(self.places.weights @ (high - low) / np.mean(ends[1] - ends[0]))
        return np.concatenate(values)

    def _ends(self, column: int) -> tuple[np.ndarray, np.ndarray] | None:
        """How far each row moves to the two ends of a difference: to 0 and 1, or by one down and one up."""
        own = self.places.exog[:, column]
        if self.places.dummies[column]:
            return -own, 1 - own
        return (0 * own - 1, 0 * own + 1) if self.places.counts[column] else None

    def _moved(self, column: int, by: np.ndarray) -> np.ndarray:
        return self.eta + np.outer(by, self.coefficients[:, column])

    def _weights(self, column: int) -> np.ndarray:
        return self.places.weights * (self.places.exog[:, column] if self.elastic else 1.0)

    def _response(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        mean = likelihood.mean(eta).reshape(len(eta), -1)
        return np.log(mean) if self.logs else mean

    def _slopes(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        """(rows, responses, outputs)"""
        mean = likelihood.mean(eta)
        slopes = slopes_in_eta(likelihood.mean, eta) if mean.ndim == 2 else likelihood.mean_slope(eta)[:, None, None]
        return slopes / mean.reshape(len(eta), -1, 1) if self.logs else slopes
