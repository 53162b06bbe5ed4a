"""Kernel tests run on the GPU if there is one, and otherwise in Triton's interpreter."""

import os

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def quick_interpreter():
    """Triton patches its whole language again on each nested call: most of these tests' time."""
    from triton.runtime.interpreter import InterpretedFunction

    patching_call = InterpretedFunction.__call__
    patched_for = set()

    def call(function, *args, **kwargs):
        if function in patched_for:
            return function.rewrite()(*args, **kwargs)
        patched_for.add(function)
        return patching_call(function, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InterpretedFunction, "__call__", call)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda", 0) if HAS_GPU else torch.device("cpu")


@pytest.fixture(scope="session")
def gpu(device):
    from gemmwise_kernels._device_info import gpu_of

    return gpu_of(device)


@pytest.fixture
def count_wrong(device):
    """Launch a config on a poisoned output, and compare every element with float64."""
    from gemmwise_kernels._check import Checker
    from gemmwise_kernels._launch import checked_launcher

    def run(problem, config, **scalars):
        checker = Checker(problem, device, **scalars)
        checker.run(checked_launcher(problem, config, checker.operands))
        return checker.count_wrong()

    return run
