"""Environment invariant linear least squares (Fan, Fang, Gu and Zhang, 2024)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from causalstats.environments.diagnostics import Diagnostics
from causalstats.environments.estimator import Estimate, Estimator
from causalstats.environments.invariance import SetFit
from causalstats.environments.rivals.window import Window
from causalstats.environments.task import Task
from causalstats.exceptions import choose, non_negative
from causalstats.inference.covariance import equations_sandwich
from causalstats.inference.scores import Point
from causalstats.progress import tick

_GRID = (20.0, 50.0, 125.0, 320.0, 800.0, 2000.0)
_BRANCHES = 64  # About as many are bounded at once.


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
        fits, tested = [], dict[bytes, SetFit]()
        for weight in _GRID if self.gamma is None else [non_negative("gamma", self.gamma)]:
            columns, coefficients = _search(window, means, weight * metric)
            fits.append((weight, columns, coefficients))
            fit = tested[columns.tobytes()] = tested.get(columns.tobytes()) or SetFit.of(task, columns)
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


def _search(window: Window, means: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exact minimum, by branch and bound.

    A branch has some terms that are in, and more that may be. None of its sets does better than the fit on all of them
    under the conditions of those that are in.
    """
    terms, at = window.task.terms, np.append(window.columns, -1)
    means = means[:, at[:, None], at]
    # What each column's condition adds to the objective's quadratic form, if the column is in the set.
    rows, risk = means[:, :-1].transpose(1, 0, 2), means.sum(axis=0)
    conditions = (weights[window.columns, None, None] * (rows.mT @ rows)).reshape(len(rows), len(at) ** 2)

    def bounds(inside: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        held, free = (terms.mask(own)[:, window.columns] for own in (inside, allowed))
        forms = (held @ conditions).reshape(len(held), len(at), len(at)) + risk
        # With the identity for the other columns, one shape serves every set.
        matrices = np.where(free[:, :, None] & free[:, None, :], forms[:, :-1, :-1], np.eye(len(rows)))
        coefficients = np.linalg.solve(matrices, (forms[:, :-1, -1] * free)[..., None])[..., 0]
        # The last term decides only exact ties, as in a perfect fit, and for the smaller set.
        values = forms[:, -1, -1] - np.sum(coefficients * forms[:, :-1, -1], axis=1) + 1e-12 * held.sum(axis=1)
        return values, coefficients

    # A term that predicts moves the bound whether it is in or out, so those come first.
    alone, whole = np.eye(len(terms), dtype=bool), window.members[None]
    without = whole & ~terms.with_higher(alone)
    order = [term for term in np.argsort(-bounds(alone & False, without)[0]) if window.members[term]]
    least, best, solution = np.inf, whole[0], np.zeros(0)
    pending = [(np.full(1, -np.inf), whole & False, whole, order)]
    while pending:
        values, inside, allowed, order = pending.pop()
        if not (hopeful := values < least).any():
            continue
        tick()
        inside, allowed = inside[hopeful], allowed[hopeful]
        while order and len(inside) <= _BRANCHES:
            term, *order = order
            inside = np.concatenate([inside, inside | terms.with_lower(alone[term])])
            allowed = np.concatenate([allowed & without[term], allowed])
            possible = ~(inside & ~allowed).any(axis=1)
            inside, allowed = inside[possible], allowed[possible]
        values, coefficients = bounds(inside, allowed)
        ranked = np.argsort(values)
        if order:
            parts = [ranked[start : start + _BRANCHES] for start in range(0, len(ranked), _BRANCHES)]
            pending += [(values[own], inside[own], allowed[own], order) for own in reversed(parts)]
        elif values[ranked[0]] < least:
            least, best, solution = values[ranked[0]], inside[ranked[0]], coefficients[ranked[0]]
    return terms.columns(best), solution[terms.mask(best)[window.columns]]
