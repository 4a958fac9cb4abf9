"""Predictions and residuals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Design
from causalstats.exceptions import CausalStatsError, OptionError, UndefinedError
from causalstats.inference import diagnostics, goodness
from causalstats.inference.baseline import Baseline
from causalstats.inference.linear import Linear
from causalstats.likelihoods import Likelihood
from causalstats.progress import long_call
from causalstats.results.deferred import deferred
from causalstats.results.uncertain import Uncertain

Context = Mapping[str, Any] | None


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows to predict.

    Attributes
    ----------
    exog : (rows, columns), NaN throughout a row that cannot be predicted
    offset : (rows,) or None
    sample : (rows,) the number of each row's environment or source, or -1 where it is not known
    index : the labels that the predictions should carry, or None
    """

    exog: np.ndarray
    offset: np.ndarray | None
    sample: np.ndarray
    index: pd.Index | None

    def take(self, at: Any) -> Cases:
        offset, index = (None if own is None else own[at] for own in (self.offset, self.index))
        return Cases(self.exog[at], offset, self.sample[at], index)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fitted(Uncertain):
    """The part of ``Results`` that predicts rows.

    Attributes
    ----------
    source : for a fit to one sample of a design, that design and the sample's number
    increments : (1, pieces) those of the baseline hazard, if they are not the ones that fit the rows best
    baseline : the baseline hazard, in a result from a file
    """

    source: tuple[Design, int] | None = None
    increments: np.ndarray | None = deferred(None)
    baseline: Baseline | None = None

    def predict(
        self, exog: Any = None, context: Context = None, *, offset: Any = None, exposure: Any = None, env: Any = None
    ) -> Any:
        """The mean response for new rows, or for the rows used in the fit.

        Frames are read by column name, in the training encoding. A row gives NaN if it has a missing value, or lies
        where the data say nothing, as in an empty cell of an interaction.

        Parameters
        ----------
        context : for a result that was loaded from a file, the formula's own functions by name, and as "family" a
            likelihood of your own
        offset, exposure : a number, a vector or a column's name; by default the column that the model read
        env : the same for the environments, which matter where CoCo gave each a level. A row from one of them then
            gets its level. Any other row gets the prediction of the pooled regression on the kept terms, since the
            columns also tell of the unknown level.
        """
        likelihood, cases = self._likelihood(context), self._cases(exog, context, offset, exposure, env)
        return self._response(likelihood.mean(self._eta(cases)), None if exog is None else cases.index)

    @property
    def fittedvalues(self) -> Any:
        """The mean response of the rows used in the fit, on their index."""
        cases = self._cases()
        return self._response(self._likelihood(None).mean(self._eta(cases)), cases.index)

    @property
    def resid(self) -> Any:
        """The outcome less ``fittedvalues``. For classes, each one's indicator less its probability."""
        return self._residuals("response")

    @property
    def resid_response(self) -> Any:
        """``resid``; but for a grouped binomial outcome a number of events, as in statsmodels, and not a share."""
        resid, rows = self.resid, self._design.rows
        return resid if rows.groups is None else resid * rows.by_group()[2]

    @property
    def resid_pearson(self) -> Any:
        """``resid`` over the root of the family's variance function; for least squares, over that of ``scale``."""
        values = self._residuals("pearson")
        return values / np.sqrt(self.scale) if self.layout.likelihood.least_squares else values  # type: ignore[attr-defined]

    @property
    def resid_deviance(self) -> Any:
        """The root of each row's part of the deviance, with the sign of ``resid``."""
        return self._residuals("deviance")

    # What an estimator overrides.

    @cached_property
    def _linear(self) -> Linear:
        return Linear(self.coefficients.reshape(self.layout.outputs, -1)[:, : len(self.layout.names)])

    @property
    def _population(self) -> Design:
        """The rows that measures of fit describe, and that marginal effects are averaged over."""
        return self._design

    def _encode(self, exog: Any, context: Context) -> tuple[np.ndarray, pd.Index | None]:
        """New rows as the layout's columns, as far as a prediction needs them."""
        return self.layout.encode(exog, context)

    # Helpers.

    @cached_property
    def _design(self) -> Design:
        """The rows used in the fit."""
        design, sample = self.source or (self._data().design, None)
        design.refuse_changed()
        return design if sample is None else design.where(partial(diagnostics.in_sample, sample))

    @cached_property
    def _baseline(self) -> Baseline:
        if self.baseline is not None:
            return self.baseline
        with long_call("baseline"):
            found = Baseline.of(self._population, self._linear)
        return replace(found, borrowed=self.increments)

    @property
    def _baseline_if_any(self) -> Baseline | None:
        return if_possible(lambda: self._baseline if self._likelihood(None).censored else None)

    @property
    def _fitted_likelihood(self) -> Likelihood:
        """With all that was estimated beside the linear predictor."""
        likelihood = self._likelihood(None)
        return self._baseline.fitted(likelihood) if likelihood.censored else likelihood

    @property
    def _omitted(self) -> np.ndarray:
        """(coefficients,) those that are 0 because other columns determine theirs."""
        omitted, outputs = (self._aliases == 1).any(axis=0), self.layout.outputs
        omitted = np.tile(np.pad(omitted, (0, len(self.coefficients) // outputs - len(omitted))), outputs)
        return omitted & (self.coefficients == 0)

    @property
    def _held(self) -> np.ndarray:
        """(coefficients,) those that a selection held at 0, and so neither predictions nor their errors depend on."""
        unknown = np.isnan(self.covariance.diagonal())
        return (self.coefficients == 0) & unknown & ~self._omitted & ~unknown.all()

    def _cases(
        self, exog: Any = None, context: Context = None, offset: Any = None, exposure: Any = None, env: Any = None
    ) -> Cases:
        if exog is None:
            if any(own is not None for own in (offset, exposure, env)):
                raise OptionError("offset=, exposure= and env= belong to new rows; pass those too.")
            return self._own_cases(self._design)
        layout = self.layout
        (matrix, index), linear = self._encode(exog, context), self._linear
        known = (~np.isnan(linear.coefficients).any(axis=0) | (matrix == 0)).all(axis=1)
        if not (known := known & diagnostics.determined(matrix, self._aliases)).all():
            matrix = np.where(known[:, None], matrix, np.nan)
        sample = (
            np.full(len(matrix), -1) if linear.levels is None else layout.samples_of(exog, self.samples.labels, env)
        )
        return Cases(matrix, layout.offset_of(exog, offset, exposure), sample, index)

    def _own_cases(self, design: Design) -> Cases:
        with long_call("reading"):
            rows, index = design.rows, design.index if self.layout.labelled else None
        cases = Cases(rows.exog, design.offset, rows.sample, index)
        if (lacking := np.isin(rows.sample, list(design.absent))).any() and self.source is None:
            cases = replace(cases, exog=np.where(lacking[:, None], np.nan, rows.exog))
        return cases.take(goodness.observed(rows))

    def _eta(self, cases: Cases) -> np.ndarray:
        return self._linear(cases.exog, cases.offset, cases.sample)

    def _residuals(self, kind: str) -> Any:
        likelihood, design = self._fitted_likelihood, self._design
        if kind != "response" and (likelihood.by_class or likelihood.ordered):
            raise UndefinedError(f"An outcome with several classes has no one resid_{kind} for a row; see resid.")
        if kind == "pearson" and likelihood.censored:
            raise UndefinedError("A censored time has no Pearson residual; see resid and resid_deviance.")
        cases = self._own_cases(design)
        rows = design.rows
        offset = None if rows.offset is None else cases.offset  # For least squares it has left the outcome.
        eta = self._linear(cases.exog, offset, cases.sample)
        return self._response(goodness.residuals(likelihood, eta, rows, kind), cases.index)


def if_possible[T](function: Callable[[], T]) -> T | None:
    """None where the rows are gone, as a Dask frame's files can be, or the quantity has no meaning."""
    try:
        return function()
    except CausalStatsError, OSError:
        return None
