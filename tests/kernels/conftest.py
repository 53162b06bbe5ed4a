"""Kernel tests run on the GPU if there is one, and otherwise in Triton's interpreter."""

import dataclasses
import os
import sys
from types import SimpleNamespace

import pytest
import torch

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    assert "triton" not in sys.modules, "import Triton inside tests, after this switch is set"
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session", autouse=True)
def quick_interpreter():
    """Leave out work that changes no result, and that took most of these tests' time."""
    from triton.runtime import interpreter
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    patching_call = InterpretedFunction.__call__
    patched_for = set()

    def call(function, *args, **kwargs):
        """Triton patches its whole language again on each nested call."""
        if function in patched_for:
            return function.rewrite()(*args, **kwargs)
        patched_for.add(function)
        return patching_call(function, *args, **kwargs)

    look_up, numpy_types = interpreter._get_np_dtype, {}

    def numpy_type(kind):
        """Triton builds its whole table again for each answer."""
        if (name := kind.scalar.name) not in numpy_types:
            numpy_types[name] = look_up(kind)
        return numpy_types[name]

    # Triton tests each integer operation for overflow, but heeds the answer only when debugging.
    options = interpreter_builder.options
    options = dataclasses.replace(options, sanitize_overflow=options.debug)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(InterpretedFunction, "__call__", call)
        patch.setattr(interpreter, "_get_np_dtype", numpy_type)
        patch.setattr(interpreter_builder, "options", options)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda", 0) if HAS_GPU else torch.device("cpu")


@pytest.fixture(scope="session")
def gpu(device):
    from gemmwise_kernels.triton.device_info import gpu_of

    return gpu_of(device)


@pytest.fixture
def require_lead(monkeypatch):
    """Sets what `matmul` asks of our kernels: none lead by infinity, and all by its negative."""
    from gemmwise_kernels.dispatch import matmul

    def require(lead):
        monkeypatch.setattr(matmul, "LEAD", lead)
        monkeypatch.setattr(matmul, "_remembered", {})

    return require


@pytest.fixture
def count_wrong(device):
    """Launch a config on a poisoned output, and compare every element with float64."""
    from gemmwise_kernels.dispatch.launch import checked_launcher
    from gemmwise_kernels.measuring.check import Checker
    from gemmwise_kernels.triton.launcher import Launcher

    def run(problem, config, **scalars):
        checker = Checker(problem, device, **scalars)
        launcher = checked_launcher(problem, config, checker.operands)
        checker.run(launcher) if isinstance(launcher, Launcher) else launcher(checker.operands)
        return checker.count_wrong()

    return run


@pytest.fixture
def fixture_clock(monkeypatch):
    """Every run takes 10 us, on a device that needs no driver."""
    from gemmwise_kernels.measuring import measurer

    clock = SimpleNamespace(time=lambda runs: [1e-5] * len(runs))
    monkeypatch.setattr(measurer, "Timer", lambda device: clock)
    monkeypatch.setattr(measurer, "environment", lambda device: {"device_name": "fixture"})


@pytest.fixture
def breakable_ptxas(monkeypatch, tmp_path):
    """For compile processes, with an empty cache. It fails once the file that this gives exists."""
    from triton import knobs

    script, broken = tmp_path / "ptxas", tmp_path / "broken"
    script.write_text(
        f"#!/bin/sh\n[ -e {broken} ] && echo out of order >&2 && exit 1\n"
        f'exec {knobs.nvidia.ptxas.path} "$@"\n'
    )
    script.chmod(0o755)
    for name in ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"):
        monkeypatch.setenv(name, str(script))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    return broken
