"""A test's outcome."""

from dataclasses import dataclass

import numpy as np
from scipy import special

_MANY = 500


@dataclass(frozen=True)
class TestResult:
    """A statistic, its degrees of freedom and its p-value. They are NaN, with a reason, if it cannot be computed."""

    __test__ = False

    statistic: float
    df: int
    pvalue: float
    reason: str = ""

    @classmethod
    def chi2(cls, statistic: float, df: int) -> TestResult:
        """Refer a statistic to the chi-squared distribution. With no degrees of freedom there is nothing to reject."""
        statistic = max(float(statistic), 0.0)
        return cls(statistic, int(df), float(special.chdtrc(df, statistic)) if df > 0 else 1.0)

    @classmethod
    def unavailable(cls, reason: str) -> TestResult:
        return cls(np.nan, 0, np.nan, reason)

    def __str__(self) -> str:
        return self.reason or f"statistic {self.statistic:.4g} on {self.df} df, p = {self.pvalue:.3g}"


def critical_value(alpha: float | np.ndarray, df: float | np.ndarray) -> np.ndarray:
    """The two-sided critical value of Student's t, which is the normal one for infinite ``df``."""
    if np.size(df) < _MANY or np.ndim(alpha):
        return -special.stdtrit(df, alpha / 2)
    # Inverting t takes longer than all else in a prediction's interval. Fisher's series has twelve digits here.
    normal, inverse = -special.ndtri(alpha / 2), 1 / np.asarray(df)
    square = normal**2
    terms = [(((3 * square + 19) * square + 17) * square - 15) / 384, ((5 * square + 16) * square + 3) / 96]
    values, few = normal * np.polyval([*terms, (square + 1) / 4, 1.0], inverse), inverse * 300 * (square + 1) > 1
    values[few] = -special.stdtrit(np.asarray(df)[few], alpha / 2)
    return values


def two_sided_pvalue(statistic: np.ndarray, df: float | np.ndarray) -> np.ndarray:
    return 2 * special.stdtr(df, -np.abs(statistic))
