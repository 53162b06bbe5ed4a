import dataclasses

import pytest

from gemmwise import Problem, Timing
from gemmwise.model import Calibration
from gemmwise.model.calibration.scorecard import MAIN_CLASS, problem_class
from tests.benchmarks.model import nvmmh
from tests.benchmarks.model.holdout import is_held_out
from tests.benchmarks.model.rivals import rival_configs, sweep_configs
from tests.benchmarks.model.scoring import by_class, score_shapes

PROBLEM = Problem(2048, 2048, 2048)


@pytest.fixture
def sweep(invented):
    return invented([PROBLEM])


def score(sweep, timings):
    changed = dataclasses.replace(sweep.batches[0], timings=tuple(timings))
    bare = Calibration.unfitted(sweep.gpu, sweep.backend)
    (only,) = by_class(score_shapes(dataclasses.replace(sweep, batches=(changed,)), bare))
    return only


def test_efficiency_is_against_the_best_timing(sweep):
    timings = list(sweep.batches[0].timings)
    timings[4] = dataclasses.replace(timings[4], runtime_s=0.8 * timings[0].runtime_s)
    result = score(sweep, timings)
    figures = result.figures
    assert (figures.top1, figures.best_of_3, figures.best_of_8) == pytest.approx((0.8, 0.8, 1))
    assert (result.name, figures.configs, result.untimed_picks) == (MAIN_CLASS, len(timings), 0)


def test_an_untimed_pick_is_counted(sweep):
    result = score(sweep, sweep.batches[0].timings[1:])
    assert (result.name, result.untimed_picks) == (MAIN_CLASS, 1)


def test_a_sample_is_ranked_among_itself_and_marked(sweep):
    result = score(sweep, sweep.batches[0].timings[1:5])
    assert (result.name, result.untimed_picks) == (f"{MAIN_CLASS}*", 0)
    assert result.figures.peer_top1 is result.figures.default_list is None


def test_rivals_get_the_best_kernel_that_runs_their_picks(sweep):
    first_pick, *_ = nvmmh.picks(PROBLEM, sweep.gpu, sweep.backend, 3)
    assert {config.kernel for config in first_pick} == set(sweep.backend.kernels)
    best = sweep.batches[0].timings[0]
    times = dict.fromkeys(rival_configs(PROBLEM, sweep.gpu, sweep.backend), 4 * best.runtime_s)
    times |= {
        first_pick[-1]: 2 * best.runtime_s,
        dataclasses.replace(best.config, swizzle=3): best.runtime_s,
    }
    figures = score(sweep, [Timing(PROBLEM, *pair) for pair in times.items()]).figures
    assert (figures.peer_top1, figures.default_list) == pytest.approx((0.5, 0.25))


def test_a_sweep_times_everything_only_where_it_is_scored(sweep):
    subject = sweep.gpu, sweep.backend
    for problem in (Problem(m, 2048, 2048) for m in range(1000, 1010)):
        configs = set(sweep_configs(problem, *subject, 40, None))
        everything = {*sweep.backend.propose(problem, sweep.gpu), *rival_configs(problem, *subject)}
        assert configs == everything if is_held_out(problem) else len(configs) == 40


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"m": 7}, MAIN_CLASS),
        ({"k": 63}, "bf16 unaligned inputs"),
        ({"n": 63}, "bf16 unaligned output"),
        ({"layout": "TT"}, "bf16 TT"),
        ({"layout": "TT_COL"}, "bf16 column-major output"),
        ({"bias": True}, "bf16 epilogue"),
        ({"precision": "TBTST"}, "int8 weights"),
        ({"batch": 2}, "bmm"),
        ({"groups": (60, 4), "group_axis": "m"}, "grouped mm"),
    ],
)
def test_classes(fields, name):
    assert problem_class(Problem(**{"m": 64, "n": 64, "k": 64} | fields)) == name
