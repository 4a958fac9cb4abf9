"""The weights. Each gives a gain F, and the estimate is ``a + F d``, so that ``W = I - F L``.

A prior second moment P for the bias gives ``F = G (S + P)^-1``. See ``evidence`` for the symbols. A new method is a
function from the evidence and the options to a ``Weight``, and a line in ``METHODS``.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from causalstats.exceptions import IdentificationError, listed
from causalstats.fusion import penalised
from causalstats.fusion.adaptive import adapt
from causalstats.fusion.evidence import Evidence
from causalstats.fusion.folds import Folds
from causalstats.fusion.options import Options
from causalstats.solvers.algebra import block_diagonal, diagonal, invert, outer, ratio, times


@dataclass(frozen=True, eq=False)
class Weight:
    """What a method found, with a leading replicate axis.

    Attributes
    ----------
    shift : (k,) the estimate less the experiment's
    gain, pull : (k, q) F, and (k, k) I - W
    covariance : (k, k)
    bias : (q,) in the coordinates of the difference
    df : the degrees of freedom of ``covariance``, if the method is a plain regression
    kinds, between : what the adaptive weight learned; see ``Adapted``
    tuning : for each source, the penalty and its path, in the caller's units
    """

    shift: np.ndarray
    gain: np.ndarray
    pull: np.ndarray
    covariance: np.ndarray
    bias: np.ndarray
    df: float | None = None
    kinds: np.ndarray | None = None
    between: np.ndarray | None = None
    tuning: tuple[tuple[np.ndarray, np.ndarray | None], ...] = ()


@dataclass(frozen=True)
class Method:
    """A way to find the weight.

    Attributes
    ----------
    options, required : the options that are its own, and the one without which it cannot run
    posterior : whether its covariance includes the expected bias; if not, it is the sampling covariance
    steady : whether it always sees steadied covariances; the others do where a sandwich is singular
    """

    find: Callable[[Evidence, Options], Weight]
    options: tuple[str, ...] = ()
    required: str | None = None
    posterior: bool = False
    steady: bool = False

    def sees(self, evidence: Evidence) -> Evidence:
        """The evidence as the method weighs it."""
        singular = any(own.support < own.coefficients.shape[1] for own in (evidence.experiment, *evidence.sources))
        return evidence.steadied() if self.steady or singular else evidence

    def __call__(self, evidence: Evidence, options: Options) -> Weight:
        seen = self.sees(evidence)
        weight = self.find(seen, options)
        if seen is evidence or weight.df is not None:
            return weight
        return replace(weight, covariance=covariance_under(evidence, weight, seen))


def covariance_under(evidence: Evidence, weight: Weight, assumed: Evidence) -> np.ndarray:
    """The weight's covariance, with the sampling error that ``evidence`` gives in place of what it ``assumed``."""
    true, believed = (own.sampling_covariance(weight.gain, weight.pull) for own in (evidence, assumed))
    return weight.covariance + true - believed


def _adaptive(evidence: Evidence, options: Options) -> Weight:
    comparison, unconfounded = evidence.comparison, options.bounds_of(evidence.columns)[1] == 0
    posterior, movable = adapt(evidence, unconfounded, options.treatment), _movable(evidence, options)
    learned = comparison.cross @ (posterior.precision - posterior.spread) @ comparison.cross.mT
    if options.borrow is not None:  # What may not move keeps the experiment's sampling error.
        learned = movable @ learned + learned @ movable.mT - movable @ learned @ movable.mT
    gain = movable @ comparison.cross @ posterior.precision
    bias = comparison.difference - times(comparison.variance, times(posterior.precision, comparison.difference))
    return Weight(
        times(gain, comparison.difference),
        gain,
        gain @ evidence.link,
        comparison.covariance - learned,
        np.where(unconfounded, 0.0, bias),
        kinds=posterior.kinds,
        between=posterior.between,
    )


def _penalised(evidence: Evidence, options: Options, lasso: bool) -> Weight:
    """Each source's bias is the ridge or lasso regression of its residuals in the experiment."""
    scale, estimate, folds = evidence.basis.scale[-1], evidence.experiment.coefficients, _folds(evidence, options)
    unit, biases, tuning = scale if lasso else 1.0, [], []
    for source in evidence.sources:
        bounds = np.sort(options.bounds_of(source.columns)[:, None] / diagonal(source.units), axis=0)
        slopes = (np.arange(len(source.columns)) != source.intercept) | (len(source.columns) == 1)
        at = np.flatnonzero(slopes | np.isfinite(bounds[:, 0]).any(axis=0))
        problem = penalised.Problem(
            folds, estimate, source.link[:, at], source.coefficients[:, at], bounds[..., at], lasso
        )
        solution = penalised.solve(
            problem, None if options.penalty is None else options.penalty / unit, options.reported
        )
        biases.append(source.coefficients - times(source.link, solution.coefficients - estimate))
        biases[-1][:, at] = solution.bias
        tuning.append(_in_units(solution, unit, scale))
    return replace(_from_bias(evidence, options, np.concatenate(biases, axis=1)), tuning=tuple(tuning))


def _plugin(evidence: Evidence, options: Options) -> Weight:
    if options.bounds:
        return replace(_penalised(evidence, replace(options, penalty=0.0), lasso=False), tuning=())
    return _from_bias(evidence, options, evidence.comparison.difference)


def _oracle(evidence: Evidence, options: Options) -> Weight:
    assert options.delta is not None
    given = np.concatenate([own[source.columns] for own, source in zip(options.delta, evidence.sources, strict=True)])
    return _from_bias(evidence, options, times(np.linalg.inv(evidence.units), given), known=True)


def _rosenman(evidence: Evidence, options: Options) -> Weight:
    link = evidence.units @ evidence.link
    noise = diagonal(link @ evidence.experiment.covariance @ link.mT).sum(axis=1)
    distance = (times(evidence.units, evidence.comparison.difference) ** 2).sum(axis=1)
    share = ratio(noise, np.maximum(distance, noise))
    return _from_gain(evidence, options, share[:, None, None] * evidence.face_value)


def _pooled(evidence: Evidence, options: Options) -> Weight:
    """One regression on all rows. The gain gives the same estimate for least squares, and nearly so otherwise."""
    shared, breads = evidence.experiment.bread @ evidence.link.mT, [source.bread for source in evidence.sources]
    weight = _from_gain(evidence, options, shared @ invert(evidence.link @ shared + block_diagonal(breads)))
    if evidence.pooled is None or not options.pools:
        return weight
    fit = evidence.pooled()
    return replace(
        weight, shift=fit.coefficients - evidence.experiment.coefficients, covariance=fit.covariance, df=fit.df
    )


def _interventional(evidence: Evidence, options: Options) -> Weight:
    return _from_gain(evidence, options, np.zeros_like(evidence.link.mT))


def _observational(evidence: Evidence, options: Options) -> Weight:
    estimated = {*evidence.columns.tolist(), *options.ignore}
    if lacking := [evidence.names[at] for at in evidence.basis.kept if at not in estimated]:
        raise IdentificationError(
            f"The observational sample alone cannot estimate {listed(lacking)}. Use a method that combines the "
            "sources; its results.observational has what this sample does estimate."
        )
    return _from_gain(evidence, options, evidence.face_value)


def _interventional_ridge(evidence: Evidence, options: Options) -> Weight:
    """``(X'X + penalty I)^-1 X'y`` in the caller's units, with the intercept left free."""
    basis, estimate, alone = evidence.basis, evidence.experiment.coefficients, _interventional(evidence, options)
    slopes, scale = np.flatnonzero(np.arange(len(basis.kept)) != basis.intercept), basis.scale[-1]
    if not slopes.size:
        return alone
    link, folds = np.tile(basis.matrix[basis.kept[slopes]], (len(estimate), 1, 1)), _folds(evidence, options)
    tuning: tuple[np.ndarray, np.ndarray | None] = np.full(len(estimate), options.penalty), None
    if options.penalty is None:
        bounds = np.array([-np.inf, np.inf])[:, None, None] + np.zeros(link.shape[:2])
        problem = penalised.Problem(folds, estimate, link, -times(link, estimate), bounds, False, False)
        tuning = _in_units(penalised.solve(problem, None, False), folds.weights.sum(axis=1) * scale**2, scale)
    prior = (tuning[0] / scale**2)[:, None, None] * (link.mT @ link)
    pull = _movable(evidence, options) @ invert(folds.grams.sum(axis=1)[:, :-1, :-1] + prior) @ prior
    covariance = evidence.sampling_covariance(alone.gain, pull)
    return replace(alone, shift=-times(pull, estimate), pull=pull, covariance=covariance, tuning=(tuning,))


def _custom(evidence: Evidence, options: Options) -> Weight:
    assert options.weight_matrix is not None
    kept = evidence.basis.kept
    matrix = evidence.basis.matrix[kept]
    pull = np.linalg.solve(matrix, (np.eye(len(kept)) - options.weight_matrix[np.ix_(kept, kept)]) @ matrix)
    return _from_gain(evidence, options, pull @ evidence.face_value)


_TUNING, _CONSTRAINTS = ("penalty", "folds"), ("epsilon", "unconfounded", "bias_bounds")
METHODS = {
    "adaptive": Method(_adaptive, ("unconfounded", "trim"), posterior=True, steady=True),
    "ridge": Method(partial(_penalised, lasso=False), _TUNING + _CONSTRAINTS),
    "lasso": Method(partial(_penalised, lasso=True), _TUNING + _CONSTRAINTS),
    "plugin": Method(_plugin, _CONSTRAINTS),
    "rosenman": Method(_rosenman),
    "pooled": Method(_pooled),
    "interventional": Method(_interventional),
    "observational": Method(_observational),
    "interventional_ridge": Method(_interventional_ridge, _TUNING),
    "oracle": Method(_oracle, ("delta",), required="delta"),
    "custom": Method(_custom, ("weight_matrix",), required="weight_matrix"),
}


def _from_bias(evidence: Evidence, options: Options, bias: np.ndarray, known: bool = False) -> Weight:
    """The paper's weight, ``P = bias bias' + epsilon I``, by Sherman and Morrison: the bias may dwarf the noise.

    Of the estimated biases of several sources, half is taken to be shared and half to be each one's own.
    """
    comparison, precision, directions = evidence.comparison, evidence.comparison.precision, [bias]
    if options.epsilon:
        inverse_units = np.linalg.inv(evidence.units)
        precision = invert(comparison.variance + options.epsilon * inverse_units @ inverse_units.mT)
    if len(evidence.sources) > 1 and not known:
        every = np.arange(bias.shape[1])
        directions = [bias * np.isin(every, every[span]) / np.sqrt(2) for span in (*evidence.spans, slice(None))]
    for direction in directions:
        score = times(precision, direction)
        precision = precision - outer(score) / (1 + (score * direction).sum(axis=1))[:, None, None]
    return replace(_from_gain(evidence, options, comparison.cross @ precision), bias=bias)


def _from_gain(evidence: Evidence, options: Options, gain: np.ndarray) -> Weight:
    difference, gain = evidence.comparison.difference, _movable(evidence, options) @ gain
    pull = gain @ evidence.link
    return Weight(times(gain, difference), gain, pull, evidence.sampling_covariance(gain, pull), difference)


def _movable(evidence: Evidence, options: Options) -> np.ndarray:
    """(replicates, k, k): projects a change in the coefficients on those that may borrow.

    An intercept that may not borrow still follows the slopes, so that the experiment's mean stays fitted.
    """
    kept, intercept, bread = evidence.basis.kept, evidence.basis.intercept, evidence.experiment.bread
    if options.borrow is None:
        return np.eye(len(kept))[None]
    allowed = np.isin(kept, options.borrow)
    projection = np.tile(np.diag(allowed.astype(float)), (len(bread), 1, 1))
    if intercept is not None:
        row = invert(bread)[:, intercept]
        projection[:, intercept] = row / row[:, [intercept]] * (allowed[intercept] - allowed.astype(float))
        projection[:, intercept, intercept] = allowed[intercept]
    return projection


def _folds(evidence: Evidence, options: Options) -> Folds:
    """The experiment's loss: in folds if there is a penalty to choose, and rows to choose it by."""
    experiment = evidence.experiment
    if evidence.folds is None:
        return Folds.whole(experiment.coefficients, invert(experiment.covariance), 1.0)
    if options.penalty is None:
        return evidence.folds()
    return Folds.whole(experiment.coefficients, invert(experiment.bread), experiment.rows)


def _in_units(
    solution: penalised.Solution, unit: float | np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray | None]:
    if solution.path is None:
        return solution.penalty * unit, None
    path = solution.path * scale**2
    path[..., 0] = solution.path[..., 0] * np.reshape(unit, (-1, 1))
    return solution.penalty * unit, path
