"""The estimators that can train a predictor, each as what it adds to empirical risk minimisation."""

from dataclasses import dataclass, fields
from typing import Any

from causalstats.exceptions import OptionError, reject_unknown
from causalstats.networks.objectives import WeightedPenalty, gradient_terms, risk_gaps
from causalstats.networks.options import PENALTY_OPTIONS, TrainingOptions


@dataclass(frozen=True)
class NetworkEstimator:
    """A name, a penalty at a weight of 1 or None, and whether CoCo's search comes before any penalty."""

    name: str
    penalty: WeightedPenalty | None = None
    searches: bool = False

    def options(self, given: dict[str, Any]) -> TrainingOptions:
        """Refuse an option that is unknown, or that this estimator would ignore."""
        unused = [] if self.searches else ["search"]
        if self.penalty is None:
            unused += PENALTY_OPTIONS
        elif not self.penalty.mixture:
            unused += ["layers", "mixture"]
        reject_unknown(given, [field.name for field in fields(TrainingOptions) if field.name not in unused])
        options = TrainingOptions(**given)
        if self.penalty and not options.holdout and options.validation is None and len(options.weights) != 1:
            raise OptionError("holdout=0 leaves no rows to tune on; give one penalty=, or validation=.")
        return options


ESTIMATORS = {
    estimator.name: estimator
    for estimator in (
        NetworkEstimator("CoCo", WeightedPenalty(gradient_terms, mixture=1.0), searches=True),
        NetworkEstimator("ERM"),
        NetworkEstimator("IRM", WeightedPenalty(gradient_terms)),
        NetworkEstimator("VREx", WeightedPenalty(risk_gaps)),
        NetworkEstimator("RVP", WeightedPenalty(risk_gaps, root=True)),
    )
}
