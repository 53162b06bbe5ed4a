"""Arithmetic on a config's fields. It is parsed into a tree, and never run as code."""

import ast
import functools
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from gemmwise.types.checks import nearest, shown
from gemmwise.types.errors import InputError

FIELD = "constraints.shared_memory"
MAX_LENGTH = 200
CONFIG_VARIABLES = ("tile_m", "tile_n", "tile_k", "stages", "warps", "split_k")
VARIABLES = (*CONFIG_VARIABLES, "a_bytes", "b_bytes", "d_bytes")

_FUNCTIONS = ("min", "max")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
_GRAMMAR = "use numbers, fields, + - * / //, brackets, min(a, b) and max(a, b)"


def read_formula(given: object) -> str:
    if not isinstance(given, str) or len(given) > MAX_LENGTH:
        raise InputError(
            FIELD,
            f"got {shown(given)}; give a formula of up to {MAX_LENGTH} characters, such as "
            "'stages * (tile_m + tile_n) * tile_k * 2', or else max_shared_memory_bytes",
        )
    text = " ".join(given.lower().split())
    _tree(text)
    return text


def evaluate(text: str, names: Mapping[str, Any], number: Callable[[float], Any]) -> Any:
    """`names` holds the variables, `min` and `max`; `number` makes a constant like them."""

    def value(node: Any) -> Any:
        if isinstance(node, ast.BinOp):
            return _OPERATORS[type(node.op)](value(node.left), value(node.right))
        if isinstance(node, ast.Call):
            return value(node.func)(*map(value, node.args))
        return names[node.id] if isinstance(node, ast.Name) else number(node.value)

    return value(_tree(text))


@functools.lru_cache(maxsize=256)
def _tree(text: str) -> ast.expr:
    for word in re.findall(r"[a-z_][a-z0-9_]*", text):
        if word not in VARIABLES + _FUNCTIONS:
            hint = nearest(word, VARIABLES, 1)[0]
            raise InputError(FIELD, f"has no variable {shown(word)}; did you mean {hint}?")
    try:
        is_plain = re.fullmatch(r"[a-z0-9_ .,()*/+-]+", text) and not re.search(r"\d\.?[a-z]", text)
        tree = ast.parse(text, mode="eval").body if is_plain else None
    except SyntaxError:
        tree = None
    if tree is None or not _is_arithmetic(tree):
        raise InputError(FIELD, f"{shown(text)} is no formula; {_GRAMMAR}")
    return tree


def _is_arithmetic(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, sign, right):
            return type(sign) in _OPERATORS and _is_arithmetic(left) and _is_arithmetic(right)
        case ast.Call(ast.Name(name), [first, second], []):
            return name in _FUNCTIONS and _is_arithmetic(first) and _is_arithmetic(second)
        case ast.Name(name):
            return name in VARIABLES
        case ast.Constant(int() | float()):
            return True
    return False
