"""Reports: one HTML file with its pictures inside.

A result adds to its own report, and to its bootstrap's, by ``_report_sections`` and ``_report_plots``.
"""

import base64
import html
import io
import os
import platform
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import metadata
from typing import Any

import pandas as pd

from causalstats.data.terms import term_name
from causalstats.results import plots
from causalstats.results.summary import Table
from causalstats.storage import write_file
from causalstats.version import __version__

type Part = str | Table | pd.DataFrame
"""What a section is made of: paragraphs and tables."""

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


def of_fit(results: Any, path: str | os.PathLike[str], alpha: float, title: str | None) -> None:
    summary = results.summary(alpha)
    head, *tables = summary.tables
    sections = {
        "Model": [_formula(results.layout), head.as_html()],
        **_own_sections(results, alpha),
        f"Estimates with {100 - 100 * alpha:g}% intervals": [table.as_html() for table in tables],
        "What to know before relying on them": [_listing(summary.notes)],
        "Plots": _figures(results, {"fit": results.tidy(alpha)}),
        "Data": [_counts(results.samples)],
        "To reproduce": [_versions()],
    }
    write_file(path, _page(title or f"{results.estimator}: report for {results.layout.outcome}", sections))


def of_predictor(results: Any, path: str | os.PathLike[str], title: str | None) -> None:
    summary = results.summary()
    head, *tables = summary.tables
    sections = {
        "Model": [_formula(results.layout), head.as_html()],
        "Environments and terms": [table.as_html() for table in tables],
        "What to know before relying on it": [_listing(summary.notes)],
        "Plots": [_figure("Importance", results.plot_importance, (6.4, 1.2 + 0.28 * min(len(results.importance), 20)))],
        "Data": [_counts(results.samples)],
        "To reproduce": [_versions()],
    }
    write_file(path, _page(title or f"{results.estimator}: report for {results.layout.outcome}", sections))


def of_bootstrap(boot: Any, path: str | os.PathLike[str], alpha: float, title: str | None) -> None:
    results, summary, tidy = boot.results, boot.summary(alpha), boot.tidy(alpha)
    (head, *tables), (fit_head, *fit_tables) = summary.tables, results.summary(alpha).tables
    often = tidy.set_index("term")["selected"][plots.shown(boot.layout)].sort_values(ascending=False, kind="stable")
    panels = [
        _figure(f"Replicates of {name}", partial(boot.plot, name, alpha), (4.2, 2.8))
        for name in often.index[:_MOST_PANELS]
    ]
    sections = {
        "Model": [_formula(boot.layout), fit_head.as_html()],
        **_own_sections(results, alpha),
        f"Estimates with {100 - 100 * alpha:g}% bootstrap intervals": [table.as_html() for table in tables],
        "What to know before relying on them": [_listing(summary.notes)],
        "Plots": [*_figures(results, {"bootstrap": tidy, "fit": results.tidy(alpha)}), *panels],
        "The fit's own inference": [_html(part) for part in (*fit_tables, results.guarantee)],
        "Data": [_counts(boot.samples)],
        "To reproduce": [head.as_html(), _versions()],
    }
    write_file(path, _page(title or f"{boot.estimator}: bootstrap report for {boot.layout.outcome}", sections))


def _formula(layout: Any) -> str:
    terms = map(term_name, layout.encoder.terms) if layout.encoder else layout.terms
    return f"<p><code>{html.escape(layout.outcome + ' ~ ' + ' + '.join(terms))}</code></p>"


def _own_sections(results: Any, alpha: float) -> dict[str, list[str]]:
    return {heading: [_html(part) for part in parts] for heading, parts in results._report_sections(alpha).items()}


def _html(part: Part) -> str:
    if isinstance(part, str):
        return f"<p>{html.escape(part)}</p>"
    return (Table.from_frame(part) if isinstance(part, pd.DataFrame) else part).as_html()


def _listing(notes: Sequence[str]) -> str:
    return "\n".join(["<ul>", *(f"<li>{html.escape(note)}</li>" for note in notes), "</ul>"])


def _counts(samples: Any) -> str:
    rows = list(zip(map(str, samples.labels), samples.counts, samples.dropped, strict=True))
    return Table(rows, [samples.kind, "rows used", "rows dropped"]).as_html()


def _versions() -> str:
    versions = [("causalstats", __version__), ("Python", platform.python_version())]
    return Table([*versions, *((name, metadata.version(name)) for name in _PACKAGES)], ["package", "version"]).as_html()


def _page(title: str, sections: Mapping[str, Sequence[str]]) -> str:
    heading = html.escape(title)
    body = "".join(
        f"<h2>{html.escape(name)}</h2>\n<section>{chr(10).join(parts)}</section>\n" for name, parts in sections.items()
    )
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{heading}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{heading}</h1>\n{body}</body>\n</html>\n"
    )


def _figures(results: Any, tidy: Mapping[str, pd.DataFrame]) -> list[str]:
    names = plots.shown(results.layout)
    overview = partial(plots.estimates, tidy, names, ratio=results._ratio(None))
    figures = [_figure("Estimates and intervals", overview, (8, min(1.4 + 0.4 * len(names), 30)))]
    drawings = results._family_plots() | results._report_plots()
    return figures + [_figure(caption, draw, (8, 4.5)) for caption, draw in drawings.items()]


def _figure(caption: str, draw: Callable[..., Any], size: tuple[float, float]) -> str:
    from matplotlib.figure import Figure

    figure, picture = Figure(figsize=size, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(picture, format="png", dpi=130, metadata={"Software": None})
    source, label = base64.b64encode(picture.getvalue()).decode(), html.escape(caption)
    image = f'<img alt="{label}" width="{round(100 * size[0])}" src="data:image/png;base64,{source}">'
    return f"<figure>{image}<figcaption>{label}</figcaption></figure>"
