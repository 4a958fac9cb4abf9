"""The errors and degrees of freedom of contrasts, and what the data leave unknown."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from causalstats.exceptions import DataError, OptionError, listed, probability
from causalstats.inference import diagnostics
from causalstats.inference.covariance import CLUSTERED
from causalstats.inference.freedom import Freedom
from causalstats.inference.resampling import Refit
from causalstats.likelihoods import Likelihood, as_likelihood
from causalstats.results.record import Record


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Uncertain(Record):
    """The part of ``Results`` that knows each contrast's error.

    Attributes
    ----------
    freedom : each contrast's degrees of freedom, and whether the residuals show its error at all
    aliases : (omitted columns, columns) the combinations of columns that are 0 in every row
    cautions : notes on rows that decide an estimate

    Where one of these is None, it is found from the data when it is first needed, so that a fit does not pay for it.
    """

    coefficients: np.ndarray
    covariance: np.ndarray
    cov_type: str
    df: float
    df_resid: float
    guarantee: str
    nuisance: dict[str, float] = field(default_factory=dict)
    refit: Refit | None = None
    freedom: Freedom | None = None
    aliases: np.ndarray | None = None
    cautions: tuple[str, ...] | None = None

    @cached_property
    def _identity(self) -> np.ndarray:
        return np.eye(len(self.coefficients))

    @cached_property
    def _errors(self) -> np.ndarray:
        errors = np.sqrt(np.maximum(self.covariance.diagonal(), 0.0))
        return errors if self._freedom is None else np.where(self._freedom.sees(self._identity), errors, np.nan)

    def _effects(self, contrasts: np.ndarray) -> np.ndarray:
        """The contrasts' estimates. A coefficient that is NaN spoils only those that involve it."""
        unknown = np.isnan(self.coefficients)
        return np.where(contrasts[:, unknown].any(axis=1), np.nan, contrasts @ np.nan_to_num(self.coefficients))

    def _df(self, contrasts: np.ndarray) -> np.ndarray | float:
        """Each contrast's degrees of freedom."""
        if self._freedom is None:
            return self.df
        return self._own_df if contrasts is self._identity else self._freedom(contrasts)

    @cached_property
    def _own_df(self) -> np.ndarray:
        assert self._freedom is not None
        return self._freedom(self._identity)

    def _contrast_covariance(self, contrasts: np.ndarray) -> np.ndarray:
        """R V R', with NaN for each contrast that the data do not determine, or whose error they do not show."""
        contrasts = self._known_contrasts(contrasts)
        return contrasts @ np.nan_to_num(self.covariance) @ contrasts.T

    def _contrast_errors(self, contrasts: np.ndarray) -> np.ndarray:
        if contrasts is self._identity:
            return self._errors
        contrasts = self._known_contrasts(contrasts)
        return np.sqrt(np.maximum(np.vecdot(contrasts @ np.nan_to_num(self.covariance), contrasts), 0.0))

    def _known_contrasts(self, contrasts: np.ndarray) -> np.ndarray:
        """The contrasts, with NaN throughout each that has no error."""
        known = np.ones(len(contrasts), dtype=bool) if self._freedom is None else self._freedom.sees(contrasts)
        if self._aliases.size:
            # One coefficient means what the table says of it. A combination must not depend on which was dropped.
            outputs, width = self.layout.outputs, self._aliases.shape[1]
            blocks = contrasts.reshape(len(contrasts) * outputs, -1)[:, :width]
            estimable = np.asarray(diagnostics.determined(blocks, self._aliases).reshape(-1, outputs).all(axis=1))
            known &= estimable | (np.count_nonzero(contrasts, axis=1) == 1)
            dropped = np.pad((self._aliases == 1).any(axis=0), (0, len(self.coefficients) // outputs - width))
            dropped = np.tile(dropped, outputs) & np.isnan(self.covariance.diagonal())
            contrasts = np.where(estimable[:, None] & dropped, 0.0, contrasts)
        known &= ~contrasts[:, np.isnan(self.covariance.diagonal())].any(axis=1)
        return np.where(known[:, None], contrasts, np.nan)

    def _likelihood(self, context: Mapping[str, Any] | None) -> Likelihood:
        likelihood = self.layout.likelihood
        if isinstance(given := (context or {}).get("family"), Likelihood):
            if given.name != likelihood.name:
                raise OptionError(f"The fit has the family {likelihood.name!r}, not {given.name!r}.")
            likelihood = as_likelihood(given).for_classes(self.layout.classes)
        return likelihood.with_estimates(np.array(list(self.nuisance.values()))) if self.nuisance else likelihood

    @property
    def _columns(self) -> np.ndarray:
        """The positions, among the design's kept columns, of those that the fit uses."""
        used = (self.coefficients != 0) | ~np.isnan(self.covariance.diagonal())
        return np.flatnonzero(used.reshape(self.layout.outputs, -1).any(axis=0)[self._data().design.basis.kept])

    @cached_property
    def _freedom(self) -> Freedom | None:
        if self.freedom is not None or self.refit is None or self.cov_type in ("nonrobust", "cluster"):
            return self.freedom
        return None if np.isnan(self.covariance).all() else self._pooled_freedom(self.cov_type)

    def _pooled_freedom(self, cov_type: str) -> Freedom | None:
        found = diagnostics.pooled_freedom(self._data().design, self._columns, cov_type)
        outputs, size = self.layout.outputs, len(self.coefficients)
        # Absorbed levels may have coefficients after the columns'.
        return found and found.of(np.kron(np.eye(outputs), np.eye(size // outputs, len(found.directions) // outputs)))

    @cached_property
    def _aliases(self) -> np.ndarray:
        if self.aliases is not None:
            return self.aliases
        return np.zeros((0, len(self.layout.names))) if self.refit is None else diagnostics.aliases(self.refit.design)

    @cached_property
    def _cautions(self) -> tuple[str, ...]:
        if self.cautions is not None or self.refit is None:
            return self.cautions or ()
        try:
            return tuple(diagnostics.deciding_rows(self.refit.design, self._columns))
        except OSError:
            return ("The Dask DataFrame can no longer be read, so its rows were not checked for outliers.",)

    def _data_notes(self) -> list[str]:
        notes, unit = list(self._cautions), "cluster" if self.cov_type == "CR2" else "row"
        if self._freedom is not None and not (seen := self._freedom.sees(self._identity)).all():
            names = listed(compress(self.layout.coefficient_names, ~seen))
            notes.append(
                f"There is no standard error for {names}: a single {unit} determines each, wholly or in part (a "
                f"leverage of 1), so the residuals cannot show its noise. It takes two or more {unit}s at each level."
            )
        if self._freedom is not None and np.isfinite(self.df):
            notes.append(f"Each coefficient has its own df, from the {unit}s that bear on it.")
        if self.samples.two_way and self.cov_type in CLUSTERED:
            notes.append(
                "The coefficients' errors allow for both ways of clustering. Tests that compare environments, and the "
                "errors of their levels, allow for the first."
            )
        if self._aliases.size:
            notes.append(
                "A prediction or a contrast that depends on which collinear column was omitted, as for a combination "
                "of levels that has no rows, is NaN."
            )
        return [*notes, *super()._data_notes()]

    def _data(self) -> Refit:
        if self.refit is None:
            raise DataError("This needs the data, and this result holds no rows. Fit the model on the data again.")
        return self.refit


@dataclass(frozen=True, eq=False)
class Limits:
    """The ``conf_int`` of a test's result. It pickles without the rows of the fit."""

    results: Any
    contrasts: np.ndarray

    def __call__(self, alpha: float = 0.05) -> np.ndarray:
        return self.results._interval(self.contrasts, probability("alpha", alpha))

    def __reduce__(self) -> tuple[Any, ...]:
        return Limits, (_without_rows(self.results), self.contrasts)


def _without_rows(value: Any) -> Any:
    """A result, and those within it, with only what intervals need."""
    if isinstance(value, tuple):
        return tuple(map(_without_rows, value))
    if not isinstance(value, Uncertain):
        return value
    freedom, layout = value._freedom and value._freedom.without_units(), replace(value.layout, encoder=None)
    kept = {own.name: _without_rows(getattr(value, own.name)) for own in fields(value) if own.name != "source"}
    bare: Any = {"refit": None, "layout": layout, "freedom": freedom, "aliases": value._aliases, "cautions": ()}
    return type(value)(**kept | bare)
