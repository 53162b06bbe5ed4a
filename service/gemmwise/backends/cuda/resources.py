"""Shared memory and registers. Shared memory follows CUTLASS's builders; registers are rough."""

import numpy as np

from gemmwise.backends.base import register_limit, resident_ctas
from gemmwise.backends.cuda.kernels import Design, is_fp4
from gemmwise.backends.table import ConfigTable, Ints
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.precision import DTYPES
from gemmwise.types.problem import Problem
from gemmwise.types.quantisation import Quantisation

_BOOKKEEPING_BYTES = 2048
"""The barriers of a kernel with loader warps, and the padding that aligns its buffers."""
_ADDRESS_REGISTERS = 36
_LOADER_REGISTERS = 40
_NVFP4 = Quantisation(DTYPES["Q"], lines=1, depth=16)
"""Assumed of fp4 that names no block. MXFP4's blocks are twice as deep, and need less memory."""
SCALE_ROWS = 128
"""Scale factors are laid out for so many rows of A, or columns of B, at a time."""


def sum_bytes(problem: Problem) -> int:
    """Of one element of an accumulator."""
    return problem.types.compute.bits // 8


def smem_bytes(problem: Problem, table: ConfigTable, design: Design, epilogue: Ints) -> Ints:
    bits = table.tile_m * problem.a.dtype.bits + table.tile_n // design.ctas * problem.b.dtype.bits
    pipeline = table.stages * (bits * table.tile_k // 8 + _scale_bytes(problem, table))
    # Only a persistent kernel stores one tile while it loads the next.
    needed = np.where(design.persistent, pipeline + epilogue, np.maximum(pipeline, epilogue))
    total: Ints = needed + _BOOKKEEPING_BYTES * (design.loader_warps > 0)
    return total


def _scale_bytes(problem: Problem, table: ConfigTable) -> Ints | int:
    """Of one stage. Each CTA of a pair holds all of B's."""
    total: Ints | int = 0
    for operand, side in ((problem.a, table.tile_m), (problem.b, table.tile_n)):
        if size := operand.quantisation.loop_bytes or _NVFP4.loop_bytes * is_fp4(problem):
            lines = -(-side // SCALE_ROWS) * SCALE_ROWS
            total += np.ceil(lines * table.tile_k * size).astype(np.int64)
    return total


def epilogue_bytes(problem: Problem, table: ConfigTable, design: Design) -> Ints:
    """The buffers through which a tile leaves, a part at a time."""
    g, types = table.geometry, problem.types
    # Warps pass 8 rows of their sums at a time, and those that divide K add theirs up here.
    by_warps = table.warps * 8 * (g.warp_n + 8) * sum_bytes(problem)

    rows, columns = stored_part(problem, table, design)
    part = rows * np.gcd(columns, table.tile_n)
    parts = table.tile_m * table.tile_n // part
    most_of_c = np.where(design.instruction == Instruction.MMA_SYNC, 2, 4)
    d_parts, c_parts = np.minimum(parts, 2), np.minimum(parts, most_of_c) * problem.beta
    bits = d_parts * types.d.bits + c_parts * types.c.bits
    if problem.beta and types.c.bits == types.d.bits > 8:  # D then reuses C's buffers.
        bits = np.maximum(c_parts, d_parts + 1) * types.d.bits
    vectors = (problem.bias + problem.has_scale_vectors) * 4 * (table.tile_m + table.tile_n)
    return np.where(design.loader_warps, part * bits // 8 + vectors, by_warps)


def stored_part(problem: Problem, table: ConfigTable, design: Design) -> tuple[Ints, Ints]:
    """The rows and columns of a tile that one TMA store takes."""
    g, bits = table.geometry, problem.types.d.bits
    is_tcgen05 = design.instruction == Instruction.TCGEN05
    groups = np.where(design.instruction == Instruction.WGMMA, table.tile_m // g.warp_m, 1)
    rows = np.minimum(np.where(is_tcgen05, 128, 64 * groups), table.tile_m)
    from_tensor_memory = 4096 // rows
    if problem.beta:
        is_narrow = (table.tile_n <= 128) & ((bits == 16) | ((bits == 32) & (rows > 64)))
        from_tensor_memory = (32 if bits >= 32 else 64) // (1 + is_narrow)
    if is_fp4(problem):  # Two such accumulators overlap, to leave room for the scale factors.
        from_tensor_memory = np.where(table.tile_n == 256, 128, from_tensor_memory)
    is_wider = (bits == 8) & (design.instruction == Instruction.WGMMA)
    return rows, np.where(is_tcgen05, from_tensor_memory, np.where(is_wider, 64, 32))


def accumulator_registers(problem: Problem, gpu: Gpu, table: ConfigTable, design: Design) -> Ints:
    """For each thread. Blackwell's accumulators have a memory of their own."""
    g, threads = table.geometry, gpu.architecture.warp_size * design.unit_warps
    words = g.warp_m * g.warp_n * sum_bytes(problem) // (4 * threads)
    return np.where(design.instruction == Instruction.TCGEN05, 0, words)


def registers(problem: Problem, gpu: Gpu, table: ConfigTable, design: Design) -> Ints:
    g, size, arch = table.geometry, problem.types.multiplied.bytes, gpu.architecture
    lanes = arch.warp_size
    sums = accumulator_registers(problem, gpu, table, design) * (1 if problem.fast_accum else 2)
    # A warp holds the operands of one instruction's depth, and those of the next.
    operands = np.select(
        [design.instruction == Instruction.FMA, design.instruction == Instruction.MMA_SYNC],
        [
            np.sqrt(g.warp_m * g.warp_n / lanes) * size,
            (g.warp_m + g.warp_n) * g.instr_k * size / (2 * lanes),
        ],
    )
    # The loaders' registers count against the limit of the warps that compute.
    share = np.minimum(
        (arch.registers_per_sm / lanes - _LOADER_REGISTERS * design.loader_warps) / table.warps,
        arch.registers_per_thread,
    )
    count = sums + operands + _ADDRESS_REGISTERS + register_limit(arch, table.warps) - share
    whole: Ints = count.astype(np.int64)
    return whole


def ctas_per_sm(gpu: Gpu, table: ConfigTable, design: Design, smem: Ints, wanted: Ints) -> Ints:
    resident = np.maximum(resident_ctas(gpu, table.warps + design.loader_warps, smem, wanted), 1)
    return np.where(design.persistent, 1, resident)
