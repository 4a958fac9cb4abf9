"""Whether the groups of a grouped binomial outcome vary more than independent trials would."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from causalstats.data import Basis, Design, Rows, limits
from causalstats.inference.regression import Regression

_LEVEL = 0.05  # Groups are often few, and clusters that were not needed cost less than intervals that are too short.
_CERTAIN = 1e-6  # A group whose count has less variance than this says nothing of the dispersion.


def group_dispersion(
    design: Design,
    columns: np.ndarray,
    fit: Regression,
    sample: int | None = None,
    explained: tuple[float, float] = (0.0, 0.0),
) -> float:
    """Pearson's statistic by group over its degrees of freedom, or 1 unless that is above 1 by more than chance.

    ``fit`` is on some ``columns`` of one ``sample``, or of all. Some of both may be ``explained`` already.
    """
    if design.samples.groups is None:
        return 1.0
    statistic, groups = design.reduce(partial(_pearson, design.basis, columns, fit, sample), operator.add)
    df = groups - len(columns) - (0 if fit.levels is None else np.count_nonzero(~fit.levels.bounded))
    shown = df > explained[1] and special.chdtrc(df - explained[1], max(statistic - explained[0], 0.0)) < _LEVEL
    return max(float(statistic / df), 1.0) if shown else 1.0


def allowing_for(design: Design, dispersions: Sequence[float]) -> Design:
    """The design with groups as clusters where they are overdispersed: by one figure, or by one for each sample."""
    varied = np.broadcast_to(np.array(dispersions) > 1, len(design.samples))
    clustered = design.clustered_by_group()
    if not varied.all():
        written_out = clustered.where(partial(_copies, varied)).mapped(partial(_apart, varied))
        clustered = replace(written_out, samples=clustered.samples)
    where = "" if varied.all() else " in " + ", ".join(map(str, design.samples.take(varied).labels))
    remark = (
        f"The groups{where} vary up to {max(dispersions):.3g} times as much as independent trials would, so each "
        "counts as a cluster."
    )
    return replace(clustered, remarks=(*design.remarks, remark)).with_summaries_of(design)


def _copies(varied: np.ndarray, rows: Rows) -> np.ndarray:
    """Positions that repeat a row for each of its trials, in the samples whose trials stay independent."""
    copies = np.where(varied[rows.sample], 1, rows.frequencies_at()).astype(np.intp)
    what = "Beside a source with overdispersed groups, each trial of the others needs a row, but their number of cells"
    limits.enforce(copies.sum() * rows.exog.shape[1], limits.GATHERED_CELLS, what, "Name each source's clusters=.")
    return np.repeat(np.arange(len(rows)), copies)


def _apart(varied: np.ndarray, rows: Rows) -> Rows:
    """Each such trial as a cluster, with a number that no other part gives to one."""
    groups = np.asarray(rows.groups)
    together, own = varied[rows.sample], pd.util.hash_array(groups).view(np.int64) + np.arange(len(rows))
    frequencies = np.where(together, rows.frequencies_at(), 1.0)
    return replace(rows, frequencies=frequencies, clusters=np.where(together, groups, own))


def _pearson(basis: Basis, columns: np.ndarray, fit: Regression, sample: int | None, rows: Rows) -> np.ndarray:
    first, events, trials = rows.by_group()
    rows = rows.take(first)
    eta = basis.standardise(rows, columns=columns) @ fit.coefficients.T
    eta += 0.0 if rows.offset is None else rows.offset[:, None]
    risk = fit.likelihood.mean(eta if fit.levels is None else eta + fit.levels.values[rows.sample])
    variances = trials * risk * (1 - risk)
    counted = (variances > _CERTAIN) & (sample is None or rows.sample == sample)
    return np.array([np.sum((events - trials * risk)[counted] ** 2 / variances[counted]), np.count_nonzero(counted)])
