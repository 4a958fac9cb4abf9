"""One small study, and every estimator behind one call, for the tests that hold across all of them."""

import warnings
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import causalstats as cs

FORMULA = "y ~ x + k + g + flag + z"
COVARIATES = ["const", "x", "k", "flag", "z"]


def study(seed=0, rows=360):
    """y has the causes x, k, g and flag, and the effect z. Every number is exact in float32."""
    rng = np.random.default_rng(seed)
    site = np.repeat([0, 1, 2], [rows // 4, rows // 3, rows - rows // 4 - rows // 3])
    x, k = rng.normal(site, 1 + site), rng.integers(0, 4 + 3 * site)
    g, flag = rng.choice(["a", "b", "c"], rows), rng.random(rows) < 0.3 + 0.2 * site
    y = 1 + 2 * x + 0.5 * k + 1.5 * (g == "b") + flag + rng.normal(size=rows)
    z = (site - 0.8) * y + rng.normal(size=rows)
    fractions = {"y": y, "x": x, "z": z, "w": rng.uniform(0.5, 2, rows)}
    data = pd.DataFrame({name: np.round(values * 4096) / 4096 for name, values in fractions.items()})
    trial = rng.random(rows) < 0.4
    return data.assign(
        k=k.astype(float),
        g=g,
        flag=flag,
        site=site,
        const=1.0,
        household=rng.integers(0, 60, rows),
        trial=trial,
        event=(rng.logistic(size=rows) < 0.5 * x - 0.5).astype(float),
    )


@dataclass(frozen=True)
class Estimator:
    """For fusion, the column ``trial`` splits the frame into the two sources."""

    name: str
    cls: type
    options: dict = field(default_factory=dict)
    predictor: object = None

    @property
    def fusion(self):
        return self.cls is cs.MatrixWeighted

    def model(self, data, formula=FORMULA, convert=lambda frame: frame, env="site", **keywords):
        if self.fusion:
            return self.cls.from_formula(formula, convert(data[data.trial]), convert(data[~data.trial]), **keywords)
        return self.cls.from_formula(formula, convert(data), env, predictor=self.predictor, **keywords)

    def run(self, model, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", cs.IdentificationWarning)
            warnings.filterwarnings("ignore", "Training did not converge")
            return model.fit(**self.options, **options)

    def fit(self, data, formula=FORMULA, **keywords):
        return self.run(self.model(data, formula, **keywords))

    def fit_arrays(self, data, endog=lambda own: own.y, exog=lambda own: own[COVARIATES], **keywords):
        """``endog``, ``exog``, ``weights`` and ``clusters`` are functions of a source's rows."""
        sources = [data[data.trial], data[~data.trial]] if self.fusion else [data]
        for role in keywords.keys() & {"weights", "clusters"}:
            vectors = [keywords[role](own) for own in sources]
            keywords[role] = vectors if self.fusion else vectors[0]
        if self.fusion:
            return self.run(self.cls(*((endog(own), exog(own)) for own in sources), **keywords))
        env = keywords.pop("env", data.site)
        return self.run(self.cls(endog(data), exog(data), env, predictor=self.predictor, **keywords))


_RIVALS = (cs.CoCo, cs.ERM, cs.IRM, cs.VREx, cs.RVP, cs.CausalDantzig, cs.ICP, cs.AnchorRegression, cs.EILLS)
ENVIRONMENTS = [Estimator(cls.__name__, cls) for cls in _RIVALS]
COCO, ERM = ENVIRONMENTS[:2]
FUSION = Estimator("fusion", cs.MatrixWeighted)
LASSO = Estimator("fusion-lasso", cs.MatrixWeighted, {"method": "lasso"})
NETWORK = Estimator("network", cs.ERM, {"steps": 5, "progress": False}, cs.MLP(hidden=(3,)))
LINEAR = [*ENVIRONMENTS, FUSION, LASSO]
ALL = [*LINEAR, NETWORK]
ROUTES = [COCO, FUSION, NETWORK]
"""One estimator for each way into the data path."""


def over(estimators):
    return pytest.mark.parametrize("estimator", estimators, ids=lambda estimator: estimator.name)


def cases(name, table):
    return pytest.mark.parametrize(name, table.values(), ids=table)


def assert_same(found, expected, rtol=1e-7):
    """The same rows, estimates, errors and intervals; for a network, the same fitted values."""
    assert found.nobs == expected.nobs
    if not hasattr(expected, "params"):
        assert_allclose(found.predict(), expected.predict(), rtol=1e-4, atol=1e-4)
        return
    for read in (lambda own: own.params, lambda own: own.bse, lambda own: own.conf_int()):
        assert_allclose(read(found), read(expected), rtol=rtol, atol=rtol / 10)


def text(results):
    """The summary on one line."""
    return " ".join(results.summary().as_text().split())


def with_value(data, name, rows, value):
    column = data[name].astype(object)
    column.iloc[rows] = value
    return data.assign(**{name: column.infer_objects()})
