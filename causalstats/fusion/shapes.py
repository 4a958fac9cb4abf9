"""What a family has beside its coefficients: a baseline hazard's shape, thresholds, or alpha.

Each source is fitted together with the experiment, with one shape and each sample's own coefficients. The combined
shape moves from the experiment's to that of the pair as far as the two agree, which the adaptive weight's priors
on a bias decide.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from causalstats.fusion.folds import EXPERIMENT
from causalstats.fusion.options import Options
from causalstats.fusion.priors import average_priors
from causalstats.fusion.regressions import Regressions
from causalstats.fusion.sources import Coverage
from causalstats.inference.hypothesis import TestResult
from causalstats.inference.optimum import maximum_of, pieces_of
from causalstats.inference.regression import Regression
from causalstats.likelihoods import Likelihood
from causalstats.likelihoods.fitting import maximise_over
from causalstats.likelihoods.pieces import Piece, Pieces
from causalstats.solvers.algebra import ratio

_SPANS, _SPAN_VARIANCE = 4, 5.0  # The most spans of time, and the least log-rank variance that each has.


@dataclass(frozen=True, eq=False)
class Shape:
    """Attributes
    ----------
    likelihood : with the combined shape
    tests : each source's test against the experiment's shape; none if the family has no shape
    shares : (sources,) the part of the way from the experiment's shape to the source's that was gone
    """

    likelihood: Likelihood
    tests: tuple[TestResult, ...] = ()
    shares: tuple[float, ...] = ()


def combined_shape(fits: Regressions, covered: Sequence[Coverage], options: Options) -> Shape:
    every = np.arange(len(fits.design.basis.kept))
    own = fits.regression(EXPERIMENT, every).likelihood
    if not (own.censored or own.nuisance_names):
        return Shape(own)
    fits.design.refuse_changed()
    pair, nothing = _pair_of_hazards if own.censored else _pair_of_fits, (_values(own), 0.0, 0, 0.0)
    pairs = [nothing if other.sample in fits.padded_samples else pair(fits, other) for other in covered]
    shapes, statistics, dfs, shares = map(np.array, zip(*pairs, strict=True))
    # Clusters and sampling weights inflate a statistic about as much as they do the coefficients' variances.
    statistics = statistics / max(fits(EXPERIMENT, every).dispersion.item(), 1.0)
    tests = tuple(
        TestResult.chi2(statistic, int(df)) if df else TestResult.unavailable("unavailable: too few events")
        for statistic, df in zip(statistics.tolist(), dfs, strict=True)
    )
    if options.pools and not fits.design.absent:
        found, shares = fits.regression(None, every).likelihood, shares * ratio(shares, shares.sum())
    elif options.method == "observational" and len(covered) == 1:
        found, shares = fits.regression(covered[0].sample, covered[0].estimated).likelihood, np.ones(1)
    elif options.method.startswith("interventional") or options.borrow is not None:
        found, shares = own, 0 * shares
    else:
        # As for the coefficients, several sources are worth no more than the best of them.
        trust = np.array(list(map(_trust, statistics, dfs, strict=True)))
        moves = trust * ratio(trust * shares, trust @ shares)
        values, shares = moves @ shapes + (1 - moves.sum()) * _values(own), moves * shares
        found = own.at(values[None]) if own.censored else own.with_estimates(values)
    return Shape(found, tests, tuple(shares.tolist()))


def _trust(statistic: float, df: int) -> float:
    """The adaptive weight, as a share of its most, for a difference with this chi-squared statistic."""
    size = max(df, 1)
    posterior = average_priors(np.full((1, size), np.sqrt(min(statistic, 1e12) / size)), np.eye(size)[None], [])[0]
    return float(np.trace(posterior.precision[0]) / size) * (df > 0)


def _values(likelihood: Likelihood) -> np.ndarray:
    """On a scale on which shapes can be averaged."""
    return likelihood.nuisance[0] if likelihood.censored else np.array(list(likelihood.estimates.values()))


def _pair_of_hazards(fits: Regressions, other: Coverage) -> tuple[np.ndarray, float, int, float]:
    """The pair's shape, a statistic against it with its degrees of freedom, and the source's share in it.

    The test is the log-rank test on each of a few spans of time, once the levels are allowed to differ.
    """
    both: list[Any] = [fit.profile for _, _, fit in _both(fits, other)]
    events, risks = (np.concatenate([getattr(own, name) for own in both]) for name in ("events", "risks"))
    # After the experiment's follow-up there is nothing to compare, and nothing to lend to.
    events, risks = events * (risks[0] > 0), risks * (risks[0] > 0)
    shape = both[0].likelihood.levelled(np.array([events, risks]))[0].reference
    risks = risks * ratio(events.sum(axis=1), risks @ shape)[:, None]
    shape, ours = ratio(events.sum(axis=0), risks.sum(axis=0)), ratio(risks[0], risks.sum(axis=0))
    gaps, variances = events[0] - ours * events.sum(axis=0), ours * (1 - ours) * events.sum(axis=0)
    count = min(_SPANS, int(np.sum(variances) / _SPAN_VARIANCE))
    passed = ratio(np.cumsum(variances) - variances / 2, variances.sum())
    spans = np.digitize(passed, np.linspace(0, 1, count + 1)[1:-1])
    gaps, variances = np.bincount(spans, gaps), np.bincount(spans, variances)
    shape *= events[0].sum() / (both[0].risks[0] @ shape)
    df, share = max(int(np.count_nonzero(variances)) - 1, 0), np.average(1 - ours, weights=events[0])
    return shape, float(ratio(gaps**2, variances).sum()), df, float(share)


def _pair_of_fits(fits: Regressions, other: Coverage) -> tuple[np.ndarray, float, int, float]:
    """The same for parameters that the solver searches for, with the likelihood-ratio test."""
    pieces, starts, apart = [], [], 0.0
    for sample, columns, fit in _both(fits, other):
        design, weights = fits.design_of(sample, columns), fits.alone(sample)
        pieces.append(pieces_of(design, columns, weights, False))
        apart += maximum_of(design, columns, weights, fit.coefficients, False).loss
        starts.append(fit.coefficients)
    together = maximise_over(fits.design.likelihood, _side_by_side(*pieces), np.hstack(starts))
    counts = fits.design.samples.counts[[EXPERIMENT, other.sample]]
    statistic = max(2 * (together.loss - apart), 0.0) if together.converged else np.inf
    return _values(together.likelihood), statistic, len(together.likelihood.nuisance_names), counts[1] / counts.sum()


def _both(fits: Regressions, other: Coverage) -> list[tuple[int, np.ndarray, Regression]]:
    keys = (EXPERIMENT, np.arange(len(fits.design.basis.kept))), (other.sample, other.estimated)
    return [(sample, columns, fits.regression(sample, columns)) for sample, columns in keys]


def _side_by_side(first: Pieces, second: Pieces) -> Pieces:
    """The rows of both, each with columns of its own."""
    left, right = partial(_widened, (0, second.width)), partial(_widened, (first.width, 0))

    def one_pass(summarise: Any, merge: Any) -> Any:
        ours = first.reduce(lambda piece: summarise(left(piece)), merge)
        return merge(ours, second.reduce(lambda piece: summarise(right(piece)), merge))

    def every(nth: int) -> Piece:
        return Piece.stack([left(first.every(nth)), right(second.every(nth))])

    return Pieces(one_pass, every, first.rows + second.rows, first.width + second.width, 0)


def _widened(zeros: tuple[int, int], piece: Piece) -> Piece:
    return replace(piece, exog=np.pad(piece.exog, ((0, 0), zeros)))
