"""How the result of a fit with a predictor is saved."""

from typing import Any

import numpy as np

from causalstats.learners.results import LearnerResults, PredictorResults
from causalstats.learners.scikit import Learner
from causalstats.results.saved import EVERY_FIT, TEST
from causalstats.storage import Kind
from causalstats.storage.schema import (
    COUNT,
    FLAG,
    LABEL,
    TEXT,
    Field,
    Frame,
    List,
    Maybe,
    Named,
    Numbers,
    OneOf,
    Section,
    Sizes,
    require,
)


def _check_terms(results: PredictorResults, sizes: Sizes) -> None:
    terms, selected = results.layout.terms.keys(), [] if results.table is None else results.table.index
    require(len(results.importance) and {*results.importance.index} <= terms, "importance is by term")
    require({*selected} <= terms, "the selection's terms are not the model's")


def _learner_results(learner: dict[str, Any], **fields: Any) -> LearnerResults:
    layout = fields["layout"]
    shape = (len(fields["probes"]), *[len(layout.classes)] * layout.likelihood.by_class)
    require(fields["fingerprint"].shape == shape, "there must be one prediction for each probe")
    return LearnerResults(learner=Learner(layout, None, **learner), **fields)


# fmt: off
SELECTION = Frame("selection", "terms", index="term", columns=[
    Field("term", TEXT, "The term's name"),
    Field("status", OneOf("cause", "adjusted for", "in doubt", "spurious", "weak", "left out"), "Its status"),
    Field("evidence", Numbers(), "The evidence that it is spurious"),
    Field("pooled_estimate", Numbers(), "The coefficient of its leading column under pooling"),
    Field("column", TEXT, "That column"),
    Field("reason", TEXT, "The reason for the status"),
])
_PERFORMANCE = Frame("performance", "environments", index="environment", columns=[
    Field("environment", LABEL, "The environment"),
    Field("training_rows", COUNT, "Its rows for training"),
    Field("training_risk", Numbers(), "Their risk"),
    Field("training_accuracy", Numbers(), "Their accuracy", default=None),
    Field("held_out_rows", COUNT, "Its held-out rows", default=None),
    Field("held_out_risk", Numbers(), "Their risk", default=None),
    Field("held_out_accuracy", Numbers(), "Their accuracy", default=None),
])
EVERY_PREDICTOR = Section("every predictor", dict, base=EVERY_FIT, check=_check_terms, fields=[
    Field("selection", Maybe(SELECTION), "Why each term was kept or left out", attribute="table", default=None),
    Field("performance", _PERFORMANCE, "Risk and accuracy by environment"),
    Field("importance", Named(Numbers(), series="importance"), "The rise in risk when a term is shuffled"),
    Field("invariance_test", TEST, "Whether the residuals behave alike in all environments"),
    Field("seed", COUNT, "The seed"),
])

_READING = Section("learner's inputs", dict, [
    Field("used", List(FLAG, "columns", into=np.array), "False for a column that is held at one value"),
    Field("typical", Numbers("columns", finite=True), "That value"),
    Field("floor", Numbers(), "The least prediction, per unit of exposure"),
])
LEARNER = Kind("learner", LearnerResults, base=EVERY_PREDICTOR, build=_learner_results, fields=[
    Field("predictor_name", TEXT, "The learner's class"),
    Field("learner", _READING, "How it is given the columns"),
    Field("probes", Numbers("probes", "columns", finite=True), "Made-up rows, from rounded quantiles of the columns"),
    Field("fingerprint", Numbers(...), "Its predictions for them, by which `with_predictor` knows it"),
])
# fmt: on
