"""The parts that need no GPU."""

import pytest

from gemmwise import Problem, find_gpu
from gemmwise.backends import find_backend
from tests.benchmarks.nvfuser import duel, sweep
from tests.benchmarks.nvfuser.duel import Outcome

H100 = find_gpu("h100")


def test_a_sweep_has_every_layout_and_only_legal_configs():
    problems = [Problem(m, 1024, 2048) for m in range(4, 128, 4)]
    work = dict(sweep.plan(problems, H100, 8, vary_layouts=True))
    assert [problem.m for problem in work] == [problem.m for problem in problems]
    assert {problem.layout[:2] for problem in work} == {"TN", "TT", "NN", "NT"}
    for problem, configs in work.items():
        assert len(set(find_backend("nvfuser").legal(problem, H100, configs))) == 8


@pytest.mark.parametrize(
    ("last", "is_met"),
    [
        ([Outcome(0, "own", 1.02, 1.0)], True),
        ([Outcome(0, "ours", 1.04, 1.0)], False),
        ([Outcome(1, "ours", 0.9, 1.0)], False),
        ([], False),
    ],
)
def test_the_verdict(last, is_met):
    plugged = [Outcome(0, "ours", 0.9, 1.0)] * 39 + last
    assert duel.verdict([(Outcome(0, "own", 1.0, 1.0), ours) for ours in plugged])[0] == is_met
