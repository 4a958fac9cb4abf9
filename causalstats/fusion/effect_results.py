"""The results of ``average_effect``."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from causalstats.exceptions import OptionError, UndefinedError, choose, listed
from causalstats.fusion import notes, tables
from causalstats.fusion.anchored import Anchored, recast
from causalstats.fusion.bootstrap import FusionBootstrap
from causalstats.fusion.plots import ratios
from causalstats.fusion.weights import METHODS
from causalstats.inference.resampling import Statistics, jackknife
from causalstats.results import BootstrapResults, Results, Summary, Table, plots
from causalstats.results.contrasts import read_hypothesis
from causalstats.results.labels import label_vector
from causalstats.results.record import Record


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Contrasts(Results):
    """Each arm's contrast with the reference arm, in each subgroup.

    A ratio is given as such. Its interval and tests are found on the log scale, and its p-value is for a ratio of 1.

    Attributes
    ----------
    scale : "difference", "ratio" or "odds_ratio"
    measure : what the arms' means are, in words
    treatment, arms : the treatment's name and its values
    by, groups : the columns that make the subgroups, and each subgroup's values
    """

    scale: str = "difference"  # type: ignore[assignment]
    measure: str = ""
    treatment: str
    arms: tuple[Any, ...]
    by: tuple[str, ...]
    groups: tuple[tuple[Any, ...], ...]
    # One number for each arm, subgroup by subgroup.
    cell_means: np.ndarray
    cell_errors: np.ndarray
    cell_rows: np.ndarray

    @property
    def means(self) -> pd.Series:
        """The mean outcome had everyone been given each arm, by subgroup and arm."""
        cells = [(*group, arm) for group in self.groups for arm in self.arms]
        index = pd.MultiIndex.from_tuples(cells, names=[*self.by, self.treatment])
        return pd.Series(self.cell_means, index if self.by else index.get_level_values(0), name="mean", copy=True)

    @property
    def tvalues(self) -> Any:
        """The effects, or the logarithms of ratios, over their standard errors."""
        return super().tvalues if self._logs is None else self._logs.tvalues

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values for no effect. They agree with ``conf_int``."""
        return label_vector(self.layout, self.tidy()["p_value"].to_numpy())

    def t_test(self, r_matrix: Any, alternative: str = "two-sided") -> Any:
        test = super().t_test(r_matrix, alternative)
        contrasts, values = read_hypothesis(r_matrix, self.layout.names)
        if self._logs is not None:
            on_logs = self._logs.t_test((contrasts, _log_values(contrasts, values))).statistic
            test.statistic = test.tvalue = np.where(_single(contrasts), on_logs, test.statistic)
        return test

    def _tidy(self, alpha: float) -> pd.DataFrame:
        table = super()._tidy(alpha)
        return table if self._logs is None else table.assign(**self._logs.tidy(alpha)[["statistic", "p_value"]])

    def _likelihood(self, context: Any) -> Any:
        raise UndefinedError("An average effect has no rows to predict; use the fit that it came from.")

    def _ratio(self, exponentiate: bool | None) -> str:
        if exponentiate:
            raise OptionError("An average effect is on the scale that was asked for; use scale='ratio' for a ratio.")
        return ""

    def _summary(self, alpha: float, ratio: str) -> Summary:
        remarks = [self._estimand(), self.guarantee, *self.notes, *self._data_notes()]
        return Summary([self._head(), super()._summary(alpha, ratio).tables[1], self._means_table(self)], remarks)

    def plot(self, terms: Any = None, alpha: float = 0.05, ax: Any = None, exponentiate: bool | None = None) -> Any:
        """Draw the effects with their intervals, and return the matplotlib axes."""
        self._ratio(exponentiate)
        tidy = {label: fit.tidy(alpha) for label, fit in self._drawn().items()}
        names = plots.shown(self.layout, terms)
        return plots.estimates(tidy, names, ax) if self._logs is None else ratios(tidy, names, self.scale, ax)

    @cached_property
    def _logs(self) -> Results | None:
        if self.scale == "difference":
            return None
        covariance = self.covariance / np.outer(self.coefficients, self.coefficients)
        return recast(self, Results, coefficients=np.log(self.coefficients), covariance=covariance, refit=None)

    def _interval(self, contrasts: np.ndarray, alpha: float) -> np.ndarray:
        limits = super()._interval(contrasts, alpha)
        if self._logs is not None:
            own = np.exp(self._logs._interval(1.0 * (contrasts != 0), alpha)) * contrasts.sum(axis=1, keepdims=True)
            limits = np.where(_single(contrasts)[:, None], np.sort(own, axis=1), limits)
        return limits

    def _pvalue(self, contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
        pvalues = super()._pvalue(contrasts, values)
        if self._logs is None:
            return pvalues
        return np.where(_single(contrasts), self._logs._pvalue(contrasts, _log_values(contrasts, values)), pvalues)

    def _joint(self, contrasts: np.ndarray, values: np.ndarray, use_f: bool) -> Any:
        if self._logs is None or not _single(contrasts).all():
            return super()._joint(contrasts, values, use_f)
        return self._logs._joint(contrasts, _log_values(contrasts, values), use_f)

    @property
    def _group_rows(self) -> np.ndarray:
        """For each contrast, the experiment's rows in its subgroup."""
        return np.repeat(self.cell_rows.reshape(len(self.groups), -1).sum(axis=1), len(self.arms) - 1)

    def _drawn(self) -> dict[str, Results]:
        return {"experiment": self}

    def _head(self) -> Table:
        return Table.of_facts(self._facts(), "Average Effects")

    def _facts(self) -> list[tuple[str, Any]]:
        facts = [fact for fact in super()._facts() if fact[0] != "No. Observations"]
        return [
            *facts,
            ("Experimental Rows", int(self.samples.counts[0])),
            ("Treatment", self.treatment),
            ("Scale", self.scale.replace("_", " ")),
        ]

    def _means_table(self, alone: Contrasts) -> Table:
        labels = [
            ", ".join(
                f"{name} = {value}" for name, value in zip((self.treatment, *self.by), (arm, *group), strict=True)
            )
            for group in self.groups
            for arm in self.arms
        ]
        columns = [labels, self.cell_rows.round().astype(int), alone.cell_means, alone.cell_errors]
        columns += [] if alone is self else [self.cell_means, self.cell_errors]
        headers = [
            "",
            "rows",
            *(("mean", "std err") if alone is self else ("experiment", "std err", "combined", "std err")),
        ]
        return Table(list(zip(*columns, strict=True)), headers, f"The arms' {self.measure or 'means'}")

    def _estimand(self) -> str:
        censored = self.layout.likelihood.censored
        what = self.measure or ("risks" if self.layout.classes else "means")
        return (
            f"Each effect is the {self.scale.replace('_', ' ')} of two arms' {what}, for {self.layout.outcome!r}, had "
            f"everyone in the experiment's population{' and in the subgroup' * bool(self.by)} been given each. If "
            f"{self.treatment!r} was randomised, the experiment's own estimate holds even where the model is wrong"
            + (", provided that censoring then has nothing to do with the outcome." if censored else ".")
            + " Intervals are found on the log scale, and p-values are for a ratio of 1." * (self._logs is not None)
        )

    def _data_notes(self) -> list[str]:
        if not (unknown := np.isnan(self._errors)).any():
            return Record._data_notes(self)
        return [
            f"There is no interval for {listed(np.array(self.layout.names, dtype=object)[unknown])}: an arm has fewer "
            "than two rows or clusters there, one row decides it, or its mean is not within the range of the scale.",
            *Record._data_notes(self),
        ]

    def _report_sections(self, alpha: float) -> dict[str, list[Any]]:
        return {"Estimand": [self._estimand()]}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class EffectBootstrap(FusionBootstrap):
    """The replicates' ``params`` are the average effects."""

    @classmethod
    def of(cls, results: Any, replicates: Statistics, failures: dict[str, int], kind: str, seed: int) -> Self:
        effects = {"params": replicates["effects"], "params_interventional": replicates["effects_interventional"]}
        return super().of(results, effects | {"bse": np.full_like(effects["params"], np.nan)}, failures, kind, seed)

    @property
    def pvalues(self) -> Any:
        """The alpha at which the default interval just reaches no effect."""
        return super().pvalues if self._logs is None else self._logs.pvalues

    def _limits(self, alpha: float, method: str, simultaneous: bool, function: Any) -> np.ndarray:
        if self._logs is None or method != "default" or function is not None:
            return super()._limits(alpha, method, simultaneous, function)
        return np.exp(self._logs._limits(alpha, method, simultaneous, None))

    @cached_property
    def _logs(self) -> Self | None:
        """A ratio's default interval is found on the log scale."""
        if self.results.scale == "difference":
            return None
        fit = self.results
        fit = replace(
            fit, scale="difference", coefficients=np.log(fit.coefficients), interventional=fit.interventional._logs
        )
        return replace(self, results=fit, replicates={name: np.log(own) for name, own in self.replicates.items()})

    @cached_property
    def _jackknife(self) -> np.ndarray:
        return jackknife(self.results._data())["effects"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AverageEffect(Anchored, Contrasts):
    """Average effects with borrowing. ``conf_int``, ``pvalues`` and the tests are the experiment's own.

    ``bse`` and ``cov_params()`` belong to the combined estimate, as does ``conf_int(interval="borrowed")``.

    Attributes
    ----------
    interventional : the same effects from the experiment alone
    """

    interventional: Contrasts
    method: str
    shares: np.ndarray
    score_gain: float
    fit: Any = None

    _bootstrap_type: ClassVar[type[BootstrapResults]] = EffectBootstrap

    def conf_int(self, alpha: float = 0.05, interval: str = "valid") -> Any:
        """Confidence limits, (effects, 2): the experiment's own, or with ``interval="borrowed"`` those from ``bse``."""
        return (
            self.borrowed if choose("interval", interval, ("valid", "borrowed")) == "borrowed" else self.interventional
        ).conf_int(alpha)

    def _summary(self, alpha: float, ratio: str) -> Summary:
        """The effects from the experiment alone and with borrowing, and the arms' means."""
        posterior, at = METHODS[self.method].posterior, range(len(self.coefficients))
        rows, logs = self._group_rows * self.score_gain, self._logs is not None
        shown = tables.headline(
            self.interventional, self.borrowed, at, rows, self.shares, notes.condition(posterior), alpha, logs
        )
        remarks = [self._estimand(), notes.GUARANTEES["valid"], notes.reading(posterior, False), *self.notes]
        return Summary([self._head(), *shown, self._means_table(self.interventional)], [*remarks, *self._data_notes()])

    _likelihood = Contrasts._likelihood

    @property
    def _anchor(self) -> Results:
        return self.interventional

    @cached_property
    def borrowed(self) -> Contrasts:
        """The combined effects with the intervals and tests that follow from their own errors."""
        return recast(self, Contrasts, refit=None, guarantee=notes.GUARANTEES["borrowed"])

    @property
    def _freedom(self) -> Any:
        """The rows behind it are those of a regression, whose degrees of freedom and aliases are not its own."""
        return self.freedom

    def _resampled_df(self, cov_type: str) -> np.ndarray:
        return np.where(np.isnan(self._errors), np.nan, self._df(self._identity))

    def _drawn(self) -> dict[str, Results]:
        return {"experiment": self.interventional, "with borrowing": self.borrowed}

    def _report_sections(self, alpha: float) -> dict[str, list[Any]]:
        return super()._report_sections(alpha) | ({} if self.fit is None else self.fit._data_sections())

    def _report_plots(self) -> dict[str, Any]:
        return {"The experiment alone, and with borrowing": self.plot}


def _single(contrasts: np.ndarray) -> np.ndarray:
    return np.count_nonzero(contrasts, axis=1) == 1


def _log_values(contrasts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For a row that tests one ratio, the value that it tests on the log scale."""
    sizes = np.where(_single(contrasts), contrasts.sum(axis=1), 1.0)
    return sizes * np.log(np.maximum(values / sizes, 1e-300))
