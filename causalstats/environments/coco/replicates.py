"""CoCo's rule and fit on bootstrap replicates, over an axis of them where the likelihood allows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from causalstats.data import Design, Rows
from causalstats.environments.coco.effects import effects
from causalstats.environments.coco.levels import Between, Split, contrast_maps, working_levels
from causalstats.environments.coco.noise import noise_of
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.estimator import Replicates, statistics
from causalstats.inference.block_regression import level_derivatives, regress_block, suits
from causalstats.inference.blocks import Block
from causalstats.inference.regression import regress
from causalstats.inference.resampling import Statistics
from causalstats.likelihoods.starts import INFINITE
from causalstats.solvers.algebra import ratio

_FEWEST_ROWS = 30  # With fewer, the rows that are drawn twice pass for changes in an environment's noise.


@dataclass(frozen=True, eq=False)
class CoCoReplicates(Replicates):
    estimate: Any  # The estimator's module imports this one.

    @property
    def shortcuts(self) -> tuple[str, ...]:
        if self._on_groups:
            return ("The terms are the fit's, which were chosen on the groups' shares of events.",)
        if not self._selects:
            return ("The terms are the fit's, since a resample of such small environments would seem to refute some.",)
        return (
            "The selection's rule is repeated, but its search starts from the fit's terms, and takes from the fit how "
            "noisy its statistics are and whether the environments differ in level and noise.",
        )

    @property
    def _selects(self) -> bool:
        return not (self._small or self._on_groups)

    @property
    def _small(self) -> bool:
        return bool(np.median(self.design.samples.counts) < _FEWEST_ROWS)

    @property
    def _on_groups(self) -> bool:
        return bool(self.estimate.rule.scatter.sizes.sum() < self.design.nobs)

    @property
    def _conditions(self) -> bool:
        return self.estimate.pooling.own_levels and self.design.likelihood.conditional and self._small

    @cached_property
    def _batches(self) -> bool:
        """Whether the fit's slopes are those of the plain regression, and not corrected for many small environments."""
        design, fit = self.design, self.estimate.effects
        if not suits(design.likelihood) or fit.separated:
            return False
        if design.likelihood.least_squares or not self.estimate.pooling.own_levels:
            return True
        plain = regress(design, columns=self.task.varying(self.estimate.columns), absorb=True)
        return np.allclose(plain.coefficients, fit.fit.coefficients, atol=1e-7)

    def population(self) -> Rows:
        if not self._conditions:
            return super().population()
        rows = self.design.rows.expanded()
        return replace(rows, positions=np.arange(len(rows)))

    def one(self, design: Design) -> Statistics:
        if self._conditions and design.rows.positions is not None:
            # Given its environment's total, a row that is drawn twice must count twice, and not be two rows.
            _, first, copies = np.unique(design.rows.positions, return_index=True, return_counts=True)
            rows = design.rows.take(first)
            design = design.with_rows(replace(rows, weights=rows.weights_at() * copies))
        task, fit = replace(self.task, design=design), self.estimate
        if not np.array_equal(design.basis.kept, self.design.basis.kept):
            return super().one(design)
        scatter = Scatter.of(design)
        columns = task.terms.columns(self._kept(scatter, wild=False)[0])
        start = design.basis.from_params(self.design.basis.to_params(fit.on_all_columns(task.width)))
        found = effects(task, scatter, columns, replace(fit.pooling, own_slopes=False), start)
        return statistics(found.params, found.covariance)

    def batch(self, block: Block) -> Statistics | None:
        if not self._batches:
            return None
        scatter, size = Scatter.of_block(block), len(self.estimate.effects.params)
        sets, numbers = np.unique(self._kept(scatter, block.wild), axis=0, return_inverse=True)
        params, errors = np.full((2, len(block), size), np.nan)
        for number, members in enumerate(sets):
            if (at := np.flatnonzero((numbers == number) & scatter.sizes.all(axis=1))).size:
                params[at], errors[at] = self._solve(block.take(at), scatter.take(at), self.task.terms.columns(members))
        return {"params": params, "bse": errors}

    def _kept(self, scatter: Scatter, wild: bool) -> np.ndarray:
        if not self._selects:
            return np.repeat(self.estimate.selection.kept, len(scatter), axis=0)
        rule, start = self.estimate.rule, self.estimate.selection.trusted
        corrections = replace(rule.corrections, resampled=not wild)
        rule = replace(rule, scatter=scatter, corrections=corrections)
        trusted, against = rule.settle(np.repeat(start, len(scatter), axis=0))
        return rule.kept(against, trusted)

    def _solve(self, block: Block, scatter: Scatter, columns: np.ndarray) -> np.ndarray:
        """(2, replicates, coefficients): what ``effects`` gives. Errors leave out the spread."""
        task, basis, pooling, fit = self.task, self.design.basis, self.estimate.pooling, self.estimate.effects.fit
        varying = task.varying(columns) if pooling.own_levels or pooling.noise else columns
        solved = varying if pooling.own_levels else columns
        found = regress_block(
            block,
            self.estimate.effects.cov_type if task.cov_type == "nonrobust" and fit.overdispersed else task.cov_type,
            solved,
            self.estimate.on_all_columns(task.width)[0, solved],
            sample_weights=pooling.noise and pooling.noise.weights(scatter, varying),
            levels=fit.levels and fit.levels.values[:, 0],
        )
        (params, errors), good = found.in_units(basis, solved), np.flatnonzero(~found.failed)
        if found.levels is None:
            return np.array([params, errors])
        split, width = Split.of(task, self.estimate.rule.scatter, columns), len(self.estimate.effects.params)
        errors[:, basis.kept[split.constant]] = np.nan
        whole = np.pad([params, errors], ((0, 0), (0, 0), (0, width - params.shape[1])))
        whole[1, :, params.shape[1] :] = np.nan
        if good.size:
            slopes, levels = found.coefficients[good], found.levels[good]
            whole[0, good] += self._from_levels(block.take(good), scatter.take(good), split, slopes, levels)
        return whole

    def _from_levels(
        self, block: Block, scatter: Scatter, split: Split, slopes: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """(replicates, coefficients): what ``levelled`` adds."""
        design, contrasts = self.design, self.estimate.pooling.contrasts

        def step(fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            scores, information = level_derivatives(block, split.varying, slopes, fitted[:, 0])[:, :, None]
            return ratio(scores, information), information

        if design.likelihood.least_squares:
            bounded, values, precisions = np.False_, levels, scatter.masses / noise_of(scatter, split.varying)
        else:
            bounded = np.abs(levels) == INFINITE
            values, precisions = (
                own[:, 0] for own in working_levels(step, levels[:, None], bounded[:, None], split.features)
            )
        between = Between.of(split.features, values, precisions)
        if contrasts is None:
            return np.einsum("rpe,re->rp", split.maps(design.basis, between), values)
        return np.where(bounded, between.levels, levels) @ contrast_maps(design, contrasts).T
