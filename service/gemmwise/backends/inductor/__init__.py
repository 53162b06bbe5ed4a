"""The `inductor` backend: the rules of PyTorch's GEMM templates."""

from gemmwise.backends.base import Work
from gemmwise.backends.inductor import legality, operation, resources, space
from gemmwise.hardware.gpus import Gpu
from gemmwise.types.problem import Problem


class InductorBackend:
    name = "inductor"
    kernel_version = "1"
    kernels = operation.KERNELS

    check_problem = staticmethod(legality.check_problem)
    rejections = staticmethod(legality.rejections)
    footprint = staticmethod(resources.footprint)
    propose = staticmethod(space.propose)
    candidates = staticmethod(space.candidates)

    def rejections_of_each(self, work: Work, gpu: Gpu) -> list[dict[int, str]]:
        return [self.rejections(problem, gpu, configs) for problem, configs in work]

    def missing_kernel(self, problem: Problem) -> None:
        """It refuses every problem that it cannot run."""
