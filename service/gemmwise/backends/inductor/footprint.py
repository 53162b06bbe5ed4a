"""What Inductor's templates occupy, and how they divide a problem into work items."""

import numpy as np

from gemmwise.backends.base import Footprint, Instruction
from gemmwise.backends.inductor import resources
from gemmwise.backends.table import ConfigTable, Ints
from gemmwise.backends.triton import resources as shared
from gemmwise.backends.triton.access import access_bytes
from gemmwise.backends.triton.footprint import count_tiles
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem


def footprint(problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
    persistent, decomposed = table.is_kernel("persistent"), table.is_kernel("decompose_k")
    splits = table.split_k
    instruction = shared.instruction(problem, gpu, table)
    load_a, load_b = (resources.load_bytes(problem, table, instruction, name) for name in "ab")
    tma_loads = persistent
    if decomposed.any():
        load_a, load_b = _within_parts(problem, splits, load_a, load_b)
        # cuBLAS has TMA and the wide instructions only in its kernels for aligned operands.
        is_aligned = np.minimum(load_a, load_b) == 16
        tma_loads = persistent | (decomposed & is_aligned & (gpu.arch // 10 in (9, 10)))
        older = np.minimum(instruction, Instruction.MMA_SYNC)
        instruction = np.where(decomposed & ~is_aligned, older, instruction)

    smem = resources.smem_bytes(problem, table, instruction)
    smem = np.where(decomposed, np.minimum(smem, gpu.smem_per_block_kib * 1024), smem)
    registers = shared.registers(problem, table, instruction)
    ctas_per_sm = shared.ctas_per_sm(gpu, table, smem, registers, instruction)

    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    chunk_steps = -(-(problem.k // splits) // table.tile_k)
    return Footprint(
        instruction=instruction,
        mma_rows=table.tile_m,
        mma_columns=table.tile_n,
        accumulators=np.ones_like(splits),
        tma_loads=tma_loads,
        tma_store=np.zeros_like(persistent),
        persistent=persistent,
        load_bytes_a=load_a,
        load_bytes_b=load_b,
        store_bytes=np.full_like(splits, access_bytes(problem, "d")),
        buffers=shared.buffers(table, instruction),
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


def _within_parts(problem: Problem, splits: Ints, load_a: Ints, load_b: Ints) -> tuple[Ints, Ints]:
    """Where k runs along an operand's lines, each part of k must start aligned too."""
    part_bytes = problem.k // splits * (problem.a.dtype.bits // 8)
    return (
        np.gcd(load_a, part_bytes) if problem.a.row_major else load_a,
        load_b if problem.b.row_major else np.gcd(load_b, part_bytes),
    )
