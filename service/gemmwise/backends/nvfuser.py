"""The `nvfuser` backend: the Ampere and Hopper matmul schedulers of nvFuser."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES, Backend, Entries, Refusal, Rule, smem_share
from gemmwise.backends.cuda.backend import CudaBackend
from gemmwise.backends.cuda.kernels import (
    MULTISTAGE,
    WARP_SPECIALIZED,
    Design,
    Shape,
    warp_shapes,
    wide_shapes,
)
from gemmwise.backends.problems import tma_obstacle
from gemmwise.backends.table import IN_PLACE, ConfigTable
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.problem import Matrix, Problem
from gemmwise.types.rankings import MatmulParams

_DESIGNS = {"ampere": MULTISTAGE, "hopper": WARP_SPECIALIZED}
_WIDTHS = (16, 32, 64, 128, 192, 256)
_MAX_CLUSTER = 8
_MAX_SWIZZLE = 255

_OPERAND_BYTES = 2
_ACCUMULATOR_BYTES = 4
_TMA_STORE_COLUMNS = 64


class NvfuserBackend(CudaBackend):
    name = "nvfuser"
    designs = _DESIGNS
    splits = dict.fromkeys(_DESIGNS, (IN_PLACE,))
    clusters = ((1, 1), (2, 1), (1, 2))
    sums_in_output = False

    def refusals(self, problem: Problem, gpu: Gpu) -> Iterator[Refusal]:
        types = problem.types
        yield (
            "gpu",
            gpu.architecture.has_tma and not _is_hopper(gpu),
            f"the nvfuser backend is for sm80 to sm90, but {gpu.name} is sm{gpu.arch}; "
            "use the generic backend",
        )
        yield (
            "precision",
            types.a != types.b or types.a.bits != 16 or types.compute.name != "fp32",
            f"nvFuser cannot schedule {types}; it multiplies fp16 or bf16, alike in A and B, "
            "and sums in fp32; use the generic backend",
        )
        yield "groups", problem.groups, "nvFuser's scheduler has none; use generic or triton"
        if _is_hopper(gpu):
            obstacle = tma_obstacle(problem, gpu)
            yield "problem", obstacle, f"nvFuser loads by TMA on Hopper, and {obstacle}; pad it"

    def obstacle(self, kernel: str, problem: Problem, gpu: Gpu) -> str | None:
        if kernel == "ampere" and _is_hopper(gpu):
            return f"nvFuser schedules for Hopper on {gpu.name}"
        return super().obstacle(kernel, problem, gpu)

    def shapes(self, problem: Problem, gpu: Gpu) -> Iterator[Shape]:
        yield from warp_shapes("ampere", (16, 16, 16), sliced=False)
        rows = ((64, 64), (128, 64), (192, 64), (256, 128))
        yield from wide_shapes("hopper", WARP_SPECIALIZED, problem, rows, _WIDTHS)

    def rules(self, problem: Problem, gpu: Gpu, t: ConfigTable, d: Design) -> Iterator[Rule]:
        g = t.geometry
        yield g.warp_k != t.tile_k, "nvFuser's warps do not divide K; set warp_k to tile_k"
        yield (
            (d.instruction == Instruction.MMA_SYNC) & (g.instr_k != 16),
            "the instruction must be 16x8x16 or 16x16x16",
        )
        yield g.cluster_m * g.cluster_n > _MAX_CLUSTER, f"a cluster has at most {_MAX_CLUSTER} CTAs"
        yield t.swizzle > _MAX_SWIZZLE, f"swizzle must be at most {_MAX_SWIZZLE}"

    def size_rules(self, problem: Problem, t: ConfigTable) -> Iterator[Rule]:
        g = t.geometry
        is_clustered = g.cluster_m * g.cluster_n > 1
        rows, columns = np.ceil(problem.m / t.tile_m), np.ceil(problem.n / t.tile_n)
        yield (
            (rows % g.cluster_m + columns % g.cluster_n) > 0,
            "the cluster must divide the number of tiles along m and n",
        )
        yield is_clustered & (t.split_k > 1), "nvFuser replaces the cluster of a split; give 1x1"

    def with_extras(self, entries: Entries, problem: Problem, gpu: Gpu, asked: Backend) -> Entries:
        """Each config spelled out as nvFuser's MatmulParams."""
        if not entries:
            return entries
        table = ConfigTable.of(self.kernels, [entry.config for entry in entries])
        used = asked.footprint(problem, gpu, table)
        spare = (smem_share(gpu, used.ctas_per_sm.clip(1)) - used.smem_bytes).clip(0)
        if asked.search_options.get("smem_epilogue"):
            # The footprint has set this much aside for the very purpose.
            spare += table.tile_m * table.tile_n * problem.d.dtype.bits // 8
        return tuple(
            dataclasses.replace(entry, matmul_params=_matmul_params(entry.config, problem, room))
            for entry, room in zip(entries, spare.tolist(), strict=True)
        )


def _is_hopper(gpu: Gpu) -> bool:
    return gpu.architecture.wide_instruction == Instruction.WGMMA


def _matmul_params(c: Config, problem: Problem, spare_bytes: int) -> MatmulParams:
    """`spare_bytes` is the shared memory that a CTA can add, with no fewer CTAs on an SM."""
    assert c.warp_m and c.warp_n and c.warp_k and c.instr_k
    is_hopper = c.kernel == "hopper"
    # nvFuser fills the whole pipeline before its main loop.
    stages = min(c.stages, math.ceil(math.ceil(problem.k / c.split_k) / c.tile_k))
    narrowest_load = min(problem.a.line_alignment, problem.b.line_alignment)

    stage_bytes = (c.tile_m + c.tile_n) * c.tile_k * _OPERAND_BYTES
    sums_bytes = c.tile_m * c.tile_n * _ACCUMULATOR_BYTES
    room_bytes = c.stages * stage_bytes + spare_bytes
    misaligns_tma = is_hopper and c.warp_n != c.tile_n and c.warp_n % _TMA_STORE_COLUMNS > 0
    stages_sums = sums_bytes <= room_bytes and not misaligns_tma
    # On Hopper, starting where the operands did is what aligns the buffer for TMA.
    reuses = is_hopper or stages * stage_bytes + sums_bytes > room_bytes

    return MatmulParams(
        mma_macro=f"{c.kernel.capitalize()}_{c.instr_m}_{c.instr_n}_{c.instr_k}",
        cta_tile=(c.tile_m, c.tile_n, c.tile_k),
        warp_tile=(c.warp_m, c.warp_n, c.warp_k),
        circular_buffer_smem_write=stages > 1,
        circular_buffer_smem_read=not is_hopper and c.warp_k >= 2 * c.instr_k,
        smem_circular_buffer_stage=stages,
        smem_circular_buffer_prefetch_gap=1,
        supported_vec_size=(_vector(problem.a), _vector(problem.b), _epilogue_vector(problem)),
        async_gmem_load_operands=is_hopper
        or (stages > 1 and narrowest_load >= MIN_ASYNC_COPY_BYTES),
        cta_order="RowMajor" if c.raster == "along_m" else "ColumnMajor",
        grid_swizzle_factor=c.swizzle,
        use_smem_epilogue=stages_sums,
        promote_prologue_smem_reuse=stages_sums and reuses,
        splitk_factor=c.split_k,
        cluster_dims=_cluster_dims(c, problem),
    )


def _vector(matrix: Matrix) -> int:
    return max(matrix.line_alignment * 8 // matrix.dtype.bits, 1)


def _epilogue_vector(problem: Problem) -> int:
    """One size serves the output and whatever the epilogue reads."""
    read = problem.d._replace(dtype=problem.types.c) if problem.beta else problem.d
    return min(_vector(problem.d), _vector(read))


def _cluster_dims(c: Config, problem: Problem) -> tuple[int, int, int]:
    """The grid's x runs the way of the raster, and the swizzle folds its y."""
    assert c.cluster_m and c.cluster_n
    if c.raster == "along_m":
        x, y, tiles_across = c.cluster_m, c.cluster_n, math.ceil(problem.n / c.tile_n)
    else:
        x, y, tiles_across = c.cluster_n, c.cluster_m, math.ceil(problem.m / c.tile_m)
    return x, math.gcd(y, math.ceil(tiles_across / c.swizzle)), 1
