import pytest

from gemmwise.errors import InputError
from gemmwise.gpus import find_gpu
from gemmwise.model import discovery_set, rank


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
