"""statsmodels' Summary and SimpleTable, rendered so that users' text stays text in every format."""

import csv
import html
import io
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary, table

WIDTH = 78
_NUMBER = re.compile(r"[+-]?(\d[\d,]*\.?\d*([eE][+-]?\d+)?|inf)\**")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}", "\n": " ", "\r": " ", "`": r"\textasciigrave{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def cell(value: Any) -> str:
    """A value as a table shows it. A number keeps at least three digits, whatever its unit."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{int(value)}"
    if not isinstance(value, Real):
        return str(value)
    size = abs(float(value))
    if size == 0:
        return "0"
    if size >= 1e7 or size < 1e-4:
        return f"{value:.3e}"
    return f"{value:.1f}" if size >= 1000 else f"{value:.4f}" if size >= 0.01 else f"{value:.6f}"


def pvalue_cell(value: float) -> str:
    return f"{value:.3f}"


def interval_headers(alpha: float) -> list[str]:
    return [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]


class Table(table.SimpleTable):
    """Rows of cells, whose first column holds labels."""

    def __init__(self, rows: Sequence[Sequence[Any]], headers: Sequence[str] = (), title: str = "") -> None:
        self._body = [[cell(value) for value in row] for row in rows]
        self._headers = [str(header) for header in headers]
        super().__init__(self._lines, title=title)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, title: str = "") -> Table:
        """A frame, with its index as the labels."""
        rows = [[str(label), *values] for label, *values in frame.itertuples()]
        return cls(rows, ["", *frame.columns], title)

    @classmethod
    def of_facts(cls, facts: Sequence[tuple[str, Any]], title: str) -> Table:
        """Labelled values in two columns."""
        cells = [[f"{label}:", value] for label, value in facts] + [["", ""]]
        half = len(cells) // 2
        return cls([cells[at] + cells[at + half] for at in range(half)], title=title)

    @property
    def _lines(self) -> list[list[str]]:
        return [self._headers, *self._body] if self._headers else self._body

    def _is_label(self, column: int) -> bool:
        return column == 0 or (column == 2 and not self._headers)

    @property
    def _widths(self) -> list[int]:
        return [max(map(_width, column)) + (2 if at else 0) for at, column in enumerate(zip(*self._lines, strict=True))]

    @property
    def width(self) -> int:
        return max(sum(self._widths), WIDTH)

    def as_text(self, width: int = 0, **_: Any) -> str:
        widths, total = self._widths, max(self.width, width)
        numeric = [at for at in range(len(widths)) if not self._is_label(at)]
        for step in range(total - sum(widths) if numeric else 0):
            widths[numeric[step % len(numeric)]] += 1

        def padded(at: int, text: str) -> str:
            room = " " * (widths[at] - _width(text))
            return (room[:2] + text + room[2:] if at else text + room) if self._is_label(at) else room + text

        lines = ["".join(padded(at, text) for at, text in enumerate(line)).rstrip() for line in self._lines]
        if self._headers:
            lines.insert(1, "-" * total)
        title = [self.title.center(total).rstrip()] if self.title else []
        return "\n".join([*title, "=" * total, *lines, "=" * total])

    def as_html(self, **_: Any) -> str:
        lines = ['<table class="simpletable tex2jax_ignore mathjax_ignore">']
        lines += [f"<caption>{html.escape(self.title)}</caption>"] if self.title else []
        for number, line in enumerate(self._lines):
            tags = ["th" if self._is_label(at) or (self._headers and not number) else "td" for at in range(len(line))]
            cells = (f"<{tag}>{html.escape(text)}</{tag}>" for tag, text in zip(tags, line, strict=True))
            lines.append(f"<tr>{''.join(cells)}</tr>")
        return "\n".join([*lines, "</table>"])

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        width = len(self._lines[0])
        lines = [" & ".join(text.translate(_LATEX) for text in line) + r" \\" for line in self._lines]
        if self._headers:
            lines.insert(1, r"\midrule")
        alignment = "".join("l" if self._is_label(at) else "r" for at in range(width))
        title = [rf"\multicolumn{{{width}}}{{c}}{{{self.title.translate(_LATEX)}}} \\"] if self.title else []
        body = [rf"\begin{{tabular}}{{{alignment}}}", *title, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"]
        return "\n".join([r"\begin{center}", *body, r"\end{center}"] if center else body)

    def as_csv(self, **_: Any) -> str:
        return _csv(([[self.title]] if self.title else []) + self._lines)


class Summary(summary.Summary):
    """Tables, then numbered notes. The LaTeX needs the booktabs package."""

    def __init__(self, tables: Sequence[Table], notes: Sequence[str] = ()) -> None:
        super().__init__()
        self.tables, self.notes = list(tables), list(notes)
        numbered = [f"[{number}] {' '.join(note.splitlines())}" for number, note in enumerate(notes, 1)]
        self.extra_txt = "\n".join(["Notes:", *numbered]) if notes else None

    @property
    def _numbered(self) -> list[str]:
        return self.extra_txt.split("\n") if self.extra_txt else []

    def __repr__(self) -> str:
        return self.as_text()

    def as_text(self) -> str:
        width = max(own.width for own in self.tables)
        lines: list[str] = []
        for own in self.tables:
            lines = ([*lines, ""] if lines and own.title else lines[:-1]) + own.as_text(width).split("\n")
        notes = [
            textwrap.fill(note, width, subsequent_indent="    ", break_on_hyphens=False, break_long_words=False)
            for note in self._numbered
        ]
        return "\n".join([*lines, "", *notes] if notes else lines)

    def as_html(self) -> str:
        notes = [f'<p class="tex2jax_ignore mathjax_ignore">{html.escape(note)}</p>' for note in self._numbered]
        return "\n".join([*(own.as_html() for own in self.tables), *notes])

    def as_latex(self) -> str:
        notes = [rf"\noindent {note.translate(_LATEX)}" for note in self._numbered]
        return "\n\n".join([*(own.as_latex_tabular() for own in self.tables), *notes])

    def as_csv(self) -> str:
        return "\n".join([*(own.as_csv() for own in self.tables), _csv([[note] for note in self._numbered])])


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _csv(lines: Sequence[Sequence[str]]) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [
            f"'{text}" if text.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(text) else text
            for text in line
        ]
        for line in lines
    )
    return buffer.getvalue()
