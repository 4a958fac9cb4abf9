"""Maximum likelihood, by the Newton solver on autograd's Hessian-vector products. Each step reads the rows once."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Literal

import numpy as np
from autograd.extend import defvjp, primitive
from scipy import linalg

from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.expansion import Expansion, Place
from causalstats.likelihoods.pieces import Piece, Pieces, piece_rows
from causalstats.likelihoods.starts import Survey
from causalstats.likelihoods.survival import Survival
from causalstats.progress import tick
from causalstats.solvers.newton import Step, Whitening, newton_steps
from causalstats.solvers.sums import inverse_roots

_FLAT = 1e-13  # The fit ends when the mean loss falls by less than this, in units of the linear predictor.
_SETTLED = 1e-6  # A smaller move of every parameter is no sign of separation.
_RUNAWAY = 1e-3  # Under separation, each step still moves some linear predictor by more than this share of its size.
_MOST_STEPS = 200
_PILOT_SHARE, _PILOT_ROWS = 13, 100  # A fit to every 13th row is the start, if that gives each parameter 100 rows.
_PILOT_CELLS = 2**22
_MANY_ROWS = 50_000
_ROUGH = 3e-3
_EDGE_GAIN = 1e-3  # In log-likelihood.


@dataclass(frozen=True, eq=False)
class Maximum:
    """Where the solver stopped, and why.

    Attributes
    ----------
    place : with the nuisance parameters at their estimates
    bounded : (groups,) whether a group's outcome lies at an end of its range, as when it has no event. Its level is
        infinite, and is given as about 100 in size.
    status : "separated" if the loss falls for ever along ``runaway``, "outside" if it is least where some means are
        impossible, and "failed" if the solver gave up
    runaway : (outputs, k) the last step
    gain : how far the loss fell from the start
    """

    place: Place
    expansion: Expansion
    bounded: np.ndarray
    status: Literal["converged", "separated", "outside", "failed"]
    runaway: np.ndarray
    gain: float

    @property
    def converged(self) -> bool:
        return self.status == "converged"

    @property
    def coefficients(self) -> np.ndarray:
        return self.place.coefficients

    @property
    def levels(self) -> np.ndarray:
        return self.place.levels

    @property
    def likelihood(self) -> Likelihood:
        return self.place.likelihood

    @property
    def loss(self) -> float:
        return float(self.expansion.loss)


def maximise(
    likelihood: Likelihood,
    exog: np.ndarray,
    y: np.ndarray,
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
    count = 0 if groups is None else int(groups.max()) + 1 if levels is None else len(levels)
    whole = Piece(exog, y, np.ones(len(y)) if weights is None else weights, offset, groups)
    return maximise_over(likelihood, Pieces.of(whole, count, step_for(likelihood, exog.shape[1], count)), start, levels)


def step_for(likelihood: Likelihood, width: int, groups: int) -> int:
    """The number of rows in a piece."""
    return piece_rows(width, likelihood.outputs, groups * (likelihood.nuisance.shape[1] if likelihood.censored else 1))


def maximise_over(
    likelihood: Likelihood,
    pieces: Pieces,
    start: np.ndarray | None = None,
    levels: np.ndarray | None = None,
    rough: bool = False,
) -> Maximum:
    """``maximise``, on rows that need not be in memory. A ``rough`` fit has five digits, and its expansion two."""
    problem = _begin(likelihood, pieces, start, levels)
    with np.errstate(all="ignore"):
        x, move, status = _descend(problem, rough)
        place, expansion = problem.place(x), problem.at(x)
        if status == "converged" and np.isnan(expansion.pearson):
            status = "outside"
        if isinstance(likelihood, Survival) and status == "converged":
            place, expansion = _levelled(place, expansion)
    bounded = np.zeros(pieces.groups, dtype=bool) | problem.infinite
    return Maximum(place, expansion, bounded, status, problem.place(move).coefficients, problem.loss - expansion.loss)


def _begin(likelihood: Likelihood, pieces: Pieces, start: np.ndarray | None, levels: np.ndarray | None) -> _Problem:
    """From a fit to a few of many rows; else from the given start, unless a constant is better."""
    if likelihood.least_squares and start is not None and not pieces.groups:
        return _Problem(pieces, Place(likelihood, start, np.zeros((0, 1))))
    step = max(_PILOT_SHARE, pieces.rows * pieces.width // _PILOT_CELLS | 1)
    if levels is None and pieces.rows > _PILOT_ROWS * step * max(pieces.width + pieces.groups, 10):
        few = Pieces.of(pieces.every(step), pieces.groups, step_for(likelihood, pieces.width, pieces.groups))
        if (pilot := maximise_over(likelihood, few, start, rough=True)).converged:
            likelihood, levels = likelihood if likelihood.censored else pilot.likelihood, pilot.levels
            # A start that the few rows cannot fault is likely to be better than their fit.
            noise = pilot.expansion.pearson / few.rows if likelihood.has_pearson else 1.0
            if start is None or pieces.groups or pilot.gain > start.size * noise:
                start = pilot.coefficients
            if pilot.expansion.information.any(axis=(1, 2)).all() and not pilot.bounded.any():
                problem = _Problem(pieces, Place(likelihood, start, levels))
                if problem.loss / pieces.rows < (pilot.loss + abs(pilot.loss) + pilot.gain) / few.rows:
                    return problem
    survey = Survey.of(likelihood, pieces)
    infinite = survey.infinite.any(axis=1)
    problem = _Problem(pieces, survey.place(likelihood, start, levels), infinite, not survey.sides.all())
    # One outlying row can make another fit's coefficients overflow.
    if start is None or likelihood.least_squares or problem.endless or problem.loss <= survey.loss:
        return problem
    return _Problem(pieces, survey.place(likelihood, None, None), infinite)


def _descend(problem: _Problem, rough: bool) -> tuple[np.ndarray, np.ndarray, Any]:
    """The last point, the last move, and the status."""
    x, move = problem.start, 0 * problem.start
    if problem.endless:
        return x, move, "separated"
    # The last expansion serves after a move this small. Six digits of it are not worth a pass over many rows.
    enough = _ROUGH if rough else _SETTLED if problem.pieces.rows > _MANY_ROWS else _SETTLED / 1000
    for step in islice(newton_steps(partial(_risk, problem), x, 1e-15, problem.whitening), _MOST_STEPS):
        x, move = step.x, step.move
        tick()
        if not (np.isfinite(step.predicted) and np.isfinite(step.value) and np.isfinite(move).all()):
            break
        size = np.abs(move).max(initial=0) if step.interior else np.inf
        if size < enough or (step.interior and rough and problem.first.likelihood.least_squares):
            problem.known[(x + move).tobytes()] = problem.at(x)
            return x + move, move, "converged"
        if size < _SETTLED:
            return x + move, move, "converged"
        if step.interior and problem.at_edge(step):
            # They go the rest of the way at once, unless rounding spoils the loss out there.
            far = x + np.where(np.abs(move) > 0.5, 15 * move, move)
            sound = 0 <= step.value - _risk(problem, far) < 10 * step.predicted
            return far if sound else x + move, move, "converged"
        if step.predicted >= _FLAT:
            continue
        if not step.interior and np.linalg.norm(problem.but_nuisance(problem.gradient(x))) > _SETTLED:
            break
        return x + move, move, "converged" if problem.largest_change(x, move) < _RUNAWAY else "separated"
    return x, move, "failed"


@dataclass(eq=False)
class _Problem:
    """The loss as a function of one vector: the coefficients, the nuisance parameters, and then the levels.

    Attributes
    ----------
    infinite : (groups,) whether a level is
    endless : whether the intercept is known to be infinite
    loss, unit : the loss and the total curvature at the start. Dividing by the second puts steps on the scale of the
        linear predictor.
    known : the expansions at the last two points. The solver comes back to the first if it rejects the second.
    """

    pieces: Pieces
    first: Place
    infinite: Any = False
    endless: bool = False
    known: dict[bytes, Expansion] = field(default_factory=dict)

    def __post_init__(self) -> None:
        likelihood, coefficients, levels = self.first.likelihood, self.first.coefficients, self.first.levels
        nuisance = likelihood.nuisance if likelihood.nuisance_names else ()
        self.start = np.concatenate([coefficients.ravel(), nuisance, levels.ravel()])
        self.dense = len(self.start) - levels.size
        self.loss, self.unit = self.at(self.start).loss, float(self.at(self.start).size) or 1.0

    def place(self, x: np.ndarray) -> Place:
        first, size = self.first, self.first.coefficients.size
        likelihood = first.likelihood.at(x[size : self.dense]) if self.dense > size else first.likelihood
        coefficients, levels = x[:size].reshape(first.coefficients.shape), x[self.dense :].reshape(first.levels.shape)
        return Place(likelihood, coefficients, levels, first.counted)

    def at(self, x: np.ndarray) -> Expansion:
        if (key := x.tobytes()) not in self.known:
            self.known = dict([*self.known.items()][-1:]) | {key: Expansion.at(self.pieces, self.place(x))}
        return self.known[key]

    def gradient(self, x: np.ndarray) -> np.ndarray:
        found = self.at(x)
        return np.concatenate([found.gradient, found.slopes.ravel()]) / self.unit

    def product(self, found: Expansion, vector: np.ndarray) -> np.ndarray:
        dense, levels = vector[: self.dense], vector[self.dense :].reshape(found.slopes.shape)
        on_dense = found.profiled @ dense + levels.ravel() @ found.cross.reshape(levels.size, self.dense)
        on_levels = found.cross @ dense + np.einsum("gab,gb->ga", found.information, levels)
        return np.concatenate([on_dense, on_levels.ravel()]) / self.unit

    def whitening(self, x: np.ndarray) -> Whitening:
        """From the Hessian with the levels eliminated, so that one product usually gives a step."""
        found, dense, (count, outputs) = self.at(x), self.dense, self.first.levels.shape
        gram, sizes = found.profiled / self.unit, np.abs(found.hessian.diagonal()) / self.unit
        roots, centres = found.information, np.zeros((0, dense))
        # However flat the loss is in a nuisance parameter, the trust region must keep its steps short.
        extra = np.arange(self.first.coefficients.size, dense)
        gram[extra, extra] += 0.1
        sizes[extra] += 0.1
        if count:
            information = np.abs(found.information) if outputs == 1 else found.information
            roots = inverse_roots(information / self.unit, 1e-12 * self.infinite)
            explained = roots @ found.cross / self.unit
            centres = (roots @ explained).reshape(count * outputs, dense)
            gram = gram - (flat := explained.reshape(centres.shape)).T @ flat
        root = _inverse_factor(gram, sizes)
        if np.max(root.diagonal() ** 2 * np.maximum(sizes, 1e-300), initial=0) > 1e12 and not self.free.all():
            root, free = np.zeros_like(gram), np.ix_(self.free, self.free)
            root[free] = _inverse_factor(gram[free], sizes[self.free])
        if not count:
            return root.__matmul__, root.__rmatmul__

        def by_level(values: np.ndarray) -> np.ndarray:
            return np.einsum("gab,gb->ga", roots, values.reshape(count, outputs)).ravel()

        def forth(z: np.ndarray) -> np.ndarray:
            slopes = root @ z[:dense]
            return np.concatenate([slopes, by_level(z[dense:]) - centres @ slopes])

        def back(g: np.ndarray) -> np.ndarray:
            return np.concatenate([(g[:dense] - g[dense:] @ centres) @ root, by_level(g[dense:])])

        return forth, back

    @cached_property
    def free(self) -> np.ndarray:
        """The dense parameters, but for those of columns that the levels and the others span in the rows that count."""
        first, count = self.first, self.pieces.groups
        survey = Survey.of(first.likelihood, self.pieces) if count else None
        means = None if survey is None else survey.sums / np.maximum(survey.sizes, 1e-300)[:, None]

        def factor(piece: Piece) -> tuple[Any, np.ndarray]:
            weights = first.read(piece)[1]
            exog = piece.exog if means is None else piece.exog - means[piece.groups]
            return np.linalg.qr(exog * np.sqrt(weights)[:, None], "r"), weights @ piece.exog**2

        rows, squares = self.pieces.reduce(
            factor, lambda one, other: (np.linalg.qr(np.vstack([one[0], other[0]]), "r"), one[1] + other[1])
        )
        triangle, order = linalg.qr(rows / np.sqrt(np.maximum(squares, 1e-300)), mode="r", pivoting=True)
        free = np.isin(np.arange(len(order)), order[np.flatnonzero(np.abs(triangle.diagonal()) > 1e-12)])
        return np.append(np.tile(free, len(first.coefficients)), np.ones(self.dense - first.coefficients.size, bool))

    def but_nuisance(self, vector: np.ndarray) -> np.ndarray:
        return np.delete(vector, np.s_[self.first.coefficients.size : self.dense])

    def at_edge(self, step: Step) -> bool:
        """Whether only nuisance parameters still move, and for no gain, as alpha does on its way to 0."""
        if step.predicted * max(self.unit, 1000) > _EDGE_GAIN or np.abs(step.move).max(initial=0) < 0.5:
            return False
        return bool(np.abs(self.but_nuisance(step.move)).max(initial=0) < _SETTLED)

    def largest_change(self, x: np.ndarray, move: np.ndarray) -> float:
        """Of any linear predictor that counts, relative to its size if that is above 1."""
        return self.pieces.reduce(partial(_largest_change, self.place(x), self.place(move)), max)


def _largest_change(place: Place, move: Place, piece: Piece) -> float:
    eta, weights = place.read(piece)
    change = np.abs(move.linear(piece)) / np.maximum(np.abs(eta), 1.0)
    return float(np.max(change, where=weights[:, None] > 0, initial=0.0))


def _levelled(place: Place, found: Expansion) -> tuple[Place, Expansion]:
    """Move the size of each baseline hazard into its group's level, or else into the columns that span a constant."""
    assert isinstance(place.likelihood, Survival)
    likelihood, gains = place.likelihood.levelled(found.totals)
    factors, (events, risks) = np.exp(gains)[:, None], found.totals
    found = replace(found, totals=np.array([events, risks * factors]), at_risk=found.at_risk * factors[..., None])
    if len(place.levels):
        return replace(place, likelihood=likelihood, levels=place.levels + gains[:, None]), found
    root = _inverse_factor(found.hessian, found.hessian.diagonal())
    constant = root @ (likelihood.nuisance[0] @ found.at_risk[0] @ root)
    return replace(place, likelihood=likelihood, coefficients=place.coefficients + gains * constant), found


def _inverse_factor(gram: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """R with R R' near the inverse of ``gram``, whose entries have the rounding errors of a diagonal of ``sizes``."""
    if not gram.size:
        return gram
    scale = np.maximum(sizes, 1e-300) ** -0.5
    scaled = gram * scale * scale[:, None]
    for ridge in (1e-15, 1e-12):
        factor, failed = linalg.lapack.dpotrf(scaled + ridge * np.eye(len(gram)))
        if not failed:
            return scale[:, None] * linalg.lapack.dtrtri(factor)[0]
    values, vectors = np.linalg.eigh(np.nan_to_num(scaled))  # The loss curves downwards in some direction.
    return scale[:, None] * vectors / np.sqrt(np.maximum(np.abs(values), 1e-12))


# What autograd differentiates. The rows' part of the chain rule has been taken in the pass over them.

_gradient = primitive(_Problem.gradient)


@primitive
def _risk(problem: _Problem, x: np.ndarray) -> float:
    return float(problem.at(x).loss) / problem.unit


defvjp(_risk, lambda _, problem, x: lambda factor: factor * _gradient(problem, x), argnums=[1])
defvjp(_gradient, lambda _, problem, x: partial(problem.product, problem.at(x)), argnums=[1])
