"""What the engines' kernels occupy, as Triton 3.6 to 3.9 compile them.

Shared memory is exact for the usual cases and otherwise errs high, so that a config which fits
here also launches. Registers that were never counted come from a fit to those that were.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import Footprint, count_threads
from gemmwise.backends.problems import access_bytes
from gemmwise.backends.table import Bools, ConfigTable, Ints
from gemmwise.backends.triton import resources as shared
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_BARRIER_BYTES = 8
_LEAST_MMA_ROWS = 16
_LEAST_OTHER_REGISTERS = 16
_STAGED_BYTES_PER_WARP = 4096


class TmaUse(NamedTuple):
    """For each config, whether TMA loads that operand."""

    rows: Bools
    weights: Bools


def swaps(problem: Problem, gpu: Gpu, table: ConfigTable) -> Bools:
    """Both engines swap fp8 operands where that lets a short tile use Hopper's instruction."""
    may = problem.types.is_fp8 and gpu.architecture.wide_instruction == Instruction.WGMMA
    return (table.tile_m < 64) & (table.tile_n >= 64) & may


def footprint(
    problem: Problem,
    gpu: Gpu,
    table: ConfigTable,
    rows: Sequence[int],
    by_tma: TmaUse,
    scale_lines: int | None,
    counted_registers: Ints | int,
) -> Footprint:
    """Each of `rows` is padded to whole tiles."""
    swapped = swaps(problem, gpu, table)
    mma_rows = np.maximum(np.where(swapped, table.tile_n, table.tile_m), _LEAST_MMA_ROWS)
    instructions = _instruction(problem, gpu, table, mma_rows)
    smem = _smem_bytes(problem, table, instructions, by_tma, scale_lines)
    fitted = _registers(problem, gpu, table, instructions, by_tma)
    registers = np.where(counted_registers, counted_registers, fitted)
    sizes, counts = np.unique(rows, return_counts=True)
    heights, height_of = np.unique(table.tile_m, return_inverse=True)
    blocks = counts @ np.ceil(np.divide.outer(sizes, heights))
    tiles = blocks[height_of] * np.ceil(problem.n / table.tile_n)
    k_steps, ones, never = -(-problem.k // table.tile_k), np.ones_like(smem), np.zeros_like(swapped)
    return Footprint(
        instruction=instructions,
        mma_rows=mma_rows,
        mma_columns=np.where(swapped, table.tile_m, table.tile_n),
        accumulators=ones,
        slices=ones,
        passes=ones,
        tma_loads=by_tma.weights,
        tma_store=never,
        multicasts=never,
        sums_in_output=never,
        persistent=never,
        load_bytes_a=ones * access_bytes(problem, "a"),
        load_bytes_b=ones * (1 if problem.types.is_weight_only else access_bytes(problem, "b")),
        store_bytes=ones * access_bytes(problem, "d"),
        buffers=shared.buffers(table, instructions),
        smem_bytes=smem,
        registers=registers,
        ctas_per_sm=shared.ctas_per_sm(gpu, table, smem, registers, instructions),
        tiles=tiles,
        ctas=tiles,
        split_tiles=np.zeros_like(tiles),
        splits=ones,
        k_steps=k_steps,
        chunk_steps=k_steps,
    )


def _instruction(problem: Problem, gpu: Gpu, table: ConfigTable, mma_rows: Ints) -> Ints:
    arch = gpu.architecture
    lacks = (*arch.wide_instruction_lacks, *arch.triton_leaves_to_mma_sync)
    if arch.wide_instruction is None or problem.types.multiplied.name in lacks:
        return np.full(len(table), Instruction.MMA_SYNC)
    fits = (mma_rows >= 64) & (table.warps >= 4)
    return np.where(fits, arch.wide_instruction, Instruction.MMA_SYNC)


def _smem_bytes(
    problem: Problem,
    table: ConfigTable,
    instructions: Ints,
    by_tma: TmaUse,
    scale_lines: int | None,
) -> Ints:
    depth, weights = shared.buffers(table, instructions), table.tile_n * table.tile_k
    total = depth * table.tile_m * table.tile_k * problem.a.dtype.bits // 8
    if problem.types.is_weight_only:
        # int4 weights are not fetched ahead. They pass through once, as 16 bits.
        total += 2 * weights
    else:
        total += depth * weights * problem.b.dtype.bits // 8
    if problem.a.dtype.bits == 2 * problem.b.dtype.bits:
        # A wide instruction reads a widened copy, which takes the place of the last stage.
        total += weights * (instructions >= Instruction.WGMMA)
    if problem.a.dtype.bits > problem.b.dtype.bits:
        total += 2 * weights * (instructions == Instruction.TCGEN05)
    if problem.rescales_sums:
        longest = np.maximum(
            table.tile_m * (table.tile_m > 64), table.tile_n * (table.tile_n > (scale_lines or 0))
        )
        total += 4 * longest
    rearranged = np.minimum(2 * table.tile_m * table.tile_n, _STAGED_BYTES_PER_WARP * table.warps)
    barriers = by_tma.weights * depth + 2 * by_tma.rows + 4 * (instructions == Instruction.TCGEN05)
    size: Ints = np.maximum(total, rearranged) + _BARRIER_BYTES * barriers
    return size


def _registers(
    problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints, by_tma: TmaUse
) -> Ints:
    threads, is_wide = count_threads(gpu, table), instructions >= Instruction.WGMMA
    sums = table.tile_m * table.tile_n / threads
    a_bytes = table.tile_k * problem.a.dtype.bytes
    # Each 16-byte load keeps its own address.
    a_loads = np.maximum(table.tile_m * a_bytes / (16 * threads), 1)
    b_loads = np.maximum(table.tile_n * table.tile_k * problem.b.dtype.bytes / (16 * threads), 1)
    a_loads, b_loads = a_loads * ~by_tma.rows, b_loads * ~by_tma.weights
    count = (
        np.where(is_wide, 15 + 1.13 * sums + 3.65 * a_loads, 28 + 1.55 * sums + 2.85 * a_loads)
        + 2.45 * b_loads
    )
    if problem.rescales_sums:
        # A second accumulator, and where the operands are swapped, a scale for each column.
        count = 19 + 2.2 * sums + 1.6 * a_loads + 2.4 * b_loads
        count += np.where(table.tile_m < 64, 0.55 * table.tile_m, 0.4 * sums * (table.warps > 4))
        count += 0.4 * sums * (table.tile_m > 64) * (table.warps <= 4) + 12 * ~is_wide
    elif problem.types.is_weight_only:
        # Each weight and its scale are loaded by themselves.
        count = np.where(is_wide, sums + 4.3 * a_loads + 44 * b_loads, 20 * a_loads + 56 * b_loads)
        count -= np.where(is_wide, 5, 25)
    elif problem.types.is_fp8:
        count += 0.25 * sums + 5
    elif problem.a.dtype.bits == 8:
        # The integer products are added to float sums.
        count = 36 + 2.25 * sums + 2.4 * a_loads + 2.8 * b_loads
    elif problem.b.dtype.bits == 8:
        count += 0.1 * sums + 22
    else:
        count += 14 * a_loads * (by_tma.weights & ~is_wide)
    whole: Ints = np.maximum(count, sums + _LEAST_OTHER_REGISTERS).astype(np.int64)
    return whole
