"""Which external sources agree with each other, and how much they vary.

Every pair is compared on what both estimate, once for the slopes and once for the level. A pair either agrees, up to
sampling error and a between-study variance, or differs by an amount with a heavy-tailed prior. Each source is then
pooled with those that agree with it. The experiment plays no part here: sources that agree may share a bias.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalstats.fusion.evidence import ROUNDING, Evidence
from causalstats.fusion.priors import SIZES, WARY_PRIOR
from causalstats.solvers.algebra import block_diagonal, diagonal, invert, outer, pseudo_inverse, ratio, times

FEWEST_STUDIES = 5  # Among fewer, a spread cannot be told from one bad source.
_AGREE = 0.8  # The prior probability that two sources agree.
_SPREADS = np.append(0.0, 2.0 ** np.arange(-6, 10.1, 0.25))  # In units of the experiment's sampling variance.


@dataclass(frozen=True, eq=False)
class Pools:
    """Attributes
    ----------
    maps : for each source, (replicates, q, its own q): ``d @ map`` is its difference, pooled with those that agree
    between : (replicates, k, k) the covariance of one study's true coefficients about the mean of all
    variance : (replicates, q, q) what that adds to the variance of d, in which the experiment is a study too
    """

    maps: list[np.ndarray]
    between: np.ndarray
    variance: np.ndarray | float


def pool(evidence: Evidence) -> Pools:
    experiment, sources = evidence.experiment, evidence.sources
    if len(sources) == 1:
        return Pools([np.eye(len(evidence.columns))[None]], np.zeros_like(experiment.bread), 0.0)
    # In these coordinates the experiment's error has about unit variance in every direction.
    root = np.linalg.cholesky(experiment.bread) * np.sqrt(experiment.dispersion + ROUNDING)
    level, links = np.zeros(root.shape[:2]), [source.link @ root for source in sources]
    if evidence.basis.intercept is not None:
        level = np.linalg.inv(root)[..., evidence.basis.intercept]
        level = level / np.linalg.norm(level, axis=1, keepdims=True)
    noises = [source.covariance + 1e-6 * link @ link.mT for source, link in zip(sources, links, strict=True)]
    pairs = _compare_pairs(evidence, links, noises, level)
    (slopes_spread, slopes_agree), (level_spread, level_agree) = (_agreement(*part) for part in pairs)
    between = slopes_spread * (np.eye(root.shape[1]) - outer(level)) + level_spread * outer(level)

    own = [link @ between @ link.mT for link in links]
    parts = [_split(invert(noise + more), link, level) for noise, more, link in zip(noises, own, links, strict=True)]
    of_slopes, of_level = (np.concatenate(part, axis=2) for part in zip(*parts, strict=True))
    stacked, sizes, maps = np.concatenate(links, axis=1), [link.shape[1] for link in links], []
    for number, link in enumerate(links):
        slopes, levels = (np.repeat(agree[:, None, number], sizes, axis=2) for agree in (slopes_agree, level_agree))
        weighted = slopes * (of_slopes + levels * of_level)
        maps.append((link @ pseudo_inverse(weighted @ stacked)[0] @ weighted).mT)
    return Pools(maps, root @ between @ root.mT, block_diagonal(own) + stacked @ between @ stacked.mT)


def _compare_pairs(
    evidence: Evidence, links: list[np.ndarray], noises: list[np.ndarray], level: np.ndarray
) -> np.ndarray:
    """(2, 3, replicates, sources, sources): for the slopes and then the level, each pair's chi-squared statistic, its
    degrees of freedom, and the mean precision of what it compares.
    """
    information = np.stack([link.mT @ invert(noise) @ link for link, noise in zip(links, noises, strict=True)], 1)
    differences = (source.coefficients for source in evidence.sources)
    points = np.stack(
        [times(link.mT @ invert(link @ link.mT), own) for link, own in zip(links, differences, strict=True)], 1
    )
    sizes, level = np.array([link.shape[1] for link in links]), level[:, None]
    found = np.zeros((2, 3, len(points), len(links), len(links)))
    for number in range(1, len(links)):
        own, others = information[:, [number]], information[:, :number]
        inverse = pseudo_inverse(own + others)[0]
        shared, gap = own @ inverse @ others, points[:, [number]] - points[:, :number]
        df = sizes[number] + sizes[:number] - np.round((inverse * (own + others)).sum(axis=(2, 3)))
        along = times(shared, level)
        precision = np.vecdot(along, level)
        compared = precision > 1e-9 * diagonal(shared).sum(axis=2) + 1e-12
        precision = precision * compared
        statistic = ratio(np.vecdot(along, gap) ** 2, precision)
        rest = diagonal(shared).sum(axis=2) - ratio(np.vecdot(along, along), precision)
        slopes = np.array([np.vecdot(times(shared, gap), gap) - statistic, df - compared, ratio(rest, df - compared)])
        found[..., number, :number] = np.maximum(slopes, 0) * (df > compared), [statistic, compared, precision]
    return found + found.mT


def _agreement(statistic: np.ndarray, df: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The between-study variance of the highest pairwise likelihood, and the probability that each pair agrees."""

    def log_density(inflation: np.ndarray | float) -> np.ndarray:
        return -(df * np.log(inflation) + statistic / inflation) / 2

    # The last size is that of the difference itself, so that none is off the grid.
    sizes = [*SIZES[:-1], np.maximum(SIZES[-1], statistic)]
    densities = [
        np.log((1 - _AGREE) * prior) + log_density(1 + size) for prior, size in zip(WARY_PRIOR, sizes, strict=True)
    ]
    differ, spread = np.logaddexp.reduce(densities), np.zeros((len(statistic), 1, 1))

    def agree(spread: np.ndarray | float) -> np.ndarray:
        return np.log(_AGREE) + log_density(1 + 2 * spread * precision)

    if statistic.shape[1] >= FEWEST_STUDIES:
        likelihoods = [np.logaddexp(agree(spread), differ).sum(axis=(1, 2), keepdims=True) for spread in _SPREADS]
        spread = _SPREADS[np.argmax(likelihoods, axis=0)]
    return spread, np.where(df > 0, special.expit(agree(spread) - differ), 1.0)


def _split(precision: np.ndarray, link: np.ndarray, level: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """``link.T @ precision``, as what a source says about the slopes when its level is unknown, and the rest."""
    direction = times(link, level)
    direction = direction * (np.abs(direction) > 1e-9 * np.abs(link).max(axis=2))
    along = times(precision, direction)
    of_level = ratio(outer(along), np.vecdot(along, direction)[:, None, None])
    return link.mT @ (precision - of_level), link.mT @ of_level
