"""Whether an external source estimates what the experiment does."""

from dataclasses import replace

import numpy as np
from scipy import special

from causalstats.fusion.evidence import Evidence, External
from causalstats.inference.hypothesis import TestResult


def conflict_tests(evidence: Evidence, dfs: list[float], by_row: bool) -> tuple[TestResult, list[TestResult]]:
    """Wald's test of no bias, for all sources together and for each alone.

    Parameters
    ----------
    dfs : the degrees of freedom of each sample's covariance, the experiment's first
    by_row : whether the covariances are the default interval's sandwiches. They are then steadied and referred to F,
        which keeps the level and the power where there are few rows for each coefficient.
    """
    hotelling = bool(np.isfinite(evidence.experiment.support)) and not by_row
    evidence = evidence.steadied() if by_row else evidence
    alone = (replace(evidence, sources=(source,)) for source in evidence.sources) if len(dfs) > 2 else [evidence]
    each = [_test(own, dfs[0], df, hotelling) for own, df in zip(alone, dfs[1:], strict=True)]
    if len(each) == 1:
        return each[0], each
    sources = tuple(_for_inverting(source, df) for source, df in zip(evidence.sources, dfs[1:], strict=True))
    return _test(replace(evidence, sources=sources), dfs[0], min(dfs[1:]), hotelling), each


def _for_inverting(source: External, df: float) -> External:
    """The inverse of an estimated covariance is too large on average, and over many small sources that adds up."""
    # A steadied sandwich is about half as noisy as a plain one, which has a third of the rows' degrees of freedom.
    lost = (2 if np.isinf(source.support) else 1.5 * (len(source.columns) + 1)) / df
    return replace(source, covariance=source.covariance / max(1 - lost, 0.25))


def _test(evidence: Evidence, own_df: float, other_df: float, hotelling: bool) -> TestResult:
    """The p-value allows for the error in the variance, by Satterthwaite's rule on the two degrees of freedom."""
    comparison, link = evidence.comparison, evidence.link[0]
    size, precision = len(link), comparison.precision[0]
    if hotelling and min(own_df, other_df) < max(len(source.columns) for source in evidence.sources):
        return TestResult.unavailable(f"unavailable: a source has too few clusters to compare {size} coefficients")
    statistic = max(float(comparison.difference[0] @ precision @ comparison.difference[0]), 0.0)
    share = min(float(np.sum(precision * (link @ comparison.covariance[0] @ link.T))) / size, 1.0)
    noise = share**2 / own_df + (1 - share) ** 2 / other_df / len(evidence.sources)
    if noise == 0:
        return TestResult.chi2(statistic, size)
    if hotelling:
        return TestResult(statistic, size, sandwich_pvalue(statistic, size, max(1 / noise, size)))
    return TestResult(statistic, size, float(special.fdtrc(size, 1 / noise, statistic / size)))


def sandwich_pvalue(statistic: float, size: int, df: float) -> float:
    """Hotelling's law for a Wald statistic on a sandwich covariance, which a chi-squared law rejects far too often.

    Scores have heavier tails than normal draws, so only half of the spare degrees of freedom are counted.
    """
    spare = (df - size) / 2 + 1
    return float(special.fdtrc(size, spare, statistic / size * spare / (spare + size - 1))) if df >= size else np.nan
