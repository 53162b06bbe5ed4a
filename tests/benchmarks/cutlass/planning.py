"""What to time for a calibration of CUTLASS's kernels, with few of them to build."""

from collections.abc import Iterator, Sequence

from gemmwise.backends.base import Backend
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.cutlass.specs import kernels_of
from tests.benchmarks.cutlass.favourites import Favourite
from tests.benchmarks.model import nvmmh
from tests.benchmarks.model.holdout import is_held_out


def plan_sweep(
    problems: Sequence[Problem], gpu: Gpu, backend: Backend, chosen: Sequence[Favourite]
) -> Iterator[tuple[Problem, list[Config]]]:
    """Each problem gets the favourites, and the other orders and splits proposed for their kernels.

    nvMatmulHeuristics' first pick is added wherever a shape is scored, and elsewhere if its kernel
    is built anyway.
    """

    peers = {problem: _peers_pick(problem, gpu, backend) for problem in problems}
    ours = {each.kernel for each in chosen}
    built = ours.union(
        *(kernels_of(p, gpu, backend, peers[p]) for p in problems if is_held_out(p) and peers[p])
    )
    for problem in problems:
        fixed = [each.config for each in chosen]
        illegal = backend.rejections(problem, gpu, fixed)
        configs = [config for index, config in enumerate(fixed) if index not in illegal]
        for more, kernels in ((list(backend.propose(problem, gpu)), ours), (peers[problem], built)):
            needed = kernels_of(problem, gpu, backend, more) if more else []
            configs += (c for c, kernel in zip(more, needed, strict=True) if kernel in kernels)
        yield problem, list(dict.fromkeys(configs))


def _peers_pick(problem: Problem, gpu: Gpu, backend: Backend) -> list[Config]:
    if backend.name != "cutlass3":
        return []
    return [config for ways in nvmmh.picks(problem, gpu, backend, 1) for config in ways]
