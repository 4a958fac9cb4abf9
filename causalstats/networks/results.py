"""The result of a network fit."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import OptionError
from causalstats.learners.results import SHOWN, PredictorResults, title
from causalstats.likelihoods import as_likelihood
from causalstats.networks.preparation import Scaling
from causalstats.networks.problem import evaluate
from causalstats.predictors import MLP, Parameters, Predictor
from causalstats.results import Table, plots
from causalstats.results.summary import pvalue_cell

_BLOCK = 16_384


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NetworkResults(PredictorResults):
    """A fitted network. See ``PredictorResults`` for the attributes that it shares with a scikit-learn learner.

    Attributes
    ----------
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
    predictor: Predictor | None = None

    def with_predictor(self, predictor: Predictor) -> NetworkResults:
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

    @property
    def _used(self) -> np.ndarray:
        return np.isin(np.arange(len(self.layout.names)), self.scaling.positions[self.scaling.used])

    def _facts(self) -> list[tuple[str, Any]]:
        own = [("Predictor", _described(self.architecture)), ("Penalty", f"{self.penalty:g}")]
        return [*super()._facts(), *own, ("Converged", self.converged)]

    def _own_notes(self) -> list[str]:
        return [self.reason, *self.notes]

    def _mean(self, matrix: np.ndarray, offset: np.ndarray | None = None, family: Any = None) -> np.ndarray:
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
        mean = scaling.mean(likelihood, eta)
        mean[np.isnan(matrix).any(axis=1)] = np.nan
        return mean

    def _own_tables(self) -> list[Table]:
        shown = self.candidates.sort_values(["chosen", "score"], ascending=[False, True], kind="stable").head(SHOWN)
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
        return [Table(rows, headers, title("Candidates", shown, self.candidates, "best"))] * (len(self.candidates) > 1)


def fingerprint(predictor: Predictor, params: Parameters, width: int) -> np.ndarray:
    """The outputs at a few fixed inputs, by which a predictor is recognised without storing its code or any row."""
    inputs = 2 * np.sin(np.arange(1, 8 * width + 1) ** 2).reshape(8, width)
    return evaluate(predictor, params, inputs.astype(next(iter(params.values())).dtype))


def _described(architecture: MLP | str) -> str:
    if isinstance(architecture, str):
        return architecture
    return f"{'-'.join(map(str, architecture.hidden))} {architecture.activation}" if architecture.hidden else "linear"


def _shortened(text: str, width: int = 38) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."
