"""Error, coverage and power of a planned trial, by drawing the estimates of both sources from their laws."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from causalstats.data import Basis
from causalstats.exceptions import OptionError, choose, non_negative, probability, whole_number
from causalstats.fusion.evidence import Estimate, Evidence, External
from causalstats.fusion.intervals import Bounded, Leaning
from causalstats.fusion.options import Options
from causalstats.fusion.weights import METHODS
from causalstats.inference.hypothesis import critical_value
from causalstats.inference.intervals import holding
from causalstats.progress import long_call, tick

_METHODS = ("adaptive", "ridge", "lasso", "plugin", "rosenman", "pooled", "interventional")
_MOST_TREATMENTS, _MOST_ROWS = 200, 10**9


def plan(
    interventional: int | None,
    observational: int,
    *,
    effect: float,
    sd: float = 1.0,
    risk: float | None = None,
    power: float | None = None,
    bias: Any = None,
    treatments: int = 1,
    treated: float = 0.5,
    controls_only: bool = False,
    method: str = "adaptive",
    max_bias: float | None = None,
    alpha: float = 0.05,
    reps: int = 2000,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Simulate a planned trial: its error, coverage, one-sided error and power, against the external data's bias.

    Parameters
    ----------
    interventional, observational : the planned numbers of rows. The first is None if ``power`` is to decide it.
    effect, sd : the effect to detect, and the standard deviation of the outcome that the model leaves unexplained
    risk : the controls' risk of a binary outcome. ``effect`` and ``bias`` are then differences of risks, the fit is
        logistic, and errors, widths and ``max_bias`` are in log odds.
    power : the power that the fit's interval must have under every ``bias``
    bias : the biases to try, in the outcome's units; by default -6 to 6 of the trial's standard errors
    treatments, treated : the number of independent binary treatments, all equally biased, and the share given each
    controls_only : whether nobody in the observational sample is treated; the bias is then in its mean outcome
    method, max_bias, alpha : as for ``fit`` and ``conf_int``
    reps, seed : the number of trials for each bias, and their seed
    progress : show a counter once the run has lasted two seconds

    Returns
    -------
    DataFrame
        By bias: the experiment's ``rows``, and one effect's rmse, coverage, width, one_sided_error and power. The
        last two count the intervals that show an effect in the direction of ``effect``, without one and with it.
        Columns that start with ``experiment_``, ``leaning_`` and ``borrowed_`` are for those intervals.

    Examples
    --------
    >>> import causalstats as cs
    >>> table = cs.MatrixWeighted.plan(100, 1000, effect=0.4, bias=[0, -0.8])
    >>> table[["power", "leaning_power"]].round(1).to_numpy().tolist()
    [[0.5, 0.6], [0.5, 0.3]]
    >>> int(cs.MatrixWeighted.plan(None, 1000, effect=0.5, power=0.8, bias=0)["rows"].round(-1).item())
    130
    """
    if (interventional is None) == (power is None):
        raise OptionError("Give the experiment's rows, or else None and the power= that is to decide them.")
    plan = Plan(
        observational, effect, sd, risk, treatments, treated, controls_only, method, max_bias, alpha, reps, seed
    )
    with long_call("plan", show=progress):
        rows = plan.rows_for(power, bias) if power is not None else interventional
        return plan.table(rows, bias).assign(rows=rows)


@dataclass(frozen=True)
class Plan:
    """See ``MatrixWeighted.plan``. The coefficients are the controls' level and then the treatments' effects."""

    observational: int
    effect: float
    sd: float
    risk: float | None
    treatments: int
    treated: float
    controls_only: bool
    method: str
    max_bias: float | None
    alpha: float
    reps: int
    seed: int

    def __post_init__(self) -> None:
        size = whole_number("treatments", self.treatments, 1, _MOST_TREATMENTS) + 1
        whole_number("observational", self.observational, size + 1, _MOST_ROWS)
        whole_number("reps", self.reps, 2, 10**6)
        whole_number("seed", self.seed, 0)
        probability("alpha", self.alpha)
        probability("treated", self.treated)
        choose("method", self.method, _METHODS)
        if not non_negative("sd", self.sd):
            raise OptionError("sd, the standard deviation of the outcome's noise, must be above 0.")
        non_negative(
            "The size of effect", abs(self.effect) if isinstance(self.effect, int | float | np.number) else self.effect
        )
        non_negative("max_bias", 0 if self.max_bias is None else self.max_bias)
        if self.risk is not None:
            probability("The treated arm's risk, risk + effect,", probability("risk", self.risk) + self.effect)
            if self.treatments > 1 or self.sd != 1:
                raise OptionError("risk= plans a binary outcome, which has one treatment and no sd=.")

    def table(self, rows: Any, bias: Any) -> pd.DataFrame:
        """The operating characteristics of a trial with this many ``rows``, for each bias."""
        whole_number("interventional", rows, self._fewest_rows, _MOST_ROWS)
        biases, found = self._biases(rows, bias), []
        for value in biases:
            errors, limits = self._trials(rows, self.effect, value)
            null = limits if self.risk is None else self._trials(rows, 0.0, value)[1]
            row: dict[str, float] = {}
            for kind, (low, high) in limits.items():
                row |= {f"{kind}_rmse": np.sqrt(np.mean(errors[kind] ** 2))} if kind in errors else {}
                row |= {
                    f"{kind}_coverage": np.mean((low <= 0) & (high >= 0)),
                    f"{kind}_width": np.mean(high - low),
                    f"{kind}_one_sided_error": self._claims(null[kind], 0.0),
                    f"{kind}_power": self._claims(limits[kind], self._coefficient(self.effect)),
                }
            found.append({name.removeprefix("fit_"): value for name, value in row.items()})
        return pd.DataFrame(found, index=pd.Index(biases, name="bias"))

    def rows_for(self, power: float, bias: Any) -> int:
        """The fewest rows at which the fit's interval has this power under every ``bias``, by bisection."""
        if probability("power", power) <= self.alpha or not self.effect:
            raise OptionError("A sample size needs an effect other than 0, and a power above alpha.")
        # The default interval does not depend on the external data. More trials make its search less noisy.
        alone = self.max_bias is None
        plan = replace(self, method="interventional", reps=max(self.reps, 20_000 // self.treatments)) if alone else self

        def enough(rows: int) -> bool:
            biases, effect = [0.0] if alone else self._biases(rows, bias), self._coefficient(self.effect)
            return all(
                self._claims(plan._trials(rows, self.effect, own, False)[1]["fit"], effect) >= power for own in biases
            )

        low, high = self._fewest_rows - 1, self._fewest_rows
        while not enough(high):
            if high == _MOST_ROWS:
                raise OptionError(f"That power needs more than {_MOST_ROWS:,} rows; check the effect's unit.")
            low, high = high, min(4 * high, _MOST_ROWS)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if enough(middle) else (middle, high)
        return high

    @property
    def _fewest_rows(self) -> int:
        """Each arm needs two, for a variance of its own."""
        return max(self.treatments + 2, int(np.ceil(2 / min(self.treated, 1 - self.treated) - 1e-9)))

    def _biases(self, rows: int, bias: Any) -> np.ndarray:
        base = None if self.risk is None else self.risk + np.array([0, self.effect * (not self.controls_only)])
        if bias is None:
            sd = self.sd if self.risk is None else np.sqrt(self.risk * (1 - self.risk))
            grid = np.linspace(-6, 6, 25) * sd / np.sqrt(rows * self.treated * (1 - self.treated))
            return grid if base is None else grid[(grid > -base.min()) & (grid < 1 - base.max())]
        try:
            biases = np.array(bias, float, ndmin=1)
        except TypeError, ValueError:
            biases = np.array([np.nan])
        if biases.ndim != 1 or not biases.size or not np.isfinite(biases).all():
            raise OptionError("bias must be one or more finite numbers, in the outcome's units.")
        if base is not None and not (biases.min() > -base.min() and biases.max() < 1 - base.max()):
            raise OptionError("bias is added to a risk, which must stay strictly between 0 and 1.")
        return biases

    def _coefficient(self, effect: float) -> float:
        return effect if self.risk is None else float(special.logit(self.risk + effect) - special.logit(self.risk))

    def _claims(self, limits: np.ndarray, truth: float) -> float:
        """The share of intervals, given about the truth, that show an effect in the direction hoped for."""
        return float(np.mean(limits[1] + truth < 0 if self.effect < 0 else limits[0] + truth > 0))

    def _trials(self, rows: int, effect: float, bias: float, every: bool = True) -> tuple[dict[str, np.ndarray], ...]:
        """For the first treatment and about its truth: the estimates, and the limits (2, reps) of each interval."""
        rng, step = np.random.default_rng(self.seed), max(2**19 // (self.treatments + 1) ** 2, 1)
        draw, parts = self._normal if self.risk is None else self._binary, []
        for start in range(0, self.reps, step):
            tick()
            parts.append(self._analyse(*draw(rng, min(step, self.reps - start), rows, effect, bias), every))
        truth, unit = (0.0, self.sd) if self.risk is None else (self._coefficient(effect), 1.0)
        return tuple(
            {kind: unit * np.concatenate([part[kind] for part in found]).T - truth for kind in found[0]}
            for found in zip(*parts, strict=True)
        )

    def _normal(
        self, rng: Any, count: int, rows: int, effect: float, bias: float
    ) -> tuple[Estimate, Estimate, np.ndarray]:
        """Both fits for unit noise and no effect, and the robust standard error of the experiment's first effect."""
        size = self.treatments + 1
        means = np.append(1.0, np.full(size - 1, self.treated))
        moments = np.outer(means, means) + np.diag(means * (1 - means))
        fits: list[Estimate] = []
        # Treated and untreated keep their mean outcome overall, unless the untreated are all that there is.
        direction = np.ones(1) if self.controls_only else np.append(-self.treated * (size - 1), np.ones(size - 1))
        for total, mean in ((rows, np.zeros(size)), (self.observational, bias / self.sd * direction)):
            bread, df = np.linalg.inv(total * moments[: len(mean), : len(mean)]), total - len(mean)
            draws = mean + rng.standard_normal((count, len(mean))) @ np.linalg.cholesky(bread).T
            if not fits:
                draws += np.outer(_spread_evenly(rng, count) * bread[1, 1] ** 0.5 - draws[:, 1], bread[1] / bread[1, 1])
            fits.append(
                Estimate(
                    draws, rng.chisquare(df, (count, 1, 1)) / df * bread, np.tile(bread, (count, 1, 1)), total, df=df
                )
            )
        # The robust variance is the pooled one on fewer degrees of freedom.
        fewer, spare = self._robust_df(rows), fits[0].df
        share = rng.beta(fewer / 2, max(spare - fewer, 1e-9) / 2, count) * spare / fewer
        return fits[0], fits[1], np.sqrt(fits[0].covariance[:, 1, 1] * share)

    def _binary(
        self, rng: Any, count: int, rows: int, effect: float, bias: float
    ) -> tuple[Estimate, Estimate, np.ndarray]:
        """The same for logistic fits to drawn counts. As in a fit, an empty cell adds half an event to each arm."""
        from scipy.stats import binom

        assert self.risk is not None
        risks, errors = self.risk + np.array([0, effect]), []
        fits: list[Estimate] = []
        theirs = risks[:1] + bias if self.controls_only else risks + [0, bias]
        for total, own in ((rows, risks), (self.observational, np.clip(theirs, 0, 1))):
            treated = np.clip(round(total * self.treated), 1, total - 1)
            arms = np.array([total - treated, treated] if len(own) > 1 else [total])
            scores = rng.standard_normal((count, len(own)))
            if not fits:
                effect_axis = [-1, 1] / np.sqrt(arms * own * (1 - own))
                effect_axis /= np.linalg.norm(effect_axis)
                scores += np.outer(_spread_evenly(rng, count) - scores @ effect_axis, effect_axis)
            events = binom.ppf(special.ndtr(scores), arms, own)
            added = 0.5 * ((events == 0) | (events == arms)).any(axis=1, keepdims=True)
            events, others = events + added, arms - events + added
            variances, coding = 1 / events + 1 / others, np.array([[1, 0], [-1, 1]])[: len(own), : len(own)]
            covariance = coding * variances[:, None] @ coding.T
            fits.append(Estimate(np.log(events / others) @ coding.T, covariance, covariance, total))
            errors.append(np.sqrt(variances @ (arms / np.maximum(arms - 1, 1))))
        return fits[0], fits[1], errors[0]

    def _robust_df(self, rows: int) -> float:
        """Welch's, for equal variances, less what the other treatments use."""
        arms = rows * np.array([self.treated, 1 - self.treated])
        return float(
            np.sum(1 / arms) ** 2 / np.sum(1 / (arms**2 * (arms - 1))) * (rows - self.treatments - 1) / (rows - 2)
        )

    def _analyse(
        self, experiment: Estimate, other: Estimate, robust: np.ndarray, every: bool
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        size, estimated = self.treatments + 1, other.coefficients.shape[1]
        own, df = experiment.coefficients[:, 1:2], np.array([self._robust_df(int(experiment.rows))])
        alone = own + critical_value(self.alpha, df) * robust[:, None] * [-1, 1]
        if not every and self.max_bias is None:
            return {}, {"fit": alone}
        basis = Basis(np.arange(size), np.zeros(size + 1), np.ones(size + 1), 0, np.zeros(size, dtype=bool), 1)
        difference = replace(other, coefficients=other.coefficients - experiment.coefficients[:, :estimated])
        evidence = Evidence(
            experiment, (External.of(difference, np.eye(estimated, size), np.arange(estimated), basis),), basis
        )
        weight, row = METHODS[self.method](evidence, Options(self.method)), np.eye(size)[1:2]
        estimate, limits = own[:, 0] + weight.shift[:, 1], {"fit": alone, "experiment": alone}
        if self.max_bias is not None:
            tests, bound = (own, robust[:, None], df), np.array([self.max_bias / self.sd])
            bounded = Bounded.of(evidence.comparison, row, tests, evidence.face_value, bound)
            limits["fit"] = holding(bounded.limits(self.alpha)[:, 0], estimate)
        if every:
            tests = own, np.sqrt(experiment.covariance[:, 1:2, 1]), np.array([experiment.df])
            limits["leaning"] = holding(Leaning.of(evidence.comparison, row, tests).limits(self.alpha)[:, 0], estimate)
            margin = critical_value(self.alpha, df) * np.sqrt(weight.covariance[:, 1:2, 1])
            limits["borrowed"] = estimate[:, None] + margin * [-1, 1]
        return {"fit": estimate, "experiment": own[:, 0]}, limits


def _spread_evenly(rng: Any, count: int) -> np.ndarray:
    """One normal draw from each of ``count`` equally likely slices. For the effect's own error, this takes most of the
    simulation's noise out of its power and its one-sided error.
    """
    return special.ndtri((rng.permutation(count) + rng.random(count)) / count)
