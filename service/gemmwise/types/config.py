"""One way to run a GEMM. Which configs are legal is each backend's business."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from gemmwise.types import checks
from gemmwise.types.errors import InputError

MAX_KNOBS = 32
MAX_VALUE = 65535
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_NUMBERS = ("tile_m", "tile_n", "tile_k", "stages", "warps", "split_k", "swizzle")
_OPTIONAL_NUMBERS = (
    "warp_m", "warp_n", "warp_k", "instr_m", "instr_n", "instr_k", "cluster_m", "cluster_n",
)  # fmt: skip
RASTERS = ("along_m", "along_n")
SPLIT_K_KINDS = ("none", "in_place", "out_of_place", "stream_k", "segment_k", "in_cluster")
_OPTIONAL_NAMES = {"raster": RASTERS, "split_k_kind": SPLIT_K_KINDS}

_TILE = "(block|blk|tile|b)(size|dim)?{0}|{0}(per)?(block|blk|tile)(size)?|(block|tile){0}size"
TRITON_SPELLINGS = {
    "tile_m": ("BLOCK_M", _TILE.format("m")),
    "tile_n": ("BLOCK_N", _TILE.format("n")),
    "tile_k": ("BLOCK_K", _TILE.format("k")),
    "swizzle": ("GROUP_M", "(group|swizzle)(size)?m|groupmsize|mgroup(size)?|gm"),
    "split_k": ("SPLIT_K", "(num)?(splitk|ksplits?)|splitk(factor|size)"),
    "swap_operands": ("SWAP_AB", "swapab"),
    "warps": ("num_warps", "numwarps"),
    "stages": ("num_stages", "numstages"),
}
"""A field's usual name in Triton kernels, and all its names in lower case without underscores."""
LAST_RESORT_SPELLINGS = {"swizzle": "(group|swizzle)(size)?"}
"""A quantised kernel's GROUP_SIZE counts the weights that share a scale, so these come second."""
_ANY_SPELLING = re.compile(
    "|".join(f"(?P<{field}>{names})" for field, (_, names) in TRITON_SPELLINGS.items())
)
_OFF_AT_ZERO = ("stages", "swizzle", "split_k")
_MAX_NAMES = 100
# What a `triton.Config` holds unless it is told otherwise. Older releases have the last four.
_TRITON_DEFAULTS = {
    "num_ctas": 1, "num_buffers_warp_spec": 0, "num_consumer_groups": 0, "reg_dec_producer": 0,
    "reg_inc_consumer": 0,
}  # fmt: skip


@runtime_checkable
class TritonConfig(Protocol):
    """A `triton.Config`."""

    def all_kwargs(self) -> Mapping[str, Any]: ...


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
            "swap_operands": checks.flag("swap_operands", self.swap_operands),
            "knobs": _knobs(self.knobs),
        }
        for name in _NUMBERS + _OPTIONAL_NUMBERS:
            if (value := getattr(self, name)) is not None or name in _NUMBERS:
                settled[name] = checks.whole_number(name, value, high=MAX_VALUE)
        for name, choices in _OPTIONAL_NAMES.items():
            if (value := getattr(self, name)) is not None:
                settled[name] = checks.one_of(name, value, choices)
        vars(self).update(settled)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any] | TritonConfig) -> "Config":
        """The JSON form, with our names or Triton's, or else a `triton.Config`."""
        if hasattr(data, "all_kwargs"):  # An isinstance of a protocol is slow.
            data = data.all_kwargs()
        if isinstance(data, Mapping) and not data.keys() <= _FIELDS:
            return _from_other_names(data)
        return cls(**checks.arguments_for(cls, data))

    @classmethod
    def unchecked(cls, fields: Mapping[str, Any]) -> "Config":
        """From fields that are known to be canonical. Checking costs more than pricing a config."""
        config = object.__new__(cls)
        object.__setattr__(config, "__dict__", {**checks.defaults_of(Config), **fields})
        return config

    def to_dict(self) -> dict[str, Any]:
        """The JSON form, without the fields that have their default."""
        fields = checks.non_defaults(self)
        return fields | {"knobs": dict(self.knobs)} if self.knobs else fields

    @cached_property
    def key(self) -> str:
        """Canonical JSON without defaults, so a field added later changes no stored key."""
        return checks.canonical_key(self.to_dict())

    def __str__(self) -> str:
        fields = self.to_dict()
        tile = "x".join(str(fields.pop(f"tile_{axis}")) for axis in "mnk")
        words = [fields.pop("kernel"), tile]
        return " ".join(words + [f"{name}={value}" for name, value in fields.items()])


_FIELDS = Config.__dataclass_fields__.keys()


def field_spelled(name: str) -> str | None:
    """The field of a `Config` that a name in any case stands for. Last resorts do not count."""
    if name.lower() in _FIELDS and name.lower() != "knobs":
        return name.lower()
    match = _ANY_SPELLING.fullmatch(_bare(name))
    return match.lastgroup if match else None


def _bare(name: str) -> str:
    return name.replace("_", "").lower()


def _from_other_names(data: Mapping[str, Any]) -> Config:
    entries = _entries(data)
    names: dict[str, str] = {}
    values: dict[str, Any] = {}
    # Triton's name for the tile marks a kernel's own config, which is read as the pruner reads it.
    if any(field == "tile_m" and name != field for field, name, _ in entries):
        names = {field: usual for field, (usual, _) in TRITON_SPELLINGS.items()}
        values = {"kernel": "tiled"}
    elif unknown := next((name for field, name, _ in entries if field is None), None):
        known = [*_FIELDS, *(usual for usual, _ in TRITON_SPELLINGS.values())]
        hint = checks.nearest(unknown, known, 1)[0]
        raise InputError("config", f"has no field {checks.shown(unknown)}; did you mean {hint}?")

    entries += [(None, *knob) for knob in _knobs(data.get("knobs") or ())]
    given: dict[str, tuple[str, Any]] = {}
    for field, name, value in entries:
        first, earlier = given.setdefault(field or f"knobs.{name}", (name, value))
        if earlier is not value and earlier != value:  # Not for a lone NaN.
            raise InputError(
                "config",
                f"has {first}={checks.shown(earlier)} and {name}={checks.shown(value)}, which "
                f"both stand for {field or 'one knob'}; give one of them",
            )
    knobs = {}
    for field, (name, value) in given.items():
        names[field] = name
        if field.startswith("knobs."):
            knobs[name] = int(value) if isinstance(value, bool) else value
        else:
            values[field] = value
    try:
        return Config(**checks.arguments_for(Config, values | {"knobs": knobs}))
    except InputError as error:
        raise InputError(names.get(error.field, error.field), error.reason) from None


def _entries(data: Mapping[str, Any]) -> list[tuple[str | None, str, Any]]:
    """Each field (None for a knob), name and value that says something."""
    pairs = [pair for pair in data.items() if pair[0] not in ("kwargs", "knobs", "pre_hook")]
    # As in `vars(config)`, and in Triton's autotune cache.
    if isinstance(kwargs := data.get("kwargs") or {}, Mapping):
        pairs += kwargs.items()
    else:
        raise InputError("kwargs", f"got {checks.shown(kwargs)}; map names to integers")
    if len(pairs) > _MAX_NAMES:
        raise InputError("config", f"has {len(pairs):,} names; give at most {_MAX_NAMES}")
    pairs = [(str(name)[:100], value) for name, value in pairs]  # Messages repeat them.
    entries = [
        (field_spelled(name), name, value)
        for name, value in pairs
        if value is not None and _TRITON_DEFAULTS.get(name) != value
    ]
    for last, spellings in LAST_RESORT_SPELLINGS.items():
        if all(field != last for field, _, _ in entries):
            entries = [
                (last if re.fullmatch(spellings, _bare(name)) else field, name, value)
                for field, name, value in entries
            ]
    # Kernels write 0 as well as 1 for no pipeline, no grouping and no split.
    return [
        (field, name, 1 if field in _OFF_AT_ZERO and field != name and value == 0 else value)
        for field, name, value in entries
    ]


def _name(field: str, value: object) -> str:
    if isinstance(value, str) and _NAME.fullmatch(value):
        return value
    raise InputError(
        field,
        f"got {checks.shown(value)}; give a name of up to 64 letters, digits and underscores",
    )


def _knobs(value: Any) -> tuple[tuple[str, int], ...]:
    try:
        knobs = dict(value)
    except (TypeError, ValueError):
        raise InputError("knobs", f"got {checks.shown(value)}; map names to integers") from None
    if len(knobs) > MAX_KNOBS:
        raise InputError("knobs", f"has {len(knobs)} entries; give at most {MAX_KNOBS}")
    pairs = (
        (_name("knobs", name), checks.whole_number(f"knobs.{name}", knob, -checks.MAX_SIZE))
        for name, knob in knobs.items()
    )
    return tuple(sorted(pairs))
