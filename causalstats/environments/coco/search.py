"""The search for the set of terms that CoCo trusts.

Spurious terms stand in for each other, so that none stands out while all are in the regression, and the rule can come
to rest at several sets. It is therefore followed from several starts, and the sets are compared.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from causalstats.environments.coco.corrections import corrected
from causalstats.environments.coco.evidence import Corrections
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.coco.selection import Rule, Selection
from causalstats.environments.coco.sets import Steadiness, every_subset, steadiness
from causalstats.environments.coco.units import by_group
from causalstats.environments.task import Task

WINDOW = 14
"""The terms whose subsets are all scored, by default."""

_PRICE_OF_LEAVING = 0.5  # Among sets that are about as steady, the one with more of the predictive terms is preferred.
_PRICE_OF_CHANGE = 40.0  # In deviance, on the root of the odds that a set's regression is not steady.


def select(task: Task, scatter: Scatter, sparse: bool, window: int = WINDOW) -> tuple[Rule, Selection]:
    """Search on cross-products; then read the rows for each term that is under suspicion."""
    if (groups := by_group(task.design)) is not None:
        task, scatter = replace(task, design=groups), Scatter.of(groups)
    rule = Rule(task.terms, scatter, Corrections.none(len(task.terms)))
    if not len(task.terms):
        return rule, rule.conclude(np.zeros((1, 0), dtype=bool))
    rule, trusted = _confirmed(task, rule, _steadiest(rule, window))
    if sparse:
        rule = replace(rule, sparse=True)
        rule, trusted = _confirmed(task, rule, _sparsest(rule, trusted, window))
    return rule, rule.conclude(trusted)


def _steadiest(rule: Rule, window: int) -> np.ndarray:
    """From all terms, from none and from the best subsets; then from the winner less all that unsettles the outcome."""
    terms, everything = rule.terms, np.ones((1, len(rule.terms)), dtype=bool)
    if len(rule.few_sets) and ((rests := rule.settle(rule.few_sets)[0]) == rests[0]).all():
        return rests[:1]
    evidence = rule.weigh(everything)
    steady = steadiness(terms, rule.scatter, everything[0]).cost < _PRICE_OF_LEAVING
    if steady and (rule.objection(evidence, everything) <= 0).all():
        return everything

    def costs(sets: np.ndarray) -> np.ndarray:
        left = np.count_nonzero(~sets & (rule.weigh(sets).gain > terms.prices), axis=1)
        return np.array([steadiness(terms, rule.scatter, own).cost for own in sets]) + _PRICE_OF_LEAVING * left

    starts = np.concatenate([everything, ~everything, _best_subsets(rule, evidence.gain[0], window)])
    best = _least(rule.settle(np.unique(starts, axis=0))[0], costs)
    later = rule.weigh(best)
    others = [best & ~terms.with_higher(later.outcome > 0)]
    if len(terms) > window:
        others.append(_best_subsets(rule, np.maximum(evidence.gain[0], later.gain[0]), window))
    fresh = np.concatenate(others)
    fresh = fresh[~(fresh[:, None] == np.concatenate([starts, best])).all(axis=2).any(axis=1)]
    return _least(np.concatenate([best, rule.settle(fresh)[0]]), costs)


def _sparsest(rule: Rule, trusted: np.ndarray, window: int) -> np.ndarray:
    """The most predictive of the sets at which the sparse rule rests, after the charges."""
    terms, gain = rule.terms, rule.weigh(trusted).gain

    def costs(sets: np.ndarray) -> np.ndarray:
        return np.array([_charged(steadiness(terms, rule.scatter, own)) for own in sets]) + sets @ terms.prices

    strong = terms.with_lower(trusted & (gain > terms.prices / 2))
    starts = np.concatenate([strong, strong & False, _best_subsets(rule, gain[0], window)])
    return _least(rule.settle(np.unique(starts, axis=0))[0], costs)


def _best_subsets(rule: Rule, gain: np.ndarray, window: int) -> np.ndarray:
    """Among the subsets of the terms that gain most, the most predictive under a light and under a heavy charge."""
    terms = rule.terms
    sets, found = every_subset(terms, rule.scatter, np.argsort(-gain)[:window], np.zeros(len(terms), dtype=bool))
    best = {np.argmin(_charged(found, weight) + sets @ terms.prices) for weight in (1, 10, 100)}
    return sets[sorted(best) if window else []]


def _charged(found: Steadiness, weight: float = 1.0) -> np.ndarray:
    return found.deviance + weight * _PRICE_OF_CHANGE * np.expm1(found.cost / 2)


def _least(sets: np.ndarray, costs: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Of equally good sets, the largest."""
    sets = np.unique(sets, axis=0)
    return sets if len(sets) == 1 else sets[np.lexsort((-sets.sum(axis=1), costs(sets)))[:1]]


def _confirmed(task: Task, rule: Rule, trusted: np.ndarray) -> tuple[Rule, np.ndarray]:
    """Measure the terms that are out, given those that are in, and settle again, until a set comes back.

    For least squares the corrections hardly depend on the set, so each term is measured once.
    """
    seen, measured = set(), np.zeros(len(task.terms), dtype=bool)
    while not trusted.all() and trusted.tobytes() not in seen:
        seen.add(trusted.tobytes())
        evidence = rule.weigh(trusted)
        suspects = (~trusted & ~rule.weak(evidence))[0] & ~measured
        measured |= suspects & task.design.likelihood.least_squares
        if not suspects.any():
            break
        corrections = corrected(task, rule.scatter, trusted[0], suspects, rule.corrections)
        rule = replace(rule, corrections=corrections)
        trusted = rule.settle(trusted)[0]
    return rule, trusted
