"""Upstream's enums. A member's name, in lower case, is Gemmwise's name for the same thing."""

from enum import IntEnum
from numbers import Integral
from typing import TypeVar

from gemmwise.types.checks import shown
from gemmwise.types.errors import InputError

E = TypeVar("E", bound=IntEnum)

_PLACEHOLDERS = ("END", "RESERVED_1", "RESERVED_2")


class NvMatmulHeuristicsTarget(IntEnum):
    GENERIC = 0
    NVFUSER = 1
    CUTLASS = 2
    TRITON = 3
    CUTLASS3 = 4
    RESERVED_1 = 5
    RESERVED_2 = 6
    END = 7


class NvMatmulHeuristicsFlags(IntEnum):
    """Bits of a mask."""

    NONE = 0
    DISABLE_OPT_PIPELINE = 1
    REDUCE_OUTPUT_SPACE = 2
    REFINE_CANDIDATES_USING_TIMING_MODEL = 4
    PERF_MODEL_BASED_AUTO_TUNING = 8
    AUTO_TUNE_THE_PERF_MODEL = 16
    MAFI_SEEDS = 32
    END = 64


class NvMatmulHeuristicsMatmulLayout(IntEnum):
    """A and B (T is row-major), then the output."""

    NN_ROW_MAJOR = 0
    NT_ROW_MAJOR = 1
    TN_ROW_MAJOR = 2
    TT_ROW_MAJOR = 3
    NN_COL_MAJOR = 4
    NT_COL_MAJOR = 5
    TN_COL_MAJOR = 6
    TT_COL_MAJOR = 7
    END = 8


class NvMatmulHeuristicsSiliconMetric(IntEnum):
    RUNTIME_S = 0
    L2_HIT_RATE = 1
    COMPUTE_S = 2
    LOAD_S = 3
    STORE_S = 4
    GMEM_LOAD_BYTES = 5
    GMEM_STORE_BYTES = 6
    L2_LOAD_BYTES = 7
    STATIC_LATENCIES_S = 8
    SMEM_LOAD_BYTES = 9
    SMEM_STORE_BYTES = 10
    ENERGY_JOULES = 11
    L2_FAR_LOAD_BYTES = 12
    EDP = 13
    RUNTIME_RELATIVE_FAST_S = 14
    END = 15


class NvMatmulHeuristicsDependencyConfiguration(IntEnum):
    NONE = 0
    STATIC_LINK = 1
    DYNAMIC_LINK = 2
    RUNTIME_LOAD = 3


class NvMatmulHeuristicsNvidiaGpu(IntEnum):
    A100_SXM_80GB = 8000
    A100_PCIE_80GB = 8001
    A30_PCIE = 8002
    A10_PCIE = 8003
    A40_PCIE = 8600
    RTX_3090 = 8601
    RTX_A6000 = 8602
    L20 = 8900
    L40 = 8901
    L40S = 8902
    L4 = 8903
    RTX_4090 = 8904
    RTX_6000_ADA = 8905
    H100_SXM = 9000
    H100_PCIE = 9001
    H100_NVL = 9002
    H200_SXM = 9003
    H20_SXM = 9004
    B200 = 10000
    GB200_NVL = 10001
    GB300_NVL = 10300
    RTX_5080 = 12000
    RTX_5090 = 12001
    RTX_PRO_6000 = 12002
    END = 2**32 - 1


class NvMatmulHeuristicsBackendProperty(IntEnum):
    HAS_SLICE_K = 0
    HAS_COL_MAJOR_RASTER = 1
    REQUIRES_WARP_CONFIG = 2
    SUPPORTS_CLUSTER_CONFIG = 3
    HIGH_SMEM_ALIGNMENT = 4
    SMEM_EPILOGUE = 5
    SPLIT_K_KIND = 6
    CTA_SWIZZLER_BUILTIN_KIND = 7
    WORKSPACE_SIZE = 8
    DISABLE_FAST_ACC_FOR_FP8 = 9
    SUPPORTS_FALLBACK_CLUSTER = 10
    SUPPORTS_ODD_CLUSTER_N = 11
    EPILOGUE_REGISTERS = 12
    CTA_TILE_M_DIV_REQUIREMENT = 13
    CTA_TILE_N_DIV_REQUIREMENT = 14
    SMEM_CARVEOUT_SIZE = 15
    END = 16


class NvMatmulHeuristicsBackendPropertyCallbackKind(IntEnum):
    KERNEL_ADDITIONAL_VALIDITY_CHECK = 0
    SHARED_MEMORY_USAGE = 1
    CONCURRENT_CTAS = 2
    END = 3


class NvMatmulHeuristicsSplitKKind(IntEnum):
    NONE = 0
    IN_PLACE = 1
    OUT_OF_PLACE = 2
    STREAM_K = 3
    SEGMENT_K = 4
    END = 5


def member(field: str, kind: type[E], value: object) -> E:
    """The member that `value` is, or numbers. Placeholders such as END stand for nothing."""
    members = [each for each in kind if each.name not in _PLACEHOLDERS]
    # The real package's members pass, but not those of another enum that share a number.
    is_foreign = isinstance(value, IntEnum) and type(value).__name__ != kind.__name__
    if isinstance(value, Integral) and not is_foreign and int(value) in members:
        return kind(int(value))
    got = f"{type(value).__name__}.{value.name}" if isinstance(value, IntEnum) else shown(value)
    names = ", ".join(each.name for each in members)
    raise InputError(field, f"got {got}; give a {kind.__name__}: {names}")


def layoutToStr(matmulLayout: NvMatmulHeuristicsMatmulLayout) -> str:
    """`TN_ROW`, `TN_COL` and so on."""
    layout = member("matmulLayout", NvMatmulHeuristicsMatmulLayout, matmulLayout)
    return layout.name.removesuffix("_MAJOR")


def boolsToNvMatmulHeuristicsLayout(trans_a: bool, trans_b: bool) -> NvMatmulHeuristicsMatmulLayout:
    """True stands for T. The output is row-major."""
    return NvMatmulHeuristicsMatmulLayout(2 * bool(trans_a) + bool(trans_b))
