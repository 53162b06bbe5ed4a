import dataclasses
import os
import signal
import subprocess
import sys
import time

import pytest

import gemmwise
from gemmwise import Conditions, Problem, Timing, TimingBatch
from gemmwise.engine.in_process import InProcess
from gemmwise.engine.stored import StoreEngine
from gemmwise.formats.timings_file import TimingsWriter, write_timings

PROBLEM = Problem(768, 3072, 1024)
BEST = gemmwise.rank(PROBLEM, "h100").configs[0]
ROW = {"problem": PROBLEM.to_dict(), "config": BEST.config.to_dict(), "runtime_s": BEST.runtime_s}


def measured(*factors, **conditions):
    timings = tuple(Timing(PROBLEM, BEST.config, BEST.runtime_s * factor) for factor in factors)
    return TimingBatch(Conditions("h100", **conditions), timings)


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.1)
    return False


def test_the_median_of_matching_timings_overrides_the_estimate(client):
    client.commit(measured(2, 3, 9))
    client.commit(measured(5, method="events"))
    client.commit(measured(7, 7, 7, kernel_version="older"))
    for method, factor in (("profiler", 3), ("events", 5)):
        answer = client.estimate(PROBLEM, "h100", BEST.config, method=method)
        assert answer.basis == "measured"
        assert answer.metrics.runtime_s == pytest.approx(BEST.runtime_s * factor)
    assert client.estimate(PROBLEM, "h200", BEST.config).basis != "measured"


def test_a_replay_stores_nothing_and_another_body_conflicts(http):
    def post(*rows):
        body = {"gpu": "h100", "timings": rows}
        return http.post("/v1/timings", json=body, headers={"Idempotency-Key": "k"})

    assert post(ROW | {"runtime_s": -1}).status_code == 422
    assert post(ROW).json() == post(ROW).json() == {"accepted": 1}
    assert post(ROW, ROW).status_code == 409
    assert http.get("/v1/timings?gpu=h100").json()["total"] == 1


def test_ten_thousand_timings_are_committed_filtered_and_paged(http):
    receipt = http.post("/v1/timings", json={"gpu": "h100", "timings": [ROW] * 10_000})
    assert receipt.json() == {"accepted": 10_000}
    page = http.get("/v1/timings?gpu=H100&m=768&precision=bf16&limit=3&offset=9998").json()
    assert (page["total"], len(page["timings"])) == (10_000, 2)
    assert page["timings"][0].items() >= ROW.items()
    for other in ("gpu=h200", "m=1", "layout=TT", "cache=warm", "source=nobody"):
        assert http.get(f"/v1/timings?{other}").json()["total"] == 0


def test_an_import_adds_only_what_is_new_and_reports_what_it_skips(client, tmp_path):
    path, batch = tmp_path / "run.gz", measured(1, 1000, 2)
    write_timings(path, batch)
    report = client.import_file(path, "h100")
    assert (report.accepted, [(s.line, s.count) for s in report.skipped]) == (2, [(2, 1)])
    assert "implausible" in report.skipped[0].reason
    again = client.import_file(path)
    assert again == dataclasses.replace(report, accepted=0, duplicates=2, import_id=again.import_id)

    with TimingsWriter(path, batch.conditions) as writer:
        writer.append([Timing(PROBLEM, None, BEST.runtime_s), *measured(3).timings])
        writer.append([Timing(PROBLEM, BEST.config, failure="hung")])
    report = client.import_file(path)
    assert (report.accepted, report.vendor, report.failures, report.duplicates) == (1, 1, 1, 2)
    assert client.timings().total == 5
    with pytest.raises(gemmwise.InputError, match="measured on H100_SXM"):
        client.import_file(path, "a100")


def test_a_file_in_the_wrong_units_is_skipped_whole(client, tmp_path):
    write_timings(tmp_path / "ms", measured(*range(1000, 1100)))
    report = client.import_file(tmp_path / "ms")
    assert (report.accepted, sum(skip.count for skip in report.skipped)) == (0, 100)


def test_a_discovery_set_avoids_what_is_stored(client, slow_batch):
    client.commit(slow_batch)
    planned = {entry.problem for entry in client.discovery_set("h100", count=50)}
    assert planned and planned.isdisjoint(timing.problem for timing in slow_batch.timings)


def test_a_refit_is_served_pinned_and_kept(client, database, slow_batch):
    shipped = client.rank(PROBLEM, "h100")
    client.commit(slow_batch)
    assert client.rank(PROBLEM, "h100") == shipped

    report = client.calibrate("h100")
    refitted = client.rank(PROBLEM, "h100")
    assert (report.promoted, report.timings) == (True, len(slow_batch.timings))
    assert refitted.revision == report.revision != shipped.revision
    assert refitted.configs[0].runtime_s > 1.3 * shipped.configs[0].runtime_s
    listed = [(each.revision, each.served) for each in client.calibrations("h100").calibrations]
    assert listed == [(refitted.revision, True), (shipped.revision, False)]
    with StoreEngine(database) as restarted:
        assert InProcess(restarted).rank(PROBLEM, "h100") == refitted

    client.commit(measured(1.9))
    assert client.rank(PROBLEM, "h100").configs[0].basis == "measured"
    for earlier in (shipped, refitted):
        assert client.rank(PROBLEM, "h100", revision=earlier.revision) == earlier
    seen = slow_batch.timings[0]
    pinned = client.estimate(seen.problem, "h100", seen.config, revision=refitted.revision)
    assert pinned.basis == "measured"


def test_a_refit_with_nothing_to_learn_ends_in_the_background_and_changes_nothing(http, client):
    assert http.post("/v1/calibrations", json={"gpu": "h100"}).status_code == 202
    assert eventually(lambda: not client.calibrations("h100").refitting)
    [report] = client.calibrations("h100").refits
    assert (report.promoted, report.revision) == (False, gemmwise.rank(PROBLEM, "h100").revision)


def test_a_running_server_takes_up_what_another_process_promotes(client, database, slow_batch):
    with StoreEngine(database) as other:
        other.intake.commit(slow_batch, "test")
        report = other.calibrating.refit("h100", "triton").result()
    assert report.promoted
    assert eventually(lambda: client.rank(PROBLEM, "h100").revision == report.revision)


def test_a_refit_that_dies_is_reported_and_the_server_goes_on(client, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "none that Python could start with")
    with pytest.raises(gemmwise.UnavailableError, match="refit's process ended"):
        client.calibrate("h100")
    assert "ended with code" in client.calibrations().refits[0].reason
    assert client.rank(PROBLEM, "h100").configs


def test_a_problem_with_thousands_of_timings_is_answered_from_all_of_them(client):
    client.commit(measured(*[0.95] * 1200, *[0.9] * 1300))
    assert client.rank(PROBLEM, "h100").configs[0].runtime_s == BEST.runtime_s * 0.9


def test_ctrl_c_ends_a_commands_refit_and_leaves_the_timings_due(database, slow_batch):
    with StoreEngine(database) as engine:
        engine.intake.commit(slow_batch, "test")
        with subprocess.Popen(
            [sys.executable, "-m", "gemmwise", "calibrate", "-g", "h100", "--database", database],
            stderr=subprocess.PIPE,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as command:
            while not engine.store.refit_turns.running():
                assert command.poll() is None
                time.sleep(0.01)
            os.killpg(command.pid, signal.SIGINT)
            assert (command.communicate()[1], command.returncode) == (b"", 130)
        history = InProcess(engine).calibrations("h100")
        assert not history.refitting and "interrupted" in history.refits[0].reason
        assert engine.store.pending.claim(0, 0)
