"""Each source's own fit, as a result in the caller's units."""

from typing import Any

import numpy as np

from causalstats.data import Layout, Samples
from causalstats.fusion import notes
from causalstats.fusion.anchored import GIVEN, SourceResults, only
from causalstats.fusion.estimates import Estimates
from causalstats.fusion.folds import EXPERIMENT
from causalstats.fusion.regressions import Regressions
from causalstats.fusion.sources import Coverage
from causalstats.inference import diagnostics
from causalstats.inference.goodness import in_observations
from causalstats.inference.regression import in_units
from causalstats.results.deferred import Later


def experiment(fits: Regressions, robust_fits: Regressions) -> SourceResults:
    design, every = fits.design, np.arange(len(fits.design.basis.kept))
    weights = 1.0 * (np.arange(len(design.samples)) == EXPERIMENT)
    params, covariance = in_units(design, fits.regression(EXPERIMENT, every), fits.cov_type, weights)
    shared: dict[str, Any] = {"coefficients": params, "aliases": diagnostics.aliases(design)}
    robust: Any = Later(lambda: SourceResults(**_regression_fields(robust_fits, EXPERIMENT, every), **shared))
    own: dict[str, Any] = _regression_fields(fits, EXPERIMENT, every) | shared | {"covariance": covariance}
    return SourceResults(**own, robust=None if robust_fits is fits else robust)


def observational(fits: Regressions, own: Coverage) -> SourceResults:
    basis = fits.design.basis
    params = basis.to_params(fits.regression(own.sample, own.estimated).coefficients, own.estimated)
    params[np.delete(basis.kept, own.estimated)] = np.nan
    return SourceResults(**_regression_fields(fits, own.sample, own.estimated), coefficients=params)


def given(estimates: Estimates) -> list[SourceResults]:
    """The fits that were made elsewhere, the experiment's first."""
    return [
        SourceResults(
            **_source_fields(estimates.layout, estimates.samples, number, GIVEN),
            coefficients=fit.params,
            covariance=fit.covariance,
            df=fit.df,
            df_resid=fit.df,
            nuisance={},
        )
        for number, fit in enumerate(estimates.fits)
    ]


def _regression_fields(fits: Regressions, sample: int, columns: np.ndarray) -> dict[str, Any]:
    design, fit = fits.design, fits.regression(sample, columns)
    return _source_fields(design.layout, design.samples, sample, fits.cov_type) | {
        "df": fit.df,
        "df_resid": in_observations(fit.df_resid, only(design.samples, sample)),
        "source": (design, sample),
        "maximum": True,
        "freedom": fit.freedom_in_units(design.basis, columns),
        "nuisance": fit.likelihood.estimates,
        "covariance": design.basis.to_covariance(fit.covariance, columns),
    }


def _source_fields(layout: Layout, samples: Samples, number: int, cov_type: str) -> dict[str, Any]:
    estimator, guarantee = ("Observational", notes.ALONE[1]) if number else ("Interventional", notes.ALONE[0])
    return {
        "estimator": estimator,
        "layout": layout,
        "samples": only(samples, number),
        "cov_type": cov_type,
        "guarantee": guarantee,
    }
