"""A fit's selection as a table, and in a statistician's words."""

from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd
from scipy import special

from causalstats.data import Layout
from causalstats.environments.coco.effects import Effects, Pooling
from causalstats.environments.coco.evidence import PARTS
from causalstats.environments.coco.selection import DOUBT, Selection
from causalstats.environments.task import Task
from causalstats.exceptions import listed
from causalstats.inference.hypothesis import critical_value
from causalstats.solvers.algebra import pseudo_inverse

SEPARATED = (
    "Together the kept terms separate the classes completely, so their effects have no finite estimate. The "
    "coefficients give a direction that classifies the rows; their size is arbitrary, and they have no standard errors."
)
_KEPT = (
    "A 'cause' has a clear effect in these environments, and a term that is 'adjusted for' has not; nothing speaks "
    "against either. "
)
_UNSEEN = (
    "The environments can refute only an effect of the outcome whose link with it they change. They cannot show a "
    "hidden confounder, or a reverse effect, that is the same everywhere; calling a term a cause assumes there is none."
)
_CLEAR = 0.05  # Shared among the terms.
_MOST_EXPLAINED = 6


def selection_table(task: Task, selection: Selection, found: Effects, pooled: np.ndarray, sparse: bool) -> pd.DataFrame:
    """One row for each term but the intercept. ``pooled`` holds the pooled estimates and their errors."""
    layout, kept = task.design.layout, set(task.design.basis.kept.tolist()) - {task.design.layout.intercept}
    numbers, width = {name: at for at, name in enumerate(task.terms.names)}, len(found.params) // layout.outputs
    terms = {name: own for name, columns in layout.terms.items() if (own := sorted(kept.intersection(columns)))}
    rows, lower, blocks = {}, layout.lower_terms(), width * np.arange(layout.outputs)[:, None]
    for name, columns in terms.items():
        # With its products and powers, so that no origin matters.
        higher = [column for other, own in terms.items() if name in lower.get(other, ()) for column in own]
        at = (blocks + columns).ravel()
        clear = sparse or _pvalue(found, (blocks + [*columns, *higher]).ravel()) < _CLEAR / len(terms)
        if name in numbers:
            status, reason = status_of(selection, numbers[name], clear, sparse)
            evidence = float(selection.strength[0, numbers[name]])
        else:
            status, reason, evidence = "cause" if clear else "adjusted for", "It is known to be exogenous.", np.nan
        if found.spread.deviation[at].any():
            reason += " Its effect varies between environments."
        leading = at[np.argmax(np.nan_to_num(np.abs(pooled[0, at]) / np.maximum(pooled[1, at], 1e-300)))]
        column = layout.names[leading % width]
        rows[name] = (status, evidence, float(pooled[0, leading]), column, reason)
    table = pd.DataFrame(rows.values(), columns=["status", "evidence", "pooled_estimate", "column", "reason"])
    return table.set_axis(pd.Index(list(rows), name="term"))


def _pvalue(found: Effects, at: np.ndarray) -> float:
    """Of a term having no effect in these environments, however its effect would be in others."""
    if not (at := at[~np.isnan(found.covariance[at, at])]).size:
        return 1.0
    covariance = found.covariance[np.ix_(at, at)] - np.diag(found.spread.added[at])
    errors = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    precision, rank = pseudo_inverse(covariance / np.outer(errors, errors))
    df = np.where(found.spread.added[at] > 0, np.inf, found.spread.df[at]).min(initial=found.fit.df)
    if found.freedom is not None:
        df = np.minimum(df, found.freedom(1.0 * (at[:, None] == np.arange(len(found.params)))).min())
    ratios = found.params[at] / errors
    return float(special.fdtrc(rank, np.minimum(df, 1e12), ratios @ precision @ ratios / rank))


def status_of(selection: Selection, term: int, clear: bool, sparse: bool) -> tuple[str, str]:
    evidence = selection.evidence
    if selection.trusted[0, term]:
        reason = f"Nothing speaks against it, {'and its effect is' if clear else 'but its own effect is not'} clear."
        if not evidence.disturbed[0, term]:
            reason += " Its distribution is alike in the environments, so they are a weak test of it."
        return "cause" if clear else "adjusted for", reason
    shares = evidence.unsettles[:, 0, term]
    parts = [part for part, share in zip(PARTS, shares, strict=True) if share > max(shares.max() / 4, 1.0)]
    changes = "the environments change it less given the outcome than without, as they would an effect of the outcome"
    if parts:
        changes = (
            f"with it, the environments differ more in {' and '.join(filter(None, [', '.join(parts[:-1]), parts[-1]]))}"
        )
    if selection.refuted[0, term]:
        own = selection.strength[0, term] > 0
        return "spurious", f"It acts as an effect of the outcome: {changes}." if own else "It needs a spurious term."
    if sparse:
        return "weak", "Its effect is too small, or too unsteady for its size, for a sparse fit."
    if evidence.followed[0, term] > DOUBT:
        return (
            "in doubt",
            f"It may be a cause that is measured with error: {changes}, but the outcome shifts where it does.",
        )
    return "in doubt", f"It may be an effect of the outcome: {changes}, though not enough to refute it."


def notes(layout: Layout, table: pd.DataFrame, pooling: Pooling, found: Effects, sparse: bool) -> list[str]:
    found_notes, everything = [SEPARATED] * found.separated, list(table.itertuples())
    for status, verb in (("spurious", "Excluded"), ("in doubt", "In doubt")):
        rows = [row for row in everything if row.status == status]
        for row in rows[:_MOST_EXPLAINED]:
            subject = "it" if row.column == row.Index else repr(row.column)
            pooled = f" Pooled regression gives {subject} {row.pooled_estimate:.4g}." * bool(
                np.isfinite(row.pooled_estimate)
            )
            found_notes.append(f"{verb}: {row.Index!r}. {row.reason}{pooled}")
        if len(rows) > _MOST_EXPLAINED:
            found_notes.append(
                f"{verb} too: {listed([row.Index for row in rows[_MOST_EXPLAINED:]])}; see results.selection."
            )
    if weak := [row.Index for row in everything if row.status == "weak"]:
        found_notes.append(f"Left out as weak: {listed(weak)}. If one is a confounder, the other effects are biased.")
    if any(row.status in ("spurious", "weak") for row in everything):
        found_notes.append("The 0 of a term that is left out is a choice and not a measurement, so it has no interval.")
    found_notes.append(_KEPT * (not sparse) + _UNSEEN)
    if any(len(layout.terms[row.Index]) > 1 for row in everything):
        found_notes.append("For a term with several columns, 'pooled coef' is that of the most significant.")
    if pooling.own_levels:
        found_notes.append(
            "Each environment has its own level (results.levels), so slopes are estimated within environments."
            + " The intercept is that of the average environment." * (pooling.contrasts is None)
            + " For a new environment, predict uses the pooled regression on the kept terms."
        )
    if pooling.doubt is not None and not found.separated:
        moved = [at for at in np.flatnonzero(pooling.doubt.moves) if at % len(layout.names) != layout.intercept]
        found_notes.append(
            "No test shows that the environments differ in level, but a level for each would move "
            f"{listed([layout.coefficient_names[at] for at in moved])}, so intervals and p-values span both fits."
        )
    if pooling.noise is not None:
        weighted = ", and the noisier ones count less" if pooling.noise.trust.any() else ""
        found_notes.append(f"The noise differs between environments. The errors allow for that{weighted}.")
    if varying := list(compress(layout.coefficient_names, found.spread.added)):
        found_notes.append(
            f"The effect of {listed(varying)} varies between environments. The coefficient is the average in which "
            "each environment counts by its information on that effect, and 'spread' is the effects' standard "
            "deviation. The interval is for the mean effect in environments like these, so its df count "
            f"environments. For the average in these environments alone, the 95% limits are {_alone(layout, found)}."
        )
    return [*found_notes, *found.notes]


def _alone(layout: Layout, found: Effects) -> str:
    at = np.flatnonzero(found.spread.added)[:_MOST_EXPLAINED]
    errors = np.sqrt(np.maximum(found.covariance.diagonal() - found.spread.added, 0.0))[at]
    limits = found.params[at, None] + np.outer(critical_value(0.05, found.fit.df) * errors, [-1, 1])
    names = [f" for {layout.coefficient_names[own]!r}" * bool(np.count_nonzero(found.spread.added) > 1) for own in at]
    return ", ".join(f"{low:.4g} to {high:.4g}{name}" for (low, high), name in zip(limits, names, strict=True))


def guarantee(task: Task, found: Effects, pooling: Pooling, spanning: bool, sparse: bool) -> str:
    if found.separated:
        return "No interval is given."
    noise = replace(task, cov_type=found.cov_type).noise_assumed("noise that is constant within each environment")
    if sparse:
        return (
            f"Intervals are for the effects of the kept terms, if those are the causes, and assume {noise}. They leave "
            "out the uncertainty of choosing the terms, which results.bootstrap() includes."
        )
    span = " Intervals and p-values span the fits with and without the terms in doubt." * spanning
    return f"Intervals are for the effects of the kept terms, and assume {noise}.{span}"
