"""Each environment's risk as a differentiable function of the coefficients, and its minimisation under a penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from autograd.extend import defvjp, primitive
from scipy import linalg, sparse

from causalstats.data import Design
from causalstats.exceptions import ConvergenceError
from causalstats.inference.regression import regress
from causalstats.likelihoods import Likelihood
from causalstats.solvers.newton import minimise
from causalstats.solvers.sums import weighted_gram


@dataclass(frozen=True, eq=False)
class Risks:
    """Risks in units of their least mean, so that no penalty depends on the outcome's unit.

    A Gaussian outcome is represented by a few rows with the cross-products of all its rows.

    Attributes
    ----------
    average : sparse (environments, rows) and its transpose; takes the rows' losses to the risks
    start : (outputs, k) the coefficients with the least mean risk
    unit : that mean risk
    saturated : (rows,) what the loss lacks of half the deviance
    origin : the linear predictor that a factor on it leaves in place
    """

    likelihood: Likelihood
    exog: np.ndarray
    endog: np.ndarray
    offset: np.ndarray | float
    average: tuple[Any, Any]
    start: np.ndarray
    unit: float
    whiten: np.ndarray
    saturated: np.ndarray
    origin: float

    @classmethod
    def of(cls, design: Design, pooled: bool = False) -> Risks:
        """With ``pooled``, each risk is multiplied by its environment's size over the average one."""
        totals, family = design.moments.weight, design.likelihood
        shares = np.divide(
            1, totals[totals > 0].mean() if pooled else totals, out=np.zeros(len(totals)), where=totals > 0
        )
        offset: np.ndarray | float = 0.0
        if family.least_squares:
            flat = design.roots.reshape(-1, design.roots.shape[-1])
            exog, endog, sample = flat[:, :-1], flat[:, -1], np.repeat(np.arange(len(totals)), design.roots.shape[1])
            weights = shares[sample]
        else:
            rows = design.rows
            exog, endog, sample = design.basis.standardise(rows), rows.outcome(family), rows.sample
            weights = shares[sample] * rows.weights_at()
            offset = 0.0 if rows.offset is None else rows.offset[:, None]
        fit = regress(design, sample_weights=shares)
        family, start = fit.likelihood, fit.coefficients
        mean, eta = weights / np.count_nonzero(totals), exog @ start.T + offset
        halves = family.deviance(eta, endog) / 2
        unit = max(abs(float(mean @ halves)), 1e-20)
        average = sparse.csr_array((weights / unit, (sample, np.arange(len(sample)))), (len(totals), len(sample)))
        average = average[totals > 0]
        hessian = weighted_gram(exog, family.curvature(eta, endog) * mean[:, None, None]) / unit
        root = linalg.cholesky(hessian + 1e-15 * np.trace(hessian) * np.eye(len(hessian)))
        # Where the intercept only places the nuisance parameters, its 0 means nothing, and may depend on a unit.
        origin = float(mean @ (eta - offset)[:, 0]) if family.needs_level else 0.0
        saturated = halves - family.loss(eta, endog)
        return cls(family, exog, endog, offset, (average, average.T), start, unit, linalg.inv(root), saturated, origin)

    def values(self, coefficients: Any) -> Any:
        """(environments,)"""
        eta = anp.dot(self.exog, coefficients.T) + self.offset
        return self.means(self.likelihood.loss(eta, self.endog) + self.saturated)

    def means(self, values: Any) -> Any:
        """From one value for each row to one for each environment, as losses become risks."""
        return _multiply(self.average, values)

    def slopes(self, coefficients: Any) -> Any:
        """(rows, outputs): the derivatives of the losses in the linear predictor."""
        return self._slopes(anp.dot(self.exog, coefficients.T))

    def gradients(self, coefficients: Any) -> Any:
        """(environments, outputs, k). Differentiating these is what takes Hessian-vector products of the risks."""
        slopes = self.slopes(coefficients)
        rows = anp.reshape(slopes[:, :, None] * self.exog[:, None, :], (len(self.exog), -1))
        return anp.reshape(self.means(rows), (-1, *self.start.shape))

    def scale_derivatives(self, coefficients: Any) -> Any:
        """(environments,): the derivative of each risk in a factor on the whole linear predictor, at 1."""
        eta = anp.dot(self.exog, coefficients.T)
        return self.means(anp.sum(self._slopes(eta) * (eta - self.origin), axis=1))

    def minimise(self, objective: Callable[[Any], Any], start: np.ndarray, tolerance: float) -> np.ndarray:
        """The local minimum that the Newton solver reaches from ``start``."""

        def coefficients(position: Any) -> Any:
            return start + anp.reshape(anp.dot(self.whiten, position), start.shape)

        solution = minimise(lambda position: objective(coefficients(position)), np.zeros(start.size), tolerance, 1000)
        if solution.status == "iteration limit" or not np.isfinite(solution.value):
            raise ConvergenceError("The Newton solver did not converge; try a smaller penalty, or another start.")
        return coefficients(solution.x)

    def _slopes(self, eta: Any) -> Any:
        return grad(lambda value: anp.sum(self.likelihood.loss(value + self.offset, self.endog)))(eta)


@primitive
def _multiply(matrix_and_transpose: tuple[Any, Any], values: np.ndarray) -> np.ndarray:
    return matrix_and_transpose[0] @ values


defvjp(_multiply, lambda _, pair, values: lambda cotangent: _multiply(pair[::-1], cotangent), argnums=[1])
