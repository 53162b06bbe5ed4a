"""A user's configs from fastest to slowest, with those that only our own kernels could not run."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from gemmwise.backends import find_backend
from gemmwise.backends.base import Backend
from gemmwise.backends.problems import MAX_TILE
from gemmwise.backends.triton.legality import MAX_STAGES, MAX_SWIZZLE
from gemmwise.hardware.gpus import Gpu
from gemmwise.integrations.ranker import Ranker
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem


def fastest_first(
    source: Ranker, backend: str, base: str, problem: Problem, gpu: Gpu, configs: Sequence[Config]
) -> list[list[int]]:
    """Every index of `configs`, in groups that differ at most in swizzle and further knobs.

    What has no price comes last.
    """
    plain = [dataclasses.replace(config, knobs=()) for config in configs]
    stand_ins = _stand_ins(find_backend(base), problem, gpu, plain)

    def places(with_knobs: bool) -> dict[int, tuple[float, float]]:
        asked = {
            index: dataclasses.replace(stand_in, knobs=configs[index].knobs if with_knobs else ())
            for index, config in enumerate(plain)
            if (stand_in := stand_ins.get(config))
        }
        ranking = source.rank(problem, gpu, candidates=dict.fromkeys(asked.values()))
        # Where the roofline levels the times, the ranking's order still tells them apart.
        ranks: dict[Config, int] = {}
        known = {}
        for entry in ranking.configs:
            tile = dataclasses.replace(entry.config, knobs=())
            known[entry.config] = entry.runtime_s, ranks.setdefault(tile, len(ranks))
        return {index: known[config] for index, config in asked.items() if config in known}

    # Only a custom backend knows knobs, and its server may fail at any question.
    has_knobs = backend != base and source.is_remote
    found = places(has_knobs)
    if has_knobs and not source.is_remote:
        found = places(with_knobs=False)
    priced = sorted(found, key=lambda i: (found[i], stand_ins[plain[i]] != plain[i]))
    alike: dict[Config, list[int]] = {}
    for index in priced:
        alike.setdefault(dataclasses.replace(stand_ins[plain[index]], swizzle=1), []).append(index)
    unpriced: dict[Config, list[int]] = {}
    for index, config in enumerate(plain):
        if index not in found:
            unpriced.setdefault(config, []).append(index)

    # Among equals, each group leads with knobs that those before it have tried least.
    tried = collections.Counter[object]()
    for group in alike.values():
        group.sort(
            key=lambda i: (found[i][0], stand_ins[plain[i]] != plain[i], tried[configs[i].knobs])
        )
        tried[configs[group[0]].knobs] += 1
    return [*alike.values(), *unpriced.values()]


def _stand_ins(
    backend: Backend, problem: Problem, gpu: Gpu, configs: Sequence[Config]
) -> dict[Config, Config]:
    """For each config, itself or else its nearest relative that the backend's rules allow."""
    backend.check_problem(problem, gpu)
    found = {}
    waiting = {config: _relatives(config, problem) for config in configs}
    while tries := {c: relative for c, rest in waiting.items() if (relative := next(rest, None))}:
        refused = backend.rejections(problem, gpu, list(tries.values()))
        for row, (config, relative) in enumerate(tries.items()):
            if row not in refused:
                found[config] = relative
                del waiting[config]
    return found


def _relatives(config: Config, problem: Problem) -> Iterator[Config]:
    """None has more warps: an accumulator that is far too large for its threads cannot win."""
    yield config
    least_k = max(256 // problem.types.multiplied.bits, 16)
    regular = dataclasses.replace(
        config,
        tile_m=_side(config.tile_m, 16),
        tile_n=_side(config.tile_n, 16),
        tile_k=_side(config.tile_k, least_k),
        warps=min(_side(config.warps, 1), 8),
        swizzle=min(config.swizzle, MAX_SWIZZLE),
    )
    simple = dataclasses.replace(regular, kernel="tiled", split_k=1, swap_operands=False)
    for relative in dict.fromkeys((regular, simple)):
        for stages in range(min(config.stages, MAX_STAGES), 0, -1):
            yield dataclasses.replace(relative, stages=stages)


def _side(size: int, least: int) -> int:
    return min(max(1 << (size - 1).bit_length(), least), MAX_TILE)
