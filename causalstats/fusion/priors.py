"""Average the matrix weight over priors for the bias.

The difference between the sources is ``d ~ N(bias, S)``. A prior ``bias ~ N(0, P)``
gives the precision ``K = (S + P)^-1``, from which the weight follows, and a marginal
likelihood. The adaptive weight uses the posterior average of ``K``.

Every array has a leading replicate axis.
"""

from typing import NamedTuple

import numpy as np

from causalstats.fusion.factors import Array
from causalstats.solvers.algebra import diagonal, outer, times

PRIOR = {"none": 0.16, "dense": 0.28, "factor": 0.28, "sparse": 0.28}
KINDS = tuple(PRIOR)

# Prior variances in units of the sampling variance. The heavy tail is what lets the
# estimate return to the experiment's under a large bias.
SIZES = 2.0 ** np.arange(-2, 15)
SIZE_PRIOR = np.minimum(SIZES**0.5, (SIZES / 4) ** -0.3 * 2)
SIZE_PRIOR /= SIZE_PRIOR.sum()
# One or two coefficients cannot tell a small bias from none, so their prior puts less on
# small sizes. It is set so that the largest risk is about 1.3 times the experiment's.
WARY_PRIOR = np.minimum((SIZES / 4) ** 2, (SIZES / 4) ** -0.1)
WARY_PRIOR /= WARY_PRIOR.sum()
MOST_SPARSE = 12


class Posterior(NamedTuple):
    """Posterior averages over a set of priors."""

    log_evidence: Array  # (replicates,)
    precision: Array  # E[K], (replicates, q, q)
    score_moment: Array  # E[K d d' K], (replicates, q, q)


def average_priors(difference: Array, covariance: Array, factor_shapes: list[Array]) -> tuple[Posterior, Array]:
    """Return the posterior averages, and the probability of each of `KINDS`.

    `difference` (replicates, q) and its `covariance` are on the scale of standardised
    columns, on which a dense bias is exchangeable.
    """
    replicates, size = difference.shape
    values, vectors = np.linalg.eigh(covariance)
    values = np.maximum(values, 1e-14 * values[:, -1:])
    whiten = vectors / np.sqrt(values)[:, None]
    scores = (difference[:, None] @ whiten)[:, 0]
    distance = (scores**2).sum(-1)
    sizes = SIZES * np.ones((replicates, 1))
    sizes[:, -1] = np.maximum(sizes[:, -1], 100 * distance)  # no bias is off the grid

    precision = whiten @ whiten.mT
    score = precision @ difference[..., None]
    null = Posterior(-distance / 2, precision, score @ score.mT)
    spectra = np.array([1 / values, np.ones_like(values)][:size])
    families = {"none": _alone(null), "dense": _over_sizes(scores, whiten, spectra, sizes)}
    if factor_shapes:
        families["factor"] = _along_factors(scores, whiten, np.array(factor_shapes), sizes)
    if size > 1:
        families["sparse"] = _alone(_few_coefficients(difference, null, sizes))

    counts = {kind: np.isfinite(family.log_evidence).sum(0) for kind, family in families.items()}
    # A kind that does not apply leaves its share to the dense one, not to "none".
    unclaimed = sum(PRIOR[kind] * (counts.get(kind, 0) == 0) for kind in ("factor", "sparse"))
    # Among many coefficients another bias can hardly pass for one along the factors, so trust costs little.
    trust = min(max((size / 10) ** 2, 1), 10)
    shares = PRIOR | {"dense": PRIOR["dense"] + unclaimed, "factor": PRIOR["factor"] * trust}
    log_weights = [
        own.log_evidence + np.log(shares[kind] / np.maximum(counts[kind], 1)) for kind, own in families.items()
    ]
    weights, log_evidence = _normalise(np.concatenate(log_weights).T)
    kinds = [[kind == own for own in KINDS] for kind, family in families.items() for _ in family.log_evidence]
    members = (np.concatenate([family[field] for family in families.values()]) for field in (1, 2))
    return Posterior(log_evidence, *(np.einsum("rm,mrij->rij", weights, own) for own in members)), weights @ kinds


def _alone(member: Posterior) -> Posterior:
    """As a family, whose members have an axis before the replicates'."""
    return Posterior(*(own[None] for own in member))


def _over_sizes(scores: Array, basis: Array, spectra: Array, sizes: Array) -> Posterior:
    """Average over the sizes of each of a family's shapes, in a basis where it and S are diagonal."""
    spectra = spectra / spectra.max(-1, keepdims=True)
    typical = (spectra**2).sum(-1, keepdims=True) / spectra.sum(-1, keepdims=True)
    shrink = 1 / (1 + sizes[..., None] * (spectra / typical)[..., None, :])
    shrunk = shrink * scores[..., None, :]
    likelihood = 0.5 * (np.log(shrink) - shrunk * scores[..., None, :]).sum(-1)
    weights, log_evidence = _normalise(likelihood + np.log(SIZE_PRIOR if scores.shape[-1] > 2 else WARY_PRIOR))
    score, weights = shrunk @ basis.mT, weights[..., None, :]
    return Posterior(log_evidence, basis * (weights @ shrink) @ basis.mT, (score.mT * weights) @ score)


def _along_factors(scores: Array, whiten: Array, shapes: Array, sizes: Array) -> Posterior:
    """A bias along the factors of each shape: exactly, and with a dense part on top."""
    size, total = shapes.shape[-1], diagonal(shapes).sum(-1)[..., None, None]
    found, identity = total > 0, np.eye(size)
    shapes = np.where(found, shapes / np.where(found, total, 1), identity)
    spectra, rotations = np.linalg.eigh(whiten.mT @ np.concatenate([shapes, shapes + 0.15 / size * identity]) @ whiten)
    family = _over_sizes((scores[:, None] @ rotations)[..., 0, :], whiten @ rotations, np.maximum(spectra, 0), sizes)
    priors = [np.where(found[..., 0, 0], np.log(2 * prior), -np.inf) for prior in (0.9, 0.1)]
    return family._replace(log_evidence=family.log_evidence + np.concatenate(priors))


def _few_coefficients(difference: Array, null: Posterior, sizes: Array) -> Posterior:
    """A bias in a few coefficients.

    The set grows greedily, and every one-coefficient extension of every set on the way
    enters the average. Sets that are never visited only lower this kind's evidence.
    """
    replicates, size = difference.shape
    each = np.arange(replicates)
    steps = min(size // 2, MOST_SPARSE)
    count_prior = 1 / np.arange(1, steps + 1)
    count_prior /= count_prior.sum()
    # A slab near the noise level is a dense bias, so only the larger sizes are used.
    slab_prior = np.log(SIZE_PRIOR[4::2] / SIZE_PRIOR[4::2].sum())
    precision = null.precision
    slabs = sizes[:, None, 4::2] / diagonal(precision)[..., None]
    taken = np.zeros((replicates, size, 1))
    path = null.log_evidence
    precisions, totals = np.empty((replicates, steps, size, size)), np.empty((replicates, steps))
    scores, first, second = np.empty((3, replicates, steps, size))
    for step in range(steps):
        # Extension (j, slab) has precision K - drop K e_j e_j' K.
        score = precision @ difference[..., None]
        growth = 1 + slabs * np.maximum(diagonal(precision), 0.0)[..., None]
        drop = slabs / growth
        gain = 0.5 * (drop * score**2 - np.log(growth)) + slab_prior + taken
        weights, total = _normalise(gain.reshape(replicates, -1))
        weights = weights.reshape(gain.shape)
        path = path + total + np.log((step + 1) / (size - step))
        precisions[:, step], scores[:, step], totals[:, step] = precision, score[..., 0], path
        first[:, step], second[:, step] = np.vecdot(weights, drop), np.vecdot(weights * drop, drop)

        mass = weights.sum(-1)
        best = mass.argmax(-1)
        share, column = mass[each, best], precision[each, best]
        path = path + np.log(share)
        precision = precision - (first[each, step, best] / share)[:, None, None] * outer(column)
        taken[each, best] = -np.inf

    weights, log_evidence = _normalise(totals + np.log(count_prior))
    weights, stacked = weights[..., None], precisions.reshape(replicates, -1, size)

    def sandwich(middle: Array) -> Array:
        return stacked.mT @ ((weights * middle).reshape(replicates, -1, 1) * stacked)

    pull = times(precisions, first * scores)
    moment = (weights * (scores - pull)).mT @ (scores - pull) - (weights * pull).mT @ pull
    average = np.einsum("rs,rsij->rij", weights[..., 0], precisions) - sandwich(first)
    return Posterior(log_evidence, average, moment + sandwich(second * scores**2))


def _normalise(log_weights: Array) -> tuple[Array, Array]:
    """Return the weights along the last axis, and the logarithm of their sum."""
    top = log_weights.max(-1, keepdims=True)
    weights = np.exp(log_weights - top)
    total = weights.sum(-1, keepdims=True)
    return weights / total, (top + np.log(total))[..., 0]
