"""How alike the sources' covariates are, and which external rows are too far out to be used."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, special

from causalstats.data import Design, Rows
from causalstats.exceptions import CausalStatsError
from causalstats.fusion.folds import EXPERIMENT
from causalstats.fusion.regressions import Regressions
from causalstats.fusion.sources import Coverage
from causalstats.solvers.algebra import ratio, submatrix

_WIDER = 4.0  # Standard errors of the experiment's variance.
_LEVEL = 0.01
_PROBES = 24


@dataclass(frozen=True, eq=False)
class Range:
    """Which rows to use. ``low`` and ``high`` are (samples, watched), with infinities where a sample has no limit."""

    watched: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def __call__(self, rows: Rows) -> np.ndarray:
        values = rows.exog[:, self.watched]
        return ((values >= self.low[rows.sample]) & (values <= self.high[rows.sample])).all(axis=1)

    def only(self, limited: np.ndarray) -> Range:
        """With the limits under the mask (samples, watched), and no others."""
        return Range(self.watched, np.where(limited, self.low, -np.inf), np.where(limited, self.high, np.inf))


def comparable_range(fits: Regressions, covered: Sequence[Coverage]) -> Range | None:
    """The range to keep each source to, or None if all rows are used.

    A source's rows beyond the experiment's range are set aside if they do not follow the same regression as its other
    rows. They could not move its fit without widening it, so only columns on which it is wider are looked at.
    """
    design = fits.design
    means, deviations = _means_and_deviations(design)
    spread = (deviations**2 + (means - means[EXPERIMENT]) ** 2) * _recorded(design)
    wider = spread > spread[EXPERIMENT] * (1 + _WIDER * np.sqrt(2 / design.samples.counts[EXPERIMENT]))
    wider &= deviations > 0
    if not wider.any():
        return None
    watched = np.flatnonzero(wider.any(axis=0))
    limits = _experiment_range(design, watched).only(wider[:, watched])
    inside = Regressions(design.where(limits).on_basis_of(design), "nonrobust")
    moved = np.array([False, *(_far_rows_move(fits, inside, own.sample) for own in covered)])
    return limits.only(moved[:, None]) if moved.any() else None


def balance(design: Design, arms: set[int]) -> pd.DataFrame:
    """See ``FusionResults.balance``. The columns that tell the ``arms`` are no covariates."""
    layout, counts = design.layout, design.samples.counts
    columns = np.array([at for at in range(len(layout.names)) if at != layout.intercept and at not in arms], dtype=int)
    means, deviations = (values[:, columns] for values in _means_and_deviations(design))
    outside = design.reduce(partial(_count_outside, _experiment_range(design, columns), len(counts)), operator.add)
    tables = []
    for sample, label in list(enumerate(design.samples.labels))[1:]:
        found = {
            "mean": means[sample],
            "smd": ratio(means[sample] - means[0], np.sqrt((deviations[sample] ** 2 + deviations[0] ** 2) / 2)),
            "variance_ratio": ratio(deviations[sample], deviations[0]) ** 2,
            "outside": outside[sample] / counts[sample],
        }
        known = {name: np.where(_recorded(design)[sample, columns], values, np.nan) for name, values in found.items()}
        names = [layout.names[at] for at in columns]
        tables.append(pd.DataFrame({"source": label, "column": names, "experiment_mean": means[0], **known}))
    return pd.concat(tables, ignore_index=True)


def shares_rows(design: Design, sample: int, columns: np.ndarray) -> bool:
    """Whether many of a few experimental rows recur exactly, where outcomes are too fine for that to be chance."""
    own, other = design.parts[EXPERIMENT], design.parts[sample]
    probes = own.take(_spread_out(own.endog))
    if len(probes) < 5:
        return False
    matches = other.take(np.flatnonzero(np.isin(other.endog, probes.endog)))
    same = matches.exog[:, columns] == probes.exog[np.searchsorted(probes.endog, matches.endog)][:, columns]
    if len(np.unique(matches.endog[same.all(axis=1)])) < max(len(probes) / 4, 5):
        return False
    values = other.endog[_spread_out(other.endog[:1000])]
    return bool(np.mean(np.unique(other.endog[np.isin(other.endog, values)], return_counts=True)[1] == 1) > 0.85)


def _means_and_deviations(design: Design) -> tuple[np.ndarray, np.ndarray]:
    moments = design.moments
    return moments.mean[:, :-1], np.linalg.norm(moments.root[:, :, :-1], axis=1) / np.sqrt(moments.weight)[:, None]


def _recorded(design: Design) -> np.ndarray:
    recorded = np.ones((len(design.samples), len(design.layout.names)), dtype=bool)
    for sample, absent in design.absent.items():
        recorded[sample, list(absent)] = False
    return recorded


def _experiment_range(design: Design, columns: np.ndarray) -> Range:
    def ends(rows: Rows) -> np.ndarray:
        values = rows.exog[rows.sample == EXPERIMENT][:, columns]
        return np.array([-values.min(axis=0, initial=np.inf), values.max(axis=0, initial=-np.inf)], dtype=float)

    low, high = np.repeat(design.reduce(ends, lambda *both: np.max(both, axis=0))[:, None], len(design.samples), axis=1)
    return Range(columns, -low, high)


def _far_rows_move(whole: Regressions, inside: Regressions, sample: int) -> bool:
    """Hausman's test of the fit on all of a source's rows against that on the rows inside the range."""
    if inside.design.samples.counts[sample] in (0, whole.design.samples.counts[sample]):
        return False
    try:
        columns = Coverage.of(inside.design, sample).estimated
        near, every = (fits.regression(sample, columns) for fits in (inside, whole))
        # A baseline's level is an average over the rows' follow-up, which differs with their covariates.
        at = np.flatnonzero((columns != whole.design.basis.intercept) | (not near.likelihood.censored))
        gains, vectors = linalg.eigh(submatrix(near.bread - every.bread, at), submatrix(near.bread, at))
    except CausalStatsError, linalg.LinAlgError:  # The rows inside are too few for a fit of their own.
        return False
    moves, used = (every.coefficients - near.coefficients)[0, at] @ vectors, gains > 1e-9
    statistic = np.sum(moves[used] ** 2 / gains[used]) / max(near.dispersion, 1e-20)
    return bool(used.any() and special.chdtrc(used.sum(), statistic) < _LEVEL)


def _count_outside(limits: Range, samples: int, rows: Rows) -> np.ndarray:
    counts = np.zeros((samples, len(limits.watched)))
    for at, column in enumerate(limits.watched):
        outside = np.flatnonzero(
            (rows.exog[:, column] < limits.low[0, at]) | (rows.exog[:, column] > limits.high[0, at])
        )
        counts[:, at] = np.bincount(rows.sample[outside], rows.frequencies_at(outside), samples)
    return counts


def _spread_out(values: np.ndarray) -> np.ndarray:
    """The positions of a few distinct values, in increasing order of value."""
    step = len(values) // 1000 + 1
    firsts = np.unique(values[::step], return_index=True)[1] * step
    return firsts[:: len(firsts) // _PROBES + 1]
