"""The configs that are worth ranking: each compiled variant, with the schedules that suit."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gemmwise.backends.base import MOST_REGISTERS, Footprint, smem_share
from gemmwise.backends.cuda.kernels import Shape
from gemmwise.backends.cuda.rules import MAX_SPLIT_K, MAX_STAGES
from gemmwise.backends.cuda.schedule import count_slots
from gemmwise.backends.table import (
    ALONG_M,
    ALONG_N,
    COLUMNS,
    GEOMETRY,
    IN_PLACE,
    OUT_OF_PLACE,
    SEGMENT_K,
    STREAM_K,
    UNSPLIT,
    Bools,
    ConfigTable,
    Floats,
    Ints,
    Numbers,
    most_stages,
    remainder,
)
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem

SPLITS = (IN_PLACE, OUT_OF_PLACE, STREAM_K, SEGMENT_K)

_ROWS = (*COLUMNS, *GEOMETRY)
STAGES = np.arange(2, MAX_STAGES + 1)
_SWIZZLES = (1, 2, 4, 8)
_FILLS = (0.5, 1, 2)
"""Splits are tried that fill the SMs so many times."""
_STEPS_PER_TURN = 4
"""About as long as it takes to pass a sum from one CTA to the next."""
_LEAST_CHUNK_STEPS = 4
_MOST_WAVES_TO_BALANCE = 8
_SHORT_K_STAGES = 3


class Variants(NamedTuple):
    """The variants of a kind of problem, whatever its sizes."""

    table: ConfigTable
    used: Footprint
    only_for_short_k: Bools
    may_go_along_n: Bools
    may_split: Mapping[int, Bools]


def shape_table(
    kernels: tuple[str, ...], shapes: Iterable[Shape], clusters: Sequence[tuple[int, int]]
) -> ConfigTable:
    """Each shape in each cluster, with its warps still to be counted."""
    rows = [
        (kernels.index(kernel), *tile, 2, 0, 1, 0, 1, *warp, *instr, *cluster, ALONG_M, UNSPLIT)
        for (kernel, tile, warp, instr), cluster in itertools.product(shapes, clusters)
    ]
    return ConfigTable(kernels, np.array(rows, dtype=np.int64).T.copy())


def useful_stages(
    gpu: Gpu, table: ConfigTable, used: Footprint, legal: Bools
) -> tuple[Bools, Bools]:
    """Each shape's deepest pipeline, one in half the memory, and a short one; and which is that."""
    fits = legal & (used.registers <= MOST_REGISTERS)
    fits &= used.smem_bytes <= gpu.smem_per_block_kib * 1024
    deepest = most_stages(fits, STAGES)
    halved = most_stages(fits & (used.smem_bytes <= smem_share(gpu, 2)), STAGES)
    second = np.where((halved >= 3) & (halved < deepest), halved, np.minimum(deepest - 1, 4))
    usual = (table.stages == deepest) | (table.stages == second)
    # Stages that a short K never fills only crowd out other CTAs, unless the next tile uses them.
    return fits & (usual | ((table.stages == _SHORT_K_STAGES) & ~used.persistent)), ~usual


def scheduled(
    problem: Problem, gpu: Gpu, variants: Variants, tiles: Floats
) -> tuple[ConfigTable, Ints]:
    """The variants with their orders and splits, and the row of the variant that each is."""
    table, used, only_for_short_k, may_go_along_n, may_split = variants
    g = table.geometry
    tiles_m, tiles_n = np.ceil(problem.m / table.tile_m), np.ceil(problem.n / table.tile_n)
    # A cluster that overhangs the problem is of no use, unless it is a pair's.
    suits = (g.cluster_m <= np.maximum(tiles_m, g.instr_m // table.tile_m)) & (
        g.cluster_n <= tiles_n
    )
    suits &= ~only_for_short_k | (problem.k <= _SHORT_K_STAGES * table.tile_k)
    slots = count_slots(gpu, table, used.ctas_per_sm)
    swizzles = {
        ALONG_M: _swizzle(slots, tiles_n, tiles_m, table.tile_n, table.tile_m, g.cluster_n),
        ALONG_N: _swizzle(slots, tiles_m, tiles_n, table.tile_m, table.tile_n, g.cluster_m),
    }
    order_matters = (tiles > slots) & (tiles_m > g.cluster_m) & (tiles_n > g.cluster_n)
    options: list[tuple[Bools, int, int, Floats | float]] = [
        (suits, ALONG_M, UNSPLIT, 1.0),
        (suits & order_matters & may_go_along_n, ALONG_N, UNSPLIT, 1.0),
    ]
    if not problem.groups:
        small = suits & (g.cluster_m * g.cluster_n <= 2)
        options += [
            (small & helps & may_split[kind], ALONG_M, kind, split)
            for helps, kind, split in _splits(problem, gpu, table, tiles, slots)
        ]

    parts, sources = [], []
    for chosen, raster, kind, split in options:
        (rows,) = chosen.nonzero()
        part = table.values.take(rows, axis=1)
        _set(part, rows, raster=raster, swizzle=swizzles[raster], split_k_kind=kind, split_k=split)
        parts.append(part)
        sources.append(rows)
    return ConfigTable(table.kernels, np.hstack(parts)), np.concatenate(sources)


def _set(values: Ints, rows: Ints, **fields: Numbers | float) -> None:
    for name, value in fields.items():
        values[_ROWS.index(name)] = value.take(rows) if isinstance(value, np.ndarray) else value


def _swizzle(
    slots: Floats, across: Floats, along: Floats, side: Ints, length: Ints, cluster: Numbers
) -> Ints:
    """The one with which a wave's tiles load least, of those that divide the grid evenly."""
    choices = np.array(_SWIZZLES)[:, None]
    columns = np.minimum(slots / np.minimum(choices * cluster, across), along)
    loads = np.minimum(slots / columns, across) * side + columns * length
    # A scheduler may pad both sides of the grid to whole bands, and run the padding.
    is_even = remainder(np.ceil(across / cluster), choices) + remainder(along, choices) == 0
    best: Ints = choices.take(np.where(is_even, np.round(loads), np.inf).argmin(axis=0))
    return best


def _splits(
    problem: Problem, gpu: Gpu, table: ConfigTable, tiles: Floats, slots: Floats
) -> Iterator[tuple[Bools, int, Floats | float]]:
    """Whom each split may help, its kind and its count."""
    k_steps = np.ceil(problem.k / table.tile_k)
    fills = [gpu.sms * fill for fill in _FILLS]
    # Where parts are added in turn, the best count grows only as the root of K's steps.
    few_turns = np.minimum(tiles * np.sqrt(k_steps / _STEPS_PER_TURN), fills[0])
    for is_new, split in _counts(k_steps, tiles, [few_turns, *fills]):
        for kind in (IN_PLACE, OUT_OF_PLACE):
            yield is_new, kind, split
    last = remainder(tiles, slots)
    is_ragged = (last > 0) & (last < 0.9 * slots) & (tiles < _MOST_WAVES_TO_BALANCE * slots)
    yield is_ragged & (k_steps > 2 * _LEAST_CHUNK_STEPS), STREAM_K, 1.0
    for is_new, split in _counts(k_steps, np.maximum(last, 1), [slots]):
        yield is_ragged & is_new, SEGMENT_K, split


def _counts(
    k_steps: Floats, tiles: Floats, targets: Sequence[Floats | float]
) -> Iterator[tuple[Bools, Floats]]:
    """The most chunks that keep the work items within each target."""
    previous: Floats | float = 1.0
    for target in targets:
        wanted = np.clip(np.floor(target / tiles), 1, MAX_SPLIT_K)
        split = np.ceil(k_steps / np.maximum(np.ceil(k_steps / wanted), _LEAST_CHUNK_STEPS))
        yield split > previous, split
        previous = split
