"""What Inductor is left to time."""

import random
import re
from unittest import mock

import pytest
import torch
from compiling import BF16, FP8, H100, compile_, config_of, options_of, tensor
from torch._inductor import config
from torch._inductor.kernel import mm_grouped

import gemmwise
from gemmwise import Problem

FP32 = torch.float32


def linear(x, w):
    return x @ w.T


def scaled(x, w, a, b, *bias):
    return torch._scaled_mm(x, w.T, a, b, *bias, out_dtype=BF16, use_fast_accum=True)


def best(problem, count=3, kernels=("tiled", "persistent", "decompose_k")):
    ranking = gemmwise.rank(problem, H100, backend="inductor", count=64, method="inductor")
    return [each.config for each in ranking.configs if each.config.kernel in kernels][:count]


def templates(result):
    return [config_of(choice) for choice in result.timed if config_of(choice)]


OPERATIONS = {
    "mm": (Problem(1152, 1024, 21504), linear, tensor(1152, 21504), tensor(1024, 21504)),
    "mm NT": (
        Problem(768, 512, 4096, precision="fp16", layout="NT"),
        lambda a, b: a.T @ b,
        tensor(4096, 768, dtype=torch.half), tensor(4096, 512, dtype=torch.half),
    ),
    "mm of a slice": (
        Problem(512, 512, 256, lda=1024),
        lambda x, w: x[:, 256:512] @ w.T, tensor(512, 1024), tensor(512, 256),
    ),
    "addmm": (
        Problem(64, 3072, 768, bias=True),
        lambda b, x, w: torch.addmm(b, x, w.T), tensor(3072), tensor(64, 768), tensor(3072, 768),
    ),
    "addmm of a matrix": (
        Problem(2048, 2048, 512, layout="TT", beta=True),
        torch.addmm, tensor(2048, 2048), tensor(2048, 512), tensor(512, 2048),
    ),
    "bmm": (
        Problem(512, 512, 64, batch=32, layout="TT"),
        torch.bmm, tensor(32, 512, 64), tensor(32, 64, 512),
    ),
    "int_mm": (
        Problem(1024, 2048, 1024, precision="int8"),
        lambda x, w: torch._int_mm(x, w.T),
        tensor(1024, 1024, dtype=torch.int8), tensor(2048, 1024, dtype=torch.int8),
    ),
    "scaled_mm by rows": (
        Problem(4096, 4096, 4096, precision="fp8", scaling="row"),
        scaled, tensor(4096, 4096, dtype=FP8), tensor(4096, 4096, dtype=FP8),
        tensor(4096, 1, dtype=FP32), tensor(1, 4096, dtype=FP32),
    ),
    "scaled_mm with a bias": (
        Problem(256, 4096, 1024, precision="fp8", scaling="tensor", bias=True),
        scaled, tensor(256, 1024, dtype=FP8), tensor(4096, 1024, dtype=FP8),
        tensor(dtype=FP32), tensor(dtype=FP32), tensor(4096),
    ),
    "decompose_k": (Problem(32, 32, 32768), linear, tensor(32, 32768), tensor(32, 32768)),
}  # fmt: skip


@pytest.mark.parametrize("name", OPERATIONS)
def test_it_times_cublas_and_the_top_three(name):
    problem, function, *inputs = OPERATIONS[name]
    gemmwise.inductor.enable(top_k=3)
    result = compile_(function, *inputs)
    assert sorted(templates(result), key=str) == sorted(best(problem), key=str)
    assert None in map(config_of, result.timed)


def test_the_cases_reach_every_template():
    kernels = {config.kernel for problem, *_ in OPERATIONS.values() for config in best(problem)}
    assert kernels == {"tiled", "persistent", "decompose_k"}


def test_the_fastest_choice_is_compiled_in():
    gemmwise.inductor.enable(top_k=2, tma=False)
    second = best(Problem(4096, 4096, 512), 2, kernels=["tiled"])[1]
    result = compile_(
        linear,
        tensor(4096, 512),
        tensor(4096, 512),
        stopwatch=lambda c: 1 + (config_of(c) != second),
    )
    assert [config.kernel for config in templates(result)] == ["tiled", "tiled"]
    assert f"BLOCK_N : tl.constexpr = {second.tile_n}" in result.code
    assert f"num_stages={second.stages}" in result.code


def test_even_k_holds_only_where_the_tile_divides_k():
    gemmwise.inductor.enable(top_k=12)
    seen = set()
    for k in (4128, *random.Random(0).sample(range(48, 2048, 16), 2)):
        result = compile_(linear, tensor(2048, k), tensor(2048, k))
        for options in (options_of(choice) for choice in result.timed if config_of(choice)):
            assert options["EVEN_K"] == (k % options["BLOCK_K"] == 0)
            seen.add((k, options["BLOCK_K"], options["EVEN_K"]))
    assert {(4128, 64, False), (4128, 32, True)} <= seen


def test_a_dynamic_m_stays_dynamic():
    gemmwise.inductor.enable()
    result = compile_(linear, tensor(2048, 4096, dynamic=[0]), tensor(4096, 4096))
    assert set(templates(result)) == set(best(Problem(2048, 4096, 4096)))
    assert not [guard for guard in result.guards if guard.is_Equality]


def test_a_dynamic_k_is_masked_and_never_left_to_tma():
    gemmwise.inductor.enable()
    result = compile_(linear, tensor(2048, 4096, dynamic=[1]), tensor(4096, 4096, dynamic=[1]))
    assert templates(result) == best(Problem(2048, 4096, 4096), kernels=["tiled"])
    assert not any(options_of(choice)["EVEN_K"] for choice in result.timed if config_of(choice))


def test_a_view_that_starts_unaligned_is_never_left_to_tma():
    gemmwise.inductor.enable()
    result = compile_(lambda x, w: x[:, 1:4097] @ w.T, tensor(4096, 8192), tensor(4096, 4096))
    assert [config.kernel for config in templates(result)] == ["tiled"] * 3


def test_an_output_of_2_to_the_31_elements_is_never_left_to_tma():
    gemmwise.inductor.enable()
    result = compile_(linear, tensor(16384, 1024), tensor(151936, 1024))
    assert [config.kernel for config in templates(result)] == ["tiled"] * 3


def test_each_hint_of_a_dynamic_size_gets_its_own_configs():
    gemmwise.inductor.enable(top_k=1, tma=False)
    with config.patch(multi_kernel_hints=[8192]):
        result = compile_(linear, tensor(16, 1024, dynamic=[0]), tensor(4096, 1024))
    assert {choice.hint_override: config_of(choice) for choice in result.timed[1:]} == {
        hint: best(Problem(hint or 16, 4096, 1024), 1, ["tiled"])[0] for hint in (None, 8192)
    }


def test_what_the_model_refuses_keeps_inductors_own_list():
    gemmwise.inductor.enable()
    inputs = tensor(64, 64), tensor(64, 128)
    assert len(templates(compile_(lambda x, w: x[:1].expand(64, 64) @ w, *inputs))) > 5


@pytest.fixture
def grouped():
    """Inductor asks CUDA for these two."""
    with mock.patch.multiple(
        mm_grouped, can_use_triton_kernel=lambda *_: True, get_gpu_shared_memory=lambda: 232448
    ):
        inputs = tensor(512, 2048), tensor(8, 1024, 2048), tensor(8, dtype=torch.int32)
        yield lambda: compile_(lambda x, w, ends: torch._grouped_mm(x, w.mT, ends), *inputs)


def test_grouped_mm_keeps_the_best_of_its_own_list(grouped):
    with config.patch(max_autotune_gemm=True):
        stock = templates(grouped())
    gemmwise.inductor.enable(top_k=2)
    problem = Problem(512, 1024, 2048, groups=[64] * 8, group_axis="m")
    ranked = [each.config for each in gemmwise.rank(problem, H100, candidates=stock).configs]
    result = grouped()
    assert len(stock) > 20
    assert [config_of(choice) for choice in result.timed] == [None, *ranked[:4]]

    gemmwise.inductor.enable(mode="pin")
    result = grouped()
    assert not result.timed
    assert "extern_kernels._grouped_mm" in result.code


@pytest.mark.parametrize(("mode", "count"), [("autotune", 4), ("pin", 1)])
def test_native_matmul_gets_fixed_configs(mode, count):
    gemmwise.inductor.enable(top_k=2, mode=mode)
    with config.patch({"triton.native_matmul": True}):
        code = compile_(lambda x, w: (x @ w.T).relu(), tensor(48, 1024), tensor(8192, 1024)).code
    fixed = re.findall(r"'YBLOCK': (\d+), 'XBLOCK': (\d+), 'R0_BLOCK': (\d+)", code)
    ranked = best(Problem(48, 8192, 1024), 64, ["tiled"])
    assert len(fixed) == count
    assert {tuple(map(int, tile)) for tile in fixed} <= {
        (config.tile_m, config.tile_n, config.tile_k) for config in ranked
    }
    assert ("multi_kernel" in code) == (count > 1)
