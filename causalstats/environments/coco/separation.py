"""An outcome whose classes the kept terms determine together."""

from dataclasses import replace

import numpy as np

from causalstats.data import Rows
from causalstats.environments.coco.effects import Effects
from causalstats.environments.coco.spread import Spread
from causalstats.environments.task import Task
from causalstats.exceptions import SeparationError
from causalstats.inference.optimum import maximum_of
from causalstats.inference.regression import regress


def separating_direction(task: Task, members: np.ndarray, error: SeparationError) -> Effects:
    """Coefficients that classify every row correctly, with no covariance. Otherwise the error stands.

    It stands if one term separates the classes, or if only some rows are separated, because the user can then drop or
    merge something. The coefficients are kept finite by one made-up row of each class, spread over all rows.
    """
    design, terms = task.design, task.terms

    def loss_if_separated(chosen: np.ndarray) -> float:
        found = maximum_of(design, terms.columns(chosen), None, None, absorb=False)
        return np.inf if found.converged else found.loss

    alone = np.eye(len(terms), dtype=bool)[members]
    if not design.likelihood.categorical or loss_if_separated(members) > 0.01:
        raise error
    if not len(alone) or any(np.isfinite(loss_if_separated(own)) for own in alone):
        raise error
    rows = design.rows
    weights, columns = rows.weights_at(), terms.columns(members)
    real = replace(rows, weights=weights, frequencies=None, clusters=None)
    made_up = [
        replace(real, endog=np.full(len(rows), own), weights=weights / weights.sum()) for own in np.unique(rows.endog)
    ]
    smoothed = design.with_rows(Rows.stack([real, *made_up])).on_basis_of(design)
    fit = replace(regress(smoothed, "nonrobust", columns), df_resid=design.nobs - len(columns))
    params = design.basis.to_params(fit.coefficients, columns)
    return Effects(
        fit, params, np.full((len(params),) * 2, np.nan), Spread.none(len(params)), task.cov_type, separated=True
    )
