"""The entry point: from a design and a predictor to a result."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd import grad
from scipy import special
from tqdm.auto import tqdm

from causalstats.data import Design, Layout, Rows
from causalstats.exceptions import DataError, IdentificationWarning, OptionError, listed
from causalstats.likelihoods import maximise
from causalstats.networks import result_tables
from causalstats.networks.estimators import NetworkEstimator
from causalstats.networks.options import TrainingOptions
from causalstats.networks.preparation import Environments, Scaling, read_validation, split, subsample
from causalstats.networks.problem import TrainingProblem, forward, with_offset
from causalstats.networks.results import NetworkResults, fingerprint
from causalstats.networks.tuning import Choice, tune
from causalstats.networks.validation_tuning import as_trained
from causalstats.predictors import MLP, Parameters, Predictor
from causalstats.solvers.locks import LOCK

_POOR_TRANSFER = 1.25
_MOST_COMPARED = 20  # Inputs up to which the environments' moments are compared.
_CLEAR_VIOLATION = 0.2


def fit_network(
    design: Design,
    predictor: Predictor,
    estimator: NetworkEstimator,
    exogenous: Sequence[int] = (),
    **given: Any,
) -> NetworkResults:
    """Train and tune ``predictor``.

    ``exogenous`` holds positions in the design's layout, and the keywords are the fields of ``TrainingOptions``.
    """
    options, layout, likelihood = estimator.options(given), design.layout, design.likelihood
    if options.criterion != "risk" and not layout.classes:
        raise OptionError(f"criterion={options.criterion!r} needs a binomial or multinomial outcome; use 'risk'.")
    if likelihood.nuisance_names:
        raise OptionError(
            f"A predictor cannot be trained with {listed(likelihood.nuisance_names)} of this family unknown."
        )
    scaling = Scaling.of(design)
    with tqdm(desc=estimator.name, unit=" steps", delay=2, leave=False, disable=not options.progress) as bar:
        problem = _problem(design, predictor, scaling, exogenous, options, bar)
        choice = tune(as_trained(problem), estimator, _term_numbers(layout, scaling), len(layout.classes))
    chosen, alike = choice.chosen, _alike_note(problem, estimator)
    risk_unit = scaling.outcome_scale ** (2 if likelihood.least_squares else 1)
    params, unit = chosen.fit.params, problem.baseline * risk_unit
    if not np.array_equal(chosen.used, scaling.used):
        problem = problem.with_inputs(lambda inputs: inputs * chosen.used)
    trained = as_trained(problem)
    names = np.array(layout.names, dtype=object)[scaling.positions]
    scaling = replace(scaling, used=chosen.used)
    results = NetworkResults(
        estimator=estimator.name,
        layout=layout,
        samples=design.samples,
        notes=(*alike, *_notes(choice, estimator, trained)),
        parameters={name: array.copy() for name, array in params.items()},
        scaling=scaling,
        architecture=predictor if type(predictor) is MLP else type(predictor).__name__,
        predictor=predictor,
        fingerprint=fingerprint(predictor, params, len(names)),
        penalty=chosen.penalty,
        converged=choice.converged,
        reason=choice.reason,
        candidates=result_tables.candidates(choice, names, trained.baseline * risk_unit, options),
        history=result_tables.history(choice, trained.baseline * risk_unit),
        performance=result_tables.performance(problem, params, design, unit),
        importance=result_tables.importance(problem, params, layout, scaling, unit),
        invariance_test=chosen.test,
        seed=options.seed,
    )
    return replace(results, fitted=results._mean(design.rows.exog, design.offset))


def _problem(
    design: Design,
    predictor: Predictor,
    scaling: Scaling,
    exogenous: Sequence[int],
    options: TrainingOptions,
    bar: Any,
) -> TrainingProblem:
    layout, likelihood = design.layout, design.likelihood
    splitting, starting = np.random.default_rng(options.seed).spawn(2)
    start = _initialize(predictor, len(scaling.positions), layout.outputs, starting)
    dtype = next(iter(start.values())).dtype
    training, held_out = split(design, scaling, options.holdout, dtype, splitting)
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
        bar=bar,
    )


def _initialize(predictor: Predictor, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
    if isinstance(predictor, type) or not isinstance(predictor, Predictor):
        raise OptionError(
            f"predictor={predictor!r} must be an instance such as MLP(), with the methods "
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


def _term_numbers(layout: Layout, scaling: Scaling) -> np.ndarray:
    """For each input, the number of its term, or -1 if it is constant."""
    numbers = np.empty(len(layout.names), dtype=int)
    for number, columns in enumerate(layout.terms.values()):
        numbers[list(columns)] = number
    return np.where(scaling.used, numbers[scaling.positions], -1)


def _notes(choice: Choice, estimator: NetworkEstimator, problem: TrainingProblem) -> list[str]:
    """What should make the reader doubt the fit. The gravest are also warnings."""
    chosen, notes = choice.chosen, []
    if not choice.converged:
        notes.append("Training did not converge: the fit was still improving at its last step. Raise steps=.")
        warnings.warn(notes[-1], RuntimeWarning, stacklevel=5)
    if problem.held_out and not _beats_constant(problem, chosen.fit.params, len(choice.candidates)):
        notes.append("The held-out rows do not show that this fit predicts better than a constant.")
        warnings.warn(notes[-1], IdentificationWarning, stacklevel=5)
    doubts = []
    if chosen.rejected:
        doubts.append(f"the held-out rows reject invariance (p = {chosen.test.pvalue:.2g})")
    elif chosen.violation > _CLEAR_VIOLATION:
        doubts.append("the training and held-out rows together reject invariance")
    if chosen.transfer > _POOR_TRANSFER:
        doubts.append(f"its risk is {chosen.transfer:.1f} times as high in environments left out of training")
    if chosen.caveat:
        doubts.append(chosen.caveat)
    if doubts:
        notes.append(f"The predictor may do worse in a new environment: {', and '.join(doubts)}.")
        tuned = estimator.penalty and problem.validation is None and not problem.options.weights
        if tuned and (chosen.violation or chosen.caveat or chosen.transfer > _POOR_TRANSFER):
            warnings.warn(notes[-1], IdentificationWarning, stacklevel=5)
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


def _alike_note(problem: TrainingProblem, estimator: NetworkEstimator) -> list[str]:
    """Warn if default CoCo had nothing to go on."""
    tuned = estimator.searches and problem.validation is None and not problem.options.weights
    if not tuned or problem.training[0].exog.shape[1] > _MOST_COMPARED or not _alike(subsample(problem.training, 5000)):
        return []
    note = (
        "The environments are too alike to tell causes from spurious inputs: the means, variances and covariances of "
        "the inputs and the outcome do not differ between them. The kept inputs need not be causes."
    )
    warnings.warn(note, IdentificationWarning, stacklevel=5)
    return [note]


def _alike(environments: Environments) -> bool:
    """An analysis of variance of each column and each product of two, with Bonferroni's correction."""
    values = np.vstack([np.column_stack([rows.exog, rows.endog]) for rows in environments]).astype(float)
    values = np.column_stack([np.ones(len(values)), values - values.mean(axis=0)])
    left, right = np.triu_indices(values.shape[1])
    products = values[:, left] * values[:, right]
    products -= products.mean(axis=0)
    sizes = np.array([len(rows) for rows in environments])
    sums = np.add.reduceat(products, np.cumsum(sizes) - sizes)
    statistics = (1 / sizes) @ sums**2 / (products.var(axis=0) + 1e-12)
    return bool(special.chdtrc(len(sizes) - 1, statistics.max()) * len(statistics) > 0.01)


def _beats_constant(problem: TrainingProblem, params: Parameters, tries: int) -> bool:
    """By a test that allows for the number of tries, since the best of many fits to noise has some gain."""
    rows = Rows.stack(subsample(problem.held_out, 20_000))
    outputs = problem.constant_outputs(rows), problem.outputs(params, rows)
    gains = np.subtract(*(problem.likelihood.loss(eta, rows.endog) for eta in outputs)) * rows.weights_at()
    return bool(gains.mean() > -special.ndtri(0.025 / tries) * gains.std() / np.sqrt(len(rows)))


def _span_environments(environments: Environments) -> bool:
    clusters = [np.unique(rows.clusters) for rows in environments if rows.clusters is not None]
    return len(np.unique(np.concatenate(clusters))) < sum(map(len, clusters))
