"""Repeat a fit on resampled rows: a block of replicates at once where the outcome is Gaussian."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from causalstats.data import Basis, Design, Rows
from causalstats.exceptions import IdentificationError
from causalstats.fusion.algebra import diagonal, invert, submatrix, times
from causalstats.fusion.evidence import Estimate
from causalstats.fusion.fitting import Original, fit_design
from causalstats.fusion.folds import Folds, deal, experiment_rows, units_of
from causalstats.fusion.options import Options
from causalstats.fusion.sources import EXPERIMENT, OBSERVATIONAL, Sources
from causalstats.fusion.weights import Setting, Weight, weigh
from causalstats.inference.covariance import CLUSTERED, POWERS
from causalstats.inference.resampling import Block, Refit, Statistics
from causalstats.solvers.sums import group_sums, weighted_products

_INFLATED = 1e7  # Past this variance inflation, cross-products are not trusted and the replicate is fitted by QR.


@dataclass(frozen=True, eq=False)
class FusionRefit(Refit):
    """Besides ``params`` and ``bse``, a replicate keeps the experiment's estimate and the one that assumes no bias."""

    options: Options
    cov_type: str
    sources: Sources

    def population(self) -> Rows:
        """Every row is numbered as a cluster if it has none, so that its copies can stay in one fold."""
        rows = self.design.rows
        return replace(rows, clusters=np.arange(len(rows))) if rows.clusters is None and self.options.tuned else rows

    def fitted(self) -> np.ndarray:
        fitted = np.zeros((2, len(self.design.basis.kept)))
        fitted[EXPERIMENT] = self.sources.fits[EXPERIMENT].coefficients[0]
        fitted[OBSERVATIONAL, self.sources.estimated] = self.sources.fits[OBSERVATIONAL].coefficients[0]
        return fitted

    def one(self, design: Design) -> Statistics:
        original = Original(self._folds_of, self.sources.pair.observational.rows)
        try:
            _, setting, weight = fit_design(design, self.cov_type, self.options, original)
        except IdentificationError:
            design = _within_experiment(design)
            _, setting, weight = fit_design(design, self.cov_type, self.options, original)
        lost = design.basis.aliased & ~self.design.basis.aliased
        return {name: np.where(lost, np.nan, values[0]) for name, values in _statistics(setting, weight).items()}

    def batch(self, block: Block) -> Statistics | None:
        design, pair = self.design, self.sources.pair
        if not design.likelihood.least_squares or design.absent or not self._whole_clusters(block):
            return None
        grams, every = block.grams(), np.arange(len(design.basis.kept))
        experiment, shaky = self._estimate(block, grams, EXPERIMENT, every, pair.experiment)
        other, unsteady = self._estimate(block, grams, OBSERVATIONAL, self.sources.estimated, pair.observational)
        pair = replace(pair, experiment=experiment, observational=other, expected=experiment.coefficients @ pair.link.T)

        def folds() -> Folds:
            found = self._block_folds(block)
            found.grams[shaky] = design.grams[EXPERIMENT] / found.grams.shape[1]
            return found

        setting = Setting.of(pair, design.basis, design.layout.names, self.options, folds, False)
        statistics = _statistics(setting, weigh(setting))
        statistics["params"][shaky | unsteady] = np.nan
        return statistics

    @cached_property
    def _deal(self) -> np.ndarray:
        units = units_of(self.design, experiment_rows(self.design))
        return deal(units.max() + 1, self.options.folds, self.options.seed)

    def _folds_of(self, rows: Rows) -> np.ndarray:
        """The resampler numbers a source's clusters consecutively, and adds the number of rows for each copy."""
        assert rows.clusters is not None
        return self._deal[rows.clusters % self.design.nobs % len(self._deal)]

    def _block_folds(self, block: Block) -> Folds:
        span, rows = block.population.spans[EXPERIMENT], block.population.rows
        at = np.arange(span.start, span.stop)
        numbers = self._folds_of(rows.take(span)) if self.options.tuned else np.zeros_like(at)
        parts = [at[numbers == fold] for fold in np.unique(numbers)]
        counts = np.ones((len(block), len(rows))) if block.counts is None else block.counts
        weights = np.stack([counts[:, part] @ rows.weights_at(part) for part in parts], axis=1)
        return Folds(np.stack([block.gram(part) for part in parts], axis=1), weights)

    def _whole_clusters(self, block: Block) -> bool:
        clusters = block.population.rows.clusters
        if self.cov_type not in CLUSTERED or block.counts is None or clusters is None:
            return True
        return bool((block.counts == block.counts[:, np.unique(clusters, return_index=True)[1][clusters]]).all())

    def _estimate(
        self, block: Block, grams: np.ndarray, source: int, columns: np.ndarray, original: Estimate
    ) -> tuple[Estimate, np.ndarray]:
        """One source's fits, and a mask of the replicates for which the original fit stands in."""
        gram, rows = submatrix(grams[:, source], np.append(columns, -1)), block.sizes()[:, source]
        bread = invert(gram[:, :-1, :-1])
        inflation = np.abs(diagonal(bread)) * np.maximum(diagonal(gram)[:, :-1], 1e-100)
        shaky = ~(inflation.max(axis=1) < _INFLATED) | (rows <= len(columns))
        bread[shaky] = original.bread
        coefficients = times(bread, gram[:, :-1, -1])
        df = np.maximum(rows - len(columns), 1)
        if self.cov_type == "nonrobust":
            squares = np.maximum(gram[:, -1, -1] - (coefficients * gram[:, :-1, -1]).sum(axis=1), 0.0)
            covariance = (squares / df)[:, None, None] * bread
        else:
            covariance = bread @ self._meat(block, source, columns, coefficients, bread, rows, df) @ bread
        coefficients[shaky], covariance[shaky] = original.coefficients, original.covariance
        return replace(original, coefficients=coefficients, covariance=covariance, bread=bread), shaky

    def _meat(
        self,
        block: Block,
        source: int,
        columns: np.ndarray,
        coefficients: np.ndarray,
        bread: np.ndarray,
        rows: np.ndarray,
        df: np.ndarray,
    ) -> np.ndarray:
        """The middle of each replicate's sandwich, with the small-sample factors of ``regress``."""
        population = block.population
        span = population.spans[source]
        values, weights = population.standardised[span], population.rows.weights_at(span)
        exog, endog = values[:, columns], values[:, -1] if block.outcomes is None else block.outcomes[:, span]
        residuals = (endog - coefficients @ exog.T) * weights
        counts = np.ones_like(residuals) if block.counts is None else block.counts[:, span]
        if self.cov_type == "HC1":
            return weighted_products(counts * residuals**2, exog) * (rows / df)[:, None, None]
        if self.cov_type in ("HC2", "HC3"):
            leverage = weights * np.stack([np.einsum("nk,nk->n", exog @ own, exog) for own in bread])
            return weighted_products(
                counts * (residuals / np.maximum(1 - leverage, 1e-6) ** POWERS[self.cov_type]) ** 2, exog
            )
        assert population.rows.clusters is not None
        clusters = population.rows.clusters[span]
        draws = counts[:, np.sort(np.unique(clusters, return_index=True)[1])]
        meat, step = np.empty_like(bread), max(2**20 // exog.size, 1)
        for start in range(0, len(block), step):
            part = slice(start, start + step)
            scores = (residuals[part].T[:, :, None] * exog[:, None]).reshape(len(exog), -1)
            sums = group_sums(clusters, scores)[1].reshape(draws.shape[1], -1, len(columns)).swapaxes(0, 1)
            meat[part] = (sums.mT * draws[part, None]) @ sums
        drawn = draws.sum(axis=1)
        return meat * (drawn / np.maximum(drawn - 1, 1) * (rows - 1) / df)[:, None, None]


def trusting(setting: Setting) -> np.ndarray:
    """(replicates, k): the best estimate if there is no bias."""
    contrast = setting.contrast
    return contrast.estimate + times(contrast.cross @ contrast.precision, contrast.difference)


def _statistics(setting: Setting, weight: Weight) -> Statistics:
    basis, estimate = setting.basis, setting.contrast.estimate
    errors = np.sqrt(np.maximum((basis.matrix @ weight.covariance * basis.matrix).sum(axis=2), 0.0))
    return {
        "params": _to_params(basis, estimate + weight.shift),
        "bse": np.where(basis.matrix.any(axis=1), errors, np.nan),
        "params_interventional": _to_params(basis, estimate),
        "params_trusting": _to_params(basis, trusting(setting)),
    }


def _to_params(basis: Basis, standardised: np.ndarray) -> np.ndarray:
    return basis.to_params(standardised[:, None])


def _within_experiment(design: Design) -> Design:
    """Drop the observational rows with a level that this replicate's experiment lost."""
    rows, unseen = design.rows, linalg.null_space(design.roots[EXPERIMENT][:, :-1], 1e-9)
    inside = np.abs(design.basis.standardise(rows) @ unseen).sum(axis=1) < 1e-6
    if not inside[rows.sample == OBSERVATIONAL].any():
        raise IdentificationError("The experiment lost all variation in a column.")
    return design.with_rows(rows.take(inside))
