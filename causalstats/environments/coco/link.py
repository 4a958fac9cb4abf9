"""How far a term unsettles the outcome's slopes and dispersion, on the scale of the family's link.

The selection compares linear regressions. Those of a binary outcome or a count have other slopes wherever the outcome
is more common, as in a case-control study, although the slopes of the logit or the log rate may be the same.
"""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from causalstats.data import Basis, Design, Rows
from causalstats.environments.coco.changes import Change, ratio
from causalstats.environments.coco.evidence import slope_changes
from causalstats.environments.coco.scatter import Scatter, variables
from causalstats.environments.task import Task
from causalstats.inference.optimum import maximum_of
from causalstats.likelihoods import Maximum
from causalstats.likelihoods.pieces import Piece, piece_rows, spans
from causalstats.solvers.sums import sums_by

_SEPARATED = 0.05  # The share of an environment's information that is left once a term all but separates its outcome.
_WORSE = 1.1  # In squared error.


def unsettled_on_link(
    task: Task, scatter: Scatter, members: np.ndarray, suspects: np.ndarray, vectors: np.ndarray, inflation: np.ndarray
) -> np.ndarray:
    """For each suspect, what ``Corrections.family`` holds. ``vectors`` (4, q, suspects) are its ``Pairs``.

    It is infinite where the link has no say: if the term all but separates the outcome in a good part of the data, so
    that the likelihood is flat, or if the linear regression on it fits clearly better.
    """
    design, terms, within, outputs = task.design, task.terms, scatter.pooled_within[0], scatter.outputs

    def fit(members: np.ndarray, start: np.ndarray) -> _Fit:
        # The fit without the suspects is often the one that is reported, so it is not rough.
        columns, later = task.varying(terms.columns(members)), bool(start.any())
        return _Fit(columns, maximum_of(design, columns, None, start[:, columns] if later else None, True, later))

    start, found = np.zeros((design.layout.outputs, task.width)), np.full(len(suspects), np.inf)
    if not (without := fit(members, start)).maximum.converged:
        return found
    start[:, without.columns] = without.maximum.coefficients
    for at, term in enumerate(suspects):
        if not (with_it := fit(members | (np.arange(len(terms)) == term), start)).maximum.converged:
            continue
        pair, outcome = vectors[[3, 1], :, at].T, (vectors[0, :, at] + vectors[2, :, at])[-outputs:]
        outcome = outcome if len(start) > 1 else np.eye(outputs)[0]
        reader = _Reader(design.basis, pair, scatter.means[0] @ pair, outcome)
        along = np.ones(1) if len(start) == 1 else _total(design, partial(reader.direction, without))
        along = along / (np.linalg.norm(along) or 1.0)
        before, after = map(_Sums, _total(design, partial(reader.sums, (without, with_it), along)))
        held = np.append(with_it.columns, np.arange(task.width, len(within) - outputs))
        cross = within[held, -outputs:] @ outcome
        linear = (
            outcome @ within[-outputs:, -outputs:] @ outcome
            - cross @ np.linalg.lstsq(within[np.ix_(held, held)], cross)[0]
        )
        flat = before.information[after.information < _SEPARATED * before.information].sum()
        if after.missed <= _WORSE * linear and flat < before.information.sum() / 4:
            direct, other, _ = after.changes(design.samples.counts, inflation[at])
            alone = before.changes(design.samples.counts, inflation[at])[2]
            found[at] = (direct.cost * (1 - direct.steady) + other.beyond(alone) * (1 - other.steady)).item()
            noise = after.noise(design)
            found[at] += (noise.beyond(before.noise(design)) * (1 - noise.steady)).clip(0).item()
    return found


@dataclass(frozen=True, eq=False)
class _Fit:
    """With a level for each environment."""

    columns: np.ndarray
    maximum: Maximum

    def at(self, values: np.ndarray, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The linear predictor of some rows, given their ``variables``, and the likelihood's outcome."""
        y = rows.outcome(self.maximum.likelihood)
        eta = self.maximum.place.linear(Piece(values[:, self.columns], y, y, None, rows.sample))
        return eta if rows.offset is None else eta + rows.offset[:, None], y


@dataclass(frozen=True, eq=False)
class _Reader:
    """``pair`` (q, 2) gives a term's fit from the others and its residual, which have the ``means`` (E, 2).

    ``outcome`` combines the outcome's variables, as ``along`` does the linear predictors.
    """

    basis: Basis
    pair: np.ndarray
    means: np.ndarray
    outcome: np.ndarray

    def direction(self, fit: _Fit, rows: Rows) -> np.ndarray:
        """(outputs,): the term's score."""
        values = variables(self.basis, rows)
        return values @ self.pair[:, 1] * rows.weights_at() @ fit.maximum.likelihood.residual(*fit.at(values, rows))

    def sums(self, fits: tuple[_Fit, ...], along: np.ndarray, rows: Rows) -> np.ndarray:
        """(fits, E, 15): what ``_Sums`` holds."""
        values, weights, found = variables(self.basis, rows), rows.weights_at(), []
        one, other = (values @ self.pair - self.means.take(rows.sample, axis=0)).T
        for fit in fits:
            likelihood, (eta, y), missed = fit.maximum.likelihood, fit.at(values, rows), np.zeros(len(rows))
            _, residual, curvature = likelihood.scoring.derivatives(eta, y)
            residual, curvature = residual @ along, weights * np.maximum(curvature @ along @ along, 0.0)
            if not likelihood.censored and fit is fits[-1]:
                mean = likelihood.mean(eta).reshape(len(eta), -1)
                mean = mean @ np.arange(mean.shape[1])[:, None] if likelihood.ordered else mean[:, -len(along) :]
                mean = mean if len(self.outcome) == len(along) else mean / self.basis.outcome_size
                missed = weights * ((values[:, -len(self.outcome) :] - mean) @ self.outcome) ** 2
            deviances = 0 * missed if likelihood.categorical or likelihood.censored else likelihood.deviance(eta, y)
            squares, residual = rows.squared_weights_at() * residual**2, weights * residual
            terms = [curvature * own for own in (1, one, other, one * one, one * other, other * other)]
            terms += [residual, residual * one, residual * other, squares, squares * other, squares * other**2]
            terms += [weights * deviances, weights * deviances**2, missed]
            found.append(sums_by(rows.sample, np.column_stack(terms), len(self.means)))
        return np.array(found)


class _Sums:
    """Each environment's sums of the curvatures, the residuals and their squares, times powers of the pair.

    Also those of the rows' deviances and their squares, and of the squared errors.
    """

    def __init__(self, sums: np.ndarray) -> None:
        self.information, self.missed = sums[:, 0], sums[:, -1].sum()
        self.first, self.second, self.residuals, self.squares, self.deviances = np.split(sums.T[1:-1], [2, 5, 8, 11])

    def noise(self, design: Design) -> Change:
        """In the dispersion of counts or amounts, which is as much a part of their mechanism as a Gaussian's noise."""
        masses, sizes = design.moments.weight, design.samples.counts
        means, squares = ratio(self.deviances, masses)
        informed = (means > 0) & (sizes > 2)
        spread = ratio(informed * sizes @ ratio(squares, means**2), np.array(informed @ sizes)) - 1
        logs = np.log(np.where(informed, means, 1.0))
        return Change.among(logs[:, None], (informed * (sizes - 2) / max(float(spread), 2.0))[:, None])

    def changes(self, sizes: np.ndarray, least: float) -> tuple[Change, Change, Change]:
        """Score tests for the slope on a term, for that on its fit from the others, and for the latter alone."""
        centres = ratio(self.first, self.information)
        products = (self.second - centres[[0, 0, 1]] * self.first[[0, 1, 1]])[..., None]
        # The pair has a sum of squares of 1, and what is far below a row's share of that is rounding.
        products *= products[[0, 0, 2]] > 1e-12 * self.information.sum() / sizes.sum()
        scores = (self.residuals[1:] - centres * self.residuals[0])[..., None]
        squares = self.squares[2] - 2 * centres[1] * self.squares[1] + centres[1] ** 2 * self.squares[0]
        # Every environment counts alike in the tests, and its level has taken up one row's share of the squares.
        ratios, informed = ratio(squares * sizes, products[2, :, 0] * (sizes - 1)), products[2, :, 0] > 0
        dispersion = np.maximum(ratios.sum() / max(informed.sum(), 1), least)
        alone = Change.among(ratio(scores[0], products[0]), products[0] / dispersion)
        return *slope_changes(products[0], products[1], products[2], scores, dispersion), alone


def _total(design: Design, summarise: partial[np.ndarray]) -> np.ndarray:
    step = piece_rows(len(design.basis.kept), design.likelihood.outputs, len(design.samples))
    return design.reduce(lambda rows: sum(summarise(rows.take(at)) for at in spans(len(rows), step)), operator.add)
