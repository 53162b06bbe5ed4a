"""How A, B and D lie in memory, in the BLAS convention: T is row-major, N column-major."""

from dataclasses import dataclass

from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError


@dataclass(frozen=True, slots=True)
class Layout:
    a_row_major: bool
    b_row_major: bool
    d_row_major: bool

    def __str__(self) -> str:
        letters = "NT"[self.a_row_major] + "NT"[self.b_row_major]
        return f"{letters}_{'ROW' if self.d_row_major else 'COL'}_MAJOR"


LAYOUTS = {
    str(layout): layout
    for layout in (
        Layout(a, b, d) for d in (True, False) for a in (False, True) for b in (False, True)
    )
}


def parse_layout(value: object) -> Layout:
    """Read `TN`, `tn_col` or `TN_ROW_MAJOR`."""
    if isinstance(value, str):
        if layout := LAYOUTS.get(value):
            return layout
        name = value.strip().upper()
        for suffix in ("", "_ROW_MAJOR", "_MAJOR"):
            if layout := LAYOUTS.get(name + suffix):
                return layout
    raise InputError(
        "layout",
        f"{shown(value)} is unknown; give TN (x @ w.T), TT (a @ b), NT or NN, "
        "followed by _COL_MAJOR for a column-major output",
    )
