"""A grouped binomial outcome whose groups vary more than their trials explain."""

from dataclasses import replace

from causalstats.environments.coco.units import is_table
from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.task import Task
from causalstats.exceptions import DataError, IdentificationError
from causalstats.inference.dispersion import allowing_for, group_dispersion
from causalstats.inference.regression import regress


def estimate_by_default(estimator: Estimator, task: Task) -> tuple[Task, Estimate]:
    """The estimate and its task, in which groups are clusters if they are overdispersed within environments.

    That is judged on the trusted columns, since an effect of the outcome would explain the excess away.
    """
    design, estimate = task.design, estimator.estimate(task)
    if design.samples.groups is None or design.samples.clustered or not estimator.compares_environments:
        return task, estimate
    if len(estimate.trusted) < task.width and is_table(design):  # Cells that such an effect splits are bound to differ.
        return task, estimate
    columns = task.varying(estimate.trusted)
    try:
        fit = regress(design, "nonrobust", columns, absorb=True)
        factor = group_dispersion(design, columns, fit, explained=estimate.explained)
    except DataError, IdentificationError:
        return task, estimate
    if factor == 1:
        return task, estimate
    task = replace(task, design=allowing_for(design, [factor]), cov_type="CR2")
    return task, estimator.estimate(task)
