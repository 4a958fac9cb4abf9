"""What each source lent to a combined fit, and how the sources compare."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError
from causalstats.fusion import comparability, treatment
from causalstats.fusion.anchored import GIVEN
from causalstats.fusion.inference import CombinedInference
from causalstats.fusion.replicates import FusionRefit
from causalstats.inference.hypothesis import TestResult
from causalstats.results.deferred import deferred
from causalstats.results.fitted import Cases
from causalstats.results.labels import label_matrix, label_vector
from causalstats.solvers.algebra import ratio

_TEST_COLUMNS = {"statistic": "statistic", "df": "df", "p_value": "pvalue"}
_MOST_ARMS = 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Lending(CombinedInference):
    """The part of ``FusionResults`` that describes the sources and the weight."""

    notes: tuple[str, ...] = deferred(())
    nuisance: dict[str, float] = deferred()
    conflict_test: TestResult = deferred()
    bias_kinds: pd.Series | None = deferred()
    between_study_sd: pd.Series | None = deferred()
    treatment_columns: tuple[int, ...]
    score_gain: float = 1.0
    # One item for each external source, unlabelled and in the caller's units.
    source_tests: tuple[TestResult, ...] = deferred()
    source_shares: np.ndarray = deferred()
    shape_tests: tuple[TestResult, ...] = deferred(())
    shape_shares: tuple[float, ...] = deferred(())
    set_aside: np.ndarray
    bias: np.ndarray = deferred()
    penalties: tuple[float, ...]
    paths: tuple[pd.DataFrame, ...] = deferred()
    weights: np.ndarray = deferred()
    # Found from the rows when first needed, unless the result comes from a file.
    saved_balance: pd.DataFrame | None = None
    saved_counts: pd.DataFrame | None = None

    @property
    def observational(self) -> Any:
        """Each external source alone, on all its rows. A coefficient that it does not estimate is NaN."""
        return self._by_source(self.source_fits)

    @property
    def conflict_tests(self) -> dict[Any, TestResult]:
        """Each source's own test against the experiment, by its label."""
        return dict(zip(self.samples.labels[1:], self.source_tests, strict=True))

    @property
    def penalty(self) -> Any:
        """The ridge or lasso penalty, or None."""
        return self._by_source(self.penalties)

    @property
    def cv_path(self) -> Any:
        """The loss and its standard error for each penalty tried, or None."""
        return self._by_source(self.paths)

    @property
    def prognostic(self) -> Any:
        """The trained score, with ``predict(data)``, or None. A result from a file does not hold it."""
        return getattr(self.layout, "score", None)

    @property
    def weight_matrix(self) -> Any:
        """W in ``params = W @ interventional.params + (I - W) @ observational.params``, (columns, columns).

        With several sources, or one that estimates only ``L a``, it is still the weight on the experiment, ``I - F L``.
        """
        return label_matrix(self.layout, self.weights)

    @property
    def delta(self) -> Any:
        """The estimated bias of each observational coefficient; NaN for one that is not estimated or is ignored."""
        return label_vector(self.layout, self.bias[0]) if len(self.bias) == 1 else self._wide(self.bias)

    @property
    def shares(self) -> pd.DataFrame:
        """(coefficients, sources): each source's part of the ``share`` in ``borrowing``."""
        return self._wide(self.source_shares)

    @property
    def sources(self) -> pd.DataFrame:
        """For each external source: its rows, those set aside, its conflict test, and its share in the treatment.

        If the family has a baseline hazard, thresholds or alpha, the last two columns are the same for that shape.
        """
        tests = {name: [getattr(test, own) for test in self.source_tests] for name, own in _TEST_COLUMNS.items()}
        share = self.source_shares[:, self.treatment_columns].mean(axis=1)
        found = {"rows": self.samples.counts[1:], "set_aside": self.set_aside, **tests, "share": share}
        if self.shape_tests:
            found |= {"shape_p_value": [test.pvalue for test in self.shape_tests], "shape_share": self.shape_shares}
        return pd.DataFrame(found, index=pd.Index(self.samples.labels[1:], name="source", tupleize_cols=False))

    @property
    def borrowing(self) -> pd.DataFrame:
        """For each coefficient, what was borrowed, as in the summary.

        ``share`` is the part of the experiment's sampling error that the weight removes, ``((I - W) V)_jj / V_jj``.
        ``extra_rows`` is how many more experimental rows would give the standard error of ``borrowed``, or 0.
        """
        error = self.borrowed._errors
        gain = np.maximum(ratio(self.interventional._tested._errors, error) ** 2 - 1, 0.0)
        found = {"share": self._shares.round(12), "extra_rows": (gain * (self._rows or np.nan)).round(9)}
        return pd.DataFrame(found, index=self.layout.names) + 0.0

    @property
    def balance(self) -> pd.DataFrame:
        """By source and column: the experiment's mean and the source's, their standardised difference ``smd``, the
        ratio of the variances, and the share of the source's rows ``outside`` the experiment's range.
        """
        table = self._known(self._balance).set_index(["source", "column"])
        return table if len(self.source_fits) > 1 else table.droplevel("source")

    @property
    def counts(self) -> pd.DataFrame:
        """By source and arm of the treatment: the number of rows and their mean outcome.

        For survival that is the share with an event, and for ordered classes the mean score, as in ``average_effect``.
        The rows of a grouped binomial are its trials.
        """
        return self._known(self._counts).set_index(["source", "arm"])

    @property
    def _rows(self) -> float:
        """What the experiment is worth, in rows of one without a prognostic score."""
        return int(self.samples.counts[0]) * self.score_gain

    @property
    def _shares(self) -> np.ndarray:
        own = self.interventional.covariance
        removed = 1 - ratio(np.einsum("ij,ji->i", self.weights, np.nan_to_num(own)), own.diagonal())
        return np.where(own.diagonal() == 0, 0.0, removed)

    @cached_property
    def _balance(self) -> pd.DataFrame | None:
        if self.refit is None:
            return self.saved_balance
        arms = treatment.reading(self.layout, treatment.variables(self.layout, self.treatment_columns))
        return comparability.balance(self.refit.design, arms)

    @cached_property
    def _counts(self) -> pd.DataFrame | None:
        if self.refit is None:
            return self.saved_counts
        return treatment.arm_counts(self.refit.design, self.treatment_columns, self._data().table)

    def _typical_cases(self) -> Cases:
        """One for each arm of the experiment, or for its mean if the treatment takes many values."""
        mean, rows, at = super()._typical_cases(), self._population.rows, list(self.treatment_columns)
        values, arms = np.unique(rows.exog[:, at], axis=0, return_inverse=True)
        if len(values) > _MOST_ARMS:
            return mean
        cases, names = mean.take(np.zeros(len(values), dtype=int)), np.array(self.layout.names)[at]
        own = list(treatment.reading(self.layout, treatment.variables(self.layout, self.treatment_columns)) | {*at})
        cases.exog[:, own] = pd.DataFrame(rows.exog[:, own]).groupby(arms.ravel()).mean()
        labels = [", ".join(f"{name} = {value:g}" for name, value in zip(names, arm, strict=True)) for arm in values]
        return replace(cases, index=pd.Index(labels))

    def _known(self, table: pd.DataFrame | None) -> pd.DataFrame:
        if table is None:
            raise DataError("This table needs the rows, and this result holds none. Fit the model on the data.")
        return table

    def _by_source(self, items: tuple[Any, ...]) -> Any:
        return dict(zip(self.samples.labels[1:], items, strict=True)) if len(items) > 1 else next(iter(items), None)

    def _wide(self, values: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(
            values.T, self.layout.names, pd.Index(self.samples.labels[1:], tupleize_cols=False), copy=True
        )

    def _data(self) -> FusionRefit:
        if self.cov_type == GIVEN:
            raise DataError("This needs the data, and a model from estimates has no rows.")
        refit = super()._data()
        assert isinstance(refit, FusionRefit)
        return refit
