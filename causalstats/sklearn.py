"""CoCo as scikit-learn estimators, for ``Pipeline``, ``GridSearchCV`` and ``cross_val_score``.

Each ``fit`` takes every row's environment as ``env``. With ``sklearn.set_config(enable_metadata_routing=True)`` it is
requested by default, so a meta-estimator passes it on.

Examples
--------
>>> import sklearn, causalstats as cs
>>> from sklearn.model_selection import LeaveOneGroupOut, cross_val_score
>>> sim = cs.simulate.five_cases(1, scales=(0.5, 1, 2), seed=0)
>>> with sklearn.config_context(enable_metadata_routing=True):
...     given = {"env": sim.env, "groups": sim.env}
...     cross_val_score(CoCoRegressor(), sim.exog, sim.endog, cv=LeaveOneGroupOut(), params=given).round(2)
array([0.76, 0.93, 0.98])
"""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd

from causalstats.environments import CoCo
from causalstats.exceptions import DataError, IdentificationWarning, OptionError
from causalstats.learners.scikit import classifies, is_learner, scikit_learn, trained_copy, typical_values

scikit_learn()

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.feature_selection import SelectorMixin  # noqa: E402
from sklearn.linear_model import LinearRegression, LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils import get_tags  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["CoCoClassifier", "CoCoRegressor", "InvariantSelector"]

_ONE_ENVIRONMENT = (
    "fit got no env, or only one environment, so no column can be refuted and all are kept. Pass env=; inside a "
    "Pipeline or a search, first call sklearn.set_config(enable_metadata_routing=True)."
)


class _Selecting(BaseEstimator):
    """Runs ``CoCo`` on the columns of X."""

    __metadata_request__fit = {"env": True}

    def __init__(self, predictor: Any = None, *, exogenous: Any = None, random_state: Any = 0) -> None:
        self.predictor = predictor
        self.exogenous = exogenous
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = hasattr(self.predictor, "__sklearn_tags__") and _takes_nan(self.predictor)
        return tags

    def _read(self, *data: Any, **options: Any) -> Any:
        finite = "allow-nan" if get_tags(self).input_tags.allow_nan else True
        return validate_data(self, *data, dtype=float, ensure_all_finite=finite, **options)

    def _select(self, X: np.ndarray, y: np.ndarray, env: Any, weights: Any, family: str) -> int:
        """Set ``support_`` and ``selection_``, and return the seed."""
        if self.predictor is not None and not is_learner(self.predictor):
            raise OptionError(f"predictor={self.predictor!r} must be a scikit-learn regressor or classifier, or None.")
        seed = self.random_state
        seed = seed if isinstance(seed, int) else int(scikit_learn().utils.check_random_state(seed).randint(2**31))
        names = pd.Index(getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])]))
        if weights is not None and ((weights := np.asarray(weights)).shape != y.shape or not weights.any()):
            raise DataError("sample_weight must have one weight for each row, and they cannot all be zero.")
        # Rows are matched by position, as everywhere in scikit-learn.
        env = None if env is None else env.array if isinstance(env, pd.Series) else np.asarray(env)
        if env is None or (env.ndim == 1 and len(pd.unique(env)) < 2):
            warnings.warn(_ONE_ENVIRONMENT, IdentificationWarning, stacklevel=3)
            self.support_, self.selection_ = np.ones(len(names), dtype=bool), None
            return seed
        exog = pd.DataFrame(np.where(np.isnan(X), _medians(X), X), columns=names)
        if self.predictor is None and not (np.ptp(exog.to_numpy(), axis=0) == 0).any():
            exog["(Intercept)"] = 1.0
        known = [] if self.exogenous is None else np.ravel(np.array(self.exogenous, dtype=object)).tolist()
        known = [names[own] if isinstance(own, int) and -len(names) <= own < 0 else own for own in known]
        results = CoCo(y, exog, env, known, family=family, predictor=self.predictor, weights=weights).fit(seed=seed)
        self.selection_ = results.selection
        self.support_ = ~names.isin(results.excluded)
        if results.excluded:  # A fit omits a column that others span, and those may be the spurious ones.
            kept = np.column_stack(
                [np.ones(len(X)), exog.loc[:, names[self.support_ & names.isin(self.selection_.index)]]]
            )
            for at in np.flatnonzero(~names.isin(self.selection_.index)):
                column = exog.iloc[:, at].to_numpy()
                self.support_[at] = np.std(column - kept @ np.linalg.lstsq(kept, column)[0]) <= 1e-6 * np.std(column)
        return seed


class _Predicting(_Selecting):
    def _train(self, default: Any, X: np.ndarray, y: np.ndarray, weights: Any, seed: int) -> None:
        self._typical = _medians(X)
        weights = None if weights is None else np.asarray(weights)
        learner = default if self.predictor is None else self.predictor
        self.predictor_ = trained_copy(learner, self._inputs(X), y, weights, seed)

    def _inputs(self, X: np.ndarray) -> Any:
        """The predictor sees all columns, so that its settings may name them, and the spurious ones as constants."""
        inputs = np.where(self.support_, X, self._typical)
        return pd.DataFrame(inputs, columns=self.feature_names_in_) if hasattr(self, "feature_names_in_") else inputs

    def _new(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._inputs(self._read(X, reset=False))

    def predict(self, X: Any) -> np.ndarray:
        """Predict from the kept columns."""
        inputs = self._new(X)
        return self.predictor_.predict(inputs)


class CoCoRegressor(RegressorMixin, _Predicting):
    """A regressor that does not use the columns that the environments show to be effects of the outcome.

    Parameters
    ----------
    predictor : a scikit-learn regressor, which is cloned; by default least squares, with CoCo's linear rule
    exogenous : names or positions of the columns that are known not to be effects of the outcome
    random_state : decides the folds, and any seed of the predictor that is None

    Attributes
    ----------
    predictor_ : the fitted predictor
    support_ : (columns,) False for the spurious ones
    selection_ : ``results.selection`` of the fit, or None if it had no environments
    """

    def fit(self, X: Any, y: Any, env: Any = None, sample_weight: Any = None) -> Self:
        """Judge the columns by the environments ``env``, and train the predictor on those that are kept."""
        X, y = self._read(X, y, y_numeric=True)
        if classifies(self.predictor):
            raise OptionError(f"predictor={self.predictor!r} is a classifier; use CoCoClassifier.")
        self._train(LinearRegression(), X, y, sample_weight, self._select(X, y, env, sample_weight, "gaussian"))
        return self


class CoCoClassifier(ClassifierMixin, _Predicting):
    """As ``CoCoRegressor``, for classes. The default predictor is a logistic regression on standardised columns.

    A predictor without ``predict_proba`` is calibrated to give probabilities.
    """

    def fit(self, X: Any, y: Any, env: Any = None, sample_weight: Any = None) -> Self:
        """Judge the columns by the environments ``env``, and train the predictor on those that are kept."""
        X, y = self._read(X, y)
        check_classification_targets(y)
        if self.predictor is not None and not classifies(self.predictor):
            raise OptionError(f"predictor={self.predictor!r} is not a classifier; use CoCoRegressor.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        seed = self._select(X, codes, env, sample_weight, _family_of(self.classes_))
        self._train(make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)), X, y, sample_weight, seed)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes): the probability of each of ``classes_``."""
        inputs = self._new(X)
        return self.predictor_.predict_proba(inputs)


class InvariantSelector(SelectorMixin, _Selecting):
    """Drops the columns that the environments show to be effects of the outcome.

    The parameters and attributes are those of ``CoCoRegressor``, without ``predictor_``. Give as ``predictor`` the
    learner that follows, so that the columns are judged by what it can exploit. The outcome is read as classes if that
    is a classifier; without one, if it has two values or is not numeric.
    """

    def fit(self, X: Any, y: Any, env: Any = None, sample_weight: Any = None) -> Self:
        """Judge the columns by the environments ``env``."""
        X, y = self._read(X, y)
        kind, family = type_of_target(y, raise_unknown=True), "gaussian"
        if classifies(self.predictor) or (self.predictor is None and (kind == "binary" or y.dtype.kind in "OUS")):
            classes, y = np.unique(y, return_inverse=True)
            family = _family_of(classes)
        self._select(X, y, env, sample_weight, family)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_


def _family_of(classes: np.ndarray) -> str:
    if len(classes) < 2:
        raise DataError("y has only one class, so there is nothing to explain.")
    return "binomial" if len(classes) == 2 else "multinomial"


def _takes_nan(predictor: Any) -> bool:
    """A pipeline does not say, so it is left to refuse for itself."""
    return isinstance(predictor, scikit_learn().pipeline.Pipeline) or get_tags(predictor).input_tags.allow_nan


def _medians(X: np.ndarray) -> np.ndarray:
    """Of each column's observed values."""
    observed = (own[~np.isnan(own), None] for own in X.T)
    return np.array([typical_values(own).item() if len(own) else 0.0 for own in observed])
