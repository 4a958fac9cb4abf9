"""The problems that ``speed`` times, and the peers' fits of them."""

from functools import cached_property
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import special
from statsmodels.miscmodels.ordinal_model import OrderedModel

import causalstats as cs

SEED = 20_270
PROBIT = sm.families.Binomial(sm.families.links.Probit())


def _grouped(rng, eta):
    events = rng.binomial(8, special.expit(eta))
    return np.column_stack([events, 8 - events])


def _survival(rng, eta):
    time, end = rng.weibull(1.4, len(eta)) / np.exp(eta / 1.4), rng.uniform(0, 3, len(eta))
    return np.column_stack([np.minimum(time, end), time <= end])


def classes(count):
    return lambda rng, eta: np.argmax(np.outer(eta, np.linspace(-1, 1, count)) + rng.gumbel(size=(len(eta), count)), 1)


OUTCOMES = {
    "Gaussian": ("gaussian", lambda rng, eta: eta + rng.standard_t(8, len(eta))),
    "Logistic": ("binomial", lambda rng, eta: 1.0 * (rng.logistic(eta) > 0.5)),
    "Probit": (PROBIT, lambda rng, eta: 1.0 * (rng.normal(eta) > 0.3)),
    "Grouped binomial": ("binomial", _grouped),
    "Poisson": ("poisson", lambda rng, eta: rng.poisson(np.exp(eta))),
    "Negative binomial": ("negative_binomial", lambda rng, eta: rng.poisson(rng.gamma(2, np.exp(eta) / 2))),
    "Gamma": ("gamma", lambda rng, eta: rng.gamma(3, np.exp(eta) / 3)),
    "Ordinal": ("ordinal", lambda rng, eta: np.digitize(rng.logistic(eta), [-1.5, -0.3, 0.7, 2])),
    "Multinomial": ("multinomial", classes(4)),
    "Survival": ("survival", _survival),
}


class Problem:
    """Shuffled rows from environments of unequal size, which differ in level and in the columns' means and spreads.

    The columns are correlated. The first is a treatment, half of them up to ten are causes, and the last is an effect
    of the outcome. Fusion takes a tenth of the rows, or 30 for each column, as its experiment.
    """

    def __init__(self, rows, columns, environments, outcome="Gaussian", draw=None):
        rng, (self.family, usual) = np.random.default_rng([SEED, rows, columns]), OUTCOMES[outcome]
        shares = np.cumsum(rng.uniform(1, 3, environments))
        self.env = np.searchsorted(shares / shares[-1], rng.permutation(rows) / rows)
        x = self.x = rng.standard_normal((rows, columns + 1))
        x *= rng.uniform(0.7, 1.5, (environments, columns + 1))[self.env]
        x += 0.4 * x[:, :1] + rng.normal(0, 0.4, (environments, columns + 1))[self.env]
        x[:, 0], x[:, 1] = 1.0, x[:, 1] > 0
        causes = min(max(columns // 2, 2), 10)
        eta = 0.5 * x[:, 1 : 1 + causes].sum(axis=1) / np.sqrt(causes) + rng.normal(0, 0.3, environments)[self.env]
        self.y, self.outcome = (draw or usual)(rng, eta), outcome
        marked = self.y.reshape(rows, -1)[:, 0]
        x[:, -1] += marked / marked.std()
        self.names, self.split = [f"x{at}" for at in range(1, columns + 1)], max(rows // 10, 30 * columns)
        left = {"Survival": "Surv(y0, y1)", "Grouped binomial": "y0 + y1"}.get(outcome, "y0")
        self.formula = f"{left} ~ {' + '.join(self.names)}"

    @cached_property
    def frame(self):
        outcome, number = pd.DataFrame(self.y).add_prefix("y"), np.arange(len(self.env))
        extra = {"env": self.env, "firm": number % 1000, "year": number % 29, "weight": 1.0 + number % 3}
        return pd.DataFrame(self.x[:, 1:], columns=self.names).join(outcome).assign(**extra)

    def arrays(self, estimator, **options):
        """A fit with its intervals. A name stands for fusion with that method."""
        if not isinstance(estimator, str):
            return _with_intervals(
                estimator(self.y, self.x, self.env, family=self.family, **options).fit(progress=False)
            )
        sources = ((self.y[part], self.x[part]) for part in (slice(self.split), slice(self.split, None)))
        return _with_intervals(
            cs.MatrixWeighted(*sources, family=self.family, **options).fit(estimator, progress=False)
        )

    def from_formula(self, estimator, more="", **options):
        formula, options = self.formula + more, {"family": self.family, **options}
        if not isinstance(estimator, str):
            return _with_intervals(estimator.from_formula(formula, self.frame, "env", **options).fit(progress=False))
        model = cs.MatrixWeighted.from_formula(formula, self.frame[: self.split], self.frame[self.split :], **options)
        return _with_intervals(model.fit(estimator, progress=False))

    def statsmodels(self, **options):
        y, x, families = self.y, self.x, sm.families
        fits = {
            "Gaussian": lambda: sm.OLS(y, x).fit(**options),
            "Logistic": lambda: sm.Logit(y, x).fit(disp=False, **options),
            "Probit": lambda: sm.Probit(y, x).fit(disp=False),
            "Grouped binomial": lambda: sm.GLM(y, x, families.Binomial()).fit(),
            "Poisson": lambda: sm.Poisson(y, x).fit(disp=False),
            "Negative binomial": lambda: sm.NegativeBinomial(y, x).fit(disp=False, maxiter=200),
            "Gamma": lambda: sm.GLM(y, x, families.Gamma(families.links.Log())).fit(),
            "Ordinal": lambda: OrderedModel(y, x[:, 1:], distr="logit").fit(method="bfgs", disp=False),
            "Multinomial": lambda: sm.MNLogit(y, x).fit(disp=False),
            "Survival": lambda: sm.PHReg(y[:, 0], x[:, 1:], y[:, 1]).fit(),
        }
        return _with_intervals(fits[self.outcome]())

    def peers(self):
        """One pooled regression by each peer that is installed, by name. glum gives no standard errors."""
        peers = {"statsmodels": self.statsmodels}
        if self.outcome in ("Gaussian", "Logistic", "Poisson", "Gamma") and find_spec("glum"):
            model = import_module("glum").GeneralizedLinearRegressor(family=self.family, alpha=0)
            peers["glum"] = lambda: model.fit(self.x[:, 1:], self.y)
        if self.outcome == "Survival" and find_spec("lifelines"):
            cox, frame = import_module("lifelines").CoxPHFitter(), self.frame[[*self.names, "y0", "y1"]]
            peers["lifelines"] = lambda: cox.fit(frame, "y0", "y1")
        return peers


def _with_intervals(results):
    results.conf_int()
    return results
