"""The engines' own kernels, from their wheels, under our harness."""

import dataclasses
import inspect
import json
from collections import OrderedDict
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from gemmwise import GemmwiseError, MoeLayer, find_gpu
from gemmwise.backends import find_backend
from gemmwise.backends.moe.backend import KERNELS, dtype_name, tiled
from gemmwise.backends.moe.launches import launches
from gemmwise.backends.table import ConfigTable
from gemmwise.cli import moe_measuring
from gemmwise.types.moe import Routing, engine_config
from tests.benchmarks.moe.wheels import WHEELS, functions_of
from tests.moe.test_command import TINY, run, tables_in

# The interpreter cannot multiply bf16.
LAYER = MoeLayer(8, 2, 256, 128, "fp16")
KINDS = {
    "fp16": {},
    "block": {"precision": "fp8", "scaling": "block"},
    "cut block": {"precision": "fp8", "scaling": "block", "intermediate": 192},
    "tensor": {"precision": "fp8"},
    "channel": {"precision": "fp8", "scaling": "row"},
    "int8": {"precision": "int8"},
    "w8a16": {"precision": "HBHSH"},
    "int4": {"precision": "w4a16_fp16", "zero_points": True, "scale_block": 64},
}
CONFIG = tiled(16, 128, 128, 2)
TMA = dataclasses.replace(CONFIG, kernel="tma")
TMA_KINDS = ("fp16", "block")


@pytest.fixture(params=WHEELS)
def measurer(request, engine_files):
    from gemmwise_kernels.measuring.measurer import open_measurer

    with open_measurer(request.param, may_interpret=True) as opened:
        yield opened


def launched(backend, problem, config=CONFIG):
    return backend.as_launched(problem, ConfigTable.of(KERNELS, [config]))[0]


@pytest.mark.parametrize("kind", KINDS)
def test_the_kernel_passes_our_check(measurer, kind):
    """One token takes vLLM's unsorted path, and the last layer's go to other GPUs too."""
    layer = dataclasses.replace(LAYER, **KINDS[kind])
    cases = [launches(layer, 1, Routing()).up]
    cases.append(
        launches(MoeLayer(**vars(layer) | {"experts": 2, "expert_parallel": 2}), 18, Routing()).down
    )
    for problem in cases:
        configs = {CONFIG, TMA} if kind in TMA_KINDS else {CONFIG}
        configs = {launched(measurer.backend, problem, each) for each in configs}
        assert measurer.prepare(problem, list(configs)).failures == ()


def test_the_check_sees_a_k_tile_over_the_scale_block(measurer):
    up = launches(dataclasses.replace(LAYER, **KINDS["block"]), 1, Routing()).up
    (failure,) = measurer.prepare(up, [tiled(16, 128, 256, 1, stages=2)]).failures
    assert failure.failure.startswith("wrong result")


@pytest.mark.parametrize(
    ("engine", "kind", "config"),
    [
        *((engine, kind, CONFIG) for engine in WHEELS for kind in KINDS),
        *(("sglang", kind, TMA) for kind in TMA_KINDS),
    ],
    ids=str,
)
def test_our_arguments_are_those_of_the_engines_launcher(
    engine_files, monkeypatch, engine, kind, config
):
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    from gemmwise_kernels.moe.arguments import Buffer, plan_launch
    from gemmwise_kernels.moe.check import RoutedChecker
    from gemmwise_kernels.moe.source import find_source, kernel_in

    backend, source, gpu = find_backend(engine), find_source(engine), find_gpu("h100")
    layer = dataclasses.replace(LAYER, **{"hidden": 512, "intermediate": 256} | KINDS[kind])
    monkeypatch.setattr(TensorDescriptor, "from_tensor", lambda _, box: tuple(box))
    for problem in (launches(layer, 1, Routing()).up, launches(layer, 20, Routing()).down):
        ours = plan_launch(source, backend, problem, gpu, launched(backend, problem, config))
        signature = inspect.signature(kernel_in(source, ours.variant.kernel).fn)
        tensors = RoutedChecker(problem, backend, torch.device("cpu")).tensors(CONFIG.tile_m)
        given = dict(zip(signature.parameters, ours.arguments, strict=True))
        tensors["sorted_rows"] = tensors["sorted_rows"][: given["EM"]]
        used = {
            each.name: tensors[each.name] for each in given.values() if isinstance(each, Buffer)
        }
        used |= {
            name: used[f"sorted_{name}"] for name in ("a", "scale_a") if f"sorted_{name}" in used
        }

        kernel = mock.MagicMock()
        stand_ins = {ours.variant.kernel: kernel, "triton": triton, "torch": torch}
        LAUNCHERS[engine](source.path, stand_ins, problem, used, config)
        (grid,), call = kernel.__getitem__.call_args.args, kernel.__getitem__.return_value.call_args
        options = {name: call.kwargs.pop(name, False) for name in OPTIONS}
        theirs = signature.bind(*call.args, **call.kwargs)
        theirs.apply_defaults()
        assert grid(engine_config(CONFIG)) == (ours.ctas,)
        assert tuple(options.values()) == (
            CONFIG.warps,
            CONFIG.stages,
            ours.variant.dependent_launch,
        )
        for name, value in theirs.arguments.items():
            if isinstance(own := given[name], Buffer):
                assert (
                    value == own.box if own.box else value.data_ptr() == used[own.name].data_ptr()
                )
            elif name != "compute_type" and (name, kind) != ("stride_bse", "tensor"):  # Unread.
                assert value == own, name


OPTIONS = ("num_warps", "num_stages", "launch_pdl")


def shared_arguments(backend, problem, tensors):
    dtype, (lines, depth) = dtype_name(problem), backend.scale_block(problem)
    scale_b = tensors.get("scale_b")
    if problem.scaling == "tensor":
        tensors["scale_a"], scale_b = tensors["scale_a"].view(1), scale_b.view(-1)
    return {
        "A": tensors["a"],
        "B": tensors["b"],
        "C": tensors["d"].view(-1, problem.routed_top_k, problem.n),
        "A_scale": tensors.get("scale_a"),
        "B_scale": scale_b,
        "B_zp": tensors.get("zero_points"),
        "topk_weights": tensors["weights"].view(-1, 1),
        "sorted_token_ids": tensors.get("sorted_rows"),
        "expert_ids": tensors["tile_experts"],
        "num_tokens_post_padded": tensors["padded_length"],
        "mul_routed_weight": problem.routed_top_k == 1,
        "top_k": problem.routed_top_k,
        "config": engine_config(launched(backend, problem)),
        "compute_type": None,
        **{f"use_{n}": n == dtype for n in ("fp8_w8a8", "int8_w8a8", "int8_w8a16", "int4_w4a16")},
        "per_channel_quant": problem.scaling == "row" and dtype != "int8_w8a16",
        "block_shape": depth and [lines * problem.rescales_sums, depth],
    }


class OnCuda(torch.Tensor):
    device = SimpleNamespace(type="cuda")


def vllm_launch(path, stand_ins, problem, tensors, config):
    names = functions_of(
        path,
        **stand_ins,
        current_platform=mock.Mock(),
        enable_swap_ab=lambda rows, columns: rows < 64 <= columns,
        resolve_moe_use_td=lambda: False,
        should_moe_wna16_use_cuda=lambda **_: False,
        **dict.fromkeys(("warn_if_moe_use_td_ineffective", "set_triton_allocator"), mock.Mock()),
    )
    arguments = shared_arguments(find_backend("vllm"), problem, tensors)
    layer = dataclasses.replace(LAYER, precision=problem.precision)
    (table,) = find_backend("vllm").files(layer, "", {"1": arguments["config"]}, {}, None).values()
    arguments["config"] = table["1"]
    arguments["B"] = arguments["B"].as_subclass(OnCuda)
    names["dispatch_fused_moe_kernel"](**arguments, per_out_ch_quant=problem.scaling == "row")


def sglang_launch(path, stand_ins, problem, tensors, config):
    import triton

    arguments = shared_arguments(find_backend("sglang"), problem, tensors)
    quantised = mock.Mock(return_value=(arguments["A"], arguments["A_scale"]))
    names = functions_of(
        path,
        **stand_ins,
        **dict.fromkeys(("scaled_fp8_quant", "per_token_quant_int8"), quantised),
        **{"_is_cuda": True, "_use_aiter": False, "padding_size": 0},
        is_sm90_supported=lambda: True,
        is_batch_invariant_mode_enabled=lambda: False,
        is_arch_support_pdl=lambda: not triton.knobs.runtime.interpret,
        TensorDescriptor=lambda *given: tuple(given[-1]),
        _TMA_ALLOCATOR_SET=True,
        _B_DESC_CACHE=OrderedDict(),
        _B_DESC_CACHE_MAX=1,
    )
    # As its runner passes them on from an entry's USE_TMA.
    by_tma = {"b_use_tma": config == TMA, "a_use_tma": config == TMA and problem.routed_top_k == 1}
    names["invoke_fused_moe_kernel"](**arguments, **by_tma, bias=None, topk_ids=tensors["weights"])


LAUNCHERS = {"vllm": vllm_launch, "sglang": sglang_launch}


@pytest.mark.parametrize("engine", WHEELS)
def test_triton_compiles_it_for_hopper_in_the_shared_memory_that_we_say(engine_files, engine):
    from tests.benchmarks.moe.compiling import compile_sample

    outcomes = list(compile_sample(find_gpu("h100"), find_backend(engine), count=1, seed=1))
    assert [each.fault for each in outcomes] == [None]


def test_the_shipped_register_counts_are_the_compilers(engine_files):
    import triton

    from gemmwise.backends.moe.sglang import PINNED_TRITON
    from tests.benchmarks.moe.cases import Case
    from tests.benchmarks.moe.compiling import count_registers

    gpu, backend, layer = find_gpu("h100"), find_backend("sglang"), MoeLayer(128, 8, 2048, 768)
    config, pair = tiled(16, 64, 128, 1), launches(layer, 64, Routing())
    counts = count_registers(backend, [Case(gpu, backend, layer, 64, pair, {config: (1, 1)})])
    for problem in pair:
        ((*_, count),) = counts[backend.build(problem)]
        said = backend.footprint(problem, gpu, ConfigTable.of(KERNELS, [config])).registers.item()
        leeway = 0.05 if triton.__version__ == PINNED_TRITON else 0.4
        assert count == pytest.approx(said, rel=leeway)


def test_a_missing_or_unknown_kernel_is_explained(monkeypatch, tmp_path):
    from gemmwise_kernels.moe.arguments import plan_launch
    from gemmwise_kernels.moe.source import find_source

    monkeypatch.setenv("GEMMWISE_VLLM_KERNEL", str(path := tmp_path / "newer.py"))
    with pytest.raises(GemmwiseError, match=r"newer\.py is missing"):
        find_source("vllm")
    path.write_text("import absent\n@triton.jit\ndef fused_moe_kernel(a_ptr, novel):\n    pass\n")
    subject = find_backend("vllm"), launches(LAYER, 1, Routing()).up, find_gpu("h100")
    with pytest.raises(GemmwiseError, match="takes novel, which Gemmwise does not know"):
        plan_launch(find_source("vllm"), *subject, CONFIG)


def test_measuring_keeps_the_fastest_and_commits(measurer, monkeypatch, tmp_path, url, client):
    monkeypatch.setattr(moe_measuring, "open_measurer", lambda _: nullcontext(measurer))
    monkeypatch.chdir(tmp_path)
    Path("tiny.json").write_text(json.dumps(TINY))
    engine = measurer.backend.name
    printed = run(f"moe tiny.json --engine {engine} --measure --tokens 1 -n 2 --json --url {url}")
    ((batch,),) = (each["batches"] for each in json.loads(printed.stdout)["tables"])
    assert batch["chosen"]["basis"] == batch["default"]["basis"] == "measured"
    stored = client.timings(backend=engine).timings
    assert len(stored) in (4, 5, 6) and not any(each.failure for each in stored)
    assert batch["chosen"]["runtime_s"] <= batch["default"]["runtime_s"]
    assert any(each["1"] == batch["chosen"]["config"] for each in tables_in("moe-tables").values())


@pytest.mark.parametrize("held_out", [False, True])
def test_the_sweep_can_be_read_back_and_the_comparison_runs(
    measurer, monkeypatch, tmp_path, held_out
):
    from tests.benchmarks.moe import cases, commands, comparison, layers, search, sweep

    layer, space = MoeLayer(4, 2, 64, 32, "fp16"), [tiled(16, n, 64, 1) for n in (32, 64, 128)]
    monkeypatch.setattr(commands, "open_measurer", lambda _: nullcontext(measurer))
    monkeypatch.setattr(commands, "swept_batches", lambda held_out: [("tiny", layer, 2)])
    monkeypatch.setattr(sweep, "RUN_TIME", ())
    monkeypatch.setattr(search, "space_of", lambda *_: space)
    monkeypatch.setattr(search, "first_configs", lambda *_: space[:1])
    monkeypatch.setattr(measurer, "sample", lambda calls, _: {c: [1.0] for c in calls})
    monkeypatch.setattr(measurer, "has_compiled", lambda variants: not variants)
    monkeypatch.setattr(cases, "find_gpu", lambda _: measurer.gpu)
    for _ in range(2):
        commands.moe_sweep(measurer.backend.name, tmp_path / "sweep.jsonl.gz", held_out=held_out)
    (case,) = cases.read_cases([tmp_path / "sweep.jsonl.gz"])
    assert (case.layer, case.tokens, list(case.times_s)) == (layer, 2, space)

    model = layers.layer_model(layer, measurer.gpu, measurer.backend)
    contenders = comparison.line_up(model, [2], None)[2]

    def timer(calls):
        return lambda: len([call() for call in calls])

    times = comparison.time_contenders(measurer, model, 2, contenders, 1, timer)
    assert times == {"ours": 2, "default": 2}
