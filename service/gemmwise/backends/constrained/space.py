"""What to propose under options.

Leaving out the backend's proposals that break a rule would leave poor ones, or none. So they are
first moved to the nearest allowed values, and joined by the tiles of other shapes if few remain.
"""

import contextlib
import functools
from collections.abc import Collection, Sequence

import numpy as np

from gemmwise.backends.base import WGMMA_ROWS, Backend
from gemmwise.backends.constrained.rules import (
    FIELDS,
    Fault,
    Limit,
    Rules,
    column,
    multiples_of,
    splitting,
)
from gemmwise.backends.table import IN_CLUSTER, STREAM_K, UNSPLIT, Bools, ConfigTable, Ints
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.errors import InputError
from gemmwise.types.options.flags import DISABLE_OPT_PIPELINE, MAFI_SEEDS, REDUCE_OUTPUT_SPACE
from gemmwise.types.problem import SCALE_FIELDS, Problem

_ENOUGH = 64
_OF_SPLIT = ("split_k", "split_k_kind")
_AT_LAUNCH = (*_OF_SPLIT, "swizzle", "raster")
_ADJUSTABLE = (*_AT_LAUNCH, "stages", "cluster_m", "cluster_n")
"""A config is much the same kernel with another value of these."""
_SIDES = ("tile_m", "tile_n", "tile_k")
_KINDS = range(UNSPLIT, IN_CLUSTER + 1)
_SEED_SHAPES = ((16, 4096), (4096, 16), (64, 64), (512, 512), (4096, 4096))
_SEED_K = 4096
_ALIGNED = 32

_USUAL_STEP_BITS = 1024
_USUAL_STAGES = 4.4
_USUAL_ELEMENTS_PER_WARP = 4096
_LEAST_AREA_TO_PAIR = 128 * 128


def space(rules: Rules) -> tuple[ConfigTable, Fault | None]:
    """If it is empty, with the fault that removed the last configs."""
    backend, options, _, problem, gpu = rules
    start = backend.propose(problem, gpu)
    if options.has(DISABLE_OPT_PIPELINE):
        unsplit = splitting(f"flags.{DISABLE_OPT_PIPELINE}", "none", start.has_geometry)
        start = _joined([start.take(unsplit.admits(start)), _moved(rules, start, [unsplit])])
    table, fault = _fitted(rules, start, _ADJUSTABLE)
    if options.has(MAFI_SEEDS) or len(table) < min(_ENOUGH, len(start)):
        seeds = (_legal(rules, each) for each in _seeds(backend, gpu, _like(problem)))
        start = _joined([start, *seeds])
        table, fault = _fitted(rules, start, _ADJUSTABLE)
    if not len(table):
        table, fault = _fitted(rules, start, FIELDS)
    if len(table) and options.has(REDUCE_OUTPUT_SPACE):
        table = _one_kernel_a_tile(problem, table)
    return table, fault


def _fitted(
    rules: Rules, start: ConfigTable, fields: Collection[str]
) -> tuple[ConfigTable, Fault | None]:
    limits = [
        each for each in (*rules.limits, *multiples_of(rules.options)) if each.field in fields
    ]
    # The unmoved ones stay, so that an option is blamed if nothing legal is left.
    table = _joined([start, _moved(rules, start, limits)])
    left, faults = rules.sift(table)
    kept, found = table.take(left), [table.take(np.arange(0))]
    last = faults[-1] if faults else None
    while len(table := _shrunk(table, faults)):
        left, faults = rules.sift(table)
        found.append(table.take(left))
        last = next((fault for fault in reversed(faults) if not fault.cure), last)
    table = _joined([kept, _legal(rules, _joined(found))])
    return table, None if len(table) else last


def _moved(rules: Rules, table: ConfigTable, limits: Sequence[Limit]) -> ConfigTable:
    """Of those that break a limit, what is legal with the nearest allowed values."""
    table = table.take(~_admitted(table, limits))
    parts = [table]
    if table.has_geometry:
        splits = [limit for limit in limits if limit.field in _OF_SPLIT]
        fine = _admitted(table, splits)
        parts = [table.take(fine), *(_split_by(table.take(~fine), kind) for kind in _KINDS)]
        # Some kernels' stream-K takes no swizzle.
        parts.append(_split_by(table.take(~fine), STREAM_K))
        parts[-1].swizzle[:] = 1
    table = _joined(parts)
    for limit in limits:
        if limit.field in _SIDES and table.has_geometry:
            _resize(table, limit.field[-1], limit.nearest(table))
        elif limit.field != "split_k_kind":
            column(table, limit.field)[:] = limit.nearest(table)
    return _legal(rules, _joined([table.take(_admitted(table, limits))]))


def _resize(table: ConfigTable, axis: str, sides: Ints) -> None:
    """The warps keep their shares of the tile, and a wide instruction still spans its warp's n."""
    tile, warp = column(table, f"tile_{axis}"), column(table, f"warp_{axis}")
    warp[:] = np.maximum(warp * sides // tile, 1)
    tile[:] = sides
    g = table.geometry
    swapped = table.swap_operands
    g.instr_n[:] = np.where(~swapped & (g.instr_m >= WGMMA_ROWS), g.warp_n, g.instr_n)
    g.instr_m[:] = np.where(swapped, g.warp_m, g.instr_m)


def _admitted(table: ConfigTable, limits: Sequence[Limit]) -> Bools:
    admitted = np.ones(len(table), dtype=np.bool_)
    for limit in limits:
        admitted &= limit.admits(table)
    return admitted


def _split_by(table: ConfigTable, kind: int) -> ConfigTable:
    table.split_k[:] = 1 if kind in (UNSPLIT, STREAM_K) else np.maximum(table.split_k, 2)
    table.geometry.split_k_kind[:] = kind
    return table


def _shrunk(table: ConfigTable, faults: Sequence[Fault]) -> ConfigTable:
    """Those that take too much memory, with a stage less or half the splits."""
    parts = [table.take(np.arange(0))]
    for fault in faults:
        if fault.cure:
            part = table.take(fault.broken & (column(table, fault.cure) > 2))
            values = column(part, fault.cure)
            values[:] = values - 1 if fault.cure == "stages" else (values + 1) // 2
            parts.append(part)
    return _joined(parts)


def _legal(rules: Rules, table: ConfigTable) -> ConfigTable:
    if not len(table):
        return table
    illegal = rules.backend.rejections(rules.problem, rules.gpu, list(table))
    return table.take(np.delete(np.arange(len(table)), list(illegal)))


def _joined(tables: Sequence[ConfigTable]) -> ConfigTable:
    """Each config once, in a fixed order."""
    values = np.hstack([table.values for table in tables])
    values = values[:, np.lexsort(values[::-1])]
    return ConfigTable(tables[0].kernels, values).take(_starts_a_run(values))


def _starts_a_run(values: Ints) -> Bools:
    return np.asarray(np.diff(values, axis=1, prepend=-2).any(axis=0))


def _like(problem: Problem) -> tuple[Problem, ...]:
    """Problems of very different shapes, as well or as badly aligned as this one."""
    m, n, k = (size % _ALIGNED for size in (problem.m, problem.n, problem.k))
    names = ("precision", "layout", "fast_accum", *SCALE_FIELDS)
    kind = {name: getattr(problem, name) for name in names}
    return tuple(
        Problem(m + rows, n + columns, k + _SEED_K, **kind) for rows, columns in _SEED_SHAPES
    )


@functools.lru_cache(maxsize=32)
def _seeds(backend: Backend, gpu: Gpu, problems: tuple[Problem, ...]) -> list[ConfigTable]:
    """One table, or none if the backend refuses all these problems."""
    tables = []
    for problem in problems:
        with contextlib.suppress(InputError):
            backend.check_problem(problem, gpu)
            table = backend.propose(problem, gpu)
            tables.append(
                table.take((table.split_k == 1) & (table.geometry.split_k_kind <= UNSPLIT))
            )
    return tables and [_joined(tables)]


def _one_kernel_a_tile(problem: Problem, table: ConfigTable) -> ConfigTable:
    """Of the tiles whose sides are powers of two. No size of the problem sways the choice."""
    area = table.tile_m * table.tile_n
    if (is_plain := np.bitwise_count(area) == 1).any():
        table, area = table.take(is_plain), area[is_plain]
    compiled = np.array(
        [row for name, row in zip(FIELDS, table.values, strict=False) if name not in _AT_LAUNCH]
    )
    oddness = (
        np.abs(np.log2(table.tile_k * problem.types.multiplied.bits / _USUAL_STEP_BITS)),
        np.abs(table.warps - np.maximum(area / _USUAL_ELEMENTS_PER_WARP, 4)),
        np.abs(table.stages - _USUAL_STAGES),
        np.abs(table.geometry.cluster_m - np.where(area >= _LEAST_AREA_TO_PAIR, 2, 1)),
    )
    tiles = table.values[: FIELDS.index("tile_k")]
    order = np.lexsort([*tiles, *oddness, *compiled][::-1])
    is_first = _starts_a_run(tiles[:, order])
    firsts = order[is_first][is_first.cumsum() - 1]
    return table.take(order[(compiled[:, order] == compiled[:, firsts]).all(axis=0)])
