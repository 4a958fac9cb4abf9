"""The Python expressions inside a formula: what they refer to, and whether a file may run them."""

import ast
import re
from collections.abc import Collection
from functools import lru_cache

import numpy as np

from causalstats.exceptions import DataError

_LEARNING = frozenset({"bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize"})
_WHOLE_COLUMN = frozenset(
    {"mean", "average", "median", "std", "var", "min", "max", "sum", "ptp", "quantile", "percentile", "rank"}
    | {"qcut", "cumsum", "cumprod", "shift", "diff", "lag", "rolling", "groupby", "factorize"}
    | {"nanmean", "nanmedian", "nanstd", "nanmin", "nanmax", "ffill", "bfill", "interpolate", "pct_change", "ewm"}
)
_FOR_MISSING = frozenset({"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"})
_MODULES = frozenset({"np", "pd", "contr"})

_HARMLESS_NAMES = frozenset(
    {
        *_LEARNING,
        "C",
        "I",
        "log",
        "log2",
        "log10",
        "exp",
        "exp2",
        "exp10",
        "abs",
        "round",
        "int",
        "float",
        "bool",
        "str",
    }
    | {"Treatment", "Sum", "Poly", "Helmert", "Diff"}
    | {f"contr.{name}" for name in ("treatment", "sum", "poly", "helmert", "diff", "SAS")}
    | {f"np.{name}" for name, member in vars(np).items() if isinstance(member, np.ufunc)}
    | {f"np.{name}" for name in ("where", "clip", "round", "isin", "nan_to_num", "pi", "e", "inf", "nan")}
    | {"pd.cut", "pd.isna", "pd.notna"}
)
_HARMLESS_ATTRIBUTES = frozenset(
    {*_FOR_MISSING, "abs", "astype", "between", "clip", "isin", "map", "round", "str", "lower", "upper", "strip"}
    | {"dt", "year", "quarter", "month", "day", "days", "dayofweek", "dayofyear", "weekday", "hour"}
)
_HARMLESS_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Load, ast.List, ast.Tuple, ast.Dict, ast.keyword, ast.Call),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)

_QUOTED = re.compile(r"""`([^`]*)`|\bQ\((?:'([^']*)'|"([^"]*)")\)|'(?:\\.|[^'])*'|"(?:\\.|[^"])*\"""")
_ALIAS = "_column_"


class Expression:
    """One factor of a formula, such as ``np.log(dose)``, parsed but not run.

    Attributes
    ----------
    code : the text with an identifier in place of each quoted name
    outer_call : the call, if the whole of it is one
    variables : the names that are read as values, and so could be columns, by their identifiers in ``code``
    names, called : every name, and the plain names that are called
    required : the variables without which a row has no value; not ``x`` in ``x.fillna(0)`` or in ``x.shift()``
    reads_other_rows : whether it plainly depends on other rows without remembering them, as ``x - x.mean()`` does
    reads_index : whether it refers to the frame's index, as ``x.groupby(level="firm")`` does
    takes_labels : whether it only names a column, or makes a factor of it
    takes_codes : whether it reads the places of a column's levels, as ``x.cat.codes`` does
    takes_booleans : whether it uses them as truth values, and not as 0 and 1
    """

    def __init__(self, text: str) -> None:
        # formulaic's own aliases can be random, and would then not find what a transform learned under them.
        self.text, self.code = text, _QUOTED.sub(_alias, text)
        try:
            self._tree = ast.parse(self.code, mode="eval")
        except SyntaxError as error:
            raise DataError(f"{text!r} in the formula is not a valid expression.") from error
        self.outer_call = self._tree.body if isinstance(self._tree.body, ast.Call) else None
        nodes = list(ast.walk(self._tree))
        calls = {node: ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
        verbs = {name.rpartition(".")[2] for name in calls.values() if not name.startswith("contr.")}
        names = [node for node in nodes if isinstance(node, ast.Name)]
        code = {call.func for call in calls} | {
            node.value for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) in _MODULES
        }
        self.names = [_unalias(node.id) for node in names]
        self.variables = {node.id: _unalias(node.id) for node in names if node not in code}
        self.called = [call.func.id for call in calls if isinstance(call.func, ast.Name)]

        def inside(wanted: Collection[str]) -> set[ast.Name]:
            found = (call for call, name in calls.items() if name.rpartition(".")[2] in wanted)
            return {node for call in found for node in ast.walk(call) if isinstance(node, ast.Name)}

        filled, elsewhere = {node.id for node in inside(_FOR_MISSING)}, inside(_WHOLE_COLUMN - {"factorize"})
        needed = [node for node in names if node not in code and node not in elsewhere and node.id not in filled]
        self.required = [_unalias(node.id) for node in needed]
        words = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        self.reads_index = "index" in words or ("groupby" in verbs and "level=" in ast.unparse(self._tree))
        self.reads_other_rows = bool(verbs & _WHOLE_COLUMN) or self.reads_index
        self.takes_codes = bool(words & {"cat", "codes"})
        self.takes_labels = bool(re.fullmatch(r"\w+|[CI]\(\w+(,.*)?\)", self.code))
        logical = any(isinstance(node, ast.Invert | ast.BitAnd | ast.BitOr | ast.BitXor) for node in nodes)
        self.takes_booleans = self.takes_labels or logical or bool(verbs & {"where", "mask"})

    def is_harmless(self, values: Collection[str], vouched: Collection[str] = ()) -> bool:
        """Whether this is only arithmetic on ``values``, known transforms and functions that the user vouches for."""
        # formulaic pastes the text of a transform that learns between double quotes, and compiles that.
        if (vouched or not _LEARNING.isdisjoint(self.called)) and any(
            character in ast.unparse(self._tree) for character in '"\\'
        ):
            return False

        def allows(node: ast.AST) -> bool:
            if not isinstance(node, ast.Name | ast.Attribute):
                return isinstance(node, _HARMLESS_SYNTAX) and all(map(allows, ast.iter_child_nodes(node)))
            name = ast.unparse(node)
            if name in _HARMLESS_NAMES or name in vouched:
                return True
            if isinstance(node, ast.Attribute):
                return node.attr in _HARMLESS_ATTRIBUTES and allows(node.value)
            return name in self.variables and name not in _MODULES and self.variables[name] in values

        return allows(self._tree)


expression = lru_cache(maxsize=1024)(Expression)


def unaliased(code: str, template: str) -> str:
    """Part of an expression's ``code``, with each quoted name put back in a template."""
    return re.sub(_ALIAS + "[0-9a-f]*", lambda match: template.format(_unalias(match[0])), code)


def _alias(match: re.Match[str]) -> str:
    return match[0] if match.lastindex is None else _ALIAS + match[match.lastindex].encode().hex()


def _unalias(name: str) -> str:
    found = re.fullmatch(_ALIAS + "((?:[0-9a-f]{2})*)", name)
    return bytes.fromhex(found[1]).decode(errors="replace") if found else name
