import pytest

import gemmwise
from gemmwise import Conditions, Problem, Timing, TimingBatch
from gemmwise.types.workloads import MAX_PROBLEMS, MAX_SPAN

SMALL = {"m": 16, "n": 4096, "k": 4096}


def test_a_workload_is_its_problems_rankings_and_their_sums(client):
    items = [(SMALL, 32), Problem(512, 512, 512), {"problem": [64, 64, 64], "repeat": 2}, SMALL]
    workload = client.rank_workload(items, "h100", count=2, method="events")
    assert workload == gemmwise.rank_workload(items, "h100", count=2, method="events")
    problems, repeats = (SMALL, (512,) * 3, (64,) * 3, SMALL), [32, 1, 2, 1]
    rankings = [client.rank(problem, "h100", count=2, method="events") for problem in problems]
    assert [(e.ranking, e.repeat) for e in workload.entries] == [
        *zip(rankings, repeats, strict=True)
    ]
    ours = [n * r.configs[0].runtime_s for n, r in zip(repeats, rankings, strict=True)]
    vendor = [n * r.vendor.runtime_s for n, r in zip(repeats, rankings, strict=True)]
    totals = workload.totals
    assert (totals.runtime_s, totals.vendor_runtime_s, totals.mixed_runtime_s) == pytest.approx(
        (sum(ours), sum(vendor), sum(map(min, ours, vendor)))
    )
    assert totals.flops == 2 * (33 * 16 * 4096**2 + 512**3 + 2 * 64**3)


@pytest.mark.parametrize(
    ("path", "fields", "status", "field"),
    [
        ("workloads", {"problems": []}, 422, "problems"),
        ("workloads", {"problems": [SMALL] * (MAX_PROBLEMS + 1)}, 413, "problems"),
        ("workloads", {"problems": [SMALL, SMALL | {"k": 0}]}, 422, "problems[1].k"),
        ("workloads", {"problems": [SMALL, SMALL | {"repeat": 0}]}, 422, "problems[1].repeat"),
        ("workloads", {"problems": [SMALL | {"precision": "fp8"}]}, 422, "problems[0].precision"),
        ("workloads", {"problems": [SMALL, SMALL, [2**30] * 3]}, 422, "problems[2]"),
        ("workloads", {"problems": [SMALL], "count": 33}, 422, "count"),
        ("ranges", {"problem": SMALL}, 422, "m_max"),
        ("ranges", {"problem": SMALL, "m_min": 9, "m_max": 8}, 422, "m_max"),
        ("ranges", {"problem": SMALL, "m_max": MAX_SPAN + 1}, 413, "m_max"),
        ("ranges", {"problem": SMALL, "m_max": 8, "m_values": [1]}, 422, "m_values"),
        ("ranges", {"problem": SMALL, "m_values": [1, 0]}, 422, "m_values[1]"),
        ("ranges", {"problem": SMALL, "m_max": 8, "max_loss": -1}, 422, "max_loss"),
        ("ranges", {"problem": {"n": 8}, "m_max": 8}, 422, "problem.k"),
        ("ranges", {"problem": SMALL | {"layout": "NT", "lda": 4}, "m_max": 8}, 422, "problem.lda"),
        ("ranges", {"problem": SMALL, "m_values": [1, 2**30]}, 422, "problem"),
    ],
)
def test_an_error_names_its_place(empty_http, path, fields, status, field):
    response = empty_http.post(f"/v1/{path}", json={"gpu": "a100"} | fields)
    assert (response.status_code, response.json()["field"]) == (status, field)


def test_a_range_is_the_same_over_http_even_if_lda_equals_its_largest_m(client):
    question = {"n": 1024, "k": 1024, "layout": "NT", "lda": 24}, "h100"
    for sizes in ({"m_max": 24}, {"m_values": [24, 1, 7, 1]}):
        assert client.cover_range(*question, **sizes) == gemmwise.cover_range(*question, **sizes)


def test_timings_bend_a_range_and_a_workload_unless_they_are_pinned(client):
    question = {"problem": SMALL, "gpu": "h100", "m_max": 40}
    before, summed = client.cover_range(**question), client.rank_workload([SMALL], "h100")
    problem, broken = Problem(**SMALL), Problem(**SMALL | {"m": 30})
    best, *_, outsider = client.rank(problem, "h100", count=30).configs
    timings = (
        Timing(problem, outsider.config, 0.85 * best.runtime_s),
        Timing(broken, before.config_for(30), failure="hung"),
    )
    client.commit(TimingBatch(Conditions("h100"), timings))

    after = client.cover_range(**question)
    assert [m for m in range(1, 41) if after.config_for(m) == outsider.config] == [16]
    assert after.config_for(30) != before.config_for(30)
    assert client.rank_workload([SMALL], "h100").totals.runtime_s == 0.85 * best.runtime_s
    assert client.cover_range(**question, revision=before.revision) == before
    assert client.rank_workload([SMALL], "h100", revision=before.revision) == summed
