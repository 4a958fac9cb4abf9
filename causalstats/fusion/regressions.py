"""Each source's own regression, kept finite where an arm has no events."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from causalstats.data import Design
from causalstats.exceptions import ConvergenceError, DataError, IdentificationError, SeparationError
from causalstats.fusion import padding
from causalstats.fusion.evidence import Estimate
from causalstats.fusion.folds import EXPERIMENT
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.regression import Regression, regress
from causalstats.likelihoods.survival import RiskSets

Key = tuple[int | None, bytes]


@dataclass(frozen=True, eq=False)
class Regressions:
    """A ``Fitter`` for one design, which remembers its fits.

    Attributes
    ----------
    padded : for each fit that had no finite optimum, the design with the rows that were added
    """

    design: Design
    cov_type: str
    fits: dict[Key, Regression] = field(default_factory=dict)
    padded: dict[Key, Design] = field(default_factory=dict)
    earlier: Regressions | None = None
    _variants: dict[str, Regressions] = field(default_factory=dict)

    def __call__(self, sample: int | None, columns: np.ndarray) -> Estimate:
        fit, counts = self.regression(sample, columns), self.design.samples.counts
        rows = float(counts.sum() if sample is None else counts[sample])
        # A row's score has fourth moments, and is worth a third of a normal draw.
        support = np.inf if self.cov_type == "nonrobust" else fit.df if self.cov_type in CLUSTERED else rows / 3
        baseline = fit.profile if isinstance(fit.profile, RiskSets) else None
        return Estimate(fit.coefficients, fit.covariance[None], fit.bread[None], rows, support, fit.df, baseline)

    def regression(self, sample: int | None, columns: np.ndarray) -> Regression:
        if (key := (sample, columns.tobytes())) not in self.fits:
            try:
                self.fits[key] = self._fit(key, columns)
            except (DataError, IdentificationError) as error:
                where = "" if sample is None else f"In the {self.design.samples.labels[sample]} sample: "
                raise type(error)(f"{where}{error}") from None
        return self.fits[key]

    def with_covariance(self, cov_type: str) -> Regressions:
        """The same fits with another covariance, which are not solved again."""
        if cov_type == self.cov_type:
            return self
        return self._variants.setdefault(cov_type, Regressions(self.design, cov_type, {}, self.padded, self))

    def design_of(self, sample: int | None, columns: np.ndarray) -> Design:
        """The rows behind a fit that was made."""
        return self.padded.get((sample, columns.tobytes()), self.design)

    def alone(self, sample: int | None) -> np.ndarray:
        """The samples' weights in a fit of one of them, or of all."""
        samples = np.arange(len(self.design.samples))
        return np.ones(len(samples)) if sample is None else 1.0 * (samples == sample)

    @property
    def padded_samples(self) -> set[int]:
        return {sample for sample, _ in self.padded if sample is not None}

    def _fit(self, key: Key, columns: np.ndarray) -> Regression:
        sample, weights = key[0], self.alone(key[0])
        if self.earlier is not None:  # A sandwich may be asked for long after the fit.
            self.design.refuse_changed()
        known = self.earlier.fits[key].coefficients if self.earlier and key in self.earlier.fits else None
        if key not in self.padded:
            try:
                return regress(self.design, self.cov_type, columns, weights, known)
            except (SeparationError, ConvergenceError, IdentificationError) as error:
                if not padding.may_mend(self.design.likelihood, error):
                    raise
                self.padded[key] = padding.padded(self.design, weights, columns)
                if sample == EXPERIMENT and padding.sorts_outcomes(
                    self.design, columns, regress(self.padded[key], "nonrobust", columns, weights)
                ):
                    raise
        fit = regress(self.padded[key], self.cov_type, columns, weights, known)
        # An arm without events has no residuals to speak of, so the model's variance is the least that is believed.
        values, vectors = linalg.eigh(fit.covariance, fit.scale * fit.bread)
        root = fit.scale * fit.bread @ vectors
        return replace(fit, covariance=root * np.maximum(values, 1.0) @ root.T)
