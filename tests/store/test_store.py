import dataclasses
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from gemmwise import Conditions, Config, Problem, RefitReport, Timing, TimingBatch
from gemmwise.advisor import Advisor, Question
from gemmwise.store import Store, StoredCalibration, Target

TARGET = Target("H100_SXM", "triton", "1")
CONDITIONS = Conditions("H100_SXM", kernel_version="1")
PROBLEM = Problem(64, 64, 64)
TIMING = Timing(PROBLEM, Config("tma", 64, 64, 64, 3, 4), 1e-5)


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
    assert store.timings.of_problem(PROBLEM, TARGET, "profiler", "cold") == own
    assert store.timings.of_problem(PROBLEM, TARGET, "profiler", "cold", last_id=1) == own[:1]
    batches, last_id = store.timings.of_target(TARGET)
    assert [each.conditions.method for each in batches] == ["profiler", "events", *["profiler"] * 2]
    assert last_id == store.timings.page({}, 100, 0).timings[-1].id


def test_asking_is_one_read_that_scans_nothing(database):
    with Advisor(database) as advisor, advisor.store.database.reading() as connection:
        statements = []
        sa.event.listen(
            connection.engine, "before_cursor_execute", lambda *event: statements.append(event[2:4])
        )
        advisor.best(Question(PROBLEM, "h100"), count=8)
        [(sql, parameters)] = statements
        plan = connection.exec_driver_sql(f"EXPLAIN QUERY PLAN {sql}", parameters).all()
    assert not [step for *_, step in plan if "SCAN" in step]
    assert any("series_id=? AND problem_id=?" in step for *_, step in plan)


def test_a_key_of_kilobytes_is_stored(store):
    grouped = Problem(1024 * 10_000, 8, 8, groups=[10_000] * 1024, group_axis="m")
    store.timings.add(batch(Timing(grouped, None, 1.0)), "test")
    assert store.timings.problems(TARGET) == {grouped}


def test_racing_writers_lose_nothing_and_replay_nothing(store):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: store.timings.add(batch(TIMING), "test", f"{i % 10}"), range(40)))
    assert store.timings.page({}, 0, 0).total == 10


def test_only_missing_timings_are_added_and_repeats_count(store):
    assert len(store.timings.add_missing(batch(TIMING, TIMING), "test")) == 2
    assert len(store.timings.add_missing(batch(TIMING, TIMING, TIMING), "test")) == 1
    assert len(store.timings.add_missing(batch(TIMING, environment={"node": "b"}), "test")) == 1


def test_a_revision_is_immutable_and_an_older_fit_never_displaces_a_newer(store):
    def promote(revision, last_timing_id):
        report = RefitReport(*TARGET, True, revision, "better", {}, 1, datetime.now(UTC))
        return store.calibrations.record(report, StoredCalibration(revision, b"", last_timing_id))

    assert promote("a", 10).promoted
    assert not promote("b", 5).promoted
    assert store.calibrations.served() == {TARGET: "a"}
    promote("a", 20)
    assert store.calibrations.find(TARGET, "a").last_timing_id == 10
