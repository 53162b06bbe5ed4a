"""The `triton` backend: the rules of the kernels in `gemmwise_kernels`."""

from gemmwise.backends.triton import footprint, legality, space


class TritonBackend:
    name = "triton"
    kernel_version = "1"
    kernels = footprint.KERNELS

    check_problem = staticmethod(legality.check_problem)
    missing_kernel = staticmethod(legality.missing_kernel)
    rejections = staticmethod(legality.rejections)
    rejections_of_each = staticmethod(legality.rejections_of_each)
    footprint = staticmethod(footprint.footprint)
    propose = staticmethod(space.propose)
    candidates = staticmethod(space.candidates)
