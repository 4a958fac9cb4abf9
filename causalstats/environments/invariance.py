"""Is one regression right in every environment? The test of a set of columns, and of each term within it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalstats.data import Design
from causalstats.environments.pooling import Pooled
from causalstats.inference.hypothesis import TestResult
from causalstats.inference.scores import Point, scores_at

RIDGE = 1e-10
"""Relative to its mean diagonal, what makes the information of an environment invertible."""
_MOST_JOINT_MOMENTS = 1000


@dataclass(frozen=True, eq=False)
class Noise:
    """How the environments' scores vary from sample to sample.

    Attributes
    ----------
    blocks : (E, s, s) the variance of each environment's score
    total : (s, s) the variance of their sum
    precision : the pseudo-inverse of each block; or, where clusters span environments, of all scores as one block
    df : the number of conditions that the coefficients do not absorb
    spread : the standard deviation of Hansen's statistic, over that of its chi-squared limit
    """

    blocks: np.ndarray
    total: np.ndarray
    precision: np.ndarray
    df: int
    spread: float

    @classmethod
    def of_rows(cls, design: Design, columns: np.ndarray, fit: Pooled) -> "Noise":
        """From the rows' own scores, or the clusters', with no assumption on the noise."""
        if fit.perfect[0] or not len(columns):
            return cls.of_model(fit)
        point = Point(columns, fit.coefficients.reshape(design.layout.outputs, -1), sample_weights=fit.weights[0])
        (sums,) = scores_at(design, [point], design.samples.clustered)
        blocks = variances = sums.by_sample
        units = design.samples.counts
        if (cells := sums.cells) is not None:
            units = np.bincount(cells.sample, minlength=len(units))
            if sums.clusters < units.sum() and sums.total.size <= min(_MOST_JOINT_MOMENTS, sums.clusters / 2):
                wide = np.zeros((sums.clusters, *sums.total.shape))
                wide[np.unique_inverse(cells.cluster).inverse_indices, cells.sample] = cells.sums
                wide = wide.reshape(sums.clusters, -1)
                variances, units = (wide.T @ wide)[None], np.array([sums.clusters])
        precision, ranks = pseudo_inverse(variances)
        # A block of rank r from u units adds at most u to the statistic, and varies about as a beta variable does.
        spread = np.sqrt(max(np.sum(ranks * (units - ranks) / (units + 2)), 0) / max(ranks.sum(), 1))
        return cls(blocks, sums.variance(), precision, max(int(ranks.sum()) - blocks.shape[-1], 0), float(spread))

    @classmethod
    def of_model(cls, fit: Pooled, inflation: float = 1.0) -> "Noise":
        """From the information alone: right if the noise is constant within each environment."""
        blocks = inflation * fit.hessians[0]
        precision, ranks = pseudo_inverse(blocks)
        return cls(blocks, blocks.sum(axis=0), precision, max(int(ranks.sum()) - blocks.shape[-1], 0), 1.0)

    def inflation(self, fit: Pooled) -> float:
        """How many times more the scores vary than the model says, on average."""
        size = len(self.total)
        return (
            float(np.trace(np.linalg.solve(fit.hessians[0].sum(axis=0), self.blocks.sum(axis=0)))) / size if size else 1
        )


def invariance_test(fit: Pooled, noise: Noise) -> TestResult:
    """Hansen's test that the score has mean 0 in every environment."""
    if not noise.spread:
        return TestResult.unavailable("no environment has more rows, or clusters, than there are coefficients")
    return TestResult.chi2(hansen(fit, noise)[0], noise.df)


def hansen(fit: Pooled, noise: Noise) -> np.ndarray:
    """(replicates,): the least weighted sum of squared scores that any common coefficients reach."""
    replicates, size = fit.coefficients.shape
    if not noise.df or not noise.spread:
        return np.zeros(replicates)
    shape = (replicates, *noise.precision.shape[:2], -1)
    both = np.concatenate([fit.hessians, fit.gradients[..., None]], axis=-1).reshape(shape)
    normal = both.reshape(replicates, -1, size + 1).mT @ (noise.precision @ both).reshape(replicates, -1, size + 1)
    step = np.linalg.solve(_ridged(normal[:, :-1, :-1], 1e-14), normal[:, :-1, -1:])[..., 0]
    statistic = normal[:, -1, -1] - np.sum(step * normal[:, :-1, -1], axis=1)
    return np.where(fit.perfect, 0.0, np.maximum(noise.df + (statistic - noise.df) / noise.spread, 0.0))


def term_tests(
    fit: Pooled, noise: Noise, terms: Sequence[np.ndarray], totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each term, given as positions among the coefficients: its Wald statistic, and a p-value for its invariance.

    In the test of a whole set, a spurious term is diluted among all the degrees of freedom. The p-value is the smaller
    of two that aim at the term alone. ``totals`` (E,) are the environments' weights. Both are (replicates, terms).
    """
    hessians = _ridged(fit.hessians, RIDGE)
    inverses, inverse = np.linalg.inv(hessians), np.linalg.inv(hessians.sum(axis=1))
    own = fit.coefficients[:, None] + (inverses @ fit.gradients[..., None])[..., 0]
    own_variances, variance = inverses @ noise.blocks @ inverses, inverse @ noise.total @ inverse
    gains, pvalues = np.zeros((2, len(own), len(terms)))
    masses = np.maximum(fit.weights * totals, 1e-50)
    for numbers, at in by_size(terms):
        block = (..., at[:, :, None], at[:, None, :])
        precisions, precision = _invert(inverses[block]), _invert(inverse[block])
        pull = np.einsum("ntij,ntj->nti", precision, fit.coefficients[:, at])
        gain, size = np.sum(pull * fit.coefficients[:, at], axis=-1), at.shape[1]
        gains[:, numbers] = gain / np.maximum(np.sum(precision * variance[block], axis=(-2, -1)) / size, 1.0)
        apart = np.einsum("neti,netij,netj->nt", own[..., at], precisions, own[..., at])
        ratios = np.sum(precisions * own_variances[block], axis=(-2, -1)) / size
        changes = np.einsum("nsti,nti->nst", inverse[:, :, at], pull)
        smaller = np.minimum(_uneven(apart - gain, ratios, size), _along_shifts(fit, noise, inverse, changes, masses))
        pvalues[:, numbers] = np.where(gain < 1e13, smaller, 1.0)  # Past that, both are rounding errors.
    return gains, pvalues


def _uneven(excess: np.ndarray, ratios: np.ndarray, size: int) -> np.ndarray:
    """Does the term gain more than chance allows when every environment has its own coefficients?

    The reference is Satterthwaite's, from each environment's ratio of the true variance to the model's.
    """
    first, second = np.maximum(ratios.sum(axis=1), 1e-9), np.maximum(np.sum(ratios**2, axis=1), 1e-9)
    df = size * np.maximum(first**2 / second - 1, 1.0)
    return special.chdtrc(df, np.maximum(excess, 0.0) / np.maximum(second / first, 1.0))


def _along_shifts(
    fit: Pooled, noise: Noise, inverse: np.ndarray, changes: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """Is the term's coefficient too large where the term varies most? That is one degree of freedom, for any E.

    Keeping a spurious term changes the coefficients by some u, in ``changes`` (replicates, s, terms). If environments
    only shift the columns, each one's mean score is then a constant less its mean information times u.
    """
    instruments = inverse[:, None] @ (fit.hessians @ changes[:, None]) / masses[..., None, None]
    common = inverse @ np.sum(fit.hessians @ instruments, axis=1)
    instruments = instruments - common[:, None]
    variance = np.sum(instruments * (noise.blocks @ instruments), axis=(1, 2))
    variance += 1e-12 * np.sum(common * (fit.hessians.sum(axis=1) @ common), axis=1) + 1e-300
    return special.ndtr(np.einsum("nest,nes->nt", instruments, fit.gradients) / np.sqrt(variance))


def by_size(terms: Sequence[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
    """Terms of equal size together, for batched algebra: their numbers, and their positions (terms, size)."""
    sizes = np.array([len(term) for term in terms])
    groups = [np.flatnonzero(sizes == size) for size in set(sizes.tolist())]
    return [(numbers, np.array([terms[number] for number in numbers.tolist()])) for numbers in groups]


def pseudo_inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pseudo-inverses and the ranks of positive semidefinite matrices."""
    values, vectors = np.linalg.eigh(matrices)
    usable = values > 1e-12 * values[..., -1:]
    scaled = vectors * np.divide(1, values, out=np.zeros_like(values), where=usable)[..., None, :]
    return scaled @ vectors.mT, usable.sum(axis=-1)


def _ridged(matrices: np.ndarray, share: float) -> np.ndarray:
    size = matrices.shape[-1]
    return matrices + (share * np.einsum("...ii->...", matrices) / max(size, 1) + 1e-100)[..., None, None] * np.eye(
        size
    )


def _invert(matrices: np.ndarray) -> np.ndarray:
    return 1 / matrices if matrices.shape[-1] == 1 else np.linalg.inv(matrices)
