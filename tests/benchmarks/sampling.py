"""Which configs a sweep times: all on the shapes that are scored, and a sample on the others."""

import random

from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model import rank, shipped_calibration
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from tests.benchmarks.holdout import is_held_out
from tests.benchmarks.rivals import rival_configs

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
