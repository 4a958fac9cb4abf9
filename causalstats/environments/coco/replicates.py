"""CoCo's rule and fit on bootstrap replicates, over an axis of them where cross-products suffice."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causalstats.data import Design, Rows
from causalstats.environments.coco.effects import effects
from causalstats.environments.coco.levels import Between, Split, contrast_maps
from causalstats.environments.coco.noise import noise_of
from causalstats.environments.coco.scatter import Scatter
from causalstats.environments.estimator import Replicates, statistics, well_conditioned
from causalstats.inference.blocks import Block
from causalstats.inference.resampling import Statistics

_FEWEST_ROWS = 30  # With fewer, the rows that are drawn twice pass for changes in an environment's noise.


@dataclass(frozen=True, eq=False)
class CoCoReplicates(Replicates):
    estimate: Any  # The estimator's module imports this one.

    @property
    def shortcuts(self) -> tuple[str, ...]:
        if not self._selects:
            return ("The terms are the fit's, since a resample of such small environments would seem to refute some.",)
        return (
            "The selection's rule is repeated, but its search starts from the fit's terms, and takes from the fit how "
            "noisy its statistics are and whether the environments differ in level and noise.",
        )

    @property
    def _selects(self) -> bool:
        return bool(np.median(self.design.samples.counts) >= _FEWEST_ROWS)

    @property
    def _conditions(self) -> bool:
        return self.estimate.pooling.own_levels and self.design.likelihood.conditional and not self._selects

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
        if not self.design.likelihood.least_squares:
            return None
        scatter, size = Scatter.of_block(block), len(self.estimate.effects.params)
        sets, numbers = np.unique(self._kept(scatter, block.wild), axis=0, return_inverse=True)
        params, errors = np.full((2, len(block), size), np.nan)
        for number, members in enumerate(sets):
            columns, at = self.task.terms.columns(members), np.flatnonzero(numbers == number)
            varying = self.task.varying(columns)
            at = at[well_conditioned(scatter.pooled_within[np.ix_(at, varying, varying)], self.design)]
            at = at[scatter.sizes[at].all(axis=1)]
            if at.size:
                params[at], errors[at] = self._solve(block.take(at), scatter.take(at), columns, varying)
        return {"params": params, "bse": errors}

    def _kept(self, scatter: Scatter, wild: bool) -> np.ndarray:
        if not self._selects:
            return np.repeat(self.estimate.selection.kept, len(scatter), axis=0)
        rule, start = self.estimate.rule, self.estimate.selection.trusted
        corrections = replace(rule.corrections, resampled=not wild)
        rule = replace(rule, scatter=scatter, corrections=corrections)
        trusted, against = rule.settle(np.repeat(start, len(scatter), axis=0))
        return rule.kept(against, trusted)

    def _solve(self, block: Block, scatter: Scatter, columns: np.ndarray, varying: np.ndarray) -> np.ndarray:
        """(2, replicates, coefficients): what ``effects`` gives, by linear algebra. Errors leave out the spread."""
        task, basis, pooling = self.task, self.design.basis, self.estimate.pooling
        weights = np.ones(scatter.sizes.shape) if pooling.noise is None else pooling.noise.weights(scatter, varying)
        solved = varying if pooling.own_levels else columns
        at = np.append(solved, -1)
        products = np.einsum("re,reij->rij", weights, scatter.within)[:, at[:, None], at]
        if not pooling.own_levels:
            means = scatter.means[..., at] * np.sqrt(weights * scatter.masses)[..., None]
            products += means.mT @ means
        bread = np.linalg.inv(products[:, :-1, :-1])
        slopes = (bread @ products[:, :-1, -1:])[..., 0]
        params, covariances = (
            basis.to_params(slopes[:, None], solved),
            self._covariances(block, products, bread, slopes, solved, weights),
        )
        variances = np.sum(basis.matrix[:, solved] @ covariances * basis.matrix[:, solved], axis=2)
        errors = np.sqrt(np.where(variances > 0, variances, np.nan))
        if not pooling.own_levels:
            return np.array([params, errors])
        levels = scatter.means[..., -1] - np.einsum("rek,rk->re", scatter.means[..., solved], slopes)
        split = Split.of(task, self.estimate.rule.scatter, columns)
        errors[:, basis.kept[split.constant]] = np.nan
        if pooling.contrasts is None:
            between = Between.of(split.features, levels, scatter.masses / noise_of(scatter, varying))
            return np.array([params + np.einsum("rpe,re->rp", split.maps(basis, between), levels), errors])
        shifts = levels @ contrast_maps(self.design, pooling.contrasts).T
        padding = ((0, 0), (0, shifts.shape[1] - params.shape[1]))
        return np.array([np.pad(params, padding) + shifts, np.pad(errors, padding, constant_values=np.nan)])

    def _covariances(
        self,
        block: Block,
        products: np.ndarray,
        bread: np.ndarray,
        slopes: np.ndarray,
        columns: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """The fit's kind; or NaN for a robust one within environments, where the spread of the draws stands in."""
        if self.task.cov_type == "nonrobust":
            squares = products[:, -1, -1] - np.sum(slopes * products[:, :-1, -1], axis=1)
            return bread * (squares / self.estimate.effects.fit.df_resid)[:, None, None]
        if self.estimate.pooling.own_levels:
            return bread * np.nan
        exog, factors = block.population.standardised[:, columns], weights[:, block.population.rows.sample]
        return block.sandwich(self.task.cov_type, bread, exog, block.residuals(exog, slopes), factors=factors)
