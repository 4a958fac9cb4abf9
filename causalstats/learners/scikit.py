"""A scikit-learn regressor or classifier, as a model of a family's mean response."""

import copy
import inspect
import re
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Layout, Rows
from causalstats.exceptions import DataError, OptionError
from causalstats.progress import tick

_UNSAFE = re.compile(r'[\[\]<>{}":,]')  # LightGBM and XGBoost refuse these in a column's name.
_LEAST_RATE = 1e-3  # Of the mean rate. A regressor can predict a count of 0 or less, which has an infinite deviance.


def scikit_learn() -> ModuleType:
    """The package, or an error that says how to get it."""
    try:
        import sklearn.calibration
        import sklearn.pipeline
    except ImportError as error:
        raise ImportError('This needs scikit-learn; install it with pip install "causalstats[sklearn]".') from error
    return sklearn


def is_learner(predictor: Any) -> bool:
    """Whether it is trained by its own ``fit``."""
    return not isinstance(predictor, type) and all(hasattr(predictor, name) for name in ("fit", "predict"))


def classifies(learner: Any) -> bool:
    """Whether it takes its outcome for classes."""
    if hasattr(learner, "__sklearn_tags__"):
        return bool(scikit_learn().base.is_classifier(learner))
    return hasattr(learner, "predict_proba")


@dataclass(frozen=True, eq=False)
class Learner:
    """A learner with what stands between it and a design.

    It is always given every column but the intercept, so that its own settings may name columns or count them. One that
    it must not use is held at a typical value.

    Attributes
    ----------
    model : the caller's object, or a trained copy of it
    typical : (columns,) those values
    used : (columns,) False for the columns that are held
    floor : the least prediction, per unit of exposure
    """

    layout: Layout
    model: Any
    typical: np.ndarray
    used: np.ndarray
    floor: float = -np.inf

    def trained(self, rows: Rows, used: np.ndarray, seed: int) -> Learner:
        tick()
        own, endog, weights = replace(self, used=used), rows.endog, rows.weights
        if rows.offset is not None:  # The rate, weighted by the exposure, has the Poisson likelihood of the count.
            exposure = np.exp(rows.offset)
            endog, weights = endog / exposure, rows.weights_at() * exposure / exposure.mean()
        floor = _LEAST_RATE * np.average(endog, weights=weights) if self.layout.likelihood.log_link else -np.inf
        endog = endog.astype(int) if classifies(self.model) else endog
        return replace(own, model=trained_copy(self.model, own._inputs(rows.exog), endog, weights, seed), floor=floor)

    def mean(self, exog: np.ndarray, offset: np.ndarray | None = None) -> np.ndarray:
        """The mean response of complete rows."""
        layout, inputs = self.layout, self._inputs(exog)
        if classifies(self.model):
            shares = np.zeros((len(exog), len(layout.classes)))  # A rare class can be absent from the training rows.
            known = getattr(self.model, "classes_", range(len(layout.classes)))
            shares[:, np.asarray(known, dtype=int)] = self.model.predict_proba(inputs)
            mean = shares if layout.likelihood.by_class else shares[:, 1]
        else:
            mean = np.ravel(self.model.predict(inputs)).astype(float)
            mean = np.clip(mean, 0, 1) if layout.classes else np.maximum(mean, self.floor)
        if len(mean) != len(exog) or not np.isfinite(mean).all():
            raise DataError(f"{type(self.model).__name__} must predict one finite number for each row, and did not.")
        if offset is None:
            return mean
        return mean + offset if layout.likelihood.least_squares else mean * np.exp(offset)

    def _inputs(self, exog: np.ndarray) -> Any:
        positions = [at for at in range(len(self.used)) if at != self.layout.intercept]
        inputs = np.where(self.used, exog, self.typical).take(positions, axis=1)
        names = [_UNSAFE.sub("_", str(self.layout.names[at])) for at in positions]
        return pd.DataFrame(inputs, columns=names, copy=False) if self.layout.labelled else inputs


def refuse_family(learner: Any, layout: Layout) -> None:
    """A learner predicts a mean or the classes' probabilities, which must be all that the family needs."""
    likelihood, name = layout.likelihood, type(learner).__name__
    refuse_nuisance(layout)
    if classifies(learner) and not layout.classes:
        raise OptionError(f"{name} is a classifier, and family={layout.family!r} needs a regressor.")
    if likelihood.by_class and not classifies(learner):
        raise OptionError(f"{name} is a regressor, and family={layout.family!r} needs a classifier.")
    if layout.offsets and not (likelihood.least_squares or likelihood.log_link and not layout.classes):
        raise OptionError(f"{name} cannot take an offset with family={layout.family!r}; make it a term instead.")


def refuse_nuisance(layout: Layout) -> None:
    if layout.likelihood.nuisance_names or layout.likelihood.ordered or layout.likelihood.censored:
        raise OptionError(
            f"A predictor predicts only a mean, and family={layout.family!r} has further parameters. Use 'gaussian', "
            "'poisson' for counts or 'multinomial' for classes, or leave out predictor=."
        )


def trained_copy(learner: Any, inputs: Any, endog: np.ndarray, weights: np.ndarray | None, seed: int | None) -> Any:
    """A clone with its open seeds set, fitted. A classifier that has no probabilities is calibrated to give them."""
    sklearn = scikit_learn()
    own = seeded_copy(learner, seed)
    names = [] if weights is None else _weight_keywords(own)
    if classifies(own) and not hasattr(own, "predict_proba"):
        own = sklearn.calibration.CalibratedClassifierCV(own, cv=2, ensemble=False)
        names = list(dict.fromkeys([*names, "sample_weight"])) if names else []
    with sklearn.config_context(enable_metadata_routing=False):  # So that the weights need not have been requested.
        own.fit(inputs, endog, **dict.fromkeys(names, weights))
    return own


def seeded_copy(learner: Any, seed: int | None) -> Any:
    """The caller's object is left as it is. scikit-learn's seeds that were left open are set."""
    own = learner.__sklearn_clone__() if hasattr(learner, "__sklearn_clone__") else copy.deepcopy(learner)
    if hasattr(own, "get_params") and hasattr(own, "set_params"):
        unset = [name for name, value in own.get_params().items() if name.endswith("random_state") and value is None]
        own.set_params(**dict.fromkeys(unset, seed))
    return own


def _weight_keywords(learner: Any, required: bool = True) -> list[str]:
    """The keywords under which ``fit`` takes weights. In a pipeline, every step that can use them gets them."""
    if isinstance(learner, scikit_learn().pipeline.Pipeline):
        return [
            f"{name}__{keyword}"
            for name, step in learner.steps
            if hasattr(step, "fit")
            for keyword in _weight_keywords(step, required and step is learner[-1])
        ]
    parameters = inspect.signature(learner.fit).parameters.values()
    if any(own.name == "sample_weight" or (required and own.kind == own.VAR_KEYWORD) for own in parameters):
        return ["sample_weight"]
    if required:
        raise OptionError(
            f"{type(learner).__name__}.fit takes no sample_weight, which weights and exposures need; use another."
        )
    return []


def typical_values(exog: np.ndarray, count: int = 1) -> np.ndarray:
    """(count, columns): quantiles of each column. A code stays a code; a measurement is rounded, to reveal no row."""
    ordered = np.sort(exog[:: max(len(exog) // 10_000, 1)].astype(float), axis=0)
    values = ordered[(len(ordered) * (np.arange(count) + 0.5) / count).astype(int)]
    for at in np.flatnonzero(np.count_nonzero(np.diff(ordered, axis=0), axis=0) > 30):
        digits = 2 - int(np.floor(np.log10(np.ptp(ordered[:, at]))))
        values[:, at] = np.round(values[:, at], max(digits, 0))
    return values
