"""One way to run a GEMM. Which configs are legal is each backend's business."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gemmwise import _fields
from gemmwise.errors import InputError

MAX_KNOBS = 32
MAX_VALUE = 65535
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_NUMBERS = ("tile_m", "tile_n", "tile_k", "stages", "warps", "split_k", "swizzle")
_OPTIONAL_NUMBERS = (
    "warp_m", "warp_n", "warp_k", "instr_m", "instr_n", "instr_k", "cluster_m", "cluster_n",
)  # fmt: skip
RASTERS = ("along_m", "along_n")
SPLIT_K_KINDS = ("none", "in_place", "out_of_place", "stream_k", "segment_k")
_OPTIONAL_NAMES = {"raster": RASTERS, "split_k_kind": SPLIT_K_KINDS}


@dataclass(frozen=True)
class Config:
    """Tiles lie along the problem's own m and n, whether or not the operands are swapped."""

    kernel: str
    tile_m: int
    tile_n: int
    tile_k: int
    stages: int
    warps: int
    split_k: int = 1
    swap_operands: bool = False
    swizzle: int = 8
    warp_m: int | None = None
    warp_n: int | None = None
    warp_k: int | None = None
    instr_m: int | None = None
    instr_n: int | None = None
    instr_k: int | None = None
    cluster_m: int | None = None
    cluster_n: int | None = None
    raster: str | None = None
    split_k_kind: str | None = None
    knobs: tuple[tuple[str, int], ...] = ()
    """A custom kernel's further integers, sorted by name. A mapping is accepted too."""

    def __post_init__(self) -> None:
        settled: dict[str, object] = {
            "kernel": _name("kernel", self.kernel).lower(),
            "swap_operands": _fields.flag("swap_operands", self.swap_operands),
            "knobs": _knobs(self.knobs),
        }
        for name in _NUMBERS + _OPTIONAL_NUMBERS:
            if (value := getattr(self, name)) is not None or name in _NUMBERS:
                settled[name] = _fields.whole_number(name, value, high=MAX_VALUE)
        for name, choices in _OPTIONAL_NAMES.items():
            if (value := getattr(self, name)) is not None:
                settled[name] = _fields.one_of(name, value, choices)
        vars(self).update(settled)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Config":
        return cls(**_fields.arguments_for(cls, data))

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, without the fields that have their default."""
        fields = _fields.non_defaults(self)
        return fields | {"knobs": dict(self.knobs)} if self.knobs else fields

    @cached_property
    def key(self) -> str:
        """Canonical JSON without defaults, so a field added later changes no stored key."""
        return _fields.canonical_key(self.to_dict())

    def __str__(self) -> str:
        fields = self.to_dict()
        tile = "x".join(str(fields.pop(f"tile_{axis}")) for axis in "mnk")
        words = [fields.pop("kernel"), tile]
        return " ".join(words + [f"{name}={value}" for name, value in fields.items()])


def _name(field: str, value: object) -> str:
    if isinstance(value, str) and _NAME.fullmatch(value):
        return value
    raise InputError(
        field,
        f"got {_fields.shown(value)}; give a name of up to 64 letters, digits and underscores",
    )


def _knobs(value: Any) -> tuple[tuple[str, int], ...]:
    try:
        knobs = dict(value)
    except (TypeError, ValueError):
        raise InputError("knobs", f"got {_fields.shown(value)}; map names to integers") from None
    if len(knobs) > MAX_KNOBS:
        raise InputError("knobs", f"has {len(knobs)} entries; give at most {MAX_KNOBS}")
    pairs = (
        (_name("knobs", name), _fields.whole_number(f"knobs.{name}", knob, -_fields.MAX_SIZE))
        for name, knob in knobs.items()
    )
    return tuple(sorted(pairs))
