"""The real compiler, which dies on the binaries of the `compiler_crash` entries of FAULTS."""

import os
import signal

from faults import FAULTS

from gemmwise import find_gpu
from gemmwise_kernels.triton import compiling
from gemmwise_kernels.triton.plan import make_plans

FATAL = {
    make_plans(problem, find_gpu(os.environ["FAULTY_GPU"]), [config])[0].gemm
    for (problem, config), fault in FAULTS.items()
    if fault == "compiler_crash"
}


def build(binary, *options):
    if binary in FATAL:
        signal.raise_signal(signal.SIGSEGV)
    return compiling.build(binary, *options)
