"""What each of upstream's targets means here.

Upstream's struct names no kernel, swap of operands or kind of split, so a caller takes these for
granted. Answers keep to what it takes for granted.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping

from gemmwise.types.config import Config
from gemmwise.types.precision import DTYPES, Precision, parse_precision

SPLIT_K_KIND = {
    "generic": "in_place",
    "nvfuser": "in_place",
    "cutlass": "out_of_place",
    "triton": "out_of_place",
    "cutlass3": "out_of_place",
}
"""Until a backend object is given another."""

_WITH_FP4 = re.compile("(?=.*F4)" + 3 * "(F4|[A-Z])")
_POWERS_OF_TWO = tuple(2**exponent for exponent in range(11))
_PLAIN_TRITON_KERNEL: Mapping[str, Collection[object]] = {
    "kernel": ("tiled",),
    "swap_operands": (False,),
    "tile_m": _POWERS_OF_TWO,
    "tile_n": _POWERS_OF_TWO,
}
# By backend and input type: what its tensor cores do when a caller asks for fp32 arithmetic.
_COMPUTE_TYPES = {("cutlass3", "fp32"): "F"} | {
    (backend, "int8"): "I" for backend in ("cutlass", "cutlass3", "triton")
}


def constraints_of(backend: str) -> Mapping[str, Collection[object]]:
    return _PLAIN_TRITON_KERNEL if backend == "triton" else {}


def is_offered(backend: str, config: Config) -> bool:
    """Whether the target, with its own properties, could answer with it."""
    return config.split_k_kind in (None, "none", SPLIT_K_KIND[backend]) and all(
        getattr(config, field) in allowed for field, allowed in constraints_of(backend).items()
    )


def read_precision(precision: str) -> Precision:
    """Also as PyTorch spells one with fp4: A, B and the output, with F4 in place of O."""
    if isinstance(precision, str) and (types := _WITH_FP4.fullmatch(precision.strip().upper())):
        a, b, d = (name.replace("F4", "O") for name in types.groups())
        return parse_precision(f"{a}{b}{d}S{d}")
    return parse_precision(precision)


def precision_on(backend: str, precision: str) -> str:
    types = read_precision(precision)
    if types.compute.name == "fp32" and (letter := _COMPUTE_TYPES.get((backend, types.a.name))):
        types = dataclasses.replace(types, compute=DTYPES[letter])
    return str(types)
