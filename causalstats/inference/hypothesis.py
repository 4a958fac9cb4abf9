"""A test's outcome."""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class TestResult:
    """A statistic, its degrees of freedom and its p-value. They are NaN, with a reason, if it cannot be computed."""

    __test__ = False

    statistic: float
    df: int
    pvalue: float
    reason: str = ""

    @classmethod
    def chi2(cls, statistic: float, df: int) -> "TestResult":
        """Refer a statistic to the chi-squared distribution. With no degrees of freedom there is nothing to reject."""
        statistic = max(float(statistic), 0.0)
        return cls(statistic, int(df), float(special.chdtrc(df, statistic)) if df > 0 else 1.0)

    @classmethod
    def unavailable(cls, reason: str) -> "TestResult":
        return cls(np.nan, 0, np.nan, reason)

    def __str__(self) -> str:
        return self.reason or f"statistic {self.statistic:.4g} on {self.df} df, p = {self.pvalue:.3g}"


def critical_value(alpha: float, df: float | np.ndarray) -> np.ndarray:
    """The two-sided critical value of Student's t, which is the normal one for infinite ``df``."""
    return -special.stdtrit(df, alpha / 2)


def two_sided_pvalue(statistic: np.ndarray, df: float | np.ndarray) -> np.ndarray:
    return 2 * special.stdtr(df, -np.abs(statistic))
