"""What a coefficient's name says about its column, whichever library spelt it."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Levels = Mapping[str, Sequence[str]]
Column = frozenset[tuple[str, str | None]]
"""A product of factors: (variable, level) for an indicator, and (text, None) for any other. The intercept is empty."""

INTERCEPTS = ("Intercept", "const", "(Intercept)")
_POLYNOMIAL = {".Linear": ".L", ".Quadratic": ".Q", ".Cubic": ".C"}
_SPLINE = re.compile(r"((?:bs|cr|cc)\(.*\))\[(\d+)\]")
_INDICATORS = [
    re.compile(pattern) for pattern in (r"(.+?)\[T\.(.*)\]", r"(.+?\))\[(.*)\]", r"([^(]+?)\[(.*)\]", r"(.+?)::(.*)")
]
_OTHER_CONTRAST = re.compile(r"(C\(.*?\))\[([DHS]\.|\.(?=[LQC]\])|\^)(.*)\]")
_LEARNING = re.compile(r"\b(?:center|scale|standardize|poly|bs|cr|cc|cs|te)\(")


def respelt(names: Sequence[str], levels: Levels) -> tuple[str, ...]:
    """patsy's names as ours: it counts a spline's columns from 0, and names polynomials and differences otherwise."""
    products = [_factors(name) for name in names]
    splines = (_SPLINE.fullmatch(factor) for product in products for factor in product)
    from_zero = {found[1] for found in splines if found and found[2] == "0"}

    def spelling(factor: str) -> str:
        if (found := _SPLINE.fullmatch(factor)) and found[1] in from_zero:
            return f"{found[1]}[{int(found[2]) + 1}]"
        if found := re.fullmatch(r"(C\(.*\))(\.Linear|\.Quadratic|\.Cubic|\^\d+)", factor):
            return f"{found[1]}[{_POLYNOMIAL.get(found[2], found[2])}]"
        if (found := re.fullmatch(r"(C\(.*\))\[D\.(.*)\]", factor)) and (own := levels.get(variable(found[1]))):
            return f"{found[1]}[D.{own[own.index(level(found[2])) + 1]}]"
        return factor

    return tuple(":".join(map(spelling, product)) for product in products)


def column(name: str, levels: Levels) -> Column:
    """The column that a name stands for. A multinomial model's class, as in "x [b]", counts as one more factor."""
    found = re.fullmatch(r"(.*) \[([^\[\]]*)\]", name)
    stem, classes = (found[1], [(f"[{level(found[2])}]", None)]) if found else (name, [])
    return frozenset([*classes, *(_meaning(factor, levels) for factor in _factors(stem) if stem not in INTERCEPTS)])


def indicator(name: str, value: str, levels: Sequence[str]) -> tuple[str, str | None]:
    """An indicator of True, or of 1 against 0, is the variable itself."""
    return name, None if value == "True" or (value == "1" and set(levels) == {"0", "1"}) else value


def variable(text: str) -> str:
    """A factor's text without ``C``, ``Q`` or backticks around it."""
    if not re.search("[(`]", text):
        return text
    try:
        node = ast.parse(text.strip(), mode="eval").body
    except SyntaxError, ValueError:
        quoted = re.fullmatch(r"(?:C\()?`([^`]*)`(?:[,)].*)?", text)
        return quoted[1] if quoted else text
    while isinstance(node, ast.Call) and ast.unparse(node.func) in ("C", "Q", "i") and node.args:
        node = node.args[0]
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return node.value
    return ast.unparse(node)


def level(label: Any) -> str:
    """A label as text, in which 1.0 is 1."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(label))


def levels_by_variable(factors: Iterable[tuple[str, Any]]) -> dict[str, tuple[str, ...]]:
    return {variable(text): tuple(map(level, labels)) for text, labels in factors if labels is not None}


def contrasted(name: str) -> list[str]:
    """The variables that a name codes by contrasts other than indicators, which depend on all of their levels."""
    return [variable(found[1]) for factor in _factors(name) if (found := _OTHER_CONTRAST.fullmatch(factor))]


def learns(name: str) -> bool:
    """Whether a name has a transform whose centre, scale or knots come from the rows."""
    fixed = "lower_bound" in name and "upper_bound" in name and not re.search(r"\bdf\s*=", name)
    return bool(_LEARNING.search(name)) and not fixed


def _factors(name: str) -> list[str]:
    """Split at the single colons that are outside all brackets."""
    factors = [""]
    for piece in re.split(r"(?<!:):(?!:)", name):
        is_open = sum(map(factors[-1].count, "([")) > sum(map(factors[-1].count, ")]"))
        factors[-1:] = [f"{factors[-1]}:{piece}"] if is_open else [factors[-1], piece]
    return factors[1:]


def _meaning(factor: str, levels: Levels) -> tuple[str, str | None]:
    if found := _OTHER_CONTRAST.fullmatch(factor):
        return f"{variable(found[1])}[{found[2]}{level(found[3])}]", None
    if found := _SPLINE.fullmatch(factor):
        return f"{variable(found[1])}[{found[2]}]", None
    if not (found := next(filter(None, (pattern.fullmatch(factor) for pattern in _INDICATORS)), None)):
        return variable(factor), None
    return indicator(name := variable(found[1]), level(found[2]), levels.get(name, ()))
