"""Sets of inputs that are worth a network fit, found with least-squares stand-ins for the network.

A stand-in regresses the outcome on simple functions of the inputs. It needs one Gram matrix for each environment,
so thousands of sets cost less than one network. It only proposes; networks decide.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from causalstats.data import Rows
from causalstats.networks.preparation import Environments

Terms = frozenset[int]

_PRICES = (0, 5, 15, 50, 200)  # Of disagreement between the environments, in log risk.
_MOST_FOR_PRODUCTS = 16
_MOST_FOR_SWEEPS = 32
_MOST_ENVIRONMENTS = 20
_CUTS = 2
_SHORTLISTED = 30


def propose(environments: Environments, classes: int, term_of: np.ndarray, fixed: Terms) -> list[Terms]:
    """Promising sets of terms, each containing ``fixed``. ``term_of`` numbers each input's term, or holds -1."""
    found = _best_sets(environments, classes, term_of, fixed, curved=False)
    found += _best_sets(environments, classes, term_of, fixed, curved=True)
    proposed = np.where(np.isin(term_of, list(frozenset().union(*found))), term_of, -1)
    if np.count_nonzero(proposed >= 0) <= _MOST_FOR_PRODUCTS < np.count_nonzero(term_of >= 0):
        found += _best_sets(environments, classes, proposed, fixed, curved=True)
    # A cause may move far, but seldom changes its slope on the outcome as much as an effect of the outcome does.
    steady = [_steady_sets(shifts(environments, classes, term_of, levels), fixed) for levels in (True, False)]
    return list(dict.fromkeys([*reversed(found), *steady[0], *steady[1]]))


def shortlist(rows: Rows, classes: int, term_of: np.ndarray, fixed: Terms) -> np.ndarray:
    """``term_of`` with -1 for all but the fixed terms and those whose value or size best tracks the outcome."""
    return np.where(np.isin(term_of, [*fixed, *strongest(rows, classes, term_of)[:_SHORTLISTED]]), term_of, -1)


def strongest(rows: Rows, classes: int, term_of: np.ndarray) -> list[int]:
    """The terms, from the one whose value or size best tracks the outcome."""
    outcome = rows.endog[:, None] == np.arange(classes) if classes else rows.endog[:, None]
    weights = rows.weights_at()
    centred = (outcome - np.average(outcome, axis=0, weights=weights)) * weights[:, None]
    strength = np.max(
        [np.linalg.norm(centred.T @ x, axis=0) / (x.std(axis=0) + 1e-6) for x in (rows.exog, np.abs(rows.exog))], axis=0
    )
    return [term for term in dict.fromkeys(term_of[np.argsort(-strength)].tolist()) if term >= 0]


def shifts(environments: Environments, classes: int, term_of: np.ndarray, levels: bool = True) -> dict[int, float]:
    """How far each term's own regression on the outcome differs between environments, but at least what chance gives.

    It is the log of the ratio of residual sums of squares, from one regression and from one for each environment.
    Without ``levels``, only the slopes count.
    """

    def squares(groups: list[Environments]) -> np.ndarray:
        rows = Rows.stack([own for group in groups for own in group])
        root = np.sqrt(rows.weights_at())[:, None]
        outcome = root * (rows.endog[:, None] == np.arange(classes) if classes else np.vander(rows.endog, 2))
        if not levels:
            number = np.repeat(np.arange(len(groups)), [sum(map(len, group)) for group in groups])
            outcome = np.hstack([outcome, root * np.eye(len(groups))[number]])
        inputs = root * rows.exog.astype(float)
        return ((inputs - outcome @ np.linalg.lstsq(outcome, inputs)[0]) ** 2).sum(axis=0) + 1e-9

    groups, count = _groups(environments), sum(map(len, environments))
    ratios = np.log(squares(groups) / sum(squares([group]) for group in groups))
    by_chance = 2 * len(groups) * max(classes, 2) / count
    return {term: max(ratios[term_of == term].max(), by_chance) for term in set(term_of[term_of >= 0].tolist())}


def _steady_sets(shift_of: dict[int, float], fixed: Terms) -> list[Terms]:
    """The terms that shift least, cut at the widest gaps.

    These sets leave out several spurious terms at once, which may each stand in for the others in a local search.
    """
    order = sorted(shift_of.keys() - fixed, key=shift_of.__getitem__)
    gaps = np.diff(np.log([shift_of[term] for term in order]))
    return [fixed.union(order[: at + 1]) for at in np.argsort(-gaps)[:_CUTS] if gaps[at] > np.log(2)]


def _best_sets(
    environments: Environments, classes: int, term_of: np.ndarray, fixed: Terms, curved: bool
) -> list[Terms]:
    """One stand-in's best set at each price of disagreement."""
    width, every = int(np.sum(term_of >= 0)), frozenset(term_of[term_of >= 0].tolist())
    measure = _stand_in(environments, classes, term_of, curved, curved and width <= _MOST_FOR_PRODUCTS)

    def score(price: float, terms: Terms) -> float:
        log_risk, disagreement = measure(terms)
        return log_risk + price * disagreement if terms else np.inf

    starts = [fixed]
    if width <= _MOST_FOR_SWEEPS:
        starts = [
            terms for price in (_PRICES[1], _PRICES[-1]) for terms in _sweeps(partial(score, price), fixed, every)
        ]
    found: list[Terms] = []
    for price in _PRICES:
        own = partial(score, price)
        found.append(_descend(own, min(starts + found, key=own), every - fixed))
    return found


def _stand_in(
    environments: Environments, classes: int, term_of: np.ndarray, curved: bool, products: bool
) -> Callable[[Terms], tuple[float, float]]:
    """A set's log pooled risk, and how much lower it is when each environment has its own coefficients."""
    inputs = np.flatnonzero(term_of >= 0)
    left, right = (inputs[side] for side in np.triu_indices(len(inputs) if products else 0))
    singles = np.tile(term_of[inputs], 3 if curved else 1)
    owners = np.array([[-1, *singles, *term_of[left]], [-1, *singles, *term_of[right]]])

    def gram(rows: Rows) -> np.ndarray:
        x = rows.exog.astype(float)
        curves = [np.abs(x[:, inputs]), np.clip(x[:, inputs], -1, 1)] if curved else []
        outcome = rows.endog[:, None] == np.arange(classes) if classes else rows.endog
        table = np.column_stack([np.ones(len(x)), x[:, inputs], *curves, x[:, left] * x[:, right], outcome])
        return table.T @ (table * rows.weights_at()[:, None])

    groups = [gram(Rows.stack(group)) for group in _groups(environments)]
    grams, width, count = np.array([*groups, sum(groups)]), owners.shape[1], sum(map(len, environments))
    totals = np.trace(grams[:, width:, width:], axis1=1, axis2=2)

    @cache
    def measure(terms: Terms) -> tuple[float, float]:
        member = np.zeros(term_of.max() + 2, dtype=bool)
        member[[-1, *terms]] = True
        kept = np.flatnonzero(member[owners].all(axis=0))
        cross = grams[:, kept, width:]
        slopes = np.linalg.solve(grams[:, kept[:, None], kept] + 0.01 * np.eye(len(kept)), cross)
        squares = np.maximum(totals - (cross * slopes).sum(axis=(1, 2)), 1e-12 * totals[-1])
        # Each feature lowers both by chance. Only part of that is given back, so that idle terms stay out.
        size = len(kept) / count
        by_chance = max(len(groups) - 1 - len(groups) ** 0.5, 0) * size
        return np.log(squares[-1]) + 3 * size, np.log(squares[-1] / squares[:-1].sum()) - by_chance

    return measure


def _groups(environments: Environments) -> list[Environments]:
    """Many environments are merged with their neighbours in order of appearance, to have rows for a regression."""
    size = -(-len(environments) // _MOST_ENVIRONMENTS)
    return [environments[at : at + size] for at in range(0, len(environments), size)]


def _sweeps(score: Callable[[Terms], float], fixed: Terms, every: Terms) -> list[Terms]:
    """Every set on the greedy way down from all terms, and on the way up from the fixed ones."""
    seen = []
    for terms, end in ((every, fixed), (fixed, every)):
        seen.append(terms)
        while terms != end:
            terms = min((terms ^ {term} for term in sorted(terms ^ end)), key=score)
            seen.append(terms)
    return seen


def _descend(score: Callable[[Terms], float], terms: Terms, free: Terms) -> Terms:
    """Add or drop one term at a time while that lowers the score."""
    while (better := min([terms, *(terms ^ {term} for term in sorted(free))], key=score)) != terms:
        terms = better
    return terms
