"""The figures that `inductor` draws from its results. The compiles need a GPU."""

import re

import pytest

from tests.benchmarks.inductor.results import (
    ARMS,
    BLOCK,
    Choice,
    Compile,
    Result,
    append_result,
    read_results,
)

TOP_K = 3


def gemm(subject, ours_s):
    """Inductor's own times favour `lucky`, but the times taken afterwards decide the figures."""
    vendor = Choice("mm", True, 9.0)
    compiles = {
        "stock": Compile(
            9, 2, 2, [], [vendor, Choice("lucky", False, 1), Choice("x", False, 2)], 0
        ),
        "autotune": Compile(3, 0.5, 0.5, [], [vendor, Choice("ours", False, 3)], 0, 0.2),
        "pin": Compile(1, 0.2, 0, ["mm"], [], 0),
    }
    return Result(subject, {"torch": "2.11"}, compiles, {"mm": 8, "lucky": 4, "ours": ours_s})


def test_it_reports_from_its_results_without_running_them_again(run_bench, tmp_path):
    path = tmp_path / "results.jsonl"
    block = Result(
        BLOCK,
        {},
        dict.fromkeys(ARMS, Compile(20, 1, 1, [], [], 1e-3)),
        dict(zip(ARMS, (3e-3, 2e-3, 1e-3), strict=True)),
        dict.fromkeys(ARMS, 0.0),
    )
    results = [gemm("64x64x64 TST TN", 4), gemm("32x64x64 TST TN", 1), block]
    for result in results:
        append_result(path, result, TOP_K)
    append_result(path, gemm("64x64x64 TST TN", 100), 8)
    assert read_results(path, TOP_K) == results

    ran = run_bench("inductor", "64x64x64", "32x64x64", "--results", path, COLUMNS="200")
    rows = {cells[0]: cells[1:] for line in ran.stdout.splitlines() if (cells := split(line))}
    assert rows["median autotuning, of stock's"] == ["1.000", "0.250", "0.050"]
    assert rows["the same, less the build of Triton's driver"] == ["1.000", "0.200", "0.050"]
    assert rows["best Triton kernel's speed, geomean"] == ["1.000", "2.000", "-"]
    assert rows["chosen kernel's speed, geomean"] == ["1.000", "2.000", "0.500"]
    assert rows["run, ms"] == ["3.000", "2.000", "1.000"]


def split(line):
    return re.split(r"\s{2,}", line.strip()) if line.strip() else None


def test_another_file_is_refused(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes\n")
    with pytest.raises(ValueError, match="name a new file"):
        read_results(path, TOP_K)
