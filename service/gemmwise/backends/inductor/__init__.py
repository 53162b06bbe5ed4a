"""The `inductor` backend: the rules of PyTorch's GEMM templates."""

from gemmwise.backends.base import Backend
from gemmwise.backends.inductor import legality, operation, resources, space
from gemmwise.backends.triton.resources import ctas_that_fit


class InductorBackend(Backend):
    name = "inductor"
    kernels = operation.KERNELS

    check_problem = staticmethod(legality.check_problem)
    rejections = staticmethod(legality.rejections)
    footprint = staticmethod(resources.footprint)
    ctas_that_fit = staticmethod(ctas_that_fit)
    propose = staticmethod(space.propose)
    candidates = staticmethod(space.candidates)
