"""CoCo's rivals, as users call them. All are built as ``Model`` describes, so that a comparison is a loop."""

from typing import Any, Self

from causalstats.data import Inputs, Source, caller_scope
from causalstats.data.source import several
from causalstats.environments.model import Keywords, Model, PenalisedModel
from causalstats.environments.rivals.anchor import Anchor
from causalstats.environments.rivals.eills import InvariantLeastSquares
from causalstats.environments.rivals.erm import PooledRisk
from causalstats.environments.rivals.icp import InvariantPrediction
from causalstats.environments.rivals.penalised import RiskDeviation, RiskVariance, ScalePenalty
from causalstats.environments.rivals.penalties import GRID
from causalstats.environments.rivals.shifts import Dantzig
from causalstats.exceptions import DataError, OptionError
from causalstats.likelihoods import Likelihood
from causalstats.networks import ESTIMATORS


class ERM(Model):
    """Empirical risk minimisation: one regression on the pooled rows, equal to statsmodels' OLS, WLS or GLM.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.ERM(sim.endog, sim.exog, sim.env).fit().params.round(1).to_dict()
    {'x1': 1.5, 'z': 0.3}
    """

    estimator, network = PooledRisk, ESTIMATORS["ERM"]


class _RiskPenalty(PenalisedModel):
    _weight = ("penalty", GRID)

    def fit(
        self, *, cov_type: str | None = None, cov_kwds: Keywords = None, penalty: Any = None, **options: Any
    ) -> Any:
        """Fit the model. There is no formula for the covariance, so intervals come from ``results.bootstrap()``.

        Parameters
        ----------
        penalty : the weight, with risks in units of their least mean. By default it is the first of 0, 1, 10, ...,
            10,000 at which the penalised terms are within sampling error; ``results.settings`` has the choice.
        cov_type, cov_kwds, **options : as in ``CoCo.fit``
        """
        return self._fit(cov_type, cov_kwds, penalty=penalty, **options)


class IRM(_RiskPenalty):
    """IRMv1 (Arjovsky et al., 2019): minimise ``mean_e R_e(a) + penalty * <grad R_e(a), a>^2``.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(2, seed=0)
    >>> cs.IRM(sim.endog, sim.exog, sim.env).fit(penalty=10).settings
    {'penalty': 10.0}
    """

    estimator, network = ScalePenalty, ESTIMATORS["IRM"]


class VREx(_RiskPenalty):
    """V-REx (Krueger et al., 2021): minimise the mean of the environments' risks plus ``penalty`` times their variance.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.VREx(sim.endog, sim.exog, sim.env).fit().settings
    {'penalty': 100.0}
    """

    estimator, network = RiskVariance, ESTIMATORS["VREx"]


class RVP(_RiskPenalty):
    """Risk variance penalisation (Xie et al., 2020): as ``VREx``, with the standard deviation of the risks.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.RVP(sim.endog, sim.exog, sim.env).fit().settings
    {'penalty': 10.0}
    """

    estimator, network = RiskDeviation, ESTIMATORS["RVP"]


class CausalDantzig(Model):
    """The Causal Dantzig (Rothenhäusler, Bühlmann and Meinshausen, 2019): solve ``(G_1 - G_2) a = z_1 - z_2``.

    G_e and z_e are the mean products of the columns with each other and with the outcome. With more environments it is
    least squares over their differences, on standardised columns. It warns if some column is not disturbed.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.random_graph(8, rows=20_000, seed=0)
    >>> results = cs.CausalDantzig(sim.endog, sim.exog, sim.env).fit()
    >>> bool((results.params - sim.truth).abs().max() < 0.1)
    True
    """

    estimator = Dantzig


class ICP(Model):
    """Invariant causal prediction (Peters, Bühlmann and Meinshausen, 2016): the columns in every invariant set.

    It is cautious: a kept column is a cause with a probability of 1 - alpha, but causes are often missed.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(1, seed=0)
    >>> cs.ICP(sim.endog, sim.exog, sim.env).fit().causes
    ['x1', 'x2']
    """

    estimator = InvariantPrediction

    def fit(
        self,
        *,
        cov_type: str | None = None,
        cov_kwds: Keywords = None,
        alpha: float = 0.05,
        test: str | None = None,
        **options: Any,
    ) -> Any:
        """Fit the model, and warn if every set is rejected.

        Parameters
        ----------
        alpha : the level of each set's test
        test : "residuals" compares their mean and variance between environments, and tries every set of up to 20 free
            terms. "coefficients" is CoCo's test, up to 10 free terms; it is used with clusters and other families.
            More terms than that are preselected.
        cov_type, cov_kwds : as in ``CoCo.fit``
        """
        return self._fit(cov_type, cov_kwds, alpha=alpha, test=test, **options)


class AnchorRegression(PenalisedModel):
    """Anchor regression (Rothenhäusler et al., 2021), with the environments and any ``anchors`` as its anchors.

    Least squares in which the part of the residual that the anchors explain is weighted by gamma. It predicts best
    under shifts of the means up to ``sqrt(gamma)`` times those seen; its coefficients are not effects in general. For a
    binary, ordinal or censored outcome, the residual is the score in the linear predictor (Kook et al., 2022).

    Parameters
    ----------
    anchors : (rows,) or (rows, anchors) exogenous columns; with a formula also a name or a list of names. Numbers enter
        linearly, and text or categories as factors. With them, ``env`` may be left out.
    **columns : ``weights`` and the others of ``Model``

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.AnchorRegression(sim.endog, sim.exog, sim.env).path([1, 10_000])["z"].round(1).abs().tolist()
    [0.3, 0.0]
    """

    estimator = Anchor

    def __init__(
        self,
        endog: Any,
        exog: Any,
        env: Any = None,
        exogenous: Any = None,
        *,
        anchors: Any = None,
        family: str | Likelihood = "gaussian",
        predictor: None = None,
        missing: str = "raise",
        **columns: Any,
    ) -> None:
        source = Source("data", exog, endog, env, anchors=anchors, **columns)
        self._read(Inputs([source], family, missing), exogenous, predictor)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        env: Any = None,
        exogenous: Any = None,
        *,
        anchors: Any = None,
        family: str | Likelihood = "gaussian",
        predictor: None = None,
        missing: str = "drop",
        **columns: Any,
    ) -> Self:
        """As ``Model.from_formula``. A dot in the formula leaves out the anchors."""
        model, source = cls.__new__(cls), Source("data", data, None, env, anchors=anchors, **columns)
        model._read(Inputs([source], family, missing, formula, caller_scope()), exogenous, predictor)
        return model

    def fit(self, *, cov_type: str | None = None, cov_kwds: Keywords = None, gamma: float = 4.0, **options: Any) -> Any:
        """Fit the model. ``gamma=1`` is the pooled regression, and the default allows shifts twice as large as seen."""
        return self._fit(cov_type, cov_kwds, gamma=gamma, **options)

    @property
    def _weight(self) -> tuple[str, tuple[float, ...]]:  # type: ignore[override]
        return "gamma", (0.0,) * self._inputs.likelihood.least_squares + (1.0, 4.0, 16.0, 64.0, 256.0, 1024.0)

    def _read(self, inputs: Inputs, exogenous: Any, predictor: Any) -> None:
        family = inputs.likelihood
        if len(several(inputs.sources[0].env, "env")) > 1:
            raise DataError("env is one column of labels. Pass several anchors, or continuous ones, as anchors=.")
        if not family.least_squares and (family.by_class or not (family.categorical or family.censored)):
            raise OptionError(
                "AnchorRegression is defined for least squares, and for binary, ordinal and censored outcomes; for "
                f"family={family.name!r} use CoCo or ICP."
            )
        super()._read(inputs, exogenous, predictor)


class EILLS(PenalisedModel):
    """Environment invariant linear least squares (Fan, Fang, Gu and Zhang, 2024).

    Minimises ``mean_e R_e(a) + gamma || (G_e a - z_e)_S ||^2`` over coefficients a and their support S. It has no price
    for a column, so it often keeps irrelevant ones with small coefficients.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(1, seed=0)
    >>> cs.EILLS(sim.endog, sim.exog, sim.env).fit().causes
    ['x1', 'x2']
    """

    estimator = InvariantLeastSquares
    _weight = ("gamma", (0.0, 1.0, 5.0, 20.0, 100.0, 1000.0))

    def fit(
        self,
        *,
        cov_type: str | None = None,
        cov_kwds: Keywords = None,
        gamma: float | None = None,
        standardize: bool = True,
        **options: Any,
    ) -> Any:
        """Fit the model, trying every set of up to 20 free terms and preselecting among more.

        Parameters
        ----------
        gamma : the weight of the penalty. By default it is the first of 20, 50, ..., 2,000 whose set passes the
            invariance test at the 1% level, or 20 if none does.
        standardize : scale the columns first. ``gamma=20, standardize=False`` is the paper's fit, which depends on
            their units.
        cov_type, cov_kwds : as in ``CoCo.fit``
        """
        return self._fit(cov_type, cov_kwds, gamma=gamma, standardize=standardize, **options)
