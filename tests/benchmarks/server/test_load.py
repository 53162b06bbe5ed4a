import re
import time
from contextlib import nullcontext
from types import SimpleNamespace

from typer.testing import CliRunner

from gemmwise import Conditions, Problem, Timing, TimingBatch
from gemmwise.formats.timings_file import write_timings
from tests.benchmarks.__main__ import app
from tests.benchmarks.server import claims, commands, load, refitting
from tests.benchmarks.server.serving import configs_path
from tests.benchmarks.support.databases import ScratchDatabases


def test_the_command_gets_every_figure(monkeypatch, tmp_path, database, url):
    def unhurried(*question):
        time.sleep(0.1)  # Or the questions would starve the refit on a loaded machine.
        return configs_path(*question)

    # One server stands in for the four that would take most of the time.
    monkeypatch.setattr(ScratchDatabases, "create", lambda _: database)
    monkeypatch.setattr(load, "serving", lambda *_: nullcontext(SimpleNamespace(url=url)))
    monkeypatch.setattr(refitting, "configs_path", unhurried)
    monkeypatch.setattr(commands, "clean_up_when_terminated", lambda: None)
    timings = tuple(Timing(Problem(m, 64, 64), None, 1e-5) for m in (1, 2, 3))
    write_timings(tmp_path / "sweep", TimingBatch(Conditions("H100_SXM"), timings))
    options = "--database sqlite --batch 2 --workers 6 --jobs 8 --requests 3 --sweep"
    ended = CliRunner().invoke(app, ["service", *options.split(), str(tmp_path / "sweep")])
    assert ended.exit_code == 0, ended.exception
    for row in (
        r"in recorded order +[\d,]+ +20,000",
        r"shuffled +[\d,]+ +20,000",
        r"6 workers: claims +8 +8",
        r"double claims +0 +0",
        r"errors +0 +0",
        r"unfinished +0 +0",
        r"idle p99 +[\d.]+x +3x",
    ):
        assert re.search(row, ended.stdout), ended.stdout


def test_a_lease_that_repeats_any_entry_is_a_double_claim():
    assert claims.double_claims(map(frozenset, ["ab", "cd", "e"])) == 0
    assert claims.double_claims(map(frozenset, ["ab", "cd", "ab", "de"])) == 2
