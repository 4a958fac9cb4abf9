"""The pictures that only a combined fit has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.results import plots

_MOST_LABELS = 30


def weight_matrix(weights: np.ndarray, names: Sequence[str], ax: Any) -> Any:
    ax = plots.axes(ax, (6.4, 5.2))
    reach = max(np.abs(weights).max(), 1.0)
    image = ax.imshow(weights, cmap="RdBu", vmin=-reach, vmax=reach)
    ticks = range(0, len(names), -(-len(names) // _MOST_LABELS))
    labels, size = [plots.text(names[at]) for at in ticks], "x-small" if len(ticks) > 12 else "medium"
    ax.set_xticks(ticks, labels, rotation=90, fontsize=size)
    ax.set_yticks(ticks, labels, fontsize=size)
    ax.set(xlabel="Experiment's estimate", ylabel="Combined estimate")
    ax.figure.colorbar(image, ax=ax, label="Weight, for estimates in standard errors")
    return ax


def penalty_path(path: pd.DataFrame, penalty: float, ax: Any) -> Any:
    ax, held_out = plots.axes(ax), path["std_error"].notna().all()
    ax.plot(path.index, path["loss"], color="C0")
    if held_out:
        low, high = path["loss"] - path["std_error"], path["loss"] + path["std_error"]
        ax.fill_between(path.index, low, high, color="C0", alpha=0.2, linewidth=0, label="one standard error")
    ax.axvline(penalty, color="black", linestyle="--", linewidth=1, label=f"chosen: {penalty:.3g}")
    ax.set(xscale="log", xlabel="Penalty", ylabel="Cross-validated loss" if held_out else "Mallows' Cp")
    ax.legend(frameon=False, fontsize="small")
    return ax
