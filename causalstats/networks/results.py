"""The result of a network fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from causalstats.exceptions import DataError, OptionError, whole_number
from causalstats.inference.hypothesis import TestResult
from causalstats.likelihoods import as_likelihood
from causalstats.networks.preparation import Scaling
from causalstats.networks.problem import evaluate
from causalstats.predictors import MLP, Parameters, Predictor
from causalstats.results import Record, Summary, Table, plots
from causalstats.results.summary import pvalue_cell

_SHOWN = 12
_BLOCK = 16_384


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkResults(Record):
    """A fitted predictor, with the evidence on how it will do in a new environment.

    A network's weights are not identified, so there are no standard errors. Risk is half the mean deviance: half the
    mean squared error, or the cross-entropy.

    Attributes
    ----------
    performance : DataFrame
        Rows, risk and accuracy in each environment, for its training rows and its held-out rows.
    invariance_test : TestResult
        Whether the held-out residuals behave alike in all environments.
    importance : Series
        The rise in held-out risk when a term is shuffled. It is exactly 0 for a term that was left out.
    candidates : DataFrame
        Every network that was trained, its evidence and its status. ``reason`` says why one was chosen.
    history : DataFrame
        The objective and the risks at the checkpoints of the chosen fit.
    penalty : float
        The chosen weight; 0 for an unpenalised fit, on all inputs or on an invariant set.
    converged : bool
        False if the fit was still improving at its last step. A collapsed or diverged fit raises an error instead.
    parameters : dict
        The predictor's arrays, which act on standardised inputs.

    Examples
    --------
    >>> import causalstats as cs
    >>> sim = cs.simulate.mixture(classes=3, environments=3, rows=200, seed=0)
    >>> model = cs.CoCo(sim.endog, sim.exog, sim.env, family="multinomial", predictor=cs.MLP(hidden=(8,)))
    >>> results = model.fit(seed=0)
    >>> results.inputs
    ['x1', 'x2', 'x3']
    >>> results.predict(sim.test_exog).shape
    (600, 3)
    """

    parameters: Parameters
    scaling: Scaling
    architecture: MLP | str
    fingerprint: np.ndarray
    penalty: float
    converged: bool
    reason: str
    candidates: pd.DataFrame
    history: pd.DataFrame
    performance: pd.DataFrame
    importance: pd.Series
    invariance_test: TestResult
    seed: int
    predictor: Predictor | None = None
    fitted: np.ndarray | None = None

    @property
    def inputs(self) -> list[str]:
        """The columns that the predictions depend on."""
        return [self.layout.names[at] for at in self.scaling.positions[self.scaling.used]]

    @property
    def causes(self) -> list[str]:
        """``inputs``, under the name that a linear fit gives them."""
        return self.inputs

    def __getattr__(self, name: str) -> NoReturn:
        if name in (
            "params",
            "bse",
            "tvalues",
            "pvalues",
            "cov_params",
            "conf_int",
            "t_test",
            "wald_test",
            "bootstrap",
        ):
            raise AttributeError(f"A network has no coefficients, and so no {name}; see importance and performance.")
        raise AttributeError(f"'NetworkResults' object has no attribute {name!r}")

    def predict(
        self, exog: Any = None, context: Mapping[str, Any] | None = None, *, offset: Any = None, exposure: Any = None
    ) -> Any:
        """The mean response for new rows, or for the rows used in the fit.

        It is a probability for a binomial outcome, and has one column for each class of a multinomial one. Frames are
        read by column name, and a row with a missing value gives NaN. The other arguments are those of a linear fit.
        """
        if exog is not None:
            matrix, index = self.layout.encode(exog, context)
            shift, family = self.layout.offset_of(exog, offset, exposure), (context or {}).get("family")
            return self._response(self._mean(matrix, shift, family), index)
        if offset is not None or exposure is not None:
            raise OptionError("offset= and exposure= belong to new rows; pass those too.")
        if self.fitted is None:
            raise DataError("This result holds no rows; pass the data to predict from.")
        return self.fitted.copy()

    def with_predictor(self, predictor: Predictor) -> "NetworkResults":
        """Give a loaded result your own predictor again, since a saved file holds no code.

        The predictor must reproduce outputs that were recorded at the fit.
        """
        try:
            found = fingerprint(predictor, self.parameters, len(self.scaling.positions))
            np.testing.assert_allclose(found, self.fingerprint, rtol=1e-4, atol=1e-4)
        except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise OptionError(
                f"This predictor does not reproduce the saved outputs; pass the same {self.architecture} as in the fit."
            ) from error
        return replace(self, predictor=predictor)

    def summary(self) -> Summary:
        """Performance by environment, the inputs that matter most, and the candidates, as a statsmodels Summary."""
        test = self.invariance_test
        facts = [
            *self._facts(),
            ("Predictor", _described(self.architecture)),
            ("Inputs used", f"{len(self.inputs)} of {len(self.scaling.positions)}"),
            ("Penalty", f"{self.penalty:g}"),
            ("Converged", self.converged),
            ("Seed", self.seed),
            ("Invariance chi2", f"{test.statistic:.2f} ({test.df} df)"),
            ("Invariance p", pvalue_cell(test.pvalue)),
        ]
        risk = "held_out_risk" if "held_out_risk" in self.performance else "training_risk"
        worst = self.performance[self.performance[risk].rank(method="first", ascending=False) <= _SHOWN]
        worst = worst.rename(columns=lambda name: name.replace("training_", "train ").replace("held_out_", "held "))
        tables = [
            Table.of_facts(facts, f"{self.estimator} Network Results"),
            Table.from_frame(
                worst.rename(columns=lambda name: name.replace("uracy", ".")),
                _title("Environments", self.performance, "highest risk"),
            ),
            Table.from_frame(
                self.importance.nlargest(_SHOWN).to_frame("rise in risk when shuffled"),
                _title("Inputs", self.importance, "most important"),
            ),
            self._candidate_table(),
        ]
        return Summary(tables, [self.reason, *self.notes, *self._data_notes()])

    def plot_history(self, ax: Any = None) -> Any:
        """Draw the objective and the risks against the training step, and return the matplotlib axes."""
        ax, history = plots.axes(ax), self.history
        curves = {
            "objective": "training objective",
            "held_out_risk": "held-out risk",
            "worst_held_out_risk": "held-out risk, worst environment",
            "validation_risk": "validation risk",
        }
        for number, (column, label) in enumerate(curves.items()):
            if column in history:
                ax.plot(history["step"], history[column], ".-", color=f"C{number}", markersize=4, label=label)
        ax.axvline(history["step"][history["chosen"]].iloc[-1], color="0.4", linestyle=":", label="returned")
        values = history.filter(list(curves)).to_numpy()
        if 0 < 20 * np.nanmin(values) < np.nanmax(values):
            ax.set_yscale("log")
        ax.set(xlabel="Step", ylabel="Risk")
        plots.legend(ax)
        return ax

    def plot_importance(self, top: int = 20, ax: Any = None) -> Any:
        """Draw the ``top`` most important terms as bars, and return the matplotlib axes."""
        shown = self.importance.nlargest(whole_number("top", top, 1))
        ax = plots.axes(ax, (6.4, 1.2 + 0.28 * len(shown)))
        inputs = set(self.inputs)
        used = [any(self.layout.names[at] in inputs for at in self.layout.terms[term]) for term in shown.index]
        bars = ax.barh(range(len(shown)), shown.to_numpy())
        ax.bar_label(bars, ["" if own else "not used" for own in used], padding=3, color="0.4")
        ax.set_yticks(range(len(shown)), [plots.text(term) for term in shown.index])
        ax.set(ylim=(len(shown) - 0.5, -0.5), xlabel="Rise in risk when the input is shuffled")
        return ax

    def _mean(self, matrix: np.ndarray, offset: np.ndarray | None = None, family: Any = None) -> np.ndarray:
        """Predictions in the outcome's units, from columns in the caller's."""
        predictor = self.predictor or self.architecture
        if isinstance(predictor, str):
            raise OptionError(
                f"A saved file holds no code, so this result lacks its {predictor}. Supply it again: "
                f"results = results.with_predictor({predictor}(...))."
            )
        params, scaling = self.parameters, self.scaling
        likelihood = as_likelihood(family).for_classes(self.layout.classes) if family else self.layout.likelihood
        dtype, blocks = next(iter(params.values())).dtype, np.split(matrix, range(_BLOCK, len(matrix), _BLOCK))
        outputs = [evaluate(predictor, params, np.nan_to_num(scaling.inputs(own, dtype))) for own in blocks]
        eta = np.concatenate(outputs).astype(float)
        if offset is not None:
            eta += (offset[:, None] - scaling.offset_centre) / (
                scaling.outcome_scale if likelihood.least_squares else 1
            )
        mean = scaling.outcome_centre + scaling.outcome_scale * likelihood.mean(eta)
        mean[np.isnan(matrix[:, 0])] = np.nan
        return mean

    def _candidate_table(self) -> Table:
        shown = self.candidates.sort_values(["chosen", "score"], ascending=[False, True], kind="stable").head(_SHOWN)
        measures = [name for name in shown.filter(regex="risk|transfer|^validation") if shown[name].notna().any()]
        measures += [name for name in shown.filter(like="weight_decay") if shown[name].nunique() > 1]
        rows = [
            [
                _shortened(f"penalty {row['penalty']:g}" if row["penalty"] else f"{row['stage']}: {row['inputs']}"),
                *("" if np.isnan(row[name]) else row[name] for name in measures),
                pvalue_cell(row["pvalue"]),
                "chosen" if row["chosen"] else row["status"].replace("converged", "") and row["status"],
            ]
            for row in shown.to_dict("records")
        ]
        headers = ["", *(name.removeprefix("weight_").partition("_")[0] for name in measures), "p", "status"]
        return Table(rows, headers, _title("Candidates", self.candidates, "best"))

    def _weights_note(self) -> str:
        return "Rows are weighted in training, in every risk and accuracy, and in the invariance test."


def fingerprint(predictor: Predictor, params: Parameters, width: int) -> np.ndarray:
    """The outputs at a few fixed inputs, by which a predictor is recognised without storing its code or any row."""
    inputs = 2 * np.sin(np.arange(1, 8 * width + 1) ** 2).reshape(8, width)
    return evaluate(predictor, params, inputs.astype(next(iter(params.values())).dtype))


def _described(architecture: MLP | str) -> str:
    if isinstance(architecture, str):
        return architecture
    return f"{'-'.join(map(str, architecture.hidden))} {architecture.activation}" if architecture.hidden else "linear"


def _title(title: str, table: Any, order: str) -> str:
    return title if len(table) <= _SHOWN else f"{title}: {_SHOWN} of {len(table)}, {order}"


def _shortened(text: str, width: int = 38) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
