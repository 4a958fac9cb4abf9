"""What all flexible predictors share, and the fit of scikit-learn's."""

from causalstats.learners import saved  # noqa: F401 (declares the kind of saved result)
from causalstats.learners.fitting import fit_learner
from causalstats.learners.results import LearnerResults, PredictorResults
from causalstats.learners.scikit import classifies, is_learner
from causalstats.learners.screening import Screen, Screening, Train, linear_predictor

__all__ = [
    "LearnerResults",
    "PredictorResults",
    "Screen",
    "Screening",
    "Train",
    "classifies",
    "fit_learner",
    "is_learner",
    "linear_predictor",
]
