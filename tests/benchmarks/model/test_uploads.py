"""A short run of `bench uploads`, on a quick fit to recorded timings."""

import dataclasses
import io
import statistics

import pytest
from rich.console import Console

from gemmwise.model import Calibration
from tests.benchmarks import SWEEPS
from tests.benchmarks.model import uploads
from tests.benchmarks.model.holdout import fit_without_held_out
from tests.benchmarks.model.scratch_fit import FULL_RECIPE
from tests.benchmarks.model.sweep_files import read_sweeps

SWEEP = SWEEPS / "h100-bf16.jsonl.gz"


@pytest.fixture(scope="module")
def sweep():
    return read_sweeps([SWEEP])[0]


@pytest.fixture(scope="module")
def replay(sweep):
    recipe = dataclasses.replace(FULL_RECIPE, hidden=(48, 32), max_steps=8000)
    return uploads.Replay(sweep, fit_without_held_out([sweep], recipe)[0])


def test_no_small_upload_moves_other_answers(replay):
    rows = list(replay.rows((2, 5, 20), small_draws=2, large_draws=0))
    outcomes = [each for row in rows for each in row.outcomes]
    assert any(each.promoted for each in outcomes) and any(each.is_suspect for each in outcomes)
    assert max(each.moved for each in outcomes) <= 0.03
    assert min(change for row in rows for change in row.top1_changes) >= -0.005
    console = Console(file=io.StringIO(), width=170)
    console.print(uploads.render("calibrated", rows))
    assert all(name in console.file.getvalue() for name in uploads.FAULTS)


def test_no_clean_upload_does_harm(replay):
    for row in replay.rows((20, 100), 2, 1, [uploads.CLEAN]):
        assert min(row.top1_changes) >= -0.005 and max(row.error_changes) <= 0.003
        assert min(each.after.range_coverage for each in row.outcomes) >= 0.85
        assert not any(each.is_suspect for each in row.outcomes)


def test_a_slower_gpu_is_learned_from_one_discovery_set(replay):
    outcome = replay.slower_gpu(1.2, 2000)
    assert outcome.before.bias < -0.15 and abs(outcome.after.bias) < 0.02
    assert outcome.after.top1 >= outcome.before.top1 - 0.005


def test_an_unmeasured_gpu_gains_from_clean_uploads(sweep):
    replay = uploads.Replay(sweep, Calibration.unfitted(sweep.gpu, sweep.backend))
    for row in replay.rows((100,), 0, 1, [uploads.CLEAN]):
        assert min(row.top1_changes) > 0.02 and max(row.error_changes) < -0.01
        assert statistics.fmean(each.after.range_coverage for each in row.outcomes) >= 0.85
