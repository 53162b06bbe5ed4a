"""Finding the best config of the tuners' space by timing a small part of it.

The whole space takes 600 compilations for each kind of layer. So the search starts from the
model's picks and from tiles of every height and width, and then times the neighbours of whichever
configs are fastest, until none is left. Only the start depends on the model.
"""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from gemmwise.backends.base import count_threads
from gemmwise.backends.moe.backend import KERNELS, TUNERS_SPACE
from gemmwise.model.answers.moe import LayerModel
from gemmwise.model.answers.moe_tables import shortlist
from gemmwise.types.config import Config
from gemmwise.types.moe import SHORTLIST

_LEADERS = 4
_LEADERS_OF_A_GEMM = 2
_REGISTERS = 255
_STEPPED = ("tile_m", "tile_n", "tile_k", "stages", "warps")
_SIZES = (2, 3, 4, 5, 8, 16, 32, 64, 128, 256)
_GROUPS = tuple(np.unique(TUNERS_SPACE.swizzle).tolist())

Times = Mapping[Config, tuple[float, float]]
"""Of the two GEMMs."""


def space_of(model: LayerModel, tokens: int) -> list[Config]:
    """What launches and keeps its sums in registers, and whatever else the model may choose."""
    batch, backend, gpu = model.search(tokens), model.backend, model.gpu
    space = model.launchable(backend.space(batch.launches.down, gpu), batch.launches)
    keep = space.tile_m * space.tile_n <= _REGISTERS * count_threads(gpu, space)
    return list(dict.fromkeys([*space.take(keep), *batch.table]))


def first_configs(model: LayerModel, tokens: int, space: Collection[Config]) -> list[Config]:
    """What `--measure` would time, and the model's best of each height and of each width."""
    picks = itertools.chain(*shortlist(model, [tokens], SHORTLIST).values())
    whole = model.price(tokens, configs := list(space))
    slowest_first = [configs[row] for row in whole.order()[::-1]]
    by_height = {each.tile_m: each for each in slowest_first}
    by_width = {each.tile_n: each for each in slowest_first}
    wanted = dict.fromkeys([*picks, *by_height.values(), *by_width.values()])
    return [each for each in wanted if each in space]


def next_configs(times_s: Times, space: Collection[Config], tunes_down: bool) -> list[Config]:
    """The untimed neighbours of the fastest few."""
    if tunes_down:
        totals = (with_best_partner(times_s, gemm) for gemm in (0, 1))
        leaders = [each for total_s in totals for each in _leaders(total_s, _LEADERS_OF_A_GEMM)]
    else:
        leaders = _leaders({config: sum(both) for config, both in times_s.items()}, _LEADERS)
    near = (each for leader in leaders for each in neighbours(leader, space))
    return [each for each in dict.fromkeys(near) if each not in times_s]


def with_best_partner(times_s: Times, gemm: int) -> dict[Config, float]:
    """The layer's time, if the other GEMM runs its best config of the same height."""
    partner_s: defaultdict[int, float] = defaultdict(lambda: math.inf)
    for config, both in times_s.items():
        partner_s[config.tile_m] = min(partner_s[config.tile_m], both[1 - gemm])
    return {config: both[gemm] + partner_s[config.tile_m] for config, both in times_s.items()}


def _leaders(total_s: Mapping[Config, float], count: int) -> list[Config]:
    """A tile's group sizes count as one."""
    leaders: dict[Config, Config] = {}
    for config in sorted(total_s, key=total_s.__getitem__):
        leaders.setdefault(tile_of(config), config)
    return list(leaders.values())[:count]


def tile_of(config: Config) -> Config:
    """Stands for all of its group sizes, which share a binary in a sweep."""
    return dataclasses.replace(config, swizzle=1)


def neighbours(config: Config, space: Collection[Config]) -> Iterator[Config]:
    """With another kernel or group size, or with one other field a step up or down."""
    for field in _STEPPED:
        own = getattr(config, field)
        for sizes in ([s for s in _SIZES if s > own], [s for s in _SIZES[::-1] if s < own]):
            steps = (dataclasses.replace(config, **{field: size}) for size in sizes)
            if found := next((each for each in steps if each in space), None):
                yield found
    others = (
        *(dataclasses.replace(config, swizzle=group) for group in _GROUPS),
        *(dataclasses.replace(config, kernel=kernel) for kernel in KERNELS),
    )
    yield from (each for each in others if each != config and each in space)


def replay(model: LayerModel, tokens: int, known_s: Times) -> Times:
    """What the search would have timed, where every config's time is known."""
    times_s: dict[Config, tuple[float, float]] = {}
    configs = first_configs(model, tokens, known_s)
    while configs:
        times_s |= {config: known_s[config] for config in configs}
        configs = next_configs(times_s, known_s, model.backend.tunes_down)
    return times_s
