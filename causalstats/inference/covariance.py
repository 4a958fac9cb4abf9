"""Sandwich covariances: of a regression and of other estimating equations, and their parts."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from causalstats.data import Design
from causalstats.exceptions import DataError
from causalstats.inference import meat
from causalstats.inference.clusters import by_cluster, by_corrected_cluster
from causalstats.inference.crossed import each_way, reclustered, two_way
from causalstats.inference.freedom import Freedom
from causalstats.inference.points import Point
from causalstats.inference.scores import scores_at
from causalstats.solvers.sums import group_sums, weighted_products

CLUSTERED = ("CR2", "cluster")
POWERS = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}
"""Each row's residual is divided by one less its leverage, to this power."""


@dataclass(frozen=True, eq=False)
class Sandwich:
    """A covariance, the most degrees of freedom that a contrast can have, and each contrast's own if they differ."""

    covariance: np.ndarray
    df: float
    freedom: Freedom | None = None


def regression_sandwich(
    design: Design, point: Point, cov_type: str, bread: np.ndarray, root: np.ndarray, nobs: int, parameters: int
) -> Sandwich:
    """The robust covariance of a regression's coefficients.

    Parameters
    ----------
    bread : the inverse Hessian in the coordinates of ``root``
    root : ``root @ root.T`` inverts the Hessian as far as the rows' positive curvatures make it up
    parameters : the coefficients, the levels and the nuisance parameters
    """
    if cov_type in CLUSTERED and design.samples.two_way:
        one_way = partial(regression_sandwich, point=point, cov_type=cov_type, bread=bread, root=root)
        return _joined([one_way(own, nobs=nobs, parameters=parameters) for own in each_way(design)], cov_type)
    reader = meat.Whitened(design.basis, design.likelihood, point, root)
    if cov_type in CLUSTERED:
        middle = (by_corrected_cluster if cov_type == "CR2" else by_cluster)(design, reader)
    elif design.samples.clustered and design.samples.groups is not None:
        # The user's row is a group of trials. A default leaves the design unclustered, and so goes by trials.
        middle = by_corrected_cluster(reclustered(design, lambda rows: rows.groups), reader, POWERS[cov_type])
    else:
        middle = meat.by_row(design, reader, POWERS[cov_type])
    df = _most_df(cov_type, nobs - parameters, middle.clusters)
    factor = small_sample(cov_type, nobs, parameters, middle.clusters, design.likelihood.least_squares)
    covariance, units = sandwich(root @ bread, factor * middle.squares), middle.influential
    if units is None:
        return Sandwich(covariance, df)
    coordinates = np.diag(np.linalg.norm(root, axis=1))
    freedom = Freedom(root, units.blind, df, coordinates, middle.slight, units)
    return Sandwich(covariance, df, freedom if np.isfinite(df) else freedom.for_normal_tests())


def equations_sandwich(design: Design, point: Point, cov_type: str, transforms: np.ndarray) -> tuple[np.ndarray, float]:
    """The robust covariance, and its df, of an estimate whose error is a sum of the samples' transformed scores.

    Such an estimate has no leverages, so it gets the factor of HC1 or of "cluster" in their place.
    """
    clustered, size = cov_type in CLUSTERED, len(point.columns)
    if clustered and design.samples.two_way:
        ways = [Sandwich(*equations_sandwich(own, point, cov_type, transforms)) for own in each_way(design)]
        return (joined := _joined(ways, cov_type)).covariance, joined.df
    (sums,) = scores_at(design, [point], clustered)
    df = _most_df(cov_type, design.nobs - size, sums.clusters)
    factor = small_sample("cluster" if clustered else "HC1", design.nobs, size, sums.clusters)
    return (1.0 if cov_type == "HC0" else factor) * sums.variance(transforms), df


def summed_squares(
    values: np.ndarray,
    factors: np.ndarray,
    counts: np.ndarray,
    clusters: np.ndarray | None = None,
    copies: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The summed outer products (replicates, k, k) of the independent units' scores, and the number of units.

    An observation's score is its row of ``values`` (rows, k) times its entry of ``factors`` (replicates, rows), and
    ``counts`` (replicates, rows) has the number of observations. With ``clusters`` (rows,), ``copies`` (replicates,
    rows) says how often each row's cluster was drawn; each copy is then a cluster with its share of the counts.
    """
    if clusters is None:
        return weighted_products(counts * factors**2, values), counts.sum(axis=1)
    copies = np.ones_like(counts) if copies is None else copies
    factors, squares = factors * counts / np.sqrt(np.maximum(copies, 1)), []
    for own in np.array_split(factors, min(factors.size * values.shape[1] // 2**20 + 1, len(factors))):
        sums = group_sums(clusters, own.T[:, :, None] * values[:, None])[1].swapaxes(0, 1)
        squares.append(sums.mT @ sums)
    sizes = group_sums(clusters, np.ones(len(clusters)))[1][:, None]
    drawn = (group_sums(clusters, counts.T)[1] > 0) * group_sums(clusters, copies.T)[1] / sizes
    return np.concatenate(squares), drawn.sum(axis=0)


def sandwich(bread: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Both may have a leading axis of replicates."""
    return bread @ squares @ bread.mT


def small_sample(
    cov_type: str, nobs: float | np.ndarray, parameters: int, clusters: float | np.ndarray, least_squares: bool = True
) -> float | np.ndarray:
    """statsmodels' factor on a sandwich that is not corrected for leverage."""
    if cov_type == "cluster":
        return clusters / np.maximum(clusters - 1, 1) * (nobs - 1) / np.maximum(nobs - parameters, 1)
    return nobs / np.maximum(nobs - parameters, 1) if cov_type == "HC1" and least_squares else 1.0


def _joined(ways: list[Sandwich], cov_type: str) -> Sandwich:
    """From the sandwiches of ``each_way``. A contrast has the lesser of its two degrees of freedom."""
    first, second, cells = ways
    covariance = two_way(first.covariance, second.covariance, cells.covariance, each_part=cov_type == "CR2")
    return Sandwich(covariance, min(first.df, second.df), first.freedom and first.freedom.with_other(second.freedom))


def _most_df(cov_type: str, df_resid: int, clusters: int) -> float:
    if cov_type not in CLUSTERED:
        return float(df_resid) if cov_type == "HC2" else np.inf
    if clusters < 2:
        raise DataError("A cluster-robust covariance needs at least two clusters in each sample that is fitted.")
    return clusters - 1.0
