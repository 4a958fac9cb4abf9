"""The result of a fit with a flexible predictor."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from causalstats.data import Design
from causalstats.exceptions import DataError, OptionError, whole_number
from causalstats.inference.hypothesis import TestResult
from causalstats.learners.scikit import Learner
from causalstats.results import Record, Summary, Table, plots, report
from causalstats.results.summary import pvalue_cell

SHOWN = 12
_OF_COEFFICIENTS = ("params", "bse", "tvalues", "pvalues", "cov_params", "conf_int", "t_test", "wald_test", "bootstrap")


@dataclass(frozen=True, eq=False)
class Fitted:
    """The rows of a fit: their predictions, outcomes and labels."""

    mean: np.ndarray
    endog: np.ndarray
    index: pd.Index | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictorResults(Record):
    """A fitted predictor, with the evidence on how it will do in a new environment.

    It has no coefficients, and so no standard errors. Risk is half the mean deviance: half the mean squared error, or
    the cross-entropy.

    Attributes
    ----------
    performance : DataFrame
        Rows, risk and accuracy in each environment, for its training rows and its held-out rows.
    invariance_test : TestResult
        Whether the held-out residuals behave alike in all environments.
    importance : Series
        The rise in held-out risk when a term is shuffled. It is 0 for a term that was left out.
    """

    table: pd.DataFrame | None
    performance: pd.DataFrame
    importance: pd.Series
    invariance_test: TestResult
    seed: int
    fitted: Fitted | None = None

    @property
    def selection(self) -> pd.DataFrame:
        """One row for each term, as in a linear fit. An effect is clear if shuffling the term raises the risk."""
        if self.table is None:
            raise AttributeError("selection")
        return self.table.copy()

    @property
    def inputs(self) -> list[str]:
        """The columns that the predictions depend on."""
        return [name for name, used in zip(self.layout.names, self._used, strict=True) if used]

    @property
    def causes(self) -> list[str]:
        """The columns whose status is "cause"; all ``inputs`` if the fit has no selection."""
        return self.inputs if self.table is None else self._columns("cause")

    @property
    def excluded(self) -> list[str]:
        """The columns whose status is "spurious"."""
        return [] if self.table is None else self._columns("spurious")

    def __getattr__(self, name: str) -> NoReturn:
        if name == "selection":
            raise AttributeError(
                "This fit has no selection, which only CoCo's search makes; see inputs and importance."
            )
        if name in _OF_COEFFICIENTS:
            raise AttributeError(f"A predictor has no coefficients, and so no {name}; see importance and performance.")
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def predict(
        self, exog: Any = None, context: Mapping[str, Any] | None = None, *, offset: Any = None, exposure: Any = None
    ) -> Any:
        """The mean response for new rows, or for the rows used in the fit.

        It is a probability for a binomial outcome, and has one column for each class of a multinomial one. Frames are
        read by column name, and a row with a missing value gives NaN. The other arguments are those of a linear fit.
        """
        if exog is not None:
            matrix, index = self.layout.encode_without(self._unread, exog, context)
            shift, family = self.layout.offset_of(exog, offset, exposure), (context or {}).get("family")
            return self._response(self._mean(matrix, shift, family), index)
        if offset is not None or exposure is not None:
            raise OptionError("offset= and exposure= belong to new rows; pass those too.")
        return self._rows().mean.copy()

    @property
    def fittedvalues(self) -> Any:
        """The mean response of the rows used in the fit, on their index."""
        return self._response(self.predict(), self._rows().index)

    @property
    def resid(self) -> Any:
        """The outcome less ``fittedvalues``. For classes, each one's indicator less its probability."""
        rows = self._rows()
        observed = rows.endog[:, None] == np.arange(rows.mean.shape[1]) if rows.mean.ndim == 2 else rows.endog
        return self._response(observed - rows.mean, rows.index)

    def summary(self) -> Summary:
        """Performance by environment, and each term's status and importance, as a statsmodels Summary."""
        test = self.invariance_test
        facts = [
            *self._facts(),
            ("Inputs used", f"{len(self.inputs)} of {len(self.layout.names) - (self.layout.intercept is not None)}"),
            ("Seed", self.seed),
            ("Invariance chi2", f"{test.statistic:.2f} ({test.df} df)"),
            ("Invariance p", pvalue_cell(test.pvalue)),
        ]
        risk = "held_out_risk" if "held_out_risk" in self.performance else "training_risk"
        worst = self.performance[self.performance[risk].fillna(0).rank(method="first", ascending=False) <= SHOWN]
        worst = worst.rename(columns=lambda name: name.replace("training_", "train ").replace("held_out_", "held "))
        terms, suspects = self.importance.nlargest(SHOWN).to_frame("rise in risk when shuffled"), []
        if self.table is not None:
            own = self.table[self.table["status"].isin(["spurious", "in doubt"])].nlargest(SHOWN, "evidence")
            suspects = [f"{row.status.capitalize()}: {row.Index!r}. {row.reason}" for row in own.itertuples()]
            terms = self.table[["status", "evidence"]].join(self.importance.rename(terms.columns[0]))
            terms = terms[terms.index.isin([*self.importance.nlargest(SHOWN).index, *own.index])]
            terms["evidence"] = ["" if np.isnan(own) else f"{round(own, 1) + 0:.1f}" for own in terms["evidence"]]
        tables = [
            Table.of_facts(facts, f"{self.estimator} Predictor Results"),
            Table.from_frame(
                worst.rename(columns=lambda name: name.replace("uracy", ".")),
                title("Environments", worst, self.performance, "highest risk"),
            ),
            Table.from_frame(terms, title("Inputs", terms, self.importance, "most important")),
        ]
        return Summary([*tables, *self._own_tables()], [*suspects, *self._own_notes(), *self._data_notes()])

    def report(self, path: str | os.PathLike[str], title: str | None = None) -> None:
        """Write the summary and the importance plot as one HTML file."""
        report.of_predictor(self, path, title)

    def plot_importance(self, top: int = 20, ax: Any = None) -> Any:
        """Draw the ``top`` most important terms as bars, and return the matplotlib axes."""
        shown = self.importance.nlargest(whole_number("top", top, 1))
        ax = plots.axes(ax, (6.4, 1.2 + 0.28 * len(shown)))
        used = [self._used[list(self.layout.terms[term])].any() for term in shown.index]
        bars = ax.barh(range(len(shown)), shown.to_numpy())
        ax.bar_label(bars, ["" if own else "not used" for own in used], padding=3, color="0.4")
        ax.set_yticks(range(len(shown)), [plots.text(term) for term in shown.index])
        ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel="Rise in risk when the input is shuffled")
        return ax

    @property
    def _used(self) -> np.ndarray:
        """(columns,) a mask of the ``inputs``."""
        raise NotImplementedError

    @property
    def _unread(self) -> np.ndarray:
        return np.isin(self.layout.names, self.excluded)

    def _mean(self, matrix: np.ndarray, offset: np.ndarray | None = None, family: Any = None) -> np.ndarray:
        """Predictions in the outcome's units, from columns in the caller's."""
        raise NotImplementedError

    def _with_fitted(self, design: Design) -> Self:
        """The result with its predictions for the rows of the fit."""
        rows, offset = design.rows, design.offset
        at: Any = slice(None)
        endog = rows.endog + (offset if offset is not None and design.likelihood.least_squares else 0.0)
        if rows.groups is not None:
            at, events, trials = rows.by_group()
            endog = events / trials
        mean = self._mean(rows.exog[at], None if offset is None else offset[at])
        return replace(self, fitted=Fitted(mean, endog, design.index[at] if self.layout.labelled else None))

    def _rows(self) -> Fitted:
        if self.fitted is None:
            raise DataError("This result holds no rows; pass the data to predict from.")
        return self.fitted

    def _own_tables(self) -> list[Table]:
        return []

    def _own_notes(self) -> list[str]:
        return list(self.notes)

    def _columns(self, status: str) -> list[str]:
        table = self.selection
        return [
            self.layout.names[at] for term in table.index[table["status"] == status] for at in self.layout.terms[term]
        ]

    def _weights_note(self) -> str:
        return "Rows are weighted in training, in every risk and accuracy, and in the invariance test."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnerResults(PredictorResults):
    """A fitted scikit-learn learner. See ``PredictorResults`` for the attributes that it shares with a network.

    Examples
    --------
    >>> import causalstats as cs
    >>> from sklearn.ensemble import HistGradientBoostingRegressor
    >>> task = cs.simulate.curved_effects(rows=500, seed=0)
    >>> results = cs.CoCo(task.endog, task.exog, task.env, predictor=HistGradientBoostingRegressor(max_iter=20)).fit()
    >>> results.selection["status"].to_dict()
    {'x1': 'cause', 'x2': 'cause', 'x3': 'cause', 'z1': 'spurious'}
    """

    predictor_name: str
    learner: Learner
    probes: np.ndarray
    fingerprint: np.ndarray

    @property
    def predictor(self) -> Any:
        """The trained copy of the learner, or None in a loaded result. Keep it beside a saved file."""
        return self.learner.model

    def with_predictor(self, predictor: Any) -> LearnerResults:
        """Give a loaded result its trained learner again, since a saved file holds no code.

        Pass what ``results.predictor`` was. It must reproduce predictions that were recorded at the fit.
        """
        learner = replace(self.learner, model=predictor)
        try:
            tolerance = 1e-5 * np.ptp(self.fingerprint) + 1e-12 * np.abs(self.fingerprint).max()
            np.testing.assert_allclose(learner.mean(self.probes), self.fingerprint, rtol=0, atol=tolerance)
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise OptionError(
                f"This predictor does not reproduce the saved predictions. Pass the trained {self.predictor_name}, "
                "which was results.predictor at the fit."
            ) from error
        return replace(self, learner=learner)

    @property
    def _used(self) -> np.ndarray:
        return self.learner.used

    def _facts(self) -> list[tuple[str, Any]]:
        return [*super()._facts(), ("Predictor", self.predictor_name)]

    def _mean(self, matrix: np.ndarray, offset: np.ndarray | None = None, family: Any = None) -> np.ndarray:
        if self.predictor is None:
            raise OptionError(
                f"A saved file holds no code, so this result lacks its {self.predictor_name}. Keep results.predictor "
                "from the fit, as with joblib.dump, and supply it again: results = results.with_predictor(...)."
            )
        complete = ~np.isnan(matrix).any(axis=1)
        mean = np.full((len(matrix), *self.fingerprint.shape[1:]), np.nan)
        if complete.any():
            mean[complete] = self.learner.mean(matrix[complete], None if offset is None else offset[complete])
        return mean


def title(name: str, shown: Any, whole: Any, order: str) -> str:
    """A table's title, which says if it has only some of the rows."""
    return name if len(shown) == len(whole) else f"{name}: {len(shown)} of {len(whole)}, {order}"
