"""The queue's promises, straight on both databases."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from gemmwise import (
    Conditions,
    Config,
    ConflictError,
    OverloadedError,
    Problem,
    Timing,
    TimingBatch,
)
from gemmwise.store import Store, Target, jobs, leases
from gemmwise.types.jobs import SkippedProblem

pytestmark = pytest.mark.both_databases

TARGET = Target("H100_SXM", "triton", "1")
CONDITIONS = Conditions("H100_SXM", kernel_version="1")
CONFIGS = [Config("tma", 64, 64, 64, 3, 4, swizzle=swizzle) for swizzle in range(1, 301)]
EXPIRED = -1


@pytest.fixture
def store(database):
    with closing(Store(database)) as opened:
        opened.workers.greet("w", CONDITIONS, "test")
        yield opened


def submit(store, sizes, configs=CONFIGS[:2], kind="validate", source="test", target=TARGET):
    return store.jobs.add(kind, target, {Problem(m, 8, 8): configs for m in sizes}, source)


def claim(store, seconds=60):
    return store.leases.claim(TARGET, "w", "test", seconds)


def finish(store, lease, digest=b"1", entries=None, skipped=()):
    entries = lease.entries if entries is None else entries
    batch = TimingBatch(CONDITIONS, tuple(Timing(e.problem, e.config, 1e-5) for e in entries))
    store.leases.finish(lease.lease, store.leases.find(lease.lease), batch, skipped, digest, "test")


def stored(store):
    return Counter((t.problem, t.config) for t in store.timings.page({}, 10_000, 0).timings)


def test_a_job_moves_from_queued_to_done_with_its_batches(store):
    job = submit(store, range(1, 41))
    assert (job.state, job.total, job.workers) == ("queued", 80, 1)
    assert store.leases.claim(TARGET._replace(gpu="L4"), "w", "test", 60) is None
    first = claim(store)
    assert (len(first.entries), store.jobs.get(job.id).state) == (64, "running")
    assert [(each.queued, each.leased) for each in store.jobs.depths()] == [(16, 64)]
    finish(store, first)
    assert (store.jobs.get(job.id).state, store.jobs.get(job.id).timed) == ("running", 64)
    finish(store, claim(store))
    assert (store.jobs.get(job.id).state, claim(store), store.jobs.depths()) == ("done", None, ())
    assert store.timings.page({"job": job.id, "worker": "w"}, 0, 0).total == 80


def test_a_problem_is_never_split_between_leases(store):
    submit(store, [1, 2], CONFIGS)
    assert [len(claim(store).entries) for _ in range(2)] == [300, 300]


def test_equal_work_is_queued_once_even_while_it_is_leased(store):
    first = submit(store, [1])
    assert submit(store, [1], CONFIGS[1::-1]).id == first.id
    held = claim(store)
    others, wider = submit(store, [1], source="other"), submit(store, [1], CONFIGS[:3])
    rest = claim(store)
    assert [entry.config for entry in rest.entries] == [CONFIGS[2]]
    finish(store, held)
    states = [store.jobs.get(job.id).state for job in (first, others, wider)]
    assert states == ["done", "done", "running"]
    assert submit(store, [1]).id != first.id


def test_a_quick_validation_goes_first_and_hurries_what_it_shares(store):
    submit(store, [1], kind="explore")
    submit(store, [2], kind="discover")
    submit(store, [3], kind="discover")
    submit(store, [4], CONFIGS)
    submit(store, [3])
    assert [claim(store).entries[0].problem.m for _ in range(4)] == [3, 4, 2, 1]


def test_cancelling_spares_what_another_job_waits_for(store):
    wide, narrow = submit(store, [1, 2]), submit(store, [2])
    assert store.jobs.cancel(wide.id).state == "cancelled"
    lease = claim(store)
    assert {entry.problem.m for entry in lease.entries} == {2}
    store.jobs.cancel(narrow.id)
    for late in (lambda: store.leases.renew(lease.lease, 60), lambda: finish(store, lease)):
        with pytest.raises(ConflictError, match="cancelled"):
            late()
    assert not stored(store) and not store.jobs.depths()


def test_a_replay_stores_nothing_and_another_result_is_refused(store):
    job = submit(store, [1])
    lease = claim(store)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: finish(store, lease), range(4)))
    with pytest.raises(ConflictError, match="different result"):
        finish(store, lease, b"2")
    assert set(stored(store).values()) == {1}
    assert (store.jobs.cancel(job.id).state, store.jobs.get(job.id).timed) == ("done", 2)


def test_a_late_result_counts_only_until_someone_else_has_the_work(store):
    submit(store, [1]), submit(store, [2])
    kept, lost = claim(store, EXPIRED), claim(store, EXPIRED)
    store.leases.expire()
    finish(store, kept)
    successor = claim(store)
    with pytest.raises(ConflictError, match="another worker"):
        finish(store, lost)
    finish(store, successor)
    assert list(stored(store).values()) == [1] * 4


def test_a_heartbeat_keeps_a_lease_or_revives_it(store):
    submit(store, [1])
    lease = claim(store, EXPIRED)
    store.leases.expire()
    store.leases.renew(lease.lease, 60)
    store.leases.expire()
    assert claim(store) is None


def test_lost_leases_and_crashes_are_counted_apart_and_blame_no_config(store):
    job = submit(store, [1])
    for _ in range(2 * leases.MAX_LOST_LEASES):
        store.leases.release(claim(store).lease, None, crashed=False)
    for _ in range(leases.MAX_CRASHES - 1):
        store.leases.release(claim(store).lease, "the child died", crashed=True)
    for _ in range(leases.MAX_LOST_LEASES):
        claim(store, EXPIRED)
        store.leases.expire()
    ended = store.jobs.get(job.id)
    assert (ended.state, ended.skipped, ended.failed) == ("failed", 2, 0)
    assert "8 lost leases" in ended.reason and not stored(store) and claim(store) is None
    [worker] = store.workers.all()
    assert (worker.state, worker.lost_leases, worker.crashes) == ("idle", 8, 2)
    kinds = Counter(each.kind for each in store.workers.latest_incidents(100))
    assert kinds == {"lost": 8, "crashed": 2}


def test_skipped_entries_keep_their_reason_and_fail_a_job_that_has_no_others(store):
    partly, wholly = submit(store, [1, 2]), submit(store, [2])
    lease = claim(store)
    skipped = [SkippedProblem(lease.entries[-1].problem, "out of memory")]
    finish(store, lease, entries=lease.entries[:2], skipped=skipped)
    partly, wholly = store.jobs.get(partly.id), store.jobs.get(wholly.id)
    assert (partly.state, partly.timed, partly.skipped, wholly.state) == ("done", 2, 2, "failed")
    assert "out of memory" in wholly.reason


def test_a_full_queue_refuses_new_work_until_old_jobs_end(store, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_OPEN_ENTRIES", 3)
    monkeypatch.setattr(jobs, "MAX_OPEN_JOBS", 2)
    first = submit(store, [1])
    with pytest.raises(OverloadedError, match="holds 2 of at most 3"):
        submit(store, [2])
    submit(store, [1], source="other")
    with pytest.raises(OverloadedError, match="2 jobs are unfinished"):
        submit(store, [1], source="third")
    store.jobs.give_up_on_old()
    assert store.jobs.get(first.id).state == "queued"
    monkeypatch.setattr("gemmwise.store.jobs.MAX_AGE", timedelta(0))
    store.jobs.give_up_on_old()
    assert store.jobs.get(first.id).state == "failed"
    page = store.jobs.page(None, 2, 0)
    assert (page.total, submit(store, [2]).state) == (2, "queued")


def test_racing_workers_never_share_a_task(store):
    for m in range(1, 41):
        submit(store, [m])
    with ThreadPoolExecutor(8) as pool:
        claimed = pool.map(lambda _: list(iter(lambda: claim(store), None)), range(8))
    sizes = [lease.entries[0].problem.m for own in claimed for lease in own]
    assert sorted(sizes) == list(range(1, 41))


def test_whatever_threads_do_each_job_ends_with_its_entries_stored(store, monkeypatch):
    # Or, in some interleavings, one unlucky task would rightly be given up.
    monkeypatch.setattr(leases, "MAX_LOST_LEASES", 1000)

    def act(thread):
        draws, submitted, acknowledged = random.Random(thread), [], Counter()
        for _ in range(25):
            sizes, configs = draws.sample(range(1, 6), 2), draws.sample(CONFIGS[:6], 2)
            submitted.append((submit(store, sizes, configs, source=f"{thread}").id, sizes, configs))
            if draws.random() < 0.2:
                store.jobs.cancel(draws.choice(submitted)[0])
            lease = claim(store, draws.choice((EXPIRED, 60)))
            store.leases.expire()
            with suppress(ConflictError):
                if lease and draws.random() < 0.3:
                    store.leases.release(lease.lease, None, crashed=False)
                elif lease:
                    finish(store, lease)
                    acknowledged.update((e.problem, e.config) for e in lease.entries)
        return submitted, acknowledged

    with ThreadPoolExecutor(4) as pool:
        submitted, counts = zip(*pool.map(act, range(4)), strict=True)
    acknowledged = sum(counts, Counter())
    while lease := claim(store):
        finish(store, lease)
        acknowledged.update((entry.problem, entry.config) for entry in lease.entries)
    assert stored(store) == acknowledged and not store.jobs.depths()
    for job_id, sizes, configs in (each for own in submitted for each in own):
        if (job := store.jobs.get(job_id)).state != "cancelled":
            timings = store.timings.page({"job": job_id}, 1000, 0).timings
            wanted = {(m, config) for m in sizes for config in configs}
            assert (job.state, job.timed) == ("done", 4)
            assert wanted == {(timing.problem.m, timing.config) for timing in timings}
