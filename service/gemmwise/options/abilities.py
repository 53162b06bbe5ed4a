"""Each built-in backend's own properties, and which other values it can take."""

from collections.abc import Mapping
from typing import NamedTuple

from gemmwise._fields import one_of
from gemmwise.errors import InputError
from gemmwise.options.properties import SPLIT_K_KINDS, Value

_PLAIN: dict[str, Value | None] = {
    "has_slice_k": False,
    "has_col_major_raster": True,
    "requires_warp_config": False,
    "supports_cluster_config": False,
    "high_smem_alignment": False,
    "smem_epilogue": False,
    "split_k_kind": "out_of_place",
    "cta_swizzler_builtin_kind": "triton",
    "workspace_size": None,
    "disable_fast_acc_for_fp8": False,
    "supports_fallback_cluster": False,
    "supports_odd_cluster_n": True,
    "epilogue_registers": 0,
    "cta_tile_m_div_requirement": 1,
    "cta_tile_n_div_requirement": 1,
    "smem_carveout_size": 0,
}


class _Abilities(NamedTuple):
    own: Mapping[str, Value | None]
    """Where it differs from _PLAIN."""
    split_k_kinds: tuple[str, ...]


_CLUSTERS = {"supports_cluster_config": True}
_BACKENDS = {
    "triton": _Abilities({}, ("none", "out_of_place")),
    "inductor": _Abilities({}, ("none", "out_of_place")),
    "cutlass": _Abilities({"cta_swizzler_builtin_kind": "cutlass"}, SPLIT_K_KINDS[:3]),
    "cutlass3": _Abilities({"cta_swizzler_builtin_kind": "cutlass", **_CLUSTERS}, SPLIT_K_KINDS),
    "nvfuser": _Abilities({"cta_swizzler_builtin_kind": "nvfuser", **_CLUSTERS}, SPLIT_K_KINDS[:2]),
    "generic": _Abilities({"cta_swizzler_builtin_kind": "generic", **_CLUSTERS}, SPLIT_K_KINDS),
}
# An option can take an ability away, but cannot give a backend kernels that it lacks.
_LACKS = {
    "has_slice_k": "never divides a tile's k among warps",
    "requires_warp_config": "derives the warps' tiles from their number",
    "supports_cluster_config": "has no clusters",
    "supports_fallback_cluster": "has no fallback clusters",
}


def default_properties(backend: str) -> dict[str, Value | None]:
    """A built-in backend's own values. None means that it sets no limit."""
    return _PLAIN | dict(_BACKENDS[one_of("backend", backend, _BACKENDS)].own)


def check_property(backend: str, name: str, value: Value) -> None:
    """For a value that is not the backend's own."""
    own, kinds = default_properties(backend), _BACKENDS[backend].split_k_kinds
    reason = None
    if name in _LACKS and value:
        reason = f"{_LACKS[name]}; give false"
    elif name == "supports_odd_cluster_n" and not own["supports_cluster_config"]:
        reason = "has no clusters; give true"
    elif name == "split_k_kind" and value not in kinds:
        reason = f"has no {value} split; give one of {', '.join(kinds)}"
    elif name == "cta_swizzler_builtin_kind" and own[name] != "generic":
        reason = f"has its swizzler built in; give {own[name]}"
    if reason:
        raise InputError(f"properties.{name}", f"the {backend} backend {reason}, or omit it")
