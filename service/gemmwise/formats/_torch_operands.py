"""Tensors as torch's C++ side records them, in a trace or a TunableOp file."""

from typing import Any

from gemmwise._fields import shown
from gemmwise._operands import Operand, order_of
from gemmwise.errors import InputError

_DTYPES = {
    "BFloat16": "bf16", "Half": "fp16", "float": "fp32", "double": "fp64",
    "signed char": "int8", "int": "int32",
    "Float8_e4m3fn": "e4m3", "Float8_e4m3fnuz": "e4m3",
    "Float8_e5m2": "e5m2", "Float8_e5m2fnuz": "e5m2",
    "complex<float>": "complex64", "complex<double>": "complex128",
}  # fmt: skip


def dtype_of(cpp_name: str) -> str:
    if dtype := _DTYPES.get(cpp_name.removeprefix("c10::")):
        return dtype
    raise InputError("dtype", f"{shown(cpp_name)} is none that Gemmwise ranks")


def placement(a: Operand, b: Operand, d: Operand | None) -> dict[str, Any]:
    """A problem's layout and leading dimensions. Without `d`, the output is torch's usual one."""
    (a_order, lda), (b_order, ldb) = _order(a, "T"), _order(b, "N")
    d_order, ldd = _order(d, "T") if d else ("T", None)
    layout = f"{a_order}{b_order}_{'ROW' if d_order == 'T' else 'COL'}_MAJOR"
    return {"layout": layout, "lda": lda, "ldb": ldb, "ldd": ldd}


def _order(operand: Operand, usual: str) -> tuple[str, int | None]:
    try:
        return order_of(operand, "it", usual)
    except InputError:
        # BLAS can read no such strides, so torch makes a contiguous copy.
        return "T", None
