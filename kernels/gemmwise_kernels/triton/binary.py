"""What the compiler is told about a kernel. Sizes are not in it, so a binary serves many shapes."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from gemmwise.backends.problems import access_bytes
from gemmwise.backends.triton.resources import MAX_ACCUMULATORS
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.problem import AXES, Problem
from gemmwise.types.quantisation import PER_LINE, PER_TENSOR, UNSCALED

_SCALE_KINDS = {UNSCALED: "", PER_TENSOR: "tensor", PER_LINE: "row"}
"""The scales that the kernels can apply, under their names in `device/epilogue.py`."""
_TRITON_TYPES = {
    "fp16": "fp16", "bf16": "bf16", "fp32": "fp32", "fp64": "fp64",
    "int8": "i8", "int32": "i32", "e4m3": "fp8e4nv", "e5m2": "fp8e5",
}  # fmt: skip


@dataclass(frozen=True)
class Output:
    """What happens between the accumulator and D."""

    d_row_major: bool
    batched: bool
    group_axis: str
    alpha: bool
    beta: bool
    from_integers: bool
    """The accumulator is int32, but D is floating-point."""
    bias: bool
    activation: str
    scale_a: str
    """`tensor`, `row`, or empty for none."""
    scale_b: str


@dataclass(frozen=True)
class Spec(Output):
    tile_m: int
    tile_n: int
    tile_k: int
    swap: bool
    """Compute D.T = B.T @ A.T, which puts n on the tensor cores' 64-row side."""
    widths: tuple[int, ...]
    """Tensors are powers of two, so the tile's other side is one accumulator for each of these."""
    tma_loads: bool
    store_width: int
    """The widest slice of an accumulator that one TMA store takes; 0 stores through pointers."""
    persistent: bool
    split: bool
    dependent_launch: bool
    a_row_major: bool
    b_row_major: bool
    multiply_as: str
    fast_accum: bool
    group_slots: int
    """The number of groups, rounded up to a power of two."""


@dataclass(frozen=True)
class ReduceSpec(Output):
    block_m: int
    block_n: int
    unroll: int
    dependent_launch: bool


class Parameter(NamedTuple):
    name: str
    type: str
    divisibility: int
    """What the compiler may assume: bytes for a pointer, else the value's own factor."""


class OperandAccess(NamedTuple):
    """A kernel argument that reaches `a`, `b` or `d`: a TMA descriptor if it has a box."""

    operand: str
    box: tuple[int, int, int] | None


class Binary(NamedTuple):
    spec: Spec | ReduceSpec
    parameters: tuple[Parameter, ...]
    warps: int
    stages: int
    sources: tuple[OperandAccess, ...] = ()


class _Access(NamedTuple):
    """How pointers may reach an operand."""

    element: str
    row_major: bool
    bytes: int
    elements: int


@dataclass(frozen=True)
class ProblemClass:
    """All that a binary depends on in a problem and a GPU."""

    a: _Access
    b: _Access
    d: _Access
    multiply_as: str
    accumulator: str
    fast_accum: bool
    group_slots: int
    dependent_launch: bool
    output: Output

    @classmethod
    def of(cls, problem: Problem, gpu: Gpu, alpha: bool) -> "ProblemClass":
        def access(operand: str) -> _Access:
            matrix, size = getattr(problem, operand), access_bytes(problem, operand)
            element = _TRITON_TYPES[matrix.dtype.name]
            return _Access(element, matrix.row_major, size, size * 8 // matrix.dtype.bits)

        return cls(
            a=access("a"),
            b=access("b"),
            d=access("d"),
            multiply_as=problem.types.multiplied.name,
            accumulator=_TRITON_TYPES[accumulator_type(problem)],
            fast_accum=problem.fast_accum,
            # Up to a warp's width, the number of groups makes no difference.
            group_slots=max(
                gpu.architecture.warp_size, 1 << (len(problem.groups or ()) - 1).bit_length()
            ),
            dependent_launch=gpu.architecture.has_dependent_launch,
            output=Output(
                d_row_major=problem.d.row_major,
                batched=problem.matrix_count("d") > 1,
                group_axis=problem.group_axis or "",
                alpha=alpha,
                beta=problem.beta,
                from_integers=accumulator_type(problem) == "int32" != problem.d.dtype.name,
                bias=problem.bias,
                activation=problem.activation or "",
                scale_a=_SCALE_KINDS[problem.a.quantisation],
                scale_b=_SCALE_KINDS[problem.b.quantisation],
            ),
        )

    def access(self, operand: str) -> _Access:
        return {"a": self.a, "b": self.b, "d": self.d}[operand]


def accumulator_type(problem: Problem) -> str:
    return "fp32" if problem.types.compute.name == "tf32" else problem.types.compute.name


def gemm_binary(kind: ProblemClass, config: Config, store_width: int, split: bool) -> Binary:
    tile = (config.tile_m, config.tile_n, config.tile_k)
    variant = (config.kernel, tile, config.swap_operands, config.warps, config.stages)
    return _gemm_binary(kind, *variant, store_width, split)


@functools.lru_cache(maxsize=16384)
def _gemm_binary(
    kind: ProblemClass,
    kernel: str,
    tile: tuple[int, int, int],
    swap: bool,
    warps: int,
    stages: int,
    store_width: int,
    split: bool,
) -> Binary:
    tile_m, tile_n, tile_k = tile
    columns = tile_m if swap else tile_n
    spec = Spec(
        tile_m=tile_m,
        tile_n=tile_n,
        tile_k=tile_k,
        swap=swap,
        widths=tuple(1 << bit for bit in range(columns.bit_length())[::-1] if columns >> bit & 1),
        tma_loads=kernel != "tiled",
        store_width=store_width,
        persistent=kernel == "persistent",
        split=split,
        dependent_launch=split and kind.dependent_launch,
        a_row_major=kind.a.row_major,
        b_row_major=kind.b.row_major,
        multiply_as=kind.multiply_as,
        fast_accum=kind.fast_accum,
        group_slots=kind.group_slots,
        **vars(kind.output),
    )
    sources = _sources(kind, spec)
    return Binary(spec, _gemm_parameters(kind, spec, sources), warps, stages, sources)


@functools.lru_cache(maxsize=16384)
def reduce_binary(kind: ProblemClass, tile_m: int, tile_n: int, many_splits: bool) -> Binary:
    # Every load of a thread is in flight at once, so more splits mean smaller blocks.
    unroll, elements, warps = (16, 256, 2) if many_splits else (4, 1024, 4)
    # The lowest set bit of a tile's side is the largest block that divides it.
    most_m, most_n = tile_m & -tile_m, tile_n & -tile_n
    if kind.d.row_major:
        block_n = min(most_n, 64)
        block_m = min(most_m, elements // block_n)
    else:
        block_m = min(most_m, 64)
        block_n = min(most_n, elements // block_m)
    spec = ReduceSpec(
        block_m=block_m,
        block_n=block_n,
        unroll=unroll,
        dependent_launch=kind.dependent_launch,
        **vars(kind.output),
    )
    parameters = (
        _source_parameter(kind, "d", OperandAccess("d", None)),
        Parameter("tile_m", "i32", 16),
        Parameter("tile_n", "i32", 16),
        *_shared_parameters(kind, "d"),
    )
    return Binary(spec, parameters, warps, stages=1)


def _sources(kind: ProblemClass, spec: Spec) -> tuple[OperandAccess, ...]:
    def source(operand: str, rows: int, columns: int, tma: bool) -> OperandAccess:
        if not (tma and rows and columns):
            return OperandAccess(operand, None)
        lines, extent = (rows, columns) if kind.access(operand).row_major else (columns, rows)
        return OperandAccess(operand, (1, lines, extent))

    widths = (*spec.widths, *[0] * (MAX_ACCUMULATORS - len(spec.widths)))
    slices = [min(width, spec.store_width) for width in widths]
    if spec.swap:
        return (
            source("b", spec.tile_k, spec.tile_n, spec.tma_loads),
            *(source("a", width, spec.tile_k, spec.tma_loads) for width in widths),
            *(source("d", width, spec.tile_n, True) for width in slices),
        )
    return (
        source("a", spec.tile_m, spec.tile_k, spec.tma_loads),
        *(source("b", spec.tile_k, width, spec.tma_loads) for width in widths),
        *(source("d", spec.tile_m, width, True) for width in slices),
    )


def _gemm_parameters(
    kind: ProblemClass, spec: Spec, sources: tuple[OperandAccess, ...]
) -> tuple[Parameter, ...]:
    # Alignment that the binary never uses is left out, so that more problems share it.
    pointed_at = ("" if spec.tma_loads else "ab") + (
        "d" if spec.beta or not spec.store_width else ""
    )
    left, right = (1 if spec.tma_loads else kind.access(s.operand).elements for s in sources[:2])
    names = ("left", "right0", "right1", "right2", "d0", "d1", "d2")
    return (
        *(_source_parameter(kind, *pair) for pair in zip(names, sources, strict=True)),
        Parameter("offsets", "*i32", 4),
        Parameter("left_batch", "i64", left),
        Parameter("left_ld", "i64", left),
        Parameter("right_batch", "i64", right),
        Parameter("right_ld", "i64", right),
        _size_parameter(kind, "k", pointed_at),
        *(Parameter(name, "i32", 1) for name in ("k_steps", "chunk_steps", "groups")),
        *_shared_parameters(kind, pointed_at),
    )


def _shared_parameters(kind: ProblemClass, pointed_at: str) -> tuple[Parameter, ...]:
    d_elements = kind.d.elements if "d" in pointed_at else 1
    counts = ("tiles_m", "tiles_n", "swizzle", "whole_tiles", "split_tiles", "splits")
    return (
        Parameter("workspace", "*" + kind.accumulator, 16),
        Parameter("c", "*" + kind.d.element, kind.d.bytes),
        Parameter("bias", "*" + kind.d.element, 1),
        Parameter("scale_a", "*fp32", 4),
        Parameter("scale_b", "*fp32", 4),
        Parameter("alpha", "fp64", 1),
        Parameter("beta", "fp64", 1),
        Parameter("d_batch", "i64", d_elements),
        Parameter("d_ld", "i64", d_elements),
        _size_parameter(kind, "m", pointed_at),
        _size_parameter(kind, "n", pointed_at),
        *(Parameter(name, "i32", 1) for name in counts),
    )


def _source_parameter(kind: ProblemClass, name: str, source: OperandAccess) -> Parameter:
    access = kind.access(source.operand)
    if source.box:
        return Parameter(name, f"tensordesc<{access.element}{list(source.box)}>", 1)
    return Parameter(name, "*" + access.element, access.bytes)


def _size_parameter(kind: ProblemClass, axis: str, pointed_at: str) -> Parameter:
    """A known factor of a size keeps the masks along it from splitting vector accesses."""
    factors = [
        kind.access(operand).elements
        for operand in pointed_at
        if AXES[operand][kind.access(operand).row_major] == axis
    ]
    return Parameter(axis, "i32", max(factors, default=1))
