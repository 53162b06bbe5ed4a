"""What our kernels occupy, as Triton 3.6 to 3.9 compile them, and how they divide a problem.

Shared memory is exact for the usual cases and otherwise errs high, so that a config which fits
here also launches. Registers are a fit to the compiler's counts.
"""

import numpy as np

from gemmwise.backends.base import (
    MIN_ASYNC_COPY_BYTES,
    Footprint,
    count_threads,
    register_limit,
    resident_ctas,
)
from gemmwise.backends.problems import (
    access_bytes,
    converts_operands,
    count_tiles,
    depth,
    narrowest_load,
    tma_can_store,
)
from gemmwise.backends.table import Bools, ConfigTable, Floats, Ints, Numbers, remainder
from gemmwise.backends.triton import blocks
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

KERNELS = ("tiled", "tma", "persistent")
MAX_ACCUMULATORS = 3

_STAGING_BYTES = 32768
_BARRIER_BYTES = 512


def footprint(problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
    rows, columns = mma_tile(table)
    tma_loads, persistent = ~table.is_kernel("tiled"), table.is_kernel("persistent")
    tma_store = persistent & tma_can_store(problem)
    instructions = instruction(problem, gpu, table)
    smem = smem_bytes(problem, gpu, table, instructions)
    needed = registers(problem, gpu, table, instructions)
    operands = blocks.operand_columns(problem, table)
    resident = ctas_per_sm(gpu, table, smem, needed, instructions, operands)

    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    ctas, split_tiles, splits, k_steps, chunk_steps = schedule(
        depth(problem), table.tile_k, table.split_k, persistent, tiles, gpu.sms * resident
    )
    return Footprint(
        instruction=instructions,
        mma_rows=rows,
        mma_columns=columns,
        accumulators=blocks.count_accumulators(problem, columns),
        slices=blocks.count_slices(problem, table),
        passes=np.ones_like(rows),
        tma_loads=tma_loads,
        tma_store=tma_store,
        multicasts=np.zeros_like(persistent),
        sums_in_output=np.zeros_like(persistent),
        persistent=persistent,
        load_bytes_a=np.where(tma_loads, 16, access_bytes(problem, "a")),
        load_bytes_b=np.where(tma_loads, 16, access_bytes(problem, "b")),
        store_bytes=np.where(tma_store, 16, access_bytes(problem, "d")),
        buffers=buffers(table, instructions),
        smem_bytes=smem,
        registers=needed,
        ctas_per_sm=resident,
        tiles=tiles,
        ctas=ctas,
        split_tiles=split_tiles,
        splits=splits.astype(np.int64),
        k_steps=k_steps.astype(np.int64),
        chunk_steps=chunk_steps.astype(np.int64),
    )


def schedule(
    k: float, tile_k: Numbers, split_k: Numbers, persistent: Bools, tiles: Floats, slots: Numbers
) -> tuple[Floats, ...]:
    """The fields of a Footprint from `ctas` on. A persistent kernel splits only its last wave."""
    k_steps = np.ceil(k / tile_k)
    chunk_steps = np.ceil(k_steps / split_k)
    splits = np.ceil(k_steps / chunk_steps)
    split_tiles = np.where(persistent, remainder(tiles, np.maximum(slots, 1)), tiles) * (splits > 1)
    items = tiles + split_tiles * (splits - 1)
    ctas = np.where(persistent, np.minimum(items, slots), items)
    return ctas, split_tiles, np.where(split_tiles > 0, splits, 1), k_steps, chunk_steps


def mma_tile(table: ConfigTable) -> tuple[Ints, Ints]:
    """The tile's rows and columns as the kernel sees them, after any swap."""
    swap = table.swap_operands
    return np.where(swap, table.tile_n, table.tile_m), np.where(swap, table.tile_m, table.tile_n)


def instruction(problem: Problem, gpu: Gpu, table: ConfigTable) -> Ints:
    dtype = problem.types.multiplied.name
    if dtype in ("fp32", "complex64"):
        return np.full(len(table), Instruction.FMA)
    # Triton uses tcgen05 for int8 from 3.8 on.
    arch = gpu.architecture
    wide = arch.wide_instruction
    if wide is None or dtype in (*arch.wide_instruction_lacks, *arch.triton_leaves_to_mma_sync):
        return np.full(len(table), Instruction.MMA_SYNC)
    rows, _ = mma_tile(table)
    fits: Bools = (rows >= 64) & (table.warps >= 4) & ~blocks.is_sliced(problem, table)
    if problem.types.is_microscaled:
        # Triton emulates the scales of other tiles in bf16.
        fits &= (rows >= 128) & (table.warps <= 8)
    return np.where(fits, wide, Instruction.MMA_SYNC)


def buffers(table: ConfigTable, instructions: Ints) -> Ints:
    # The older instructions read registers, which hold the last stage.
    reads_smem = instructions >= Instruction.WGMMA
    return np.where(reads_smem, table.stages, np.maximum(table.stages - 1, 1))


def store_width(problem: Problem, table: ConfigTable) -> Ints:
    """The widest slice of an accumulator that one TMA store stages in shared memory."""
    rows, _ = mma_tile(table)
    width: Ints = np.clip(_STAGING_BYTES * 8 // (rows * problem.d.dtype.bits), 16, 256)
    return width


def smem_bytes(problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints) -> Ints:
    rows, columns = mma_tile(table)
    d_bytes = problem.d.dtype.bits // 8
    widest = 1 << np.log2(columns).astype(np.int64)
    # Before a store through pointers, the block is rearranged in shared memory.
    in_slices = (table.swap_operands != problem.d.row_major) & (d_bytes == 2)
    rearranged = rows * np.where(in_slices, np.minimum(widest, 128), widest) * d_bytes
    if problem.beta:
        rearranged = rows * widest * max(4, d_bytes)
    epilogue = rearranged
    persistent = table.is_kernel("persistent")
    if tma_can_store(problem):
        # Slices of equal width share a buffer.
        width = store_width(problem, table)
        staged = rows * (columns % width + np.where(columns >= width, width, 0)) * d_bytes
        is_transposed = table.swap_operands == problem.d.row_major
        # These rearrange the block first, even for TMA.
        both = (
            problem.beta | (is_transposed & (instructions == Instruction.FMA)) | (table.warps > 8)
        )
        epilogue = np.where(persistent, staged + both * rearranged, rearranged)
    if problem.bias or problem.has_scale_vectors:
        epilogue = epilogue + 8 * np.maximum(rows, columns)

    # Only a persistent kernel stores one tile while it loads the next.
    pipeline = _pipeline_bytes(problem, table, instructions)
    if problem.has_block_scales:
        pipeline += blocks.scale_bytes(problem, table, instructions, count_threads(gpu, table))
        if problem.types.is_microscaled and gpu.architecture.tensor_memory_columns:
            # Operands that are emulated in bf16 may pass through it once more.
            pipeline += 2 * (rows + columns) * table.tile_k * (instructions < Instruction.WGMMA)
        # Slices add up their sums here.
        epilogue = epilogue + 4 * rows * columns * table.warps * blocks.is_sliced(problem, table)
    if problem.beta:
        # C may be fetched while the pipeline still holds its buffers.
        may_be_older = instructions < Instruction.WGMMA
        if problem.types.multiplied.name == "int8":  # As it is before Triton 3.8.
            may_be_older |= instructions == Instruction.TCGEN05
        pipeline += rows * widest * d_bytes * ~persistent * may_be_older
    needed = np.where(persistent, pipeline + epilogue, np.maximum(pipeline, epilogue))
    partial = rows * widest * max(4, problem.types.compute.bits // 8) * (table.split_k > 1)
    total: Ints = np.maximum(needed, partial) + _BARRIER_BYTES
    return total


def _pipeline_bytes(problem: Problem, table: ConfigTable, instructions: Ints) -> Ints:
    tiled = table.is_kernel("tiled")
    depth = buffers(table, instructions)
    a = table.tile_m * table.tile_k * problem.a.dtype.bits // 8
    b = table.tile_n * table.tile_k * problem.b.dtype.bits // 8
    # What passes through registers on its way in has one buffer, or two on Blackwell.
    copies = 1 + (instructions == Instruction.TCGEN05)
    total = np.zeros_like(a)
    is_weight_only = problem.types.is_weight_only
    b_depth = np.maximum(table.stages - 1, 1) if is_weight_only else depth
    for operand, panel, held in (("a", a, depth), ("b", b, b_depth)):
        is_synchronous = tiled & (access_bytes(problem, operand) < MIN_ASYNC_COPY_BYTES)
        total += panel * np.where(is_synchronous, copies, held)
    if is_weight_only:
        # A wide instruction reads its columns from shared memory.
        total += 4 * b * copies * ((instructions >= Instruction.WGMMA) & ~table.swap_operands)
        # Weights that several warps need may be rearranged there first.
        is_shared = ~table.swap_operands | (table.tile_n < 16 * table.warps)
        is_older = (instructions < Instruction.WGMMA) & ~blocks.is_sliced(problem, table)
        total += b * (is_shared & is_older)
        total += 4 * b * (is_shared & table.swap_operands & (instructions == Instruction.TCGEN05))
    elif problem.a.dtype.bits != problem.b.dtype.bits:
        total += 2 * b * copies
    elif converts_operands(problem):
        total += (a + b) * copies
    elif problem.types.multiplied.name in ("fp32", "fp64"):
        total += np.where(table.swap_operands, a, b) * ~tiled
    return total


def registers(problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints) -> Ints:
    rows, columns = mma_tile(table)
    threads = count_threads(gpu, table)
    words = max(problem.types.compute.bits // 32, 1) * (1 if problem.fast_accum else 2)
    accumulator = rows * columns * words * blocks.count_slices(problem, table) / threads
    # Blackwell's accumulators pass through registers only in the epilogue, a part at a time.
    accumulator = accumulator * np.where(instructions == Instruction.TCGEN05, 0.8, 1)
    count = accumulator + 26 + 0.15 * accumulator * (table.split_k > 1)

    step_bits = table.tile_k * (
        table.tile_m * problem.a.dtype.bits + table.tile_n * problem.b.dtype.bits
    )
    # These instructions hold a step's operands in registers: FMA all that its thread multiplies.
    count += np.where(instructions == Instruction.MMA_SYNC, 0.5 * accumulator, 0)
    count += np.where(instructions == Instruction.FMA, np.sqrt(accumulator) * table.tile_k / 2, 0)
    if problem.has_block_scales:
        count += blocks.scale_registers(problem, table, instructions, columns, threads)
    if converts_operands(problem) and not problem.types.is_weight_only:
        count += step_bits / 64 / threads
    if problem.b.dtype.name == "int8" != problem.a.dtype.name and problem.b.row_major:
        # Weights that must be both transposed and widened are moved one at a time.
        count += 6 * table.tile_n * table.tile_k / threads
    # Each access through a pointer keeps its own address.
    addresses = 2 * step_bits / (8 * narrowest_load(problem)) / threads + 0.2 * accumulator + 8
    count += addresses * table.is_kernel("tiled")
    if words == 1:
        # Rather than spill, the assembler fetches fewer operands ahead.
        needed = count - np.where(instructions == Instruction.MMA_SYNC, 0.35 * accumulator, 0)
        count = np.maximum(needed, np.minimum(count, register_limit(gpu.architecture, table.warps)))
    whole: Ints = count.astype(np.int64)
    return whole


def tensor_memory_columns(table: ConfigTable, instructions: Ints, operands: Ints | int = 0) -> Ints:
    """Blackwell keeps accumulators in 128 lanes of their own memory; twice, if persistent."""
    rows, columns = mma_tile(table)
    used = np.maximum(rows // 128, 1) * columns * (1 + table.is_kernel("persistent")) + operands
    allocated: Ints = 1 << np.ceil(np.log2(np.maximum(used, 32))).astype(np.int64)
    return np.where(instructions == Instruction.TCGEN05, allocated, 0)


def ctas_per_sm(
    gpu: Gpu,
    table: ConfigTable,
    smem: Ints,
    wanted_registers: Ints,
    instructions: Ints,
    operand_columns: Ints | int = 0,
) -> Ints:
    resident = resident_ctas(gpu, table.warps, smem, wanted_registers)
    # This sizes a persistent grid, so it must hold however many registers the compiler takes.
    guaranteed = np.where(table.warps <= 4, 2, 1)
    resident = np.where(table.is_kernel("persistent"), np.minimum(resident, guaranteed), resident)
    if most := gpu.architecture.tensor_memory_columns:
        columns = np.maximum(tensor_memory_columns(table, instructions, operand_columns), 1)
        resident = np.minimum(resident, most // columns)
    return resident


def ctas_that_fit(gpu: Gpu, table: ConfigTable, used: Footprint) -> Ints:
    fit = ctas_per_sm(gpu, table, used.smem_bytes, used.registers, used.instruction)
    # A persistent kernel's grid is never larger than its backend makes it.
    return np.where(used.persistent, np.minimum(fit, used.ctas_per_sm), fit).clip(min=1)
