"""Environment invariant linear least squares (Fan, Fang, Gu and Zhang, 2024)."""

import numpy as np

from causalstats.environments.screening import Screen
from causalstats.environments.selection import Bench
from causalstats.environments.subsets import Subsets, solve_within
from causalstats.environments.task import Estimate, Task
from causalstats.exceptions import choose, non_negative
from causalstats.inference.covariance import equations_sandwich
from causalstats.inference.scores import Point

_GRID = (20.0, 50.0, 125.0, 320.0, 800.0, 2000.0)


def eills(task: Task, gamma: float | None = None, standardize: bool = True) -> Estimate:
    """Minimise, over sets S, the mean over environments of ``R(a) + gamma || (G a - z)_S ||^2``.

    The paper's gamma of 20 suits columns whose own noise has variance 1. Standardised columns can need more, so the
    default is the first of a grid whose set passes the invariance test, or 20 if none does.
    """
    design, subsets, bench = task.design, Subsets.of(task), Bench(task)
    totals = design.moments.weight
    shares = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
    means = design.grams * shares[:, None, None]
    metric = np.ones(task.width) if choose("standardize", standardize, (True, False)) else design.basis.scale[:-1] ** 2
    screen, fits = Screen(task, means[None], design.samples.counts, shares), []
    bounds = screen.sums_of_squares(np.array(subsets.window, dtype=int), np.zeros(len(task.terms), bool))[0, :, 0]
    for weight in _GRID if gamma is None else [non_negative("gamma", gamma)]:
        support, coefficients = _search(subsets, means, bounds, weight * metric)
        fits.append((weight, support, coefficients))
        if gamma is None and support and bench(support).pvalue[0] > 0.01:
            fits.reverse()
            break
    gamma, support, coefficients = fits[0]
    columns = task.columns(support)
    grams = means[:, columns[:, None], columns]
    weighting = np.eye(len(columns)) + grams * (gamma * metric[columns])
    transforms = np.linalg.solve(np.sum(weighting @ grams, axis=0), weighting * shares[:, None, None])
    if task.cov_type == "nonrobust":
        residuals = design.roots[:, :, -1] - design.roots[:, :, columns] @ coefficients
        noise = np.sum(residuals**2, axis=1) / np.maximum(design.samples.counts, 1) * totals
        covariance, df = np.sum(transforms @ (noise[:, None, None] * grams) @ transforms.mT, axis=0), np.inf
    else:
        covariance, df = equations_sandwich(design, Point(columns, coefficients[None]), task.cov_type, transforms)
    guarantee = (
        "Intervals are for the effects of the kept columns, if those include the causes and no spurious column, and "
        f"assume {task.noise_assumed('noise that is constant within each environment')}. They leave out the "
        "uncertainty of choosing the columns, which results.bootstrap() includes."
    )
    settings = {"gamma": gamma, **subsets.settings}
    return Estimate(columns, coefficients[None], covariance, df, guarantee, subsets.notes, settings=settings)


def _search(
    subsets: Subsets, means: np.ndarray, bounds: np.ndarray, weights: np.ndarray
) -> tuple[tuple[int, ...], np.ndarray]:
    """Sets are tried in the order of their risk, which bounds the objective from below."""
    at = np.append(subsets.columns, -1)
    means = means[:, at[:, None], at]
    # What each column's condition adds to the objective's quadratic form, if the column is in the set.
    rows = means[:, :-1].transpose(1, 0, 2)
    conditions = (weights[subsets.columns, None, None] * (rows.mT @ rows)).reshape(len(rows), -1)
    least, best, solution = np.inf, 0, np.zeros(0)
    for numbers in subsets.chunks(subsets.numbers[np.argsort(bounds[subsets.numbers], kind="stable")]):
        if bounds[numbers[0]] > least + 1e-6:
            break
        masks = subsets.masks(numbers)
        forms = (masks @ conditions).reshape(len(masks), len(at), len(at)) + means.sum(axis=0)
        coefficients = solve_within(forms, masks)
        # The last term decides only exact ties, as in a perfect fit, and for the smaller set.
        values = forms[:, -1, -1] - np.sum(coefficients * forms[:, :-1, -1], axis=1) + 1e-12 * masks.sum(axis=1)
        if values[row := values.argmin()] < least:
            least, best, solution = values[row], int(numbers[row]), coefficients[row, masks[row]]
    return subsets.support(best), solution
