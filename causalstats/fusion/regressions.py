"""Each source's own regression, kept finite where an arm has no events."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg

from causalstats.data import Design, Rows
from causalstats.exceptions import DataError, IdentificationError, SeparationError
from causalstats.fusion.evidence import Estimate
from causalstats.fusion.folds import EXPERIMENT
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.regression import Regression, regress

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
    earlier: "Regressions | None" = None

    def __call__(self, sample: int | None, columns: np.ndarray) -> Estimate:
        fit, counts = self.regression(sample, columns), self.design.samples.counts
        rows = float(counts.sum() if sample is None else counts[sample])
        # A row's score has fourth moments, and is worth a third of a normal draw.
        support = np.inf if self.cov_type == "nonrobust" else fit.df if self.cov_type in CLUSTERED else rows / 3
        return Estimate(fit.coefficients, fit.covariance[None], fit.bread[None], rows, support, fit.df)

    def regression(self, sample: int | None, columns: np.ndarray) -> Regression:
        if (key := (sample, columns.tobytes())) not in self.fits:
            try:
                self.fits[key] = self._fit(key, columns)
            except (DataError, IdentificationError) as error:
                where = "" if sample is None else f"In the {self.design.samples.labels[sample]} sample: "
                raise type(error)(f"{where}{error}") from None
        return self.fits[key]

    def with_covariance(self, cov_type: str) -> "Regressions":
        """The same fits with another covariance, which are not solved again."""
        return self if cov_type == self.cov_type else Regressions(self.design, cov_type, {}, self.padded, self)

    @property
    def padded_samples(self) -> set[int]:
        return {sample for sample, _ in self.padded if sample is not None}

    def _fit(self, key: Key, columns: np.ndarray) -> Regression:
        sample, samples = key[0], len(self.design.samples)
        weights = np.ones(samples) if sample is None else 1.0 * (np.arange(samples) == sample)
        known = self.earlier.fits[key].coefficients if self.earlier and key in self.earlier.fits else None
        if key not in self.padded:
            try:
                return regress(self.design, self.cov_type, columns, weights, known)
            except SeparationError:
                self.padded[key] = _padded(self.design, weights, columns)
                if sample == EXPERIMENT and _sorts_outcomes(
                    self.design, columns, regress(self.padded[key], "nonrobust", columns, weights)
                ):
                    raise
        fit = regress(self.padded[key], self.cov_type, columns, weights, known)
        # An arm without events has no residuals to speak of, so the model's variance is the least that is believed.
        values, vectors = linalg.eigh(fit.covariance, fit.scale * fit.bread)
        root = fit.scale * fit.bread @ vectors
        return replace(fit, covariance=root * np.maximum(values, 1.0) @ root.T)


def _padded(design: Design, weights: np.ndarray, columns: np.ndarray) -> Design:
    """Add half an event and half a non-event for each coefficient, spread over the rows by their leverage.

    For arms without covariates, this is the usual half in every cell of the table.
    """
    rows = design.rows.take(weights[design.rows.sample] > 0)
    counts, outcomes = rows.frequencies_at(), np.unique(design.rows.endog)[:2]
    leverages = np.sum(
        np.linalg.qr(design.basis.standardise(rows, columns=columns) * np.sqrt(rows.weights_at())[:, None])[0] ** 2,
        axis=1,
    )
    halves = leverages / 2 / (1.0 if rows.weights is None else rows.weights)
    added = [replace(rows, endog=np.full(len(rows), outcome), frequencies=halves) for outcome in outcomes]
    padded = Rows.stack([replace(rows, frequencies=counts), *added])
    return replace(design, parts=(padded,), used=()).on_basis_of(design)


def _sorts_outcomes(design: Design, columns: np.ndarray, fit: Regression) -> bool:
    """Whether the experiment's fit tells every event from every non-event, as when a column gives the outcome away."""
    rows = design.rows.take(design.rows.sample == EXPERIMENT)
    eta, events = design.basis.standardise(rows, columns=columns) @ fit.coefficients[0], rows.endog > rows.endog.min()
    return bool(np.ptp(rows.endog[events]) == 0 and eta[events].min() > eta[~events].max() + 1e-6)
