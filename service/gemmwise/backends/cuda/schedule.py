"""How tiles, clusters and the kinds of split-K divide a problem into work items."""

from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.base import Footprint
from gemmwise.backends.cuda.resources import sum_bytes
from gemmwise.backends.problems import depth
from gemmwise.backends.table import (
    IN_CLUSTER,
    IN_PLACE,
    OUT_OF_PLACE,
    SEGMENT_K,
    STREAM_K,
    Bools,
    ConfigTable,
    Floats,
    Geometry,
    Ints,
    Numbers,
    Tiling,
    remainder,
)
from gemmwise.hardware.architectures import Instruction
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

_SMS_PER_GPC = 18
_UNEVEN_SHARES = ((2, 132.5 / 148), (6, 120.5 / 148), (8, 112.5 / 148))
"""What clusters over each size fill of a B200, by cudaOccupancyMaxActiveClusters in public logs.
The halves guard against rounding down."""
_LEAST_STREAMED_STEPS = 8
_LOCK_BYTES = 4


class Schedule(NamedTuple):
    """The last fields of a Footprint."""

    tiles: Floats
    ctas: Floats
    split_tiles: Floats
    splits: Floats
    k_steps: Numbers
    chunk_steps: Numbers


def clustered_sms(sms: Any, cluster: Any, is_tcgen05: Any) -> Any:
    """The SMs that clusters of this size can fill: none may span two GPCs. This can be fused."""
    full, rest = np.floor(sms / _SMS_PER_GPC), remainder(sms, _SMS_PER_GPC)
    clusters = full * np.floor(_SMS_PER_GPC / cluster) + np.floor(rest / cluster)
    # The GPCs of those GPUs differ in size, and some SMs take only pairs.
    for size, share in _UNEVEN_SHARES:
        clusters = np.where(
            is_tcgen05 & (cluster > size), np.floor(sms * share / cluster), clusters
        )
    return np.maximum(clusters, 1) * cluster


def adds_in_turn(kind: Any, persistent: Any) -> Any:
    """Whether a tile's CTAs add up its parts under a lock, with no second kernel. Can be fused."""
    return (kind == IN_PLACE) | (kind == STREAM_K) | ((kind == OUT_OF_PLACE) & (persistent > 0))


def count_slots(gpu: Gpu, table: ConfigTable, ctas_per_sm: Ints) -> Floats:
    g = table.geometry
    is_tcgen05 = gpu.architecture.wide_instruction == Instruction.TCGEN05
    sms = clustered_sms(gpu.sms, g.cluster_m * g.cluster_n, is_tcgen05)
    slots: Floats = sms * np.maximum(ctas_per_sm, 1)
    return slots


def padded_tiles(
    m: float, n: float, batch: float, c: ConfigTable | Tiling, g: Geometry, pads: Numbers
) -> Floats:
    """With those that only fill up a cluster, or the bands of a scheduler that `pads` both sides
    of the grid. This can be fused.
    """
    rows, columns = np.ceil(m / (c.tile_m * g.cluster_m)), np.ceil(n / (c.tile_n * g.cluster_n))
    shorter = np.minimum(rows * g.cluster_m, columns * g.cluster_n)
    widest = np.where(shorter >= 6, 8, np.where(shorter >= 3, 4, shorter))
    band = np.where(pads, np.minimum(c.swizzle, widest), 1)
    clusters = np.ceil(rows / band) * np.ceil(columns / band) * np.square(band)
    tiles: Floats = clusters * (g.cluster_m * g.cluster_n * batch)
    return tiles


def schedule(
    problem: Problem, table: ConfigTable, persistent: Bools, tiles: Floats, slots: Floats
) -> Schedule:
    s = divide(depth(problem), table, table.geometry.split_k_kind, persistent, tiles, slots)
    k_steps, chunk_steps = s.k_steps.astype(np.int64), s.chunk_steps.astype(np.int64)
    return s._replace(k_steps=k_steps, chunk_steps=chunk_steps)


def divide(
    k: float,
    c: ConfigTable | Tiling,
    kind: Numbers,
    persistent: Numbers,
    tiles: Floats,
    slots: Floats,
) -> Schedule:
    """This can be fused."""
    k_steps = np.ceil(k / c.tile_k)
    is_streamed = kind == STREAM_K
    shared = np.where(is_streamed | (kind == SEGMENT_K), remainder(tiles, slots), tiles)
    even_share = np.maximum(np.ceil(shared * k_steps / slots), _LEAST_STREAMED_STEPS)
    chunk_steps = np.minimum(
        np.where(is_streamed, even_share, np.ceil(k_steps / c.split_k)), k_steps
    )
    split_tiles = shared * (chunk_steps < k_steps)
    # Stream-K's chunks run on from one tile into the next.
    chunks = np.where(
        is_streamed,
        np.ceil(split_tiles * k_steps / chunk_steps),
        split_tiles * np.ceil(k_steps / chunk_steps),
    )
    items = tiles - split_tiles + chunks
    return Schedule(
        tiles=tiles,
        ctas=np.where(persistent, np.minimum(items, slots), items),
        split_tiles=split_tiles,
        splits=np.maximum(chunks / np.maximum(split_tiles, 1), 1),
        k_steps=k_steps,
        chunk_steps=np.where(split_tiles > 0, chunk_steps, k_steps),
    )


def workspace_bytes(problem: Problem, table: ConfigTable, f: Footprint) -> Floats:
    """The scratch memory of each config's split. It holds for configs without a geometry too."""
    kind, tile_bytes = table.geometry.split_k_kind, table.tile_m * table.tile_n * sum_bytes(problem)
    running_sum = np.where((kind == IN_PLACE) & (f.sums_in_output > 0), 0, tile_bytes)
    each = np.where(
        adds_in_turn(kind, f.persistent), running_sum + _LOCK_BYTES, f.splits * tile_bytes
    )
    total: Floats = f.split_tiles * each * (kind != IN_CLUSTER)
    return total
