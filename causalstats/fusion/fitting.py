"""From a design to a weight."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from causalstats.data import Design, Rows
from causalstats.fusion.algebra import invert
from causalstats.fusion.folds import Folds, deal, experiment_rows, units_of
from causalstats.fusion.options import Options
from causalstats.fusion.sources import EXPERIMENT, Sources
from causalstats.fusion.weights import Setting, Weight, weigh
from causalstats.inference.regression import regress


@dataclass(frozen=True, eq=False)
class Original:
    """What a replicate keeps of the fit that it repeats: each row's fold, and the observational sample's size."""

    folds_of: Callable[[Rows], np.ndarray]
    rows: float


def fit_design(
    design: Design, cov_type: str, options: Options, original: Original | None = None
) -> tuple[Sources, Setting, Weight]:
    """Fit both sources and combine them. A replicate does without cvxpy."""
    sources = Sources.of(design, cov_type)
    pair, experiment = sources.pair, sources.pair.experiment
    if original is not None:
        pair = replace(pair, observational=replace(pair.observational, rows=original.rows))

    def folds() -> Folds:
        if not options.tuned:
            return Folds.whole(experiment, invert(experiment.bread), design.moments.weight[EXPERIMENT])
        rows = experiment_rows(design)
        if original is None:
            units = units_of(design, rows)
            numbers = deal(units.max() + 1, options.folds, options.seed)[units]
        else:
            numbers = original.folds_of(rows)
        return Folds.of(design, rows, numbers, experiment.coefficients)

    setting = Setting.of(pair, design.basis, design.layout.names, options, folds, original is None)
    weight = weigh(setting)
    if options.method == "pooled" and not (design.absent or options.ignore) and options.borrow is None:
        # One regression on all rows. For a Gaussian outcome the weight gives the same estimate.
        pooled = regress(design, cov_type)
        shift = pooled.coefficients - experiment.coefficients
        weight = Weight(shift, weight.pull, pooled.covariance[None], weight.bias, {"df": np.array([pooled.df])})
    return sources, setting, weight
