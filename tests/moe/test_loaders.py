"""Each engine's own code, from its wheel, finds our files and has the defaults that we say."""

import dataclasses
import math
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

import gemmwise
from gemmwise import MoeLayer
from gemmwise.backends import find_backend
from gemmwise.backends.moe.launches import launches
from gemmwise.formats.moe_tables import copy_other_tables, write_table
from gemmwise.types.moe import BATCH_SIZES, Routing, engine_config
from tests.benchmarks.moe.wheels import WHEELS, functions_of

LAYER = MoeLayer(128, 8, 2048, 768)
# Our fields, and how the engines speak of them.
KINDS = {
    "bf16": ({}, {}),
    "block": (
        {"precision": "fp8", "scaling": "block"},
        {"dtype": "fp8_w8a8", "block_shape": [128, 128]},
    ),
    "tensor": ({"precision": "fp8"}, {"dtype": "fp8_w8a8"}),
    "channel": ({"precision": "fp8", "scaling": "row"}, {"dtype": "fp8_w8a8", "by_channel": True}),
    "int8": ({"precision": "int8"}, {"dtype": "int8_w8a8", "by_channel": True}),
    "w8a16": ({"precision": "w8a16"}, {"dtype": "int8_w8a16"}),
    "int4": ({"precision": "w4a16"}, {"dtype": "int4_w4a16", "block_shape": [0, 128]}),
}


@pytest.fixture
def log():
    return mock.Mock()


@pytest.fixture
def lookup(engine_files, monkeypatch, log):
    """Gives the function with which an engine on this GPU finds both GEMMs' configs."""

    def vllm(gpu, folder):
        names = functions_of(
            engine_files / WHEELS["vllm"].loader,
            envs=SimpleNamespace(VLLM_BATCH_INVARIANT=False, VLLM_TUNED_CONFIG_FOLDER=str(folder)),
            get_device_name_as_file_name=lambda: gpu.device_name.replace(" ", "_"),
            current_platform=SimpleNamespace(is_rocm=lambda: False, is_cuda=lambda: True),
            next_power_of_2=lambda number: 1 << (number - 1).bit_length(),
            logger=log,
        )

        def find(shapes, top_k, tokens, dtype=None, block_shape=None, by_channel=False):
            dtype = None if dtype == "int8_w8a8" else dtype
            return [
                names["try_get_optimal_moe_config"](*shapes, top_k, dtype, tokens, block_shape)
            ] * 2

        return find

    def sglang(gpu, folder, triton_version="3.9.0"):
        monkeypatch.setenv("SGLANG_MOE_CONFIG_DIR", str(folder))
        (folder / "configs").mkdir(exist_ok=True)
        ordinary = SimpleNamespace(enable_deterministic_inference=False)
        names = functions_of(
            engine_files / WHEELS["sglang"].loader,
            get_exec=lambda: SimpleNamespace(deterministic=ordinary),
            get_device_name=lambda: gpu.device_name,
            triton=SimpleNamespace(__version__=triton_version),
            _use_low_smem_fp8_default=lambda: gpu.smem_per_block_kib < 128,
            **{"_is_hip": False, "_is_xpu": False, "logger": log},
        )

        def find(shapes, top_k, tokens, dtype=None, block_shape=None, by_channel=False):
            up, (down, _) = names["try_get_optimal_moe_config"](
                *shapes, top_k, dtype, tokens, False, block_shape, by_channel, True
            )
            return [up, down or up]

        return find

    no_overrides = SimpleNamespace(get_config=lambda: None, get_config_lookup=lambda: None)
    for package in ("vllm/model_executor/layers/fused_moe", WHEELS["sglang"].tables[:-8]):
        monkeypatch.setitem(sys.modules, package.replace("/", "."), no_overrides)
    return lambda engine, *where: {"vllm": vllm, "sglang": sglang}[engine](*where)


def weight_shapes(layer):
    packing = 2 if layer.types.is_weight_only else 1
    return (
        (layer.experts, 2 * layer.intermediate, layer.hidden // packing),
        (layer.experts, layer.hidden, layer.intermediate // packing),
    )


def written(answer, folder):
    for name, table in answer.files.items():
        write_table(folder / name, table)
    return folder


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("engine", "gpu"), [("vllm", "h200 nvl"), ("sglang", "h100")])
def test_the_engine_loads_our_configs(lookup, log, tmp_path, engine, gpu, kind):
    ours, theirs = KINDS[kind]
    layer = dataclasses.replace(LAYER, **ours)
    answer = gemmwise.moe_tables(layer, gpu, engine=engine, tokens=[1, 128, 4096])
    find = lookup(engine, gemmwise.find_gpu(gpu), written(answer, tmp_path))
    for batch in answer.batches:
        chosen = batch.chosen
        found = find(weight_shapes(layer), layer.top_k, batch.tokens, **theirs)
        more = {"SPLIT_K": 1} if engine == "vllm" and kind in ("w8a16", "int4") else {}
        assert found == [each | more for each in chosen.configs]
    # A table may hold the defaults, but the engine warns if it has to fall back on them.
    assert not (log.warning.called or log.warning_once.called)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("engine", WHEELS)
def test_the_defaults_are_the_engines(lookup, tmp_path, engine, kind):
    ours, theirs = KINDS[kind]
    backend = find_backend(engine)
    for gpu in map(gemmwise.find_gpu, ("h100", "l40s")):
        find = lookup(engine, gpu, tmp_path)
        for layer in (dataclasses.replace(LAYER, experts=experts, **ours) for experts in (8, 128)):
            for tokens in (*BATCH_SIZES, 9, 21, 33, 41, 65, 97, 129, 513, 1032):
                found, _ = find(weight_shapes(layer), layer.top_k, tokens, **theirs)
                found = {"num_warps": 4, "num_stages": 3} | found
                found["BLOCK_SIZE_M"] = max(found["BLOCK_SIZE_M"], 16)
                assert found.pop("SPLIT_K", 1) == 1
                default = engine_config(backend.default_config(layer, tokens, gpu))
                assert found.items() <= default.items(), (layer, tokens)


@pytest.mark.parametrize("width", [160, 192, 256])
@pytest.mark.parametrize("engine", WHEELS)
def test_a_width_that_splits_the_scale_blocks_gets_the_engines_smaller_ones(
    engine_files, lookup, log, tmp_path, engine, width
):
    layer, gpu = MoeLayer(128, 8, 4096, width, "fp8", "block"), gemmwise.find_gpu("h200")
    names = functions_of(engine_files / WHEELS[engine].blocks, math=math)
    if engine == "vllm":
        split = SimpleNamespace(intermediate_size_per_partition=width, tp_size=8, hidden_dim=4096)
        blocks = [names["refine_fp8_moe_block_shape"](split, [128, 128]) or [128, 128]] * 2
    else:
        cut = names["_tp_refined_moe_block_sizes"](
            weight_block_size=[128, 128], intermediate_size_per_partition=width, moe_tp_size=8,
            hidden_size=4096, runner_backend=mock.Mock(), activation="silu",
        )  # fmt: skip
        blocks = list(cut or [[128, 128]] * 2)
    backend = find_backend(engine)
    assert [list(backend.scale_block(each)) for each in launches(layer, 1, Routing())] == blocks

    def configs(folder, tokens):
        return lookup(engine, gpu, folder)(weight_shapes(layer), 8, tokens, "fp8_w8a8", blocks[0])

    answer = gemmwise.moe_tables(layer, gpu, engine=engine, tokens=[1, 8, 128, 4096])
    for batch in answer.batches:
        found = configs(written(answer, tmp_path / "ours"), batch.tokens)
        assert found == list(batch.chosen.configs)
        assert all(each["BLOCK_SIZE_K"] <= k for each, (_, k) in zip(found, blocks, strict=True))
    assert not (log.warning.called or log.warning_once.called)
    for batch in answer.batches:
        assert configs(tmp_path, batch.tokens)[0].items() >= batch.default.config.items()


def test_sglang_keeps_its_other_tables_and_finds_ours_under_any_triton(lookup, tmp_path):
    own, gpu = tmp_path / "built in/configs/triton_3_8_0", gemmwise.find_gpu("h200")
    entry = engine_config(find_backend("sglang").default_config(LAYER, 1, gpu)) | {"num_stages": 7}
    for name in ("N=768,device_name=NVIDIA_H200", "N=384,device_name=NVIDIA_H200"):
        write_table(own / f"E=128,{name}.json", {"1": entry})
        write_table(own / f"E=128,{name}_NVL.json", {"1": entry})
    answer = gemmwise.moe_tables(LAYER, gpu, engine="sglang", tokens=[512])
    folder = written(answer, tmp_path / "ours")
    assert copy_other_tables(tmp_path / "built in", folder) == 1

    find = lookup("sglang", gpu, folder, "3.8.0")
    assert find(weight_shapes(LAYER), 8, 512)[0] == answer.batches[0].chosen.config
    assert find(weight_shapes(dataclasses.replace(LAYER, intermediate=384)), 8, 1)[0] == entry
