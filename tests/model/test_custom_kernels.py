"""A backend that learns somebody's own kernel."""

import dataclasses
import itertools

import numpy as np
import pytest

from gemmwise import Conditions, Config, InputError, Problem, Timing, TimingBatch
from gemmwise.backends import find_backend
from gemmwise.backends.custom import CustomBackend
from gemmwise.model import Calibration, discovery_set, estimate, rank, refit, shipped_calibration

MINE = CustomBackend("mine", find_backend("triton"))
TILES = [Config("tiled", m, n, 64, 3, 4) for m in (32, 64, 128) for n in (64, 128)]
PROBLEMS = [
    Problem(*s) for s in itertools.product((24, 300, 1500, 5000), (768, 2048, 8192), (512, 4096))
]
UNSEEN = Problem(900, 3072, 1536)


def turned(config, **knobs):
    return dataclasses.replace(config, knobs=knobs)


def learned(gpu, configs, factor):
    start = shipped_calibration(gpu, MINE)
    timings = [
        Timing(problem, entry.config, entry.runtime_s * factor(dict(entry.config.knobs)))
        for problem in PROBLEMS
        for entry in rank(problem, gpu, MINE, start, candidates=configs).configs
    ]
    outcome = refit(gpu, MINE, start, [TimingBatch(Conditions(gpu.name, "mine"), tuple(timings))])
    assert outcome.promoted
    return Calibration.from_bytes(outcome.calibration.to_bytes())


@pytest.fixture(scope="module")
def with_knobs(h100):
    knobs = list(itertools.product((1, 2, 4, 8), (-1, 0, 1)))
    configs = [turned(c, unroll=u, mode=m) for c in TILES[1::2] for u, m in knobs]
    slowdowns = {1: 1.5, 2: 1.2, 4: 1.0, 8: 1.4}
    return learned(h100, configs, lambda k: slowdowns[k["unroll"]] * (1.0 if k["mode"] else 1.3))


def test_it_starts_from_its_bases_model(h100):
    starts = {}
    for name in ("triton", "inductor"):
        base = find_backend(name)
        custom = CustomBackend("mine", base)
        theirs, own = (rank(UNSEEN, h100, b, shipped_calibration(h100, b)) for b in (base, custom))
        assert [e.runtime_s for e in own.configs] == [e.runtime_s for e in theirs.configs]
        assert own.configs[0].basis == "transferred"
        starts[name] = own.revision
    assert starts["triton"] != starts["inductor"]


def test_knobs_are_learned_as_choices_not_only_as_sizes(h100, with_knobs):
    def time(**knobs):
        config = turned(TILES[3], **knobs)
        return estimate(UNSEEN, h100, MINE, with_knobs, config).metrics.runtime_s

    best = time(unroll=4, mode=1)
    ratios = [time(unroll=u, mode=m) / best for u, m in ((1, 1), (8, 1), (4, 0), (4, -1))]
    assert ratios == pytest.approx([1.5, 1.4, 1.3, 1.0], rel=0.06)


def test_answers_carry_the_best_knobs(h100, with_knobs):
    configs = [entry.config for entry in rank(UNSEEN, h100, MINE, with_knobs).configs]
    assert dict(configs[0].knobs)["unroll"] == 4 and dict(configs[0].knobs)["mode"] != 0
    assert all(turned(config) in TILES for config in configs)


def test_candidates_may_have_any_knobs_or_none(h100, with_knobs):
    candidates = [TILES[0], turned(TILES[0], unroll=64), turned(TILES[0], other=-(2**31) + 1)]
    entries = rank(UNSEEN, h100, MINE, with_knobs, candidates=candidates).configs
    assert {entry.index: entry.config for entry in entries} == dict(enumerate(candidates))
    assert np.isfinite([entry.runtime_s for entry in entries]).all()


def test_a_measured_config_with_other_knobs_joins_the_ranking(h100, with_knobs):
    best_s = rank(UNSEEN, h100, MINE, with_knobs).configs[0].runtime_s
    timing = Timing(UNSEEN, turned(TILES[0], other=3), 0.95 * best_s)
    first, second, *_ = rank(UNSEEN, h100, MINE, with_knobs, timings=[timing] * 2).configs
    assert (first.config, first.basis, second.basis) == (timing.config, "measured", "calibrated")


def test_only_what_the_kernel_is_known_to_take_is_proposed(h100):
    configs = [*TILES, Config("tiled", 64, 64, 128, 5, 4)]
    calibration = learned(h100, configs, lambda _: 1.5)
    proposed = [entry.config for entry in rank(UNSEEN, h100, MINE, calibration, count=None).configs]
    assert set(configs) < set(proposed)
    for field in ("kernel", "tile_m", "tile_n", "tile_k", "stages", "split_k", "swap_operands"):
        assert {getattr(c, field) for c in proposed} == {getattr(c, field) for c in configs}
    offered = discovery_set(h100, MINE, calibration, count=100)
    assert {entry.config.kernel for entry in offered} > {"tiled"}


def test_a_kernel_with_knobs_is_never_given_a_config_without_them(h100):
    configs = [turned(Config("tma", 64, 64, 64, 4, 4), u=u) for u in (1, 2, 4)]
    calibration = learned(h100, configs, lambda knobs: 1 + knobs["u"] / 4)
    offered = discovery_set(h100, MINE, calibration, count=300)
    assert len(set(offered)) == 300 and {entry.config for entry in offered} == set(configs)

    unaligned = Problem(1000, 1023, 1023)
    with pytest.raises(InputError, match="has been timed with can run it"):
        rank(unaligned, h100, MINE, calibration)
    timing = Timing(unaligned, turned(TILES[0], u=1), 3e-5)
    (only,) = rank(unaligned, h100, MINE, calibration, timings=[timing]).configs
    assert only.config == timing.config


def test_endless_names_of_knobs_are_rejected(h100, with_knobs):
    candidates = [turned(TILES[0], **{f"k{i}_{j}": 1 for j in range(32)}) for i in range(50)]
    ranking = rank(UNSEEN, h100, MINE, with_knobs, candidates=candidates)
    assert len(ranking.configs) == 2 and "names of knobs" in ranking.rejected[0].reason
