"""What our kernels occupy, and how they divide a problem into work items."""

import numpy as np

from gemmwise.backends.base import Footprint
from gemmwise.backends.table import ConfigTable, Floats, Ints
from gemmwise.backends.triton import resources
from gemmwise.backends.triton.access import access_bytes, tma_can_store
from gemmwise.gpus import Gpu
from gemmwise.problem import Problem

KERNELS = ("tiled", "tma", "persistent")
MAX_ACCUMULATORS = 3


def footprint(problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
    rows, columns = resources.mma_tile(table)
    tma_loads, persistent = ~table.is_kernel("tiled"), table.is_kernel("persistent")
    tma_store = persistent & tma_can_store(problem)
    instruction = resources.instruction(problem, gpu, table)
    smem = resources.smem_bytes(problem, table, instruction)
    registers = resources.registers(problem, table, instruction)
    ctas_per_sm = resources.ctas_per_sm(gpu, table, smem, registers, instruction)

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
        buffers=resources.buffers(table, instruction),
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


def count_tiles(problem: Problem, tile_m: Ints, tile_n: Ints) -> Floats:
    def along(axis: str, tile: Ints) -> Floats:
        sizes = problem.groups if problem.group_axis == axis else None
        counts: Floats = np.ceil(np.divide.outer(sizes or [getattr(problem, axis)], tile)).sum(0)
        return counts

    return along("m", tile_m) * along("n", tile_n) * problem.matrix_count("d")
