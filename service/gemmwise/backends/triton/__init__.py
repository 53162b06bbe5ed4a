"""The `triton` backend: the rules of the kernels in `gemmwise_kernels`."""

from gemmwise.backends.base import Backend
from gemmwise.backends.triton import legality, resources, space


class TritonBackend(Backend):
    name = "triton"
    # Raise it whenever the kernels' speed changes, or old timings will stand for the new kernels.
    kernel_version = "1"
    kernels = resources.KERNELS

    check_problem = staticmethod(legality.check_problem)
    missing_kernel = staticmethod(legality.missing_kernel)
    rejections = staticmethod(legality.rejections)
    rejections_of_each = staticmethod(legality.rejections_of_each)
    footprint = staticmethod(resources.footprint)
    ctas_that_fit = staticmethod(resources.ctas_that_fit)
    candidates = staticmethod(space.candidates)
