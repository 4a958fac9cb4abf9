"""Put one fit in another's terms: its names, its event and its reference levels."""

import itertools
import math
from collections import Counter
from dataclasses import replace

import numpy as np

from causalstats.exceptions import DataError, listed
from causalstats.results.foreign.fit import ExternalFit
from causalstats.results.foreign.names import Column, Levels, column, contrasted, indicator, learns

_SYMMETRIC = ("logit", "probit", "cauchy")
_ANSWERS = {"false": "0", "no": "0", "true": "1", "yes": "1"}
_REMEDY = "Fit both alike, or pass (params, covariance) if they do mean the same."


def align(fit: ExternalFit, like: ExternalFit, label: str) -> ExternalFit:
    """``fit`` as it would be with the coding of ``like``. Raises a DataError if their coefficients mean other things.

    A coefficient that ``like`` has too gets its name there. The others keep theirs, and so do fits without names.
    """
    for difference in differences(fit, like):
        raise DataError(f"The {label} fit {difference}. {_REMEDY}")
    return recoded(fit, like, label)


def differences(fit: ExternalFit, like: ExternalFit) -> list[str]:
    """Why coefficients with the same name mean different things, where no conversion would mend that."""
    found = []
    if fit.scale and like.scale and fit.scale != like.scale:
        found.append(f"has {fit.scale}, and not {like.scale}, so its coefficients are on another scale")
    if fit.from_formula and like.from_formula and (learned := [name for name in fit.names or () if learns(name)]):
        shared = set(columns_of(like))
        if learned := [name for name in learned if column(name, fit.levels) in shared]:
            found.append(f"took the centre, scale or knots of {listed(learned, 3)} from its own rows")
    return found


def recoded(fit: ExternalFit, like: ExternalFit, label: str) -> ExternalFit:
    """``align``, whatever the ``differences``."""
    fit = _with_event(fit, like, label)
    if not (fit.labelled and like.labelled and fit.names and like.names):
        return fit
    fit = _with_levels(fit, like, label)
    for name in {name for own in fit.names or () for name in contrasted(own)} & fit.levels.keys() & like.levels.keys():
        if fit.levels[name] != like.levels[name]:
            raise DataError(
                f"The {label} fit's contrasts of {name!r} are among {listed(fit.levels[name])}, and not "
                f"{listed(like.levels[name])}. {_REMEDY}"
            )
    own, theirs = columns_of(fit), columns_of(like)
    if disputed := other_references(fit, like):
        return _converted(fit, like, disputed, label)
    spelling = dict(zip(theirs, like.names, strict=True))
    return replace(fit, names=tuple(spelling.get(key, name) for key, name in zip(own, fit.names or (), strict=True)))


def columns_of(fit: ExternalFit) -> list[Column]:
    """What each name stands for. Names that cannot be told apart in that way stand for themselves."""
    columns = [column(name, fit.levels) for name in fit.names or ()]
    counts = Counter(columns)
    named = zip(columns, fit.names or (), strict=True)
    return [key if counts[key] == 1 else frozenset([(name, None)]) for key, name in named]


def other_references(fit: ExternalFit, like: ExternalFit) -> dict[str, list[str]]:
    """The factors that both fits have but code differently, each with the levels that ``fit`` has no column for."""
    own, theirs = ({factor for key in columns_of(either) for factor in key} for either in (fit, like))
    found = {}
    for name, levels in fit.levels.items():
        factors = {level: indicator(name, level, levels) for level in levels}
        mine, other = ([level for level in levels if factors[level] not in named] for named in (own, theirs))
        other = [level for level in other if level in like.levels.get(name, levels)]
        coded = any(variable == name and (level or (name, None) in factors.values()) for variable, level in theirs)
        if coded and len(mine) < len(levels) and mine != other:
            found[name] = mine
    return found


def _with_event(fit: ExternalFit, like: ExternalFit, label: str) -> ExternalFit:
    own, theirs = ([_ANSWERS.get(name.lower(), name) for name in either.classes] for either in (fit, like))
    if not own or not theirs or own == theirs or (len(own) != len(theirs) and fit.link != like.link):
        return fit
    if own == theirs[::-1] and len(own) == 2 and fit.link in _SYMMETRIC:
        change = f"The {label} fit models {fit.classes[1]!r} and not {like.classes[1]!r}, so its signs are reversed."
        return replace(fit, params=-fit.params, classes=like.classes, changes=(*fit.changes, change))
    counted = any(" + " in either.outcome for either in (fit, like))  # Successes come first, whatever their name.
    if (counted and own != theirs[::-1]) or (fit.link == "multinomial logit" and own[0] == theirs[0]):
        return fit
    raise DataError(
        f"The {label} fit's outcome has the classes {listed(fit.classes)}, and not {listed(like.classes)}, in that "
        f"order. {_REMEDY}"
    )


def _with_levels(fit: ExternalFit, like: ExternalFit, label: str) -> ExternalFit:
    """Where a fit does not record a factor's levels, its reference is the other fit's one that it omits."""
    own, theirs, levels = _named_levels(fit), _named_levels(like), dict(fit.levels)
    for name in (own.keys() & theirs.keys()) - levels.keys():
        known = like.levels.get(name, ())
        if own[name] < set(known) and len(own[name]) == len(known) - 1:
            levels[name] = known
        elif fit.from_formula and not own[name] >= theirs[name]:
            raise DataError(
                f"The {label} fit does not record its reference level of {name!r}, which could be "
                f"{listed(sorted(theirs[name] - own[name]))}. {_REMEDY}"
            )
    return replace(fit, levels=levels)


def _named_levels(fit: ExternalFit) -> dict[str, set[str]]:
    named: dict[str, set[str]] = {}
    for name, level in set().union(*columns_of(fit)):
        if level is not None:
            named.setdefault(name, set()).add(level)
    return named


def _converted(fit: ExternalFit, like: ExternalFit, disputed: dict[str, list[str]], label: str) -> ExternalFit:
    """Write the fit's columns as combinations of the other's, which is exact if both span the same model."""
    levels = {name: fit.levels[name] for name in disputed}
    own, names = columns_of(fit), dict(zip(columns_of(like), like.names or (), strict=True))
    # A level that the fit's rows lack has no column there. What the other fit lacks altogether keeps its own column.
    targets = [key for key in names if all(name not in levels or level in (None, *levels[name]) for name, level in key)]
    known = {indicator(name, level, levels[name]) for name in levels for level in like.levels.get(name, levels[name])}
    references = known - set().union(*names)
    targets += [key for key in own if key and key not in names and not key & references]
    # A Cox model, or one with fixed effects, absorbs the constant.
    absorbed = frozenset() not in own and all(disputed.values())
    targets = [key for key in targets if key or not absorbed]
    expansions = [_expanded(key, levels) for key in (*targets, *own)]
    basis = list(dict.fromkeys(key for expansion in expansions for key in expansion if key or not absorbed))
    theirs, wanted = np.split(np.array([[terms[key] for terms in expansions] for key in basis]), [len(targets)], axis=1)
    change = np.linalg.lstsq(theirs, wanted)[0].round(9)
    used = change.any(axis=1)
    described = " and ".join(f"{name!r} with {listed(unnamed) or 'nothing'}" for name, unnamed in disputed.items())
    if used.sum() != len(own) or not np.allclose(theirs @ change, wanted):
        raise DataError(
            f"The {label} fit compares the levels of {described}, and its coefficients do not determine those for the "
            f"other fit's reference level. {_REMEDY}"
        )
    change, variances = change[used], fit.covariance.diagonal()
    # statsmodels gives a level without rows a variance of 0, or of rounding error.
    largest = np.fmax.reduce(np.abs(change) * variances, axis=1)[:, None]
    unknown = ((change != 0) & ~(variances > 1e-24 * largest)).any(axis=1)
    spelling = dict(zip(own, fit.names or (), strict=True)) | names
    return replace(
        fit,
        params=np.where(unknown, np.nan, change @ np.nan_to_num(fit.params)),
        covariance=np.where(unknown | unknown[:, None], np.nan, change @ np.nan_to_num(fit.covariance) @ change.T),
        names=tuple(spelling[key] for key in itertools.compress(targets, used)),
        changes=(*fit.changes, f"The {label} fit compared the levels of {described}; it is converted to match."),
    )


def _expanded(key: Column, levels: Levels) -> Counter[Column]:
    """A column without the indicator of any factor's first level, which is 1 less those of the others."""
    sums = []
    for factor in key:
        indicators = [indicator(factor[0], level, levels[factor[0]]) for level in levels.get(factor[0], ())]
        first = factor in indicators[:1]
        sums.append([([], 1), *(([other], -1) for other in indicators[1:])] if first else [([factor], 1)])
    products = (list(zip(*chosen, strict=True)) or [(), ()] for chosen in itertools.product(*sums))
    return Counter({frozenset(itertools.chain(*factors)): math.prod(signs) for factors, signs in products})
