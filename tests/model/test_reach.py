"""How far a refit on top of the shipped H100 reaches. Its own estimates stand in for the truth."""

import dataclasses
import functools
import itertools

import pytest

from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import Calibration, discovery_set, is_stale, rank, refit, shipped_calibration
from gemmwise.model.answers.accuracy import accuracy
from gemmwise.model.physics.problem_terms import terms_of
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Conditions, Timing, TimingBatch, WorkerTiming

CLUSTER = [Problem(*s) for s in itertools.product((16, 32, 64), (4096, 6144), (3072, 4096))]
NEAR, FAR = Problem(24, 5120, 3584), Problem(4096, 4096, 4096)
OTHER_LAYOUT = dataclasses.replace(FAR, layout="NT")
FP8 = dataclasses.replace(FAR, precision="fp8")


@pytest.fixture(scope="module")
def shipped(h100, triton):
    return shipped_calibration(h100, triton)


@pytest.fixture(scope="module")
def spread(h100, triton, shipped):
    entries = discovery_set(h100, triton, shipped, count=600)
    return list(dict.fromkeys(entry.problem for entry in entries))


@pytest.fixture(scope="module")
def upload(h100, triton, shipped):
    def timed(problems, distort, kind=Timing):
        timings = [
            kind(problem, entry.config, distort(problem, entry.runtime_s))
            for problem in problems
            for entry in rank(problem, h100, triton, shipped, count=8).configs
        ]
        return TimingBatch(Conditions(h100.name), tuple(timings))

    return timed


@pytest.fixture(scope="module")
def learn(h100, triton, shipped):
    return functools.cache(lambda *uploads, current=shipped: refit(h100, triton, current, uploads))


@pytest.fixture(scope="module")
def moved(h100, triton, shipped):
    def ratio(result, problem):
        old, new = (rank(problem, h100, triton, c) for c in (shipped, result.calibration))
        assert new.configs[0].basis == "calibrated"
        return new.configs[0].runtime_s / old.configs[0].runtime_s

    return ratio


def by(factor):
    return lambda problem, time: factor * time


def test_few_timings_move_near_answers_by_their_number_and_agreement(learn, upload, moved):
    def scattered(problem, time):
        return time * (1.06 + 0.025 * (-1) ** CLUSTER.index(problem))

    few, disagreeing, many = (
        learn(upload(*each))
        for each in ((CLUSTER[:8], by(1.06)), (CLUSTER, scattered), (CLUSTER, by(1.06)))
    )
    assert 1.01 < moved(few, NEAR) < moved(many, NEAR) < 1.06
    assert moved(disagreeing, NEAR) < moved(many, NEAR)
    assert moved(many, FAR) == moved(many, dataclasses.replace(NEAR, layout="NT")) == 1
    assert not learn(upload(CLUSTER[:7], by(1.06))).promoted


def test_timings_that_bear_the_model_out_change_nothing(learn, upload, spread):
    result = learn(upload(spread, lambda problem, time: time * (1 + (problem.n % 7 - 3) / 200)))
    assert not result.promoted and result.reason.startswith("no fit clearly beats")


def test_a_suspect_upload_teaches_only_once_wider_evidence_agrees(learn, upload, spread, moved):
    first, second = upload(spread[:15], by(1.3)), upload(spread[15:30], by(1.3))
    alone = learn(first)
    assert not alone.promoted and "120 timings were left out" in alone.reason
    assert not learn(first, upload(spread[15:30], by(0.7))).promoted
    assert not learn(upload(spread, by(1)), first, second).promoted
    assert moved(learn(first, second), FAR) == pytest.approx(1.3, rel=0.02)


def test_a_suspect_upload_leaves_a_refit_as_it_was(learn, upload, spread):
    slow = upload(spread[:40], by(1.2))
    current = learn(slow).calibration
    result = learn(slow, upload(spread[40:], by(3)), current=current)
    assert (result.promoted, result.calibration) == (False, current)


def test_a_gpu_that_has_changed_is_learned_without_its_earlier_timings(
    learn, upload, spread, moved
):
    result = learn(upload(spread[:30], by(1)), upload(spread[30:], by(1.25)))
    assert moved(result, FAR) == pytest.approx(1.25, rel=0.02)


@pytest.mark.parametrize("factors", [(1, 1.2), (1.2, 1), (1, 1.2, 1), (100, 1.2), (1.2, 5)])
def test_the_latest_credible_set_is_learned_and_stays(
    shipped, learn, upload, spread, moved, factors
):
    uploads, current = [], shipped
    for factor in factors:
        uploads.append(upload(spread[:30], by(factor)))
        current = learn(*uploads, current=current).calibration
    again = learn(*uploads, current=current)
    assert not again.promoted
    assert moved(again, FAR) == pytest.approx([f for f in factors if f < 4][-1], rel=0.02)


def test_a_few_shapes_in_the_wrong_units_teach_an_unmeasured_gpu_nothing(triton, upload, spread):
    gpu = find_gpu("h100_pcie")
    batch = TimingBatch(Conditions(gpu.name), upload(spread[:10], by(100)).timings)
    assert not refit(gpu, triton, shipped_calibration(gpu, triton), [batch]).promoted


def test_a_power_cap_that_slows_only_arithmetic_is_learned(h100, learn, upload, spread, moved):
    def capped(problem, time):
        return time + 0.5 * terms_of(problem, h100).arithmetic_s

    large = [Problem(*s) for s in itertools.product((2048, 8192), (3072, 6144), (1024, 2048, 8192))]
    result = learn(upload(spread + large, capped))
    assert moved(result, FAR) == pytest.approx(1.4, rel=0.06)
    assert moved(result, OTHER_LAYOUT) == pytest.approx(1.4, rel=0.1)
    assert moved(result, NEAR) == pytest.approx(1.03, rel=0.06)


def test_a_timers_mistake_teaches_nothing_at_any_size_unless_workers_made_it(learn, upload, spread):
    def with_launch(problem, time):
        return time + 5e-6

    assert not learn(upload(spread, with_launch)).promoted
    assert not learn(upload(spread, by(100))).promoted
    assert learn(upload(spread, with_launch, WorkerTiming)).promoted


def test_untouched_kinds_keep_their_basis_and_accuracy(
    h100, triton, shipped, learn, upload, spread, moved
):
    slightly, much = (learn(upload(spread, by(factor))) for factor in (1.05, 1.3))
    assert moved(slightly, FAR) == pytest.approx(1.05, rel=0.01)
    assert moved(slightly, OTHER_LAYOUT) == moved(slightly, FP8) == moved(much, FP8) == 1
    assert moved(much, OTHER_LAYOUT) == pytest.approx(1.3, rel=0.02)

    def figures(*served):
        held_out = accuracy(h100, triton, *served).held_out
        return [(e.problem, e.runtime_error) for e in held_out if e.kind in ("fp8", "bf16 NT")]

    assert figures(much.calibration, much.scorecard) == figures(shipped) != []


def test_a_refit_reads_back_and_goes_stale_with_the_model_underneath(
    h100, triton, shipped, learn, upload
):
    fit = learn(upload(CLUSTER, by(1.06))).calibration
    read = Calibration.from_bytes(fit.to_bytes())
    assert dataclasses.replace(read) == fit
    assert rank(NEAR, h100, triton, read) == rank(NEAR, h100, triton, fit)
    assert not is_stale(read, shipped)
    assert is_stale(read, dataclasses.replace(shipped, spread=0.5))
