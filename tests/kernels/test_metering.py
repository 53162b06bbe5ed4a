import shutil
import types

import pytest
import torch

from gemmwise import Config, Problem
from gemmwise.types.errors import GemmwiseError

SPLIT = Config("tiled", 32, 32, 32, 2, 4, split_k=2)


@pytest.fixture
def energy(monkeypatch):
    """The module, on a clock that only sleeping advances."""
    from tests.benchmarks.metrics.metering import energy

    clock = types.SimpleNamespace(now=0.033, perf_counter=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(energy, "time", clock)
    return energy


@pytest.mark.parametrize("tick_s", [0.02, 0.1, 0.13])
def test_power_is_exact_however_seldom_the_counter_ticks(energy, tick_s):
    window = energy.between_ticks(lambda: round(energy.time.now // tick_s * tick_s * 400e3))
    assert window.watts == pytest.approx(400, rel=0.003)


def test_a_counter_that_stands_still_is_an_error(energy):
    with pytest.raises(GemmwiseError, match="does not advance"):
        energy.between_ticks(lambda: 7)


def test_copies_are_aligned_apart_and_each_gives_the_product(device):
    from tests.benchmarks.metrics.metering.workload import Workload

    workload = Workload(Problem(9, 24, 72, batch=2, precision="fp16", layout="NT"), SPLIT, device)
    copies = workload.copies(30_000, at_most=100)
    tensors = [tensor for copy in copies for tensor in copy[:3]]
    assert sum(tensor.nbytes for tensor in tensors) > 30_000
    assert len({tensor.data_ptr() for tensor in tensors}) == len(tensors)
    assert all(tensor.data_ptr() % 16 == 0 for tensor in tensors)
    assert len(workload.grids) == 2
    product = workload.operands.a.double() @ workload.operands.b.double()
    for copy in copies:
        workload.launch(copy)
        torch.testing.assert_close(copy.d.double(), product, atol=0.01, rtol=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("part", ["counters", "energy"])
def test_measuring_on_the_gpu(part, gpu, tmp_path):
    from tests.benchmarks.metrics.checks import Observed
    from tests.benchmarks.metrics.measuring import fill
    from tests.benchmarks.metrics.recording import Case, Recording

    if part == "counters" and not shutil.which("ncu"):
        pytest.skip("needs Nsight Compute")
    cases = [
        Case(Problem(64, 256, 8192), SPLIT),
        Case(Problem(1024, 1024, 1024), Config("tma", 128, 128, 64, 3, 4)),
    ]
    assert not fill(tmp_path / "file", Recording(gpu.name, "", {}, cases), part)
    for case in cases:
        if part == "counters":
            inputs = 2 * case.problem.k * (case.problem.m + case.problem.n)
            assert len(case.counters) == case.config.split_k
            assert Observed(case, gpu).dram_reads() == pytest.approx(inputs, rel=0.15)
        else:
            watts = case.energy["joules"] / case.energy["seconds"]
            assert case.energy["idle_w"] < watts < 1.2 * gpu.tdp_w
            assert 2e-6 < case.energy["seconds"] < 1e-3
