"""What the physics makes of clusters, warp tiles, raster orders and the kinds of split-K."""

import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemmwise
from gemmwise import Config, Problem
from gemmwise.backends import find_backend
from gemmwise.backends.cuda.schedule import workspace_bytes
from gemmwise.backends.table import ConfigTable
from gemmwise.hardware.gpus import find_gpu
from gemmwise.model.calibration.shipped import shipped_calibration
from gemmwise.model.physics import runtime as physics
from gemmwise.model.physics.constants import Constants
from gemmwise.model.physics.problem_terms import terms_of

LARGE = Problem(8192, 8192, 8192)
PLAIN = {"swizzle": 1, "cluster_m": 1, "cluster_n": 1, "raster": "along_m", "split_k_kind": "none"}
WIDE = Config(
    "cooperative", 128, 128, 64, 4, 8,
    warp_m=64, warp_n=128, warp_k=64, instr_m=64, instr_n=128, instr_k=16, **PLAIN,
)  # fmt: skip
WARPS = Config(
    "multistage", 128, 128, 64, 3, 4,
    warp_m=64, warp_n=64, warp_k=64, instr_m=16, instr_n=8, instr_k=16, **PLAIN,
)  # fmt: skip


def estimate(problem, config, gpu="h100", **changes):
    config = dataclasses.replace(config, **changes)
    return gemmwise.estimate(problem, gpu, config, backend="generic")


def runtime(*arguments, **changes):
    return estimate(*arguments, **changes).metrics.runtime_s


@pytest.mark.parametrize("backend", ["cutlass3", "generic"])
def test_hoppers_known_winner_is_picked_at_about_cublas_time(backend):
    ranking = gemmwise.rank((4096, 4096, 4096), "h100", backend=backend)
    best, c = ranking.configs[0], ranking.configs[0].config
    assert (c.tile_m, c.tile_n, c.tile_k, c.cluster_m, c.cluster_n) == (128, 256, 64, 2, 1)
    assert best.runtime_s == pytest.approx(ranking.vendor.runtime_s, rel=0.1)


def test_amperes_and_blackwells_known_winners_are_picked():
    c = gemmwise.rank(LARGE, "a100", backend="cutlass").configs[0].config
    assert (c.warp_m, c.warp_n) == (64, 64) and c.tile_m * c.tile_n >= 128 * 128
    c = gemmwise.rank(LARGE, "b200", backend="cutlass3").configs[0].config
    assert (c.kernel, c.instr_m, c.instr_n) == ("two_sm", 256, 256)


@pytest.mark.parametrize("backend", ["cutlass", "generic"])
def test_nothing_that_was_learned_of_tritons_kernels_is_applied(backend):
    calibration = shipped_calibration(find_gpu("h100"), find_backend(backend))
    assert not (calibration.corrections or calibration.kernel_factors or calibration.contenders)
    assert gemmwise.rank(LARGE, "h100", backend=backend).configs[0].basis == "analytic"


def test_multicast_spares_l2_the_operand_that_a_cluster_shares():
    wide = dataclasses.replace(WIDE, tile_n=256, warp_n=256, instr_n=256)
    alone, shares_a, shares_b = (
        estimate(LARGE, wide, swizzle=4, **cluster).metrics
        for cluster in ({}, {"cluster_n": 2}, {"cluster_m": 2})
    )
    assert alone.l2_load_bytes > shares_a.l2_load_bytes > shares_b.l2_load_bytes
    assert alone.runtime_s > shares_b.runtime_s


def test_nvfusers_clusters_do_not_multicast():
    own = dataclasses.replace(WIDE, kernel="hopper_persistent")
    alone, paired = (
        gemmwise.estimate(LARGE, "h100", config, backend="nvfuser").metrics.l2_load_bytes
        for config in (own, dataclasses.replace(own, cluster_m=2))
    )
    assert alone == paired


def test_clusters_leave_sms_unused_and_round_the_tiles_up():
    one_wave = Problem(128 * 12, 128 * 11, 4096)
    assert estimate(one_wave, WIDE).waves == estimate(one_wave, WIDE, cluster_m=2).waves == 1
    fours = estimate(one_wave, WIDE, cluster_m=4)
    assert fours.waves > 1 and "clusters fit on only 116 of the 132" in fours.limit
    assert fours.metrics.runtime_s > 1.5 * runtime(one_wave, WIDE)
    assert estimate(one_wave, WIDE, cluster_n=2).tiles == 12 * 12


def test_raster_order_and_swizzle_decide_what_is_read_again():
    def dram(problem, **changes):
        return estimate(problem, WIDE, **changes).metrics.gmem_load_bytes

    tall, flat = Problem(65536, 1024, 4096), Problem(1024, 65536, 4096)
    assert dram(tall, raster="along_n") < dram(tall) / 4
    assert runtime(tall, WIDE, raster="along_n") < runtime(tall, WIDE)
    assert dram(flat) == pytest.approx(dram(tall, raster="along_n"))
    assert dram(LARGE, swizzle=8) < dram(LARGE, swizzle=4) < dram(LARGE)


def test_cutlass3_runs_the_tiles_that_pad_a_swizzle():
    problem, config = Problem(128 * 9, 128 * 9, 4096), dataclasses.replace(WIDE, swizzle=8)
    assert gemmwise.estimate(problem, "h100", config, backend="cutlass3").tiles == 16 * 16
    assert estimate(problem, config).tiles == 9 * 9


def test_warp_and_instruction_tiles_decide_shared_memory_reads():
    def reads(config, **changes):
        return estimate(LARGE, config, **changes).metrics.smem_load_bytes

    assert reads(WARPS) == 8192**3 * 2 * (1 / 64 + 1 / 64)
    assert reads(WARPS, warp_m=128, warp_n=32) == 8192**3 * 2 * (1 / 128 + 1 / 32)
    assert reads(WIDE, instr_n=32) == 2 * reads(WIDE)
    assert runtime(LARGE, WIDE, instr_n=32) > runtime(LARGE, WIDE)
    assert runtime(LARGE, WARPS, "a100", instr_k=8) > 1.5 * runtime(LARGE, WARPS, "a100")


def test_sliced_k_busies_more_schedulers_and_costs_a_sum():
    problem, small = Problem(512, 512, 8192), dataclasses.replace(WARPS, tile_m=64, warps=2)
    whole, sliced = (
        estimate(problem, small, "a100"),
        estimate(problem, small, "a100", warps=4, warp_k=32),
    )
    assert sliced.metrics.runtime_s < 0.75 * whole.metrics.runtime_s
    assert sliced.breakdown.epilogue_s > whole.breakdown.epilogue_s


def test_pingpong_hides_its_epilogues():
    short, one_wave = Problem(8192, 8192, 256), Problem(1024, 1024, 256)
    pingpong = dataclasses.replace(WIDE, kernel="pingpong", warp_m=128)
    assert runtime(short, pingpong) < 0.8 * runtime(short, WIDE)
    assert runtime(one_wave, pingpong) == pytest.approx(runtime(one_wave, WIDE))


def test_a_pair_holds_half_of_b_and_a_short_instruction_wastes_half():
    one = dataclasses.replace(WIDE, kernel="one_sm", warps=4, warp_m=128, instr_m=128, cluster_m=2)
    alone, paired = (
        estimate(LARGE, one, "b200"),
        estimate(LARGE, one, "b200", kernel="two_sm", instr_m=256),
    )
    assert paired.metrics.smem_store_bytes == 0.75 * alone.metrics.smem_store_bytes
    assert paired.metrics.runtime_s < alone.metrics.runtime_s
    short = estimate(LARGE, one, "b200", tile_m=64, warp_m=64, instr_m=64)
    assert short.breakdown.math_s > 1.9 * alone.breakdown.math_s


def test_each_kind_of_split_has_its_own_work_cost_and_workspace():
    problem = Problem(128 * 14, 128 * 10, 16384)
    config = dataclasses.replace(WIDE, kernel="warp_specialized", stages=6)
    counts = {"none": 1, "in_place": 8, "out_of_place": 8, "stream_k": 1, "segment_k": 8}
    configs = [dataclasses.replace(config, split_k_kind=k, split_k=n) for k, n in counts.items()]
    estimates = [estimate(problem, each) for each in configs]
    assert [each.tiles for each in estimates] == [140, 1120, 1120, 132 + 128, 132 + 64]
    unsplit, *split = (each.metrics.runtime_s for each in estimates)
    assert len(set(split)) == 4 and max(split) < unsplit

    backend, table = (
        find_backend("generic"),
        ConfigTable.of(find_backend("generic").kernels, configs),
    )
    used, tile = backend.footprint(problem, find_gpu("h100"), table), 128 * 128 * 4
    assert workspace_bytes(problem, table, used).tolist() == [
        0, 140 * 4, 1120 * tile, 8 * (tile + 4), 64 * tile,
    ]  # fmt: skip


def test_many_turns_cost_more_than_a_second_kernel():
    problem, config = Problem(128, 128, 65536), dataclasses.replace(WARPS, split_k=100)
    in_turn = estimate(problem, config, split_k_kind="in_place")
    assert "one after another" in in_turn.limit
    assert in_turn.metrics.runtime_s > 2 * runtime(problem, config, split_k_kind="out_of_place")


UNSCALED = [1] * len(physics.KernelFactors._fields)
SIZES = st.integers(1, 1500).map(lambda size: 8 * size)


@settings(max_examples=25)
@given(st.sampled_from(["h100", "b200"]), SIZES, SIZES, SIZES, st.randoms(use_true_random=False))
def test_any_proposal_has_sane_figures_that_grow_with_the_problem(name, m, n, k, rng):
    problem, gpu = Problem(m, n, k), find_gpu(name)
    table = find_backend("generic").propose(problem, gpu)
    config = table[rng.randrange(len(table))]
    metrics = estimate(problem, config, gpu).metrics
    assert all(math.isfinite(value) and value >= 0 for value in vars(metrics).values())
    assert metrics.runtime_s >= terms_of(problem, gpu).roofline_s and metrics.l2_hit_rate < 1
    unsplit = dataclasses.replace(config, split_k=1, split_k_kind="none")
    assert runtime(Problem(m, n, 2 * k), unsplit, gpu) >= runtime(problem, unsplit, gpu)
    faster = dataclasses.replace(gpu, bandwidth_gbs=2 * gpu.bandwidth_gbs)
    candidates = find_backend("generic").candidates(problem, gpu)
    before, after = (
        physics.runtimes[True](
            (*UNSCALED, *Constants(), *terms_of(problem, each)), candidates.values
        )
        for each in (gpu, faster)
    )
    assert (after <= before).all()


def test_the_compiled_loop_agrees_with_numpy_to_the_last_bit():
    problem, gpu, fused = Problem(1536, 1536, 4096), find_gpu("h100"), physics.runtimes[True]
    inputs = (
        (*UNSCALED, *Constants(), *terms_of(problem, gpu)),
        find_backend("generic").candidates(problem, gpu).values,
    )
    results = [fused(*inputs) for _ in range(30)]
    assert fused.loop.is_ready() and np.array_equal(results[-1], fused.in_numpy(*inputs))
