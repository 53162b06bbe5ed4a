import gzip
import json
import statistics
from pathlib import Path

import numpy as np
import pytest

import gemmwise
from gemmwise import Conditions, Problem, Timing, TimingBatch
from gemmwise.model import rank, refit
from gemmwise.model.calibration import shipped
from gemmwise.model.calibration.scorecard import MAIN_CLASS, MAX_POINTS, Scorecard, judge
from gemmwise.model.calibration.shipped import shipped_scorecards
from gemmwise.model.fitting.observations import shape_hash
from gemmwise.types.backends import ENGINES
from tests.benchmarks.model.holdout import is_held_out


def test_each_shipped_revision_has_its_scorecard():
    cards = shipped_scorecards()
    calibrations = list(map(shipped._read, shipped._packaged().values()))
    assert cards.keys() == {each.revision for each in calibrations}, "make calibrations"
    by_layer = {each.revision for each in calibrations if each.backend in ENGINES}
    for card in cards.values():
        if card.revision in by_layer:
            assert not {each.problem for each in card.held_out} & set(card.fitted)
            continue
        assert all(is_held_out(each.problem) for each in card.held_out)
        assert card.fitted and not any(map(is_held_out, card.fitted))
        assert 0 < sum(len(each.points) for each in card.held_out) <= MAX_POINTS


def test_the_shipped_figures_are_the_published_ones():
    page = (Path(__file__).parents[2] / "docs" / "benchmarks.md").read_text()
    main = [each for each in gemmwise.accuracy("h100").held_out if each.kind == MAIN_CLASS]
    top1 = statistics.geometric_mean(each.top1_efficiency for each in main)
    error = statistics.fmean(each.runtime_error for each in main)
    assert f"| {MAIN_CLASS} | {len(main)} | {top1:.3f} | {error:.1%} |" in page


def test_only_measured_gpus_have_figures():
    listed = gemmwise.list_accuracy().gpus
    assert {each.gpu for each in listed if each.origin} == {"H100_SXM", "H200_SXM"}
    for each in listed:
        assert (each.basis == "calibrated") == bool(each.origin) == bool(each.top1_efficiency)
    assert "accuracy here is unknown" in gemmwise.accuracy("a100").note
    assert "is for sm90" in gemmwise.accuracy("a100", backend="hopper").note


def test_a_pick_is_judged_by_measured_times():
    predicted, measured = np.array([1.5, 1.0, 2.0, 3.0]), np.array([1.0, 1.25, 2.0, 9.0])
    judged = judge(Problem(64, 64, 64), predicted, measured, pick=1)
    assert (judged.configs, judged.top1_efficiency) == (4, 0.8)
    assert judged.runtime_error == pytest.approx((0.5 + 0.2 + 0) / 3, rel=1e-4)
    assert [point.measured_s for point in judged.points] == [1.25, 1.0, 2.0]


def test_a_scorecard_is_bounded_and_versioned():
    judged = judge(Problem(64, 64, 64), np.ones(50), np.ones(50), 0)
    card = Scorecard.of("a", "", [judged] * 1000, [Problem(8, 8, 8)])
    assert sum(len(each.points) for each in card.held_out) == MAX_POINTS
    assert Scorecard.from_bytes(card.to_bytes()) == card
    assert Scorecard.from_bytes(gzip.compress(json.dumps({"version": 2}).encode())) is None


def test_a_refit_is_scored_only_on_shapes_that_no_fit_saw(h100, triton, bare):
    def is_held_out(problem):
        return shape_hash(problem, "refit") < 0.2

    problems = [Problem(m, 1232, 1776) for m in range(301, 321)]
    lone, *fresh = filter(is_held_out, problems)
    shipped = (each.problem for each in gemmwise.accuracy("h200").held_out)
    known = next(
        problem for problem in shipped if problem.precision == "TST" and is_held_out(problem)
    )
    counts = dict.fromkeys([*problems, known], 3) | {lone: 1}
    timings = tuple(
        Timing(problem, entry.config, entry.runtime_s * (2 if place == 0 else 1.6))
        for problem, count in counts.items()
        for place, entry in enumerate(rank(problem, h100, triton, bare, count=count).configs)
    )
    card = refit(h100, triton, bare, [TimingBatch(Conditions(h100.name), timings)], bare).scorecard
    assert {e.problem: e.configs for e in card.held_out} == {lone: 1} | dict.fromkeys(fresh, 3)
    assert set(card.fitted) == set(problems) - {lone, *fresh}
    assert [each.problem for each in card.held_out if not each.top1_efficiency] == [lone]
    assert card.note.endswith("knows their shapes: 1.")
