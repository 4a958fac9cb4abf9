"""The results of a combined fit."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from causalstats.exceptions import IdentificationError, OptionError, listed, probability
from causalstats.fusion import effects, notes, plots, tables
from causalstats.fusion.anchored import GIVEN
from causalstats.fusion.arms import Arms
from causalstats.fusion.bootstrap import FusionBootstrap
from causalstats.fusion.effect_results import AverageEffect
from causalstats.fusion.lending import Lending
from causalstats.fusion.sensitivity import Sensitivity
from causalstats.fusion.weights import METHODS
from causalstats.progress import long_call
from causalstats.results import BootstrapResults, Summary, Table
from causalstats.results import plots as shared_plots
from causalstats.results.fitted import Cases


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FusionResults(Lending):
    """An experiment and one or more observational sources, combined.

    ``params`` is the combined estimate. ``conf_int``, ``pvalues``, ``t_test`` and ``wald_test`` are the experiment's
    own, and hold whatever the confounding, unless another ``interval`` was asked for. For the adaptive weight, ``bse``
    and ``cov_params()`` are posterior moments, which include the bias; for the others, sampling moments with the weight
    held fixed.

    ``predict`` gives the mean under intervention; without new rows, for those of all sources, the experiment's first.
    A result from a file takes its prognostic score as ``context={"prognostic": ...}``.

    With several sources, ``observational``, ``penalty`` and ``cv_path`` are dictionaries by source, and ``delta`` has a
    column for each.

    Attributes
    ----------
    interventional : Results
        The experiment alone.
    conflict_test : TestResult
        Wald's test that all sources estimate the same thing: ``statistic``, ``df`` and ``pvalue``.
    method, interval : str
    bias_kinds : Series or None
        For the adaptive weight, the posterior probability of "none", "dense", "factor" and "sparse" bias.
    between_study_sd : Series or None
        For the adaptive weight with several sources, the standard deviation of each true coefficient between them.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.confounded(confounding=5, seed=0)
    >>> results = cs.MatrixWeighted(sim.interventional, sim.observational).fit()
    >>> results.bias_kinds.idxmax(), results.conflict_test.pvalue < 0.05
    ('factor', True)
    >>> results.weight_matrix.shape
    (30, 30)
    """

    _bootstrap_type: ClassVar[type[BootstrapResults]] = FusionBootstrap

    @long_call("average effect")
    def average_effect(
        self,
        treatment: Any = None,
        scale: str = "difference",
        by: Any = None,
        reference: Any = None,
        *,
        horizon: float | None = None,
        at_least: Any = None,
    ) -> AverageEffect:
        """The arms' mean outcomes in the experiment's population, and each arm's contrast with the reference arm.

        Every row of the experiment is predicted under every arm, and each arm's mean residual is added to its average.
        The experiment's own estimate is then consistent in every family, even if the model is wrong. With
        ``exposure=`` the means are rates.

        Parameters
        ----------
        treatment : the name of the randomised column; by default the model's treatment
        scale : "difference", "ratio" or "odds_ratio"; for survival also "restricted_mean", which is a difference, or
            "restricted_mean_ratio"
        by : a column of the experiment, several, or a vector, whose values are subgroups
        reference : the arm to compare with; by default the first level
        horizon : for survival, the time at which the chances of survival are compared, or up to which the means run
        at_least : for an ordinal outcome, compare the risks of this class or a higher one, and not the mean scores

        Examples
        --------
        >>> import causalstats as cs
        >>> trial, registry = cs.simulate.external_controls(seed=0)
        >>> results = cs.MatrixWeighted.from_formula("event ~ treat + age", trial, registry, family="binomial").fit()
        >>> effect = results.average_effect("treat", scale="ratio")
        >>> effect.params.index.tolist(), effect.means.index.tolist()
        (['treat[1 vs 0]'], [0, 1])
        """
        return effects.average_effect(self, treatment, scale, by, reference, horizon, at_least)

    @long_call("sensitivity")
    def sensitivity(self, term: Any = None, max_bias: Any = None, alpha: float = 0.05) -> Sensitivity:
        """The best estimate and interval for one coefficient, as the bound on its observational bias grows.

        Parameters
        ----------
        term : a name or position; by default the treatment's first coefficient
        max_bias : the bounds to show, in the coefficient's units; by default a range that covers the plausible ones
        alpha : one less the intervals' level

        Returns
        -------
        An object with ``table``, ``breakdown`` (the bound at which significance is lost), ``least_bias`` (the smallest
        bound that the data allow), ``summary()`` and ``plot()``.

        Examples
        --------
        >>> import causalstats as cs
        >>> results = cs.MatrixWeighted.from_estimates((0.30, 0.2**2), (0.35, 0.05**2)).fit()
        >>> round(results.sensitivity().breakdown, 2)
        0.31
        """
        at, alpha = self.layout.positions(term, "term") or self.treatment_columns[:1], probability("alpha", alpha)
        name, row = self.layout.names[at[0]], self._identity[[at[0]]]
        if len(at) > 1:
            raise OptionError(
                f"{term!r} has several coefficients; choose one of {listed(self.layout.names[own] for own in at)}."
            )
        if np.isnan(self.interventional._tested._errors[at[0]]):
            raise IdentificationError(f"{name!r} has no standard error in the experiment; the summary says why.")
        return Sensitivity.of(name, lambda bounds: self._bounded(row, bounds), self._gap(row, alpha), max_bias, alpha)

    def _summary(self, alpha: float, ratio: str) -> Summary:
        """The treatment's effect from the experiment alone and with borrowing, the sources, and the other terms."""
        posterior, at, alone = METHODS[self.method].posterior, self.treatment_columns, self.interventional._tested
        borrowed = self.borrowed if (self.weights != self._identity).any() else None
        shown = tables.headline(
            alone, borrowed, at, self._rows, self._shares, notes.condition(posterior), alpha, measure=ratio
        )
        shown += [] if self.interval in ("valid", "borrowed") else [tables.named_interval(self, alpha, ratio)]
        shown += [tables.sources(self), *tables.other_coefficients(self, alpha, ratio)]
        reading = [notes.reading(posterior, alone is not self.interventional)] * (borrowed is not None)
        remarks = [self.guarantee, *reading, *self.notes, *self._data_notes()]
        return Summary([Table.of_facts(self._facts(), f"{self.estimator} Results"), *shown], remarks)

    def plot(self, terms: Any = None, alpha: float = 0.05, ax: Any = None, exponentiate: bool | None = None) -> Any:
        """Draw the estimates and intervals of each source and of their combination, and return the matplotlib axes.

        Unless the fit names another kind, the combination has the interval with borrowing.
        """
        fits = {"experiment": self.interventional, **dict(zip(self.samples.labels[1:], self.source_fits, strict=True))}
        tidy = {label: fit.tidy(alpha) for label, fit in fits.items()}
        tidy["combined"] = (self.borrowed if self.interval == "valid" else self).tidy(alpha)
        names, first = shared_plots.shown(self.layout, terms), [self.layout.names[at] for at in self.treatment_columns]
        return shared_plots.estimates(
            tidy, sorted(names, key=lambda name: name not in first), ax, self._ratio(exponentiate)
        )

    def plot_balance(self, ax: Any = None) -> Any:
        """Draw each covariate's standardised difference and its overlap with the experiment, and return the axes."""
        return plots.balance(self._known(self._balance), ax)

    def plot_weight_matrix(self, ax: Any = None) -> Any:
        """Draw W, with each coefficient in units of the experiment's standard error, and return the axes."""
        errors = self.interventional._errors
        errors = np.where(errors > 0, errors, 1.0)
        return plots.weight_matrix(self.weights * errors / errors[:, None], self.layout.names, ax)

    def plot_cv(self, ax: Any = None) -> Any:
        """Draw the loss along the penalty path, and return the axes."""
        if not self.paths:
            raise OptionError("This fit tuned no penalty; use method='ridge' or 'lasso', without penalty=.")
        return plots.penalty_paths(self.paths, self.penalties, self.samples.labels[1:], ax)

    def _family_tables(self, alpha: float) -> list[Table]:
        """The experiment's, as are the limits beside them in the other tables."""
        own = self.interventional._tested._family_tables(alpha)
        for table in own:
            table.title += ", in the experiment"
        return own

    def _typical_cases(self) -> Cases:
        """One for each arm, at the means of the experiment's other columns."""
        fit = self._data()
        try:
            arms = Arms.of(fit, self.treatment_columns, None, None, None)
        except OptionError:  # A dose has no arms.
            return super()._typical_cases()
        exog = np.array([np.average(own, axis=0, weights=fit.experiment.weights_at()) for own in arms.exog])
        index = pd.Index([f"{arms.name} = {value}" for value in arms.values])
        return Cases(exog, np.full(len(exog), arms.offset.mean()), np.full(len(exog), -1), index)

    def _facts(self) -> list[tuple[str, Any]]:
        unknown = ("No. Observations", "Covariance Type", "Family" * (self.cov_type == GIVEN))
        facts = [fact for fact in super()._facts() if fact[0] not in unknown]
        facts += [("Method", self.method), ("Interval", self.interval)]
        facts += [("Covariance Type", self.interventional._tested.cov_type)]
        facts += [("Experimental Rows", int(self.samples.counts[0]) or "not given")]
        facts += [("Observational Rows", int(self.samples.counts[1:].sum()) or "not given")]
        return facts + [("Penalty", self.penalty)] * (len(self.penalties) == 1)

    def _report_sections(self, alpha: float) -> dict[str, list[Any]]:
        sections: dict[str, list[Any]] = {"Estimand": [notes.estimand(self)], **self._data_sections()}
        if (curve := self._report_curve(alpha)) is not None:
            summary = curve.summary()
            sections["Sensitivity to bias"] = [*summary.tables, *summary.notes]
        return sections

    def _data_sections(self) -> dict[str, list[Any]]:
        sections: dict[str, list[Any]] = {}
        if self._counts is not None:
            sections["Rows by source and arm"] = [tables.flat(self._counts.rename(columns=self._count_headers))]
        if self._balance is not None and len(self._balance):
            sections["Balance and overlap"] = [tables.flat(self._balance), notes.BALANCE]
        return sections

    @property
    def _count_headers(self) -> dict[str, str]:
        if self.layout.likelihood.censored:
            return {"mean_outcome": "share with an event"}
        return {} if self.samples.groups is None else {"rows": "trials"}

    def _report_plots(self) -> dict[str, Any]:
        curve, balanced = self._report_curve(0.05), self._balance is not None and len(self._balance)
        found = {
            "Estimates by source; the combined interval assumes more than the experiment's": self.plot,
            "Balance and overlap": self.plot_balance if balanced else None,
            "Sensitivity to bias": curve and curve.plot,
            "The weight on the experiment": self.plot_weight_matrix,
            "The choice of the penalty": self.plot_cv if self.paths else None,
        }
        return {caption: draw for caption, draw in found.items() if draw is not None}

    def _report_curve(self, alpha: float) -> Sensitivity | None:
        known = np.isfinite(self.interventional._tested._errors[self.treatment_columns[0]])
        return self.sensitivity(alpha=alpha) if known else None
