"""Block-scaled fp4 on Blackwell, against what CUTLASS 4.2 makes."""

import dataclasses

import pytest

import gemmwise
from gemmwise import Config, Problem, nvmmh
from gemmwise.backends import find_backend
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import find_gpu

CUTLASS3 = find_backend("cutlass3")
SQUARE = Problem(8192, 8192, 8192, precision="fp4")
# From CUTLASS's builders for NVFP4: the automatic stage count, and the kernel's SharedStorage.
BUILT = [
    ("one_sm", (128, 64, 256), "OOTST", False, 7, 218112),
    ("one_sm", (128, 128, 64), "OOTST", False, 23, 229888),
    ("one_sm", (128, 128, 128), "OOTST", False, 11, 220160),
    ("one_sm", (128, 192, 256), "OOTST", True, 3, 192512),
    ("one_sm", (128, 256, 256), "OOTST", False, 2, 178176),
    ("one_sm", (128, 256, 256), "OOTST", True, 2, 210944),
    ("two_sm", (128, 128, 256), "OOTST", False, 7, 218112),
    ("two_sm", (128, 192, 256), "OOTST", False, 6, 226304),
    ("two_sm", (128, 256, 256), "OOTST", False, 4, 223232),
    ("two_sm", (128, 256, 256), "OOSSS", False, 2, 210944),
    ("sm120_cooperative", (128, 128, 128), "OOTST", False, 4, 83968),
    ("sm120_cooperative", (128, 128, 128), "OOQSQ", False, 5, 98304),
    ("sm120_cooperative", (128, 128, 256), "OOTST", True, 2, 88064),
    ("sm120_cooperative", (128, 256, 128), "OOTST", False, 3, 93184),
    ("sm120_cooperative", (256, 128, 128), "OOTST", False, 3, 93184),
    ("sm120_cooperative", (256, 128, 128), "OOSSS", True, 2, 81920),
    ("sm120_pingpong", (128, 128, 128), "OOTST", True, 4, 88064),
]


def config_of(kernel, tile, stages=2, **changes):
    m, n, k = tile
    pair = 1 + (kernel == "two_sm")
    warps, warp, instr = 4, (m, n), (m * pair, n)
    if kernel.startswith("sm120"):
        warps, warp, instr = 8, (m // (2 if "pingpong" in kernel else 4), n // 2), (16, 8)
    config = Config(
        kernel, m, n, k, stages, warps, warp_m=warp[0], warp_n=warp[1], warp_k=k,
        instr_m=instr[0], instr_n=instr[1], instr_k=64, cluster_m=pair, cluster_n=1,
        raster="along_m", split_k_kind="none",
    )  # fmt: skip
    return dataclasses.replace(config, **changes)


def gpu_for(kernel):
    return find_gpu("5090" if kernel.startswith("sm120") else "b200")


@pytest.mark.parametrize(("kernel", "tile", "precision", "beta", "stages", "smem"), BUILT)
def test_shared_memory_is_the_builders(kernel, tile, precision, beta, stages, smem):
    problem, gpu = dataclasses.replace(SQUARE, precision=precision, beta=beta), gpu_for(kernel)
    configs = [config_of(kernel, tile, count) for count in (stages, stages + 1)]
    used = CUTLASS3.footprint(problem, gpu, ConfigTable.of(CUTLASS3.kernels, configs))
    assert 0 <= used.smem_bytes[0] - smem <= 2048
    assert list(CUTLASS3.rejections(problem, gpu, configs)) == [1]


@pytest.mark.parametrize("gpu", ["b200", "gb300_nvl"])
def test_sm100_proposes_the_generators_instructions(gpu):
    shapes = pytest.importorskip("cutlass_library.sm100_shapes")
    configs = list(CUTLASS3.propose(SQUARE, find_gpu(gpu)))
    assert {(c.instr_m, c.instr_n, c.instr_k) for c in configs} == {
        *shapes.SM100_MMA_SHAPES_MXF4NVF4_DENSE_1SM,
        *shapes.SM100_MMA_SHAPES_MXF4NVF4_DENSE_2SM,
    }
    assert {(c.tile_m, c.tile_k) for c in configs} == {(128, 256)}


def test_sm120_proposes_the_generators_tiles():
    configs = CUTLASS3.propose(SQUARE, find_gpu("5090"))
    assert {(c.kernel, c.tile_m, c.tile_n, c.tile_k) for c in configs} == {
        ("sm120_cooperative", 128, 128, 128),
        ("sm120_cooperative", 128, 128, 256),
        ("sm120_cooperative", 256, 128, 128),
        ("sm120_pingpong", 128, 128, 128),
        ("sm120_pingpong", 128, 128, 256),
    }


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (config_of("one_sm", (64, 128, 256)), "instr_m of 128 or 256"),
        (config_of("two_sm", (64, 128, 256)), "tile_m must be 128"),
        (config_of("one_sm", (128, 32, 256)), "tile_n 64, 128, 192 or 256"),
        (config_of("one_sm", (128, 128, 192)), "tile_k must be 64, 128 or 256"),
        (config_of("two_sm", (128, 128, 256), cluster_m=8), "within 4x4"),
        (config_of("sm120_pingpong", (64, 128, 128)), "must be 128 or 256"),
        (config_of("sm120_cooperative", (128, 64, 128)), "must be 128 or 256"),
        (config_of("sm120_cooperative", (128, 128, 128), instr_k=32), "must be 16x8x64"),
    ],
)
def test_an_illegal_config_is_told_why(config, words):
    assert words in CUTLASS3.rejections(SQUARE, gpu_for(config.kernel), [config])[0]


@pytest.mark.parametrize("gpu", ["b200", "5090"])
def test_it_beats_fp8_but_not_its_peak(gpu):
    fp4, fp8 = (
        gemmwise.rank(dataclasses.replace(SQUARE, precision=name), gpu, backend="cutlass3")
        for name in ("fp4", "fp8")
    )
    least_s = SQUARE.flops / find_gpu(gpu).peak_flops(SQUARE.types)
    assert least_s < fp4.configs[0].runtime_s < 0.85 * fp8.configs[0].runtime_s


def test_generic_keeps_to_the_instructions_that_multiply_it():
    configs = find_backend("generic").propose(SQUARE, find_gpu("b200"))
    assert {(c.kernel, c.instr_m) for c in configs} == {("one_sm", 128), ("two_sm", 256)}


@pytest.mark.parametrize(
    ("gpu", "precision", "k"), [("b200", "F4F4T", 4096), ("5090", "OOTST", 48)]
)
def test_the_drop_in_answers(gpu, precision, k):
    layout = nvmmh.NvMatmulHeuristicsMatmulLayout.TN_ROW_MAJOR
    heuristics = nvmmh.NvMatmulHeuristicsInterfaceEx(
        nvmmh.NvMatmulHeuristicsTarget.CUTLASS3, gpu=gpu
    )
    problem = heuristics.makeNvMatmulHeuristicsProblem(4096, 4096, k, layout)
    answer = heuristics.get(problem, 3, precision=precision)
    assert [entry["kernel"].instr_tile_k for entry in answer] == [64] * 3
