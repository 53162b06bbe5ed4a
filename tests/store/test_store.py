import asyncio
import dataclasses
import math
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from gemmwise import Conditions, Config, ConflictError, Problem, RefitReport, Timing, TimingBatch
from gemmwise.engine.stored import StoreEngine
from gemmwise.requests.ranking import RankRequest
from gemmwise.store import Horizon, Store, StoredCalibration, Target, samples

pytestmark = pytest.mark.both_databases

TARGET = Target("H100_SXM", "triton", "1")
CONDITIONS = Conditions("H100_SXM", kernel_version="1")
PROBLEM = Problem(64, 64, 64)
TIMING = Timing(PROBLEM, Config("tma", 64, 64, 64, 3, 4), 1e-5)


def of_problem(store, *horizon):
    runs = store.timings.of_problem(PROBLEM, TARGET, "profiler", "cold", *horizon)
    return [run.timing for run in runs]


@pytest.fixture
def store(database):
    with closing(Store(database)) as opened:
        yield opened


def batch(*timings, **conditions):
    return TimingBatch(dataclasses.replace(CONDITIONS, **conditions), timings)


def test_a_problem_sees_only_its_own_series_in_commit_order(store):
    own = [TIMING, Timing(PROBLEM, None, 3e-5), Timing(PROBLEM, TIMING.config, failure="hung")]
    store.timings.add(batch(own[0], Timing(Problem(1, 1, 1), None, 1.0)), "test")
    for other in ({"gpu": "L4"}, {"method": "events"}, {"cache": "warm"}, {"kernel_version": "2"}):
        store.timings.add(batch(TIMING, **other), "test")
    store.timings.add(batch(*own[1:]), "test")
    assert of_problem(store) == own
    assert of_problem(store, Horizon(1, 0)) == own[:1]
    batches, (last_id, _) = store.samples.for_fit(TARGET)
    assert [each.conditions.method for each in batches] == ["profiler", "events", *["profiler"] * 2]
    assert last_id == store.timings.page({}, 100, 0).timings[-1].id


@pytest.mark.sqlite
def test_asking_is_one_read_that_scans_nothing(database):
    statements = []

    def trace(connection, _):
        connection.set_trace_callback(statements.append)

    sa.event.listen(sa.Pool, "connect", trace)
    try:
        with StoreEngine(database) as engine, engine.store.database.reading() as connection:
            statements.clear()
            assert asyncio.run(engine.rank_if_quick(RankRequest(PROBLEM, "h100")))
            [sql] = statements
            plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}").all()
    finally:
        sa.event.remove(sa.Pool, "connect", trace)
    assert not [step for *_, step in plan if "SCAN" in step or "TEMP" in step]
    assert any("series_id=? AND problem_id=?" in step for *_, step in plan)


def test_a_key_of_kilobytes_is_stored(store):
    grouped = Problem(1024 * 10_000, 8, 8, groups=[10_000] * 1024, group_axis="m")
    store.timings.add(batch(Timing(grouped, None, 1.0)), "test")
    assert store.samples.problems(TARGET, "TST", "TN_ROW_MAJOR") == {grouped}


def test_racing_writers_lose_nothing_and_replay_nothing(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: store.timings.add(batch(TIMING), "test", f"{i % 10}"), range(40)))
    assert store.timings.page({}, 0, 0).total == 10


def test_a_key_replays_only_the_very_same_batch(store):
    vendor, failed = Timing(PROBLEM, None, 1e-5), Timing(PROBLEM, None, failure="hung")
    store.timings.add(batch(TIMING, vendor, failed), "test", "key")
    assert store.timings.is_replay(batch(TIMING, vendor, failed), "test", "key")
    for other in (
        batch(vendor, TIMING, failed),
        batch(TIMING, failed, vendor),
        batch(TIMING, vendor),
        batch(TIMING, vendor, failed, cache="warm"),
        batch(TIMING, vendor, Timing(PROBLEM, None, failure="crashed")),
        batch(TIMING, Timing(PROBLEM, None, math.nextafter(1e-5, 1)), failed),
        batch(TIMING, Timing(Problem(64, 64, 8), None, 1e-5), failed),
    ):
        with pytest.raises(ConflictError):
            store.timings.is_replay(other, "test", "key")


def test_a_large_commit_is_stored_exactly_and_in_order(store, monkeypatch):
    monkeypatch.setattr("gemmwise.store.timings._ROWS_PER_INSERT", 250)
    rng = random.Random(0)
    configs = [dataclasses.replace(TIMING.config, swizzle=value) for value in range(1, 601)]
    timings = [Timing(PROBLEM, config, 10 ** rng.uniform(-9, 6)) for config in configs]
    timings += [Timing(PROBLEM, None, failure=text) for text in ("NULL", '{"a\\", b}', " é\n")]
    rng.shuffle(timings)
    store.timings.add(batch(*timings), "test")
    assert of_problem(store) == timings


def test_only_missing_timings_are_added_and_repeats_count(store):
    assert len(store.timings.add_missing(batch(TIMING, TIMING), "test", "an id")) == 2
    assert len(store.timings.add_missing(batch(TIMING, TIMING, TIMING), "test", "an id")) == 1
    assert (
        len(store.timings.add_missing(batch(TIMING, environment={"node": "b"}), "test", "an id"))
        == 1
    )


def test_a_revision_is_immutable_and_an_older_fit_never_displaces_a_newer(store):
    def promote(revision, last_timing_id):
        report = RefitReport(*TARGET, True, revision, "better", {}, 1, datetime.now(UTC))
        fit = StoredCalibration(revision, b"", Horizon(last_timing_id, 0))
        return store.calibrations.record(report, fit)

    assert promote("a", 10).promoted
    assert not promote("b", 5).promoted
    assert store.calibrations.served() == {TARGET: "a"}
    promote("a", 20)
    assert store.calibrations.find(TARGET, "a").horizon.last_timing_id == 10


def test_a_fit_gets_a_bounded_repeatable_sample_that_keeps_the_vendor_and_small_problems(
    store, monkeypatch
):
    monkeypatch.setattr(samples, "MAX_FITTED_PROBLEMS", 10)
    monkeypatch.setattr(samples, "MAX_FITTED_TIMINGS", 200)
    monkeypatch.setattr(samples, "MAX_KNOWN_PROBLEMS", 5)
    configs = [dataclasses.replace(TIMING.config, swizzle=value) for value in range(1, 201)]
    for m in range(1, 21):
        problem = Problem(m, 8, 8)
        own = [Timing(problem, config, 1e-5) for config in configs[: 200 if m % 2 else 3]]
        store.timings.add(batch(*own, Timing(problem, None, 1e-5)), "test")
    sample = store.samples.for_fit(TARGET)
    assert sample == store.samples.for_fit(TARGET)
    drawn = batch(*(timing for upload in sample.batches for timing in upload.timings))
    problems = {timing.problem for timing in drawn.timings}
    assert len(problems) == 10 and 190 < len(drawn.timings) <= 200
    for problem in problems:
        kept = [t.config and t.config.swizzle for t in drawn.timings if t.problem == problem]
        assert kept.pop() is None
        assert min(kept) <= 10 < 190 <= max(kept) if problem.m % 2 else kept == [1, 2, 3]
    assert len(store.samples.problems(TARGET, "TST", "TN_ROW_MAJOR")) == 5


def test_commits_that_never_pause_are_due_in_the_end_and_only_once(store):
    store.timings.add(batch(TIMING), "test")
    assert store.pending.claim(quiet_s=3600, patience_s=3600) is None
    with ThreadPoolExecutor(4) as pool:
        claims = pool.map(lambda _: store.pending.claim(quiet_s=3600, patience_s=0), range(4))
    assert list(filter(None, claims)) == [TARGET]


def test_rollbacks_step_back_through_the_revisions_and_hold_against_automatic_refits(store):
    def promote(revision, automatic=False):
        report = RefitReport(*TARGET, True, revision, "", {}, 1, datetime.now(UTC), automatic)
        last_rollback = store.calibrations.last_rollback(TARGET)
        fit = StoredCalibration(revision, b"", Horizon(1, 0))
        return store.calibrations.record(report, fit, last_rollback)

    for revision in "abc":
        promote(revision)
    steps = [store.calibrations.roll_back(TARGET, None, "shipped").revision for _ in range(3)]
    assert (steps, store.calibrations.served()) == (["b", "a", "shipped"], {})
    assert not promote("d", automatic=True).promoted
    assert promote("d").promoted and promote("e", automatic=True).promoted
