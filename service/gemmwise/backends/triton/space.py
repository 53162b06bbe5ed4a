"""The configs that are worth ranking or timing for a problem.

Every variant in the catalogue is combined with the splits and swizzles that suit the problem.
A rough bound then drops the hopeless, such as tiny tiles on a huge problem.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.base import CANDIDATE_ROWS, Candidates, Footprint
from gemmwise.backends.problems import ProblemKind, count_tiles, depth, kind_of
from gemmwise.backends.table import ConfigTable, Floats, Numbers, Tiling, chosen, remainder
from gemmwise.backends.triton.catalogue import catalogue
from gemmwise.backends.triton.legality import MAX_SPLIT_K
from gemmwise.backends.triton.resources import KERNELS, footprint, schedule
from gemmwise.hardware.gpus import Gpu
from gemmwise.native import Deferred, Fused, Records, least, packed, where_needed
from gemmwise.types.problem import Problem

PROPOSALS = 600

# Each variant has these options: the usual swizzle, three others, and a split that fills the SMs
# so many times.
_USUAL_SWIZZLE = 8
_OTHER_SWIZZLES = (1, 4, 16)
_FILLS = (0.25, 0.5, 0.75, 1, 2, 3, 4)
_UNSPLIT_OPTIONS = 1 + len(_OTHER_SWIZZLES)

# Round figures, good enough to tell a contender from a config that is several times slower.
_REDUCTION_S = 1.2e-6
_PER_SPLIT_S = 2e-8
_STEP_CYCLES = 200
_WEIGHTS_PER_CYCLE = 32
_SM_LOAD_BYTES_PER_CYCLE = 48
_SM_STORE_BYTES_PER_CYCLE = 24
_TIE_BREAK = 1e-10
"""Of options that are equally fast, the earlier ones are kept."""
_NEVER = 1e300

_TILES_ROW = CANDIDATE_ROWS.index("tiles")


class _Choice(NamedTuple):
    place: Floats
    """The option's number times the number of variants, plus the variant's."""


class _Variant(NamedTuple):
    tiles: Floats
    """Only if the problem has groups."""
    tile_m: Floats
    tile_n: Floats
    tile_k: Floats
    persistent: Floats
    strains_l2: Floats
    """Tile order matters for TMA kernels with large tiles."""
    may_split: Floats
    step_s: Floats
    """The least time for one unit of k, by arithmetic and barriers."""
    precedence: Floats


class _Sizes(NamedTuple):
    m: float
    n: float
    k: float
    batch: float
    grouped: float
    sms: float
    cycle_s: float
    a_size: float
    b_size: float
    d_size: float
    memory_s: float
    usual_swizzle: float
    variants: float


def candidates(problem: Problem, gpu: Gpu) -> Candidates:
    variants, templates = _templates(kind_of(problem, gpu))
    sizes = _sizes(problem, gpu, variants.shape[1])
    if problem.groups:
        variants, templates = variants.copy(), Records(templates.rows.T)
        variants[0] = count_tiles(problem, variants[1], variants[2])
        templates.rows[:, _TILES_ROW] = np.tile(variants[0], 2)

    places = least(_option_times(sizes, variants).ravel(), PROPOSALS, limit=_NEVER / 2)
    return Candidates(KERNELS, (), False, Deferred(_settled, sizes, places[None], templates))


@functools.lru_cache(maxsize=64)
def _templates(kind: ProblemKind) -> tuple[Floats, Records]:
    """The variants, and the candidates of them all without a split and then all with one."""
    problem, gpu = kind.example, kind.gpu
    table, may_split = catalogue(problem, gpu)
    count, used = len(table), footprint(problem, gpu, table)
    split = ConfigTable(KERNELS, table.values.copy())
    split.split_k[:] = 2
    area = table.tile_m * table.tile_n
    rate = gpu.peak_flops(problem.types) / gpu.sms * np.where(used.mma_rows < 64, 0.5, 1)
    barrier_s = _STEP_CYCLES * 1e-6 / gpu.clock_mhz / table.tile_k
    step_s = 2 * area / rate
    if problem.types.is_weight_only:
        step_s = step_s + table.tile_n * (1e-6 / gpu.clock_mhz / _WEIGHTS_PER_CYCLE)
    variants = [
        *(used.tiles, table.tile_m, table.tile_n, table.tile_k, used.persistent),
        used.tma_loads & (area >= 128 * 128),
        may_split & (problem.groups is None),
        (step_s**4 + barrier_s**4) ** 0.25,
        np.arange(count) / count,
    ]
    parts = Candidates.of(table, used), Candidates.of(split, footprint(problem, gpu, split))
    return np.array(variants, dtype=np.float64), Records(np.hstack([p.values for p in parts]))


def _sizes(problem: Problem, gpu: Gpu, variants: int) -> bytes:
    """The fields of `_Sizes`."""
    m, n, types = problem.m, problem.n, problem.types
    a_size, b_size = types.a.bytes, types.b.bytes
    line_bytes = problem.matrix_count("a") * m * a_size + problem.matrix_count("b") * n * b_size
    # Row by row, the few tiles that share rows of a tall A run together.
    swizzle = _USUAL_SWIZZLE - ((m >= 1024) & (n <= 1024)) * (_USUAL_SWIZZLE - 1)
    memory_s = line_bytes * problem.k / (gpu.bandwidth_gbs * 1e9)
    return packed((
        m, n, depth(problem), problem.batch, bool(problem.groups), gpu.sms, 1e-6 / gpu.clock_mhz,
        a_size, b_size, types.d.bytes, memory_s, swizzle, variants,
    ))  # fmt: skip


def _times(s: _Sizes, v: _Variant) -> list[Floats]:
    """Each option's rough time, or _NEVER if it does not suit."""
    v = v._replace(tiles=_tiles(s, v.tile_m, v.tile_n, v.tiles))
    waves = np.ceil(v.tiles / s.sms)
    unsplit_s = _rough_time(s, v, waves, waves)
    times = [unsplit_s]
    times += [np.where(suits, unsplit_s, _NEVER) for suits in _other_swizzles_suit(s, v)]

    shared = _tiles_to_split(s, v.tiles, v.persistent)
    whole_waves = np.ceil((v.tiles - shared) / s.sms)

    def with_split(fill: float, previous: Floats | float) -> tuple[Floats, Floats]:
        split = _split(s, shared, v.tile_k, fill)
        split_waves = np.ceil(shared * split / s.sms)
        # A partial sum is written once and read once.
        stores = whole_waves + split_waves * (8 / s.d_size)
        time = _rough_time(s, v, whole_waves + split_waves / split, stores)
        time = time + (_REDUCTION_S + _PER_SPLIT_S * split)
        return np.where(split > previous, time, _NEVER), split

    split = 1.0
    for fill in _FILLS:
        has_room = (v.may_split * shared > 0) & (2 * shared <= s.sms * fill)
        time, split = where_needed(
            has_room, functools.partial(with_split, fill, split), (_NEVER, 1)
        )
        times.append(time)
    return [time * (1 + _TIE_BREAK * (i + v.precedence)) for i, time in enumerate(times)]


def _settle(s: _Sizes, choice: _Choice, template: Callable[[Floats], Any]) -> list[Floats]:
    """The variant's candidate, with the option's split and swizzle, and its schedule."""
    option = np.floor(choice.place / s.variants)
    c, f = template(choice.place - (option - (option >= _UNSPLIT_OPTIONS)) * s.variants)
    tiles = _tiles(s, c.tile_m, c.tile_n, f.tiles)
    swizzle = chosen(option - 1, _OTHER_SWIZZLES, s.usual_swizzle)
    fill = chosen(option - _UNSPLIT_OPTIONS, _FILLS, 0)
    split = _split(s, _tiles_to_split(s, tiles, f.persistent), c.tile_k, fill)
    slots = s.sms * f.ctas_per_sm
    settled = [*c._replace(split_k=split, swizzle=swizzle), *f][:_TILES_ROW]
    return [*settled, tiles, *schedule(s.k, c.tile_k, split, f.persistent, tiles, slots)]


def _tiles(s: _Sizes, tile_m: Floats, tile_n: Floats, of_groups: Floats) -> Floats:
    return np.where(s.grouped, of_groups, np.ceil(s.m / tile_m) * np.ceil(s.n / tile_n) * s.batch)


def _tiles_to_split(s: _Sizes, tiles: Floats, persistent: Numbers) -> Floats:
    return np.where(persistent, remainder(tiles, s.sms) * (tiles > s.sms), tiles)


def _split(s: _Sizes, tiles: Floats, tile_k: Floats, fill: Floats | float) -> Floats:
    """The most chunks, of two steps or more, with which the tiles fill the SMs so many times."""
    k_steps, wanted = np.ceil(s.k / tile_k), np.floor(s.sms * fill / np.where(tiles, tiles, _NEVER))
    chunk_steps = np.ceil(k_steps / np.minimum(np.maximum(wanted, 1), MAX_SPLIT_K))
    split: Floats = np.ceil(k_steps / np.maximum(chunk_steps, 2))
    return split


def _other_swizzles_suit(s: _Sizes, v: _Variant) -> list[Floats]:
    tiles_m, is_narrow = np.ceil(s.m / v.tile_m), s.n <= 8 * v.tile_n
    busy = v.strains_l2 * (v.tiles > s.sms / 2)
    return [
        busy * (tiles_m > 8) * is_narrow * (s.usual_swizzle != 1),
        busy * (tiles_m > 4),
        busy * (tiles_m > 8) * (1 - is_narrow) * (v.tiles > s.sms),
    ]


def _rough_time(s: _Sizes, v: _Variant, loops: Floats, stores: Floats) -> Floats:
    """For an SM that runs so many whole main loops, and stores so many output tiles."""
    m, n = np.minimum(v.tile_m, s.m), np.minimum(v.tile_n, s.n)
    feed_s = (m * s.a_size + n * s.b_size) * (s.cycle_s / _SM_LOAD_BYTES_PER_CYCLE)
    loop_s = _fourth_power(s.k) * (_fourth_power(v.step_s) + _fourth_power(feed_s))
    busy_s = np.sqrt(np.sqrt(_fourth_power(loops) * loop_s + _fourth_power(s.memory_s)))
    time: Floats = busy_s + stores * (m * n * (s.d_size * s.cycle_s / _SM_STORE_BYTES_PER_CYCLE))
    return time


def _fourth_power(values: Floats | float) -> Floats:
    power: Floats = np.square(np.square(values))
    return power


_option_times = Fused(_times, [_Sizes], [_Variant])
_settled = Fused(_settle, [_Sizes], [_Choice], [Tiling, Footprint], np.int64)
