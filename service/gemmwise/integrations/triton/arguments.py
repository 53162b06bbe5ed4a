"""The GEMM that a launch computes, read from the kernel's arguments."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from gemmwise.errors import InputError
from gemmwise.formats.triton_knobs import only_match
from gemmwise.layout import Layout
from gemmwise.problem import AXES, Problem

# All patterns are matched in lower case and without underscores.
_SIZES = {axis: f"(size|dim)?{axis}|{axis}(size|dim)" for axis in "mnk"} | {
    "batch": "b|(n|num)?batch(es|size|count)?"
}
# In order of preference. Beside x and w, a tensor b is the bias.
_STEMS = {
    "a": ("a|lhs|mat1", "x|inp|input|act"),
    "b": ("w|weights?|rhs|mat2", "b", "y"),
    "d": ("o|out|output|result", "d", "c", "z", "y"),
}
_TENSOR = "(p|ptr|desc|mat)?({})(tma)?(desc)?(ptr|pointer)?"
_STRIDE = "s(tride)?({0}){1}|({0})stride{1}|({0}){1}stride"
FIELDS = (*_SIZES, *_STEMS)

_LETTERS = {
    "float16": "H", "fp16": "H", "bfloat16": "T", "bf16": "T", "float32": "S", "fp32": "S",
    "float64": "D", "fp64": "D", "int8": "B", "int32": "I",
    "float8_e4m3fn": "Q", "fp8e4nv": "Q", "float8_e5m2": "R", "fp8e5": "R",
}  # fmt: skip


class UnpricedError(InputError):
    """A launch that the model cannot price, though the pruner was set up well."""


class Operand(NamedTuple):
    """What matters of a tensor or a tensor descriptor."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_descriptor: bool


def described(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as plain values. torch.compile traces this function."""
    plain: dict[str, Any] = {}
    for name, value in arguments.items():
        if isinstance(value, (int, str)):
            plain[name] = value
        elif hasattr(value, "stride"):
            plain[name] = Operand(str(value.dtype), (*value.shape,), (*value.stride(),), False)
        elif hasattr(value, "block_shape"):
            plain[name] = Operand(str(value.base.dtype), (*value.shape,), (*value.strides,), True)
        elif hasattr(value, "is_floating_point"):
            # `warmup` takes torch's dtypes in place of tensors.
            plain[name] = Operand(str(value), (), (), False)
        elif hasattr(value, "__index__"):
            plain[name] = value.__index__()
    return plain


class Arguments:
    """`names` holds the user's spellings of our `FIELDS`."""

    def __init__(self, plain: Mapping[str, Any], names: Mapping[str, str]) -> None:
        self._plain, self._names = plain, names
        self._tensors = {k: v for k, v in plain.items() if isinstance(v, Operand)}
        self._integers = {k: v for k, v in plain.items() if type(v) is int}
        for field in FIELDS:
            kind, among = ("tensor", self._tensors) if field in _STEMS else ("size", self._integers)
            if field in names and names[field] not in among:
                raise InputError(
                    f"names.{field}",
                    f"the kernel has no {kind} {names[field]}; it has {', '.join(among) or 'none'}",
                )
        self._roles: dict[str, str] = {}

    def kernel(self) -> str:
        """Which of our kernels this one resembles."""
        if not any(tensor.is_descriptor for tensor in self._tensors.values()):
            return "tiled"
        counts_sms = any(name.lower() in ("num_sms", "num_sm") for name in self._integers)
        return "persistent" if counts_sms else "tma"

    def problem(self, given: Mapping[str, Any]) -> Problem:
        """Only what `given` lacks is looked for."""
        fields = dict(given)
        for axis in ("n", "m", "k", "batch"):
            if axis not in fields:
                fields[axis] = self._size(axis, fields)
        if "precision" not in fields:
            fields["precision"] = self._precision()
        if "layout" not in fields:
            fields = self._layout(fields) | fields
        fields.setdefault("bias", bool(self._tensor_named("bias", "bias")))
        try:
            return Problem.from_dict(fields)
        except InputError as error:
            is_misspelt = error.field == "problem"
            raise (InputError if is_misspelt else UnpricedError)(*error.args) from None

    def _tensor_named(self, field: str, stem: str) -> str:
        taken = {*self._roles.values(), *self._names.values()}
        free = [name for name in self._tensors if name not in taken]
        return only_match(field, _TENSOR.format(stem), free)

    def _name(self, role: str) -> str:
        if role not in self._roles:
            stems = _STEMS[role]
            if role == "b" and only_match("a", _TENSOR.format("a"), [self._name("a")]):
                stems = ("b", *stems)
            elif role == "d" and "b" not in self._roles and self._tensor_named("d", "y"):
                self._name("b")  # It has the first claim to y.
            matches = (self._tensor_named(role, stem) for stem in stems)
            if not (name := self._names.get(role) or next(filter(None, matches), "")):
                raise InputError(
                    "names",
                    f"none of the tensors ({', '.join(self._tensors) or 'none'}) is known to be "
                    f"{role.upper()} of D = A @ B; say which, as in names={{{role!r}: 'my_ptr'}}, "
                    "or give m, n, k, precision and layout in `problem`",
                )
            self._roles[role] = name
        return self._roles[role]

    def _operand(self, role: str) -> Operand:
        return self._tensors[self._name(role)]

    def _size(self, axis: str, known: Mapping[str, Any]) -> int:
        if name := self._names.get(axis) or only_match(axis, _SIZES[axis], self._integers):
            return int(self._integers[name])
        if axis == "batch" and {"precision", "layout"} <= known.keys():
            return 1
        a, b, d = (self._operand(role).shape for role in "abd")
        if axis == "batch":
            return _batch(b, d, known["m"])
        if min(len(a), len(b), len(d)) >= 2:
            n = d[-1]
            m = d[-2] if len(b) > 2 else math.prod(d[:-1])
            k = b[-2] if b[-1] == n else b[-1]
            if n in b[-2:] and k in a[-2:]:
                return {"m": m, "n": n, "k": k}[axis]
        raise InputError(
            "names",
            f"neither an argument nor the tensors' shapes give {axis}; name its argument, as in "
            f"names={{{axis!r}: 'my_size'}}, or give it in `problem`",
        )

    def _precision(self) -> str:
        dtypes = [self._operand(role).dtype.removeprefix("torch.") for role in "abd"]
        if unknown := [dtype for dtype in dtypes if dtype not in _LETTERS]:
            raise UnpricedError(
                "precision", f"the model has no {unknown[0]}; give the nearest one in `problem`"
            )
        a, b, d = (_LETTERS[dtype] for dtype in dtypes)
        # The model lacks fp8 weights and 8-bit outputs, so their nearest relatives stand in.
        b = "B" if a in "HT" and b in "QR" else b
        d = (a if a in "HT" else "T") if d in "BQR" else d
        compute = {"D": "D", "B": "I", "S": "F" if self._allows_tf32() else "S"}.get(a, "S")
        return a + b + d + compute + d

    def _allows_tf32(self) -> bool:
        """`tl.dot` does, unless it is told otherwise."""
        settings = {name.lower(): value for name, value in self._plain.items()}
        return bool(settings.get("allow_tf32", True)) and "ieee" not in settings.values()

    def _layout(self, sizes: Mapping[str, Any]) -> dict[str, Any]:
        """Unlike `order_of`, it heeds a vector's idle stride, since Triton compiles for it."""
        orders, fields = [], {}
        for role, axes in AXES.items():
            rows, columns = (sizes[axis] for axis in axes)
            row_step, column_step = self._steps(role, rows, columns)
            if column_step == 1 and (row_step >= columns or rows == 1):
                is_row_major, ld = True, max(row_step, columns)
            elif row_step == 1 and (column_step >= rows or columns == 1):
                is_row_major, ld = False, max(column_step, rows)
            else:
                raise UnpricedError(
                    "layout", f"neither the rows nor the columns of {self._name(role)} are dense"
                )
            orders.append(is_row_major)
            fields[f"ld{role}"] = ld
        return fields | {"layout": str(Layout(*orders))}

    def _steps(self, role: str, rows: int, columns: int) -> tuple[int, int]:
        """The strides between rows and between columns: as passed, or else the tensor's own."""
        name, tensor = self._name(role), self._operand(role)
        stem = name.replace("_", "").lower().removesuffix("ptr")
        row, column = (
            self._integers.get(only_match("stride", _STRIDE.format(stem, axis), self._integers))
            for axis in AXES[role]
        )
        if row is not None and column is not None:
            return row, column
        if (step := row or column or 1) > 1:
            # A kernel leaves out the stride that it takes to be 1.
            return (step, 1) if row else (1, step)
        if len(tensor.shape) >= 2:
            outer, inner = tensor.strides[-2:]
            # A square B could lie either way. Weights and descriptors are n by k by custom.
            holds_rows = role == "b" and inner == 1 and (tensor.is_descriptor or stem[:1] == "w")
            if tensor.shape[-1] == columns and not (holds_rows and rows == columns):
                return outer, inner
            if tensor.shape[-1] == rows:
                return inner, outer
        raise UnpricedError(
            "layout", f"{name} is not {rows} by {columns} either way; give `layout` in `problem`"
        )


def _batch(b: tuple[int, ...], d: tuple[int, ...], m: int) -> int:
    products = math.prod(d[:-2]) if d[-2:-1] == (m,) else 1
    if (matrices := math.prod(b[:-2])) not in (1, products):
        raise UnpricedError(
            "batch",
            f"B holds {matrices} matrices but D does not, as in a mixture of experts; "
            "give `batch` and each one's `m` in `problem`",
        )
    return products
