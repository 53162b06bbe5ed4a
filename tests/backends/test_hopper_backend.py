"""Which problems and configs the hopper backend takes, and what it learned about graphs."""

import dataclasses
import random
from pathlib import Path

import numpy as np
import pytest

import gemmwise
from gemmwise import InputError, Problem, find_gpu
from gemmwise.backends import find_backend
from gemmwise.backends.hopper.layout import clusters_at_once
from gemmwise.formats.timings_file import read_timings
from gemmwise.hardware.custom import custom_gpu
from gemmwise.model.fitting.least_squares import fit_levels

HOPPER, H100 = find_backend("hopper"), find_gpu("h100")
SWEEPS = Path(__file__).parents[1] / "benchmarks" / "sweeps"
FIGURES = {"arch": 90, "clock_mhz": 1500, "memory_gb": 64, "bandwidth_gbs": 900, "l2_mib": 16}
GPUS = [H100, find_gpu("h100_pcie"), *(custom_gpu("few", sms=n, **FIGURES) for n in (1, 3))]
LARGE = Problem(4096, 4096, 4096)


def wide():
    return next(
        c
        for c in HOPPER.propose(LARGE, H100)
        if (c.kernel, c.tile_m, c.tile_n, c.swap_operands)
        == ("hopper_cooperative", 128, 256, False)
    )


@pytest.mark.parametrize("gpu", GPUS, ids=lambda gpu: str(gpu.sms))
def test_every_proposal_is_legal_and_a_split_runs_in_one_wave(gpu):
    rng = random.Random(gpu.sms)
    for _ in range(25):
        m, n, k = (step * round(4000 ** rng.random()) for step in (1, 8, 8))
        problem = Problem(m, n, k)
        configs = list(HOPPER.propose(problem, gpu))
        assert 0 < len(configs) == len(set(configs))
        assert HOPPER.rejections(problem, gpu, configs) == {}
        for c in (c for c in configs if c.split_k > 1):
            clusters = -(-m // (c.tile_m * c.cluster_m)) * -(-n // (c.tile_n * c.cluster_n))
            assert clusters <= clusters_at_once(gpu.sms, c.cluster_m * c.cluster_n * c.split_k)


@pytest.mark.parametrize(
    ("gpu", "fields", "message"),
    [
        ("a100", {}, "gpu: .* is sm80"),
        ("h100", {"precision": "fp8"}, "precision: "),
        ("h100", {"precision": "TSS"}, "precision: "),
        ("h100", {"layout": "NT"}, "layout: "),
        ("h100", {"batch": 2}, "batch: "),
        ("h100", {"beta": True}, "beta: "),
        ("h100", {"k": 4100}, "problem: TMA needs lda"),
        ("h100", {"n": 4100}, "problem: .*n and ldd"),
    ],
)
def test_a_refusal_names_the_field_and_another_backend(gpu, fields, message):
    problem = Problem(**{"m": 4096, "n": 4096, "k": 4096} | fields)
    assert not HOPPER.takes(problem, find_gpu(gpu))
    with pytest.raises(InputError, match=message + ".*; use the triton backend"):
        gemmwise.rank(problem, gpu, backend="hopper")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"stages": 5}, "the stages do not fit"),
        ({"tile_k": 32, "warp_k": 32}, "tile_k must be 64"),
        ({"cluster_m": 3}, "tile_n must be a multiple of 8 times cluster_m"),
        ({"split_k": 2, "split_k_kind": "out_of_place"}, "must be none or in_cluster"),
        ({"split_k": 5, "split_k_kind": "in_cluster", "cluster_m": 2}, "must be at most 8"),
        ({"tile_m": 192, "warps": 12}, "with 12 warps, instr_n must be at most 192"),
        ({"tile_m": 256, "warps": 16, "stages": 3}, "at most three times warp_m"),
    ],
)
def test_an_illegal_config_is_told_why(changes, reason):
    config = dataclasses.replace(wide(), **changes)
    assert reason in HOPPER.rejections(LARGE, H100, [config])[0]


def test_a_split_within_a_cluster_needs_no_workspace():
    problem = Problem(256, 256, 8192)
    options = {"backend": "hopper", "properties": {"workspace_size": 0}}
    assert gemmwise.rank(problem, "h100", **options).configs[0].config.split_k > 1


def test_options_know_that_a_split_is_a_cluster_and_that_no_shared_memory_is_spare():
    problem = Problem(16, 512, 16384)
    options = {"backend": "hopper", "properties": {"supports_cluster_config": False}}
    configs = [entry.config for entry in gemmwise.rank(problem, "h100", **options).configs]
    assert {(c.cluster_m, c.cluster_n, c.split_k) for c in configs} == {(1, 1, 1)}
    with pytest.raises(InputError, match="smem_carveout_size"):
        gemmwise.rank(problem, "h100", backend="hopper", properties={"smem_carveout_size": 4096})


def test_graphs_have_their_own_favourites():
    """Of the timed configs, the pick for a graph does better there than that for a lone launch."""
    timed = {}
    for t in read_timings(SWEEPS / "h200-hopper-graph.jsonl.gz").timings:
        if t.config and t.problem.m <= 64:
            timed.setdefault(t.problem, {})[t.config] = t.runtime_s

    def time_of_pick(problem, method):
        options = {"backend": "hopper", "candidates": list(timed[problem]), "method": method}
        return timed[problem][gemmwise.rank(problem, "h200", **options).configs[0].config]

    gains = [time_of_pick(p, "profiler") / time_of_pick(p, "graph") for p in list(timed)[:80]]
    assert np.mean(gains) > 1.005


@pytest.mark.parametrize(("overlaps", "overhead_us"), [(True, -1), (False, 0)])
def test_only_a_kernel_that_starts_early_takes_less_in_a_graph(overlaps, overhead_us):
    lone_s = np.geomspace(3e-6, 1e-3, 200)
    _, _, offsets = fit_levels(
        np.tile(lone_s, 2),
        np.concatenate([lone_s, lone_s - 1e-6]),
        ["profiler/cold"] * 200 + ["graph/cold"] * 200,
        np.zeros(400, dtype=np.int64),
        1,
        {},
        level_is_known=False,
        overlaps_launches=overlaps,
    )
    assert offsets["graph/cold"].overhead_s * 1e6 == pytest.approx(overhead_us, abs=0.05)
