"""The `inductor` backend: the rules of PyTorch's GEMM templates."""

from gemmwise.backends.base import Work
from gemmwise.backends.inductor import footprint, legality, operation, space
from gemmwise.gpus import Gpu
from gemmwise.problem import Problem


class InductorBackend:
    name = "inductor"
    kernel_version = "1"
    kernels = operation.KERNELS

    check_problem = staticmethod(legality.check_problem)
    rejections = staticmethod(legality.rejections)
    footprint = staticmethod(footprint.footprint)
    propose = staticmethod(space.propose)
    lineup = staticmethod(space.lineup)

    def rejections_of_each(self, work: Work, gpu: Gpu) -> list[dict[int, str]]:
        return [self.rejections(problem, gpu, configs) for problem, configs in work]

    def missing_kernel(self, problem: Problem) -> None:
        """It refuses every problem that it cannot run."""
