"""What is particular to a kind of outcome, and the one solver that fits them all."""

from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.fitting import Maximum, maximise
from causalstats.likelihoods.standard import LIKELIHOODS, Unsaved, as_likelihood

__all__ = ["LIKELIHOODS", "Likelihood", "Maximum", "Unsaved", "as_likelihood", "maximise"]
