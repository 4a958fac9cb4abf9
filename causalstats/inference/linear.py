"""A fit's linear predictor, in the caller's units."""

from dataclasses import dataclass

import numpy as np

from causalstats.data import Rows


@dataclass(frozen=True, eq=False)
class Linear:
    """It holds no rows, so a pass over a Dask frame can carry it.

    Attributes
    ----------
    coefficients : (outputs, columns); one that is NaN counts as 0
    levels : (samples, outputs) what each sample adds, or None
    unseen : (outputs, columns) with levels, the coefficients for a row whose sample is not known
    """

    coefficients: np.ndarray
    levels: np.ndarray | None = None
    unseen: np.ndarray | None = None

    def __call__(self, exog: np.ndarray, offset: np.ndarray | None, sample: np.ndarray) -> np.ndarray:
        """(rows, outputs), where a sample of -1 is not known."""
        eta = exog @ np.nan_to_num(self.coefficients).T
        if self.levels is not None:
            eta += self.levels[sample]
            if self.unseen is not None and (new := sample < 0).any():
                eta[new] = exog[new] @ self.unseen.T
        return eta if offset is None else eta + offset[:, None]

    def of(self, rows: Rows) -> np.ndarray:
        return self(rows.exog, rows.offset, rows.sample)
