"""What to propose under options.

Leaving out the backend's proposals that break a rule would leave poor ones, or none. So they are
first moved to the nearest allowed values, and joined by the tiles of other shapes if few remain.
"""

import contextlib
import functools
from collections.abc import Collection, Sequence

import numpy as np

from gemmwise.backends.base import Backend
from gemmwise.backends.table import COLUMNS, Bools, ConfigTable
from gemmwise.backends.tailored.limits import Limit, column
from gemmwise.backends.tailored.rules import Fault, Rules
from gemmwise.errors import InputError
from gemmwise.gpus import Gpu
from gemmwise.options.flags import DISABLE_OPT_PIPELINE, MAFI_SEEDS, REDUCE_OUTPUT_SPACE
from gemmwise.problem import Problem

_ENOUGH = 64
_FEWEST_STAGES = 2
_ADJUSTABLE = ("stages", "split_k", "swizzle", "raster", "cluster_m", "cluster_n")
"""A config is much the same kernel with another value of these."""
_UNSPLIT = Limit(f"flags.{DISABLE_OPT_PIPELINE}", "split_k", frozenset({1}))
_SEED_SHAPES = ((16, 4096), (4096, 16), (64, 64), (512, 512), (4096, 4096))
_SEED_K = 4096
_ALIGNED = 32

_COMPILED = [i for i, name in enumerate(COLUMNS) if name not in ("split_k", "swizzle", "raster")]
_USUAL_STEP_BITS = 1024
_USUAL_STAGES = 4.4
_USUAL_ELEMENTS_PER_WARP = 4096


def space(rules: Rules) -> tuple[ConfigTable, Fault | None]:
    """If it is empty, with the fault that removed the last configs."""
    backend, options, _, problem, gpu = rules
    start = backend.propose(problem, gpu)
    table, fault = _fitted(rules, start, _ADJUSTABLE)
    if options.has(MAFI_SEEDS) or len(table) < min(_ENOUGH, len(start)):
        start = _joined([start, _legal(rules, _seeds(backend, gpu, _like(problem)))])
        table, fault = _fitted(rules, start, _ADJUSTABLE)
    if not len(table):
        table, fault = _fitted(rules, start, COLUMNS[1:])
    if len(table) and options.has(REDUCE_OUTPUT_SPACE):
        table = _one_kernel_a_tile(problem, table)
    return table, fault


def _fitted(
    rules: Rules, start: ConfigTable, fields: Collection[str]
) -> tuple[ConfigTable, Fault | None]:
    limits = [limit for limit in rules.limits if limit.field in fields]
    unsplit = rules.options.has(DISABLE_OPT_PIPELINE)
    moved = ConfigTable(start.kernels, start.values.copy())
    for limit in [_UNSPLIT, *limits] if unsplit else limits:
        column(moved, limit.field)[:] = limit.nearest(moved)
    is_moved = (moved.values != start.values).any(axis=0)
    # What could not be moved stays, so that it is the option which is blamed for its loss.
    kept = start.take(~is_moved) if unsplit and not is_moved.all() else start
    table = _joined([kept, _legal(rules, _joined([moved.take(is_moved)]))])

    left, faults = rules.sift(table)
    table = _joined([table.take(left), _shallower(rules, table, faults)])
    return table, None if len(table) else faults[-1]


def _shallower(rules: Rules, table: ConfigTable, faults: Sequence[Fault]) -> ConfigTable:
    """Those that need too much shared memory, with the most stages that fit."""
    found = [table.take(np.arange(0))]
    while too_large := [fault.broken for fault in faults if fault.is_smem]:
        table = table.take(np.any(too_large, axis=0) & (table.stages > _FEWEST_STAGES))
        table.stages[:] -= 1
        table = _legal(rules, _joined([table]))
        left, faults = rules.sift(table)
        found.append(table.take(left))
    return _joined(found)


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


def _starts_a_run(values: np.ndarray) -> Bools:  # type: ignore[type-arg]
    starts: Bools = np.diff(values, axis=1, prepend=-2).any(axis=0)
    return starts


def _like(problem: Problem) -> tuple[Problem, ...]:
    """Problems of very different shapes, as well or as badly aligned as this one."""
    m, n, k = (size % _ALIGNED for size in (problem.m, problem.n, problem.k))
    kind = {
        name: getattr(problem, name) for name in ("precision", "layout", "scaling", "fast_accum")
    }
    return tuple(
        Problem(m + rows, n + columns, k + _SEED_K, **kind) for rows, columns in _SEED_SHAPES
    )


@functools.lru_cache(maxsize=32)
def _seeds(backend: Backend, gpu: Gpu, problems: tuple[Problem, ...]) -> ConfigTable:
    tables = [ConfigTable.of(backend.kernels, [])]
    for problem in problems:
        with contextlib.suppress(InputError):
            backend.check_problem(problem, gpu)
            proposed = backend.propose(problem, gpu)
            tables.append(proposed.take(proposed.split_k == 1))
    return _joined(tables)


def _one_kernel_a_tile(problem: Problem, table: ConfigTable) -> ConfigTable:
    """Of the tiles whose sides are powers of two. No size of the problem sways the choice."""
    area = table.tile_m * table.tile_n
    if (is_plain := np.bitwise_count(area) == 1).any():
        table, area = table.take(is_plain), area[is_plain]
    compiled = table.values[_COMPILED]
    oddness = (
        np.abs(np.log2(table.tile_k * problem.types.multiplied.bits / _USUAL_STEP_BITS)),
        np.abs(table.warps - np.maximum(area / _USUAL_ELEMENTS_PER_WARP, 4)),
        np.abs(table.stages - _USUAL_STAGES),
    )
    tiles = table.values[: COLUMNS.index("tile_k")]
    order = np.lexsort([*tiles, *oddness, *compiled][::-1])
    is_first = _starts_a_run(tiles[:, order])
    firsts = order[is_first][is_first.cumsum() - 1]
    return table.take(order[(compiled[:, order] == compiled[:, firsts]).all(axis=0)])
