"""The interface of a likelihood, with autograd's derivatives as its defaults."""

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, Self

import autograd.numpy as anp
import numpy as np
from autograd import make_vjp
from autograd.tracer import getval

from causalstats.solvers.locks import LOCK

_CLOSED_FORMS = {
    "loss": {"residual", "curvature", "least_squares", "standardisation", "conditional", "saturated", "deviance"},
    "mean": {"link", "mean_slope", "link_name"},
}


class Likelihood:
    """A kind of outcome. Subclass it, define ``loss`` and ``mean``, and pass an instance as ``family=``.

    ``eta`` is the linear predictor with any offset, (rows, outputs), and ``y`` is the coded outcome, (rows,).

    Attributes
    ----------
    name : what summaries and saved files call it; by default the name of the class
    outputs : the number of linear predictors
    by_class : whether there is one of them for each class after the first
    least_squares : whether the loss is half the squared error, so that cross-products of the rows suffice
    conditional : whether the outcome is 0 or 1, and ``given_total`` is defined
    link_name : "identity", "logit", "log", "probit", "cloglog" or "inverse"; or empty for any other
    dispersion : "fixed" at 1, "estimated" by Pearson's statistic, or "checked": 1, but tested for being larger
    labels : whether the outcome is "never", "sometimes" or "always" read as labels, which are coded 0, 1, ...
    binary, ordered, censored : whether the outcome is an event or none; classes in an order; or a time and an event
    needs_level : whether the design always has an intercept, because the nuisance parameters are measured from it
    nuisance_names : the names of parameters that are estimated beside the coefficients, each free on the real line
    nuisance : their values, for ``loss`` and ``mean`` to read; the fit starts from these, or else from 0
    setting_names : the attributes of a built-in family that are saved with a result

    Examples
    --------
    >>> import causalstats as cs
    >>> from autograd.scipy.stats import norm
    >>> class Probit(cs.Likelihood):
    ...     def loss(self, eta, y):
    ...         return -norm.logcdf((2 * y - 1) * eta[:, 0])
    ...     def mean(self, eta):
    ...         return norm.cdf(eta[:, 0])
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.ERM(sim.endog > 2, sim.exog, sim.env, family=Probit()).fit().params.index.tolist()
    ['x1', 'z']
    """

    name = "Likelihood"
    outputs = 1
    by_class = False
    least_squares = False
    conditional = False
    binary = False
    ordered = False
    censored = False
    needs_level = False
    dispersion: Literal["fixed", "estimated", "checked"] = "fixed"
    labels: Literal["never", "sometimes", "always"] = "never"
    link_name = ""
    nuisance_names: tuple[str, ...] = ()
    setting_names: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        """A parent's name and closed forms belong to its loss and its mean, so new ones do not inherit them."""
        own = vars(cls)
        if "name" not in own:
            cls.name = cls.__name__
        for source, derived in _CLOSED_FORMS.items():
            for name in derived - own.keys() if source in own else ():
                setattr(cls, name, vars(Likelihood)[name])

    # What a subclass defines.

    def loss(self, eta: Any, y: np.ndarray) -> Any:
        """Minus each row's log-likelihood, (rows,), in ``autograd.numpy``. Terms in ``y`` alone may be left out."""
        raise NotImplementedError

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The inverse link, which gives the mean response: (rows,), or (rows, classes)."""
        raise NotImplementedError

    # What it may define.

    def check(self, y: np.ndarray, name: str, classes: tuple[Any, ...]) -> tuple[Any, ...]:
        """Raise a ``DataError`` for an impossible outcome. Return its classes, which are given if it came as labels."""
        return classes

    def for_classes(self, classes: tuple[Any, ...]) -> Self:
        """The likelihood of an outcome with these classes, if its outputs or nuisance parameters depend on them."""
        return self

    def read(
        self, endog: np.ndarray, follow_up: np.ndarray | None, samples: np.ndarray, ties: Any = None
    ) -> np.ndarray:
        """Some rows' outcome as the ``y`` of the other methods. The arguments are those of ``Rows``."""
        return endog

    def variables(self, y: np.ndarray, size: float, offset: Any) -> np.ndarray:
        """(rows, ``variable_count``): what stands for an outcome of about this ``size`` in a linear regression.

        CoCo's selection takes, for each term, the combination of them that the term predicts best.
        """
        return y[:, None] == np.arange(1, self.outputs + 1) if self.by_class else y[:, None]

    @property
    def variable_count(self) -> int:
        return self.outputs

    def link(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of ``mean``, (rows,), for one linear predictor. By default it is found by bisection."""
        low, high = np.full((2, len(mean)), [[-700.0], [700.0]])
        rising = np.diff(self.mean(np.array([[0.0], [1.0]])))[0] > 0
        with np.errstate(over="ignore"):
            for _ in range(64):
                middle = (low + high) / 2
                above = (self.mean(middle[:, None]) > mean) == rising
                low, high = np.where(above, low, middle), np.where(above, middle, high)
        return middle

    def mean_slope(self, eta: np.ndarray) -> np.ndarray:
        """The derivative of ``mean``, (rows,), for one linear predictor. By default it is a central difference."""
        return (self.mean(eta + 1e-5) - self.mean(eta - 1e-5)) / 2e-5

    def start(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(outputs,): a finite linear predictor that suits all rows, such as the link of their mean."""
        return np.zeros(self.outputs)

    def standardisation(self, mean: float, spread: float) -> tuple[float, float]:
        """An origin and a unit that may be taken out of an outcome with this mean and spread, and put back later."""
        return 0.0, 1.0

    def saturated(self, y: np.ndarray, scale: Any) -> np.ndarray:
        """(rows,): the terms of the log-likelihood that ``loss`` leaves out, for a dispersion of ``scale``."""
        return np.zeros(len(y))

    def given_total(self, eta: np.ndarray, y: np.ndarray, real: np.ndarray) -> np.ndarray:
        """Each row's mean, given its group's total outcome. All are (groups, rows), and ``real`` masks any padding."""
        raise NotImplementedError

    def residual(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Minus the gradient of the loss in ``eta``, (rows, outputs)."""
        with LOCK:
            return -_summed_gradient(lambda at: self.loss(at, y), eta)

    def curvature(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The Hessian of the loss in ``eta``, (rows, outputs, outputs)."""
        return self._differentiated(eta, y)[2]

    def pearson(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Each row's squared residual over its variance, (rows,), whose mean is the dispersion."""
        # In an exponential family, the curvature at the mean is the expected one, whatever the link.
        variances = np.einsum("naa->na", self.curvature(eta, y if self.categorical else self.mean(eta)))
        return np.sum(self.residual(eta, y) ** 2 / np.maximum(variances, 1e-12), axis=1)

    # What follows from those.

    def derivatives(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """``loss``, ``residual`` and ``curvature`` together."""
        if self.differentiated:
            return self._differentiated(eta, y)
        return self.loss(eta, y), self.residual(eta, y), self.curvature(eta, y)

    @property
    def differentiated(self) -> bool:
        """Whether autograd gives the curvature, so that the loss and the residual come with it at no cost."""
        return type(self).curvature is Likelihood.curvature

    def log_likelihood(self, eta: np.ndarray, y: np.ndarray, scale: Any = 1.0) -> np.ndarray:
        """(rows,)"""
        return self.saturated(y, scale) - self.loss(eta, y) / scale

    def deviance(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(rows,)"""
        return 2 * self.loss(eta, y)

    @property
    def scoring(self) -> Self:
        """The likelihood whose ``derivatives`` has expected curvatures, if those are known, and perhaps no loss."""
        return self

    @property
    def expected(self) -> Self:
        """The one that gives the nonrobust covariance, as statsmodels has it."""
        return self if self.nuisance_names else self.scoring

    @property
    def kurtosis(self) -> float:
        """The excess kurtosis of large counts, which makes Pearson's statistic vary more."""
        return 0.0

    @property
    def has_pearson(self) -> bool:
        """Whether a fit needs Pearson's statistic: for a dispersion, or to see that the means are possible."""
        return not self.least_squares and (self.dispersion != "fixed" or self.leaves_range)

    @property
    def leaves_range(self) -> bool:
        """Whether the link can give a mean that the outcome cannot have."""
        bounded = self.name != "gaussian" and self.link_name in ("identity", "inverse")
        return bounded or (self.binary and self.link_name == "log")

    @property
    def ratio_name(self) -> str:
        """What the exponential of a coefficient is; empty if it means nothing."""
        if self.link_name == "logit":
            return "relative risk ratio" if self.by_class else "odds ratio"
        if self.censored or self.link_name == "cloglog":
            return "hazard ratio"
        kind = "risk ratio" if self.binary else "mean ratio" if self.dispersion == "estimated" else "rate ratio"
        return kind if self.log_link else ""

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.setting_names}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        vars(changed).update(settings)
        return changed

    @cached_property
    def nuisance(self) -> Any:
        return np.zeros(len(self.nuisance_names))

    @property
    def log_link(self) -> bool:
        """Whether the mean is ``exp(eta)`` times a constant, so that an exposure can multiply it."""
        if self.link_name:
            return self.link_name == "log"
        means = self.mean(np.outer([1.0, 2.0], np.ones(self.outputs)))
        return means.ndim == 1 and bool(np.isclose(means[1], np.e * means[0]))

    @property
    def categorical(self) -> bool:
        """Whether the outcome holds the numbers of classes."""
        return self.labels != "never"

    @property
    def estimates(self) -> dict[str, float]:
        """The nuisance parameters by name."""
        return {name: float(self.nuisance[at]) for at, name in enumerate(self.nuisance_names)}

    def with_estimates(self, values: np.ndarray) -> Self:
        """The inverse of ``estimates``."""
        return self.at(values)

    def at(self, nuisance: Any) -> Self:
        """A copy with these values for its nuisance parameters."""
        bound = copy.copy(self)
        bound.nuisance = nuisance
        return bound

    def joint_derivatives(self, eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Any, ...]:
        """``derivatives`` by autograd, and then those of the weighted loss in the m nuisance parameters.

        These are its gradient (m,), that gradient's derivatives in ``eta`` (rows, outputs, m), and its Hessian (m, m).
        """
        losses, factors = [], np.where(weights > 0, weights, 1e-100)

        def total(point: Any) -> Any:
            losses.append(self.at(point[1]).loss(point[0], y))
            return anp.dot(losses[0], factors)

        nuisance, still = np.asarray(self.nuisance, dtype=float), np.zeros_like(eta)
        with LOCK:
            product, (slope, gradient) = make_vjp(lambda point: make_vjp(total)(point)[0](1.0))((eta, nuisance))
            curvature = [product((still + unit, 0 * nuisance))[0] for unit in np.eye(eta.shape[1])]
            mixed, hessian = zip(*(product((still, unit)) for unit in np.eye(len(nuisance))), strict=True)
        derivatives = getval(losses[0]), slope / -factors[:, None], np.stack(curvature, 1) / factors[:, None, None]
        return *derivatives, (gradient, np.stack(mixed, axis=2), np.array(hessian))

    def nuisance_scores(self, eta: np.ndarray, y: np.ndarray) -> np.ndarray:
        """(rows, m): minus the gradient of each row's loss in the nuisance parameters."""
        with LOCK:
            back = make_vjp(lambda nuisance: self.at(nuisance).loss(eta, y))(np.asarray(self.nuisance, dtype=float))[0]
            forth = make_vjp(back)(np.zeros(len(eta)))[0]
            return -np.stack([forth(unit) for unit in np.eye(len(self.nuisance))], axis=1)

    def _differentiated(self, eta: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        losses = []

        def loss(at: Any) -> Any:
            losses.append(self.loss(at, y))
            return losses[0]

        with LOCK:
            product, gradient = make_vjp(lambda point: _summed_gradient(loss, point))(eta)
            curvature = np.stack([product(np.broadcast_to(unit, eta.shape)) for unit in np.eye(eta.shape[1])], axis=1)
        return getval(losses[0]), -gradient, curvature

    def __repr__(self) -> str:
        return f"<{self.name} likelihood>"


def _summed_gradient(function: Callable[[Any], Any], point: Any) -> Any:
    return make_vjp(lambda at: anp.sum(function(at)))(point)[0](1.0)
