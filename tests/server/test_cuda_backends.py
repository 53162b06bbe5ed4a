"""The backends of CUDA C++ kernels through a real server."""

import pytest

import gemmwise
from gemmwise import Conditions, InputError, Problem, Timing, TimingBatch

PROBLEM = Problem(4096, 4096, 4096)
CONDITIONS = Conditions("h100", backend="generic")


def invented(problem, config):
    """A GPU that is slower than the model expects, and on which clusters do harm."""
    expected_s = gemmwise.estimate(problem, "h100", config, backend="generic").metrics.runtime_s
    return Timing(
        problem, config, expected_s * (2 if config.cluster_m * config.cluster_n > 1 else 1.3)
    )


def test_timings_are_checked_override_estimates_and_teach_the_model(client):
    def best(gpu="h100"):
        return client.rank(PROBLEM, gpu, backend="generic").configs[0]

    first = best()
    assert (first.basis, first.config.cluster_m) == ("analytic", 2)
    with pytest.raises(InputError, match="implausible"):
        client.commit(TimingBatch(CONDITIONS, (Timing(PROBLEM, first.config, 1e-6),)))
    with pytest.raises(InputError, match="kernel must be one of"):
        triton = client.rank(PROBLEM, "h100").configs[0]
        client.commit(TimingBatch(CONDITIONS, (Timing(PROBLEM, triton.config, triton.runtime_s),)))

    entries = client.discovery_set("h100", backend="generic", count=120)
    client.commit(TimingBatch(CONDITIONS, tuple(invented(e.problem, e.config) for e in entries)))
    assert client.calibrate("h100", backend="generic").promoted
    learned = best()
    assert (learned.basis, learned.config.cluster_m, learned.config.cluster_n) == (
        "calibrated",
        1,
        1,
    )
    assert learned.runtime_s == pytest.approx(invented(PROBLEM, learned.config).runtime_s, rel=0.2)
    assert client.accuracy("h100", backend="generic").held_out

    client.commit(TimingBatch(CONDITIONS, (Timing(PROBLEM, first.config, first.runtime_s * 0.9),)))
    assert (best().config, best().basis) == (first.config, "measured")


def test_a_custom_backend_learns_knobs_beside_a_geometry(client):
    client.put_backend("mine", base="cutlass3")
    best = client.rank(PROBLEM, "h100", backend="mine").configs[0]
    config = gemmwise.Config.from_dict(best.config.to_dict() | {"knobs": {"unroll": 2}})
    ranking = client.rank(PROBLEM, "h100", backend="mine", candidates=[config])
    assert (ranking.configs[0].config, ranking.configs[0].runtime_s) == (config, best.runtime_s)


def test_a_job_is_refused_until_a_worker_asks_for_that_backend(client, http):
    with pytest.raises(InputError, match="cannot run generic kernels"):
        client.validate([PROBLEM], "h100", backend="generic")
    claim = {"worker": "own", "gpu": "h100", "backend": "generic"}
    assert http.post("/v1/leases", json=claim).status_code == 204
    assert client.validate([PROBLEM], "h100", backend="generic", count=3).workers == 1
    assert len(http.post("/v1/leases", json=claim).json()["entries"]) == 3


@pytest.mark.parametrize(("backend", "allowed"), [("nvfuser", 1), ("cutlass3", 0)])
def test_only_nvfusers_workers_may_add_its_own_choice(backend, allowed, client, http):
    job = client.validate([PROBLEM], "h100", backend=backend, count=1)
    claim = {"worker": "own", "gpu": "h100", "backend": backend}
    path = f"/v1/leases/{http.post('/v1/leases', json=claim).json()['lease']}/result"
    timings = [
        {"problem": PROBLEM.to_dict(), "config": each.config.to_dict(), "runtime_s": each.runtime_s}
        for each in client.rank(PROBLEM, "h100", backend=backend, count=allowed + 2).configs
    ]
    assert "not in this lease" in http.post(path, json={"timings": timings}).text
    assert http.post(path, json={"timings": timings[:-1]}).json()["accepted"] == allowed + 1
    assert client.job(job.id).state == "done"


@pytest.mark.parametrize("backend", ["hopper", "cutlass", "cutlass3", "nvfuser", "generic"])
def test_workloads_ranges_and_sweeps_agree_with_a_ranking(backend):
    problem, asked = Problem(512, 4096, 4096), {"gpu": "h100", "backend": backend}
    best = gemmwise.rank(problem, **asked).configs[0]
    assert gemmwise.rank_workload([problem], **asked).totals.runtime_s == best.runtime_s
    sweep = gemmwise.sweep(problem, axes={"m": [512, 600]}, **asked)
    assert sweep.configs[sweep.points[0].config] == best.config
    cover = gemmwise.cover_range({"n": 4096, "k": 4096}, m_values=[1, 130, 384, 512], **asked)
    for each in cover.configs:
        problem = Problem(each.intervals[0].m_max, 4096, 4096)
        taken_s = gemmwise.estimate(problem, config=each.config, **asked).metrics.runtime_s
        least_s = gemmwise.rank(problem, **asked).configs[0].runtime_s
        assert taken_s <= least_s * (1 + cover.worst_loss + 1e-9)


def test_hoppers_name_is_free_only_until_the_built_in_one_has_timings(client):
    client.put_backend("hopper", base="triton")
    assert client.rank(PROBLEM, "h100", backend="hopper").configs[0].config.cluster_m is None
    client.delete_backend("hopper")
    best = client.rank(PROBLEM, "h100", backend="hopper").configs[0]
    timing = Timing(PROBLEM, best.config, best.runtime_s)
    client.commit(TimingBatch(Conditions("h100", backend="hopper"), (timing,)))
    with pytest.raises(gemmwise.ConflictError, match="the built-in hopper has timings"):
        client.put_backend("hopper", base="triton")
