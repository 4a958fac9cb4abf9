"""Environment invariant linear least squares (Fan, Fang, Gu and Zhang, 2024)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from causalstats.environments.diagnostics import Diagnostics
from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.invariance import SetFit
from causalstats.environments.rivals.window import Window, solve_within
from causalstats.environments.subsets import residual_squares
from causalstats.environments.task import Task
from causalstats.exceptions import choose, non_negative
from causalstats.inference.covariance import equations_sandwich
from causalstats.inference.scores import Point

_GRID = (20.0, 50.0, 125.0, 320.0, 800.0, 2000.0)


@dataclass(frozen=True)
class InvariantLeastSquares(Estimator):
    """Minimise, over sets S, the mean over environments of ``R(a) + gamma || (G a - z)_S ||^2``.

    The paper's gamma of 20 suits columns whose own noise has variance 1. Standardised columns can need more, so the
    default is the first of a grid whose set passes the invariance test, or 20 if none does.
    """

    gamma: float | None = None
    standardize: bool = True

    least_squares_only: ClassVar[bool] = True

    def estimate(self, task: Task) -> Estimate:
        design, window = task.design, Window.of(task)
        totals = design.moments.weight
        shares = np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
        means, standardize = (
            design.grams * shares[:, None, None],
            choose("standardize", self.standardize, (True, False)),
        )
        metric = np.ones(task.width) if standardize else design.basis.scale[:-1] ** 2
        bounds, fits = residual_squares(means.sum(axis=0), means[:0], task.terms.forced, window.groups)[0], []
        tested: dict[bytes, SetFit] = {}
        for weight in _GRID if self.gamma is None else [non_negative("gamma", self.gamma)]:
            columns, coefficients = _search(window, means, bounds, weight * metric)
            fits.append((weight, columns, coefficients))
            fit = tested.setdefault(columns.tobytes(), SetFit.of(task, columns))
            if self.gamma is None and len(columns) > len(task.terms.forced) and not fit.test.pvalue <= 0.01:
                fits.reverse()
                break
        gamma, columns, coefficients = fits[0]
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
            "Intervals are for the effects of the kept columns, if those include the causes and no spurious column, "
            f"and assume {task.noise_assumed('noise that is constant within each environment')}. They leave out the "
            "uncertainty of choosing the columns, which results.bootstrap() includes."
        )
        settings = {"gamma": gamma, **window.settings}
        shared = columns, coefficients[None], covariance, df, guarantee, window.notes
        return _Estimate(*shared, settings=settings, fit=tested[columns.tobytes()])


@dataclass(frozen=True, eq=False, kw_only=True)
class _Estimate(Estimate):
    fit: SetFit

    def diagnostics(self, task: Task) -> Diagnostics:
        diagnostics = super().diagnostics(task)
        vars(diagnostics)["set_fit"] = self.fit  # The tuning has tested it already.
        return diagnostics


def _search(
    window: Window, means: np.ndarray, bounds: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sets are tried in the order of their risk, which bounds the objective from below."""
    at = np.append(window.columns, -1)
    means = means[:, at[:, None], at]
    # What each column's condition adds to the objective's quadratic form, if the column is in the set.
    rows = means[:, :-1].transpose(1, 0, 2)
    conditions = (weights[window.columns, None, None] * (rows.mT @ rows)).reshape(len(rows), -1)
    least, best, solution = np.inf, 0, np.zeros(0)
    for numbers in window.chunks(window.numbers[np.argsort(bounds[window.numbers], kind="stable")]):
        if bounds[numbers[0]] > least + 1e-6:
            break
        masks = window.masks(numbers)
        forms = (masks @ conditions).reshape(len(masks), len(at), len(at)) + means.sum(axis=0)
        coefficients = solve_within(forms, masks)
        # The last term decides only exact ties, as in a perfect fit, and for the smaller set.
        values = forms[:, -1, -1] - np.sum(coefficients * forms[:, :-1, -1], axis=1) + 1e-12 * masks.sum(axis=1)
        if values[row := values.argmin()] < least:
            least, best, solution = values[row], int(numbers[row]), coefficients[row, masks[row]]
    return window.columns[window.masks(np.array([best]))[0]], solution
