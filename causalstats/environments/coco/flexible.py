"""CoCo's rule for a flexible predictor: a network, or any scikit-learn learner.

The rule and its search are those of a linear fit, in the two ``Forms``. The predictor adds two things. Its held-out
prediction from the terms that are beyond suspicion joins the other terms, so that curved effects do not pass for
changes between environments. And it settles close calls, in environments that it was not trained on. Its residuals in
the others never clear a term, since it can recognise an environment by that term and learn a rule for each.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from causalstats.data import Design, Rows
from causalstats.environments.coco import wording
from causalstats.environments.coco.changes import Change, log_variances, noise_variances, ratio
from causalstats.environments.coco.forms import Forms, Verdict
from causalstats.environments.coco.selection import DOUBT, REFUTATION
from causalstats.exceptions import CausalStatsError
from causalstats.inference.regression import regress
from causalstats.learners import Screening, Train, linear_predictor
from causalstats.learners.held_out import mean_and_error
from causalstats.learners.screening import NARROW
from causalstats.likelihoods import Likelihood
from causalstats.solvers.sums import sums_by

_ROUNDS = 2
_MOST_FITS = 8
_CLOSE = 2 * REFUTATION  # A refutation on less evidence is put to the predictor.

_ALIKE = (
    "The environments are too alike to tell causes from spurious inputs: they change none of the terms. The kept "
    "inputs need not be causes."
)
_FAILS_ELSEWHERE = (
    "It may be an effect of the outcome, and the predictor does clearly better without it in environments that it was "
    "not trained on."
)
_STEADIER = (
    "Regressions take it for an effect of the outcome, but with it the predictor errs more alike in environments that "
    "it was not trained on, as it would with a cause."
)
_UNJUDGED = "It was not judged, being constant, spanned by others, or among the least predictive of very many."


def screen(design: Design, exogenous: tuple[int, ...], train: Train, seed: int) -> Screening:
    """Judge every term, with at most eight fits of the predictor, each on half of the rows."""
    forms = Forms.of(design, seed)
    known, halves = forms.holding(exogenous), _Halves(forms.rows, design.likelihood, train)
    verdicts = forms.judge(forms.terms, known, ranked=True)
    alone = {name: own.alone() for name, own in verdicts.items()}
    untouched = {name for name, own in alone.items() if own.trusted and not own.disturbed}

    # Effects of the outcome stand in for each other, and can make the causes look spurious. So the search starts again
    # from the terms that the environments leave alone, or only shift without being refuted for it.
    unrefuted = verdicts.keys() - _refuted(verdicts)
    settled = forms.without_orphans(known | (untouched | unrefuted) & _with_steady_spread(forms))
    verdicts |= {name: alone[name] for name in settled & untouched if not verdicts[name].trusted}
    verdicts |= _given_predictions(forms, halves, settled)
    # So far only their ranks have cleared the settled terms, so the linear rule has its say among what is left.
    left = set(forms.terms) - forms.with_higher(_refuted(verdicts))
    linear = forms.judge([name for name in forms.terms if name in left], known | (left - settled), ranked=False)
    verdicts |= {name: own for name, own in linear.items() if own.refuted}
    unconfirmed = _unconfirmed(forms, verdicts)
    verdicts |= unconfirmed

    refuted = forms.with_higher(_refuted(verdicts))
    suspects = {name for found in (alone, verdicts) for name, own in found.items() if own.evidence > DOUBT}
    doubted = forms.with_higher(suspects.union(unconfirmed)) - refuted
    reasons = dict.fromkeys(refuted, "It needs a spurious term.")
    if doubted and halves.fails_elsewhere(~forms.mask(refuted), ~forms.mask(refuted | doubted)):
        reasons |= dict.fromkeys(doubted, _FAILS_ELSEWHERE)
    close = refuted - forms.with_higher(
        name for name, own in verdicts.items() if own.refuted and own.evidence >= _CLOSE
    )
    if close and halves.steadier_elsewhere(~forms.mask(reasons.keys() - close), ~forms.mask(reasons)):
        reasons = {name: reason for name, reason in reasons.items() if name not in close}
    alike = alone and not reasons and untouched == alone.keys()
    return Screening(
        ~forms.mask(reasons), lambda clear: _table(design, verdicts, known, reasons, clear), _ALIKE if alike else ""
    )


def _refuted(verdicts: dict[str, Verdict]) -> set[str]:
    return {name for name, own in verdicts.items() if own.refuted}


def _given_predictions(forms: Forms, halves: _Halves, settled: set[str]) -> dict[str, Verdict]:
    """On the other terms, given the prediction from the ``settled``; and again once more are trusted."""
    verdicts: dict[str, Verdict] = {}
    for _ in range(_ROUNDS + (not settled)):
        if settled.issuperset(forms.terms):
            break
        found = forms.judge_both(settled, halves.cross_fitted(forms.mask(settled)) if settled else None)
        verdicts |= found
        if len(trusted := {name for name, own in found.items() if own.trusted}) in (0, len(found)):
            break
        settled = forms.without_orphans(settled | trusted)
    return verdicts


def _unconfirmed(forms: Forms, verdicts: dict[str, Verdict]) -> dict[str, Verdict]:
    """The refuted terms against which neither form has strong evidence without the prediction.

    That is asked where the environments have levels of their own. The predictor then fits those through whichever terms
    give the environment away, and beside its prediction a cause can look unsteady.
    """
    refuted = _refuted(verdicts)
    if not (asked := [name for name in refuted if verdicts[name].levels_differ]):
        return {}
    both = [forms.judge(forms.terms, set(forms.terms) - forms.with_higher(refuted), ranked) for ranked in (False, True)]
    found = {name: [own[name].alone() for own in both if name in own] for name in asked}
    gravest = {name: max(own, key=lambda one: one.evidence) for name, own in found.items() if own}
    return {name: own for name, own in gravest.items() if own.evidence <= REFUTATION}


@dataclass(frozen=True, eq=False)
class _Halves:
    """Shuffled rows, each half of which is predicted from the other."""

    rows: Rows
    likelihood: Likelihood
    train: Train
    _found: dict[tuple[bytes, bytes], np.ndarray] = field(default_factory=dict)

    def cross_fitted(self, used: np.ndarray) -> np.ndarray:
        """Each row's mean response from some columns, by a predictor that has seen neither it nor its cluster."""
        clusters = self.rows.clusters
        units = np.arange(len(self.rows)) if clusters is None or np.ptp(clusters) == 0 else pd.factorize(clusters)[0]
        return self._both(units % 2 == 0, used)

    def fails_elsewhere(self, more: np.ndarray, fewer: np.ndarray) -> bool:
        """Whether ``more`` columns clearly raise the loss in each half of the environments, trained on the other."""
        for own in (self._some_environments, ~self._some_environments):
            rows = self.rows.take(own)
            etas = (linear_predictor(self.likelihood, self._predicted(own, used)) for used in (more, fewer))
            rise, error = mean_and_error(
                np.subtract(*(self.likelihood.loss(eta, rows.endog) for eta in etas))[:, None], rows
            )
            if not rise > 2 * error:
                return False
        return True

    def steadier_elsewhere(self, more: np.ndarray, fewer: np.ndarray) -> bool:
        """Whether ``more`` columns make the errors there smaller and clearly more alike, as a cause does."""
        half, rows, costs, losses = self._some_environments, self.rows, [], []
        wanted = {(own.tobytes(), used.tobytes()) for own in (half, ~half) for used in (more, fewer)}
        if len(wanted.union(self._found)) > _MOST_FITS:
            return False
        for used in (more, fewer):
            eta = linear_predictor(self.likelihood, self._both(half, used))
            costs.append(sum(own.cost.sum() for own in _changes(rows, self.likelihood.residual(eta, rows.endog))))
            losses.append(rows.weights_at() @ self.likelihood.loss(eta, rows.endog))
        return losses[0] < losses[1] and costs[1] - costs[0] > DOUBT

    @property
    def _some_environments(self) -> np.ndarray:
        return pd.factorize(self.rows.sample)[0] % 2 == 0

    def _both(self, half: np.ndarray, used: np.ndarray) -> np.ndarray:
        means = [self._predicted(own, used) for own in (half, ~half)]
        return np.concatenate(means)[np.argsort(np.argsort(~half, kind="stable"))]

    def _predicted(self, half: np.ndarray, used: np.ndarray) -> np.ndarray:
        if (key := (half.tobytes(), used.tobytes())) not in self._found:
            self._found[key] = self._trained_without(half, used)
        return self._found[key]

    def _trained_without(self, half: np.ndarray, used: np.ndarray) -> np.ndarray:
        new, training = self.rows.take(half), self.rows.take(~half)
        if np.ptp(training.endog) > 0 and np.ptp(training.exog[:, used], axis=0).any():
            return self.train(training, used)(new)
        constant = self.likelihood.start(training.endog, training.weights_at())  # Many learners refuse such rows.
        return self.likelihood.mean(np.tile(constant, (len(new), 1)))


def _changes(rows: Rows, values: np.ndarray) -> tuple[Change, Change]:
    """How the environments differ in the mean of each column of ``values``, and in its variance."""
    size, weights = int(rows.sample.max()) + 1, rows.weights_at()
    masses, squared = (np.bincount(rows.sample, own, size)[:, None] for own in (weights, weights**2))
    means, counts = ratio(sums_by(rows.sample, values, size, weights), masses), ratio(masses**2, squared)
    squares = ratio(sums_by(rows.sample, (values - means[rows.sample]) ** 2, size, weights), masses) * counts
    df = np.broadcast_to(np.maximum(counts - 1, 0), squares.shape)
    return Change.among(means, ratio(counts, noise_variances(squares, df))), Change.among(*log_variances(squares, df))


def _with_steady_spread(forms: Forms) -> set[str]:
    """The terms whose variance is the same in all environments."""
    spreads = {
        name: _changes(forms.rows, forms.rows.exog[:, forms.mask([name])].astype(float))[1] for name in forms.terms
    }
    return {name for name, own in spreads.items() if (own.steady > 0.5).all()}


def _table(
    design: Design, verdicts: dict[str, Verdict], known: set[str], spurious: dict[str, str], clear: Collection[str]
) -> pd.DataFrame:
    """``spurious`` has the reason for each term that is left out, unless its own evidence refutes it."""
    layout, rows, (estimates, errors) = design.layout, {}, _pooled(design)
    for name, columns in layout.terms.items():
        if layout.intercept in columns:
            continue
        status, own = "cause" if name in clear else "adjusted for", verdicts.get(name)
        reason = "It is known to be exogenous." if name in known else _UNJUDGED
        if own is not None:
            status, reason = wording.status_of(own.selection, own.at, name in clear, False)
        if name in spurious and status != "spurious":
            status, reason = "spurious", spurious[name]
        elif name not in spurious and status == "spurious":
            status, reason = "in doubt", _STEADIER
        ratios = np.nan_to_num(np.abs(estimates / errors)[:, list(columns)])
        output, at = np.unravel_index(ratios.argmax(), ratios.shape)
        evidence = np.nan if own is None else own.evidence
        rows[name] = (status, evidence, estimates[output, columns[at]], layout.names[columns[at]], reason)
    table = pd.DataFrame(rows.values(), columns=["status", "evidence", "pooled_estimate", "column", "reason"])
    return table.set_axis(pd.Index(list(rows), name="term"))


def _pooled(design: Design) -> np.ndarray:
    """(2, outputs, columns): the pooled linear regression's estimates and errors, or NaN if it has none or is wide."""
    shape = (2, design.layout.outputs, len(design.layout.names))
    if shape[2] > NARROW + 1:
        return np.full(shape, np.nan)
    try:
        fit, basis = regress(design, "nonrobust"), design.basis
    except CausalStatsError:
        return np.full(shape, np.nan)
    errors = np.sqrt(basis.to_covariance(fit.covariance).diagonal())
    return np.reshape([basis.to_params(fit.coefficients), np.maximum(errors, 1e-300)], shape)
