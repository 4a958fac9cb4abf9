"""Where a design's loss is least, and how it curves there."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import linalg

from causalstats.data import Design, Rows
from causalstats.data.moments import triangle
from causalstats.exceptions import ConvergenceError, IdentificationError, SeparationError, listed
from causalstats.inference.points import Levels, Point, Profile
from causalstats.likelihoods import Maximum
from causalstats.likelihoods.expansion import Expansion, Place
from causalstats.likelihoods.fitting import maximise_over, step_for
from causalstats.likelihoods.pieces import Piece, Pieces, spans

_SAFE_PIVOT = 1e-4  # Cross-products lose the square of this factor of accuracy; past it, the rows are factored by QR.
_FACTORED_CELLS = 2**15
_PREPARED_CELLS = 2**22
_REMEMBERED = 6


@dataclass(frozen=True, eq=False)
class Optimum:
    """The point, ``root`` and ``bread`` as ``regression_sandwich`` takes them, and Pearson's statistic."""

    point: Point
    root: np.ndarray
    bread: np.ndarray
    pearson: float


def least_squares(
    design: Design,
    columns: np.ndarray,
    weights: np.ndarray,
    coefficients: np.ndarray | None,
    start: np.ndarray | None,
    absorb: bool,
) -> Optimum:
    """From the samples' summaries alone."""
    factor, levels = pooled_factor(design, columns, weights, absorb), None
    sizes = np.sqrt(weights @ np.einsum("sri,sri->si", design.roots, design.roots)[:, columns])
    root = _inverse(design, columns, factor[:-1, :-1], sizes)
    if coefficients is None and start is not None and columns.size:
        # In these coordinates the solver's tolerances mean the same however the columns are correlated,
        # and its first full step is exact.
        unit = float(np.linalg.norm(factor[:, -1])) or 1.0
        start = start @ factor[:-1, :-1].T / unit
        rows = Piece(factor[:, :-1] @ root, factor[:, -1] / unit, np.ones(len(factor)))
        found = maximise_over(design.likelihood, Pieces.of(rows, 0, len(factor)), start, rough=True)
        coefficients = unit * _accepted(design, columns, found).coefficients @ root.T
    elif coefficients is None:
        coefficients = back_substitute(factor)[None, :]
    if absorb:
        totals, own = design.moments.weight, np.append(columns, -1)
        means = design.roots[:, 0, own] / np.sqrt(np.where(totals > 0, totals, 1.0))[:, None]
        values, information = means[:, -1:] - means[:, :-1] @ coefficients.T, (totals * weights)[:, None, None]
        levels = Levels(values, information, means[:, None, :-1], np.zeros(len(totals), dtype=bool))
    point = Point(columns, coefficients, sample_weights=_unless_ones(weights), levels=levels)
    return Optimum(point, root, np.eye(len(root)), factor[-1, -1] ** 2)


def maximum_likelihood(
    design: Design,
    columns: np.ndarray,
    weights: np.ndarray,
    start: np.ndarray | None,
    absorb: bool,
    expected: bool,
) -> Optimum:
    """From the rows, by the Newton solver. ``expected`` asks for the curvature of the nonrobust covariance."""
    found = _accepted(design, columns, maximum_of(design, columns, weights, start, absorb))
    pieces = partial(pieces_of, design, columns, weights, absorb)
    place, expansion, size, levels = found.place, found.expansion, found.coefficients.size, None
    if expected and (scoring := found.likelihood.expected) is not found.likelihood:
        place = replace(place, likelihood=scoring)
        expansion = Expansion.at(pieces(), place)
    if absorb:
        bounded = found.bounded & (weights * design.samples.counts > 0)
        levels = Levels.of(found.levels, expansion.information, expansion.cross[..., :size], bounded)
    root, hessian = _curvature_root(design, columns, pieces, place, expansion, levels)
    profile = expansion.risk_sets(found.likelihood) or Profile.of(found.likelihood, expansion, levels, size)
    if profile is not None:
        hessian = hessian - root.T @ profile.explained @ root
    if np.linalg.eigvalsh(hessian).min(initial=1.0) <= 1e-12:
        raise IdentificationError(
            f"The loss of family={found.likelihood.name!r} does not curve upwards at the estimate."
        )
    point = Point(
        columns,
        found.coefficients,
        sample_weights=_unless_ones(weights),
        levels=levels,
        likelihood=found.likelihood,
        profile=profile,
    )
    return Optimum(point, root, np.linalg.inv(hessian), float(expansion.pearson))


def maximum_of(
    design: Design,
    columns: np.ndarray,
    weights: np.ndarray | None,
    start: np.ndarray | None,
    absorb: bool,
    rough: bool = False,
) -> Maximum:
    """The solver's answer, whatever its status. The design keeps the last few, since fits often repeat one."""
    weights, known = np.ones(len(design.samples)) if weights is None else weights, design.maxima
    if (found := known.get(key := (columns.tobytes(), weights.tobytes(), absorb))) is None:
        found = maximise_over(design.likelihood, pieces_of(design, columns, weights, absorb), start, rough=rough)
        if rough:
            return found
    known[key] = known.pop(key, found)
    for old in list(known)[:-_REMEMBERED]:
        known.pop(old, None)
    return found


def pieces_of(design: Design, columns: np.ndarray, sample_weights: np.ndarray, absorb: bool) -> Pieces:
    """Some standardised columns of the samples that have weight. Few rows are prepared once, and many at each pass."""
    basis, likelihood, count = design.basis, design.likelihood, absorb * len(design.samples)
    step, size = step_for(likelihood, len(columns), count), int(design.samples.counts[sample_weights > 0].sum())

    def prepared(rows: Rows) -> Piece:
        weights = rows.weights_at()
        if (sample_weights != 1).any():
            if not (used := sample_weights.take(rows.sample) > 0).all():
                rows = rows.take(np.flatnonzero(used) if used.any() else slice(0))
            weights = rows.weights_at() * sample_weights.take(rows.sample)
        exog, groups = basis.standardise(rows, columns=columns), rows.sample.astype(np.intp) if absorb else None
        return Piece(exog, rows.outcome(likelihood), weights, rows.offset, groups)

    def every(nth: int) -> Piece:
        return Piece.stack(design.reduce(lambda rows: [prepared(rows.take(slice(None, None, nth)))], operator.add))

    def one_pass(summarise: Callable[[Piece], Any], merge: Callable[[Any, Any], Any]) -> Any:
        def of_part(rows: Rows) -> Any:
            return reduce(merge, (summarise(prepared(rows.take(span))) for span in spans(len(rows), step)))

        return design.reduce(of_part, merge)

    if design.in_memory:
        size = min(size, sum(map(len, design.parts)))
        if size * len(columns) <= _PREPARED_CELLS:
            whole = [prepared(rows) for rows in design.parts]
            return Pieces.of(whole[0] if len(whole) == 1 else Piece.stack(whole), count, step)
    return Pieces(one_pass, every, size, len(columns), count)


def _accepted(design: Design, columns: np.ndarray, found: Maximum) -> Maximum:
    """Raise unless the solver found a finite optimum."""
    if found.status == "separated" and columns.size:
        blame = np.abs(found.runaway).max(axis=0) * np.where(columns == design.basis.intercept, 1e-9, 1.0)
        raise SeparationError(
            f"Perfect separation: {_names(design, columns[blame >= 0.2 * blame.max()])} predict(s) the outcome "
            f"{design.layout.outcome!r} exactly in some or all rows, so no finite estimate exists. Drop the column, or "
            "merge the rare levels."
        )
    if not found.converged and found.likelihood.leaves_range:
        raise ConvergenceError(
            f"With the {found.likelihood.link_name} link, the best fit has means at or past the edge of what a "
            f"{found.likelihood.name} outcome allows. Use the family's usual link, or, with cov_type='HC1', "
            "family='poisson' for ratios and family='gaussian' for differences."
        )
    if not found.converged:
        raise ConvergenceError("The Newton solver did not converge; check for extreme covariates or outcomes.")
    return found


def _curvature_root(
    design: Design,
    columns: np.ndarray,
    pieces: Callable[[], Pieces],
    place: Place,
    expansion: Expansion,
    levels: Levels | None,
) -> tuple[np.ndarray, np.ndarray]:
    """R for which ``R @ R.T`` inverts the Hessian of the rows that curve upwards, and R' H R for that of all rows."""
    size, outputs = place.coefficients.size, len(place.coefficients)
    gram = expansion.hessian[:size, :size]
    sizes, downward = np.sqrt(np.abs(gram.diagonal())), np.zeros((0, size))
    if levels is not None:
        gram = gram - np.tensordot(levels.centres, expansion.cross[..., :size], ((0, 1), (0, 1)))
    factor, failed = linalg.lapack.dpotrf(gram) if size else (gram, 0)
    if size and outputs == 1 and (failed or expansion.downward or (factor.diagonal() <= _SAFE_PIVOT * sizes).any()):
        factor, downward = pieces().reduce(
            partial(_factors, place, levels),
            lambda *both: [triangle(np.vstack(own)) for own in zip(*both, strict=True)],
        )
    elif failed:
        factor[failed - 1, failed - 1] = 0.0
    root = _inverse(design, np.tile(columns, outputs), factor, sizes)
    return root, np.eye(size) - (downward @ root).T @ (downward @ root)


def _factors(place: Place, levels: Levels | None, piece: Piece) -> list[np.ndarray]:
    """The triangular factors of the Hessians of the rows that curve upwards, and of the others."""
    eta, weights = place.read(piece)
    curvature = place.likelihood.derivatives(eta, piece.y)[2][:, 0] * weights[:, None]
    exog = piece.exog if levels is None else piece.exog - levels.centres[piece.groups, 0]
    return [triangle((exog * np.sqrt(np.abs(curvature)))[own[:, 0]]) for own in (curvature > 0, curvature < 0)]


def _inverse(design: Design, columns: np.ndarray, factor: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The inverse of the triangular factor of columns that had these lengths before any was centred."""
    if (flat := ~(np.abs(factor.diagonal()) > 1e-13 * lengths)).any():
        raise IdentificationError(
            f"The rows hold no information on {_names(design, columns[flat][:1])} beyond that on the other columns. "
            "Drop it, or add rows in which it and the outcome vary."
        )
    return linalg.lapack.dtrtri(factor)[0] if factor.size else factor


def _names(design: Design, columns: np.ndarray) -> str:
    return listed(design.layout.names[at] for at in design.basis.kept[columns])


def _unless_ones(weights: np.ndarray) -> np.ndarray | None:
    return None if (weights == 1).all() else weights


def pooled_factor(design: Design, columns: np.ndarray, sample_weights: np.ndarray, within: bool = False) -> np.ndarray:
    """The triangular factor of the weighted ``[columns, outcome]`` over all samples, or about each sample's means."""
    at, roots = np.append(columns, -1), design.roots[:, int(within) :]
    sample, row = np.nonzero(roots.any(axis=2))  # A sample with fewer rows than columns fills only some.
    factor, scale = np.zeros((0, len(at))), np.sqrt(sample_weights)[:, None]
    for own in spans(len(row), max(_FACTORED_CELLS // len(at), 16 * len(at))):
        factor = triangle(np.vstack([factor, roots[sample[own], row[own]][:, at] * scale[sample[own]]]))
    return factor


def back_substitute(factor: np.ndarray) -> np.ndarray:
    """The least-squares coefficients of a triangular factor's last column on its others."""
    if len(factor) == 1:
        return np.zeros(0)
    return linalg.solve_triangular(factor[:-1, :-1], factor[:-1, -1], check_finite=False)
