"""A short fault run on each database, and proof that its checks can fail."""

import copy
import os

import pytest
from typer.testing import CliRunner

from tests.benchmarks.__main__ import app
from tests.benchmarks.faults import checks, commands, report, run
from tests.benchmarks.faults.ledger import ACCEPTED, REFUSED
from tests.benchmarks.faults.proxy import LOST_REPLY
from tests.benchmarks.support.databases import INSTALL_HINT, find_programs


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def evidence(request):
    if request.param == "postgresql" and find_programs() is None and not os.environ.get("CI"):
        pytest.skip(INSTALL_HINT)
    return run.run(run.Plan(request.param, workers=2, jobs=10, kills=3, seed=0))


def test_nothing_is_lost(evidence):
    assert report.complaints(evidence) == []
    assert evidence.struck.total() == 6
    assert evidence.in_flight_at_kills[False]


def done_task(stored):
    return next((key, task) for key, task in stored.tasks.items() if task.state == "done")


def done_job(stored):
    return next((key, job) for key, job in stored.jobs.items() if job.outcome == "done")


def result(stored):
    return stored.batch_timings[done_task(stored)[1].batch_id]


def refused(ledger):
    return next(parcel for parcel in ledger.parcels.values() if parcel.is_refused)


def add_batch(stored, timings):
    stored.batch_keys[-1], stored.batch_timings[-1] = None, timings


def change(rows, found, **values):
    rows[found[0]] = found[1]._replace(**values)


DOCTORINGS = [
    ("exactly once", lambda _, stored: result(stored).clear()),
    ("exactly once", lambda _, stored: add_batch(stored, result(stored))),
    ("twice or in part", lambda _, stored: result(stored).pop()),
    ("twice or in part", lambda _, stored: result(stored).append(result(stored)[0])),
    ("at most one", lambda ledger, stored: add_batch(stored, refused(ledger).timings)),
    ("at most one", lambda ledger, _: refused(ledger).answers.update([ACCEPTED])),
    ("absent", lambda ledger, s: ledger.parcels[done_task(s)[1].lease].answers.update([REFUSED])),
    ("verdict", lambda ledger, _: ledger.spooled.add("never sent")),
    ("verdict", lambda ledger, _: refused(ledger).answers.clear()),
    ("has ended", lambda ledger, _: ledger.jobs.update({10**6: 8})),
    ("has ended", lambda _, stored: change(stored.jobs, done_job(stored), outcome=None)),
    ("has ended", lambda ledger, stored: ledger.cancels.update({done_job(stored)[0]: "cancelled"})),
    ("has ended", lambda _, stored: change(stored.tasks, done_task(stored), state="leased")),
    ("counts", lambda _, stored: change(stored.jobs, done_job(stored), timed=10**6)),
    ("counts", lambda _, stored: change(stored.jobs, done_job(stored), outcome="failed")),
    ("blamed", lambda _, stored: add_batch(stored, [result(stored)[0]._replace(failure="lost")])),
    ("blamed", lambda _, stored: change(stored.tasks, done_task(stored), crashes=1)),
    ("unexpected", lambda ledger, _: ledger.surprises.append("a 500")),
]


def test_each_check_catches_a_doctored_record(evidence):
    tried = set()
    for number, (words, doctor) in enumerate(DOCTORINGS):
        ledger, stored = copy.deepcopy((evidence.ledger, evidence.stored))
        doctor(ledger, stored)
        found = checks.breaches(ledger, stored)
        [promise] = [each for each in found if words in each]
        assert found[promise], (number, promise)
        tried.add(promise)
    assert tried == found.keys()


@pytest.mark.parametrize(
    ("doctor", "complaint"),
    [
        (lambda evidence: None, ""),
        (lambda evidence: result(evidence.stored).pop(), "not true that every acknowledged"),
        (lambda evidence: evidence.struck.popitem(), "1 of these did not come off"),
        (lambda evidence: evidence.mishaps.pop((LOST_REPLY, "result")), "never happened"),
    ],
)
def test_the_command_fails_for_a_breach_or_a_missing_fault(
    evidence, monkeypatch, doctor, complaint
):
    doctored = copy.deepcopy(evidence)
    doctor(doctored)
    monkeypatch.setattr(run, "run", lambda plan: doctored)
    monkeypatch.setattr(commands, "clean_up_when_terminated", lambda: None)
    ended = CliRunner().invoke(app, ["faults", "--database", "sqlite"])
    assert ended.exit_code == bool(complaint)
    assert complaint in ended.stderr and "synthetic" in ended.stdout
