"""Bootstrap replicates of IRM, V-REx and RVP for a Gaussian outcome, whose only intervals these are.

Every risk and every penalised term is then a quadratic form, so Newton's method can run on all replicates at once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from causalstats.environments.estimator import Replicates, well_conditioned
from causalstats.environments.rivals.penalties import GRID, Penalty, nearly_best, power_sums, steps_to
from causalstats.environments.task import Task
from causalstats.inference.resampling import Block, Statistics
from causalstats.solvers.locks import LOCK


@dataclass(frozen=True, eq=False)
class PenalisedReplicates(Replicates):
    """The fit with the user's ``weight`` or with tuning."""

    penalty: Penalty
    weight: float | None
    second_start: Callable[[Task], np.ndarray]

    @property
    def shortcuts(self) -> tuple[str, ...]:
        return (
            "Replicates are solved together by Newton's method, and take their second start from the original rows.",
        )

    def batch(self, block: Block) -> Statistics | None:
        grams, params = block.grams(), np.full((len(block), len(self.design.layout.names)), np.nan)
        at = well_conditioned(grams.sum(axis=1), self.design)
        if (at := at[block.sizes()[at].all(axis=1)]).size:
            params[at] = self.design.basis.to_params(self._coefficients(block.take(at), grams[at])[:, None])
        return {"params": params, "bse": params * np.nan}

    @cached_property
    def _second_start(self) -> np.ndarray:
        return self.second_start(self.task)

    def _coefficients(self, block: Block, grams: np.ndarray) -> np.ndarray:
        totals = self._sums(block, np.zeros((len(block), self.task.width)), np.zeros(len(block)))[0]
        # IRM's terms depend on the outcome's origin, which a model with an intercept puts at the mean.
        is_intercept = np.arange(self.task.width) == self.design.basis.intercept
        centres = grams[:, :, -1, :-1].sum(axis=1) @ is_intercept / totals.sum(axis=1)
        shift = np.tile(np.eye(self.task.width + 1), (len(block), 1, 1, 1))
        shift[:, 0, -1, :-1] = -centres[:, None] * is_intercept
        forms, coefficients = _Forms.of(shift @ grams @ shift.mT / totals[..., None, None], self.penalty)
        with LOCK:
            if self.weight is None:
                weights, coefficients = self._tune(block, forms, coefficients, centres)
            else:
                for weight in steps_to(self.weight):
                    weights = np.full(len(block), weight)
                    coefficients = forms.minimise(weights, coefficients)
            other = (
                forms.minimise(weights, np.tile(self._second_start, (len(block), 1))) if weights.any() else coefficients
            )
            lower = forms.objective(weights, other) < forms.objective(weights, coefficients) - 1e-6
        return np.where(lower[:, None], other, coefficients) + centres[:, None] * is_intercept

    def _tune(
        self, block: Block, forms: _Forms, start: np.ndarray, centres: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        path, statistics = np.tile(start, (len(GRID), 1, 1)), np.zeros((len(GRID), len(block)))
        chosen = np.full(len(block), -1)
        for step, weight in enumerate(GRID):
            if not (at := np.flatnonzero(chosen < 0)).size:
                break
            path[step:, at] = forms.take(at).minimise(np.full(len(at), weight), path[step, at])
            statistics[step, at], passes = self.penalty.disagreement(
                self._sums(block.take(at), path[step, at], centres[at])
            )
            chosen[at[passes]] = step
        chosen = np.where(chosen < 0, nearly_best(statistics), chosen)
        failed = np.isnan(path[-1, :, :1])
        return np.array(GRID)[chosen], np.where(failed, np.nan, path[chosen, np.arange(len(block))])

    def _sums(self, block: Block, coefficients: np.ndarray, centres: np.ndarray) -> np.ndarray:
        population = block.population
        sums = np.zeros((5, len(block), len(self.design.samples)))
        for sample, span in population.spans.items():
            eta = coefficients @ population.standardised[span, :-1].T
            endog = population.standardised[span, -1] if block.outcomes is None else block.outcomes[:, span]
            values = self.penalty.rows(self.design.likelihood, eta.reshape(-1, 1), (endog - centres[:, None]).ravel())
            counts = 1.0 if block.counts is None else block.counts[:, span]
            sums[..., sample] = power_sums(values.reshape(eta.shape), population.rows.weights_at(span), counts)
        return sums


@dataclass(frozen=True, eq=False)
class _Forms:
    """With v the coefficients and then -1, the mean risk is ``v' risk v`` and each term is ``v' terms v``."""

    risk: np.ndarray
    terms: np.ndarray
    penalty: Penalty

    @classmethod
    def of(cls, means: np.ndarray, penalty: Penalty) -> tuple[_Forms, np.ndarray]:
        """From each environment's mean products; also the coefficients with the least mean risk."""
        pooled = means.mean(axis=1)
        start = np.linalg.solve(pooled[:, :-1, :-1], pooled[:, :-1, -1:])[..., 0]
        least = (pooled[:, -1, -1] - np.sum(start * pooled[:, :-1, -1], axis=1))[:, None, None]
        is_column = np.append(np.ones(start.shape[1]), 0.0)
        terms = means / least[:, None] * (1.0 if penalty.on_risks else is_column[:, None] + is_column)
        return cls(pooled / least, penalty.deviations(terms, axis=1), penalty), start

    def take(self, replicates: np.ndarray) -> _Forms:
        return replace(self, risk=self.risk[replicates], terms=self.terms[replicates])

    def objective(self, weights: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        vectors = _extended(coefficients)
        terms = np.einsum("nei,ni->ne", (self.terms @ vectors[:, None, :, None])[..., 0], vectors)
        return np.einsum("ni,nij,nj->n", vectors, self.risk, vectors) + weights * self.penalty.total(terms)

    def minimise(self, weights: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Levenberg and Marquardt's damped Newton steps. A replicate that does not settle gets NaN."""
        found, at = np.full(start.shape, np.nan), np.flatnonzero(~np.isnan(start[:, 0]))
        forms, weights, points = self.take(at), weights[at], start[at]
        values, damping = forms.objective(weights, points), np.full(len(at), 0.1)
        for _ in range(400):
            gradient, hessian = forms._derivatives(weights, points)
            metric = forms.risk[:, :-1, :-1]
            step = -np.linalg.solve(hessian + damping[:, None, None] * metric, gradient[..., None])[..., 0]
            trial, length = forms.objective(weights, points + step), np.einsum("ni,nij,nj->n", step, metric, step)
            # A long step could cross to another minimum than the one that the path leads to.
            better = (trial <= values) & (np.sum(step * gradient, axis=1) <= 0) & (length < 8)
            points, values = np.where(better[:, None], points + step, points), np.where(better, trial, values)
            settled = length * (1 + damping) ** 2 < 1e-12
            damping = np.where(better, damping / 3, np.maximum(4 * damping, 0.1))
            found[at[settled]] = points[settled]
            if settled.all():
                break
            if settled.any():
                forms = forms.take(np.flatnonzero(~settled))
                at, weights, points, values, damping = (own[~settled] for own in (at, weights, points, values, damping))
        return found

    def _derivatives(self, weights: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors, count = _extended(coefficients), self.terms.shape[1]
        halves = (self.terms @ vectors[:, None, :, None])[..., 0]
        terms, slopes = np.einsum("nei,ni->ne", halves, vectors), 2 * halves[..., :-1]
        gradient = 2 * np.einsum("ne,nei->ni", terms, slopes) / count
        hessian = 2 * (slopes.mT @ slopes + 2 * np.einsum("ne,neij->nij", terms, self.terms)[:, :-1, :-1]) / count
        if self.penalty.root:
            root = self.penalty.total(terms)[:, None]
            gradient = gradient / (2 * root)
            hessian = (hessian / 2 - gradient[:, :, None] * gradient[:, None, :]) / root[..., None]
        gradient = 2 * np.einsum("nij,nj->ni", self.risk[:, :-1], vectors) + weights[:, None] * gradient
        return gradient, 2 * self.risk[:, :-1, :-1] + weights[:, None, None] * hessian


def _extended(coefficients: np.ndarray) -> np.ndarray:
    return np.column_stack([coefficients, -np.ones(len(coefficients))])
