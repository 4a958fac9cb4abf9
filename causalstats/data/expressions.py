"""What the Python expressions inside a formula refer to, and whether they are safe to run."""

import ast
from collections.abc import Collection
from functools import lru_cache

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from causalstats.exceptions import DataError

LEARNING = frozenset({"bs", "cc", "cr", "cs", "center", "poly", "scale", "standardize"})
"""Transforms that learn something from the training rows and remember it."""

_WHOLE_COLUMN = frozenset(
    {"mean", "average", "median", "std", "var", "min", "max", "sum", "ptp", "quantile", "percentile", "rank"}
    | {"zscore", "qcut", "cumsum", "cumprod", "shift", "diff", "lag", "rolling", "groupby", "factorize"}
    | {"nanmean", "nanmedian", "nanstd", "nanmin", "nanmax"}
)
_HARMLESS_CALLS = frozenset(
    {*LEARNING, "C", "I", "Q", "log", "log2", "log10", "exp", "exp2", "exp10", "abs"}
    | {"Treatment", "Sum", "Poly", "Helmert", "Diff"}
    | {f"contr.{name}" for name in ("treatment", "sum", "poly", "helmert", "diff", "SAS")}
    | {f"np.{name}" for name, member in vars(np).items() if isinstance(member, np.ufunc)}
    | {"np.where", "np.clip", "np.round", "np.isin", "np.pi", "np.e"}
)
_HARMLESS_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.List, ast.Tuple, ast.keyword),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)


class Expression:
    """One factor of a formula, such as ``np.log(dose)``, parsed but not run."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._aliases: dict[str, str] = {}
        try:
            self._tree = ast.parse(sanitize_variable_names(text, {}, self._aliases), mode="eval")
        except SyntaxError as error:
            raise DataError(f"{text!r} in the formula is not a valid expression.") from error
        self._nodes = list(ast.walk(self._tree))
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]

    @property
    def variables(self) -> list[str]:
        """Every name that is read as a value, so that it could be a column."""
        called = {id(call.func) for call in self._calls}
        names = [node.id for node in self._nodes if isinstance(node, ast.Name) and id(node) not in called]
        quoted = [call.args[0] for call in self._calls if _callee(call) == "Q" and call.args]
        return [self._aliases.get(name, name) for name in names] + [
            str(node.value) for node in quoted if isinstance(node, ast.Constant)
        ]

    @property
    def foreign_names(self) -> list[str]:
        """The names, of columns or of the caller's objects, that formulaic does not define."""
        names = [self._aliases.get(node.id, node.id) for node in self._nodes if isinstance(node, ast.Name)]
        return [name for name in names if name not in TRANSFORMS]

    @property
    def learns(self) -> bool:
        return any(_callee(call) in LEARNING for call in self._calls)

    @property
    def reads_other_rows(self) -> bool:
        """Whether a row's value depends on the other rows in a way that is not remembered, as in ``x - x.mean()``."""
        calls = [call for call in self._calls if not _callee(call).startswith("contr.")]
        return any(_callee(call).rpartition(".")[2] in _WHOLE_COLUMN or _cuts_by_range(call) for call in calls)

    @property
    def learning_inputs(self) -> list[str]:
        """The expressions that are fed to learning transforms, innermost first."""
        inputs = [call.args[0] for call in reversed(self._calls) if _callee(call) in LEARNING and call.args]
        return [self._unparse(node) for node in inputs]

    def is_harmless(self, vouched: Collection[str]) -> bool:
        """Whether this is only arithmetic, known transforms and calls of the functions that the user vouches for."""
        # formulaic pastes a call's text between double quotes and compiles that.
        if any(character in ast.unparse(self._tree) for character in '"\\'):
            return False
        for node in self._nodes:
            if isinstance(node, ast.Call | ast.Attribute):
                name = _callee(node) if isinstance(node, ast.Call) else ast.unparse(node)
                if name not in _HARMLESS_CALLS and name not in vouched:
                    return False
            elif not isinstance(node, _HARMLESS_SYNTAX) or (isinstance(node, ast.Name) and node.id.startswith("__")):
                return False
        return True

    def _unparse(self, node: ast.expr) -> str:
        copy = ast.parse(ast.unparse(node), mode="eval")
        for part in ast.walk(copy):
            if isinstance(part, ast.Name) and part.id in self._aliases:
                part.id = f"`{self._aliases[part.id]}`"
        return ast.unparse(copy)


expression = lru_cache(maxsize=1024)(Expression)


def _callee(call: ast.Call) -> str:
    return ast.unparse(call.func)


def _cuts_by_range(call: ast.Call) -> bool:
    arguments = [*call.args[1:2], *(keyword.value for keyword in call.keywords if keyword.arg == "bins")]
    return _callee(call).endswith(".cut") and any(isinstance(node, ast.Constant) for node in arguments)
