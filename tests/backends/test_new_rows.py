"""An architecture or a scaling is one row of a table."""

import dataclasses
from types import SimpleNamespace

import pytest

import gemmwise
from gemmwise import InputError, Problem, custom_gpu, find_gpu, model
from gemmwise.backends import find_backend
from gemmwise.backends.cutlass3 import Cutlass3Backend
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.architectures import ARCHITECTURES
from gemmwise.hardware.detection import detected_gpu
from gemmwise.types.backends import BUILT_IN_BACKENDS
from gemmwise.types.precision import DTYPES
from gemmwise.types.quantisation import SCALINGS, Quantisation
from gemmwise_kernels.cutlass.specs import kernels_of

FIGURES = {"sms": 20, "clock_mhz": 1500, "memory_gb": 64, "bandwidth_gbs": 250, "l2_mib": 16}
# Each row, a precision, the backends that must refuse it, and a kernel that generic must offer.
ROWS = [
    (ARCHITECTURES[87], "bf16", {"cutlass3", "hopper"}, "multistage"),
    (ARCHITECTURES[110], "bf16", {"nvfuser", "hopper"}, "two_sm"),
    (ARCHITECTURES[121], "fp8", {"nvfuser", "hopper"}, "multistage"),
]
BLOCKS = Quantisation(DTYPES["S"], 1, 64), Quantisation(DTYPES["S"], 64, 64)


@pytest.mark.parametrize(("row", "precision", "refusing", "kernel"), ROWS, ids=["87", "110", "121"])
def test_a_new_architecture_is_ranked_by_the_backends_that_suit_it(
    row, precision, refusing, kernel
):
    gpu = custom_gpu("new", arch=row.number, **FIGURES)
    assert (gpu.arch, gpu.smem_per_sm_kib) == (row.number, row.smem_per_sm_kib)
    major, minor = divmod(row.number, 10)
    device = SimpleNamespace(
        name="New", major=major, minor=minor, multi_processor_count=20, total_memory=2**36
    )
    assert detected_gpu(device).arch == row.number

    problem = Problem(1024, 2048, 1024, precision=precision)
    for backend in BUILT_IN_BACKENDS.keys() - refusing:
        best = gemmwise.rank(problem, gpu, backend=backend).configs[0]
        estimate = gemmwise.estimate(problem, gpu, best.config, backend=backend)
        assert estimate.metrics.runtime_s == best.runtime_s
        assert best.runtime_s > problem.flops / gpu.peak_flops(problem.types)
    for backend in refusing:
        with pytest.raises(InputError, match=f"is sm{row.number}"):
            gemmwise.rank(problem, gpu, backend=backend)
    assert kernel in {config.kernel for config in find_backend("generic").propose(problem, gpu)}
    tritons = {config.kernel for config in find_backend("triton").propose(problem, gpu)}
    assert ("tma" in tritons) == row.has_tma


@pytest.fixture
def blocked(monkeypatch):
    monkeypatch.setitem(SCALINGS, "blocks", BLOCKS)
    return Problem(16, 8192, 8192, precision="fp8", scaling="blocks")


@pytest.mark.parametrize("backend", BUILT_IN_BACKENDS)
def test_a_new_scaling_is_refused_by_backends_that_do_not_list_it(blocked, backend):
    with pytest.raises(InputError, match=f"scaling: the {backend} backend has no kernel"):
        gemmwise.rank(blocked, "h100", backend=backend)


def test_block_scales_are_priced_once_a_backend_lists_them(blocked):
    class WithBlocks(Cutlass3Backend):
        scales = (*Cutlass3Backend.scales, *BLOCKS)

    backend, gpu = WithBlocks(), find_gpu("h100")
    subject = gpu, backend, model.shipped_calibration(gpu, backend)
    plain = dataclasses.replace(blocked, scaling=None)
    (best,) = model.rank(blocked, *subject, count=1).configs
    assert best.basis == "transferred"

    table = ConfigTable.of(backend.kernels, [best.config])
    with_scales, without = (backend.footprint(p, gpu, table).smem_bytes for p in (blocked, plain))
    assert with_scales > without
    with_scales, without = (
        model.estimate(p, *subject, best.config).metrics.gmem_load_bytes for p in (blocked, plain)
    )
    count = BLOCKS[0].scale_count(16, 8192) + BLOCKS[1].scale_count(8192, 8192)
    assert count == 16 * 128 + 128 * 128
    assert with_scales - without == pytest.approx(4 * count, rel=0.05)
    with pytest.raises(InputError, match="does not build"):
        kernels_of(blocked, gpu, backend, [best.config])
