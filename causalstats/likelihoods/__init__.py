"""What is particular to a kind of outcome, and the one solver that fits them all."""

from causalstats.likelihoods.base import Likelihood
from causalstats.likelihoods.families import LIKELIHOODS, Unsaved, as_likelihood, built_in
from causalstats.likelihoods.fitting import Maximum, maximise

__all__ = ["LIKELIHOODS", "Likelihood", "Maximum", "Unsaved", "as_likelihood", "built_in", "maximise"]
