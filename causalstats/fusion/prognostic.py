"""A model of the outcome that is trained on the external rows, and whose prediction is one more covariate.

To the experiment the score is a fixed function of its baseline covariates. So adjusting for it cannot bias a
randomised comparison, however biased the rows that it came from.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Design, Layout, Rows, frames
from causalstats.data.samples import UsedRows
from causalstats.exceptions import DataError, OptionError, whole_number
from causalstats.fusion.anchored import recast
from causalstats.fusion.folds import EXPERIMENT, deal, experiment_rows, in_order
from causalstats.inference.regression import Regression
from causalstats.learners.scikit import seeded_copy
from causalstats.likelihoods import Likelihood

SCORE = "prognostic_score"
_FOLDS = 5
_MARGIN = 0.05  # A prediction keeps this share of the way to the mean from a bound, where the link is infinite.


@dataclass(frozen=True, eq=False, repr=False)
class PrognosticScore:
    """The trained learners, one for each fold of the external rows. A row's score is their mean, on the link's scale.

    An ordinal outcome is learned as its class's number, and a censored one as its log-rank score. Neither has a link.

    Attributes
    ----------
    layout : the model without the score
    columns : the positions in it of the columns that the learners read
    held : the further inputs that they had in training, each with the one value that it has in every prediction
    bounds : the least and the greatest prediction that is believed
    """

    layout: Layout
    columns: tuple[int, ...]
    held: dict[str, float]
    bounds: tuple[float, float]
    learners: tuple[Any, ...]

    def predict(self, data: Any, context: Mapping[str, Any] | None = None) -> np.ndarray:
        """The score of new rows, or NaN where a value is missing."""
        return self.of_columns(self.layout.encode(data, context)[0])

    def of_columns(self, exog: np.ndarray) -> np.ndarray:
        complete, scores = ~np.isnan(exog).any(axis=1), np.full(len(exog), np.nan)
        if complete.any():
            scores[complete] = np.mean([self.by_learner(own, exog[complete]) for own in self.learners], axis=0)
        return scores

    def by_learner(self, learner: Any, exog: np.ndarray) -> np.ndarray:
        inputs = self.inputs(exog, self.held)
        if self.layout.classes and hasattr(learner, "predict_proba"):
            shares = np.asarray(learner.predict_proba(inputs), dtype=float)
            means = shares @ np.asarray(getattr(learner, "classes_", np.arange(shares.shape[1])), dtype=float)
        else:
            means = np.ravel(np.asarray(learner.predict(inputs), dtype=float))
        if len(means) != len(exog) or not np.isfinite(means).all():
            raise DataError("The prognostic model's predict must return one finite number for each row.")
        likelihood = self.layout.likelihood
        return means if likelihood.needs_level else likelihood.link(np.clip(means, *self.bounds))

    def inputs(self, exog: np.ndarray, others: Mapping[str, Any]) -> Any:
        frame = pd.DataFrame(exog[:, self.columns], columns=[self.layout.names[at] for at in self.columns])
        return frame.assign(**others) if self.layout.labelled else frame.assign(**others).to_numpy()

    def __repr__(self) -> str:
        return f"<PrognosticScore: {type(self.learners[0]).__name__} on {len(self.columns)} columns>"


@dataclass(frozen=True, eq=False)
class ScoredLayout(Layout):
    """A layout whose last column is the score.

    Attributes
    ----------
    reads : the positions of the columns that the score is a function of
    score : None in a result from a file, which holds no code
    """

    reads: tuple[int, ...] = ()
    score: PrognosticScore | None = None

    @property
    def unscored(self) -> Layout:
        terms = {name: columns for name, columns in self.terms.items() if name != SCORE}
        return recast(self, Layout, names=self.names[:-1], terms=terms)

    def encode(self, data: Any, context: Mapping[str, Any] | None = None) -> tuple[np.ndarray, pd.Index | None]:
        exog, index = self.unscored.encode(data, context)
        score = self.score or (context or {}).get("prognostic")
        if isinstance(score, PrognosticScore) and (score.layout.names, score.columns) == (self.names[:-1], self.reads):
            return np.column_stack([exog, score.of_columns(exog)]), index
        if score is None and frames.is_table(data) and SCORE in frames.names(data):
            scores = frames.pick(frames.as_frame(data, "The data to predict from"), SCORE, "The data to predict from")
            return np.column_stack([exog, scores.to_numpy(float, na_value=np.nan)]), index
        raise OptionError(
            "A saved result holds no code, and so not its prognostic model. Keep results.prognostic from the fit, and "
            f"pass it as predict(data, context={{'prognostic': ...}}), or give its predictions as a column {SCORE!r}."
        )


def refuse_unfit(learner: Any) -> None:
    if isinstance(learner, type) or not all(callable(getattr(learner, name, None)) for name in ("fit", "predict")):
        raise OptionError(
            f"prognostic= must be an object with fit(X, y) and predict(X), such as HistGradientBoostingRegressor(), "
            f"not {learner!r}."
        )


def with_score(design: Design, learner: Any, withheld: set[int], seed: int) -> Design:
    """The design with the score as its last column, unless the experiment's other columns already determine it.

    The learner never sees the ``withheld`` columns. Each external row is scored by the copy that was not trained on it,
    so that the sources can still be compared.
    """
    layout = design.layout
    if SCORE in layout.names:
        raise DataError(f"The model already has a column {SCORE!r}; rename it, or leave out prognostic=.")
    unread = withheld | {layout.intercept, *(at for absent in design.absent.values() for at in absent)}
    columns = tuple(at for at in design.basis.kept.tolist() if at not in unread)
    if not columns:
        raise OptionError(
            "prognostic= needs a baseline covariate that every source records. Add one to the model, and name the "
            "treatment with treatment=, so that other two-valued columns and factors count as covariates."
        )
    parts = [
        own.expanded() for own in map(design.rows.take, design.rows.sample == np.arange(len(design.samples))[:, None])
    ]
    own, external = parts[EXPERIMENT], Rows.stack(parts[1:])
    score, scores = _train(design, learner, columns, external, whole_number("seed", seed, 0))
    ours = score.of_columns(own.exog)
    exog = design.basis.standardise(own)
    if np.std(ours - exog @ np.linalg.lstsq(exog, ours)[0]) <= 1e-5 * np.std(ours) + 1e-12 * np.abs(ours).max():
        return design
    by_part = [ours, *np.split(scores, np.cumsum([len(part) for part in parts[1:-1]], dtype=int))]
    scored = tuple(
        replace(part, exog=np.column_stack([part.exog, own])) for part, own in zip(parts, by_part, strict=True)
    )
    names, terms = (*layout.names, SCORE), {**layout.terms, SCORE: (len(layout.names),)}
    layout = recast(layout, ScoredLayout, names=names, terms=terms, reads=columns, score=score)
    # The rows keep their labels and offsets, once for each observation.
    picks = np.split(
        np.repeat(np.arange(len(design.rows)), design.rows.frequencies_at().astype(np.intp)),
        design.samples.counts.cumsum()[:-1],
    )
    index, offset = design.index, design.offset
    used = tuple(UsedRows(index[at], slice(None), None if offset is None else offset[at]) for at in picks)
    return replace(design, layout=layout, parts=scored, used=used)


def score_gain(design: Design, regression: Callable[[int, np.ndarray], Regression]) -> float:
    """The factor by which the score divides the experiment's residual variance, or 1 if there is no score."""
    if not isinstance(design.layout, ScoredLayout):
        return 1.0
    rows, size, variances = experiment_rows(design), len(design.basis.kept), []
    for columns in (np.arange(size - 1), np.arange(size)):
        fit, exog = regression(EXPERIMENT, columns), design.basis.standardise(rows, columns=columns)
        if fit.likelihood.needs_level:  # The model has no mean for the number that the score was trained on.
            root = design.roots[EXPERIMENT]
            fitted = exog @ np.linalg.lstsq(root[:, columns], root[:, -1])[0]
        else:
            fitted = fit.likelihood.mean(
                exog @ fit.coefficients.T + (0.0 if rows.offset is None else rows.offset[:, None])
            )
        variances.append(rows.weights_at() @ (design.basis.outcome(rows) - fitted) ** 2 / fit.df_resid)
    return float(variances[0] / max(variances[1], 1e-300))


def _train(
    design: Design, learner: Any, columns: tuple[int, ...], rows: Rows, seed: int
) -> tuple[PrognosticScore, np.ndarray]:
    """The score, and the external rows' cross-fitted values of it."""
    if len(rows) < 2 * _FOLDS:
        raise DataError(f"prognostic= needs at least {2 * _FOLDS} external rows to train on, not {len(rows)}.")
    # The learner is told each row's source and offset, so that it does not take their effects for the covariates'.
    largest = 1 + int(design.samples.counts[1:].argmax())
    others = {f"source {at}": 1.0 * (rows.sample == at) for at in range(1, len(design.samples)) if at != largest}
    held = dict.fromkeys(others, 0.0)
    if rows.offset is not None:
        others["offset"], held["offset"] = rows.offset, float(np.median(rows.offset))
    score = PrognosticScore(design.layout, columns, held, _bounds(design.likelihood, design.rows.endog), ())
    folds, order, learners, scores = deal(design, rows, _FOLDS, seed), in_order(design, rows), [], np.empty(len(rows))
    weighs = rows.weights is not None and "sample_weight" in inspect.signature(learner.fit).parameters
    for fold in np.unique(folds):
        at, own = order[folds[order] != fold], seeded_copy(learner, seed)
        inputs = score.inputs(rows.exog[at], {name: values[at] for name, values in others.items()})
        own.fit(inputs, rows.endog[at], **({"sample_weight": rows.weights_at(at)} if weighs else {}))
        scores[folds == fold] = score.by_learner(own, rows.exog[folds == fold])
        learners.append(own)
    return replace(score, learners=tuple(learners)), scores


def _bounds(likelihood: Likelihood, outcomes: np.ndarray) -> tuple[float, float]:
    if likelihood.needs_level:
        return -np.inf, np.inf
    ends, mean = np.array([outcomes.min(), outcomes.max()]), outcomes.mean()
    with np.errstate(all="ignore"):
        far, farther = likelihood.link(2 * ends - mean), likelihood.link(3 * ends - 2 * mean)
    bounded = ~np.isfinite(far) | (far == farther)
    low, high = np.where(bounded, ends + _MARGIN * (mean - ends), [-np.inf, np.inf])
    return float(low), float(high)
