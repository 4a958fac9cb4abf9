"""The papers' data-generating processes, with the truth attached."""

from causalstats.simulate.environments import (
    Environments,
    eills,
    five_cases,
    negdro,
    random_graph,
    sites,
    three_variables,
)
from causalstats.simulate.fusion import TwoSources, confounded, external_controls
from causalstats.simulate.nonlinear import PredictionTask, colored_mnist, curved_effects, mixture, two_dimensional

__all__ = [
    "Environments",
    "eills",
    "five_cases",
    "negdro",
    "random_graph",
    "sites",
    "three_variables",
    "TwoSources",
    "confounded",
    "external_controls",
    "PredictionTask",
    "colored_mnist",
    "curved_effects",
    "mixture",
    "two_dimensional",
]
