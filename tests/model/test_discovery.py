import dataclasses
import math
import statistics

import pytest

from gemmwise.hardware.gpus import find_gpu
from gemmwise.model import discovery_set, rank
from gemmwise.model.answers import discovery
from gemmwise.types.config import Config
from gemmwise.types.errors import InputError
from gemmwise.types.problem import Problem


@pytest.mark.parametrize(
    ("name", "precision", "layout", "count"),
    [("h100", "TST", "TN", 1), ("l4", "QQTST", "TN", 137), ("a30", "DDD", "NT_COL", 601)],
)
def test_a_set_has_exactly_count_distinct_legal_entries(
    triton, bare, name, precision, layout, count
):
    gpu = find_gpu(name)
    entries = discovery_set(gpu, triton, bare, precision=precision, layout=layout, count=count)
    assert len(entries) == len(set(entries)) == count
    for entry in entries:
        assert entry.problem.precision == precision and entry.problem.layout.startswith(layout)
        triton.check_problem(entry.problem, gpu)
        assert not triton.rejections(entry.problem, gpu, [entry.config])


def test_a_set_is_repeatable_and_avoids_known_problems(h100, triton, fitted):
    entries = discovery_set(h100, triton, fitted, count=100)
    assert entries == discovery_set(h100, triton, fitted, count=100)
    known = {entry.problem for entry in entries}
    more = discovery_set(h100, triton, fitted, count=100, known=known)
    assert known.isdisjoint(entry.problem for entry in more)


def test_a_set_covers_sizes_kernels_and_favourites(h100, triton, fitted):
    entries = discovery_set(h100, triton, fitted, count=300)
    heights = [entry.problem.m for entry in entries]
    assert min(heights) <= 4 and max(heights) >= 4096
    assert {entry.config.kernel for entry in entries} == set(triton.kernels)
    for problem in {entry.problem for entry in entries[:50]}:
        favourite = rank(problem, h100, triton, fitted).configs[0]
        chosen = [entry.config for entry in entries if entry.problem == problem]
        best = rank(problem, h100, triton, fitted, candidates=chosen).configs[0]
        assert best.runtime_s == favourite.runtime_s


@pytest.mark.parametrize("bad", [{"count": 0}, {"precision": "fp8"}, {"layout": "XY"}])
def test_bad_input_is_named(triton, bare, bad):
    with pytest.raises(InputError) as caught:
        discovery_set(find_gpu("a100"), triton, bare, **{"count": 10} | bad)
    assert caught.value.field in bad


def test_a_set_turns_to_the_sizes_that_are_not_stored(h100, triton, bare):
    def mean_log_m(known):
        entries = discovery_set(h100, triton, bare, count=30, known=known)
        return statistics.fmean(math.log2(entry.problem.m) for entry in entries)

    sides = [2**power + 16 for power in range(6, 16)]
    thin = [Problem(m, n, k) for m in (3, 40, 100) for n in sides for k in sides]
    assert mean_log_m(thin) > mean_log_m([]) + 2


def test_the_search_gives_up_when_no_shape_has_a_config(h100, triton, bare, monkeypatch):
    too_deep = Config("tiled", 256, 256, 128, 8, 8, knobs={"unroll": 2})
    calibration = dataclasses.replace(bare, observed_keys=(too_deep.key,))
    tried, proposals = [], discovery.proposals
    monkeypatch.setattr(discovery, "proposals", lambda *a: tried.append(a[0]) or proposals(*a))
    with pytest.raises(InputError, match=r"backend: .*no config .* any of 200 shapes"):
        discovery_set(h100, triton, calibration, count=10)
    assert len(tried) == 200


def test_nothing_is_offered_that_no_kernel_runs(triton, bare):
    with pytest.raises(InputError, match="only estimates"):
        discovery_set(find_gpu("b200"), triton, bare, precision="fp4", count=10)
