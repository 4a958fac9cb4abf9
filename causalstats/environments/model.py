"""What the estimators for several environments share: their data, and the ways to fit them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from causalstats.data import Design, Inputs, Source, caller_scope
from causalstats.environments.reporting import report
from causalstats.environments.task import Estimate, Task
from causalstats.environments.validation import leave_one_out
from causalstats.exceptions import DataError, IdentificationWarning, OptionError, listed, reject_unknown
from causalstats.likelihoods import Likelihood
from causalstats.networks import fit_network
from causalstats.predictors import Predictor
from causalstats.results import plots


class Model:
    """Data from several environments.

    Parameters
    ----------
    endog : (rows,) the outcome. Classes may be 0/1, booleans or labels.
    exog : (rows, columns) array or frame of numbers. As in statsmodels, no intercept is added.
    env : (rows,) each row's environment, by any labels
    exogenous : names, formula terms or positions of columns known not to be effects of the outcome or confounded with
        it. CoCo, ICP and EILLS always keep them, as they do an intercept; the other estimators keep every column.
    family : "gaussian", "binomial", "poisson" or "multinomial"
    predictor : ``causalstats.MLP`` or another ``causalstats.Predictor``, in place of a linear model
    weights : (rows,) sampling weights, whose scale changes nothing
    clusters : (rows,) labels of groups whose rows are dependent. They make "cluster" the default ``cov_type``.
    freq_weights : (rows,) how many identical observations each row stands for
    offset, exposure : (rows,) added to the linear predictor; the exposure, which is for rates, as its logarithm
    missing : "raise", or "drop" to leave out incomplete rows
    """

    _options: ClassVar[tuple[str, ...]] = ()
    """The options of a linear fit."""
    _gaussian_only: ClassVar[bool] = False
    _takes_predictor: ClassVar[bool] = True

    def __init__(
        self,
        endog: Any,
        exog: Any,
        env: Any,
        exogenous: Any = None,
        *,
        family: str | Likelihood = "gaussian",
        predictor: Predictor | None = None,
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "raise",
    ) -> None:
        source = Source("data", exog, endog, env, weights, clusters, freq_weights, offset, exposure)
        self._read(Inputs([source], family, missing), exogenous, predictor)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        env: Any,
        exogenous: Any = None,
        *,
        family: str | Likelihood = "gaussian",
        predictor: Predictor | None = None,
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "drop",
    ) -> Self:
        """A model from a formula such as ``"y ~ dose + C(site)"`` and a pandas, polars or Dask frame.

        ``env``, ``weights``, ``clusters``, ``freq_weights``, ``offset`` and ``exposure`` are column names or vectors.
        A row with a missing value in any of them, or in a term, is dropped and counted in the summary.
        """
        model = cls.__new__(cls)
        source = Source("data", data, None, env, weights, clusters, freq_weights, offset, exposure)
        model._read(Inputs([source], family, missing, formula, caller_scope()), exogenous, predictor)
        return model

    def leave_one_environment_out(self, n_jobs: int = 1, progress: bool = True, **options: Any) -> pd.DataFrame:
        """Fit without each environment in turn, selection and tuning included, and predict it.

        Parameters
        ----------
        n_jobs : joblib's number of worker processes
        progress : show a bar once the run has lasted two seconds
        **options : those of ``fit``

        Returns
        -------
        A frame with one row for each environment: ``nobs``; ``risk``, the mean deviance, which for a Gaussian outcome
        is the mean squared error; ``accuracy`` for classes; and the ``reason`` for a risk of NaN.

        Examples
        --------
        >>> import causalstats as cs
        >>> sim = cs.simulate.five_cases(5, scales=(-2, 1, 2), seed=0)
        >>> cs.CoCo(sim.endog, sim.exog, sim.env).leave_one_environment_out()["risk"].round(1).tolist()
        [1.0, 1.0, 1.0]
        """
        options = _given(options)
        if self._predictor is None:
            task = self._task(options)
            design, predict = task.design, partial(_predict_linear, type(self), task.exogenous, self._linear(options))
        else:
            network = partial(fit_network, predictor=self._predictor, exogenous=self._exogenous, **options)
            design, predict = self._inputs.design, partial(_predict_network, type(self), network)
        return leave_one_out(design, predict, n_jobs, progress)

    # What an estimator defines.

    def _estimator(self, **options: Any) -> partial[Estimate]:
        raise NotImplementedError

    # Helpers.

    def _read(self, inputs: Inputs, exogenous: Any, predictor: Predictor | None) -> None:
        name = type(self).__name__
        if inputs.sources[0].env is None:
            raise DataError("env is None; give each row's environment, such as its site, year or condition.")
        if predictor is not None and not self._takes_predictor:
            raise OptionError(f"{name} is linear by definition; CoCo, ERM, IRM, VREx and RVP take a predictor.")
        design = inputs.design
        if self._gaussian_only and not inputs.likelihood.least_squares:
            raise OptionError(f"{name} is defined for least squares; for family={inputs.family!r} use CoCo or ICP.")
        _check_environments(design, linear=predictor is None)
        self._inputs, self._predictor = inputs, predictor
        self._exogenous = tuple(design.layout.positions(exogenous, "exogenous", whole_terms=True))

    def _fit(self, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, **options: Any) -> Any:
        name, options = type(self).__name__, _given({"cov_type": cov_type, "cov_kwds": cov_kwds, **options})
        if self._predictor is not None:
            if cov_type is not None or cov_kwds is not None:
                raise OptionError("A fit with a predictor has no coefficients, so cov_type and cov_kwds do not apply.")
            design = self._inputs.design
            return fit_network(design, design.likelihood, self._predictor, name, self._exogenous, **options)
        results, doubt = report(name, self._linear(options), self._task(options))
        if doubt:
            warnings.warn(doubt, IdentificationWarning, stacklevel=3)
        return results

    def _task(self, options: Mapping[str, Any]) -> Task:
        return Task(*self._inputs.for_covariance(options.get("cov_type"), options.get("cov_kwds")), self._exogenous)

    def _linear(self, options: dict[str, Any]) -> partial[Estimate]:
        # A linear fit draws no random numbers, but takes a seed so that one loop serves every model.
        reject_unknown(options, ("cov_type", "cov_kwds", *self._options, "seed"))
        return self._estimator(**{name: value for name, value in options.items() if name in self._options})


class PenalisedModel(Model):
    """A model whose linear fit depends on one weight."""

    _weight: ClassVar[tuple[str, tuple[float, ...]]]
    """The name of the weight, and the values of a default path."""

    def path(self, values: Sequence[float] | None = None, **options: Any) -> pd.DataFrame:
        """The coefficients at several values of the penalty's weight, one row for each. ``options`` are ``fit``'s.

        Examples
        --------
        >>> import causalstats as cs
        >>> sim = cs.simulate.five_cases(5, seed=0)
        >>> cs.IRM(sim.endog, sim.exog, sim.env).path([0, 100])["z"].abs().round(1).tolist()
        [0.3, 0.0]
        """
        if self._predictor is not None:
            raise OptionError("A predictor has no coefficients to trace; see the candidates in its results.")
        name, default = self._weight
        task = self._task(options)
        weights = list(default if values is None else values)
        rows = [self._linear(_given(options) | {name: weight})(task).params(task.design) for weight in weights]
        return pd.DataFrame(rows, pd.Index(weights, name=name), task.design.layout.coefficient_names)

    def plot_path(self, values: Sequence[float] | None = None, terms: Any = None, ax: Any = None) -> Any:
        """Draw ``path``, and return the matplotlib axes."""
        path, ax = self.path(values).sort_index(), plots.axes(ax)
        for name in plots.shown(self._inputs.design.layout, terms):
            ax.plot(path.index, path[name], "o-", markersize=3, label=plots.text(name))
        ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
        ax.set_xscale("symlog", linthresh=min(path.index[path.index > 0], default=1))
        ax.set(xlim=(0, None), xlabel=path.index.name, ylabel="Coefficient")
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        return ax


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _check_environments(design: Design, linear: bool) -> None:
    counts, width = design.samples.counts, len(design.layout.names)
    if np.count_nonzero(counts) < 2:
        raise DataError(
            f"There is only one environment, {listed([design.samples.labels[counts.argmax()]])}; at least two "
            "environments are needed to compare."
        )
    if linear and counts.sum() - counts.max() <= width:
        raise DataError(
            f"There are too few rows: the environments other than the largest "
            f"({listed(np.delete(np.array(design.samples.labels, dtype=object), counts.argmax()))}) have "
            f"{counts.sum() - counts.max()} for {width} columns. Add rows or drop columns."
        )


def _predict_linear(
    model: type[Model],
    exogenous: tuple[int, ...],
    estimator: Callable[[Task], Estimate],
    design: Design,
    exog: np.ndarray,
) -> np.ndarray:
    if model.__name__ != "ERM":
        _check_environments(design, linear=True)
    params = estimator(Task(design, exogenous=exogenous)).params(design)
    return design.likelihood.mean(exog @ params.reshape(design.layout.outputs, -1).T)


def _predict_network(model: type[Model], fit: Callable[..., Any], design: Design, exog: np.ndarray) -> np.ndarray:
    if model.__name__ != "ERM":
        _check_environments(design, linear=False)
    design = replace(design, layout=replace(design.layout, encoder=None, labelled=False))
    return np.asarray(fit(design, design.likelihood, estimator=model.__name__).predict(exog))
