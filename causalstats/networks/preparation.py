"""From a design to standardised rows: for training, held out, and from a validation environment."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalstats.data import Design, Layout, Rows, columns, frames
from causalstats.data.endog import coded
from causalstats.exceptions import DataError, OptionError, listed
from causalstats.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class Scaling:
    """The predictor's coordinates.

    Attributes
    ----------
    positions : (inputs,) the layout's columns, without the intercept
    centre, scale : (inputs,)
    used : (inputs,) False for an input that the predictor sees as 0
    outcome_centre, outcome_scale : a Gaussian outcome is standardised, and a count is divided by its mean
    offset_centre : taken from an offset that is added to the outputs, so that its unit does not matter
    """

    positions: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    used: np.ndarray
    outcome_centre: float
    outcome_scale: float
    offset_centre: float

    @classmethod
    def of(cls, design: Design) -> Scaling:
        layout, rows = design.layout, design.rows.expanded()
        if np.ptp(rows.endog) == 0:
            raise DataError(f"The outcome {layout.outcome!r} is constant, so there is nothing to explain.")
        positions = np.array([at for at in range(len(layout.names)) if at != layout.intercept], dtype=int)
        weights = rows.weights_at()
        centre, scale = np.reshape([_centre_and_scale(rows.exog[:, at], weights) for at in positions], (-1, 2)).T
        if not scale.any():
            raise DataError("Every column is constant, so a predictor has nothing to learn from.")
        mean, spread = _centre_and_scale(rows.endog, weights)
        outcome = layout.likelihood.standardisation(mean, spread)
        offset = 0.0 if rows.offset is None else float(np.average(rows.offset, weights=weights))
        return cls(positions, centre, np.where(scale > 0, scale, 1.0), scale > 0, *outcome, offset)

    def inputs(self, exog: np.ndarray, dtype: Any) -> np.ndarray:
        inputs = exog.take(self.positions, axis=1) - self.centre
        inputs *= self.used / self.scale
        return inputs.astype(dtype, copy=False)

    def mean(self, likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
        """The mean response in the outcome's units."""
        return self.outcome_centre + self.outcome_scale * likelihood.mean(eta.astype(float))

    def rows(self, rows: Rows, dtype: Any) -> Rows:
        endog = (rows.endog - self.outcome_centre) / self.outcome_scale
        weights = rows.weights_at().astype(dtype)
        offset = None if rows.offset is None else (rows.offset - self.offset_centre).astype(dtype)
        return replace(
            rows, endog=endog.astype(dtype), exog=self.inputs(rows.exog, dtype), weights=weights, offset=offset
        )


def _centre_and_scale(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The mean, and the root mean square distance from the median of the values that differ from it.

    That is near the standard deviation of a continuous column, but does not blow up a rare dummy or a border pixel.
    """
    values = values.astype(float)
    median = np.partition(values, len(values) // 2)[len(values) // 2]
    values -= median
    differs = np.abs(values) > 4e-16 * abs(median)
    scale = np.sqrt(np.average(values[differs] ** 2, weights=weights[differs])) if differs.any() else 0.0
    return float(median + np.average(values, weights=weights)), float(scale)


def read_validation(validation: Any, layout: Layout) -> Rows:
    """A pair (endog, exog), or a frame that holds the outcome and the covariates, in the training encoding."""
    if frames.is_table(validation):
        exog = frames.as_frame(validation, "validation")
        if layout.outcome not in exog:
            raise DataError(f"validation has no column {layout.outcome!r}; add it, or pass the pair (endog, exog).")
        endog = exog[layout.outcome]
    elif isinstance(validation, tuple | list) and len(validation) == 2:
        endog, exog = validation
    else:
        raise OptionError("validation must be a pair (endog, exog), or a data frame with the outcome and covariates.")
    matrix, offset = layout.encode(exog)[0], layout.offset_of(exog)
    outcome = columns.tidy(frames.as_vector(endog, "The validation outcome", len(matrix), frames.own_index(exog)))
    complete = outcome.notna().to_numpy() & ~np.isnan(matrix).any(axis=1)
    complete &= offset is None or ~np.isnan(offset)
    if not complete.any() or (layout.encoder is None and not complete.all()):
        raise DataError("validation is empty or has missing values (NaN); pass complete rows.")
    outcome = outcome[complete]
    if not layout.classes:
        values = coded([outcome], layout.likelihood, classes=()).values
    else:
        numbers = {label: number for number, label in enumerate(layout.classes)}
        if unseen := [label for label in outcome.unique() if label not in numbers]:
            raise DataError(f"The validation outcome has {listed(unseen)}; the classes are {listed(layout.classes)}.")
        values = np.array([numbers[label] for label in outcome], dtype=float)
    offset = None if offset is None else offset[complete]
    if offset is not None and layout.likelihood.least_squares:
        values, offset = values - offset, None
    return Rows(values, matrix[complete], np.zeros(len(values), dtype=int), offset=offset)
