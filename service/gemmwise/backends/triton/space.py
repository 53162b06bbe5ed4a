"""The configs that are worth ranking or timing for a problem.

Every variant in the catalogue is combined with the splits and swizzles that suit the problem.
A rough bound then drops the hopeless, such as tiny tiles on a huge problem.
"""

import numpy as np

from gemmwise.backends.table import COLUMNS, ConfigTable, Floats, Ints
from gemmwise.backends.triton.catalogue import catalogue
from gemmwise.backends.triton.footprint import KERNELS, count_tiles
from gemmwise.backends.triton.legality import MAX_SPLIT_K
from gemmwise.backends.triton.resources import mma_tile
from gemmwise.gpus import Gpu
from gemmwise.problem import Problem

PROPOSALS = 600

# A split is worth trying where it fills the SMs this many times.
_FILLS = np.array([0.25, 0.5, 0.75, 1, 2, 3, 4])[:, None]

# Round figures, good enough to tell a contender from a config that is several times slower.
_REDUCTION_S = 1.2e-6
_PER_SPLIT_S = 2e-8
_STEP_CYCLES = 200
_SM_LOAD_BYTES_PER_CYCLE = 48
_SM_STORE_BYTES_PER_CYCLE = 24


def propose(problem: Problem, gpu: Gpu) -> ConfigTable:
    table, may_split = catalogue(problem, gpu)
    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    if _is_tall(problem):
        table = ConfigTable(KERNELS, _with(table.values.copy(), "swizzle", 1))

    parts = [table.values, *_other_swizzles(problem, gpu, table, tiles)]
    if problem.groups is None:
        parts.append(_splits(problem, gpu, table.take(may_split), tiles[may_split]))
    table = ConfigTable(KERNELS, np.concatenate(parts, axis=1))
    order = np.argsort(_rough_time(problem, gpu, table), kind="stable")
    return table.take(np.sort(order[:PROPOSALS]))


def _is_tall(problem: Problem) -> bool:
    """If so, tiles go row by row, so that the few which share rows of the large A run together."""
    return problem.m >= 1024 >= problem.n


def _with(values: Ints, column: str, new: Ints | int) -> Ints:
    values[COLUMNS.index(column)] = new
    return values


def _other_swizzles(problem: Problem, gpu: Gpu, table: ConfigTable, tiles: Floats) -> list[Ints]:
    """Tile order matters where TMA kernels with large tiles strain the L2."""
    large = ~table.is_kernel("tiled") & (table.tile_m * table.tile_n >= 128 * 128)
    tiles_m = -(-problem.m // table.tile_m)
    several_waves = large & (tiles > gpu.sms)
    worth_trying = {
        1: large & (tiles > gpu.sms / 2) & (tiles_m > 8) & (problem.n <= 8 * table.tile_n),
        4: large & (tiles > gpu.sms / 2) & (tiles_m > 4),
        16: several_waves & (tiles_m > 8) & (problem.n > 8 * table.tile_n),
    }
    return [
        _with(table.values[:, rows & (table.swizzle != value)], "swizzle", value)
        for value, rows in worth_trying.items()
    ]


def _splits(problem: Problem, gpu: Gpu, table: ConfigTable, tiles: Floats) -> Ints:
    persistent = table.is_kernel("persistent")
    shared = np.where(persistent, tiles % gpu.sms * (tiles > gpu.sms), tiles)
    wanted = (gpu.sms * _FILLS / np.where(shared > 0, shared, np.inf)).astype(np.int64)
    k_steps = -(-problem.k // table.tile_k)
    chunk_steps = -(-k_steps // np.clip(wanted, 1, MAX_SPLIT_K))
    splits = -(-k_steps // np.maximum(chunk_steps, 2))
    is_new = np.diff(splits, axis=0, prepend=1) > 0
    fill, variant = np.nonzero(is_new)
    return _with(table.values[:, variant], "split_k", splits[fill, variant])


def _rough_time(problem: Problem, gpu: Gpu, table: ConfigTable) -> Floats:
    tiles = count_tiles(problem, table.tile_m, table.tile_n)
    split = table.split_k
    shared = np.where(table.is_kernel("persistent"), tiles % gpu.sms, tiles) * (split > 1)
    whole_waves = np.ceil((tiles - shared) / gpu.sms)
    split_waves = np.ceil(shared * split / gpu.sms)
    k = problem.k / (problem.matrix_count("d") if problem.group_axis == "k" else 1)
    depth = k * (whole_waves + split_waves / split)

    m, n = np.minimum(table.tile_m, problem.m), np.minimum(table.tile_n, problem.n)
    cycle = 1e-6 / gpu.clock_mhz
    rate = gpu.peak_flops(problem.types) / gpu.sms * np.where(mma_tile(table)[0] < 64, 0.5, 1)
    math = depth * 2 * table.tile_m * table.tile_n / rate
    loaded = depth * (m * problem.a.dtype.bytes + n * problem.b.dtype.bytes)
    feed = loaded * cycle / _SM_LOAD_BYTES_PER_CYCLE
    # A partial sum is written once and read once.
    stored = m * n * (whole_waves * problem.d.dtype.bytes + split_waves * 8)
    store = stored * cycle / _SM_STORE_BYTES_PER_CYCLE
    steps = depth / table.tile_k * _STEP_CYCLES * cycle
    inputs = sum(
        problem.matrix_count(operand) * size * problem.k * getattr(problem, operand).dtype.bytes
        for operand, size in (("a", problem.m), ("b", problem.n))
    )
    memory = inputs / (gpu.bandwidth_gbs * 1e9)
    loop = (math**4 + feed**4 + steps**4 + memory**4) ** 0.25
    time: Floats = loop + store + (split > 1) * (_REDUCTION_S + _PER_SPLIT_S * split)
    return time
