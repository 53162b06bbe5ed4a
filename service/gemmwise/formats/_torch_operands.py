"""A problem from the tensors of a call to torch, as a trace or a TunableOp file records them."""

from typing import Any, NamedTuple

from gemmwise._fields import shown
from gemmwise.errors import InputError
from gemmwise.layout import Layout

_LETTERS = {
    "BFloat16": "T", "Half": "H", "float": "S", "double": "D", "signed char": "B", "int": "I",
    "Float8_e4m3fn": "Q", "Float8_e5m2": "R", "Float8_e4m3fnuz": "Q", "Float8_e5m2fnuz": "R",
    "complex<float>": "C", "complex<double>": "Z",
}  # fmt: skip
_OWN_COMPUTE = {"B": "I", "D": "D", "C": "C", "Z": "Z"}


class Strided(NamedTuple):
    """A matrix. Its steps are the elements from one row, and from one column, to the next."""

    rows: int
    columns: int
    row_step: int
    column_step: int


def precision_of(a: str, b: str, d: str, *, tf32: bool = False) -> str:
    """From the C++ names of the types."""
    first, second, output = map(_letter, (a, b, d))
    compute = "F" if tf32 and first == "S" else _OWN_COMPUTE.get(first, "S")
    return first + second + output + compute + output


def placement(a: Strided, b: Strided, d: Strided | None) -> dict[str, Any]:
    """A problem's layout and leading dimensions. Without `d`, the output is torch's usual one."""
    a_row_major, lda = _lines(a, prefer_row_major=True)
    b_row_major, ldb = _lines(b, prefer_row_major=False)
    d_row_major, ldd = _lines(d, prefer_row_major=True) if d else (True, None)
    layout = Layout(a_row_major, b_row_major, d_row_major)
    return {"layout": str(layout), "lda": lda, "ldb": ldb, "ldd": ldd}


def _letter(name: str) -> str:
    if letter := _LETTERS.get(name.removeprefix("c10::")):
        return letter
    raise InputError("dtype", f"{shown(name)} is none that Gemmwise ranks")


def _lines(matrix: Strided, prefer_row_major: bool) -> tuple[bool, int | None]:
    """Whether it is row-major, and its leading dimension. A single row or column may be either."""
    for row_major in (prefer_row_major, not prefer_row_major):
        count, extent, ld, step = matrix
        if not row_major:
            extent, count, step, ld = matrix
        if (extent == 1 or step == 1) and (count == 1 or ld >= extent):
            return row_major, ld if count > 1 else None
    # BLAS can read no other strides, so torch makes a contiguous copy.
    return True, None
