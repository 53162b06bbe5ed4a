"""The configs that are worth ranking: each compiled variant, with the schedules that suit.

One fused pass says which schedules suit each variant, and a second spells those out.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gemmwise.backends.base import CANDIDATE_ROWS, Candidates, Footprint
from gemmwise.backends.cuda.rules import MAX_SPLIT_K
from gemmwise.backends.cuda.schedule import divide, padded_tiles
from gemmwise.backends.cuda.space import SHORT_K_STAGES
from gemmwise.backends.problems import depth
from gemmwise.backends.table import (
    ALONG_M,
    ALONG_N,
    IN_PLACE,
    OUT_OF_PLACE,
    SEGMENT_K,
    STREAM_K,
    UNSPLIT,
    ConfigTable,
    Floats,
    Geometry,
    Numbers,
    Tiling,
    remainder,
)
from gemmwise.hardware.gpus import Gpu
from gemmwise.native import Deferred, Fused, Records, least, packed, where_needed
from gemmwise.types.problem import Problem

SPLITS = (IN_PLACE, OUT_OF_PLACE, STREAM_K, SEGMENT_K)

_SWIZZLES = (1, 2, 4, 8)
_FILLS = (0.5, 1, 2)
"""Splits are tried that fill the SMs so many times."""
_LEAST_CHUNK_STEPS = 4
_MOST_WAVES_TO_BALANCE = 8
_NEVER = 1e300
_TILES_ROW = CANDIDATE_ROWS.index("tiles")
_RADICES = (2**20, 4, 8, 16, 2 * MAX_SPLIT_K)
"""Of a choice's digits: its variant, raster, kind of split, swizzle and split."""


class Traits(NamedTuple):
    """What a variant's schedules depend on, beside its config and its footprint."""

    slots: Numbers
    only_for_short_k: Numbers
    pads_to_bands: Numbers
    may_go_along_n: Numbers
    split_kinds: Numbers
    """Bit n is set if it has the kind of split n."""
    fixed_kinds: Numbers
    """Likewise, if that kind fixes its order of tiles."""
    steps_per_turn: Numbers
    place: Numbers


class _Sizes(NamedTuple):
    m: float
    n: float
    k: float
    depth: float
    batch: float
    grouped: float
    sms: float


class _Choice(NamedTuple):
    digits: Floats


class Variants:
    """The variants of a kind of problem, whatever its sizes."""

    def __init__(self, gpu: Gpu, table: ConfigTable, used: Footprint, traits: Traits) -> None:
        self.table = table
        self._columns = np.vstack([Candidates.of(table, used).values, *traits])
        self._records = Records(self._columns)
        kinds = (kind for kind in SPLITS if _has(traits.split_kinds, kind).any())
        self._choices = _choices_among(tuple(kinds))
        items = max(_FILLS) * np.maximum(gpu.sms, traits.slots)
        self.most_partial_sums = float((items * (table.tile_m * table.tile_n + 1)).max(initial=0))
        """Of any schedule: a split fills the SMs only so many times, or else one last wave."""

    def scheduled(self, problem: Problem, gpu: Gpu, tiles_of_groups: Floats | None) -> Candidates:
        """The variants with their orders and splits."""
        p, columns, records = problem, self._columns, self._records
        if tiles_of_groups is not None:
            columns = columns.copy()
            columns[_TILES_ROW] = tiles_of_groups
            records = Records(columns)
        sizes = packed((p.m, p.n, p.k, depth(p), p.batch, bool(p.groups), gpu.sms))
        choices = self._choices(sizes, columns).ravel()
        suited = choices.take(least(choices, len(choices), limit=_NEVER / 2))
        return Candidates(
            self.table.kernels, (), True, Deferred(_settled, sizes, suited[None], records)
        )


@functools.cache
def _choices_among(kinds: tuple[int, ...]) -> Fused:
    return Fused(functools.partial(_choose, kinds), [_Sizes], _VARIANT)


def _choose(
    kinds: tuple[int, ...], s: _Sizes, c: Tiling, f: Footprint, g: Geometry, v: Traits
) -> list[Floats]:
    """For each schedule, the digits of a `_Choice`, or _NEVER if it does not suit."""
    tiles, slots = _tiles(s, c, f, g, v), v.slots
    tiles_m, tiles_n = np.ceil(s.m / c.tile_m), np.ceil(s.n / c.tile_n)
    # A cluster that overhangs the problem is of no use, unless it is a pair's.
    suits = (g.cluster_m <= np.maximum(tiles_m, np.floor(g.instr_m / c.tile_m))) & (
        g.cluster_n <= tiles_n
    )
    suits = suits & ((v.only_for_short_k == 0) | (s.k <= SHORT_K_STAGES * c.tile_k))
    order_matters = (tiles > slots) & (tiles_m > g.cluster_m) & (tiles_n > g.cluster_n)
    along_n = suits & order_matters & (v.may_go_along_n > 0)
    swizzles = {
        ALONG_M: _swizzle(suits, slots, tiles_n, tiles_m, c.tile_n, c.tile_m, g.cluster_n),
        ALONG_N: _swizzle(along_n, slots, tiles_m, tiles_n, c.tile_m, c.tile_n, g.cluster_m),
    }
    small = suits & (g.cluster_m * g.cluster_n <= 2) & (s.grouped == 0)
    options = [
        (suits, ALONG_M, UNSPLIT, 1.0),
        (along_n, ALONG_N, UNSPLIT, 1.0),
        *(
            (small & helps & _has(v.split_kinds, kind), ALONG_M, kind, split)
            for helps, kind, split in _splits(s, c.tile_k, tiles, v)
            if kind in kinds
        ),
    ]
    choices = []
    for chosen, raster, kind, split in options:
        swizzle = np.where(_has(v.fixed_kinds, kind), 1, swizzles[raster])
        choices.append(np.where(chosen, _joined(v.place, raster, kind, swizzle, split), _NEVER))
    return choices


def _settle(s: _Sizes, choice: _Choice, variant: Callable[[Floats], Any]) -> list[Floats]:
    """The rows of Candidates."""
    place, raster, kind, swizzle, split = _digits(choice.digits)
    c, f, g, v = variant(place)
    c, g = c._replace(split_k=split, swizzle=swizzle), g._replace(raster=raster, split_k_kind=kind)
    tiles = _tiles(s, c, f, g, v)
    f = f._replace(**divide(s.depth, c, kind, f.persistent, tiles, v.slots)._asdict())
    return [*c, *f, *g]


def _joined(*digits: Any) -> Any:
    number = 0
    for digit, radix in zip(digits[::-1], _RADICES[::-1], strict=True):
        number = number * radix + digit
    return number


def _digits(number: Floats) -> Iterator[Floats]:
    for radix in _RADICES:
        yield remainder(number, radix)
        number = np.floor(number / radix)


def _has(kinds: Numbers, kind: int) -> Any:
    return remainder(np.floor(kinds / 2**kind), 2) > 0


def _tiles(s: _Sizes, c: Tiling, f: Footprint, g: Geometry, v: Traits) -> Floats:
    return np.where(s.grouped, f.tiles, padded_tiles(s.m, s.n, s.batch, c, g, v.pads_to_bands))


def _swizzle(
    is_used: Any,
    slots: Floats,
    across: Floats,
    along: Floats,
    side: Floats,
    length: Floats,
    cluster: Numbers,
) -> Any:
    """The one with which a wave's tiles load least, of those that divide the grid evenly."""

    def divides(swizzle: int) -> Any:
        # A scheduler may pad both sides of the grid to whole bands, and run the padding.
        return remainder(np.ceil(across / cluster), swizzle) + remainder(along, swizzle) == 0

    def choose() -> list[Any]:
        best: Any = 1
        fewest: Any = np.inf
        for swizzle in _SWIZZLES:
            columns = np.minimum(slots / np.minimum(swizzle * cluster, across), along)
            loads = np.rint(np.minimum(slots / columns, across) * side + columns * length)
            is_better = divides(swizzle) & (loads < fewest)
            best, fewest = np.where(is_better, swizzle, best), np.where(is_better, loads, fewest)
        return [best]

    return where_needed(is_used & divides(2), choose, [1])[0]


def _splits(
    s: _Sizes, tile_k: Floats, tiles: Floats, v: Traits
) -> Iterator[tuple[Any, int, Floats | float]]:
    """Whom each split may help, its kind and its count."""
    k_steps, slots = np.ceil(s.k / tile_k), v.slots
    fills = [s.sms * fill for fill in _FILLS]
    # Where parts are added in turn, the best count grows only as the root of K's steps.
    few_turns = np.minimum(tiles * np.sqrt(k_steps / v.steps_per_turn), fills[0])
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
) -> Iterator[tuple[Any, Floats]]:
    """The most chunks that keep the work items within each target."""
    previous: Floats | float = 1.0
    for target in targets:
        wanted = np.minimum(np.maximum(np.floor(target / tiles), 1), MAX_SPLIT_K)
        split = np.ceil(k_steps / np.maximum(np.ceil(k_steps / wanted), _LEAST_CHUNK_STEPS))
        yield split > previous, split
        previous = split


_VARIANT = (Tiling, Footprint, Geometry, Traits)
_settled = Fused(_settle, [_Sizes], [_Choice], _VARIANT)
