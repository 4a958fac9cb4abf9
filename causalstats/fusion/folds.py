"""Rows in folds that depend on no order, unit or origin in the input: to choose a penalty, and to cross-fit a score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalstats.data import Design, Rows
from causalstats.exceptions import DataError
from causalstats.likelihoods import Likelihood

EXPERIMENT = 0
"""The experiment's number among a design's samples."""


@dataclass(frozen=True, eq=False)
class Folds:
    """The experiment's loss as a quadratic, fold by fold. With a single fold there is nothing to hold out.

    Attributes
    ----------
    grams : (replicates, folds, k + 1, k + 1) cross-products of the columns and the outcome
    weights : (replicates, folds) the total weight of the rows
    """

    grams: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls, design: Design, rows: Rows, numbers: np.ndarray, coefficients: np.ndarray, likelihood: Likelihood
    ) -> Folds:
        """Rows with their fold numbers. A loss that is not quadratic enters by its working response."""
        exog, weights = design.basis.standardise(rows), rows.weights_at()
        y = design.basis.outcome(rows) if likelihood.least_squares else rows.outcome(likelihood)
        linear = exog @ coefficients.T
        eta = linear if rows.offset is None else linear + rows.offset[:, None]
        _, residual, curvature = likelihood.expected.derivatives(eta, y)
        curvature = np.maximum(curvature[:, 0], 1e-12)
        working = linear + residual / curvature
        values = np.hstack([exog, working]) * np.sqrt(weights[:, None] * curvature)
        present = np.unique(numbers)
        grams = np.stack([(own := values[numbers == fold]).T @ own for fold in present])
        return cls(grams[None], np.bincount(numbers, weights)[present][None])

    @classmethod
    def whole(cls, estimate: np.ndarray, information: np.ndarray, weight: float) -> Folds:
        """One fold, whose loss is the distance from an estimate."""
        sides = np.concatenate([np.tile(np.eye(estimate.shape[1]), (len(estimate), 1, 1)), estimate[..., None]], 2)
        return cls((sides.mT @ information @ sides)[:, None], np.full((len(estimate), 1), weight))


def experiment_rows(design: Design) -> Rows:
    """The experiment in memory, even if it came in partitions."""
    return Rows.stack(
        design.reduce(lambda rows: [rows.take(np.flatnonzero(rows.sample == EXPERIMENT))], lambda a, b: a + b)
    )


def in_order(design: Design, rows: Rows) -> np.ndarray:
    """The positions of the rows, sorted by their standardised values."""
    values = np.column_stack([design.basis.standardise(rows), design.basis.outcome(rows)])
    key = np.round(np.arcsinh(values**2).sum(axis=1) + np.e * np.abs(values[:, -1]), 7)
    # Binary columns can mirror one another, and a source can repeat another's row.
    ties = np.round(np.arcsinh(values).sum(axis=1), 7), np.round(values @ np.sqrt(np.arange(2, values.shape[1] + 2)), 7)
    offsets = np.zeros(len(rows)) if rows.offset is None else rows.offset
    return np.lexsort((rows.sample, *ties[::-1], offsets, values[:, -1].round(7), rows.weights_at().round(9), key))


def deal(design: Design, rows: Rows, folds: int, seed: int) -> np.ndarray:
    """The fold of each row. A cluster stays whole."""
    order, units = in_order(design, rows), np.empty(len(rows), dtype=int)
    units[order] = np.arange(len(rows)) if rows.clusters is None else pd.factorize(rows.clusters[order])[0]
    if not units.any():
        raise DataError("Cross-validation needs at least two clusters; for ridge or lasso, pass penalty= instead.")
    return (np.random.default_rng(seed).permutation(units.max() + 1) % folds)[units]
