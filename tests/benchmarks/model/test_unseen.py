"""Scoring what ships on shapes that no fit saw."""

import pytest

import gemmwise
from gemmwise import Conditions, InputError, Problem, Timing, TimingBatch
from gemmwise.formats.timings_file import write_timings
from tests.benchmarks.model.unseen import score_unseen


def recorded(path, problem):
    """The model's second pick is the faster by a fifth."""
    first, second = (entry.config for entry in gemmwise.rank(problem, "h100", count=2).configs)
    timings = Timing(problem, first, 1e-4), Timing(problem, second, 8e-5)
    write_timings(path, TimingBatch(Conditions("H100_SXM"), timings))
    return path


def test_the_first_pick_is_scored_with_no_timing_laid_over_it(tmp_path):
    (report,) = score_unseen([recorded(tmp_path / "new.jsonl", Problem(4099, 4112, 2064))])
    assert [each.figures.top1 for each in report.classes] == [pytest.approx(0.8)]


def test_a_shape_that_was_fitted_is_refused_in_any_precision(tmp_path):
    path = recorded(tmp_path / "old.jsonl", Problem(1, 576, 7168, precision="fp64"))
    with pytest.raises(InputError, match="has seen the shape of 1x576x7168"):
        list(score_unseen([path]))
