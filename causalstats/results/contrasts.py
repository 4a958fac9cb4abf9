"""Linear hypotheses, read and reported as statsmodels does."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalstats.data import Layout
from causalstats.exceptions import OptionError, listed


def read_hypothesis(hypothesis: Any, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """R (constraints, coefficients) and q of ``R b = q``, from text, a matrix, a pair of them, or labelled weights."""
    import patsy

    if isinstance(hypothesis, pd.Series):
        hypothesis = hypothesis.to_frame().T
    if isinstance(hypothesis, pd.DataFrame) and set(hypothesis.columns) <= set(names):
        hypothesis = hypothesis.reindex(columns=names, fill_value=0.0).to_numpy()
    if isinstance(hypothesis, tuple) and len(hypothesis) == 2 and np.ndim(hypothesis[1]) == 0:
        hypothesis = (hypothesis[0], np.full(len(np.atleast_2d(hypothesis[0])), hypothesis[1]))
    try:
        constraint = patsy.DesignInfo(list(names)).linear_constraint(hypothesis)
    except (patsy.PatsyError, ValueError, TypeError) as error:
        raise OptionError(
            f"The hypothesis cannot be read: {str(error).splitlines()[0]}. Write it as 'a = 0, b = c' with the names "
            f"{listed(names)}, or as a matrix with {len(names)} columns."
        ) from error
    return constraint.coefs, constraint.constants[:, 0]


def t_results(
    effect: np.ndarray,
    error: np.ndarray,
    statistic: np.ndarray,
    df: Any,
    pvalue: np.ndarray,
    interval: Callable[..., np.ndarray],
) -> Any:
    """statsmodels' ContrastResults, with the estimator's own p-values and intervals."""
    from statsmodels.stats.contrast import ContrastResults

    if not np.isinf(df).any():
        results = ContrastResults(effect=effect, t=statistic, sd=error, df_denom=df)
    else:
        results = ContrastResults(effect=effect, statistic=statistic, sd=error, distribution="norm")
    results.pvalue = np.squeeze(pvalue)
    results.conf_int = interval
    return results


def wald_results(
    difference: np.ndarray, covariance: np.ndarray, df: float, use_f: bool, hotelling: bool = False
) -> Any:
    """The joint test that a vector with this covariance has mean 0, as statsmodels' ContrastResults.

    With ``hotelling``, the whole covariance is estimated on ``df`` degrees of freedom, and not just its scale. The
    test is then NaN if those are too few for its rank.
    """
    from statsmodels.stats.contrast import ContrastResults

    statistic, rank = np.nan, len(difference)
    if np.isfinite(covariance).all():
        errors = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
        values, vectors = np.linalg.eigh(covariance / np.outer(errors, errors))
        usable = values > 1e-14 * max(values[-1], 1.0)
        rank = max(int(usable.sum()), 1)
        statistic = float(np.sum((vectors[:, usable].T @ (difference / errors)) ** 2 / values[usable]))
    if use_f and hotelling:
        left = df - rank + 1
        statistic, df = (statistic * left / df, left) if left > 0 else (np.nan, np.nan)
    if use_f:
        results = ContrastResults(F=statistic / rank, df_num=rank, df_denom=min(df, 1e15))
        if np.isinf(df):  # Some versions of scipy lose digits of F's tail on so many df.
            results.pvalue = np.squeeze(special.chdtrc(rank, statistic))
        return results
    return ContrastResults(statistic=statistic, df_denom=rank, distribution="chi2", dist_args=(rank,))


def term_hypotheses(
    layout: Layout, omitted: np.ndarray, skip_single: bool, combine: Sequence[str]
) -> list[tuple[str, np.ndarray]]:
    """For each term, and each text that joins terms, the rows that pick its coefficients, less the collinear ones."""
    terms, width = dict(layout.terms), len(layout.reported_names)
    if layout.absorbed:
        terms[str(layout.absorbed_term)] = tuple(range(len(layout.names), width))
    joined = {text: [at for name, own in terms.items() if text in name for at in own] for text in combine}
    if unknown := [text for text, columns in joined.items() if not columns]:
        raise OptionError(f"combine_terms has {listed(unknown)}, which is in none of the terms {listed(terms, 20)}.")
    found, positions = [], np.arange(len(omitted))
    for name, columns in [*terms.items(), *joined.items()]:
        own = np.isin(positions % width, columns)
        own = own & ~omitted if (own & ~omitted).any() else own
        found.append((name, 1.0 * (positions[own, None] == positions)))
    return [own for at, own in enumerate(found) if not (skip_single and len(own[1]) == 1 and at < len(terms))]


def terms_table(tests: Sequence[tuple[str, Any]], use_f: bool) -> Any:
    """Several joint tests as statsmodels' WaldTestResults."""
    from statsmodels.stats.contrast import WaldTestResults

    columns = ["statistic", "pvalue", "df_constraint", "df_denom"][: 3 + use_f]
    rows = [
        [float(own.statistic), float(own.pvalue), *((own.df_num, own.df_denom) if use_f else (own.df_denom,))]
        for _, own in tests
    ]
    table = pd.DataFrame(rows, [name for name, _ in tests], columns)
    return WaldTestResults(None, "F" if use_f else "chi2", None, table=table)
