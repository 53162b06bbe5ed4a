"""Configs that gave wrong results, and senders whose timings are retracted."""

import dataclasses
from contextlib import closing
from datetime import UTC, datetime

import pytest

import gemmwise
from gemmwise import Conditions, Problem, RefitReport, Timing, TimingBatch
from gemmwise.engine.in_process import InProcess
from gemmwise.engine.stored import StoreEngine
from gemmwise.store import Store, StoredCalibration, Target, refits

PROBLEM = Problem(4096, 4096, 4096)
NEIGHBOUR = Problem(4096, 4096, 4160)
BEST = gemmwise.rank(PROBLEM, "h100").configs[0]
CONDITIONS = Conditions("H100_SXM", kernel_version="1", environment={"triton": "3.6.0"})
TARGET = Target("H100_SXM", "triton", "1")


def batch(problem=NEIGHBOUR, **outcome):
    return TimingBatch(CONDITIONS, (Timing(problem, BEST.config, **outcome),))


def at_best_swizzle(config):
    return dataclasses.replace(config, swizzle=BEST.config.swizzle)


def is_offered(client, problem=PROBLEM, gpu="h100", **options):
    ranking = client.rank(problem, gpu, count=None, **options)
    return BEST.config in [at_best_swizzle(entry.config) for entry in ranking.configs]


@pytest.mark.both_databases
def test_a_wrong_result_bars_the_config_for_its_gpu_toolchain_and_kind(client):
    revision = client.rank(PROBLEM, "h100").revision
    client.commit(batch(failure="hung"))
    client.commit(batch(PROBLEM, runtime_s=BEST.runtime_s * 0.9))
    assert is_offered(client)
    client.commit(batch(failure="Wrong_result: 5 elements"))
    assert not is_offered(client) and not is_offered(client, method="events", triton_version="3.6")
    [rejection] = client.rank(
        PROBLEM, "h100", candidates=[dataclasses.replace(BEST.config, swizzle=3)]
    ).rejected
    assert "wrong result on 4096x4096x4160" in rejection.reason
    [entry] = client.rank_workload([PROBLEM], "h100", count=1).entries
    cover = client.cover_range(PROBLEM, "h100", m_values=[4080], max_loss=0)
    picks = entry.ranking.configs[0].config, cover.configs[0].config
    assert BEST.config not in map(at_best_swizzle, picks)
    with pytest.raises(gemmwise.InputError, match="triton_version"):
        is_offered(client, triton_version="latest")

    assert is_offered(client, gpu="h200") and is_offered(client, triton_version="3.7.0")
    assert is_offered(client, dataclasses.replace(PROBLEM, precision="fp16"))
    assert is_offered(client, revision=revision)
    assert client.timings(failed=True).total == 2
    client.retract(source="address:127.0.0.1")
    assert is_offered(client)


def test_other_servers_learn_of_a_wrong_result(database):
    def first(engine):
        return InProcess(engine).rank(PROBLEM, "h100", count=1).configs[0].config

    with StoreEngine(database) as one, StoreEngine(database) as other:
        one.intake.commit(batch(failure="wrong result"), "test")
        other.refresh()
        assert first(other) != BEST.config
    with StoreEngine(database) as restarted:
        assert first(restarted) != BEST.config


@pytest.mark.both_databases
def test_a_retraction_undoes_timings_and_their_fit_but_no_pinned_answer(client, slow_batch):
    problem = slow_batch.timings[0].problem
    shipped = client.rank(problem, "h100")
    client.commit(dataclasses.replace(slow_batch, timings=slow_batch.timings[:300]))
    tainted = client.calibrate("h100").revision
    pinned = client.rank(problem, "h100", count=None, revision=tainted)
    assert "measured" in {entry.basis for entry in pinned.configs}

    with pytest.raises(gemmwise.NotFoundError, match=r"address:127\.0\.0\.1"):
        client.retract(source="127.0.0.1")
    with pytest.raises(gemmwise.InputError, match="source"):
        client.retract()
    done = client.retract(source="address:127.0.0.1")
    assert (done.timings, [each.gpu for each in done.refits]) == (300, ["H100_SXM"])
    assert client.rank(problem, "h100") == shipped
    assert client.rank(problem, "h100", count=None, revision=tainted) == pinned
    assert {timing.retracted for timing in client.timings().timings} == {True}
    assert [each.tainted for each in client.calibrations("h100").calibrations] == [True, False]
    with pytest.raises(gemmwise.ConflictError, match="retracted"):
        client.roll_back("h100", tainted)


@pytest.mark.both_databases
def test_a_retraction_spares_other_gpus_fits_and_rollbacks_pass_over_its_own(database):
    def promote(revision, meanwhile=lambda: None):
        fit = StoredCalibration(revision, b"", store.samples.for_fit(TARGET).horizon)
        meanwhile()
        report = RefitReport(*TARGET, True, revision, "better", {}, 1, datetime.now(UTC))
        assert store.calibrations.record(report, fit).promoted

    with closing(Store(database)) as store:
        elsewhere = dataclasses.replace(CONDITIONS, gpu="L4")
        store.timings.add(TimingBatch(elsewhere, batch(runtime_s=1e-3).timings), "other")
        promote("before", lambda: store.retractions.add({"source": "other"}, "admin"))
        store.timings.add(batch(runtime_s=2e-3), "bad")
        promote("tainted")
        store.retractions.add({"source": "bad"}, "admin")
        promote("after")
        assert store.calibrations.roll_back(TARGET, None, "shipped").revision == "before"


def test_tokens_have_their_own_keys_and_only_an_admin_ends_a_hold(database, url):
    with StoreEngine(database) as engine:
        scopes = {"one": "write", "other": "write", "boss": "admin"}
        secrets = [engine.tokens.create(name, [scope])[1] for name, scope in scopes.items()]
    one, other, boss = (gemmwise.Client(url, token=secret) for secret in secrets)
    for sender in (one, other, one):
        sender.commit(batch(runtime_s=1e-3), idempotency_key="run-1")
    assert [timing.source for timing in one.timings().timings] == ["token:one", "token:other"]
    boss.roll_back("h100", "shipped")
    with pytest.raises(gemmwise.ConflictError, match="only an admin"):
        one.calibrate("h100")
    boss.calibrate("h100")
    assert not one.calibrations("h100").calibrations[0].held


def test_a_fit_that_saw_retracted_timings_is_never_promoted(database):
    with closing(Store(database)) as store:
        store.timings.add(batch(runtime_s=1e-3), "kept")
        store.timings.add(batch(runtime_s=2e-3), "bad")
        fit = StoredCalibration("a", b"", store.samples.for_fit(TARGET).horizon)
        assert store.retractions.add({"source": "bad"}, "admin") == {TARGET: 1}
        report = RefitReport(*TARGET, True, "a", "better", {}, 2, datetime.now(UTC))
        report = store.calibrations.record(report, fit, 0, "shipped")
        assert (report.promoted, report.revision, store.calibrations.served()) == (
            False,
            "shipped",
            {},
        )
        [left] = store.samples.for_fit(TARGET).batches
        assert [timing.runtime_s for timing in left.timings] == [1e-3]


@pytest.mark.both_databases
def test_the_timings_of_a_refit_that_died_are_due_again(database, monkeypatch):
    with closing(Store(database)) as store:
        with store.refit_turns.taking(TARGET, "living"):
            store.refit_turns.recover()
            assert store.refit_turns.running() == [TARGET]
            assert not store.refit_turns._take(TARGET, "other")
        assert store.pending.claim(0, 0) is None
        monkeypatch.setattr(refits, "TURN_S", -1)
        assert store.refit_turns._take(TARGET, "dead")
        store.refit_turns.recover()
        assert store.pending.claim(0, 0) == TARGET
