"""The kernels that the model recommends most often."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.model import rank, shipped_calibration
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.cutlass.source import Kernel
from gemmwise_kernels.cutlass.specs import kernels_of

_PLACES = 8


class Favourite(NamedTuple):
    kernel: Kernel
    config: Config
    """Its commonest one, which adds the arguments of a launch."""
    problem: Problem
    """One for which that config is recommended."""
    first_picks: int


def favourites(
    problems: Iterable[Problem], gpu: Gpu, backend: Backend, count: int
) -> list[Favourite]:
    """By how often each is the first pick, then the second, and so on. No two share a binary."""

    places: defaultdict[Kernel, list[int]] = defaultdict(lambda: [0] * _PLACES)
    votes: defaultdict[Kernel, Counter[Config]] = defaultdict(Counter)
    examples: dict[tuple[Kernel, Config], Problem] = {}
    for problem in problems:
        ranking = rank(problem, gpu, backend, shipped_calibration(gpu, backend), count=_PLACES)
        configs = [entry.config for entry in ranking.configs]
        kernels = kernels_of(problem, gpu, backend, configs)
        for place, (kernel, config) in enumerate(zip(kernels, configs, strict=True)):
            places[kernel][place] += 1
            votes[kernel][config] += _PLACES - place
            examples.setdefault((kernel, config), problem)
    chosen = sorted(places, key=places.__getitem__, reverse=True)[:count]
    commonest = {kernel: votes[kernel].most_common(1)[0][0] for kernel in chosen}
    return [
        Favourite(kernel, config, examples[kernel, config], places[kernel][0])
        for kernel, config in commonest.items()
    ]
