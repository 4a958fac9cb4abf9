"""Drawing that several results share. matplotlib is imported only when something is drawn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Layout


def axes(ax: Any = None, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def text(label: Any) -> str:
    """A label that matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")


def shown(layout: Layout, terms: Any = None) -> list[str]:
    """The coefficients to draw: those asked for, or else all but the intercept, whose size would hide the others."""
    width = len(layout.names)
    columns = layout.positions(terms, "terms") or [at for at in range(width) if at != layout.intercept or width == 1]
    return [name for at, name in enumerate(layout.coefficient_names) if at % width in columns]


def estimates(tidy: Mapping[Any, pd.DataFrame], names: Sequence[str], ax: Any = None) -> Any:
    """A forest plot of several tidy frames. An estimate without an interval is an open circle."""
    ax = axes(ax, (6.4, min(1.4 + len(names) * (0.25 + 0.1 * len(tidy)), 14)))
    crowded = len(tidy) > 10
    for number, (label, frame) in enumerate(tidy.items()):
        frame = frame.set_index("term").reindex(names)
        height = np.arange(len(names)) + 0.7 * ((number + 0.5) / len(tidy) - 0.5)
        colour, size = ("0.65", 2) if crowded and number < len(tidy) - 1 else (f"C{0 if crowded else number}", 5)
        bare = frame["conf_low"].isna().to_numpy()
        ax.hlines(height, frame["conf_low"], frame["conf_high"], color=colour, linewidth=size / 3)
        legend = text(label) if size == 5 else None
        ax.plot(frame["estimate"].mask(bare), height, "o", color=colour, markersize=size, label=legend)
        ax.plot(frame["estimate"].where(bare), height, "o", color=colour, markersize=size, markerfacecolor="white")
    ax.axvline(0, color="0.6", linewidth=0.8, zorder=0)
    ax.set_yticks(range(len(names)), [text(name) for name in names])
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel="Estimate")
    if len(tidy) > 1:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
