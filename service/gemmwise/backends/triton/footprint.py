"""What our kernels occupy, and how they divide a problem into work items."""

import math

import numpy as np

from gemmwise.backends.base import Footprint, Instruction
from gemmwise.backends.table import Bools, ConfigTable, Floats, Ints
from gemmwise.gpus import Gpu
from gemmwise.problem import Matrix, Problem

KERNELS = ("tiled", "tma", "persistent")

_REGISTERS_PER_SM = 65536
_SMEM_RESERVED_PER_CTA = 1024


def footprint(problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
    rows, columns = mma_tile(table)
    tma_loads, persistent = ~table.is_kernel("tiled"), table.is_kernel("persistent")
    instruction = _instruction(problem, gpu, table)
    buffers = np.where(
        instruction >= Instruction.WGMMA, table.stages, np.maximum(table.stages - 1, 1)
    )
    tma_store = persistent & tma_can_store(problem)
    stage = (
        table.tile_k
        * (table.tile_m * problem.a.dtype.bits + table.tile_n * problem.b.dtype.bits)
        // 8
    )
    staging = rows * np.minimum(columns, 128) * problem.d.dtype.bits // 8
    smem = (
        np.where(persistent, stage * buffers + staging, np.maximum(stage * buffers, staging)) + 128
    )
    registers = rows * columns // (32 * table.warps) + np.where(tma_loads, 30, 64)
    ctas_per_sm = _ctas_per_sm(gpu, table, smem, registers)
    ctas_per_sm = np.where(persistent, np.minimum(ctas_per_sm, 1 + (table.warps <= 4)), ctas_per_sm)

    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    k = problem.k if problem.group_axis != "k" else ceil_div(problem.k, problem.matrix_count("d"))
    k_steps = -(-k // table.tile_k)
    chunk_steps = -(-k_steps // table.split_k)
    splits = -(-k_steps // chunk_steps)
    slots = gpu.sms * ctas_per_sm
    split_tiles = np.where(persistent, tiles % np.maximum(slots, 1), tiles) * (splits > 1)
    items = tiles + split_tiles * (splits - 1)
    return Footprint(
        instruction=instruction,
        mma_rows=rows,
        mma_columns=columns,
        accumulators=np.bitwise_count(columns).astype(np.int64),
        tma_loads=tma_loads,
        tma_store=tma_store,
        persistent=persistent,
        load_bytes_a=np.where(tma_loads, 16, access_bytes(problem, "a")),
        load_bytes_b=np.where(tma_loads, 16, access_bytes(problem, "b")),
        store_bytes=np.where(tma_store, 16, access_bytes(problem, "d")),
        buffers=buffers,
        smem_bytes=smem,
        registers=registers,
        ctas_per_sm=ctas_per_sm,
        ctas=np.where(persistent, np.minimum(items, slots), items),
        tiles=tiles,
        split_tiles=split_tiles,
        splits=np.where(split_tiles > 0, splits, 1),
        k_steps=k_steps,
        chunk_steps=chunk_steps,
    )


def ceil_div(total: int, part: int) -> int:
    return -(-total // part)


def mma_tile(table: ConfigTable) -> tuple[Ints, Ints]:
    """The tile's rows and columns as the kernel sees them, after any swap."""
    swap = table.swap_operands
    return np.where(swap, table.tile_n, table.tile_m), np.where(swap, table.tile_m, table.tile_n)


def count_tiles(problem: Problem, tile_m: Ints, tile_n: Ints) -> Floats:
    def along(axis: str, tile: Ints) -> Floats:
        sizes = problem.groups if problem.group_axis == axis else None
        counts: Floats = np.ceil(np.divide.outer(sizes or [getattr(problem, axis)], tile)).sum(0)
        return counts

    return along("m", tile_m) * along("n", tile_n) * problem.matrix_count("d")


def ragged_along_lines(problem: Problem, operand: str) -> bool:
    """Whether groups begin at arbitrary places within the operand's contiguous lines."""
    axes = {"a": "mk", "b": "kn", "d": "mn"}[operand]
    matrix: Matrix = getattr(problem, operand)
    return problem.group_axis == axes[matrix.row_major]


def access_bytes(problem: Problem, operand: str) -> int:
    """The widest aligned access that never straddles the end of a line."""
    matrix: Matrix = getattr(problem, operand)
    size = matrix.dtype.bits // 8
    if ragged_along_lines(problem, operand):
        return size
    return math.gcd(matrix.ld * size, matrix.contiguous_extent * size, 16)


def tma_can_store(problem: Problem) -> bool:
    # A descriptor clips at the end of D, not at the end of a group.
    return problem.d.pitch_alignment >= 16 and problem.group_axis not in ("m", "n")


def _instruction(problem: Problem, gpu: Gpu, table: ConfigTable) -> Ints:
    dtype = problem.types.multiplied.name
    if dtype == "fp32":
        return np.full(len(table), Instruction.FMA)
    wide = {9: Instruction.WGMMA, 10: Instruction.TCGEN05}.get(gpu.arch // 10)
    if wide is None or dtype == "fp64":
        return np.full(len(table), Instruction.MMA_SYNC)
    fits: Bools = (mma_tile(table)[0] >= 64) & (table.warps >= 4)
    return np.where(fits, wide, Instruction.MMA_SYNC)


def _ctas_per_sm(gpu: Gpu, table: ConfigTable, smem: Ints, registers: Ints) -> Ints:
    by_smem = gpu.smem_per_sm_kib * 1024 // (smem + _SMEM_RESERVED_PER_CTA)
    allocated = (np.minimum(registers, 255) + 7) // 8 * 8
    by_registers = np.maximum(_REGISTERS_PER_SM // (allocated * 32 * table.warps), 1)
    by_warps = (48 if gpu.arch in (86, 89, 120) else 64) // table.warps
    resident: Ints = np.minimum(np.minimum(by_smem, by_registers), np.minimum(by_warps, 16))
    return resident
