"""How people choose configs without us, and which configs a sweep times to score them."""

import random
from collections.abc import Mapping
from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.backends.inductor.legality import check_problem
from gemmwise.backends.inductor.releases import OLDEST_TORCH
from gemmwise.hardware.gpus import Gpu
from gemmwise.model import rank, shipped_calibration
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from tests.benchmarks.model import nvmmh
from tests.benchmarks.model.holdout import is_held_out
from tests.benchmarks.model.inductor_defaults import default_configs

PEER_PICKS = 3
_LEAST_TIMED_SHARE = 0.8


class RivalTimes(NamedTuple):
    """None where a rival has no answer, or the sweep did not time it."""

    peer_first_s: float | None
    peer_best_s: float | None
    """Of its first PEER_PICKS."""
    default_list_s: float | None


def rival_configs(problem: Problem, gpu: Gpu, backend: Backend) -> list[Config]:
    """What a sweep must time for `rival_times`."""
    ways = [config for pick in _peer_picks(problem, gpu, backend) for config in pick]
    return ways + _default_list(problem, gpu, backend)


def rival_times(
    problem: Problem, gpu: Gpu, backend: Backend, times: Mapping[Config, float]
) -> RivalTimes:
    def fastest(configs: list[Config]) -> float | None:
        timed = [times[config] for config in configs if config in times]
        return min(timed) if timed and len(timed) >= _LEAST_TIMED_SHARE * len(configs) else None

    picks = _peer_picks(problem, gpu, backend)
    return RivalTimes(
        fastest(picks[0]) if picks else None,
        fastest([config for pick in picks for config in pick]),
        fastest(_default_list(problem, gpu, backend)),
    )


def _peer_picks(problem: Problem, gpu: Gpu, backend: Backend) -> list[list[Config]]:
    return nvmmh.picks(problem, gpu, backend, PEER_PICKS) if nvmmh.is_installed() else []


def _default_list(problem: Problem, gpu: Gpu, backend: Backend) -> list[Config]:
    """Unless the backend has decompose-K too, only where that is not on the list."""
    try:
        check_problem(problem, gpu)
    except InputError:
        return []
    # The recorded sweeps timed all of that release's list, but not all of a later one's.
    configs = default_configs(problem, gpu, OLDEST_TORCH)
    if any(config.kernel not in backend.kernels for config in configs):
        return []
    illegal = backend.rejections(problem, gpu, configs)
    return [config for index, config in enumerate(configs) if index not in illegal]


_LEADER_SHARE = 0.25
_HALF_CHANCE_PLACE = 60


def sweep_configs(
    problem: Problem, gpu: Gpu, backend: Backend, sample: int, held_out_sample: int | None
) -> list[Config]:
    """The model's leaders, and a draw of the rest that favours the better places."""
    ranking = rank(problem, gpu, backend, shipped_calibration(gpu, backend), count=None)
    configs = [entry.config for entry in ranking.configs]
    size = (held_out_sample or len(configs)) if is_held_out(problem) else sample
    leaders, rng = int(size * _LEADER_SHARE), random.Random(problem.key)
    rest = sorted(
        range(leaders, len(configs)), key=lambda i: rng.random() * (i + _HALF_CHANCE_PLACE)
    )
    chosen = configs[:leaders] + [configs[place] for place in rest[: size - leaders]]
    rivals = rival_configs(problem, gpu, backend) if is_held_out(problem) else []
    return list(dict.fromkeys(chosen + rivals))
