"""The bootstrap report: one HTML file with its pictures inside."""

import base64
import html
import io
import os
import platform
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from causalstats.data.encoder import term_name
from causalstats.results import plots
from causalstats.results.summary import Table
from causalstats.version import __version__

_MOST_PANELS = 12
_PACKAGES = ("numpy", "scipy", "pandas", "statsmodels", "formulaic", "autograd", "cvxpy", "joblib")
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 54rem; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5dae1; }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums; }
caption { text-align: left; font-weight: 600; white-space: nowrap; }
th, td { padding: 0.2rem 0.7rem; text-align: right; border-bottom: 1px solid #e6e9ee; }
th:first-child { text-align: left; }
section { overflow-x: auto; }
li { margin: 0.4rem 0; }
figure { display: inline-block; margin: 0.5rem 0; }
figcaption { color: #556; font-size: 0.9rem; }
img { max-width: 100%; }
"""


def write(boot: Any, path: str | os.PathLike[str], alpha: float, title: str | None) -> None:
    results, layout, samples = boot.results, boot.layout, boot.samples
    terms = map(term_name, layout.encoder.terms) if layout.encoder else layout.terms
    counts = [[str(label), used, dropped] for label, used, dropped in
              zip(samples.labels, samples.counts, samples.dropped, strict=True)]  # fmt: skip
    head, table = boot.summary(alpha).tables
    fit = results.summary(alpha).tables
    notes = [*results.notes, *boot._notes("default"), *boot._data_notes()]
    versions = [("causalstats", __version__), ("Python", platform.python_version())]
    versions += [(name, metadata.version(name)) for name in _PACKAGES]
    sections = {
        "Model": [f"<p><code>{html.escape(layout.outcome + ' ~ ' + ' + '.join(terms))}</code></p>", fit[0].as_html()],
        f"Estimates with {100 - 100 * alpha:g}% bootstrap intervals": [table.as_html()],
        "What to know before relying on them": ["<ul>", *(f"<li>{html.escape(note)}</li>" for note in notes), "</ul>"],
        "Plots": _figures(boot, alpha),
        "The fit's own inference": [*(own.as_html() for own in fit[1:]), f"<p>{html.escape(results.guarantee)}</p>"],
        "Data": [Table(counts, [samples.kind, "rows used", "rows dropped"]).as_html()],
        "To reproduce": [head.as_html(), Table(versions, ["package", "version"]).as_html()],
    }
    heading = html.escape(title or f"{boot.estimator}: bootstrap report for {layout.outcome}")
    body = "".join(f"<h2>{name}</h2>\n<section>{chr(10).join(parts)}</section>\n" for name, parts in sections.items())
    page = (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{heading}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{heading}</h1>\n{body}</body>\n</html>\n"
    )
    Path(path).expanduser().write_text(page, encoding="utf-8")


def _figures(boot: Any, alpha: float) -> list[str]:
    names = plots.shown(boot.layout)
    tidy = {"bootstrap": boot.tidy(alpha), "fit": boot.results.tidy(alpha)}
    overview = partial(plots.estimates, tidy, names)
    figures = [_figure("Estimates and intervals", overview, (8, min(1.4 + 0.4 * len(names), 30)))]
    figures += [_figure(caption, draw, (8, 4.5)) for caption, draw in boot.results._report_plots().items()]
    often = boot.tidy(alpha).set_index("term")["selected"][names].sort_values(ascending=False, kind="stable")
    for name in often.index[:_MOST_PANELS]:
        figures.append(_figure(f"Replicates of {name}", partial(boot.plot, name, alpha), (4.2, 2.8)))
    return figures


def _figure(caption: str, draw: Callable[..., Any], size: tuple[float, float]) -> str:
    from matplotlib.figure import Figure

    figure, picture = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(picture, format="png", dpi=130, metadata={"Software": None})
    source, label = base64.b64encode(picture.getvalue()).decode(), html.escape(caption)
    image = f'<img alt="{label}" width="{round(100 * size[0])}" src="data:image/png;base64,{source}">'
    return f"<figure>{image}<figcaption>{label}</figcaption></figure>"
