"""The entry point: from a design and a scikit-learn learner to a result."""

import warnings
from functools import partial
from typing import Any

import numpy as np

from causalstats.data import Design, Rows
from causalstats.exceptions import (
    DataError,
    IdentificationWarning,
    OptionError,
    choose,
    non_negative,
    reject_unknown,
    whole_number,
)
from causalstats.learners import held_out
from causalstats.learners.residual_tests import invariance_test
from causalstats.learners.results import LearnerResults
from causalstats.learners.scikit import Learner, refuse_family, typical_values
from causalstats.learners.screening import Screen, linear_predictor
from causalstats.progress import long_call

_PROBES = 8


def fit_learner(design: Design, model: Any, estimator: str, screen: Screen | None, **options: Any) -> LearnerResults:
    """Screen the terms, measure a copy of the learner on held-out rows, and train another on all rows."""
    seed, holdout, search, progress = _options(options, screen is not None)
    layout, likelihood, rows = design.layout, design.likelihood, design.rows.expanded()
    refuse_family(model, layout)
    if np.ptp(rows.endog) == 0:
        raise DataError(f"The outcome {layout.outcome!r} is constant, so there is nothing to explain.")
    inputs = np.arange(len(layout.names)) != layout.intercept
    if not np.ptp(rows.exog, axis=0).any():
        raise DataError("Every column is constant, so a predictor has nothing to learn from.")
    learner = Learner(layout, model, typical_values(rows.exog)[0], inputs)

    def train(own: Rows, used: np.ndarray) -> Any:
        trained = learner.trained(own, used, seed)
        return lambda new: trained.mean(new.exog, new.offset)

    with long_call(estimator, show=progress):
        screening = screen(train, seed) if screen and search else None
        used = inputs & screening.kept if screening else inputs
        final = learner.trained(rows, used, seed)
        training, tested = held_out.split(rows, holdout, np.random.default_rng(seed))
        measured = learner.trained(_shuffled(Rows.stack(training), seed), used, seed) if tested else final
        outputs = partial(_outputs, measured)
        terms = {name: np.array(own) for name, own in layout.terms.items() if inputs[list(own)].any()}
        importance, clear = held_out.importance(likelihood, outputs, tested or training, terms, used, seed)
        performance = held_out.performance(design, outputs, training, tested)
        test = invariance_test(likelihood, outputs, tested, used)
    notes = [
        f"The learner was trained on all rows. Risks, importance and the test are those of a copy that was trained "
        f"without {holdout:.0%} of each environment."
        if tested
        else "No rows were held out, so importance is measured on the training rows."
    ]
    if test.reason:
        notes.append(f"The invariance test is not available: {test.reason}.")
    if screening and screening.caution:
        warnings.warn(screening.caution, IdentificationWarning, stacklevel=5)
        notes.insert(0, screening.caution)
    probes = np.random.default_rng(seed).permuted(typical_values(rows.exog, _PROBES), axis=0)
    return LearnerResults(
        estimator=estimator,
        layout=layout,
        samples=design.samples,
        notes=tuple(notes),
        table=screening.table(clear) if screening else None,
        performance=performance,
        importance=importance,
        invariance_test=test,
        seed=seed,
        predictor_name=type(model).__name__,
        learner=final,
        probes=probes,
        fingerprint=final.mean(probes),
    )._with_fitted(design)


def _options(options: dict[str, Any], screens: bool) -> tuple[int, float, bool, bool]:
    reject_unknown(options, ["seed", "holdout", "progress", *["search"] * screens])
    if (holdout := non_negative("holdout", options.get("holdout", 0.2))) > 0.5:
        raise OptionError(f"holdout must be at most 0.5, not {holdout!r}.")
    search, progress = (choose(name, options.get(name, True), (True, False)) for name in ("search", "progress"))
    return whole_number("seed", options.get("seed", 0), 0, 2**32 - 1), holdout, search, progress


def _shuffled(rows: Rows, seed: int) -> Rows:
    """A learner's own cross-validation should not meet the environments one after another."""
    return rows.take(np.random.default_rng([seed, 1]).permutation(len(rows)))


def _outputs(learner: Learner, rows: Rows) -> np.ndarray:
    return linear_predictor(learner.layout.likelihood, learner.mean(rows.exog, rows.offset))
