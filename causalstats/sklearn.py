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
from causalstats.exceptions import DataError, IdentificationWarning, OptionError, listed
from causalstats.learners.scikit import classifies, is_learner, scikit_learn, trained_copy
from causalstats.learners.tables import ClassifierOnTable, Coding, OnTable, is_numeric

scikit_learn()

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.feature_selection import SelectorMixin  # noqa: E402
from sklearn.linear_model import LinearRegression, LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402
from sklearn.utils import get_tags  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets, type_of_target  # noqa: E402
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data  # noqa: E402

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

    def _table(self, X: Any, reset: bool) -> pd.DataFrame:
        """A frame with text or categories is taken as it is, and anything else as numbers."""
        if isinstance(X, pd.DataFrame) and not all(is_numeric(column) for _, column in X.items()):
            return validate_data(self, X, "no_validation", reset=reset, skip_check_array=True)
        finite = "allow-nan" if get_tags(self).input_tags.allow_nan else True
        X = validate_data(self, X, "no_validation", reset=reset, dtype=float, ensure_all_finite=finite)
        return pd.DataFrame(X, columns=getattr(self, "feature_names_in_", None))

    def _read(self, X: Any, y: Any, weights: Any, numeric: bool = False) -> tuple[pd.DataFrame, np.ndarray, Any]:
        if self.predictor is not None and not is_learner(self.predictor):
            raise OptionError(f"predictor={self.predictor!r} must be a scikit-learn regressor or classifier, or None.")
        table = self._table(X, reset=True)
        y = check_X_y(np.zeros((len(table), 1)), y, y_numeric=numeric, estimator=self)[1]
        if weights is not None and ((weights := np.asarray(weights)).shape != y.shape or not weights.any()):
            raise DataError("sample_weight must have one weight for each row, and they cannot all be zero.")
        return table, y, weights

    def _select(self, table: pd.DataFrame, y: np.ndarray, env: Any, weights: Any, family: str) -> tuple[Coding, int]:
        """Set ``support_`` and ``selection_``. Returns the table's coding, and the seed."""
        seed = self.random_state
        seed = seed if isinstance(seed, int) else int(scikit_learn().utils.check_random_state(seed).randint(2**31))
        used = slice(None) if weights is None else weights != 0
        coding = Coding.of(table := table.iloc[used], hasattr(self, "feature_names_in_"))
        self.support_, self.selection_ = np.ones(table.shape[1], dtype=bool), None
        if env is not None and (np.shape(env) != y.shape or np.any(pd.isna(env))):
            raise DataError("env must have a label for each row of X, with none missing. Drop the rows that lack one.")
        # Rows are matched by position, as everywhere in scikit-learn.
        if env is None or len(pd.unique(env := np.asarray(env)[used])) < 2:
            warnings.warn(_ONE_ENVIRONMENT, IdentificationWarning, stacklevel=3)
            return coding, seed
        names = [*getattr(self, "feature_names_in_", [f"x{at}" for at in range(table.shape[1])])]
        terms, owners, known = coding.terms(table), np.array(coding.owners), self._known(names)
        reader = OnTable if family == "gaussian" else ClassifierOnTable
        results = CoCo.from_formula(
            "y ~ .",
            terms.assign(y=y[used]),
            env,
            list(terms.columns[np.isin(owners, known)]),
            family=family,
            predictor=None if self.predictor is None else reader(self.predictor, coding, seed),
            weights=None if weights is None else weights[used],
        ).fit(seed=seed)
        self.support_[owners[_left_out(terms, results.selection["status"])]] = False
        labels = dict(zip(terms.columns, names + [f"{names[at]} is missing" for at in coding.gappy], strict=True))
        self.selection_ = results.selection.rename(labels).drop(columns="column")
        return coding, seed

    def _known(self, names: list[str]) -> list[int]:
        """The positions of the ``exogenous`` columns."""
        given = [] if self.exogenous is None else np.ravel(np.array(self.exogenous, dtype=object)).tolist()
        if unknown := [own for own in given if own not in names and own not in range(-len(names), len(names))]:
            raise OptionError(f"exogenous names {listed(unknown)}, which is no column or position of X.")
        return [names.index(own) if own in names else int(own) % len(names) for own in given]


class _Predicting(_Selecting):
    def _fit(self, default: Any, table: pd.DataFrame, y: np.ndarray, env: Any, weights: Any, family: str) -> None:
        if self.predictor is None and (labels := [name for name, own in table.items() if not is_numeric(own)]):
            raise DataError(
                f"The default predictor takes numbers. Encode {listed(labels)}, or pass one that takes them."
            )
        outcome = y if family == "gaussian" else np.unique(y, return_inverse=True)[1]
        self._coding, seed = self._select(table, outcome, env, weights, family)
        learner = default if self.predictor is None else self.predictor
        self.predictor_ = trained_copy(
            learner, self._coding.held(table, np.flatnonzero(~self.support_)), y, weights, seed
        )

    def _new(self, X: Any) -> Any:
        """The predictor sees all columns, so that its settings may name them, and the spurious ones as constants."""
        check_is_fitted(self)
        return self._coding.held(self._table(X, reset=False), np.flatnonzero(~self.support_))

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
    selection_ : each column's status, as in ``results.selection``, or None if the fit had no environments
    """

    def fit(self, X: Any, y: Any, env: Any = None, sample_weight: Any = None) -> Self:
        """Judge the columns by the environments ``env``, and train the predictor on those that are kept."""
        table, y, weights = self._read(X, y, sample_weight, numeric=True)
        if classifies(self.predictor):
            raise OptionError(f"predictor={self.predictor!r} is a classifier; use CoCoClassifier.")
        self._fit(LinearRegression(), table, y, env, weights, "gaussian")
        return self


class CoCoClassifier(ClassifierMixin, _Predicting):
    """As ``CoCoRegressor``, for classes. The default predictor is a logistic regression on standardised columns.

    A predictor without ``predict_proba`` is calibrated to give probabilities.
    """

    def fit(self, X: Any, y: Any, env: Any = None, sample_weight: Any = None) -> Self:
        """Judge the columns by the environments ``env``, and train the predictor on those that are kept."""
        table, y, weights = self._read(X, y, sample_weight)
        check_classification_targets(y)
        if self.predictor is not None and not classifies(self.predictor):
            raise OptionError(f"predictor={self.predictor!r} is not a classifier; use CoCoRegressor.")
        self.classes_, default = np.unique(y), make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        self._fit(default, table, y, env, weights, _family_of(self.classes_))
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
        table, y, weights = self._read(X, y, sample_weight)
        kind, family = type_of_target(y, raise_unknown=True), "gaussian"
        if classifies(self.predictor) or (self.predictor is None and (kind == "binary" or y.dtype.kind in "OUS")):
            classes, y = np.unique(y, return_inverse=True)
            family = _family_of(classes)
        self._select(table, y, env, weights, family)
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


def _left_out(terms: pd.DataFrame, statuses: pd.Series) -> np.ndarray:
    """The spurious terms. A linear fit omits a term that others span, and it goes too if those are needed for that."""
    spurious = terms.columns.isin(statuses.index[statuses == "spurious"])
    judged = terms.columns.isin(statuses.index)
    if spurious.any() and not judged.all():
        kept = pd.get_dummies(terms.loc[:, judged & ~spurious].assign(one=1)).to_numpy(float)
        for at in np.flatnonzero(~judged):
            own = pd.get_dummies(terms.iloc[:, [at]]).to_numpy(float)
            own = own - own[0]
            spurious[at] = np.linalg.norm(own - kept @ np.linalg.lstsq(kept, own)[0]) > 1e-6 * np.linalg.norm(own)
    return spurious
