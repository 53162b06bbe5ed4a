import dataclasses
import io
import itertools

import pytest
from rich.console import Console

from gemmwise import InputError, Problem
from gemmwise.backends.custom import CustomBackend
from gemmwise.formats.timings_file import write_timings
from gemmwise.model import Calibration, rank
from tests.benchmarks.model import holdout
from tests.benchmarks.model.holdout import is_held_out
from tests.benchmarks.model.learning import (
    benchmark_discovery,
    benchmark_few_shapes,
    benchmark_half,
)
from tests.benchmarks.model.ranking import benchmark_ranking, render
from tests.benchmarks.model.shipping import rebuild_calibrations

PROBLEMS = [Problem(*s) for s in itertools.product((8, 200, 3000), (512, 2048, 8192), (256, 4096))]


def slow_if_held_out(problem, config):
    return 2.0 if is_held_out(problem) else 1.0


def slow_tma(problem, config):
    return 1.0 if config.kernel == "tiled" else 2.0


def recorded(path, sweep, **conditions):
    (batch,) = sweep.batches
    conditions = dataclasses.replace(batch.conditions, **conditions)
    write_timings(path, dataclasses.replace(batch, conditions=conditions))
    return path


def test_held_out_shapes_are_never_fitted_on_any_gpu(invented, recipe):
    sweeps = [
        invented(PROBLEMS, 30, slow_if_held_out),
        invented(PROBLEMS, 20, slow_if_held_out, gpu="h200"),
    ]
    reports = list(benchmark_ranking(sweeps, recipe))
    assert len(reports) == 3 and reports[-1].title.endswith("H100_SXM alone")
    for report in reports:
        (main,) = report.classes
        assert main.shapes == sum(map(is_held_out, PROBLEMS)) > 0
        assert main.figures.runtime_error == pytest.approx(0.5, abs=0.03)

    console = Console(file=io.StringIO(), width=170)
    console.print(render(report))
    assert f"{main.figures.top1:.3f}" in console.file.getvalue()


def test_a_transfer_is_scored_without_the_other_gpus_timings(invented, recipe):
    sweeps = [invented(PROBLEMS, 30), invented(PROBLEMS, 20, lambda *_: 2.0, gpu="h200")]
    *_, transferred = benchmark_ranking(sweeps, recipe)
    assert transferred.classes[0].figures.top1_ratio == pytest.approx(0.5, abs=0.03)


def test_kept_fits_serve_only_the_same_timings(invented, recipe, tmp_path, monkeypatch):
    first = holdout.fit_without_held_out([invented(PROBLEMS, 10)], recipe, tmp_path)
    assert holdout.fit_without_held_out([invented(PROBLEMS, 11)], recipe, tmp_path) != first
    monkeypatch.setattr(holdout, "fit_sweeps", None)
    assert holdout.fit_without_held_out([invented(PROBLEMS, 10)], recipe, tmp_path) == first


def test_rebuilding_gives_the_same_bytes_in_any_order(invented, recipe, tmp_path):
    sweeps = [invented(PROBLEMS[half::2], 30) for half in (0, 1)]
    sweeps.append(invented(PROBLEMS[::2], 6, backend="inductor"))
    paths = [recorded(tmp_path / f"{i}.jsonl.gz", sweep) for i, sweep in enumerate(sweeps)]
    first = rebuild_calibrations(paths, tmp_path / "first", recipe)
    second = rebuild_calibrations(paths[::-1], tmp_path / "second", recipe)
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    for path, sweep in zip(first, sweeps[1:], strict=True):
        ranking = rank(
            PROBLEMS[0], sweep.gpu, sweep.backend, Calibration.from_bytes(path.read_bytes())
        )
        assert ranking.configs[0].basis == "calibrated"


def test_a_sweep_of_other_kernels_is_refused(invented, tmp_path):
    path = recorded(tmp_path / "old.jsonl.gz", invented(PROBLEMS[:1], 3), kernel_version="0")
    with pytest.raises(InputError, match="measure it again"):
        rebuild_calibrations([path], tmp_path)


def test_learning_benchmarks_show_what_was_learned(invented):
    # Near each other, since so few shapes teach nothing about distant ones.
    near = [
        Problem(*s)
        for s in itertools.product((200, 400, 800), (2048, 3072, 4096), (512, 1024, 2048))
    ]
    sweep = invented(near, None, lambda _, config: 1 if config.kernel == "persistent" else 4)
    some = tuple(dataclasses.replace(each, timings=each.timings[::11]) for each in sweep.batches)
    # For a built-in backend, an upload so far from the model would be left out as suspect.
    sweep = dataclasses.replace(sweep, backend=CustomBackend("custom", sweep.backend), batches=some)
    bare = Calibration.unfitted(sweep.gpu, sweep.backend)
    for report in (benchmark_half(sweep, bare), benchmark_few_shapes(sweep, bare, 8, draws=1)):
        *_, before, after = (each.figures.top1 for each in report.classes)
        assert before + 0.1 < after


def test_the_discovery_benchmark_compares_three_models(invented):
    problems = [
        Problem(m, n, k)
        for m in (8, 40, 100, 900, 2000, 5000)
        for n in (512, 2048, 8192)
        for k in (256, 1024, 4096, 8192)
    ]
    unfitted, *fitted = benchmark_discovery(invented(problems, None, slow_tma), 100, 1).classes
    assert len(fitted) == 2
    assert all(each.figures.top1 > unfitted.figures.top1 + 0.1 for each in fitted)
