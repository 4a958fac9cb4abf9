"""CoCo, as users call it."""

from typing import Any

from causalstats.environments.coco.estimator import CoCoEstimator
from causalstats.environments.coco.plain import PlainCoCo
from causalstats.environments.estimator import Estimator
from causalstats.environments.model import Keywords, PenalisedModel
from causalstats.exceptions import OptionError, choose
from causalstats.networks import ESTIMATORS


class CoCo(PenalisedModel):
    """Causal optimisation (Yin, Wang and Blei, 2024): the causes of an outcome, from several environments.

    The default fit is the regression that you wrote, less the terms that the environments show to be effects of the
    outcome. Environments may differ in level, in noise and in their effects. See ``Model`` for the arguments.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.five_cases(1, seed=0)
    >>> results = cs.CoCo.from_formula("y ~ x1 + x2 + z", sim.data, env="env").fit()
    >>> results.causes, results.excluded, results.params[["x1", "x2", "z"]].round(1).tolist()
    (['x1', 'x2'], ['z'], [3.0, 2.0, 0.0])
    """

    estimator, network = CoCoEstimator, ESTIMATORS["CoCo"]
    _weight = ("risk_weight", (0.0, 0.01, 0.1, 1.0, 10.0, 100.0))

    def fit(
        self,
        *,
        cov_type: str | None = None,
        cov_kwds: Keywords = None,
        sparse: bool | None = None,
        search: str | bool | None = None,
        method: str | None = None,
        risk_weight: float | None = None,
        start: Any = None,
        **options: Any,
    ) -> Any:
        """Fit the model, and warn if the environments are too alike to have refuted anything.

        Parameters
        ----------
        cov_type : "nonrobust", "HC1", "HC2", "HC3", "CR2" or "cluster"
        cov_kwds : ``{"groups": ...}``, statsmodels' way to give clusters
        sparse : also leave out the weak terms and those in doubt. It is for causes that are few and strong.
        search : "local" starts from all terms and from none. "exhaustive" also starts from the best of all subsets,
            and "auto" from the best subsets of the 14 most predictive terms.
        method : "efficient", or "plain" for a local minimum of ``mean_e || grad R_e(a) o a || + risk_weight R_e(a)``,
            with ones for the exogenous columns in the second ``a``. ``risk_weight`` or ``start`` implies "plain".
        risk_weight : 0 by default, or 0.1 if no column is known to be exogenous
        start : coefficients, in order or by name; the pooled fit by default
        **options : with a predictor, ``seed``, ``holdout`` and ``progress``, and for a network those of its training

        Returns
        -------
        ``CoCoResults``, or with a predictor ``LearnerResults`` or ``NetworkResults``
        """
        own = {"sparse": sparse, "search": search, "method": method, "risk_weight": risk_weight, "start": start}
        return self._fit(cov_type, cov_kwds, **own, **options)

    def _estimator(self, options: dict[str, Any]) -> Estimator:
        plain = {name: options[name] for name in ("risk_weight", "start") if name in options}
        method = choose("method", options.get("method", "plain" if plain else "efficient"), ("efficient", "plain"))
        if method == "efficient" and plain:
            raise OptionError("risk_weight and start belong to method='plain'; the efficient fit needs neither.")
        default = super()._estimator({name: own for name, own in options.items() if name not in ("method", *plain)})
        return PlainCoCo(default, **plain) if method == "plain" else default
