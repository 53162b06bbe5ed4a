"""Nothing is offered that this torch's own rules exclude."""

import re
from unittest import mock

import pytest
import torch
from check_choices import best, linear, templates
from compiling import H100, compile_, shared_memory_of, tensor, trace
from torch._inductor import config, utils
from torch._inductor.fx_passes import pad_mm
from torch._inductor.kernel import bmm, mm

import gemmwise
from gemmwise import Problem
from gemmwise_kernels.inductor.render import heuristic_of

DEEP = tensor(256, 524288), tensor(256, 524288)
NATIVE = {"triton.native_matmul": True}


def splits(result):
    return {each.split_k for each in templates(result) if each.kernel == "decompose_k"}


def known(settings):
    """Those that this release has."""
    return {name: value for name, value in settings.items() if name in config.get_config_copy()}


@pytest.fixture(autouse=True)
def forgetful():
    """Torch remembers these by the sizes alone, whatever its settings were."""
    yield
    for remembered in (utils.get_k_splits, utils.use_decompose_k_choice):
        getattr(remembered, "cache_clear", bool)()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"triton.decompose_k_max_k_per_split": 512},
        {"triton.decompose_k_bmm_backends": "TRITON"},
        {"triton.num_decompose_k_splits": 0},
    ],
    ids=str,
)
def test_only_torchs_own_splits_are_offered(settings):
    with config.patch(known(settings) | {"max_autotune_gemm": True}):
        stock = splits(unsteered := compile_(linear, *DEEP))
        gemmwise.inductor.enable(top_k=2)
        result = compile_(linear, *DEEP)
        gemmwise.inductor.disable()
    assert len(templates(result)) == min(len(templates(unsteered)), 2)
    assert splits(result) <= stock
    assert bool(splits(result)) == bool(stock)


def test_no_tile_sums_a_k_that_torch_would_only_split():
    inputs = tensor(1024, 131072), tensor(1024, 131072)
    guard = known({"triton.decompose_k_max_k_per_split": 0})
    gemmwise.inductor.enable(top_k=1)
    assert bool(splits(compile_(linear, *inputs))) == bool(guard)
    with config.patch(guard):
        assert templates(compile_(linear, *inputs)) == best(Problem(1024, 1024, 131072), 1)


def test_a_pinned_split_keeps_its_parts_short():
    gemmwise.inductor.enable(mode="pin")
    with config.patch(max_autotune_gemm_backends="TRITON"):
        code = compile_(linear, *DEEP).code
    assert int(re.search(r"\((\d+), 256, 256\)", code)[1]) >= 32


def test_any_split_of_the_exhaustive_search_is_offered_and_stock_keeps_its_ten():
    gemmwise.inductor.enable(top_k=2)
    ours = splits(compile_(linear, tensor(16, 46080), tensor(16, 46080)))
    assert ours == {each.split_k for each in best(Problem(16, 16, 46080), 2)}
    assert len(stock := utils.get_k_splits(16, 16, 46080)) == 10
    assert ours - set(stock)


def test_a_split_that_suits_two_hints_is_timed_once():
    gemmwise.inductor.enable(top_k=2)
    with config.patch(multi_kernel_hints=[64]):
        timed = templates(compile_(linear, tensor(32, 32768), tensor(32, 32768)))
    assert timed == best(Problem(32, 32, 32768), 2)


def test_a_tile_that_torch_refuses_gives_its_place_to_the_next():
    first, *_ = ranked = best(Problem(4096, 4096, 512), 64, ["tiled"])
    gemmwise.inductor.enable(tma=False)

    def refuse(configs):
        return [each for each in configs if each.block_k != first.tile_k]

    with mock.patch.object(heuristic_of(mm.mm_template, "mm"), "_filter_configs", refuse):
        timed = templates(compile_(linear, tensor(4096, 512), tensor(4096, 512)))
    assert timed == [each for each in ranked if each.tile_k != first.tile_k][:3]


def test_many_batches_are_steered_only_where_the_template_can_launch_them():
    inputs = tensor(70_000, 32, 64), tensor(70_000, 64, 32)
    can_launch = bmm.bmm_grid(70_000, 32, 32, {"BLOCK_M": 32, "BLOCK_N": 32})[1] <= 65_535
    gemmwise.inductor.enable()
    ours = best(Problem(32, 32, 64, batch=70_000, layout="TT"))
    assert (templates(compile_(torch.bmm, *inputs)) == ours) == can_launch
    gemmwise.inductor.enable(mode="pin")
    assert can_launch or "extern_kernels.bmm" in compile_(torch.bmm, *inputs).code


def test_forced_padding_is_not_overruled():
    gemmwise.inductor.enable(mode="pin")
    _, (x, w), mode = trace(linear, [tensor(4, 4095), tensor(4096, 4095)])
    match = mock.Mock(**{"output_node.return_value.meta": {}})
    with mode, mock.patch.object(pad_mm, "can_pad", return_value=True):
        assert not pad_mm.should_pad(match, x, w.T, torch.ops.aten.mm)
        with config.patch(force_shape_pad=True):
            assert pad_mm.should_pad(match, x, w.T, torch.ops.aten.mm)


def test_a_batched_native_matmul_compiles():
    gemmwise.inductor.enable(mode="pin")
    with config.patch(NATIVE):
        code = compile_(torch.bmm, tensor(8, 64, 64), tensor(8, 64, 64)).code
    assert "fixed_config" in code
    [needed] = shared_memory_of(code)
    assert needed <= H100.smem_per_block_kib * 1024


def test_a_native_matmuls_block_is_no_larger_than_a_tensor_may_be():
    gemmwise.inductor.enable()
    with config.patch(NATIVE):
        code = compile_(linear, tensor(8192, 4096), tensor(8192, 4096)).code
    fixed = re.findall(r"'YBLOCK': (\d+), 'XBLOCK': (\d+), 'R0_BLOCK': (\d+)", code)
    assert max(int(m) * int(n) * int(k) for m, n, k in fixed) == 2**20


def test_a_reduction_fused_over_a_native_matmuls_rows_gets_whole_rows():
    gemmwise.inductor.enable(mode="pin")
    with config.patch(NATIVE):
        code = compile_(lambda x, w: (x @ w.T).amax(1), tensor(64, 64), tensor(128, 64)).code
    # A release that fuses it says how wide a tile must be, which a fixed config would ignore.
    assert ("min_xblock" in code) != ("fixed_config" in code)


@pytest.mark.parametrize("setting", ["deterministic", "batch_invariant"])
def test_a_native_matmul_gets_no_rivals_where_results_must_repeat(setting):
    gemmwise.inductor.enable()
    with config.patch(NATIVE | (known({setting: True}) or {"deterministic": True})):
        assert "multi_kernel" not in compile_(linear, tensor(48, 1024), tensor(8192, 1024)).code
