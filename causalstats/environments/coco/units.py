"""What counts as one observation in the selection, when a binomial outcome comes as counts."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalstats.data import Design, Rows


def is_table(design: Design) -> bool:
    """Whether the rows are cells that count individuals: covariates recur between environments, but not within one."""
    cells = pd.DataFrame(design.reduce(_cells, lambda *both: np.vstack(both)))
    return bool(2 * cells[0].nunique() <= len(cells) and not cells.duplicated().any())


def by_group(design: Design) -> Design | None:
    """The design with one observation for each group, its share of events; or None if there are no true groups.

    Their covariates belong to the group, so an effect of the outcome among them follows the share, and not one trial.
    """
    if (groups := design.samples.groups) is None or is_table(design):
        return None
    samples = replace(design.samples, counts=groups, groups=None, weighted=True)
    return replace(design.mapped(_shares), samples=samples, used=()).on_basis_of(design)


def _cells(rows: Rows) -> np.ndarray:
    """(groups, 2): a hash of the covariates, and the environment."""
    first = rows.by_group()[0]
    patterns = pd.util.hash_pandas_object(pd.DataFrame(rows.exog[first] + 0.0), index=False).to_numpy()
    return np.column_stack([patterns.view(np.int64), rows.sample[first]])


def _shares(rows: Rows) -> Rows:
    first, events, trials = rows.by_group()
    rows = replace(rows.take(first), frequencies=None, groups=None)
    return replace(rows, endog=events / trials, weights=trials * rows.weights_at())
