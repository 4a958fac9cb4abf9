"""What the data identify, in words."""

import numpy as np
import pandas as pd

from causalstats.environments.judging import LEVEL, Verdict
from causalstats.exceptions import listed

_LEVEL_SHIFTS = "If the environments may shift the outcome's level, add them to the model as an exogenous factor."


def situation(
    sets: pd.DataFrame, untestable: str, predictor_rejected: bool, conflicting: list[list[str]]
) -> tuple[str, str]:
    """The status and its explanation. The first of ``sets`` is the fit."""
    standing = sets["causes"][sets["invariant"]].tolist()
    if untestable:
        return "alike", (
            f"Invariance cannot be tested, because {untestable}. The kept columns predict the outcome, but may not "
            "cause it. Merge small environments, use clusters within environments, or use fewer columns."
        )
    if not sets["invariant"][0]:
        lead = "No invariant set: every set examined is rejected"
        if standing:
            lead = "No invariant set predicts well: the chosen set is rejected, and only much weaker ones are not"
        return "none", (
            f"{lead} (p = {sets['pvalue'][0]:.2g} for the chosen one). The fit is the best trade-off between risk and "
            "invariance, and its columns need not be causes. A cause may be missing, or the model may be only "
            f"approximate. {_LEVEL_SHIFTS}"
        )
    if standing == [()] and predictor_rejected:
        return "unique", (
            f"One solution: no column is a cause, because every set that predicts is rejected. {_LEVEL_SHIFTS}"
        )
    if len(standing) == 1:
        return "unique", "One solution: no other set of columns that predicts the outcome is invariant."
    if conflicting:
        return "alike", (
            f"The environments are too alike to decide between the fit and the set {listed(conflicting[0])}. Each is "
            "invariant, but not both together, so one of them holds a spurious column. The fit was preferred only for "
            "its risk; see results.invariant_sets."
        )
    unconfirmed = listed([name for name in standing[0] if not all(name in own for own in standing)])
    if not predictor_rejected:
        return "alike", (
            "The environments are too alike to tell causes from spurious columns: they reject nothing that pooled "
            f"regression would keep, and other sets are invariant too. Not confirmed: {unconfirmed or 'the zeros'}. "
            "Add an environment that disturbs them; see results.invariant_sets."
        )
    return "several", (
        "Several sets are invariant (results.invariant_sets), and the fit has the best balance of risk and invariance. "
        + (f"Some of them leave out {unconfirmed}. " if unconfirmed else "")
        + "The choice is right if every non-cause that helps to predict is disturbed in some environment."
    )


def cautions(chosen: Verdict, larger: list[Verdict]) -> list[str]:
    """Reasons to doubt a fit that passed: a low p-value, and a column left out that may be a confounder."""
    notes, task = [], chosen.task
    if chosen.pvalue[0] < 0.05:
        notes.append(
            f"The kept columns count as invariant because sets are rejected only at {LEVEL:g}, but p = "
            f"{chosen.pvalue[0]:.2g} is some evidence against them. {_LEVEL_SHIFTS}"
        )
    (params, errors), names = chosen.in_units(), task.design.layout.coefficient_names
    slopes = (errors > 0) & (np.arange(len(names)) % len(task.design.layout.names) != task.design.layout.intercept)
    for verdict in larger:
        other, other_errors = verdict.in_units()
        moves = np.abs(other - params) / np.where(slopes, errors, np.inf)
        if (np.abs(other) > 2 * other_errors)[errors == 0].any() and moves[at := int(moves.argmax())] > 1:
            notes.append(
                f"{listed(task.names(np.setdiff1d(verdict.columns, chosen.columns)))} fell short of being kept, but is "
                f"not ruled out, and with it {names[at]!r} would be {other[at]:.4g} instead of {params[at]:.4g}. If it "
                "may be a confounder, name it in exogenous; the bootstrap's intervals allow for it."
            )
            break
    return notes
