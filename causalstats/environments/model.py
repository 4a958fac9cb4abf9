"""What the estimators for several environments share: their data, and the ways to fit them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from causalstats.data import Design, Inputs, Rows, Source, caller_scope
from causalstats.environments.coco.flexible import screen
from causalstats.environments.estimator import Estimator
from causalstats.environments.groups import estimate_by_default
from causalstats.environments.leave_one_out import leave_one_out
from causalstats.environments.task import Task
from causalstats.exceptions import DataError, IdentificationWarning, OptionError, clear_failures, listed, reject_unknown
from causalstats.inference.goodness import in_observations
from causalstats.learners import PredictorResults, Screen, classifies, fit_learner, is_learner, linear_predictor
from causalstats.likelihoods import Likelihood
from causalstats.networks import NetworkEstimator, fit_network
from causalstats.progress import long_call
from causalstats.results import plots

Keywords = Mapping[str, Any] | None

# A linear fit draws no random numbers, but takes a seed so that one loop serves every model.
_SHARED = ("cov_type", "cov_kwds", "seed", "progress")


class Model:
    """Data from several environments.

    Parameters
    ----------
    endog : (rows,) the outcome. Classes may be 0/1, booleans or labels. Two columns are a time and an event, or a
        group's numbers of events and of non-events.
    exog : (rows, columns) array or frame of numbers. As in statsmodels, no intercept is added.
    env : (rows,) each row's environment, by any labels
    exogenous : names, formula terms or positions of columns known not to be effects of the outcome or confounded with
        it. CoCo, ICP and EILLS always keep them, as they do an intercept; the other estimators keep every column.
    family : "gaussian", "binomial", "poisson", "multinomial", or a ``causalstats.Likelihood``
    predictor : in place of a linear model: ``causalstats.MLP``, another ``causalstats.Predictor``, or for CoCo and ERM
        any scikit-learn regressor or classifier. A classifier implies the binomial or the multinomial family.
    weights : (rows,) sampling weights, whose scale changes nothing
    clusters : (rows,) labels of groups whose rows are dependent. They make "CR2" the default ``cov_type``.
        Two columns, such as firm and year, cluster the rows in both ways.
    freq_weights : (rows,) how many identical observations each row stands for
    offset, exposure : (rows,) added to the linear predictor; the exposure, which is for rates, as its logarithm
    subset : the rows to use, as a condition for each or as labels of the index
    missing : "raise", or "drop" to leave out incomplete rows
    """

    estimator: ClassVar[type[Estimator]]
    """The linear fit. Its fields are the options of ``fit``."""
    network: ClassVar[NetworkEstimator | None] = None
    """The fit with a predictor, if there is one."""

    def __init__(
        self,
        endog: Any,
        exog: Any,
        env: Any,
        exogenous: Any = None,
        *,
        family: str | Likelihood = "gaussian",
        predictor: Any = None,
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        subset: Any = None,
        missing: str = "raise",
    ) -> None:
        source = Source("data", exog, endog, env, weights, clusters, freq_weights, offset, exposure, subset)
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
        predictor: Any = None,
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        subset: Any = None,
        missing: str = "drop",
    ) -> Self:
        """A model from a formula such as ``"y ~ dose + C(site)"`` and a pandas, polars or Dask frame.

        ``env``, ``weights``, ``clusters``, ``freq_weights``, ``offset``, ``exposure`` and ``subset`` are column names
        or vectors. A row with a missing value in any of them, or in a term, is dropped and counted in the summary.
        """
        model = cls.__new__(cls)
        source = Source("data", data, None, env, weights, clusters, freq_weights, offset, exposure, subset)
        model._read(Inputs([source], family, missing, formula, caller_scope()), exogenous, predictor)
        return model

    def fit(self, *, cov_type: str | None = None, cov_kwds: Keywords = None, **options: Any) -> Any:
        """Fit the model. ``cov_type`` and ``cov_kwds`` are as in ``CoCo.fit``; ``progress=False`` silences it."""
        return self._fit(cov_type, cov_kwds, **options)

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
            estimator, task = self._linear(options)
            design, predict = task.design, partial(_predict_linear, estimator, task.exogenous)
        else:
            design, predict = self._inputs.design, partial(_predict_flexible, self.estimator, self._flexible(options))
        with clear_failures():
            return leave_one_out(design, predict, n_jobs, progress)

    def _estimator(self, options: dict[str, Any]) -> Estimator:
        reject_unknown(options, (*_SHARED, *(own.name for own in fields(self.estimator))))
        return self.estimator(**{name: value for name, value in options.items() if name not in _SHARED})

    @long_call("reading")
    def _read(self, inputs: Inputs, exogenous: Any, predictor: Any) -> None:
        name = type(self).__name__
        if inputs.sources[0].env is None and not inputs.sources[0].anchors:
            raise DataError("env is None; give each row's environment, such as its site, year or condition.")
        if predictor is not None and self.network is None:
            raise OptionError(f"{name} is linear by definition; CoCo, ERM, IRM, VREx and RVP take a predictor.")
        if is_learner(predictor) and self.network and self.network.penalty and not self.network.searches:
            raise OptionError(f"{name} needs gradients, so it takes MLP(); CoCo and ERM take a scikit-learn learner.")
        if is_learner(predictor) and classifies(predictor) and inputs.family == "gaussian":
            inputs = replace(inputs, family="multinomial")
            inputs = replace(inputs, family="binomial") if len(inputs.design.layout.classes) == 2 else inputs
        if self.estimator.least_squares_only and not inputs.likelihood.least_squares:
            raise OptionError(f"{name} is defined for least squares; for family={inputs.family!r} use CoCo or ICP.")
        inputs = replace(inputs, absorb=self.estimator.absorbs_levels and predictor is None)
        if inputs.sources[0].env is not None:
            _check_environments(inputs.design, linear=predictor is None)
        self._inputs, self._predictor = inputs, predictor
        self._exogenous = exogenous if exogenous is None or np.isscalar(exogenous) else list(exogenous)
        self._known(inputs.design)

    def _known(self, design: Design) -> tuple[int, ...]:
        return tuple(design.layout.positions(self._exogenous, "exogenous", whole_terms=True))

    def _fit(self, cov_type: str | None, cov_kwds: Keywords, **options: Any) -> Any:
        options = _given({"cov_type": cov_type, "cov_kwds": cov_kwds, **options})
        if self._predictor is not None:
            with clear_failures():
                return self._flexible(options)(self._inputs.design)
        with clear_failures(), long_call(type(self).__name__, show=options.get("progress", True)):
            estimator, task = self._linear(options)
            task, estimate = (task, estimator.estimate(task)) if cov_type else estimate_by_default(estimator, task)
            replicates = estimator.replicates(task, estimate)
            reported = estimate.reported(task)
            reported["df_resid"] = in_observations(reported["df_resid"], task.design.samples)
            results = estimate.results_type(estimator=type(self).__name__, refit=replicates, **reported)
            if task.design.perishable:
                replicates.diagnostics.read_rows()
                results.summary()
            if caution := estimate.caution():
                warnings.warn(caution, IdentificationWarning, stacklevel=3)
        return results

    def _linear(self, options: dict[str, Any]) -> tuple[Estimator, Task]:
        estimator, inputs = self._estimator(options), self._inputs
        if inputs.design.layout.absorbed_term and not estimator.absorbs_levels:
            inputs = replace(inputs, absorb=False)
        design, cov_type = inputs.for_covariance(options.get("cov_type"), options.get("cov_kwds"))
        return estimator, Task(design, cov_type, self._known(design))

    def _flexible(self, options: dict[str, Any]) -> Callable[[Design], PredictorResults]:
        if "cov_type" in options or "cov_kwds" in options:
            raise OptionError("A fit with a predictor has no coefficients, so cov_type and cov_kwds do not apply.")
        assert self.network is not None
        return partial(_fit_flexible, self._predictor, self.network, self._known(self._inputs.design), options)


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
        weights = list(default if values is None else values)
        task = self._linear(_given(options) | {name: default[0]})[1]
        with clear_failures(), long_call("path", len(weights), "fit", options.get("progress", True)) as bar:
            estimates = [self._estimator(_given(options) | {name: own}).estimate(task) for own in bar.over(weights)]
        rows = [estimate.in_units(task.design)[0] for estimate in estimates]
        return pd.DataFrame(rows, pd.Index(weights, name=name), task.design.layout.coefficient_names)

    def plot_path(self, values: Sequence[float] | None = None, terms: Any = None, ax: Any = None) -> Any:
        """Draw ``path``, and return the matplotlib axes."""
        path, ax = self.path(values).sort_index(), plots.axes(ax)
        for name in plots.shown(self._inputs.design.layout, terms):
            ax.plot(path.index, path[name], "o-", markersize=3, label=plots.text(name))
        ax.axhline(0, color="0.6", linewidth=0.8, zorder=0)
        ax.set_xscale("symlog", linthresh=min(path.index[path.index > 0], default=1))
        ax.set(xlim=(0, None), xlabel=path.index.name, ylabel="Coefficient")
        plots.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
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
    estimator: Estimator, exogenous: tuple[int, ...], design: Design, rows: Rows
) -> tuple[Likelihood, np.ndarray]:
    if estimator.compares_environments:
        _check_environments(design, linear=True)
    estimate = estimator.estimate(Task(design, exogenous=exogenous))
    eta = rows.exog @ estimate.for_new_environment(design).reshape(design.layout.outputs, -1).T
    return estimate.likelihood or design.likelihood, eta if rows.offset is None else eta + rows.offset[:, None]


def _fit_flexible(
    predictor: Any, estimator: NetworkEstimator, exogenous: tuple[int, ...], options: dict[str, Any], design: Design
) -> PredictorResults:
    rule: Screen | None = partial(screen, design, exogenous) if estimator.searches else None
    if is_learner(predictor):
        return fit_learner(design, predictor, estimator.name, rule, **options)
    return fit_network(design, predictor, estimator, exogenous, rule, **options)


def _predict_flexible(
    estimator: type[Estimator], fit: Callable[[Design], PredictorResults], design: Design, rows: Rows
) -> tuple[Likelihood, np.ndarray]:
    if estimator.compares_environments:
        _check_environments(design, linear=False)
    return design.likelihood, linear_predictor(design.likelihood, fit(design)._mean(rows.exog, rows.offset))
