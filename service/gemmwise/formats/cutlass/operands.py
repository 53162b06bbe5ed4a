"""CUTLASS's names for element types, and the precision and layout that they make."""

from collections.abc import Sequence

from gemmwise._fields import shown
from gemmwise.errors import InputError
from gemmwise.layout import Layout

# Its Python generator writes e4m3 where its profiler writes fe4m3.
_LETTERS = {
    "f16": "H", "bf16": "T", "f32": "S", "tf32": "S", "f64": "D", "s8": "B", "s32": "I",
    "e4m3": "Q", "fe4m3": "Q", "e5m2": "R", "fe5m2": "R", "e2m1": "O", "fe2m1": "O",
    "cf32": "C", "cf64": "Z",
}  # fmt: skip


def letter_of(field: str, name: object) -> str:
    if isinstance(name, str) and (letter := _LETTERS.get(name.strip().lower())):
        return letter
    raise InputError(
        field, f"got {shown(name)}; Gemmwise knows f16, bf16, f32, tf32, f64, e4m3, e5m2, e2m1, "
        "s8, s32, cf32 and cf64",
    )  # fmt: skip


def precision_of(a: str, b: str, c: str | None, accumulator: str, d: str, *, tf32: bool) -> str:
    """From letters. `c` is None if C is not read, and `tf32` says how fp32 is multiplied."""
    return a + b + (c or d) + ("F" if tf32 and a == b == accumulator == "S" else accumulator) + d


def layout_of(row_major: Sequence[bool]) -> str:
    """Of A, B and D."""
    return str(Layout(*row_major))
