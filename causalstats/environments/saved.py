"""How the results of the estimators for several environments are saved."""

from typing import Any

from causalstats.environments.results import CoCoResults, EnvironmentResults, ICPResults
from causalstats.results.saved import REGRESSION, TEST
from causalstats.storage import Kind
from causalstats.storage.schema import COUNT, FLAG, TEXT, Field, Frame, List, Named, Numbers, OneOf, Plain, require


def _check_coco(results: CoCoResults, sizes: Any) -> None:
    require(sizes["sets"], "the chosen set is missing")


# fmt: off
_SETTING = Plain("text or number", lambda value: isinstance(value, str | int | float))
ENVIRONMENTS = Kind("environments", EnvironmentResults, base=REGRESSION, was=["EnvironmentResults"], fields=[
    Field("causes", List(TEXT), "The kept columns", attribute="kept", was="kept"),
    Field("invariance_test", TEST, "Whether their regression is the same in every environment"),
    Field("settings", Named(_SETTING), "The options that the fit used or chose"),
    Field("by_environment", Numbers(2, "samples", "coefficients"), "Each environment's own estimates, and their errors",
          attribute="own_fits", was="own_fits"),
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
COCO = Kind("coco", CoCoResults, base=ENVIRONMENTS, was=["CoCoResults"], check=_check_coco, fields=[
    Field("identification", OneOf("unique", "several", "alike", "none"), "How many sets are invariant"),
    Field("examined_sets", _EXAMINED, "Every set that was tested, the chosen one first"),
    Field("set_params", Numbers("sets", "coefficients"), "Each set's estimates"),
    Field("rank_check", Named(FLAG), "Whether each effect is identified", attribute="identified", was="identified"),
    Field("detection_limits", Numbers(2, "coefficients"), "An excluded column's error, and the t needed to keep it",
          attribute="limits", was="limits"),
    Field("contenders", Numbers("contenders", 2, "coefficients"), "Estimates and errors of the sets that nearly won"),
])

ICP = Kind("icp", ICPResults, base=ENVIRONMENTS, was=["ICPResults"], fields=[
    Field("invariant_sets", Frame("accepted sets", "sets", [*_SET, _PVALUE]), "The accepted sets"),
    Field("bounds", Numbers(3, "coefficients"), "Over them: the least and greatest estimate, and the greatest error"),
])
# fmt: on
