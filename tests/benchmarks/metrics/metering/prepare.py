"""What is done once, before any case is measured."""

from collections.abc import Iterable

import torch

from gemmwise_kernels.triton.device_info import gpu_of
from gemmwise_kernels.triton.loading import device_arch
from gemmwise_kernels.triton.plan import make_plans
from gemmwise_kernels.triton.pool import CompilePool
from tests.benchmarks.metrics.metering.process import Pair


def compile_cases(cases: Iterable[Pair], device: torch.device) -> None:
    """Fill Triton's cache on every core. What fails here fails again, and is recorded, later."""
    plans = [make_plans(problem, gpu_of(device), [config])[0] for problem, config in cases]
    binaries = [binary for plan in plans for binary in plan.binaries]
    with CompilePool(device_arch(device)) as pool:
        pool.submit(binaries)
        for binary in binaries:
            pool.result(binary)
