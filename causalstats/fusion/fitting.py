"""From a design to a weight."""

from collections.abc import Callable

import numpy as np

from causalstats.data import Design, Rows
from causalstats.fusion.algebra import invert
from causalstats.fusion.folds import Folds, deal, experiment_rows, units_of
from causalstats.fusion.options import Options
from causalstats.fusion.sources import EXPERIMENT, Sources
from causalstats.fusion.weights import Setting, Weight, weigh
from causalstats.inference.regression import regress


def fit_design(
    design: Design, cov_type: str, options: Options, folds_of: Callable[[Rows], np.ndarray] | None = None
) -> tuple[Sources, Setting, Weight]:
    """Fit both sources and combine them. A replicate brings its own ``folds_of``, and does without cvxpy."""
    sources = Sources.of(design, cov_type)
    experiment = sources.pair.experiment

    def folds() -> Folds:
        if not options.tuned:
            return Folds.whole(experiment, invert(experiment.bread), design.moments.weight[EXPERIMENT])
        rows = experiment_rows(design)
        if folds_of is None:
            units = units_of(design, rows)
            numbers = deal(units.max() + 1, options.folds, options.seed)[units]
        else:
            numbers = folds_of(rows)
        return Folds.of(design, rows, numbers, experiment.coefficients)

    setting = Setting.of(sources.pair, design.basis, design.layout.names, options, folds, folds_of is None)
    weight = weigh(setting)
    if options.method == "pooled" and not (design.absent or options.ignore) and options.borrow is None:
        # One regression on all rows. For a Gaussian outcome the weight gives the same estimate.
        pooled = regress(design, cov_type)
        shift = pooled.coefficients - experiment.coefficients
        weight = Weight(shift, weight.pull, pooled.covariance[None], weight.bias, {"df": np.array([pooled.df])})
    return sources, setting, weight
