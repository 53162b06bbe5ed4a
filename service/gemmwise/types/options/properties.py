"""What a kernel can do, under nvMatmulHeuristics' names and numbers."""

from collections.abc import Mapping

from gemmwise.types import checks
from gemmwise.types.config import SPLIT_K_KINDS
from gemmwise.types.errors import InputError
from gemmwise.types.options.spelling import member, read_each

Value = bool | int | str

SWIZZLERS = ("generic", "nvfuser", "cutlass", "triton")

# In the order of their numbers.
PROPERTIES = (
    "has_slice_k",
    "has_col_major_raster",
    "requires_warp_config",
    "supports_cluster_config",
    "high_smem_alignment",
    "smem_epilogue",
    "split_k_kind",
    "cta_swizzler_builtin_kind",
    "workspace_size",
    "disable_fast_acc_for_fp8",
    "supports_fallback_cluster",
    "supports_odd_cluster_n",
    "epilogue_registers",
    "cta_tile_m_div_requirement",
    "cta_tile_n_div_requirement",
    "smem_carveout_size",
)
# The others are true or false.
ENUMS = {"split_k_kind": SPLIT_K_KINDS, "cta_swizzler_builtin_kind": SWIZZLERS}
NUMBERS = {
    "workspace_size": (0, 2**53),
    "epilogue_registers": (0, 255),
    "cta_tile_m_div_requirement": (1, checks.MAX_SIZE),
    "cta_tile_n_div_requirement": (1, checks.MAX_SIZE),
    "smem_carveout_size": (0, checks.MAX_SIZE),
}


def read_properties(given: object) -> tuple[tuple[str, Value], ...]:
    if not isinstance(given, Mapping):
        raise InputError("properties", f"got {checks.shown(given)}; map names to values")
    return read_each("properties", given, PROPERTIES, member, _value)


def _value(name: str, raw: object) -> Value:
    field = f"properties.{name}"
    if name in ENUMS:
        return member(field, raw, ENUMS[name])
    if name in NUMBERS:
        return checks.whole_number(field, raw, *NUMBERS[name])
    return checks.flag(field, raw)
