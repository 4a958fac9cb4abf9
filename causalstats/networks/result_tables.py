"""The tables of a network's result. ``unit`` turns a relative risk into one in the outcome's units."""

import numpy as np
import pandas as pd

from causalstats.networks.options import TrainingOptions
from causalstats.networks.tuning import Choice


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
