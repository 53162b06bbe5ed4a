"""What Inductor's templates occupy, as Triton 3.6 to 3.9 compile them.

Shared memory is exact where the pipeline's buffers set it, and otherwise errs high, so that a
config which fits here also launches.
"""

import math

import numpy as np

from gemmwise.backends.base import MIN_ASYNC_COPY_BYTES, Footprint, count_threads
from gemmwise.backends.problems import access_bytes, count_tiles
from gemmwise.backends.table import Bools, ConfigTable, Ints
from gemmwise.backends.triton import resources as shared
from gemmwise.backends.triton.blocks import SCALE_BLOCK
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Matrix, Problem

_BARRIER_BYTES = 8
# Three tf32 instructions, each a quarter as deep as one for fp8.
_TF32X3_PASSES = 3 * 4


def footprint(problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
    persistent, decomposed = table.is_kernel("persistent"), table.is_kernel("decompose_k")
    splits = table.split_k
    instruction = shared.instruction(problem, gpu, table)
    load_a, load_b = (load_bytes(problem, gpu, table, instruction, name) for name in "ab")
    tma_loads = persistent
    if decomposed.any():
        load_a, load_b = _within_parts(problem, splits, load_a, load_b)
        # cuBLAS has TMA and the wide instructions only in its kernels for aligned operands.
        is_aligned = np.minimum(load_a, load_b) == 16
        tma_loads = persistent | (decomposed & is_aligned & bool(gpu.architecture.wide_instruction))
        older = np.minimum(instruction, Instruction.MMA_SYNC)
        instruction = np.where(decomposed & ~is_aligned, older, instruction)

    smem = smem_bytes(problem, gpu, table, instruction)
    smem = np.where(decomposed, np.minimum(smem, gpu.smem_per_block_kib * 1024), smem)
    count_registers = _scaling_registers if problem.has_block_scales else shared.registers
    registers = count_registers(problem, gpu, table, instruction)
    ctas_per_sm = shared.ctas_per_sm(gpu, table, smem, registers, instruction)

    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    chunk_steps = -(-(problem.k // splits) // table.tile_k)
    return Footprint(
        instruction=instruction,
        mma_rows=table.tile_m,
        mma_columns=table.tile_n,
        accumulators=np.ones_like(splits),
        slices=np.ones_like(splits),
        passes=np.full_like(splits, _TF32X3_PASSES if problem.has_block_scales else 1),
        tma_loads=tma_loads,
        tma_store=np.zeros_like(persistent),
        multicasts=np.zeros_like(persistent),
        sums_in_output=np.zeros_like(persistent),
        persistent=persistent,
        load_bytes_a=load_a,
        load_bytes_b=load_b,
        store_bytes=np.full_like(splits, access_bytes(problem, "d")),
        buffers=_buffers(problem, table, instruction),
        smem_bytes=smem,
        registers=registers,
        ctas_per_sm=np.where(persistent, 1, ctas_per_sm),
        ctas=np.where(persistent, np.minimum(tiles, gpu.sms), tiles * splits),
        tiles=tiles,
        split_tiles=tiles * decomposed,
        splits=splits,
        k_steps=chunk_steps * splits,
        chunk_steps=chunk_steps,
    )


def _buffers(problem: Problem, table: ConfigTable, instructions: Ints) -> Ints:
    # Operands that are scaled pass through registers, as they do for the older instruction.
    readers = np.minimum(instructions, Instruction.MMA_SYNC)
    return shared.buffers(table, readers if problem.has_block_scales else instructions)


def _scaling_registers(problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints) -> Ints:
    """A fit to the compiler's counts. The small terms have a second accumulator."""
    area, threads = table.tile_m * table.tile_n, count_threads(gpu, table)
    by_group = (2 * table.tile_m + table.tile_n) * table.tile_k / threads + 15
    by_warp = 3 * np.sqrt(area / table.warps) * table.tile_k / gpu.architecture.warp_size + 60
    operands = np.where(instructions >= Instruction.WGMMA, by_group, by_warp)
    count: Ints = (2 * area / threads + operands).astype(np.int64)
    return count


def _scaling_bytes(table: ConfigTable, instructions: Ints, depth: Ints) -> Ints:
    """The scales that are fetched ahead, and both tf32 parts of B for a wide instruction."""
    scales = 4 * (table.tile_m + table.tile_n) * -(-table.tile_k // SCALE_BLOCK)
    parts = 2 * 4 * table.tile_n * table.tile_k
    size: Ints = depth * scales + parts * (instructions >= Instruction.WGMMA)
    return size


def _within_parts(problem: Problem, splits: Ints, load_a: Ints, load_b: Ints) -> tuple[Ints, Ints]:
    """Where k runs along an operand's lines, each part of k must start aligned too."""
    part_bytes = problem.k // splits * (problem.a.dtype.bits // 8)
    return (
        np.gcd(load_a, part_bytes) if problem.a.row_major else load_a,
        load_b if problem.b.row_major else np.gcd(load_b, part_bytes),
    )


def widest_load(problem: Problem, operand: str) -> int:
    """Sizes and strides are constants in the kernel, so the compiler knows their alignment."""
    matrix: Matrix = getattr(problem, operand)
    if matrix.ld == 1:
        # A vector is contiguous, whichever order it is said to have.
        return math.gcd(matrix.strided_extent * matrix.dtype.bits // 8, 16)
    return access_bytes(problem, operand)


def load_bytes(
    problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints, operand: str
) -> Ints:
    element = problem.a.dtype.bits // 8
    # A small panel leaves each thread less than a whole vector.
    share = _panel_bytes(problem, table, operand) // count_threads(gpu, table)
    width = np.clip(share, element, widest_load(problem, operand))
    if element == 4:
        # Copying one element at a time transposes it on the way.
        width = np.where(_needs_transposing(problem, instructions, operand), element, width)
    return np.where(table.is_kernel("persistent"), 16, width)


def smem_bytes(problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints) -> Ints:
    persistent = table.is_kernel("persistent")
    # A loop of one step is no loop. A persistent kernel then pipelines its tiles instead.
    one_step = problem.k <= table.tile_k
    depth = np.where(one_step & ~persistent, 1, _buffers(problem, table, instructions))
    pipeline = sum(_operand_bytes(problem, gpu, table, instructions, name, depth) for name in "ab")
    if problem.has_block_scales:
        pipeline += _scaling_bytes(table, instructions, depth)
    epilogue = _epilogue_bytes(problem, gpu, table, instructions)
    # A pipeline over tiles may fetch the addend ahead too.
    prefetched = problem.beta | (problem.bias & (instructions == Instruction.TCGEN05))
    tile_bytes = table.tile_m * table.tile_n * (problem.d.dtype.bits // 8)
    epilogue += (prefetched & persistent & one_step) * (depth - 1) * tile_bytes

    # Only the fp8 template that scales in its epilogue stores one tile while it loads the next.
    overlaps = (persistent & (problem.types.is_fp8 and not problem.has_block_scales)) | (
        one_step & (persistent | problem.bias | problem.beta)
    )
    needed = np.where(overlaps, pipeline + epilogue, np.maximum(pipeline, epilogue))
    has_barriers = persistent | (instructions == Instruction.TCGEN05)
    total: Ints = needed + has_barriers * (2 * table.stages + 4) * _BARRIER_BYTES
    return total


def tensor_memory_columns(
    problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints
) -> Ints:
    """Of Blackwell's 128 lanes. Only the fp8 persistent templates keep a second accumulator."""
    copies = 1 + (table.is_kernel("persistent") & problem.types.is_fp8)
    # An A that passes through registers may end up there too.
    a_is_synchronous = load_bytes(problem, gpu, table, instructions, "a") < MIN_ASYNC_COPY_BYTES
    a_columns = a_is_synchronous * table.tile_k * problem.a.dtype.bits // 32
    if problem.has_block_scales:
        a_columns = 2 * table.tile_k
    used = np.maximum(table.tile_m // 128, 1) * (table.tile_n * copies + a_columns)
    return np.where(instructions == Instruction.TCGEN05, used, 0)


def _operand_bytes(
    problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints, operand: str, depth: Ints
) -> Ints:
    is_async = load_bytes(problem, gpu, table, instructions, operand) >= MIN_ASYNC_COPY_BYTES
    transposed = _needs_transposing(problem, instructions, operand)
    if problem.a.dtype.bits == 8:
        # Blackwell's instruction reads bytes in either order.
        is_async &= ~transposed | (instructions == Instruction.TCGEN05)
    if problem.types.multiplied.name == "fp32":
        transposed = transposed | (not getattr(problem, operand).row_major)
    if problem.types.multiplied.name == "tf32":
        # Triton 3.9 may copy either operand once more between TMA and the older instruction.
        transposed = transposed | (instructions == Instruction.MMA_SYNC)
    # What passes through registers has one buffer, or two on Blackwell.
    copies = 1 + ((instructions == Instruction.TCGEN05) & (depth > 1))
    held = np.where(is_async, depth, copies) + copies * (transposed & table.is_kernel("persistent"))
    size: Ints = _panel_bytes(problem, table, operand) * held
    return size


def _epilogue_bytes(problem: Problem, gpu: Gpu, table: ConfigTable, instructions: Ints) -> Ints:
    """Before it is stored, the tile is rearranged in shared memory, a slice at a time."""
    is_wide = instructions >= Instruction.WGMMA
    # Where the rearranging comes before the epilogue's arithmetic, it moves fp32.
    scales_late = table.is_kernel("tiled") & problem.has_scale_vectors
    may_add_late = (instructions == Instruction.TCGEN05) | (
        table.is_kernel("persistent") & ~is_wide
    )
    adds_late = may_add_late & (problem.bias or problem.beta)
    element = np.where(scales_late | adds_late, 4, problem.d.dtype.bits // 8)
    narrow = np.where(access_bytes(problem, "d") == 16, 128, 512)
    per_thread = np.where(is_wide | scales_late, np.where(element == 4, 512, narrow), 256)
    size: Ints = np.minimum(
        table.tile_m * table.tile_n * element, per_thread * count_threads(gpu, table)
    )
    return size


def _panel_bytes(problem: Problem, table: ConfigTable, operand: str) -> Ints:
    side = table.tile_m if operand == "a" else table.tile_n
    panel: Ints = side * table.tile_k * (problem.a.dtype.bits // 8)
    return panel


def _needs_transposing(problem: Problem, instructions: Ints, operand: str) -> Bools:
    """The wide instructions read only 16-bit operands in either order."""
    is_k_major = getattr(problem, operand).row_major == (operand == "a")
    needs: Bools = (instructions >= Instruction.WGMMA) & (
        problem.a.dtype.bits != 16 and not is_k_major
    )
    return needs
