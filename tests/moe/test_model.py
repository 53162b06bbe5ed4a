"""What the model knows of the engines' kernels beyond the shared physics. Times are fixtures."""

import dataclasses
import gzip
import json

import numpy as np
import pytest

import gemmwise
from gemmwise import Conditions, MoeLayer, Problem, Timing, TimingBatch, find_gpu
from gemmwise.backends import find_backend
from gemmwise.backends.moe import registers
from gemmwise.backends.moe.backend import KERNELS, tiled
from gemmwise.backends.moe.launches import launches
from gemmwise.backends.table import ConfigTable
from gemmwise.model import shipped_calibration
from gemmwise.model.fitting.observations import observe
from gemmwise.model.fitting.stages import Stages
from gemmwise.model.fitting.training import TUNING_RECIPE
from gemmwise.types.backends import ENGINES
from gemmwise.types.moe import Routing, engine_config, read_engine_config

UP = launches(MoeLayer(128, 8, 2048, 768), 64, Routing()).up
PLAIN = Problem(512, 1024, 2048, precision="bf16")
CONFIGS = [tiled(16, 64, 128, 1), tiled(64, 128, 64, 1), tiled(32, 32, 64, 16, stages=7)]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_counted_tile_is_found_and_no_other(engine):
    builds = json.loads(gzip.decompress(registers.file_of(engine).read_bytes()))
    assert len(builds) >= 14
    for build, rows in builds.items():
        *tiles, counts = np.array(rows).T
        assert registers.counted(engine, build, np.array(tiles)).tolist() == counts.tolist()
        for field in range(1, len(tiles)):
            others = np.array(tiles)
            others[field] += 1024
            assert not registers.counted(engine, build, others).any()


def test_the_counts_serve_only_hopper_and_the_formula_fills_the_gaps(monkeypatch):
    def taken(gpu):
        table = ConfigTable.of(KERNELS, CONFIGS)
        return find_backend("vllm").footprint(UP, find_gpu(gpu), table).registers

    before = {gpu: taken(gpu) for gpu in ("h20", "a100")}
    monkeypatch.setattr(registers, "counted", lambda engine, build, tiles: np.array([201, 202, 0]))
    assert taken("h20").tolist() == [201, 202, before["h20"][2]]
    assert (taken("a100") == before["a100"]).all()


@pytest.mark.parametrize("problems", [[UP], [PLAIN], [UP, PLAIN]], ids=["routed", "plain", "both"])
def test_the_shipped_network_can_be_tuned_to_any_of_the_backends_problems(problems):
    gpu, backend = find_gpu("h100"), find_backend("vllm")
    timings = tuple(
        Timing(problem, config, 1.3 * estimate.metrics.runtime_s)
        for problem in problems
        for config in CONFIGS
        for estimate in [gemmwise.estimate(problem, gpu, config, backend="vllm")]
    )
    timed = observe(gpu, backend, [TimingBatch(Conditions(gpu.name, "vllm"), timings)])
    recipe = dataclasses.replace(TUNING_RECIPE, max_steps=150, max_epochs=10**5)
    tuned = Stages(backend).correction(shipped_calibration(gpu, backend), timed, recipe)
    for each in timed:
        predicted_s = each.predictor(tuned).predict(backend, each.candidates).runtime_s
        assert predicted_s == pytest.approx(each.runtime_s, rel=0.1)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_launch_is_held_to_the_power_limit(engine):
    layer, tokens = MoeLayer(8, 2, 4096, 14336), 65536
    (first,) = gemmwise.moe_configs(layer, "h100", engine=engine, tokens=tokens, count=1).configs
    flops = sum(each.flops for each in launches(layer, tokens, Routing()))
    large = Problem(16384, 16384, 16384, precision="bf16")
    assert (
        flops / first.runtime_s < 1.02 * large.flops / gemmwise.rank(large, "h100").vendor.runtime_s
    )


def test_a_config_of_a_kind_that_was_never_timed_has_a_wide_range_and_its_sums_spill():
    asked = {"layer": MoeLayer(128, 8, 2048, 768, "w4a16"), "gpu": "h100", "engine": "sglang"}
    odd = engine_config(tiled(256, 64, 16, 1, warps=2))
    (entry,) = gemmwise.moe_configs(**asked, tokens=4096, candidates=[odd]).configs
    (first,) = gemmwise.moe_configs(**asked, tokens=4096, count=1).configs
    assert entry.runtime_range_s[1] / entry.runtime_s > 1.3
    assert first.runtime_range_s[1] / first.runtime_s < 1.15
    up = launches(asked["layer"], 4096, Routing()).up
    table = ConfigTable.of(KERNELS, [read_engine_config(odd)])
    assert find_backend("sglang").footprint(up, find_gpu("h100"), table).registers.item() > 255
