"""Triton's real compiler, for GPUs that need not be present."""

import random
import subprocess
import sys

import pytest

from gemmwise import Config, InputError, Problem, find_gpu, rank
from gemmwise.backends.table import ConfigTable
from gemmwise_kernels._plan import BACKEND, make_plans
from gemmwise_kernels._pool import CompilePool

SQUARE = Problem(4096, 4096, 4096)
PROBLEMS = [
    SQUARE,
    Problem(16, 1024, 8192, precision="fp16", bias=True, activation="gelu"),
    Problem(1024, 50257, 768),
    Problem(50, 1018, 256, batch=8, precision="tf32"),
    Problem(2048, 1024, 1000, layout="NT", beta=True),
    Problem(512, 4096, 4096, precision="fp8", scaling="row"),
    Problem(512, 1024, 4096, precision="int8"),
    Problem(16, 4096, 4096, precision="TBTST", scaling="row"),
    Problem(256, 256, 256, precision="fp64"),
    Problem(256, 256, 256, precision="fp32", layout="TT"),
    Problem(999, 1024, 512, groups=(0, 999), group_axis="m"),
    Problem(1024, 1024, 999, layout="NT", groups=(990, 9), group_axis="k"),
]


def compile_all(gpu, cases):
    """Each (problem, config) with the shared memory that the backend and the compiler give it."""
    plans = [make_plans(problem, gpu, [config])[0] for problem, config in cases]
    with CompilePool(gpu.arch, processes=2) as pool:
        pool.submit(binary for plan in plans for binary in plan.binaries)
        for (problem, config), plan in zip(cases, plans, strict=True):
            results = [pool.result(binary) for binary in plan.binaries]
            assert not any(result.failure for result in results), f"{problem}: {config}: {results}"
            table = ConfigTable.of(BACKEND.kernels, [config])
            stated = BACKEND.footprint(problem, gpu, table).smem_bytes[0]
            yield f"{problem}: {config}", stated, results[0].smem_bytes


@pytest.mark.parametrize("name", ["a100", "a40", "4090", "h100", "b200", "5090"])
def test_proposed_configs_compile_within_their_stated_shared_memory(name):
    gpu, rng, cases = find_gpu(name), random.Random(name), []
    for problem in PROBLEMS:
        try:
            BACKEND.check_problem(problem, gpu)
        except InputError:
            continue
        cases.append((problem, rng.choice(list(BACKEND.propose(problem, gpu)))))
        if problem.flops > 1e10 or problem.precision == "DDD":
            cases.append((problem, rank(problem, gpu, count=1).configs[0].config))
    for case, stated, allocated in compile_all(gpu, cases):
        assert allocated <= stated <= gpu.smem_per_block_kib * 1024, case


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["a100", "h100"])
def test_every_family_compiles_to_exactly_its_stated_shared_memory(name, precision):
    gpu, problem = find_gpu(name), Problem(4096, 4096, 4096, precision=precision)
    configs = [
        Config("tiled", 128, 128, 64, 4, 4),
        Config("tiled", 16, 64, 128, 4, 4, split_k=8, swap_operands=True),
    ]
    if gpu.arch >= 90:
        configs += [
            Config("tma", 128, 192, 64, 4, 4),
            Config("persistent", 128, 256, 64, 4, 8),
            Config("persistent", 208, 128, 64, 4, 8, split_k=2, swap_operands=True),
        ]
    for case, stated, allocated in compile_all(gpu, [(problem, config) for config in configs]):
        assert 0 <= stated - allocated <= 512, case


COUNT_WAITS = """
import subprocess, sys, triton
from gemmwise import Config, Problem, find_gpu
from gemmwise_kernels._compile import compile_binary
from gemmwise_kernels._plan import make_plans
config = Config("persistent", 128, 176, 64, 4, 4)
(plan,) = make_plans(Problem(4096, 4096, 4096), find_gpu("h100"), [config])
open(sys.argv[1], "wb").write(compile_binary(plan.gemm, 90).asm["cubin"])
subprocess.run([triton.knobs.nvidia.cuobjdump.path, "-sass", sys.argv[1]], check=True)
"""


def test_a_persistent_loop_of_several_accumulators_is_not_serialised(monkeypatch, tmp_path):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", COUNT_WAITS, tmp_path / "gemm.cubin"]
    code = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert code.count("HGMMA") > 4 * code.count("WARPGROUP.DEPBAR") > 0
