"""Arrays of coefficients as the user gets them: fresh copies, labelled if the input was."""

from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Layout


def label_vector(layout: Layout, values: np.ndarray) -> Any:
    """One value for each coefficient. A multinomial model's have a column for each class after the first."""
    if not layout.likelihood.by_class:
        return pd.Series(values, index=layout.reported_names, copy=True) if layout.labelled else values.copy()
    table = values.reshape(layout.outputs, -1).T.copy()
    return (
        pd.DataFrame(table, index=layout.reported_names, columns=list(layout.classes[1:])) if layout.labelled else table
    )


def label_rows(layout: Layout, values: np.ndarray) -> Any:
    """One row for each coefficient."""
    return pd.DataFrame(values, index=layout.coefficient_names, copy=True) if layout.labelled else values.copy()


def label_matrix(layout: Layout, values: np.ndarray) -> Any:
    """One row and one column for each coefficient."""
    names = layout.coefficient_names
    return pd.DataFrame(values, index=names, columns=names, copy=True) if layout.labelled else values.copy()
