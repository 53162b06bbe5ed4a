"""The objects in an answer: C structs with upstream's memory layout, and their plain twins."""

import ctypes
from ctypes import c_uint8, c_uint16, c_uint32, c_uint64
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from gemmwise.integrations.nvmmh.enums import layoutToStr
from gemmwise.types.checks import shown
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError

S = TypeVar("S", bound=ctypes.Structure)


@dataclass(unsafe_hash=True)
class GemmConfig:
    layout: str | None = None
    stages: int | None = None
    split_k: int = 1
    precision: str | None = None
    cta_tile_m: int | None = None
    cta_tile_n: int | None = None
    cta_tile_k: int | None = None
    warp_tile_m: int | None = None
    warp_tile_n: int | None = None
    warp_tile_k: int | None = None
    instr_tile_m: int | None = None
    instr_tile_n: int | None = None
    instr_tile_k: int | None = None
    cluster_m: int = 1
    cluster_n: int = 1
    swizzle_factor: int = 1
    cta_order: int | None = None

    def __str__(self) -> str:
        tiles = " ".join(
            "{}({} {} {})".format(level, *(getattr(self, f"{level}_tile_{axis}") for axis in "mnk"))
            for level in ("cta", "warp", "instr")
        )
        return (
            f"layout({self.layout}) stages({self.stages}) {tiles} splitK({self.split_k}) "
            f"swizz({self.swizzle_factor}) ctaOrder({self.cta_order}) "
            f"cluster({self.cluster_m} {self.cluster_n})"
        )


@dataclass(unsafe_hash=True)
class MatmulProblem:
    transA: bool = False
    transB: bool = False
    M: int | None = None
    N: int | None = None
    K: int | None = None
    batchSize: int = 1


class Origin(NamedTuple):
    """What a struct in an answer stood for, with all that its fields cannot say."""

    backend: str
    config: Config
    fast_accum: bool


class nvmmhKernelConfiguration(ctypes.Structure):
    _origin: Origin | None = None
    _fields_ = (
        ("cta", c_uint16 * 3),
        ("warp", c_uint16 * 3),
        ("instr", c_uint16 * 3),
        ("splitK", c_uint16),
        ("loadStages", c_uint8),
        ("gridSwizzle", c_uint8),
        ("ctaOrder", c_uint8),
        ("cluster", c_uint8 * 2),
    )


class nvmmhMatmulProblem(ctypes.Structure):
    _fields_ = (
        ("M", c_uint32),
        ("N", c_uint32),
        ("K", c_uint32),
        ("batchSize", c_uint32),
        ("matmulLayout", c_uint8),
    )

    def asGemmProblem(self) -> MatmulProblem:
        a, b = (letter == "T" for letter in layoutToStr(self.matmulLayout)[:2])
        return MatmulProblem(a, b, self.M, self.N, self.K, self.batchSize)

    def __str__(self) -> str:
        sizes = (f"{name}: {getattr(self, name)}" for name in ("M", "N", "K", "batchSize"))
        return f"{', '.join(sizes)}, matmulLayout: {layoutToStr(self.matmulLayout)}"


class nvmmhHardwareDescriptor(ctypes.Structure):
    _fields_ = (("data", c_uint64 * 8),)


class nvmmhBackend(ctypes.Structure):
    _fields_ = (("data", c_uint64 * 8),)


def as_struct(field: str, kind: type[S], value: Any) -> S:
    """Given the struct or a pointer to it: ours, or the real package's."""
    if isinstance(value, kind):
        return value
    if isinstance(value, ctypes._Pointer) and value:
        value = value.contents
    if isinstance(value, ctypes.Structure) and tuple(value._fields_) == tuple(kind._fields_):
        return kind.from_buffer_copy(value)
    raise InputError(
        field, f"got {shown(value)}; give an {kind.__name__}, as under that key in an answer"
    )


def unpack(kernel: nvmmhKernelConfiguration, precision: str, layout: str | None) -> GemmConfig:
    tiles = {
        f"{level}_tile_{axis}": size
        for level in ("cta", "warp", "instr")
        for axis, size in zip("mnk", getattr(kernel, level), strict=True)
    }
    return GemmConfig(
        layout=layout,
        stages=kernel.loadStages,
        split_k=kernel.splitK,
        precision=precision,
        cluster_m=kernel.cluster[0],
        cluster_n=kernel.cluster[1],
        swizzle_factor=kernel.gridSwizzle,
        cta_order=kernel.ctaOrder,
        **tiles,
    )
