"""How the results of the estimators for several environments are saved."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.environments.coco.results import CoCoResults
from causalstats.environments.results import EnvironmentResults
from causalstats.environments.rivals.icp import ICPResults
from causalstats.learners.saved import SELECTION
from causalstats.results.saved import REGRESSION, TEST, VECTOR
from causalstats.storage import Kind
from causalstats.storage.schema import (
    COUNT,
    FLAG,
    TEXT,
    Field,
    Frame,
    List,
    Maybe,
    Named,
    Numbers,
    OneOf,
    Plain,
    require,
)

_DIAGNOSTICS = {
    "invariance_test": "invariance_test",
    "by_environment": "own_fits",
    "identification": "status",
    "identification_note": "note",
    "examined_sets": "examined_sets",
    "set_params": "set_params",
    "rank_check": "rank_check",
}


def _with_diagnostics(cls: type[EnvironmentResults]) -> Callable[..., EnvironmentResults]:
    def build(**fields: Any) -> EnvironmentResults:
        found = {attribute: fields.pop(name) for name, attribute in _DIAGNOSTICS.items() if name in fields}
        return cls(diagnostics=SimpleNamespace(**found), **fields)

    return build


def _diagnostic(name: str, kind: Any, meaning: str, **options: Any) -> Field:
    return Field(name, kind, meaning, attribute=lambda fit: getattr(fit._diagnostics, _DIAGNOSTICS[name]), **options)


def _check_coco(results: CoCoResults, sizes: Any) -> None:
    require(sizes["sets"], "the chosen set is missing")
    require(set(results.table.index) <= results.layout.terms.keys(), "the selection's terms are not the model's")
    require((results.level_shifts is None) == (results.unseen is None), "levels and new_environment come together")
    require(sizes.get("outputs", results.layout.outputs) == results.layout.outputs, "levels do not suit the family")


def _filled(value: float, *leading: int, square: bool = False) -> Callable[[Any], np.ndarray]:
    """What format 1 lacks, in the shape of its coefficients."""
    return lambda old: np.full((*leading, *[len(old["coefficients"])] * (1 + square)), value)


def _old_selection(old: Any) -> pd.DataFrame:
    """Format 1 holds sparse fits, and did not record why a term was left out."""
    layout, rows = old["layout"], {}
    for term, columns in layout["terms"].items():
        if layout["intercept"] not in columns:
            kept = any(layout["names"][column] in old["kept"] for column in columns)
            rows[term] = ("cause" if kept else "left out", np.nan, np.nan, layout["names"][columns[0]], "")
    return pd.DataFrame(rows.values(), list(rows), ["status", "evidence", "pooled_estimate", "column", "reason"])


# fmt: off
_SETTING = Plain("text or number", lambda value: isinstance(value, str | int | float))
ENVIRONMENTS = Kind("environments", EnvironmentResults, base=REGRESSION, was=["EnvironmentResults"],
                    build=_with_diagnostics(EnvironmentResults), fields=[
    Field("causes", List(TEXT), "The columns that count as causes", attribute="cause_names", was="kept"),
    Field("settings", Named(_SETTING), "The options that the fit used or chose"),
    _diagnostic("invariance_test", TEST, "Whether the regression is the same in every environment"),
    _diagnostic("by_environment", Numbers(2, "samples", "coefficients"), "Each one's own estimates, and their errors",
                was="own_fits"),
])

_SET = [
    Field("causes", List(TEXT), "The set's columns"),
    Field("risk", Numbers(), "Its mean deviance"),
]
_PVALUE = Field("pvalue", Numbers(least=0, most=1), "The p-value of its invariance")
_EXAMINED = Frame("examined sets", "sets", [
    *_SET,
    Field("statistic", Numbers(), "The statistic of its invariance test"),
    Field("df", COUNT, "The test's degrees of freedom"),
    _PVALUE,
    Field("invariant", FLAG, "Whether it counts as invariant"),
    Field("chosen", FLAG, "Whether it is the fit's"),
])
COCO = Kind("coco", CoCoResults, base=ENVIRONMENTS, was=["CoCoResults"], build=_with_diagnostics(CoCoResults),
            check=_check_coco, fields=[
    Field("selection", SELECTION, "Why each term was kept or left out", attribute="table", was=_old_selection),
    Field("pooled_params", VECTOR, "The pooled regression's estimates", attribute="pooled", was=_filled(np.nan)),
    Field("spread", Numbers("coefficients", least=0), "Each effect's standard deviation between environments",
          attribute="spreads", was=_filled(0.0)),
    Field("environment_df", Numbers("coefficients", least=1), "Its df, if its error rests on the environments' number",
          was=_filled(np.inf)),
    Field("levels", Maybe(Numbers("samples", "outputs")), "What each environment adds to the linear predictor",
          attribute="level_shifts", default=None),
    Field("new_environment", Maybe(Numbers("outputs", "columns")), "The coefficients that predict in any other",
          attribute="unseen", default=None),
    Field("spanned_params", Numbers("spanned", "coefficients"), "The estimates without the terms in doubt",
          was=_filled(0.0, 0)),
    Field("spanned_covariances", Numbers("spanned", "coefficients", "coefficients"), "Their covariances",
          was=_filled(0.0, 0, square=True)),
    Field("spanned_df", Numbers("spanned", "coefficients", least=1), "Their environment_df", was=_filled(0.0, 0)),
    Field("detection_limits", Numbers(2, "coefficients"), "A left-out column's error, and the t needed to keep it",
          was="limits"),
    Field("contenders", Numbers("contenders", 2, "coefficients"), "Estimates and errors with terms that nearly stayed"),
    _diagnostic("identification", OneOf("unique", "several", "alike", "none"), "How many sets are invariant"),
    _diagnostic("identification_note", TEXT, "The same in words", default=""),
    _diagnostic("examined_sets", _EXAMINED, "Every set that was tested, the chosen one first"),
    _diagnostic("set_params", Numbers("sets", "coefficients"), "Each set's estimates"),
    _diagnostic("rank_check", Named(FLAG), "Whether each effect is identified", was="identified"),
])

ICP = Kind("icp", ICPResults, base=ENVIRONMENTS, was=["ICPResults"], build=_with_diagnostics(ICPResults), fields=[
    Field("invariant_sets", Frame("accepted sets", "sets", [*_SET, _PVALUE]), "The accepted sets"),
    Field("bounds", Numbers(3, "coefficients"), "Over them: the least and greatest estimate, and the greatest error"),
])
# fmt: on
