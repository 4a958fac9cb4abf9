"""Maximum likelihood on arrays, by the Newton solver on autograd's Hessian-vector products."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import autograd.numpy as anp
import numpy as np
from autograd.extend import defvjp, primitive
from scipy import linalg

from causalstats.likelihoods.base import Likelihood
from causalstats.solvers.locks import LOCK
from causalstats.solvers.newton import Whitening, newton_steps
from causalstats.solvers.sums import inverse_roots, level_moments, sums_by, weighted_gram

INFINITE = 100.0
"""A level this large is infinite to the last digit of any mean."""
_SETTLED = 1e-5  # A Newton step that moves no linear predictor by more leaves an error near its square.
_RUNAWAY = 1e-3  # Under separation each step moves some linear predictor by more than this share of its size,
_FLAT = 1e-13  # while the mean loss falls by less than this.
_MOST_STEPS = 200
_PILOT_SHARE, _PILOT_ROWS = 13, 100  # A fit to every 13th row is the start, if that gives each column 100 rows.


@dataclass(frozen=True, eq=False)
class Maximum:
    """Where the solver stopped, and why.

    Attributes
    ----------
    coefficients : (outputs, k)
    levels : (groups, outputs)
    bounded : (groups,) whether a group's outcome lies at an end of its range, as when it has no event. Its level is
        infinite, and is given as about ``INFINITE`` in size.
    loss : the weighted sum of the rows' losses
    status : "separated" if the loss falls for ever along ``runaway``, and "failed" if the solver gave up
    likelihood : with its nuisance parameters at their estimates
    runaway : (outputs, k) the last step
    """

    coefficients: np.ndarray
    levels: np.ndarray
    bounded: np.ndarray
    loss: float
    status: Literal["converged", "separated", "failed"]
    likelihood: Likelihood
    runaway: np.ndarray

    @property
    def converged(self) -> bool:
        return self.status == "converged"


def maximise(
    likelihood: Likelihood,
    exog: np.ndarray,
    endog: np.ndarray,
    weights: np.ndarray | None = None,
    offset: np.ndarray | None = None,
    start: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    levels: np.ndarray | None = None,
) -> Maximum:
    """Minimise the weighted loss at ``exog @ coefficients.T + levels[groups] + offset``. It does not raise.

    Parameters
    ----------
    exog : (rows, k), best standardised. A column that the others span stays at its start.
    weights, offset : (rows,)
    start : (outputs, k) coefficients to start from
    groups : (rows,) codes from 0. Each group has a level of its own, which is never built as a column.
    levels : (groups, outputs) levels to start from, such as an earlier fit's. They also set the number of groups.
    """
    weights = np.ones(len(endog)) if weights is None else weights
    if start is None and groups is None and len(endog) > _PILOT_ROWS * _PILOT_SHARE * max(exog.shape[1], 10):
        some = slice(None, None, _PILOT_SHARE)
        shift = None if offset is None else offset[some]
        pilot = maximise(likelihood, np.ascontiguousarray(exog[some]), endog[some], weights[some], shift)
        start = pilot.coefficients if pilot.converged else None
    count = 0 if groups is None else int(groups.max()) + 1 if levels is None else len(levels)
    fixed = np.zeros((1, 1)) if offset is None else offset[:, None]
    infinite = np.zeros((count, likelihood.outputs))
    problem = _Problem(likelihood, exog, endog, weights, fixed, groups, infinite, float(fixed.mean()))
    with LOCK, np.errstate(all="ignore"):
        problem.set_infinite_levels()
        x = problem.begin(start, levels)
        if start is not None and not likelihood.least_squares and not problem.beats_constant(x):
            x = problem.begin(None, None)
        status: Any = "failed"
        change = np.inf
        for step in islice(newton_steps(problem.risk, x, 1e-15, problem.whitening), _MOST_STEPS):
            x, move = step.x, step.move
            if not np.isfinite(step.predicted) or not np.isfinite(move).all():
                break
            if step.interior and step.predicted < _SETTLED:
                change = problem.largest_change(x, move)
                if step.predicted < _FLAT or np.abs(problem.split(move)[2]).max(initial=change) < _SETTLED:
                    x, status = x + move, "converged" if change < _RUNAWAY else "separated"
                    break
            elif step.predicted < _FLAT and change < _RUNAWAY:
                # A nuisance parameter may rightly run to the edge of its range, until rounding stops it.
                status = "converged"
                break
        coefficients, found, nuisance = problem.split(x)
        loss = float(problem.risk(x)) * problem.unit
    if len(nuisance):
        likelihood = likelihood.at(nuisance)
    bounded = np.count_nonzero(problem.infinite, axis=1) > 0
    return Maximum(coefficients, found + problem.infinite, bounded, loss, status, likelihood, problem.split(move)[0])


@dataclass(eq=False)
class _Problem:
    """The loss as a function of one vector: the coefficients, the levels' finite parts, the nuisance parameters.

    Attributes
    ----------
    offset : (rows, outputs), or what broadcasts to that, with the infinite levels
    infinite : (groups, outputs) the levels' parts that are fixed at ``INFINITE``
    unit : the total curvature at the start. Dividing by it puts steps on the scale of the linear predictor.
    """

    likelihood: Likelihood
    exog: np.ndarray
    endog: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    groups: np.ndarray | None
    infinite: np.ndarray
    mean_offset: float
    unit: float = 1.0
    _known: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def set_infinite_levels(self) -> None:
        """Find the groups whose rows all lose their residual as a level runs off, and move that level at once."""
        if self.groups is None or self.likelihood.least_squares:
            return
        count, outputs = self.infinite.shape
        for direction in [*-np.eye(outputs), np.ones(outputs)]:
            far = np.tile(INFINITE * direction, (len(self.endog), 1))
            resists = ~(np.abs(self.likelihood.residual(far, self.endog) @ direction) < 1e-12)
            self.infinite[np.bincount(self.groups, resists * self.weights, count) == 0] += INFINITE * direction
        if self.infinite.any():
            self.offset = self.offset + self.infinite[self.groups]
            if outputs == 1:
                self.weights = self.weights * (self.infinite[self.groups, 0] == 0)

    def begin(self, start: np.ndarray | None, levels: np.ndarray | None) -> np.ndarray:
        """The starting vector. What is not given is chosen to bring the linear predictor near the best constant."""
        exog, weights, outputs = self.exog, self.weights, self.likelihood.outputs
        if start is None:
            start = np.zeros((outputs, exog.shape[1]))
            if self.groups is None and start.size:
                root = _inverse_factor(weighted_gram(exog, weights[:, None, None]))
                start = np.outer(self.constant, root @ (weights @ exog @ root))
        if self.groups is None:
            levels = self.infinite
        elif levels is None:
            sizes = np.maximum(np.bincount(self.groups, weights, len(self.infinite)), 1e-300)[:, None]
            levels = self.constant - sums_by(self.groups, exog @ start.T, len(sizes), weights) / sizes
        else:
            levels = levels - self.infinite
            levels = np.where(np.abs(levels) < INFINITE / 2, levels, 0.0) if outputs > 1 else levels
        x = np.concatenate([start.ravel(), levels.ravel(), self.likelihood.nuisance])
        self.unit = float(np.einsum("naa->", np.abs(self.curvature(self.eta(x))))) / outputs or 1.0
        return x

    def beats_constant(self, x: np.ndarray) -> bool:
        """Whether a given start is any good. One outlying row can make another fit's coefficients overflow."""
        loss = self.likelihood.loss(np.broadcast_to(self.constant + self.offset, self.eta(x).shape), self.endog)
        return bool(self.risk(x) <= self.weighted(loss).sum() / self.unit) and np.isfinite(self.unit)

    @cached_property
    def constant(self) -> np.ndarray:
        """(outputs,): what brings the offset's mean to the likelihood's start."""
        weights = self.weights if self.weights.any() else self.weights + 1
        return self.likelihood.start(self.endog, weights) - self.mean_offset

    def split(self, x: Any) -> tuple[Any, Any, Any]:
        shape, levels = (self.likelihood.outputs, self.exog.shape[1]), self.infinite
        size = shape[0] * shape[1]
        return x[:size].reshape(shape), x[size : size + levels.size].reshape(levels.shape), x[size + levels.size :]

    def linear(self, x: np.ndarray) -> np.ndarray:
        """The linear predictor without its offset."""
        coefficients, levels, _ = self.split(x)
        product = self.exog @ coefficients.T
        return product if self.groups is None else product + levels.take(self.groups, axis=0)

    def transposed(self, values: np.ndarray) -> np.ndarray:
        """The transpose of ``linear``."""
        levels = () if self.groups is None else sums_by(self.groups, values, len(self.infinite)).ravel()
        return np.concatenate([(values.T @ self.exog).ravel(), levels, np.zeros(len(self.likelihood.nuisance))])

    def eta(self, x: np.ndarray) -> np.ndarray:
        """The solver asks for it several times at each point, and likewise for the curvature."""
        if "eta" not in self._known or not np.array_equal(self._known["eta"][0], x):
            self._known["eta"] = x, self.linear(x) + self.offset
        return self._known["eta"][1]

    def curvature(self, eta: np.ndarray, nuisance: Any = ()) -> np.ndarray:
        """The rows' weighted curvatures."""
        if "curvature" not in self._known or self._known["curvature"][0] is not eta or len(nuisance):
            likelihood = self.likelihood.at(nuisance) if len(nuisance) else self.likelihood
            self._known["curvature"] = eta, self.weighted(likelihood.curvature(eta, self.endog))
        return self._known["curvature"][1]

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """A row without weight adds exactly 0, even where its value has overflowed."""
        weighted = (values.T * self.weights).T
        return weighted if self.weights.all() else np.where(self.weights > 0, weighted.T, 0.0).T

    def risk(self, x: Any) -> Any:
        eta = _eta(self, x)
        if len(self.likelihood.nuisance):
            return anp.dot(self.likelihood.at(self.split(x)[2]).loss(eta, self.endog), self.weights) / self.unit
        return _loss(self, eta)

    def whitening(self, x: np.ndarray) -> Whitening:
        """From the likelihood's own curvature, with the levels eliminated. One product then usually gives a step."""
        eta, nuisance = self.eta(x), self.split(x)[2]
        curvature, (count, outputs) = self.curvature(eta, nuisance), self.infinite.shape
        curvature = np.abs(curvature) if outputs == 1 else curvature
        gram = weighted_gram(self.exog, curvature) / self.unit
        sizes, roots, centres = gram.diagonal().copy(), np.zeros((0, outputs, outputs)), np.zeros((0, len(gram)))
        if self.groups is not None:
            information, cross = level_moments(self.exog, curvature, self.groups, count)
            floor = 1e-12 * self.unit * self.infinite.any(axis=1)
            roots = inverse_roots(information / self.unit, floor / self.unit)
            explained = roots @ cross / self.unit
            centres = (roots @ explained).reshape(count * outputs, len(gram))
            gram = gram - (flat := explained.reshape(centres.shape)).T @ flat
        root, others = _inverse_factor(gram, sizes), np.zeros(0)
        if np.max(root.diagonal() ** 2 * np.maximum(sizes, 1e-300), initial=0) > 1e12 and not self.free.all():
            root[:], free = 0.0, np.ix_(self.free, self.free)
            root[free] = _inverse_factor(gram[free], sizes[self.free])
        if len(nuisance):
            hessian = self.likelihood.at(nuisance).nuisance_derivatives(eta, self.endog, self.weights)[2]
            others = np.maximum(np.abs(hessian.diagonal()) / self.unit, _FLAT) ** -0.5
        first, last = len(root), len(root) + count * outputs

        def by_level(values: np.ndarray) -> np.ndarray:
            return np.einsum("gab,gb->ga", roots, values.reshape(count, outputs)).ravel()

        def forth(z: np.ndarray) -> np.ndarray:
            slopes = root @ z[:first]
            return np.concatenate([slopes, by_level(z[first:last]) - centres @ slopes, others * z[last:]])

        def back(g: np.ndarray) -> np.ndarray:
            slopes = (g[:first] - g[first:last] @ centres) @ root
            return np.concatenate([slopes, by_level(g[first:last]), others * g[last:]])

        return forth, back

    @cached_property
    def free(self) -> np.ndarray:
        """The coefficients of the columns that the levels and the other columns do not span in the rows that count."""
        exog, weights = self.exog, self.weights
        lengths = np.sqrt(weights @ exog**2)
        if self.groups is not None:
            totals, sums = level_moments(exog, weights[:, None, None], self.groups, len(self.infinite))
            exog = exog - (sums / np.maximum(totals, 1e-300))[self.groups, 0]
        factor, order = linalg.qr(
            exog * np.sqrt(weights)[:, None] / np.maximum(lengths, 1e-300), mode="r", pivoting=True
        )
        free = np.isin(np.arange(len(order)), order[np.flatnonzero(np.abs(factor.diagonal()) > 1e-12)])
        return np.tile(free, self.likelihood.outputs)

    def largest_change(self, x: np.ndarray, move: np.ndarray) -> float:
        """Of any linear predictor that counts, relative to its size if that is above 1."""
        change = np.abs(self.linear(move)) / np.maximum(np.abs(self.eta(x)), 1.0)
        return float(np.max(change, where=self.weights[:, None] > 0, initial=0.0))


def _inverse_factor(gram: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """R with R R' near the inverse of ``gram``, whose entries have the rounding errors of a diagonal of ``sizes``."""
    if not gram.size:
        return gram
    scale = np.maximum(gram.diagonal() if sizes is None else sizes, 1e-300) ** -0.5
    for ridge in (1e-15, 1e-12, 1e-6, 1.0):
        factor, failed = linalg.lapack.dpotrf(gram * scale * scale[:, None] + ridge * np.eye(len(gram)))
        if not failed:
            break
    return scale[:, None] * linalg.lapack.dtrtri(factor)[0]


# The chain that autograd differentiates. A likelihood's own derivatives, closed forms or not, are its last two links.

_eta = primitive(_Problem.eta)
_transposed = primitive(_Problem.transposed)


@primitive
def _loss(problem: _Problem, eta: np.ndarray) -> float:
    if "loss" not in problem._known or problem._known["loss"][0] is not eta:
        problem._known["loss"] = eta, problem.weighted(problem.likelihood.loss(eta, problem.endog)).sum()
    return float(problem._known["loss"][1]) / problem.unit


@primitive
def _slope(problem: _Problem, eta: np.ndarray) -> np.ndarray:
    return problem.weighted(problem.likelihood.residual(eta, problem.endog)) * (-1 / problem.unit)


def _bend(problem: _Problem, eta: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("nab,nb->na", problem.curvature(eta), vector) / problem.unit


defvjp(_eta, lambda _, problem, x: lambda values: _transposed(problem, values), argnums=[1])
defvjp(_transposed, lambda _, problem, values: lambda x: problem.linear(x), argnums=[1])
defvjp(_loss, lambda _, problem, eta: lambda factor: factor * _slope(problem, eta), argnums=[1])
defvjp(_slope, lambda _, problem, eta: lambda vector: _bend(problem, eta, vector), argnums=[1])
