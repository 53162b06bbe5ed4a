"""nvFuser's own choice stays, unless timings or a calibration show a clearly faster config."""

from dataclasses import replace

import pytest

import gemmwise
from gemmwise import Conditions, Config, Problem, Timing, TimingBatch
from gemmwise.engine.stored import StoreEngine

PROBLEM = Problem(1024, 1024, 1024)
GPU = "h200"  # No calibration ships for it.
# What nvFuser 0.2.36 hands over for it on Hopper, and 0.2.34 on an A100.
HANDED = {
    "cta_tile": [128, 64, 64], "warp_tile": [64, 64, 64], "instruction_tile": [64, 64, 16],
    "cluster_dims": [1, 2, 1], "splitk_factor": 1, "load_stages": 8, "prefetch_gap": 1,
    "grid_swizzle_factor": 1, "cta_order": 1, "circular_buffer_smem_read": 0,
    "async_gmem_load_operands": 1,
}  # fmt: skip
HANDED_ON_AMPERE = HANDED | {
    "cta_tile": [128, 128, 32], "warp_tile": [64, 64, 32], "instruction_tile": [16, 16, 16],
    "cluster_dims": [1, 1, 1], "load_stages": 3, "cta_order": 0, "circular_buffer_smem_read": 1,
}  # fmt: skip
OWN = Config(
    *("hopper_persistent", 128, 64, 64, 8, 8, 1, False, 1),
    *(64, 64, 64, 64, 64, 16, 1, 2, "along_m", "none"),
)
RIVAL = replace(OWN, tile_m=64, tile_n=128, cluster_m=2, cluster_n=1, raster="along_n")


def estimate_s(config, problem=PROBLEM):
    return gemmwise.estimate(problem, GPU, config, backend="nvfuser").metrics.runtime_s


def commit(client, shares):
    """Times as shares of the estimate for nvFuser's own choice."""
    timings = (Timing(PROBLEM, config, share * estimate_s(OWN)) for config, share in shares.items())
    client.commit(TimingBatch(Conditions(GPU, "nvfuser"), tuple(timings)))


@pytest.fixture
def start(plugin_of_2026, start_host, url, token):
    return lambda gpu=GPU: start_host(url, gpu, library=plugin_of_2026, GEMMWISE_TOKEN=token)


@pytest.fixture
def token(client, database):
    with StoreEngine(database) as engine:
        return engine.tokens.create("compiler", ["read"])[1]


@pytest.mark.parametrize(("gpu", "own"), [(GPU, HANDED), ("a100", HANDED_ON_AMPERE)])
def test_without_a_calibration_it_changes_nothing_and_says_so_once(gpu, own, start):
    host = start(gpu)
    assert [host.configure(m, 1024, 1024, own=own) for m in (16, 1024, 8192)] == [None] * 3
    [warning] = host.finish().splitlines()
    assert "is not calibrated" in warning


def test_timings_that_show_a_win_make_it_act(client, start):
    commit(client, {OWN: 1.5, RIVAL: 1.3})  # Estimates that are faster than both do not count.
    host = start()
    assert host.configure(1024, 1024, 1024, own=HANDED) == HANDED | {
        "cta_tile": [64, 128, 64],
        "cluster_dims": [2, 1, 1],
        "cta_order": 0,
    }
    assert host.finish() == ""


def test_a_close_call_is_left_to_nvfuser_in_silence(client, start):
    commit(client, {OWN: 1.0, RIVAL: 0.98})
    host = start()
    assert host.configure(1024, 1024, 1024, own=HANDED) is None
    assert host.finish() == ""


@pytest.mark.parametrize(
    "shares",
    [
        {RIVAL: 0.8},
        {OWN: 1.0, replace(RIVAL, stages=4): 0.8},
        {OWN: 1.0, replace(RIVAL, kernel="hopper"): 0.8},
    ],
    ids=["nvFuser's own is untimed", "nvFuser adds stages", "nvFuser makes it persistent"],
)
def test_timings_that_show_no_win(shares, client):
    commit(client, shares)
    assert client.nvfuser_choice(PROBLEM, GPU, OWN).replacement is None


def test_a_fusion_that_leaves_room_for_fewer_stages_is_left_alone(client):
    crowded = replace(OWN, stages=7)
    commit(client, {crowded: 1.0, RIVAL: 0.8})
    assert client.nvfuser_choice(PROBLEM, GPU, crowded).replacement is None


def test_nvfuser_hands_over_more_stages_than_it_runs(client):
    handed = replace(OWN, tile_m=64, warps=4, stages=13)
    assert client.nvfuser_choice(PROBLEM, GPU, handed).own.config.stages == 8


def test_a_calibration_makes_it_act_only_where_it_expects_to_win(client):
    entries = client.discovery_set(GPU, backend="nvfuser", count=120)
    timings = (Timing(e.problem, e.config, 1.3 * estimate_s(e.config, e.problem)) for e in entries)
    client.commit(TimingBatch(Conditions(GPU, "nvfuser"), tuple(timings)))
    assert client.calibrate(GPU, backend="nvfuser").promoted

    square = Problem(4096, 4096, 4096)
    best, second = client.rank(square, GPU, backend="nvfuser", count=2).configs
    assert client.nvfuser_choice(square, GPU, OWN).replacement == best
    assert best.basis == "calibrated" and second.runtime_s < 1.02 * best.runtime_s
    assert client.nvfuser_choice(square, GPU, second.config).replacement is None


def test_the_shipped_calibration_makes_it_act_on_the_h100(start):
    host = start("h100")
    assert host.configure(16, 1024, 1024, own=HANDED)["cta_tile"][1] < 64
    assert host.finish() == ""


def test_it_never_hands_over_a_split_whose_stores_would_race(client):
    split = {"kernel": "hopper", "split_k": 2, "split_k_kind": "in_place"}
    racing = replace(OWN, **split, cluster_m=2, cluster_n=1)
    share = estimate_s(racing) / estimate_s(OWN)
    commit(client, {OWN: 1.2 * share, racing: share})
    first = client.rank(PROBLEM, GPU, backend="nvfuser", candidates=[OWN, racing]).configs[0]
    assert first.config == racing and not first.matmul_params.use_smem_epilogue
    assert client.nvfuser_choice(PROBLEM, GPU, OWN).replacement is None
    assert client.nvfuser_choice(PROBLEM, GPU).replacement.config != racing


@pytest.mark.parametrize("layout", ["TN", "TT", "NN", "NT"])
def test_no_proposed_split_would_race(layout):
    ranking = gemmwise.rank(
        Problem(64, 512, 32768, layout=layout), GPU, backend="nvfuser", count=None
    )
    splits = [entry.config for entry in ranking.configs if entry.config.split_k > 1]
    assert splits and all(c.warp_n < c.tile_n and c.warp_n % 64 for c in splits)


@pytest.mark.parametrize(
    "constraints",
    [
        {"tile_n": {"max": 16}, "kernel": "hopper"},
        {"tile_m": 128, "warps": 4, "kernel": "hopper"},
        {"tile_n": 128, "split_k": {"min": 2}},
    ],
    ids=str,
)
def test_options_do_not_bring_back_a_faulty_config(constraints, client):
    client.put_backend("narrowed", base="nvfuser", constraints=constraints)
    try:
        choice = client.nvfuser_choice(Problem(128, 512, 32768), "h100", backend="narrowed")
    except gemmwise.InputError as error:
        assert "no config that nvFuser runs rightly" in str(error)
    else:
        c = choice.replacement.config
        by_tma = c.warp_n == c.tile_n or c.warp_n % 64 == 0
        assert c.tile_n % 16 == 0 and not (by_tma and (c.split_k > 1 or c.warp_m > 64))


def test_a_wider_output_is_left_alone(client):
    narrow, own = Problem(512, 512, 4096), replace(OWN, tile_m=64, warps=4)
    assert client.nvfuser_choice(narrow, "h100", own).replacement
    assert not client.nvfuser_choice(replace(narrow, precision="TSS"), "h100", own).replacement
