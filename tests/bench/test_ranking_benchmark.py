import dataclasses
import io
import itertools

import pytest
from rich.console import Console

from gemmwise.backends import find_backend
from gemmwise.bench.ranking import (
    benchmark_ranking,
    is_held_out,
    render_ranking,
    score_held_out,
)
from gemmwise.bench.reporting import MAIN_CLASS, problem_class
from gemmwise.bench.shipping import rebuild_calibrations
from gemmwise.bench.sweeps import Sweep
from gemmwise.errors import InputError
from gemmwise.formats.timings_file import write_timings
from gemmwise.gpus import find_gpu
from gemmwise.model import Calibration, rank
from gemmwise.model.fitting.scratch_fit import FULL_RECIPE
from gemmwise.problem import Problem
from gemmwise.timing import Conditions, Timing, TimingBatch

GPU, BACKEND = find_gpu("h100"), find_backend("triton")
BARE = Calibration.unfitted(GPU, BACKEND)
RECIPE = dataclasses.replace(FULL_RECIPE, hidden=(16,), max_steps=200)
PROBLEMS = [Problem(*s) for s in itertools.product((8, 200, 3000), (512, 2048, 8192), (256, 4096))]
HELD_OUT = next(filter(is_held_out, PROBLEMS))


def invented(problem, count=30, factor=1.0):
    """Timings that bear out the bare physics, fastest first."""
    entries = rank(problem, GPU, BACKEND, BARE, count=count).configs
    return [Timing(problem, entry.config, factor * entry.runtime_s) for entry in entries]


def batch(timings, **conditions):
    return TimingBatch(Conditions(GPU.name, **conditions), tuple(timings))


def score(timings):
    (only,) = score_held_out(Sweep(GPU, BACKEND, (batch(timings),)), BARE)
    return only


def recorded(path, timings, **conditions):
    write_timings(path, batch(timings, **conditions))
    return path


def test_efficiency_is_against_the_best_timing():
    timings = invented(HELD_OUT)
    timings[4] = dataclasses.replace(timings[4], runtime_s=0.8 * timings[0].runtime_s)
    result = score(timings)
    assert (result.top1, result.best_of_3, result.best_of_8) == pytest.approx((0.8, 0.8, 1))
    assert (result.name, result.configs_per_shape, result.untimed_picks) == (MAIN_CLASS, 30, 0)


def test_an_untimed_pick_is_counted():
    result = score(invented(HELD_OUT)[1:])
    assert (result.untimed_picks, result.sampled_shapes) == (1, 0)


def test_a_sample_of_another_class_is_ranked_among_itself():
    result = score(invented(dataclasses.replace(HELD_OUT, precision="fp8"))[1:5])
    assert (result.name, result.untimed_picks, result.sampled_shapes) == ("fp8", 0, 1)


def test_held_out_shapes_are_never_fitted(tmp_path):
    timings = [t for p in PROBLEMS for t in invented(p, factor=2.0 if is_held_out(p) else 1.0)]
    (report,) = benchmark_ranking([recorded(tmp_path / "sweep.jsonl.gz", timings)], RECIPE)
    (main,) = report.classes
    assert main.shapes == len(PROBLEMS) - report.training_problems > 0
    assert main.runtime_error == pytest.approx(0.5, abs=0.03)

    console = Console(file=io.StringIO(), width=80)
    console.print(render_ranking([report]))
    assert f"{main.top1:.3f}" in console.file.getvalue()


def test_rebuilding_gives_the_same_bytes_in_any_order(tmp_path):
    paths = [
        recorded(tmp_path / f"{half}.jsonl.gz", [t for p in PROBLEMS[half::2] for t in invented(p)])
        for half in (0, 1)
    ]
    (first,) = rebuild_calibrations(paths, tmp_path / "first", RECIPE)
    (second,) = rebuild_calibrations(paths[::-1], tmp_path / "second", RECIPE)
    assert first.read_bytes() == second.read_bytes()
    calibration = Calibration.from_bytes(first.read_bytes())
    assert rank(HELD_OUT, GPU, BACKEND, calibration).configs[0].basis == "calibrated"


def test_a_sweep_of_other_kernels_is_refused(tmp_path):
    path = recorded(tmp_path / "old.jsonl.gz", invented(HELD_OUT), kernel_version="0")
    with pytest.raises(InputError, match="measure it again"):
        rebuild_calibrations([path], tmp_path)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"m": 7}, MAIN_CLASS),
        ({"k": 63}, "bf16 unaligned"),
        ({"layout": "TT"}, "bf16 other layouts"),
        ({"bias": True}, "bf16 epilogue"),
        ({"precision": "TBTST"}, "int8 weights"),
        ({"batch": 2}, "bmm"),
        ({"groups": (60, 4), "group_axis": "m"}, "grouped mm"),
    ],
)
def test_classes(fields, name):
    assert problem_class(Problem(**{"m": 64, "n": 64, "k": 64} | fields)) == name
