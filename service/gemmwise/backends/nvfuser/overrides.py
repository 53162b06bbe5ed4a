"""What nvFuser, since mid-2025, decides on Hopper whatever a plug-in has asked for."""

from typing import Any

import numpy as np

from gemmwise.backends.table import ALONG_M, ALONG_N, ConfigTable, Ints
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

PERSISTENT = "hopper_persistent"
MOST_STAGES = 8
MATRIX_SIDE = 16
"""Of what one stmatrix instruction stores."""
_BARRIER_BYTES = 16
_TMA_STORE_COLUMNS = 64


def as_run(problem: Problem, gpu: Gpu, asked: ConfigTable) -> ConfigTable:
    """Hopper's configs after those decisions. A short K may still leave some stages out."""
    t = ConfigTable(asked.kernels, asked.values.copy(), asked.knobs)
    g, is_split = t.geometry, t.split_k > 1
    t.values[0] = np.where(is_split, t.kernels.index("hopper"), t.kernels.index(PERSISTENT))
    t.stages[:] = stages(problem, gpu, t)

    # A split runs along the side with fewer tiles, and in pairs if the grid's x is even.
    rows, columns = -(-problem.m // t.tile_m), -(-problem.n // t.tile_n)
    g.raster[is_split] = np.where(rows <= columns, ALONG_M, ALONG_N)[is_split]
    g.cluster_m[is_split] = (2 - np.minimum(rows, columns) * t.swizzle % 2)[is_split]
    g.cluster_n[is_split] = 1
    return t


def stores_by_tma(tile_n: Any, warp_n: Any) -> Any:
    """Otherwise each thread stores its own sums."""
    return (warp_n == tile_n) | (warp_n % _TMA_STORE_COLUMNS == 0)


def stages(problem: Problem, gpu: Gpu, t: ConfigTable) -> Ints:
    """As many as fit."""
    room = gpu.smem_per_block_kib * 1024 - t.is_kernel(PERSISTENT) * output_bytes(problem, t)
    each = (t.tile_m + t.tile_n) * t.tile_k * problem.a.dtype.bits // 8 + _BARRIER_BYTES
    most: Ints = np.minimum(room // each, MOST_STAGES)
    return most


def output_bytes(problem: Problem, t: ConfigTable) -> Ints:
    """A persistent kernel sets shared memory aside for a whole tile."""
    return t.tile_m * t.tile_n * problem.d.dtype.bits // 8
