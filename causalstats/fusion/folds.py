"""The experiment's rows in folds, for choosing a penalty."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalstats.data import Design, Rows
from causalstats.exceptions import DataError
from causalstats.fusion.evidence import Estimate
from causalstats.fusion.sources import EXPERIMENT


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
    def of(cls, design: Design, rows: Rows, numbers: np.ndarray, coefficients: np.ndarray) -> "Folds":
        """Rows with their fold numbers. Other families than the Gaussian enter by their working response."""
        exog, endog, weights = design.basis.standardise(rows), design.basis.outcome(rows), rows.weights_at()
        eta = exog @ coefficients.T
        curvature = np.maximum(design.likelihood.curvature(eta, endog)[:, 0], 1e-12)
        working = eta + design.likelihood.residual(eta, endog) / curvature
        values = np.hstack([exog, working]) * np.sqrt(weights[:, None] * curvature)
        present = np.unique(numbers)
        grams = np.stack([(own := values[numbers == fold]).T @ own for fold in present])
        return cls(grams[None], np.bincount(numbers, weights)[present][None])

    @classmethod
    def whole(cls, estimate: Estimate, information: np.ndarray, weight: float = 1.0) -> "Folds":
        """One fold, whose loss is the distance from an estimate."""
        size = estimate.coefficients.shape[1]
        sides = np.concatenate([np.tile(np.eye(size), (len(information), 1, 1)), estimate.coefficients[..., None]], 2)
        return cls((sides.mT @ information @ sides)[:, None], np.full((len(information), 1), weight))


def experiment_rows(design: Design) -> Rows:
    """The experiment in memory, even if it came in partitions."""
    return Rows.stack(
        design.reduce(lambda rows: [rows.take(np.flatnonzero(rows.sample == EXPERIMENT))], lambda a, b: a + b)
    )


def units_of(design: Design, rows: Rows) -> np.ndarray:
    """Number the clusters, or else the rows, in an order that depends on no order, unit or origin in the input."""
    values = np.column_stack([design.basis.standardise(rows), design.basis.outcome(rows)])
    key = np.round(np.arcsinh(values**2).sum(axis=1) + np.e * np.abs(values[:, -1]), 7)
    order = np.lexsort((values[:, -1].round(7), rows.weights_at(), key))
    units = np.empty(len(rows), dtype=int)
    units[order] = np.arange(len(rows)) if rows.clusters is None else pd.factorize(rows.clusters[order])[0]
    return units


def deal(units: int, folds: int, seed: int) -> np.ndarray:
    """The fold of each unit."""
    if units < 2:
        raise DataError("Cross-validation needs at least two clusters in the experiment; pass penalty= instead.")
    return np.random.default_rng(seed).permutation(units) % folds
