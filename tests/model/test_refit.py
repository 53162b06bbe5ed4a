import dataclasses

import numpy as np
import pytest

from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import rank, refit, shipped_calibration
from gemmwise.model.fitting import refitting
from gemmwise.model.fitting.observations import shape_hash
from gemmwise.types.problem import Problem
from gemmwise.types.timing import Timing

UNSEEN = [Problem(48, 3072, 5120), Problem(1536, 2560, 1280), Problem(4096, 4096, 4096)]


@pytest.fixture
def shipped(h100, fitted, monkeypatch):
    """Stands in for whatever the package ships for the H100."""

    def stand_in(gpu, backend):
        return fitted if gpu == h100 else shipped_calibration(gpu, backend)

    monkeypatch.setattr(refitting, "shipped_calibration", stand_in)
    return fitted


@pytest.fixture
def slowdown(triton):
    """The mean ratio of new to old runtimes for the old leaders of unseen shapes."""

    def ratio(gpu, old, new, keep=lambda config: True):
        ratios = []
        for problem in UNSEEN:
            before = rank(problem, gpu, triton, old, count=None).configs
            before = [entry for entry in before if keep(entry.config)][:10]
            after = rank(problem, gpu, triton, new, candidates=[e.config for e in before])
            ratios += [e.runtime_s / before[e.index].runtime_s for e in after.configs]
        return np.mean(ratios)

    return ratio


def slower(config, runtime_s):
    return 1.5 * runtime_s


@pytest.mark.parametrize("name", ["h100", "h200", "l40s"])
def test_a_slower_gpu_is_learned(triton, invent, slowdown, name):
    gpu = find_gpu(name)
    current = shipped_calibration(gpu, triton)
    result = refit(gpu, triton, current, [invent(gpu, current, 200, slower)])
    assert result.promoted and result.scores["loss"] < result.scores["current_loss"]
    assert slowdown(gpu, current, result.calibration) == pytest.approx(1.5, rel=0.05)
    assert rank(UNSEEN[0], gpu, triton, result.calibration).configs[0].basis == "calibrated"


def test_a_slow_kernel_family_stops_being_recommended(h100, triton, shipped, invent, slowdown):
    family = rank(UNSEEN[2], h100, triton, shipped).configs[0].config.kernel
    batch = invent(h100, shipped, 300, lambda c, time: time * (3 if c.kernel == family else 1))
    new = refit(h100, triton, shipped, [batch]).calibration
    assert rank(UNSEEN[2], h100, triton, new).configs[0].config.kernel != family
    assert slowdown(h100, shipped, new, lambda c: c.kernel == family) == pytest.approx(3, rel=0.1)
    assert slowdown(h100, shipped, new, lambda c: c.kernel != family) == pytest.approx(1, rel=0.1)


def test_an_effect_of_one_knob_is_learned(h100, triton, shipped, invent, slowdown):
    batch = invent(h100, shipped, 800, lambda c, time: time * (1.6 if c.warps == 8 else 1))
    new = refit(h100, triton, shipped, [batch]).calibration
    assert slowdown(h100, shipped, new, lambda c: c.warps == 8) == pytest.approx(1.6, rel=0.1)
    assert slowdown(h100, shipped, new, lambda c: c.warps != 8) == pytest.approx(1, rel=0.1)


def test_timings_of_one_precision_leave_a_fitted_one_alone(h100, triton, shipped, invent, quirk):
    batch = invent(
        h100, shipped, 300, lambda c, time: 2 * quirk(c, time), precision="fp8",
        vendor=lambda problem: 2e-5 + problem.flops / 1e14,
    )  # fmt: skip
    result = refit(h100, triton, shipped, [batch])
    old, new = (rank(UNSEEN[1], h100, triton, c) for c in (shipped, result.calibration))
    assert result.promoted and (new.configs, new.vendor) == (old.configs, old.vendor)
    fp8 = dataclasses.replace(UNSEEN[1], precision="fp8")
    assert rank(fp8, h100, triton, result.calibration).configs[0].basis == "calibrated"


def test_another_method_gets_its_own_offset(h100, triton, shipped, invent, slowdown):
    batch = invent(h100, shipped, 300, lambda _, time: 1.2 * time + 8e-6, method="events")
    new = refit(h100, triton, shipped, [batch]).calibration
    assert new.offsets["events/cold"] == pytest.approx((1.2, 8e-6), rel=0.05)
    assert slowdown(h100, shipped, new) == pytest.approx(1, rel=0.03)


def test_another_method_sets_the_level_of_an_unmeasured_gpu(triton, invent, slowdown):
    gpu = find_gpu("l40s")
    current = shipped_calibration(gpu, triton)
    batch = invent(gpu, current, 200, lambda _, time: 1.5 * time + 3e-6, method="events")
    new = refit(gpu, triton, current, [batch]).calibration
    assert slowdown(gpu, current, new) == pytest.approx(1.5, rel=0.05)


def test_a_few_outliers_do_no_harm(h100, triton, shipped, invent, slowdown):
    batch = invent(h100, shipped, 500, slower)
    timings = list(batch.timings)
    for index in range(0, len(timings), 29):
        outlier = timings[index].runtime_s * (100 if index % 2 else 0.3)
        timings[index] = dataclasses.replace(timings[index], runtime_s=outlier)
    result = refit(h100, triton, shipped, [dataclasses.replace(batch, timings=tuple(timings))])
    assert result.promoted
    assert slowdown(h100, shipped, result.calibration) == pytest.approx(1.5, rel=0.05)


def test_a_refit_is_deterministic_and_not_promoted_twice(h100, triton, shipped, invent):
    batch = invent(h100, shipped, 100, slower)
    first = refit(h100, triton, shipped, [batch]).calibration
    again = refit(h100, triton, first, [dataclasses.replace(batch, timings=batch.timings[::-1])])
    assert again.calibration == first and not again.promoted


def test_a_fit_that_is_worse_on_held_out_shapes_is_not_promoted(h100, triton, shipped, invent):
    batch = invent(h100, shipped, 1000, slower)
    current = refit(h100, triton, shipped, [batch]).calibration
    # Too little to be suspect, and never on the shapes that judge the two.
    skewed = [
        dataclasses.replace(
            t, runtime_s=t.runtime_s * (1 + 0.05 * (shape_hash(t.problem, "refit") >= 0.2))
        )
        for t in batch.timings
    ]
    result = refit(h100, triton, current, [dataclasses.replace(batch, timings=tuple(skewed))])
    assert (result.promoted, result.calibration) == (False, current)
    assert result.reason.startswith("worse") and "no worse" not in result.reason


def test_too_few_shapes_change_nothing(h100, triton, shipped, sweep):
    for batches in ([], [dataclasses.replace(sweep, timings=sweep.timings[:5])]):
        result = refit(h100, triton, shipped, batches)
        assert not result.promoted and result.calibration == shipped
        assert "discovery set" in result.reason


def test_vendor_timings_alone_teach_only_the_vendor_time(h100, triton, shipped, sweep):
    timings = [Timing(t.problem, None, 2 * t.runtime_s) for t in sweep.timings if not t.config]
    result = refit(h100, triton, shipped, [dataclasses.replace(sweep, timings=tuple(timings))])
    old, new = (rank(UNSEEN[1], h100, triton, c) for c in (shipped, result.calibration))
    assert result.promoted and new.configs == old.configs
    assert new.vendor.runtime_s == pytest.approx(2 * old.vendor.runtime_s, rel=0.1)


@pytest.mark.parametrize("count", [24, 120])
def test_one_outlying_held_out_shape_does_not_widen_every_range(
    h100, triton, shipped, invent, count
):
    batch = invent(h100, shipped, count, slower)
    victim = min((t.problem for t in batch.timings), key=lambda p: shape_hash(p, "refit"))
    timings = [
        dataclasses.replace(t, runtime_s=200 * t.runtime_s) if t.problem == victim else t
        for t in batch.timings
    ]
    result = refit(h100, triton, shipped, [dataclasses.replace(batch, timings=tuple(timings))])
    low, high = rank(UNSEEN[1], h100, triton, result.calibration).configs[0].runtime_range_s
    assert result.promoted and result.scores["runtime_error"] < 0.1 and high / low < 1.5
