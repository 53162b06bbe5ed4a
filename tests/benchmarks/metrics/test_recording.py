import json
import sys
from pathlib import Path

import pytest

from gemmwise import Config, InputError, Problem
from gemmwise.backends import find_backend
from gemmwise.hardware.gpus import find_gpu
from tests.benchmarks.metrics.checks import DRAM_READ, SM_READ_SECTORS
from tests.benchmarks.metrics.measuring import fill, open_recording
from tests.benchmarks.metrics.recording import Case, Recording, read_recording, write_recording
from tests.benchmarks.model.holdout import is_held_out

H100 = find_gpu("h100")


def expected(m):
    """Every third case is split. The fake has no value for the other counters."""
    kernels = range(2 if m % 3 == 0 else 1)
    return [dict.fromkeys((DRAM_READ, SM_READ_SECTORS), 1000 * m + place) for place in kernels]


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Fill a file of 40 cases, m = 1 to 40, from the fake ncu."""
    ncu = tmp_path / "ncu"
    ncu.write_text(f"#!{sys.executable}\n{Path(__file__).with_name('fake_ncu.py').read_text()}")
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    path = tmp_path / "counters.json"
    cases = [
        Case(Problem(m, 64, 4096), Config("tma", 64, 64, 64, 3, 4, split_k=1 if m % 3 else 2))
        for m in range(1, 41)
    ]
    write_recording(path, Recording(H100.name, "1", {}, cases))

    def run(faults, part="counters"):
        monkeypatch.setenv("FAULTS", json.dumps(faults))
        reported = fill(path, read_recording(path), part)
        return reported, {case.problem.m: case for case in read_recording(path).cases}

    return run


def test_each_case_gets_its_own_kernels_and_an_unknown_counter_costs_only_itself(profile):
    reported, cases = profile({})
    assert not reported
    assert [case.counters for case in cases.values()] == [expected(m) for m in cases]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("crash", "illegal memory"), ("crash ncu", "illegal memory"), ("unseen", "no counters")],
)
def test_a_failure_costs_one_case_and_only_that_is_retried(profile, fault, reason):
    [reported], cases = profile({6: fault})
    assert reason in reported
    assert reason in cases[6].failures["counters"]
    assert [c.counters for c in cases.values()] == [None if m == 6 else expected(m) for m in cases]

    reported, cases = profile({5: "crash", 7: "crash"})
    assert (reported, cases[6].counters, cases[6].failures) == ([], expected(6), {})


def test_failures_in_a_row_stop_a_run_but_do_not_block_the_next(profile):
    faults = dict.fromkeys((1, 2, 3), "crash")
    reported, cases = profile(faults)
    assert "3 failures in a row" in reported[-1]
    assert cases[4].counters is None
    assert profile(faults)[1][40].counters == expected(40)


def test_ncus_refusal_is_passed_on(profile):
    [reported], _ = profile({"permission": "denied"})
    assert "ERR_NVGPUCTRPERM" in reported


def test_a_missing_ncu_is_named(profile, tmp_path):
    (tmp_path / "ncu").unlink()
    assert "install Nsight Compute" in profile({})[0][0]


def test_the_real_process_says_why_it_cannot_start(profile, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    [reported], _ = profile({}, "energy")
    assert "unset TRITON_INTERPRET" in reported


def test_a_new_file_has_varied_legal_cases_and_belongs_to_its_gpu(tmp_path):
    path = tmp_path / "new" / "counters.json"
    cases = open_recording(path, H100, {}).cases
    backend = find_backend("triton")
    assert not any(backend.rejections(case.problem, H100, [case.config]) for case in cases)
    for held_out in (True, False):
        half = [case for case in cases if is_held_out(case.problem) == held_out]
        assert len(half) >= 36
        assert {case.config.kernel for case in half} >= {"tiled", "tma", "persistent"}
        assert {case.problem.precision for case in half} == {"TST", "QQTST", "BII", "SFS", "SSS"}
        assert len({case.config.swizzle for case in half}) >= 4
        assert sum(case.config.split_k > 1 for case in half) >= 4
    with pytest.raises(InputError, match="record to a new file"):
        open_recording(path, find_gpu("h200"), {})
