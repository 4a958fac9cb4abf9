"""The entry point: from a design and a predictor to a result."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from scipy import special

from causalstats.data import Design, Rows
from causalstats.exceptions import DataError, IdentificationWarning, OptionError
from causalstats.learners import Screen, Train
from causalstats.learners.held_out import Environments, importance, performance, split, subsample
from causalstats.learners.scikit import refuse_nuisance
from causalstats.likelihoods import maximise
from causalstats.networks import result_tables
from causalstats.networks.estimators import NetworkEstimator
from causalstats.networks.options import TrainingOptions
from causalstats.networks.preparation import Scaling, read_validation
from causalstats.networks.problem import TrainingProblem, forward, with_offset
from causalstats.networks.results import NetworkResults, fingerprint
from causalstats.networks.training import Patience, train
from causalstats.networks.tuning import Choice, tune
from causalstats.networks.validation_tuning import as_trained
from causalstats.predictors import MLP, Parameters, Predictor
from causalstats.progress import long_call
from causalstats.solvers.locks import LOCK

_QUICK, _QUICK_ROWS = Patience(steps=150, wait=20, tolerance=0.02), 5000


def fit_network(
    design: Design,
    predictor: Predictor,
    estimator: NetworkEstimator,
    exogenous: Sequence[int] = (),
    screen: Screen | None = None,
    **given: Any,
) -> NetworkResults:
    """Train and tune ``predictor``.

    ``exogenous`` holds positions in the design's layout, and the keywords are the fields of ``TrainingOptions``.
    """
    options, layout, likelihood = estimator.options(given), design.layout, design.likelihood
    if options.criterion != "risk" and not layout.classes:
        raise OptionError(f"criterion={options.criterion!r} needs a binomial or multinomial outcome; use 'risk'.")
    refuse_nuisance(layout)
    scaling = Scaling.of(design)
    risk_unit = scaling.outcome_scale ** (2 if likelihood.least_squares else 1)
    terms = {name: np.flatnonzero(np.isin(scaling.positions, own)) for name, own in layout.terms.items()}
    terms = {name: inputs for name, inputs in terms.items() if inputs.size}
    with long_call(estimator.name, show=options.progress):
        problem = _problem(design, predictor, scaling, exogenous, options)
        searches = options.search and not options.sets_penalty and len(problem.training) > 1
        screening = screen(_quick_training(problem, scaling), options.seed) if screen and searches else None
        kept = scaling.used & screening.kept[scaling.positions] if screening else None
        choice = tune(as_trained(problem), estimator, scaling.used, kept, terms)
        chosen, params = choice.chosen, choice.chosen.fit.params
        if not np.array_equal(chosen.used, scaling.used):
            problem = problem.with_inputs(lambda inputs: inputs * chosen.used)
        outputs, trained = partial(problem.outputs, params), as_trained(problem)
        rises, clear = importance(
            likelihood, outputs, problem.held_out or problem.training, terms, chosen.used, options.seed, risk_unit
        )
    if kept is None or chosen.penalty or (chosen.used & ~kept).any():
        screening = None
    if cautions := [screening.caution] if screening and screening.caution else []:
        warnings.warn(cautions[0], IdentificationWarning, stacklevel=5)
    names = np.array(layout.names, dtype=object)[scaling.positions]
    return NetworkResults(
        estimator=estimator.name,
        layout=layout,
        samples=design.samples,
        notes=(*cautions, *_notes(choice, estimator, trained)),
        table=screening.table(clear) if screening else None,
        parameters={name: array.copy() for name, array in params.items()},
        scaling=replace(scaling, used=chosen.used),
        architecture=predictor if type(predictor) is MLP else type(predictor).__name__,
        predictor=predictor,
        fingerprint=fingerprint(predictor, params, len(names)),
        penalty=chosen.penalty,
        converged=choice.converged,
        reason=choice.reason,
        candidates=result_tables.candidates(choice, names, trained.baseline * risk_unit, options),
        history=result_tables.history(choice, trained.baseline * risk_unit),
        performance=performance(design, outputs, problem.training, problem.held_out, risk_unit),
        importance=rises,
        invariance_test=chosen.test,
        seed=options.seed,
    )._with_fitted(design)


def _quick_training(problem: TrainingProblem, scaling: Scaling) -> Train:
    """Short runs on a few thousand rows, which are enough for the rule."""
    dtype = problem.training[0].exog.dtype

    def trained(rows: Rows, columns: np.ndarray) -> Any:
        own = replace(scaling, used=scaling.used & columns[scaling.positions])
        rows = own.rows(rows.take(slice(_QUICK_ROWS)), dtype)
        watched, rest = (rows.take(part) for part in (slice(len(rows) // 5 + 1), slice(len(rows) // 5 + 1, None)))
        quick = replace(problem, training=[rest], held_out=[watched], validation=None)
        params = train(quick, quick.start, patience=_QUICK).params
        return lambda new: own.mean(problem.likelihood, quick.outputs(params, own.rows(new, dtype)))

    return trained


def _problem(
    design: Design,
    predictor: Predictor,
    scaling: Scaling,
    exogenous: Sequence[int],
    options: TrainingOptions,
) -> TrainingProblem:
    layout, likelihood = design.layout, design.likelihood
    splitting, starting = np.random.default_rng(options.seed).spawn(2)
    start = _initialize(predictor, len(scaling.positions), layout.outputs, starting)
    dtype = next(iter(start.values())).dtype
    training, held_out = split(design.rows.expanded(), options.holdout, splitting, partial(scaling.rows, dtype=dtype))
    _check_predictor(predictor, start, training[0].exog[:7], layout.outputs)
    outcomes = Rows.stack([replace(rows, exog=rows.exog[:, :0]) for rows in training])
    if np.ptp(outcomes.endog) == 0:
        raise DataError(f"{layout.outcome!r} is constant in the rows left for training; a network needs more rows.")
    constant = likelihood.start(outcomes.endog, outcomes.weights_at().astype(float))
    if outcomes.offset is not None:
        endog, weights, offset = np.array([outcomes.endog, outcomes.weights_at(), outcomes.offset], dtype=float)
        constant = maximise(likelihood, np.ones((len(endog), 1)), endog, weights, offset).coefficients[:, 0]
    losses = likelihood.loss(with_offset(np.tile(constant, (len(outcomes), 1)), outcomes), outcomes.endog)
    if losses.min() < -1e-4:
        raise OptionError("A predictor needs a family whose loss is never negative, as half the deviance is.")
    validation = None if options.validation is None else read_validation(options.validation, layout)
    return TrainingProblem(
        predictor=predictor,
        likelihood=likelihood,
        start=start,
        training=training,
        held_out=held_out,
        validation=None if validation is None else scaling.rows(validation, dtype),
        constant=constant,
        baseline=float(np.average(losses, weights=outcomes.weights_at())),
        exogenous=np.isin(scaling.positions, list(exogenous)),
        options=options,
    )


def _initialize(predictor: Predictor, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
    if isinstance(predictor, type) or not isinstance(predictor, Predictor):
        raise OptionError(
            f"predictor={predictor!r} must be an instance: of a scikit-learn model, of MLP, or of a class with "
            "initialize(n_inputs, n_outputs, rng) and __call__(params, inputs)."
        )
    start = predictor.initialize(inputs, outputs, rng)
    if not isinstance(start, dict) or not start:
        raise OptionError("The predictor's initialize() must return a dict of named arrays.")
    single = all(np.asarray(array).dtype == np.float32 for array in start.values())
    return {name: np.array(array, dtype=np.float32 if single else float) for name, array in start.items()}


def _check_predictor(predictor: Predictor, start: Parameters, inputs: np.ndarray, outputs: int) -> None:
    shape = forward(predictor, start, inputs).shape
    if shape != (len(inputs), outputs):
        raise OptionError(f"The predictor returned the shape {shape}; it must return {(len(inputs), outputs)} here.")
    try:
        with LOCK:
            grad(lambda params: anp.sum(predictor({name: params[name] for name in start}, inputs)))(start)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        raise OptionError(
            f"autograd cannot differentiate the predictor ({error}). Write it in autograd.numpy, and do not assign "
            "into arrays."
        ) from error


def _notes(choice: Choice, estimator: NetworkEstimator, problem: TrainingProblem) -> list[str]:
    """What should make the reader doubt the fit. The gravest are also warnings."""
    chosen, notes = choice.chosen, []
    if not choice.converged:
        notes.append("Training did not converge: the fit was still improving at its last step. Raise steps=.")
        warnings.warn(notes[-1], RuntimeWarning, stacklevel=6)
    # Pruning, too, chose among the inputs by the held-out rows.
    tries = len(choice.candidates) * (len(chosen.used) if chosen.stage == "refit" else 1)
    if problem.held_out and not _beats_constant(problem, chosen.fit.params, tries):
        notes.append("The held-out rows do not show that this fit predicts better than a constant.")
        warnings.warn(notes[-1], IdentificationWarning, stacklevel=6)
    if chosen.rejected:
        notes.append(
            "The predictor may do worse in a new environment: the held-out rows reject invariance "
            f"(p = {chosen.test.pvalue:.2g})."
        )
        # The rule allows environments to differ in their level and their effects, and a penalty does not.
        tuned = estimator.penalty and problem.validation is None and not problem.options.weights
        if tuned and chosen.violation and chosen.stage != "refit":
            warnings.warn(notes[-1], IdentificationWarning, stacklevel=6)
    if problem.options.criterion == "balanced_accuracy":
        notes.append(
            "All classes were given the same weight in training, so the probabilities are those for equally common "
            "classes. The candidates' risks and the history use those weights."
        )
    if chosen.test.reason:
        notes.append(f"The invariance test is not available: {chosen.test.reason}.")
    if problem.held_out:
        units = "rows" if problem.held_out[0].clusters is None else "clusters"
        notes.append(
            f"{problem.options.holdout:.0%} of each environment's {units} were held out from training. They also "
            "guided tuning, so their risk and the test are slightly optimistic."
        )
        if units == "clusters" and _span_environments(problem.held_out):
            notes.append(
                "Some clusters span several environments. The invariance test treats their parts as independent, "
                "which is conservative if a cluster's errors agree between environments."
            )
    else:
        notes.append("No rows were held out, so importance is measured on the training rows.")
    return notes


def _beats_constant(problem: TrainingProblem, params: Parameters, tries: int) -> bool:
    """By a test that allows for the number of tries, since the best of many fits to noise has some gain."""
    rows = Rows.stack(subsample(problem.held_out, 20_000))
    outputs = problem.constant_outputs(rows), problem.outputs(params, rows)
    gains = np.subtract(*(problem.likelihood.loss(eta, rows.endog) for eta in outputs)) * rows.weights_at()
    return bool(gains.mean() > -special.ndtri(0.025 / tries) * gains.std() / np.sqrt(len(rows)))


def _span_environments(environments: Environments) -> bool:
    clusters = [np.unique(rows.clusters) for rows in environments if rows.clusters is not None]
    return len(np.unique(np.concatenate(clusters))) < sum(map(len, clusters))
