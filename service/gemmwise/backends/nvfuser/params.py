"""A config as the MatmulParams of February 2025."""

import math

from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES
from gemmwise.backends.nvfuser.faults import safely_stores_by_tma
from gemmwise.types.config import Config
from gemmwise.types.problem import Matrix, Problem
from gemmwise.types.rankings import MatmulParams

_OPERAND_BYTES = 2
_ACCUMULATOR_BYTES = 4


def matmul_params(c: Config, problem: Problem, spare_bytes: int) -> MatmulParams:
    """`spare_bytes` is the shared memory that a CTA can add, with no fewer CTAs on an SM."""
    assert c.warp_m and c.warp_n and c.warp_k and c.instr_k
    is_hopper = c.kernel != "ampere"
    # nvFuser fills the whole pipeline before its main loop.
    stages = min(c.stages, math.ceil(math.ceil(problem.k / c.split_k) / c.tile_k))
    narrowest_load = min(problem.a.line_alignment, problem.b.line_alignment)

    stage_bytes = (c.tile_m + c.tile_n) * c.tile_k * _OPERAND_BYTES
    sums_bytes = c.tile_m * c.tile_n * _ACCUMULATOR_BYTES
    room_bytes = c.stages * stage_bytes + spare_bytes
    may_stage = not is_hopper or safely_stores_by_tma(c.split_k, c.tile_n, c.warp_n)
    stages_sums = sums_bytes <= room_bytes and may_stage
    # On Hopper, starting where the operands did is what aligns the buffer for TMA.
    reuses = is_hopper or stages * stage_bytes + sums_bytes > room_bytes

    return MatmulParams(
        mma_macro=f"{'Hopper' if is_hopper else 'Ampere'}_{c.instr_m}_{c.instr_n}_{c.instr_k}",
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
    sides = [
        (c.cluster_m, math.ceil(problem.m / c.tile_m)),
        (c.cluster_n, math.ceil(problem.n / c.tile_n)),
    ]
    (x, along), (y, across) = sides if c.raster == "along_m" else sides[::-1]
    return math.gcd(x, along), math.gcd(y, math.ceil(across / c.swizzle)), 1
