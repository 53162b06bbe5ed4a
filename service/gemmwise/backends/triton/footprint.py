"""What our kernels occupy, and how they divide a problem into work items."""

import numpy as np

from gemmwise.backends.base import Footprint
from gemmwise.backends.problems import access_bytes, count_tiles, depth, tma_can_store
from gemmwise.backends.table import Bools, ConfigTable, Floats, Numbers, remainder
from gemmwise.backends.triton import resources
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

KERNELS = ("tiled", "tma", "persistent")
MAX_ACCUMULATORS = 3


def footprint(problem: Problem, gpu: Gpu, table: ConfigTable) -> Footprint:
    rows, columns = resources.mma_tile(table)
    tma_loads, persistent = ~table.is_kernel("tiled"), table.is_kernel("persistent")
    tma_store = persistent & tma_can_store(problem)
    instruction = resources.instruction(problem, gpu, table)
    smem = resources.smem_bytes(problem, table, instruction)
    registers = resources.registers(problem, gpu, table, instruction)
    ctas_per_sm = resources.ctas_per_sm(gpu, table, smem, registers, instruction)

    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    ctas, split_tiles, splits, k_steps, chunk_steps = schedule(
        depth(problem), table.tile_k, table.split_k, persistent, tiles, gpu.sms * ctas_per_sm
    )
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
