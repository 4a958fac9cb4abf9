"""Rows that are held out from training, and what they show of a predictor."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from causalstats.data import Design, Rows
from causalstats.likelihoods import Likelihood
from causalstats.progress import tick
from causalstats.solvers.sums import group_sums

Environments = list[Rows]
"""One set of rows for each environment, shuffled, so that its first rows are a random sample."""
Outputs = Callable[[Rows], np.ndarray]
"""Gives the linear predictor of some rows, with any offset."""

_SHUFFLED_CELLS = 100_000  # Rows times terms, which bounds the time spent on importance.
_BATCH_CELLS = 2**21
_CLEAR = 0.05  # Shared among the terms.


def split(
    rows: Rows, holdout: float, rng: np.random.Generator, prepare: Callable[[Rows], Rows] = lambda rows: rows
) -> tuple[Environments, Environments]:
    """Hold out a share of each environment's clusters, or of its rows if it has no two clusters.

    Environments and clusters are taken in order of appearance, so that their labels do not affect the draws.
    """
    # One order for all environments holds out a cluster that spans several of them everywhere, as far as possible.
    units = np.arange(len(rows)) if rows.clusters is None else pd.factorize(rows.clusters)[0]
    priority = rng.permutation(units.max() + 1)[units]
    training, held_out = [], []
    for index in pd.Series(rows.sample).groupby(pd.factorize(rows.sample)[0]).indices.values():
        rank = np.unique(priority[index], return_inverse=True)[1]
        rank = rank if rank.any() else rng.permutation(len(index))
        held = np.count_nonzero(rank < min(np.ceil(holdout * (rank.max() + 1)), rank.max()))
        own = prepare(rows.take(index[np.argsort(rank, kind="stable")]))
        training.append(own.take(slice(held, None)))
        held_out += [own.take(slice(held))] if held else []
    return training, held_out


def subsample(environments: Environments, most: int) -> Environments:
    """About ``most`` rows, shared equally among the environments that are large enough."""
    if sum(map(len, environments)) <= most:
        return environments
    return [rows.take(slice(max(most // len(environments), 20))) for rows in environments]


def performance(
    design: Design, outputs: Outputs, training: Environments, held_out: Environments, unit: float = 1.0
) -> pd.DataFrame:
    """Risk and accuracy in each environment, on its training and its held-out rows. ``unit`` multiplies the loss."""
    present, columns = sorted(rows.sample[0] for rows in training), {}
    for prefix, environments in (("training", training), ("held_out", held_out)):
        if not environments:
            continue
        rows = Rows.stack(environments)
        eta, weights = outputs(rows), rows.weights_at().astype(float)
        values = {"risk": design.likelihood.loss(eta, rows.endog) * unit}
        values |= {"accuracy": is_right(eta, rows)} if design.layout.classes else {}
        columns[f"{prefix}_rows"] = rows.lengths(len(design.samples))[present]
        for name, own in values.items():
            total, mass = (
                np.bincount(rows.sample, by, len(design.samples))[present] for by in (own * weights, weights)
            )
            columns[f"{prefix}_{name}"] = total / np.where(mass > 0, mass, np.nan)
    labels = pd.Index([design.samples.labels[number] for number in present], tupleize_cols=False, name="environment")
    return pd.DataFrame(columns, index=labels)


def is_right(eta: np.ndarray, rows: Rows) -> np.ndarray:
    """1 where a row's likeliest class is its own."""
    return (np.column_stack([np.zeros(len(eta)), eta]).argmax(axis=1) == rows.endog).astype(float)


def importance(
    likelihood: Likelihood,
    outputs: Outputs,
    environments: Environments,
    terms: Mapping[str, np.ndarray],
    used: np.ndarray,
    seed: int,
    unit: float = 1.0,
) -> tuple[pd.Series, list[str]]:
    """For each term, the rise in risk when its columns are shuffled among the rows; and the terms where it is clear.

    ``used`` masks the columns that the outputs depend on.
    """
    rise = pd.Series(0.0, list(terms), name="importance")
    if not (terms := {name: own for name, own in terms.items() if used[own].any()}):
        return rise, []
    rows = Rows.stack(subsample(environments, int(np.clip(_SHUFFLED_CELLS // len(terms), 500, 10_000))))
    order, before = np.random.default_rng([seed, 2]).permutation(len(rows)), likelihood.loss(outputs(rows), rows.endog)

    def shuffled(columns: np.ndarray) -> Rows:
        exog = rows.exog.copy()
        exog[:, columns] = rows.exog[:, columns][order]
        return replace(rows, exog=exog)

    rises, columns, step = [], list(terms.values()), max(_BATCH_CELLS // rows.exog.size, 1)
    for start in range(0, len(columns), step):  # A call of a learner has a cost of its own, so each takes several.
        tick()
        batch = Rows.stack([shuffled(own) for own in columns[start : start + step]])
        rises.append(likelihood.loss(outputs(batch), batch.endog).reshape(-1, len(rows)) - before)
    mean, error = mean_and_error(np.concatenate(rises).T, rows)
    rise[list(terms)] = mean * unit
    return rise, list(compress(terms, mean > -special.ndtri(_CLEAR / len(terms)) * error))


def mean_and_error(values: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean of each column of ``values``, and its standard error, which allows for clusters."""
    shares = rows.weights_at().astype(float)[:, None] / rows.weights_at().sum(dtype=float)
    mean = np.sum(shares * values, axis=0)
    parts = shares * (values - mean)
    return mean, np.linalg.norm(parts if rows.clusters is None else group_sums(rows.clusters, parts)[1], axis=0)
