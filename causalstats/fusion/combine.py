"""From a design, or from estimates, to a result in the caller's units.

A fit finds the weight and the estimate. Sandwiches, tests and notes wait until they are read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Design, Layout, Samples
from causalstats.exceptions import OptionError, listed
from causalstats.fusion import alone, notes
from causalstats.fusion.anchored import SourceResults
from causalstats.fusion.comparability import comparable_range
from causalstats.fusion.conflict import conflict_tests
from causalstats.fusion.estimates import Estimates
from causalstats.fusion.evidence import Estimate, Evidence
from causalstats.fusion.folds import EXPERIMENT
from causalstats.fusion.intervals import average_covariance
from causalstats.fusion.options import Options
from causalstats.fusion.priors import KINDS
from causalstats.fusion.prognostic import score_gain
from causalstats.fusion.regressions import Regressions
from causalstats.fusion.replicates import FusionRefit
from causalstats.fusion.results import FusionResults
from causalstats.fusion.sources import coverages, gather
from causalstats.fusion.treatment import ExperimentTable
from causalstats.fusion.weights import METHODS, Weight, covariance_under
from causalstats.inference.dispersion import allowing_for, group_dispersion
from causalstats.inference.hypothesis import TestResult
from causalstats.results import Results
from causalstats.results.deferred import Later
from causalstats.solvers.algebra import diagonal, ratio

ROBUST = "HC2"
_FEWEST_AVERAGED = 5
_NEGLIGIBLE = 0.02  # A source with this share of the difference's variance could have twice its own, to no effect.
_ROWS_PER_COLUMN = 100  # Past this, HC1 is within about 1% of HC2 and costs a third of it.


def from_design(
    design: Design,
    cov_type: str,
    chosen: bool,
    options: Options,
    treatment: tuple[int, ...],
    table: ExperimentTable,
    given: list[str],
) -> FusionResults:
    """Unless the ``cov_type`` was ``chosen`` by the user, what is reported allows for unequal variances.

    ``given`` are the first notes.
    """
    covered, fits, remarks = coverages(design), Regressions(design, cov_type), [*given, *design.notes()]
    every = np.arange(len(design.basis.kept))
    plain = [fits.regression(EXPERIMENT, every), *(fits.regression(own.sample, own.estimated) for own in covered)]
    if cov_type == "nonrobust" and any(fit.overdispersed for fit in plain):
        fits = fits.with_covariance(ROBUST)
        remarks.append(notes.overdispersion(max(fit.dispersion for fit in plain), ROBUST))
    if not (chosen or design.samples.clustered):
        estimated = [(EXPERIMENT, every), *((own.sample, own.estimated) for own in covered)]
        factors = [group_dispersion(design, at, fits.regression(sample, at), sample) for sample, at in estimated]
        if max(factors) > 1:
            return from_design(allowing_for(design, factors), "CR2", False, options, treatment, table, given)
    whole, whole_covered = fits, covered
    if (limits := comparable_range(fits, covered) if options.trim else None) is not None:
        fits = Regressions(design.where(limits).on_basis_of(design), fits.cov_type)
        covered = coverages(fits.design)
    set_aside = (design.samples.counts - fits.design.samples.counts)[1:]
    _refuse_idle_options(options, design.layout, [design.basis.kept[own.estimated] for own in covered])

    refit = FusionRefit(design, options, fits, covered, limits, table)
    robust_fits = fits if chosen or fits.cov_type != "nonrobust" else fits.with_covariance(ROBUST)
    evidence = refit.evidence()

    def on_rows() -> list[str]:
        far = [] if limits is None else [notes.on_range(design, limits, set_aside)]
        shapes = notes.on_shapes(
            design.likelihood, dict(zip(design.samples.labels[1:], refit.shape.tests, strict=False))
        )
        return [*shapes, *remarks, *notes.on_sources(design, covered, fits.padded_samples), *far]

    fit = _Combination(
        evidence,
        None if robust_fits is fits else Later(lambda: _robust_evidence(evidence, refit, robust_fits)),
        options,
        alone.experiment(fits, robust_fits),
        Later(lambda: tuple(alone.observational(whole, own) for own in whole_covered)),
        on_rows,
    )
    more: dict[str, Any] = {
        "refit": refit,
        "score_gain": score_gain(design, fits.regression),
        "nuisance": Later(lambda: refit.shape.likelihood.estimates),
        "increments": Later(lambda: refit.shape.likelihood.nuisance) if design.likelihood.censored else None,
        "shape_tests": Later(lambda: refit.shape.tests),
        "shape_shares": Later(lambda: refit.shape.shares),
    }
    if fit.weight.df is not None:
        more["freedom"] = fits.regression(None, every).freedom_in_units(design.basis)
    results = fit.results(design.samples, treatment, set_aside, **more)
    if not design.in_memory:  # Its files or its cluster may be gone by the time that an interval is asked for.
        _ = results.summary() if design.perishable else (results.notes, results.interventional.robust)
    return results


def from_estimates(estimates: Estimates, options: Options, treatment: tuple[int, ...]) -> FusionResults:
    estimated = [np.flatnonzero(np.isfinite(fit.params)) for fit in estimates.fits[1:]]
    _refuse_idle_options(options, estimates.layout, estimated)
    evidence, (experiment, *others) = estimates.evidence(options.ignore), alone.given(estimates)
    fit = _Combination(evidence, None, options, experiment, Later(lambda: tuple(others)), lambda: estimates.notes)
    return fit.results(estimates.samples, treatment, np.zeros(len(others), dtype=int))


def _refuse_idle_options(options: Options, layout: Layout, estimated: Sequence[np.ndarray]) -> None:
    if options.ignore and any(np.isin(columns, options.ignore).all() for columns in estimated):
        raise OptionError(
            "ignore= leaves no observational coefficient; leave out that source, or use method='interventional'."
        )
    if options.bounds and not set(options.bounds) & set(np.concatenate(estimated).tolist()) - set(options.ignore):
        raise OptionError(
            f"No observational estimate of {listed(layout.names[at] for at in options.bounds)} is in use, so it has no "
            "bias to declare. External controls act through the intercept and the covariates; name those."
        )


def _robust_evidence(evidence: Evidence, refit: FusionRefit, robust: Regressions) -> Evidence:
    """The same with sandwiches. A source whose own error is negligible is not read again for one."""
    shares = ratio(
        diagonal(evidence.sources[0].covariance), diagonal(evidence.comparison.variance)[:, evidence.spans[0]]
    )
    negligible = len(evidence.sources) == 1 and shares.max() < _NEGLIGIBLE

    def fit(sample: int | None, columns: np.ndarray) -> Estimate:
        if sample == EXPERIMENT or sample is None:
            return robust(sample, columns)
        large = robust.design.samples.counts[sample] > _ROWS_PER_COLUMN * len(columns)
        return (refit.fits if negligible else refit.fits.with_covariance("HC1") if large else robust)(sample, columns)

    return gather(robust.design, refit.covered, fit, refit.options)


@dataclass(frozen=True, eq=False)
class _Combination:
    """The weight, and the fields of the result that follow from it.

    Attributes
    ----------
    robust : the evidence that is reported, if it has sandwiches that the weight's has not
    others : each external source alone
    remarks : the notes on the data
    """

    evidence: Evidence
    robust: Later[Evidence] | None
    options: Options
    experiment: SourceResults
    others: Later[tuple[Results, ...]]
    remarks: Callable[[], Sequence[str]]

    @cached_property
    def weight(self) -> Weight:
        return METHODS[self.options.method](self.evidence, self.options)

    def results(
        self, samples: Samples, treatment: tuple[int, ...], set_aside: np.ndarray, **more: Any
    ) -> FusionResults:
        evidence, weight, options, experiment = self.evidence, self.weight, self.options, self.experiment
        basis, interval = evidence.basis, "valid" if self._too_few_to_average else options.interval
        # Where the method is one source's own regression, so are its covariance and its degrees of freedom.
        plain = self.others()[0] if options.method == "observational" and len(evidence.sources) == 1 else experiment
        waiting: dict[str, Any] = {
            "notes": lambda: self._notes(samples.labels[1:]),
            "source_fits": self.others,
            "conflict_test": lambda: self._tests[0],
            "source_tests": lambda: tuple(self._tests[1]),
            "paths": lambda: tuple(_path(path[0]) for _, path in weight.tuning if path is not None),
            "bias_kinds": lambda: (
                None if weight.kinds is None else pd.Series(weight.kinds[0], KINDS, name="probability")
            ),
            "between_study_sd": lambda: self._between,
            "weights": self._weights,
            "bias": lambda: self._bias,
            "source_shares": self._shares,
            "robust_comparison": lambda: self._reported.comparison,
            "robust_covariance": self._robust_covariance,
            "face_value": lambda: evidence.face_value,
            "average_covariance": self._average_covariance,
        }
        fields: dict[str, Any] = {name: Later(function) for name, function in waiting.items()}
        fields |= {"freedom": plain.freedom, "nuisance": {}}
        return FusionResults(
            estimator="MatrixWeighted",
            layout=experiment.layout,
            samples=samples,
            coefficients=experiment.coefficients + basis.matrix @ weight.shift[0],
            covariance=basis.to_covariance(weight.covariance[0]) if weight.pull.any() else experiment.covariance,
            cov_type=experiment.cov_type,
            df=plain.df if weight.df is None else weight.df,
            df_resid=experiment.df_resid,
            aliases=experiment.aliases,
            guarantee=notes.GUARANTEES[interval],
            method=options.method,
            interval=interval,
            max_bias=options.max_bias,
            interventional=experiment,
            penalties=tuple(float(penalty[0]) for penalty, _ in weight.tuning),
            comparison=METHODS[options.method].sees(evidence).comparison,
            basis_matrix=basis.matrix,
            treatment_columns=treatment,
            set_aside=set_aside,
            **fields | more,
        )

    @property
    def _reported(self) -> Evidence:
        return self.evidence if self.robust is None else self.robust()

    @cached_property
    def _tests(self) -> tuple[TestResult, list[TestResult]]:
        dfs = [_df(fit, self.robust is None) for fit in (self.experiment._tested, *self.others())]
        return conflict_tests(self._reported, dfs, self.robust is not None)

    def _notes(self, labels: Sequence[Any]) -> tuple[str, ...]:
        together, each = self._tests
        few = f"Fewer than {_FEWEST_AVERAGED} slopes are too few to average over; the intervals are the valid ones."
        return (
            *notes.conflicts(together, dict(zip(labels, each, strict=True)), self.options.method),
            *self.remarks(),
            *([] if self._between is None else notes.between_studies(self._between)),
            *[few] * self._too_few_to_average,
            *notes.declarations(self.options, self.experiment.layout.names, self.evidence.columns),
        )

    def _weights(self) -> np.ndarray:
        kept, matrix = self.evidence.basis.kept, self.evidence.basis.matrix
        weights = np.eye(len(matrix))
        weights[:, kept] -= np.linalg.solve(matrix[kept].T, (matrix @ self.weight.pull[0]).T).T
        return weights

    @cached_property
    def _bias(self) -> np.ndarray:
        bias = np.full((len(self.evidence.sources), len(self.evidence.basis.matrix)), np.nan)
        for row, source, span in zip(bias, self.evidence.sources, self.evidence.spans, strict=True):
            row[source.columns] = source.units[0] @ self.weight.bias[0, span]
        return bias

    def _shares(self) -> np.ndarray:
        evidence, matrix = self.evidence, self.evidence.basis.matrix
        own, places = matrix @ evidence.experiment.covariance[0], zip(evidence.sources, evidence.spans, strict=True)
        lent = [np.vecdot(matrix @ self.weight.gain[0, :, span] @ source.link[0], own) for source, span in places]
        return ratio(np.array(lent), np.vecdot(matrix, own))

    @cached_property
    def _between(self) -> pd.Series | None:
        if self.weight.between is None or len(self.evidence.sources) == 1:
            return None
        matrix, names = self.evidence.basis.matrix, self.experiment.layout.names
        deviations = np.sqrt(np.maximum(np.vecdot(matrix @ self.weight.between[0], matrix), 0.0))
        return pd.Series(np.where(np.isnan(self._bias).all(axis=0), np.nan, deviations), names, name="sd")

    def _robust_covariance(self) -> np.ndarray | None:
        if self.robust is None:
            return None
        if METHODS[self.options.method].posterior:
            unequal = covariance_under(self.robust(), self.weight, self.evidence)
        else:
            unequal = self.robust().sampling_covariance(self.weight.gain, self.weight.pull)
        return self.evidence.basis.to_covariance(unequal[0])

    @property
    def _too_few_to_average(self) -> bool:
        return self.options.interval == "average" and self._average_covariance() is None

    def _average_covariance(self) -> np.ndarray | None:
        basis, weight = self.evidence.basis, self.weight
        slopes = np.flatnonzero(np.arange(len(basis.kept)) != basis.intercept)
        if not METHODS[self.options.method].posterior or len(slopes) < _FEWEST_AVERAGED:
            return None
        found = average_covariance(self.evidence.comparison, weight.shift, weight.covariance, slopes)
        return basis.to_covariance(found[0])


def _df(fit: Results, as_chosen: bool) -> float:
    """The degrees of freedom behind one source's covariance."""
    if fit.freedom is not None and fit.cov_type == ROBUST and not as_chosen:
        return float(np.nanmedian(np.append(fit._own_df[fit._errors >= 0], fit.df_resid)))
    return fit.df_resid if fit.cov_type.startswith("HC") else fit.df


def _path(path: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(path[:, 1:], index=pd.Index(path[:, 0], name="penalty"), columns=["loss", "std_error"])
