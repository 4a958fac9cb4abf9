"""The matrix-weighted estimator of Kladny, von Kügelgen, Schölkopf and Muehlebach (2023)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from causalstats.data import Inputs, caller_scope
from causalstats.exceptions import DataError, OptionError, clear_failures
from causalstats.fusion import arguments, combine, notes, planning, prognostic, treatment
from causalstats.fusion.estimates import Estimates
from causalstats.fusion.options import Options
from causalstats.fusion.results import FusionResults
from causalstats.fusion.weights import METHODS
from causalstats.progress import long_call


class MatrixWeighted:
    """Combine a small experiment with external samples that may be confounded.

    The estimate is ``W a_I + (I - W) a_O``, where ``a_I`` and ``a_O`` are the two regressions, with covariances ``V_I``
    and ``V_O``, and ``W = (V_O + P)(V_I + V_O + P)^-1``. The methods differ in P, the second moment of the bias.

    An observational sample may estimate less than the experiment: it may have controls only, or lack a factor level or
    a covariate. The samples must share no rows; see ``from_estimates`` if they do.

    Parameters
    ----------
    interventional : (endog, exog)
        Shapes (rows,) and (rows, columns). Frames are matched by column name. No intercept is added.
    observational : (endog, exog), or several in a list or a dictionary
    family : the name of any family but "multinomial", a family of statsmodels, or a ``Likelihood`` with one linear
        predictor. A baseline hazard, thresholds or alpha are shared as far as the sources agree.
    weights, clusters, freq_weights, offset, exposure, subset : one vector for each sample, optional
        The experiment's comes first, and any may be None. The samples never share a cluster. Two columns of
        clusters, or with a formula a list of two names that every frame has, cluster the rows in both ways.
    treatment : names, terms or positions, optional
        It heads the summary, a prognostic score does not read it, and the adaptive weight judges its bias apart from
        the covariates'. If it is not given, the summary starts with the first term that varies only in the
        experiment, or else with the first term.
    prognostic : an object with ``fit(X, y)`` and ``predict(X)``, optional
        Copies of it are trained on the external rows, and their prediction joins the model as "prognostic_score". That
        shortens the default interval, however biased those rows are.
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
    _treatment: Any = None
    _prognostic: Any = None

    def __init__(
        self,
        interventional: Any,
        observational: Any,
        *,
        family: Any = "gaussian",
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        subset: Any = None,
        treatment: Any = None,
        prognostic: Any = None,
        missing: str = "raise",
    ) -> None:
        given = arguments.labelled(interventional, observational, arguments.is_pair)
        for label, pair in given.items():
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise DataError(f"{label} must be a pair (endog, exog); for a data frame, use from_formula.")
        sources = arguments.sources(given, weights, clusters, freq_weights, offset, exposure, subset)
        self._read(Inputs(sources, family, missing), treatment, prognostic)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        interventional: Any,
        observational: Any,
        *,
        family: Any = "gaussian",
        weights: Any = None,
        clusters: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        subset: Any = None,
        treatment: Any = None,
        prognostic: Any = None,
        missing: str = "drop",
    ) -> Self:
        """Build the model from a formula and pandas, polars or Dask frames.

        ``observational`` is one frame, or several in a list or a dictionary. ``weights`` and the like are one column
        name for all frames, or a name, a vector or None for each. External controls need a treatment column that holds
        the untreated value; without one, it counts as unrecorded.

        Examples
        --------
        >>> import causalstats as cs
        >>> trial, registry = cs.simulate.external_controls(seed=0)
        >>> sources = {"north": registry[:300], "south": registry[300:]}
        >>> cs.MatrixWeighted.from_formula("y ~ treat + age", trial, sources).fit().sources.index.tolist()
        ['north', 'south']
        """
        given = {
            label: (None, frame)
            for label, frame in arguments.labelled(interventional, observational, arguments.is_frame).items()
        }
        model, sources = (
            cls.__new__(cls),
            arguments.sources(given, weights, clusters, freq_weights, offset, exposure, subset),
        )
        model._read(Inputs(sources, family, missing, formula, caller_scope()), treatment, prognostic)
        return model

    @classmethod
    def from_estimates(
        cls,
        interventional: Any,
        observational: Any,
        *,
        cross_covariance: Any = None,
        nobs: Any = None,
        treatment: Any = None,
    ) -> Self:
        """Build the model from fits made elsewhere, such as Cox or mixed models, aligned by name.

        Parameters
        ----------
        interventional : a fitted result, or ``(params, covariance)`` with shapes (k,) and (k, k)
        observational : the same, or several in a list or a dictionary. Named coefficients may be a subset.
        cross_covariance : (k, q), optional
            The covariance between two estimates, if their samples overlap.
        nobs : one number for each fit, optional
            The numbers of rows, if the fits do not carry them.

        Examples
        --------
        >>> import causalstats as cs
        >>> results = cs.MatrixWeighted.from_estimates((0.30, 0.2**2), (5.0, 0.05**2)).fit()
        >>> results.params.round(1), results.conf_int().round(2)
        (array([0.3]), array([[-0.09,  0.69]]))
        """
        model = cls.__new__(cls)
        model._data = Estimates.read(
            arguments.labelled(interventional, observational, arguments.is_fit), cross_covariance, nobs
        )
        model._treatment = model._data.layout.positions(treatment, "treatment") or None
        arguments.refuse_too_many(len(model._data.fits) - 1, len(model._data.layout.names))
        return model

    @clear_failures()
    def fit(
        self,
        method: str = "adaptive",
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        progress: bool = True,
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
        cov_type : "nonrobust", "HC0", "HC1", "HC2", "HC3", "CR2" or "cluster"
            For every source, and so for the weight, ``bse`` and the intervals. The default is "CR2" with clusters and
            "HC2" with weights. Otherwise the weight and ``bse`` are nonrobust, and the default interval, the conflict
            test and the summary use "HC2".
        cov_kwds : ``{"groups": ...}``, statsmodels' way to give clusters
        progress : bool
            Show a counter once the fit has lasted two seconds.
        interval : str
            - "valid", the default: the experiment's own. Each tail holds its level, whatever the bias.
            - "borrowed": around the combined estimate, as in the summary. It holds if the method's assumptions do.
            - "bounded": shorter than the default, and holds if the bias is within ``max_bias``.
            - "leaning": shorter if the sources agree. Its two-sided level holds, but a one-sided 2.5% can reach 4.6%.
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
        trim : bool
            For "adaptive": set aside external rows beyond the experiment's range, if they do not follow the same
            regression as the others. True by default.
        bias_bounds : dict
            For "ridge", "lasso" and "plugin": "positive", "negative", a largest size, or (lower, upper), by name. Here
            and above, the intercept's bias is that of the fitted value at the observational sample's mean.
        penalty : float
            The lambda of ``mean((r + X D)^2) / 2 + lambda p(s D)``, where s holds the columns' standard deviations and
            p is the 1-norm or half the squared 2-norm; or of ``(X'X + lambda I)^-1 X'y`` for "interventional_ridge". By
            default it is chosen by cross-validation on the experiment, or by Mallows' Cp for a model from estimates.
        folds, seed : int
            The number of folds, 10 by default, and the seed for them and for a prognostic score, 0 by default.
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
        with long_call("MatrixWeighted", show=progress):
            return self._fit(method, cov_type, cov_kwds, options)

    def _fit(
        self, method: str, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, options: dict[str, Any]
    ) -> FusionResults:
        data = self._data
        if isinstance(data, Estimates):
            if cov_type is not None or cov_kwds is not None:
                raise OptionError("A model from estimates uses the covariances given; choose cov_type in the fits.")
            chosen = Options.read(data.layout, data.samples.labels[1:], METHODS, method, options)
            fixed = np.flatnonzero(np.isnan([fit.params for fit in data.fits[1:]]).all(axis=0)).tolist()
            columns = treatment.find(data.layout, self._treatment, fixed)
            return combine.from_estimates(data, self._with_treatment(chosen, columns), columns)
        (design, kind), remarks = data.for_covariance(cov_type, cov_kwds), []
        columns = treatment.find(design.layout, self._treatment, treatment.fixed_outside(design))
        table = treatment.ExperimentTable(data.chosen[0].data, design.parts)
        if self._prognostic is not None:
            withheld = treatment.withheld(design, columns, self._treatment is not None)
            design = prognostic.with_score(design, self._prognostic, withheld, options.get("seed") or 0)
            remarks.append(notes.on_score(design))
        chosen = Options.read(design.layout, design.samples.labels[1:], METHODS, method, options)
        chosen = self._with_treatment(chosen, columns)
        return combine.from_design(design, kind, cov_type is not None, chosen, columns, table, remarks)

    plan = staticmethod(planning.plan)

    def _with_treatment(self, options: Options, columns: tuple[int, ...]) -> Options:
        """A treatment that was only guessed changes no weight, so that the order of the terms changes nothing."""
        return options if self._treatment is None else replace(options, treatment=columns)

    @long_call("reading")
    def _read(self, inputs: Inputs, treatment: Any, learner: Any) -> None:
        if inputs.likelihood.by_class or inputs.design.layout.outputs > 1:  # Bad data are refused here too.
            raise OptionError(f"family={inputs.likelihood.name!r} has several linear predictors, and fusion takes one.")
        if learner is not None:
            prognostic.refuse_unfit(learner)
        arguments.refuse_too_many(len(inputs.sources) - 1, len(inputs.design.layout.names))
        self._data, self._prognostic = inputs, learner
        self._treatment = inputs.design.layout.positions(treatment, "treatment") or None
