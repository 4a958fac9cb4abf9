"""A table as scikit-learn's users hold it, with text and missing values, turned into complete terms and back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalstats.learners.scikit import trained_copy, typical_values


@dataclass(frozen=True, eq=False)
class Coding:
    """A column that is not numeric becomes a factor. One with gaps becomes two terms, since a gap can leak too.

    Attributes
    ----------
    typical : one row, with a typical value of each column
    levels : by position, the values of each factor in the order of their codes
    gappy : the positions of the numeric columns with gaps
    as_frame : whether a learner gets a frame, and not an array
    """

    typical: pd.DataFrame
    levels: dict[int, pd.Series]
    gappy: list[int]
    as_frame: bool

    @classmethod
    def of(cls, table: pd.DataFrame, named: bool) -> Coding:
        typical, levels, gappy = table.iloc[:1].copy(), {}, []
        for at, (_, column) in enumerate(table.items()):
            if not is_numeric(column):
                levels[at] = column.iloc[np.unique(_codes(column), return_index=True)[1]]
                continue
            observed = column.dropna().to_numpy(float)[:, None]
            typical.isetitem(at, [typical_values(observed).item() if len(observed) else 0.0])
            gappy += [at] * (len(observed) < len(column))
        return cls(typical, levels, gappy, named or bool(levels))

    @property
    def owners(self) -> list[int]:
        """The position of each term's column."""
        return [*range(self.typical.shape[1]), *self.gappy]

    def terms(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table that this was made from, with the names v0, v1, ..."""
        terms: list[Any] = [
            pd.Categorical(_codes(column)) if at in self.levels else _filled(column.to_numpy(float, na_value=np.nan))
            for at, (_, column) in enumerate(table.items())
        ]
        terms += [table.iloc[:, at].isna().to_numpy(float) for at in self.gappy]
        return pd.DataFrame({f"v{at}": own for at, own in enumerate(terms)})

    def restored(self, matrix: np.ndarray) -> Any:
        """A learner's input, from the design's columns for ``terms``."""
        widths = [len(self.levels[at]) - 1 if at in self.levels else 1 for at in self.owners]
        blocks = np.split(matrix, np.cumsum(widths)[:-1], axis=1)
        columns: dict[int, Any] = {}
        for at, block in zip(self.owners, blocks, strict=True):
            if at in columns:
                columns[at] = np.where(block[:, 0] > 0, np.nan, columns[at])
            elif at in self.levels:
                columns[at] = self.levels[at].array.take(
                    np.column_stack([np.full(len(block), 0.5), block]).argmax(axis=1)
                )
            else:
                columns[at] = block[:, 0]
        return self.held(pd.DataFrame(columns).set_axis(self.typical.columns, axis=1), ())

    def held(self, table: pd.DataFrame, positions: Any) -> Any:
        """A learner's input, with some columns held at their typical values."""
        table = table.copy(deep=False)
        for at in positions:
            table.isetitem(at, self.typical.iloc[:, at].array.repeat(len(table)))
        return table if self.as_frame else table.to_numpy()


class OnTable:
    """A learner that is handed a design's columns, and reads them as the table that they came from."""

    def __init__(self, learner: Any, coding: Coding, seed: int) -> None:
        self.learner, self.coding, self.seed = learner, coding, seed

    def fit(self, inputs: Any, endog: np.ndarray, sample_weight: np.ndarray | None = None) -> None:
        self.learner = trained_copy(self.learner, self._read(inputs), endog, sample_weight, self.seed)

    def predict(self, inputs: Any) -> np.ndarray:
        return self.learner.predict(self._read(inputs))

    def _read(self, inputs: Any) -> Any:
        return self.coding.restored(np.asarray(inputs))


class ClassifierOnTable(OnTable):
    @property
    def classes_(self) -> np.ndarray:
        return self.learner.classes_

    def predict_proba(self, inputs: Any) -> np.ndarray:
        return self.learner.predict_proba(self._read(inputs))


def is_numeric(column: pd.Series) -> bool:
    return bool(pd.api.types.is_numeric_dtype(column))


def _filled(values: np.ndarray) -> np.ndarray:
    """With draws from the observed values, since a tree would know the gaps by any one value."""
    gaps, filled = np.isnan(values), values.copy()
    filled[gaps] = 0.0 if gaps.all() else np.random.default_rng(0).choice(values[~gaps], gaps.sum())
    return filled


def _codes(column: pd.Series) -> np.ndarray:
    return pd.factorize(column, use_na_sentinel=False)[0]
