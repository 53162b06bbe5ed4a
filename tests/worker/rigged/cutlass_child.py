"""The real child and CUTLASS measurer on the CPU, with stand-ins for the kernels and the clock."""

import os
from types import SimpleNamespace

os.environ["TRITON_INTERPRET"] = "1"

import torch
from cutlass_stand_ins import multiply
from faults import FAULTS

from gemmwise import find_gpu
from gemmwise.backends import find_backend
from gemmwise_kernels.cutlass.measurer import CutlassMeasurer
from gemmwise_kernels.cutlass.specs import kernels_of
from gemmwise_kernels.measuring import measurer
from gemmwise_kernels.worker import child

H100 = find_gpu("h100")
FAULTY = {
    kernels_of(problem, H100, find_backend("cutlass3"), [config])[0]: fault
    for (problem, config), fault in FAULTS.items()
}
gpu = SimpleNamespace(has_crashed=False)


def query():
    if gpu.has_crashed:
        raise RuntimeError("CUDA error: an illegal instruction was encountered")
    return True


def entry(self, kernel, _):
    def launch(call):
        gpu.has_crashed |= FAULTY.get(kernel) == "crash"
        if FAULTY.get(kernel) != "no_output":
            multiply(kernel, call)

    if isinstance(library := self._pool.library(kernel), str):
        return library
    return SimpleNamespace(workspace_bytes=lambda call: 64, launch=launch)


if __name__ == "__main__":
    stream = SimpleNamespace(cuda_stream=0, synchronize=query, query=query)
    torch.cuda.current_stream = lambda device: stream
    measurer.cuda_device = lambda: torch.device("cpu")
    measurer.environment = lambda device: {}
    measurer.Timer = lambda device: SimpleNamespace(time=lambda runs: [1e-5] * len(runs))
    CutlassMeasurer._entry = entry
    child.main()
