"""The tables of a network's result. ``unit`` turns a relative risk into one in the outcome's units."""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalstats.data import Design, Layout, Rows
from causalstats.networks.options import TrainingOptions
from causalstats.networks.preparation import Scaling, subsample
from causalstats.networks.problem import TrainingProblem
from causalstats.networks.tuning import Choice
from causalstats.predictors import Parameters

_SHUFFLED_CELLS = 500_000  # Rows times terms, which bounds the time spent on importance.


def candidates(choice: Choice, names: np.ndarray, unit: float, options: TrainingOptions) -> pd.DataFrame:
    """One row for each network that was trained."""
    records = []
    for own in choice.candidates:
        record = {
            "stage": own.stage,
            "inputs": "all" if own.used.all() or own.stage in ("ERM", "penalised") else ", ".join(names[own.used]),
            "penalty": own.penalty,
            "step": own.fit.step,
            "risk": own.risk * unit,
            "transfer": own.transfer,
            "pvalue": own.test.pvalue,
            "score": own.score,
        }
        if options.validation is not None:
            record["weight_decay"] = own.decay
            record[f"validation_{options.criterion}"] = own.validation * (unit if options.criterion == "risk" else -1)
        records.append(record | {"status": own.status, "chosen": own is choice.chosen})
    return pd.DataFrame(records)


def history(choice: Choice, unit: float) -> pd.DataFrame:
    """The checkpoints of the runs behind the result, with the steps counted on from one run to the next."""
    runs, done = [], 0
    for own in choice.stages:
        run = pd.DataFrame(own.fit.history)
        run = run if own is choice.chosen else run[run["step"] <= own.fit.step]
        steps = run.pop("step")
        labels = pd.DataFrame(
            {"stage": own.stage, "step": steps + done, "chosen": (steps == own.fit.step) & (own is choice.chosen)}
        )
        runs.append(labels.join(run * unit))
        done += steps.max()
    return pd.concat(runs, ignore_index=True)


def performance(problem: TrainingProblem, params: Parameters, design: Design, unit: float) -> pd.DataFrame:
    """Risk and accuracy in each environment, on its training rows and on its held-out rows."""

    def measures(rows: Rows, prefix: str) -> dict[str, float]:
        eta = problem.outputs(params, rows)
        found = {"rows": len(rows), "risk": float(problem.risk(eta, rows)) * unit}
        found |= {"accuracy": problem.accuracy(eta, rows)} if design.layout.classes else {}
        return {prefix + name: value for name, value in found.items()}

    records = {rows.sample[0]: measures(rows, "training_") for rows in problem.training}
    for rows in problem.held_out:
        records[rows.sample[0]] |= measures(rows, "held_out_")
    present = sorted(records)
    labels = pd.Index([design.samples.labels[number] for number in present], tupleize_cols=False, name="environment")
    return pd.DataFrame([records[number] for number in present], index=labels)


def importance(
    problem: TrainingProblem, params: Parameters, layout: Layout, scaling: Scaling, unit: float
) -> pd.Series:
    """For each term, the rise in held-out risk when its columns are shuffled among the rows."""
    terms = {name: np.flatnonzero(np.isin(scaling.positions, columns)) for name, columns in layout.terms.items()}
    terms = {name: inputs for name, inputs in terms.items() if inputs.size}
    most = int(np.clip(_SHUFFLED_CELLS // len(terms), 500, 10_000))
    rows = Rows.stack(subsample(problem.held_out or problem.training, most))
    shuffled = replace(rows, exog=rows.exog.copy())
    order = np.random.default_rng([problem.options.seed, 2]).permutation(len(rows))
    before, rises = problem.risks(params, [shuffled])[0], {}
    for name, inputs in terms.items():
        shuffled.exog[:, inputs] = rows.exog[:, inputs][order]
        rises[name] = (problem.risks(params, [shuffled])[0] - before) * unit
        shuffled.exog[:, inputs] = rows.exog[:, inputs]
    return pd.Series(rises, name="importance")
