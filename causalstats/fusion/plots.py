"""The pictures that only a combined fit has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.exceptions import OptionError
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


def penalty_paths(paths: Sequence[pd.DataFrame], penalties: Sequence[float], labels: Sequence[Any], ax: Any) -> Any:
    ax, held_out = plots.axes(ax), paths[0]["std_error"].notna().all()
    for number, (path, penalty, label) in enumerate(zip(paths, penalties, labels, strict=False)):
        colour, whose = f"C{number}", f" for {plots.text(label)}" * (len(paths) > 1)
        ax.plot(path.index, path["loss"], color=colour)
        if held_out:
            low, high = path["loss"] - path["std_error"], path["loss"] + path["std_error"]
            ax.fill_between(
                path.index, low, high, color=colour, alpha=0.2, lw=0, label="one standard error" * (not number)
            )
        ax.axvline(penalty, color=colour, linestyle="--", linewidth=1, label=f"chosen{whose}: {penalty:.3g}")
    ax.set(xscale="log", xlabel="Penalty", ylabel="Cross-validated loss" if held_out else "Mallows' Cp")
    plots.legend(ax, fontsize="small")
    return ax


def balance(table: pd.DataFrame, ax: Any) -> Any:
    """The standardised differences, with the overlap in a panel beside them. Only the least balanced columns fit."""
    if table.empty:
        raise OptionError("The model has no covariate beside the treatment, so there is no balance to draw.")
    worst = table["smd"].abs().groupby(table["column"], sort=False).max().fillna(-1.0)
    names, sources = (
        worst.sort_values(ascending=False, kind="stable").index[:_MOST_LABELS],
        table.groupby("source", sort=False),
    )
    ax = plots.axes(ax, (7.2, 1.8 + 0.3 * len(names)))
    panels = (ax.get_subplotspec() or ax.figure.add_gridspec()[0]).subgridspec(1, 2, width_ratios=(5, 2))
    ax.set_subplotspec(panels[0])
    overlap = ax.figure.add_subplot(panels[1], sharey=ax)
    for number, (label, own) in enumerate(sources):
        own, step = own.set_index("column").reindex(names), 0.6 / len(sources)
        height = np.arange(len(names)) + step * (number + 0.5) - 0.3
        ax.plot(own["smd"], height, "o", color=f"C{number}", markersize=5, label=plots.text(label))
        overlap.barh(height, 100 * own["outside"], min(step, 0.4), color=f"C{number}")
    ax.axvspan(-0.1, 0.1, color="0.9", zorder=0)
    ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(names)), [plots.text(name) for name in names])
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel="Standardised mean difference, source less experiment")
    overlap.set(xlim=(0, max(overlap.get_xlim()[1], 10)), xlabel="Rows outside the\nexperiment's range, %")
    overlap.tick_params(labelleft=False)
    plots.legend(ax, fontsize="small", loc="lower left", bbox_to_anchor=(0, 1), ncols=4)
    return ax


def ratios(tidy: dict[str, pd.DataFrame], names: list[str], scale: str, ax: Any) -> Any:
    """A forest plot on a logarithmic axis, with its line at 1."""
    columns = ["estimate", "conf_low", "conf_high"]
    ax = plots.axes(ax, (6.4, min(1.4 + 0.45 * len(names), 14)))
    for number, (label, frame) in enumerate(tidy.items()):
        estimate, low, high = frame.set_index("term").loc[names, columns].to_numpy().T
        height = np.arange(len(names)) + 0.7 * ((number + 0.5) / len(tidy) - 0.5)
        ax.errorbar(estimate, height, xerr=[estimate - low, high - estimate], fmt="o", markersize=5, label=label)
    ax.axvline(1, color="0.6", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(names)), [plots.text(name) for name in names])
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=scale.replace("_", " ").capitalize())
    plots.logarithmic(ax)
    plots.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
