"""One training run: the solver, its checkpoints, and the verdict on how it ended."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from autograd import value_and_grad

from causalstats.data import Rows
from causalstats.learners.held_out import Environments, subsample
from causalstats.networks.objectives import WeightedPenalty, objective
from causalstats.networks.problem import TrainingProblem, pooled
from causalstats.predictors import Parameters
from causalstats.progress import tick
from causalstats.solvers.locks import LOCK
from causalstats.solvers.quasi_newton import ValueAndGradient, lbfgs
from causalstats.solvers.stochastic import adam

_FULL_BATCH_WORK = 100_000_000  # Rows times parameters, past which a full-batch step is too slow.
_BATCH_SIZE = 256
_STOCHASTIC_STEPS = 3000
_MONITORED_ROWS = 10_000
_SLACK = 0.003  # Among checkpoints that the held-out rows cannot tell apart, the later one has the lower objective.
_STILL_FALLING = 0.05  # The share of all progress that the second half of a converged run may make.


@dataclass(frozen=True)
class Patience:
    """A full-batch run ends when ``wait`` steps have not lowered the watched value by the share ``tolerance``."""

    steps: int = 1000
    wait: int = 50
    tolerance: float = 1e-3


@dataclass(frozen=True, eq=False)
class Run:
    """The parameters at the chosen ``step``. ``status`` is "converged", "not converged" or "diverged".

    ``records`` holds the validation score, the parameters and the step wherever that score reached a new low.
    """

    params: Parameters
    step: int
    status: str
    history: list[dict[str, float]]
    records: Sequence[tuple[float, Parameters, int]] = ()

    def earliest(self, good_enough: float) -> Run:
        """The same run, stopped at the first checkpoint with such a validation score."""
        stops = (
            replace(self, params=params, step=step) for score, params, step in self.records if score <= good_enough
        )
        return next(stops, self)


def train(
    problem: TrainingProblem,
    start: Parameters,
    penalty: WeightedPenalty | None = None,
    patience: Patience | None = None,
) -> Run:
    """Minimise the objective from ``start``, and keep the checkpoint with the best watched value.

    That value is the validation criterion if there is one, and else the objective on the held-out rows. With neither,
    or without ``stops_early``, the last checkpoint is kept. ``patience`` asks for full-batch steps.
    """
    options, size = problem.options, None if patience else batch_size(problem)
    patience = patience or Patience(options.steps or (_STOCHASTIC_STEPS if size else Patience.steps))
    unpack, point = _unpacker(start), _pack(start.values())
    function = _function(problem, penalty, unpack, size)
    iterates = adam(function, point, patience.steps, options.learning_rate) if size else lbfgs(function, point)
    held_out = subsample(problem.held_out, _MONITORED_ROWS)
    watch = _watcher(problem, penalty, held_out) if problem.stops_early else None
    validated = problem.stops_early and problem.validation is not None
    tolerance = patience.tolerance if watch else 1e-6
    slack = 0.0 if validated else _SLACK

    history, watched, records = [], {}, []
    best, lowest, mark, marked_at = (start, 0), np.inf, np.inf, 0
    with np.errstate(all="ignore"):  # An overflow shortens the step, or is reported as divergence.
        for step, point, value in _checkpoints(iterates, patience.steps, bool(size), problem):
            params = unpack(point)
            history.append({"step": step, "objective": value, **_measure(problem, params, held_out)})
            watched[step] = current = watch(params) if watch else value
            if not np.isfinite(value):
                return Run(*best, "diverged", history)
            if step and (not watch or current < lowest + slack * abs(current)):
                best, lowest = (params, step), min(lowest, current)
                records += [(current, *best)] if validated else []
            if step and current < mark - tolerance * abs(current) - 1e-7:
                mark, marked_at = current, step
            if not size and step - marked_at >= patience.wait:
                break
    return Run(*best, _status(watched, history, patience.steps, bool(size and not watch)), history, records)


def batch_size(problem: TrainingProblem) -> int | None:
    """The rows in a mini-batch, or None for full-batch steps."""
    options = problem.options
    work = sum(map(len, problem.training)) * sum(array.size for array in problem.start.values())
    return options.batch_size or (_BATCH_SIZE if options.dropout or work > _FULL_BATCH_WORK else None)


def weight_decay(problem: TrainingProblem) -> float:
    """By default, a prior variance that falls with the number of inputs, so that wide problems are held tighter."""
    default = max(0.4, problem.training[0].exog.shape[1] / 15) / sum(map(len, problem.training))
    return default if problem.options.weight_decay is None else problem.options.weight_decay


def _pack(arrays: Any) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])


def _unpacker(like: Parameters) -> Callable[[np.ndarray], Parameters]:
    ends = np.cumsum([array.size for array in like.values()])
    places = [(name, slice(end - like[name].size, end), like[name].shape) for name, end in zip(like, ends, strict=True)]
    return lambda point: {name: point[place].reshape(shape) for name, place, shape in places}


def _function(
    problem: TrainingProblem, penalty: WeightedPenalty | None, unpack: Callable, size: int | None
) -> ValueAndGradient:
    """The objective with weight decay, as the solvers want it: on one flat vector."""
    options, names = problem.options, list(problem.start)
    environments = problem.training if penalty else [Rows.stack(problem.training)]
    strength = weight_decay(problem)
    decay = _pack(np.full_like(array, strength * (array.ndim > 1)) for array in problem.start.values())
    # The product of two batches' terms can be negative, and then has no root.
    copies = 2 if penalty and not penalty.root else 1
    rng = np.random.default_rng([options.seed, 1])

    def on_batches(arrays: Any, batches: list[Environments]) -> Any:
        return objective(problem, penalty, {name: arrays[at] for at, name in enumerate(names)}, batches)

    def function(point: np.ndarray) -> tuple[float, np.ndarray]:
        batches = [environments]
        if size:
            batches = [[_draw(rows, size, options.dropout, rng) for rows in environments] for _ in range(copies)]
        with LOCK:
            value, gradient = value_and_grad(on_batches)(list(unpack(point).values()), batches)
        pull = decay * point
        return float(value) + float(pull @ point), _pack(gradient).astype(point.dtype, copy=False) + 2 * pull

    return function


def _draw(rows: Rows, size: int, dropout: float, rng: np.random.Generator) -> Rows:
    batch = rows.take(rng.integers(len(rows), size=size))
    if not dropout:
        return batch
    cut = round(256 * dropout)  # Random bytes cost a quarter of what random floats do.
    kept = rng.integers(256, size=batch.exog.shape, dtype=np.uint8) >= cut
    return replace(batch, exog=batch.exog * kept * (256 / (256 - cut)))


def _watcher(
    problem: TrainingProblem, penalty: WeightedPenalty | None, held_out: Environments
) -> Callable[[Parameters], float] | None:
    if problem.validation is not None:
        known = held_out or subsample(problem.training, _MONITORED_ROWS)
        constant = problem.constant_risk(known)

        def validation_score(params: Parameters) -> float:
            # An untrained network can score well by chance, as when it always names the commonest validation class.
            trained = pooled(problem.risks(params, known), known) < constant
            return problem.validation_score(params)[0] if trained else np.inf

        return validation_score
    if not held_out:
        return None
    batch = held_out if penalty else [Rows.stack(held_out)]

    def held_out_objective(params: Parameters) -> float:
        with LOCK:
            return float(objective(problem, penalty, params, [batch]))

    return held_out_objective


def _checkpoints(
    iterates: Iterator[tuple[np.ndarray, float]], steps: int, noisy: bool, problem: TrainingProblem
) -> Iterator[tuple[int, np.ndarray, float]]:
    """Some steps and always the last. A noisy value is averaged over the steps since the checkpoint before."""
    every = max(steps // 25, 1) if noisy else 10
    # A few full-batch steps already overfit a small sample, and may be what a validation environment prefers.
    early = () if noisy else (2, 5) if problem.validation is None else range(30)
    values = []
    for step, (point, value) in enumerate(iterates):
        tick()
        values.append(value)
        last = step == steps or not np.isfinite(value)
        if last or step % every == 0 or step in early:
            yield step, point, float(np.mean(values)) if noisy else value
            values = []
        if last:
            return
    if values:
        yield step, point, value


def _measure(problem: TrainingProblem, params: Parameters, held_out: Environments) -> dict[str, float]:
    measures = {}
    if held_out:
        risks = problem.risks(params, held_out)
        measures = {"held_out_risk": pooled(risks, held_out), "worst_held_out_risk": risks.max()}
    if problem.validation is not None:
        measures["validation_risk"] = problem.risks(params, [problem.validation])[0]
    return measures


def _status(watched: dict[int, float], history: list[dict[str, float]], steps: int, noisy: bool) -> str:
    """A run that used all its steps has converged only if its second half added little."""
    if steps not in watched:
        return "converged"
    if history[-1]["objective"] > 2 * abs(history[0]["objective"]) and not min(watched.values()) < watched[0]:
        return "diverged"
    first, second = (
        [value for step, value in watched.items() if (step > steps / 2) == late and np.isfinite(value)]
        for late in (False, True)
    )
    if not first or not second:
        return "not converged"
    lowest = min(*first, float(np.mean(second)) if noisy else min(second))
    scale = max(first[0] - lowest, min(abs(lowest), 0.2))
    return "converged" if min(first) - lowest <= _STILL_FALLING * scale else "not converged"
