"""The one registration of each built-in backend. Reading it loads neither NumPy nor torch."""

from collections.abc import Mapping
from typing import NamedTuple

from gemmwise.types.checks import one_of
from gemmwise.types.config import SPLIT_K_KINDS
from gemmwise.types.errors import InputError
from gemmwise.types.options.properties import Value

_PLAIN: dict[str, Value | None] = {
    "has_slice_k": False,
    "has_col_major_raster": True,
    "requires_warp_config": False,
    "supports_cluster_config": False,
    "high_smem_alignment": False,
    "smem_epilogue": False,
    "split_k_kind": None,
    "cta_swizzler_builtin_kind": None,
    "workspace_size": None,
    "disable_fast_acc_for_fp8": False,
    "supports_fallback_cluster": False,
    "supports_odd_cluster_n": True,
    "epilogue_registers": 0,
    "cta_tile_m_div_requirement": 1,
    "cta_tile_n_div_requirement": 1,
    "smem_carveout_size": 0,
}


class Registration(NamedTuple):
    """Classes are named as `module:name`, and loaded only when they are needed."""

    backend: str
    """Its `Backend`: which configs are legal, what they occupy, and any extras in answers."""
    split_k_kinds: tuple[str, ...]
    swizzler: str
    properties: Mapping[str, bool] = {}
    """Where it differs from _PLAIN."""
    has_fallback_clusters: bool = False
    has_own_choice: bool = False
    """Whether its measurer also times, unasked, the config that the compiler would choose."""
    measurer: str | None = None
    """The `BaseMeasurer` with which `gemmwise measure` and workers time its kernels."""
    interpreter: str | None = None
    """What takes the measurer's place in a worker under TRITON_INTERPRET."""


_WARP_TILES = {"requires_warp_config": True}
_SLICES = _WARP_TILES | {"has_slice_k": True}
_CLUSTERS = {"supports_cluster_config": True}

ENGINES = ("vllm", "sglang")
"""The backends that are a serving engine's kernel for mixtures of experts."""
BUILT_IN_BACKENDS = {
    "triton": Registration(
        "gemmwise.backends.triton:TritonBackend", ("out_of_place",), "triton",
        measurer="gemmwise_kernels.measuring.measurer:Measurer",
        interpreter="gemmwise_kernels.measuring.interpreter:InterpreterMeasurer",
    ),
    "hopper": Registration(
        "gemmwise.backends.hopper:HopperBackend", ("in_cluster",), "generic", _CLUSTERS,
        measurer="gemmwise_kernels.hopper.measurer:HopperMeasurer",
    ),
    "inductor": Registration(
        "gemmwise.backends.inductor:InductorBackend", ("out_of_place",), "triton",
        measurer="gemmwise_kernels.inductor.measurer:InductorMeasurer",
    ),
    "cutlass": Registration(
        "gemmwise.backends.cutlass:CutlassBackend", SPLIT_K_KINDS[1:4], "cutlass",
        _SLICES | {"has_col_major_raster": False},
        measurer="gemmwise_kernels.cutlass.measurer:CutlassMeasurer",
    ),
    "cutlass3": Registration(
        "gemmwise.backends.cutlass3:Cutlass3Backend", ("out_of_place", "stream_k"), "cutlass",
        _CLUSTERS, has_fallback_clusters=True,
        measurer="gemmwise_kernels.cutlass.measurer:CutlassMeasurer",
    ),
    "nvfuser": Registration(
        "gemmwise.backends.nvfuser:NvfuserBackend", ("in_place",), "nvfuser",
        _WARP_TILES | _CLUSTERS, has_own_choice=True,
        measurer="gemmwise_kernels.nvfuser.measurer:NvfuserMeasurer",
    ),
    "generic": Registration(
        "gemmwise.backends.generic:GenericBackend", SPLIT_K_KINDS[1:5], "generic",
        _SLICES | _CLUSTERS, has_fallback_clusters=True,
    ),
    **{
        engine: Registration(
            f"gemmwise.backends.moe.{engine}:{engine.title()}Backend", (), "triton",
            measurer="gemmwise_kernels.moe.measurer:MoeMeasurer",
            interpreter="gemmwise_kernels.moe.measurer:InterpretedMoeMeasurer",
        )
        for engine in ENGINES
    },
}  # fmt: skip
RESERVED_NAMES = BUILT_IN_BACKENDS.keys() - {"hopper", *ENGINES}
"""Users could give the other names to their own backends before those were built in."""
MEASURED_BACKENDS = tuple(name for name, each in BUILT_IN_BACKENDS.items() if each.measurer)

# An option can take an ability away, but cannot give a backend kernels that it lacks.
_LACKS = {
    "has_slice_k": "never divides a tile's k among warps",
    "has_col_major_raster": "rasterises only along m",
    "requires_warp_config": "derives the warps' tiles from their number",
    "supports_cluster_config": "has no clusters",
}


def default_properties(backend: str) -> dict[str, Value | None]:
    """A built-in backend's own values. None means that it sets no limit."""
    _, kinds, swizzler, own, *_ = BUILT_IN_BACKENDS[one_of("backend", backend, BUILT_IN_BACKENDS)]
    only_kind = kinds[0] if len(kinds) == 1 else None
    return _PLAIN | {"split_k_kind": only_kind, "cta_swizzler_builtin_kind": swizzler, **own}


def check_property(backend: str, name: str, value: Value) -> None:
    """For a value that is not the backend's own."""
    registration = BUILT_IN_BACKENDS[backend]
    own, kinds = default_properties(backend), ("none", *registration.split_k_kinds)
    reason = None
    if name in _LACKS and value:
        reason = f"{_LACKS[name]}; give false"
    elif name == "supports_odd_cluster_n" and not own["supports_cluster_config"]:
        reason = "has no clusters; give true"
    elif name == "supports_fallback_cluster" and not registration.has_fallback_clusters:
        reason = "has no fallback clusters; give false"
    elif name == "split_k_kind" and value not in kinds:
        reason = f"has no {value} split; give one of {', '.join(kinds)}"
    elif name == "cta_swizzler_builtin_kind" and own[name] != "generic":
        reason = f"has its swizzler built in; give {own[name]}"
    if reason:
        raise InputError(f"properties.{name}", f"the {backend} backend {reason}, or omit it")
