"""A seeded choice of problems and configs that strain the memory system in different ways."""

import itertools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import gemmwise
from gemmwise.backends.triton.resources import KERNELS
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem
from tests.benchmarks.metrics.recording import Case
from tests.benchmarks.model.holdout import is_held_out

_SWIZZLES = (1, 4, 16, 2, 32)
_MEDIOCRE = (1.2, 2.5)
"""A mediocre config's estimate, over the best one's."""


class _Family(NamedTuple):
    pairs: int
    """Each pair is a held-out shape and one that constants may be tuned on."""
    m: tuple[int, int]
    n: tuple[int, int]
    k: tuple[int, int]
    variants: tuple[dict[str, Any], ...] = ({},)
    split: bool = False


_SMALL, _MIDDLING, _LARGE = (768, 3072), (768, 6144), (1024, 8192)
_FAMILIES = (
    _Family(3, (64, 384), (128, 512), (256, 768)),  # tiny
    _Family(4, (768, 2560), (768, 2560), (512, 2560)),  # within L2
    _Family(4, (2560, 5120), (2560, 5120), (2048, 5120)),  # about the size of L2
    _Family(5, (5120, 10240), (5120, 10240), (4096, 10240)),  # well beyond it
    _Family(3, (1, 128), (4096, 28672), (2048, 8192)),  # thin
    _Family(2, (16384, 65536), (128, 1024), (512, 4096)),  # tall
    _Family(2, (8192, 16384), (12288, 16384), (128, 768)),  # mostly output
    _Family(3, (16, 512), (128, 1024), (8192, 65536), split=True),
    _Family(2, (1536, 3072), (1536, 3072), (4096, 12288), split=True),
    _Family(4, _LARGE, _LARGE, _LARGE, ({"precision": "fp8"}, {"precision": "int8"})),
    _Family(3, _SMALL, _SMALL, _SMALL, ({"precision": "tf32"}, {"precision": "fp32"})),
    _Family(2, (128, 1024), (128, 1024), (64, 1024), ({"batch": 16}, {"batch": 96})),
    _Family(
        3, _MIDDLING, _MIDDLING, _MIDDLING, ({"layout": "TT"}, {"layout": "NT"}, {"layout": "NN"})
    ),
)


def choose_cases(gpu: Gpu) -> list[Case]:
    """Shuffled, so that neither an interruption nor a warming board favours one family."""
    chance = random.Random(0)
    cases = []
    for turn, (family, variant) in enumerate(_turns()):
        for held_out in (True, False):
            problem = _problem(family, variant, held_out, chance)
            try:
                cases.append(Case(problem, _config(problem, gpu, family.split, turn, chance)))
            except InputError:
                continue  # The GPU lacks this precision.
    chance.shuffle(cases)
    return cases


def _turns() -> Iterator[tuple[_Family, dict[str, Any]]]:
    for family in _FAMILIES:
        for variant in itertools.islice(itertools.cycle(family.variants), family.pairs):
            yield family, variant


def _problem(
    family: _Family, variant: dict[str, Any], held_out: bool, chance: random.Random
) -> Problem:
    def size(low: int, high: int) -> int:
        drawn: float = low * (high / low) ** chance.random()
        step = 1 if drawn < 16 else chance.choice((16, 64, 256)) if drawn > 512 else 16
        return round(drawn / step) * step

    while True:
        problem = Problem(size(*family.m), size(*family.n), size(*family.k), **variant)
        if is_held_out(problem) == held_out:
            return problem


def _config(problem: Problem, gpu: Gpu, split: bool, turn: int, chance: random.Random) -> Config:
    """The kernels take turns. Two turns in five are mediocre, and one in four changes swizzle."""
    ranked = list(gemmwise.rank(problem, gpu, count=None).configs)
    low, high = (ratio * ranked[0].runtime_s for ratio in _MEDIOCRE)
    ranked = [each for each in ranked if each.runtime_s <= high]
    ranked = [each for each in ranked if (each.config.split_k > 1) == split] or ranked
    ranked = [each for each in ranked if each.config.kernel == KERNELS[turn % 3]] or ranked
    mediocre = [each for each in ranked if each.runtime_s >= low]
    config = (chance.choice(mediocre) if mediocre and turn % 5 in (1, 3) else ranked[0]).config
    if turn % 4 == 0:
        return Config.from_dict(config.to_dict() | {"swizzle": chance.choice(_SWIZZLES)})
    return config
