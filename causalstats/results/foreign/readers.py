"""One reader for each library. None is imported: a result is known by the module of its class."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Layout, limits
from causalstats.exceptions import DataError, listed
from causalstats.results.foreign.fit import ExternalFit
from causalstats.results.foreign.names import level, levels_by_variable, respelt

# By a class among the model's ancestors; the first that is there counts.
_STATSMODELS_LINKS = {
    "PHReg": "log hazard",
    "MNLogit": "multinomial logit",
    "ConditionalLogit": "logit",
    "GenericZeroInflated": "zero-inflated log",
    "HurdleCountModel": "hurdle log",
    **dict.fromkeys(("CountModel", "ConditionalPoisson"), "log"),
    **dict.fromkeys(("RegressionModel", "MixedLM", "RLM"), "identity"),
}
_PYFIXEST_LINKS = {
    "feols": "identity",
    "feglm-gaussian": "identity",
    "fepois": "log",
    "feglm-logit": "logit",
    "feglm-probit": "probit",
}
_OWN_LINKS = {"multinomial": "multinomial logit", "ordinal": "cumulative logistic", "survival": "log hazard"}
_BINARY_LINKS = ("logit", "probit")


def read_fit(source: Any, label: str) -> ExternalFit:
    """Read a result of ours, statsmodels, lifelines, linearmodels or pyfixest, or a pair (params, covariance).

    ``label`` names it in errors.
    """
    if isinstance(source, tuple | list) and len(source) == 2:
        fit = _estimates(source[0], source[1], label)
        return replace(fit, names=fit.names and respelt(fit.names, {}))
    libraries = (cls.__module__.partition(".")[0] for cls in type(source).__mro__)
    reader = next((_READERS[library] for library in libraries if library in _READERS), _statsmodels)
    try:
        return reader(source, label)
    except (AttributeError, NotImplementedError) as error:
        raise DataError(
            f"{label} must be a fitted result with coefficients and their covariance, or a pair (params, covariance), "
            f"not {type(source).__name__}."
        ) from error


def _own(results: Any, label: str) -> ExternalFit:
    layout, fit = results.layout, getattr(results, "results", results)
    scale = vars(fit).get("scale")  # That of an average effect.
    link = f"average {scale}" if isinstance(scale, str) else _OWN_LINKS.get(layout.family, layout.likelihood.link_name)
    names, at = np.array(layout.coefficient_names, dtype=object), effects_of(layout)
    return ExternalFit(
        np.ravel(results.params, "F")[at],
        np.array(results.cov_params())[np.ix_(at, at)],
        tuple(names[at]),
        layout.labelled,
        layout.outcome,
        results.nobs,
        fit.df,
        link=None if fit.cov_type == "given" else link or None,
        classes=tuple(map(level, layout.classes)),
        levels=levels_by_variable(layout.encoder.levels.items() if layout.encoder else ()),
        from_formula=layout.encoder is not None,
        others=tuple(names[~at]),
    )


def effects_of(layout: Layout) -> np.ndarray:
    """A mask of the coefficients, but for an intercept that only places thresholds or a baseline hazard."""
    return np.arange(len(layout.coefficient_names)) != (layout.intercept if layout.likelihood.needs_level else None)


def _statsmodels(results: Any, label: str) -> ExternalFit:
    params, covariance = results.params, results.cov_params()
    if not hasattr(getattr(results, "model", None), "data"):
        return _estimates(params, covariance, label)
    model = results.model
    names = [str(name) for name in params.index] if hasattr(params, "index") else list(model.exog_names)
    spec = getattr(model.data, "model_spec", getattr(model.data, "design_info", None))
    columns, levels = _effects(model, names), _levels(spec)
    effects, shown = list(columns), list(columns.values())
    shown = list(respelt(shown, levels)) if hasattr(spec, "factor_infos") else shown
    outcome, classes = _outcome(model)
    if np.ndim(params) == 2:
        shown = [f"{name} [{own}]" for own in list(model._ynames_map.values())[1:] for name in shown]
        effects = list(range(len(shown)))
    values, matrix = np.ravel(params, "F")[effects], np.asarray(covariance)[np.ix_(effects, effects)]
    return replace(
        _estimates(pd.Series(values, index=shown), matrix, label),
        labelled=spec is not None or _has_own_names(model, shown),
        outcome=outcome,
        nobs=int(getattr(results, "nobs", None) or getattr(model, "nobs", 0) or (*np.shape(model.endog), 0)[0]),
        df=float(getattr(results, "df_resid_inference", None) or results.df_resid) if results.use_t else np.inf,
        link=_link(results),
        classes=classes,
        levels=levels,
        from_formula=spec is not None,
        others=tuple(name for at, name in enumerate(names) if at not in effects),
    )


def _effects(model: Any, names: list[str]) -> dict[int, str]:
    """The columns' names by their coefficients' positions: before any variances, and after any model of zeros."""
    columns = [str(name) for name in getattr(model.data.orig_exog, "columns", ())]
    width = np.shape(model.exog)[1] if np.ndim(model.exog) == 2 else len(columns) or len(names)
    if width >= len(names):
        return dict(enumerate(names))
    if len(columns) == width and set(columns) <= set(names):
        return {names.index(name): name for name in columns}
    positions = [at for at, name in enumerate(names) if not name.startswith(("inflate_", "zm_"))][:width]
    return dict(zip(positions, columns if len(columns) == width else [names[at] for at in positions], strict=True))


def _has_own_names(model: Any, names: list[str]) -> bool:
    columns = getattr(model.data.orig_exog, "columns", None)
    if columns is None:
        return not all(re.fullmatch(r"(const|x\d+)( \[.*\])?", name) for name in names)
    return not isinstance(columns, pd.RangeIndex)


def _outcome(model: Any) -> tuple[str, tuple[str, ...]]:
    """Its name and classes. Of two columns, as a formula makes of text or booleans, the first is the event."""
    names, ancestors = model.endog_names, _ancestors(model)
    if "MNLogit" in ancestors:
        return str(names), tuple(level(re.sub(r"^.*?\[(.*)\]$", r"\1", own)) for own in model._ynames_map.values())
    if "OrderedModel" in ancestors:
        return str(names), tuple(map(level, model.labels))
    if isinstance(names, list) and len(names) == 2:
        parts = [re.fullmatch(r"(.*?)\[(.*)\]", name) for name in names]
        if parts[0] and parts[1]:
            return parts[0][1], (level(parts[1][2]), level(parts[0][2]))
        return " + ".join(names), (names[1], names[0])
    binary = {"BinaryModel", "ConditionalLogit", "Binomial"} & {*ancestors, *_ancestors(getattr(model, "family", None))}
    return str(names), ("0", "1") if binary else ()


def _link(results: Any) -> str | None:
    model, ancestors = results.model, _ancestors(results.model)
    if "QuantReg" in ancestors:
        return f"{results.q:g} quantile"
    if "OrderedModel" in ancestors:
        return f"cumulative {model.distr.name}"
    known = next((link for name, link in _STATSMODELS_LINKS.items() if name in ancestors), None)
    link = getattr(getattr(model, "family", model), "link", None)
    if known or link is None:
        return known
    name = type(link).__name__.lower()
    return f"power {link.power:g}" if name == "power" else name.replace("inversepower", "inverse")


def _lifelines(fitter: Any, label: str) -> ExternalFit:
    """A parametric model has coefficients for several parameters, of which the first one's are the effects."""
    params, covariance = fitter.params_, fitter.variance_matrix_
    others: tuple[str, ...] = ()
    ancestors, primary = _ancestors(fitter), "beta_"
    if params.index.nlevels == 2:
        primary = params.index[0][0] if "CoxPHFitter" in ancestors else fitter._primary_parameter_name
        others = tuple(f"{group}{name}" for group, name in params.index if group != primary)
        params, covariance = params.loc[primary], covariance.loc[primary, primary]
    return replace(
        _estimates(params, covariance, label),
        outcome=str(getattr(fitter, "duration_col", None) or fitter.stop_col),
        nobs=int(fitter._n_examples),
        link="log hazard" if {"CoxPHFitter", "CoxTimeVaryingFitter"} & ancestors else "log time",
        levels=_levels(spec := fitter.regressors.mappings[primary]),
        from_formula=not isinstance(spec, list),
        others=others,
    )


def _linearmodels(results: Any, label: str) -> ExternalFit:
    model = results.model
    return replace(
        _estimates(results.params, results.cov, label),
        outcome=str((getattr(model.dependent, "cols", None) or model.dependent.vars)[0]),
        nobs=int(results.nobs),
        df=float(results.df_resid) if results._debiased else np.inf,
        link="identity",
        from_formula=bool(getattr(model, "formula", None)),
    )


def _pyfixest(fit: Any, label: str) -> ExternalFit:
    model, method = fit.model, fit.model.method
    link = f"{fit.options.quantile:g} quantile" if method.startswith("quantreg") else _PYFIXEST_LINKS.get(method)
    return replace(
        _estimates(fit.coef(), fit.variance_covariance.vcov, label),
        outcome=str(model.depvar),
        nobs=int(fit.sample_info.n_obs),
        df=np.inf if link in ("log", *_BINARY_LINKS) else float(fit.variance_covariance.df_t),
        link=link,
        classes=("0", "1") if link in _BINARY_LINKS else (),
        levels=_levels(model.model_spec),
        from_formula=True,
    )


def _estimates(params: Any, covariance: Any, label: str) -> ExternalFit:
    """A vector and a matrix, matched by their labels if they have them."""
    params = pd.Series(params) if isinstance(params, dict) else params
    index = params.index if isinstance(params, pd.Series) else getattr(covariance, "columns", None)
    index = None if isinstance(index, pd.RangeIndex) else index
    if index is not None and not index.is_unique:
        raise DataError(f"The {label} fit has several coefficients named {listed(index[index.duplicated()])}.")
    if index is not None and isinstance(covariance, pd.DataFrame) and not isinstance(covariance.columns, pd.RangeIndex):
        if len(lacking := index.difference(covariance.columns.intersection(covariance.index))):
            raise DataError(f"The {label} covariance has no row and column for {listed(lacking)}.")
        covariance = covariance.loc[index, index]
    try:
        values, matrix = np.array(params, dtype=float, ndmin=1), np.array(covariance, dtype=float, ndmin=2)
    except TypeError, ValueError:
        raise DataError(f"The {label} estimates and their covariance must be numbers.") from None
    if values.ndim != 1 or not values.size or matrix.shape != (len(values),) * 2:
        raise DataError(
            f"The {label} estimates have the shape {values.shape} and their covariance {matrix.shape}; they must be a "
            "vector and a square matrix of its length. For standard errors alone, pass np.diag(bse**2)."
        )
    if (matrix.diagonal() < 0).any():
        raise DataError(f"The {label} covariance has a negative variance.")
    limits.enforce(len(values), limits.COLUMNS, "The number of coefficients", "Use fewer columns.")
    return ExternalFit(values, matrix, None if index is None else tuple(map(str, index)), index is not None)


def _levels(spec: Any) -> dict[str, tuple[str, ...]]:
    """The factors' levels in patsy's or formulaic's description of a design."""
    if hasattr(spec, "factor_infos"):
        return levels_by_variable((factor.name(), info.categories) for factor, info in spec.factor_infos.items())
    specs = spec._flatten() if hasattr(spec, "_flatten") else [spec]
    states = (item for own in specs for item in getattr(own, "encoder_state", {}).items())
    return levels_by_variable((text, state.get("categories")) for text, (_, state) in states)


def _ancestors(value: Any) -> set[str]:
    return {cls.__name__ for cls in type(value).__mro__}


_READERS: dict[str, Callable[[Any, str], ExternalFit]] = {
    "causalstats": _own,
    "statsmodels": _statsmodels,
    "lifelines": _lifelines,
    "linearmodels": _linearmodels,
    "pyfixest": _pyfixest,
}
