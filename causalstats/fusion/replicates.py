"""Repeat a fit on resampled rows. The code is the fit's own; it runs on a whole block at once where it can."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from causalstats.data import Design, Rows
from causalstats.exceptions import IdentificationError
from causalstats.fusion.comparability import Range
from causalstats.fusion.evidence import Estimate, Evidence
from causalstats.fusion.folds import EXPERIMENT, Folds, deal, experiment_rows
from causalstats.fusion.options import Options
from causalstats.fusion.prognostic import ScoredLayout
from causalstats.fusion.regressions import Regressions
from causalstats.fusion.shapes import Shape, combined_shape
from causalstats.fusion.sources import Coverage, Fitter, coverages, gather
from causalstats.fusion.treatment import ExperimentTable
from causalstats.fusion.weights import METHODS
from causalstats.inference.block_regression import regress_block, suits
from causalstats.inference.blocks import Block
from causalstats.inference.resampling import Refit, Statistics

_CELLS = 2**21  # Replicates times the squared number of differences, held at once.


@dataclass(frozen=True, eq=False)
class FusionRefit(Refit):
    """Besides ``params`` and ``bse``, a replicate keeps the experiment's own estimate.

    Attributes
    ----------
    fits, covered : the fit's regressions, on the rows that it used, and what each source estimates there
    limits : the range beyond which rows were set aside, or None
    """

    options: Options
    fits: Regressions
    covered: list[Coverage]
    limits: Range | None
    table: ExperimentTable

    @property
    def shortcuts(self) -> tuple[str, ...]:
        options, own = self.options, METHODS[self.options.method].options
        scored = isinstance(self.design.layout, ScoredLayout)
        convex = "bias_bounds" in own and ("penalty" in own or bool(options.bounds))
        uncorrected = self.fits.cov_type == "CR2" and self._batched
        taken = [
            (scored, "The prognostic score is not trained again; to the experiment it is a fixed covariate."),
            (self.limits is not None, "The external rows that the fit set aside stay out."),
            (self.padded, "An arm without events has none in any replicate, so rely on the fit's own interval for it."),
            (options.folds is not None, "Each row keeps its fold of the cross-validation."),
            (convex, "The bias comes from a path solver, in place of cvxpy."),
            (uncorrected, "The weight uses the plain cluster covariance in place of CR2."),
        ]
        return tuple(sentence for holds, sentence in taken if holds)

    @property
    def padded(self) -> bool:
        """Whether half events were added to the experiment."""
        return EXPERIMENT in self.fits.padded_samples

    @cached_property
    def experiment(self) -> Rows:
        """Its rows, one for each observation if they are to be dealt into folds."""
        rows = experiment_rows(self.design)
        if self.options.folds is None or rows.frequencies is None:
            return rows
        return replace(rows.expanded(), frequencies=np.ones(rows.nobs))

    @cached_property
    def shape(self) -> Shape:
        return combined_shape(self.fits, self.covered, self.options)

    def population(self) -> Rows:
        """The ``positions`` of the experiment's rows are those in ``experiment``."""
        rows = self.fits.design.rows
        own = replace(self.experiment, positions=np.arange(len(self.experiment)))
        return Rows.stack([own, rows.take(rows.sample != EXPERIMENT)])

    def fitted(self) -> np.ndarray:
        fitted = np.zeros((len(self.design.samples), len(self.design.basis.kept)))
        fitted[EXPERIMENT] = self.fits(EXPERIMENT, np.arange(fitted.shape[1])).coefficients
        for own in self.covered:
            fitted[own.sample, own.estimated] = self.fits(own.sample, own.estimated).coefficients
        return fitted

    def evidence(self) -> Evidence:
        """That of the fit itself."""
        own = replace(self.experiment, positions=np.arange(len(self.experiment))) if self.options.folds else None
        return gather(self.fits.design, self.covered, self.fits, self.options, lambda: self._folds(self.fits, own))

    def one(self, design: Design) -> Statistics:
        return self.refitted(design)[0]

    def refitted(self, design: Design) -> tuple[Statistics, Regressions, list[Coverage]]:
        """A replicate's statistics, and the fits behind them."""
        try:
            covered = coverages(design)
        except IdentificationError:
            design = _within_experiment(design)
            covered = coverages(design)
        fits = Regressions(design, self.fits.cov_type)
        evidence = gather(
            design, covered, self._sized(fits), self.options, lambda: self._folds(fits, experiment_rows(design))
        )
        lost = design.basis.aliased & ~self.design.basis.aliased
        found = {name: np.where(lost, np.nan, values[0]) for name, values in self._statistics(evidence).items()}
        return found, fits, covered

    def batch(self, block: Block) -> Statistics | None:
        if not self._batched:
            return None
        step = max(_CELLS // sum(len(own.estimated) for own in self.covered) ** 2, 1)
        if len(block) > step:
            parts: list[Any] = [
                self.batch(block.take(own)) for own in np.array_split(np.arange(len(block)), -(-len(block) // step))
            ]
            return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        fits = _BlockFits(block, self.fits, np.zeros(len(block), dtype=bool))

        def folds() -> Folds:
            span, rows = block.population.spans[EXPERIMENT], block.population.rows
            at, numbers = np.arange(span.start, span.stop), self._fold_numbers[rows.take(span).positions]
            parts = [at[numbers == fold] for fold in np.unique(numbers)]
            counts = np.ones((len(block), len(rows))) if block.counts is None else block.counts
            grams = np.stack([block.gram(part) for part in parts], axis=1)
            grams[fits.failed] = self.design.grams[EXPERIMENT] / len(parts)
            return Folds(grams, np.stack([counts[:, part] @ rows.weights_at(part) for part in parts], axis=1))

        statistics = self._statistics(gather(self.fits.design, self.covered, fits, self.options, folds))
        statistics["params"][fits.failed] = np.nan
        return statistics

    @property
    def _batched(self) -> bool:
        likelihood = self.design.likelihood
        plain = not (likelihood.censored or self.fits.padded or self.options.folds)
        return likelihood.least_squares or (suits(likelihood) and plain)

    @cached_property
    def _fold_numbers(self) -> np.ndarray:
        assert self.options.folds is not None
        return deal(self.design, self.experiment, self.options.folds, self.options.seed)

    def _folds(self, fits: Regressions, rows: Any) -> Folds:
        fit = fits.regression(EXPERIMENT, np.arange(len(fits.design.basis.kept)))
        return Folds.of(fits.design, rows, self._fold_numbers[rows.positions], fit.coefficients, fit.likelihood)

    def _sized(self, fits: Regressions) -> Fitter:
        """Drawing clusters changes the number of rows, which shapes the priors; a replicate keeps the fit's."""

        def fit(sample: int | None, columns: np.ndarray) -> Estimate:
            found = fits(sample, columns)
            return replace(found, rows=float(self.fits.design.samples.counts[sample])) if sample else found

        return fit

    def _statistics(self, evidence: Evidence) -> Statistics:
        method, basis, estimate = METHODS[self.options.method], evidence.basis, evidence.experiment.coefficients
        weight = method(evidence, replace(self.options, reported=False))
        errors = np.sqrt(np.maximum((basis.matrix @ weight.covariance * basis.matrix).sum(axis=2), 0.0))
        found = {"params": estimate + weight.shift, "params_interventional": estimate}
        if self.options.interval == "leaning":
            found["params_if_unbiased"] = method.sees(evidence).comparison.if_unbiased
        found = {name: basis.to_params(values[:, None]) for name, values in found.items()}
        return found | {"bse": np.where(basis.matrix.any(axis=1), errors, np.nan)}


@dataclass(eq=False)
class _BlockFits:
    """A ``Fitter`` for a block. ``failed`` masks the replicates for which the original fit stands in."""

    block: Block
    original: Regressions
    failed: np.ndarray

    def __call__(self, sample: int | None, columns: np.ndarray) -> Estimate:
        original = self.original(sample, columns)
        fit = regress_block(self.block, self.original.cov_type, columns, original.coefficients[0], sample=sample)
        self.failed |= fit.failed
        covariance = np.where(fit.failed[:, None, None], original.covariance, fit.covariance)
        bread = np.where(fit.failed[:, None, None], original.bread, fit.bread)
        return replace(original, coefficients=fit.coefficients, covariance=covariance, bread=bread)


def _within_experiment(design: Design) -> Design:
    """Drop the external rows with a level that this replicate's experiment lost."""
    rows, unseen = design.rows, linalg.null_space(design.roots[EXPERIMENT][:, :-1], 1e-9)
    inside = np.abs(design.basis.standardise(rows) @ unseen).sum(axis=1) < 1e-6
    if not np.bincount(rows.sample, inside, len(design.samples)).all():
        raise IdentificationError("The experiment lost all variation in a column.")
    return design.with_rows(rows.take(inside))
