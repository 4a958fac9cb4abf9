"""CoCo and its rivals. All are built as ``Model`` describes, so that a comparison is a loop over classes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from causalstats.environments.coco import coco, plain_coco
from causalstats.environments.eills import eills
from causalstats.environments.icp import icp
from causalstats.environments.model import Model, PenalisedModel
from causalstats.environments.penalised import GRID, erm, penalised
from causalstats.environments.shifts import anchor, dantzig
from causalstats.environments.task import Estimate
from causalstats.exceptions import OptionError, choose

Keywords = Mapping[str, Any] | None


class CoCo(PenalisedModel):
    """Causal optimisation (Yin, Wang and Blei, 2024): the causes of an outcome, from several environments.

    With R_e the risk in environment e, the causal coefficients a solve ``grad R_e(a) o a = 0`` in every environment,
    where o multiplies element by element. Each root is the regression on a set of columns that is the same in all
    environments. The default fit searches those sets, takes the invariant one with the least risk, and solves its
    conditions with efficient weights. See ``Model`` for the arguments.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(1, seed=0)
    >>> results = cs.CoCo.from_formula("y ~ x1 + x2 + z", sim.data, env="env", exogenous=["x1"]).fit()
    >>> results.causes, results.params[["x1", "x2", "z"]].round(1).tolist()
    (['x1', 'x2'], [3.0, 2.0, 0.0])
    """

    _options = ("method", "search", "risk_weight", "start")
    _weight = ("risk_weight", (0.0, 0.01, 0.1, 1.0, 10.0, 100.0))

    def fit(
        self,
        *,
        cov_type: str | None = None,
        cov_kwds: Keywords = None,
        method: str | None = None,
        search: str | bool | None = None,
        risk_weight: float | None = None,
        start: Any = None,
        **options: Any,
    ) -> Any:
        """Fit the model, and warn if the environments do not single out a set of causes.

        Parameters
        ----------
        cov_type : "nonrobust", "HC1", "HC3" or "cluster". The first is the inverse of ``sum_e X_e'X_e / sigma_e^2``.
        cov_kwds : ``{"groups": ...}``, statsmodels' way to give clusters
        method : "efficient", or "plain" for a local minimum of ``mean_e || grad R_e(a) o a || + risk_weight R_e(a)``,
            with ones for the exogenous columns in the second ``a``. ``risk_weight`` or ``start`` implies "plain".
        search : "exhaustive", "local", or "auto", which is exhaustive up to 20 free terms
        risk_weight : 0 by default, or 0.1 if no column is known to be exogenous
        start : coefficients, in order or by name; the efficient estimate by default
        **options : with a predictor, the options of a network fit

        Returns
        -------
        ``CoCoResults``, or ``NetworkResults`` with a predictor
        """
        return self._fit(
            cov_type, cov_kwds, method=method, search=search, risk_weight=risk_weight, start=start, **options
        )

    def _estimator(self, method: str | None = None, **options: Any) -> partial[Estimate]:
        implied = "plain" if options.keys() - {"search"} else "efficient"
        if choose("method", implied if method is None else method, ("efficient", "plain")) == "plain":
            return partial(plain_coco, **options)
        if implied == "plain":
            raise OptionError("risk_weight and start belong to method='plain'; the efficient fit needs neither.")
        return partial(coco, **options)


class ERM(Model):
    """Empirical risk minimisation: one regression on the pooled rows, equal to statsmodels' OLS, WLS or GLM.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.ERM(sim.endog, sim.exog, sim.env).fit().params.round(1).to_dict()
    {'x1': 1.5, 'z': 0.3}
    """

    def fit(self, *, cov_type: str | None = None, cov_kwds: Keywords = None, **options: Any) -> Any:
        """Fit the model. The arguments are those of ``CoCo.fit``."""
        return self._fit(cov_type, cov_kwds, **options)

    def _estimator(self, **options: Any) -> partial[Estimate]:
        return partial(erm)


class _RiskPenalty(PenalisedModel):
    _options = ("penalty",)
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

    def _estimator(self, **options: Any) -> partial[Estimate]:
        return partial(penalised, type(self).__name__, **options)


class IRM(_RiskPenalty):
    """IRMv1 (Arjovsky et al., 2019): minimise ``mean_e R_e(a) + penalty * <grad R_e(a), a>^2``.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(2, seed=0)
    >>> cs.IRM(sim.endog, sim.exog, sim.env).fit(penalty=10).settings
    {'penalty': 10.0}
    """


class VREx(_RiskPenalty):
    """V-REx (Krueger et al., 2021): minimise the mean of the environments' risks plus ``penalty`` times their variance.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.VREx(sim.endog, sim.exog, sim.env).fit().settings
    {'penalty': 100.0}
    """


class RVP(_RiskPenalty):
    """Risk variance penalisation (Xie et al., 2020): as ``VREx``, with the standard deviation of the risks.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.RVP(sim.endog, sim.exog, sim.env).fit().settings
    {'penalty': 10.0}
    """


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

    _gaussian_only, _takes_predictor = True, False

    def fit(self, *, cov_type: str | None = None, cov_kwds: Keywords = None, **options: Any) -> Any:
        """Fit the model. The arguments are those of ``CoCo.fit``."""
        return self._fit(cov_type, cov_kwds, **options)

    def _estimator(self, **options: Any) -> partial[Estimate]:
        return partial(dantzig)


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

    _options = ("alpha", "test")
    _takes_predictor = False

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

    def _estimator(self, **options: Any) -> partial[Estimate]:
        return partial(icp, **options)


class AnchorRegression(PenalisedModel):
    """Anchor regression (Rothenhäusler et al., 2021), with the environments as anchors.

    Least squares in which the part of the residual between environments is weighted by gamma. It predicts best under
    shifts of the means up to ``sqrt(gamma)`` times those seen; its coefficients are not effects in general.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(5, seed=0)
    >>> cs.AnchorRegression(sim.endog, sim.exog, sim.env).path([1, 10_000])["z"].round(1).abs().tolist()
    [0.3, 0.0]
    """

    _options = ("gamma",)
    _weight = ("gamma", (0.0, 1.0, 4.0, 16.0, 64.0, 256.0, 1024.0))
    _gaussian_only, _takes_predictor = True, False

    def fit(self, *, cov_type: str | None = None, cov_kwds: Keywords = None, gamma: float = 4.0, **options: Any) -> Any:
        """Fit the model. ``gamma=1`` is pooled least squares, and the default allows shifts twice as large as seen."""
        return self._fit(cov_type, cov_kwds, gamma=gamma, **options)

    def _estimator(self, **options: Any) -> partial[Estimate]:
        return partial(anchor, **options)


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

    _options = ("gamma", "standardize")
    _weight = ("gamma", (0.0, 1.0, 5.0, 20.0, 100.0, 1000.0))
    _gaussian_only, _takes_predictor = True, False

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

    def _estimator(self, **options: Any) -> partial[Estimate]:
        return partial(eills, **options)
