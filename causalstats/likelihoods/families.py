"""What users may pass as ``family=``, and what a saved result says of it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from causalstats.exceptions import OptionError, listed
from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.linked import Gamma, LinkedBinomial, LinkedGaussian, LinkedPoisson, NegativeBinomial
from causalstats.likelihoods.links import LINKS
from causalstats.likelihoods.ordinal import Ordinal
from causalstats.likelihoods.standard import Binomial, Gaussian, Multinomial, Poisson
from causalstats.likelihoods.survival import Survival

LIKELIHOODS: dict[str, Likelihood] = {
    own.name: own() for own in (Gaussian, Binomial, Poisson, Multinomial, NegativeBinomial, Gamma, Ordinal, Survival)
}
_LINKED = {own.name: own() for own in (LinkedGaussian, LinkedBinomial, LinkedPoisson, NegativeBinomial, Gamma)}
_BUILT_IN = {type(own) for own in (*LIKELIHOODS.values(), *_LINKED.values())}


class Unsaved(Likelihood):
    """Stands in for a likelihood of the user's own in a result that was loaded, since a file holds no code."""

    def __init__(self, name: str, outputs: int | None = None) -> None:
        """``outputs`` is given if there is one for each class after the first."""
        self.name = name
        if outputs is not None:
            self.outputs, self.by_class = outputs, True

    def mean(self, eta: np.ndarray) -> np.ndarray:
        raise OptionError(
            f"A saved result holds no code, and so not the family {self.name!r}. "
            "Supply it, as in predict(data, context={'family': MyFamily()})."
        )


def as_likelihood(family: Any) -> Likelihood:
    """From a name, a family of statsmodels or a ``Likelihood``."""
    if isinstance(family, str) and family in LIKELIHOODS:
        return LIKELIHOODS[family]
    if type(family).__module__.startswith("statsmodels.") and hasattr(family, "link"):
        return _of_statsmodels(family)
    if not isinstance(family, Likelihood):
        raise OptionError(
            f"family={family!r} is unknown; choose from {listed(LIKELIHOODS, 20)}, or pass an instance of one of "
            "statsmodels' families, such as sm.families.Gamma(), or of a subclass of causalstats.Likelihood."
        )
    if family.name in LIKELIHOODS and type(family) not in _BUILT_IN:
        raise OptionError(f"The name {family.name!r} belongs to a built-in family; give your likelihood another.")
    return family


def built_in(name: str, settings: Mapping[str, Any]) -> Likelihood:
    """The family with this name and these ``settings``."""
    usual = LIKELIHOODS[name]
    if settings.get("link_name", usual.link_name) == usual.link_name and not usual.setting_names:
        return usual
    return _LINKED.get(name, usual).with_settings(settings)


def _of_statsmodels(family: Any) -> Likelihood:
    kind, link = type(family).__name__, type(family.link).__name__.lower()
    name = "negative_binomial" if kind == "NegativeBinomial" else kind.lower()
    link = "inverse" if link in ("inversepower", "inverse_power") else link
    if name not in _LINKED or link not in LINKS:
        raise OptionError(
            f"statsmodels' {kind} with the link {type(family.link).__name__} is not built in. The families are "
            f"{listed(_LINKED)}, and the links {listed(LINKS, 10)}; for any other, subclass causalstats.Likelihood."
        )
    return built_in(name, {"link_name": link} | ({"fixed_alpha": float(family.alpha)} if "_" in name else {}))
