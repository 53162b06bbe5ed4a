"""The configs that are worth ranking: each tile in each cluster, with the splits that suit."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from gemmwise.backends.base import WARPS_PER_GROUP, WGMMA_ROWS
from gemmwise.backends.cuda.kernels import Shape, transposed_sides
from gemmwise.backends.hopper.layout import (
    FULL_SMS,
    MOST_CTAS,
    TILE_K,
    Layout,
    clusters_at_once,
)
from gemmwise.backends.table import (
    ALONG_M,
    ALONG_N,
    IN_CLUSTER,
    UNSPLIT,
    Bools,
    ConfigTable,
    Floats,
    Ints,
)
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

COOPERATIVE, PINGPONG = KERNELS = ("hopper_cooperative", "hopper_pingpong")
WIDEST_FOR_THREE_GROUPS = 192
"""Of one instruction, whose sums must fit the registers that a thread starts with."""

# The columns to try for each kernel, its rows, and those of one warp group.
_COLUMNS = {
    (COOPERATIVE, 64, 64): (*range(8, 128, 8), *range(128, 257, 16)),
    (COOPERATIVE, 128, 64): range(8, 257, 8),
    (COOPERATIVE, 192, 64): (*range(48, 193, 8), 208, 224, 240, 256),
    (COOPERATIVE, 256, 128): range(128, 177, 8),
    (PINGPONG, 64, 64): range(64, 257, 32),
    (PINGPONG, 128, 128): range(64, 193, 8),
}
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4), (4, 2), (2, 4))
_SPLITS = (1, 2, 3, 4, 5, 6, 8)
_ENOUGH_STAGES = 16
_LEAST_CHUNK_STEPS = 2
_BAND = 2048
"""Elements across. A wave of large tiles is then about square."""

# Round figures in cycles, good enough to tell a contender from a config that is much slower.
_PROPOSALS = 400
_WORST_RATIO = 1.6
_L2_BYTES_PER_SM_CYCLE = 32
_LAUNCH, _LEAST_STEP, _PER_LINE, _PER_REQUEST, _PER_SUM_SENT = 4000, 120, 2.0, 3.0, 0.25


def _shapes() -> Iterator[Shape]:
    for (kernel, rows, group_rows), widths in _COLUMNS.items():
        for columns in widths:
            is_halved = rows == 3 * group_rows and columns > WIDEST_FOR_THREE_GROUPS
            instruction = WGMMA_ROWS, columns // (1 + is_halved), 16
            yield Shape(kernel, (rows, columns, TILE_K), (group_rows, columns, TILE_K), instruction)


def layout_of(own: ConfigTable) -> Layout:
    return Layout(own.tile_m, own.tile_n, own.warps // WARPS_PER_GROUP)


def cluster_size(table: ConfigTable) -> Ints:
    size: Ints = table.geometry.cluster_m * table.geometry.cluster_n * table.split_k
    return size


def proposals(problem: Problem, gpu: Gpu) -> ConfigTable:
    # How many larger clusters run at once is known only for the GPUs that were measured.
    own, narrower = _variants(MOST_CTAS if gpu.sms == FULL_SMS else min(gpu.sms, 2))
    g, size = own.geometry, cluster_size(own)
    rows = np.where(own.swap_operands, problem.n, problem.m)
    columns = problem.m + problem.n - rows
    down, across = _count(rows, own.tile_m * g.cluster_m), _count(columns, own.tile_n * g.cluster_n)
    waves = np.ceil(down * across / clusters_at_once(gpu.sms, size))
    steps = _count(_count(problem.k, TILE_K), own.split_k)

    suits = (g.cluster_m <= _count(rows, own.tile_m)) & (g.cluster_n <= _count(columns, own.tile_n))
    suits &= (narrower == 0) | (narrower * g.cluster_n * across < columns)
    suits &= ~own.is_kernel(PINGPONG) | (waves > 1)
    is_full_split = (waves == 1) & (steps >= _LEAST_CHUNK_STEPS)
    suits &= (own.split_k == 1) | is_full_split & ((own.split_k - 1) * steps * TILE_K < problem.k)

    kept = np.flatnonzero(suits)
    own, rows, columns = own.take(kept), rows[kept], columns[kept]
    down, across, waves = down[kept], across[kept], waves[kept]
    cycles = _rough_cycles(problem, gpu, own, rows, columns, waves, steps[kept])
    best = np.argsort(cycles, kind="stable")[:_PROPOSALS]

    g = own.geometry
    own.stages[:] = np.minimum(layout_of(own).most_stages(waves > 1), _ENOUGH_STAGES)
    # Bands of even width run along the longer side.
    along_rows = rows >= columns
    count = np.where(along_rows, across, down)
    width = np.where(along_rows, own.tile_n * g.cluster_n, own.tile_m * g.cluster_m)
    own.swizzle[:] = _count(count, np.clip(np.rint(count * width / _BAND), 1, count))
    g.raster[:] = np.where(along_rows != own.swap_operands, ALONG_M, ALONG_N)
    return transposed_sides(own.take(np.sort(best[cycles[best] <= _WORST_RATIO * cycles.min()])))


def _count(size: Ints | Floats | int, part: Ints | Floats | int) -> Floats:
    count: Floats = np.ceil(np.divide(size, part))
    return count


def _rough_cycles(
    problem: Problem,
    gpu: Gpu,
    own: ConfigTable,
    rows: Ints,
    columns: Ints,
    waves: Floats,
    steps: Floats,
) -> Floats:
    g, area, clock_hz = own.geometry, own.tile_m * own.tile_n, gpu.clock_mhz * 1e6
    left, right = np.minimum(own.tile_m, rows), np.minimum(own.tile_n, columns)
    math = area * (2 * TILE_K * gpu.sms * clock_hz / gpu.peak_flops(problem.types))
    requests = left / g.cluster_n + right / g.cluster_m
    step = np.max([math, (left + right) * _PER_LINE, requests * _PER_REQUEST], axis=0)
    memory = 2 * (problem.m + problem.n) * problem.k * clock_hz / (gpu.bandwidth_gbs * 1e9)
    loop = ((waves * steps * np.maximum(step, _LEAST_STEP)) ** 4 + memory**4) ** 0.25
    cycles = loop + area * (1 - 1 / own.split_k) * _PER_SUM_SENT + _LAUNCH
    # Without multicast, the hardware merges only the loads of CTAs that happen to be neighbours.
    # A launch that starts early scatters them, which no timing of a lone launch shows.
    lines = rows * _count(columns, own.tile_n) + columns * _count(rows, own.tile_m)
    strains_l2 = 2 * problem.k * lines > _L2_BYTES_PER_SM_CYCLE * gpu.sms * cycles
    return np.where(strains_l2 & (g.cluster_m * g.cluster_n == 1), 2 * cycles, cycles)


@functools.cache
def _variants(most_ctas: int) -> tuple[ConfigTable, Ints]:
    """As the kernel sees them, each with the columns of its next narrower twin, or 0."""
    configs, narrower = [], []
    last: dict[tuple[object, ...], int] = {}
    choices = itertools.product(_shapes(), (False, True), _CLUSTERS, _SPLITS)
    for (kernel, tile, warp, instr), swap, cluster, split in choices:
        size, (rows, columns, _) = cluster[0] * cluster[1] * split, tile
        if size > most_ctas or columns % (8 * cluster[0]):
            continue
        if kernel == PINGPONG and split > 1:
            continue
        warps = WARPS_PER_GROUP * (2 if kernel == PINGPONG else rows // warp[0])
        fields = KERNELS.index(kernel), *tile, 0, warps, split, swap, 1
        kind = IN_CLUSTER if split > 1 else UNSPLIT
        configs.append((*fields, *warp, *instr, *cluster, ALONG_M, kind))
        family = kernel, rows, swap, cluster, split
        narrower.append(last.get(family, 0))
        last[family] = columns
    table = ConfigTable(KERNELS, np.array(configs, dtype=np.int64).T.copy())
    fits: Bools = layout_of(table).can_split(table.split_k)
    return table.take(fits), np.array(narrower)[fits]
