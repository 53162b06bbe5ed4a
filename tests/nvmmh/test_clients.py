"""Programs that were written for nvMatmulHeuristics, unmodified."""

import csv
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from gemmwise import nvmmh

TN = nvmmh.NvMatmulHeuristicsMatmulLayout.TN_ROW_MAJOR
COUNT = 3
FP4 = "float4_e2m1fn_x2"
# As CUTLASS names them, and as its adapter then asks.
PROBLEMS = {
    (4096, 4096, 4096, "tnt", "bf16", "bf16"): ("TST", "TN_ROW_MAJOR"),
    (16, 4096, 8192, "ttn", "f16", "f16"): ("HSH", "TT_COL_MAJOR"),
    (2048, 1024, 2048, "tnt", "e4m3", "bf16"): ("QQTST", "TN_ROW_MAJOR"),
    (1024, 1024, 512, "tnt", "f32", "f32"): ("SFS", "TN_ROW_MAJOR"),
}
# The test list's columns, and the attributes that they come from.
COLUMNS = {"swizzle_size": "swizzle_factor", "split_k_slices": "split_k"} | {
    name: name for name in ("cta_tile_m", "cta_tile_n", "cta_tile_k", "cluster_m", "cluster_n")
}


@pytest.fixture(scope="module")
def folder():
    return subprocess.check_output([sys.executable, "-m", "gemmwise.nvmmh"], text=True).strip()


def run_generator(folder, build, gpu, architecture):
    """With the arguments and the PYTHONPATH of CUTLASS's tools/library/CMakeLists.txt."""
    library = Path(importlib.util.find_spec("cutlass_library").origin).parent
    assert (
        "${CUTLASS_NVMMH_PY_DIR}" in (library / "source/tools/library/CMakeLists.txt").read_text()
    )
    problems = [
        {"m": m, "n": n, "k": k, "layout": layout, "dtype_a": a, "dtype_b": a, "dtype_d": d}
        for m, n, k, layout, a, d in PROBLEMS
    ]
    (build / "problems.json").write_text(json.dumps(problems))
    arguments = f"""
        --operations gemm --generator-target library --architectures {architecture}
        --cuda-version 12.9.0 --disable-cutlass-package-imports --log-level ERROR
        --heuristics-problems-file problems.json --heuristics-testlist-file tests.csv
        --heuristics-configs-per-problem {COUNT} --heuristics-gpu {gpu}
    """
    command = [sys.executable, library / "generator.py", *arguments.split()]
    subprocess.run(command, cwd=build, env=os.environ | {"PYTHONPATH": folder}, check=True)
    with (build / "tests.csv").open() as file:
        return list(csv.DictReader(file))


# With 100a, it would also list every stock Blackwell kernel, only to drop them all.
@pytest.mark.parametrize(("gpu", "arch", "stride"), [("H100_SXM", "90a", 1), ("B200", "100", 64)])
def test_cutlass_generates_kernels_for_every_answer(folder, tmp_path, gpu, arch, stride):
    rows = run_generator(folder, tmp_path, gpu, arch)

    heuristics = nvmmh.NvMatmulHeuristicsInterfaceEx(gpu=gpu)
    backend = heuristics.createBackend(nvmmh.NvMatmulHeuristicsTarget.CUTLASS3)
    requirement = nvmmh.NvMatmulHeuristicsBackendProperty.CTA_TILE_N_DIV_REQUIREMENT
    heuristics.setBackendValueProperty(backend, requirement, stride, 4)
    expected = set()
    for (m, n, k, *_), (precision, name) in PROBLEMS.items():
        layout = nvmmh.NvMatmulHeuristicsMatmulLayout[name]
        problem = heuristics.makeNvMatmulHeuristicsProblem(m, n, k, layout)
        for entry in heuristics.getEx(problem, COUNT, backend, precision):
            expected.add((m, *(getattr(entry["kernel"], name) for name in COLUMNS.values())))
    assert {tuple(int(row[name]) for name in ("m", *COLUMNS)) for row in rows} == expected

    sources = {path.stem for path in tmp_path.glob("generated/gemm/**/*.cu")}
    for row in rows:
        assert row["operation_name"] in sources
        assert f"_sm{arch.rstrip('a')}_" in row["operation_name"]
        is_pair = int(row["instr_tile_m"]) == 2 * int(row["cta_tile_m"])
        assert ("_2sm" in row["operation_name"]) == is_pair


@pytest.fixture
def filtered(installed):
    """The tiles of the kernels that the NVGEMM backend of torch.compile keeps, in its order."""
    import torch
    from torch._inductor import config, utils
    from torch._inductor.template_heuristics.nv_universal_gemm import NVUniversalGemmHeuristics

    def keep(tiles, a="bfloat16", b=None, out="bfloat16"):
        designs = [SimpleNamespace(tile_shape=tile, cluster_shape=(2, 1, 1)) for tile in tiles]
        kernels = [SimpleNamespace(metadata=SimpleNamespace(design=each)) for each in designs]
        inputs = SimpleNamespace(
            mnk_hinted=lambda: (8192, 8192, 4096),
            mnk_symbolic=lambda: (8192, 8192, 4096),
            batch_hinted=lambda: 1,
            strides_hinted=lambda: [(4096, 1), (1, 4096)],
            dtype=lambda index: getattr(torch, (a, b or a)[index]),
            out_dtype=lambda: getattr(torch, out),
            _mat1_idx=0,
            _mat2_idx=1,
        )
        with config.patch(max_autotune=True):
            kept = NVUniversalGemmHeuristics().filter_kernels(kernels, inputs, 100)
        return list(dict.fromkeys(kernel.metadata.design.tile_shape for kernel in kept))

    utils.ensure_nvmatmul_heuristics_available.cache_clear()
    yield keep
    utils.ensure_nvmatmul_heuristics_available.cache_clear()


@pytest.mark.parametrize("out", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_inductor_gets_answers_for_fp4_with_any_output(filtered, monkeypatch, caplog, out):
    monkeypatch.setenv("GEMMWISE_GPU", "b200")
    tiles = [(48, 48, 48), (128, 128, 64), (128, 256, 64)]
    assert set(filtered(tiles, FP4, out=out)) == set(tiles[1:])
    assert not [record for record in caplog.records if record.name == "gemmwise"]


@pytest.mark.parametrize(
    ("gpu", "dtypes", "cause"),
    [
        ("5090", ["bfloat16"], "use the cutlass backend"),
        ("a100", [FP4], "A100"),
        ("", ["bfloat16"], "no GPU is named"),
    ],
)
def test_what_has_no_answer_fails_no_compile(filtered, monkeypatch, caplog, gpu, dtypes, cause):
    monkeypatch.setenv("GEMMWISE_GPU", gpu)
    tiles = [(48, 48, 48), (128, 128, 64)]
    assert filtered(tiles, *dtypes) == filtered(tiles, *dtypes) == tiles
    [warning] = [record.message for record in caplog.records if record.name == "gemmwise"]
    assert cause in warning


def test_inductor_keeps_the_kernels_that_we_rank_first(filtered, monkeypatch):
    monkeypatch.setenv("GEMMWISE_GPU", "b200")
    tiles = [(64, 64, 64), (128, 128, 64), (48, 48, 48), (128, 256, 64)]
    order = filtered(tiles)

    heuristics = nvmmh.NvMatmulHeuristicsInterface(nvmmh.NvMatmulHeuristicsTarget.CUTLASS3, "TST")
    answer = heuristics.get_with_mnk(8192, 8192, 4096, TN, 10_000)
    structs = [entry["nvmmhKernelConfiguration"] for entry in answer]
    ranked = [tuple(s.cta) for s in structs if tuple(s.cta) in tiles and tuple(s.cluster) == (2, 1)]
    assert order == list(dict.fromkeys(ranked))
    assert (len(order), order[-1]) == (3, tiles[0])


def test_installing_covers_the_ways_to_import_it(installed):
    import nvMatmulHeuristics.nvMatmulHeuristics
    from nvMatmulHeuristics.nvMatmulHeuristics import GemmConfig

    assert nvMatmulHeuristics is nvMatmulHeuristics.nvMatmulHeuristics is nvmmh
    assert GemmConfig is nvmmh.GemmConfig
