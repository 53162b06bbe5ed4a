"""Block scales on the CUDA C++ backends, against what CUTLASS 4.2 makes."""

import dataclasses
import itertools
import re

import numpy as np
import pytest

import gemmwise
from gemmwise import Config, InputError, Problem, find_gpu
from gemmwise.backends import find_backend
from gemmwise.backends.base import candidates_of
from gemmwise.backends.custom import CustomBackend
from gemmwise.backends.cutlass3.designs import derived_fields
from gemmwise.backends.table import ConfigTable
from gemmwise.types.options import as_options

CUTLASS3 = find_backend("cutlass3")
BLOCK = Problem(4096, 4096, 4096, precision="fp8", scaling="block")
W4A16, MXFP4_W4A16, MXFP8, MXFP4, NVFP4 = (
    Problem(4096, 4096, 4096, precision=name)
    for name in ("w4a16", "mxfp4_w4a16", "mxfp8", "mxfp4", "nvfp4")
)
ZEROS = dataclasses.replace(W4A16, zero_points=True)
# From CUTLASS's builders: the automatic stage count, and the kernel's SharedStorage.
BUILT = [
    (BLOCK, "cooperative", (128, 128, 128), 6, 217600),
    (BLOCK, "pingpong", (64, 128, 128), 8, 208384),
    (BLOCK, "one_sm", (128, 128, 128), 6, 218112),
    (BLOCK, "one_sm", (64, 128, 128), 8, 218112),
    (BLOCK, "one_sm", (64, 128, 256), 4, 218112),
    (BLOCK, "two_sm", (128, 128, 128), 8, 219136),
    (BLOCK, "two_sm", (64, 256, 128), 8, 217088),
    (BLOCK, "sm120_cooperative", (128, 128, 128), 2, 77824),
    (BLOCK, "sm120_pingpong", (64, 128, 128), 3, 84992),
    (W4A16, "cooperative", (16, 128, 128), 16, 207872),
    (W4A16, "cooperative", (128, 256, 64), 8, 220160),
    (ZEROS, "cooperative", (128, 128, 64), 9, 207872),
    (ZEROS, "cooperative", (16, 128, 64), 31, 212992),
    (ZEROS, "pingpong", (32, 64, 128), 16, 206848),
    (MXFP8, "one_sm", (128, 128, 128), 6, 220160),
    (MXFP8, "two_sm", (128, 192, 128), 7, 228864),
    (MXFP8, "two_sm", (128, 256, 128), 4, 204800),
    (MXFP8, "sm120_cooperative", (128, 128, 128), 2, 77824),
    (MXFP4, "one_sm", (128, 64, 128), 16, 230400),
    (MXFP4, "two_sm", (128, 256, 256), 4, 210944),
    (MXFP4, "sm120_cooperative", (128, 128, 128), 5, 97280),
]


def config_of(problem, kernel, tile, stages=2):
    return Config(
        kernel, *tile, stages, **derived_fields(kernel, tile, problem), raster="along_m",
        cluster_m=1 + (kernel == "two_sm"), cluster_n=1, split_k_kind="none",
    )  # fmt: skip


def gpu_for(kernel):
    return find_gpu("5090" if "sm120" in kernel else "b200" if "_sm" in kernel else "h100")


@pytest.mark.parametrize(("problem", "kernel", "tile", "stages", "smem"), BUILT)
def test_shared_memory_is_the_builders(problem, kernel, tile, stages, smem):
    gpu, configs = gpu_for(kernel), [config_of(problem, kernel, tile, stages + n) for n in (0, 1)]
    used = CUTLASS3.footprint(problem, gpu, ConfigTable.of(CUTLASS3.kernels, configs))
    assert 0 <= used.smem_bytes[0] - smem <= 3072
    # The mixed-input builder counts cautiously, so a further stage may fit.
    illegal = list(CUTLASS3.rejections(problem, gpu, configs))
    assert illegal == [1] or (problem.types.is_weight_only and not illegal)


@pytest.mark.parametrize(
    ("gpu", "tiles"),
    [
        ("h100", {(128, 128), (64, 128)}),
        ("5090", {(128, 128), (64, 128)}),
        ("b200", {(128, 128), (64, 128), (64, 256)}),
    ],
)
def test_block_scales_leave_room_for_the_second_accumulator(gpu, tiles):
    assert {(c.tile_m, c.tile_n) for c in CUTLASS3.propose(BLOCK, find_gpu(gpu))} == tiles


def test_a_tile_that_spills_is_legal_but_slow():
    configs = [config_of(BLOCK, "cooperative", (m, 128, 128), 4) for m in (256, 128)]
    for problem, height in ((BLOCK, 128), (dataclasses.replace(BLOCK, scaling=None), 256)):
        ranking = gemmwise.rank(problem, "h100", backend="cutlass3", candidates=configs)
        assert (ranking.configs[0].config.tile_m, len(ranking.configs)) == (height, 2)


def test_4_bit_weights_are_the_instructions_rows():
    problem = dataclasses.replace(W4A16, m=16, scale_block=64)
    table = CUTLASS3.propose(problem, gpu := find_gpu("h100"))
    assert {(c.swap_operands, c.instr_n, c.tile_k) for c in table} == {(True, 64, 64)}
    assert np.array_equal(CUTLASS3.footprint(problem, gpu, table).mma_rows, table.tile_n)
    assert min(table.tile_m) == 16


@pytest.mark.parametrize(
    ("problem", "kernel", "tile", "changes", "words"),
    [
        (BLOCK, "cooperative", (128, 256, 128), {}, "tile_n must be 128"),
        (BLOCK, "one_sm", (128, 192, 128), {}, "tile_n must be a multiple of 128"),
        (BLOCK, "pingpong", (64, 128, 64), {}, "tile_k must be 128"),
        (BLOCK, "warp_specialized", (64, 128, 128), {}, "use the cooperative or pingpong kernel"),
        (BLOCK, "one_sm", (128, 128, 128), {"split_k_kind": "stream_k"}, "do not split"),
        (W4A16, "pingpong", (64, 64, 64), {"swap_operands": False}, "set swap_operands"),
        (W4A16, "pingpong", (64, 64, 32), {}, "tile_k must be at least 64"),
        (W4A16, "pingpong", (8, 64, 64), {}, "tile_m must be at least 16"),
        (MXFP4, "one_sm", (128, 128, 64), {}, "with mxfp4, tile_k must be 128 or 256"),
        (MXFP8, "one_sm", (64, 128, 128), {}, "mxfp8 needs an instr_m of 128 or 256"),
    ],
)
def test_an_illegal_config_is_told_why(problem, kernel, tile, changes, words):
    config = dataclasses.replace(config_of(problem, kernel, tile), **changes)
    assert words in CUTLASS3.rejections(problem, gpu_for(kernel), [config])[0]


@pytest.mark.parametrize("name", ["4090", "h100", "gb300_nvl", "5090"])
def test_a_problem_gets_legal_configs_or_the_name_of_a_backend_that_has_them(name):
    gpu, answered = find_gpu(name), 0
    problems = [
        BLOCK, MXFP4_W4A16, dataclasses.replace(ZEROS, m=5), dataclasses.replace(BLOCK, n=4000),
        dataclasses.replace(W4A16, scale_block=32), dataclasses.replace(W4A16, layout="TT"),
        *((MXFP8, NVFP4) if gpu.architecture.has_microscaling else ()),
    ]  # fmt: skip
    backends = map(find_backend, ("cutlass", "cutlass3", "nvfuser", "generic"))
    for backend, problem in itertools.product(backends, problems):
        try:
            backend.check_problem(problem, gpu)
        except InputError as error:
            assert backend.name != "generic"
            named = re.search(r"use the (\w+) backend$", str(error))[1]
            find_backend(named).check_problem(problem, gpu)
            continue
        found = backend.candidates(problem, gpu)
        assert np.array_equal(
            candidates_of(backend, problem, gpu, found.table).values, found.values
        )
        sample = found.take(np.arange(0, found.size, found.size // 40 + 1))
        assert backend.rejections(problem, gpu, list(sample.table)) == {}
        answered += backend.name == "cutlass3"
    assert answered == {"4090": 0, "h100": 3, "gb300_nvl": 4, "5090": 3}[name]


def test_a_swapped_tile_is_moved_to_an_allowed_size():
    ranking = gemmwise.rank(W4A16, "h100", backend="cutlass3", constraints={"tile_m": [24]})
    assert {(e.config.tile_m, e.config.instr_m) for e in ranking.configs} == {(24, 24)}


def test_a_kernel_without_fast_accumulation_takes_block_scales():
    options = as_options({"disable_fast_acc_for_fp8": True})
    backend, gpu = CustomBackend("mine", CUTLASS3, options=options), find_gpu("h100")
    backend.check_problem(BLOCK, gpu)
    with pytest.raises(InputError, match="fast_accum"):
        backend.check_problem(dataclasses.replace(BLOCK, scaling=None), gpu)


@pytest.mark.parametrize("backend", ["cutlass3", "generic"])
def test_the_cost_of_tritons_scales_does_not_slow_blackwells_fp4(backend):
    fp4, fp8 = (
        gemmwise.rank(Problem(8192, 8192, 8192, 1, name), "b200", backend=backend).configs[0]
        for name in ("nvfp4", "fp8")
    )
    assert fp4.runtime_s < 0.8 * fp8.runtime_s
