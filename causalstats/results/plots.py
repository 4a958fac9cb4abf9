"""Drawing that several results share. matplotlib is imported only when something is drawn."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalstats.data import Layout
from causalstats.results import ratios

_UNNAMED = re.compile(r"(_(child|container|nolegend_)\d*)?")  # What matplotlib calls an artist without a label.


def axes(ax: Any = None, size: tuple[float, float] = (6.4, 4.0)) -> Any:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def text(label: Any) -> str:
    """A label that matplotlib will not read as mathematics."""
    return str(label).replace("$", r"\$")


def legend(ax: Any, **options: Any) -> None:
    """Draw a legend of all that has a label. matplotlib's own leaves out the names that start with an underscore."""
    drawn = [*ax.lines, *ax.collections, *ax.patches, *ax.containers]
    named = [artist for artist in drawn if not _UNNAMED.fullmatch(artist.get_label() or "")]
    entries = ax.legend(named, ["name"] * len(named), **{"frameon": False, **options}).get_texts()
    for entry, artist in zip(entries, named, strict=True):
        entry.set_text(artist.get_label())


def shown(layout: Layout, terms: Any = None) -> list[str]:
    """The coefficients to draw: those asked for, or else all but the intercept, whose size would hide the others."""
    names, built = layout.reported_names, range(len(layout.names))
    columns = layout.positions(terms, "terms")
    if terms is not None and layout.absorbed:
        asked = {terms} if np.isscalar(terms) else set(terms)
        columns += [at for at in range(len(built), len(names)) if asked & {names[at], layout.absorbed_term}]
    columns = columns or [at for at in built if at != layout.intercept or len(built) == 1]
    return [name for at, name in enumerate(layout.coefficient_names) if at % len(names) in columns]


def estimates(tidy: Mapping[Any, pd.DataFrame], names: Sequence[str], ax: Any = None, ratio: str = "") -> Any:
    """A forest plot of several tidy frames. An estimate without an interval is an open circle.

    A coefficient on a much smaller scale than the others is drawn per 10, 100, ... units, as its label says.
    If the name of a ``ratio`` is given, the coefficients are exponentiated, and drawn on a logarithmic axis.
    """
    ax = axes(ax, (6.4, min(1.4 + len(names) * (0.25 + 0.1 * len(tidy)), 14)))
    columns = ["estimate", "conf_low", "conf_high"]
    values = np.array([frame.set_index("term").reindex(names)[columns] for frame in tidy.values()], dtype=float)
    powers, crowded = _magnification(values), len(tidy) > 10
    for number, (label, own) in enumerate(zip(tidy, values, strict=True)):
        estimate, low, high = ratios.shown(own.T * 10.0**powers, ratio)
        height = np.arange(len(names)) + 0.7 * ((number + 0.5) / len(tidy) - 0.5)
        colour, size = ("0.65", 2) if crowded and number < len(tidy) - 1 else (f"C{0 if crowded else number}", 5)
        style = {"color": colour, "markersize": size}
        ax.hlines(height, low, high, color=colour, linewidth=size / 3)
        ax.plot(np.where(np.isnan(low), np.nan, estimate), height, "o", label=text(label) * (size == 5), **style)
        ax.plot(np.where(np.isnan(low), estimate, np.nan), height, "o", markerfacecolor="white", **style)
    ax.axvline(1 if ratio else 0, color="0.6", linewidth=0.8, zorder=0)
    if ratio:
        logarithmic(ax)
    units = [f"{10**power:,}" if power < 7 else f"1e{power}" for power in powers.tolist()]
    labels = [text(name) + f" (per {unit})" * (unit != "1") for name, unit in zip(names, units, strict=True)]
    ax.set_yticks(range(len(names)), labels)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=ratio.capitalize() or "Estimate")
    if len(tidy) > 1:
        legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def logarithmic(ax: Any) -> None:
    """A logarithmic horizontal axis with a few round numbers, written out."""
    from matplotlib import ticker

    ax.set_xscale("log")
    decades = np.ptp(np.log10(ax.get_xlim()))
    steps = (1, 2, 5) if decades < 3 else (1,)
    ax.xaxis.set_major_locator(
        ticker.MaxNLocator(6, steps=(1, 2, 5, 10)) if decades < 1 else ticker.LogLocator(subs=steps)
    )
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())


def _magnification(values: np.ndarray) -> np.ndarray:
    """For each term of ``values`` (frames, terms, 3), the power of ten by which it can grow and stay within the rest.

    Its intervals must stay within the widest too, so an effect that is merely near 0 keeps its scale.
    """
    values = np.where(np.isfinite(values), values, np.nan)
    reach, width = np.fmax.reduce(np.abs(values), axis=(0, 2)), np.fmax.reduce(values[..., 2] - values[..., 1])
    sizes = np.where([reach > 0, width > 0], [reach, width], np.nan)
    room = np.fmin.reduce(np.fmax.reduce(sizes, axis=1, initial=0)[:, None] / sizes)
    return np.log10(np.nan_to_num(room, nan=1.0)).astype(int)
