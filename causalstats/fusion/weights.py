"""The weights. Each gives a gain F, and the estimate is ``a + F d``, so that ``W = I - F L``.

A prior second moment P for the bias gives ``F = G (S + P)^-1``. See ``evidence`` for the symbols.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from causalstats.data import Basis
from causalstats.exceptions import IdentificationError, OptionError, listed
from causalstats.fusion import penalised
from causalstats.fusion.adaptive import adapt
from causalstats.fusion.algebra import diagonal, invert, outer, ratio, times
from causalstats.fusion.evidence import Contrast, Evidence, Pair
from causalstats.fusion.folds import Folds
from causalstats.fusion.options import Options


@dataclass(frozen=True, eq=False)
class Setting:
    """What a weight may use. ``folds`` is called only by those that need the experiment's loss.

    ``evidence`` may rest on steadied covariances. ``plain`` has the user's own, from which errors are reported.
    """

    pair: Pair
    evidence: Evidence
    plain: Contrast
    basis: Basis
    names: tuple[str, ...]
    options: Options
    folds: Callable[[], Folds]
    reported: bool

    @classmethod
    def of(
        cls,
        pair: Pair,
        basis: Basis,
        names: tuple[str, ...],
        options: Options,
        folds: Callable[[], Folds],
        reported: bool,
    ) -> "Setting":
        if set(pair.columns.tolist()) <= set(options.ignore):
            raise OptionError("ignore= leaves no observational coefficient; use method='interventional' for that.")
        singular = any(own.support < own.coefficients.shape[1] for own in (pair.experiment, pair.observational))
        evidence = Evidence.of(pair, options.ignore)
        plain = evidence.contrast
        if singular or (options.method == "adaptive" and np.isfinite(pair.experiment.support)):
            evidence = Evidence.of(pair.steadied(), options.ignore)
        return cls(pair, evidence, plain, basis, names, options, folds, reported)

    @property
    def contrast(self) -> Contrast:
        return self.evidence.contrast

    @property
    def movable(self) -> np.ndarray:
        """(k, k): projects a change in the coefficients on those that may borrow.

        An intercept that may not borrow still follows the slopes, so that the experiment's mean stays fitted.
        """
        kept, intercept = self.basis.kept, self.basis.intercept
        if self.options.borrow is None:
            return np.eye(len(kept))[None]
        allowed = np.isin(kept, self.options.borrow)
        projection = np.tile(np.diag(allowed.astype(float)), (len(self.evidence.bread), 1, 1))
        if intercept is not None:
            row = invert(self.evidence.bread)[:, intercept]
            projection[:, intercept] = row / row[:, [intercept]] * (allowed[intercept] - allowed.astype(float))
            projection[:, intercept, intercept] = allowed[intercept]
        return projection


@dataclass(frozen=True, eq=False)
class Weight:
    """What a method found, with a leading replicate axis.

    Attributes
    ----------
    shift : (k,) the estimate less the experiment's
    pull : (k, k) I - W
    covariance : (k, k)
    bias : (q,) in the coordinates of the difference
    details : what only some methods have: "penalty", "path", "kinds", "intercept" and "df"
    """

    shift: np.ndarray
    pull: np.ndarray
    covariance: np.ndarray
    bias: np.ndarray
    details: dict[str, np.ndarray | None] = field(default_factory=dict)


def weigh(setting: Setting) -> Weight:
    return _WEIGHTS[setting.options.method](setting)


def _adaptive(setting: Setting) -> Weight:
    contrast, bounds = setting.contrast, setting.options.bounds_of(setting.evidence.columns)
    posterior = adapt(setting.evidence, bounds[1] == 0)
    score = times(posterior.precision, contrast.difference)
    movable, learned = setting.movable, contrast.cross @ (posterior.precision - posterior.spread) @ contrast.cross.mT
    covariance = contrast.covariance - learned
    if setting.options.borrow is not None:  # What may not move keeps the experiment's sampling error.
        covariance = contrast.covariance - movable @ learned - learned @ movable.mT + movable @ learned @ movable.mT
    gain = movable @ contrast.cross @ posterior.precision
    if setting.plain is not contrast:
        covariance = covariance + setting.plain.covariance_with(gain) - contrast.covariance_with(gain)
    bias = np.where(bounds[1] == 0, 0.0, contrast.difference - times(contrast.variance, score))
    details = {"kinds": posterior.kinds, "intercept": posterior.intercept}
    return Weight(times(gain, contrast.difference), gain @ contrast.link, covariance, bias, details)


def _penalised(setting: Setting) -> Weight:
    """Ridge, lasso, and the plug-in under constraints, which is either with no penalty."""
    contrast, evidence, options = setting.contrast, setting.evidence, setting.options
    if options.method == "plugin" and not options.bounds:
        return _rank_one(setting, contrast.difference)
    bounds = np.sort(options.bounds_of(evidence.columns)[:, None] / diagonal(evidence.units), axis=0)
    at = np.union1d(contrast.slopes, np.flatnonzero(np.isfinite(bounds[:, 0]).any(axis=0)))
    lasso = options.method == "lasso"
    unit = setting.basis.scale[-1] if lasso else 1.0
    penalty = 0.0 if options.method == "plugin" else None if options.penalty is None else options.penalty / unit
    problem = penalised.Problem(
        setting.folds(), contrast.estimate, contrast.link[:, at], contrast.difference[:, at], bounds[..., at], lasso
    )
    solution = penalised.solve(problem, penalty, setting.reported)
    bias = contrast.difference - times(contrast.link, solution.coefficients - contrast.estimate)
    bias[:, at] = solution.bias
    weight = _rank_one(setting, bias)
    return weight if options.method == "plugin" else replace(weight, details=_tuning(setting, solution, unit))


def _oracle(setting: Setting) -> Weight:
    assert setting.options.delta is not None
    units = setting.evidence.units
    return _rank_one(setting, times(np.linalg.inv(units), setting.options.delta[setting.evidence.columns]))


def _rosenman(setting: Setting) -> Weight:
    contrast, units = setting.contrast, setting.evidence.units
    link = units @ contrast.link
    noise = diagonal(link @ contrast.covariance @ link.mT).sum(axis=1)
    distance = (times(units, contrast.difference) ** 2).sum(axis=1)
    return _from_gain(setting, ratio(noise, np.maximum(distance, noise))[:, None, None] * contrast.face_value)


def _pooled(setting: Setting) -> Weight:
    link, evidence = setting.contrast.link, setting.evidence
    shared = evidence.bread @ link.mT
    return _from_gain(setting, shared @ invert(link @ shared + evidence.observational_bread))


def _interventional(setting: Setting) -> Weight:
    return _from_gain(setting, np.zeros_like(setting.contrast.cross))


def _observational(setting: Setting) -> Weight:
    if lacking := [setting.names[at] for at in setting.basis.kept if at not in setting.pair.columns]:
        raise IdentificationError(
            f"The observational sample alone cannot estimate {listed(lacking)}. Use a method that combines the "
            "sources; its results.observational has what this sample does estimate."
        )
    return _from_gain(setting, setting.contrast.face_value)


def _interventional_ridge(setting: Setting) -> Weight:
    """``(X'X + penalty I)^-1 X'y`` in the caller's units, with the intercept left free."""
    basis, contrast, folds = setting.basis, setting.contrast, setting.folds()
    slopes = np.flatnonzero(np.arange(len(basis.kept)) != basis.intercept)
    if not slopes.size:
        return _interventional(setting)
    link = np.tile(basis.matrix[basis.kept[slopes]], (len(contrast.estimate), 1, 1))
    unit = folds.weights.sum(axis=1) * setting.basis.scale[-1] ** 2
    gram, penalty, details = folds.grams.sum(axis=1)[:, :-1, :-1], setting.options.penalty, {}
    if penalty is None:
        bounds = np.array([-np.inf, np.inf])[:, None, None] + np.zeros(link.shape[:2])
        problem = penalised.Problem(
            folds, contrast.estimate, link, -times(link, contrast.estimate), bounds, False, False
        )
        details = _tuning(setting, penalised.solve(problem, None, False), unit)
    chosen = details.setdefault("penalty", np.full(len(gram), penalty))
    assert chosen is not None
    prior = (chosen / setting.basis.scale[-1] ** 2)[:, None, None] * (link.mT @ link)
    pull = setting.movable @ invert(gram + prior) @ prior
    keep = np.eye(len(basis.kept)) - pull
    return Weight(
        -times(pull, contrast.estimate), pull, keep @ setting.plain.covariance @ keep.mT, contrast.difference, details
    )


def _custom(setting: Setting) -> Weight:
    kept, given = setting.basis.kept, setting.options.weight_matrix
    assert given is not None
    matrix = setting.basis.matrix[kept]
    pull = np.linalg.solve(matrix, (np.eye(len(kept)) - given[np.ix_(kept, kept)]) @ matrix)
    return _from_gain(setting, pull @ setting.contrast.face_value)


_WEIGHTS: dict[str, Callable[[Setting], Weight]] = {
    "adaptive": _adaptive,
    "ridge": _penalised,
    "lasso": _penalised,
    "plugin": _penalised,
    "rosenman": _rosenman,
    "pooled": _pooled,
    "interventional": _interventional,
    "observational": _observational,
    "interventional_ridge": _interventional_ridge,
    "oracle": _oracle,
    "custom": _custom,
}


def _rank_one(setting: Setting, bias: np.ndarray) -> Weight:
    """The paper's weight, ``P = bias bias' + epsilon I``, by Sherman and Morrison: the bias may dwarf the noise."""
    contrast, precision = setting.contrast, setting.contrast.precision
    if setting.options.epsilon:
        inverse_units = np.linalg.inv(setting.evidence.units)
        precision = invert(contrast.variance + setting.options.epsilon * inverse_units @ inverse_units.mT)
    score = times(precision, bias)
    precision = precision - outer(score) / (1 + (score * bias).sum(axis=1))[:, None, None]
    return replace(_from_gain(setting, contrast.cross @ precision), bias=bias)


def _from_gain(setting: Setting, gain: np.ndarray) -> Weight:
    contrast, gain = setting.contrast, setting.movable @ gain
    shift, pull = times(gain, contrast.difference), gain @ contrast.link
    return Weight(shift, pull, setting.plain.covariance_with(gain), contrast.difference)


def _tuning(setting: Setting, solution: penalised.Solution, unit: float | np.ndarray) -> dict[str, np.ndarray | None]:
    """The penalty and its path in the caller's units."""
    path = solution.path
    if path is not None:
        path = path * setting.basis.scale[-1] ** 2
        path[..., 0] = solution.path[..., 0] * np.reshape(unit, (-1, 1))  # type: ignore[index]
    return {"penalty": solution.penalty * unit, "path": path}
