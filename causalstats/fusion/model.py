"""The matrix-weighted estimator of Kladny, von Kügelgen, Schölkopf and Muehlebach (2023)."""

from collections.abc import Mapping
from typing import Any, Self

import pandas as pd

from causalstats.data import Inputs, Source, caller_scope
from causalstats.data.inputs import per_source
from causalstats.exceptions import DataError, OptionError
from causalstats.fusion import assembly, planning
from causalstats.fusion.estimates import LABELS, Estimates
from causalstats.fusion.options import Options, read_interval
from causalstats.fusion.results import FusionResults
from causalstats.likelihoods import Likelihood


class MatrixWeighted:
    """Combine a small experiment with a large sample that may be confounded.

    The estimate is ``W a_I + (I - W) a_O``, where ``a_I`` and ``a_O`` are the two regressions, with covariances ``V_I``
    and ``V_O``, and ``W = (V_O + P)(V_I + V_O + P)^-1``. The methods differ in P, the second moment of the bias.

    The observational sample may estimate less than the experiment: it may have controls only, or lack a factor level or
    a covariate. The two samples must share no rows; see ``from_estimates`` if they do.

    Parameters
    ----------
    interventional, observational : (endog, exog)
        Shapes (rows,) and (rows, columns). Frames are matched by column name. No intercept is added.
    family : "gaussian", "binomial" or "poisson"
    weights, clusters, freq_weights, offset, exposure : pair of vectors, optional
        In the order (interventional, observational); either may be None. The sources never share a cluster.
    missing : "raise" or "drop"

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.confounded(confounding=5, seed=0)
    >>> results = cs.MatrixWeighted(sim.interventional, sim.observational).fit()
    >>> bool(sim.error(results.params) < sim.error(results.interventional.params) / 5)
    True
    """

    _data: Inputs | Estimates

    def __init__(
        self,
        interventional: Any,
        observational: Any,
        *,
        family: str | Likelihood = "gaussian",
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "raise",
    ) -> None:
        for label, given in zip(LABELS, (interventional, observational), strict=True):
            if not isinstance(given, tuple | list) or len(given) != 2:
                raise DataError(f"{label} must be a pair (endog, exog); for a data frame, use from_formula.")
        tables, endogs = (interventional[1], observational[1]), (interventional[0], observational[0])
        extras = (weights, clusters, freq_weights, offset, exposure)
        self._read(Inputs(_sources(tables, endogs, *extras), family, missing))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        interventional: Any,
        observational: Any,
        *,
        family: str | Likelihood = "gaussian",
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        missing: str = "drop",
    ) -> Self:
        """Build the model from a formula and two pandas, polars or Dask frames.

        ``weights`` and ``clusters`` are one column name for both frames, or a pair of names, vectors or None. External
        controls need a treatment column that holds the untreated value; without one, it counts as unrecorded.

        Examples
        --------
        >>> import causalstats as cs
        >>> trial, registry = cs.simulate.confounded(treatments=2, seed=0).frames()
        >>> cs.MatrixWeighted.from_formula("y ~ x1 + x2", trial, registry).fit().params.index.tolist()
        ['Intercept', 'x1', 'x2']
        """
        extras = (weights, clusters, freq_weights, offset, exposure)
        model, sources = cls.__new__(cls), _sources((interventional, observational), (None, None), *extras)
        model._read(Inputs(sources, family, missing, formula, caller_scope()))
        return model

    @classmethod
    def from_estimates(
        cls, interventional: Any, observational: Any, *, cross_covariance: Any = None, nobs: Any = None
    ) -> Self:
        """Build the model from two fits made elsewhere, such as Cox or mixed models, aligned by name.

        Parameters
        ----------
        interventional, observational : a statsmodels result, or ``(params, covariance)``
            Shapes (k,) and (k, k), then (q,) and (q, q). Named observational coefficients may be a subset.
        cross_covariance : (k, q), optional
            The covariance between the two estimates, if their samples overlap.
        nobs : (int, int), optional
            The two numbers of rows, if the fits do not carry them.

        Examples
        --------
        >>> import causalstats as cs
        >>> results = cs.MatrixWeighted.from_estimates((0.30, 0.2**2), (5.0, 0.05**2)).fit()
        >>> results.params.round(1), results.conf_int().round(2)
        (array([0.3]), array([[-0.09,  0.69]]))
        """
        model = cls.__new__(cls)
        model._data = Estimates.read(interventional, observational, cross_covariance, nobs)
        return model

    def fit(
        self,
        method: str = "adaptive",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> FusionResults:
        """Estimate the bias, and combine the sources.

        Parameters
        ----------
        method : str
            - "adaptive": average the weight over priors for the bias, by their likelihood. It needs no tuning.
            - "plugin", "ridge", "lasso": ``P = D D' + epsilon I``, where D is ``a_O - a_I``, or a penalised estimate.
            - "oracle": the same, with D given as ``delta``. "custom": W given as ``weight_matrix``.
            - "rosenman": a scalar weight. "pooled": one regression on all rows.
            - "interventional", "observational": one source alone. "interventional_ridge": ridge on the experiment.

            "rosenman", "interventional_ridge" and ``epsilon`` depend on the columns' units by definition.
        cov_type : "nonrobust", "HC1", "HC3" or "cluster"
            For both sources, and so for the weight. The default is "cluster" if the model has clusters.
        cov_kwds : ``{"groups": ...}``, statsmodels' way to give clusters
        interval : str
            - "valid", the default: holds its level for each coefficient, whatever the bias.
            - "bounded": shorter, and holds if the bias is within ``max_bias``.
            - "average": shorter, and holds on average over many coefficients.
            - "wald": from ``bse``, with no guarantee.
        max_bias : number, vector or dict
            For each coefficient, the largest bias of its estimate when the observational sample is taken at face value.
        borrow : names, terms or positions
            Only these coefficients may move from the experiment's. The intercept follows, to keep its mean fitted.
        ignore : names, terms or positions
            Observational coefficients that are not to be used at all, such as an intercept that is known to differ.
        unconfounded : names, terms or positions
            Coefficients with no bias, for "adaptive", "ridge", "lasso" and "plugin".
        bias_bounds : dict
            For "ridge", "lasso" and "plugin": "positive", "negative", a largest size, or (lower, upper), by name. Here
            and above, the intercept's bias is that of the fitted value at the observational sample's mean.
        penalty : float
            The lambda of ``mean((r + X D)^2) / 2 + lambda p(s D)``, where s holds the columns' standard deviations and
            p is the 1-norm or half the squared 2-norm; or of ``(X'X + lambda I)^-1 X'y`` for "interventional_ridge". By
            default it is chosen by cross-validation on the experiment, or by Mallows' Cp for a model from estimates.
        folds, seed : int
            The number of folds, 10 by default, and the seed that deals the rows or clusters into them, 0 by default.
        epsilon : float
            0 by default.

        Examples
        --------
        >>> import causalstats as cs
        >>> sim = cs.simulate.confounded(treatments=4, confounding=5, seed=0)
        >>> model = cs.MatrixWeighted(sim.interventional, sim.observational)
        >>> results = model.fit("lasso", unconfounded=["x1"], bias_bounds={"x2": "positive"})
        >>> float(results.delta["x1"]), bool(results.delta["x2"] >= 0)
        (0.0, True)
        """
        data = self._data
        if isinstance(data, Inputs):
            design, cov_type = data.for_covariance(cov_type, cov_kwds)
        elif cov_type is not None or cov_kwds is not None:
            raise OptionError("A model from estimates uses the covariances given; choose cov_type in the two fits.")
        layout = design.layout if isinstance(data, Inputs) else data.layout
        chosen = Options.read(layout, method, options)
        interval = read_interval(layout, method, options.get("interval"), options.get("max_bias"))
        if isinstance(data, Estimates):
            return assembly.from_estimates(data, chosen, interval)
        return assembly.from_design(design, str(cov_type), chosen, interval)

    @staticmethod
    def plan(
        interventional: int,
        observational: int,
        *,
        effect: float,
        sd: float = 1.0,
        bias: Any = None,
        treatments: int = 1,
        treated: float = 0.5,
        controls_only: bool = False,
        method: str = "adaptive",
        max_bias: float | None = None,
        alpha: float = 0.05,
        reps: int = 2000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Simulate a planned trial: error, coverage and power against the size of the bias.

        Parameters
        ----------
        interventional, observational : the planned numbers of rows
        effect, sd : the effect to detect, and the standard deviation of the outcome that the model leaves unexplained
        bias : the biases to try, in the outcome's units; by default 0 to 6 of the trial's standard errors
        treatments, treated : the number of independent binary treatments, all equally biased, and the share given each
        controls_only : whether nobody in the observational sample is treated; the bias is then in its mean outcome
        method, max_bias, alpha : as for ``fit`` and ``conf_int``
        reps, seed : the number of trials for each bias, and their seed

        Returns
        -------
        DataFrame
            By bias: one effect's rmse, coverage, width and power, and the same for the experiment alone.

        Examples
        --------
        >>> import causalstats as cs
        >>> table = cs.MatrixWeighted.plan(100, 1000, effect=0.4, bias=[0, 2])
        >>> table[["power", "experiment_power"]].round(1).to_numpy().tolist()
        [[0.6, 0.5], [0.5, 0.5]]
        """
        rows = (interventional, observational)
        return planning.plan(
            rows, effect, sd, bias, treatments, treated, controls_only, method, max_bias, alpha, reps, seed
        )

    def _read(self, inputs: Inputs) -> None:
        if inputs.likelihood.by_class:
            raise OptionError(f"family={inputs.likelihood.name!r} has several linear predictors, and fusion takes one.")
        _ = inputs.design  # Bad data are refused when the model is built.
        self._data = inputs


def _sources(tables: tuple[Any, Any], endogs: tuple[Any, Any], *extras: Any) -> list[Source]:
    sized = all(hasattr(table, "__len__") and not hasattr(table, "dask") for table in tables)
    lengths = [len(table) for table in tables] if sized else []
    parts = zip(LABELS, tables, endogs, *(per_source(given, LABELS, lengths) for given in extras), strict=True)
    return [Source(label, table, endog, None, *own) for label, table, endog, *own in parts]
