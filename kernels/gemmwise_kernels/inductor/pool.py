"""Rendering and compiling many templates at once, each within a time limit. Needs no GPU."""

from gemmwise.hardware.gpus import Gpu
from gemmwise.types.config import Config
from gemmwise.types.problem import Problem
from gemmwise_kernels.inductor.artifacts import Artifact, Failure
from gemmwise_kernels.processes.compile_pool import Compilers

# Most compile within a second. What takes this long spills so much that it cannot be fast.
COMPILE_LIMIT_S = 30.0

Case = tuple[Problem, Gpu, Config]


class TemplatePool(Compilers[Case, Artifact]):
    builder = "gemmwise_kernels.inductor.build:build"

    def __init__(self, processes: int | None = None, limit_s: float = COMPILE_LIMIT_S) -> None:
        super().__init__(processes, limit_s)

    def _arguments(self, case: Case) -> tuple[object, ...]:
        return case

    def _failure(self, reason: str) -> Artifact:
        return Failure(reason)
