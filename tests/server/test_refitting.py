"""Rollbacks and automatic refits. A quiet period of 0 stands for one that has passed."""

import os
import time

import pytest

import gemmwise
from gemmwise import ConflictError, InputError, Problem, TimingBatch, UnavailableError
from gemmwise.engine.in_process import InProcess
from gemmwise.engine.stored import StoreEngine

PROBLEM = Problem(768, 3072, 1024)
SHIPPED = gemmwise.rank(PROBLEM, "h100")
H100 = ("h100", "triton")


@pytest.fixture
def engine(database):
    with StoreEngine(database) as opened:
        yield opened


def few(batch):
    """Too few to fit, so that a refit ends at once."""
    return TimingBatch(batch.conditions, batch.timings[:1])


def test_a_rollback_is_served_recorded_and_outlives_a_kill(start_server, slow_batch):
    server, url = start_server()
    with gemmwise.Client(url) as client:
        with pytest.raises(ConflictError, match="nothing precedes"):
            client.roll_back("h100")
        with pytest.raises(InputError, match=r"^revision: 'none' is no revision"):
            client.roll_back("h100", "none")
        client.commit(slow_batch)
        assert client.calibrate("h100").promoted
        fitted = client.rank(PROBLEM, "h100")
        rollback = client.roll_back("h100")
        assert (rollback.revision, rollback.replaced) == (SHIPPED.revision, fitted.revision)
        assert client.rank(PROBLEM, "h100") == SHIPPED
    server.kill()
    server.wait()

    with gemmwise.Client(start_server()[1]) as client:
        assert client.rank(PROBLEM, "h100") == SHIPPED
        history = client.calibrations("h100")
        assert history.rollbacks == (rollback,)
        assert [(r.served, r.held) for r in history.calibrations] == [(False, False), (True, True)]
        assert client.rank(PROBLEM, "h100", revision=fitted.revision) == fitted
        client.roll_back("h100", fitted.revision)
        assert client.rank(PROBLEM, "h100") == fitted


def test_a_server_refits_by_itself_to_what_another_process_commits(
    start_server, engine, slow_batch
):
    _, url = start_server(env=os.environ | {"GEMMWISE_REFIT_AFTER": "1"})
    engine.intake.commit(slow_batch, "test")
    with gemmwise.Client(url) as client:
        for _ in range(3000):
            if refits := client.calibrations("h100").refits:
                break
            time.sleep(0.1)
        assert [(refit.automatic, refit.promoted) for refit in refits] == [(True, True)]
        assert client.rank(PROBLEM, "h100").revision == refits[0].revision != SHIPPED.revision


def test_a_burst_of_commits_brings_one_refit_after_the_quiet_period(engine, slow_batch):
    due = engine.calibrating.refit_if_due
    assert due(0) is None
    for _ in range(3):
        engine.intake.commit(few(slow_batch), "test")
    assert due(3600) is None
    assert due(0).result().timings == 3
    assert due(0) is None


def test_a_refit_that_dies_is_not_tried_again(engine, slow_batch, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "none that Python could start with")
    engine.intake.commit(few(slow_batch), "test")
    with pytest.raises(UnavailableError):
        engine.calibrating.refit_if_due(0).result()
    assert engine.calibrating.refit_if_due(0) is None


def test_timings_that_no_refit_would_use_start_none(engine, slow_batch):
    older = gemmwise.Conditions("h100", kernel_version="older")
    engine.intake.commit(TimingBatch(older, slow_batch.timings[:1]), "test")
    engine.intake.commit(TimingBatch(slow_batch.conditions, ()), "test")
    assert engine.calibrating.refit_if_due(0) is None


def test_a_requested_refit_takes_the_place_of_an_automatic_one(engine, slow_batch):
    engine.intake.commit(slow_batch, "test")
    automatic = engine.calibrating.refit_if_due(0)
    engine.intake.commit(few(slow_batch), "test")
    report = engine.calibrating.refit(*H100).result()
    assert (report.promoted, report.automatic) == (True, False)
    assert "took its place" in str(automatic.exception())
    assert engine.calibrating.refit_if_due(0) is None


def test_a_rollback_pauses_automatic_refits_until_one_is_requested(engine, slow_batch):
    engine.calibrating.roll_back(*H100, "shipped")
    engine.intake.commit(few(slow_batch), "test")
    assert engine.calibrating.refit_if_due(0) is None
    engine.calibrating.refit(*H100).result()
    engine.intake.commit(few(slow_batch), "test")
    assert engine.calibrating.refit_if_due(0).result().automatic


def test_a_rollback_outranks_a_refit_that_was_ordered_before_it(engine, slow_batch):
    engine.intake.commit(slow_batch, "test")
    running = engine.calibrating.refit(*H100)
    engine.calibrating.roll_back(*H100, "shipped")
    assert not running.result().promoted
    assert "a rollback came" in running.result().reason
    assert InProcess(engine).rank(PROBLEM, "h100", count=8) == SHIPPED
    assert engine.calibrating.history(*H100).calibrations[-1].held


def test_a_refit_that_a_stop_cuts_short_is_left_to_the_next_server(database, slow_batch):
    with StoreEngine(database) as first:
        first.intake.commit(few(slow_batch), "test")
        first.calibrating.refit_if_due(0)
    with StoreEngine(database) as second:
        assert second.calibrating.refit_if_due(0).result().timings == 1
